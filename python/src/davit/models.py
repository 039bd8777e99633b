# Written by generate.py. Do not edit.

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Action: TypeAlias = str
"""
What a job was asked to do. Today: create, update, stop, start, restart, pause, resume, delete, cordon, uncordon, drain, suspend, scale, rollback, rollout, archive, recover, reset. Later releases may add more.
"""


Alias: TypeAlias = str | int
"""
Up to 63 letters, digits and `._-`, the first a letter or digit.
"""


Arch: TypeAlias = str
"""
A processor architecture: `amd64` or `arm64`.
"""


Bucket: TypeAlias = Literal["hour", "day"]
"""
The period that usage is summed over, in UTC.
"""


Capability: TypeAlias = str
"""
Something that not every node can do. Today: cpu_max, disk, disk_quota, egress, exec, files, filesystem, gvisor, images, inputs, networks, pause, snapshots, volumes. Later releases may add more.
"""


Certificates: TypeAlias = str
"""
One or more certificates, in PEM.
"""


Change: TypeAlias = Literal["created", "updated", "unchanged"]


CheckStatus: TypeAlias = Literal["passing", "failing"]


CloudName: TypeAlias = str | float
"""
Its name at Hetzner.
"""


Consistency: TypeAlias = Literal["stopped", "frozen", "live"]


ContainerPath: TypeAlias = str
"""
An absolute path in the container, with no `..` in it.
"""


class Cost(TypedDict):
    currency: str
    per_hour: float
    """
    The hourly cost of the fleet's servers and their IPv4 addresses at Hetzner's prices, before VAT.
    """


Count: TypeAlias = int
"""
A whole number, in quotes or not.
"""


Cpu: TypeAlias = str | float
"""
Cores (`0.5`), millicores (`500m`), or MHz at 1000 a core (`1500MHz`).
"""


class CpuRange(TypedDict):
    max: NotRequired[Cpu | None]
    min: NotRequired[Cpu | None]


class CpuRule(TypedDict):
    ceiling: NotRequired[Cpu | None]
    default: NotRequired[Cpu | None]


CpuType: TypeAlias = str
"""
Whether a server's cores are `shared` with other customers, or `dedicated`.
"""


Crontab: TypeAlias = str
"""
Five fields as in crontab (0 is Sunday), or `@hourly`, `@daily` and the like.
"""


Destination: TypeAlias = str
"""
A host such as `api.github.com`, the names under one such as `*.pypi.org`, an IPv4 address, or a range such as `203.0.113.0/24`.
"""


Difference = TypedDict(
    "Difference",
    {
        "from": Any,
        "path": str,
        "to": Any,
    },
)


class Disk(TypedDict):
    free: int
    """
    The free space, in MiB.
    """
    total: NotRequired[int]
    used_percent: int


class DnsRecord(TypedDict):
    name: str
    type: str
    value: str


Egress: TypeAlias = Literal["allow", "deny"]


Encoding: TypeAlias = Literal["utf8", "base64"]
"""
How bytes are written in JSON.
"""


class Ending(TypedDict):
    exit_code: NotRequired[int | None]
    """
    The command's exit code; 124 if it timed out. Logs have none, nor has a process that is still running.
    """
    gap: NotRequired[bool]
    """
    Whether some output may be missing, since only the newest is kept. An exec has no gaps.
    """
    hint: NotRequired[str | None]
    """
    For people: why an exec failed, and the field of the spec that would help, where Davit can tell.
    """
    oom_killed: NotRequired[bool]
    """
    Whether the command was killed because its container ran out of memory.
    """
    timed_out: NotRequired[bool]
    """
    Whether the command or stream was still going at its time limit, and was ended.
    """
    truncated: NotRequired[bool]
    """
    Whether there was more than 1 MiB of stdout or of stderr. An exec keeps the start, and logs keep the end.
    """


EventPattern: TypeAlias = str
"""
An event's type, such as `sandbox.failed`; or `sandbox.*`, or `*`.
"""


ExitCause: TypeAlias = str
"""
Why a container ended without being asked to. Today: exited, oom_killed, node_restarted, disk_full, node_disk_full. Later releases may add more.
"""


class FieldError(TypedDict):
    message: str
    path: str
    """
    The field's path, such as `resources.memory` or `ports[0]`; empty for the input as a whole.
    """


FileEventKind: TypeAlias = Literal["created", "modified", "removed", "overflow"]


FileKind: TypeAlias = Literal["file", "directory", "symlink", "other"]


FileMove = TypedDict(
    "FileMove",
    {
        "from": ContainerPath,
        "overwrite": NotRequired[bool | None],
        "to": ContainerPath,
    },
)


class FileRemoval(TypedDict):
    path: ContainerPath
    recursive: NotRequired[bool | None]
    """
    With `true`, a folder is removed with all that is in it.
    """


Filesystem: TypeAlias = Literal["keep", "discard"]


class Firewall(TypedDict):
    active: bool
    error: NotRequired[str | None]
    """
    Why the firewall is not active.
    """


FleetAction: TypeAlias = str
"""
What a pass over a fleet came to. Today: noop, scale_up, scale_down, scale_up_skipped, scale_up_failed, drain_failed. Later releases may add more.
"""


class FleetNodes(TypedDict):
    max: int
    """
    The most servers that the fleet may have at once, in any state. Required.
    """
    min: NotRequired[int]
    """
    How many nodes are kept even when idle; 0 by default.
    """
    slots: NotRequired[int | None]
    """
    How many workloads may run on each node; 100 by default.
    """
    standby: NotRequired[int]
    """
    Empty nodes to keep ready; 0 by default.
    """


HeaderName: TypeAlias = str
"""
A header's name, such as `Authorization`.
"""


class Health(TypedDict):
    status: str


Host: TypeAlias = str
"""
A host name, such as `www.example.com`.
"""


HostAndPort: TypeAlias = str
"""
A host, with a port if it has one.
"""


HostKey: TypeAlias = str
"""
A public key (`ssh-ed25519 AAAA…`) or its fingerprint (`SHA256:…`).
"""


Id: TypeAlias = str
"""
A never-reused id. Names cannot hold `_`, so an id is never mistaken for a name.
"""


IdleAction: TypeAlias = Literal["pause", "stop", "archive", "delete"]


Image: TypeAlias = str
"""
An image reference, such as `nginx:1.27` or `ghcr.io/acme/app@sha256:…`.
"""


class InputSpec(TypedDict):
    close: NotRequired[bool | None]
    """
    Closes the input after `data`. In a terminal, it types Ctrl-D.
    """
    data: NotRequired[str | None]
    """
    What to write to the process's standard input, or to type in its terminal.
    """
    encoding: NotRequired[Encoding | None]


Isolation: TypeAlias = Literal["container", "gvisor"]


class JobName(TypedDict):
    action: Action
    id: Id


class Joined(TypedDict):
    name: str
    """
    The node that the token was for.
    """


Kind: TypeAlias = str
"""
What a record describes. Today: sandbox, service, replica, flow, template, rollout, build, volume, snapshot, project, key, node, fleet, secret, webhook, schedule, domain, certificate, job, delivery, task. Later releases may add more.
"""


class Listener(TypedDict):
    address: str
    """
    The address that the port is bound to, such as `127.0.0.1` or `0.0.0.0`.
    """
    port: int
    url: NotRequired[str | None]
    """
    For a sandbox: the port's URL on the gateway.
    """


Login: TypeAlias = str
"""
A user on the node who may use Docker's socket.
"""


class Match(TypedDict):
    line: NotRequired[int | None]
    """
    In a search by content, the line's number, from 1.
    """
    lossy: NotRequired[bool]
    """
    Whether the path is not UTF-8, so that some of its bytes are shown as U+FFFD.
    """
    path: str
    text: NotRequired[str | None]
    """
    In a search by content, up to 1 KiB of the line, from just before the match.
    """
    type: FileKind


class Matches(TypedDict):
    items: list[Match]
    truncated: bool
    """
    Whether there may be more: the search reached its `limit`, ran for 30 s, or could not read all of some file.
    """


Memory: TypeAlias = str | float
"""
A size such as `512Mi` or `2GB`. Units are binary, and a bare number is MiB.
"""


class MemoryRange(TypedDict):
    max: NotRequired[Memory | None]
    min: NotRequired[Memory | None]


Method: TypeAlias = str
"""
An HTTP method, such as `HEAD`.
"""


Name: TypeAlias = str
"""
Up to 63 lower-case letters, digits and hyphens, with no hyphen at either end.
"""


NomadAddress: TypeAlias = str
"""
The URL of Nomad's API, such as `https://nomad.internal:4646`.
"""


NomadName: TypeAlias = str
"""
A name in Nomad.
"""


Overlap: TypeAlias = Literal["skip", "allow", "replace"]
"""
What happens when a run is due while the one before is still going.
"""


class PageListener(TypedDict):
    items: list[Listener]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


Phase: TypeAlias = str
"""
The step that a job is at. Today: place, pull, inputs, volume, before_start, create, start, health, files, on_claim, pause, resume, requires, route, run, snapshot, rollout, stop, remove, connect, boot, provision. Later releases may add more.
"""


class Piece(TypedDict):
    data: str
    offset: NotRequired[int | None]
    """
    For a process: the `offset` at which its output goes on after this piece.
    """


class PlannedDeploy(TypedDict):
    changed_secrets: NotRequired[list[str]]
    """
    The secrets that have changed, where they are the only reason for the deploy.
    """
    revision: int


class Pool(TypedDict):
    ready: int
    """
    Members that can be claimed now.
    """
    starting: int
    """
    Members that are starting, or waiting for capacity.
    """
    target: int
    """
    How many members recent demand calls for.
    """


