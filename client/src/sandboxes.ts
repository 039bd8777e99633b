import { asStreamError, DavitError } from "./errors.js";
import { written } from "./jobs.js";
import type { paths } from "./schema.js";
import { AS_EVENTS, messages } from "./streams.js";
import { type Api, bodyOf } from "./transport.js";
import type {
  CallOptions,
  Exec,
  ForkSpec,
  Message,
  Output,
  Recovery,
  Sandbox,
  SandboxSpec,
  Snapshot,
  SnapshotSpec,
  Token,
  WriteOptions,
  WrittenFile,
} from "./types.js";

type Verb = "start" | "stop" | "restart" | "pause" | "resume" | "archive";
export type Command = Exec | Exec["command"];
export type LogOptions = NonNullable<paths["/v1/sandboxes/{id}/logs"]["get"]["parameters"]["query"]> & CallOptions;

const execOf = (command: Command): Exec =>
  typeof command === "string" || Array.isArray(command) ? { command } : command;

/** Where a method takes an `id`, a name will do. */
export class Sandboxes {
  constructor(private readonly api: Api) {}

  private readonly read = (id: string): Promise<Sandbox> => this.get(id);

  get(id: string, { signal }: CallOptions = {}): Promise<Sandbox> {
    return bodyOf(this.api.GET("/v1/sandboxes/{id}", { params: { path: { id } }, signal }));
  }

  /** Lists the sandboxes of every page, newest first. */
  async *list(filter: { state?: string; labels?: Record<string, string> } = {}): AsyncGenerator<Sandbox> {
    const label = Object.entries(filter.labels ?? {}).map(([key, value]) => `${key}=${value}`);
    let cursor: string | undefined;
    do {
      const page = await bodyOf(
        this.api.GET("/v1/sandboxes", { params: { query: { state: filter.state, label, cursor } } }),
      );
      yield* page.items;
      cursor = page.next_cursor ?? undefined;
    } while (cursor);
  }

  create(body: SandboxSpec, options: WriteOptions = {}): Promise<Sandbox> {
    return written(
      this.api,
      options,
      ({ query, init }) => this.api.POST("/v1/sandboxes", { params: { query }, body, ...init }),
      this.read,
    );
  }

  /** Creates or updates a sandbox. The same spec changes nothing: a sandbox that is asleep stays asleep. */
  put(id: string, body: SandboxSpec, options: WriteOptions = {}): Promise<Sandbox> {
    return written(
      this.api,
      options,
      ({ query, init }) => this.api.PUT("/v1/sandboxes/{id}", { params: { path: { id }, query }, body, ...init }),
      this.read,
    );
  }

  /** Changes only the fields that are named, such as `network`. A null removes a field. */
  update(id: string, body: SandboxSpec, options: WriteOptions = {}): Promise<Sandbox> {
    return written(
      this.api,
      options,
      ({ query, init }) => this.api.PATCH("/v1/sandboxes/{id}", { params: { path: { id }, query }, body, ...init }),
      this.read,
    );
  }

  delete(id: string, options: WriteOptions = {}): Promise<Sandbox> {
    return written(
      this.api,
      options,
      ({ query, init }) => this.api.DELETE("/v1/sandboxes/{id}", { params: { path: { id }, query }, ...init }),
      this.read,
    );
  }

  /** `start` also wakes a sandbox that is paused or archived, and does nothing to one that is running. */
  act(id: string, verb: Verb, options: WriteOptions = {}): Promise<Sandbox> {
    return written(
      this.api,
      options,
      ({ query, init }) => this.api.POST(`/v1/sandboxes/{id}/${verb}`, { params: { path: { id }, query }, ...init }),
      this.read,
    );
  }

  /** Makes running copies of a sandbox, with all its files. The body's other fields change the copies' specs. */
  async fork(id: string, body: ForkSpec = {}, options: WriteOptions = {}): Promise<Sandbox[]> {
    const init = { headers: { "idempotency-key": options.idempotencyKey }, signal: options.signal };
    const { items } = await bodyOf(
      this.api.POST("/v1/sandboxes/{id}/fork", { params: { path: { id } }, body, ...init }),
    );
    const forks: Sandbox[] = [];
    for (const data of items) forks.push(await written(this.api, options, async () => ({ data }), this.read));
    return forks;
  }

