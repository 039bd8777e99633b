//! `davit token`.

use crate::client::Client;
use crate::{output, resources};
use anyhow::Result;
use clap::Subcommand;
use davit_shared::model::api::{Page, Token};
use davit_shared::model::spec::Span;
use davit_shared::model::vocabulary::Kind;
use reqwest::{Method, RequestBuilder};
use serde_json::json;

#[derive(Subcommand)]
pub enum TokenVerb {
    /// Print a new token, and a link with it for a browser
    Create {
        /// A sandbox, or flow/NAME
        owner: String,
        /// How long the token is valid [default: 1h]
        #[arg(long)]
        ttl: Option<Span>,
    },
    /// List the tokens that are still valid
    Ls { owner: String },
    /// Revoke one token, or all of them
    Rm {
        /// A sandbox, or flow/NAME
        owner: String,
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
}

fn request(client: &Client, method: Method, owner: &str, id: Option<&str>) -> Result<RequestBuilder> {
    let (kind, name) = resources::target(owner, &Kind::Sandbox)?;
    let collection = kind.plural();
    Ok(client.request(method, &[&collection, name, "tokens"].into_iter().chain(id).collect::<Vec<_>>()))
}

pub async fn run(client: &Client, verb: TokenVerb) -> Result<()> {
    let request = match &verb {
        TokenVerb::Create { owner, ttl } => return create(client, owner, *ttl).await,
        TokenVerb::Ls { owner } => request(client, Method::GET, owner, None)?,
        TokenVerb::Rm { owner, id, .. } => request(client, Method::DELETE, owner, id.as_deref())?,
    };
    let Page::<Token> { items, .. } = client.send(request).await?;
    match verb {
        _ if client.json => output::json(&items),
        TokenVerb::Rm { .. } => items.iter().try_for_each(|token| output::line(&format!("{} is revoked", token.id))),
        _ => {
            let row = |token: Token| {
                [token.id.to_string(), output::age(token.created_at), format!("{:.0}", token.expires_at.0)]
            };
            output::table(Some(["ID", "AGE", "EXPIRES"]), items.into_iter().map(row))
        }
    }
}

/// Only the token goes to standard output, so that a script can take it.
async fn create(client: &Client, owner: &str, ttl: Option<Span>) -> Result<()> {
    let request = request(client, Method::POST, owner, None)?.json(&json!({"ttl": ttl}));
    let minted: Token = client.send(request).await?;
    if client.json {
        return output::json(&minted);
    }
    let link = minted.url.map(|url| format!(". In a browser: {url}")).unwrap_or_default();
    output::progress(&format!("{} expires at {:.0}{link}", minted.id, minted.expires_at.0));
    output::line(&minted.token.unwrap_or_default())
}
