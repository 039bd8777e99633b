# Written by generate.py. Do not edit.
import builtins
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, cast

from .. import models
from ..errors import DavitError
from ..messages import Message
from ..models import Sandbox
from .jobs import Write, WriteOptions
from .routes import Routes
from .transport import messages, read

Command: TypeAlias = str | list[str] | models.ExecSpec
Verb: TypeAlias = Literal["start", "stop", "restart", "pause", "resume", "archive"]


class LogOptions(TypedDict, total=False):
    encoding: models.Encoding
    follow: bool
    previous: bool
    stream: str
    tail: int | str


def exec_of(command: Command) -> models.ExecSpec:
    return command if isinstance(command, dict) else {"command": cast(models.Command, command)}


class Sandboxes:
    """Where a method takes an `id`, a name will do."""

    def __init__(self, api: Routes) -> None:
        self._api = api

    def get(self, id: str) -> Sandbox:
        return self._api.get_sandbox(id)

    def list(self, *, state: str | None = None, labels: Mapping[str, str] | None = None) -> Generator[Sandbox]:
        """Lists the sandboxes of every page, newest first."""
        label, cursor = [f"{key}={value}" for key, value in (labels or {}).items()], None
        while True:
            page = self._api.list_sandboxes(state=state, label=label, cursor=cursor)
            for sandbox in page["items"]:
                yield sandbox
            if not (cursor := page.get("next_cursor")):
                return

    def create(self, spec: models.CreateSandboxBody, **options: Unpack[WriteOptions]) -> Sandbox:
        write = Write(self._api, options)
        return write.settled(self._api.create_sandbox(spec, **write.how))

    def put(self, id: str, spec: models.PutSandboxBody, **options: Unpack[WriteOptions]) -> Sandbox:
        """Creates or updates a sandbox. The same spec changes nothing: a sandbox that is asleep stays asleep."""
        write = Write(self._api, options)
        return write.settled(cast(Sandbox, self._api.put_sandbox(id, spec, **write.how)))

    def update(self, id: str, changes: models.PatchSandboxBody, **options: Unpack[WriteOptions]) -> Sandbox:
        """Changes only the fields that are named, such as `network`. `None` removes a field."""
        write = Write(self._api, options)
        return write.settled(cast(Sandbox, self._api.patch_sandbox(id, changes, **write.how)))

    def delete(self, id: str, **options: Unpack[WriteOptions]) -> Sandbox:
        write = Write(self._api, options)
        return write.settled(self._api.delete_sandbox(id, **write.how))

    def act(self, id: str, verb: Verb, **options: Unpack[WriteOptions]) -> Sandbox:
        """`start` also wakes a sandbox that is paused or archived, and does nothing to one that is running."""
        write = Write(self._api, options)
        return write.settled(cast(Sandbox, getattr(self._api, f"{verb}_sandbox")(id, **write.how)))

    def fork(
        self, id: str, body: models.ForkSandboxBody | None = None, **options: Unpack[WriteOptions]
    ) -> builtins.list[Sandbox]:
        """Makes running copies of a sandbox, with all its files. The body's other fields change the copies' specs."""
        write = Write(self._api, options)
        forks = self._api.fork_sandbox(id, body, **write.how)
        return [write.settled(fork) for fork in forks["items"]]

    def reset(self, id: str, to: str | None = None, **options: Unpack[WriteOptions]) -> Sandbox:
        """Restarts a sandbox with the bare image, or with `to="earlier"` the filesystem from before its last new image."""
        write = Write(self._api, options)
        return write.settled(self._api.reset_sandbox(id, {"to": to}, **write.how))

    def recover(self, id: str, body: models.Recovery | None = None, **options: Unpack[WriteOptions]) -> Sandbox:
        """Gives up a lost node, and starts the sandbox on another from a snapshot: its newest, unless `body` says."""
        write = Write(self._api, options)
        return write.settled(self._api.recover_sandbox(id, body, **write.how))

    def snapshot(
        self, id: str, body: models.CreateSandboxSnapshotBody | None = None, **options: Unpack[WriteOptions]
    ) -> models.VolumeSnapshot:
        """Stores all of a sandbox's files, for `from_snapshot`."""
        write = Write(self._api, options)
        return write.settled(self._api.create_sandbox_snapshot(id, body, **write.how))

    def exec(self, id: str, command: Command) -> models.Output:
        """A command that fails is no error: read its `exit_code`. The command runs at most once."""
        output = self._api.exec_in_sandbox(id, exec_of(command))
        if problem := output.get("error"):
            raise DavitError.of(problem)
        return output

    def exec_stream(self, id: str, command: Command) -> Generator[Message]:
        """Streams a command's output. Closing the generator kills the command."""
        with closing(messages(self._api.exec_in_sandbox_stream(id, exec_of(command)))) as stream:
            for message in stream:
                yield message

    def logs(self, id: str, **options: Unpack[LogOptions]) -> Generator[Message]:
        """Streams the sandbox's logs. With `follow`, the stream lasts until the container stops."""
        with closing(messages(self._api.get_logs_stream(id, **cast(Any, options)))) as stream:
            for message in stream:
                yield message

    def read_file(self, id: str, path: str) -> bytes:
        return read(self._api.download_file_stream(id, path=path))

    def write_file(self, id: str, path: str, contents: bytes | str, mode: str | None = None) -> models.WrittenFile:
        """`mode` is in octal."""
        content = contents.encode() if isinstance(contents, str) else bytes(contents)
        return self._api.upload_file(id, content, path=path, mode=mode)

    def token(self, id: str, ttl: str | None = None) -> models.Token:
        """Mints a token that opens the URLs of a sandbox that is not `public`."""
        return self._api.mint_token(id, {"ttl": ttl})