PortNumber: TypeAlias = int


class Position(TypedDict):
    offset: int
    """
    How many bytes of stdout and stderr together come before it.
    """


class Problem(TypedDict):
    code: str
    """
    A stable error code, for programs. Later releases may add codes.
    """
    detail: str
    errors: NotRequired[list[FieldError]]
    """
    For bad input, each field at fault.
    """
    status: int
    title: str
    type: str
    """
    Always `about:blank`; branch on `code`.
    """


ProcessState: TypeAlias = Literal["running", "exited"]


Protocol: TypeAlias = Literal["http", "http2", "tcp"]


Public: TypeAlias = bool | str
"""
`true` for the declared ports, `all` for any port, or `false`.
"""


class Quantities(TypedDict):
    cpu: float
    """
    CPU, in cores.
    """
    disk: NotRequired[int]
    """
    Disk space for volumes, in MiB.
    """
    memory: int
    """
    Memory, in MiB.
    """
    slots: int


class Queue(TypedDict):
    depth: int
    """
    Resources that are due and not yet claimed.
    """
    leased: int
    """
    Resources and tasks in a sidecar's hands.
    """
    oldest_wait_seconds: float


class Quota(TypedDict):
    cpu: NotRequired[Cpu | None]
    disk: NotRequired[Memory | None]
    memory: NotRequired[Memory | None]
    sandboxes: NotRequired[int | None]
    """
    How many sandboxes the project may have, in any state but `deleted`.
    """
    stored: NotRequired[Memory | None]


Reference: TypeAlias = str
"""
An id, or a snapshot's name.
"""


class ReplicaTask(TypedDict):
    replica: int
    """
    The replica's index.
    """
    revision: int
    task: str


Requirement: TypeAlias = str
"""
A service's name, or `NAME:PORT` for a port other than its first.
"""


class ResetRequest(TypedDict):
    to: NotRequired[Reference | None]


class ResourceName(TypedDict):
    id: Id
    kind: Kind
    name: str


class Resources(TypedDict):
    cpu: NotRequired[Cpu | None]
    cpu_max: NotRequired[Cpu | None]
    disk: NotRequired[Memory | None]
    memory: NotRequired[Memory | None]
    memory_max: NotRequired[Memory | None]


Restart: TypeAlias = Literal["never", "on_failure", "always"]
"""
What happens when a container that has been ready exits.
"""


Role: TypeAlias = Literal["init", "helper", "main"]
"""
`init` tasks run to their end, in order. Then each `helper` starts, and last the `main` one.
"""


class Rollback(TypedDict):
    revision: NotRequired[int | None]
    """
    The revision to deploy again. By default it is the revision that was live before the present one; or the live
    revision, if the newest is not live.
    """


class RolloutPlan(TypedDict):
    dry_run: bool
    is_partial: bool
    """
    Whether there are more sandboxes than were looked at, which is at most 1,000.
    """
    restarts: int
    """
    How many of them have processes that would be ended, and started again.
    """
    revision: int
    total: int
    """
    How many sandboxes would be updated.
    """


class RolloutProgress(TypedDict):
    deferred: NotRequired[int]
    """
    Sandboxes that were not running, and that update when they next run.
    """
    failed: NotRequired[int]
    """
    Sandboxes whose update failed, and that have their old revision again.
    """
    skipped: NotRequired[int]
    """
    Sandboxes that were deleted or changed during the rollout.
    """
    total: NotRequired[int]
    """
    Sandboxes that the rollout selects, and that had another revision or image.
    """
    updated: NotRequired[int]
    updating: NotRequired[int]
    """
    Sandboxes that are being updated, or are going back to their old revision.
    """


class Run3(TypedDict):
    start: Name


class Run4(TypedDict):
    stop: Name


class Run5(TypedDict):
    restart: Name


class Run6(TypedDict):
    delete: Name


class ScaleRequest(TypedDict):
    replicas: int


Scheduling: TypeAlias = str
"""
Whether a node takes new work. Today: open, cordoned, draining. Later releases may add more.
"""


Scope: TypeAlias = Literal["read", "write", "admin", "operator"]
"""
What an API key may do. Each scope allows all that the scopes before it allow.
"""


SecretName: TypeAlias = str
"""
The name of a stored secret.
"""


ServerState: TypeAlias = str
"""
How far a fleet's server has come. Today: ordered, booting, joined, deleting. Later releases may add more.
"""


class ServiceEndpoint(TypedDict):
    address: NotRequired[str | None]
    """
    The port's `host:port` on the gateway, while a gateway is run with `--tcp-address`. `requires` gives this
    address.
    """
    port: int
    """
    The port in the container.
    """
    protocol: Protocol
    url: NotRequired[str | None]


SessionName: TypeAlias = str | float
"""
Up to 64 letters, digits, `-` and `_`.
"""


Signal: TypeAlias = Literal[
    "SIGTERM",
    "SIGINT",
    "SIGQUIT",
    "SIGHUP",
    "SIGUSR1",
    "SIGUSR2",
    "SIGWINCH",
    "SIGKILL",
]


Source: TypeAlias = str
"""
An IP address, or a range such as `203.0.113.0/24`.
"""


Span: TypeAlias = str
"""
A duration such as `90s`, `5m` or `1h30m`.
"""


SshHost: TypeAlias = str
"""
A host name or IP address.
"""


State: TypeAlias = str
"""
The observed state of a resource or job. Today: pending, starting, ready, unhealthy, stopping, stopped, failed, lost, deleting, deleted, deploying, draining, joining, healthy, degraded, offline, provisioning, active, suspended, paused, attached, detached, archived, retained, stranded, queued, running, succeeded, cancelled, superseded, skipped, verified. Later releases may add more.
"""


class Stats(TypedDict):
    cache_bytes: NotRequired[int]
    """
    The file cache that `memory_bytes` leaves out.
    """
    cpu: float
    """
    Cores in use, over about a second.
    """
    disk_bytes: NotRequired[int | None]
    """
    What the container has written outside its volumes. Null on a node that lacks the capability `disk`.
    """
    disk_limit_bytes: NotRequired[int | None]
    """
    The container's `resources.disk`, if it has one.
    """
    memory_bytes: int
    """
    The memory in use, without the file cache that the kernel would give up first.
    """
    memory_limit_bytes: int
    processes: int
    uptime_seconds: float
    """
    The time since the container last started.
    """


Statuses: TypeAlias = Count | list[Count]
"""
One status, or several.
"""


class StepEndpoint(TypedDict):
    address: str
    """
    The address at which the flow's node publishes the port.
    """
    online: bool
    """
    Whether the step is running and passing its checks.
    """
    port: int
    protocol: Protocol
    url: NotRequired[str | None]
    """
    The port's URL on the gateway, unless its protocol is `tcp`.
    """


StepId: TypeAlias = str | int
"""
Up to 128 bytes of text.
"""


class Stop(TypedDict):
    signal: NotRequired[Signal | None]
    timeout: NotRequired[Span | None]


StopReason: TypeAlias = str
"""
Why a flow has ended, or a step was stopped or skipped. The last three reasons apply only to a step. Today: completed, ttl, user, step_failed, timeout, node_lost, lease_lost, volume_full, unsupported, stage_done, dependency_ended, restart. Later releases may add more.
"""


Strategy: TypeAlias = Literal["rolling", "bluegreen"]


Stream: TypeAlias = Literal["stdout", "stderr"]


class TcpProbe(TypedDict):
    port: PortNumber


class TemplateRevision(TypedDict):
    digest: NotRequired[str | None]
    """
    The digest of the template's image, if its registry gave one.
    """
    name: str
    revision: int


class TerminalSize(TypedDict):
    cols: int
    rows: int


Text: TypeAlias = str | float | bool
"""
Text. A number or boolean is kept as it was typed.
"""


Timestamp: TypeAlias = str
"""
A time as the API shows it, in RFC 3339.
"""


class Token(TypedDict):
    created_at: Timestamp
    expires_at: Timestamp
    id: Id
    token: NotRequired[str | None]
    """
    The token's value. Only the response that created the token has it.
    """
    url: NotRequired[str | None]
    """
    The sandbox's `url` with the token in it, for a browser. Only the response that created the token has it.
    """


Until: TypeAlias = Literal["started", "ready", "succeeded"]


class Usage(TypedDict):
    cpu: NotRequired[float | None]
    """
    CPU, in cores.
    """
    disk: NotRequired[int | None]
    """
    The limits of root filesystems and the sizes of volumes, in MiB.
    """
    memory: NotRequired[int | None]
    """
    Memory, in MiB.
    """
    sandboxes: NotRequired[int | None]
    stored: NotRequired[int | None]
    """
    Data stored in Redis, in MiB, rounded up.
    """


class UsageItem(TypedDict):
    cpu_seconds: float
    """
    Reserved cores, times seconds.
    """
    cpu_used_seconds: float
    """
    The CPU time that was really used.
    """
    disk_mib_seconds: float
    """
    The MiB of volumes that have a `size`, times the seconds that they are on a node.
    """
    group: dict[str, str | None]
    """
    The value of each `group_by`; null for a label that is not set.
    """
    memory_mib_seconds: float
    paused_seconds: float
    root_disk_mib_seconds: float
    """
    The MiB of `resources.disk`, times the seconds that the container is on a node.
    """
    running_seconds: float
    start: Timestamp


UsageReport = TypedDict(
    "UsageReport",
    {
        "bucket": Bucket,
        "from": Timestamp,
        "items": list[UsageItem],
        "next_cursor": NotRequired[str | None],
        "to": Timestamp,
    },
)


