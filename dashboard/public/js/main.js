// The frame around the pages: signing in, the address, and keeping what is shown up to date.

import { explain, get, hasKey, Refusal, setKey, stream } from "./api.js";
import { h, update } from "./dom.js";
import { flows } from "./pages/flows.js";
import { jobs } from "./pages/jobs.js";
import { nodes } from "./pages/nodes.js";
import { overview } from "./pages/overview.js";
import { sandboxes } from "./pages/sandboxes.js";
import { schedules } from "./pages/schedules.js";
import { services } from "./pages/services.js";
import { usage } from "./pages/usage.js";
import { volumes } from "./pages/volumes.js";
import { card, notify, prose, title } from "./parts.js";

/** @type {Map<string, (route: Route) => Promise<Child>>} */
const PAGES = new Map(Object.entries({ overview, sandboxes, services, flows, jobs, schedules, volumes, usage, nodes }));
/** However many events come, the page is read no more often than this. */
const LEAST_PAUSE_MS = 700;
/** The page is also read this often, for what changes with no event: ages, phases, use. */
const IDLE_PAUSE_MS = 5000;
const THEME = "davit-theme";

const [header, main] = [...document.querySelectorAll("header, main")];
/** @type {AbortController | undefined} */
let listening;
/** @type {Api["Status"] | undefined} */
let caller;
let [isReading, isStale] = [false, false];
let [shown, turn, timer, readAt] = ["", 0, 0, 0];

/** @type {(theme: string | null) => void} */
function setTheme(theme) {
  if (!theme) return;
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(THEME, theme);
}

/** @type {(key: string | null) => Promise<void>} */
function signIn(key) {
  setKey(key);
  listening?.abort();
  [listening, caller] = [undefined, undefined];
  // The new key's first answer may be late or a refusal, so what the old key read is cleared now.
  main.replaceChildren();
  update(header, h("div", {}, frame("")));
  document.title = "Davit";
  return render();
}

/** @type {() => Child} */
function signInForm() {
  const input = h("input", { type: "password", required: true, "aria-label": "API key", placeholder: "API key" });
  /** @type {(event: Event) => void} */
  const onsubmit = (event) => {
    event.preventDefault();
    notify("");
    // A redraw keeps the input that is on the page, and gives its form this handler.
    const typed = event.target instanceof HTMLFormElement && event.target.querySelector("input");
    if (typed) void signIn(typed.value.trim());
  };
  const advice = h("p", {}, prose("The key stays in this tab. `davit dashboard` prints a link that signs you in."));
  return [
    title("Sign in"),
    card("", h("form", { class: "row sign-in", onsubmit }, input, h("button", {}, "Sign in")), advice),
  ];
}

/** @type {(current: string) => Child} */
function frame(current) {
  const isDark = () =>
    (localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  const sections = caller ? [...PAGES.keys()].filter((name) => name !== "nodes" || caller?.operator) : [];
  /** @type {(name: string) => HTMLElement} */
  const entry = (name) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === current && "page" },
      name.charAt(0).toUpperCase() + name.slice(1),
    );
  return [
    h("button", { class: "skip", onclick: focusPage }, "Skip to the page"),
    h("strong", {}, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Davit"),
    h("nav", {}, sections.map(entry)),
    h(
      "div",
      { class: "row" },
      h("button", { onclick: () => setTheme(isDark() ? "light" : "dark") }, "Theme"),
      hasKey() && h("button", { onclick: () => signIn(null) }, "Sign out"),
    ),
  ];
}

/** @type {() => void} */
function focusPage() {
  if (main instanceof HTMLElement) main.focus({ preventScroll: true });
}

/** @type {(pause: number) => void} */
function renderIn(pause) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || render(), pause);
}

/** @type {() => void} */
function renderSoon() {
  isStale = true;
  if (!isReading) renderIn(readAt + LEAST_PAUSE_MS - Date.now());
}

/** When the stream ends, the next render opens it again. @type {() => void} */
function listen() {
  const own = (listening = new AbortController());
  const forget = () => listening === own && (listening = undefined);
  stream(["events"], { signal: own.signal }, renderSoon).then(forget, forget);
}

/** @type {(section: string, route: Route) => Promise<Child>} */
async function read(section, route) {
  if (!hasKey()) return signInForm();
  caller ??= await get(["status"]);
  if (!listening) listen();
  return PAGES.get(section)?.(route) ?? title("There is no such page");
}

/** @type {() => Promise<void>} */
async function render() {
  const [own, [path, search]] = [++turn, location.hash.replace(/^#\/?/, "").split(/\?(.*)/)];
  const [section, id] = (path || "overview").split("/");
  const [query, place] = [new URLSearchParams(search), `${hasKey()} ${path}`];
  [readAt, isReading, isStale] = [Date.now(), true, false];
  clearTimeout(timer);
  /** @type {Child} */
  let page;
  /** @type {string | undefined} */
  let failure;
  try {
    page = await read(section, { id, query });
  } catch (error) {
    failure = explain(error);
    if (own === turn && error instanceof Refusal && error.status === 401) {
      notify(failure);
      return signIn(null);
    }
  }
  if (own !== turn) return;
  const focused = document.activeElement;
  update(header, h("div", {}, frame(section)));
  main.querySelector(":scope > .warning")?.remove();
  // After a failure, the page that was last read stays, under the warning.
  if (!failure || place !== shown) update(main, h("div", {}, h("div", { "data-key": place }, page)));
  if (failure) main.prepend(h("p", { class: "warning bad", role: "alert" }, prose(failure)));
  // A filter is made anew when its value changes, so the focus moves to its replacement.
  const successor =
    !focused?.isConnected && main.querySelector(`[aria-label="${CSS.escape(focused?.ariaLabel ?? "")}"]`);
  if (successor instanceof HTMLElement) successor.focus();
  document.title = `${main.querySelector("h1")?.textContent ?? section} · Davit`;
  if (shown && place !== shown) {
    scrollTo(0, 0);
    focusPage();
  }
  shown = place;
  isReading = false;
  if (isStale) renderSoon();
  else renderIn(IDLE_PAUSE_MS);
}

/** A link from `davit dashboard` has the key where no server sees it. @type {() => Promise<void>} */
function arrive() {
  notify("");
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return render();
  history.replaceState(null, "", "#/");
  return signIn(key);
}

setTheme(localStorage.getItem(THEME));
addEventListener("hashchange", arrive);
addEventListener("stale", render);
// A browser has few connections for one host, so a hidden tab closes its event stream.
document.addEventListener("visibilitychange", () => (document.hidden ? listening?.abort() : renderSoon()));
void arrive();
