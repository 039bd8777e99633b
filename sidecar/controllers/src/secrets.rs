//! Opening secrets, and keeping their values out of what is stored or shown.

use crate::Services;
use aho_corasick::{AhoCorasick, AhoCorasickKind};
use davit_engine::WorkError;
use davit_runtime::Credentials;
use davit_shared::model::api::Failure;
use davit_shared::model::keyring::KeyError;
use davit_shared::model::record::{Project, Ref, SecretVersionId};
use davit_shared::model::spec::SecretName;
use davit_shared::model::vocabulary::Phase;
use davit_shared::policy::sidecars::Dependency;
use davit_shared::store::FoundSecret;
use std::collections::BTreeMap;
use std::ops::Range;

const MASK: &str = "[secret]";
/// Shorter pieces of a secret are too likely to be ordinary text.
const SHORTEST_PIECE: usize = 4;
/// Bounds the memory of one reader of logs. The shortest secrets come first.
const MAX_MASKED_BYTES: usize = 256 * 1024;
/// A longer secret is looked for in parts of this size, which bounds the work for each byte of output.
const PATTERN_BYTES: usize = 32;

/// Reads one project's secrets. A failure is put down to `phase`.
pub struct Vault<'a> {
    pub services: &'a Services,
    pub project: &'a Project,
    /// The resource whose inline secrets the vault may read.
    pub owner: &'a Ref,
    pub phase: Phase,
}

