import { h } from "../dom.js";
import { listing } from "../listing.js";
import { action, link, state, title, when } from "../parts.js";

const EXAMPLE = `davit apply -f - <<'END'
{ kind: schedule, name: nightly, cron: "30 2 * * *", run: { restart: hello } }
END`;

/** @type {(run: Api["ScheduleRun"]) => HTMLElement} */
function outcome({ at, outcome, reason, job }) {
  const more = job ? link({ kind: "job", id: job, name: "job" }) : reason;
  return h("div", {}, state(outcome), " ", when(at), " ", more);
}

/** @type {(route: Route) => Promise<Child>} */
export async function schedules({ query }) {
  /** @type {Record<string, (schedule: Api["Schedule"]) => Child>} */
  const columns = {
    Name: (it) => it.name,
    State: (it) => state(it.state),
    Cron: (it) => [h("code", {}, String(it.spec.cron)), " ", String(it.spec.timezone ?? "UTC")],
    Next: (it) => when(it.next_run_at),
    "Last runs": (it) => it.last_runs.slice(0, 3).map(outcome),
    Actions: ({ id, state }) =>
      h(
        "div",
        { class: "row" },
        ["run", state === "paused" ? "resume" : "pause"].map((verb) => action(verb, ["schedules", id])),
      ),
  };
  return [title("Schedules"), await listing("schedules", query, { command: EXAMPLE, columns })];
}
