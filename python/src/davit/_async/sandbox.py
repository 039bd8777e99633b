from collections.abc import AsyncGenerator

from ..messages import Message
from ..models import Connection, Listener, Output
from .files import AsyncFiles
from .processes import AsyncProcesses
from .routes import AsyncRoutes
from .sandboxes import AsyncSandboxes, Command, exec_of
from .terminal import AsyncTerminal


class AsyncSession:
    """A named session, which keeps its working folder and variables from one command to the next."""

    def __init__(self, api: AsyncRoutes, sandbox: str, name: str) -> None:
        self._api, self._sandbox, self._name = api, sandbox, name

    async def exec(self, command: Command) -> Output:
        return await AsyncSandboxes(self._api).exec(self._sandbox, {**exec_of(command), "session": self._name})

    def exec_stream(self, command: Command) -> AsyncGenerator[Message]:
        return AsyncSandboxes(self._api).exec_stream(self._sandbox, {**exec_of(command), "session": self._name})

    async def delete(self) -> None:
        await self._api.end_session(self._sandbox, self._name)


class AsyncSandboxHandle:
    """One sandbox, to work in. Making this object sends no request."""

    def __init__(self, api: AsyncRoutes, id: str) -> None:
        self._api, self._sandboxes, self.id = api, AsyncSandboxes(api), id
        self.processes, self.files = AsyncProcesses(api, id), AsyncFiles(api, id)

    async def exec(self, command: Command) -> Output:
        return await self._sandboxes.exec(self.id, command)

    def exec_stream(self, command: Command) -> AsyncGenerator[Message]:
        return self._sandboxes.exec_stream(self.id, command)

    def session(self, name: str) -> AsyncSession:
        return AsyncSession(self._api, self.id, name)

    async def ports(self) -> list[Listener]:
        """The ports that something in the sandbox is listening on."""
        return (await self._api.list_ports(self.id))["items"]

    async def url(self, port: int, ttl: str | None = None) -> str:
        """A link to any port, with a new token in it."""
        port_url = (await self._sandboxes.get(self.id)).get("port_url")
        if not port_url:
            raise ValueError("sandboxes have no URLs, since the API has no DAVIT_DOMAIN")
        token = (await self._sandboxes.token(self.id, ttl)).get("token")
        return f"{port_url.replace('{port}', str(port))}/?davit_token={token}"

    async def connect(self, ttl: str | None = None) -> Connection:
        """The gateway's URL for this sandbox, and a new token for it."""
        return await self._api.connect(self.id, {"ttl": ttl})

    async def terminal(
        self, cols: int = 80, rows: int = 24, *, process: str | None = None, offset: int = 0
    ) -> AsyncTerminal:
        """A terminal through the gateway: a new shell, or a `process` that is already running."""
        processes = self.processes
        attached = (
            processes.attach(process) if process else await processes.start({"tty": {"cols": cols, "rows": rows}})
        )
        return AsyncTerminal(self._api, self.id, attached, offset)