  /** Restarts a sandbox with the bare image, or with `to: "earlier"` the filesystem from before its last new image. */
  reset(id: string, body: { to?: string } = {}, options: WriteOptions = {}): Promise<Sandbox> {
    return written(
      this.api,
      options,
      ({ query, init }) =>
        this.api.POST("/v1/sandboxes/{id}/reset", { params: { path: { id }, query }, body, ...init }),
      this.read,
    );
  }

  /** Gives up a lost node, and starts the sandbox on another from a snapshot: its newest, unless the body says otherwise. */
  recover(id: string, body: Recovery = {}, options: WriteOptions = {}): Promise<Sandbox> {
    return written(
      this.api,
      options,
      ({ query, init }) =>
        this.api.POST("/v1/sandboxes/{id}/recover", { params: { path: { id }, query }, body, ...init }),
      this.read,
    );
  }

  /** Stores all of a sandbox's files, for `from_snapshot`. */
  snapshot(id: string, body: SnapshotSpec = {}, options: WriteOptions = {}): Promise<Snapshot> {
    return written(
      this.api,
      options,
      ({ query, init }) =>
        this.api.POST("/v1/sandboxes/{id}/snapshots", { params: { path: { id }, query }, body, ...init }),
      (id) => bodyOf(this.api.GET("/v1/snapshots/{id}", { params: { path: { id } } })),
    );
  }

  /** A command that fails is no error: read its `exit_code`. The command runs at most once. */
  async exec(id: string, command: Command, { signal }: CallOptions = {}): Promise<Output> {
    const request = { params: { path: { id } }, body: execOf(command), signal, parseAs: "stream" } as const;
    const { response } = await this.api.POST("/v1/sandboxes/{id}/exec", request);
    const output: Output = await response.json().catch((error) => Promise.reject(asStreamError(error, signal)));
    if (output.error) throw new DavitError(output.error);
    return output;
  }

  /** Streams a command's output. Leaving the `for await` loop kills the command. */
  async *execStream(id: string, command: Command, { signal }: CallOptions = {}): AsyncGenerator<Message> {
    yield* messages(
      this.api.POST("/v1/sandboxes/{id}/exec", {
        params: { path: { id } },
        body: execOf(command),
        signal,
        ...AS_EVENTS,
      }),
      signal,
    );
  }

  /** Streams the sandbox's logs. With `follow`, the stream lasts until the container stops. */
  async *logs(id: string, { signal, ...query }: LogOptions = {}): AsyncGenerator<Message> {
    yield* messages(
      this.api.GET("/v1/sandboxes/{id}/logs", { params: { path: { id }, query }, signal, ...AS_EVENTS }),
      signal,
    );
  }

  /** Downloads a file. Read the response with `.text()` or `.arrayBuffer()`, or pass its `.body` on. */
  async readFile(id: string, path: string, { signal }: CallOptions = {}): Promise<Response> {
    const params = { path: { id }, query: { path } };
    return (await this.api.GET("/v1/sandboxes/{id}/files", { params, signal, parseAs: "stream" })).response;
  }

  /** Uploads a file. The contents are held in memory, so that they can be sent again. `mode` is in octal. */
  async writeFile(
    id: string,
    path: string,
    contents: BodyInit,
    { mode, signal }: { mode?: string } & CallOptions = {},
  ): Promise<WrittenFile> {
    const bytes = await new Response(contents).arrayBuffer();
    const [params, headers] = [{ path: { id }, query: { path, mode } }, { "content-type": "application/octet-stream" }];
    return bodyOf(
      this.api.PUT("/v1/sandboxes/{id}/files", { params, headers, signal, body: "", bodySerializer: () => bytes }),
    );
  }

  /** Mints a token that opens the URLs of a sandbox that is not `public`. */
  token(id: string, body: { ttl?: string } = {}): Promise<Token> {
    return bodyOf(this.api.POST("/v1/sandboxes/{id}/tokens", { params: { path: { id } }, body }));
  }
}
