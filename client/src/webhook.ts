import { Webhook as Verifier } from "standardwebhooks";
import type { Event } from "./types.js";

export interface Webhook {
  /** The delivery's id, which is the same each time the delivery is repeated. */
  id: string;
  type: string;
  timestamp: string;
  data: Event;
}

/** Throws unless the request was signed with `secret` in the last five minutes. This reads the request's body. */
export async function verifyWebhook(request: Pick<Request, "headers" | "text">, secret: string): Promise<Webhook> {
  const headers = Object.fromEntries(request.headers);
  const body = new Verifier(secret).verify(await request.text(), headers) as Omit<Webhook, "id">;
  return { ...body, id: headers["webhook-id"] };
}
