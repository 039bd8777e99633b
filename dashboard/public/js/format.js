// Numbers and times, as text.

/** @type {[string, number][]} */
const SPANS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB"];

/** @type {(value: number) => string} */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 1 });

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  const span = SPANS.find(([, length]) => seconds >= length);
  if (!span) return `${Math.round(seconds * 1000)} ms`;
  return `${Number((seconds / span[1]).toFixed(seconds < 10 ? 1 : 0))} ${span[0]}`;
}

/** @type {(from: string, to?: string | null) => number} */
export const secondsBetween = (from, to) => ((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000;

/** @type {(time: string) => string} */
export function relative(time) {
  const ago = Math.round(secondsBetween(time));
  if (ago === 0) return "now";
  return ago > 0 ? `${duration(ago)} ago` : `in ${duration(-ago)}`;
}

/** @type {(count: number) => string} */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), SIZES.length - 1);
  return `${number(count / 1024 ** power)} ${SIZES[power]}`;
}

/** @type {(count: number) => string} */
export const mebibytes = (count) => bytes(count * 2 ** 20);
