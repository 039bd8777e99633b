use super::faults::{Fault, Faults, status_of};
use super::input::{
    ApplyToResources, AttachToNetwork, CreateFirewall, CreateServer, CreateSshKey, Input, MAX_FIREWALLS_OF_SERVER,
    Resource, SetRules, UpdateServer,
};
use super::refusal::{Refusal, refusal};
use super::shapes;
use crate::text;
use davit_shared::model::time::Moment;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Servers take the lowest address that is free, so each is soon reused.
const FIRST_HOST: u16 = 100;
const DEFAULT_PAGE: usize = 25;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub body: Value,
    pub is_authorized: bool,
}

impl Request {
    /// The path as the OpenAPI document has it, with `{id}` for each id.
    pub fn pattern(&self) -> String {
        if self.path.starts_with("/zones") {
            let names = ["", "", "{id_or_name}", "", "{rr_name}", "{rr_type}", "", ""];
            let parts = self.path.split('/').zip(names).map(|(part, name)| if name.is_empty() { part } else { name });
            return parts.collect::<Vec<_>>().join("/");
        }
        self.path.split('/').map(|part| part.parse::<u64>().map_or(part, |_| "{id}")).collect::<Vec<_>>().join("/")
    }

    fn route(&self) -> String {
        format!("{} {}", self.method, self.pattern())
    }

    fn id(&self) -> u64 {
        self.path.split('/').find_map(|part| part.parse().ok()).unwrap_or_default()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// One page of the items that the request selects.
    fn page(&self, items: impl IntoIterator<Item = Value>) -> Value {
        let has_label =
            |item: &Value, term: &str| term.split_once('=').is_some_and(|(key, value)| item["labels"][key] == value);
        let is_selected = |item: &Value| {
            ["name", "architecture"].iter().all(|field| self.values(field).all(|value| item[field] == value))
                && self.values("label_selector").flat_map(|terms| terms.split(',')).all(|term| has_label(item, term))
        };
        let items: Vec<_> = items.into_iter().filter(is_selected).collect();
        let number = |name, default| self.values(name).next().and_then(|text| text.parse().ok()).unwrap_or(default);
        let (page, size): (usize, usize) = (number("page", 1), number("per_page", DEFAULT_PAGE).min(50));
        let last = items.len().div_ceil(size).max(1);
        json!({
            self.path.rsplit('/').next().unwrap(): items.iter().skip((page - 1) * size).take(size).collect::<Vec<_>>(),
            "meta": {"pagination": {
                "page": page, "per_page": size, "last_page": last, "total_entries": items.len(),
                "previous_page": (page > 1).then(|| page - 1), "next_page": (page < last).then(|| page + 1),
            }},
        })
    }
}

pub struct Reply {
    pub status: u16,
    pub body: Value,
    pub is_lost: bool,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub id: u64,
    pub name: String,
    pub status: &'static str,
    pub created: Moment,
    pub server_type: String,
    pub location: String,
    pub labels: Labels,
    /// The last part of the server's address.
    pub host: u16,
    pub firewalls: Vec<u64>,
    pub network: Option<u64>,
    /// Without the interface, the API shows a private address that the machine never gets.
    pub has_private_interface: bool,
    pub is_protected: bool,
    pub keys: String,
    pub user_data: String,
}

#[derive(Clone)]
pub(super) struct Action {
    pub command: &'static str,
    pub server: u64,
    pub started: Moment,
    pub ends: Moment,
    pub error: Option<&'static str>,
}

#[derive(Default)]
pub struct Project {
    pub servers: BTreeMap<u64, Server>,
    /// The SSH keys, as the API shows them.
    pub keys: BTreeMap<u64, Value>,
    pub firewalls: BTreeMap<u64, Value>,
    pub faults: Faults,
    /// The pairs of server type and location that are sold out.
    pub sold_out: BTreeSet<(&'static str, &'static str)>,
    /// Whether the catalogue says what is sold out. Otherwise only an order shows it.
    pub lists_sold_out: bool,
    /// How an order for a type in a location is refused, though the catalogue offers it.
    pub refused: BTreeMap<(&'static str, &'static str), Refusal>,
    /// How many dedicated cores the account may have. A new account may have none.
    pub dedicated_cores: u64,
    /// How many of the next servers boot with their private interface down.
    pub broken_interfaces: u32,
    /// How long a server's actions take.
    pub making_time: Duration,
    /// How long a server takes to come up once it is made. `Duration::MAX` boots no machine.
    pub boot_time: Duration,
    /// The last part of the lowest address, for a server whose machine the test brings.
    pub first_host: Option<u16>,
    /// How many calls are allowed an hour, if not 3,600.
    pub rate_limit: Option<u32>,
    pub calls_spent: f64,
    /// Each call, as `METHOD /path STATUS`.
    pub log: Vec<String>,
    /// The most servers that there have been at once.
    pub peak: usize,
    /// The servers that have been deleted, and when.
    pub deleted: Vec<(Server, Moment)>,
    actions: BTreeMap<u64, Action>,
    late: Option<Request>,
    last_id: u64,
    now: Moment,
}

impl Project {
    pub fn advance(&mut self, now: Moment) {
        let refilled = now.since(self.now).as_secs_f64() / 3600.0 * f64::from(self.allowance().0);
        (self.calls_spent, self.now) = ((self.calls_spent - refilled).max(0.0), now);
        for server in self.servers.values_mut().filter(|server| server.status == "initializing") {
            let following = self.actions.range(server.id..).map(|(_, action)| action);
            let mut own = following.take_while(|action| action.server == server.id);
            if own.clone().all(|action| action.ends <= now) {
                server.status = if own.any(|action| action.error.is_some()) { "off" } else { "running" };
            }
        }
    }

