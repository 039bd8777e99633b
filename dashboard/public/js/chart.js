// A line chart of samples that are a minute apart.

import { h, svg } from "./dom.js";
import { card, when } from "./parts.js";

const GAP_MS = 150_000;

/** @typedef {{ name: string, look: string, of: (sample: Api["Sample"]) => number }} Series */

/** @type {(heading: string, samples: Api["Sample"][], series: Series[], show: (value: number) => string) => HTMLElement} */
export function chart(heading, samples, series, show) {
  const [first, last] = [samples.at(0), samples.at(-1)];
  if (!first || !last) return card(heading, h("p", { class: "faint" }, "The minute tick has yet to take a sample."));
  const times = samples.map((sample) => Date.parse(sample.at));
  const [start, span] = [Date.parse(first.at), Date.parse(last.at) - Date.parse(first.at) || 1];
  const peak = Math.max(...series.flatMap(({ of }) => samples.map(of)));
  /** @type {(series: Series) => SVGElement} */
  const line = ({ look, of }) => {
    const moves = samples.map((sample, index) => {
      const point = `${(100 * (times[index] - start)) / span} ${100 - (100 * of(sample)) / (peak || 1)}`;
      return index > 0 && times[index] - times[index - 1] < GAP_MS ? `L${point}` : `M${point}h0`;
    });
    return svg("path", { class: look, d: moves.join("") });
  };
  const frame = { class: "chart", viewBox: "-1 -4 102 106", preserveAspectRatio: "none", role: "img" };
  return card(
    heading,
    h(
      "div",
      { class: "row" },
      series.map(({ name, look, of }) => h("span", { class: look }, `${show(of(last))} ${name}`)),
    ),
    svg(
      "svg",
      { ...frame, "aria-label": `${heading} over time, at most ${show(peak)}` },
      series.toReversed().map(line),
    ),
    h("div", { class: "row ends faint" }, when(first.at), h("span", {}, `peak ${show(peak)}`), when(last.at)),
  );
}
