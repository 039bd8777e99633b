import { written } from "./jobs.js";
import type { LogOptions } from "./sandboxes.js";
import { AS_EVENTS, messages } from "./streams.js";
import { type Api, bodyOf } from "./transport.js";
import type { CallOptions, Flow, FlowSpec, Message, WriteOptions } from "./types.js";

export class Flows {
  constructor(private readonly api: Api) {}

  get(id: string, { signal }: CallOptions = {}): Promise<Flow> {
    return bodyOf(this.api.GET("/v1/flows/{id}", { params: { path: { id } }, signal }));
  }

  /** Runs a flow and waits until it has ended. Returns the flow with its steps' results. */
  run(body: FlowSpec, options: WriteOptions = {}): Promise<Flow> {
    return written(
      this.api,
      options,
      ({ query, init }) => this.api.POST("/v1/flows", { params: { query }, body, ...init }),
      (id) => this.get(id),
    );
  }

  stop(id: string, options: WriteOptions = {}): Promise<Flow> {
    return written(
      this.api,
      options,
      ({ query, init }) => this.api.POST("/v1/flows/{id}/stop", { params: { path: { id }, query }, ...init }),
      (id) => this.get(id),
    );
  }

  async *logs(id: string, step: string, { signal, ...rest }: LogOptions = {}): AsyncGenerator<Message> {
    yield* messages(
      this.api.GET("/v1/flows/{id}/logs", { params: { path: { id }, query: { ...rest, step } }, signal, ...AS_EVENTS }),
      signal,
    );
  }
}
