//! Text in shell commands.

/// A command that only keeps its container running.
pub const KEEP_RUNNING: &str = "while :; do sleep 3600; done";

/// Quotes `text` so that `sh` reads it as one word.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
