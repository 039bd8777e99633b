//! Stored structs leave out each field that has its default, since Redis holds every byte in memory.

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A struct's JSON without the fields that have their defaults, for a type that is also shown with all its fields.
pub fn without_defaults<T: Default + serde::Serialize>(value: &T) -> serde_json::Value {
    let [mut fields, defaults] = [value, &T::default()].map(|it| serde_json::json!(it));
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|name, value| *value != defaults[name]));
    fields
}

/// Declares a struct whose fields are stored only where they differ from their defaults.
macro_rules! sparse {
    ($(
        $(#[$attribute:meta])*
        pub struct $name:ident { $($(#[$field_attribute:meta])* pub $field:ident: $type:ty,)* }
    )+) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        $(#[$attribute])*
        pub struct $name {$(
            $(#[$field_attribute])*
            #[serde(skip_serializing_if = "crate::model::sparse::is_default")]
            pub $field: $type,
        )*}
    )+};
}

pub(crate) use sparse;
