//! Lists. E2B has filters that Davit keeps no index for, so a page may be made from several of Davit's.

use super::Answer;
use super::view::{Details, state_of, template_of};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::{MAX_CURSOR, MAX_PAGE, Query};
use axum::Json;
use axum::http::Uri;
use axum::response::{AppendHeaders, IntoResponse};
use davit_shared::model::record::{Record, ResourceView};
use davit_shared::model::spec::TaggedName;
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::model::vocabulary::Kind;
use davit_shared::policy::e2b::timeout_of;
use davit_shared::store::{Filter, Listing};
use percent_encoding::percent_decode_str;
use serde::Serialize;

const DEFAULT_LIMIT: u32 = 100;
/// After this many reads, a page is sent although it is short.
const MAX_READS: usize = 10;

pub fn take_limit(query: &mut Query) -> u32 {
    let limit = query.take("limit");
    query.invalid.require_between("limit", limit, 1, MAX_PAGE);
    limit.unwrap_or(DEFAULT_LIMIT)
}

/// Takes `limit` and `nextToken`.
pub fn paging(query: &mut Query) -> Filter {
    let (limit, cursor) = (take_limit(query), query.take("nextToken"));
    query.invalid.require(cursor.is_none_or(|cursor| cursor < MAX_CURSOR), "nextToken", "is not from this API");
    Filter { limit, cursor, ..Filter::default() }
}

/// One page of the records that pass both the filter and `is_wanted`.
pub async fn page(
    session: &Session,
    kind: &Kind,
    mut filter: Filter,
    is_wanted: impl Fn(&Record) -> bool,
) -> Result<Listing<ResourceView>, ApiError> {
    let (limit, mut items) = (filter.limit as usize, Vec::new());
    // One record more than the page holds shows that there is another page.
    filter.limit = filter.limit.max(DEFAULT_LIMIT) + 1;
    for _ in 0..MAX_READS {
        let read: Listing<ResourceView> = session.store.list(&session.caller, kind, &filter).await?;
        items.extend(read.items.into_iter().filter(|view| !view.record.is_deleted() && is_wanted(&view.record)));
        filter.cursor = read.next_cursor;
        if items.len() > limit {
            items.truncate(limit);
            return Ok(Listing { next_cursor: items[limit - 1].record.sequence, items });
        }
        if filter.cursor.is_none() {
            break;
        }
    }
    Ok(Listing { items, next_cursor: filter.cursor })
}

pub fn answer(items: Vec<impl Serialize>, next_cursor: Option<impl ToString>) -> Answer {
    Ok((AppendHeaders(next_cursor.map(|cursor| ("x-next-token", cursor.to_string()))), Json(items)).into_response())
}

/// Lists only what was created through E2B's API, so that a script which kills all that it lists harms no other sandbox.
pub async fn sandboxes(session: Session, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    let mut filter = paging(&mut query);
    // The SDKs escape each key and value, and then write them as a query.
    let unescape = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let metadata = query.take::<String>("metadata").unwrap_or_default();
    filter.labels =
        form_urlencoded::parse(metadata.as_bytes()).map(|(key, it)| (unescape(&key), unescape(&it))).collect();
    let order = query.take::<String>("order");
    query.invalid.require(matches!(order.as_deref(), None | Some("asc" | "desc")), "order", "must be `asc` or `desc`");
    filter.oldest_first = order.as_deref() == Some("asc");
    let states = query.take_all("state").join(",");
    let states: Vec<_> = states.split_terminator(',').collect();
    let are_known = states.iter().all(|state| ["running", "paused"].contains(state));
    query.invalid.require(are_known, "state", "must be `running` or `paused`");
    let (template, started_after) = (query.take::<TaggedName>("template"), query.take::<Timestamp>("startedAfter"));
    query.finish()?;
    let template = template.map(|name| name.template().to_string());
    let is_wanted = |record: &Record| {
        timeout_of(record).is_some()
            && (states.is_empty() || states.contains(&state_of(record)))
            && (template.is_none() || template.as_deref() == template_of(record))
            && started_after.is_none_or(|after| record.created_at >= Moment::from(after))
    };
    let Listing { items, next_cursor } = page(&session, &Kind::Sandbox, filter, is_wanted).await?;
    answer(items.iter().map(|view| Details::of(view, session.domain.as_ref())).collect::<Result<_, _>>()?, next_cursor)
}
