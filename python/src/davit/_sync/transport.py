# Written by generate.py. Do not edit.
import json as jsonlib
import random
import uuid
from collections.abc import Generator, Mapping
from itertools import count
from time import sleep
from typing import Any, cast
from urllib.parse import quote

import httpx
from httpx_sse import EventSource

from ..errors import DavitError, may_pass, stream_cut
from ..messages import Message

USER_AGENT = "davit-client"
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 30
# A stream may be silent for any length of time. Any other answer begins, or is kept open, within a minute.
ANSWER_TIMEOUT = httpx.Timeout(120, connect=10, pool=None)
STREAM_TIMEOUT = httpx.Timeout(None, connect=10)
# A broken stream is given up after this many tries in a row, which take about a minute.
MOST_TRIES = 30

Values = Mapping[str, Any] | None


def given(values: Values) -> dict[str, Any]:
    return {name: value for name, value in (values or {}).items() if value is not None}


def segment(value: str) -> str:
    """An id or a name in a path. These three would lead to another route, however they are escaped."""
    if value in ("", ".", ".."):
        raise ValueError(f"{value!r} is not an id or a name")
    return quote(value, safe="")


def refusal(response: httpx.Response) -> DavitError:
    try:
        if response.headers.get("content-type") == "application/problem+json":
            return DavitError.of(jsonlib.loads(response.read()))
        return DavitError(response.status_code, "http_error", f"something before Davit answered {response.status_code}")
    finally:
        response.close()


def pause_or_raise(error: Exception, tries: int) -> None:
    """Waits before a broken stream is taken up again, unless that is of no use."""
    if not may_pass(error) or tries >= MOST_TRIES:
        raise error
    sleep(min(0.1 * 2**tries, 2))


def events(response: httpx.Response) -> Generator[tuple[str, Any]]:
    """Yields each event's name and data, up to `end`. Closing the generator closes the connection."""
    try:
        for event in EventSource(response).iter_sse():
            if event.event == "error":
                raise DavitError.of(event.json())
            if event.data:
                yield event.event, event.json()
            if event.event == "end":
                return
        raise stream_cut("it has no end")
    except httpx.TransportError as error:
        raise stream_cut(error) from error
    finally:
        response.close()


def messages(response: httpx.Response) -> Generator[Message]:
    try:
        for name, data in events(response):
            yield cast(Message, {"type": name, **data})
    finally:
        response.close()


class Transport:
    """Every write has an `Idempotency-Key`, which is what makes it safe to send again."""

    def __init__(self, http: httpx.Client, url: str, key: str, retries: int) -> None:
        self.http, self._url, self._key, self._retries = http, url.rstrip("/"), key, retries

    def open(
        self,
        method: str,
        route: str,
        *,
        path: Values = None,
        query: Values = None,
        header: Values = None,
        json: object = None,
        content: bytes | None = None,
        accept: str = "application/json",
    ) -> httpx.Response:
        """A successful response, whose body is still to be read. The caller closes it."""
        url = self._url + route.format_map({name: segment(value) for name, value in given(path).items()})
        headers = httpx.Headers({"authorization": f"Bearer {self._key}", "user-agent": USER_AGENT, "accept": accept})
        headers.update(given(header))
        if method != "GET":
            headers.setdefault("idempotency-key", str(uuid.uuid4()))
        timeout = ANSWER_TIMEOUT if accept == "application/json" else STREAM_TIMEOUT
        request = self.http.build_request(
            method, url, params=given(query), headers=headers, json=json, content=content, timeout=timeout
        )
        for attempt in count():
            pause = min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE) * random.uniform(0.5, 1)
            try:
                response = self.http.send(request, stream=True)
            except httpx.TransportError:
                if attempt >= self._retries:
                    raise
            else:
                if response.is_success:
                    break
                error, advised = refusal(response), response.headers.get("retry-after", "")
                pause = max(pause, int(advised) if advised.isdigit() else 0)
                # Davit's own 502 is about a command that may have begun, and a repeat would only hide why it failed.
                is_final = not may_pass(error) or error.status == 502 and error.code != "http_error"
                if is_final or attempt >= self._retries or pause > LONGEST_PAUSE:
                    raise error
            sleep(pause)
        return response

    def send(self, method: str, route: str, **request: Any) -> Any:
        """The JSON of a successful answer, or `None` if it has no body. It takes what `open` takes."""
        body = read(self.open(method, route, **request))
        return jsonlib.loads(body) if body else None


def read(response: httpx.Response) -> bytes:
    try:
        return response.read()
    except httpx.TransportError as error:
        raise stream_cut(error) from error
    finally:
        response.close()
