import json
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from typing import Self
from urllib.parse import urlencode

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from ..errors import DavitError, stream_cut
from ..messages import TerminalMessage
from .files import FOR_ONE_USE
from .processes import AsyncProcess
from .routes import AsyncRoutes
from .transport import pause_or_raise

INPUT_PIECE_BYTES = 64 * 1024
# A socket with unread output is not read further, so it may see neither a pong nor the answer to its close.
CLOSE_TIMEOUT = 0.5


class AsyncTerminal:
    """A process's terminal, over a WebSocket. Use it as a context manager, which leaves the process running.

    Iterating over it yields its output, and attaches again if the connection drops.
    """

    def __init__(self, api: AsyncRoutes, sandbox: str, process: AsyncProcess, offset: int) -> None:
        self._api, self._sandbox, self.process, self._offset = api, sandbox, process, offset
        self._open = AsyncExitStack()
        self._is_closed = self._has_ended = False
        self._socket: ClientConnection

    async def __aenter__(self) -> Self:
        await self._attach()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        await self._open.aclose()

    async def _attach(self) -> None:
        await self._open.aclose()
        connection = await self._api.connect(self._sandbox, FOR_ONE_USE)
        query = urlencode({"process": self.process.id, "offset": self._offset})
        url = f"ws{connection['url'].removeprefix('http')}/terminal?{query}"
        try:
            headers = {"authorization": f"Bearer {connection['token']}"}
            opening = connect(url, additional_headers=headers, ping_timeout=None, close_timeout=CLOSE_TIMEOUT)
            self._socket = await self._open.enter_async_context(opening)
            # The gateway's first message says that the terminal is attached.
            await self._socket.recv()
        except (OSError, WebSocketException) as error:
            # If the process is gone, the API says so.
            await self.process.info()
            raise stream_cut(f"the gateway at {connection['url']} did not open the terminal") from error
        # Another task or thread may have left the terminal meanwhile.
        if self._is_closed:
            await self._open.aclose()

    async def _attach_again(self) -> None:
        tries = 0
        while not self._is_closed:
            try:
                return await self._attach()
            except (DavitError, httpx.TransportError) as error:
                tries += 1
                await pause_or_raise(error, tries)

    async def _send(self, message: bytes | str) -> None:
        try:
            await self._socket.send(message)
        except ConnectionClosed:
            if self._is_closed:
                raise
            if self._has_ended:
                raise DavitError(409, "process_ended", "the terminal's process has ended") from None
            # Only a reader attaches again, so that no output comes twice.
            raise stream_cut("the terminal is detached until its output is read") from None

    async def write(self, keys: bytes | str) -> None:
        data = keys.encode() if isinstance(keys, str) else keys
        for at in range(0, len(data), INPUT_PIECE_BYTES):
            await self._send(data[at : at + INPUT_PIECE_BYTES])

    async def resize(self, cols: int, rows: int) -> None:
        await self._send(json.dumps({"type": "resize", "cols": cols, "rows": rows}))

    async def __aiter__(self) -> AsyncGenerator[TerminalMessage]:
        failures = 0
        while not self._is_closed:
            try:
                received = await self._socket.recv()
            except ConnectionClosed:
                if not self._is_closed:
                    await self._attach_again()
                continue
            if isinstance(received, bytes):
                self._offset, failures = self._offset + len(received), 0
                yield {"type": "output", "data": received}
                continue
            notice = json.loads(received)
            self._offset = notice.get("offset", self._offset)
            self._has_ended = notice["type"] == "end"
            if notice["type"] == "error":
                failures += 1
                await pause_or_raise(DavitError.of(notice["problem"]), failures)
            if notice["type"] in ("gap", "end"):
                yield notice
            if notice["type"] == "end":
                return
