//! Stored structs leave out each field that has its default, since Redis holds every byte in memory.

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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
