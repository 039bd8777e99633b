//! Ollama's registry: a manifest for each tag, and blobs that are redirected to another host.

use super::{Internet, Shared, files};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::json;
use sha2::{Digest, Sha256};

const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

impl Internet {
    /// Publishes `library/MODEL:TAG`. All models have the same licence, and so share that blob.
    pub fn push_model(&self, model: &str, tag: &str, weights: &[u8]) {
        let layer = |media_type: &str, bytes: &[u8]| {
            let digest = format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
            self.put(&format!("other.test/blobs/{digest}"), bytes);
            json!({"mediaType": media_type, "digest": digest, "size": bytes.len()})
        };
        let config = json!({"model_format": "gguf", "model_family": model}).to_string();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": layer("application/vnd.docker.container.image.v1+json", config.as_bytes()),
            "layers": [
                layer("application/vnd.ollama.image.model", weights),
                layer("application/vnd.ollama.image.license", b"Use it freely."),
            ],
        });
        self.put(&format!("registry.ollama.ai/v2/library/{model}/manifests/{tag}"), manifest.to_string());
    }
}

pub(super) fn answer(shared: &Shared, place: &str, headers: &HeaderMap) -> Response {
    match place.split_once("/blobs/") {
        Some((_, digest)) => Redirect::temporary(&format!("https://other.test/blobs/{digest}")).into_response(),
        None if headers.get(header::ACCEPT).is_some_and(|it| it == MANIFEST_TYPE) => {
            files::answer(shared, place, headers)
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
