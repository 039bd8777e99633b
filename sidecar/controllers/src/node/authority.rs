//! The certificate authority that a project's containers trust for the hosts whose requests get credentials.
//!
//! Its keys follow from the installation's secret, and its signatures take no randomness. So every sidecar makes the same
//! certificates and none is stored. A node is given the key for the hosts, and never the authority's.

use crate::Services;
use davit_runtime::Fault;
use davit_shared::model::record::Project;
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::pkcs8::EncodePrivateKey;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SanType, SignatureAlgorithm,
};

struct Key {
    secret: SigningKey,
    public: Vec<u8>,
}

impl Key {
    fn derive(seed: &str, purpose: &str) -> Self {
        let mut bytes = blake3::Hasher::new().update(seed.as_bytes()).update(purpose.as_bytes()).finalize_xof();
        // About one number in 2^32 is too large to be a key.
        let secret = loop {
            let mut candidate = [0; 32];
            bytes.fill(&mut candidate);
            if let Ok(secret) = SigningKey::from_slice(&candidate) {
                break secret;
            }
        };
        Self { public: secret.verifying_key().to_sec1_point(false).as_bytes().into(), secret }
    }

    /// The parameters for a certificate of this key. Its dates are rcgen's own, which span centuries.
    fn parameters(&self, name: &str) -> CertificateParams {
        let mut parameters = CertificateParams::default();
        let serial = blake3::Hasher::new().update(&self.public).update(name.as_bytes()).finalize();
        parameters.serial_number = Some(serial.as_bytes()[..16].to_vec().into());
        parameters.key_identifier_method =
            KeyIdMethod::PreSpecified(blake3::hash(&self.public).as_bytes()[..20].into());
        parameters.distinguished_name = DistinguishedName::new();
        parameters.distinguished_name.push(DnType::CommonName, format!("{name:.64}"));
        parameters
    }
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Signer::<DerSignature>::sign(&self.secret, message).as_bytes().into())
    }
}

pub struct Authority {
    own: Key,
    for_hosts: Key,
}

impl Authority {
    pub async fn of(services: &Services, project: &Project) -> Result<Self, Fault> {
        // No container's id has a space, so this is no guest's key.
        let seed = services.guests.key(&format!("authority of {project}")).await?;
        Ok(Self { own: Key::derive(&seed, "own"), for_hosts: Key::derive(&seed, "hosts") })
    }

    fn parameters(&self) -> CertificateParams {
        let mut parameters = self.own.parameters("Davit egress proxy");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        parameters
    }

    /// The authority's certificate, as PEM.
    pub fn certificate(&self) -> String {
        self.parameters().self_signed(&self.own).expect("the parameters are fixed").pem()
    }

    /// A host's certificate as DER, and its key as PKCS #8.
    pub fn issue(&self, host: &str) -> (Vec<u8>, Vec<u8>) {
        let mut parameters = self.for_hosts.parameters(host);
        parameters.subject_alt_names = vec![SanType::DnsName(host.try_into().expect("a host name is ASCII"))];
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let certificate = parameters.signed_by(&self.for_hosts, &Issuer::new(self.parameters(), &self.own));
        let key = self.for_hosts.secret.to_pkcs8_der().expect("a key can be encoded");
        (certificate.expect("the parameters are valid").der().to_vec(), key.as_bytes().into())
    }
}
