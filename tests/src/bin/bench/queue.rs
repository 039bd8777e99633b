//! The queue alone: jobs that do nothing, beside BullMQ's.

use crate::{Spread, contest, millis, timed};
use davit_controllers::Engine;
use davit_redis::RedisLink;
use davit_shared::model::spec::{SandboxSpec, Spec};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Caller, Prefix, Request, Store, Transport, Unreachable, Verb, WriteOptions};
use davit_tests::lab::{Lab, Redis, run, source};
use davit_tests::sim;
use futures_util::{StreamExt, stream};
use redis::{Arg, Cmd, Value};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc;

const ROUNDS: usize = 5;
const JOBS: usize = 5000;
const SINGLES: usize = 201;
const AT_ONCE: usize = 64;

/// Tells when the engine has handled a job, and when that is stored.
struct Tap(RedisLink, mpsc::UnboundedSender<Instant>);

#[async_trait::async_trait]
impl Transport for Tap {
    async fn exchange(&self, commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Result<Vec<Value>, Unreachable> {
        let words = commands[0].args_iter().map(|word| if let Arg::Simple(bytes) = word { bytes } else { &[] });
        let contains = |word: &[u8], part: &str| std::str::from_utf8(word).is_ok_and(|word| word.contains(part));
        let is_end =
            |word: &&[u8]| word.starts_with(br#"{"type":"job.succeeded""#) && contains(word, r#""action":"stop""#);
        let ended = words.filter(is_end).count();
        let (handled, replies) = (Instant::now(), self.0.exchange(commands, blocks_for).await?);
        if matches!(replies[0].as_sequence(), Some([Value::BulkString(status), ..]) if status == b"ok") {
            (0..ended).for_each(|_| _ = self.1.send(handled));
        }
        Ok(replies)
    }
}

async fn submit(store: &Store, request: Request) {
    store.submit(&Caller::admin(), &request, &WriteOptions::default()).await.unwrap();
}

/// Measures Davit's queue. Each job is to stop a sandbox that was never placed. Answers with jobs a second, or with
/// `singly` the median wait.
async fn ours(redis: &Redis, singly: bool) -> f64 {
    let (link, (sender, mut ended)) =
        (RedisLink::new(redis::Client::open(redis.url()).unwrap()), mpsc::unbounded_channel());
    let (store, spec) = (
        Store::new(Arc::new(Tap(link.clone(), sender)), Prefix::default()),
        SandboxSpec::from_stored(r#"{"image":"a"}"#).unwrap(),
    );
    let (names, stop) = ((0..if singly { SINGLES } else { JOBS }).map(|index| format!("s{index}")), |name: &str| {
        Request::new(Kind::Sandbox, Verb::Stop, name)
    });
    let enqueue = async |name: String| {
        submit(&store, Request::with_spec(Verb::Post, Some(&name), &spec)).await;
        if !singly {
            submit(&store, stop(&name)).await;
        }
    };
    stream::iter(names.clone()).for_each_concurrent(AT_ONCE, enqueue).await;
    let services = sim::services(store.clone(), &Default::default());
    let _engine = sim::run(Engine::new(services, link));
    if !singly {
        return JOBS as f64
            / timed(stream::poll_fn(|context| ended.poll_recv(context)).take(JOBS).count()).await.1.as_secs_f64();
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    let mut waits = Vec::new();
    for name in names {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let began = Instant::now();
        submit(&store, stop(&name)).await;
        waits.push(millis(ended.recv().await.unwrap() - began));
    }
    Spread::of(waits).median
}

pub async fn beside_bullmq(lab: &Lab) -> bool {
    let redis = Redis::start(lab).await;
    let measure = async |turn, singly: bool| {
        redis.call::<()>(&["FLUSHALL"]);
        if turn == 0 {
            return ours(&redis, singly).await;
        }
        let arguments = [redis.port.into(), if singly { SINGLES } else { JOBS }, AT_ONCE, singly.into()]
            .map(|it: usize| it.to_string());
        run(lab.command("node").arg(source("tests/js/bullmq.js")).args(arguments)).ok().trim().parse().unwrap()
    };
    let [our_rate, their_rate] = contest(0, ROUNDS, async |turn| measure(turn, false).await).await;
    let (rates, share) = ([&our_rate, &their_rate].map(Spread::in_thousands), our_rate.median / their_rate.median);
    row!("| No-op jobs, beside BullMQ | {} | {} | {share:.2} of its rate | at least 1 |", rates[0], rates[1]);
    let [ours, theirs] = contest(0, ROUNDS, async |turn| measure(turn, true).await).await;
    let ratio = ours.median / theirs.median;
    row!("| Enqueue to handler, beside BullMQ | {ours} | {theirs} | {ratio:.2} times | at most 1 |");
    share >= 1.0 && ratio <= 1.0
}
