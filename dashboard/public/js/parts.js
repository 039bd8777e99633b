// The parts that pages are put together from.

import { explain, post } from "./api.js";
import { h } from "./dom.js";
import { relative } from "./format.js";

/** A touch screen or a keyboard gives no click count, so two presses this close count as one. */
const DOUBLE_CLICK_MS = 500;
const TONES = {
  good: "ready healthy succeeded active attached running live passing fired",
  busy: "pending starting queued joining deploying provisioning stopping deleting degraded stranded missed",
  bad: "failed failing lost offline unhealthy",
};
/** @type {Record<string, string | undefined>} */
const SECTIONS = { sandbox: "sandboxes", service: "services", flow: "flows", job: "jobs" };

/** @type {(state: string) => string} */
export const tone = (state) => Object.entries(TONES).find(([, all]) => all.split(" ").includes(state))?.[0] ?? "faint";

/** @type {(word: string) => HTMLElement} */
export const state = (word) => h("span", { class: `state ${tone(word)}` }, word);

/** @type {(resource: { kind: string, id: string, name: string }) => Child} */
export function link({ kind, id, name }) {
  return SECTIONS[kind] ? h("a", { href: `#/${SECTIONS[kind]}/${encodeURIComponent(id)}` }, name) : name;
}

/** @type {(job: Api["Job"] | null | undefined) => Child} */
export const jobLink = (job) => job && [link({ kind: "job", id: job.id, name: job.action }), " ", state(job.state)];

/** @type {(url: string | null | undefined) => Child} */
export const address = (url) => (url && /^https?:/.test(url) ? h("a", { href: url, target: "_blank" }, url) : url);

/** @type {(time: string | null | undefined) => Child} */
export const when = (time) => time && h("time", { datetime: time, title: time }, relative(time));

/** @type {(all: Record<string, string | null>) => HTMLElement[]} */
export const labels = (all) =>
  Object.entries(all).map(([key, value]) => h("code", { class: "label" }, `${key}=${value ?? ""}`));

/** Messages have commands between backticks. @type {(message: string) => (HTMLElement | string)[]} */
export const prose = (message) => message.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @type {(text: string, beside?: Child, actions?: Child) => HTMLElement} */
export const title = (text, beside, actions) =>
  h("div", { class: "title row" }, h("h1", {}, text), beside, h("div", { class: "row" }, actions));

/** @type {(heading: string, ...content: Child[]) => HTMLElement} */
export const card = (heading, ...content) =>
  h("section", { "data-key": heading }, heading && h("h2", {}, heading), ...content);

/** @type {(what: string, command: string) => HTMLElement} */
export const empty = (what, command) => h("div", {}, h("p", { class: "faint" }, what), h("pre", {}, command));

/** @type {(all: Record<string, Child>) => HTMLElement} */
export function facts(all) {
  const known = Object.entries(all).filter(([, value]) => (Array.isArray(value) ? value.length : value || value === 0));
  return h(
    "dl",
    {},
    known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/**
 * @template {object} T
 * @param {T[]} items
 * @param {Record<string, (item: T) => Child>} columns
 * @returns {HTMLElement}
 */
export function table(items, columns) {
  /** @type {(item: T) => HTMLElement[]} */
  const cells = (item) =>
    Object.entries(columns).map(([name, cell]) => h("td", { "data-column": name }, h("div", {}, cell(item))));
  const head = h(
    "tr",
    {},
    Object.keys(columns).map((name) => h("th", { scope: "col" }, name)),
  );
  const rows = items.map((item) => h("tr", { "data-key": "id" in item && String(item.id) }, cells(item)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows));
}

/** @type {(used: number, of: number, show: (amount: number) => string) => Child} */
export function share(used, of, show) {
  const words = `${show(used)} of ${show(of)}`;
  return of > 0 && [words, h("meter", { value: used, max: of, high: 0.9 * of, optimum: 0, "aria-label": words })];
}

/** @typedef {{ error?: Api["Failure"] | null, waiting_for?: string | null }} WithProblem */

/** @type {(resource: WithProblem) => Child} */
export const note = ({ error, waiting_for }) =>
  prose(error?.message ?? (waiting_for ? `Waiting for ${waiting_for}` : ""));

/** @type {(resource: WithProblem) => Child} */
export function problem(resource) {
  const { error, waiting_for } = resource;
  const logs = error?.logs && h("pre", {}, error.logs);
  const look = { class: `warning ${error ? "bad" : ""}`, "data-key": "problem" };
  return Boolean(error ?? waiting_for) && h("div", look, note(resource), logs);
}

/** @type {(spec: unknown) => HTMLElement} */
export const specOf = (spec) => h("details", {}, h("summary", {}, "Spec"), h("pre", {}, JSON.stringify(spec, null, 2)));

/** @type {(message: string) => void} */
export const notify = (message) =>
  document.getElementById("notice")?.replaceChildren(...prose(message).filter(Boolean));

/** The paths of the resources whose buttons are waiting after an action. @type {Set<string>} */
const actedOn = new Set();

/**
 * The second click of a double-click may land on the opposite action, which has taken the first one's place.
 * @type {(verb: string, path: string[]) => HTMLElement}
 */
export function action(verb, path) {
  const resource = path.join("/");
  /** @type {(event: Event) => Promise<void>} */
  const onclick = async (event) => {
    if (actedOn.has(resource) || (event instanceof UIEvent && event.detail > 1)) return;
    actedOn.add(resource);
    if (event.currentTarget instanceof Element) event.currentTarget.ariaDisabled = "true";
    notify("");
    await post([...path, verb]).catch((error) => error.name === "AbortError" || notify(explain(error)));
    dispatchEvent(new Event("stale"));
    setTimeout(() => {
      actedOn.delete(resource);
      dispatchEvent(new Event("stale"));
    }, DOUBLE_CLICK_MS);
  };
  const attributes = { onclick, "data-key": verb, "aria-disabled": actedOn.has(resource) && "true" };
  return h("button", attributes, verb.charAt(0).toUpperCase() + verb.slice(1));
}
