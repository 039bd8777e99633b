use super::model::{Named, SshKey};
use super::{Action, Call, Cloud, Error, Firewall, Labels, NO_ANSWER, Pricing, Rule, Server, ServerType, Setback};
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::net::IpAddr;

pub const PAGE: usize = 50;
/// Far more than a project can hold.
const MAX_PAGES: u64 = 400;
/// The default page, since this list takes no `per_page`.
const ACTIONS_AT_ONCE: usize = 25;

type Answer<T> = Result<T, Setback>;
type Query = Vec<(&'static str, String)>;

#[derive(Serialize)]
pub struct NewServer<'a> {
    pub name: &'a str,
    pub server_type: &'a str,
    pub location: &'a str,
    pub image: &'a str,
    pub labels: Labels,
    pub user_data: String,
    /// With none, Hetzner mails a root password that must be changed at the first login.
    pub ssh_keys: [String; 1],
    pub firewalls: [Value; 1],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<u64>,
}

fn field<T: DeserializeOwned>(answer: &Value, name: &str) -> Answer<T> {
    let unreadable = |why| Error::new(NO_ANSWER, format!("cannot read `{name}` in Hetzner's answer: {why}")).into();
    T::deserialize(&answer[name]).map_err(unreadable)
}

async fn get(cloud: &mut dyn Cloud, path: &str, query: Query) -> Answer<Value> {
    cloud.call(Call { method: Method::GET, path: path.into(), query, body: None }).await
}

async fn send(cloud: &mut dyn Cloud, method: Method, path: String, body: Option<Value>) -> Answer<Value> {
    cloud.call(Call { method, path, query: Vec::new(), body }).await
}

fn unless_gone<T>(answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(Setback::Cloud(error)) if error.code == "not_found" => Ok(None),
        answer => answer.map(Some),
    }
}