User: TypeAlias = str | int
"""
`user` or `user:group`, by name or number.
"""


class Warning(TypedDict):
    code: str
    message: str
    """
    What is wrong, and the fix.
    """


WebhookUrl: TypeAlias = str
"""
An `https://` or `http://` URL.
"""


class WrittenFile(TypedDict):
    path: str
    size: int


Zone: TypeAlias = str
"""
An IANA time zone, such as `Europe/Berlin`.
"""


class GetOpenapiAnswer(TypedDict):
    pass


class CreateKeyBody(TypedDict):
    labels: NotRequired[dict[str, Text]]
    project: NotRequired[Name | None]
    scope: Scope
    name: NotRequired[Name | None]


class CreateSandboxSnapshotBody(TypedDict):
    labels: NotRequired[dict[str, Text]]
    """
    The snapshot's labels. It also gets the labels of the sandbox or the service.
    """
    live: NotRequired[bool]
    """
    With `true`, the containers are not frozen during the snapshot, so the files are not all of one instant.
    """
    name: NotRequired[Name | None]


class PutSecretBody(TypedDict):
    labels: NotRequired[dict[str, Text]]
    value: Text
    """
    The secret's value, up to 64 KiB. It is never shown again.
    """
    name: NotRequired[Name | None]


class CreateRolloutBody(TypedDict):
    drain_timeout: NotRequired[Span | None]
    labels: NotRequired[dict[str, Text]]
    """
    The labels of the rollout itself.
    """
    max_failures: NotRequired[int]
    """
    The rollout stops when more than this many sandboxes have failed; 0 by default.
    """
    max_unavailable: NotRequired[int]
    """
    How many sandboxes are updated at once; 1 by default.
    """
    revision: NotRequired[int | None]
    """
    The template's revision to move the sandboxes to; the newest by default.
    """
    selector: NotRequired[dict[str, Text]]
    """
    Only the sandboxes that have all these labels are updated.
    """
    name: NotRequired[Name | None]


class CreateSnapshotBody(TypedDict):
    labels: NotRequired[dict[str, Text]]
    """
    The snapshot's labels. It also gets the labels of the sandbox or the service.
    """
    live: NotRequired[bool]
    """
    With `true`, the containers are not frozen during the snapshot, so the files are not all of one instant.
    """
    name: NotRequired[Name | None]


class Autoscale(TypedDict):
    cooldown: NotRequired[Span | None]
    max: Count
    """
    The most replicas. The quota counts this many.
    """
    min: NotRequired[Count | None]
    requests: Count
    """
    How many requests each replica is to have in flight, on average.
    """


class Backup(TypedDict):
    every: Span
    keep: NotRequired[Count | None]
    live: NotRequired[bool]
    """
    With `true`, the containers are not frozen during a backup, so the files are not all of one instant.
    """


class Capacity(TypedDict):
    cpu: NotRequired[Cpu | None]
    disk: NotRequired[Memory | None]
    memory: NotRequired[Memory | None]
    slots: NotRequired[int | None]
    """
    How many workloads may run at once; by default 100, or 1,000 on Nomad.
    """


class Capture(TypedDict):
    regex: Text
    """
    Each line's first match is collected, and then its groups.
    """
    stream: NotRequired[Stream | None]


CaptureSpec: TypeAlias = Text | Capture
"""
A regex, or a map with the regex and a stream.
"""


class CheckResult(TypedDict):
    failures: int
    """
    How many probes in a row have failed since the container was last ready.
    """
    name: str
    output: str
    status: CheckStatus


Command: TypeAlias = list[Text] | str
"""
A list of arguments, or one string to run through `sh -c`.
"""


class Connection(TypedDict):
    expires_at: Timestamp
    """
    After this time the token opens nothing new. What it has opened lasts as long as the API key that asked for it.
    """
    source: NotRequired[ReplicaTask | None]
    token: str
    """
    Send it as a bearer token, or as `?davit_token=`. It is shown only here.
    """
    url: str
    """
    Add a route to it, such as `/exec`, `/files` or `/terminal`.
    """


class Cron(TypedDict):
    last_tick_at: NotRequired[Timestamp | None]
    ticks: int
    """
    How many minute ticks there have been. Repeats of a tick are not counted.
    """


class Decision(TypedDict):
    action: FleetAction
    at: Timestamp
    """
    When the fleet came to this decision. Repeating the decision does not change the time.
    """
    detail: str


class DeliveryAttempt(TypedDict):
    at: Timestamp
    error: NotRequired[str | None]
    """
    Why the attempt failed. Null if it succeeded.
    """
    seconds: float
    status: NotRequired[int | None]
    """
    The receiver's HTTP status, if it answered.
    """


class DeliveryStatus(TypedDict):
    attempts: NotRequired[list[DeliveryAttempt]]
    """
    The delivery's last 50 attempts, oldest first.
    """
    next_attempt_at: NotRequired[Timestamp | None]


class Dependency(TypedDict):
    step: StepId
    stop_with: NotRequired[bool]
    """
    With `true`, the waiting step is stopped when the awaited step ends.
    """
    until: NotRequired[Until | None]


DependencySpec: TypeAlias = StepId | Dependency
"""
A step's id, or a map with the id and options.
"""


class Deploy(TypedDict):
    drain_timeout: NotRequired[Span | None]
    health_timeout: NotRequired[Span | None]
    max_surge: NotRequired[Count | None]
    max_unavailable: NotRequired[Count | None]
    strategy: NotRequired[Strategy]
    """
    How a deploy replaces the replicas; `rolling` by default.
    """


class Deployment(TypedDict):
    phase: NotRequired[Phase | None]
    revision: int


class DomainSpec(TypedDict):
    labels: NotRequired[dict[str, Text]]


class DomainStatus(TypedDict):
    checked_at: NotRequired[Timestamp | None]
    found_at: NotRequired[Timestamp | None]
    problem: NotRequired[str | None]
    """
    Why the last check did not find the record.
    """


class Endpoint(TypedDict):
    address: NotRequired[str | None]
    """
    The port's `host:port`, on the node's private address, or else on the node's own loopback. A port that
    was added to a running sandbox has none until the sandbox next starts.
    """
    port: int
    """
    The port in the container.
    """
    protocol: Protocol
    url: NotRequired[str | None]
    """
    The port's URL on the gateway.
    """


class ExecSpec(TypedDict):
    command: Command
    encoding: NotRequired[Encoding | None]
    env: NotRequired[dict[str, Text]]
    """
    Variables to set on top of the sandbox's own.
    """
    session: NotRequired[SessionName | None]
    stdin: NotRequired[str | None]
    """
    What is written to the command's standard input, which is then closed.
    """
    timeout: NotRequired[Span | None]
    user: NotRequired[User | None]
    workdir: NotRequired[Text | None]


class Failure(TypedDict):
    code: str
    """
    A stable error code, for programs. Later releases may add codes.
    """
    exit_code: NotRequired[int | None]
    logs: NotRequired[str | None]
    """
    The container's last lines of output.
    """
    message: str
    phase: NotRequired[Phase | None]


class FileEvent(TypedDict):
    path: str
    type: FileEventKind


class FileInfo(TypedDict):
    gid: int
    lossy: NotRequired[bool]
    """
    Whether the name or the target is not UTF-8, so that some of its bytes are shown as U+FFFD.
    """
    mode: str
    """
    The permissions, in octal.
    """
    modified_at: str
    name: str
    size: int
    """
    In bytes.
    """
    target: NotRequired[str | None]
    """
    Where a link points.
    """
    type: FileKind
    uid: int


class Folder(TypedDict):
    items: list[FileInfo]
    next_cursor: NotRequired[str | None]
    """
    Give this as `cursor` for the next page. It is null on the last.
    """


class Gateway(TypedDict):
    domain: NotRequired[str | None]
    """
    The host of the gateway's `DAVIT_DOMAIN`.
    """
    id: str
    seen_at: Timestamp
    tcp_host: NotRequired[str | None]
    """
    The host at which the gateway says that its forwarded ports are reached.
    """
    version: str


class HetznerSpec(TypedDict):
    arch: NotRequired[Arch | None]
    cpu: NotRequired[CpuRange | None]
    cpu_type: NotRequired[CpuType | None]
    image: NotRequired[CloudName | None]
    locations: list[Name]
    """
    The locations to buy in, in order of preference. A node's region is its location.
    """
    memory: NotRequired[MemoryRange | None]
    network: NotRequired[CloudName | None]
    server_types: NotRequired[list[Name] | None]
    """
    The server types to buy, in order of preference. Each type is tried in every location before the next.
    Give either these, or `cpu` or `memory`.
    """
    ssh_from: NotRequired[list[Source] | None]
    """
    The addresses that may reach SSH; any by default. The cloud firewall lets nothing but SSH in.
    """


class Hooks(TypedDict):
    before_start: NotRequired[Command | None]
    on_claim: NotRequired[Command | None]
    on_start: NotRequired[Command | None]
    timeout: NotRequired[Span | None]


class HttpProbe(TypedDict):
    body: NotRequired[Text | None]
    headers: NotRequired[dict[str, Text]]
    """
    Headers to send with the request. They may replace `Host` and `User-Agent`.
    """
    method: NotRequired[Method | None]
    path: NotRequired[str]
    port: PortNumber
    status: NotRequired[Statuses | None]


class Inject(TypedDict):
    header: HeaderName
    host: Host
    prefix: NotRequired[Text | None]
    secret: str
    """
    The stored secret whose newest value the header has.
    """


class InlineValue(TypedDict):
    inline: NotRequired[bool]
    """
    A marker that is shown in place of the value. Sending it without a `value` keeps the value that is stored.
    """
    value: NotRequired[Text | None]


