//! The messages on stdin and stdout.

use davit_archiver::{MAX_MESSAGE_BYTES, Reply, Request, decode, encode};
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

const HEARTBEAT: Duration = Duration::from_secs(5);
const READ_AHEAD: usize = 16;

static IS_WORKING: AtomicBool = AtomicBool::new(false);

pub fn reply(reply: &Reply) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(&encode(reply))?;
    stdout.flush()
}

fn read_message() -> io::Result<Vec<u8>> {
    let (mut stdin, mut length) = (io::stdin().lock(), [0; 4]);
    stdin.read_exact(&mut length)?;
    let mut message = vec![0; (u32::from_be_bytes(length) as usize).min(MAX_MESSAGE_BYTES)];
    stdin.read_exact(&mut message).map(|()| message)
}

/// The program exits as soon as stdin ends, even in the middle of a request: its sidecar has given the work up, and
/// another may be about to do it again.
pub fn requests() -> Receiver<io::Result<Request>> {
    let (sender, receiver) = sync_channel(READ_AHEAD);
    std::thread::spawn(move || {
        while read_message().is_ok_and(|message| sender.send(decode(&message)).is_ok()) {}
        std::process::exit(0);
    });
    std::thread::spawn(|| {
        while !IS_WORKING.load(Ordering::Relaxed) || reply(&Reply::Working).is_ok() {
            std::thread::sleep(HEARTBEAT);
        }
    });
    receiver
}

pub fn while_working<T>(work: impl FnOnce() -> T) -> T {
    IS_WORKING.store(true, Ordering::Relaxed);
    let done = work();
    IS_WORKING.store(false, Ordering::Relaxed);
    done
}
