// Live logs and the command box. Each owns its stream for as long as it is on the page.

import { explain, stream } from "./api.js";
import { h } from "./dom.js";
import { card } from "./parts.js";

const KEPT_CHARACTERS = 200_000;
const REOPEN_MS = 3000;
// eslint-disable-next-line no-control-regex -- a terminal's colour codes
const COLOURS = /\u001b\[[0-9;]*m/g;

class Console extends HTMLElement {
  leaving = new AbortController();
  output = h("pre", { class: "output", role: "log", tabindex: 0 });
  characters = 0;

  /** @returns {{ path: string[], query?: Record<string, string>, follows?: boolean }} */
  get target() {
    return JSON.parse(this.dataset.key ?? "");
  }

  /** @returns {void} */
  connectedCallback() {
    this.leaving = new AbortController();
    this.replaceChildren(this.output);
  }

  /** @returns {void} */
  disconnectedCallback() {
    this.leaving.abort();
  }

  /** @param {string} text @param {string} [look] @returns {void} */
  print(text, look) {
    const { output } = this;
    const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
    const shown = text.replace(COLOURS, "").slice(-KEPT_CHARACTERS);
    output.append(h("span", { class: look }, shown));
    this.characters += shown.length;
    while (this.characters > KEPT_CHARACTERS && output.firstChild) {
      this.characters -= output.firstChild.textContent?.length ?? 0;
      output.firstChild.remove();
    }
    if (isAtEnd) output.scrollTop = output.scrollHeight;
  }

  /** @type {(type: string, message: Api["Piece"] & Api["Ending"] & Api["Problem"]) => void} */
  take = (type, message) => {
    if (type === "stdout" || type === "stderr") this.print(message.data, type === "stderr" ? "busy" : undefined);
    else if (type === "error") this.print(`[${message.detail}]\n`, "bad");
    else if (message.timed_out) this.print("[timed out]\n", "bad");
    else if (message.hint) this.print(`[exit code ${message.exit_code}: ${message.hint}]\n`, "bad");
    else if (message.exit_code) this.print(`[exit code ${message.exit_code}]\n`, "bad");
    else if (message.gap) this.print("[some lines may be missing]\n", "faint");
  };
}

class Logs extends Console {
  connectedCallback() {
    super.connectedCallback();
    this.output.ariaLabel = "Logs";
    void this.follow(this.leaving.signal);
  }

  /** @param {AbortSignal} signal @returns {Promise<void>} */
  async follow(signal) {
    const { path, query, follows } = this.target;
    this.output.replaceChildren();
    this.characters = 0;
    const options = { query: { ...query, follow: "true", tail: 200 }, signal };
    await stream([...path, "logs"], options, this.take).catch((error) => this.print(`[${explain(error)}]\n`, "faint"));
    if (follows) setTimeout(() => signal.aborted || this.follow(signal), REOPEN_MS);
  }
}

class Command extends Console {
  running = new AbortController();

  connectedCallback() {
    super.connectedCallback();
    this.output.ariaLabel = "Output";
    const input = h("input", {
      "aria-label": "Command",
      placeholder: "ls /",
      autocapitalize: "off",
      spellcheck: "false",
    });
    /** @type {(event: Event) => void} */
    const onsubmit = (event) => {
      event.preventDefault();
      if (!(input instanceof HTMLInputElement) || !input.value.trim()) return;
      void this.run(input.value);
      input.value = "";
    };
    const kill = h("button", { type: "button", onclick: () => this.running.abort() }, "Kill");
    this.append(h("form", { class: "command row", onsubmit }, input, h("button", {}, "Run"), kill));
  }

  /** @param {string} command @returns {Promise<void>} */
  async run(command) {
    if (this.running.signal.aborted) this.running = new AbortController();
    const signal = AbortSignal.any([this.leaving.signal, this.running.signal]);
    this.print(`$ ${command}\n`, "accent");
    await stream([...this.target.path, "exec"], { method: "POST", body: { command }, signal }, this.take).catch(
      (error) => this.print(`[${signal.aborted ? "killed" : explain(error)}]\n`, "bad"),
    );
  }
}

customElements.define("davit-logs", Logs);
customElements.define("davit-command", Command);

/**
 * A card of live logs, which starts afresh when `run` changes. With `follows`, a stream that ends is opened again.
 * @type {(heading: string, target: { path: string[], query?: Record<string, string>, run: unknown, follows: boolean }) => HTMLElement}
 */
export const logs = (heading, target) => card(heading, h("davit-logs", { "data-key": JSON.stringify(target) }));

/** @type {(path: string[]) => HTMLElement} */
export const commandBox = (path) => card("Run a command", h("davit-command", { "data-key": JSON.stringify({ path }) }));