class JoinReport(TypedDict):
    address: NotRequired[SshHost | None]
    error: NotRequired[Text | None]
    host_key: NotRequired[HostKey | None]


class JoinToken(TypedDict):
    expires_at: Timestamp
    name: str
    """
    The name of the node that the token adds.
    """
    token: str
    """
    The token's value, which is shown only in this response.
    """


class Keepalive(TypedDict):
    ttl: NotRequired[Span | None]


class LastExit(TypedDict):
    at: Timestamp
    cause: ExitCause
    code: int
    logs: NotRequired[str | None]
    """
    The container's last lines of output.
    """


class NetworkSpec(TypedDict):
    allow: NotRequired[list[Destination] | None]
    """
    The destinations that are allowed. The rule that fits a destination most closely decides.
    """
    deny: NotRequired[list[Destination] | None]
    """
    The destinations that are refused.
    """
    egress: NotRequired[Egress | None]
    inject: NotRequired[list[Inject] | None]
    """
    The credentials that are added to requests. Their hosts are allowed too.
    """


class NewConnection(TypedDict):
    ttl: NotRequired[Span | None]


class NewFolder(TypedDict):
    mode: NotRequired[Text | None]
    path: ContainerPath


class NewToken(TypedDict):
    ttl: NotRequired[Span | None]


class NodeDetail(TypedDict):
    allocated: Quantities
    arch: NotRequired[str | None]
    capabilities: NotRequired[list[Capability]]
    """
    The node's capabilities, such as `pause` and `volumes`. The list is empty until the node has joined.
    """
    capacity: Quantities
    """
    The node's total capacity, which is zero until the node has joined.
    """
    fleet: NotRequired[str | None]
    outdated: bool
    """
    Whether the node's fleet would no longer buy a server like this one. Such a node is the first to go.
    """
    region: NotRequired[str | None]
    scheduling: Scheduling
    server_id: NotRequired[int | None]
    """
    Hetzner's id for the node's server, if a fleet bought it.
    """


class NodeSetup(TypedDict):
    script: Text
    """
    A script that runs once as root, after Docker is up and before the node joins. The script is not secret.
    """
    timeout: NotRequired[Span | None]


class NodeStatus(TypedDict):
    accepted_key: NotRequired[str | None]
    """
    The public half of the SSH key that a sidecar last logged in with.
    """
    checks_failed: NotRequired[int]
    """
    How many checks of the node have failed in a row.
    """
    checks_passed: NotRequired[int]
    """
    How many checks of the node have passed in a row.
    """
    disk: NotRequired[Disk | None]
    docker_version: NotRequired[str | None]
    failing_since: NotRequired[Timestamp | None]
    firewall: NotRequired[Firewall | None]
    host_key: NotRequired[str | None]
    """
    The node's known SSH host key.
    """
    nomad_version: NotRequired[str | None]
    """
    On a Nomad cluster: the oldest version among the clients that are used.
    """


class Nomad(TypedDict):
    address: NomadAddress
    arch: NotRequired[Arch | None]
    ca: NotRequired[Certificates | None]
    client_cert_secret: NotRequired[SecretName | None]
    datacenters: NotRequired[list[NomadName]]
    """
    The datacenters whose clients are used; all by default.
    """
    host_network: NotRequired[NomadName | None]
    insecure_registries: NotRequired[list[HostAndPort]]
    """
    The registries that a sidecar may ask for digests over plain HTTP.
    """
    namespace: NotRequired[NomadName | None]
    node_pool: NotRequired[NomadName | None]
    tls_server_name: NotRequired[HostAndPort | None]
    token_secret: NotRequired[SecretName | None]


Origins: TypeAlias = Reference | list[Reference] | dict[str, Reference]
"""
The snapshots or kept volumes that files begin as: one, a list, or a map by the volume's name. Without a map, each
volume goes to the volume of the same name, or to the only one.
"""


class Output(TypedDict):
    exit_code: NotRequired[int | None]
    """
    The command's exit code; 124 if it timed out. Logs have none, nor has a process that is still running.
    """
    gap: NotRequired[bool]
    """
    Whether some output may be missing, since only the newest is kept. An exec has no gaps.
    """
    hint: NotRequired[str | None]
    """
    For people: why an exec failed, and the field of the spec that would help, where Davit can tell.
    """
    oom_killed: NotRequired[bool]
    """
    Whether the command was killed because its container ran out of memory.
    """
    timed_out: NotRequired[bool]
    """
    Whether the command or stream was still going at its time limit, and was ended.
    """
    truncated: NotRequired[bool]
    """
    Whether there was more than 1 MiB of stdout or of stderr. An exec keeps the start, and logs keep the end.
    """
    encoding: Encoding
    error: NotRequired[Problem | None]
    lossy: bool
    """
    Whether bytes that are not UTF-8 were replaced. Ask for `base64` to have them as they are.
    """
    offset: NotRequired[int | None]
    """
    For a process: the `offset` to ask for next.
    """
    source: NotRequired[ReplicaTask | None]
    stderr: str
    stdout: str


class PageToken(TypedDict):
    items: list[Token]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PhaseEntry(TypedDict):
    at: Timestamp
    phase: Phase


class Plan(TypedDict):
    change: Change
    deploy: NotRequired[PlannedDeploy | None]
    differences: NotRequired[list[Difference]]
    """
    How `spec` differs from the stored spec, if there is one.
    """
    dry_run: bool
    restarts: NotRequired[bool]
    """
    Whether processes that are running would be ended, and started again.
    """
    spec: dict[str, Any]
    """
    The spec that would be stored.
    """


class PoolSpec(TypedDict):
    idle_ttl: NotRequired[Span | None]
    max: NotRequired[int | None]
    """
    The most members that demand can raise the pool to; `min` by default.
    """
    min: NotRequired[int]
    """
    How many members are kept ready even when there is no demand; 0 by default.
    """


class Port(TypedDict):
    port: PortNumber
    protocol: NotRequired[Protocol]


PortSpec: TypeAlias = PortNumber | Port
"""
A port number, which speaks HTTP, or a port with its protocol.
"""


class Process(TypedDict):
    command: list[str]
    """
    The program and its arguments, cut to about 1 KiB.
    """
    exit_code: NotRequired[int | None]
    """
    The exit code, once the process has ended: 124 if it timed out, and 128 plus the number of a signal that ended it.
    """
    id: str
    offset: int
    """
    How many bytes the process has printed, which is the `offset` of its next output.
    """
    oom_killed: bool
    """
    Whether the process was killed because its container ran out of memory.
    """
    pid: int
    """
    The process's id inside its container.
    """
    started_at: str
    state: ProcessState
    timed_out: bool
    tty: NotRequired[TerminalSize | None]


class ProcessSpec(TypedDict):
    command: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    """
    Variables to set on top of the sandbox's own.
    """
    stdin: NotRequired[bool | None]
    """
    With `true`, the process's standard input stays open for you to write to.
    """
    timeout: NotRequired[Span | None]
    tty: NotRequired[TerminalSize | None]
    user: NotRequired[User | None]
    workdir: NotRequired[Text | None]


class ProjectStatus(TypedDict):
    name: str
    quota: Usage
    used: Usage


class RateLimit(TypedDict):
    per: Span
    requests: int


class Receiver(TypedDict):
    events: NotRequired[list[EventPattern]]
    """
    The types of event to send; by default every state change, and the end of every job.
    """
    secret: NotRequired[SecretName | None]
    url: WebhookUrl


class Recovery(TypedDict):
    empty: NotRequired[bool]
    """
    With `true`, what `from_snapshot` leaves out begins empty.
    """
    from_snapshot: NotRequired[Origins | None]
    replica: NotRequired[int | None]
    """
    For a service: the index to recover. By default, each one that is lost.
    """


class Revision(TypedDict):
    actor: NotRequired[str | None]
    cause: str
    """
    What made the revision: `apply`, `rollback` or `restart`.
    """
    created_at: Timestamp
    error: NotRequired[Failure | None]
    image_digests: dict[str, str]
    """
    The digest of each task's image, by task.
    """
    revision: int
    secret_versions: dict[str, int]
    """
    The version of each secret that the revision uses, by the secret's name.
    """
    source: NotRequired[int | None]
    """
    The revision that a rollback or a restart copied.
    """
    spec: dict[str, Any]
    """
    The fields of the service's spec that a revision holds.
    """
    state: str
    """
    The revision's state: `deploying`, `live`, `replaced`, `superseded`, `failed` or `cancelled`.
    """


class RolloutFailure(TypedDict):
    error: Failure
    sandbox: str
    """
    The sandbox's name.
    """


class Sample(TypedDict):
    allocated: Quantities
    at: Timestamp
    capacity: Quantities
    """
    The total capacity of the nodes that the last heartbeat reached.
    """
    queue: Queue


class SandboxStatus(TypedDict):
    checks: NotRequired[list[CheckResult]]
    container: NotRequired[str | None]
    """
    The name of the sandbox's container on the node.
    """
    endpoints: NotRequired[list[Endpoint]]
    image: NotRequired[str | None]
    """
    The image of the sandbox's container.
    """
    last_exit: NotRequired[LastExit | None]
    node: NotRequired[str | None]
    """
    The name of the node that the sandbox is on.
    """
    restarts: NotRequired[int]
    """
    How often the sandbox's container was started again without being asked to.
    """
    secret_versions: NotRequired[dict[str, int]]
    """
    The version of each secret that the sandbox's container was made with, by the secret's name.
    """
    stop_reason: NotRequired[str | None]
    """
    Why the sandbox is stopped or archived: `user`, `idle`, `ttl`, `volume_full`, `cancelled` or `exited`.
    """


