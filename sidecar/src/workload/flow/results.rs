//! Collects a step's results from its output, in bounded time and memory.

use crate::allocation::logs::Gauge;
use crate::secrets::Mask;
use davit_shared::api::StepRun;
use davit_shared::spec::{Capture, StepSpec, Stream};
use davit_shared::store::{Frame, Tag};
use fancy_regex::{Regex, RegexBuilder};
use std::time::{Duration, Instant};

/// For all of a flow's results, since they are stored with it and sent with its last event.
pub const FLOW_BYTES: usize = 128 * 1024;
const RESULT_BYTES: usize = 16 * 1024;
/// The rest of a longer line is not searched.
const LINE_BYTES: usize = 64 * 1024;
const BACKTRACK_LIMIT: usize = 1_000_000;
const COMPILED_BYTES: usize = 1 << 20;
const SEARCH_TIME: Duration = Duration::from_secs(10);

pub fn compile(pattern: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(pattern).backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_BYTES).build();
    built.map_err(|error| format!("is not a regex that can be used: {error}"))
}

struct Search {
    name: String,
    stream: Option<Stream>,
    /// Or why it has been given up.
    regex: Result<Regex, String>,
    found: Vec<String>,
    bytes: usize,
    spent: Duration,
}

pub struct Collector {
    searches: Vec<Search>,
    mask: Mask,
    /// The unfinished line of stdout, and that of stderr.
    lines: [Vec<u8>; 2],
    /// How many more bytes the flow's results may take.
    room: usize,
    gauge: Gauge,
}

/// As it is stored, with its quotes and escapes.
pub fn size(found: &str) -> usize {
    serde_json::Value::from(found).to_string().len() + 1
}

pub fn withhold(step: &StepSpec, run: &mut StepRun, why: &str) {
    for name in step.results.0.keys() {
        run.results.insert(name.clone(), Vec::new());
        run.result_errors.insert(name.clone(), format!("was withheld, since it may hold a secret: {why}"));
    }
}

impl Collector {
    pub fn new(step: &StepSpec, mask: Mask, room: usize) -> Self {
        let search = |(name, Capture { regex, stream }): (&String, &Capture)| Search {
            name: name.clone(),
            stream: *stream,
            regex: compile(regex.as_str()),
            found: Vec::new(),
            bytes: 0,
            spent: Duration::ZERO,
        };
        let searches = step.results.0.iter().map(search).collect();
        Self { searches, mask, lines: Default::default(), room, gauge: Gauge::default() }
    }

    pub fn push(&mut self, frame @ Frame { tag, data }: &Frame) {
        let stream = if *tag == Tag::Stderr { Stream::Stderr } else { Stream::Stdout };
        self.gauge.count(frame);
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            let line = &mut self.lines[stream as usize];
            line.extend(&piece[..piece.len().min(LINE_BYTES - line.len())]);
            if piece.ends_with(b"\n") {
                self.end_line(stream);
            }
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let line = self.mask.apply(&std::mem::take(&mut self.lines[stream as usize]));
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_end_matches(['\n', '\r']);
        for search in self.searches.iter_mut().filter(|search| search.stream.is_none_or(|only| only == stream)) {
            if let Err(why) = search.read(line, &mut self.room) {
                search.regex = Err(why);
            }
        }
    }

    pub fn finish(mut self, run: &mut StepRun) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !self.lines[stream as usize].is_empty() {
                self.end_line(stream);
            }
        }
        run.output_gap = self.gauge.may_have_gap();
        run.result_errors =
            self.searches.iter().filter_map(|it| Some((it.name.clone(), it.regex.as_ref().err()?.clone()))).collect();
        run.results = self.searches.into_iter().map(|search| (search.name, search.found)).collect();
    }
}

impl Search {
    fn read(&mut self, line: &str, room: &mut usize) -> Result<(), String> {
        let (Ok(regex), began) = (&self.regex, Instant::now()) else { return Ok(()) };
        let groups = regex.captures(line).map_err(|error| format!("was cut short: {error}"))?;
        self.spent += began.elapsed();
        for group in groups.iter().flat_map(|groups| groups.iter().flatten()) {
            let size = size(group.as_str());
            self.bytes += size;
            if self.bytes > RESULT_BYTES || size > *room {
                return Err("was cut short: the limit is 16 KiB a result, and 128 KiB a flow".into());
            }
            *room -= size;
            self.found.push(group.as_str().into());
        }
        if self.spent > SEARCH_TIME { Err("was cut short: its regex took more than 10 s".into()) } else { Ok(()) }
    }
}
