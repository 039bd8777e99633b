//! Listing, showing and acting on resources and jobs.

use crate::args::{Filter, Named, RecentFilter, Removal, WaitOptions};
use crate::client::Client;
use crate::{confirm, follow, output, tables};
use anyhow::{Context, Result, bail, ensure};
use davit_shared::model::api::{Job, Page, Resource};
use davit_shared::model::spec::unknown_word;
use davit_shared::model::vocabulary::Kind;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

fn kinds() -> impl Iterator<Item = Kind> {
    Kind::RESOURCES.into_iter().chain([Kind::Job, Kind::Delivery])
}

fn kind_called(word: &str) -> Option<Kind> {
    kinds().find(|kind| word == kind.as_str() || word == kind.plural())
}

/// Reads `NAME…`, `KIND NAME…`, `KIND/NAME…` and ids. A bare name is taken as a sandbox's name.
fn targets(words: &[String]) -> Result<Vec<(Kind, &str)>> {
    let (default, names) = match words {
        [first, names @ ..] if !names.is_empty() => {
            kind_called(first).map_or((Kind::Sandbox, words), |kind| (kind, names))
        }
        _ => (Kind::Sandbox, words),
    };
    names.iter().map(|word| target(word, &default)).collect()
}

/// Reads `KIND/NAME`, an id, or the name of a resource of the `default` kind.
pub fn target<'a>(word: &'a str, default: &Kind) -> Result<(Kind, &'a str)> {
    let Some((kind, name)) = word.split_once('/') else {
        return Ok((Kind::of_id(word).unwrap_or_else(|| default.clone()), word));
    };
    Ok((
        kind_called(kind).with_context(|| unknown_word("kind", kind, &Kind::RESOURCES.each_ref().map(Kind::as_str)))?,
        name,
    ))
}

pub async fn list(client: &Client, kind: &Kind, filter: &Filter) -> Result<()> {
    let labels = filter.label.iter().map(|label| ("label", Some(label)));
    list_where(client, kind, &labels.chain([("state", filter.state.as_ref())]).collect::<Vec<_>>()).await
}

pub async fn list_where(client: &Client, kind: &Kind, narrowed: &[(&str, Option<&String>)]) -> Result<()> {
    let items = all(client, kind, narrowed).await?;
    if client.json { output::json(&items) } else { tables::print(kind, items) }
}

/// Reads every page of a list.
pub async fn all(client: &Client, kind: &Kind, narrowed: &[(&str, Option<&String>)]) -> Result<Vec<Value>> {
    all_at(client, &[&kind.plural()], narrowed).await
}

pub async fn all_at(client: &Client, path: &[&str], narrowed: &[(&str, Option<&String>)]) -> Result<Vec<Value>> {
    let (mut items, mut cursor) = (Vec::new(), None);
    loop {
        let paging = [("limit", Some("200".to_owned())), ("cursor", cursor)];
        let page: Page<Value> = client.send(client.get(path).query(&paging).query(narrowed)).await?;
        items.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(items);
        }
    }
}

/// Unlike a name, an id still works once its resource is deleted.
pub async fn id_of(client: &Client, word: Option<&String>) -> Result<Option<String>> {
    let Some(word) = word else { return Ok(None) };
    let (kind, name) = targets(std::slice::from_ref(word))?.remove(0);
    Ok(Some(client.send::<Resource>(client.get(&[&kind.plural(), name])).await?.id.to_string()))
}

/// The newest jobs or deliveries.
pub async fn list_recent(client: &Client, kind: &Kind, filter: &RecentFilter) -> Result<()> {
    let owner = id_of(client, filter.resource.as_ref()).await?;
    let narrowed = [("state", &filter.state), ("resource", &owner)];
    let page: Page<Value> =
        client.send(client.get(&[&kind.plural()]).query(&narrowed).query(&[("limit", filter.limit)])).await?;
    if client.json { output::json(&page.items) } else { tables::print(kind, page.items) }
}

pub async fn get(client: &Client, words: &[String]) -> Result<()> {
    match kinds().find(|kind| words == [kind.plural()]) {
        Some(kind @ (Kind::Job | Kind::Delivery)) => return list_recent(client, &kind, &RecentFilter::default()).await,
        Some(kind) => return list(client, &kind, &Filter::default()).await,
        None => {}
    }
    for (kind, name) in targets(words)? {
        let found: Value = client.send(client.get(&[&kind.plural(), name])).await?;
        if client.json { output::json(&found)? } else { output::table(None, described("", &found))? }
    }
    Ok(())
}