    /// The rate limit, and what is left of it.
    pub fn allowance(&self) -> (u32, u32) {
        let limit = self.rate_limit.unwrap_or(3600);
        (limit, (f64::from(limit) - self.calls_spent) as u32)
    }

    /// How many servers there have ever been.
    pub fn bought(&self) -> usize {
        self.servers.len() + self.deleted.len()
    }

    pub fn calls(&self, beginning: &str) -> usize {
        self.log.iter().filter(|call| call.starts_with(beginning)).count()
    }

    /// Carries out the request that [`Fault::ActLate`] has held back, if there is one.
    pub fn catch_up(&mut self) {
        if let Some(late) = self.late.take() {
            let _ = self.carry_out(&late.route(), &late, None);
        }
    }

    pub fn handle(&mut self, request: &Request) -> Reply {
        let route = request.route();
        if self.late.as_ref().is_some_and(|late| late.method == request.method && late.path == request.path) {
            self.catch_up();
        }
        let (mut fault, is_limited) = (None, self.allowance().1 == 0);
        self.calls_spent += if is_limited { 0.0 } else { 1.0 };
        let outcome = if is_limited {
            refusal("rate_limit_exceeded", "too many requests")
        } else if !request.is_authorized {
            refusal("unauthorized", "the token is not known")
        } else {
            fault = self.faults.take(&route);
            self.suffer(fault, &route, request)
        };
        let (status, body) = match outcome {
            Ok(Value::Null) => (204, Value::Null),
            Ok(body) => (if request.method == "POST" { 201 } else { 200 }, body),
            Err(refusal) => (status_of(refusal.code), refusal.body()),
        };
        self.log.push(format!("{} {} {status}", request.method, request.path));
        Reply { status, body, is_lost: matches!(fault, Some(Fault::LoseAnswer | Fault::ActLate)) }
    }

