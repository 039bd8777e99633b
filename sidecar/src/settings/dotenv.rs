//! `.env` files. The file may be another app's, so a line that cannot be read is a mistake only in its own setting.
//!
//! The dotenv crates stop at the first such line, and replace `$name` inside a value, which cuts keys short.

use std::collections::BTreeMap;

/// A setting's value, or why it cannot be read. The reason never quotes the value, which may be a secret.
pub type Value = Result<String, String>;

/// A file's text with no BOM, and with LF at the end of each line.
pub fn plain_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// As in a shell, the last line for a name wins. `file` is the name that errors give.
pub fn parse(file: &str, bytes: &[u8]) -> BTreeMap<String, Value> {
    let text = plain_text(bytes);
    let (mut settings, mut rest, mut line_number) = (BTreeMap::new(), text.as_str(), 1);
    while !rest.is_empty() {
        let line = rest.trim_start_matches(is_blank);
        let line = line.strip_prefix("export").filter(|after| after.starts_with(is_blank)).unwrap_or(line);
        let line = line.trim_start_matches(is_blank);
        let (name, after_name) =
            line.split_at(line.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(line.len()));
        let (value, after) = match after_name.trim_start_matches(is_blank).strip_prefix('=') {
            Some(written) => read_value(written),
            None => (Err("expected NAME=value"), split_line(after_name).1),
        };
        settings.insert(name.to_owned(), value.map_err(|why| format!("{file} line {line_number} ({name}): {why}")));
        line_number += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    settings
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() && character != '\n'
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Reads what follows `=`, and also returns the text from the next setting on.
fn read_value(written: &str) -> (Result<String, &'static str>, &str) {
    let (line, next_line) = split_line(written);
    let start = written.trim_start_matches(is_blank);
    let quote = start.chars().next().filter(|first| matches!(first, '\'' | '"'));
    let (raw, rest) = match quote.map(|quote| quoted(&start[1..], quote)) {
        Some(Some(found)) => found,
        Some(None) => return (Err("a value that begins with a quote must end with the same quote"), next_line),
        None => {
            let comment = line.match_indices('#').map(|(at, _)| at).find(|at| line[..*at].ends_with(is_blank));
            (line[..comment.unwrap_or(line.len())].trim(), next_line)
        }
    };
    let value = match quote {
        _ if raw.contains(char::REPLACEMENT_CHARACTER) => Err("the value is not UTF-8"),
        Some('\'') => Ok(raw.to_owned()),
        _ if raw.contains("${") => Err("`${…}` is not filled in; write the value itself, in single quotes"),
        Some(_) => Ok(unescape(raw)),
        None => Ok(raw.to_owned()),
    };
    (value, rest)
}

/// The text up to the closing quote, which may be on a later line, and the lines after that one.
fn quoted(text: &str, quote: char) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    let end = text.find(|character| {
        let closes = character == quote && !is_escaped;
        is_escaped = character == '\\' && quote == '"' && !is_escaped;
        closes
    })?;
    let (trailing, rest) = split_line(&text[end + 1..]);
    (trailing.trim().is_empty() || trailing.trim_start().starts_with('#')).then_some((&text[..end], rest))
}

fn unescape(text: &str) -> String {
    let unescaped = |part: &str| part.replace("\\n", "\n").replace("\\\"", "\"").replace("\\$", "$");
    text.split("\\\\").map(unescaped).collect::<Vec<_>>().join("\\")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_is_read_as_it_was_typed() {
        for (written, value) in [
            ("abc$Tail9", "abc$Tail9"),
            ("\"abc$Tail9\"", "abc$Tail9"),
            ("'${abc} #1'", "${abc} #1"),
            (r"a\b'c'd#e", r"a\b'c'd#e"),
            ("#abc", "#abc"),
            (" ssh-ed25519 AAAA me  # a comment", "ssh-ed25519 AAAA me"),
            (" # a comment", ""),
            (r#""a\nb\\n\"\d" # a comment"#, "a\nb\\n\"\\d"),
            ("'one\r\nB=two'", "one\nB=two"),
        ] {
            let settings = super::parse(".env", format!("B=1\nA={written}\nC=2").as_bytes());
            assert_eq!(["A", "B", "C"].map(|name| settings[name].clone().unwrap()), [value, "1", "2"], "{written}");
        }
    }
}
