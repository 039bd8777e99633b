//! The types that every part of Davit speaks in. Nothing here uses [`crate::policy`] or [`crate::store`].
//!
//! - [`spec`]: what users ask for, and its validation.
//! - [`record`]: what Redis holds of each resource.
//! - [`api`]: what the HTTP API answers.
//! - [`vocabulary`]: kinds, states and phases.
//! - [`access`]: API keys and their scopes.
//! - [`domain`]: the host names that are generated for the gateway.
//! - [`e2b`]: the names and tokens that E2B's SDKs use.

pub mod access;
pub mod address;
pub mod api;
pub mod domain;
pub mod e2b;
pub mod id;
pub mod keyring;
pub mod record;
pub mod refusal;
pub mod shell;
pub mod sparse;
pub mod spec;
pub mod time;
pub mod trace;
pub mod vocabulary;
