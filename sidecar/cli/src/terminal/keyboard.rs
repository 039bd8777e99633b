//! Standard input, read a key at a time.

use anyhow::Result;
use rustix::termios::{self, OptionalActions, Termios};
use std::io::{self, IsTerminal, Read};
use tokio::sync::mpsc;

const READ_BYTES: usize = 16 * 1024;
/// Ctrl-D, which a terminal takes for the end of its input.
const END_OF_FILE: u8 = 4;

#[derive(Debug, PartialEq)]
pub enum Keys {
    Typed(Vec<u8>),
    Detach,
}

/// Finds `~.` at the start of a line, which leaves the process running, as it ends a session of ssh's. `~~` is one `~`.
#[derive(Default)]
struct Escape {
    is_within_line: bool,
    has_tilde: bool,
}

impl Escape {
    fn filter(&mut self, bytes: &[u8]) -> Keys {
        let mut typed = Vec::new();
        for &byte in bytes {
            match (std::mem::take(&mut self.has_tilde), byte) {
                (true, b'.') => return Keys::Detach,
                (true, b'~') => typed.push(byte),
                (true, _) => typed.extend([b'~', byte]),
                (false, b'~') if !self.is_within_line => self.has_tilde = true,
                (false, _) => typed.push(byte),
            }
            self.is_within_line = !matches!(byte, b'\r' | b'\n');
        }
        Keys::Typed(typed)
    }
}

/// While this is held, a terminal is in raw mode, so that keys such as Ctrl-C go to the process.
pub struct Keyboard {
    keys: mpsc::Receiver<Keys>,
    earlier_modes: Option<Termios>,
}

impl Keyboard {
    /// Unless `is_wanted`, nothing is read.
    pub fn take(is_wanted: bool) -> Result<Self> {
        let (sender, keys) = mpsc::channel(1);
        let earlier_modes =
            (is_wanted && io::stdin().is_terminal()).then(|| termios::tcgetattr(io::stdin())).transpose()?;
        if let Some(mut modes) = earlier_modes.clone() {
            modes.make_raw();
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        if is_wanted {
            let escape = earlier_modes.as_ref().map(|_| Escape::default());
            std::thread::spawn(move || read_keys(escape, &sender));
        }
        Ok(Self { keys, earlier_modes })
    }

    pub async fn next(&mut self) -> Keys {
        match self.keys.recv().await {
            Some(keys) => keys,
            None => std::future::pending().await,
        }
    }

    /// What a person types while there is no connection is dropped, since they cannot see what it would do.
    pub async fn until_detached(&mut self) {
        if self.earlier_modes.is_none() {
            std::future::pending::<()>().await;
        }
        while self.next().await != Keys::Detach {}
    }

    pub fn say(&self, news: &str) {
        let advice = if self.earlier_modes.is_some() { " (Enter and ~. gives up)" } else { "" };
        eprint!("\r\ndavit: {news}{advice}\r\n");
    }
}

/// `escape` is `None` if the input is not a terminal.
fn read_keys(mut escape: Option<Escape>, sender: &mpsc::Sender<Keys>) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
        let bytes = &buffer[..count];
        if sender
            .blocking_send(escape.as_mut().map_or_else(|| Keys::Typed(bytes.into()), |it| it.filter(bytes)))
            .is_err()
        {
            return;
        }
    }
    let _ = sender.blocking_send(if escape.is_some() { Keys::Detach } else { Keys::Typed(vec![END_OF_FILE]) });
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.earlier_modes.iter().for_each(|modes| _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, modes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_and_a_dot_at_the_start_of_a_line_detach() {
        let mut escape = Escape::default();
        assert_eq!(escape.filter(b"~/run ~.\r~~.\r~"), Keys::Typed(b"~/run ~.\r~.\r".into()));
        assert_eq!(escape.filter(b"."), Keys::Detach);
    }
}
