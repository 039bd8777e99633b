//! The types that handlers use in their OpenAPI descriptions.

#[cfg(not(target_arch = "wasm32"))]
pub mod document;

use davit_shared::model::api::Plan;
use davit_shared::model::spec::Name;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use utoipa::openapi::{Content, OneOfBuilder, Ref, RefOr, Response, ResponseBuilder, Schema};
use utoipa::{IntoResponses, ToSchema};

/// The generated OpenAPI document, which is embedded because it is far smaller than the code that makes it.
pub const STORED: &str = include_str!(concat!(env!("OUT_DIR"), "/openapi.json"));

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

/// The answers to a `PATCH`.
pub struct Amended<T>(PhantomData<T>);

impl<T: ToSchema> IntoResponses for Amended<T> {
    fn responses() -> Responses {
        let either = OneOfBuilder::new().item(reference::<T>()).item(reference::<Plan>());
        answers([
            ("200", "The job has ended, or this is a dry run", either.into()),
            ("202", UNFINISHED, reference::<T>()),
        ])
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
