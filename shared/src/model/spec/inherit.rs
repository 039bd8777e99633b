//! The fields that a sandbox takes from its template where it leaves them out. Each is declared once, and how it is
//! read, stored and inherited follows from its type.

use super::{Fields, UniqueMap};

pub(crate) trait Inherit {
    /// This value, with what it leaves out taken from `base`.
    fn inherit(self, base: Self) -> Self;
}

impl<T> Inherit for Option<T> {
    fn inherit(self, base: Self) -> Self {
        self.or(base)
    }
}

/// A list is inherited whole, or not at all.
impl<T> Inherit for Vec<T> {
    fn inherit(self, base: Self) -> Self {
        if self.is_empty() { base } else { self }
    }
}

/// A map is inherited entry by entry.
impl<V> Inherit for UniqueMap<V> {
    fn inherit(self, mut base: Self) -> Self {
        base.0.extend(self.0);
        base
    }
}

/// A part of a spec whose fields are at the top level of the spec's object.
pub trait Part {
    fn read(fields: &mut Fields<'_>) -> Self;
}

/// Declares a struct whose fields are each inherited by themselves, and are stored only where they differ from their
/// defaults. A field in brackets after the name is a [`Part`], whose own fields stand beside the others.
macro_rules! inherited {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident $(($part:ident: $part_type:ident))? {
            $($(#[$field_attribute:meta])* $visibility:vis $field:ident: $type:ty,)*
        }
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
        $(#[$attribute])*
        pub struct $name {
            $(
                #[serde(flatten)]
                #[schema(inline)]
                pub $part: $part_type,
            )?
            $(
                $(#[$field_attribute])*
                #[serde(skip_serializing_if = "crate::model::sparse::is_default")]
                $visibility $field: $type,
            )*
        }

        impl $crate::model::spec::inherit::Inherit for $name {
            fn inherit(self, base: Self) -> Self {
                Self { $($part: self.$part.inherit(base.$part),)? $($field: self.$field.inherit(base.$field),)* }
            }
        }

        impl $crate::model::spec::inherit::Part for $name {
            fn read(fields: &mut $crate::model::spec::Fields<'_>) -> Self {
                Self { $($part: $part_type::read(fields),)? $($field: fields.take_or_default(stringify!($field)),)* }
            }
        }
    };
}

pub(super) use inherited;
