//! Reads where an input's files come from.

use super::Input;
use crate::model::spec::Text;
use crate::model::spec::scalar::word;
use davit_fetcher_protocol::{HuggingFace, Ollama, S3, Source};
use percent_encoding::percent_decode_str;
use url::Url;

const MAX_URL_BYTES: usize = 8192;
const MAX_FILES: usize = 100;
const MAX_NAME_BYTES: usize = 1024;
const HUGGING_FACE: &str = "https://huggingface.co";
const OLLAMA_REGISTRY: &str = "registry.ollama.ai";

/// The field that is wrong, and why.
type Mistake = (&'static str, String);

fn web_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|why| format!("is not a URL: {why}"))?;
    match () {
        () if text.len() > MAX_URL_BYTES => Err(format!("the limit is {MAX_URL_BYTES} bytes")),
        () if !matches!(url.scheme(), "https" | "http") => Err("must begin with https://, http:// or s3://".into()),
        () if !url.username().is_empty() || url.password().is_some() => {
            Err("cannot hold a user or password, since specs are not secret; give a `secret`".into())
        }
        () => Ok(url),
    }
}

/// One name of a repository or a model, which becomes a name in a URL's path and in a file's.
fn name(text: &str, longest: usize) -> Result<(), String> {
    word(text, longest, "._-")?;
    (!text.starts_with(['.', '-'])).then_some(()).ok_or_else(|| "cannot have a name that begins with `.` or `-`".into())
}

fn repository(text: &str) -> Result<String, String> {
    let path = text.strip_prefix(HUGGING_FACE).unwrap_or(text).trim_matches('/');
    let own = path.strip_prefix("datasets/").or_else(|| path.strip_prefix("spaces/")).unwrap_or(path);
    if own.matches('/').count() > 1 {
        return Err("must be a repository, such as `acme/model`; choose its files with `files`".into());
    }
    own.split('/').try_for_each(|part| name(part, 96)).map(|()| path.into())
}

fn ollama(text: &str) -> Result<Ollama, String> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let (path, tag) = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, "latest"));
    let (host, namespace, model) = match (scheme, &path.split('/').collect::<Vec<_>>()[..]) {
        ("https", &[model]) => (OLLAMA_REGISTRY, "library", model),
        ("https", &[namespace, model]) => (OLLAMA_REGISTRY, namespace, model),
        ("https" | "http", &[host, namespace, model]) => (host, namespace, model),
        _ => return Err("must be a model's name, such as `gemma3:4b` or `hf.co/acme/model:Q4_K_M`".into()),
    };
    host.splitn(2, ':').try_for_each(|part| name(part, 253))?;
    [namespace, model, tag].into_iter().try_for_each(|part| name(part, 80))?;
    Ok(Ollama { scheme: scheme.into(), host: host.into(), repository: format!("{namespace}/{model}"), tag: tag.into() })
}

impl Input {
    pub(super) fn source(&self) -> Result<Source, Mistake> {
        match (&self.url, &self.huggingface, &self.ollama) {
            (Some(url), None, None) => self.at_url(url.as_str()),
            (None, Some(repository), None) => self.on_hugging_face(repository.as_str()),
            (None, None, Some(model)) => {
                self.allow_only(&[], "`ollama`")?;
                ollama(model.as_str()).map(Source::Ollama).map_err(|why| ("ollama", why))
            }
            _ => Err(("", "needs exactly one of `url`, `huggingface` and `ollama`".into())),
        }
    }

    fn allow_only(&self, allowed: &[&str], kind: &str) -> Result<(), Mistake> {
        let fields = [
            ("files", !self.files.is_empty()),
            ("revision", self.revision.is_some()),
            ("sha256", self.sha256.is_some()),
            ("endpoint", self.endpoint.is_some()),
            ("region", self.region.is_some()),
            ("secret", self.secret.is_some()),
        ];
        let extra = fields.into_iter().find(|(name, is_given)| *is_given && !allowed.contains(name));
        extra.map_or(Ok(()), |(name, _)| Err((name, format!("does not go with {kind}"))))
    }

