//! Text in shell commands.

/// Quotes `text` so that `sh` reads it as one word.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
