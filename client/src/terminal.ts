import { DavitError } from "./errors.js";
import type { Process } from "./processes.js";
import { isPassing, sleep } from "./transport.js";
import type { Connection, Ending, Problem } from "./types.js";

/** A connection that cannot be made again is given up after this many tries, which take about a minute. */
const MOST_TRIES = 30;
const LONGEST_PAUSE_MS = 2000;
/** Once this many messages are unread, the connection is closed until they have been read. */
const MOST_UNREAD = 256;
const INPUT_PIECE_BYTES = 64 * 1024;

export interface TerminalOptions {
  /** The size of a new shell's terminal; 80 by 24 by default. */
  cols?: number;
  rows?: number;
  /** The id of a process to attach to, in place of a new shell. */
  process?: string;
  /** Where in the process's output to begin. */
  offset?: number;
}

export type TerminalMessage =
  { type: "output"; data: Uint8Array } | { type: "gap"; offset: number } | ({ type: "end" } & Ending);

type Notice = Exclude<TerminalMessage, { type: "output" }> | { type: "attached" } | { type: "error"; problem: Problem };

const cut = (detail: string): DavitError => new DavitError({ status: 502, code: "stream_cut", detail });

async function pauseOrThrow(error: unknown, tries: number): Promise<void> {
  if (!isPassing(error) || tries >= MOST_TRIES) throw error;
  await sleep(Math.min(100 * 2 ** tries, LONGEST_PAUSE_MS));
}

/**
 * A process's terminal, over a WebSocket. Read it with `for await`, which attaches again if the connection drops.
 * Leaving the loop leaves the process running.
 */
export class Terminal implements AsyncIterable<TerminalMessage> {
  private socket?: WebSocket;
  private readonly unread: TerminalMessage[] = [];
  /** What was written while there was no connection. */
  private readonly unsent: (string | Uint8Array<ArrayBuffer>)[] = [];
  private wake: () => void = () => undefined;
  private isClosed = false;
  /** The errors that the gateway has ended connections with, since the last output. */
  private errors: DavitError[] = [];

  private constructor(
    readonly process: Process,
    private offset: number,
    private readonly connect: () => Promise<Connection>,
  ) {}

  static async open(process: Process, offset: number, connect: () => Promise<Connection>): Promise<Terminal> {
    const terminal = new Terminal(process, offset, connect);
    await terminal.attach();
    return terminal;
  }

  write(keys: string | Uint8Array): void {
    const bytes = typeof keys === "string" ? new TextEncoder().encode(keys) : keys;
    for (let at = 0; at < bytes.length; at += INPUT_PIECE_BYTES) this.send(bytes.slice(at, at + INPUT_PIECE_BYTES));
  }

  resize(cols: number, rows: number): void {
    this.send(JSON.stringify({ type: "resize", cols, rows }));
  }

  /** Detaches. The process goes on; `process.kill()` ends it. */
  close(): void {
    this.isClosed = true;
    this.drop();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<TerminalMessage> {
    try {
      while (!this.isClosed) {
        const message = this.unread.shift();
        if (message) yield message;
        else if (this.socket) await new Promise<void>((resolve) => (this.wake = resolve));
        else await this.attachAgain();
        if (message?.type === "end") return;
      }
    } finally {
      this.close();
    }
  }

  private send(message: string | Uint8Array<ArrayBuffer>): void {
    if (this.isClosed) throw new TypeError("the terminal has been closed");
    if (this.socket) this.socket.send(message);
    else if (this.unread.length < MOST_UNREAD) this.unsent.push(message);
    else throw new RangeError("the terminal is detached until its output has been read; read it with `for await`");
  }

  private drop(): void {
    this.socket?.close();
    this.socket = undefined;
    this.wake();
  }

  private async attachAgain(): Promise<void> {
    if (this.errors.length) await pauseOrThrow(this.errors.at(-1), this.errors.length);
    for (let tries = 1; !this.isClosed; tries++) {
      try {
        return await this.attach();
      } catch (error) {
        await pauseOrThrow(error, tries);
      }
    }
  }

  private async attach(): Promise<void> {
    const { url, token } = await this.connect();
    const query = new URLSearchParams({ process: this.process.id, offset: `${this.offset}`, davit_token: token });
    const socket = new WebSocket(`${url.replace(/^http/, "ws")}/terminal?${query}`);
    socket.binaryType = "arraybuffer";
    const isAttached = await new Promise<boolean>((resolve) => {
      const end = (): void => (this.socket === socket ? this.drop() : resolve(false));
      socket.addEventListener("close", end);
      socket.addEventListener("error", end);
      // The gateway's first message says that the terminal is attached.
      socket.addEventListener("message", () => ((this.socket = socket), resolve(true)), { once: true });
      socket.addEventListener("message", ({ data }) => this.socket === socket && this.take(data));
    });
    if (!isAttached) {
      // A WebSocket does not say why it was refused, and the API does.
      await this.process.info();
      throw cut(`the gateway at ${url} did not open the terminal`);
    }
    this.unsent.splice(0).forEach((message) => this.send(message));
    if (this.isClosed) this.drop();
  }

  private take(data: string | ArrayBuffer): void {
    const message = typeof data === "string" ? (JSON.parse(data) as Notice) : new Uint8Array(data);
    if (message instanceof Uint8Array) {
      this.offset += message.length;
      this.errors = [];
      this.unread.push({ type: "output", data: message });
    } else if (message.type === "gap" || message.type === "end") {
      this.offset = message.type === "gap" ? message.offset : this.offset;
      this.unread.push(message);
    } else if (message.type === "error") {
      this.errors.push(new DavitError(message.problem));
    }
    // A WebSocket has no other way to hold a sender back.
    if (this.unread.length >= MOST_UNREAD) this.drop();
    this.wake();
  }
}
