//! Kills a sidecar just before, and just after, each call that changes anything in Nomad.

use super::volumes;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::Response;
use davit_tests::cluster::ephemeral;
use davit_tests::lab::nomad::ADDRESS;
use davit_tests::lab::{HOST, Nomad};
use davit_tests::stack::{Stack, serve};
use davit_tests::{text, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

/// Passes plain HTTP on to Nomad.
#[derive(Clone)]
struct Proxy {
    http: reqwest::Client,
    /// A sidecar, and how many points it has left to pass.
    victim: Arc<Mutex<Option<(u32, u32)>>>,
}

impl Proxy {
    /// Returns whether the sidecar has been killed here.
    fn pass_point(&self) -> bool {
        let mut victim = self.victim.lock().unwrap();
        victim.iter_mut().for_each(|(_, left)| *left -= 1);
        victim
            .take_if(|(_, left)| *left == 0)
            .map(|(id, _)| kill(Pid::from_raw(id as i32), Signal::SIGKILL).unwrap())
            .is_some()
    }

    async fn forward(State(proxy): State<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let is_change = head.method != "GET";
        if is_change && proxy.pass_point() {
            return Response::default();
        }
        let forwarded = proxy.http.request(head.method, format!("{ADDRESS}{}", head.uri));
        let forwarded = forwarded.header("x-nomad-token", &head.headers["x-nomad-token"]);
        let answer = forwarded.body(to_bytes(body, usize::MAX).await.unwrap_or_default()).send().await.unwrap();
        if is_change {
            proxy.pass_point();
        }
        let index = answer.headers().get("x-nomad-index").cloned();
        let response = index
            .into_iter()
            .fold(Response::builder().status(answer.status()), |it, index| it.header("x-nomad-index", index));
        response.body(Body::from_stream(answer.bytes_stream())).unwrap()
    }
}

/// Has a sidecar killed at the first point of a job, then at the second, until the job has no more. Returns their number.
async fn kill_at_every_call(
    prepare: impl AsyncFn(&Stack),
    request: impl AsyncFn(&Stack) -> Value,
    verify: impl AsyncFn(&Stack, &Nomad),
) -> u32 {
    let (mut stack, nomad) = Stack::with_cluster_not_added(&["", ""], &[]).await;
    let proxy = Proxy { http: nomad.http.clone(), victim: Arc::default() };
    let listener = tokio::net::TcpListener::bind((HOST, 4000)).await.unwrap();
    tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback(Proxy::forward).with_state(proxy.clone())).into_future(),
    );
    let plain = json!({"address": format!("http://{HOST}:4000"), "ca": null, "tls_server_name": null, "client_cert_secret": null});
    stack.api.put("/v1/nodes/cluster?wait=60s", &nomad.node_spec(plain)).await.succeeded();
    for point in 1..200 {
        prepare(&stack).await;
        *proxy.victim.lock().unwrap() = Some((stack.sidecar.id(), point));
        let written = request(&stack).await;
        let job = format!("/v1/jobs/{}", text(&written["job"]["id"]));
        until("a kill, or the job's end", async || {
            stack.sidecar.has_exited() || stack.api.read(&job).await["state"] == "succeeded"
        })
        .await;
        let was_killed = proxy.victim.lock().unwrap().take().is_none();
        if was_killed {
            stack.retire_sidecar().await;
            stack.restart_sidecar(&[]);
        }
        let job = stack.api.job_of(&written).await;
        assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)), "at point {point}: {job:#}");
        verify(&stack, &nomad).await;
        if !was_killed {
            return point - 1;
        }
    }
    panic!("the job never ran out of points");
}

fn counting() -> Value {
    let command = format!("cat /etc/word >>/data/starts; {}", serve());
    ephemeral(json!({"command": command, "files": {"/etc/word": "start "}, "volumes": volumes()}))
}

async fn delete_all(stack: &Stack, nomad: &Nomad) {
    stack.api.delete("/v1/sandboxes/a?wait=60s").await;
    until("the volume to go", async || stack.api.list("/v1/volumes?all=true").await.is_empty()).await;
    stack.check_cluster(nomad).await;
}

#[tokio::test]
async fn a_create_survives_a_kill_at_each_call() {
    let verify = async |stack: &Stack, nomad: &Nomad| {
        stack.check_cluster(nomad).await;
        assert_eq!(stack.shell("a", "cat /data/starts").await, "start ");
        delete_all(stack, nomad).await;
    };
    assert!(kill_at_every_call(async |_| (), async |stack| stack.submit("a", &counting()).await, verify).await >= 18);
}

#[tokio::test]
async fn a_restart_survives_a_kill_at_each_call() {
    let prepare = async |stack: &Stack| {
        stack.put("a", &counting()).await.succeeded();
        stack.shell("a", ": >/data/starts").await;
    };
    let verify = async |stack: &Stack, nomad: &Nomad| {
        stack.check_cluster(nomad).await;
        assert_eq!(stack.shell("a", "cat /data/starts").await, "start ");
    };
    let restart = async |stack: &Stack| stack.api.call("/v1/sandboxes/a/restart").await.expect(202);
    assert!(kill_at_every_call(prepare, restart, verify).await >= 12);
}

#[tokio::test]
async fn a_delete_survives_a_kill_at_each_call() {
    let prepare = async |stack: &Stack| drop(stack.put("a", &counting()).await.succeeded());
    let delete = async |stack: &Stack| stack.api.delete("/v1/sandboxes/a").await.expect(202);
    assert!(kill_at_every_call(prepare, delete, delete_all).await >= 6);
}
