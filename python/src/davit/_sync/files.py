# Written by generate.py. Do not edit.
from collections.abc import Generator, Iterable
from contextlib import closing
from json import loads
from typing import Any, Self, TypedDict, Unpack, cast

import httpx

from ..errors import DavitError, stream_cut
from ..models import FileEvent, FileInfo, Matches, NewConnection, WrittenFile
from .routes import Routes
from .sandboxes import Sandboxes
from .transport import STREAM_TIMEOUT, USER_AGENT, events, given, read, refusal

# A token is needed only to begin a transfer or a terminal. None is kept, since a name can pass to a new sandbox.
FOR_ONE_USE: NewConnection = {"ttl": "1m"}


class SearchOptions(TypedDict, total=False):
    name: str
    content: str
    regex: bool
    exclude: list[str]
    limit: int


class Watch:
    """The changes in a folder. Use it as a context manager, which ends the watch, and iterate over it."""

    def __init__(self, response: httpx.Response) -> None:
        self._response, self._events, self._is_closed = response, events(response), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Another task or thread may be reading the events, and a generator that is running cannot be closed.
        self._is_closed = True
        self._response.close()

    def __iter__(self) -> Generator[FileEvent]:
        try:
            for name, data in self._events:
                if name == "change":
                    yield data
        except DavitError:
            if not self._is_closed:
                raise


class Files:
    """A sandbox's files. Paths are absolute, and a `mode` is in octal."""

    def __init__(self, api: Routes, id: str) -> None:
        self._api, self._id = api, id

    def read(self, path: str) -> bytes:
        """Reads a file of up to 100 MiB."""
        return Sandboxes(self._api).read_file(self._id, path)

    def write(self, path: str, contents: bytes | str, mode: str | None = None) -> WrittenFile:
        """Writes a file of up to 100 MiB."""
        return Sandboxes(self._api).write_file(self._id, path, contents, mode)

    def _transfer(self, method: str, content: bytes | Iterable[bytes] | None, **query: Any) -> httpx.Response:
        connection, http = self._api.connect(self._id, FOR_ONE_USE), self._api.http
        url, headers = (
            f"{connection['url']}/files",
            {"authorization": f"Bearer {connection['token']}", "user-agent": USER_AGENT},
        )
        content = bytes(content) if isinstance(content, bytearray | memoryview) else content
        request = http.build_request(
            method, url, params=given(query), headers=headers, content=content, timeout=STREAM_TIMEOUT
        )
        response = http.send(request, stream=True)
        if not response.is_success:
            raise refusal(response)
        return response

    def download(self, path: str, *, tar: bool | None = None) -> Generator[bytes]:
        """Streams a file of any size out, through the gateway. With `tar`, the bytes are an archive of a folder."""
        with closing(self._transfer("GET", None, path=path, tar=tar)) as response:
            try:
                for piece in response.iter_bytes():
                    yield piece
            except httpx.TransportError as error:
                raise stream_cut(error) from error

    def upload(
        self, path: str, contents: bytes | Iterable[bytes], *, mode: str | None = None, tar: bool | None = None
    ) -> WrittenFile:
        """Streams a file of any size in, through the gateway. It is sent only once."""
        return cast(WrittenFile, loads(read(self._transfer("PUT", contents, path=path, mode=mode, tar=tar))))

    def list(self, path: str) -> Generator[FileInfo]:
        """Lists a folder, through all its pages."""
        cursor = None
        while True:
            page = self._api.list_folder(self._id, path=path, cursor=cursor)
            for item in page["items"]:
                yield item
            if not (cursor := page.get("next_cursor")):
                return

    def stat(self, path: str) -> FileInfo:
        return self._api.stat_file(self._id, path=path)

    def search(self, path: str, **options: Unpack[SearchOptions]) -> Matches:
        return self._api.search_files(self._id, path=path, **options)

    def watch(self, path: str, *, recursive: bool = False) -> Watch:
        """Returns once the watch is in place."""
        return Watch(self._api.watch_folder_stream(self._id, path=path, recursive=recursive))

    def mkdir(self, path: str, mode: str | None = None) -> FileInfo:
        return self._api.make_folder(self._id, {"path": path, "mode": mode})

    def move(self, source: str, to: str, *, overwrite: bool = False) -> FileInfo:
        return self._api.move_file(self._id, {"from": source, "to": to, "overwrite": overwrite})

    def remove(self, path: str, *, recursive: bool = False) -> FileInfo:
        return self._api.remove_file(self._id, {"path": path, "recursive": recursive})
