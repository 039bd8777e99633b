//! Traces: the context that a request hands to its job, and where spans are sent.

use super::address::http_url;
use super::id::random_bytes;
use data_encoding::HEXLOWER;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

pub const HEADER: &str = "traceparent";
/// The `tracing` target of the span that a job's work begins with, and of the spans in it. No log shows either.
pub const ROOT_TARGET: &str = "otel::root";
pub const CHILD_TARGET: &str = "otel::child";

/// A span that others are children of. It is stored as W3C's `traceparent` header has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TraceParent {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    pub is_sampled: bool,
}

fn hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    HEXLOWER.decode(text.as_bytes()).ok()?.try_into().ok()
}

impl TraceParent {
    /// `None` for a malformed header, which W3C says to ignore. A later version may have more fields.
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.splitn(5, '-');
        let ([version], trace, span) = (hex(fields.next()?)?, hex(fields.next()?)?, hex(fields.next()?)?);
        let ([flags], has_more) = (hex(fields.next()?)?, fields.next().is_some());
        let is_sound = version != 0xff && !(version == 0 && has_more) && trace != [0; 16] && span != [0; 8];
        is_sound.then_some(Self { trace, span, is_sampled: flags & 1 == 1 })
    }

    /// A new span in the parent's trace, or with no parent in a new trace.
    pub fn under(parent: Option<Self>) -> Self {
        let new = || Self { trace: random_bytes(), span: [0; 8], is_sampled: true };
        Self { span: random_bytes(), ..parent.unwrap_or_else(new) }
    }
}

impl From<TraceParent> for String {
    fn from(TraceParent { trace, span, is_sampled }: TraceParent) -> Self {
        format!("00-{}-{}-0{}", HEXLOWER.encode(&trace), HEXLOWER.encode(&span), u8::from(is_sampled))
    }
}

impl TryFrom<String> for TraceParent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("is not a traceparent")
    }
}

/// A receiver of OTLP over HTTP, as OpenTelemetry's usual settings name it.
#[derive(Clone)]
pub struct Collector {
    pub url: Url,
    pub headers: Vec<(String, String)>,
}

impl Collector {
    /// `setting` reads one setting by its name. The error quotes no value, since a header is often a key.
    pub fn from_settings(setting: impl Fn(&'static str) -> Option<String>) -> Result<Option<Self>, String> {
        let first = |names: [&'static str; 2]| names.into_iter().find_map(|name| Some((name, setting(name)?)));
        let is_disabled = setting("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let endpoint = first(["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"]);
        let Some((name, text)) = endpoint.filter(|_| !is_disabled) else { return Ok(None) };
        let whole = if name.contains("TRACES") { text } else { format!("{}/v1/traces", text.trim_end_matches('/')) };
        let url = http_url(&whole).ok_or_else(|| format!("{name}: must be a URL, such as http://localhost:4318"))?;
        let (name, list) =
            first(["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"]).unwrap_or_default();
        let header = |pair: &str| {
            let (key, value) = pair.split_once('=')?;
            Some((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
        };
        let headers: Option<_> = list.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect();
        Ok(Some(Self {
            url,
            headers: headers.ok_or_else(|| format!("{name}: must look like name=value,other=value"))?,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_as_w3c_says() {
        let ids = format!("{}-{}", "a1".repeat(16), "b2".repeat(8));
        let read = |header: String| TraceParent::parse(&header).map(String::from);
        assert_eq!(read(format!("00-{ids}-03")), Some(format!("00-{ids}-01")));
        assert_eq!(read(format!("01-{ids}-00-more")), Some(format!("00-{ids}-00")));
        let zero = format!("00-{}-{}-01", "0".repeat(32), "b2".repeat(8));
        for bad in [
            format!("ff-{ids}-01"),
            format!("00-{ids}-01-more"),
            format!("00-{ids}"),
            format!("00-{}-01", ids.to_uppercase()),
            zero,
        ] {
            assert_eq!(read(bad.clone()), None, "{bad}");
        }
    }

    #[test]
    fn only_the_general_endpoint_is_given_a_path_and_no_error_quotes_a_header() {
        let of = |all: &[(&str, &str)]| {
            let setting = |name: &str| {
                all.iter().find(|(it, _)| name == format!("OTEL_EXPORTER_OTLP_{it}")).map(|it| it.1.into())
            };
            Collector::from_settings(setting).map(|found| found.map(|it| (it.url.to_string(), it.headers)))
        };
        let general = of(&[("ENDPOINT", "http://a/otlp/"), ("HEADERS", "authorization=Basic%20x=, ")]);
        assert_eq!(
            general,
            Ok(Some(("http://a/otlp/v1/traces".into(), vec![("authorization".into(), "Basic x=".into())])))
        );
        assert_eq!(
            of(&[("ENDPOINT", "http://a"), ("TRACES_ENDPOINT", "http://b/t")]),
            Ok(Some(("http://b/t".into(), vec![])))
        );
        assert!(!of(&[("ENDPOINT", "http://a"), ("HEADERS", "hunter2")]).unwrap_err().contains("hunter2"));
        assert_eq!(of(&[("HEADERS", "a=b")]), Ok(None));
    }
}
