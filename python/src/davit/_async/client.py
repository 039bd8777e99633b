import os
from typing import Self

import httpx

from .flows import AsyncFlows
from .jobs import AsyncJobs
from .routes import AsyncRoutes
from .sandbox import AsyncSandboxHandle
from .sandboxes import AsyncSandboxes


class AsyncDavit:
    """Davit's API. Use it as a context manager, which closes its connections.

    `url` and `key` are by default `DAVIT_URL` and `DAVIT_KEY`. `retries` is how often a request is sent again after a
    network error, a 429 or a 5xx that may pass. `http` is the client to send with, and is closed with this one.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, retries: int = 4, http: httpx.AsyncClient | None = None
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
        self.api = AsyncRoutes(http or httpx.AsyncClient(limits=httpx.Limits(max_connections=None)), url, key, retries)
        self.sandboxes, self.flows, self.jobs = AsyncSandboxes(self.api), AsyncFlows(self.api), AsyncJobs(self.api)

    def sandbox(self, id: str) -> AsyncSandboxHandle:
        """The sandbox with this id or name, to work in."""
        return AsyncSandboxHandle(self.api, id)

    async def aclose(self) -> None:
        await self.api.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
