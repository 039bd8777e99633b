//! The names of the keys, without the installation's prefix. `docs/protocol.md` says what each holds.
//!
//! A name begins with `v2:`, so that no process of an earlier release writes to the key, unless the key is the same as
//! in format 1.

use std::fmt::Display;

macro_rules! keys {
    ($start:literal: $($constant:ident = $text:literal;)* - $($name:ident($($part:ident),+) = $pattern:literal;)*) => {
        $(pub const $constant: &str = concat!($start, $text);)*
        $(pub fn $name($($part: impl Display),+) -> String {
            format!(concat!($start, $pattern), $($part),+)
        })*
    };
}

keys! { "":
    FORMAT = "meta";
    TIMERS = "timers";
    ROUTES = "routes";
    GATEWAY_PORTS = "gateway_ports";
    GATEWAY_PORTS_RESTING = "gateway_ports:resting";
    -
    gateway_ports_resting(project) = "gateway_ports:resting:{}";
    events(project) = "events:{}";
    meters(project) = "meters:{}";
    metered(project, day) = "metered:{}:{}";
    ended(job) = "ended:{}";
    idempotency(project, key) = "idempotency:{}:{}";
    ran(project, key) = "ran:{}:{}";
    call(id) = "call:{}";

    resting_ports(node) = "resting_ports:{}";
    orphans(node) = "orphans:{}";
    images(node) = "images:{}";
    usable(node) = "usable:{}";
    time_outs(node) = "time_outs:{}";
    ticket(digest) = "ticket:{}";
    ticket_for(name) = "ticket_for:{}";
    report(name) = "report:{}";

    requests(template) = "requests:{}";
    rollout(reference, list) = "rollout:{}:{}";
}

keys! { "v2:":
    META = "meta";
    COUNTS = "counts";
    DUE = "due";
    DUE_TASKS = "due:tasks";
    DUE_DELIVERIES = "due:deliveries";
    LEASES = "leases";
    HOLDERS = "holders";
    SCHEDULES = "schedules";
    RETIRED = "retired";
    UNTRIMMED = "untrimmed";
    ON_HOLD = "on_hold";
    DAMAGED = "damaged";
    SAMPLES = "samples";
    SIDECARS = "sidecars";
    KEYS = "keys";
    KEY_IDS = "key_ids";
    RATES = "rates";
    PROJECT_RULES = "project_rules";
    SECRETS = "secrets";
    TEMPLATES = "templates";
    POOLED = "pooled";
    SPARES_DUE = "spares:due";
    FLEETS = "fleets";
    DEMAND = "demand";
    OUTLOOK = "outlook";
    OUT_OF_REACH = "out_of_reach";
    DRAINING = "draining";
    WITHDRAWN = "withdrawn";
    GATEWAYS = "gateways";
    HOSTS = "hosts";
    ORDERS = "orders";
    GENERATED = "generated";
    GATEWAY_PORTS_HELD = "gateway_ports:held";
    CALLS_NOTIFIER = "calls:notifier";
    OPEN_CALLS = "calls:open";
    WIDE_CALLS = "calls:wide";
    -
    record(reference) = "record:{}";
    texts(reference) = "texts:{}";
    names(project, kind) = "names:{}:{}";
    leaving(kind, name) = "leaving:{}:{}";
    index(project, kind) = "index:{}:{}";
    state_index(project, kind, state) = "index:{}:{}:state:{}";
    label_index(project, kind, name, value) = "index:{}:{}:label:{}={}";
    owner_index(project, kind, owner) = "index:{}:{}:owner:{}";
    deleted_label_index(project, kind, name, value) = "index:{}:{}:deleted:label:{}={}";
    deleted_owner_index(project, kind, owner) = "index:{}:{}:deleted:owner:{}";
    retired(project) = "retired:{}";
    events_of(reference) = "events:{}";
    orders(project) = "orders:{}";
    generated(project) = "generated:{}";
    webhooks(project) = "webhooks:{}";
    failing_schedules(project) = "failing_schedules:{}";
    started_empty(project) = "started_empty:{}";
    semaphore(name) = "semaphore:{}";
    waiting(name) = "waiting:{}";

    usage(project) = "usage:{}";
    pooled_usage(project) = "usage:{}:pooled";
    expiring(project) = "expiring:{}";

    free(node) = "free:{}";
    capacity(region, arch) = "capacity:{}:{}";
    nodes(tag) = "nodes:{}";
    demand_on(node) = "demand:{}";
    groups(node) = "groups:{}";
    vacating(node) = "vacating:{}";
    issued(node) = "issued:{}";
    subnets(node) = "subnets:{}";
    port_share(node, project) = "port_share:{}:{}";
    port_shares(node) = "port_shares:{}";
    stale_containers(node) = "stale_containers:{}";
    cpu_batch(node) = "cpu_batch:{}";
    inputs(node) = "inputs:{}";
    fleet(id) = "fleet:{}";

    pools(project) = "pools:{}";
    members(template, batch) = "members:{}:{}";
    warm(template, batch) = "warm:{}:{}";
    pooled_on(node) = "pooled:{}";
    gateway_ports_of(project) = "gateway_ports:of:{}";
    load(service) = "load:{}";
    awaiting(project, service) = "awaiting:{}:{}";

    open_calls(project) = "calls:open:{}";
    wide_calls(project) = "calls:wide:{}";
    calls_of(reference) = "calls:of:{}";
    grant(digest) = "grant:{}";
    uploads(reference) = "uploads:{}";
    faults(sidecar) = "faults:{}";
    tick(minute) = "tick:{}";
}
