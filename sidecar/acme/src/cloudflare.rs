//! The few calls to Cloudflare's DNS API that a challenge needs.

use crate::challenge::Record;
use crate::dns::{TTL, Zone};
use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

pub struct Cloudflare {
    http: reqwest::Client,
    endpoint: Url,
    token: String,
}

#[derive(Deserialize)]
struct Envelope<T> {
    success: bool,
    #[serde(default)]
    errors: Vec<Message>,
    result: Option<T>,
}

#[derive(Deserialize)]
struct Message {
    message: String,
}

#[derive(Deserialize)]
struct Found {
    id: String,
    name: String,
    /// Only a record has content.
    #[serde(default)]
    content: String,
}

impl Cloudflare {
    pub const ENDPOINT: &str = "https://api.cloudflare.com/client/v4";

    pub fn new(endpoint: Url, token: String) -> reqwest::Result<Self> {
        Ok(Self { http: crate::transport::client()?, endpoint, token })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{path}", self.endpoint.as_str().trim_end_matches('/'));
        self.http.request(method, url).bearer_auth(&self.token)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let silent =
            |error: reqwest::Error| anyhow!("Cloudflare did not answer: {}", anyhow!(error.without_url()).root_cause());
        let answer = request.send().await.map_err(silent)?;
        let status = answer.status();
        let envelope = answer.json::<Envelope<T>>().await.ok();
        match envelope
            .with_context(|| format!("CLOUDFLARE_API_BASE_URL answered {status}, but not as Cloudflare does"))?
        {
            Envelope { success: true, result: Some(result), .. } => Ok(result),
            Envelope { errors, .. } => {
                let reasons: Vec<_> = errors.into_iter().map(|error| error.message).collect();
                bail!("Cloudflare answered {status}: {}", reasons.join("; ").replace(&self.token, "…"))
            }
        }
    }

    /// Only an active zone is in DNS.
    pub(crate) async fn zone(&self, name: &str) -> Result<Option<Zone>> {
        let zones = self.request(Method::GET, "/zones").query(&[("name", name), ("status", "active")]);
        let found = self.send::<Vec<Found>>(zones).await?.into_iter().find(|zone| zone.name == name);
        Ok(found.map(|Found { id, name, .. }| Zone { id, name }))
    }

    async fn copies(&self, zone: &Zone, record: &Record) -> Result<Vec<Found>> {
        let list = self.request(Method::GET, &format!("/zones/{}/dns_records", zone.id));
        let all: Vec<Found> = self.send(list.query(&[("type", "TXT"), ("name.exact", &record.name)])).await?;
        Ok(all
            .into_iter()
            .filter(|it| it.name == record.name && it.content.trim_matches('"') == record.value)
            .collect())
    }

    /// Cloudflare refuses a second copy, and a new order may have the challenge of one that was given up.
    pub(crate) async fn add(&self, zone: &Zone, record: &Record) -> Result<()> {
        if !self.copies(zone, record).await?.is_empty() {
            return Ok(());
        }
        let body = json!({"type": "TXT", "name": record.name, "content": record.quoted(), "ttl": TTL});
        let request = self.request(Method::POST, &format!("/zones/{}/dns_records", zone.id));
        self.send::<IgnoredAny>(request.json(&body)).await.map(drop)
    }

    pub(crate) async fn remove(&self, zone: &Zone, record: &Record) -> Result<()> {
        for Found { id, .. } in self.copies(zone, record).await? {
            self.send::<IgnoredAny>(self.request(Method::DELETE, &format!("/zones/{}/dns_records/{id}", zone.id)))
                .await?;
        }
        Ok(())
    }
}
