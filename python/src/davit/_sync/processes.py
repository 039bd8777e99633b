# Written by generate.py. Do not edit.
import builtins
from base64 import b64encode
from collections.abc import Generator
from contextlib import closing
from time import monotonic, sleep
from typing import cast

import httpx

from .. import models
from ..errors import DavitError
from ..messages import Message
from .routes import Routes
from .transport import messages, pause_or_raise

# A wait that has a time limit asks this often, in seconds, since a blocking read of a stream cannot be cut short.
POLL = 0.5


class Process:
    def __init__(self, api: Routes, sandbox: str, id: str) -> None:
        self._api, self._sandbox, self.id = api, sandbox, id

    def info(self) -> models.Process:
        return self._api.get_process(self._sandbox, self.id)

    def output(self, offset: int | None = None, encoding: models.Encoding | None = None) -> models.Output:
        """What the process has printed so far. The answer has the next `offset`."""
        return self._api.get_process_output(self._sandbox, self.id, offset=offset, encoding=encoding)

    def stream(self, offset: int | None = None, encoding: models.Encoding | None = None) -> Generator[Message]:
        """Streams the output until the process ends. A stream that breaks is taken up again where it stopped."""
        tries = 0
        while True:
            try:
                opened = self._api.get_process_output_stream(self._sandbox, self.id, offset=offset, encoding=encoding)
                with closing(messages(opened)) as stream:
                    for message in stream:
                        tries = 0
                        if message["type"] != "end":
                            offset = message.get("offset", offset)
                        yield message
                return
            except (DavitError, httpx.TransportError) as error:
                tries += 1
                pause_or_raise(error, tries)

    def wait(self, timeout: float | None = None) -> models.Ending:
        """Waits for the process to end. After `timeout` seconds it raises `TimeoutError`, and the process goes on."""
        if timeout is not None:
            deadline = monotonic() + timeout
            while (self.info())["state"] == "running":
                if monotonic() >= deadline:
                    raise TimeoutError(f"process {self.id} is still running")
                sleep(min(POLL, max(0, deadline - monotonic())))
        for message in self.stream((self.info())["offset"]):
            last = message
        return cast(models.Ending, last)

    def write(self, data: bytes | str, *, close: bool = False) -> None:
        """Writes to the process's input, or types in its terminal. With `close`, that is the last."""
        encoded = b64encode(data.encode() if isinstance(data, str) else data).decode()
        self._api.write_to_process(self._sandbox, self.id, {"data": encoded, "encoding": "base64", "close": close})

    def signal(self, signal: str | int) -> None:
        self._api.signal_process(self._sandbox, self.id, {"signal": signal})

    def resize(self, cols: int, rows: int) -> None:
        self._api.resize_process(self._sandbox, self.id, {"cols": cols, "rows": rows})

    def kill(self) -> models.Process:
        """Kills the process with its children, and forgets it."""
        return self._api.delete_process(self._sandbox, self.id)


class Processes:
    def __init__(self, api: Routes, sandbox: str) -> None:
        self._api, self._sandbox = api, sandbox

    def start(self, command: str | builtins.list[str] | models.ProcessSpec) -> Process:
        """Starts a command that goes on whether or not a client is connected."""
        spec: models.ProcessSpec = command if isinstance(command, dict) else {"command": cast(models.Command, command)}
        return self.attach((self._api.start_process(self._sandbox, spec))["id"])

    def list(self) -> builtins.list[models.Process]:
        return (self._api.list_processes(self._sandbox))["items"]

    def attach(self, id: str) -> Process:
        """A process that was started earlier, by its id."""
        return Process(self._api, self._sandbox, id)
