"""Uses the Python client against a lab. The argument is an image with `httpd`.

`work` is written for `AsyncDavit`. Its sync form is made by taking the `async` and the `await` out of it.
"""

import asyncio
import base64
import contextlib
import inspect
import os
import queue
import re
import socket
import sys
import threading
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
from davit import AsyncDavit, Davit, DavitError, JobFailed, verify_webhook

SPEC = {"image": sys.argv[1], "resources": {"cpu": "10m", "memory": "64Mi"}}
check = unittest.TestCase()


async def work(davit, name):
    sandboxes, box = davit.sandboxes, davit.sandbox(name)
    files, processes = box.files, box.processes
    assert (await sandboxes.put(name, {**SPEC, "labels": {"of": name}}))["state"] == "ready"
    assert [it["name"] async for it in sandboxes.list(labels={"of": name})] == [name]
    assert (await sandboxes.update(name, {"labels": None}))["labels"] == {}
    assert [node["name"] for node in (await davit.api.list_nodes())["items"]] == ["n1"]

    with check.assertRaises(DavitError) as refused:
        await sandboxes.create({**SPEC, "ports": [0]})
    assert (refused.exception.status, refused.exception.errors[0]["path"]) == (422, "ports[0]")
    with check.assertRaisesRegex(JobFailed, "container_exited"):
        await sandboxes.put(f"{name}-bad", {**SPEC, "command": "exit 3", "ports": [1]})
    with check.assertRaises(TimeoutError):
        await sandboxes.put(f"{name}-bad", {**SPEC, "region": "nowhere"}, timeout=1)
    await sandboxes.delete(f"{name}-bad")
    with check.assertRaises(ValueError):
        await sandboxes.delete("..")

    assert (await box.exec("echo ü; exit 2"))["stdout"] == "ü\n"
    assert [it["type"] async for it in box.exec_stream(["echo", "a"])] == ["stdout", "end"]
    assert [it["type"] async for it in sandboxes.logs(name, tail=5)] == ["end"]

    await files.mkdir("/app")
    async with await files.watch("/app") as changes:
        await box.exec("touch /app/empty")
        async for change in changes:
            assert change == {"type": "created", "path": "/app/empty"}
            break
    await files.upload("/app/draft", b"Hello", mode="600")
    await files.move("/app/draft", "/app/index.html")
    await files.remove("/app/empty")
    assert [(it["name"], it["mode"]) async for it in files.list("/app")] == [("index.html", "600")]
    assert (await files.search("/app", content="ell"))["items"][0]["text"] == "Hello"
    assert b"".join([piece async for piece in files.download("/app/index.html")]) == b"Hello"
    noise = os.urandom(1_000_000)
    await files.write("/noise", bytearray(noise))
    assert (await files.read("/noise"), (await files.stat("/noise"))["size"]) == (noise, len(noise))

    session = box.session("main")
    await session.exec("cd /app; PORT=5173")
    await session.exec("httpd -p 127.0.0.1:$PORT")
    await session.delete()
    assert [it["port"] for it in await box.ports()] == [5173, 8080]
    assert re.search(r"--5173\.apps\.test/\?davit_token=dvt_", await box.url(5173))

    echo, heard = await processes.start({"command": "echo one; cat; exit 4", "stdin": True}), []
    async for message in processes.attach(echo.id).stream():
        heard.append(message.get("data", message.get("exit_code")))
        if heard == ["one\n"]:
            cut(OPENED[-1].extensions["network_stream"].get_extra_info("socket"))
            await echo.write("two\n", close=True)
    assert heard == ["one\n", "two\n", 4]
    sleeper = await processes.start(["sleep", "900"])
    with check.assertRaises(TimeoutError):
        await sleeper.wait(timeout=0.1)
    await sleeper.signal("TERM")
    assert ((await sleeper.wait())["exit_code"], len(await processes.list())) == (143, 2)

    shown = b""
    async with await box.terminal(90, 20) as terminal:
        await terminal.resize(91, 21)
        await terminal.write("CODE=9; stty size\r")
        async for message in terminal:
            shown += message["data"]
            if b"21 91" in shown:
                break
    async with await box.terminal(process=terminal.process.id) as again:
        await again.write("until [ -e /cut ]; do sleep 0.1; done; echo $((CODE * 3)); exit $CODE\r")
        shown, socket_before = [], again._socket
        async for message in again:
            shown.append(message)
            if again._socket is socket_before and b"exit $CODE" in b"".join(it["data"] for it in shown):
                cut(getattr(socket_before, "socket", None) or socket_before.transport.get_extra_info("socket"))
                await box.exec("touch /cut")
        output = b"".join(it["data"] for it in shown[:-1])
        assert (shown[-1]["exit_code"], output.count(b"21 91"), output.count(b"27\r\n")) == (9, 1, 1), shown
        assert again._socket is not socket_before

    (fork,) = await sandboxes.fork(name, {"name": f"{name}-fork"})
    assert await sandboxes.read_file(fork["id"], "/app/index.html") == b"Hello"
    await sandboxes.reset(fork["id"])
    with check.assertRaisesRegex(DavitError, "file_not_found"):
        await sandboxes.read_file(fork["id"], "/app/index.html")
    assert (await sandboxes.snapshot(name))["state"] == "ready"
    assert (await sandboxes.act(name, "pause"))["state"] == "paused"
    for each in [name, fork["id"]]:
        assert (await sandboxes.delete(each))["state"] == "deleted"

    flow = await davit.flows.run({"steps": [{"id": "one", **SPEC, "command": "echo said"}]})
    said = [it async for it in davit.flows.logs(flow["id"], "one")]
    assert [it.get("data") for it in said] == ["said\n", None], (said, flow)


