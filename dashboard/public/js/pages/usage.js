import { getSeldom } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { choice, field, hashWith } from "../listing.js";
import { card, empty, labels, table, title } from "../parts.js";

const HOUR = 3600;
const HOUR_MS = HOUR * 1000;
const ROWS_SHOWN = 500;

/** @type {(query: URLSearchParams) => Promise<Api["UsageReport"]>} */
function read(query) {
  const [bucket, group_by, cursor] = ["bucket", "group_by", "cursor"].map((name) =>
    query.get(name)?.replaceAll(" ", ""),
  );
  const from = new Date((Math.floor(Date.now() / HOUR_MS) - (bucket ? 1 : 7) * 24) * HOUR_MS).toISOString();
  return getSeldom(["usage"], { from, bucket, group_by, cursor });
}

/** @type {(route: Route) => Promise<Child>} */
export async function usage({ query }) {
  const filters = [field(query, "group_by", "group by: label.KEY, name"), choice(query, "bucket", ["hour"], "day")];
  const { items, next_cursor, bucket } = await read(query);
  const rows = table(items.toReversed().slice(0, ROWS_SHOWN), {
    "From (UTC)": ({ start }) => start.slice(0, bucket === "hour" ? 16 : 10).replace("T", " "),
    Group: (it) => labels(it.group),
    "Hours running": (it) => number(it.running_seconds / HOUR),
    "Hours paused": (it) => number(it.paused_seconds / HOUR),
    "Core hours": (it) => number(it.cpu_seconds / HOUR),
    "Core hours used": (it) => number(it.cpu_used_seconds / HOUR),
    "Memory, GiB hours": (it) => number(it.memory_mib_seconds / 1024 / HOUR),
    "Volumes, GiB hours": (it) => number(it.disk_mib_seconds / 1024 / HOUR),
    "Root disk, GiB hours": (it) => number(it.root_disk_mib_seconds / 1024 / HOUR),
  });
  return [
    title("Usage", null, filters),
    card(
      "",
      items.length ? rows : empty("Nothing has run lately.", "davit run nginx --label customer=42"),
      items.length > ROWS_SHOWN &&
        empty(`These are ${ROWS_SHOWN} rows of ${items.length}. For all:`, "davit usage --csv"),
      next_cursor && h("p", {}, h("a", { href: hashWith(query, { cursor: next_cursor }) }, "Later days")),
    ),
  ];
}
