"""Davit's API. `Davit` and `AsyncDavit` have the same methods, and `models` has the types of what they take and give."""

from . import models
from ._async.client import AsyncDavit
from ._async.processes import AsyncProcess
from ._async.sandbox import AsyncSandboxHandle
from ._async.terminal import AsyncTerminal
from ._sync.client import Davit
from ._sync.processes import Process
from ._sync.sandbox import SandboxHandle
from ._sync.terminal import Terminal
from .errors import DavitError, JobFailed
from .messages import Message, TerminalMessage
from .webhook import Webhook, verify_webhook

__all__ = [
    "AsyncDavit",
    "AsyncProcess",
    "AsyncSandboxHandle",
    "AsyncTerminal",
    "Davit",
    "DavitError",
    "JobFailed",
    "Message",
    "Process",
    "SandboxHandle",
    "Terminal",
    "TerminalMessage",
    "Webhook",
    "models",
    "verify_webhook",
]
