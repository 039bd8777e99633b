import builtins
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic
from typing import cast

import httpx
from anyio import sleep

from .. import models
from ..errors import DavitError
from ..messages import Message
from .routes import AsyncRoutes
from .transport import messages, pause_or_raise

# A wait that has a time limit asks this often, in seconds, since a blocking read of a stream cannot be cut short.
POLL = 0.5


class AsyncProcess:
    def __init__(self, api: AsyncRoutes, sandbox: str, id: str) -> None:
        self._api, self._sandbox, self.id = api, sandbox, id

    async def info(self) -> models.Process:
        return await self._api.get_process(self._sandbox, self.id)

    async def output(self, offset: int | None = None, encoding: models.Encoding | None = None) -> models.Output:
        """What the process has printed so far. The answer has the next `offset`."""
        return await self._api.get_process_output(self._sandbox, self.id, offset=offset, encoding=encoding)

    async def stream(
        self, offset: int | None = None, encoding: models.Encoding | None = None
    ) -> AsyncGenerator[Message]:
        """Streams the output until the process ends. A stream that breaks is taken up again where it stopped."""
        tries = 0
        while True:
            try:
                opened = await self._api.get_process_output_stream(
                    self._sandbox, self.id, offset=offset, encoding=encoding
                )
                async with aclosing(messages(opened)) as stream:
                    async for message in stream:
                        tries = 0
                        if message["type"] != "end":
                            offset = message.get("offset", offset)
                        yield message
                return
            except (DavitError, httpx.TransportError) as error:
                tries += 1
                await pause_or_raise(error, tries)

    async def wait(self, timeout: float | None = None) -> models.Ending:
        """Waits for the process to end. After `timeout` seconds it raises `TimeoutError`, and the process goes on."""
        if timeout is not None:
            deadline = monotonic() + timeout
            while (await self.info())["state"] == "running":
                if monotonic() >= deadline:
                    raise TimeoutError(f"process {self.id} is still running")
                await sleep(min(POLL, max(0, deadline - monotonic())))
        async for message in self.stream((await self.info())["offset"]):
            last = message
        return cast(models.Ending, last)

    async def write(self, data: bytes | str, *, close: bool = False) -> None:
        """Writes to the process's input, or types in its terminal. With `close`, that is the last."""
        encoded = b64encode(data.encode() if isinstance(data, str) else data).decode()
        await self._api.write_to_process(
            self._sandbox, self.id, {"data": encoded, "encoding": "base64", "close": close}
        )

    async def signal(self, signal: str | int) -> None:
        await self._api.signal_process(self._sandbox, self.id, {"signal": signal})

    async def resize(self, cols: int, rows: int) -> None:
        await self._api.resize_process(self._sandbox, self.id, {"cols": cols, "rows": rows})

    async def kill(self) -> models.Process:
        """Kills the process with its children, and forgets it."""
        return await self._api.delete_process(self._sandbox, self.id)


class AsyncProcesses:
    def __init__(self, api: AsyncRoutes, sandbox: str) -> None:
        self._api, self._sandbox = api, sandbox

    async def start(self, command: str | builtins.list[str] | models.ProcessSpec) -> AsyncProcess:
        """Starts a command that goes on whether or not a client is connected."""
        spec: models.ProcessSpec = command if isinstance(command, dict) else {"command": cast(models.Command, command)}
        return self.attach((await self._api.start_process(self._sandbox, spec))["id"])

    async def list(self) -> builtins.list[models.Process]:
        return (await self._api.list_processes(self._sandbox))["items"]

    def attach(self, id: str) -> AsyncProcess:
        """A process that was started earlier, by its id."""
        return AsyncProcess(self._api, self._sandbox, id)
