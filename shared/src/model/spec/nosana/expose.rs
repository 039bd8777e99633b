//! Converts an op's `expose` to a step's ports and checks.

use super::op::Spread;
use super::translate;
use crate::model::spec::scalar::{Count, boolean};
use crate::model::spec::{PortNumber, Text, UniqueMap};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// More ports than a container may have, so that a range that is too long gets the usual refusal.
const LONGEST_RANGE: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exposed {
    port: PortNumber,
    #[serde(rename = "type")]
    _service: Option<Service>,
    #[serde(default)]
    health_checks: Vec<HealthCheck>,
}

/// The `type` of an exposed port. The gateway carries every type in the same way.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Service {
    Web,
    Api,
    Webapi,
    Websocket,
    None,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HealthCheck {
    #[serde(rename = "type")]
    kind: String,
    path: Option<Text>,
    method: Option<Text>,
    expected_status: Option<Count>,
    expected_response: Option<Text>,
    #[serde(default)]
    headers: UniqueMap<Text>,
    body: Option<Value>,
    #[serde(default, deserialize_with = "boolean")]
    continuous: bool,
}

pub type Rewrite = fn(&str) -> Result<String, String>;

fn items(expose: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(expose.get()).unwrap_or_else(|_| vec![expose])
}

pub fn push(step: &mut Value, field: &str, item: Value) {
    match &mut step[field] {
        Value::Array(items) => items.push(item),
        Value::Null => step[field] = json!([item]),
        only => *only = json!([only.take(), item]),
    }
}

/// Adds an `expose` to `step`, as it is written in a job definition, where it may hold references.
pub fn add_written(expose: &RawValue, step: &mut Value) -> Result<(), String> {
    for item in items(expose) {
        match (serde_json::from_str::<Spread>(item.get()), serde_json::from_str::<String>(item.get())) {
            (Ok(spread), _) => push(step, "ports_from", spread.source()?.into()),
            (_, Ok(text)) if text.starts_with("%%") => push(step, "ports_from", translate(&text)?.into()),
            _ => add(item, step, translate)?,
        }
    }
    Ok(())
}

/// Adds an `expose` to `step`, from the JSON in another step's result.
pub fn add_exposed(json: &str, step: &mut Value) -> Result<(), String> {
    let expose = serde_json::from_str(json).map_err(|_| "is not JSON")?;
    items(expose).into_iter().try_for_each(|item| add(item, step, |text| Ok(text.into())))
}

fn add(item: &RawValue, step: &mut Value, rewrite: Rewrite) -> Result<(), String> {
    if step["ports"].as_array().is_some_and(|ports| ports.len() > LONGEST_RANGE) {
        return Err("has more ports than a container may".into());
    }
    if !item.get().starts_with('{') {
        let text: Text =
            serde_json::from_str(item.get()).map_err(|_| "must be ports, ranges, or {port, health_checks}")?;
        let (first, last) = text.as_str().split_once('-').unwrap_or((text.as_str(), text.as_str()));
        let (PortNumber(first), PortNumber(last)) = (first.parse()?, last.parse()?);
        (first..=last).take(LONGEST_RANGE).for_each(|port| push(step, "ports", port.into()));
        return (first <= last).then_some(()).ok_or_else(|| format!("the range `{text}` runs backwards"));
    }
    let exposed: Exposed =
        serde_json::from_str(item.get()).map_err(|error| crate::model::spec::plain_message(&error))?;
    push(step, "ports", json!(exposed.port));
    for (index, check) in exposed.health_checks.into_iter().enumerate() {
        let (field, kind) = (if check.continuous { "health" } else { "startup" }, check.kind.clone());
        let probe = match kind.as_str() {
            "http" => check.http(exposed.port, rewrite)?,
            "websocket" => check.websocket(exposed.port, rewrite)?,
            _ => return Err("a check's `type` is `http` or `websocket`".into()),
        };
        let name = format!("port-{}-{index}", exposed.port.0);
        // Nosana tries a new op's checks for ever, and a running op's checks at this interval.
        push(step, field, json!({"name": name, kind: probe, "grace": "1h", "interval": "30s"}));
    }
    Ok(())
}

impl HealthCheck {
    fn websocket(self, port: PortNumber, rewrite: Rewrite) -> Result<Value, String> {
        if self.method.is_some() || self.expected_status.is_some() || self.body.is_some() || !self.headers.0.is_empty()
        {
            return Err("`method`, `expected_status`, `headers` and `body` go with an `http` check".into());
        }
        let expect = self.expected_response.map(|text| rewrite(text.as_str())).transpose()?;
        Ok(json!({"port": port, "path": rewrite(self.path.as_ref().map_or("/", Text::as_str))?, "expect": expect}))
    }

    fn http(self, port: PortNumber, rewrite: Rewrite) -> Result<Value, String> {
        if self.expected_response.is_some() {
            return Err("`expected_response` goes with a `websocket` check".into());
        }
        let header = |(name, value): (&String, &Text)| Ok((name.clone(), rewrite(value.as_str())?.into()));
        let body = self.body.map(|body| body.as_str().map_or_else(|| body.to_string(), Into::into));
        Ok(json!({
            "port": port,
            "path": rewrite(self.path.as_ref().map_or("/", Text::as_str))?,
            "method": self.method,
            "status": self.expected_status,
            "headers": self.headers.0.iter().map(header).collect::<Result<serde_json::Map<_, _>, String>>()?,
            "body": body.as_deref().map(rewrite).transpose()?,
        }))
    }
}
