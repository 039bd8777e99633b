export { Davit } from "./davit.js";
export { DavitError, JobFailed } from "./errors.js";
export { verifyWebhook, type Webhook } from "./webhook.js";
export type { LogOptions, Sandboxes } from "./sandboxes.js";
export type { components, paths } from "./schema.js";
export type { Options } from "./transport.js";
export type * from "./types.js";
