//! The settings of the store that snapshots are kept in.

use super::Settings;
use anyhow::{Context, Result, anyhow, ensure};
use davit_controllers::volume::snapshot_store::SnapshotStore;
use davit_shared::model::address::http_url;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use reqwest::Url;
use std::sync::Arc;
use std::time::Duration;

const FORM: &str = "DAVIT_STORE_URL: must look like s3://bucket/folder or file:///folder";
/// Requests are retried only a few times, since a sandbox may be frozen meanwhile, and a job has retries of its own.
const RETRIES: usize = 4;
const REQUEST_DEADLINE: Duration = Duration::from_secs(60);

impl Settings {
    pub fn snapshot_store(&self) -> Result<Option<SnapshotStore>> {
        let Some(url) = self.text("DAVIT_STORE_URL") else { return Ok(None) };
        let url = Url::parse(&url).ok().filter(|url| url.username().is_empty()).context(FORM)?;
        let objects = match (url.scheme(), url.host_str()) {
            ("s3", Some(bucket)) => self.bucket(bucket, url.path())?,
            ("file", None) => folder(&url).context("DAVIT_STORE_URL: cannot use the folder")?,
            _ => return Err(anyhow!(FORM)),
        };
        Ok(Some(SnapshotStore::new(objects, self.keyring()?)))
    }

    fn bucket(&self, bucket: &str, folder: &str) -> Result<Arc<dyn ObjectStore>> {
        // Without the access keys, the client would ask the machine's metadata service.
        let required = |name| self.text(name).with_context(|| format!("{name}: must be set for a store at s3://"));
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_access_key_id(required("DAVIT_STORE_ACCESS_KEY_ID")?)
            .with_secret_access_key(required("DAVIT_STORE_SECRET_ACCESS_KEY")?)
            .with_region(self.text("DAVIT_STORE_REGION").unwrap_or_else(|| "us-east-1".into()))
            .with_client_options(ClientOptions::new().with_timeout(REQUEST_DEADLINE).with_allow_http(true))
            .with_retry(RetryConfig { max_retries: RETRIES, retry_timeout: REQUEST_DEADLINE, ..Default::default() });
        if let Some(endpoint) = self.text("DAVIT_STORE_ENDPOINT") {
            let is_plain = http_url(&endpoint).is_some_and(|url| url.username().is_empty());
            ensure!(is_plain, "DAVIT_STORE_ENDPOINT: must be a URL, such as https://fsn1.your-objectstorage.com");
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        let folder = object_store::path::Path::from_url_path(folder).context(FORM)?;
        Ok(Arc::new(PrefixStore::new(builder.build().context(FORM)?, folder)))
    }
}

fn folder(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    let path = url.to_file_path().map_err(|()| anyhow!(FORM))?;
    std::fs::create_dir_all(&path)?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_automatic_cleanup(true).with_fsync(true)))
}
