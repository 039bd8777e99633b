import createClient, { type Client } from "openapi-fetch";
import { DavitError } from "./errors.js";
import type { paths } from "./schema.js";

export interface Options {
  key: string;
  /** The API's URL. It is not needed with a `service`. */
  url?: string;
  /** A service binding to Davit's Worker, or anything else with a `fetch`. */
  service?: { fetch(url: string, init: RequestInit): Promise<Response> };
  /** How often a request is sent again after a network error, a 429 or a 5xx that may pass; 4 by default. */
  retries?: number;
}

export type Api = Client<paths>;

/** In Node, a request that is garbage-collected stops passing its signal on. So each is kept as long as its answer. */
const REQUESTS = new WeakMap<ReadableStream, Request>();
/** A Worker's `fetch` sends no User-Agent, and Cloudflare may challenge a request without one. */
export const USER_AGENT = "davit-client";
const PASSING = new Set([429, 502, 503, 504]);
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 30_000;

export function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const end = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      if (signal?.aborted) reject(signal.reason);
      else resolve();
    };
    const timer = setTimeout(end, milliseconds);
    signal?.addEventListener("abort", end);
  });
}

/** Whether an error may pass if its request is sent again. An error that is not Davit's is the network's. */
export function isPassing(error: unknown): boolean {
  return !(error instanceof DavitError) || PASSING.has(error.status);
}

export async function refusal(response: Response): Promise<DavitError> {
  const { status, headers } = response;
  if (headers.get("content-type") === "application/problem+json") return new DavitError(await response.json());
  await response.body?.cancel();
  return new DavitError({ status, code: "http_error", detail: `something in front of Davit answered ${status}` });
}

/** Every write has an `Idempotency-Key`, which is what makes it safe to send again. */
export function connect({ key, url, service, retries = 4 }: Options): Api {
  if (!url && !service) throw new TypeError("Davit needs a `url` or a `service`");
  if (!key) throw new TypeError("Davit needs a `key`");

  async function send(request: Request): Promise<Response> {
    const { method, signal } = request;
    const headers = new Headers(request.headers);
    if (method !== "GET" && !headers.has("idempotency-key")) headers.set("idempotency-key", crypto.randomUUID());
    const body = request.body && (await request.arrayBuffer());
    for (let attempt = 0; ; attempt++) {
      let pause = Math.min(FIRST_PAUSE_MS * 2 ** attempt, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
      const response = await (service ?? globalThis)
        .fetch(request.url, { method, headers, body, signal })
        .catch((error) => {
          if (attempt >= retries || signal.aborted) throw error;
        });
      if (response?.body) REQUESTS.set(response.body, request);
      if (response?.ok) return response;
      if (response) {
        const error = await refusal(response);
        pause = Math.max(pause, 1000 * (Number(response.headers.get("retry-after")) || 0));
        // Davit's own 502 is about a command that may have begun, and a repeat would only hide why it failed.
        const isFinal = !PASSING.has(error.status) || (error.status === 502 && error.code !== "http_error");
        if (isFinal || attempt >= retries || pause > LONGEST_PAUSE_MS) throw error;
      }
      await sleep(pause, signal);
    }
  }

  const baseUrl = url ?? "https://davit.internal";
  const headers = { authorization: `Bearer ${key}`, "user-agent": USER_AGENT };
  return createClient<paths>({ baseUrl, headers, fetch: send });
}

/** The body of a successful answer. Any other answer has already been thrown as an error. */
export async function bodyOf<T>(call: Promise<{ data?: T }>): Promise<T> {
  return (await call).data as T;
}
