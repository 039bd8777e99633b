//! A webhook receiver that is sometimes slow or down, and remembers what it has been told.

use super::Breaches;
use super::faults::Disruptions;
use crate::text;
use davit_controllers::webhook::{SendError, Sender};
use reqwest::Url;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::sleep;

const LATENCY: Duration = Duration::from_millis(30);
const DEADLINE: Duration = Duration::from_secs(15);

pub struct Inbox {
    pub disruptions: Arc<Disruptions>,
    /// The `webhook-id` and the event of each delivery, by the event's id.
    received: Mutex<BTreeMap<String, (String, Value)>>,
    breaches: Breaches,
}

impl Inbox {
    pub fn new(breaches: Breaches) -> Arc<Self> {
        Arc::new(Self { disruptions: Disruptions::new(0), received: Mutex::default(), breaches })
    }

    /// Whether the receiver has been sent this event, just as the API lists it.
    pub fn has(&self, event: &Value) -> bool {
        self.received.lock().unwrap().get(text(&event["id"])).is_some_and(|(_, received)| received == event)
    }

    fn take(&self, id: &str, body: &str) {
        let event = serde_json::from_str::<Value>(body).unwrap()["data"].take();
        let delivery = (id.to_owned(), event.clone());
        let earlier = self.received.lock().unwrap().insert(text(&event["id"]).into(), delivery.clone());
        if earlier.is_some_and(|earlier| earlier != delivery) {
            self.breaches.note(format!("an event was delivered again with another id or body: {event}"));
        }
    }
}

/// A sidecar's client for the inbox.
pub struct InboxClient(pub Arc<Inbox>);

#[async_trait::async_trait]
impl Sender for InboxClient {
    async fn post(&self, _: Url, id: &str, body: String, _: &[String]) -> Result<u16, SendError> {
        let Self(inbox) = self;
        if inbox.disruptions.is_cut_off() {
            sleep(DEADLINE).await;
            return Err(SendError::new("no answer", true));
        }
        inbox.disruptions.sit_out_stall().await;
        inbox.take(id, &body);
        sleep(LATENCY).await;
        if inbox.disruptions.loses_answer() { Err(SendError::new("the connection broke", true)) } else { Ok(204) }
    }
}
