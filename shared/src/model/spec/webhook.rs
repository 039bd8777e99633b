//! Webhooks: one resource's own, or a whole project's.

use super::name::check_labels;
use super::scalar::checked_string;
use super::{Fields, Invalid, Labels, SecretName, SecretReference, Spec, Text, unknown_word};
use crate::model::sparse::sparse;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use url::Url;
use utoipa::ToSchema;

const MAX_PATTERNS: usize = 50;

checked_string!(WebhookUrl, check_url, [String], "An `https://` or `http://` URL.");

/// A URL can hold a token, so it is never quoted.
fn check_url(text: &str) -> Result<(), String> {
    let url = Url::parse(text).map_err(|why| format!("is not a URL: {why}"))?;
    match () {
        () if text.len() > 2048 => Err("the limit is 2048 characters".into()),
        () if !matches!(url.scheme(), "https" | "http") => Err("must begin with https:// or http://".into()),
        () if !url.username().is_empty() || url.password().is_some() => {
            Err("cannot hold a user or password, since specs are not secret; check the signature instead".into())
        }
        () => Ok(()),
    }
}

checked_string!(
    EventPattern,
    check_pattern,
    [String],
    "An event's type, such as `sandbox.failed`; or `sandbox.*`, or `*`."
);

fn check_pattern(pattern: &str) -> Result<(), String> {
    let of_kind = |kind: &Kind| {
        let words = kind.states().iter().chain(kind.other_events()).chain(&["*"]);
        words.map(|word| format!("{kind}.{word}")).collect::<Vec<_>>()
    };
    let known: Vec<_> = Kind::RESOURCES.iter().chain([&Kind::Job]).flat_map(of_kind).collect();
    if pattern == "*" || known.iter().any(|known| known == pattern) {
        return Ok(());
    }
    Err(unknown_word("event type", pattern, &known.iter().map(String::as_str).collect::<Vec<_>>()))
}

sparse! {
    /// Which events are wanted. An empty part allows all.
    pub struct EventFilter {
        /// Each is an event's type, `kind.*` or `*`.
        pub types: Vec<String>,
        /// The labels that the event's resource must have.
        pub labels: BTreeMap<String, String>,
    }
}

impl EventFilter {
    pub fn matches(&self, event_type: &str, labels: &BTreeMap<String, String>) -> bool {
        let covers = |pattern: &String| match pattern.strip_suffix('*') {
            Some(start) => event_type.starts_with(start),
            None => pattern == event_type,
        };
        self.labels.iter().all(|(name, value)| labels.get(name) == Some(value))
            && (self.types.is_empty() || self.types.iter().any(covers))
    }
}

/// Where events go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {url: https://app.example.com/hook, secret: hook-key}")]
pub struct Receiver {
    pub url: WebhookUrl,
    /// The name of the stored secret that signs each request. Without a secret, requests are not signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretName>,
    /// The types of event to send; by default every state change, and the end of every job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<EventPattern>,
}

impl Receiver {
    /// `prefix` is the path of the receiver's fields.
    pub(super) fn check(&self, prefix: &str, invalid: &mut Invalid) {
        let path = format!("{prefix}events");
        invalid.require(self.events.len() <= MAX_PATTERNS, &path, format_args!("the limit is {MAX_PATTERNS}"));
        let never_sent = self.events.iter().any(|pattern| matches!(pattern.as_str(), "job.queued" | "job.running"));
        invalid.require(!never_sent, &path, "only a job's end is sent to webhooks");
    }

    pub(super) fn secret_reference(&self, prefix: &str) -> Option<SecretReference> {
        self.secret.as_ref().map(|name| SecretReference::new(format!("{prefix}secret"), name))
    }

    pub(super) fn filter(&self) -> EventFilter {
        EventFilter { types: self.events.iter().map(EventPattern::to_string).collect(), ..EventFilter::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct WebhookSpec {
    /// Where the events go. It is `None` only if `url` is missing or malformed.
    #[serde(flatten)]
    #[schema(value_type = Receiver)]
    pub receiver: Option<Receiver>,
    /// Only the events of resources that have all these labels are sent.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub selector: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

impl Spec for WebhookSpec {
    const KIND: Kind = Kind::Webhook;

    fn read(fields: &mut Fields<'_>) -> Self {
        let (url, secret, events) = (fields.take("url"), fields.take("secret"), fields.take_or_default("events"));
        Self {
            receiver: url.map(|url| Receiver { url, secret, events }),
            selector: fields.take_or_default("selector"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        match &self.receiver {
            Some(receiver) => receiver.check("", invalid),
            None => invalid.note("url", "is required"),
        }
        check_labels("selector", &self.selector, invalid);
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn secret_references(&self) -> Vec<SecretReference> {
        self.receiver.iter().filter_map(|receiver| receiver.secret_reference("")).collect()
    }

    fn subscription(&self) -> Option<EventFilter> {
        let labels = self.selector.0.iter().map(|(key, value)| (key.clone(), value.to_string())).collect();
        Some(EventFilter { labels, ..self.receiver.as_ref()?.filter() })
    }
}
