import { JobFailed } from "./errors.js";
import { type Api, bodyOf } from "./transport.js";
import type { CallOptions, Job, WriteOptions } from "./types.js";

/** How long the API holds each waiting request: short enough for proxies on the way to keep the request open. */
const HOLD = "25s";

const isUnfinished = (job: Job): boolean => job.state === "queued" || job.state === "running";

export class Jobs {
  constructor(private readonly api: Api) {}

  /** Waits until the job has ended, whether or not it succeeded. */
  async wait(id: string, { signal }: CallOptions = {}): Promise<Job> {
    for (;;) {
      const job = await bodyOf(
        this.api.GET("/v1/jobs/{id}", { params: { path: { id }, query: { wait: HOLD } }, signal }),
      );
      if (!isUnfinished(job)) return job;
    }
  }

  cancel(id: string): Promise<Job> {
    return bodyOf(this.api.POST("/v1/jobs/{id}/cancel", { params: { path: { id } } }));
  }

  retry(id: string): Promise<Job> {
    return bodyOf(this.api.POST("/v1/jobs/{id}/retry", { params: { path: { id } } }));
  }
}

export interface Write {
  query: { wait?: string };
  init: { headers: Record<string, string | undefined>; signal?: AbortSignal };
}

/** Makes a write, and answers with the resource as its job has left it. */
export async function written<T extends { id: string; job?: Job | null }>(
  api: Api,
  { wait = true, idempotencyKey, signal }: WriteOptions,
  write: (how: Write) => Promise<{ data?: unknown }>,
  read: (id: string) => Promise<T>,
): Promise<T> {
  const init = { headers: { "idempotency-key": idempotencyKey }, signal };
  const resource = (await bodyOf(write({ query: wait ? { wait: HOLD } : {}, init }))) as T;
  if (!wait || !resource.job) return resource;
  const job = isUnfinished(resource.job) ? await new Jobs(api).wait(resource.job.id, { signal }) : resource.job;
  if (job.state !== "succeeded") throw new JobFailed(job);
  return job === resource.job ? resource : { ...(await read(resource.id)), job };
}
