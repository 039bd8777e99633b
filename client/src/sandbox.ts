import { Files } from "./files.js";
import { Process, Processes } from "./processes.js";
import type { Command, Sandboxes } from "./sandboxes.js";
import { Terminal, type TerminalOptions } from "./terminal.js";
import { type Api, bodyOf } from "./transport.js";
import type { CallOptions, Connection, Listener, Message, Output } from "./types.js";

/** A token is needed only to begin a transfer or a terminal. None is kept, since a name can pass to a new sandbox. */
const FOR_ONE_USE = { ttl: "1m" };

/** A named session, which keeps its working folder and variables from one command to the next. */
export interface Session {
  exec(command: Command, options?: CallOptions): Promise<Output>;
  execStream(command: Command, options?: CallOptions): AsyncGenerator<Message>;
  delete(): Promise<void>;
}

/** One sandbox, to work in. Making this object sends no request. */
export class SandboxHandle {
  readonly processes: Processes;
  readonly files: Files;

  constructor(
    private readonly api: Api,
    private readonly sandboxes: Sandboxes,
    readonly id: string,
  ) {
    this.processes = new Processes(api, id);
    this.files = new Files(api, sandboxes, id, () => this.connect(FOR_ONE_USE));
  }

  exec(command: Command, options?: CallOptions): Promise<Output> {
    return this.sandboxes.exec(this.id, command, options);
  }

  execStream(command: Command, options?: CallOptions): AsyncGenerator<Message> {
    return this.sandboxes.execStream(this.id, command, options);
  }

  session(session: string): Session {
    const inSession = (command: Command): Command =>
      typeof command === "string" || Array.isArray(command) ? { command, session } : { ...command, session };
    const params = { path: { id: this.id, session } };
    return {
      exec: (command, options) => this.exec(inSession(command), options),
      execStream: (command, options) => this.execStream(inSession(command), options),
      delete: async () => void (await this.api.DELETE("/v1/sandboxes/{id}/sessions/{session}", { params })),
    };
  }

  /** The ports that something in the sandbox is listening on. */
  async ports(): Promise<Listener[]> {
    return (await bodyOf(this.api.GET("/v1/sandboxes/{id}/ports", { params: { path: { id: this.id } } }))).items;
  }

  /** A link to any port, with a new token in it. */
  async url(port: number, options: { ttl?: string } = {}): Promise<string> {
    const { port_url } = await this.sandboxes.get(this.id);
    if (!port_url) throw new TypeError("sandboxes have no URLs, since the API has no DAVIT_DOMAIN");
    const { token } = await this.sandboxes.token(this.id, options);
    return `${port_url.replace("{port}", String(port))}/?davit_token=${token}`;
  }

  /** The gateway's URL for this sandbox, and a new token for it. */
  connect(options: { ttl?: string } = {}): Promise<Connection> {
    const params = { path: { id: this.id } };
    return bodyOf(this.api.POST("/v1/sandboxes/{id}/connect", { params, body: options }));
  }

  /** Opens a terminal through the gateway: a new shell, or a `process` that is already running. */
  async terminal(options: TerminalOptions = {}): Promise<Terminal> {
    const { cols = 80, rows = 24, process, offset = 0 } = options;
    const attached = process
      ? new Process(this.api, this.id, process)
      : await this.processes.start({ tty: { cols, rows } });
    return Terminal.open(attached, offset, () => this.connect(FOR_ONE_USE));
  }
}
