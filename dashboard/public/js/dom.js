// Elements are built here and nowhere else. A string only ever becomes a text node or an attribute's value.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

const HANDLERS = ["onclick", "onchange", "onsubmit"];

/** @type {(child: Child) => (Node | string)[]} */
function leaves(child) {
  if (Array.isArray(child)) return child.flatMap(leaves);
  return child == null || child === false ? [] : [child instanceof Node ? child : String(child)];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) Reflect.set(element, name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...leaves(children));
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(node: Node) => string} */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Makes `live`'s children like `fresh`'s, and keeps the nodes that it can, so that focus, scrolling and what has been
 * typed outlast an update. Custom elements look after their own children.
 * @param {Element} live
 * @param {Element} fresh
 * @returns {void}
 */
export function update(live, fresh) {
  const spare = Map.groupBy([...live.childNodes], identity);
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = spare.get(identity(node))?.shift();
    if (kept) patchNode(kept, node);
    return kept ?? node;
  });
  [...spare.values()].flat().forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const there = live.childNodes[index] ?? null;
    if (there !== node) live.insertBefore(node, there);
  });
}

/** @type {(live: Node, fresh: Node) => void} */
function patchNode(live, fresh) {
  if (!(live instanceof Element && fresh instanceof Element)) {
    if (live.nodeValue !== fresh.nodeValue) live.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of live.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") live.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(live, name, Reflect.get(fresh, name));
  if (!live.localName.includes("-")) update(live, fresh);
}
