//! How large the headers of a request or of an answer may be.

pub const MAX_HEADERS: usize = 500;
pub const MAX_HEADER_BYTES: usize = 128 * 1024;
/// How many headers the HTTP parsers accept. It is above `MAX_HEADERS`, because a parser refuses without saying why.
pub const PARSED_HEADERS: usize = 1024;
/// How many bytes of headers the HTTP/2 parser accepts. HTTP/1.1's parser has a limit of its own, of about this size.
pub const PARSED_HTTP2_BYTES: u32 = 400 * 1024;

/// The header limits in words, for a refusal's message.
pub fn limit_in_words() -> String {
    format!("the limit of {MAX_HEADERS} headers, and {} KiB in all", MAX_HEADER_BYTES / 1024)
}
