//! A program on a terminal of its own, as a person would run it.

use crate::eventually;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};
use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

pub struct Terminal {
    /// The end that a terminal emulator would hold.
    ours: File,
    theirs: File,
    child: Child,
    shown: Vec<u8>,
}

impl Terminal {
    pub fn run(mut command: Command, cols: u16, rows: u16) -> Self {
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&ours).unwrap();
        let theirs = File::from(
            pty::ioctl_tiocgptpeer(&ours, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap(),
        );
        rustix::io::ioctl_fionbio(&ours, true).unwrap();
        set_size(&theirs, cols, rows);
        let end = || theirs.try_clone().unwrap();
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { ours: ours.into(), theirs, child, shown: Vec::new() }
    }

    pub fn send(&mut self, keys: &str) {
        self.ours.write_all(keys.as_bytes()).unwrap();
    }

    /// The kernel signals only a program whose controlling terminal this is, so the signal is sent from here.
    pub fn resize(&self, cols: u16, rows: u16) {
        set_size(&self.theirs, cols, rows);
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGWINCH).unwrap();
    }

    pub fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.theirs).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    /// Waits until these words have been shown, and returns all that has been.
    pub async fn until_shown(&mut self, words: &str) -> String {
        eventually(words, async || {
            // The read ends with an error once there is nothing more for now.
            let _ = self.ours.read_to_end(&mut self.shown);
            Some(String::from_utf8_lossy(&self.shown).into_owned()).filter(|shown| shown.contains(words))
        })
        .await
    }

    pub async fn exit_code(&mut self) -> i32 {
        eventually("the program to end", async || self.child.try_wait().unwrap()?.code()).await
    }
}

fn set_size(terminal: &File, cols: u16, rows: u16) {
    termios::tcsetwinsize(terminal, Winsize { ws_col: cols, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the terminal\n{}", String::from_utf8_lossy(&self.shown));
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
