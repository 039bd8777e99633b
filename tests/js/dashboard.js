// Uses the dashboard as a person would, and fails on any error or breach of the content security policy.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { Davit } from "davit-client";
import { chromium } from "playwright-core";

const { part, link, url, key, image, nodes, screenshots } = JSON.parse(process.argv[2]);
const HOSTILE = `<img src=x onerror=alert(1)>`;
const davit = new Davit({ url, key });
const put = async (path, body, wait = "60s") => (await davit.api.PUT(`/v1/${path}?wait=${wait}`, { body })).data;
const web = { image, ports: [8080], health: { http: { port: 8080 } }, resources: { cpu: "50m", memory: "64Mi" } };
const serving = (first) => `${first}; exec httpd -f -p 8080 -h /www`;

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 760 } });
page.setDefaultTimeout(90_000);
const faults = [];
page.on("pageerror", (error) => faults.push(error));
page.on("dialog", (dialog) => faults.push(dialog.message()));
page.on("console", (it) => it.type() === "error" && !it.text().startsWith("Failed to load") && faults.push(it.text()));

const see = (text, where = page.locator("main")) => where.getByText(text).first().waitFor();
const heading = (name) => page.getByRole("heading", { name, level: 1 }).waitFor();
const stateIs = (state) => see(state, page.locator(".title"));
const press = (name) => page.getByRole("button", { name, exact: true }).click();
const follow = (name) => page.locator("main").getByRole("link", { name, exact: true }).first().click();

async function open(section) {
  await page.getByRole("navigation").getByRole("link", { name: section }).click();
  await heading(section);
}

/** Checks the page at a desktop's width and a phone's. The page may not scroll sideways at either. */
async function look(name) {
  for (const [width, height] of [
    [375, 740],
    [1280, 760],
  ]) {
    await page.setViewportSize({ width, height });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, name);
    if (screenshots) await page.screenshot({ path: `${screenshots}/${name}-${width}.png`, fullPage: true });
  }
  assert.equal(await page.locator("main img").count(), 0, name);
}

async function signsIn() {
  await page.goto(url);
  await page.getByLabel("API key").fill("wrong");
  await page.keyboard.press("Enter");
  await see("key", page.locator("#notice"));
  await page.goto(link);
  await see("No node is healthy");
  assert.ok(!page.url().includes(key));
}

async function emptyPagesNameACommand() {
  for (const section of ["Sandboxes", "Services", "Flows", "Jobs", "Schedules", "Volumes", "Usage", "Nodes"]) {
    await open(section);
    await see(/^davit /, page.locator("pre"));
  }
  await look("empty");
}

async function nodesAndFleets() {
  await Promise.all(nodes.map((spec, index) => put(`nodes/box-${index + 1}`, { ...spec, capacity: { slots: 8 } })));
  await put("fleets/eu", { hetzner: { server_types: ["cx23"], locations: ["fsn1"] }, nodes: { min: 1, max: 1 } }, "0s");
  await see("0 of 8");
  await see(/0\.\d{4} EUR an hour/);
}

async function aSandbox() {
  await open("Sandboxes");
  const command = serving(`echo '${HOSTILE}'; (until [ -e /tmp/go ]; do sleep 0.1; done; echo later) & true`);
  const volumes = [{ name: "data", path: "/data", size: "100Mi" }];
  await davit.sandboxes.put("customer-42", { ...web, command, volumes, labels: { plan: HOSTILE } });
  await see(`plan=${HOSTILE}`);
  await look("sandboxes");

  // From here, the page is used by keyboard alone.
  const tabTo = async (target) => {
    for (let presses = 0; !(await target.evaluate((it) => it === document.activeElement)); presses++) {
      assert.ok(presses < 40, "Tab does not reach it");
      await page.keyboard.press("Tab");
    }
  };
  await tabTo(page.getByRole("link", { name: "customer-42" }));
  await page.keyboard.press("Enter");
  await see(HOSTILE, page.getByLabel("Logs"));
  await tabTo(page.getByLabel("Command"));
  await page.keyboard.type("touch /tmp/go; ");
  await davit.api.PATCH("/v1/sandboxes/customer-42", { body: { labels: { customer: "42" } } });
  await see("customer=42");
  await page.keyboard.type("echo '<b>'$((6 * 7)); exit 3\n");
  await see("<b>42", page.getByLabel("Output"));
  await see("[exit code 3]");
  await see("later", page.getByLabel("Logs"));
  await look("sandbox");
  await press("Pause");
  await stateIs("paused");
  await press("Resume");
  await stateIs("ready");
}

