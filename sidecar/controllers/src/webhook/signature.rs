//! Signatures, as Standard Webhooks specifies: HMAC-SHA256 of `id.timestamp.body`.

use crate::secrets::Vault;
use data_encoding::BASE64;
use davit_engine::WorkError;
use davit_shared::model::record::SecretVersionId;
use davit_shared::model::spec::SecretName;
use davit_shared::model::time::Moment;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::time::Duration;

/// After a key changes, the previous key signs too for this long, so that a receiver can switch.
const OVERLAP: Duration = Duration::from_secs(24 * 3600);

/// The keys to sign with, newest first.
pub async fn keys(vault: &Vault<'_>, secret: Option<&SecretName>, now: Moment) -> Result<Vec<String>, WorkError> {
    let Some(name) = secret.map(SecretName::as_str) else { return Ok(Vec::new()) };
    let (newest, found) = vault.newest_value(name).await?;
    let mut keys = vec![newest];
    if found.version.number > 1 && now.since(found.version.at) < OVERLAP {
        let before = SecretVersionId { number: found.version.number - 1, ..found.version_id() };
        keys.extend(vault.values(&[(name.to_owned(), before)].into()).await.unwrap_or_default().into_values());
    }
    Ok(keys)
}

/// The value of `webhook-signature`, or `None` with no keys. Only the newest key has to be usable.
pub fn header(keys: &[String], id: &str, timestamp: i64, body: &str) -> Result<Option<String>, &'static str> {
    let sign = |key: &String| {
        let key = BASE64.decode(key.trim().trim_start_matches("whsec_").as_bytes()).ok()?;
        let mac =
            Hmac::<Sha256>::new_from_slice(&key).ok()?.chain_update(format!("{id}.{timestamp}.")).chain_update(body);
        Some(format!("v1,{}", BASE64.encode(&mac.finalize().into_bytes())))
    };
    let Some((newest, earlier)) = keys.split_first() else { return Ok(None) };
    let newest = sign(newest).ok_or("its secret is not a signing key, which is `whsec_` and then base64")?;
    Ok(Some([newest].into_iter().chain(earlier.iter().filter_map(sign)).collect::<Vec<_>>().join(" ")))
}
