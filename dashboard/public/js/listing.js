// Lists, whose filters and page cursor are kept in the address.

import { get } from "./api.js";
import { h } from "./dom.js";
import { card, empty, table } from "./parts.js";

/** @type {(query: URLSearchParams, changes: Record<string, string>) => string} */
export function hashWith(query, changes) {
  const kept = [...query].filter(([name]) => !(name in changes) && !name.endsWith("cursor"));
  const all = new URLSearchParams([...kept, ...Object.entries(changes).filter(([, value]) => value)]);
  return `${location.hash.split("?")[0] || "#/"}?${all}`;
}

/** @type {(query: URLSearchParams, name: string, choices: string[], unset: string) => HTMLElement} */
export function choice(query, name, choices, unset) {
  /** @type {(event: Event) => void} */
  const onchange = ({ target }) => {
    if (target instanceof HTMLSelectElement) location.hash = hashWith(query, { [name]: target.value });
  };
  const options = ["", ...choices].map((value) =>
    h("option", { value, selected: query.get(name) === value }, value || unset),
  );
  return h("select", { onchange, "aria-label": name, "data-key": query.get(name) }, options);
}

/** @type {(query: URLSearchParams, name: string, example: string) => HTMLElement} */
export function field(query, name, example) {
  /** @type {(event: Event) => void} */
  const onchange = ({ target }) => {
    if (target instanceof HTMLInputElement) location.hash = hashWith(query, { [name]: target.value.trim() });
  };
  return h("input", {
    onchange,
    value: query.get(name),
    "data-key": query.get(name),
    placeholder: example,
    "aria-label": name,
    autocapitalize: "off",
  });
}

/**
 * @template {object} T
 * @param {string} plural
 * @param {URLSearchParams} query
 * @param {{ heading?: string, command: string, columns: Record<string, (item: T) => Child> }} look
 * @returns {Promise<HTMLElement>}
 */
export async function listing(plural, query, { heading = "", command, columns }) {
  const place = `${plural}_cursor`;
  const [state, label, cursor] = ["state", "label", place].map((name) => query.get(name));
  /** @type {Page<T>} */
  const { items, next_cursor } = await get([plural], { state, label, cursor });
  const none =
    state || label || cursor ? h("p", { class: "faint" }, "None match.") : empty(`No ${plural} yet.`, command);
  const newest = cursor && h("a", { href: hashWith(query, {}) }, "Newest");
  const older = next_cursor && h("a", { href: hashWith(query, { [place]: next_cursor }) }, "Older");
  return card(
    heading,
    items.length ? table(items, columns) : none,
    (newest || older) && h("p", { class: "row" }, newest, older),
  );
}
