//! `davit events`.

use crate::args::EventOptions;
use crate::client::Client;
use crate::refusal::Refusal;
use crate::{output, resources};
use anyhow::Result;
use davit_shared::model::api::{Event, Page};
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use std::time::Duration;

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
const UNREACHABLE_PAUSE: Duration = Duration::from_secs(5);

fn print(client: &Client, event: &Event) -> Result<()> {
    if client.json {
        return output::line(&serde_json::to_string(event)?);
    }
    let facts = &event.facts;
    let action = facts.job.as_ref().filter(|_| facts.r#type.starts_with("job.")).map(|job| job.action.to_string());
    let error = facts.error.as_ref().map(|error| error.message.clone());
    let mut detail: Vec<_> = [action, error, facts.reason.clone()].into_iter().flatten().collect();
    // A failure's reason is often its error's message.
    detail.dedup();
    let resource = format!("{}/{}", facts.resource.kind, facts.resource.name);
    output::line(format!("{:.0}  {:<18}  {resource}  {}", event.time.0, facts.r#type, detail.join(": ")).trim_end())
}

/// Prints events oldest first, one a line.
pub async fn show(client: &Client, options: &EventOptions) -> Result<()> {
    let types = options.r#type.iter().map(|pattern| ("type", pattern));
    let narrowed: Vec<_> = types.chain(options.label.iter().map(|label| ("label", label))).collect();
    let resource = resources::id_of(client, options.resource.as_ref()).await?;
    let request = || client.get(&["events"]).query(&narrowed).query(&[("resource", &resource)]);

    let (mut recent, mut cursor) = (Vec::new(), None);
    while recent.len() < options.limit {
        let page: Page<Event> =
            client.send(request().query(&[("cursor", cursor), ("limit", Some("200".into()))])).await?;
        recent.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    recent.iter().take(options.limit).rev().try_for_each(|event| print(client, event))?;
    if !options.follow {
        return Ok(());
    }

    let mut last_seen = recent.first().map(|event| event.facts.id.clone());
    loop {
        let stream = request().header("accept", "text/event-stream").query(&[("after", &last_seen)]);
        let mut messages = match client.open(stream).await {
            Ok(response) => response.bytes_stream().eventsource(),
            Err(error) if Refusal::is_permanent(&error) => return Err(error),
            Err(error) => {
                output::progress(&format!("davit: {error:#}"));
                tokio::time::sleep(UNREACHABLE_PAUSE).await;
                continue;
            }
        };
        while let Some(Ok(message)) = messages.next().await {
            if message.event == "gap" {
                output::progress(&message.data);
                continue;
            }
            print(client, &serde_json::from_str(&message.data)?)?;
            last_seen = Some(message.id);
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}