/// Each value that is set, beside its path.
fn described(path: &str, value: &Value) -> Vec<[String; 2]> {
    let inline = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match value {
        Value::Null => Vec::new(),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, value)| (!["id", "name", "state"].contains(&name.as_str()), value.is_object()));
            let dot = if path.is_empty() { "" } else { "." };
            fields.into_iter().flat_map(|(name, value)| described(&format!("{path}{dot}{name}"), value)).collect()
        }
        Value::Array(items) if items.iter().all(Value::is_object) => {
            let entry =
                |item: &Value| described("", item).iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join(" ");
            items.iter().enumerate().map(|(index, item)| [format!("{path}[{index}]"), entry(item)]).collect()
        }
        other => vec![[path.to_owned(), inline(other)]],
    }
}

/// Sends every write, even if one is refused, then follows their jobs.
pub async fn write_all(client: &Client, requests: Vec<RequestBuilder>, waiting: &WaitOptions) -> Result<()> {
    let (mut jobs, mut refusals) = (Vec::new(), Vec::new());
    for request in requests {
        match client.send::<Resource>(request).await {
            Ok(resource) => jobs.extend(resource.job),
            Err(refusal) => refusals.push(format!("{refusal:#}")),
        }
    }
    if !jobs.is_empty() {
        refusals.extend(follow::jobs(client, jobs, waiting).await.err().map(|error| format!("{error:#}")));
    }
    if refusals.is_empty() { Ok(()) } else { bail!("{}", refusals.join("; ")) }
}

pub async fn remove(client: &Client, words: &[String], yes: bool, waiting: &WaitOptions) -> Result<()> {
    let targets = targets(words)?;
    if !yes {
        confirm::removal(client, &targets, false).await?;
    }
    let delete = |(kind, name): (Kind, &str)| client.request(Method::DELETE, &[&kind.plural(), name]);
    write_all(client, targets.into_iter().map(delete).collect(), waiting).await
}

pub async fn act(client: &Client, kind: &Kind, action: &str, named: &Named) -> Result<()> {
    let is_service = |word: &String| target(word, kind).is_ok_and(|(kind, _)| kind == Kind::Service);
    let is_for_sandboxes = ["pause", "resume"].contains(&action) && named.names.iter().any(is_service);
    ensure!(!is_for_sandboxes, "a service has `stop` and `start`, and pauses only by its `idle`");
    let post = |word: &String| {
        target(word, kind).map(|(kind, name)| client.request(Method::POST, &[&kind.plural(), name, action]))
    };
    write_all(client, named.names.iter().map(post).collect::<Result<_>>()?, &named.waiting).await
}

pub async fn remove_named(client: &Client, kind: &Kind, named: &Named, force: bool) -> Result<()> {
    let force = [("force", force.then_some(true))];
    let own = format!("{kind}/");
    let delete =
        |name: &String| client.request(Method::DELETE, &[&kind.plural(), name.trim_start_matches(&own)]).query(&force);
    write_all(client, named.names.iter().map(delete).collect(), &named.waiting).await
}

/// Deletes resources that hold data.
pub async fn remove_data(client: &Client, kind: &Kind, Removal { named, yes }: &Removal, force: bool) -> Result<()> {
    let own = format!("{kind}/");
    let targets: Vec<_> = named.names.iter().map(|name| (kind.clone(), name.trim_start_matches(&own))).collect();
    if !yes {
        confirm::removal(client, &targets, force).await?;
    }
    remove_named(client, kind, named, force).await
}

/// Revokes keys without following their jobs, since an operator cannot read the jobs of another project.
pub async fn revoke_keys(client: &Client, keys: &[String]) -> Result<()> {
    for key in keys {
        let revoked: Value = client.send(client.request(Method::DELETE, &["keys", key])).await?;
        if client.json { output::json(&revoked)? } else { output::line(&format!("key/{key} is revoked"))? }
    }
    Ok(())
}

pub async fn replay(client: &Client, id: &str) -> Result<()> {
    let delivery: Value = client.send(client.request(Method::POST, &["deliveries", id, "replay"])).await?;
    if client.json { output::json(&delivery) } else { output::line(&format!("delivery/{id} is queued again")) }
}

pub async fn cancel_job(client: &Client, id: &str) -> Result<()> {
    let job: Job = client.send(client.request(Method::POST, &["jobs", id, "cancel"])).await?;
    if client.json { output::json(&job) } else { output::line(&format!("job/{id} is {}", job.state)) }
}

pub async fn retry_job(client: &Client, id: &str, waiting: &WaitOptions) -> Result<()> {
    let job = client.send(client.request(Method::POST, &["jobs", id, "retry"])).await?;
    follow::jobs(client, vec![job], waiting).await
}
