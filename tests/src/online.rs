//! A [`Stack`] whose nodes reach the lab's internet.

use crate::lab::Engine;
use crate::lab::internet::Internet;
use crate::stack::Stack;
use serde_json::json;

pub struct Online {
    pub internet: Internet,
    pub stack: Stack,
}

impl Online {
    pub async fn start(engines: &[Engine]) -> Self {
        Self::with_settings(engines, &[]).await
    }

    /// `settings` are the sidecar's.
    pub async fn with_settings(engines: &[Engine], settings: &[(&str, &str)]) -> Self {
        let stack = Stack::of_engines(engines, &[]).await;
        let mut online = Self { internet: Internet::start(&stack.lab).await, stack };
        online.restart_sidecar(settings);
        for node in &online.stack.nodes {
            online.internet.connect(node);
            online.stack.put_node(node, json!({})).await.succeeded();
        }
        online
    }

    /// Starts another sidecar in place of the stack's, which trusts the internet's certificates.
    pub fn restart_sidecar(&mut self, settings: &[(&str, &str)]) {
        let trust = ("SSL_CERT_FILE", self.internet.authority.to_str().unwrap());
        self.stack.restart_sidecar(&[&[trust], settings].concat());
    }
}
