//! Partial updates, for verbs whose flags name some of a spec's fields. The fields that no flag names stay as they are.

use crate::client::Client;
use crate::refusal::Refusal;
use crate::{apply, manifest};
use anyhow::Result;
use davit_shared::model::api::Resource;
use davit_shared::model::spec::{Spec, patched};
use davit_shared::model::vocabulary::Kind;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const TRIES: u32 = 5;

/// A resource's spec and generation. A resource that does not exist has an empty spec, and generation 0.
pub async fn stored(client: &Client, kind: &Kind, name: &str) -> Result<(Value, u64)> {
    match client.send::<Resource>(client.get(&[&kind.plural(), name])).await {
        Err(error) if Refusal::has_code(&error, "not_found") => Ok((json!({}), 0)),
        found => found.map(|resource| (resource.spec, resource.generation)),
    }
}

/// Creates or updates a resource. `changes` is a JSON merge patch, in which null removes a field.
pub async fn amend<S: Spec, T: DeserializeOwned>(client: &Client, name: &str, changes: &Value) -> Result<T> {
    let mut tries = 1;
    loop {
        let (mut spec, generation) = stored(client, &S::KIND, name).await?;
        spec["name"] = name.into();
        let document = manifest::of_kind::<S>(patched(&spec.to_string(), changes.to_string().as_bytes())?)?;
        match client.send(apply::request(client, &document).header("if-match", generation)).await {
            Err(error) if tries < TRIES && Refusal::has_code(&error, "generation_mismatch") => tries += 1,
            written => return written,
        }
    }
}
