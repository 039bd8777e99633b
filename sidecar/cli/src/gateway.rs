//! The way into one container through the gateway, for terminals, forwarded ports and large files.

use crate::client::{Client, USER_AGENT};
use crate::container::reach;
use crate::container_args::Subject;
use crate::refusal::Refusal;
use anyhow::{Context, Result, anyhow, bail};
use davit_shared::model::api::{Connection, ReplicaTask};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Upgraded, Url};
use std::time::Duration;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

pub type Socket = WebSocketStream<Upgraded>;

#[derive(Clone)]
pub struct Gateway {
    http: reqwest::Client,
    url: Url,
    token: String,
    /// The container that the token is for. For a service, it names the replica that was chosen.
    subject: Subject,
}

impl Gateway {
    pub async fn connect(client: &Client, subject: &Subject) -> Result<Self> {
        let request = reach(subject, &["connect"], |path| client.request(Method::POST, path))?;
        let Connection { url, token, source, .. } = client.send(request).await?;
        let subject = match source {
            Some(ReplicaTask { replica, revision, task }) => {
                Subject { replica: Some(replica), revision: Some(revision), task: Some(task), ..subject.clone() }
            }
            None => subject.clone(),
        };
        // A WebSocket begins as a request in HTTP/1.1.
        let http = reqwest::Client::builder().user_agent(USER_AGENT).connect_timeout(CONNECT_DEADLINE).http1_only();
        Ok(Self { http: http.build()?, url: url.parse().context("the gateway's URL cannot be read")?, token, subject })
    }

    /// Gets a new token for the same container.
    pub async fn renew(&mut self, client: &Client) -> Result<()> {
        *self = Self::connect(client, &self.subject).await?;
        Ok(())
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        self.http.request(method, url).bearer_auth(&self.token)
    }

    /// A successful response, with its body still to be read.
    pub async fn open(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error);
            anyhow!("the request to the gateway at {} failed: {}", self.url, cause.root_cause())
        })?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        match response.json().await {
            Ok(problem) => Err(Refusal(problem).into()),
            Err(_) => bail!("the gateway at {} answered {status}", self.url),
        }
    }

    pub async fn socket(&self, path: &[&str], query: &[(&str, String)]) -> Result<Socket> {
        let request = self.request(Method::GET, path).query(query).header("connection", "upgrade");
        let request = request.header("upgrade", "websocket").header("sec-websocket-version", "13");
        let response = self.open(request.header("sec-websocket-key", generate_key())).await?;
        Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await)
    }
}
