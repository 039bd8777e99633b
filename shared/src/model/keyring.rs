//! The keys that `DAVIT_SECRET_KEY` gives. Secrets are sealed with AES-256-GCM, bound to their project and name. Each
//! call has a key of its own, for what it sends through Redis.

use crate::model::id::{Id, random_bytes};
use crate::model::record::Project;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use data_encoding::{BASE64, HEXLOWER};
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

const NONCE_BYTES: usize = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed {
    /// The id of the key that the value was sealed with.
    pub key: String,
    /// The nonce and the ciphertext, in base64.
    ciphertext: String,
    /// A digest that tells whether a value is the same as before. It is keyed, so it cannot be used to guess the value.
    pub digest: String,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("DAVIT_SECRET_KEY is not set")]
    NoKey,
    #[error("it was sealed with key {0}, which is neither DAVIT_SECRET_KEY nor in DAVIT_SECRET_KEY_PREVIOUS")]
    UnknownKey(String),
    #[error("its stored value has been altered")]
    Altered,
}

#[derive(Clone)]
struct Key {
    id: String,
    cipher: [u8; 32],
    digest: [u8; 32],
    calls: [u8; 32],
    tokens: [u8; 32],
}

/// The key of one call.
#[derive(Clone)]
pub struct CallKey {
    /// The id of the keyring's key that it was made from.
    pub id: String,
    key: [u8; 32],
}

impl CallKey {
    /// `context` says where in the call the bytes belong, so that they cannot be moved or sent again.
    pub fn seal(&self, context: &str, bytes: &[u8]) -> Vec<u8> {
        davit_cipher::seal(&self.key, random_bytes(), context.as_bytes(), bytes)
    }

    pub fn open(&self, context: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        davit_cipher::open(&self.key, context.as_bytes(), sealed)
    }
}

/// The key of one container's guest. It gives nothing away about the installation's secret, or another guest's key.
pub fn guest_key(secret: &str, container: &str) -> String {
    HEXLOWER.encode(&keyed_digest(secret.as_bytes(), &[container]))
}

fn keyed_digest(key: &[u8], parts: &[&str]) -> [u8; 32] {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| mac.update(part.as_bytes()));
    mac.finalize().into_bytes().into()
}

impl Key {
    fn parse(setting: &str, text: &str) -> Result<Self, String> {
        let root = BASE64.decode(text.trim().as_bytes()).ok().filter(|root| root.len() == 32);
        let root =
            root.ok_or_else(|| format!("{setting}: must be base64 of 32 bytes, as from `openssl rand -base64 32`"))?;
        let derive = |purpose| keyed_digest(&root, &[purpose]);
        let id = HEXLOWER.encode(&derive("id")[..4]);
        Ok(Self {
            id,
            cipher: derive("cipher"),
            digest: derive("digest"),
            calls: derive("calls"),
            tokens: derive("tokens"),
        })
    }

    fn for_call(&self, call: &Id) -> CallKey {
        CallKey { id: self.id.clone(), key: keyed_digest(&self.calls, &[call.as_str()]) }
    }
}

/// The key that seals, then earlier keys that only open. It may be empty.
#[derive(Clone, Default)]
pub struct Keyring(Vec<Key>);

fn binding(project: &Project, name: &str) -> String {
    format!("{}:{name}:", project.as_str())
}

