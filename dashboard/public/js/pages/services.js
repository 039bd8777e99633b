import { get } from "../api.js";
import { logs } from "../console.js";
import { h } from "../dom.js";
import { hashWith, listing } from "../listing.js";
import {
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
  table,
  title,
  when,
} from "../parts.js";

/** @type {(service: Api["Service"]) => number} */
const wanted = (service) => service.wanted_replicas ?? 0;

/** @type {(service: Api["Service"], revision?: number) => number} */
const ready = ({ replicas }, revision) =>
  replicas.filter((it) => it.state === "ready" && it.revision === (revision ?? it.revision)).length;

/** @type {(route: Route) => Promise<Child>} */
export async function services({ id, query }) {
  if (id) {
    /** @type {[Api["Service"], Page<Api["Revision"]>]} */
    const [service, revisions] = await Promise.all([get(["services", id]), get(["services", id, "revisions"])]);
    return detail(service, revisions.items, query);
  }
  /** @type {Record<string, (service: Api["Service"]) => Child>} */
  const columns = {
    Name: link,
    State: (it) => state(it.state),
    Ready: (it) => `${ready(it)} of ${wanted(it)}`,
    Revision: (it) => [it.revision, it.deploy && ` → ${it.deploy.revision}`],
    URL: (it) => address(it.url),
    Note: note,
  };
  return [
    title("Services"),
    await listing("services", query, { command: "davit apply -f examples/service.yaml", columns }),
  ];
}

/** @type {(service: Api["Service"]) => Child} */
function deploy(service) {
  if (!service.deploy) return null;
  const [{ revision, phase }, max] = [service.deploy, wanted(service)];
  const value = ready(service, revision);
  return card(
    `Deploying revision ${revision}`,
    h("progress", { value, max, "aria-label": "New replicas that are ready" }),
    `${value} of ${max} new replicas are ready${phase ? `; phase ${phase}` : ""}`,
  );
}

/** @type {(service: Api["Service"], revisions: Api["Revision"][], query: URLSearchParams) => Child} */
function detail(service, revisions, query) {
  const replica = query.get("replica") ?? "0";
  const chosen = service.replicas.filter(({ index }) => String(index) === replica);
  const replicas = table(service.replicas, {
    Replica: (it) => h("a", { href: hashWith(query, { replica: String(it.index) }) }, it.name),
    Revision: (it) => it.revision,
    State: (it) => state(it.state),
    Routed: (it) => (it.routed ? "yes" : "no"),
    Node: (it) => it.node,
    Note: note,
  });
  const history = table(revisions, {
    Revision: (it) => it.revision,
    State: (it) => state(it.state),
    Cause: (it) => it.cause,
    Created: (it) => when(it.created_at),
    Note: note,
  });
  const follows = chosen.some((it) => it.state === "ready");
  const output = { path: ["services", service.id], query: { replica }, run: chosen.map((it) => it.id), follows };
  return [
    title(service.name, state(service.state)),
    problem(service),
    deploy(service),
    card("", facts({ URL: address(service.url), Labels: labels(service.labels), "Last job": jobLink(service.job) })),
    card("Replicas", replicas),
    logs(`Logs of replica ${replica}`, output),
    card("Revisions", history),
    specOf(service.spec),
  ];
}