    /// S3 signs its requests, but a token is sent as it is.
    fn keep_token_off(&self, url: &Url) -> Result<(), Mistake> {
        let is_exposed = self.secret.is_some() && url.scheme() != "https";
        if is_exposed { Err(("secret", "would be sent in the clear; use https://".into())) } else { Ok(()) }
    }

    fn chosen_files(&self) -> Result<Vec<String>, Mistake> {
        let is_plain = |file: &Text| (1..=MAX_NAME_BYTES).contains(&file.as_str().len());
        match self.files.len() <= MAX_FILES && self.files.iter().all(is_plain) {
            true => Ok(self.files.iter().map(Text::to_string).collect()),
            false => Err(("files", format!("the limit is {MAX_FILES} names, of 1 to {MAX_NAME_BYTES} bytes each"))),
        }
    }

    fn given_endpoint(&self) -> Result<Option<Url>, Mistake> {
        let parse = |text: &Text| match web_url(text.as_str()) {
            Ok(url) if url.query().is_none() && url.fragment().is_none() => Ok(url),
            _ => Err(("endpoint", "must be a server's URL, such as https://fsn1.your-objectstorage.com".into())),
        };
        self.endpoint.as_ref().map(parse).transpose()
    }

    fn in_bucket(&self, endpoint: Option<String>, bucket: Option<&str>, key: &str) -> Result<Source, Mistake> {
        self.region.iter().try_for_each(|region| word(region.as_str(), 63, "-")).map_err(|why| ("region", why))?;
        bucket.into_iter().try_for_each(|it| name(it, 255)).map_err(|why| ("url", format!("a bucket's name {why}")))?;
        if key.len() > MAX_NAME_BYTES || key.split('/').any(|name| matches!(name, "." | "..")) {
            return Err(("url", format!("a key has up to {MAX_NAME_BYTES} bytes, and no `.` or `..` as a name")));
        }
        let (bucket, region) = (bucket.map(Into::into), self.region.as_ref().map(Text::to_string));
        Ok(Source::S3(S3 { endpoint, bucket, region, key: key.into(), files: self.chosen_files()? }))
    }

    fn at_url(&self, text: &str) -> Result<Source, Mistake> {
        if let Some(rest) = text.strip_prefix("s3://") {
            self.allow_only(&["files", "endpoint", "region", "secret"], "an S3 `url`")?;
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            return self.in_bucket(self.given_endpoint()?.map(Into::into), Some(bucket), key);
        }
        let url = web_url(text).map_err(|why| ("url", why))?;
        if url.path().ends_with('/') {
            self.allow_only(&["files", "region", "secret"], "the `url` of a bucket's folder")?;
            if url.query().is_some() {
                return Err(("url", "must end in a file's name before its `?`".into()));
            }
            let key = percent_decode_str(&url.path()[1..]).decode_utf8_lossy();
            return self.in_bucket(Some(url.origin().ascii_serialization()), None, &key);
        }
        self.allow_only(&["sha256", "secret"], "the `url` of one file")?;
        self.keep_token_off(&url)?;
        let sha256 = self.sha256.as_ref().map(|it| it.as_str().trim_start_matches("sha256:").to_ascii_lowercase());
        if sha256.as_ref().is_some_and(|hex| hex.len() != 64 || !hex.bytes().all(|byte| byte.is_ascii_hexdigit())) {
            return Err(("sha256", "must be 64 hex digits".into()));
        }
        Ok(Source::Http { url: url.into(), sha256 })
    }

    fn on_hugging_face(&self, text: &str) -> Result<Source, Mistake> {
        self.allow_only(&["files", "revision", "endpoint", "secret"], "`huggingface`")?;
        let (endpoint, revision) = (self.given_endpoint()?, self.revision.as_ref().map_or("main", Text::as_str));
        endpoint.iter().try_for_each(|url| self.keep_token_off(url))?;
        revision.split('/').try_for_each(|part| name(part, 255)).map_err(|why| ("revision", why))?;
        Ok(Source::HuggingFace(HuggingFace {
            endpoint: endpoint.map_or_else(|| HUGGING_FACE.into(), Into::into),
            repository: repository(text).map_err(|why| ("huggingface", why))?,
            revision: revision.into(),
            files: self.chosen_files()?,
        }))
    }
}
