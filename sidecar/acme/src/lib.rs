//! Orders one certificate from an ACME authority. Whoever asks decides when, and stores the result.
//!
//! - `transport`: HTTP to the authority, and its rate limits.
//! - `challenge`: what each kind of challenge is answered with.
//! - `dns`: publishes a challenge's record, through `cloudflare`'s or `hetzner`'s API.

pub mod challenge;
mod cloudflare;
mod dns;
mod hetzner;
mod transport;

pub use cloudflare::Cloudflare;
pub use dns::{Dns, Provider};
pub use transport::RateLimited;

use anyhow::{Context, Result, anyhow, bail};
use davit_shared::model::record::{Challenge, ChallengeKind, Validity};
use davit_shared::model::time::Moment;
use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, Key, NewOrder, Order, OrderStatus, RetryPolicy,
};
use p256::pkcs8::EncodePrivateKey;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use std::time::Duration;
use tokio::sync::Mutex;
use transport::Transport;

pub const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(90));

pub struct Authority {
    pub directory: String,
    transport: Transport,
    account_key: PrivatePkcs8KeyDer<'static>,
    account: Mutex<Option<Account>>,
}

/// A certificate's chain and its private key, in PEM.
pub struct Obtained {
    pub chain: String,
    pub key: String,
    pub validity: Validity,
}

/// The library's own words for an authority's refusal begin "API error", and end with a long URN.
fn plainly(error: instant_acme::Error) -> anyhow::Error {
    match error {
        instant_acme::Error::Api(problem) => refusal(&problem),
        instant_acme::Error::Other(cause) => match cause.downcast::<RateLimited>() {
            Ok(limited) => (*limited).into(),
            Err(cause) => anyhow!("cannot reach the authority: {}", anyhow!(cause).root_cause()),
        },
        other => other.into(),
    }
}

fn refusal(problem: &instant_acme::Problem) -> anyhow::Error {
    anyhow!("the authority says: {}", problem.detail.as_ref().or(problem.r#type.as_ref()).map_or("no", String::as_str))
}

fn validity_of(chain: &str) -> Result<Validity> {
    let leaf = CertificateDer::from_pem_slice(chain.as_bytes())?;
    let dates = x509_parser::parse_x509_certificate(&leaf)?.1.validity.clone();
    let [not_before, not_after] = [dates.not_before, dates.not_after].map(|date| Moment(date.timestamp() * 1000));
    Ok(Validity { not_before, not_after })
}

/// The reason for a failed challenge is with the challenge, and not always with its order.
async fn cause_of_failure(order: &mut Order) -> Option<anyhow::Error> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    authorization.refresh().await.ok()?.challenges.iter().find_map(|challenge| challenge.error.as_ref().map(refusal))
}

impl Authority {
    /// The same `seed` always gives the same account.
    pub fn new(directory: String, seed: &[u8; 32]) -> Result<Self> {
        let account_key = p256::SecretKey::from_slice(seed)?.to_pkcs8_der()?.as_bytes().to_vec().into();
        Ok(Self { directory, transport: Transport::new()?, account_key, account: Mutex::default() })
    }

    /// Asking for an account with a key that has one gives that account.
    async fn account(&self) -> Result<Account, instant_acme::Error> {
        let mut known = self.account.lock().await;
        if let Some(account) = &*known {
            return Ok(account.clone());
        }
        let key = (Key::from_pkcs8_der(self.account_key.clone_key())?, self.account_key.clone_key().into());
        let builder = Account::builder_with_http(Box::new(self.transport.clone()));
        Ok(known.insert(builder.create_from_key(key, self.directory.clone()).await?.0).clone())
    }

    async fn new_order(&self, name: &str) -> Result<Order, instant_acme::Error> {
        let order = self.account().await?.new_order(&NewOrder::new(&[Identifier::Dns(name.into())])).await;
        if order.is_err() {
            // The authority may have forgotten the account.
            *self.account.lock().await = None;
        }
        order
    }

    /// `present` makes the challenge's answer visible to the authority. It is not called for a name that the authority
    /// has validated lately.
    pub async fn obtain<Presenting: Future<Output = Result<()>>>(
        &self,
        name: &str,
        kind: ChallengeKind,
        present: impl FnOnce(Challenge) -> Presenting,
    ) -> Result<Obtained> {
        let mut order = self.new_order(name).await.map_err(plainly)?;
        let mut authorizations = order.authorizations();
        let mut authorization =
            authorizations.next().await.context("the order has no authorization")?.map_err(plainly)?;
        if authorization.status == AuthorizationStatus::Pending {
            let offered = authorization.challenge(match kind {
                ChallengeKind::Http => ChallengeType::Http01,
                ChallengeKind::Alpn => ChallengeType::TlsAlpn01,
                ChallengeKind::Dns => ChallengeType::Dns01,
            });
            let mut offered = offered.context("the authority does not offer this kind of challenge")?;
            present(Challenge { kind, authorization: offered.key_authorization().as_str().into() }).await?;
            offered.set_ready().await.map_err(plainly)?;
        }
        let status = order.poll_ready(&POLLING).await.map_err(plainly);
        if !matches!(status, Ok(OrderStatus::Ready)) {
            let cause = cause_of_failure(&mut order).await.or(status.err());
            bail!(cause.unwrap_or_else(|| anyhow!("the authority refused the order, and gave no reason")));
        }
        let key = order.finalize().await.map_err(plainly)?;
        let chain = order.poll_certificate(&POLLING).await.map_err(plainly)?;
        Ok(Obtained {
            validity: validity_of(&chain).context("the authority's certificate cannot be read")?,
            chain,
            key,
        })
    }
}
