# Written by generate.py. Do not edit.
import math
from time import monotonic
from typing import Any, TypedDict, TypeVar, cast

from ..errors import JobFailed
from ..models import Job
from .routes import Routes

# How long the API holds each waiting request, in seconds: short enough for proxies on the way to keep it open.
HOLD = 25

Resource = TypeVar("Resource")


class WriteOptions(TypedDict, total=False):
    wait: bool
    """With `False`, the call returns once the request is stored. By default it waits for its job, and raises if that fails."""
    timeout: float
    """How long to wait for the job, in seconds. Then `TimeoutError` is raised, and the job goes on."""
    idempotency_key: str
    """Give a key that you keep, to make a call safe to repeat after your own process has restarted."""


def is_unfinished(job: Job) -> bool:
    return job["state"] in ("queued", "running")


def hold(seconds: float) -> str:
    return f"{math.ceil(max(0, min(HOLD, seconds)))}s"


class Write:
    """One write, and the wait for its job. `how` has the route's arguments for that."""

    def __init__(self, api: Routes, options: WriteOptions) -> None:
        self._api, self._waits, timeout = api, options.get("wait", True), options.get("timeout", math.inf)
        self._deadline = monotonic() + timeout
        self.how: dict[str, Any] = {
            "wait": hold(timeout) if self._waits else None,
            "idempotency_key": options.get("idempotency_key"),
        }

    def settled(self, written: Resource) -> Resource:
        """The resource as its job has left it."""
        resource = cast(dict[str, Any], written)
        job = resource.get("job")
        if not self._waits or not job:
            return written
        ended = Jobs(self._api).wait(job["id"], self._deadline - monotonic()) if is_unfinished(job) else job
        if ended["state"] != "succeeded":
            raise JobFailed(ended)
        if ended is job:
            return written
        plural = "sandboxes" if resource["kind"] == "sandbox" else f"{resource['kind']}s"
        latest = self._api.send("GET", f"/v1/{plural}/{{id}}", path={"id": resource["id"]})
        return cast(Resource, {**latest, "job": ended})


class Jobs:
    def __init__(self, api: Routes) -> None:
        self._api = api

    def wait(self, id: str, timeout: float = math.inf) -> Job:
        """Waits until the job has ended, whether or not it succeeded."""
        deadline = monotonic() + timeout
        while is_unfinished(job := self._api.get_job(id, wait=hold(deadline - monotonic()))):
            if monotonic() >= deadline:
                raise TimeoutError(f"job {id} is still {job['state']}")
        return job

    def cancel(self, id: str) -> Job:
        return self._api.cancel_job(id)

    def retry(self, id: str) -> Job:
        return self._api.retry_job(id)