OPENED = []


def cut(connection):
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(connection.fileno())) as copy:
        copy.shutdown(socket.SHUT_RDWR)


async def note(response):
    OPENED.append(response)


async def in_async():
    async with AsyncDavit(http=httpx.AsyncClient(event_hooks={"response": [note]})) as davit:
        await work(davit, "async")


def in_sync():
    names = dict(globals())
    exec(re.sub(r"\b(async|await) ", "", inspect.getsource(work)), names)
    with Davit(http=httpx.Client(event_hooks={"response": [OPENED.append]})) as davit:
        names["work"](davit, "sync")


class LosesFirstAnswer(httpx.HTTPTransport):
    has_lost = False

    def handle_request(self, request):
        response = super().handle_request(request)
        if self.has_lost:
            return response
        self.has_lost = True
        response.close()
        raise httpx.ReadError("lost")


def a_repeated_create_makes_one_sandbox_and_its_webhook_is_verified():
    requests, secret = queue.Queue(), "whsec_" + base64.b64encode(os.urandom(24)).decode()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.put((self.rfile.read(int(self.headers["content-length"])), self.headers))
            self.send_response(204)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    Davit().api.put_secret("hook", {"value": secret})
    davit = Davit(http=httpx.Client(transport=LosesFirstAnswer()))
    created = davit.sandboxes.create(
        {**SPEC, "webhook": {"url": f"http://127.0.0.1:{server.server_port}", "secret": "hook"}}
    )
    assert [it["id"] for it in davit.sandboxes.list()] == [created["id"]]
    body, headers = requests.get(timeout=90)
    assert verify_webhook(body, headers, secret)["data"]["resource"]["id"] == created["id"]
    check.assertRaisesRegex(Exception, "signature", verify_webhook, body + b" ", headers, secret)


async def a_watch_can_be_left_while_another_task_reads_it():
    async def read(changes):
        return [it async for it in changes]

    async with AsyncDavit(key=os.environ["DAVIT_KEY"] + "\r\n") as davit:
        await davit.sandboxes.put("watched", SPEC)
        async with await davit.sandbox("watched").files.watch("/tmp") as changes:
            reader = asyncio.create_task(read(changes))
            await asyncio.sleep(0.1)
        assert await reader == []
        await davit.sandboxes.delete("watched")


with check.assertRaises(ValueError) as refused:
    Davit(key="unspeakable\nkey")
assert "unspeakable" not in str(refused.exception)
asyncio.run(a_watch_can_be_left_while_another_task_reads_it())
asyncio.run(in_async())
in_sync()
a_repeated_create_makes_one_sandbox_and_its_webhook_is_verified()
print("passed")
