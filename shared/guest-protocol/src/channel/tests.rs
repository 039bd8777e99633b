use super::*;
use tokio::io::duplex;

fn pair() -> ((Sender, Receiver), (Sender, Receiver)) {
    let (host, guest) = duplex(4096);
    (open(host, Side::Host, SMALLEST_WINDOW), open(guest, Side::Guest, LARGEST_WINDOW))
}

#[tokio::test(start_paused = true)]
async fn a_sender_is_held_back_at_the_window_while_the_other_way_still_flows() {
    let ((to_guest, mut from_guest), (to_host, mut from_host)) = pair();
    let sent: Vec<_> = (0..3_000_000_u32).map(|number| number as u8).collect();
    let expected = sent.clone();
    let sending = tokio::spawn(async move { to_host.send(Tag::Data, &sent).await.and(to_host.end().await) });
    sleep(Duration::from_secs(3600)).await;
    assert!(!sending.is_finished());
    to_guest.send_message(&"still here").await.unwrap();
    assert_eq!(from_host.receive_message::<String>().await.unwrap(), "still here");
    assert!(from_guest.receive_whole().await.unwrap() == expected);
}

#[tokio::test(start_paused = true)]
async fn a_guest_gives_up_on_a_host_that_has_gone_silent_or_has_left() {
    let (_silent, guest) = duplex(4096);
    let (to_host, mut from_host) = open(guest, Side::Guest, SMALLEST_WINDOW);
    to_host.closed().await;
    assert_eq!(from_host.receive().await.unwrap_err().kind(), io::ErrorKind::TimedOut);

    let (host, (to_host, mut from_host)) = pair();
    host.0.send(Tag::Data, b"last").await.unwrap();
    drop(host);
    to_host.closed().await;
    assert_eq!(from_host.receive().await.unwrap().data, b"last");
    assert_eq!(from_host.receive().await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_gives_credit_and_never_reads_is_cut_off() {
    let (host, mut guest) = duplex(4096);
    let (to_guest, mut from_guest) = open(host, Side::Host, SMALLEST_WINDOW);
    let mut sent = 0;
    while to_guest.send(Tag::Data, &[0; SMALLEST_CREDIT / 2]).await.is_ok() {
        sent += SMALLEST_CREDIT / 2;
        assert!(sent < 2 * MAX_UNWRITTEN);
        if sent % SMALLEST_CREDIT == 0 {
            let _ = guest.write_all(&header(CREDIT, SMALLEST_CREDIT + 2 * FRAME_OVERHEAD)).await;
        }
    }
    assert_eq!(from_guest.receive().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
}

/// Frames and credits with lengths near each limit, some cut short, and some noise.
fn hostile_bytes(random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..random.usize(..40) {
        let tag = if random.u8(..) < 4 { random.u8(..) } else { *random.choice(b"ddoeh.!gvr+").unwrap() };
        let near = [0, 1, MAX_FRAME_BYTES, SMALLEST_CREDIT, LARGEST_WINDOW, u32::MAX as usize];
        let length = if random.u8(..) < 32 { random.choice(near).unwrap() } else { random.usize(..=MAX_FRAME_BYTES) };
        bytes.extend(header(tag, length));
        bytes.resize(bytes.len() + if tag == CREDIT { 0 } else { length.min(MAX_FRAME_BYTES) }, random.u8(..));
    }
    bytes.truncate(random.usize(..=bytes.len() * 2));
    bytes
}

#[tokio::test(start_paused = true)]
async fn whatever_a_guest_sends_the_host_holds_at_most_its_window_and_then_gets_an_error() {
    let mut fullest = 0;
    for seed in 0..300 {
        let (host, mut guest) = duplex(1 << 16);
        let (to_guest, mut from_guest) = open(host, Side::Host, SMALLEST_WINDOW);
        let _ = guest.write_all(&hostile_bytes(&mut fastrand::Rng::with_seed(seed))).await;
        drop(guest);
        to_guest.closed().await;
        let mut held = 0;
        while let Ok(frame) = from_guest.receive().await {
            held += frame.data.len() + FRAME_OVERHEAD;
        }
        assert!(held <= SMALLEST_WINDOW, "seed {seed}: {held}");
        fullest = fullest.max(held);
    }
    assert!(fullest > SMALLEST_WINDOW - MAX_FRAME_BYTES);
}
