import { get } from "../api.js";
import { logs } from "../console.js";
import { h } from "../dom.js";
import { duration, secondsBetween } from "../format.js";
import { graph } from "../graph.js";
import { choice, hashWith, listing } from "../listing.js";
import { action, card, link, note, problem, specOf, state, table, title, when } from "../parts.js";

const STATES = ["pending", "running", "succeeded", "failed", "stopped"];

/** @type {(run: { started_at?: string | null, finished_at?: string | null }) => Child} */
const took = ({ started_at, finished_at }) => started_at && duration(secondsBetween(started_at, finished_at));

/** @type {(route: Route) => Promise<Child>} */
export async function flows({ id, query }) {
  if (id) return detail(await get(["flows", id]), query);
  /** @type {Record<string, (flow: Api["Flow"]) => Child>} */
  const columns = {
    Name: link,
    State: (it) => state(it.state),
    Stage: (it) => it.stage,
    Took: took,
    Created: (it) => when(it.created_at),
    Note: (it) => it.error?.message,
  };
  return [
    title("Flows", null, choice(query, "state", STATES, "any state")),
    await listing("flows", query, { command: "davit flow run -f examples/flow.yaml", columns }),
  ];
}

/** @type {(flow: Api["Flow"], query: URLSearchParams) => Child} */
function detail(flow, query) {
  const [path, steps] = [["flows", flow.id], flow.steps ?? []];
  const chosen = steps.find(({ id }) => id === query.get("step")) ?? steps.findLast((step) => step.started_at);
  const rows = table(steps, {
    Step: (it) => it.id,
    State: (it) => state(it.state),
    "Exit code": (it) => it.exit_code,
    Took: took,
    Results: (it) =>
      Object.entries(it.results ?? {}).map(([name, found]) => h("div", {}, `${name}: ${found.join(" ")}`)),
    Note: (it) => (it.error ? note(it) : it.stop_reason),
  });
  const run = [chosen?.attempts, chosen?.started_at];
  return [
    title(flow.name, state(flow.state), !flow.finished_at && action("stop", path)),
    (flow.error || !flow.node) && problem(flow),
    card(
      "",
      graph(steps, /** @type {import("../graph.js").Written[]} */ (flow.spec.steps), (step) =>
        hashWith(query, { step }),
      ),
    ),
    card("Steps", rows),
    chosen && logs(`Logs of ${chosen.id}`, { path, query: { step: chosen.id }, run, follows: false }),
    specOf(flow.spec),
  ];
}
