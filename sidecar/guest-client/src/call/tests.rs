use super::*;
use davit_guest_protocol::{Exec, ProcessConfig};

/// A call, and the other end of its connection.
async fn open(request: Request) -> (Call, (Sender, Receiver)) {
    let (host, guest) = tokio::io::duplex(1 << 16);
    let call = Call::open(host, request, None, true, (Memory { mib: 32 }, false)).await.unwrap();
    (call, channel::open(guest, Side::Guest, SMALLEST_WINDOW))
}

fn exec() -> Request {
    Request::Exec(Exec { config: ProcessConfig { timeout_ms: Some(1000), ..Default::default() }, ..Default::default() })
}

/// How many bytes came, and how the call ended. `None` if its connection closed.
async fn drain(call: &mut Call) -> (usize, Option<Result<Frame, CallError>>) {
    let mut bytes = 0;
    loop {
        match call.next().await {
            Some(Ok(frame)) if frame.tag != Tag::End => bytes += frame.data.len(),
            last => return (bytes, last),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_without_end_is_cut_off_and_so_is_a_silence() {
    let (mut call, (guest, _from_host)) = open(Request::ListProcesses).await;
    tokio::spawn(async move { while guest.send(Tag::Data, &[b'['; 50_000]).await.is_ok() {} });
    let (bytes, last) = drain(&mut call).await;
    assert!(bytes <= MAX_MESSAGE_BYTES && last.unwrap().unwrap_err().message.contains("over 4 MiB"));

    let (mut call, _silent) = open(Request::ListProcesses).await;
    assert_eq!(drain(&mut call).await.1.unwrap().unwrap_err().code, "guest_failed");
    let (mut call, _silent) = open(exec()).await;
    assert_eq!(drain(&mut call).await.1.unwrap().unwrap().parse::<Ending>().unwrap(), Ending::timed_out());
}

/// A guest's own kinds of JSON, with random parts repeated, dropped or changed.
fn mangled(random: &mut fastrand::Rng) -> Vec<u8> {
    let samples = [
        r#"{"code":"file_not_found","message":"é there is none"}"#,
        r#"{"code":"unauthorized","status":401,"message":"sign in again"}"#,
        r#"{"exit_code":137,"oom_killed":false,"hint":"é a hint"}"#,
        "null",
    ];
    let mut bytes = random.choice(samples).unwrap().replace('é', &"é".repeat(random.usize(..3000))).into_bytes();
    for _ in 0..random.usize(..3) {
        let at = random.usize(..bytes.len());
        let replacement = vec![*random.choice(b"\"[{}9\\\xff\0").unwrap(); random.usize(1..400)];
        bytes.splice(at..(at + random.usize(..4)).min(bytes.len()), replacement);
    }
    bytes
}

#[tokio::test(start_paused = true)]
async fn whatever_a_guest_answers_a_client_gets_a_short_error_of_a_known_kind_or_a_true_ending() {
    let (mut refusals, mut endings) = (0, 0);
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut call, (guest, from_host)) = open(exec()).await;
        for _ in 0..random.usize(..4) {
            let tag = random.choice([Tag::Head, Tag::Stdout, Tag::Gap, Tag::Event, Tag::End, Tag::Error]).unwrap();
            guest.send(tag, &mangled(&mut random)).await.unwrap();
        }
        drop((guest, from_host));
        match drain(&mut call).await.1 {
            Some(Err(CallError { status, code, message })) => {
                assert!(matches!((status, &*code), (404, "file_not_found") | (502, "guest_failed")), "seed {seed}");
                assert!(message.chars().count() <= MESSAGE_CHARACTERS, "seed {seed}");
                refusals += usize::from(status == 404);
            }
            Some(Ok(end)) => {
                let hint = end.parse::<Ending>().unwrap().hint.unwrap_or_default();
                assert!(hint.chars().count() <= MESSAGE_CHARACTERS, "seed {seed}");
                endings += 1;
            }
            None => {}
        }
    }
    assert!(refusals > 10 && endings > 10, "{refusals} {endings}");
}
