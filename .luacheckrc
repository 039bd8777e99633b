-- The files are joined into one program, so base.lua's locals are in scope everywhere.
std = "lua51"
max_line_length = 120
read_globals = { "redis", "cjson", "KEYS", "ARGV" }

local modules = {
  "Record", "Resource", "Event", "Queue", "WaitQueue", "Semaphore", "Job", "Node", "Fit", "Idempotency", "Holder",
  "Kinds", "Secret", "Volume", "Image", "Quota", "Pool", "Timer", "Call", "Fleet", "Service", "Replica", "Route",
  "Flow", "Sandbox", "Template", "Rollout", "PendingUpdate", "Usage", "Snapshot", "PendingVolumes", "Origin", "Budget",
}
local helpers = {
  "FORMAT", "SYSTEM", "DEFAULT_PROJECT", "META", "call", "key", "now", "unless_empty", "refuse", "info", "commit", "reply",
  "IS_FULL", "DAMAGED_RETRY_MS", "in_isolation",
}

files["shared/lua"] = { read_globals = helpers, globals = { "args", (table.unpack or unpack)(modules) } }
-- What it declares is used by the files that follow it.
files["shared/lua/lib/base.lua"] = { ignore = { "211", "241" } }
