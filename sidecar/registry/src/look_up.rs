//! Asks a registry what a tag points to with a `HEAD`. Docker's own call for that also fetches the manifest, which
//! Docker Hub counts as a pull.

use anyhow::{Context, Result, bail, ensure};
use data_encoding::BASE64;
use davit_runtime::{Credentials, Stream};
use davit_shared::model::spec::Image;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, HOST, RETRY_AFTER, USER_AGENT, WWW_AUTHENTICATE};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls_platform_verifier::ConfigVerifierExt;
use serde::Deserialize;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

/// The kinds of manifest that Docker asks for. The digest depends on them.
const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json";
pub const DOCKER_HUB: &str = "registry-1.docker.io";
const MAX_TOKEN_BYTES: usize = 64 * 1024;

static TLS: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> =
    LazyLock::new(|| ClientConfig::with_platform_verifier().map(Arc::new));

pub enum Answer {
    Digest(String),
    RateLimited {
        retry_after: Option<Duration>,
    },
    /// The registry has no such image, or will not give it to this login.
    Refused(StatusCode),
}

/// The registry's host, with its port if it has one, and the repository there.
pub fn locate(image: &Image) -> (&str, String) {
    match (image.registry(), image.repository()) {
        (None | Some("docker.io" | "index.docker.io"), path) if path.contains('/') => (DOCKER_HUB, path.into()),
        (None | Some("docker.io" | "index.docker.io"), name) => (DOCKER_HUB, format!("library/{name}")),
        (Some(host), path) => (host, path.into()),
    }
}

/// A driver's way to registries.
#[async_trait::async_trait]
pub trait Route: Sync {
    async fn dial(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>>;

    /// Whether plain HTTP may be spoken to this URL's host.
    fn is_insecure(&self, url: &Url) -> bool;
}

/// The caller sets the deadline.
pub async fn look_up(route: &dyn Route, image: &Image, credentials: Option<&Credentials>) -> Result<Answer> {
    let (host, repository) = locate(image);
    let mut url: Url = format!("https://{host}/v2/{repository}/manifests/{}", image.reference()).parse()?;
    let mut response = send(route, Method::HEAD, &url, None).await;
    if response.is_err() && route.is_insecure(&url) {
        url = url.as_str().replacen("https", "http", 1).parse()?;
        response = send(route, Method::HEAD, &url, None).await;
    }
    let mut response = response?;
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = response.headers().get(WWW_AUTHENTICATE).context("no challenge")?.to_str()?;
        let mut authorization = credentials.map(basic);
        if challenge.to_ascii_lowercase().starts_with("bearer ") {
            let service = token_service(route, &url, challenge, &repository)?;
            let granted = send(route, Method::GET, &service, authorization).await?;
            if !granted.status().is_success() {
                return read(&granted);
            }
            authorization = Some(bearer(granted.body())?);
        }
        response = send(route, Method::HEAD, &url, authorization).await?;
    }
    read(&response)
}

/// The URL of the token service. A login is sent there, so the URL may be plain HTTP only if the registry's is too,
/// and the route allows that.
fn token_service(route: &dyn Route, registry: &Url, challenge: &str, repository: &str) -> Result<Url> {
    let mut url: Url = parameter(challenge, "realm").context("no realm")?.parse()?;
    let may_be_plain = url.scheme() == "http" && registry.scheme() == "http" && route.is_insecure(&url);
    ensure!(url.scheme() == "https" || may_be_plain, "the token service is not HTTPS");
    url.query_pairs_mut()
        .extend_pairs(parameter(challenge, "service").map(|service| ("service", service)))
        .append_pair("scope", &format!("repository:{repository}:pull"));
    Ok(url)
}

