//! The Intel MPI Benchmarks.

use std::sync::LazyLock;

use regex::Regex;

use super::lines::{Columns, Row, quantity};
use super::table::{Entry, ProfileBuilder, Table, total_bytes};
use super::{ImportError, Line, Outcome, Reader};
use crate::collective::{Collective, DataType, Op};
use crate::model::{Memory, Placement, Statistic, Timing};

const REMARK: &str = "IMB's time is the mean over ranks of each rank's mean";

const WRONG_DATA: [&str; 4] = ["Got invalid buffer", ",sample #", "BENCHMARKS FAILED", "BENCHMARK FAILED"];

static VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"Intel ?\(R\) MPI Benchmark(?:s| Suite) V?((\d+)[^,]*)").expect("valid"));
static PROCESSES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"#processes = (\d+)|(\d+) groups of\s+(\d+) processes").expect("valid"));

/// The state of reading an Intel MPI Benchmarks log.
#[derive(Clone, Default)]
pub struct Imb {
    version: Option<String>,
    /// Up to 2019.0, `Reduce_scatter` and `Ireduce_scatter` printed the total; since then one rank's block.
    prints_scattered_total: Option<bool>,
    reduction_type: Option<DataType>,
    benchmark: Option<Benchmark>,
}

#[derive(Clone)]
struct Benchmark {
    name: String,
    collective: Collective,
    is_nonblocking: bool,
    ranks: Option<usize>,
    groups: Option<usize>,
    columns: Option<Columns>,
    entries: Vec<Entry>,
    /// Whether a rank has reported wrong data since the last row. The row's own count is only rank 0's.
    has_defect: bool,
}

/// The collective, and whether this is its non-blocking form.
fn collective(name: &str) -> Option<(Collective, bool)> {
    let name = name.trim_start_matches("Multi-").trim_end_matches("_pure").trim_end_matches("_block");
    if name.starts_with("PingPong") || name.starts_with("PingPing") {
        return Some((Collective::SendRecv, false));
    }
    let blocking = |name: &str| name.trim_end_matches('v').parse().or_else(|_| name.parse()).ok();
    blocking(name).map(|found| (found, false)).or_else(|| blocking(name.strip_prefix('I')?).map(|found| (found, true)))
}

impl Reader for Imb {
    fn is_title(&self, text: &str) -> bool {
        text.contains("# Benchmarking ")
    }

