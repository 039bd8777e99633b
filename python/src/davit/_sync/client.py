# Written by generate.py. Do not edit.
import os
from typing import Self

import httpx

from .flows import Flows
from .jobs import Jobs
from .routes import Routes
from .sandbox import SandboxHandle
from .sandboxes import Sandboxes


class Davit:
    """Davit's API. Use it as a context manager, which closes its connections.

    `url` and `key` are by default `DAVIT_URL` and `DAVIT_KEY`. `retries` is how often a request is sent again after a
    network error, a 429 or a 5xx that may pass. `http` is the client to send with, and is closed with this one.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, retries: int = 4, http: httpx.Client | None = None
    ) -> None:
        url, key = url or os.environ.get("DAVIT_URL"), key or os.environ.get("DAVIT_KEY")
        if not url or not key:
            raise ValueError("Davit needs a `url` and a `key`, or DAVIT_URL and DAVIT_KEY")
        # httpx would quote a key that cannot be sent, in an error that may be logged.
        url, key = url.strip(), key.strip()
        if not (key and key.isascii() and key.isprintable()):
            raise ValueError("`key` must be one line of ASCII")
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("`url` must begin with http:// or https://")
        # Each open stream holds a connection, so their number has no limit here.
        self.api = Routes(http or httpx.Client(limits=httpx.Limits(max_connections=None)), url, key, retries)
        self.sandboxes, self.flows, self.jobs = Sandboxes(self.api), Flows(self.api), Jobs(self.api)

    def sandbox(self, id: str) -> SandboxHandle:
        """The sandbox with this id or name, to work in."""
        return SandboxHandle(self.api, id)

    def close(self) -> None:
        self.api.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
