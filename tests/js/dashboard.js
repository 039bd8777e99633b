// Uses the dashboard as a person would, and fails on any error or breach of the content security policy.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { Davit } from "davit-client";
import { chromium } from "playwright-core";

const { link, url, key, image, nodes, screenshots } = JSON.parse(process.argv[2]);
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

/** At a desk's width and a phone's, neither of which may scroll sideways. */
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

  // From here, by keyboard alone.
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

try {
  await signsIn();
  await emptyPagesNameACommand();
  for (const part of [nodesAndFleets, aSandbox, jobs, aDeploy, aFlow, schedulesVolumesAndUsage]) {
    await part();
    await tick();
  }
  await overviewAndThemes();
  await aReaderIsToldWhatItMayNotDo();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
