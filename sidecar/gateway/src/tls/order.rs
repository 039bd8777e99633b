//! One order of a certificate, from taking it in Redis to storing what came of it.

use super::Acme;
use crate::Gateway;
use anyhow::{Result, anyhow};
use davit_acme::challenge::Record;
use davit_acme::{Obtained, RateLimited};
use davit_shared::model::api::Failure;
use davit_shared::model::keyring::Keyring;
use davit_shared::model::record::{Challenge, ChallengeKind};
use davit_shared::policy::certificate::{Asker, Issued, LONGEST_ORDER, OrderError, Ticket, Wanted};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// The order is given up in time to store that, before another gateway may take it over.
const DEADLINE: Duration = LONGEST_ORDER.saturating_sub(Duration::from_secs(60));
/// An authority issues a name only a few times a week, so a result is held through this much of an outage of Redis.
const STORE_PATIENCE: Duration = Duration::from_secs(600);
const STORE_RETRY: Duration = Duration::from_secs(1);
/// An authority's refusal may quote what the name's server answered.
const MAX_MESSAGE_CHARACTERS: usize = 500;

fn keyring(gateway: &Gateway) -> Result<&Keyring> {
    gateway.api.keyring.as_ref().map_err(|why| anyhow!("{why}"))
}

/// A stored certificate, ready to be served.
pub fn open(gateway: &Gateway, wanted: &Wanted, issued: &Issued) -> Result<Arc<CertifiedKey>> {
    let key = keyring(gateway)?.open(&wanted.project(), &wanted.key_name(), &issued.key)?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| anyhow!("its key is not in PEM"))?;
    let chain = CertificateDer::pem_slice_iter(issued.chain.as_bytes()).collect::<Result<_, _>>()?;
    Ok(CertifiedKey::from_der(chain, key, &default_provider())?.into())
}

/// `presented` gets the challenge before anything is done for it, so that it can be cleaned up whatever happens.
async fn obtain(
    gateway: &Gateway,
    acme: &Acme,
    (wanted, ticket): (&Wanted, &Ticket),
    presented: &OnceLock<Challenge>,
) -> Result<Issued> {
    let present = |challenge| async {
        let challenge = presented.get_or_init(|| challenge);
        gateway.api.store.offer_challenge(ticket, challenge).await?;
        match challenge.kind {
            ChallengeKind::Dns => acme.dns.publish(&Record::of(&wanted.name, challenge)).await,
            ChallengeKind::Http | ChallengeKind::Alpn => Ok(()),
        }
    };
    let Obtained { chain, key, validity } = acme.authority.obtain(&wanted.name, ticket.method, present).await?;
    let issued = Issued { chain, key: keyring(gateway)?.seal(&wanted.project(), &wanted.key_name(), &key)?, validity };
    // A certificate that cannot be served must not replace one that can.
    open(gateway, wanted, &issued).map(|_| issued)
}

fn describe(error: anyhow::Error) -> OrderError {
    let retry_after = error.downcast_ref::<RateLimited>().map(|limited| limited.pause);
    let message: String = format!("{error:#}").chars().take(MAX_MESSAGE_CHARACTERS).collect();
    let code = if retry_after.is_some() { "rate_limited" } else { "order_failed" };
    OrderError { failure: Failure::bare(code, message), retry_after }
}

async fn clean_up(acme: &Acme, wanted: &Wanted, challenge: Option<&Challenge>) {
    let Some(challenge) = challenge.filter(|challenge| challenge.kind == ChallengeKind::Dns) else { return };
    let record = Record::of(&wanted.name, challenge);
    if let Err(error) = acme.dns.remove(&record).await {
        tracing::warn!(
            record = record.name,
            error = format!("{error:#}"),
            "a challenge's TXT record may be left in DNS"
        );
    }
}

/// Returns false if the order was not this gateway's to make.
pub async fn run(gateway: &Gateway, acme: &Acme, wanted: &Wanted, asker: Asker<'_>) -> bool {
    let (store, directory, name) = (&gateway.api.store, asker.directory, &wanted.name);
    let Ok(Some(ticket)) = store.begin_order(wanted, asker).await else { return false };
    let presented = OnceLock::new();
    let attempt = async {
        clean_up(acme, wanted, ticket.abandoned.as_ref()).await;
        obtain(gateway, acme, (wanted, &ticket), &presented).await
    };
    let outcome = timeout(DEADLINE, attempt).await.unwrap_or_else(|_| Err(anyhow!("the order took too long")));
    let outcome = outcome.map_err(describe);
    match &outcome {
        Ok(_) => tracing::info!(name, "obtained a certificate"),
        Err(error) => tracing::warn!(name, error = error.failure.message, "could not obtain a certificate"),
    }
    gateway.metrics.order_ended(outcome.is_ok());
    let keep = async {
        while store.end_order(&ticket, directory, &outcome).await.is_err() {
            sleep(STORE_RETRY).await;
        }
    };
    if timeout(STORE_PATIENCE, keep).await.is_err() {
        tracing::error!(name, "could not store the end of an order");
    }
    clean_up(acme, wanted, presented.get()).await;
    true
}