class Scale(TypedDict):
    drain_timeout: NotRequired[Span]
    """
    How long pool members have to leave an idle node, before they are deleted with the node; 2m by default.
    """
    idle_after: NotRequired[Span]
    """
    How long a node must be unused before it may be deleted; 5m by default.
    """
    join_timeout: NotRequired[Span]
    """
    How long a new server has to join, before it is deleted; 10m by default.
    """
    paid_hour: NotRequired[bool]
    """
    Keeps an idle node until just before the hour that has been paid for ends; true by default.
    """
    per_minute: NotRequired[int]
    """
    The most servers to buy in a minute; 10 by default.
    """
    spare_slots: NotRequired[int]
    """
    How many more workloads of the fleet's average size to keep free capacity for; 0 by default.
    """


class ScheduleRun(TypedDict):
    at: Timestamp
    due_at: NotRequired[Timestamp | None]
    flow: NotRequired[str | None]
    """
    The name of the flow that the run created.
    """
    job: NotRequired[Id | None]
    outcome: str
    """
    `fired`, `skipped`, `missed` or `failed`. A run that fired becomes `failed` if the work that it began fails.
    """
    reason: NotRequired[str | None]
    """
    Why the run failed, or did not fire.
    """
    sandbox: NotRequired[str | None]
    """
    The name of the sandbox that the run created or acted on.
    """
    state: NotRequired[State | None]


SecretSource: TypeAlias = str | InlineValue
"""
Where a variable gets its secret: the name of a stored secret, or a value of the sandbox's own.
"""


class Server(TypedDict):
    address: NotRequired[str | None]
    created_at: Timestamp
    """
    When the server was created. Its paid hours count from this time.
    """
    error: NotRequired[str | None]
    """
    Why the last try to repair or delete the server failed.
    """
    id: NotRequired[int | None]
    """
    Hetzner's id for the server. Null while it is not known whether the order went through.
    """
    location: str
    name: str
    """
    The server's name, which is also its node's name.
    """
    outdated: bool
    """
    Whether the fleet would no longer buy a server like this one.
    """
    price_per_hour: float
    server_type: str
    state: ServerState


class Setback(TypedDict):
    error: Failure
    failures: int
    """
    Replicas in a row that failed soon after they were made.
    """
    index: int
    retry_at: Timestamp
    """
    The index's next replica is not made before this time.
    """
    revision: int


class Sidecar(TypedDict):
    id: str
    secret_key: NotRequired[str | None]
    """
    The id of the sidecar's `DAVIT_SECRET_KEY`.
    """
    ssh_public_key: NotRequired[str | None]
    """
    The public half of the sidecar's SSH key, which nodes must accept.
    """
    started_at: NotRequired[Timestamp | None]
    store: NotRequired[str | None]
    """
    Where the sidecar keeps snapshots: its `DAVIT_STORE_URL`, and any endpoint.
    """
    version: str
    seen_at: Timestamp


class SignalSpec(TypedDict):
    signal: Text
    """
    A name such as `SIGTERM` or `INT`, or a number.
    """


class SnapshotContents(TypedDict):
    bytes: int
    checksum: str
    """
    A BLAKE3 hash of the entries' names, attributes and contents.
    """
    entries: int
    """
    How many files, folders and links there are.
    """
    consistency: Consistency
    frozen_seconds: NotRequired[float]
    """
    How long the containers were kept frozen for it.
    """
    stored_bytes: int
    """
    How much the snapshot added to the store, compressed and encrypted. It shares the rest with earlier snapshots.
    """
    taken_at: Timestamp


class SocketProbe(TypedDict):
    expect: NotRequired[Text | None]
    path: NotRequired[str]
    port: PortNumber


class Ssh(TypedDict):
    host: SshHost
    host_key: NotRequired[HostKey | None]
    port: NotRequired[PortNumber]
    user: NotRequired[Login]


class Step(TypedDict):
    endpoints: NotRequired[list[StepEndpoint]]
    error: NotRequired[Failure | None]
    exit_code: NotRequired[int | None]
    finished_at: NotRequired[Timestamp | None]
    image: NotRequired[str | None]
    """
    The step's image, with its references filled in.
    """
    long_logs: NotRequired[bool]
    """
    Whether the step printed more than is kept once the flow has ended.
    """
    output_gap: NotRequired[bool]
    """
    Whether the step printed so much that its node may have dropped the first lines before its results were read.
    """
    ready_at: NotRequired[Timestamp | None]
    result_errors: NotRequired[dict[str, str]]
    """
    Why a result is empty or cut short, by its name.
    """
    results: NotRequired[dict[str, list[str]]]
    setbacks: NotRequired[int]
    """
    How many transient errors the step has had while starting. The third fails the step.
    """
    started_at: NotRequired[Timestamp | None]
    stop_reason: NotRequired[StopReason | None]
    attempts: int
    """
    How many times the step has been begun. The fields that describe a run are of the last attempt.
    """
    id: str
    retry_at: NotRequired[Timestamp | None]
    runs_ended: int
    """
    How many runs have ended since a user last restarted the step.
    """
    stage: str
    state: State


class TaskRun(TypedDict):
    error: NotRequired[str | None]
    finished_at: Timestamp
    report: dict[str, int]
    """
    What the run counted.
    """
    seconds: float
    sidecar: str


class TaskStatus(TypedDict):
    checks: list[CheckResult]
    container: NotRequired[str | None]
    """
    The name of the task's container on the node.
    """
    image: str
    last_exit: NotRequired[LastExit | None]
    name: str
    restarts: int
    role: Role
    state: State


class VolumeSpec(TypedDict):
    backup: NotRequired[Backup | None]
    name: Name
    """
    The volume's name within its own sandbox or replica. No other sandbox or replica can mount the volume.
    """
    path: ContainerPath
    retain: NotRequired[Span | None]
    size: NotRequired[Memory | None]


class PutFleetBody(TypedDict):
    gvisor: NotRequired[bool]
    """
    With `true`, gVisor is installed on the fleet's new machines.
    """
    hetzner: NotRequired[HetznerSpec | None]
    labels: NotRequired[dict[str, Text]]
    """
    The fleet's labels. The servers that the fleet buys get them too, and so do their nodes.
    """
    nodes: NotRequired[FleetNodes | None]
    scale: NotRequired[Scale]
    setup: NotRequired[NodeSetup | None]
    name: NotRequired[Name | None]


class PutNodeBody(TypedDict):
    capacity: NotRequired[Capacity]
    firewall: NotRequired[bool | None]
    """
    With `false`, the node takes work even while its firewall does not work. A `local` node has no firewall.
    """
    fleet: NotRequired[Name | None]
    labels: NotRequired[dict[str, Text]]
    local: NotRequired[bool]
    """
    With `true`, the node is the Docker engine of the machine that runs `davit dev`.
    """
    nomad: NotRequired[Nomad | None]
    private_address: NotRequired[str | None]
    """
    The address that ports are published on and dialled at directly. Without one, ports stay on the node's loopback.
    """
    region: NotRequired[Name | None]
    spare_networks: NotRequired[int | None]
    """
    The most networks that are made ahead on the node, so that containers start sooner. By default it is one for each
    256 MiB of memory, up to 64.
    """
    ssh: NotRequired[Ssh | None]
    name: NotRequired[Name | None]


class PutProjectBody(TypedDict):
    cpu_max: NotRequired[CpuRule]
    isolation: NotRequired[Isolation | None]
    labels: NotRequired[dict[str, Text]]
    network: NotRequired[NetworkSpec]
    """
    Egress rules that all the project's containers are under, beside their own. They cannot have `inject`.
    """
    private_network: NotRequired[bool | None]
    """
    Whether the project's containers and image pulls may reach private addresses. By default only those of the
    project `default` may.
    """
    quota: NotRequired[Quota]
    rate_limit: NotRequired[RateLimit | None]
    name: NotRequired[Name | None]


class PutWebhookBody(Receiver):
    labels: NotRequired[dict[str, Text]]
    selector: NotRequired[dict[str, Text]]
    """
    Only the events of resources that have all these labels are sent.
    """
    name: NotRequired[Name | None]


class CheckSpec(TypedDict):
    exec: NotRequired[Command | None]
    grace: NotRequired[Span | None]
    http: NotRequired[HttpProbe | None]
    interval: NotRequired[Span | None]
    name: NotRequired[Name | None]
    tcp: NotRequired[TcpProbe | None]
    threshold: NotRequired[int | None]
    """
    How many probes in a row must fail to make the container `unhealthy`; 3 by default.
    """
    timeout: NotRequired[Span | None]
    websocket: NotRequired[SocketProbe | None]


class Event(TypedDict):
    actor: str
    """
    Who caused the event: a key's id, `admin` for `DAVIT_ADMIN_KEY`, `schedule:NAME`, `join`, or `system`.
    """
    error: NotRequired[Failure | None]
    generation: int
    id: str
    """
    The event's id, which also serves as a cursor and as a `Last-Event-ID`.
    """
    job: NotRequired[JobName | None]
    labels: dict[str, str]
    """
    The resource's labels.
    """
    previous_state: NotRequired[State | None]
    reason: NotRequired[str | None]
    """
    Why the change happened, where no job or error says.
    """
    resource: ResourceName
    sequence: int
    """
    The event's number among those of its resource, counted from 1.
    """
    state: State
    """
    The job's state for a job's event; otherwise the resource's state.
    """
    type: str
    """
    A kind and what happened, such as `sandbox.ready` or `job.failed`.
    """
    results: NotRequired[dict[str, dict[str, list[str]]]]
    """
    The results of a flow that has ended, by step.
    """
    time: Timestamp