async fn send(route: &dyn Route, method: Method, url: &Url, authorization: Option<String>) -> Result<Response<Bytes>> {
    let (host, port) = url.host_str().zip(url.port_or_known_default()).context("no host")?;
    let mut stream = route.dial(host, port).await?;
    if url.scheme() == "https" {
        stream = Box::new(TlsConnector::from(TLS.clone()?).connect(host.to_owned().try_into()?, stream).await?);
    }
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let accepted = if method == Method::HEAD { MANIFESTS } else { "application/json" };
    let target = url.query().map_or_else(|| url.path().into(), |query| format!("{}?{query}", url.path()));
    let mut request = Request::builder().method(method).uri(target).header(HOST, url.authority());
    request = request.header(ACCEPT, accepted).header(USER_AGENT, concat!("davit/", env!("CARGO_PKG_VERSION")));
    if let Some(authorization) = authorization {
        request = request.header(AUTHORIZATION, authorization);
    }
    let (head, body) = sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
    let body = Limited::new(body, MAX_TOKEN_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

fn read(response: &Response<Bytes>) -> Result<Answer> {
    let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
    match response.status() {
        StatusCode::OK => {
            let digest = header("docker-content-digest").context("no digest")?;
            // The digest becomes part of an image's reference, so it must be well formed.
            ensure!(format!("image@{digest}").parse::<Image>().is_ok(), "the digest is malformed");
            Ok(Answer::Digest(digest.into()))
        }
        StatusCode::TOO_MANY_REQUESTS => {
            let seconds = header(RETRY_AFTER.as_str()).and_then(|seconds| seconds.parse().ok());
            Ok(Answer::RateLimited { retry_after: seconds.map(Duration::from_secs) })
        }
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
            Ok(Answer::Refused(status))
        }
        status => bail!("it answered {status}"),
    }
}

fn basic(Credentials { user, password }: &Credentials) -> String {
    format!("Basic {}", BASE64.encode(format!("{user}:{password}").as_bytes()))
}

fn bearer(body: &[u8]) -> Result<String> {
    #[derive(Deserialize)]
    struct Grant {
        token: Option<String>,
        access_token: Option<String>,
    }
    // The parser's error is left out, since it could quote the token.
    let token = serde_json::from_slice(body).ok().and_then(|grant: Grant| grant.token.or(grant.access_token));
    Ok(format!("Bearer {}", token.context("the token service gave no token")?))
}

/// Reads `name="value"` from a challenge.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let pieces: Vec<_> = challenge.split('"').collect();
    let is_named = |before: &str| before.rsplit([' ', ',']).next().and_then(|key| key.strip_suffix('=')) == Some(name);
    pieces.chunks_exact(2).find(|pair| is_named(pair[0])).map(|pair| pair[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    struct PlainOnLoopback;

    #[async_trait::async_trait]
    impl Route for PlainOnLoopback {
        async fn dial(&self, _: &str, _: u16) -> io::Result<Box<dyn Stream>> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn is_insecure(&self, url: &Url) -> bool {
            matches!(url.host_str(), Some("localhost" | "127.0.0.1"))
        }
    }

    #[test]
    fn an_image_is_looked_up_where_docker_would_pull_it() {
        for (image, place) in [
            ("nginx", "registry-1.docker.io library/nginx latest"),
            ("docker.io/nginx:1.27", "registry-1.docker.io library/nginx 1.27"),
            ("acme/app:2", "registry-1.docker.io acme/app 2"),
            ("registry.example:5000/app", "registry.example:5000 app latest"),
        ] {
            let image: Image = image.parse().unwrap();
            let (host, repository) = locate(&image);
            assert_eq!(format!("{host} {repository} {}", image.reference()), place);
        }
    }

    #[test]
    fn a_login_goes_over_plain_http_only_where_the_route_allows_that() {
        let service = |registry: &str, realm: &str| {
            let challenge = format!(r#"Bearer scope="repository:a:pull,push", realm="{realm}",service="the hub""#);
            token_service(&PlainOnLoopback, &registry.parse().unwrap(), &challenge, "a").ok().map(String::from)
        };
        assert_eq!(
            service("https://registry.example", "https://auth.example/token").unwrap(),
            "https://auth.example/token?service=the+hub&scope=repository%3Aa%3Apull"
        );
        assert!(service("http://localhost:5000", "http://127.0.0.1:5001/token").is_some());
        assert_eq!(service("https://registry.example", "http://127.0.0.1:5001/token"), None);
        assert_eq!(service("http://localhost:5000", "http://auth.example/token"), None);
    }
}
