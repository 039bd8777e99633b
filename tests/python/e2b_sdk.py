"""Uses E2B's Python SDK as its manual says to. The environment points it at Davit.

What the oldest release lacks is under `IS_NEWEST`.
"""

import asyncio
import io
import os
import time
import unittest
import uuid

import httpx
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)

IS_NEWEST = hasattr(Sandbox, "fork")
SCHEME = "https" if "E2B_DOMAIN" in os.environ else "http"


def until(holds):
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.2)


def page(sandbox, port, **options):
    return httpx.get(f"{SCHEME}://{sandbox.get_host(port)}/", timeout=60, **options)


def serve(sandbox, port):
    sandbox.files.write("www/index.html", "hello")
    sandbox.commands.run(f"python -m http.server -b 127.0.0.1 {port}", cwd="www", background=True, timeout=0)
    sandbox.commands.run(f"curl -s --retry 50 --retry-delay 0 --retry-connrefused 127.0.0.1:{port}")


class InOneSandbox(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.sandbox = Sandbox.create(timeout=900, envs={"GREETING": "hello $HOME", "EMPTY": ""})
        cls.addClassCleanup(cls.sandbox.kill)

    def test_a_command_has_its_user_folder_and_variables(self):
        run = self.sandbox.commands.run
        said = run('echo "$(whoami) $PWD $GREETING ${EMPTY+set} $OWN $E2B_SANDBOX_ID"', envs={"OWN": "own"})
        self.assertEqual(said.stdout, f"user /home/user hello $HOME set own {self.sandbox.sandbox_id}\n")
        self.assertEqual(run("echo $USER $HOME $PWD", user="root", cwd="/tmp").stdout, "root /root /tmp\n")
        self.assertEqual(run("sudo whoami").stdout, "root\n")
        self.assertEqual(run("(sleep 1; echo late) &").stdout, "late\n")

    def test_each_failure_of_a_command_has_its_exception(self):
        run = self.sandbox.commands.run
        with self.assertRaises(CommandExitException) as failed:
            run("echo out; echo err >&2; exit 3")
        self.assertEqual((failed.exception.exit_code, failed.exception.stderr), (3, "err\n"))
        self.assertRaises(AuthenticationException, run, "true", user="nobody-here")
        self.assertRaises(InvalidArgumentException, run, "true", cwd="/nowhere")
        self.assertRaises(NotFoundException, self.sandbox.commands.connect, 999999)
        self.assertRaises(TimeoutException, run, "sleep 987", timeout=1)
        until(lambda: all("sleep 987" not in process.args for process in self.sandbox.commands.list()))

    def test_a_background_command_is_listed_fed_and_found_again(self):
        commands = self.sandbox.commands
        started = commands.run("read line; echo got $line", background=True, stdin=True, envs={"A": "b"})
        listed = next(process for process in commands.list() if process.pid == started.pid)
        self.assertEqual((listed.cmd, listed.envs), ("/bin/bash", {"A": "b"}))
        again = commands.connect(started.pid)
        commands.send_stdin(started.pid, "this\n")
        self.assertEqual((started.wait().stdout, again.wait().stdout), ("got this\n", "got this\n"))
        self.assertFalse(commands.kill(started.pid))

    def test_output_waits_for_a_client_that_reads_late(self):
        started = self.sandbox.commands.run("head -c 24000000 /dev/zero | tr '\\0' a", background=True, timeout=0)
        # Davit's own clients lose output after 5 s without reading.
        time.sleep(6)
        self.assertEqual(len(started.wait().stdout), 24_000_000)

    def test_a_terminal_is_resized(self):
        pty, shown = self.sandbox.pty, []
        terminal = pty.create(PtySize(rows=24, cols=80))
        pty.resize(terminal.pid, PtySize(rows=30, cols=100))
        pty.send_stdin(terminal.pid, b"stty size; exit\n")
        terminal.wait(on_pty=shown.append)
        self.assertIn(b"30 100", b"".join(shown))

    def test_files(self):
        files, content = self.sandbox.files, os.urandom(3_000_000)
        self.assertEqual(files.write("a/b.bin", io.BytesIO(content)).path, "/home/user/a/b.bin")
        self.assertEqual(files.read("~/a/b.bin", format="bytes"), content)
        files.write_files([{"path": "a/c/ü d.txt", "data": "text"}, {"path": "/opt/empty", "data": ""}])
        files.rename("a/b.bin", "a/c/b.bin")
        listed = [(entry.path.removeprefix("/home/user/"), entry.type) for entry in files.list("a", depth=2)]
        self.assertEqual(listed, [("a/c", FileType.DIR), ("a/c/b.bin", FileType.FILE), ("a/c/ü d.txt", FileType.FILE)])
        files.write("/opt/roots", "", user="root")
        self.assertEqual([files.get_info(path).owner for path in ["/opt/empty", "/opt/roots"]], ["user", "root"])
        self.assertEqual([files.make_dir("a/e"), files.make_dir("a/e")], [True, False])
        self.assertRaises(InvalidArgumentException, files.read, "a")
        self.assertRaises(InvalidArgumentException, files.write, "a", content)
        files.remove("a")
        self.assertRaises(NotFoundException, files.read, "a/c/b.bin")
        files.write("packed", "x" * 100_000, gzip=True, metadata={"from": "test"})
        self.assertEqual((len(files.read("packed")), files.get_info("packed").metadata), (100_000, {"from": "test"}))

    def test_a_polled_watch_sees_an_upload_as_a_write_in_place(self):
        files, kind = self.sandbox.files, FilesystemEventType
        files.make_dir("watched")
        watch = files.watch_dir("watched")
        files.write("watched/a", "one")
        files.write("watched/a", "two")
        files.rename("watched/a", "watched/b")
        files.remove("watched/b")
        upload = [("a", kind.CREATE), ("a", kind.CHMOD), ("a", kind.WRITE)]
        rest = [("a", kind.WRITE), ("a", kind.RENAME), ("b", kind.CREATE), ("b", kind.REMOVE)]
        self.assertEqual([(event.name, event.type) for event in watch.get_new_events()], upload + rest)
        watch.stop()

    def test_a_signed_url_does_only_what_it_was_signed_for(self):
        upload, download = self.sandbox.upload_url("signed.txt"), self.sandbox.download_url("signed.txt")
        httpx.post(upload, files={"file": b"by URL"}).raise_for_status()
        self.assertEqual(httpx.get(download).text, "by URL")
        expired = self.sandbox.download_url("signed.txt", use_signature_expiration=-5)
        other_file, as_root = download.replace("signed.txt", ".profile"), f"{download}&username=root"
        self.assertEqual({httpx.get(url).status_code for url in [upload, expired, other_file, as_root]}, {401})
        self.assertEqual(httpx.post(download, files={"file": b""}).status_code, 401)

    def test_any_port_is_public(self):
        self.assertEqual(page(self.sandbox, 8000).status_code, 502)
        serve(self.sandbox, 8000)
        self.assertEqual(page(self.sandbox, 8000).text, "hello")

    def test_metrics_have_the_templates_limits(self):
        (sample,) = self.sandbox.get_metrics()
        self.assertEqual((sample.cpu_count, sample.mem_total), (2, 1024**3))
        self.assertGreater(sample.mem_used, 0)

    def test_the_async_sdk_streams_a_watch_and_a_command(self):
        async def work():
            sandbox, events = await AsyncSandbox.connect(self.sandbox.sandbox_id), asyncio.Queue()
            await sandbox.files.make_dir("streamed")
            watch = await sandbox.files.watch_dir("streamed", events.put_nowait, recursive=True)
            await sandbox.commands.run("mkdir streamed/deep; touch streamed/deep/a")
            while (await asyncio.wait_for(events.get(), 60)).name != "deep/a":
                pass
            await watch.stop()
            return (await sandbox.commands.run("ls streamed/deep")).stdout

        self.assertEqual(asyncio.run(work()), "a\n")


class LifeCycle(unittest.TestCase):
    def create(self, *template, **options):
        sandbox = Sandbox.create(*template, **options)
        self.addCleanup(sandbox.kill)
        return sandbox

    def test_lists_go_by_metadata_and_state_a_page_at_a_time(self):
        metadata = {"run": f"{uuid.uuid4()} a&b=c%20+"}
        first, second = self.create(metadata=metadata), self.create(metadata=metadata)
        first.pause()
        pages = Sandbox.list(SandboxQuery(metadata=metadata), limit=1)
        ids = [info.sandbox_id for _ in range(2) for info in pages.next_items()]
        self.assertEqual((ids, pages.has_next), ([second.sandbox_id, first.sandbox_id], False))
        (paused,) = Sandbox.list(SandboxQuery(metadata=metadata, state=[SandboxState.PAUSED])).next_items()
        self.assertEqual((paused.sandbox_id, paused.metadata, paused.template_id), (first.sandbox_id, metadata, "base"))
        if IS_NEWEST:
            oldest = Sandbox.list(SandboxQuery(metadata=metadata), limit=1, order="asc").next_items()
            self.assertEqual(oldest[0].sandbox_id, first.sandbox_id)

    def test_a_timeout_kills_and_ends_what_was_running(self):
        sandbox = self.create()
        waiting = sandbox.commands.run("sleep 600", background=True, timeout=0)
        sandbox.set_timeout(1)
        self.assertRaises(TimeoutException, waiting.wait)
        self.assertEqual((sandbox.is_running(), sandbox.kill()), (False, False))
        self.assertRaises(TimeoutException, sandbox.files.read, ".profile")
        self.assertRaises(NotFoundException, Sandbox.connect, sandbox.sandbox_id)

    def test_a_pause_keeps_processes_until_a_connect(self):
        sandbox = self.create()
        serve(sandbox, 3000)
        sandbox.pause()
        self.assertEqual((sandbox.is_running(), page(sandbox, 3000).status_code), (False, 502))
        self.assertEqual(page(Sandbox.connect(sandbox.sandbox_id), 3000).text, "hello")
        self.assertTrue(sandbox.is_running())

    def test_a_private_sandbox_pauses_at_its_timeout_and_only_its_token_resumes_it(self):
        lifecycle, network = {"on_timeout": "pause", "auto_resume": True}, {"allow_public_traffic": False}
        sandbox = self.create(lifecycle=lifecycle, network=network)
        serve(sandbox, 3000)
        sandbox.set_timeout(1)
        until(lambda: sandbox.get_info().state == SandboxState.PAUSED)
        self.assertEqual((page(sandbox, 3000).status_code, sandbox.get_info().state), (403, SandboxState.PAUSED))
        token = {"e2b-traffic-access-token": sandbox.traffic_access_token}
        self.assertEqual(page(sandbox, 3000, headers=token).text, "hello")
        sandbox.pause()
        self.assertEqual(sandbox.commands.run("echo awake").stdout, "awake\n")

    def test_network_rules_hold_and_change(self):
        def reached(sandbox):
            tries = "for host in files.test other.test; do curl -so /dev/null -m 20 $host && echo $host; done; true"
            return sandbox.commands.run(tries).stdout.split()

        self.assertEqual(reached(self.create(allow_internet_access=False)), [])
        sandbox = self.create(network={"allow_out": ["files.test"], "deny_out": ["0.0.0.0/0"]})
        self.assertEqual(reached(sandbox), ["files.test"])
        sandbox.update_network({})
        self.assertEqual(reached(sandbox), ["files.test", "other.test"])

    def test_a_snapshot_makes_sandboxes_and_its_name_goes_to_the_newest(self):
        sandbox, name = self.create(), f"Checkpoint_{uuid.uuid4().hex}"
        for text in ["old", "new"]:
            sandbox.files.write("state", text)
            snapshot = sandbox.create_snapshot(name=name)
        copy = self.create(snapshot.snapshot_id)
        self.assertEqual(copy.commands.run("sudo cat state").stdout, "new")
        self.assertEqual([it.names for it in sandbox.list_snapshots().next_items()], [[name]])
        self.assertEqual([Sandbox.delete_snapshot(name), Sandbox.delete_snapshot(name)], [True, False])

    def test_what_cannot_be_honoured_is_refused_by_name(self):
        refused = [
            ({"template": "nothing"}, "no template or snapshot `nothing`"),
            ({"metadata": {"a b": "c"}}, "metadata.a b"),
            ({"network": {"mask_request_host": "localhost"}}, "network.maskRequestHost: is not supported"),
            ({"network": {"allow_out": ["files.test"]}}, "network.allowOut"),
        ]
        for options, words in refused:
            self.assertRaisesRegex(SandboxException, words, self.create, **options)
        self.assertRaises(AuthenticationException, self.create, api_key="e2b_" + "0" * 40)

    if IS_NEWEST:

        def test_a_fork_has_its_parents_files_and_variables(self):
            parent = self.create(envs={"TOKEN": "inherited"})
            parent.files.write("state", "forked")
            for fork in parent.fork(count=2):
                self.addCleanup(fork.kill)
                self.assertEqual(fork.commands.run("echo $(cat state) $TOKEN").stdout, "forked inherited\n")

        def test_a_pause_without_memory_keeps_files_and_ends_processes(self):
            sandbox = self.create(cpu_count=1, memory_mb=300)
            serve(sandbox, 3000)
            self.assertEqual([sandbox.pause(mode="filesystem"), sandbox.pause()], [True, False])
            sandbox.connect()
            self.assertEqual((sandbox.files.read("www/index.html"), sandbox.commands.list()), ("hello", []))
            self.assertEqual((sandbox.get_info().cpu_count, sandbox.get_info().memory_mb), (1, 300))


if __name__ == "__main__" and unittest.main(exit=False).result.wasSuccessful():
    print("passed")
else:
    raise SystemExit(1)
