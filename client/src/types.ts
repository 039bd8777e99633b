import type { components } from "./schema.js";

export type Schemas = components["schemas"];

export type Connection = Schemas["Connection"];
export type Ending = Schemas["Ending"];
export type Event = Schemas["Event"];
export type Exec = Schemas["ExecSpec"];
export type FileEvent = Schemas["FileEvent"];
export type FileInfo = Schemas["FileInfo"];
export type Flow = Schemas["Flow"];
export type FlowSpec = Schemas["FlowSpec"] & { name?: string };
export type Recovery = Schemas["Recovery"];
export type ForkSpec = SandboxSpec & { count?: number };
export type Job = Schemas["Job"];
export type Listener = Schemas["Listener"];
export type Matches = Schemas["Matches"];
export type Output = Schemas["Output"];
export type Problem = Schemas["Problem"];
export type ProcessInfo = Schemas["Process"];
export type ProcessSpec = Schemas["ProcessSpec"];
export type Sandbox = Schemas["Sandbox"];
export type SandboxSpec = Schemas["SandboxSpec"] & { name?: string };
export type Snapshot = Schemas["VolumeSnapshot"];
export type SnapshotSpec = { name?: string; live?: boolean; labels?: Record<string, string> };
export type Token = Schemas["Token"];
export type WrittenFile = Schemas["WrittenFile"];

/** One message of an exec's or a log's stream. The last is `end`. */
export type Message = { type: "stdout" | "stderr"; data: string } | ({ type: "end" } & Ending);

/** One message of a process's stream. `gap` says that output is missing before its `offset`. */
export type ProcessMessage =
  | { type: "stdout" | "stderr"; data: string; offset: number }
  | { type: "gap"; offset: number }
  | ({ type: "end" } & Ending);

export interface CallOptions {
  /** Aborting this signal stops the wait. A job that was stored goes on; a command is killed. */
  signal?: AbortSignal;
}

export interface WriteOptions extends CallOptions {
  /** `false` answers once the request is stored. By default the call waits for its job, and throws if that fails. */
  wait?: boolean;
  /** Give a key that you keep, to make a call safe to repeat after your own process has restarted. */
  idempotencyKey?: string;
}
