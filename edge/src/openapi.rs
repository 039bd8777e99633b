//! The OpenAPI document: what the handlers say of themselves, and what is true of them all.

use crate::error::PROBLEM_JSON;
use davit_shared::api::{Ending, Piece, Plan, Problem};
use davit_shared::spec::Name;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{
    self, Content, Object, OneOfBuilder, Ref, RefOr, Required, Response, ResponseBuilder, Schema, Type,
};
use utoipa::{IntoResponses, OpenApi, ToSchema};

#[derive(OpenApi)]
#[openapi(
    info(title = "Davit", description = "Containers on your own servers.", license(name = "MIT OR Apache-2.0")),
    security(("key" = [])),
    components(schemas(Problem, Plan, Piece, Ending))
)]
struct Base;

pub fn document() -> openapi::OpenApi {
    let mut document = Base::openapi();
    document.merge(crate::routes::all().into_openapi());
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", bearer);
    for (path, item) in &mut document.paths.paths {
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete].into_iter().flatten()
        {
            complete(path, operation);
        }
    }
    document
}

fn complete(path: &str, operation: &mut Operation) {
    let problem = response("A problem document; branch on its `code`", PROBLEM_JSON, reference::<Problem>());
    operation.responses.responses.insert("default".into(), problem);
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

fn reference<T: ToSchema>() -> RefOr<Schema> {
    Ref::from_schema_name(T::name()).into()
}

fn response(description: &str, media_type: &str, schema: RefOr<Schema>) -> RefOr<Response> {
    ResponseBuilder::new().description(description).content(media_type, Content::new(Some(schema))).into()
}

/// A request body: a spec, with or without a name.
#[derive(serde::Serialize, ToSchema)]
pub struct Named<S: ToSchema> {
    name: Option<Name>,
    #[serde(flatten)]
    spec: S,
}

type Responses = BTreeMap<String, RefOr<Response>>;

fn answers(each: [(&str, &str, RefOr<Schema>); 2]) -> Responses {
    let entry =
        |(status, description, schema)| (String::from(status), response(description, "application/json", schema));
    each.into_iter().map(entry).collect()
}

const ENDED: &str = "The job has ended; read its `state`";
const UNFINISHED: &str = "Stored; the job is unfinished";

/// The answers to a write on something that exists.
pub struct Written<T>(PhantomData<T>);

impl<T: ToSchema> IntoResponses for Written<T> {
    fn responses() -> Responses {
        answers([("200", ENDED, reference::<T>()), ("202", UNFINISHED, reference::<T>())])
    }
}

/// The answers to a `POST`.
pub struct Created<T>(PhantomData<T>);

impl<T: ToSchema> IntoResponses for Created<T> {
    fn responses() -> Responses {
        answers([("201", ENDED, reference::<T>()), ("202", UNFINISHED, reference::<T>())])
    }
}

/// The answers to a `PUT`.
pub struct Applied<T>(PhantomData<T>);

impl<T: ToSchema> IntoResponses for Applied<T> {
    fn responses() -> Responses {
        let either = OneOfBuilder::new().item(reference::<T>()).item(reference::<Plan>());
        let existed =
            response("It existed and its job has ended, or this is a dry run", "application/json", either.into());
        let mut responses = Created::<T>::responses();
        responses.insert("200".into(), existed);
        responses
    }
}
