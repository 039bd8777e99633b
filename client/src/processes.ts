import { AS_EVENTS, events } from "./streams.js";
import { type Api, bodyOf, isPassing, sleep } from "./transport.js";
import type { CallOptions, Ending, Output, ProcessInfo, ProcessMessage, ProcessSpec } from "./types.js";

/** A stream that keeps breaking is given up after this many tries in a row, which take about a minute. */
const MOST_TRIES = 30;
const LONGEST_PAUSE_MS = 2000;

export interface OutputOptions extends CallOptions {
  /** Where to begin. Each answer and each message has the next `offset`. */
  offset?: number;
  encoding?: "utf8" | "base64";
}

export class Processes {
  constructor(
    private readonly api: Api,
    private readonly sandbox: string,
  ) {}

  /** Starts a command that goes on whether or not a client is connected. */
  async start(command: ProcessSpec | NonNullable<ProcessSpec["command"]>): Promise<Process> {
    const body = typeof command === "string" || Array.isArray(command) ? { command } : command;
    const params = { path: { id: this.sandbox } };
    return this.attach((await bodyOf(this.api.POST("/v1/sandboxes/{id}/processes", { params, body }))).id);
  }

  async list(): Promise<ProcessInfo[]> {
    const params = { path: { id: this.sandbox } };
    return (await bodyOf(this.api.GET("/v1/sandboxes/{id}/processes", { params }))).items;
  }

  /** A process that was started earlier, by its id. */
  attach(id: string): Process {
    return new Process(this.api, this.sandbox, id);
  }
}

export class Process {
  private readonly path: { id: string; process: string };

  constructor(
    private readonly api: Api,
    sandbox: string,
    readonly id: string,
  ) {
    this.path = { id: sandbox, process: id };
  }

  info(): Promise<ProcessInfo> {
    return bodyOf(this.api.GET("/v1/sandboxes/{id}/processes/{process}", { params: { path: this.path } }));
  }

  /** What the process has printed so far. */
  output({ signal, ...query }: OutputOptions = {}): Promise<Output> {
    const request = { params: { path: this.path, query }, signal };
    return bodyOf(this.api.GET("/v1/sandboxes/{id}/processes/{process}/output", request)) as Promise<Output>;
  }

  /** Streams the output until the process ends. A stream that breaks is taken up again where it stopped. */
  async *stream({ signal, offset, encoding }: OutputOptions = {}): AsyncGenerator<ProcessMessage> {
    for (let tries = 1; ; tries++) {
      const request = { params: { path: this.path, query: { offset, encoding } }, signal, ...AS_EVENTS };
      try {
        const call = this.api.GET("/v1/sandboxes/{id}/processes/{process}/output", request);
        for await (const { event, data } of events(call, signal)) {
          [offset, tries] = [data.offset ?? offset, 0];
          yield { type: event, ...data };
        }
        return;
      } catch (error) {
        if (signal?.aborted || !isPassing(error) || tries >= MOST_TRIES) throw error;
      }
      await sleep(Math.min(100 * 2 ** tries, LONGEST_PAUSE_MS), signal);
    }
  }

  /** Waits for the process to end. */
  async wait({ signal }: CallOptions = {}): Promise<Ending> {
    for await (const message of this.stream({ signal, offset: (await this.info()).offset })) {
      if (message.type === "end") return message;
    }
    throw new Error("a stream's last message is `end`");
  }

  /** Writes to the process's input, or types in its terminal. With `close`, that is the last. */
  async write(data: string | Uint8Array, { close = false }: { close?: boolean } = {}): Promise<void> {
    const base64 = (bytes: Uint8Array): string => btoa(Array.from(bytes, (it) => String.fromCharCode(it)).join(""));
    const body =
      typeof data === "string" ? { data, close } : { data: base64(data), encoding: "base64" as const, close };
    await this.api.POST("/v1/sandboxes/{id}/processes/{process}/input", { params: { path: this.path }, body });
  }

  async signal(signal: string | number): Promise<void> {
    const request = { params: { path: this.path }, body: { signal } };
    await this.api.POST("/v1/sandboxes/{id}/processes/{process}/signal", request);
  }

  async resize(cols: number, rows: number): Promise<void> {
    const request = { params: { path: this.path }, body: { cols, rows } };
    await this.api.POST("/v1/sandboxes/{id}/processes/{process}/resize", request);
  }

  /** Kills the process with its children, and forgets it. */
  kill(): Promise<ProcessInfo> {
    return bodyOf(this.api.DELETE("/v1/sandboxes/{id}/processes/{process}", { params: { path: this.path } }));
  }
}
