//! The tokens for a sandbox's or a flow's URLs. Only their digests are stored.

use crate::model::id::Id;
use crate::model::record::TokenRecord;
use crate::model::refusal::{Refusal, Refused};
use crate::model::vocabulary::Kind;
use crate::policy::route;
use crate::policy::transaction::{Handle, Transaction};

const MAX_TOKENS: usize = 100;

pub enum TokenChange {
    /// `ttl` is in milliseconds.
    Mint {
        id: Id,
        digest: String,
        ttl: u64,
    },
    Revoke(String),
    RevokeAll,
}

/// Returns the tokens that the change was about, newest first; with no change, all that are valid.
pub fn change(tx: &mut Transaction, record: Handle, change: Option<&TokenChange>) -> Result<Vec<TokenRecord>, Refusal> {
    let now = tx.now;
    let mut valid: Vec<_> = tx[record].workload.tokens.iter().filter(|token| token.expires_at > now).cloned().collect();
    let changed = match change {
        None => return Ok(valid),
        Some(TokenChange::Mint { .. }) if valid.len() >= MAX_TOKENS => {
            let why = format!("it may have {MAX_TOKENS} tokens; revoke one, or let one expire");
            return Err(Refused::LimitReached.because(why));
        }
        Some(TokenChange::Mint { id, digest, ttl }) => {
            let token =
                TokenRecord { id: id.clone(), digest: digest.clone(), created_at: now, expires_at: now.plus_ms(*ttl) };
            valid.insert(0, token.clone());
            vec![token]
        }
        Some(TokenChange::Revoke(id)) => {
            let place = valid.iter().position(|token| token.id.as_str() == id);
            vec![valid.remove(place.ok_or_else(|| Refused::NotFound.because(format!("there is no token `{id}`")))?)]
        }
        Some(TokenChange::RevokeAll) => std::mem::take(&mut valid),
    };
    // A token opens any port of a sandbox, so one that declares none now needs a route too.
    tx[record].workload.has_route |= tx[record].kind == Kind::Sandbox && !valid.is_empty();
    tx[record].workload.tokens = valid;
    route::touch(tx, record);
    Ok(changed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    #[test]
    fn tokens_are_limited_and_one_that_has_expired_makes_way() {
        let mut tx = installation();
        let sandbox = tx.ready_sandbox("a", json!({}));
        let mint = |ttl| TokenChange::Mint { id: Id::random("token"), digest: "d".into(), ttl };
        (1..=MAX_TOKENS as u64).for_each(|ttl| _ = change(&mut tx, sandbox, Some(&mint(ttl))).unwrap());
        assert_eq!(code(change(&mut tx, sandbox, Some(&mint(1)))), Some(Refused::LimitReached));
        tx.now = tx.now.plus_ms(1);
        let minted = change(&mut tx, sandbox, Some(&mint(1))).unwrap();
        let revoke = TokenChange::Revoke(minted[0].id.to_string());
        assert_eq!(change(&mut tx, sandbox, Some(&revoke)).unwrap(), minted);
        assert_eq!(change(&mut tx, sandbox, None).unwrap().len(), MAX_TOKENS - 1);
    }
}
