use super::faults::{ERROR_CODES, Fault, Faults};
use super::shapes;
use davit_shared::time::Moment;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Servers take the lowest address that is free, so each is soon reused.
const FIRST_HOST: u16 = 100;
const MAX_USER_DATA: usize = 32 * 1024;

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
    /// As the OpenAPI document has it.
    pub fn pattern(&self) -> String {
        self.path.split('/').map(|part| part.parse::<u64>().map_or(part, |_| "{id}")).collect::<Vec<_>>().join("/")
    }

    fn id(&self) -> u64 {
        self.path.split('/').find_map(|part| part.parse().ok()).unwrap_or_default()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// One page of the items that it selects.
    fn page(&self, items: impl IntoIterator<Item = Value>) -> Value {
        let has_label =
            |item: &Value, term: &str| term.split_once('=').is_some_and(|(key, value)| item["labels"][key] == value);
        let is_selected = |item: &Value| {
            self.values("name").all(|name| item["name"] == name)
                && self.values("label_selector").flat_map(|terms| terms.split(',')).all(|term| has_label(item, term))
        };
        let items: Vec<_> = items.into_iter().filter(is_selected).collect();
        let number = |name, default| self.values(name).next().and_then(|text| text.parse().ok()).unwrap_or(default);
        let (page, size): (usize, usize) = (number("page", 1), number("per_page", 25).min(50));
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

/// A code and a message.
type Refusal = (&'static str, String);

fn refusal<T>(code: &'static str, message: &str) -> Result<T, Refusal> {
    Err((code, message.into()))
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
    /// The last part of its address.
    pub host: u16,
    pub firewalls: Vec<u64>,
    pub network: Option<u64>,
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
    /// As the API shows them.
    pub keys: BTreeMap<u64, Value>,
    pub firewalls: BTreeMap<u64, Value>,
    pub faults: Faults,
    /// Types and locations.
    pub sold_out: BTreeSet<(&'static str, &'static str)>,
    /// How long a server's actions take.
    pub making_time: Duration,
    /// How long it then takes to come up. `Duration::MAX` boots no machine.
    pub boot_time: Duration,
    /// Calls an hour, if not 3,600.
    pub rate_limit: Option<u32>,
    pub calls_spent: f64,
    /// Each call, as `METHOD /path STATUS`.
    pub log: Vec<String>,
    /// The most servers that there have been at once.
    pub peak: usize,
    /// Those that have been deleted, and when.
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
            let mut own = self.actions.range(server.id..).take(2).map(|(_, action)| action);
            if own.clone().all(|action| action.ends <= now) {
                server.status = if own.any(|action| action.error.is_some()) { "off" } else { "running" };
            }
        }
    }

    /// The limit, and what is left of it.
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

    pub fn handle(&mut self, request: &Request) -> Reply {
        let route = format!("{} {}", request.method, request.pattern());
        if let Some(late) = self.late.take_if(|late| late.method == request.method && late.path == request.path) {
            let _ = self.carry_out(&route, &late, None);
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
            Err((code, message)) => {
                let (_, status) = ERROR_CODES.iter().find(|(known, _)| *known == code).unwrap();
                (*status, json!({"error": {"code": code, "message": message, "details": null}}))
            }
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
            "GET /server_types" => request.page(shapes::server_types()),
            "GET /images" => request.page([shapes::image()]),
            "GET /networks" => request.page([shapes::network()]),
            "GET /pricing" => json!({"pricing": shapes::pricing()}),
            "GET /actions/{id}" => json!({"action": self.action(id)}),
            "GET /actions" => {
                json!({"actions": request.values("id").filter_map(|id| self.action(id.parse().ok()?)).collect::<Vec<_>>()})
            }
            "GET /servers" => request.page(self.servers.values().map(shapes::server)),
            "POST /servers" => self.create_server(body, failing)?,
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
        let server = self.servers.get_mut(&id).unwrap();
        let command = match route {
            "GET /servers/{id}" => return Ok(json!({"server": shapes::server(server)})),
            "GET /servers/{id}/actions" => {
                let own = self.actions.iter().filter(|(_, action)| action.server == id);
                return Ok(request.page(own.filter_map(|(id, _)| self.action(*id))));
            }
            "PUT /servers/{id}" => {
                (server.name, server.labels) = (body["name"].as_str().unwrap().into(), labels(body));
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
                server.network = body["network"].as_u64();
                "attach_to_network"
            }
            _ => panic!("the stand-in does not have {route}"),
        };
        Ok(json!({"action": self.begin(command, id, Duration::ZERO, failing)}))
    }

    fn create_server(&mut self, body: &Value, failing: Failing) -> Result<Value, Refusal> {
        let text = |name: &str| body[name].as_str().map_or_else(|| body[name].to_string(), str::to_owned);
        let list = |name: &str| body[name].as_array().into_iter().flatten();
        let (name, location) = (text("name"), text("location"));
        let server_type = shapes::sold_as(&text("server_type"), &location);
        let firewalls: Vec<_> = list("firewalls").filter_map(|entry| entry["firewall"].as_u64()).collect();
        let key = |id: &Value| self.keys.get(&id.as_str()?.parse().ok()?)?["public_key"].as_str();
        let keys: Option<Vec<_>> = list("ssh_keys").map(key).collect();
        let is_host_name = name.parse::<davit_shared::spec::Name>().is_ok();
        let (Some(server_type), Some(keys), true) = (server_type, keys, is_host_name) else {
            return refusal("invalid_input", "invalid input in field 'name', 'server_type', 'location' or 'ssh_keys'");
        };
        if ![shapes::IMAGE, "1"].contains(&&*text("image")) || text("user_data").len() > MAX_USER_DATA {
            return refusal("invalid_input", "invalid input in field 'image' or 'user_data'");
        } else if !firewalls.iter().all(|id| self.firewalls.contains_key(id)) {
            return refusal("not_found", "there is no such firewall");
        } else if self.servers.values().any(|server| server.name == name) {
            return refusal("uniqueness_error", "the name is taken");
        } else if self.sold_out.iter().any(|(sold, at)| *sold == server_type && *at == location) {
            return refusal("resource_unavailable", "it is sold out");
        }
        let server = Server {
            keys: keys.join("\n"),
            id: self.next_id(),
            name,
            status: "initializing",
            created: self.now,
            server_type: server_type.into(),
            location,
            labels: labels(body),
            host: (FIRST_HOST..).find(|host| self.servers.values().all(|server| server.host != *host)).unwrap(),
            firewalls,
            network: list("networks").find_map(Value::as_u64),
            is_protected: false,
            user_data: text("user_data"),
        };
        // `advance` finds these by their ids, which follow the server's.
        let [create, start] =
            ["create_server", "start_server"].map(|command| self.begin(command, server.id, self.making_time, failing));
        let answer = json!({"server": shapes::server(&server), "action": create, "next_actions": [start], "root_password": null});
        self.servers.insert(server.id, server);
        self.peak = self.peak.max(self.servers.len());
        Ok(answer)
    }

    pub fn create_key(&mut self, body: &Value) -> Result<Value, Refusal> {
        let material =
            |key: &Value| key["public_key"].as_str().and_then(|text| text.split(' ').nth(1)).map(String::from);
        if self.keys.values().any(|key| key["name"] == body["name"] || material(key) == material(body)) {
            return refusal("uniqueness_error", "the key or its name is taken");
        }
        let id = self.next_id();
        Ok(self.keys.entry(id).or_insert(shapes::ssh_key(id, body, self.now)).clone())
    }

    fn on_firewall(&mut self, route: &str, id: u64, body: &Value) -> Result<Value, Refusal> {
        match route {
            "POST /firewalls" if self.firewalls.values().any(|firewall| firewall["name"] == body["name"]) => {
                return refusal("uniqueness_error", "the name is taken");
            }
            "POST /firewalls" => {
                let id = self.next_id();
                return Ok(
                    json!({"firewall": self.firewalls.entry(id).or_insert(shapes::firewall(id, body, self.now))}),
                );
            }
            "DELETE /firewalls/{id}" if self.servers.values().any(|server| server.firewalls.contains(&id)) => {
                return refusal("resource_in_use", "it is still applied");
            }
            "DELETE /firewalls/{id}" => return Ok(self.firewalls.remove(&id).map(|_| Value::Null).unwrap()),
            "POST /firewalls/{id}/actions/set_rules" => {
                self.firewalls.get_mut(&id).unwrap()["rules"] = shapes::rules(body)
            }
            "POST /firewalls/{id}/actions/apply_to_resources" => {
                let server =
                    body["apply_to"][0]["server"]["id"].as_u64().and_then(|server| self.servers.get_mut(&server));
                server.ok_or(("not_found", "there is no such server".into()))?.firewalls.push(id);
            }
            _ => panic!("the stand-in does not have {route}"),
        }
        Ok(json!({"actions": [self.begin("apply_firewall", 0, Duration::ZERO, None)]}))
    }
}

/// The command of an action that is to fail, and its code.
type Failing = Option<(&'static str, &'static str)>;

fn labels(body: &Value) -> Labels {
    serde_json::from_value(body["labels"].clone()).unwrap_or_default()
}
