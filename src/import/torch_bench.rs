//! `all_reduce_bench.py`, the PyTorch benchmark of the Machine Learning Engineering book. It prints only rates.

use std::sync::LazyLock;

use regex::Regex;

use super::lines::quantity;
use super::table::{Entry, ProfileBuilder, Table};
use super::{ImportError, Line, Outcome, Reader};
use crate::collective::{Collective, DataType, Op};
use crate::model::{Memory, Placement, Statistic, Timing};
use crate::units::Bytes;

const REMARK: &str = "all_reduce_bench's time is the size over its algbw, a mean over ranks and trials";

/// Of one payload, whose GB are 10^9 bytes, or of a table, whose sizes are powers of two.
static TITLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"all_reduce (?:with a ([0-9.e+-]+) ?GB payload \(.*?|over )([0-9]+) ranks").expect("valid")
});
static HEADER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\|\s*payload\s*\|\s*busbw\s*\|\s*algbw").expect("valid"));
static ONE_RATE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"algbw:\s*([0-9.]+)\s*GBps").expect("valid"));
static ROW: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\|\s*([0-9]+\w*B)\s*\|\s*[0-9.]+GBps\s*\|\s*([0-9.]+)GBps").expect("valid"));

/// The state of reading its output.
#[derive(Clone, Default)]
pub struct TorchBench(Option<Test>);

#[derive(Clone)]
struct Test {
    ranks: usize,
    payload: Option<u64>,
    timing: Timing,
    entries: Vec<Entry>,
}

impl Reader for TorchBench {
    fn is_title(&self, text: &str) -> bool {
        text.contains("The average bandwidth of all_reduce ")
    }

    fn feed(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome {
        if let Some(title) = self.is_title(line.text).then(|| TITLE.captures(line.text)).flatten() {
            let payload = title
                .get(1)
                .and_then(|gigabytes| quantity(gigabytes.as_str()))
                .map(|gigabytes| (gigabytes * 1e9).round() as u64);
            let timing = if line.text.contains("queued calls") { Timing::Pipelined } else { Timing::Isolated };
            self.0 = title[2].parse().ok().filter(|&ranks| ranks > 0).map(|ranks| Test {
                ranks,
                payload,
                timing,
                entries: Vec::new(),
            });
        } else if self.0.is_none() && line.text.contains("payload") && HEADER.is_match(line.text) {
            // People paste the table alone.
            let advice = "this table of all_reduce_bench lacks its title: pass --ranks N";
            let ranks = builder.hints.ranks.ok_or_else(|| ImportError::Ambiguous(advice.into()))?;
            self.0 = Some(Test { ranks, payload: None, timing: Timing::Isolated, entries: Vec::new() });
        } else if let Some(test) = self.0.as_mut().filter(|_| line.text.contains("GBps")) {
            let of_row = || {
                ROW.captures(line.text).map(|row| (row[1].parse().ok().map(|Bytes(bytes)| bytes), quantity(&row[2])))
            };
            match ONE_RATE.captures(line.text).map(|rate| (test.payload, quantity(&rate[1]))).or_else(of_row) {
                Some((Some(bytes), Some(algbw))) if algbw > 0.0 => test.entries.push(Entry {
                    bytes,
                    micros: bytes as f64 / algbw / 1e3,
                    dtype: Some(DataType::F32),
                    op: Some(Op::Sum),
                    placement: Some(Placement::InPlace),
                    ..Entry::default()
                }),
                Some(_) => builder.unusable_rows += 1,
                None => {}
            }
            builder.check_room(test.entries.len())?;
        }
        Ok(())
    }

    fn close(&mut self, builder: &mut ProfileBuilder) -> Outcome {
        let Some(Test { ranks, timing, entries, .. }) = self.0.take() else { return Ok(()) };
        if entries.is_empty() {
            builder.ended_early("all_reduce_bench ends before its first result");
            return Ok(());
        }
        builder.add(Table {
            tool: "all_reduce_bench".into(),
            collective: Collective::AllReduce,
            ranks,
            backend: "nccl".into(),
            memory: Memory::Gpu,
            timing,
            statistic: Statistic::MeanOverRanks,
            remark: REMARK.into(),
            entries,
        })
    }
}
