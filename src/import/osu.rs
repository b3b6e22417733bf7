//! The OSU Micro-Benchmarks. They never print the rank count.

use std::sync::LazyLock;

use regex::Regex;

use super::lines::{Columns, Row, quantity};
use super::table::{Entry, ProfileBuilder, Table, total_bytes};
use super::{ImportError, Line, Outcome, Reader};
use crate::collective::{Collective, DataType, Op};
use crate::model::{Memory, Placement, Statistic, Timing};

const REMARK: &str = "OSU's time is the mean over ranks of each rank's mean";

const OF_A_PAIR: &str = "OSU's point-to-point time is the mean for one message between two ranks";

static TITLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"# OSU (\S+) (.+?) Test(?: v ?(\S+))?\s*$").expect("valid"));
/// A name, up to its unit, or one of the names that have none.
static COLUMN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"Size|Iterations|Validation|Errors|\S[^()]*\([^)]*\)").expect("valid"));

/// The state of reading an OSU log.
#[derive(Clone, Default)]
pub struct Osu(Option<Test>);

#[derive(Clone)]
struct Test {
    tool: String,
    /// Tells apart the forms of one collective.
    name: String,
    collective: Collective,
    backend: String,
    memory: Memory,
    dtype: Option<DataType>,
    columns: Option<Columns>,
    /// With the sizes as printed.
    entries: Vec<Entry>,
    has_had_rows: bool,
}

/// The vector forms are run with equal counts, so they are the same collective. A test between two ranks is send-recv.
fn collective(name: &str) -> Option<Collective> {
    let name = name.to_lowercase();
    let words = name.trim_start_matches("non-blocking ").split(' ');
    let name: String = words.take_while(|word| !["latency", "personalized", "persistent"].contains(word)).collect();
    match name.trim_end_matches("_block") {
        "" | "bandwidth" | "bi-directionalbandwidth" => Some(Collective::SendRecv),
        "collect" | "fcollect" | "gatherall" => Some(Collective::AllGather),
        "exchange" => Some(Collective::AllToAll),
        name => name.trim_end_matches(['v', 'w']).parse().or_else(|_| name.parse()).ok(),
    }
}

/// What stands before the columns' names, and the names. The non-blocking barrier's have no `#`.
fn header(text: &str) -> Option<(&str, &str)> {
    let parts = text.split_once("# ").or_else(|| text.find("Overall(us)").map(|start| text.split_at(start)));
    parts.filter(|(_, names)| names.contains("(us)") || names.contains("(MB/s)"))
}

impl Reader for Osu {
    fn is_title(&self, text: &str) -> bool {
        text.contains("# OSU ")
    }