    fn feed(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome {
        let text = line.text;
        if let Some(found) = text.contains("MPI Benchmark").then(|| VERSION.captures(text)).flatten() {
            self.close(builder)?;
            let (version, year) = (found[1].trim(), found[2].parse().unwrap_or(0));
            self.prints_scattered_total = Some(year < 2019 || ["2019", "2019.0"].contains(&version));
            self.version = Some(version.chars().take(40).collect());
        } else if let Some((_, name)) = text.split_once("MPI_Datatype for reductions") {
            self.reduction_type =
                name.trim_matches(|c: char| c == ':' || c.is_whitespace()).trim_start_matches("MPI_").parse().ok();
        } else if let Some((_, name)) = text.split_once("# Benchmarking ") {
            let name = name.trim().to_owned();
            self.benchmark = collective(&name).map(|(collective, is_nonblocking)| Benchmark {
                name: name.clone(),
                collective,
                is_nonblocking,
                ranks: None,
                groups: None,
                columns: None,
                entries: Vec::new(),
                has_defect: false,
            });
            if self.benchmark.is_none() {
                builder.skip(&format!("IMB {name}"), "it is no collective of collscope's");
            }
        } else if WRONG_DATA.iter().any(|sign| text.contains(sign)) {
            builder.fail(text.trim());
            if let Some(benchmark) = &mut self.benchmark {
                benchmark.has_defect = true;
            }
        } else if text.contains("entering MPI_Finalize") {
            self.close(builder)?;
        } else if let Some(benchmark) = &mut self.benchmark {
            benchmark.feed(line, self.reduction_type, builder)?;
        }
        Ok(())
    }

    fn close(&mut self, builder: &mut ProfileBuilder) -> Outcome {
        let Some(Benchmark { name, collective, is_nonblocking, ranks, groups, mut entries, .. }) =
            self.benchmark.take()
        else {
            return Ok(());
        };
        if entries.is_empty() {
            builder.ended_early(&format!("IMB's {name} table has no usable row"));
            return Ok(());
        }
        let ambiguous = |reason: &str| ImportError::Ambiguous(format!("IMB's {name} table {reason}"));
        let ranks = ranks
            .filter(|&ranks| ranks > 0)
            .or(builder.hints.ranks)
            .ok_or_else(|| ambiguous("lacks its '#processes' line: pass --ranks N"))?;
        let prints_total = match self.prints_scattered_total {
            _ if collective != Collective::ReduceScatter || name.contains("_block") => false,
            // Later releases still build a suite that calls itself 2018, and in it only the blocking form kept the total.
            _ if is_nonblocking && self.version.as_deref() == Some("2018") => {
                builder.skip(&format!("IMB {name}"), "two builds call themselves 2018, and they mean different sizes");
                return Ok(());
            }
            Some(prints_total) => prints_total,
            None => {
                return Err(ambiguous(
                    "means different sizes in different versions: keep the log's first lines, which name the version",
                ));
            }
        };
        let before = entries.len();
        entries.retain_mut(|entry| {
            prints_total || total_bytes(entry.bytes, collective, ranks).map(|total| entry.bytes = total).is_some()
        });
        builder.unusable_rows += before - entries.len();
        builder.add(Table {
            tool: format!("Intel MPI Benchmarks {}", self.version.as_deref().unwrap_or_default()).trim_end().into(),
            collective,
            ranks,
            backend: if is_nonblocking { "mpi-nonblocking" } else { "mpi" }.into(),
            memory: Memory::Host,
            timing: Timing::Isolated,
            statistic: Statistic::MeanOverRanks,
            remark: format!(
                "{REMARK} ({name}{})",
                groups.map(|groups| format!(", {groups} groups at once")).unwrap_or_default()
            ),
            entries,
        })
    }
}

impl Benchmark {
    fn feed(&mut self, line: Line, reduction_type: Option<DataType>, builder: &mut ProfileBuilder) -> Outcome {
        let text = line.text;
        if let Some(found) = text.contains("processes").then(|| PROCESSES.captures(text)).flatten() {
            let number = |group| found.get(group).map(|digits| digits.as_str().parse().unwrap_or(usize::MAX));
            (self.ranks, self.groups) = (number(1).or(number(3)), number(2));
        } else if text.contains("#repetitions") {
            let words: Vec<&str> = text.split_whitespace().collect();
            let prefix_words = words.iter().position(|word| word.starts_with('#') || *word == "Group").unwrap_or(0);
            self.columns =
                Some(Columns { names: words[prefix_words..].iter().map(|&word| word.into()).collect(), prefix_words });
        } else if let Some(columns) = self.columns.as_ref().filter(|_| !text.contains('#')) {
            match columns.row(line) {
                Row::Cells(cells) => match self.entry(columns, &cells, reduction_type) {
                    Some(entry) if std::mem::take(&mut self.has_defect) => {
                        self.entries.push(Entry { is_right: Some(false), ..entry })
                    }
                    Some(entry) => self.entries.push(entry),
                    None => builder.unusable_rows += 1,
                },
                // The report of a defect has lines of numbers too.
                Row::Broken if !self.has_defect => builder.unusable_rows += 1,
                Row::Broken | Row::Other => {}
            }
        }
        builder.check_room(self.entries.len())
    }

    fn entry(&self, columns: &Columns, cells: &[&str], reduction_type: Option<DataType>) -> Option<Entry> {
        let cell = |name: &str| columns.position(name).map(|index| cells[index]);
        let (is_barrier, reduces) = (self.collective == Collective::Barrier, self.collective.rules().reduces);
        Some(Entry {
            bytes: if is_barrier { 0 } else { cell("#bytes")?.parse().ok()? },
            micros: quantity(["t_avg", "t_pure", "t["].into_iter().find_map(cell)?)?,
            dtype: reduction_type.filter(|_| reduces),
            op: reduces.then_some(Op::Sum),
            placement: (!is_barrier).then_some(Placement::OutOfPlace),
            is_right: cell("defects").and_then(quantity).map(|defects| defects == 0.0),
            ..Entry::default()
        })
    }
}
