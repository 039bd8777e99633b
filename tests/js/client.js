// Tests the client against a real installation. Node and Bun run this script side by side.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { Davit, DavitError, JobFailed, verifyWebhook } from "davit-client";
import { workInside } from "./inside.js";

const { url, key, image } = JSON.parse(process.argv[2]);
const runtime = process.versions.bun ? "bun" : "node";
const labels = { runtime };
const spec = { image, ports: [8080], resources: { cpu: "10m", memory: "32Mi" }, labels };
const davit = new Davit({ url, key });
const { sandboxes, flows } = davit;
const refusal = (code) => (error) => error instanceof DavitError && error.code === code;

/** A client for sandboxes in which each of `faults` befalls one request. */
function unreliable(faults, options) {
  const fetchOnce = async (...parts) => (faults.shift() ?? fetch)(new Request(...parts));
  return new Davit({ url, key, service: { fetch: fetchOnce }, ...options }).sandboxes;
}
const answerLost = async (request) => {
  await (await fetch(request)).arrayBuffer();
  throw new TypeError("the connection was reset");
};
const answerCut = async (request) => {
  const response = await fetch(request);
  await response.arrayBuffer();
  return new Response(new ReadableStream({ pull: (it) => it.error(new TypeError("terminated")) }), response);
};
const proxyDown = () => new Response("<html>", { status: 502 });

const secret = `whsec_${btoa(crypto.randomUUID())}`;
const delivered = new Promise((resolve) => {
  const receiver = createServer(async (request, response) => {
    resolve({ method: "POST", headers: request.headers, body: await buffer(request) });
    response.end();
  });
  receiver
    .unref()
    .listen(
      0,
      "127.0.0.1",
      () => (spec.webhook = { url: `http://127.0.0.1:${receiver.address().port}`, secret: runtime }),
    );
});
await davit.api.PUT("/v1/secrets/{name}", { params: { path: { name: runtime } }, body: { value: secret } });

// A create whose answer is lost makes one sandbox.
const { id, state, job } = await unreliable([proxyDown, answerLost]).create(spec);
assert.deepEqual([state, job.state], ["ready", "succeeded"]);
assert.deepEqual(
  (await Array.fromAsync(sandboxes.list({ labels }))).map((it) => it.id),
  [id],
);
await assert.rejects(unreliable([proxyDown, proxyDown], { retries: 1 }).get(id), refusal("http_error"));

// An exec whose answer is lost runs only once.
await assert.rejects(unreliable([answerLost]).exec(id, "echo x >> /tmp/runs"), refusal("already_run"));
await assert.rejects(unreliable([answerCut]).exec(id, "true"), refusal("stream_cut"));
await assert.rejects(Array.fromAsync(unreliable([answerCut]).execStream(id, "true")), refusal("stream_cut"));
const ran = await sandboxes.exec(id, { command: "cat /tmp/runs -; exit 3", stdin: "é" });
assert.deepEqual([ran.stdout, ran.exit_code], ["x\né", 3]);

const messages = [];
for await (const message of sandboxes.execStream(
  id,
  "echo one; until [ -e /tmp/go ]; do sleep 0.1; done; echo two >&2",
)) {
  messages.push([message.type, message.data ?? message.exit_code]);
  if (message.type === "stdout") await sandboxes.writeFile(id, "/tmp/go", "");
}
assert.deepEqual(messages, [
  ["stdout", "one\n"],
  ["stderr", "two\n"],
  ["end", 0],
]);

await sandboxes.exec(id, "echo logged > /proc/1/fd/1");
for await (const message of sandboxes.logs(id, { follow: true })) {
  assert.equal(message.data, "logged\n");
  break;
}

const bytes = Uint8Array.from({ length: 300_000 }, (_, index) => index % 251);
assert.equal((await unreliable([proxyDown]).writeFile(id, "/tmp/a b&c", bytes, { mode: "600" })).size, bytes.length);
assert.deepEqual(new Uint8Array(await (await sandboxes.readFile(id, "/tmp/a b&c")).arrayBuffer()), bytes);
await assert.rejects(sandboxes.readFile(id, "/none"), refusal("file_not_found"));
assert.match((await sandboxes.token(id, { ttl: "1m" })).token, /^dvt_/);

const request = await delivered;
const hook = await verifyWebhook(new Request(url, request), secret);
assert.deepEqual([hook.data.resource.id, hook.id], [id, request.headers["webhook-id"]]);
await assert.rejects(verifyWebhook(new Request(url, { ...request, body: `${request.body} ` }), secret), /signature/);
await assert.rejects(verifyWebhook(new Request(url, request), `whsec_${btoa("another")}`), /signature/);

// A Worker's own `fetch` sends no User-Agent, and Cloudflare challenges a request that has none.
const named = (request) => {
  assert.equal(request.headers.get("user-agent"), "davit-client");
  return fetch(request);
};
await unreliable([named], { retries: 0 }).get(id);

// A fork has its parent's files, until it is reset.
await sandboxes.writeFile(id, "/note", "mine");
const forks = await sandboxes.fork(id, { count: 2 });
assert.deepEqual(
  forks.map((fork) => fork.state),
  ["ready", "ready"],
);
assert.equal((await sandboxes.exec(forks[0].id, "cat /note")).stdout, "mine");
const changed = await sandboxes.update(forks[0].id, { labels: { copy: "first" } });
assert.deepEqual([changed.labels.copy, changed.container], ["first", forks[0].container]);
await sandboxes.reset(forks[0].id);
assert.equal((await sandboxes.exec(forks[0].id, "cat /note")).exit_code, 1);
assert.equal((await sandboxes.snapshot(forks[1].id)).state, "ready");
await assert.rejects(sandboxes.recover(forks[1].id, { empty: true }), { code: "not_lost" });
for (const fork of forks) await sandboxes.delete(fork.id);

// A job that outlasts the first answer is waited for.
const hasty = (request) => fetch(new Request(request.url.replace(/wait=\w+/, "wait=0s"), request));
assert.equal((await unreliable([hasty]).act(id, "pause")).state, "paused");
assert.equal((await sandboxes.delete(id)).state, "deleted");

await assert.rejects(sandboxes.create({ imgae: image }), (error) => error.errors[0].path === "imgae");
await assert.rejects(
  sandboxes.put(runtime, { image: `${image}-none` }),
  (error) => error instanceof JobFailed && error.code === "image_not_found",
);
const signal = AbortSignal.timeout(300);
await assert.rejects(sandboxes.put(runtime, { image, node_labels: { none: "such" } }, { signal }), {
  name: "TimeoutError",
});
await sandboxes.delete(runtime);

const flow = await flows.run({ steps: [{ id: "a", image, command: "echo v=7", results: { v: "(?<=v=).+" } }] });
assert.deepEqual(flow.steps[0].results, { v: ["7"] });
assert.equal((await Array.fromAsync(flows.logs(flow.id, "a")))[0].data, "v=7\n");

const faults = [];
const cutAfterOnePiece = async (request) => {
  let pieces = "";
  const cut = (piece, stream) => {
    stream.enqueue(piece);
    pieces += new TextDecoder().decode(piece);
    if (/data: .*\n[^]*\n$/.test(pieces)) stream.terminate();
  };
  const response = await fetch(request);
  return new Response(response.body.pipeThrough(new TransformStream({ transform: cut })), response);
};
const service = { fetch: (...parts) => (faults.shift() ?? fetch)(new Request(...parts)) };
await workInside(new Davit({ url, key, service }), runtime, image, () => faults.push(cutAfterOnePiece));

console.log(`passed in ${runtime}`);
