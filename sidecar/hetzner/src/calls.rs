use crate::model::{Named, SshKey};
use crate::{Action, Call, CallError, Cloud, Error, Firewall, Labels, NO_ANSWER, Pricing, Rule, Server, ServerType};
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::net::IpAddr;

pub const PAGE: usize = 50;
/// The most pages that a list is read for, which is far more than a project can hold.
const MAX_PAGES: u64 = 400;
/// The size of Hetzner's default page, since the list of actions takes no `per_page`.
const ACTIONS_AT_ONCE: usize = 25;

type Query = Vec<(&'static str, String)>;

#[derive(Serialize)]
pub struct NewServer<'a> {
    pub name: &'a str,
    pub server_type: &'a str,
    pub location: &'a str,
    pub image: &'a str,
    pub labels: Labels,
    pub user_data: String,
    /// With no SSH key, Hetzner mails a root password that must be changed at the first login.
    pub ssh_keys: [String; 1],
    pub firewalls: [Value; 1],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<u64>,
}

fn field<T: DeserializeOwned, E: CallError>(answer: &Value, name: &str) -> Result<T, E> {
    let unreadable = |why| Error::new(NO_ANSWER, format!("cannot read `{name}` in Hetzner's answer: {why}")).into();
    T::deserialize(&answer[name]).map_err(unreadable)
}

async fn get<E: CallError>(cloud: &mut dyn Cloud<E>, path: &str, query: Query) -> Result<Value, E> {
    cloud.call(Call { method: Method::GET, path: path.into(), query, body: None }).await
}

async fn send<E: CallError>(
    cloud: &mut dyn Cloud<E>,
    method: Method,
    path: String,
    body: Option<Value>,
) -> Result<Value, E> {
    cloud.call(Call { method, path, query: Vec::new(), body }).await
}

fn unless_gone<T, E: CallError>(answer: Result<T, E>) -> Result<Option<T>, E> {
    match answer {
        Err(error) if error.hetzner_error().is_some_and(|error| error.code == "not_found") => Ok(None),
        answer => answer.map(Some),
    }
}

/// Reads every page of a list. The items are under the last word of the path.
async fn list<T: DeserializeOwned, E: CallError>(
    cloud: &mut dyn Cloud<E>,
    path: &str,
    query: Query,
) -> Result<Vec<T>, E> {
    let (mut items, mut page) = (Vec::new(), 1);
    for _ in 0..MAX_PAGES {
        let paging = [("page", page.to_string()), ("per_page", PAGE.to_string())];
        let answer = get(cloud, path, query.iter().cloned().chain(paging).collect()).await?;
        items.extend(field::<Vec<T>, E>(&answer, path.rsplit('/').next().unwrap_or(path))?);
        match answer["meta"]["pagination"]["next_page"].as_u64() {
            Some(next) => page = next,
            None => return Ok(items),
        }
    }
    Err(Error::new(NO_ANSWER, format!("Hetzner's list of {path} does not end")).into())
}

fn selecting(labels: &Labels) -> Query {
    let terms: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    vec![("label_selector", terms.join(",")), ("sort", "id".into())]
}

/// A server that is deleted between pages can hide another, so absence from this list proves nothing.
pub async fn servers<E: CallError>(cloud: &mut dyn Cloud<E>, labels: &Labels) -> Result<Vec<Server>, E> {
    list(cloud, "/servers", selecting(labels)).await
}

pub async fn server<E: CallError>(cloud: &mut dyn Cloud<E>, id: u64) -> Result<Option<Server>, E> {
    unless_gone(get(cloud, &format!("/servers/{id}"), Vec::new()).await)?
        .map(|found| field(&found, "server"))
        .transpose()
}

pub async fn server_named<E: CallError>(cloud: &mut dyn Cloud<E>, name: &str) -> Result<Option<Server>, E> {
    Ok(list(cloud, "/servers", vec![("name", name.into())]).await?.pop())
}

/// Returns the new server, and the actions that must all succeed.
pub async fn create_server<E: CallError>(
    cloud: &mut dyn Cloud<E>,
    new: &NewServer<'_>,
) -> Result<(Server, Vec<Action>), E> {
    let answer = send(cloud, Method::POST, "/servers".into(), Some(json!(new))).await?;
    let mut actions: Vec<Action> = field(&answer, "next_actions")?;
    actions.push(field(&answer, "action")?);
    Ok((field(&answer, "server")?, actions))
}

pub async fn delete_server<E: CallError>(cloud: &mut dyn Cloud<E>, id: u64) -> Result<(), E> {
    unless_gone(send(cloud, Method::DELETE, format!("/servers/{id}"), None).await).map(drop)
}

pub async fn update_server<E: CallError>(
    cloud: &mut dyn Cloud<E>,
    id: u64,
    name: &str,
    labels: &Labels,
) -> Result<(), E> {
    send(cloud, Method::PUT, format!("/servers/{id}"), Some(json!({"name": name, "labels": labels}))).await.map(drop)
}

