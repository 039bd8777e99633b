//! A schedule: what to run, and when.

use super::name::check_labels;
use super::scalar::checked_string;
use super::zone::{Zone, time_zone};
use super::{Fields, FlowSpec, Invalid, Labels, Name, SandboxSpec, SecretReference, Span, Spec, Text};
use crate::model::time::Moment;
use crate::model::vocabulary::Kind;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const DEFAULT_CATCH_UP: Span = Span::seconds(3600);
const DEFAULT_KEEP: u32 = 3;

checked_string!(
    Crontab,
    check_crontab,
    [String],
    "Five fields as in crontab (0 is Sunday), or `@hourly`, `@daily` and the like."
);

fn parse_crontab(text: &str) -> Result<Cron, String> {
    if text.len() > 256 {
        return Err("the limit is 256 characters".into());
    }
    let fields: Vec<_> = text.split_whitespace().collect();
    // Vixie's cron looks only at a field's first character, so `*/7` counts as a star and `0-23/2` does not.
    let (is_fixed_time, needs_both_days) = match fields[..] {
        [minute, hour, day, _, weekday] => {
            (!minute.starts_with('*') && !hour.starts_with('*'), day.starts_with('*') || weekday.starts_with('*'))
        }
        [nickname, ..] if nickname.starts_with('@') => (false, false),
        _ => return Err(format!("needs 5 fields (minute, hour, day, month, weekday), not {}", fields.len())),
    };
    // A job at a fixed time runs once across a change of the clocks.
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .dom_and_dow(needs_both_days)
        .fixed_time_rule(if is_fixed_time { FixedTimeRule::All } else { FixedTimeRule::NoWildcard });
    parser.build().parse(text.trim()).map_err(|why| why.to_string())
}

fn check_crontab(text: &str) -> Result<(), String> {
    let from = ZonedDateTime::new(Timestamp::UNIX_EPOCH, TimeZone::UTC);
    parse_crontab(text)?.find_next_occurrence(&from, true).map(drop).map_err(|_| "names a date that never comes".into())
}

/// What happens when a run is due while the one before is still going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    Allow,
    Replace,
}

/// Create a sandbox or a flow, or act on the sandbox with this name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Run {
    Sandbox(Box<SandboxSpec>),
    Flow(Box<FlowSpec>),
    Start(Name),
    Stop(Name),
    Restart(Name),
    Delete(Name),
}

impl Run {
    /// `None` unless exactly one action is given.
    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let given = [
            fields.nested("sandbox", SandboxSpec::read).map(|spec| Self::Sandbox(Box::new(spec))),
            fields.nested("flow", FlowSpec::read).map(|spec| Self::Flow(Box::new(spec))),
            fields.take("start").map(Self::Start),
            fields.take("stop").map(Self::Stop),
            fields.take("restart").map(Self::Restart),
            fields.take("delete").map(Self::Delete),
        ];
        let mut given = given.into_iter().flatten();
        given.next().filter(|_| given.next().is_none())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct ScheduleSpec {
    #[schema(required, nullable = false)]
    cron: Option<Crontab>,
    /// The time zone that `cron` is read in; UTC by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<Zone>,
    #[schema(required, nullable = false)]
    pub run: Option<Run>,
    /// What happens when a run is due while the one before is still going; `skip` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    overlap: Option<Overlap>,
    /// How late a run may still start when ticks were missed; 1h by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    catch_up: Option<Span>,
    /// How many of the schedule's sandboxes or flows are kept after they have ended; 3 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 100)]
    keep: Option<u32>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    labels: Labels,
}

impl ScheduleSpec {
    pub fn overlap(&self) -> Overlap {
        self.overlap.unwrap_or_default()
    }

    pub fn keep(&self) -> u32 {
        self.keep.unwrap_or(DEFAULT_KEEP)
    }

    /// The schedule's due times after `after`, in order.
    pub fn times_after(&self, after: Moment) -> impl Iterator<Item = Moment> + use<> {
        let cron = self.cron.as_ref().and_then(|cron| parse_crontab(cron.as_str()).ok());
        let zone = self.timezone.as_ref().map_or(Some(TimeZone::UTC), |zone| time_zone(zone.as_str()));
        let next = move |after: &Moment| {
            let from = ZonedDateTime::new(Timestamp::from_second(after.0.div_euclid(1000)).ok()?, zone.clone()?);
            Some(Moment(cron.as_ref()?.find_next_occurrence(&from, false).ok()?.timestamp().as_millisecond()))
        };
        std::iter::successors(next(&after), next)
    }

    /// The one due time to run, for a schedule that was armed for a time that has come. It is the latest due time,
    /// or `None` if that is further back than `catch_up`.
    pub fn time_to_run(&self, armed_for: Moment, now: Moment) -> Option<Moment> {
        let catch_up = self.catch_up.unwrap_or(DEFAULT_CATCH_UP).0.as_millis() as i64;
        self.times_after(Moment(armed_for.0.max(now.0 - catch_up) - 1)).take_while(|time| *time <= now).last()
    }
}

impl Spec for ScheduleSpec {
    const KIND: Kind = Kind::Schedule;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            cron: fields.take("cron"),
            timezone: fields.take("timezone"),
            run: fields.nested("run", Run::read).flatten(),
            overlap: fields.take("overlap"),
            catch_up: fields.take("catch_up"),
            keep: fields.take("keep"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        invalid.require(self.cron.is_some(), "cron", "is required");
        invalid.require(
            self.run.is_some(),
            "run",
            "needs exactly one of `sandbox`, `flow`, `start`, `stop`, `restart` and `delete`",
        );
        if let Some(Run::Sandbox(sandbox)) = &self.run {
            let mut inner = Invalid::default();
            sandbox.check(&mut inner);
            sandbox.blueprint.container.refuse_inline_secrets(&mut inner);
            inner.require(
                sandbox.hosts.is_empty(),
                "hosts",
                "cannot be in a schedule, since each run is another sandbox",
            );
            invalid.absorb("run.sandbox", inner);
        }
        if let Some(Run::Flow(flow)) = &self.run {
            let mut inner = Invalid::default();
            flow.check(&mut inner);
            let why = "a schedule can have no secret of its own; store it, and give its name";
            flow.inline_secrets().iter().for_each(|secret| inner.note(&secret.path, why));
            invalid.absorb("run.flow", inner);
        }
        invalid.require_between("catch_up", self.catch_up, Span::seconds(60), Span::seconds(24 * 3600));
        invalid.require_between("keep", self.keep, 0, 100);
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn secret_references(&self) -> Vec<SecretReference> {
        let (path, references) = match &self.run {
            Some(Run::Sandbox(sandbox)) => ("run.sandbox", sandbox.secret_references()),
            Some(Run::Flow(flow)) => ("run.flow", flow.secret_references()),
            _ => return Vec::new(),
        };
        references.into_iter().map(|secret| secret.within(path)).collect()
    }
}
