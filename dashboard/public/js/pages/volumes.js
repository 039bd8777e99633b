import { h } from "../dom.js";
import { bytes, mebibytes } from "../format.js";
import { listing } from "../listing.js";
import { link, note, share, state, title, when } from "../parts.js";

const EXAMPLE = `davit apply -f - <<'END'
{ kind: sandbox, name: hello, image: nginx, volumes: [{ name: data, path: /data }] }
END`;

/** @type {Record<string, (volume: Api["Volume"]) => Child>} */
const VOLUMES = {
  Volume: (it) => [it.name, h("div", { class: "faint" }, it.id)],
  Owner: (it) => it.owner && link(it.owner),
  State: (it) => state(it.state),
  Node: (it) => it.node,
  Used: ({ size, used }) => (size ? share(used ?? 0, size, mebibytes) : used != null && mebibytes(used)),
  "Next backup": (it) => when(it.next_backup_at),
  Expires: (it) => when(it.expires_at),
};

/** @type {Record<string, (snapshot: Api["VolumeSnapshot"]) => Child>} */
const SNAPSHOTS = {
  Snapshot: (it) => it.name,
  Of: (it) => it.owner && [link(it.owner), ` / ${it.image ? "all its files" : it.volumes?.join(", ")}`],
  State: (it) => state(it.state),
  Purpose: (it) => it.purpose,
  Size: ({ contents }) => contents && `${bytes(contents.bytes)}, stored in ${bytes(contents.stored_bytes)}`,
  Taken: (it) => when(it.contents?.taken_at),
  Note: note,
};

/** @type {(route: Route) => Promise<Child>} */
export async function volumes({ query }) {
  const lists = await Promise.all([
    listing("volumes", query, { command: EXAMPLE, columns: VOLUMES }),
    listing("snapshots", query, { heading: "Snapshots", command: "davit snapshot create hello", columns: SNAPSHOTS }),
  ]);
  return [title("Volumes"), lists];
}
