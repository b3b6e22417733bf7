//! One kernel of NCCL's. The calls of a group run in it together, and share its time by their sizes.

use crate::calls::{Class, RowKey};
use crate::segment::Call;
use crate::writer::Writer;

/// A collective, or all the sends or receives of one row.
struct Part {
    key: RowKey,
    call: Call,
    calls: u64,
    weight: u64,
}

/// Its times are nanoseconds of the GPU's clock.
#[derive(Default)]
pub struct Kernel {
    parts: Vec<Part>,
    weight: u64,
    /// NCCL does not report all the channels that it names for these.
    has_point_to_point: bool,
    channels_due: u32,
    first_start: Option<u64>,
    last_stop: Option<u64>,
    /// The time that its calls have been given, and how many channels have stopped since.
    shared_out: Option<u64>,
    stops_since: usize,
}

impl Kernel {
    /// Returns the number of the call's part.
    pub fn add(&mut self, key: RowKey, call: Call, channels: u8) -> usize {
        let (is_collective, weight) = (key.operation.class() == Class::Collective, call.bytes.max(1));
        self.has_point_to_point |= !is_collective;
        self.channels_due += u32::from(channels);
        self.weight += weight;
        let alike = if is_collective { None } else { self.parts.iter().position(|part| part.call.row == call.row) };
        let number = alike.unwrap_or_else(|| {
            self.parts.push(Part { key, call, calls: 0, weight: 0 });
            self.parts.len() - 1
        });
        let part = &mut self.parts[number];
        (part.calls, part.weight) = (part.calls + 1, part.weight + weight);
        part.call.root.take_if(|peer| call.root != Some(*peer));
        number
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    pub fn has_run(&self) -> bool {
        self.last_stop.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.has_run() && self.channels_due == 0 && !self.has_point_to_point
    }

    /// Returns the call that now runs.
    pub fn start_channel(&mut self, part: usize, time: u64) -> Option<Call> {
        self.first_start = Some(self.first_start.map_or(time, |first| first.min(time)));
        Some(self.parts.get(part)?.call)
    }

    pub fn stop_channel(&mut self, writer: &Writer, time: u64) {
        let was_over = self.is_over();
        self.last_stop = self.last_stop.max(Some(time));
        self.channels_due = self.channels_due.saturating_sub(1);
        self.stops_since += 1;
        // Going through a large group's parts at every stop would hold NCCL's proxy thread up.
        if self.is_over() || 8 * self.stops_since >= self.parts.len() {
            self.share_out(writer);
        }
        if self.is_over() && !was_over {
            for part in &self.parts {
                writer.sample(&part.call, part.key, self.shared_out.map(|time| self.share(part, time)), 0);
            }
        }
    }

    /// Gives its calls the time from its first channel's start to the latest stop, as far as they have not had it.
    pub fn share_out(&mut self, writer: &Writer) {
        let Some((start, stop)) = self.first_start.zip(self.last_stop).filter(|_| self.stops_since > 0) else { return };
        let (before, time) = (self.shared_out, stop.saturating_sub(start));
        for part in &self.parts {
            let gained = self.share(part, time).saturating_sub(self.share(part, before.unwrap_or(0)));
            writer.add_time(&part.call, gained, if before.is_none() { part.calls } else { 0 });
        }
        (self.shared_out, self.stops_since) = (Some(time), 0);
    }

    fn share(&self, part: &Part, time: u64) -> u64 {
        (u128::from(time) * u128::from(part.weight) / u128::from(self.weight)) as u64
    }
}
