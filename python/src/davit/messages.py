"""What streams yield. The last message of each is `end`."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from .models import Ending


class Printed(TypedDict):
    """For a process, `offset` is where its output goes on."""

    type: Literal["stdout", "stderr"]
    data: str
    offset: NotRequired[int]


class Shown(TypedDict):
    type: Literal["output"]
    data: bytes


class Gap(TypedDict):
    """Output is missing before `offset`."""

    type: Literal["gap"]
    offset: NotRequired[int]


class End(Ending):
    type: Literal["end"]


Message: TypeAlias = Printed | Gap | End
TerminalMessage: TypeAlias = Shown | Gap | End