impl Keyring {
    /// Builds the keyring from the settings `DAVIT_SECRET_KEY` and `DAVIT_SECRET_KEY_PREVIOUS`.
    pub fn from_settings(current: Option<&str>, previous: Option<&str>) -> Result<Self, String> {
        if current.is_none() && previous.is_some() {
            return Err("DAVIT_SECRET_KEY_PREVIOUS: is set, but DAVIT_SECRET_KEY is not".into());
        }
        let previous = previous
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(|key| Key::parse("DAVIT_SECRET_KEY_PREVIOUS", key));
        current
            .map(|key| Key::parse("DAVIT_SECRET_KEY", key))
            .into_iter()
            .chain(previous)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// The id of the key that seals. An id gives nothing away.
    pub fn current_id(&self) -> Option<&str> {
        self.0.first().map(|key| key.id.as_str())
    }

    /// A token for `subject` under each key, the current key's first.
    pub(crate) fn tokens(&self, subject: &str) -> Vec<String> {
        self.0.iter().map(|key| HEXLOWER.encode(&keyed_digest(&key.tokens, &[subject]))).collect()
    }

    /// The seed of the gateways' key at a certificate authority, so that they share an account and none is stored.
    pub fn acme_seed(&self) -> Option<[u8; 32]> {
        self.0.first().map(|key| keyed_digest(&key.calls, &["acme account"]))
    }

    fn find(&self, id: &str) -> Result<&Key, KeyError> {
        self.0.first().ok_or(KeyError::NoKey)?;
        self.0.iter().find(|key| key.id == id).ok_or_else(|| KeyError::UnknownKey(id.into()))
    }

    /// The key for a new call. `None` if the keyring is empty.
    pub fn new_call_key(&self, call: &Id) -> Option<CallKey> {
        self.0.first().map(|key| key.for_call(call))
    }

    /// The key of a call that was sealed with the key `id`.
    pub fn call_key(&self, id: &str, call: &Id) -> Result<CallKey, KeyError> {
        self.find(id).map(|key| key.for_call(call))
    }

    pub fn seal(&self, project: &Project, name: &str, value: &str) -> Result<Sealed, KeyError> {
        let (key, binding) = (self.0.first().ok_or(KeyError::NoKey)?, binding(project, name));
        let nonce = random_bytes::<NONCE_BYTES>();
        let payload = Payload { msg: value.as_bytes(), aad: binding.as_bytes() };
        let ciphertext =
            Aes256Gcm::new(&key.cipher.into()).encrypt(&nonce.into(), payload).expect("a secret is small enough");
        Ok(Sealed {
            key: key.id.clone(),
            ciphertext: BASE64.encode(&[&nonce[..], &ciphertext].concat()),
            digest: HEXLOWER.encode(&keyed_digest(&key.digest, &[&binding, value])),
        })
    }

    pub fn open(&self, project: &Project, name: &str, sealed: &Sealed) -> Result<String, KeyError> {
        let key = self.find(&sealed.key)?;
        let bytes = BASE64.decode(sealed.ciphertext.as_bytes()).map_err(|_| KeyError::Altered)?;
        let (nonce, ciphertext) = bytes.split_first_chunk::<NONCE_BYTES>().ok_or(KeyError::Altered)?;
        let binding = binding(project, name);
        let value = Aes256Gcm::new(&key.cipher.into())
            .decrypt(&(*nonce).into(), Payload { msg: ciphertext, aad: binding.as_bytes() });
        value.ok().and_then(|value| String::from_utf8(value).ok()).ok_or(KeyError::Altered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_under_its_own_name() {
        let [old, new] = [1, 2].map(|byte| BASE64.encode(&[byte; 32]));
        let ring = |current, previous| Keyring::from_settings(Some(current), previous).unwrap();
        let project = Project::default();
        let [sealed, again] = [(); 2].map(|()| ring(&old, None).seal(&project, "a", "hunter2").unwrap());
        assert!(sealed.ciphertext != again.ciphertext && sealed.digest == again.digest);
        assert_eq!(ring(&new, Some(&old)).open(&project, "a", &sealed).unwrap(), "hunter2");
        assert!(matches!(ring(&new, None).open(&project, "a", &sealed), Err(KeyError::UnknownKey(_))));
        assert!(matches!(ring(&old, None).open(&project, "b", &sealed), Err(KeyError::Altered)));
        assert!(matches!(ring(&old, None).open(&Project::system(), "a", &sealed), Err(KeyError::Altered)));
    }
}