    fn suffer(&mut self, fault: Option<Fault>, route: &str, request: &Request) -> Result<Value, Refusal> {
        match fault {
            Some(Fault::Refuse(code)) => refusal(code, "injected"),
            Some(Fault::ActAndRefuse(code)) => self.carry_out(route, request, None).and(refusal(code, "injected")),
            Some(Fault::ActLate) => {
                self.late = Some(request.clone());
                refusal("timeout", "injected")
            }
            Some(Fault::FailAction(command, code)) => self.carry_out(route, request, Some((command, code))),
            Some(Fault::LoseAnswer) | None => self.carry_out(route, request, None),
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn begin(&mut self, command: &'static str, server: u64, takes: Duration, failing: Failing) -> Value {
        let error = failing.filter(|(failing, _)| *failing == command).map(|(_, code)| code);
        let (id, action) =
            (self.next_id(), Action { command, server, started: self.now, ends: self.now + takes, error });
        self.actions.insert(id, action);
        self.action(id).unwrap()
    }

    fn action(&self, id: u64) -> Option<Value> {
        self.actions.get(&id).map(|action| shapes::action(id, action, self.now))
    }

    fn carry_out(&mut self, route: &str, request: &Request, failing: Failing) -> Result<Value, Refusal> {
        let (id, body) = (request.id(), &request.body);
        let is_missing = match request.path.split('/').nth(1).unwrap_or_default() {
            "servers" => !self.servers.contains_key(&id),
            "firewalls" => !self.firewalls.contains_key(&id),
            "ssh_keys" => !self.keys.contains_key(&id),
            _ => !self.actions.contains_key(&id),
        };
        if id != 0 && is_missing {
            return refusal("not_found", "there is none with that id");
        }
        Ok(match route {
            "GET /server_types" => request.page(shapes::server_types().map(|it| self.with_availability(it))),
            "GET /images" => request.page(shapes::images()),
            "GET /networks" => request.page([shapes::network()]),
            "GET /pricing" => json!({"pricing": shapes::pricing()}),
            "GET /actions/{id}" => json!({"action": self.action(id)}),
            "GET /actions" if request.values("id").next().is_none() => {
                return refusal("deprecated_api_endpoint", "actions are listed only by id");
            }
            "GET /actions" => {
                let found = request.values("id").filter_map(|id| self.action(id.parse().ok()?));
                json!({"actions": found.take(DEFAULT_PAGE).collect::<Vec<_>>()})
            }
            "GET /servers" => request.page(self.servers.values().map(shapes::server)),
            "POST /servers" => self.create_server(CreateServer::read(body)?, failing)?,
            "GET /ssh_keys" => request.page(self.keys.values().cloned()),
            "POST /ssh_keys" => json!({"ssh_key": self.create_key(body)?}),
            "DELETE /ssh_keys/{id}" => self.keys.remove(&id).map(|_| Value::Null).unwrap(),
            "GET /firewalls" => request.page(self.firewalls.values().cloned()),
            _ if route.contains("/firewalls") => self.on_firewall(route, id, body)?,
            _ if route.contains("/servers/{id}") => self.on_server(route, request, failing)?,
            _ => panic!("the stand-in does not have {route}"),
        })
    }

    fn on_server(&mut self, route: &str, request: &Request, failing: Failing) -> Result<Value, Refusal> {
        let (id, body) = (request.id(), &request.body);
        let is_name_taken = self.servers.values().any(|other| other.id != id && body["name"] == other.name);
        let server = self.servers.get_mut(&id).unwrap();
        let command = match route {
            "GET /servers/{id}" => return Ok(json!({"server": shapes::server(server)})),
            "GET /servers/{id}/actions" => {
                let own = self.actions.iter().filter(|(_, action)| action.server == id);
                return Ok(request.page(own.filter_map(|(id, _)| self.action(*id))));
            }
            "PUT /servers/{id}" if is_name_taken => return refusal("uniqueness_error", "the name is taken"),
            "PUT /servers/{id}" => {
                let UpdateServer { name, labels } = UpdateServer::read(body)?;
                server.name = name.unwrap_or_else(|| server.name.clone());
                server.labels = labels.unwrap_or_else(|| server.labels.clone());
                return Ok(json!({"server": shapes::server(server)}));
            }
            _ if server.status == "initializing" => return refusal("locked", "an action is running"),
            "DELETE /servers/{id}" if server.is_protected => return refusal("protected", "it is protected"),
            "DELETE /servers/{id}" => {
                let gone = failing.is_none().then(|| (self.servers.remove(&id).unwrap(), self.now));
                self.deleted.extend(gone);
                "delete_server"
            }
            "POST /servers/{id}/actions/poweron" => {
                server.status = "running";
                "start_server"
            }
            "POST /servers/{id}/actions/attach_to_network" => {
                let AttachToNetwork { network, ip } = AttachToNetwork::read(body)?;
                check_network(network, &server.location)?;
                if server.network.is_some() {
                    return refusal("server_already_attached", "the server is already attached to the network");
                } else if ip.is_some_and(|ip| ip != server.private_address()) {
                    return refusal("ip_not_available", "the address is not available");
                }
                server.network = Some(network);
                "attach_to_network"
            }
            _ => panic!("the stand-in does not have {route}"),
        };
        Ok(json!({"action": self.begin(command, id, Duration::ZERO, failing)}))
    }

    fn with_availability(&self, mut server_type: Value) -> Value {
        let name = server_type["name"].clone();
        for location in server_type["locations"].as_array_mut().unwrap().iter_mut().filter(|_| self.lists_sold_out) {
            location["available"] =
                json!(!self.sold_out.iter().any(|place| name == place.0 && location["name"] == place.1));
        }
        server_type
    }

    /// The names of the server's type and location, if that type can be had there with the order's image.
    fn offering(&self, order: &CreateServer) -> Result<(String, String), Refusal> {
        let unknown = |field| Refusal::of_field(field, "was not found");
        let server_type = shapes::server_types().find(|known| order.server_type.is_or_spells(known));
        let server_type = server_type.ok_or_else(|| unknown("server_type"))?;
        let location = shapes::locations().find(|known| order.location.is_or_spells(known));
        let location = location.ok_or_else(|| unknown("location"))?;
        let images: Vec<_> = shapes::images().into_iter().filter(|known| order.image.is_or_spells(known)).collect();
        let (name, location) = (text(&server_type["name"]), text(&location["name"]));
        let offered = server_type["locations"].as_array().unwrap().iter().find(|offered| offered["name"] == location);
        let dedicated_cores = |server_type: &Value| match server_type["cpu_type"] == "dedicated" {
            true => server_type["cores"].as_u64().unwrap(),
            false => 0,
        };
        let in_use = || self.servers.values().map(|server| dedicated_cores(&shapes::server(server)["server_type"]));
        let wanted = dedicated_cores(&server_type);
        if images.is_empty() {
            Err(unknown("image"))
        } else if images.iter().all(|image| image["architecture"] != server_type["architecture"]) {
            refusal("invalid_input", "image has wrong architecture")
        } else if offered.is_none() {
            refusal("invalid_input", "unsupported location for server type")
        } else if offered.is_some_and(|offered| !offered["deprecation"].is_null()) {
            refusal("invalid_server_type", "the type is deprecated")
        } else if wanted > 0 && wanted + in_use().sum::<u64>() > self.dedicated_cores {
            refusal("resource_limit_exceeded", "dedicated core limit exceeded")
        } else if let Some((_, refusal)) = self.refused.iter().find(|(place, _)| **place == (name, location)) {
            Err(refusal.clone())
        } else if self.sold_out.iter().any(|place| *place == (name, location)) {
            refusal("resource_unavailable", "it is sold out")
        } else {
            Ok((name.into(), location.into()))
        }
    }

    fn create_server(&mut self, order: CreateServer, failing: Failing) -> Result<Value, Refusal> {
        let keys = order.ssh_keys.iter().map(|given| self.keys.values().find(|key| given.is(key)));
        let keys: Option<Vec<_>> = keys.map(|key| Some(text(&key?["public_key"]))).collect();
        let keys = keys.ok_or_else(|| Refusal::of_field("ssh_keys", "SSH key not found"))?.join("\n");
        let firewalls: Vec<_> = order.firewalls.iter().map(|entry| entry.firewall).collect();
        if !firewalls.iter().all(|id| self.firewalls.contains_key(id)) {
            return refusal("not_found", "there is no such firewall");
        } else if self.servers.values().any(|server| server.name == order.name) {
            return refusal("uniqueness_error", "the name is taken");
        }
        let (server_type, location) = self.offering(&order)?;
        order.networks.iter().try_for_each(|network| check_network(*network, &location))?;
        let server = Server {
            keys,
            id: self.next_id(),
            name: order.name,
            status: "initializing",
            created: self.now,
            server_type,
            location,
            labels: order.labels,
            host: (self.first_host.unwrap_or(FIRST_HOST)..)
                .find(|host| self.servers.values().all(|server| server.host != *host))
                .unwrap(),
            firewalls,
            network: order.networks.first().copied(),
            has_private_interface: self.broken_interfaces == 0,
            is_protected: false,
            user_data: order.user_data,
        };
        self.broken_interfaces = self.broken_interfaces.saturating_sub(1);
        // `advance` finds these actions by their ids, which follow the server's.
        let mut begin = |command| self.begin(command, server.id, self.making_time, failing);
        let create = begin("create_server");
        let next: Vec<_> =
            server.network.map(|_| "attach_to_network").into_iter().chain(["start_server"]).map(begin).collect();
        let password = server.keys.is_empty().then_some("mailed-to-the-owner");
        let answer = json!({"server": shapes::server(&server), "action": create, "next_actions": next, "root_password": password});
        self.servers.insert(server.id, server);
        self.peak = self.peak.max(self.servers.len());
        Ok(answer)
    }

    pub fn create_key(&mut self, body: &Value) -> Result<Value, Refusal> {
        let new = CreateSshKey::read(body)?;
        let is_same = |known: &str| known.split_whitespace().nth(1) == new.public_key.split_whitespace().nth(1);
        if self.keys.values().any(|key| key["name"] == new.name || is_same(text(&key["public_key"]))) {
            return refusal("uniqueness_error", "the key or its name is taken");
        }
        let id = self.next_id();
        Ok(self.keys.entry(id).or_insert(shapes::ssh_key(id, &new, self.now)).clone())
    }

    fn on_firewall(&mut self, route: &str, id: u64, body: &Value) -> Result<Value, Refusal> {
        match route {
            "POST /firewalls" => {
                let new = CreateFirewall::read(body)?;
                if self.firewalls.values().any(|firewall| firewall["name"] == new.name) {
                    return refusal("uniqueness_error", "the name is taken");
                }
                let id = self.next_id();
                let firewall = self.firewalls.entry(id).or_insert(shapes::firewall(id, &new, self.now));
                return Ok(json!({"firewall": firewall, "actions": []}));
            }
            "DELETE /firewalls/{id}" if self.servers.values().any(|server| server.firewalls.contains(&id)) => {
                return refusal("resource_in_use", "it is still applied");
            }
            "DELETE /firewalls/{id}" => return Ok(self.firewalls.remove(&id).map(|_| Value::Null).unwrap()),
            "POST /firewalls/{id}/actions/set_rules" => {
                self.firewalls.get_mut(&id).unwrap()["rules"] = json!(SetRules::read(body)?.rules)
            }
            "POST /firewalls/{id}/actions/apply_to_resources" => {
                for Resource::Server { server } in ApplyToResources::read(body)?.apply_to {
                    let Some(Server { firewalls, .. }) = self.servers.get_mut(&server.id) else {
                        return refusal("firewall_resource_not_found", "there is no such server");
                    };
                    if firewalls.contains(&id) {
                        return refusal("firewall_already_applied", "the firewall is already applied");
                    } else if firewalls.len() >= MAX_FIREWALLS_OF_SERVER {
                        return refusal("resource_limit_exceeded", "the server has too many firewalls");
                    }
                    firewalls.push(id);
                }
            }
            _ => panic!("the stand-in does not have {route}"),
        }
        Ok(json!({"actions": [self.begin("apply_firewall", 0, Duration::ZERO, None)]}))
    }
}

/// The command of an action that is to fail, and its code.
type Failing = Option<(&'static str, &'static str)>;

/// A server can join only a network that has a subnet in its location's zone.
fn check_network(network: u64, location: &str) -> Result<(), Refusal> {
    if network != shapes::NETWORK {
        refusal("not_found", "there is no such network")
    } else if shapes::locations().any(|it| it["name"] == location && it["network_zone"] == shapes::NETWORK_ZONE) {
        Ok(())
    } else {
        refusal("no_subnet_available", "no subnet is available")
    }
}
