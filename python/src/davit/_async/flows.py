from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Unpack, cast

from ..messages import Message
from ..models import CreateFlowBody, Flow
from .jobs import AsyncWrite, WriteOptions
from .routes import AsyncRoutes
from .sandboxes import LogOptions
from .transport import messages


class AsyncFlows:
    def __init__(self, api: AsyncRoutes) -> None:
        self._api = api

    async def get(self, id: str) -> Flow:
        return await self._api.get_flow(id)

    async def run(self, spec: CreateFlowBody, **options: Unpack[WriteOptions]) -> Flow:
        """Runs a flow and waits until it has ended. Returns the flow with its steps' results."""
        write = AsyncWrite(self._api, options)
        return await write.settled(await self._api.create_flow(spec, **write.how))

    async def stop(self, id: str, **options: Unpack[WriteOptions]) -> Flow:
        write = AsyncWrite(self._api, options)
        return await write.settled(await self._api.stop_flow(id, **write.how))

    async def logs(self, id: str, step: str, **options: Unpack[LogOptions]) -> AsyncGenerator[Message]:
        response = await self._api.get_flow_logs_stream(id, step=step, **cast(Any, options))
        async with aclosing(messages(response)) as stream:
            async for message in stream:
                yield message
