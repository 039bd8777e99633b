import { get } from "../api.js";
import { svg } from "../dom.js";
import { duration, secondsBetween } from "../format.js";
import { choice, listing } from "../listing.js";
import { action, card, facts, link, note, problem, state, table, title, when } from "../parts.js";

const STATES = ["queued", "running", "succeeded", "failed", "cancelled", "superseded"];

/** @type {(route: Route) => Promise<Child>} */
export async function jobs({ id, query }) {
  if (id) return detail(await get(["jobs", id]));
  /** @type {Record<string, (job: Api["Job"]) => Child>} */
  const columns = {
    Job: (it) => link({ kind: "job", id: it.id, name: `${it.action} ${it.resource.kind}` }),
    Of: (it) => link(it.resource),
    State: (it) => state(it.state),
    Phase: (it) => it.phase,
    Created: (it) => when(it.created_at),
    Note: note,
  };
  return [
    title("Jobs", null, choice(query, "state", STATES, "any state")),
    await listing("jobs", query, { command: "davit apply -f examples/sandbox.yaml", columns }),
  ];
}

/** @type {(job: Api["Job"]) => HTMLElement} */
function timeline({ created_at, finished_at, phases }) {
  const starts = [{ phase: "queued", at: created_at }, ...phases];
  const whole = secondsBetween(created_at, finished_at) || 1;
  const spans = starts.map(({ phase, at }, index) => {
    const length = Math.max(secondsBetween(at, starts[index + 1]?.at ?? finished_at), 0);
    return { phase, length, x: (99.5 * secondsBetween(created_at, at)) / whole, width: 0.5 + (99.5 * length) / whole };
  });
  const frame = { class: "span", viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" };
  return table(spans, {
    Phase: (it) => it.phase,
    Took: (it) => duration(it.length),
    When: ({ x, width }) => svg("svg", frame, svg("rect", { x, width, y: 0.15, height: 0.7 })),
  });
}

/** @type {(job: Api["Job"]) => Child} */
function detail(job) {
  const path = ["jobs", job.id];
  const verbs = [
    ["queued", "running"].includes(job.state) && job.action !== "delete" && action("cancel", path),
    ["failed", "cancelled"].includes(job.state) && action("retry", path),
  ];
  const about = facts({
    Id: job.id,
    Of: link(job.resource),
    Attempts: `${job.attempts}${job.max_attempts ? ` of ${job.max_attempts}` : ""}`,
    Created: when(job.created_at),
    Ended: when(job.finished_at),
  });
  return [
    title(`${job.action} ${job.resource.kind} ${job.resource.name}`, state(job.state), verbs),
    problem(job),
    card("", about),
    card("Phases", timeline(job)),
  ];
}