async function jobs() {
  const visit = async (name, spec) => {
    const { job } = await davit.sandboxes.put(name, spec, { wait: false });
    await page.goto(`${url}/#/jobs/${job.id}`);
    await heading(name);
    return job.id;
  };
  const id = await visit("too-big", { ...web, node_labels: { none: "such" } });
  await press("Cancel");
  await stateIs("cancelled");
  await press("Retry");
  await stateIs(/queued|running/);
  assert.match((await davit.api.GET(`/v1/jobs/${id}`)).data.state, /queued|running/);
  await davit.sandboxes.delete("too-big");
  await visit("broken", { ...web, command: `echo '${HOSTILE}'; exit 7` });
  await stateIs("failed");
  await see(HOSTILE);
  const phases = await page.locator("td[data-column=Phase]").allTextContents();
  assert.deepEqual(phases.slice(0, 5), ["queued", "place", "pull", "create", "start"]);
  await look("job");
}

async function aDeploy() {
  const service = { ...web, replicas: 2, stop: { timeout: "1s" } };
  await put("services/web", service);
  await open("Services");
  await follow("web");
  const gated = { ...service, command: serving("until [ -e /tmp/go ]; do sleep 0.1; done") };
  const { job } = await put("services/web", gated, "0s");
  await see("0 of 2 new replicas are ready");
  await see("starting", page.locator("td"));
  await look("deploy");
  await davit.jobs.cancel(job.id);
  await page.getByText("Deploying revision").waitFor({ state: "detached" });
}

async function aFlow() {
  const step = (id, more) => ({ id, image, command: `echo ${id}=1`, ...more });
  const flow = await davit.flows.run({
    steps: [
      step("build", { results: { version: "(?<=build=).+" } }),
      step("lint", { stage: "test" }),
      step("unit", { stage: "test" }),
      step("report", { stage: "test", depends_on: ["lint", { step: "unit", until: "succeeded" }] }),
    ],
  });
  await open("Flows");
  await follow(flow.name);
  const box = (id) => page.getByRole("link", { name: `Step ${id}, succeeded` });
  const [build, lint, unit, report] = await Promise.all(
    ["build", "lint", "unit", "report"].map((id) => box(id).boundingBox()),
  );
  assert.ok(build.x < lint.x && lint.x === unit.x && unit.x < report.x && lint.y < unit.y);
  assert.equal(await page.locator(".graph path").count(), 2);
  await see("version: 1");
  await box("lint").click();
  await see("lint=1", page.getByLabel("Logs"));
  await look("flow");
}

async function schedulesVolumesAndUsage() {
  await put("schedules/nightly", { cron: "30 2 * * *", run: { restart: "customer-42" } });
  await open("Schedules");
  await press("Pause");
  await see("paused");
  await look("schedules");
  const [volume] = (await davit.api.GET("/v1/volumes")).data.items;
  await davit.api.POST(`/v1/volumes/${volume.id}/snapshots`, { body: { name: "before-upgrade" } });
  await open("Volumes");
  await see(/stored in/);
  await look("volumes");
  await open("Usage");
  await page.getByLabel("group_by").fill("label.customer");
  await page.keyboard.press("Enter");
  await see("label.customer=42");
  await look("usage");
  await open("Nodes");
  await look("nodes");
}

/** Delivers the Worker's cron trigger, as for a later minute. */
let minutes = 0;
const tick = () => fetch(`${url}/cdn-cgi/local/scheduled?time=${Date.now() + 60_000 * ++minutes}`);

async function overviewAndThemes() {
  await open("Overview");
  await page.reload();
  await see("16 in all");
  await see("3 reserved");
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await look("overview");
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await look("overview-dark");
  await press("Theme");
  await page.reload();
  await heading("Overview");
  assert.equal(await background(), light);
}

async function aReaderIsToldWhatItMayNotDo() {
  const { data } = await davit.api.POST("/v1/keys", { body: { name: "reader", scope: "read" } });
  await press("Sign out");
  await page.getByLabel("API key").fill(data.key);
  await page.keyboard.press("Enter");
  await open("Schedules");
  assert.equal(await page.getByRole("navigation").getByText("Nodes").count(), 0);
  await press("Resume");
  await see("this needs a key with the scope", page.locator("#notice"));
}

async function everyPage() {
  await signsIn();
  await emptyPagesNameACommand();
  for (const part of [nodesAndFleets, aSandbox, jobs, aDeploy, aFlow, schedulesVolumesAndUsage]) {
    await part();
    await tick();
  }
  await overviewAndThemes();
  await aReaderIsToldWhatItMayNotDo();
}

/** The sign-in form is drawn again after a wrong key, and every few seconds. */
async function signingInAfterARedraw() {
  const enter = async (text) => {
    await page.getByLabel("API key").fill(text);
    const sent = page.waitForRequest("**/v1/status");
    await page.keyboard.press("Enter");
    assert.equal((await sent).headers().authorization, `Bearer ${text}`);
  };
  await page.clock.install();
  await page.goto(url);
  await heading("Sign in");
  await page.clock.runFor(6000);
  await enter(key);
  await heading("Overview");
  await press("Sign out");
  await enter("wrong");
  await see("key", page.locator("#notice"));
  await enter(key);
  await heading("Overview");
}

