// Calls the public API with the key that was given in this tab.

const KEY = "davit-key";
const FRESH_MS = 20_000;

/** @typedef {Record<string, string | number | null | undefined>} Query */
/** @typedef {{ method?: string, query?: Query, body?: unknown, signal?: AbortSignal, accept?: string }} Options */

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @type {() => boolean} */
export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** @type {Map<string, { readAt: number, answer: any }>} */
const recent = new Map();

/** Ends the requests of a key when another takes its place. */
let keyInUse = new AbortController();

/** @type {(key: string | null) => void} */
export function setKey(key) {
  keyInUse.abort();
  keyInUse = new AbortController();
  recent.clear();
  if (key === null) sessionStorage.removeItem(KEY);
  else sessionStorage.setItem(KEY, key);
}

/** @type {(path: string[], options: Options) => Promise<Response>} */
async function send(path, { method, query = {}, body, signal, accept = "application/json" }) {
  const url = new URL(`v1/${path.map(encodeURIComponent).join("/")}`, location.href);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, String(value));
  const headers = { accept, authorization: `Bearer ${sessionStorage.getItem(KEY)}` };
  const signals = signal ? [keyInUse.signal, signal] : [keyInUse.signal];
  const response = await fetch(url, { method, headers, signal: AbortSignal.any(signals), body: JSON.stringify(body) });
  if (response.ok) return response;
  const isProblem = response.headers.get("content-type") === "application/problem+json";
  throw new Refusal(response.status, isProblem ? (await response.json()).detail : `HTTP ${response.status}`);
}

/**
 * @template T
 * @param {string[]} path
 * @param {Query} [query]
 * @returns {Promise<T>}
 */
export async function get(path, query) {
  return (await send(path, { query })).json();
}

/**
 * Gets and caches a report that is costly to read and changes slowly. A report with no items is asked for again.
 * @template {{ items: unknown[] }} T
 * @param {string[]} path
 * @param {Query} [query]
 * @returns {Promise<T>}
 */
export async function getSeldom(path, query) {
  const asked = JSON.stringify([path, query]);
  const last = recent.get(asked);
  if (last?.answer.items.length && Date.now() - last.readAt < FRESH_MS) return last.answer;
  /** @type {T} */
  const answer = await get(path, query);
  recent.set(asked, { readAt: Date.now(), answer });
  return answer;
}

/** @type {(path: string[]) => Promise<unknown>} */
export const post = (path) => send(path, { method: "POST" });

/**
 * Reads server-sent events, which `EventSource` cannot ask for with a key.
 * @param {string[]} path
 * @param {Options} options
 * @param {(type: string, data: any) => void} take
 * @returns {Promise<void>}
 */
export async function stream(path, options, take) {
  const { body } = await send(path, { ...options, accept: "text/event-stream" });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    const messages = (rest + piece.value).split("\n\n");
    rest = messages.pop() ?? "";
    for (const lines of messages.map((message) => message.split("\n"))) {
      const [type, data] = ["event:", "data:"].map((name) =>
        lines.find((it) => it.startsWith(name))?.slice(name.length),
      );
      if (data) take(type?.trim() ?? "message", JSON.parse(data));
    }
  }
}

/** @type {(error: unknown) => string} */
export const explain = (error) => (error instanceof Refusal ? error.message : `The API cannot be reached (${error})`);
