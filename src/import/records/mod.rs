//! Tools that write a record for each result: rccl-tests, as JSON or CSV, and NCCL Inspector, as JSON.

mod inspector;
mod rccl;

use serde_json::Value;

use super::lines::quantity;
use super::table::ProfileBuilder;
use super::{Line, Outcome, Reader};

/// Of a record that a formatter has spread over several lines.
const LONGEST_RECORD: usize = 64 << 10;
const KEYS: [&str; 4] = ["\"algBw\"", "\"n_ranks\"", "\"coll_perf\"", "\"p2p_perf\""];

/// The state of reading records.
#[derive(Clone, Default)]
pub struct Records {
    rccl: rccl::Results,
    inspector: inspector::Calls,
    /// The lines so far of such a record.
    unfinished: String,
}

pub fn is_record(text: &str) -> bool {
    text.contains('"') && KEYS.iter().any(|key| text.contains(key))
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| quantity(value.as_str()?)).filter(|number| *number >= 0.0)
}

impl Reader for Records {
    fn feed(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome {
        let text = line.text;
        if !self.unfinished.is_empty() || text.trim() == "{" {
            self.unfinished += text;
            let is_closed =
                text.contains('}') && self.unfinished.matches('{').count() <= self.unfinished.matches('}').count();
            if is_closed || self.unfinished.len() > LONGEST_RECORD {
                let record = std::mem::take(&mut self.unfinished);
                return self.read_json(&record, builder);
            }
            return Ok(());
        }
        self.read_json(text, builder)?;
        self.rccl.read_csv(line, builder)
    }

    fn close(&mut self, builder: &mut ProfileBuilder) -> Outcome {
        let Self { rccl, inspector, unfinished } = std::mem::take(self);
        builder.unusable_rows += usize::from(is_record(&unfinished));
        inspector.add_to(builder);
        rccl.add_to(builder)
    }
}

impl Records {
    fn read_json(&mut self, mut text: &str, builder: &mut ProfileBuilder) -> Outcome {
        if !is_record(text) {
            return Ok(());
        }
        while let Some(start) = text.find('{') {
            let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
            match values.next() {
                Some(Ok(record)) if ["header", "coll_perf", "p2p_perf"].iter().any(|key| record.get(key).is_some()) => {
                    self.inspector.add(&record, builder)?
                }
                Some(Ok(record)) => self.rccl.add(&record, builder)?,
                _ => {
                    builder.unusable_rows += 1;
                    break;
                }
            }
            text = &text[start + values.byte_offset()..];
        }
        Ok(())
    }
}
