//! Webhooks, and sending a delivery again.

use super::{Rules, check_count};
use crate::model::record::{Project, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::model::vocabulary::{Kind, State};
use crate::policy::request::{Checked, Submission, absence};
use crate::policy::transaction::{Depth, Handle, Transaction};
use crate::policy::{budget, event, queue};

const MAX_WEBHOOKS: i64 = 20;

pub struct Webhook;

impl Rules for Webhook {
    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        check_count(tx, request, checked, MAX_WEBHOOKS)
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, _: Checked) {
        tx[record].webhook_mut().hears_system = request.operator;
    }
}

/// Sends a delivery again under the same id, with a fresh day of retries.
pub fn replay(tx: &mut Transaction, project: &Project, id: &str) -> Result<Ref, Refusal> {
    let delivery = tx.find_at(project, &Kind::Delivery, id, Depth::Brief);
    let delivery = delivery.ok_or_else(|| Refused::NotFound.because(absence(&Kind::Delivery, id)))?;
    budget::check_overdraft(tx, project)?;
    tx[delivery].retired_at = None;
    tx[delivery].generation += 1;
    tx[delivery].delivery_mut().tried_since = tx.now;
    event::set_state(tx, delivery, State::Pending);
    queue::interrupt(tx, delivery);
    Ok(tx[delivery].reference.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::WebhookSpec;
    use crate::policy::testing::installation;
    use serde_json::json;

    #[test]
    fn only_the_events_that_it_asks_for_are_delivered_and_a_replay_takes_a_delivery_out_of_retention() {
        let mut tx = installation();
        let spec = json!({"url": "https://example.com/", "events": ["sandbox.ready"]});
        let webhook = tx.put::<WebhookSpec>("w", spec).unwrap();
        tx.ready_sandbox("a", json!({}));
        let [delivery] = tx.owned(webhook, &Kind::Delivery)[..] else { panic!("there is not one delivery") };
        assert_eq!(tx[delivery].name, "sandbox.ready");
        tx.settle(delivery, State::Failed);
        assert!(tx[delivery].retired_at.is_some());
        let id = tx[delivery].id.clone();
        replay(&mut tx, &Project::default(), id.as_str()).unwrap();
        assert_eq!((&tx[delivery].state, tx[delivery].retired_at), (&State::Pending, None));
    }
}
