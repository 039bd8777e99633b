//! The newest of a process's output, with stdout and stderr in the order in which they were read.

use davit_guest_protocol::{Frame, MAX_BUFFERED_BYTES, MAX_FRAME_BYTES, Tag};
use std::collections::VecDeque;

pub const CAPACITY: usize = MAX_BUFFERED_BYTES;
/// A process that keeps changing between stdout and stderr has less of its output kept, so that memory stays bounded.
const MAX_RUNS: usize = 32 * 1024;

#[derive(Default)]
pub struct Buffer {
    bytes: VecDeque<u8>,
    /// Each run of bytes from one stream, with the offset at which it ends.
    runs: VecDeque<(Tag, u64)>,
    end: u64,
}

impl Buffer {
    /// The offset of the oldest byte that is kept.
    pub fn start(&self) -> u64 {
        self.end - self.bytes.len() as u64
    }

    /// The offset that the next byte will have.
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// What [`Self::start`] will be once this many more bytes have been pushed.
    pub fn start_after(&self, more: usize) -> u64 {
        let by_runs = self.runs.front().filter(|_| self.runs.len() >= MAX_RUNS).map_or(0, |(_, end)| *end);
        (self.end + more as u64).saturating_sub(CAPACITY as u64).max(by_runs).max(self.start())
    }

    pub fn push(&mut self, Frame { tag, data }: &Frame) {
        self.drop_before(self.start_after(data.len()));
        // A deque would double its room, and so take up to twice the capacity.
        self.bytes.reserve_exact((self.bytes.len() + data.len()).next_power_of_two() - self.bytes.len());
        self.bytes.extend(data);
        self.end += data.len() as u64;
        match self.runs.back_mut() {
            Some((last, end)) if last == tag => *end = self.end,
            _ => self.runs.push_back((*tag, self.end)),
        }
    }

    fn drop_before(&mut self, offset: u64) {
        self.bytes.drain(..(offset - self.start()) as usize);
        self.runs.drain(..self.runs.partition_point(|(_, end)| *end <= offset));
    }

    /// Drops all the output, and frees its memory.
    pub fn clear(&mut self) {
        *self = Self { end: self.end, ..Self::default() };
    }

    /// Some of the output from `offset`, which must not be before the start. `None` at the end.
    pub fn read(&self, offset: u64) -> Option<Frame> {
        let (tag, end) = self.runs.get(self.runs.partition_point(|(_, end)| *end <= offset))?;
        let (first, length) = ((offset - self.start()) as usize, MAX_FRAME_BYTES.min((end - offset) as usize));
        Some(Frame { tag: *tag, data: self.bytes.range(first..first + length).copied().collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_is_the_end_of_what_was_pushed_within_the_limits() {
        for (seed, longest, pushes) in [(1, 32 * 1024, 200), (2, 3, 100_000)] {
            let (mut random, mut buffer, mut all) = (fastrand::Rng::with_seed(seed), Buffer::default(), Vec::new());
            for _ in 0..pushes {
                let tag = if random.bool() { Tag::Stdout } else { Tag::Stderr };
                let frame = Frame { tag, data: vec![random.u8(..); random.usize(1..=longest)] };
                all.extend(frame.data.iter().map(|byte| (tag, *byte)));
                buffer.push(&frame);
            }
            assert!(buffer.start() > 0 && buffer.bytes.capacity() <= CAPACITY && buffer.runs.len() <= MAX_RUNS);
            let mut kept = Vec::new();
            while let Some(Frame { tag, data }) = buffer.read(buffer.start() + kept.len() as u64) {
                kept.extend(data.into_iter().map(|byte| (tag, byte)));
            }
            assert!(kept == all[buffer.start() as usize..], "seed {seed}");
        }
    }
}