    fn feed(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome {
        if let Some(title) = self.is_title(line.text).then(|| TITLE.captures(line.text)).flatten() {
            // One-sided tests have the same names, after a word such as MPI_Put.
            let Some(collective) = collective(&title[2]).filter(|_| !title[1].contains('_')) else {
                builder.skip(&format!("OSU {}", &title[2]), "it is no collective of collscope's");
                return Ok(());
            };
            let library = title[1].to_lowercase();
            let memory = if ["cuda", "rocm", "openacc", "sycl", "ccl"].iter().any(|sign| library.contains(sign)) {
                Memory::Gpu
            } else {
                Memory::Host
            };
            let backend = if title[2].to_lowercase().starts_with("non-blocking") {
                format!("{library}-nonblocking")
            } else {
                library
            };
            let tool = format!("OSU Micro-Benchmarks {}", title.get(3).map_or("", |version| version.as_str()))
                .trim_end()
                .into();
            self.0 = Some(Test {
                tool,
                name: title[2].chars().take(80).collect(),
                collective,
                backend,
                memory,
                dtype: None,
                columns: None,
                entries: Vec::new(),
                has_had_rows: false,
            });
            return Ok(());
        }
        let Some(test) = &mut self.0 else { return Ok(()) };
        if line.text.to_uppercase().contains("DATA VALIDATION ERROR") {
            builder.fail(line.text);
        } else if let Some((_, name)) = line.text.split_once("# Datatype: MPI_") {
            test.add_to(builder)?;
            test.dtype = name.trim().trim_end_matches('.').trim_end_matches("_T").parse().ok();
        } else if let Some((prefix, names)) = header(line.text) {
            test.add_to(builder)?;
            let names = COLUMN
                .find_iter(names)
                .map(|name| name.as_str().split_whitespace().collect::<Vec<_>>().join(" "))
                .collect();
            test.columns = Some(Columns {
                names,
                prefix_words: prefix.split_whitespace().count().saturating_sub(usize::from(!prefix.ends_with(' '))),
            });
        } else if let Some(columns) = &test.columns {
            match columns.row(line) {
                Row::Cells(cells) => match test.entry(columns, &cells) {
                    Some(entry) => test.entries.push(entry),
                    None => builder.unusable_rows += 1,
                },
                Row::Broken => builder.unusable_rows += 1,
                Row::Other => {}
            }
            builder.check_room(test.entries.len())?;
        }
        Ok(())
    }

    fn close(&mut self, builder: &mut ProfileBuilder) -> Outcome {
        let Some(mut test) = self.0.take() else { return Ok(()) };
        test.add_to(builder)?;
        if !test.has_had_rows {
            builder.ended_early(&format!("OSU's {} test ends before its first row", test.collective));
        }
        Ok(())
    }
}

impl Test {
    fn entry(&self, columns: &Columns, cells: &[&str]) -> Option<Entry> {
        let cell = |name: &str| columns.position(name).map(|index| cells[index]);
        let is_barrier = self.collective == Collective::Barrier;
        let bytes = if is_barrier { 0 } else { cell("Size")?.parse().ok()? };
        // Its MB are 10^6 bytes, and the bi-directional rate counts both ways.
        let by_rate = || {
            let ways = if self.name.starts_with("Bi-") { 2.0 } else { 1.0 };
            quantity(cell("Bandwidth")?).filter(|&rate| rate > 0.0).map(|rate| ways * bytes as f64 / rate)
        };
        Some(Entry {
            bytes,
            // A non-blocking test's other columns include the computation that it overlaps.
            micros: ["Pure Comm", "Avg Latency", "Latency"]
                .into_iter()
                .find_map(cell)
                .map_or_else(by_rate, quantity)?,
            dtype: self.dtype.filter(|_| !is_barrier),
            op: self.collective.rules().reduces.then_some(Op::Sum),
            placement: (!is_barrier).then_some(Placement::OutOfPlace),
            is_right: cell("Validation")
                .map(|verdict| verdict == "Pass")
                .or_else(|| cell("Errors").map(|errors| errors == "0")),
            p99_micros: cell("P99 Tail Lat").and_then(quantity),
            ..Entry::default()
        })
    }

    fn add_to(&mut self, builder: &mut ProfileBuilder) -> Outcome {
        let mut entries = std::mem::take(&mut self.entries);
        if entries.is_empty() {
            return Ok(());
        }
        self.has_had_rows = true;
        let is_of_a_pair = self.collective == Collective::SendRecv;
        let ranks = is_of_a_pair.then_some(2).or(builder.hints.ranks).ok_or_else(|| {
            ImportError::Ambiguous("an OSU log does not say how many ranks ran: pass --ranks N".into())
        })?;
        // Reduce-scatter is the one collective whose total OSU prints.
        let before = entries.len();
        if self.collective != Collective::ReduceScatter {
            entries.retain_mut(|entry| {
                total_bytes(entry.bytes, self.collective, ranks).map(|total| entry.bytes = total).is_some()
            });
        }
        builder.unusable_rows += before - entries.len();
        let (tool, backend) = (self.tool.clone(), self.backend.clone());
        builder.add(Table {
            tool,
            collective: self.collective,
            ranks,
            backend,
            memory: self.memory,
            timing: if self.name.contains("Bandwidth") { Timing::Pipelined } else { Timing::Isolated },
            statistic: Statistic::MeanOverRanks,
            remark: format!("{} ({})", if is_of_a_pair { OF_A_PAIR } else { REMARK }, self.name),
            entries,
        })
    }
}
