//! The JSON Schema of a manifest, made from the OpenAPI document's request bodies.

use anyhow::{Context, Result};
use davit_cli::manifest::KINDS;
use davit_shared::model::vocabulary::Kind;
use serde_json::{Map, Value, json};

const COMPONENTS: &str = "#/components/schemas/";

/// Moves what `schema` refers to into `definitions`.
fn gather(schema: &mut Value, components: &Value, definitions: &mut Map<String, Value>) {
    if let Some(name) = schema["$ref"].as_str().and_then(|it| it.strip_prefix(COMPONENTS)).map(String::from) {
        schema["$ref"] = format!("#/$defs/{name}").into();
        if !definitions.contains_key(&name) {
            definitions.insert(name.clone(), Value::Null);
            let mut definition = components[&name].clone();
            gather(&mut definition, components, definitions);
            definitions[&name] = definition;
        }
    }
    match schema {
        Value::Object(fields) => fields.values_mut().for_each(|it| gather(it, components, definitions)),
        Value::Array(items) => items.iter_mut().for_each(|it| gather(it, components, definitions)),
        _ => {}
    }
}

/// The properties of a schema and of all the schemas that it is made of.
fn properties(schema: &Value, components: &Value) -> Map<String, Value> {
    let referred = schema["$ref"].as_str().and_then(|it| components.get(it.strip_prefix(COMPONENTS)?));
    let parts = schema["allOf"].as_array().into_iter().flatten().chain(referred);
    let mut all = schema["properties"].as_object().cloned().unwrap_or_default();
    all.extend(parts.flat_map(|part| properties(part, components)));
    all
}

pub fn of_manifests() -> Result<Value> {
    let api = serde_json::to_value(davit_edge::openapi())?;
    let (components, mut by_kind) = (&api["components"]["schemas"], Vec::new());
    for kind in KINDS {
        let collection = format!("/v1/{}", Kind::from((*kind).to_owned()).plural());
        let is_item = |path: &str| path.strip_prefix(&collection).is_some_and(|rest| rest.matches('/').count() == 1);
        let put = api["paths"].as_object().into_iter().flatten().find(|(path, _)| is_item(path));
        let write = put.and_then(|(_, item)| item.get("put")).or(api["paths"][&collection].get("post"));
        let body = &write.with_context(|| format!("no route takes a {kind}"))?["requestBody"];
        let mut fields = properties(&body["content"]["application/json"]["schema"], components);
        fields.extend([("kind".into(), json!(true)), ("<<".into(), json!(true))]);
        let required: &[&str] = if matches!(*kind, "sandbox" | "flow") { &[] } else { &["name"] };
        by_kind.push(json!({
            "if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]},
            "then": {"properties": fields, "required": required, "additionalProperties": false},
        }));
    }
    let mut document =
        json!({"type": "object", "required": ["kind"], "properties": {"kind": {"enum": KINDS}}, "allOf": by_kind});
    let mut definitions = Map::new();
    gather(&mut document, components, &mut definitions);
    definitions.insert("Manifest".into(), document);
    Ok(json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Davit manifest",
        "if": {"type": "array"},
        "then": {"items": {"$ref": "#/$defs/Manifest"}},
        "else": {"$ref": "#/$defs/Manifest"},
        "$defs": definitions,
    }))
}
