//! Turns a step's output into lines of the log.

use super::guest::Printed;

const LONGEST_LINE: usize = 4096;
const DROPPED: &str = "(Some output came too fast to be kept.)";

/// A progress bar draws its line again after each carriage return, so only the last drawing counts.
fn last_drawing(line: &[u8]) -> &[u8] {
    line.rsplit(|byte| *byte == b'\r').find(|part| !part.is_empty()).unwrap_or_default()
}

/// The whole lines that were printed, and the offset after them. `asked` is where the read was to begin.
pub fn lines(Printed { offset, bytes, ending }: &Printed, asked: u64) -> (Vec<String>, u64) {
    let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
    let taken = if ending.is_some() || bytes.len() - whole >= LONGEST_LINE { bytes.len() } else { whole };
    let lines = bytes[..taken].split(|byte| *byte == b'\n').flat_map(|line| last_drawing(line).chunks(LONGEST_LINE));
    let dropped = (*offset > asked).then(|| DROPPED.to_owned());
    let lines = dropped.into_iter().chain(lines.map(|line| String::from_utf8_lossy(line).into()));
    (lines.collect(), offset.saturating_add(taken as u64))
}

#[test]
fn a_line_is_logged_once_it_is_whole_or_its_process_has_ended() {
    let printed = |offset, ending| Printed { offset, bytes: "o\rone\r\n\ntwo é".into(), ending };
    assert_eq!(lines(&printed(5, None), 5), (vec!["one".into()], 13));
    assert_eq!(lines(&printed(9, Some(Default::default())), 5).0, [DROPPED, "one", "two é"]);
    let endless = Printed { bytes: vec![b'.'; LONGEST_LINE + 1], ..Printed::default() };
    assert_eq!(lines(&endless, 0).1, LONGEST_LINE as u64 + 1);
}
