from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from json import loads
from typing import Any, Self, TypedDict, Unpack, cast

import httpx

from ..errors import DavitError, stream_cut
from ..models import FileEvent, FileInfo, Matches, NewConnection, WrittenFile
from .routes import AsyncRoutes
from .sandboxes import AsyncSandboxes
from .transport import STREAM_TIMEOUT, USER_AGENT, events, given, read, refusal

# A token is needed only to begin a transfer or a terminal. None is kept, since a name can pass to a new sandbox.
FOR_ONE_USE: NewConnection = {"ttl": "1m"}


class SearchOptions(TypedDict, total=False):
    name: str
    content: str
    regex: bool
    exclude: list[str]
    limit: int


class AsyncWatch:
    """The changes in a folder. Use it as a context manager, which ends the watch, and iterate over it."""

    def __init__(self, response: httpx.Response) -> None:
        self._response, self._events, self._is_closed = response, events(response), False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # Another task or thread may be reading the events, and a generator that is running cannot be closed.
        self._is_closed = True
        await self._response.aclose()

    async def __aiter__(self) -> AsyncGenerator[FileEvent]:
        try:
            async for name, data in self._events:
                if name == "change":
                    yield data
        except DavitError:
            if not self._is_closed:
                raise


class AsyncFiles:
    """A sandbox's files. Paths are absolute, and a `mode` is in octal."""

    def __init__(self, api: AsyncRoutes, id: str) -> None:
        self._api, self._id = api, id

    async def read(self, path: str) -> bytes:
        """Reads a file of up to 100 MiB."""
        return await AsyncSandboxes(self._api).read_file(self._id, path)

    async def write(self, path: str, contents: bytes | str, mode: str | None = None) -> WrittenFile:
        """Writes a file of up to 100 MiB."""
        return await AsyncSandboxes(self._api).write_file(self._id, path, contents, mode)

    async def _transfer(
        self, method: str, content: bytes | AsyncIterable[bytes] | None, **query: Any
    ) -> httpx.Response:
        connection, http = await self._api.connect(self._id, FOR_ONE_USE), self._api.http
        url, headers = (
            f"{connection['url']}/files",
            {"authorization": f"Bearer {connection['token']}", "user-agent": USER_AGENT},
        )
        content = bytes(content) if isinstance(content, bytearray | memoryview) else content
        request = http.build_request(
            method, url, params=given(query), headers=headers, content=content, timeout=STREAM_TIMEOUT
        )
        response = await http.send(request, stream=True)
        if not response.is_success:
            raise await refusal(response)
        return response

    async def download(self, path: str, *, tar: bool | None = None) -> AsyncGenerator[bytes]:
        """Streams a file of any size out, through the gateway. With `tar`, the bytes are an archive of a folder."""
        async with aclosing(await self._transfer("GET", None, path=path, tar=tar)) as response:
            try:
                async for piece in response.aiter_bytes():
                    yield piece
            except httpx.TransportError as error:
                raise stream_cut(error) from error

    async def upload(
        self, path: str, contents: bytes | AsyncIterable[bytes], *, mode: str | None = None, tar: bool | None = None
    ) -> WrittenFile:
        """Streams a file of any size in, through the gateway. It is sent only once."""
        return cast(
            WrittenFile, loads(await read(await self._transfer("PUT", contents, path=path, mode=mode, tar=tar)))
        )

    async def list(self, path: str) -> AsyncGenerator[FileInfo]:
        """Lists a folder, through all its pages."""
        cursor = None
        while True:
            page = await self._api.list_folder(self._id, path=path, cursor=cursor)
            for item in page["items"]:
                yield item
            if not (cursor := page.get("next_cursor")):
                return

    async def stat(self, path: str) -> FileInfo:
        return await self._api.stat_file(self._id, path=path)

    async def search(self, path: str, **options: Unpack[SearchOptions]) -> Matches:
        return await self._api.search_files(self._id, path=path, **options)

    async def watch(self, path: str, *, recursive: bool = False) -> AsyncWatch:
        """Returns once the watch is in place."""
        return AsyncWatch(await self._api.watch_folder_stream(self._id, path=path, recursive=recursive))

    async def mkdir(self, path: str, mode: str | None = None) -> FileInfo:
        return await self._api.make_folder(self._id, {"path": path, "mode": mode})

    async def move(self, source: str, to: str, *, overwrite: bool = False) -> FileInfo:
        return await self._api.move_file(self._id, {"from": source, "to": to, "overwrite": overwrite})

    async def remove(self, path: str, *, recursive: bool = False) -> FileInfo:
        return await self._api.remove_file(self._id, {"path": path, "recursive": recursive})
