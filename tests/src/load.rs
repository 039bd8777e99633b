//! Constant requests through gateways, to the lab's `app`. They are POSTs, which a gateway does not repeat.

use crate::lab::Gateway;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

/// A request that lasts longer than a replica takes to stop. Two are sent at a time, so that one is in flight on any
/// replica that is stopped early.
const SLOW: &str = "/slow?700";
const PAUSE: Duration = Duration::from_millis(40);

#[derive(Clone, Debug)]
pub struct Answered {
    pub sent: Instant,
    pub ended: Instant,
    /// The replica's `$VERSION`.
    pub version: String,
}

#[derive(Default)]
struct Tally {
    answered: Vec<Answered>,
    failures: Vec<String>,
}

pub struct Load {
    tally: Arc<Mutex<Tally>>,
    is_over: Arc<AtomicBool>,
    clients: JoinSet<()>,
}

impl Load {
    pub fn on(gateways: &[&Gateway], url: &str) -> Self {
        Self::of_clients(gateways, url, &["/", SLOW, SLOW])
    }

    /// Keeps about `count` requests in flight through each gateway.
    pub fn in_flight(gateways: &[&Gateway], url: &str, count: usize) -> Self {
        Self::of_clients(gateways, url, &vec![SLOW; count])
    }

    /// Each gateway gets one client for each of the paths.
    fn of_clients(gateways: &[&Gateway], url: &str, paths: &[&str]) -> Self {
        let mut load = Self { tally: Arc::default(), is_over: Arc::default(), clients: JoinSet::new() };
        for (gateway, path) in gateways.iter().flat_map(|gateway| paths.iter().map(move |path| (gateway, path))) {
            let request = gateway.http.post(format!("{url}{path}")).body("a body");
            let (tally, is_over) = (load.tally.clone(), load.is_over.clone());
            load.clients.spawn(async move {
                while !is_over.load(Ordering::Relaxed) {
                    let (sent, sending) = (Instant::now(), request.try_clone().unwrap().send());
                    let answer = async { sending.await.map(|answer| (answer.status(), answer.text())) }.await;
                    let outcome = match answer {
                        Ok((status, body)) => body.await.map(|body| (status, body)),
                        Err(error) => Err(error),
                    };
                    tally.lock().unwrap().note(sent, outcome);
                    sleep(PAUSE).await;
                }
            });
        }
        load
    }

    /// The requests that were answered since the last call. Panics if any request has failed.
    #[track_caller]
    pub fn answered(&self) -> Vec<Answered> {
        let mut tally = self.tally.lock().unwrap();
        assert!(tally.failures.is_empty(), "{} requests failed: {:#?}", tally.failures.len(), tally.failures.first());
        std::mem::take(&mut tally.answered)
    }

    /// The versions that answered since the last call. Panics if any request has failed.
    #[track_caller]
    pub fn versions(&self) -> Vec<String> {
        let versions: std::collections::BTreeSet<_> = self.answered().into_iter().map(|it| it.version).collect();
        versions.into_iter().collect()
    }

    /// Lets what is in flight end, and panics if any request has failed.
    pub async fn finish(mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        std::mem::take(&mut self.clients).join_all().await;
        assert!(!self.answered().is_empty(), "no request was made");
    }
}

impl Tally {
    fn note(&mut self, sent: Instant, outcome: reqwest::Result<(reqwest::StatusCode, String)>) {
        match outcome {
            Ok((status, body)) if status == 200 => {
                let version = body.rsplit(' ').next().unwrap().into();
                self.answered.push(Answered { sent, ended: Instant::now(), version });
            }
            other => self.failures.push(format!("{other:?}")),
        }
    }
}

/// A body that never ends, so that a request to `/pipe` stays in flight until it is dropped.
pub fn pending_body() -> reqwest::Body {
    reqwest::Body::wrap_stream(futures_util::stream::pending::<std::io::Result<Vec<u8>>>())
}