pub async fn power_on<E: CallError>(cloud: &mut dyn Cloud<E>, id: u64) -> Result<(), E> {
    send(cloud, Method::POST, format!("/servers/{id}/actions/poweron"), None).await.map(drop)
}

pub async fn attach_to_network<E: CallError>(
    cloud: &mut dyn Cloud<E>,
    id: u64,
    network: u64,
    address: IpAddr,
) -> Result<(), E> {
    let body = json!({"network": network, "ip": address});
    send(cloud, Method::POST, format!("/servers/{id}/actions/attach_to_network"), Some(body)).await.map(drop)
}

pub async fn actions_of_server<E: CallError>(cloud: &mut dyn Cloud<E>, id: u64) -> Result<Vec<Action>, E> {
    list(cloud, &format!("/servers/{id}/actions"), Vec::new()).await
}

pub async fn actions<E: CallError>(cloud: &mut dyn Cloud<E>, ids: &[u64]) -> Result<Vec<Action>, E> {
    let mut actions = Vec::new();
    for some in ids.chunks(ACTIONS_AT_ONCE) {
        let answer = get(cloud, "/actions", some.iter().map(|id| ("id", id.to_string())).collect()).await?;
        actions.extend(field::<Vec<Action>, E>(&answer, "actions")?);
    }
    Ok(actions)
}

pub async fn server_types<E: CallError>(cloud: &mut dyn Cloud<E>) -> Result<Vec<ServerType>, E> {
    list(cloud, "/server_types", Vec::new()).await
}

pub async fn pricing<E: CallError>(cloud: &mut dyn Cloud<E>) -> Result<Pricing, E> {
    field(&get(cloud, "/pricing", Vec::new()).await?, "pricing")
}

pub async fn has_image<E: CallError>(cloud: &mut dyn Cloud<E>, name: &str) -> Result<bool, E> {
    let query = vec![("name", name.into()), ("include_deprecated", "true".into())];
    Ok(!list::<Value, E>(cloud, "/images", query).await?.is_empty())
}

pub async fn network_named<E: CallError>(cloud: &mut dyn Cloud<E>, name: &str) -> Result<Option<u64>, E> {
    Ok(list::<Named, E>(cloud, "/networks", vec![("name", name.into())]).await?.pop().map(|network| network.id))
}

pub async fn ssh_keys<E: CallError>(cloud: &mut dyn Cloud<E>) -> Result<Vec<SshKey>, E> {
    list(cloud, "/ssh_keys", Vec::new()).await
}

pub async fn create_ssh_key<E: CallError>(
    cloud: &mut dyn Cloud<E>,
    name: &str,
    public_key: &str,
    labels: &Labels,
) -> Result<SshKey, E> {
    let body = json!({"name": name, "public_key": public_key, "labels": labels});
    field(&send(cloud, Method::POST, "/ssh_keys".into(), Some(body)).await?, "ssh_key")
}

pub async fn delete_ssh_key<E: CallError>(cloud: &mut dyn Cloud<E>, id: u64) -> Result<(), E> {
    unless_gone(send(cloud, Method::DELETE, format!("/ssh_keys/{id}"), None).await).map(drop)
}

pub async fn firewalls<E: CallError>(cloud: &mut dyn Cloud<E>, labels: &Labels) -> Result<Vec<Firewall>, E> {
    list(cloud, "/firewalls", selecting(labels)).await
}

pub async fn create_firewall<E: CallError>(
    cloud: &mut dyn Cloud<E>,
    name: &str,
    labels: &Labels,
    rules: &[Rule],
) -> Result<Firewall, E> {
    let body = json!({"name": name, "labels": labels, "rules": rules});
    field(&send(cloud, Method::POST, "/firewalls".into(), Some(body)).await?, "firewall")
}

pub async fn set_rules<E: CallError>(cloud: &mut dyn Cloud<E>, firewall: u64, rules: &[Rule]) -> Result<(), E> {
    let path = format!("/firewalls/{firewall}/actions/set_rules");
    send(cloud, Method::POST, path, Some(json!({"rules": rules}))).await.map(drop)
}

pub async fn apply_firewall<E: CallError>(cloud: &mut dyn Cloud<E>, firewall: u64, server: u64) -> Result<(), E> {
    let path = format!("/firewalls/{firewall}/actions/apply_to_resources");
    let body = json!({"apply_to": [{"type": "server", "server": {"id": server}}]});
    send(cloud, Method::POST, path, Some(body)).await.map(drop)
}

pub async fn delete_firewall<E: CallError>(cloud: &mut dyn Cloud<E>, id: u64) -> Result<(), E> {
    unless_gone(send(cloud, Method::DELETE, format!("/firewalls/{id}"), None).await).map(drop)
}