impl Vault<'_> {
    fn missing(&self, name: &str) -> WorkError {
        WorkError::failed(
            Failure::new(self.phase.clone(), "secret_missing", format!("secret `{name}` has been deleted")),
            true,
        )
    }

    fn open(&self, name: &str, found: &FoundSecret) -> Result<String, WorkError> {
        self.services.options.keyring.open(self.project, name, &found.version.sealed).map_err(|why| {
            let message = format!("this sidecar cannot read secret `{name}`: {why}");
            WorkError::failed(Failure::new(self.phase.clone(), "secret_unreadable", message), false)
        })
    }

    /// Passes the work on if one of the secrets is sealed with a key that this sidecar lacks and another may have.
    async fn pass_on_unreadable(&self, found: &BTreeMap<String, FoundSecret>) -> Result<(), WorkError> {
        for (name, FoundSecret { version, .. }) in found {
            let opened = self.services.options.keyring.open(self.project, name, &version.sealed);
            if let Err(why @ (KeyError::NoKey | KeyError::UnknownKey(_))) = opened {
                return self.services.pass_on(Dependency::SecretKey(version.sealed.key.clone()), why).await;
            }
        }
        Ok(())
    }

    /// Passes the work on if this sidecar lacks a key for these secrets. Call it before work that will need them and
    /// could not be passed on once it has begun.
    pub async fn check_keys(&self, versions: &BTreeMap<String, SecretVersionId>) -> Result<(), WorkError> {
        if versions.is_empty() { Ok(()) } else { self.find(versions).await.map(drop) }
    }

    /// The newest version of each named secret that exists.
    async fn newest(&self, names: &[&str]) -> Result<BTreeMap<String, SecretVersionId>, WorkError> {
        let wanted: Vec<_> = names.iter().map(|name| (*name, None)).collect();
        let found = self.services.store.secrets(self.project, self.owner, &wanted).await?;
        Ok(found.into_iter().map(|(name, found)| (name, found.version_id())).collect())
    }

    /// The newest version of each named secret. All of them must exist.
    pub async fn require_newest(&self, names: &[&str]) -> Result<BTreeMap<String, SecretVersionId>, WorkError> {
        let versions = self.newest(names).await?;
        let absent = names.iter().find(|name| !versions.contains_key(**name));
        absent.map_or(Ok(versions), |name| Err(self.missing(name)))
    }

    /// Whether any of the secrets now has another value. A new version alone does not say: storing the same value under
    /// a new key makes a new version too.
    pub async fn have_changed(&self, versions: &BTreeMap<String, SecretVersionId>) -> Result<bool, WorkError> {
        let mut newer = self.newest(&versions.keys().map(String::as_str).collect::<Vec<_>>()).await?;
        newer.retain(|name, version| versions.get(name) != Some(version));
        let older = versions
            .iter()
            .filter(|(name, _)| newer.contains_key(*name))
            .map(|(name, version)| (name.clone(), version.clone()))
            .collect();
        let newer = self.values(&newer).await?;
        match self.values(&older).await {
            Err(WorkError::Failed { .. }) => Ok(true),
            older => Ok(older? != newer),
        }
    }

    /// The secrets that are still stored at the given versions.
    async fn find(
        &self,
        versions: &BTreeMap<String, SecretVersionId>,
    ) -> Result<BTreeMap<String, FoundSecret>, WorkError> {
        let wanted: Vec<_> = versions.iter().map(|(name, version)| (name.as_str(), Some(version.number))).collect();
        let mut found = self.services.store.secrets(self.project, self.owner, &wanted).await?;
        found.retain(|name, found| versions.get(name) == Some(&found.version_id()));
        self.pass_on_unreadable(&found).await?;
        Ok(found)
    }

    /// The secrets' values at the given versions, by name.
    pub async fn values(
        &self,
        versions: &BTreeMap<String, SecretVersionId>,
    ) -> Result<BTreeMap<String, String>, WorkError> {
        let found = self.find(versions).await?;
        let value =
            |name: &String| Ok((name.clone(), self.open(name, found.get(name).ok_or_else(|| self.missing(name))?)?));
        versions.keys().map(value).collect()
    }

    /// A mask for logs. It skips any secret that has been deleted, so that the logs stay readable.
    pub async fn mask(&self, versions: &BTreeMap<String, SecretVersionId>) -> Result<Mask, WorkError> {
        let values: Result<Vec<_>, _> =
            self.find(versions).await?.iter().map(|(name, found)| self.open(name, found)).collect();
        Ok(Mask::of(&values?))
    }

    /// A mask for what goes into events. It fails if any of the secrets has been deleted.
    pub async fn whole_mask(&self, versions: &BTreeMap<String, SecretVersionId>) -> Result<Mask, WorkError> {
        Ok(Mask::of(&self.values(versions).await?.into_values().collect::<Vec<_>>()))
    }

    /// The values for a container that runs on while its secrets change. The newest version stands in for one that is
    /// no longer stored, and a secret that has been deleted is left out.
    pub async fn values_or_newest(
        &self,
        versions: &BTreeMap<String, SecretVersionId>,
    ) -> Result<BTreeMap<String, String>, WorkError> {
        let mut found = self.find(versions).await?;
        let gone: Vec<_> =
            versions.keys().filter(|name| !found.contains_key(*name)).map(|name| (name.as_str(), None)).collect();
        found.extend(self.services.store.secrets(self.project, self.owner, &gone).await?);
        found.iter().map(|(name, found)| Ok((name.clone(), self.open(name, found)?))).collect()
    }

    pub async fn credentials(&self, secret: Option<&SecretName>) -> Result<Option<Credentials>, WorkError> {
        let Some(name) = secret else { return Ok(None) };
        let (value, _) = self.newest_value(name.as_str()).await?;
        let (user, password) = value.trim().split_once(':').ok_or_else(|| {
            let message = format!("secret `{name}` must be `user:password` to serve as a registry_secret");
            WorkError::failed(Failure::new(Phase::Pull, "secret_unreadable", message), true)
        })?;
        Ok(Some(Credentials { user: user.into(), password: password.into() }))
    }

    pub async fn newest_value(&self, name: &str) -> Result<(String, FoundSecret), WorkError> {
        let mut found = self.services.store.secrets(self.project, self.owner, &[(name, None)]).await?;
        self.pass_on_unreadable(&found).await?;
        let found = found.remove(name).ok_or_else(|| self.missing(name))?;
        Ok((self.open(name, &found)?, found))
    }

    /// A container's own output, without the secrets that it was given.
    pub async fn redact(&self, versions: &BTreeMap<String, SecretVersionId>, output: &str) -> String {
        match self.values(versions).await {
            Ok(values) => redact(output, values.values()).await,
            Err(_) => "[withheld, since a secret that it may hold can no longer be read]".into(),
        }
    }
}

