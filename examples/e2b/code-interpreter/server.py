"""The HTTP API that `e2b-code-interpreter` calls, over Jupyter's kernels. A *context* is one kernel."""

import asyncio
import json
import os
import shlex
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import Any

from aiohttp import web
from jupyter_client.manager import AsyncKernelManager

PORT = 49999
DEFAULT_CONTEXT = "default"
HOME = str(Path.home())
KERNEL_SETUP = Path(__file__).with_name("kernel.py")
# A pool member is given its variables after this server has started, and Davit writes them here.
VARIABLES = Path("/run/davit/env")
# How often a kernel that says nothing is checked for being alive, in seconds.
QUIET = 1
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/vnd.davit.data+json": "data",
    "application/vnd.davit.chart+json": "chart",
}

Json = dict[str, Any]


def sandbox_variables() -> dict[str, str]:
    words = shlex.split(VARIABLES.read_text()) if VARIABLES.exists() else []
    return dict(word.split("=", 1) for word in words if word != "export")


def translate(kind: str, content: Json) -> Json | None:
    """A kernel's message as the SDK reads it, or `None` if the SDK has no use for it."""
    match kind:
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "error":
            return error(content["ename"], content["evalue"], "\n".join(content["traceback"]))
        case "execute_result" | "display_data":
            known = {FORMATS[mime]: data for mime, data in content["data"].items() if mime in FORMATS}
            extra = {mime: data for mime, data in content["data"].items() if mime not in FORMATS}
            return {"type": "result", "is_main_result": kind == "execute_result", "extra": extra, **known}
    return None


def error(name: str, value: str, traceback: str = "") -> Json:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


class Context:
    def __init__(self, context_id: str, language: str, cwd: str) -> None:
        self.description = {"id": context_id, "language": language, "cwd": cwd}
        self.manager = AsyncKernelManager(transport="ipc", ip=f"/tmp/kernel-{context_id}")
        self.turn = asyncio.Lock()

    async def start(self) -> None:
        arguments = [f"--IPKernelApp.exec_files={KERNEL_SETUP}", "--InteractiveShell.colors=nocolor"]
        await self.manager.start_kernel(cwd=self.description["cwd"], extra_arguments=arguments)
        await self.connect()

    async def connect(self) -> None:
        self.client = self.manager.client()
        self.client.start_channels()
        await self.client.wait_for_ready(timeout=60)
        self.variables: dict[str, str] = {}

    async def restart(self) -> None:
        """The caller has the context's turn."""
        self.client.stop_channels()
        await self.manager.restart_kernel(now=True)
        await self.connect()

    def call(self, function: str, variables: dict[str, str]) -> None:
        """Has the kernel call a function of `kernel.py`, with no trace in its history."""
        self.client.execute(f"_davit_{function}({variables!r})", silent=True, stop_on_error=False)

    async def run(self, code: str, variables: dict[str, str]) -> AsyncGenerator[Json]:
        async with self.turn:
            current = sandbox_variables()
            if current != self.variables:
                self.call("set_variables", current)
                self.variables = current
            self.call("lend_variables", variables)
            request, is_running = self.client.execute(code, allow_stdin=False, stop_on_error=False), True
            self.call("take_back_variables", variables)
            try:
                while is_running:
                    if not await self.client.iopub_channel.socket.poll(QUIET * 1000):
                        if not await self.manager.is_alive():
                            is_running = False
                            await self.restart()
                            yield error("KernelDied", "The kernel died, perhaps for lack of memory. Its state is lost.")
                        continue
                    message = await self.client.get_iopub_msg()
                    if message["parent_header"].get("msg_id") == request:
                        is_running = message["content"].get("execution_state") != "idle"
                        if translated := translate(message["msg_type"], message["content"]):
                            yield translated
            finally:
                # The client has left, as it does at its time-out.
                if is_running:
                    await self.manager.interrupt_kernel()
                while await self.client.shell_channel.msg_ready():
                    await self.client.get_shell_msg()


contexts: dict[str, Context] = {}
routes = web.RouteTableDef()


def language_of(body: Json) -> str:
    language: str = body.get("language") or "python"
    if language not in ("python", "bash"):
        raise web.HTTPBadRequest(text="language: this template runs only `python` and `bash`")
    return language


def find(context_id: str) -> Context:
    if context_id not in contexts:
        raise web.HTTPNotFound(text="There is no such context")
    return contexts[context_id]


async def add(context_id: str, language: str, cwd: str) -> Context:
    context = Context(context_id, language, cwd)
    await context.start()
    contexts[context_id] = context
    return context


@routes.get("/health")
async def health(_: web.Request) -> web.Response:
    return web.Response(text="ok")


@routes.post("/execute")
async def execute(request: web.Request) -> web.StreamResponse:
    # The sandbox's ports are public. The gateway sets this header only for a request with the sandbox's access token.
    if request.headers.get("Davit-E2b-Access") != "verified":
        raise web.HTTPUnauthorized(text="Running code takes the sandbox's access token")
    body = await request.json()
    context = find(body.get("context_id") or DEFAULT_CONTEXT)
    is_bash = "bash" in (language_of(body), context.description["language"])
    code = f"get_ipython().run_cell_magic('bash', '', {body['code']!r})" if is_bash else body["code"]
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)
    async with aclosing(context.run(code, body.get("env_vars") or {})) as messages:
        async for message in messages:
            await response.write(json.dumps(message).encode() + b"\n")
    return response


@routes.post("/contexts")
async def create_context(request: web.Request) -> web.Response:
    body = await request.json()
    cwd = os.path.join(HOME, body.get("cwd") or HOME)
    if not os.path.isdir(cwd):
        raise web.HTTPBadRequest(text="cwd: is not a folder")
    # A kernel that has begun to start is kept track of, even if its client leaves.
    context = await asyncio.shield(add(str(uuid.uuid4()), language_of(body), cwd))
    return web.json_response(context.description)


@routes.get("/contexts")
async def list_contexts(_: web.Request) -> web.Response:
    return web.json_response([context.description for context in contexts.values()])


@routes.post("/contexts/{id}/restart")
async def restart_context(request: web.Request) -> web.Response:
    context = find(request.match_info["id"])

    async def restart() -> None:
        await context.manager.interrupt_kernel()
        async with context.turn:
            await context.restart()

    await asyncio.shield(restart())
    return web.json_response({})


@routes.delete("/contexts/{id}")
async def remove_context(request: web.Request) -> web.Response:
    context_id = request.match_info["id"]
    if context_id == DEFAULT_CONTEXT:
        raise web.HTTPBadRequest(text="The default context can only be restarted")
    context = find(context_id)
    del contexts[context_id]
    await context.manager.interrupt_kernel()
    async with context.turn:
        context.client.stop_channels()
        await context.manager.shutdown_kernel(now=True)
    return web.json_response({})


async def application() -> web.Application:
    await add(DEFAULT_CONTEXT, "python", HOME)
    app = web.Application(client_max_size=16 * 1024 * 1024)
    app.add_routes(routes)
    return app


if __name__ == "__main__":
    web.run_app(
        application(), host="127.0.0.1", port=PORT, handler_cancellation=True, access_log=None, shutdown_timeout=1
    )
