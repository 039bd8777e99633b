//! A model in an Ollama registry, laid out as Ollama keeps it in its `models` folder.

use crate::checksum::{Checksum, hex_of};
use crate::error::Error;
use crate::http;
use crate::listing::File;
use davit_fetcher_protocol::Ollama;
use reqwest::blocking::Client;
use reqwest::header::ACCEPT;
use serde::Deserialize;
use sha2::{Digest, Sha256};

const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

#[derive(Deserialize)]
struct Manifest {
    config: Option<Layer>,
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
struct Layer {
    digest: String,
    size: u64,
}

pub fn list(client: &Client, Ollama { scheme, host, repository, tag }: &Ollama) -> Result<Vec<File>, Error> {
    let base = http::parse(&format!("{scheme}://{host}/v2/{repository}"))?;
    let (own_client, url) = (client.clone(), http::join(&base, ["manifests", tag]));
    let request = move || own_client.get(url.clone()).header(ACCEPT, MANIFEST_TYPE);
    let (_, json) = http::document(&request)?;
    let malformed = || Error::invalid("its manifest is not a model's");
    let Manifest { config, layers } = serde_json::from_str(&json).map_err(|_| malformed())?;

    let mut files = vec![File {
        path: format!("manifests/{host}/{repository}/{tag}"),
        size: Some(json.len() as u64),
        checksum: Some(Checksum::Sha256(hex::encode(Sha256::digest(&json)))),
        validator: None,
        request: Box::new(request),
    }];
    // A model with no configuration has an empty digest in its place.
    for Layer { digest, size } in config.into_iter().filter(|it| !it.digest.is_empty()).chain(layers) {
        let hex = digest.strip_prefix("sha256:").and_then(|hex| hex_of(64, hex)).ok_or_else(malformed)?;
        let (client, url) = (client.clone(), http::join(&base, ["blobs", &digest]));
        files.push(File {
            path: format!("blobs/sha256-{hex}"),
            size: Some(size),
            checksum: Some(Checksum::Sha256(hex)),
            validator: None,
            request: Box::new(move || client.get(url.clone())),
        });
    }
    Ok(files)
}
