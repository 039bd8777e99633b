//! The pool planner: a pool and the time in, members to add and to discard out.

use davit_shared::model::record::Ref;
use davit_shared::model::spec::PoolSpec;
use davit_shared::model::time::Moment;
use davit_shared::store::{Member, PoolView};
use std::time::Duration;

/// A pool aims to hold as many members as were asked for within this long, or within `idle_ttl` if that is less.
const DEMAND_WINDOW: Duration = Duration::from_secs(60);
/// The most members that start at once: half of a node's turns to start, so that a refill never has them all.
const STARTING_AT_ONCE: usize = 4;
/// Nothing wakes a pool when its project's use falls.
const QUOTA_RECHECK: Duration = Duration::from_secs(10);

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub target: u32,
    pub add: u32,
    pub discard: Vec<Ref>,
    /// Why the pool stays below its target.
    pub waiting_for: Option<&'static str>,
    /// When time alone would change the plan.
    pub look_again: Option<Moment>,
}

pub fn plan(spec: &PoolSpec, pool: &PoolView, now: Moment) -> Plan {
    let (min, max, idle_ttl) = (spec.min as usize, spec.max() as usize, spec.idle_ttl().0);
    let lapses: Vec<_> =
        pool.requests.iter().map(|at| *at + DEMAND_WINDOW.min(idle_ttl)).filter(|at| *at > now).collect();
    let (target, size) = (lapses.len().min(max).max(min), pool.members.len());
    let quota_left = pool.quota_left.unwrap_or(i64::MAX);

    // Members that are not ready are the least loss, and then the members that have waited longest.
    let mut members: Vec<_> = pool.members.iter().collect();
    members.sort_by_key(|member| (member.ready, member.since));
    let excess = size.saturating_sub(max).max(quota_left.min(0).unsigned_abs() as usize).min(size);
    let (mut doomed, spared) = (members[..excess].to_vec(), &members[excess..]);
    let expiry = |member: &Member| member.since + idle_ttl;
    let surplus = spared.len().saturating_sub(target);
    doomed.extend(spared.iter().filter(|member| expiry(member) <= now).take(surplus));

    let starting = pool.members.iter().filter(|member| !member.ready).count();
    let wanted = target.saturating_sub(size).min(STARTING_AT_ONCE.saturating_sub(starting));
    let hindrance = match pool.retry_at.filter(|at| *at > now) {
        _ if wanted == 0 => None,
        _ if quota_left <= 0 => Some(("room in the project's quota", now + QUOTA_RECHECK)),
        retry_at => retry_at.map(|at| ("the pause after a member that failed", at)),
    };
    let next_lapse = lapses.into_iter().min().filter(|_| target > min);
    let next_expiry = spared.iter().map(|member| expiry(member)).filter(|at| surplus > 0 && *at > now).min();
    Plan {
        target: target as u32,
        add: if hindrance.is_some() { 0 } else { (wanted as i64).min(quota_left.max(0)) as u32 },
        discard: doomed.into_iter().map(|member| member.member.clone()).collect(),
        waiting_for: hindrance.map(|(reason, _)| reason),
        look_again: [hindrance.map(|(_, until)| until), next_lapse, next_expiry].into_iter().flatten().min(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment(10_000_000);

    fn ago(seconds: i64) -> Moment {
        Moment(NOW.0 - seconds * 1000)
    }

    fn spec(min: u32, max: u32) -> PoolSpec {
        serde_json::from_str(&format!(r#"{{"min": {min}, "max": {max}, "idle_ttl": "5m"}}"#)).unwrap()
    }

    /// Each member is named by its age in seconds, which is negative for one that is not ready.
    fn pool(members: &[i64], requests: &[i64]) -> PoolView {
        let member =
            |age: &i64| Member { member: age.to_string().as_str().into(), since: ago(age.abs()), ready: *age > 0 };
        PoolView {
            members: members.iter().map(member).collect(),
            requests: requests.iter().copied().map(ago).collect(),
            ..PoolView::default()
        }
    }

    fn outcome(spec: PoolSpec, pool: PoolView) -> (u32, u32, String, Option<i64>) {
        let Plan { target, add, discard, look_again, .. } = plan(&spec, &pool, NOW);
        let names: Vec<_> = discard.iter().map(ToString::to_string).collect();
        (target, add, names.join(" "), look_again.map(|at| (at.0 - NOW.0) / 1000))
    }

    #[test]
    fn a_pool_follows_recent_demand_between_its_bounds() {
        for (members, requests, expected) in [
            (&[][..], &[][..], (2, 2, "", None)),
            (&[900, 800], &[], (2, 0, "", None)),
            (&[9], &[1, 2, 50, 61], (3, 2, "", Some(10))),
            (&[-1, -1, -1], &[1; 20], (6, 1, "", Some(59))),
            (&[10, 400, 500, 600], &[], (2, 0, "600 500", Some(290))),
            (&[10, 20, 400], &[1, 2, 3], (3, 0, "", Some(57))),
            (&[1, 2, 3, 4, 5, 6, 7, -1], &[1; 6], (6, 0, "-1 7", Some(59))),
        ] {
            let (target, add, discard, look_again) = outcome(spec(2, 6), pool(members, requests));
            assert_eq!((target, add, discard.as_str(), look_again), expected, "{members:?} {requests:?}");
        }
    }

    #[test]
    fn a_quota_or_a_failure_holds_a_pool_back() {
        let limited =
            |members, quota_left| outcome(spec(3, 3), PoolView { quota_left: Some(quota_left), ..pool(members, &[]) });
        assert_eq!(limited(&[], 1), (3, 1, String::new(), None));
        assert_eq!(limited(&[5], 0), (3, 0, String::new(), Some(10)));
        assert_eq!(limited(&[5, 6, 7], -2), (3, 0, "7 6".into(), None));
        assert_eq!(
            outcome(spec(3, 3), PoolView { retry_at: Some(ago(-8)), ..pool(&[], &[]) }),
            (3, 0, String::new(), Some(8))
        );
    }
}
