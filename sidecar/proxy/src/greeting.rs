//! What a client's first bytes say of the host that it wants.

use hyper::http::uri::Authority;
use rustls::server::Acceptor;

pub const MAX_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 200;
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http,
    /// The client has sent what a server might yet take for TLS or HTTP.
    Unclear,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub protocol: Protocol,
    /// The name that the client claims to connect to, in lower case. It is never an address.
    pub name: Option<String>,
}

/// The name in a `Host` header, or in a URL.
pub fn host_name(authority: &[u8]) -> Option<String> {
    let authority = Authority::try_from(authority).ok()?;
    let name = authority.host().strip_suffix('.').unwrap_or(authority.host()).to_ascii_lowercase();
    rustls::pki_types::DnsName::try_from(name.as_str()).is_ok().then_some(name)
}

fn begins_like_request(bytes: &[u8], method: Option<&str>) -> bool {
    let Some(target) = method.and_then(|method| bytes.trim_ascii_start().strip_prefix(method.as_bytes())) else {
        return false;
    };
    let target = target.trim_ascii_start().to_ascii_lowercase();
    target.is_empty() || [&b"/"[..], b"*", b"http"].iter().any(|start| target.starts_with(start))
}

impl Greeting {
    pub const UNKNOWN: Self = Self { protocol: Protocol::Other, name: None };

    const UNCLEAR: Self = Self { protocol: Protocol::Unclear, name: None };

    fn of_tls(mut bytes: &[u8]) -> Option<Self> {
        let (mut acceptor, nameless) = (Acceptor::default(), Self { protocol: Protocol::Tls, name: None });
        while !bytes.is_empty() {
            match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
                Some(None) => {}
                Some(Some(accepted)) => {
                    let name = accepted.client_hello().server_name().and_then(|name| host_name(name.as_bytes()));
                    return Some(Self { name, ..nameless });
                }
                None => return Some(nameless),
            }
        }
        None
    }

    fn of_text(bytes: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(bytes) {
            Ok(httparse::Status::Partial) => None,
            Ok(httparse::Status::Complete(_)) => {
                let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
                Some(Self { protocol: Protocol::Http, name: host.and_then(|host| host_name(host.value)) })
            }
            // Servers are more lenient than this parser.
            Err(_) if request.version.is_some() || begins_like_request(bytes, request.method) => Some(Self::UNCLEAR),
            Err(_) => Some(Self::UNKNOWN),
        }
    }

    /// `None` while more bytes are needed.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if *bytes.first()? == TLS_HANDSHAKE { Self::of_tls(bytes) } else { Self::of_text(bytes) }
    }

    /// For a client that has stopped short of a whole greeting.
    pub fn of_part(bytes: &[u8]) -> Self {
        if bytes.is_empty() { Self::UNKNOWN } else { Self::UNCLEAR }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_from_a_whole_request_and_is_never_an_address() {
        let named = |name: Option<&str>| Some(Greeting { protocol: Protocol::Http, name: name.map(Into::into) });
        assert_eq!(Greeting::of(b"GET / HTTP/1.1\r\nhost: A.Test.:81\r\n\r\n"), named(Some("a.test")));
        assert_eq!(Greeting::of(b"GET / HTTP/1.1\r\nHost: 203.0.113.1\r\n\r\n"), named(None));
        assert_eq!(Greeting::of(b"GET / HTTP/1.1\r\nHost : a.test\r\n\r\n"), Some(Greeting::UNCLEAR));
        assert_eq!(Greeting::of(b"GET / HTTP/1.1\r\nHost: a.te"), None);
        for lenient in ["GET / HTTP/1.2\r\n", "GET  / HTTP/1.1\r\n", "GET  ", "PRI * HTTP/2.0\r\n"] {
            assert_eq!(Greeting::of(lenient.as_bytes()), Some(Greeting::UNCLEAR), "{lenient}");
        }
        assert_eq!(Greeting::of(b"get key\r\n"), Some(Greeting::UNKNOWN));
        assert_eq!(Greeting::of(b"SSH-2.0-OpenSSH_10.0\r\n"), Some(Greeting::UNKNOWN));
        assert_eq!(Greeting::of(&[TLS_HANDSHAKE, 3, 1, 2, 0, 1]), None);
    }
}
