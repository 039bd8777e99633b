# Written by generate.py. Do not edit.
import json
from collections.abc import Generator
from contextlib import ExitStack
from typing import Self
from urllib.parse import urlencode

import httpx
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from ..errors import DavitError, stream_cut
from ..messages import TerminalMessage
from .files import FOR_ONE_USE
from .processes import Process
from .routes import Routes
from .transport import pause_or_raise

INPUT_PIECE_BYTES = 64 * 1024
# A socket with unread output is not read further, so it may see neither a pong nor the answer to its close.
CLOSE_TIMEOUT = 0.5


class Terminal:
    """A process's terminal, over a WebSocket. Use it as a context manager, which leaves the process running.

    Iterating over it yields its output, and attaches again if the connection drops.
    """

    def __init__(self, api: Routes, sandbox: str, process: Process, offset: int) -> None:
        self._api, self._sandbox, self.process, self._offset = api, sandbox, process, offset
        self._open = ExitStack()
        self._is_closed = self._has_ended = False
        self._socket: ClientConnection

    def __enter__(self) -> Self:
        self._attach()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._open.close()

    def _attach(self) -> None:
        self._open.close()
        connection = self._api.connect(self._sandbox, FOR_ONE_USE)
        query = urlencode({"process": self.process.id, "offset": self._offset})
        url = f"ws{connection['url'].removeprefix('http')}/terminal?{query}"
        try:
            headers = {"authorization": f"Bearer {connection['token']}"}
            opening = connect(url, additional_headers=headers, ping_timeout=None, close_timeout=CLOSE_TIMEOUT)
            self._socket = self._open.enter_context(opening)
            # The gateway's first message says that the terminal is attached.
            self._socket.recv()
        except (OSError, WebSocketException) as error:
            # If the process is gone, the API says so.
            self.process.info()
            raise stream_cut(f"the gateway at {connection['url']} did not open the terminal") from error
        # Another task or thread may have left the terminal meanwhile.
        if self._is_closed:
            self._open.close()

    def _attach_again(self) -> None:
        tries = 0
        while not self._is_closed:
            try:
                return self._attach()
            except (DavitError, httpx.TransportError) as error:
                tries += 1
                pause_or_raise(error, tries)

    def _send(self, message: bytes | str) -> None:
        try:
            self._socket.send(message)
        except ConnectionClosed:
            if self._is_closed:
                raise
            if self._has_ended:
                raise DavitError(409, "process_ended", "the terminal's process has ended") from None
            # Only a reader attaches again, so that no output comes twice.
            raise stream_cut("the terminal is detached until its output is read") from None

    def write(self, keys: bytes | str) -> None:
        data = keys.encode() if isinstance(keys, str) else keys
        for at in range(0, len(data), INPUT_PIECE_BYTES):
            self._send(data[at : at + INPUT_PIECE_BYTES])

    def resize(self, cols: int, rows: int) -> None:
        self._send(json.dumps({"type": "resize", "cols": cols, "rows": rows}))

    def __iter__(self) -> Generator[TerminalMessage]:
        failures = 0
        while not self._is_closed:
            try:
                received = self._socket.recv()
            except ConnectionClosed:
                if not self._is_closed:
                    self._attach_again()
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
                pause_or_raise(DavitError.of(notice["problem"]), failures)
            if notice["type"] in ("gap", "end"):
                yield notice
            if notice["type"] == "end":
                return
