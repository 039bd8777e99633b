//! A node's cache of inputs: who shares an entry, and when one is evicted.

use crate::model::id::Id;
use crate::model::record::Project;
use crate::model::spec::{InputMount, digest};
use crate::model::time::Moment;
use davit_fetcher_protocol::Cached;
use std::collections::BTreeMap;
use std::time::Duration;

const KEPT_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);
/// A version that has just been made may be between one fetcher and the next.
const KEPT_SUPERSEDED: Duration = Duration::from_secs(600);

/// When each version on a node was last seen in use.
pub type LastUses = BTreeMap<Cached, Moment>;

/// What is fetched with a secret or a signed URL is cached for its project alone. All projects share the rest.
pub fn cache_key(installation: &Id, project: &Project, input: &InputMount) -> String {
    let sources: Vec<_> = input.sources.iter().map(|it| it.source.without_signature()).collect();
    let is_private = input.sources.iter().zip(&sources).any(|(it, bare)| it.secret.is_some() || it.source != *bare);
    let identity = (installation, is_private.then_some(project), sources);
    digest(&serde_json::to_string(&identity).expect("a spec is plain data"))
}

/// Whether an unused version goes although the disk has space: it is old, or its input has a newer one.
pub fn has_expired(cached: &Cached, uses: &LastUses, now: Moment) -> bool {
    let Some(used_at) = uses.get(cached) else { return false };
    let is_superseded = uses.iter().any(|(other, at)| other.key == cached.key && at > used_at);
    now.since(*used_at) >= if is_superseded { KEPT_SUPERSEDED } else { KEPT_UNUSED }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{SandboxSpec, Spec};

    fn key(project: &str, input: &str) -> String {
        let body = format!(r#"{{"image": "a", "inputs": [{{{input}}}]}}"#);
        let container = SandboxSpec::from_request(body.as_bytes()).unwrap().1.blueprint.resolve().unwrap();
        cache_key(&"davit_1".into(), &project.into(), &container.inputs[0])
    }

    #[test]
    fn only_what_needs_no_credentials_is_shared_between_projects() {
        let public = r#""url": "https://a.example/f?id=1", "path": "/a""#;
        assert_eq!(key("one", public), key("two", &public.replace("\"/a\"", "\"/b\", \"writable\": true")));
        assert_ne!(key("one", public), key("one", &public.replace("id=1", "id=2")));
        let (secret, signed) = (format!(r#"{public}, "secret": "token""#), public.replace("id=", "X-Amz-Signature="));
        for private in [&secret, &signed] {
            assert_ne!(key("one", private), key("two", private));
            assert_ne!(key("one", private), key("one", public));
        }
        assert_eq!(key("one", &signed), key("one", &signed.replace("=1", "=2")));
    }

    #[test]
    fn a_version_expires_soon_after_a_newer_one_is_used_and_otherwise_after_a_week() {
        let cached = |key: &str, version: &str| Cached { key: key.into(), version: version.into() };
        let all = [cached("a", "old"), cached("a", "new"), cached("b", "only")];
        let uses = LastUses::from_iter(all.clone().into_iter().zip([Moment(0), Moment(1), Moment(0)]));
        let expired = |seconds: i64| all.each_ref().map(|it| has_expired(it, &uses, Moment(seconds * 1000)));
        assert_eq!(expired(60), [false; 3]);
        assert_eq!(expired(3600), [true, false, false]);
        assert_eq!(expired(8 * 24 * 3600), [true; 3]);
    }
}
