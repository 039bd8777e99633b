// A flow's steps from left to right: stage by stage, and within a stage after what they depend on.

import { h, svg } from "./dom.js";
import { tone } from "./parts.js";

const BOX = { width: 150, height: 50 };
const PITCH = { x: 200, y: 66 };
const MARGIN = { x: 14, y: 34 };
const NAME_CHARACTERS = 16;

/** @typedef {{ id: string, depends_on?: (string | { step: string })[] }} Written */
/** @typedef {{ step: Api["Step"], needs: string[], column: number, row: number }} Place */

/** @type {(steps: Api["Step"][], written: Written[]) => Map<string, Place>} */
function lay(steps, written) {
  /** @type {Map<string, Place>} */
  const places = new Map();
  for (const members of Map.groupBy(steps, (step) => step.stage).values()) {
    const first = Math.max(-1, ...[...places.values()].map((place) => place.column)) + 1;
    /** @type {(step: Api["Step"]) => number} */
    const columnOf = (step) => {
      const known = places.get(step.id);
      if (known) return known.column;
      const links = written.find(({ id }) => id === step.id)?.depends_on ?? [];
      const needs = links.map((link) => (typeof link === "string" ? link : link.step));
      const column = Math.max(first - 1, ...members.filter(({ id }) => needs.includes(id)).map(columnOf)) + 1;
      const row = [...places.values()].filter((place) => place.column === column).length;
      places.set(step.id, { step, needs, column, row });
      return column;
    };
    members.forEach(columnOf);
  }
  return places;
}

/** @type {(place: { column: number, row: number }) => { x: number, y: number }} */
const corner = ({ column, row }) => ({ x: MARGIN.x + column * PITCH.x, y: MARGIN.y + row * PITCH.y });

/** @type {(name: string) => string} */
const shortened = (name) => (name.length > NAME_CHARACTERS ? `${name.slice(0, NAME_CHARACTERS - 1)}…` : name);

/** @type {(from: Place, to: Place) => SVGElement} */
function arrow(from, to) {
  const [x1, y1] = [corner(from).x + BOX.width, corner(from).y + BOX.height / 2];
  const [x2, y2] = [corner(to).x, corner(to).y + BOX.height / 2];
  return svg("path", { d: `M${x1} ${y1}C${x1 + 30} ${y1} ${x2 - 30} ${y2} ${x2} ${y2}m-7 -4l7 4l-7 4` });
}

/** @type {(steps: Api["Step"][], written: Written[], linkTo: (step: string) => string) => HTMLElement} */
export function graph(steps, written, linkTo) {
  const places = lay(steps, written);
  const all = [...places.values()];
  const width = Math.max(...all.map((place) => corner(place).x)) + BOX.width + MARGIN.x;
  const height = Math.max(...all.map((place) => corner(place).y)) + BOX.height + MARGIN.x;
  const stages = [...Map.groupBy(all, (place) => place.step.stage)].map(([stage, members]) => {
    const lefts = members.map((place) => corner(place).x);
    const [x, right] = [Math.min(...lefts) - MARGIN.x, Math.max(...lefts) + BOX.width + MARGIN.x];
    const name = svg("text", { x: x + MARGIN.x, y: 22 }, shortened(stage));
    return svg("g", { class: "stage faint" }, svg("rect", { x, width: right - x, height, rx: 8 }), name);
  });
  const arrows = all.flatMap((to) =>
    all.filter((from) => to.needs.includes(from.step.id)).map((from) => arrow(from, to)),
  );
  const boxes = all.map((place) => {
    const [{ x, y }, { id, state }] = [corner(place), place.step];
    return svg(
      "a",
      { href: linkTo(id), class: tone(state), "aria-label": `Step ${id}, ${state}` },
      svg("rect", { x, y, ...BOX, rx: 6 }),
      svg("text", { x: x + 10, y: y + 21, class: "name" }, shortened(id)),
      svg("text", { x: x + 10, y: y + 40 }, state),
    );
  });
  return h("div", { class: "scroll" }, svg("svg", { class: "graph", width, height }, stages, arrows, boxes));
}
