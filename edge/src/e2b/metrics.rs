//! A sandbox's use of CPU, memory and disk. Davit keeps no history, so an answer has one sample, which is taken for it.

use super::view::Summary;
use super::{Answer, SandboxId};
use crate::auth::Session;
use crate::call::{Dialler, read};
use crate::query::Query;
use axum::Json;
use axum::http::Uri;
use axum::response::IntoResponse;
use davit_shared::model::api::Stats;
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::store::{Call, Callee};
use serde::Serialize;

/// E2B samples this often. A range that ended no longer ago than this is taken to end now.
const INTERVAL_SECONDS: i64 = 5;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    timestamp: Timestamp,
    timestamp_unix: i64,
    cpu_count: u32,
    cpu_used_pct: f64,
    mem_used: u64,
    mem_total: u64,
    mem_cache: u64,
    disk_used: u64,
    disk_total: u64,
}

pub async fn get(session: Session, dialler: Dialler, sandbox: SandboxId, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    let (start, end) = (query.take::<i64>("start"), query.take::<i64>("end"));
    let (view, now) = (sandbox.read(&session).await?, Moment::now());
    let seconds = now.0 / 1000;
    let is_outside_life = start.is_some_and(|start| start > seconds + INTERVAL_SECONDS)
        || end.is_some_and(|end| end < view.record.created_at.0 / 1000);
    let has_now = end.is_none_or(|end| end >= seconds - INTERVAL_SECONDS);
    query.invalid.require(has_now || is_outside_life, "end", "is in the past, and Davit keeps no history of metrics");
    query.finish()?;
    if is_outside_life {
        return Ok(Json(Vec::<Sample>::new()).into_response());
    }
    let (cpu_count, callee) = (Summary::of(&view, None)?.cpu_count, Callee::sandbox(view.record.id.to_string()));
    let stats: Stats = read(&dialler.open(&session, &callee, &Call::Stats).await?.next().await?.data)?;
    let sample = Sample {
        timestamp: now.into(),
        timestamp_unix: seconds,
        cpu_count,
        cpu_used_pct: 100.0 * stats.cpu / f64::from(cpu_count.max(1)),
        mem_used: stats.memory_bytes,
        mem_total: stats.memory_limit_bytes,
        mem_cache: stats.cache_bytes,
        disk_used: stats.disk_bytes.unwrap_or_default(),
        disk_total: stats.disk_limit_bytes.unwrap_or_default(),
    };
    Ok(Json([sample]).into_response())
}
