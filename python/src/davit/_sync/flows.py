# Written by generate.py. Do not edit.
from collections.abc import Generator
from contextlib import closing
from typing import Any, Unpack, cast

from ..messages import Message
from ..models import CreateFlowBody, Flow
from .jobs import Write, WriteOptions
from .routes import Routes
from .sandboxes import LogOptions
from .transport import messages


class Flows:
    def __init__(self, api: Routes) -> None:
        self._api = api

    def get(self, id: str) -> Flow:
        return self._api.get_flow(id)

    def run(self, spec: CreateFlowBody, **options: Unpack[WriteOptions]) -> Flow:
        """Runs a flow and waits until it has ended. Returns the flow with its steps' results."""
        write = Write(self._api, options)
        return write.settled(self._api.create_flow(spec, **write.how))

    def stop(self, id: str, **options: Unpack[WriteOptions]) -> Flow:
        write = Write(self._api, options)
        return write.settled(self._api.stop_flow(id, **write.how))

    def logs(self, id: str, step: str, **options: Unpack[LogOptions]) -> Generator[Message]:
        response = self._api.get_flow_logs_stream(id, step=step, **cast(Any, options))
        with closing(messages(response)) as stream:
            for message in stream:
                yield message
