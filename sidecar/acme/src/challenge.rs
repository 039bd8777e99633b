//! What each kind of challenge is answered with: RFC 8555 has HTTP and DNS, and RFC 8737 has ALPN.

use anyhow::Result;
use data_encoding::BASE64URL_NOPAD;
use davit_shared::model::record::{Challenge, ChallengeKind};
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};

/// The start of the path that an authority asks for. The challenge's token follows.
pub const HTTP_PATH: &str = "/.well-known/acme-challenge/";
pub const ALPN_PROTOCOL: &[u8] = b"acme-tls/1";

/// The page for this token, if the challenge is the token's.
pub fn page(challenge: Challenge, token: &str) -> Option<String> {
    let is_asked = challenge.kind == ChallengeKind::Http && challenge.authorization.split('.').next() == Some(token);
    is_asked.then_some(challenge.authorization)
}

pub fn certificate(name: &str, challenge: &Challenge) -> Result<CertifiedKey> {
    let (key, mut parameters) = (KeyPair::generate()?, CertificateParams::new([name.to_owned()])?);
    parameters.custom_extensions =
        vec![CustomExtension::new_acme_identifier(&Sha256::digest(&challenge.authorization))];
    let signer = any_supported_type(&PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    // `from_der` would parse the certificate, and refuse its critical extension.
    Ok(CertifiedKey::new(vec![parameters.self_signed(&key)?.der().clone()], signer))
}

/// A TXT record.
pub struct Record {
    pub name: String,
    pub value: String,
}

impl Record {
    pub fn of(name: &str, challenge: &Challenge) -> Self {
        Self {
            name: format!("_acme-challenge.{}", name.trim_start_matches("*.")),
            value: BASE64URL_NOPAD.encode(&Sha256::digest(&challenge.authorization)),
        }
    }

    /// The value as a zone file has it, which is how both providers take it.
    pub(crate) fn quoted(&self) -> String {
        format!("\"{}\"", self.value)
    }
}
