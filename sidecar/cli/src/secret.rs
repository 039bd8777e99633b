//! `davit secret set`.

use crate::amend::amend;
use crate::client::Client;
use crate::output;
use anyhow::{Context, Result};
use davit_shared::model::api::Secret;
use davit_shared::model::spec::{MAX_BODY_BYTES, SecretSpec};
use serde_json::json;
use std::io::{self, IsTerminal, Read};

/// The value comes from standard input, since arguments show in `ps` and in a shell's history.
pub async fn set(client: &Client, name: &str) -> Result<()> {
    if io::stdin().is_terminal() {
        output::progress("Type or paste the value, then press Ctrl-D.");
    }
    let text = io::read_to_string(io::stdin().take(MAX_BODY_BYTES as u64)).context("cannot read the value")?;
    // `echo` adds a line end that is no part of a one-line value. A PEM file keeps its last line end.
    let value = if text.lines().count() == 1 { text.trim_end_matches(['\r', '\n']) } else { &text };
    let secret: Secret = amend::<SecretSpec, _>(client, name, &json!({"value": value})).await?;
    if client.json {
        output::json(&secret)
    } else {
        output::line(&format!("secret/{name} is at version {}", secret.version))
    }
}
