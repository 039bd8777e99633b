//! What `davit doctor` checks of a cluster: the token's rules, and each client's settings. It changes nothing.

use crate::Cluster;
use crate::api::Rule;
use crate::clients::{Client, OLDEST_VERSION};
use crate::model::or_default;
use crate::variables::{OF_JOBS, PATTERN};
use davit_runtime::{Fault, FaultKind, MAX_PROCESSES};
use davit_shared::model::address::is_public;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::net::IpAddr;

const RULES: [Rule; 14] = [
    Rule::ReadNodes,
    Rule::MountVolumes,
    Rule::LIST_JOBS,
    Rule::READ_JOB,
    Rule::SUBMIT_JOB,
    Rule::READ_LOGS,
    Rule::SIGNAL,
    Rule::READ_VOLUMES,
    Rule::CREATE_VOLUMES,
    Rule::DELETE_VOLUMES,
    Rule::Variables("read"),
    Rule::Variables("list"),
    Rule::Variables("write"),
    Rule::Variables("destroy"),
];

#[derive(Debug)]
pub struct Problem {
    pub what: String,
    pub fix: String,
}

fn problem(what: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { what: what.into(), fix: fix.into() }
}

/// A token, or one of its roles.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "P: Deserialize<'de>")]
struct Holder<P> {
    #[serde(default)]
    r#type: String,
    #[serde(default, deserialize_with = "or_default")]
    policies: Vec<P>,
    #[serde(default, deserialize_with = "or_default")]
    roles: Vec<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Policy {
    #[serde(rename = "RulesJSON")]
    rules: Rules,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Rules {
    #[serde(default, deserialize_with = "or_default")]
    namespaces: Vec<Grant>,
    #[serde(default, deserialize_with = "or_default")]
    host_volumes: Vec<Grant>,
    node: Option<NodeGrant>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeGrant {
    policy: String,
}

/// The rule for the namespaces, the host volumes or the paths of Variables, that match a pattern.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Grant {
    #[serde(alias = "PathSpec")]
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    capabilities: Vec<String>,
    variables: Option<Paths>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Paths {
    paths: Vec<Grant>,
}

/// Whether the closest patterns give the capability. Nomad goes by those alone, and `deny` wins.
fn allows<'a>(grants: impl Iterator<Item = &'a Grant>, name: &str, capability: &str) -> bool {
    let matching: Vec<_> = grants.filter(|grant| is_match(&grant.name, name)).collect();
    let closeness = |grant: &&Grant| (grant.name == name, grant.name.replace('*', "").len());
    let best = matching.iter().map(closeness).max();
    let given: Vec<_> =
        matching.iter().filter(|it| Some(closeness(it)) == best).flat_map(|it| &it.capabilities).collect();
    given.iter().any(|it| *it == capability) && given.iter().all(|it| *it != "deny")
}

fn is_match(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
}

fn is_granted(rule: Rule, policies: &[Rules], namespace: &str) -> bool {
    let namespaces = || policies.iter().flat_map(|rules| &rules.namespaces);
    match rule {
        Rule::ReadNodes => {
            let given = || policies.iter().filter_map(|rules| Some(rules.node.as_ref()?.policy.as_str()));
            given().next().is_some() && given().all(|policy| policy != "deny")
        }
        Rule::MountVolumes => allows(
            policies.iter().flat_map(|rules| &rules.host_volumes),
            &crate::volumes::name_of(&"vol_doctor".into()),
            "mount-readwrite",
        ),
        Rule::Namespace(capability) => allows(namespaces(), namespace, capability),
        Rule::Variables(capability) => {
            let variables =
                namespaces().filter(|it| is_match(&it.name, namespace)).filter_map(|it| it.variables.as_ref());
            allows(variables.flat_map(|it| &it.paths), &format!("{OF_JOBS}davit_doctor/check"), capability)
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Details {
    #[serde(deserialize_with = "or_default")]
    attributes: BTreeMap<String, String>,
    node_resources: Interfaces,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Interfaces {
    #[serde(deserialize_with = "or_default")]
    node_networks: Vec<Interface>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Interface {
    #[serde(deserialize_with = "or_default")]
    addresses: Vec<Address>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Address {
    /// The name of its host network.
    alias: String,
    address: IpAddr,
}

fn problems_of(client: &Client, details: &Details, host_network: &str) -> Vec<Problem> {
    let (name, attribute) = (&client.name, |name: &str| details.attributes.get(name));
    let mut problems = Vec::new();
    if client.version_numbers()[..] < OLDEST_VERSION[..] {
        problems.push(problem(format!("client {name} runs Nomad {}", client.version), "Upgrade it to 1.11 or later."));
    }
    if let Some(why) = client
        .drivers
        .get("docker")
        .map_or(Some("it is disabled"), |it| (!it.healthy).then_some(&it.health_description))
    {
        let fix = r#"Start Docker there, and check `plugin "docker"` and `driver.denylist` in its settings."#;
        problems.push(problem(format!("client {name} has no working Docker driver: {why}"), fix));
    }
    if let Some(limit) =
        attribute("driver.docker.pids.limit").filter(|it| it.parse().is_ok_and(|it: u32| it < MAX_PROCESSES))
    {
        let fix = format!(r#"Set `pids_limit` in its `plugin "docker"` to {MAX_PROCESSES} or more."#);
        problems.push(problem(format!("client {name} allows a container {limit} processes"), fix));
    }
    if attribute("plugins.host_volume.mkdir.version").is_none() {
        let fix = "Take `host_volume_plugins` out of its `fingerprint.denylist`.";
        problems.push(problem(format!("client {name} has no `mkdir` plugin, which volumes need"), fix));
    }
    let addresses = details.node_resources.node_networks.iter().flat_map(|interface| &interface.addresses);
    let addresses: Vec<_> = addresses.filter(|it| it.alias == host_network).map(|it| it.address).collect();
    if addresses.first().is_none_or(|address| is_public(*address) || address.is_loopback()) {
        let fix = "Give it a `host_network` on your private network, and name that in `nomad.host_network`.";
        problems.push(problem(format!("client {name} has no private address in host network `{host_network}`"), fix));
    }
    problems
}

impl Cluster {
    /// The rules of the token's policies. `None` if the token may do anything, or the cluster has no ACLs.
    async fn policies(&self) -> Result<Option<Vec<Rules>>, Fault> {
        let token = match self.api.get("acl/token/self", Rule::ReadNodes).find::<Holder<String>>().await {
            Err(fault) if fault.message.contains("ACL support disabled") => return Ok(None),
            token => token?.ok_or_else(|| Fault::new(FaultKind::Denied, "Nomad does not know the token"))?,
        };
        let mut names = token.policies;
        if token.r#type == "management" || names.is_empty() && token.roles.is_empty() {
            return Ok(None);
        }
        for role in token.roles {
            let role =
                self.api.get(&format!("acl/role/name/{}", role.name), Rule::ReadNodes).find::<Holder<Named>>().await?;
            names.extend(role.into_iter().flat_map(|role| role.policies).map(|policy| policy.name));
        }
        let mut all = Vec::new();
        for name in names {
            all.extend(
                self.api.get(&format!("acl/policy/{name}"), Rule::ReadNodes).find::<Policy>().await?.map(|it| it.rules),
            );
        }
        Ok(Some(all))
    }

    /// What would keep work from running. The text says what was found, for when there is nothing.
    pub async fn examine(&self) -> Result<(String, Vec<Problem>), Fault> {
        let (policies, namespace) = (self.policies().await?, self.spec.namespace());
        let missing =
            RULES.into_iter().filter(|rule| policies.as_ref().is_some_and(|all| !is_granted(*rule, all, namespace)));
        let to_problem = |rule: Rule| {
            let what = match rule {
                Rule::ReadNodes => "the token may not read nodes".into(),
                Rule::MountVolumes => "the token may not mount Davit's volumes".into(),
                Rule::Namespace(capability) => format!("the token lacks `{capability}`"),
                Rule::Variables(capability) => format!("the token may not {capability} the Variables `{PATTERN}`"),
            };
            problem(what, format!("Add this to its policy: {}", rule.in_policy(namespace)))
        };
        let mut problems: Vec<_> = missing.map(to_problem).collect();
        if !problems.is_empty() {
            return Ok((String::new(), problems));
        }
        if !self.api.get(&format!("namespace/{namespace}"), Rule::LIST_JOBS).send().await?.status().is_success() {
            problems.push(problem(
                format!("there is no namespace `{namespace}`"),
                format!("Run `nomad namespace apply {namespace}`."),
            ));
        }
        let (mut clients, host_network) = (self.clients().await?, self.spec.host_network());
        clients.retain(Client::is_ready);
        for client in &clients {
            let details = self.api.get(&format!("node/{}", client.id), Rule::ReadNodes).find().await?;
            problems.extend(details.into_iter().flat_map(|details| problems_of(client, &details, host_network)));
        }
        if clients.is_empty() {
            problems.push(problem("none of its clients is ready", "See `nomad node status`."));
        }
        problems.extend(
            davit_guest_client::loader(self.spec.arch())
                .err()
                .map(|fault| problem("no job can be made", fault.message)),
        );
        let ready = if clients.len() == 1 { "1 client is".into() } else { format!("{} clients are", clients.len()) };
        let capabilities = crate::task_group::capabilities(false).join(", ");
        Ok((format!("{ready} ready. The API does not show `allow_caps`, which must have {capabilities}"), problems))
    }
}