HealthSpec: TypeAlias = CheckSpec | list[CheckSpec]
"""
One check, or a list of named checks that must all pass.
"""


class History(TypedDict):
    items: list[Sample]
    """
    The samples, oldest first.
    """


class Idle(TypedDict):
    action: NotRequired[IdleAction]
    """
    What is done once `after` has passed; `pause` by default.
    """
    after: Span
    """
    How long without activity before the action is taken; `0s` for never.
    """
    busy: NotRequired[CheckSpec | None]


class Input(TypedDict):
    endpoint: NotRequired[Text | None]
    files: NotRequired[list[Text]]
    """
    The files to take from a repository or a folder: names, folders, or patterns such as `*.json`. All by default.
    """
    huggingface: NotRequired[Text | None]
    ollama: NotRequired[Text | None]
    path: NotRequired[Text | None]
    region: NotRequired[Text | None]
    revision: NotRequired[Text | None]
    secret: NotRequired[SecretSource | None]
    sha256: NotRequired[Text | None]
    url: NotRequired[Text | None]
    writable: NotRequired[bool]
    """
    With `true`, the folder is a volume of the container's own, which begins as a copy of the files.
    """


class Job(TypedDict):
    action: Action
    attempts: int
    """
    How many attempts have begun. Waiting and lost leases cost no attempt.
    """
    created_at: Timestamp
    error: NotRequired[Failure | None]
    finished_at: NotRequired[Timestamp | None]
    generation: int
    """
    The generation that the request gave its resource.
    """
    id: Id
    lost_leases: int
    max_attempts: NotRequired[int | None]
    """
    The most attempts that the job may make. Null for a delete, which is retried without limit.
    """
    phase: NotRequired[Phase | None]
    phases: list[PhaseEntry]
    """
    The job's last 50 phases, oldest first.
    """
    resource: ResourceName
    started_at: NotRequired[Timestamp | None]
    state: State


class NodeSpec(TypedDict):
    capacity: NotRequired[Capacity]
    firewall: NotRequired[bool | None]
    """
    With `false`, the node takes work even while its firewall does not work. A `local` node has no firewall.
    """
    fleet: NotRequired[Name | None]
    labels: NotRequired[dict[str, Text]]
    local: NotRequired[bool]
    """
    With `true`, the node is the Docker engine of the machine that runs `davit dev`.
    """
    nomad: NotRequired[Nomad | None]
    private_address: NotRequired[str | None]
    """
    The address that ports are published on and dialled at directly. Without one, ports stay on the node's loopback.
    """
    region: NotRequired[Name | None]
    spare_networks: NotRequired[int | None]
    """
    The most networks that are made ahead on the node, so that containers start sooner. By default it is one for each
    256 MiB of memory, up to 64.
    """
    ssh: NotRequired[Ssh | None]


class PageEvent(TypedDict):
    items: list[Event]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageJob(TypedDict):
    items: list[Job]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageProcess(TypedDict):
    items: list[Process]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageRevision(TypedDict):
    items: list[Revision]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class Replica(TypedDict):
    tasks: NotRequired[list[TaskStatus]]
    """
    The replica's tasks, in the order that they start.
    """
    created_at: Timestamp
    error: NotRequired[Failure | None]
    id: Id
    """
    The id of this replica. The next replica with the same index has another id.
    """
    index: int
    name: str
    """
    The replica's name, made of the service's name and the index. It is also the replica's host name.
    """
    node: NotRequired[str | None]
    revision: int
    routed: bool
    """
    Whether gateways send the replica requests.
    """
    state: State
    waiting_for: NotRequired[str | None]


class Resource(TypedDict):
    created_at: Timestamp
    error: NotRequired[Failure | None]
    generation: int
    """
    Rises by one with each request that changes the resource.
    """
    id: Id
    job: NotRequired[Job | None]
    kind: Kind
    labels: dict[str, str]
    name: str
    spec: dict[str, Any]
    """
    The resource's spec as it was stored, in its canonical spelling.
    """
    state: State
    updated_at: Timestamp
    waiting_for: NotRequired[str | None]
    """
    Why nothing is happening, when something should be; or a note that the resource's node is unreachable.
    """


class Rollout(Resource):
    failures: list[RolloutFailure]
    """
    The rollout's last 10 failures, newest first.
    """
    progress: RolloutProgress
    revision: int
    template: str
    """
    The template's name.
    """


class Sandbox(Resource, SandboxStatus):
    expires_at: NotRequired[Timestamp | None]
    forked_from: NotRequired[Id | None]
    last_active_at: NotRequired[Timestamp | None]
    next_backup_at: NotRequired[Timestamp | None]
    port_url: NotRequired[str | None]
    """
    The gateway's URL for any of the sandbox's ports, with `{port}` in the port's place.
    """
    protected: NotRequired[bool]
    """
    Whether the sandbox is `protected`, by its own spec or its template's.
    """
    public: NotRequired[bool]
    """
    Whether the sandbox is `public`, by its own spec or its template's.
    """
    refused_connections: NotRequired[int]
    """
    How many connections and look-ups its egress rules have refused.
    """
    template: NotRequired[TemplateRevision | None]
    url: NotRequired[str | None]
    """
    The gateway's URL for the sandbox's first HTTP port. Unless the sandbox is `public`, the URL needs a token.
    """
    warm: bool
    """
    Whether the sandbox was claimed from a pool.
    """


