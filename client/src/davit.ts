import { Flows } from "./flows.js";
import { Jobs } from "./jobs.js";
import { SandboxHandle } from "./sandbox.js";
import { Sandboxes } from "./sandboxes.js";
import { type Api, connect, type Options } from "./transport.js";

export class Davit {
  /** Every route, typed from the OpenAPI document, with the same retries. A refusal is thrown. */
  readonly api: Api;
  readonly sandboxes: Sandboxes;
  readonly flows: Flows;
  readonly jobs: Jobs;

  constructor(options: Options) {
    this.api = connect(options);
    this.sandboxes = new Sandboxes(this.api);
    this.flows = new Flows(this.api);
    this.jobs = new Jobs(this.api);
  }

  /** The sandbox with this id or name, to work in. */
  sandbox(id: string): SandboxHandle {
    return new SandboxHandle(this.api, this.sandboxes, id);
  }
}
