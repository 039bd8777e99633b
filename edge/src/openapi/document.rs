//! The whole OpenAPI document: each handler's own description, and what all the routes have in common.

use super::{reference, response};
use crate::auth::Access;
use crate::error::PROBLEM_JSON;
use crate::guest::WhichReplica;
use crate::routes::Route;
use davit_shared::model::api::{Ending, FileEvent, Piece, Plan, Position, Problem};
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Object, Required, Type};
use utoipa::{IntoParams, OpenApi};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

#[derive(OpenApi)]
#[openapi(
    info(title = "Davit", description = "Containers on your own servers.", license(name = "MIT OR Apache-2.0")),
    security(("key" = [])),
    components(schemas(Problem, Plan, Piece, Ending, Position, FileEvent))
)]
struct Base;

pub fn whole() -> openapi::OpenApi {
    let mut document = Base::openapi();
    let described = crate::routes::all().into_iter().map(describe);
    document.merge(described.fold(OpenApiRouter::new(), OpenApiRouter::routes).into_openapi());
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", bearer);
    document
}

fn describe(route: Route) -> UtoipaMethodRouter {
    let (schemas, mut paths, router) = (route.describe)();
    let (described_path, mut item) = std::mem::take(&mut paths.paths).into_iter().next().expect("a route has a path");
    let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
    for operation in operations.into_iter().flatten() {
        if described_path != route.path {
            adapt_to_services(operation);
        }
        complete(&route, operation);
    }
    paths.paths.insert(route.path, item);
    (schemas, paths, router)
}

/// Makes the description of a route into a sandbox that of the same route into a service's replica.
fn adapt_to_services(operation: &mut Operation) {
    operation.operation_id = operation.operation_id.take().map(|id| format!("{id}_in_service"));
    operation.summary = operation.summary.take().map(|summary| format!("{summary}, in a replica"));
    operation.tags = Some(vec!["services".into()]);
    operation.parameters.get_or_insert_default().extend(WhichReplica::into_params(|| None).into_iter().map(Into::into));
}

fn complete(Route { path, access, .. }: &Route, operation: &mut Operation) {
    operation.security = Some(vec![match access {
        Access::Public => SecurityRequirement::default(),
        Access::JoinToken => SecurityRequirement::new("key", Vec::<String>::new()),
        Access::Key(scope) => SecurityRequirement::new("key", [scope.to_string()]),
    }]);
    let problem = response("A problem document; branch on its `code`", PROBLEM_JSON, reference::<Problem>());
    operation.responses.responses.insert("default".into(), problem);
    let is_in_a_project =
        path.starts_with("/v1/") && !matches!(path.split('/').nth(2), Some("nodes" | "fleets" | "projects" | "join"));
    if is_in_a_project {
        let project = ParameterBuilder::new()
            .name("project")
            .parameter_in(ParameterIn::Query)
            .required(Required::False)
            .description(Some("For an operator: the project to act in, in place of the key's own."))
            .schema(Some(Object::with_type(Type::String)));
        operation.parameters.get_or_insert_default().push(project.build().into());
    }
    for name in path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
        let parameter = ParameterBuilder::new()
            .name(name)
            .parameter_in(ParameterIn::Path)
            .required(Required::True)
            .description(Some("An id or a name."))
            .schema(Some(Object::with_type(Type::String)));
        operation.parameters.get_or_insert_default().insert(0, parameter.build().into());
    }
}

#[test]
fn the_stored_document_is_that_of_the_handlers() {
    let stored: serde_json::Value = serde_json::from_str(super::STORED).unwrap();
    assert!(stored == serde_json::to_value(whole()).unwrap(), "run `make generated`");
}
