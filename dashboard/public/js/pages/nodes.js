import { h } from "../dom.js";
import { mebibytes, number } from "../format.js";
import { listing } from "../listing.js";
import { action, note, prose, share, state, title } from "../parts.js";

const HOURS_A_MONTH = 730;

/** @type {Record<string, (holder: Api["Node"] | Api["Fleet"]) => Child>} */
const USE = {
  Slots: (it) => share(it.allocated.slots, it.capacity.slots, number),
  Cores: (it) => share(it.allocated.cpu, it.capacity.cpu, number),
  Memory: (it) => share(it.allocated.memory, it.capacity.memory, mebibytes),
};

/** @type {Record<string, (node: Api["Node"]) => Child>} */
const NODES = {
  Name: (it) => [it.name, h("div", { class: "faint" }, [it.fleet, it.region].filter(Boolean).join(" · "))],
  State: (it) => [state(it.state), it.scheduling !== "open" && h("div", { class: "busy" }, it.scheduling)],
  ...USE,
  Disk: ({ disk }) => disk && `${disk.used_percent}% full`,
  Note: note,
  Actions: (it) => action(it.scheduling === "open" ? "cordon" : "uncordon", ["nodes", it.id]),
};

/** @type {(cost: Api["Cost"]) => Child} */
function price({ per_hour, currency }) {
  const monthly = `about ${number(per_hour * HOURS_A_MONTH)} a month`;
  return [`${per_hour.toFixed(4)} ${currency} an hour`, h("div", { class: "faint" }, monthly)];
}

/** @type {Record<string, (fleet: Api["Fleet"]) => Child>} */
const FLEETS = {
  Name: (it) => it.name,
  State: (it) => state(it.state),
  Servers: (it) => it.servers.length,
  ...USE,
  Cost: ({ cost }) => cost && price(cost),
  Note: (it) => (it.error ? note(it) : prose(it.warnings[0] ?? it.last_decision?.detail ?? "")),
};

/** @type {(route: Route) => Promise<Child>} */
export async function nodes({ query }) {
  const lists = await Promise.all([
    listing("nodes", query, { command: "davit node add box-1 root@203.0.113.7", columns: NODES }),
    listing("fleets", new URLSearchParams([...query].filter(([name]) => name === "fleets_cursor")), {
      heading: "Fleets",
      command: "davit apply -f examples/fleet.yaml",
      columns: FLEETS,
    }),
  ]);
  return [title("Nodes"), lists];
}
