use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::Query;
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Bucket, UsageReport};
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::store::UsageQuery;
use utoipa::IntoParams;

const MAX_GROUPINGS: usize = 8;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [get_usage],
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct Parameters {
    /// The start of the period, as a date or a time; by default the start of the month that `to` is in, in UTC.
    #[param(value_type = Option<String>)]
    from: Option<Timestamp>,
    /// The end of the period, as a date or a time, which is not included; now by default.
    #[param(value_type = Option<String>)]
    to: Option<Timestamp>,
    /// The time that each item covers, `hour` or `day`; `day` by default.
    #[param(value_type = Option<String>)]
    bucket: Option<Bucket>,
    /// What to group by: `label.KEY`, `resource`, `name` or `kind`. Repeat it, or put commas between several.
    #[param(required = false)]
    group_by: Vec<String>,
    /// The `next_cursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<i64>,
}

/// Read usage
///
/// The report includes what is still running and what has been deleted, for 90 days.
#[utoipa::path(get, path = "/v1/usage", tag = "usage", params(Parameters),
    responses((status = OK, description = "One page, of whole days", body = UsageReport)))]
async fn get_usage(session: Session, uri: Uri) -> Result<Json<UsageReport>, ApiError> {
    let mut query = Query::of(&uri);
    let Parameters { from, to, bucket, group_by, cursor } = Parameters {
        from: query.take("from"),
        to: query.take("to"),
        bucket: query.take("bucket"),
        group_by: query.take_all("group_by"),
        cursor: query.take("cursor"),
    };
    let (invalid, to) = (&mut query.invalid, to.map_or_else(Moment::now, Moment::from));
    let from = from.map_or_else(|| Moment(to.0 - 1).start_of_month(), Moment::from);
    invalid.require(from < to, "from", "must be before `to`, which is now by default");
    invalid.require(cursor.is_none_or(|at| (from.0..to.0).contains(&at)), "cursor", "is not from this query");
    let words = group_by.iter().flat_map(|list| list.split(',')).take(MAX_GROUPINGS + 1);
    let group_by: Vec<_> =
        words.filter_map(|word| word.parse().map_err(|why| invalid.note("group_by", why)).ok()).collect();
    invalid.require(group_by.len() <= MAX_GROUPINGS, "group_by", format_args!("the limit is {MAX_GROUPINGS}"));
    query.finish()?;
    let project = session.caller.project.clone();
    let query =
        UsageQuery { project, from: cursor.map_or(from, Moment), to, bucket: bucket.unwrap_or_default(), group_by };
    Ok(Json(session.store.usage(&query).await?))
}
