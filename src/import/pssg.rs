//! The GPU benchmarks of the University of Maryland's PSSG. They name neither collective nor library.

use super::lines::quantity;
use super::table::{Entry, ProfileBuilder, Table, total_bytes};
use super::{ImportError, Line, Outcome, Reader};
use crate::collective::{Collective, Op};
use crate::model::{Memory, Placement, Statistic, Timing};

const TITLE: &str = "Number of GPUs:";
const REMARK: &str =
    "PSSG's time is rank 0's mean over back-to-back calls, each waited for, with the closing barrier inside";

/// The rank count, and the rows so far as (printed bytes, seconds).
#[derive(Clone, Default)]
pub struct Pssg(Option<(usize, Vec<(u64, f64)>)>);

fn ranks(text: &str) -> Option<usize> {
    text.split_once(TITLE)?.1.trim().parse().ok().filter(|&ranks| ranks > 0)
}

impl Reader for Pssg {
    fn is_title(&self, text: &str) -> bool {
        ranks(text).is_some()
    }

    fn feed(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome {
        if let Some(ranks) = ranks(line.text) {
            self.0 = Some((ranks, Vec::new()));
        } else if let Some((_, rows)) = &mut self.0 {
            let last_words: Vec<&str> = line.text.split_whitespace().rev().take(3).collect();
            match last_words[..] {
                ["seconds", seconds, bytes] => rows.extend(
                    bytes.rsplit([':', ']']).next().and_then(|bytes| bytes.parse().ok()).zip(quantity(seconds)),
                ),
                [.., first] if !line.is_whole && quantity(first).is_some() => builder.unusable_rows += 1,
                _ => {}
            }
            builder.check_room(rows.len())?;
        }
        Ok(())
    }

    /// Other programs count their GPUs in the same words, so a title without rows is nothing.
    fn close(&mut self, builder: &mut ProfileBuilder) -> Outcome {
        let Some((ranks, rows)) = self.0.take().filter(|(_, rows)| !rows.is_empty()) else { return Ok(()) };
        let (Some(collective), Some(backend)) = (builder.hints.collective, builder.hints.backend.clone()) else {
            return Err(ImportError::Ambiguous(
                "a PSSG log names neither collective nor library: pass --collective NAME and --backend NAME".into(),
            ));
        };
        let entry = |&(printed, seconds): &(u64, f64)| {
            Some(Entry {
                bytes: if collective == Collective::AllGather {
                    total_bytes(printed, collective, ranks)?
                } else {
                    printed
                },
                micros: seconds * 1e6,
                op: collective.rules().reduces.then_some(Op::Sum),
                placement: Some(Placement::OutOfPlace),
                ..Entry::default()
            })
        };
        let entries: Vec<Entry> = rows.iter().filter_map(entry).collect();
        builder.unusable_rows += rows.len() - entries.len();
        builder.add(Table {
            tool: "PSSG gpu-benchmarks".into(),
            collective,
            ranks,
            backend,
            memory: Memory::Gpu,
            timing: Timing::Pipelined,
            statistic: Statistic::MeanOnRankZero,
            remark: REMARK.into(),
            entries,
        })
    }
}
