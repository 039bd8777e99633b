import type { Sandboxes } from "./sandboxes.js";
import type { paths } from "./schema.js";
import { AS_EVENTS, events } from "./streams.js";
import { type Api, bodyOf, refusal, USER_AGENT } from "./transport.js";
import type { CallOptions, Connection, FileEvent, FileInfo, Matches, WrittenFile } from "./types.js";

export type SearchOptions = Omit<paths["/v1/sandboxes/{id}/fs/search"]["get"]["parameters"]["query"], "path">;

export interface TransferOptions extends CallOptions {
  /** The bytes are a tar archive, of the folder at the path. */
  tar?: boolean;
}

/** A sandbox's files. Paths are absolute. */
export class Files {
  private readonly path: { id: string };

  constructor(
    private readonly api: Api,
    private readonly sandboxes: Sandboxes,
    id: string,
    private readonly connect: () => Promise<Connection>,
  ) {
    this.path = { id };
  }

  /** Reads a file of up to 100 MiB. Use `.text()` or `.arrayBuffer()` on the response. */
  read(path: string, options?: CallOptions): Promise<Response> {
    return this.sandboxes.readFile(this.path.id, path, options);
  }

  /** Writes a file of up to 100 MiB. `mode` is in octal. */
  write(path: string, contents: BodyInit, options?: { mode?: string } & CallOptions): Promise<WrittenFile> {
    return this.sandboxes.writeFile(this.path.id, path, contents, options);
  }

  /** Streams a file of any size out, through the gateway. */
  download(path: string, { signal, ...query }: TransferOptions = {}): Promise<Response> {
    return this.transfer({ path, ...query }, { signal });
  }

  /** Streams a file of any size in, through the gateway. It is sent only once. */
  async upload(
    path: string,
    body: BodyInit,
    { signal, ...query }: { mode?: string } & TransferOptions = {},
  ): Promise<WrittenFile> {
    // Node takes a stream as a body only with `duplex`.
    const init = { method: "PUT", body, signal, duplex: "half" };
    return (await this.transfer({ path, ...query }, init)).json();
  }

  private async transfer(query: Record<string, string | boolean | undefined>, init: RequestInit): Promise<Response> {
    const { url, token } = await this.connect();
    const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`]]));
    const headers = { authorization: `Bearer ${token}`, "user-agent": USER_AGENT };
    const response = await fetch(`${url}/files?${new URLSearchParams(given)}`, { ...init, headers });
    if (!response.ok) throw await refusal(response);
    return response;
  }

  /** Lists a folder, through all its pages. */
  async *list(path: string): AsyncGenerator<FileInfo> {
    let cursor: string | undefined;
    do {
      const params = { path: this.path, query: { path, cursor } };
      const page = await bodyOf(this.api.GET("/v1/sandboxes/{id}/fs/list", { params }));
      yield* page.items;
      cursor = page.next_cursor ?? undefined;
    } while (cursor);
  }

  stat(path: string): Promise<FileInfo> {
    return bodyOf(this.api.GET("/v1/sandboxes/{id}/fs/stat", { params: { path: this.path, query: { path } } }));
  }

  search(path: string, options: SearchOptions): Promise<Matches> {
    const params = { path: this.path, query: { path, ...options } };
    return bodyOf(this.api.GET("/v1/sandboxes/{id}/fs/search", { params }));
  }

  /** Resolves once the watch is in place. Leaving the `for await` loop ends the watch. */
  async watch(
    path: string,
    { recursive, signal }: { recursive?: boolean } & CallOptions = {},
  ): Promise<AsyncGenerator<FileEvent>> {
    const request = { params: { path: this.path, query: { path, recursive } }, signal, ...AS_EVENTS };
    const begun = await this.api.GET("/v1/sandboxes/{id}/fs/watch", request);
    return (async function* (): AsyncGenerator<FileEvent> {
      for await (const { event, data } of events(Promise.resolve(begun), signal)) if (event === "change") yield data;
    })();
  }

  mkdir(path: string, options: { mode?: string } = {}): Promise<FileInfo> {
    const request = { params: { path: this.path }, body: { path, ...options } };
    return bodyOf(this.api.POST("/v1/sandboxes/{id}/fs/mkdir", request));
  }

  move(from: string, to: string, options: { overwrite?: boolean } = {}): Promise<FileInfo> {
    const request = { params: { path: this.path }, body: { from, to, ...options } };
    return bodyOf(this.api.POST("/v1/sandboxes/{id}/fs/move", request));
  }

  remove(path: string, options: { recursive?: boolean } = {}): Promise<FileInfo> {
    const request = { params: { path: this.path }, body: { path, ...options } };
    return bodyOf(this.api.POST("/v1/sandboxes/{id}/fs/remove", request));
  }
}
