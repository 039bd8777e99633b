"""Builds templates with E2B's Python SDK. IMAGE names a Debian image, which PRIVATE_IMAGE is too, behind a login."""

import hashlib
import os
import tempfile
import time
import traceback
import unittest
import uuid
from pathlib import Path

from e2b import BuildException, Sandbox, SandboxException, Template, TemplateException, wait_for_port

IMAGE = os.environ["IMAGE"]
IS_NEWEST = hasattr(Template, "list_builds")


class Templates(unittest.TestCase):
    def setUp(self):
        self.name = f"app_{uuid.uuid4().hex[:8]}"
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.addCleanup(Sandbox.delete_snapshot, self.name)

    def debian(self):
        return Template(file_context_path=self.folder).from_image(IMAGE)

    def write(self, files):
        for path, content in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_bytes(content)

    def create(self, template):
        sandbox = Sandbox.create(template)
        self.addCleanup(sandbox.kill)
        return lambda command: sandbox.commands.run(command).stdout.strip()

    def test_a_sandbox_has_what_each_step_did_and_its_server_is_up(self):
        large = os.urandom(9_000_000)
        self.write(
            {"site/index.html": b"hello", "site/.hidden/a b'$c": b"", "large": large, "a.txt": b"a", "b.md": b""}
        )
        self.write({"root/lib/extra": b"", "root/etc/extra": b""})
        (self.folder / "site/link").symlink_to("index.html")
        template = (
            self.debian()
            .set_envs({"LC_ALL": "xx_XX.UTF-8", "WHO": "ada", "TOOLS": "/opt/tools", "PLAIN": "$(echo ran) `x` \"'"})
            .set_envs({"MORE": "$TOOLS/bin"})
            .run_cmd('echo "$(whoami) $PWD $MORE" >first; echo printed; echo complained >&2')
            .copy("*.txt", "texts")
            .copy("root", "/")
            .copy("large", "$TOOLS/../data/", user="root", mode=0o604)
            .run_cmd("touch /opt/by-root", user="root")
            .set_user("$WHO")
            .set_workdir("srv/${UNSET:-app}")
            .copy("site", "www")
            .set_start_cmd("mkdir once && sleep 1 && python3 -m http.server -d www 8000", wait_for_port(8000))
        )
        log = []
        info = Template.build(template, self.name, cpu_count=1, memory_mb=300, on_build_logs=log.append)
        said = [entry.message for entry in log]
        self.assertEqual(said[said.index("printed") + 1], "complained")
        self.assertIn("[2/10] ENV MORE", said)

        run = self.create(info.template_id)
        self.assertEqual(run("curl -s 127.0.0.1:8000/link"), "hello")
        self.assertEqual(run('echo "$(whoami) $PWD $MORE $PLAIN"'), "ada /srv/app /opt/tools/bin $(echo ran) `x` \"'")
        self.assertEqual(run("cat /home/user/first; ls /home/user/texts"), "user /home/user /opt/tools/bin\na.txt")
        self.assertEqual(run("ls www/.hidden; readlink www/link /lib"), "a b'$c\nindex.html\nusr/lib")
        owners = run("stat -c '%U %a' /opt/data/large /etc /usr/lib/extra www /opt/by-root /usr/local/bin")
        self.assertEqual(owners.split("\n"), ["root 604", "root 755", "user 644", "ada 755", "root 644", "root 777"])
        self.assertEqual(run("sha256sum </opt/data/large"), f"{hashlib.sha256(large).hexdigest()}  -")
        self.assertEqual(run("ls -A / | grep -c davit-build || true"), "0")

        child = Template().from_template(f"{self.name}:{info.build_id}").set_workdir("/tmp")
        Template.build(child.run_cmd("echo changed >/srv/app/www/index.html"), f"{self.name}:next")
        self.assertEqual(self.create(f"{self.name}:next")("curl -s 127.0.0.1:8000/link; whoami"), "changed\nada")

    def test_a_tag_points_at_one_build_until_it_is_given_to_another(self):
        self.assertFalse(Template.exists(self.name))
        first = Template.build(self.debian().run_cmd("echo one >version"), f"{self.name}:v1.0", tags=["Stable"])
        self.assertEqual((sorted(first.tags), Template.exists(self.name)), (["stable", "v1.0"], True))
        self.assertRaisesRegex(SandboxException, "no template", Sandbox.create, self.name)

        private = Template().from_image(os.environ["PRIVATE_IMAGE"], username="robot", password="hunter2")
        second = Template.build_in_background(private.run_cmd("echo two >version"), self.name)
        for _ in range(900):
            if (status := Template.get_build_status(second).status.value) != "building":
                break
            time.sleep(0.2)
        self.assertEqual(status, "ready")
        self.assertEqual(Template.assign_tags(self.name, "stable").build_id, second.build_id)
        tags = {it.tag: it.build_id for it in Template.get_tags(first.template_id)}
        self.assertEqual(tags, {"v1.0": first.build_id, "stable": second.build_id, "default": second.build_id})
        for tag, version in [("stable", "two"), (first.build_id, "one")]:
            self.assertEqual(self.create(f"{self.name}:{tag}")("sudo cat version"), version)

        if IS_NEWEST:
            info = Template.get_info(self.name)
            self.assertEqual((info.default_build.build_id, info.build_count), (second.build_id, 2))
            (build,) = Template.list_builds(self.name, tags=["v1.0"]).next_items()
            self.assertEqual((build.build_id, build.status.value), (first.build_id, "ready"))
            pages, listed = Template.list(limit=1), []
            while pages.has_next:
                listed += [it.template_id for it in pages.next_items()]
            self.assertIn(self.name, listed)
        Template.remove_tags(self.name, "v1.0")
        self.assertEqual(sorted(it.tag for it in Template.get_tags(self.name)), ["default", "stable"])
        self.assertRaisesRegex(TemplateException, "delete the template", Template.remove_tags, self.name, "default")
        self.assertEqual([Sandbox.delete_snapshot(self.name), Template.exists(self.name)], [True, False])

    def test_a_failure_names_its_step_and_leaves_no_template(self):
        template = self.debian().run_cmd("true")
        template.run_cmd("echo the cause; exit 7")
        try:
            Template.build(template, self.name)
            self.fail("the build succeeded")
        except BuildException as error:
            self.assertEqual(str(error), "step 2 (RUN): exited with code 7\nthe cause")
            self.assertIn("the cause", traceback.extract_tb(error.__traceback__)[-1].line)
        failures = [
            (
                self.debian().set_start_cmd("echo broken; exit 3", wait_for_port(1)),
                "(?s)start and ready.*code 3.*broken",
            ),
            (self.debian().run_cmd("true", user="nobody2"), "step 1 .* has no nobody2"),
            (Template().from_image(IMAGE + "x"), "its sandbox failed"),
            (Template().from_image(os.environ["BARE_IMAGE"]), "could not be installed: bash sudo"),
            (Template().from_template("nothing"), "no template `nothing`"),
            (Template().from_aws_registry("a", "id", "key", "eu"), "fromImageRegistry"),
            (self.debian().run_cmd("true", user="a b"), r"steps\[0\]: its user"),
        ]
        for template, words in failures:
            self.assertRaisesRegex(BuildException, words, Template.build, template, self.name)
        self.assertFalse(Template.exists(self.name))


if __name__ == "__main__" and unittest.main(exit=False).result.wasSuccessful():
    print("passed")
else:
    raise SystemExit(1)
