//! The whole OpenAPI document: each handler's own description, and what all the routes have in common.

use super::{reference, response};
use crate::auth::Access;
use crate::error::PROBLEM_JSON;
use crate::routes::Route;
use davit_shared::model::api::{Ending, Piece, Plan, Problem};
use utoipa::OpenApi;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Object, Required, Type};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

#[derive(OpenApi)]
#[openapi(
    info(title = "Davit", description = "Containers on your own servers.", license(name = "MIT OR Apache-2.0")),
    security(("key" = [])),
    components(schemas(Problem, Plan, Piece, Ending))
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
    for item in paths.paths.values_mut() {
        let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        operations.into_iter().flatten().for_each(|operation| complete(&route, operation));
    }
    (schemas, paths, router)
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
