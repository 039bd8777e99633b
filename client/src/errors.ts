import type { Job, Problem } from "./types.js";

/** The API refused a request, or lost a call. Branch on `code`. */
export class DavitError extends Error {
  override name = "DavitError";
  readonly status: number;
  readonly code: string;
  /** For bad input, each field at fault. */
  readonly errors: NonNullable<Problem["errors"]>;

  constructor({ status, code, detail, errors }: Pick<Problem, "status" | "code" | "detail" | "errors">) {
    super(`${detail} (${code})`);
    this.status = status;
    this.code = code;
    this.errors = errors ?? [];
  }
}

/** A job ended as `failed`, `cancelled` or `superseded`. */
export class JobFailed extends Error {
  override name = "JobFailed";
  /** The code of the job's error, or else the job's state. */
  readonly code: string;

  constructor(readonly job: Job) {
    const why = job.error ? `: ${job.error.message} (${job.error.code})` : "";
    super(`${job.action} of ${job.resource.kind} ${job.resource.name} ended as ${job.state}${why}`);
    this.code = job.error?.code ?? job.state;
  }
}

/** Turns an error thrown while an answer was being read into `stream_cut`. A caller's own abort is passed on. */
export function asStreamError(cause: unknown, signal?: AbortSignal): unknown {
  if (cause instanceof DavitError || signal?.aborted) return cause;
  return new DavitError({ status: 502, code: "stream_cut", detail: `the answer was cut short: ${cause}` });
}
