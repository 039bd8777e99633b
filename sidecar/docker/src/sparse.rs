//! Sparse files in volumes. The engine counts their whole length, and fills their holes in when it copies them. Both
//! are put right on the node itself, which takes root or `sudo`.

use crate::DockerNode;
use crate::fault::of_ssh;
use crate::volumes::WALK_DEADLINE;
use davit_runtime::{Fault, FaultKind};
use davit_ssh::Link;
use std::collections::HashMap;
use tokio::time::timeout;

/// Folders are measured in batches, so that `du` prints no more than the link keeps of a command's output.
const FOLDERS_AT_ONCE: usize = 40;
/// Frees the blocks of zeros in large files, for as long as a move can spare. Freeing blocks would change a file's
/// time, which is put back, and drop a program's capabilities, so programs are skipped. The paths are relative so that
/// a run which is left behind cannot reach the next try's files.
const DIG_HOLES: &str = r#"cd "$1" && timeout 300 find . -xdev -type f -size +1024k ! -perm -001 -exec sh -c '
    trap "late=1" TERM
    for file; do
      time=$(stat -c %y "$file") && { fallocate --dig-holes "$file"; touch -m -d "$time" "$file"; }
      [ -z "$late" ] || exit
    done' sh {} +"#;

impl DockerNode {
    /// What the script prints, which is nothing where the login cannot become root. `davit dev` never uses `sudo`.
    async fn run_as_root(&self, script: &str, arguments: &[&str]) -> Result<String, Fault> {
        let sudo = if matches!(self.link, Link::Local) { "exit" } else { "set -- sudo -n \"$@\"" };
        let elevate = format!(r#"[ "$(id -u)" = 0 ] || {sudo}; exec "$@" 2>/dev/null"#);
        let words = [&["sh", "-c", script, "sh"], arguments].concat();
        let ran = timeout(WALK_DEADLINE, self.link.shell(&elevate, &words)).await;
        let ran = ran.map_err(|_| Fault::new(FaultKind::Engine, "going through a volume's files took too long"))?;
        Ok(ran.map_err(of_ssh)?.output)
    }

    /// The bytes on disk, by folder. A folder that cannot be read is left out.
    pub(super) async fn disk_usage(&self, folders: &[&str]) -> Result<HashMap<String, u64>, Fault> {
        let mut usage = HashMap::new();
        for batch in folders.chunks(FOLDERS_AT_ONCE) {
            let table = self.run_as_root(r#"du -skx -- "$@""#, batch).await?;
            let rows = table.lines().filter_map(|row| row.split_once('\t'));
            usage.extend(rows.filter_map(|(kib, folder)| Some((folder.to_owned(), kib.parse::<u64>().ok()? * 1024))));
        }
        Ok(usage)
    }

    /// Nothing may be writing to the folder.
    pub(super) async fn dig_holes(&self, folder: &str) -> Result<(), Fault> {
        self.run_as_root(DIG_HOLES, &[folder]).await.map(drop)
    }
}
