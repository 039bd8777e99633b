import { get, getSeldom } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { mebibytes, number } from "../format.js";
import { card, empty, link, prose, table, title, tone, when } from "../parts.js";

/** @type {(heading: string, counts?: Record<string, number>) => HTMLElement} */
function tally(heading, counts = {}) {
  const [section, present] = [heading.toLowerCase(), Object.entries(counts).filter(([state]) => state !== "deleted")];
  const parts = present.map(([state, count]) =>
    h("a", { href: `#/${section}?state=${state}`, class: tone(state) }, `${number(count)} ${state}`),
  );
  const total = present.reduce((sum, [, count]) => sum + count, 0);
  return card(heading, h("div", { class: "figure" }, number(total)), h("div", { class: "row" }, parts));
}

/** @type {() => Promise<HTMLElement>} */
async function charts() {
  /** @type {Api["History"]} */
  const { items } = await getSeldom(["status", "history"]);
  /** @type {(what: "slots" | "memory") => import("../chart.js").Series[]} */
  const use = (what) => [
    { name: "reserved", look: "accent", of: (sample) => sample.allocated[what] },
    { name: "in all", look: "faint", of: (sample) => sample.capacity[what] },
  ];
  /** @type {import("../chart.js").Series[]} */
  const queue = [
    { name: "due", look: "accent", of: (sample) => sample.queue.depth },
    { name: "in hand", look: "faint", of: (sample) => sample.queue.leased },
  ];
  return h(
    "div",
    { class: "grid" },
    chart("Queue", items, queue, number),
    chart("Slots", items, use("slots"), number),
    chart("Memory", items, use("memory"), mebibytes),
  );
}

/** @type {() => Promise<Child>} */
export async function overview() {
  /** @type {[Api["Status"], Page<Api["Event"]>]} */
  const [status, events] = await Promise.all([get(["status"]), get(["events"], { limit: 8 })]);
  const { operator, sidecars, gateways = [], queue } = status;
  const processes = operator
    ? ` · sidecars: ${sidecars.length} · gateways: ${gateways.length} · due now: ${queue.depth}`
    : "";
  const happened = table(events.items, {
    When: (event) => when(event.time),
    Event: (event) => h("span", { class: tone(event.state) }, event.type),
    Of: (event) => link(event.resource),
    Why: (event) => prose(event.error?.message ?? event.reason ?? ""),
  });
  return [
    title("Overview", h("span", { class: "faint" }, `project ${status.project.name}${processes}`)),
    status.warnings.map(({ code, message }) => h("p", { class: "warning", "data-key": code }, prose(message))),
    h(
      "div",
      { class: "grid narrow" },
      tally("Sandboxes", status.sandboxes),
      tally("Services", status.services),
      tally("Flows", status.flows),
      tally("Jobs", status.jobs),
      operator && tally("Nodes", status.nodes),
    ),
    operator && (await charts()),
    card("Events", events.items.length ? happened : empty("Nothing has happened yet.", "davit run nginx --port 80")),
  ];
}