async function doubleClicks() {
  const posted = [];
  page.on("request", (it) => it.method() === "POST" && posted.push(it.url().split("/").pop()));
  const button = (name) => page.getByRole("button", { name, exact: true });
  const untilIdle = () => page.locator("button[aria-disabled]").first().waitFor({ state: "detached" });
  const ways = {
    quick: (name) => button(name).dblclick(),
    // The second click comes once the API has answered, and lands on whatever is there by then.
    async slow(name) {
      await button(name).hover();
      const answered = page.waitForResponse((it) => it.request().method() === "POST");
      await page.mouse.down();
      await page.mouse.up();
      await answered;
      await untilIdle();
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });
    },
    // A touch screen or a keyboard gives no click count.
    uncounted: (name) => button(name).evaluate((it) => [it.click(), it.click()]),
  };
  const actsOnce = async (way, name, next) => {
    await ways[way](name);
    await button(next).waitFor();
    await untilIdle();
    assert.deepEqual(posted.splice(0), [name.toLowerCase()], `${way} on ${name}`);
  };

  await put("nodes/box", nodes[0]);
  const sandbox = await davit.sandboxes.put("a", { ...web, stop: { timeout: "1s" } });
  await page.goto(link);
  await heading("Overview");
  await page.goto(`${url}/#/sandboxes/${sandbox.id}`);
  await actsOnce("quick", "Restart", "Restart");
  // The buttons move until the restart is over.
  await page.getByText("restart succeeded").waitFor();
  await actsOnce("slow", "Stop", "Start");
  await actsOnce("slow", "Start", "Pause");
  await actsOnce("slow", "Pause", "Resume");

  const { job } = await davit.sandboxes.put("b", { ...web, node_labels: { none: "such" } }, { wait: false });
  await page.goto(`${url}/#/jobs/${job.id}`);
  await actsOnce("slow", "Cancel", "Retry");
  await actsOnce("slow", "Retry", "Cancel");
  await open("Nodes");
  await actsOnce("slow", "Cordon", "Uncordon");
  await actsOnce("uncounted", "Uncordon", "Cordon");
  await put("schedules/nightly", { cron: "30 2 * * *", run: { restart: "a" } });
  await open("Schedules");
  for (const way of Object.keys(ways)) await actsOnce(way, "Run", "Run");
}

async function changingKeys() {
  await put("projects/acme", { rate_limit: { requests: 1, per: "1h" } });
  const keyOf = async (project) =>
    (await davit.api.POST("/v1/keys", { body: { name: "app", project, scope: "write" } })).data.key;
  const limited = await keyOf("acme");
  const statusFor = async (key) =>
    (await fetch(`${url}/v1/status`, { headers: { authorization: `Bearer ${key}` } })).status;
  assert.deepEqual([await statusFor(limited), await statusFor(limited)], [200, 429]);
  await davit.sandboxes.put("operators-own", web, { wait: false });
  const showsNothingOfTheOperators = async () => {
    assert.doesNotMatch(await page.locator("body").innerText(), /operators-own|No node is healthy|Nodes/);
  };

  await page.goto(link);
  await see("operators-own");
  await page.goto(`${url}/#key=${limited}`);
  await page
    .getByRole("alert")
    .getByText(/requests/)
    .waitFor();
  await showsNothingOfTheOperators();

  // The old page goes at once, however long the new key's first answer takes.
  await put("projects/other", {});
  const tenant = await keyOf("other");
  const holdStatus = () => new Promise((resolve) => page.route("**/v1/status", resolve, { times: 1 }));
  await page.goto(link);
  await see("operators-own");
  const isTenants = (request) => request.headers().authorization === `Bearer ${tenant}`;
  const held = Promise.withResolvers();
  await page.route("**/v1/status", (route) => (isTenants(route.request()) ? held.resolve(route) : route.fallback()));
  await page.goto(`${url}/#key=${tenant}`);
  const waiting = await held.promise;
  await showsNothingOfTheOperators();
  await waiting.continue();
  await page.unrouteAll();
  await heading("Overview");

  // An answer to the old key that comes late is not taken for the new key's.
  await press("Sign out");
  await heading("Sign in");
  const late = holdStatus();
  await page.goto(link);
  const operators = await late;
  const ended = Promise.race(
    ["requestfinished", "requestfailed"].map((event) => page.waitForEvent(event, (it) => it === operators.request())),
  );
  await page.goto(`${url}/#key=${tenant}`);
  await heading("Overview");
  await operators.continue();
  await ended;
  await open("Jobs");
  await showsNothingOfTheOperators();
}

try {
  await { everyPage, signingInAfterARedraw, doubleClicks, changingKeys }[part]();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
