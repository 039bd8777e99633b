import { EventSourceParserStream } from "eventsource-parser/stream";
import { asStreamError, DavitError } from "./errors.js";
import type { Message } from "./types.js";

export const AS_EVENTS = { headers: { accept: "text/event-stream" }, parseAs: "stream" } as const;

/** A server-sent event, whose data depends on its name. */
interface ServerEvent {
  event: string;
  data: ReturnType<JSON["parse"]>;
}

/** Yields a stream's events, up to its `end`. Leaving the `for await` loop closes the connection. */
export async function* events(
  call: Promise<{ response: Response }>,
  signal?: AbortSignal,
): AsyncGenerator<ServerEvent> {
  const body = (await call).response.body ?? new ReadableStream();
  const reader = body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream()).getReader();
  try {
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      const { event, data } = read.value;
      if (event === "error") throw new DavitError(JSON.parse(data));
      if (event) yield { event, data: JSON.parse(data) };
      if (event === "end") return;
    }
    throw new Error("it has no end");
  } catch (error) {
    throw asStreamError(error, signal);
  } finally {
    // A stream that has broken rejects `cancel()` with the error that is already on its way.
    await reader.cancel().catch(() => undefined);
  }
}

/** Yields the messages of an exec's or a log's stream. */
export async function* messages(call: Promise<{ response: Response }>, signal?: AbortSignal): AsyncGenerator<Message> {
  for await (const { event, data } of events(call, signal)) {
    if (event === "stdout" || event === "stderr" || event === "end") yield { type: event, ...data };
  }
}
