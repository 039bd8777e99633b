//! Image references: `[registry[:port]/]path[:tag][@digest]`.

use super::scalar::{checked_string, word};
use crate::model::id::Id;

checked_string!(
    Image,
    check_image,
    [String],
    "An image reference, such as `nginx:1.27` or `ghcr.io/acme/app@sha256:…`."
);

/// The repository of the images that are made on a node from snapshots. No registry can have its name.
const SNAPSHOTS: &str = "davit.invalid/snapshot:";

impl Image {
    /// The image that is a snapshot's root filesystem, laid over that snapshot's own image.
    pub fn of_snapshot(snapshot: &Id) -> Self {
        Self(format!("{SNAPSHOTS}{snapshot}"))
    }

    /// The snapshot that the image is made from, if it is made from one.
    pub fn snapshot(&self) -> Option<Id> {
        self.0.strip_prefix(SNAPSHOTS).map(Into::into)
    }

    /// The same repository at a digest.
    pub fn at(&self, digest: &str) -> Self {
        let Parts { registry, path, .. } = Parts::of(&self.0);
        Self(format!("{}{path}@{digest}", registry.map(|registry| format!("{registry}/")).unwrap_or_default()))
    }

    /// The host, with its port if it has one. `None` stands for Docker Hub.
    pub fn registry(&self) -> Option<&str> {
        Parts::of(&self.0).registry
    }

    /// The path after the registry, as it was written.
    pub fn repository(&self) -> &str {
        Parts::of(&self.0).path
    }

    /// What a registry is asked for: the digest, or else the tag.
    pub fn reference(&self) -> &str {
        let Parts { tag, digest, .. } = Parts::of(&self.0);
        digest.or(tag).unwrap_or("latest")
    }

    /// The reference with `latest` spelled out, since a pull with no tag fetches every tag.
    pub fn with_tag(&self) -> String {
        match Parts::of(&self.0) {
            Parts { tag: None, digest: None, .. } => format!("{self}:latest"),
            _ => self.0.clone(),
        }
    }
}

struct Parts<'a> {
    registry: Option<&'a str>,
    path: &'a str,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(reference: &'a str) -> Self {
        let (rest, digest) = split_off(reference, '@');
        let (registry, rest) = match rest.split_once('/') {
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (Some(first), rest),
            _ => (None, rest),
        };
        let (path, tag) = split_off(rest, ':');
        Self { registry, path, tag, digest }
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(head, tail)| (head, Some(tail)))
}

fn check_image(reference: &str) -> Result<(), String> {
    if reference.contains("://") {
        return Err("an image reference has no scheme; write it like ghcr.io/acme/app:1.0".into());
    }
    let Parts { registry, path, tag, digest } = Parts::of(reference);
    if let Some(registry) = registry {
        check_registry(registry).map_err(|why| format!("the registry {why}"))?;
    }
    check_path(path).map_err(|why| format!("the repository {why}"))?;
    if let Some(tag) = tag {
        word(tag, 128, "._-").map_err(|why| format!("the tag {why}"))?;
        if tag.starts_with(['.', '-']) {
            return Err("the tag cannot begin with `.` or `-`".into());
        }
    }
    let is_sha256 = |hex: &str| hex.len() == 64 && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    if digest.is_some_and(|digest| !digest.strip_prefix("sha256:").is_some_and(is_sha256)) {
        return Err("the digest must be `sha256:` and 64 lower-case hex digits".into());
    }
    Ok(())
}

fn check_registry(registry: &str) -> Result<(), String> {
    let (host, port) = split_off(registry, ':');
    word(host, 253, ".-")?;
    if host.split('.').any(|label| label.is_empty() || label.starts_with('-') || label.ends_with('-')) {
        return Err(format!("`{host}` is not a host name"));
    }
    if port.is_some_and(|port| port.starts_with('+') || port.parse::<u16>().is_err()) {
        return Err("has a port that is not a number up to 65535".into());
    }
    Ok(())
}

fn check_path(path: &str) -> Result<(), String> {
    word(path, 255, "/._-")?;
    if path.chars().any(|c| c.is_ascii_uppercase()) {
        return Err("must be in lower case".into());
    }
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|b| b == b'-');
    let well_formed = |part: &str| {
        part.starts_with(alphanumeric) && part.ends_with(alphanumeric) && part.split(alphanumeric).all(is_separator)
    };
    if !path.split('/').all(well_formed) {
        return Err("must be letters and digits, joined by single separators".into());
    }
    Ok(())
}
