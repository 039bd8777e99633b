//! The details of a certificate that the gateways obtain by ACME.

use super::Ref;
use crate::model::sparse::sparse;
use crate::model::time::Moment;
use serde::{Deserialize, Serialize};

sparse! {
    pub struct CertificateRecord {
        /// The sandbox, service or flow that is served under the name. `None` for a name of the gateways' own.
        pub resource: Option<Ref>,
        /// Whether the name is the one that is generated for the resource, and not one of its `hosts`.
        pub is_generated: bool,
        /// `None` until a certificate has been issued.
        pub validity: Option<Validity>,
        /// The ACME directory of the authority that issued the certificate.
        pub issuer: String,
        pub next_order_at: Moment,
        /// The end of a pause that the authority has asked for.
        pub paused_until: Moment,
        pub order: Option<OpenOrder>,
        /// The challenge that the next order is to use, unless the name is a wildcard.
        pub method: ChallengeKind,
        /// When the last few orders that have not succeeded began, and when the last few certificates were issued.
        pub failed_at: Vec<Moment>,
        pub issued_at: Vec<Moment>,
    }

    /// An order that a gateway is making.
    pub struct OpenOrder {
        pub gateway: String,
        pub began_at: Moment,
        pub challenge: Option<Challenge>,
    }

    #[derive(Copy)]
    pub struct Validity {
        pub not_before: Moment,
        pub not_after: Moment,
    }

    /// What an authority looks for, to see that the name is ours. Neither part is secret.
    pub struct Challenge {
        pub kind: ChallengeKind,
        /// The key authorization of RFC 8555, which is the challenge's token, a dot, and the account's thumbprint.
        pub authorization: String,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChallengeKind {
    #[default]
    Http,
    Alpn,
    Dns,
}
