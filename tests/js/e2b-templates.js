// Builds a template with E2B's JavaScript SDK. IMAGE names a Debian image.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { BuildError, Sandbox, Template, waitForFile } from "e2b";

const name = `js-${randomUUID()}`;
const debian = () => Template({ fileContextPath: import.meta.dirname }).fromImage(process.env.IMAGE);
const template = debian().copy("e2b-templates.js", "/opt/").setStartCmd("touch /tmp/up", waitForFile("/tmp/up"));
const { buildId } = await Template.build(template, name, { cpuCount: 1, memoryMB: 300 });
assert.equal((await Template.assignTags(name, ["v1"])).buildId, buildId);

const sandbox = await Sandbox.create(`${name}:v1`);
assert.equal((await sandbox.commands.run("ls /tmp/up /opt")).stdout, "/tmp/up\n\n/opt:\ne2b-templates.js\n");
assert.equal((await sandbox.getInfo()).memoryMB, 300);
await sandbox.kill();

await assert.rejects(Template.build(debian().runCmd("exit 3"), name), BuildError);
assert.deepEqual([await Sandbox.deleteSnapshot(name), await Template.exists(name)], [true, false]);
console.log("passed");
