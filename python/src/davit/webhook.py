from collections.abc import Mapping
from typing import TypedDict

from standardwebhooks import Webhook as Verifier

from .models import Event


class Webhook(TypedDict):
    """`id` is the delivery's, and is the same each time that the delivery is repeated."""

    id: str
    type: str
    timestamp: str
    data: Event


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secret: str) -> Webhook:
    """Raises unless the request was signed with `secret` in the last five minutes."""
    lowered = {name.lower(): value for name, value in headers.items()}
    sent = Verifier(secret).verify(body, lowered)
    return Webhook(id=lowered["webhook-id"], type=sent["type"], timestamp=sent["timestamp"], data=sent["data"])