class SandboxSpec(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    arch: NotRequired[Arch | None]
    backup: NotRequired[Backup | None]
    files: NotRequired[dict[str, Text]]
    """
    Text files, by absolute path, that are written into each new container. Their contents are not secret.
    """
    filesystem: NotRequired[Filesystem | None]
    fleet: NotRequired[Name | None]
    hooks: NotRequired[Hooks]
    idle: NotRequired[Idle | None]
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    protected: NotRequired[bool | None]
    """
    With `true`, nothing deletes the sandbox, not even its `ttl`.
    """
    public: NotRequired[Public | None]
    region: NotRequired[Name | None]
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables, each set to the `host:port` of one of the project's services, which the sandbox may then reach.
    Each new container waits until those services are up.
    """
    reschedule: NotRequired[bool | None]
    """
    Lets the sandbox start again on another node when its own is lost, from its newest snapshot or else empty.
    """
    ttl: NotRequired[Span | None]
    webhook: NotRequired[Receiver | None]
    attach: NotRequired[Origins | None]
    from_snapshot: NotRequired[Origins | None]
    hosts: NotRequired[list[Host]]
    """
    Host names of your own, for the sandbox's first HTTP port.
    """
    labels: NotRequired[dict[str, Text]]
    template: NotRequired[Name | None]
    warm: NotRequired[bool | None]
    """
    `false` starts a new container even if the template's pool has one ready.
    """


class Schedule(Resource):
    last_runs: list[ScheduleRun]
    """
    The schedule's last 10 runs, newest first.
    """
    next_run_at: NotRequired[Timestamp | None]


class Secret(Resource):
    version: int
    """
    The secret's version, which rises by one with each new value.
    """


class Service(Resource):
    deploy: NotRequired[Deployment | None]
    endpoints: list[ServiceEndpoint]
    last_active_at: NotRequired[Timestamp | None]
    refused_connections: NotRequired[int]
    """
    How many connections and look-ups its egress rules have refused.
    """
    replicas: list[Replica]
    """
    The service's replicas, in order of index. During a deploy or a move, an index may have two.
    """
    revision: NotRequired[int | None]
    """
    The last revision that was fully deployed.
    """
    setbacks: list[Setback]
    """
    Indexes whose replicas have lately had to be replaced.
    """
    stop_reason: NotRequired[str | None]
    """
    Why the service is stopped or paused: `user` or `idle`.
    """
    url: NotRequired[str | None]
    """
    The URL of the service's first HTTP port.
    """
    wanted_replicas: NotRequired[int]
    """
    How many replicas the service is to have while it runs: its `replicas`, or what `autoscale` has come to.
    """


class StepSpec(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    aliases: NotRequired[list[Alias]]
    """
    More names that the other steps reach this step by.
    """
    allow_failure: NotRequired[bool]
    """
    With `true`, the flow goes on if the step fails.
    """
    background: NotRequired[bool]
    """
    With `true`, the step is stopped when the rest of its stage is done.
    """
    burst_memory: NotRequired[bool]
    """
    With `true`, the step may also use the memory that nothing has reserved on its node when it starts. That does not
    hold in a project with a memory quota.
    """
    depends_on: NotRequired[list[DependencySpec]]
    env_from: NotRequired[list[Text]]
    """
    References to JSON objects of variables, which override the variables in `env`.
    """
    gpu: NotRequired[bool]
    """
    With `true`, the step is given every GPU of the node, which must have the label `gpu: "true"`.
    """
    id: StepId
    """
    The step's id. The other steps reach the step by this name, if the id can be a host name.
    """
    inputs_from: NotRequired[list[Text]]
    """
    References to JSON lists of more inputs, each written as in Nosana's `resources`.
    """
    ports_from: NotRequired[list[Text]]
    """
    References to JSON lists of more ports, each written as in Nosana's `expose`.
    """
    results: NotRequired[dict[str, CaptureSpec]]
    retries: NotRequired[Count | None]
    stage: NotRequired[StepId | None]
    startup: NotRequired[HealthSpec | None]
    timeout: NotRequired[Span | None]


class Task(TypedDict):
    last_run: NotRequired[TaskRun | None]
    name: str
    next_run_at: NotRequired[Timestamp | None]
    running: bool


class TaskSpec(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    name: Name
    role: NotRequired[Role]
    """
    The task's role in the replica; `main` by default.
    """
    timeout: NotRequired[Span | None]


class Template(Resource):
    image_digest: NotRequired[str | None]
    """
    The digest that the image's tag pointed to when the registry was last asked. New sandboxes get this digest.
    """
    pool: Pool
    revision: int
    """
    The template's revision, which rises by one with each change to anything but `pool` and `labels`.
    """


class Volume(Resource):
    expires_at: NotRequired[Timestamp | None]
    hard_limit: bool
    """
    Whether a write past `size` fails, as of that measurement. Otherwise the volume is only watched.
    """
    next_backup_at: NotRequired[Timestamp | None]
    node: NotRequired[str | None]
    """
    The name of the node that the volume is on.
    """
    owner: NotRequired[ResourceName | None]
    replica: NotRequired[int | None]
    """
    In a service, the replica index that the volume follows.
    """
    retain: NotRequired[Span | None]
    size: NotRequired[int | None]
    """
    The volume's size, in MiB.
    """
    snapshot: NotRequired[Id | None]
    used: NotRequired[int | None]
    """
    How much the volume holds, in MiB, as last measured. Only nodes where some volume has a `size` are measured.
    """


class VolumeSnapshot(Resource):
    contents: NotRequired[SnapshotContents | None]
    expires_at: NotRequired[Timestamp | None]
    image: NotRequired[str | None]
    """
    If the snapshot holds a root filesystem: the image that it is the changes to.
    """
    owner: NotRequired[ResourceName | None]
    purpose: str
    """
    Why the snapshot was taken: `manual`, `backup`, `archive` or `fork`.
    """
    volume: NotRequired[ResourceName | None]
    volumes: NotRequired[list[str]]
    """
    The names of the volumes that the snapshot holds.
    """


class Webhook(Resource):
    pass


class CreateFlowBody(TypedDict):
    arch: NotRequired[Arch | None]
    fleet: NotRequired[Name | None]
    isolation: NotRequired[Isolation | None]
    labels: NotRequired[dict[str, Text]]
    network: NotRequired[NetworkSpec]
    """
    The egress rules and credentials of every step. A step's own `network` replaces the fields that it sets.
    """
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    public: NotRequired[bool]
    """
    With `true`, the URLs of the flow's steps need no token.
    """
    region: NotRequired[Name | None]
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables of every step, each set to the `host:port` of one of the project's services. A step waits until those
    services are up.
    """
    steps: list[StepSpec]
    """
    Stages run in the order of their first steps.
    """
    timeout: NotRequired[Span | None]
    ttl: NotRequired[Span | None]
    variables: NotRequired[dict[str, Text]]
    """
    What `%%variables.NAME%%` stands for.
    """
    webhook: NotRequired[Receiver | None]
    name: NotRequired[Name | None]


class CreateSandboxBody(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    arch: NotRequired[Arch | None]
    backup: NotRequired[Backup | None]
    files: NotRequired[dict[str, Text]]
    """
    Text files, by absolute path, that are written into each new container. Their contents are not secret.
    """
    filesystem: NotRequired[Filesystem | None]
    fleet: NotRequired[Name | None]
    hooks: NotRequired[Hooks]
    idle: NotRequired[Idle | None]
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    protected: NotRequired[bool | None]
    """
    With `true`, nothing deletes the sandbox, not even its `ttl`.
    """
    public: NotRequired[Public | None]
    region: NotRequired[Name | None]
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables, each set to the `host:port` of one of the project's services, which the sandbox may then reach.
    Each new container waits until those services are up.
    """
    reschedule: NotRequired[bool | None]
    """
    Lets the sandbox start again on another node when its own is lost, from its newest snapshot or else empty.
    """
    ttl: NotRequired[Span | None]
    webhook: NotRequired[Receiver | None]
    attach: NotRequired[Origins | None]
    from_snapshot: NotRequired[Origins | None]
    hosts: NotRequired[list[Host]]
    """
    Host names of your own, for the sandbox's first HTTP port.
    """
    labels: NotRequired[dict[str, Text]]
    template: NotRequired[Name | None]
    warm: NotRequired[bool | None]
    """
    `false` starts a new container even if the template's pool has one ready.
    """
    name: NotRequired[Name | None]


class PutSandboxBody(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    arch: NotRequired[Arch | None]
    backup: NotRequired[Backup | None]
    files: NotRequired[dict[str, Text]]
    """
    Text files, by absolute path, that are written into each new container. Their contents are not secret.
    """
    filesystem: NotRequired[Filesystem | None]
    fleet: NotRequired[Name | None]
    hooks: NotRequired[Hooks]
    idle: NotRequired[Idle | None]
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    protected: NotRequired[bool | None]
    """
    With `true`, nothing deletes the sandbox, not even its `ttl`.
    """
    public: NotRequired[Public | None]
    region: NotRequired[Name | None]
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables, each set to the `host:port` of one of the project's services, which the sandbox may then reach.
    Each new container waits until those services are up.
    """
    reschedule: NotRequired[bool | None]
    """
    Lets the sandbox start again on another node when its own is lost, from its newest snapshot or else empty.
    """
    ttl: NotRequired[Span | None]
    webhook: NotRequired[Receiver | None]
    attach: NotRequired[Origins | None]
    from_snapshot: NotRequired[Origins | None]
    hosts: NotRequired[list[Host]]
    """
    Host names of your own, for the sandbox's first HTTP port.
    """
    labels: NotRequired[dict[str, Text]]
    template: NotRequired[Name | None]
    warm: NotRequired[bool | None]
    """
    `false` starts a new container even if the template's pool has one ready.
    """
    name: NotRequired[Name | None]


class PatchSandboxBody(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    arch: NotRequired[Arch | None]
    backup: NotRequired[Backup | None]
    files: NotRequired[dict[str, Text]]
    """
    Text files, by absolute path, that are written into each new container. Their contents are not secret.
    """
    filesystem: NotRequired[Filesystem | None]
    fleet: NotRequired[Name | None]
    hooks: NotRequired[Hooks]
    idle: NotRequired[Idle | None]
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    protected: NotRequired[bool | None]
    """
    With `true`, nothing deletes the sandbox, not even its `ttl`.
    """
    public: NotRequired[Public | None]
    region: NotRequired[Name | None]
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables, each set to the `host:port` of one of the project's services, which the sandbox may then reach.
    Each new container waits until those services are up.
    """
    reschedule: NotRequired[bool | None]
    """
    Lets the sandbox start again on another node when its own is lost, from its newest snapshot or else empty.
    """
    ttl: NotRequired[Span | None]
    webhook: NotRequired[Receiver | None]
    attach: NotRequired[Origins | None]
    from_snapshot: NotRequired[Origins | None]
    hosts: NotRequired[list[Host]]
    """
    Host names of your own, for the sandbox's first HTTP port.
    """
    labels: NotRequired[dict[str, Text]]
    template: NotRequired[Name | None]
    warm: NotRequired[bool | None]
    """
    `false` starts a new container even if the template's pool has one ready.
    """


class ForkSandboxBody(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    arch: NotRequired[Arch | None]
    backup: NotRequired[Backup | None]
    files: NotRequired[dict[str, Text]]
    """
    Text files, by absolute path, that are written into each new container. Their contents are not secret.
    """
    filesystem: NotRequired[Filesystem | None]
    fleet: NotRequired[Name | None]
    hooks: NotRequired[Hooks]
    idle: NotRequired[Idle | None]
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    protected: NotRequired[bool | None]
    """
    With `true`, nothing deletes the sandbox, not even its `ttl`.
    """
    public: NotRequired[Public | None]
    region: NotRequired[Name | None]
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables, each set to the `host:port` of one of the project's services, which the sandbox may then reach.
    Each new container waits until those services are up.
    """
    reschedule: NotRequired[bool | None]
    """
    Lets the sandbox start again on another node when its own is lost, from its newest snapshot or else empty.
    """
    ttl: NotRequired[Span | None]
    webhook: NotRequired[Receiver | None]
    attach: NotRequired[Origins | None]
    from_snapshot: NotRequired[Origins | None]
    hosts: NotRequired[list[Host]]
    """
    Host names of your own, for the sandbox's first HTTP port.
    """
    labels: NotRequired[dict[str, Text]]
    template: NotRequired[Name | None]
    warm: NotRequired[bool | None]
    """
    `false` starts a new container even if the template's pool has one ready.
    """
    count: NotRequired[int | None]
    """
    How many forks to make; 1 by default.
    """
    name: NotRequired[Name | None]


class PutServiceBody(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    arch: NotRequired[Arch | None]
    fleet: NotRequired[Name | None]
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    regions: NotRequired[list[Name]]
    """
    The regions to run in. Replicas are assigned to them in turn.
    """
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables, each set to another service's `host:port` on the gateway. A deploy waits until that service is up.
    """
    tasks: NotRequired[list[TaskSpec]]
    """
    More containers in each replica. They reach each other by their names.
    """
    attach: NotRequired[Origins | None]
    autoscale: NotRequired[Autoscale | None]
    deploy: NotRequired[Deploy]
    from_snapshot: NotRequired[Origins | None]
    hosts: NotRequired[list[Host]]
    """
    Host names of your own that the gateway routes to the service's first HTTP port.
    """
    idle: NotRequired[Idle | None]
    labels: NotRequired[dict[str, Text]]
    min_running: NotRequired[int | None]
    """
    How many replicas stay up while the service is idle; 0 by default.
    """
    protected: NotRequired[bool | None]
    """
    With `true`, the service cannot be deleted.
    """
    public: NotRequired[bool | None]
    """
    `false` gives the service no URL, so that it is reached only at its `address`.
    """
    replicas: NotRequired[int | None]
    """
    How many replicas to run; 1 by default. It cannot be given with `autoscale`.
    """
    reschedule: NotRequired[bool | None]
    """
    Lets a replica start again on another node when its own is lost, from its volumes' newest snapshot or else empty.
    """
    name: NotRequired[Name | None]


class PutTemplateBody(TypedDict):
    command: NotRequired[Command | None]
    entrypoint: NotRequired[Command | None]
    env: NotRequired[dict[str, Text]]
    health: NotRequired[HealthSpec | None]
    image: NotRequired[Image | None]
    init: NotRequired[bool | None]
    """
    With `false` the entrypoint is PID 1, as s6 needs. By default PID 1 is an init, which reaps orphaned processes.
    """
    inputs: NotRequired[list[Input]]
    """
    Files from S3, HTTPS or Hugging Face, or Ollama models. They are fetched before the container is made, and
    cached on its node.
    """
    isolation: NotRequired[Isolation | None]
    network: NotRequired[NetworkSpec]
    """
    Where the container may connect, and the credentials that are added to its requests.
    """
    ports: NotRequired[list[PortSpec]]
    """
    The container's ports. Each is published on a host port that Davit picks.
    """
    registry_secret: NotRequired[str | None]
    """
    The stored secret, `user:password`, to pull the image with.
    """
    resources: NotRequired[Resources]
    restart: NotRequired[Restart | None]
    secrets: NotRequired[dict[str, SecretSource]]
    """
    Variables, each set to the newest value of the stored secret with this name. A sandbox may
    give `{value}` instead.
    """
    stop: NotRequired[Stop]
    sudo: NotRequired[bool | None]
    """
    Lets setuid programs such as `sudo` make the container's user root in the container; `false` by default.
    """
    user: NotRequired[User | None]
    volumes: NotRequired[list[VolumeSpec]]
    """
    The volumes to mount. Each can be sized, retained and backed up by itself.
    """
    workdir: NotRequired[Text | None]
    arch: NotRequired[Arch | None]
    backup: NotRequired[Backup | None]
    files: NotRequired[dict[str, Text]]
    """
    Text files, by absolute path, that are written into each new container. Their contents are not secret.
    """
    filesystem: NotRequired[Filesystem | None]
    fleet: NotRequired[Name | None]
    hooks: NotRequired[Hooks]
    idle: NotRequired[Idle | None]
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    protected: NotRequired[bool | None]
    """
    With `true`, nothing deletes the sandbox, not even its `ttl`.
    """
    public: NotRequired[Public | None]
    region: NotRequired[Name | None]
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables, each set to the `host:port` of one of the project's services, which the sandbox may then reach.
    Each new container waits until those services are up.
    """
    reschedule: NotRequired[bool | None]
    """
    Lets the sandbox start again on another node when its own is lost, from its newest snapshot or else empty.
    """
    ttl: NotRequired[Span | None]
    webhook: NotRequired[Receiver | None]
    from_snapshot: NotRequired[Reference | None]
    labels: NotRequired[dict[str, Text]]
    """
    The labels of the template itself. Its sandboxes do not get them.
    """
    pool: NotRequired[PoolSpec | None]
    name: NotRequired[Name | None]


class Build(Resource):
    sandbox: NotRequired[Id | None]
    snapshot: NotRequired[Id | None]
    step: int
    """
    The step that the build is at, or ended at. Its own steps count from 1, and Davit's come before and after them.
    """


class Certificate(Resource):
    next_order_at: Timestamp
    """
    When the certificate is next renewed, or tried for again.
    """
    not_after: NotRequired[Timestamp | None]


class Delivery(DeliveryStatus):
    created_at: Timestamp
    event: Event
    id: Id
    """
    The delivery's id. It is sent as `webhook-id`, and is the same on every attempt and replay.
    """
    owner: ResourceName
    """
    The webhook that the delivery is for, or the sandbox if the delivery is for a sandbox's own `webhook`.
    """
    state: State


class Domain(Resource, DomainStatus):
    record: DnsRecord
    """
    The record that proves the domain, for as long as it is in DNS.
    """


class Fleet(Resource):
    allocated: Quantities
    capacity: Quantities
    """
    The total capacity of the fleet's nodes.
    """
    cost: NotRequired[Cost | None]
    last_decision: NotRequired[Decision | None]
    nodes: dict[str, int]
    """
    How many nodes the fleet has in each state.
    """
    servers: list[Server]
    """
    Every server that the fleet pays for, or may be paying for.
    """
    warnings: list[str]
    """
    Problems that do not stop the fleet.
    """


class Flow(Resource):
    finished_at: NotRequired[Timestamp | None]
    node: NotRequired[str | None]
    orders_taken: NotRequired[int]
    """
    How many requests to stop or restart the flow's steps and stages have been taken up.
    """
    regex_micros: NotRequired[int]
    """
    The CPU time that the regexes of the flow's `results` have used, in microseconds. The limit is 10 s.
    """
    stage: NotRequired[str | None]
    """
    The stage that is active.
    """
    started_at: NotRequired[Timestamp | None]
    steps: NotRequired[list[Step]]
    """
    The flow's steps, in the order of the spec.
    """
    stop_reason: NotRequired[StopReason | None]
    expires_at: NotRequired[Timestamp | None]
    refused_connections: NotRequired[int]
    """
    How many connections and look-ups its egress rules have refused.
    """


class FlowSpec(TypedDict):
    arch: NotRequired[Arch | None]
    fleet: NotRequired[Name | None]
    isolation: NotRequired[Isolation | None]
    labels: NotRequired[dict[str, Text]]
    network: NotRequired[NetworkSpec]
    """
    The egress rules and credentials of every step. A step's own `network` replaces the fields that it sets.
    """
    node_labels: NotRequired[dict[str, Text]]
    """
    Only nodes with all these labels are considered.
    """
    public: NotRequired[bool]
    """
    With `true`, the URLs of the flow's steps need no token.
    """
    region: NotRequired[Name | None]
    requires: NotRequired[dict[str, Requirement]]
    """
    Variables of every step, each set to the `host:port` of one of the project's services. A step waits until those
    services are up.
    """
    steps: list[StepSpec]
    """
    Stages run in the order of their first steps.
    """
    timeout: NotRequired[Span | None]
    ttl: NotRequired[Span | None]
    variables: NotRequired[dict[str, Text]]
    """
    What `%%variables.NAME%%` stands for.
    """
    webhook: NotRequired[Receiver | None]


class Key(Resource):
    key: NotRequired[str | None]
    """
    What to send as `Authorization: Bearer`. Only the response that created the key has it.
    """
    project: str
    scope: Scope


class Node(Resource, NodeDetail, NodeStatus):
    pass


class PageBuild(TypedDict):
    items: list[Build]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageCertificate(TypedDict):
    items: list[Certificate]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageDelivery(TypedDict):
    items: list[Delivery]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageDomain(TypedDict):
    items: list[Domain]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageFleet(TypedDict):
    items: list[Fleet]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageFlow(TypedDict):
    items: list[Flow]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageKey(TypedDict):
    items: list[Key]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageNode(TypedDict):
    items: list[Node]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageRollout(TypedDict):
    items: list[Rollout]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageSandbox(TypedDict):
    items: list[Sandbox]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageSchedule(TypedDict):
    items: list[Schedule]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageSecret(TypedDict):
    items: list[Secret]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageService(TypedDict):
    items: list[Service]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageTemplate(TypedDict):
    items: list[Template]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageVolume(TypedDict):
    items: list[Volume]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageVolumeSnapshot(TypedDict):
    items: list[VolumeSnapshot]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class PageWebhook(TypedDict):
    items: list[Webhook]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """


class Project(Resource):
    used: Usage
    """
    What counts against the project's quota. Pool members do not count, since they make way for other work.
    """


class Run1(TypedDict):
    sandbox: SandboxSpec


class Run2(TypedDict):
    flow: FlowSpec


Run: TypeAlias = Run1 | Run2 | Run3 | Run4 | Run5 | Run6
"""
Create a sandbox or a flow, or act on the sandbox with this name.
"""


class Status(TypedDict):
    cron: Cron
    deliveries: dict[str, int]
    fleets: dict[str, int]
    flows: NotRequired[dict[str, int]]
    gateways: NotRequired[list[Gateway]]
    installation: NotRequired[Id | None]
    jobs: dict[str, int]
    nodes: dict[str, int]
    operator: bool
    """
    Whether the caller is an operator.
    """
    project: ProjectStatus
    queue: Queue
    sandboxes: dict[str, int]
    """
    How many sandboxes are in each state.
    """
    schedules: dict[str, int]
    services: NotRequired[dict[str, int]]
    sidecars: list[Sidecar]
    tasks: list[Task]
    time: Timestamp
    """
    Redis's clock.
    """
    version: str
    """
    The API's release.
    """
    warnings: list[Warning]


class PutScheduleBody(TypedDict):
    catch_up: NotRequired[Span | None]
    cron: Crontab
    keep: NotRequired[int | None]
    """
    How many of the schedule's sandboxes or flows are kept after they have ended; 3 by default.
    """
    labels: NotRequired[dict[str, Text]]
    overlap: NotRequired[Overlap | None]
    run: Run
    timezone: NotRequired[Zone | None]
    name: NotRequired[Name | None]


class PageProject(TypedDict):
    items: list[Project]
    """
    The page's items, newest first.
    """
    next_cursor: NotRequired[str | None]
    """
    Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    """
