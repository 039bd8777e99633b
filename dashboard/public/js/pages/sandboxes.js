import { get } from "../api.js";
import { commandBox, logs } from "../console.js";
import { h } from "../dom.js";
import { choice, field, listing } from "../listing.js";
import {
  action,
  address,
  card,
  facts,
  jobLink,
  labels,
  link,
  note,
  problem,
  specOf,
  state,
  title,
  when,
} from "../parts.js";

const STATES = "pending starting ready unhealthy paused stopped archived failed lost deleting deleted".split(" ");
/** @type {Record<string, string[] | undefined>} */
const VERBS = {
  ready: ["pause", "stop", "restart"],
  unhealthy: ["stop", "restart"],
  pending: ["stop"],
  starting: ["stop"],
  paused: ["resume", "stop"],
  stopped: ["start"],
  archived: ["start"],
  failed: ["start"],
};

/** @type {(route: Route) => Promise<Child>} */
export async function sandboxes({ id, query }) {
  if (id) return detail(await get(["sandboxes", id]));
  /** @type {Record<string, (sandbox: Api["Sandbox"]) => Child>} */
  const columns = {
    Name: link,
    State: (it) => state(it.state),
    Node: (it) => it.node,
    Image: (it) => it.image,
    Labels: (it) => labels(it.labels),
    Created: (it) => when(it.created_at),
    Note: note,
  };
  return [
    title("Sandboxes", null, [field(query, "label", "label=value"), choice(query, "state", STATES, "any state")]),
    await listing("sandboxes", query, { command: "davit run nginx --name hello --port 80", columns }),
  ];
}

/** @type {(sandbox: Api["Sandbox"]) => Child} */
function detail(sandbox) {
  const [path, isUp] = [["sandboxes", sandbox.id], ["ready", "unhealthy"].includes(sandbox.state)];
  const about = facts({
    Id: sandbox.id,
    Image: sandbox.image,
    Template: sandbox.template && `${sandbox.template.name}, revision ${sandbox.template.revision}`,
    Node: sandbox.node,
    URL: sandbox.url && [address(sandbox.url), sandbox.public ? "" : " (needs a token)"],
    Labels: labels(sandbox.labels),
    Checks: sandbox.checks?.map((check) => h("div", {}, state(check.status), ` ${check.name}: ${check.output}`)),
    Restarts: sandbox.restarts || null,
    "Stopped by": sandbox.stop_reason,
    "Last job": jobLink(sandbox.job),
    Created: when(sandbox.created_at),
    Expires: when(sandbox.expires_at),
  });
  return [
    title(
      sandbox.name,
      state(sandbox.state),
      VERBS[sandbox.state]?.map((verb) => action(verb, path)),
    ),
    problem(sandbox),
    card("", about),
    h(
      "div",
      { class: "grid" },
      logs("Logs", { path, run: sandbox.container, follows: isUp }),
      isUp && commandBox(path),
    ),
    specOf(sandbox.spec),
  ];
}
