-- The files are joined into one program, so the locals of the library are in scope in the files that follow them.
std = "lua51"
max_line_length = 120
read_globals = { "redis", "cjson", "KEYS", "ARGV" }

files["shared/lua"] = {
  globals = { "args", "found_reads", "found_records", "QUERIES", "call" },
  read_globals = {
    "FORMAT", "META", "IS_FULL", "LEASES", "HOLDERS", "CALLS", "prefix", "now", "reply", "refuse",
    "unless_empty", "stored_format", "store_format", "Sequence", "Queue", "WaitQueue", "Read", "Capacity", "Facts", "Call",
    "Lane", "first_score", "project_of", "DUMPING", "is_dumping", "Changes",
  },
}
-- The library's locals are used by the files that follow it.
files["shared/lua/lib"] = { ignore = { "211", "241" } }
