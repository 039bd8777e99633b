//! Hetzner's OpenAPI document is not ours to ship. `DAVIT_HETZNER_SPEC` names a copy of it.

use super::{Reply, Request};
use boon::{Compiler, Draft, SchemaIndex, Schemas};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

static CONTRACT: LazyLock<Option<Mutex<Contract>>> = LazyLock::new(|| {
    let Some(path) = std::env::var_os("DAVIT_HETZNER_SPEC").filter(|path| !path.is_empty()) else {
        // The notice goes straight to stderr, since the test harness would hide it.
        let notice =
            b"\nDAVIT_HETZNER_SPEC is not set, so calls to the stand-in are NOT checked against Hetzner's spec\n";
        std::io::stderr().write_all(notice).unwrap();
        return None;
    };
    let text = std::fs::read(&path).unwrap_or_else(|error| panic!("DAVIT_HETZNER_SPEC: {error}"));
    let document = serde_json::from_slice(&text).unwrap();
    Some(Mutex::new(Contract { document, schemas: Schemas::new(), compiled: HashMap::new() }))
});

struct Contract {
    document: Value,
    schemas: Schemas,
    compiled: HashMap<String, SchemaIndex>,
}

pub fn load() {
    LazyLock::force(&CONTRACT);
}

/// With `whole`, the request is checked as well as the reply.
pub fn breaches(request: &Request, reply: &Reply, whole: bool) -> Vec<String> {
    let Some(contract) = &*CONTRACT else { return Vec::new() };
    let (mut contract, route) = (contract.lock().unwrap(), format!("{} {}", request.method, request.pattern()));
    let operation = format!("/paths/{}/{}", request.pattern().replace('/', "~1"), request.method.to_lowercase());
    let Some(described) = contract.document.pointer(&operation) else { return vec![format!("{route}: no such route")] };
    let parameters = described["parameters"].as_array().cloned().unwrap_or_default();
    let takes_body = !described["requestBody"].is_null();
    let status = if reply.status < 400 { reply.status.to_string() } else { format!("{}xx", reply.status / 100) };
    let mut found = Vec::new();
    if described["responses"][&status].is_null() {
        found.push(format!("it never answers {status}"));
    } else if reply.status != 204 {
        found.extend(contract.check(&format!("{operation}/responses/{status}/{BODY}"), &reply.body, false));
    }
    if whole && takes_body {
        found.extend(contract.check(&format!("{operation}/requestBody/{BODY}"), &request.body, true));
    } else if whole && !request.body.is_null() {
        found.push("it takes no body".into());
    }
    for (name, text) in request.query.iter().filter(|_| whole) {
        let Some(index) = parameters.iter().position(|known| known["name"] == *name && known["in"] == "query") else {
            found.push(format!("it has no parameter `{name}`"));
            continue;
        };
        let value = serde_json::from_str(text).unwrap_or_else(|_| json!(text));
        let value = if parameters[index]["schema"]["type"] == "array" { json!([value]) } else { value };
        found.extend(contract.check(&format!("{operation}/parameters/{index}/schema"), &value, true));
    }
    found.into_iter().map(|breach| format!("{route}: {breach}")).collect()
}

const BODY: &str = "content/application~1json/schema";

impl Contract {
    fn check(&mut self, pointer: &str, value: &Value, is_closed: bool) -> Option<String> {
        let index = *self.compiled.entry(pointer.into()).or_insert_with(|| {
            let mut schema = self.document.pointer(pointer).unwrap_or_else(|| panic!("no {pointer}")).clone();
            translate(&mut schema, is_closed);
            let (mut compiler, url) = (Compiler::new(), format!("urn:hetzner:{}", self.schemas.size()));
            compiler.set_default_draft(Draft::V7);
            compiler.add_resource(&url, schema).unwrap();
            compiler.compile(&url, &mut self.schemas).unwrap()
        });
        self.schemas.validate(value, index).err().map(|error| format!("{error:#}"))
    }
}

/// Translates from OpenAPI 3.0 to JSON Schema. A closed schema refuses the fields that it does not name, or has
/// deprecated.
fn translate(schema: &mut Value, is_closed: bool) {
    if schema["nullable"] == true {
        schema["type"] = json!([schema["type"], "null"]);
        schema
            .get_mut("enum")
            .and_then(Value::as_array_mut)
            .filter(|words| !words.contains(&Value::Null))
            .into_iter()
            .for_each(|words| words.push(Value::Null));
    }
    // Hetzner has since dropped a server's `datacenter`, which older copies of the document still require.
    if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
        required.retain(|name| name != "datacenter");
    }
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.retain(|_, property| !is_closed || property["deprecated"] != true);
        properties.values_mut().for_each(|property| translate(property, is_closed));
        if is_closed {
            schema["additionalProperties"] = false.into();
        }
    }
    for word in ["oneOf", "allOf"] {
        schema
            .get_mut(word)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(|part| translate(part, false));
    }
    schema.get_mut("items").into_iter().for_each(|items| translate(items, is_closed));
}
