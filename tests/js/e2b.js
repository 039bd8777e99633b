// Uses E2B's JavaScript SDK as its manual says to. The environment points it at Davit.

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { CommandExitError, FileNotFoundError, Sandbox, SandboxNotFoundError, TimeoutError } from "e2b";

const scheme = process.env.E2B_DOMAIN ? "https" : "http";
const metadata = { run: `${randomUUID()} a&b=c%20+` };
const sandbox = await Sandbox.create({ metadata, envs: { GREETING: "hello" }, timeoutMs: 600_000 });
const { commands, files, pty } = sandbox;

assert.equal((await commands.run("echo $GREETING $(whoami)")).stdout, "hello user\n");
await assert.rejects(commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);
await assert.rejects(commands.run("sleep 600", { timeoutMs: 500 }), TimeoutError);
const cat = await commands.run("cat", { background: true, stdin: true });
await commands.sendStdin(cat.pid, "ü");
await commands.closeStdin(cat.pid);
assert.equal((await cat.wait()).stdout, "ü");

let shown = "";
const terminal = await pty.create({ cols: 80, rows: 24, onData: (data) => (shown += Buffer.from(data)) });
await pty.resize(terminal.pid, { cols: 100, rows: 30 });
await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(shown, /30 100/);

await files.makeDir("a");
const written = Promise.withResolvers();
const watch = await files.watchDir("a", (event) => event.type === "write" && written.resolve(event.name));
const content = randomBytes(3_000_000);
await files.write("a/b.bin", new Blob([content]));
assert.equal(await written.promise, "b.bin");
await watch.stop();
assert.ok(content.equals(await files.read("a/b.bin", { format: "bytes" })));
await files.write([
  { path: "a/c/ü d.txt", data: "text" },
  { path: "/opt/empty", data: "" },
]);
assert.deepEqual(
  (await files.list("a", { depth: 2 })).map((entry) => entry.name),
  ["b.bin", "c", "ü d.txt"],
);
assert.equal(await files.read("/opt/empty"), "");
await assert.rejects(files.read("nothing"), FileNotFoundError);
assert.equal(await (await fetch(await sandbox.downloadUrl("a/c/ü d.txt"))).text(), "text");

await commands.run("python -m http.server 3000", { background: true, timeoutMs: 0 });
await commands.run("curl -s --retry 50 --retry-delay 0 --retry-connrefused 127.0.0.1:3000");
const page = () => fetch(`${scheme}://${sandbox.getHost(3000)}/a/c/ü d.txt`);
assert.equal(await (await page()).text(), "text");

await sandbox.pause();
assert.deepEqual([await sandbox.isRunning(), (await page()).status], [false, 502]);
const listed = await Sandbox.list({ query: { metadata, state: ["paused"] } }).nextItems();
assert.deepEqual(
  listed.map((info) => info.sandboxId),
  [sandbox.sandboxId],
);
await Sandbox.connect(sandbox.sandboxId);
assert.equal(await (await page()).text(), "text");
assert.equal((await sandbox.getMetrics())[0].memTotal, 1024 ** 3);

const [fork] = await sandbox.fork();
assert.equal((await fork.commands.run("echo $GREETING; ls a")).stdout, "hello\nb.bin\nc\n");
const { snapshotId } = await fork.createSnapshot();
const copy = await Sandbox.create(snapshotId);
assert.equal(await copy.files.read("a/c/ü d.txt"), "text");
assert.ok(await Sandbox.deleteSnapshot(snapshotId));

await Promise.all([sandbox, fork, copy].map((it) => it.kill()));
await assert.rejects(sandbox.getInfo(), SandboxNotFoundError);
await assert.rejects(commands.run("true"), TimeoutError);
console.log("passed");