/// Every page. The items are under the last word of the path.
async fn list<T: DeserializeOwned>(cloud: &mut dyn Cloud, path: &str, query: Query) -> Answer<Vec<T>> {
    let (mut items, mut page) = (Vec::new(), 1);
    for _ in 0..MAX_PAGES {
        let paging = [("page", page.to_string()), ("per_page", PAGE.to_string())];
        let answer = get(cloud, path, query.iter().cloned().chain(paging).collect()).await?;
        items.extend(field::<Vec<T>>(&answer, path.rsplit('/').next().unwrap_or(path))?);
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

/// One that is deleted between pages can hide another, so absence from this list proves nothing.
pub async fn servers(cloud: &mut dyn Cloud, labels: &Labels) -> Answer<Vec<Server>> {
    list(cloud, "/servers", selecting(labels)).await
}

pub async fn server(cloud: &mut dyn Cloud, id: u64) -> Answer<Option<Server>> {
    unless_gone(get(cloud, &format!("/servers/{id}"), Vec::new()).await)?
        .map(|found| field(&found, "server"))
        .transpose()
}

pub async fn server_named(cloud: &mut dyn Cloud, name: &str) -> Answer<Option<Server>> {
    Ok(list(cloud, "/servers", vec![("name", name.into())]).await?.pop())
}

/// Answers with the actions that must all succeed, too.
pub async fn create_server(cloud: &mut dyn Cloud, new: &NewServer<'_>) -> Answer<(Server, Vec<Action>)> {
    let answer = send(cloud, Method::POST, "/servers".into(), Some(json!(new))).await?;
    let mut actions: Vec<Action> = field(&answer, "next_actions")?;
    actions.push(field(&answer, "action")?);
    Ok((field(&answer, "server")?, actions))
}

pub async fn delete_server(cloud: &mut dyn Cloud, id: u64) -> Answer<()> {
    unless_gone(send(cloud, Method::DELETE, format!("/servers/{id}"), None).await).map(drop)
}

pub async fn describe_server(cloud: &mut dyn Cloud, id: u64, name: &str, labels: &Labels) -> Answer<()> {
    send(cloud, Method::PUT, format!("/servers/{id}"), Some(json!({"name": name, "labels": labels}))).await.map(drop)
}

pub async fn power_on(cloud: &mut dyn Cloud, id: u64) -> Answer<()> {
    send(cloud, Method::POST, format!("/servers/{id}/actions/poweron"), None).await.map(drop)
}

pub async fn attach_to_network(cloud: &mut dyn Cloud, id: u64, network: u64, address: IpAddr) -> Answer<()> {
    let body = json!({"network": network, "ip": address});
    send(cloud, Method::POST, format!("/servers/{id}/actions/attach_to_network"), Some(body)).await.map(drop)
}

pub async fn actions_of_server(cloud: &mut dyn Cloud, id: u64) -> Answer<Vec<Action>> {
    list(cloud, &format!("/servers/{id}/actions"), Vec::new()).await
}

pub async fn actions(cloud: &mut dyn Cloud, ids: &[u64]) -> Answer<Vec<Action>> {
    let mut actions = Vec::new();
    for some in ids.chunks(ACTIONS_AT_ONCE) {
        let answer = get(cloud, "/actions", some.iter().map(|id| ("id", id.to_string())).collect()).await?;
        actions.extend(field::<Vec<Action>>(&answer, "actions")?);
    }
    Ok(actions)
}

pub async fn server_types(cloud: &mut dyn Cloud) -> Answer<Vec<ServerType>> {
    list(cloud, "/server_types", Vec::new()).await
}

pub async fn pricing(cloud: &mut dyn Cloud) -> Answer<Pricing> {
    field(&get(cloud, "/pricing", Vec::new()).await?, "pricing")
}

pub async fn has_image(cloud: &mut dyn Cloud, name: &str) -> Answer<bool> {
    let query = vec![("name", name.into()), ("include_deprecated", "true".into())];
    Ok(!list::<Value>(cloud, "/images", query).await?.is_empty())
}

pub async fn network_named(cloud: &mut dyn Cloud, name: &str) -> Answer<Option<u64>> {
    Ok(list::<Named>(cloud, "/networks", vec![("name", name.into())]).await?.pop().map(|network| network.id))
}

pub async fn ssh_keys(cloud: &mut dyn Cloud) -> Answer<Vec<SshKey>> {
    list(cloud, "/ssh_keys", Vec::new()).await
}

pub async fn create_ssh_key(cloud: &mut dyn Cloud, name: &str, public_key: &str, labels: &Labels) -> Answer<SshKey> {
    let body = json!({"name": name, "public_key": public_key, "labels": labels});
    field(&send(cloud, Method::POST, "/ssh_keys".into(), Some(body)).await?, "ssh_key")
}

pub async fn delete_ssh_key(cloud: &mut dyn Cloud, id: u64) -> Answer<()> {
    unless_gone(send(cloud, Method::DELETE, format!("/ssh_keys/{id}"), None).await).map(drop)
}

pub async fn firewalls(cloud: &mut dyn Cloud, labels: &Labels) -> Answer<Vec<Firewall>> {
    list(cloud, "/firewalls", selecting(labels)).await
}

pub async fn create_firewall(cloud: &mut dyn Cloud, name: &str, labels: &Labels, rules: &[Rule]) -> Answer<Firewall> {
    let body = json!({"name": name, "labels": labels, "rules": rules});
    field(&send(cloud, Method::POST, "/firewalls".into(), Some(body)).await?, "firewall")
}

pub async fn set_rules(cloud: &mut dyn Cloud, firewall: u64, rules: &[Rule]) -> Answer<()> {
    let path = format!("/firewalls/{firewall}/actions/set_rules");
    send(cloud, Method::POST, path, Some(json!({"rules": rules}))).await.map(drop)
}

pub async fn apply_firewall(cloud: &mut dyn Cloud, firewall: u64, server: u64) -> Answer<()> {
    let path = format!("/firewalls/{firewall}/actions/apply_to_resources");
    let body = json!({"apply_to": [{"type": "server", "server": {"id": server}}]});
    send(cloud, Method::POST, path, Some(body)).await.map(drop)
}

pub async fn delete_firewall(cloud: &mut dyn Cloud, id: u64) -> Answer<()> {
    unless_gone(send(cloud, Method::DELETE, format!("/firewalls/{id}"), None).await).map(drop)
}