/// A secret, and each of its lines.
fn pieces(secret: &str) -> impl Iterator<Item = &str> {
    secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_PIECE).chain([secret])
}

/// Hides secrets in whole lines of output, in one pass.
pub struct Mask(AhoCorasick);

impl Mask {
    fn of(secrets: &[String]) -> Self {
        let mut all: Vec<_> =
            secrets.iter().flat_map(|secret| pieces(secret)).filter(|piece| !piece.trim_end().contains('\n')).collect();
        all.sort_by_key(|piece| piece.len());
        let mut bytes = 0;
        all.retain(|piece| {
            bytes += piece.len();
            bytes <= MAX_MASKED_BYTES
        });
        let mut patterns = Vec::new();
        for piece in all.into_iter().map(str::as_bytes) {
            // The last part overlaps the one before it, so that it is not short enough to be ordinary text.
            patterns.extend(piece.chunks_exact(PATTERN_BYTES).chain(piece.rchunks(PATTERN_BYTES).take(1)));
        }
        patterns.sort_unstable();
        patterns.dedup();
        // A DFA would take up to 1 KiB for each byte of the patterns.
        let built = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(patterns);
        Self(built.expect("the patterns are few enough"))
    }

    /// Matches that overlap or touch become one mask.
    pub fn apply(&self, line: &[u8]) -> Vec<u8> {
        let mut hidden: Vec<Range<usize>> = Vec::new();
        for found in self.0.find_overlapping_iter(line) {
            let mut start = found.start();
            while let Some(earlier) = hidden.pop_if(|earlier| earlier.end >= start) {
                start = start.min(earlier.start);
            }
            hidden.push(start..found.end());
        }
        let (mut shown, mut done) = (Vec::with_capacity(line.len()), 0);
        for range in hidden {
            shown.extend_from_slice(&line[done..range.start]);
            shown.extend_from_slice(MASK.as_bytes());
            done = range.end;
        }
        shown.extend_from_slice(&line[done..]);
        shown
    }
}

/// Output is cut to a length and into lines, so pieces of a secret are masked too.
async fn redact<'a>(output: &str, secrets: impl Iterator<Item = &'a String>) -> String {
    let mut hidden = vec![false; output.len()];
    for secret in secrets {
        for piece in pieces(secret) {
            // A tenant's secrets can have a million lines between them, and other work shares this thread.
            tokio::task::consume_budget().await;
            output.match_indices(piece).for_each(|(at, _)| hidden[at..at + piece.len()].fill(true));
            let (text, piece) = (output.as_bytes(), piece.as_bytes());
            for length in SHORTEST_PIECE..piece.len().min(text.len() + 1) {
                if text.starts_with(&piece[piece.len() - length..]) {
                    hidden[..length].fill(true);
                }
                if text.ends_with(&piece[..length]) {
                    hidden[text.len() - length..].fill(true);
                }
            }
        }
    }
    let mut shown = String::new();
    for (at, character) in output.char_indices() {
        match (hidden[at], at > 0 && hidden[at - 1]) {
            (false, _) => shown.push(character),
            (true, false) => shown.push_str(MASK),
            (true, true) => {}
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_of_logs_is_masked_once_however_the_secrets_overlap_the_mask() {
        let secrets =
            [vec!["e".to_owned(); 40], vec!["token".into(), "token-and-more".into(), "KEY\nc2VjcmV0\n".into()]]
                .concat();
        assert_eq!(
            super::Mask::of(&secrets).apply(b"e token-and-more \xff c2VjcmV0"),
            b"[secret] [secret] \xff [secret]"
        );
    }

    #[tokio::test]
    async fn a_secret_is_masked_whole_by_line_and_where_the_output_was_cut() {
        let secrets = ["hunter2-é-token".to_owned(), "-----KEY\nc2VjcmV0\n".to_owned()];
        for (output, shown) in [
            ("a=hunter2-é-token, b=hunter2-é-token.", "a=[secret], b=[secret]."),
            ("key: c2VjcmV0 read", "key: [secret] read"),
            ("é-token was cut, as is hunte", "[secret] was cut, as is [secret]"),
            ("nothing here", "nothing here"),
        ] {
            assert_eq!(super::redact(output, secrets.iter()).await, shown);
        }
    }
}
