# Written by generate.py. Do not edit.
from collections.abc import Generator

from ..messages import Message
from ..models import Connection, Listener, Output
from .files import Files
from .processes import Processes
from .routes import Routes
from .sandboxes import Command, Sandboxes, exec_of
from .terminal import Terminal


class Session:
    """A named session, which keeps its working folder and variables from one command to the next."""

    def __init__(self, api: Routes, sandbox: str, name: str) -> None:
        self._api, self._sandbox, self._name = api, sandbox, name

    def exec(self, command: Command) -> Output:
        return Sandboxes(self._api).exec(self._sandbox, {**exec_of(command), "session": self._name})

    def exec_stream(self, command: Command) -> Generator[Message]:
        return Sandboxes(self._api).exec_stream(self._sandbox, {**exec_of(command), "session": self._name})

    def delete(self) -> None:
        self._api.end_session(self._sandbox, self._name)


class SandboxHandle:
    """One sandbox, to work in. Making this object sends no request."""

    def __init__(self, api: Routes, id: str) -> None:
        self._api, self._sandboxes, self.id = api, Sandboxes(api), id
        self.processes, self.files = Processes(api, id), Files(api, id)

    def exec(self, command: Command) -> Output:
        return self._sandboxes.exec(self.id, command)

    def exec_stream(self, command: Command) -> Generator[Message]:
        return self._sandboxes.exec_stream(self.id, command)

    def session(self, name: str) -> Session:
        return Session(self._api, self.id, name)

    def ports(self) -> list[Listener]:
        """The ports that something in the sandbox is listening on."""
        return (self._api.list_ports(self.id))["items"]

    def url(self, port: int, ttl: str | None = None) -> str:
        """A link to any port, with a new token in it."""
        port_url = (self._sandboxes.get(self.id)).get("port_url")
        if not port_url:
            raise ValueError("sandboxes have no URLs, since the API has no DAVIT_DOMAIN")
        token = (self._sandboxes.token(self.id, ttl)).get("token")
        return f"{port_url.replace('{port}', str(port))}/?davit_token={token}"

    def connect(self, ttl: str | None = None) -> Connection:
        """The gateway's URL for this sandbox, and a new token for it."""
        return self._api.connect(self.id, {"ttl": ttl})

    def terminal(self, cols: int = 80, rows: int = 24, *, process: str | None = None, offset: int = 0) -> Terminal:
        """A terminal through the gateway: a new shell, or a `process` that is already running."""
        processes = self.processes
        attached = processes.attach(process) if process else processes.start({"tty": {"cols": cols, "rows": rows}})
        return Terminal(self._api, self.id, attached, offset)
