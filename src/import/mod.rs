//! Other tools' logs as profiles: one file per tool, told apart by content and read as a stream.

mod flight_dump;
pub mod flight_recorder;
mod imb;
mod lines;
mod nccl_debug;
mod nccl_tests;
mod osu;
mod pickle;
mod pssg;
mod records;
mod table;
#[cfg(test)]
mod tests;
mod torch_bench;
pub mod traces;

use std::io::{self, BufRead};

pub use lines::{LARGEST_LOG, Lines};
pub use records::is_record;
use table::ProfileBuilder;

use crate::collective::Collective;
use crate::model::{MAX_RANKS, Profile};
use crate::units::Bytes;

const MAX_CASES: usize = 100_000;
/// Keys near the start of a profile, and of the JSON of nccl-tests.
pub const JSON_KEYS: [&str; 2] = ["\"format_version\"", "\"nccl_version\""];

/// What the user knows and a log may not say. What a log does say wins, except that `backend` renames.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub collective: Option<Collective>,
    pub ranks: Option<usize>,
    pub backend: Option<String>,
}

/// Why a log could not be imported.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("line {0} is longer than the limit of {1}")]
    LongLine(u64, Bytes),
    #[error("it is larger than the limit of {LARGEST_LOG}")]
    TooLarge,
    #[error("it has more than the limit of {MAX_RANKS} ranks")]
    TooManyRanks,
    #[error("it has more than the limit of {MAX_CASES} results")]
    TooManyCases,
    /// Something must be passed, and this says what.
    #[error("{0}")]
    Ambiguous(String),
    #[error("it is empty")]
    Blank,
    #[error("it holds no usable result: {0}")]
    Empty(String),
    #[error(
        "it holds no usable result: it is no collscope profile, has no table of a benchmark that collscope knows, and shows no cause of failure"
    )]
    Foreign,
    #[error("this nccl-tests JSON is damaged: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is damaged, or no dump of PyTorch's flight recorder: {0}")]
    Dump(String),
    #[error("this trace {0}")]
    Trace(String),
    #[error("it is a trace in Chrome's format, but has no operator or kernel as torch.profiler writes them")]
    OtherTrace,
}

type Outcome = Result<(), ImportError>;

/// A line of a log, without colour codes and without the prefixes of known launchers.
#[derive(Clone, Copy)]
struct Line<'a> {
    text: &'a str,
    /// A last line without a newline may have been cut in the middle of a number.
    is_whole: bool,
}

/// Reads one tool's output. One log may hold several tools' runs, so every reader is given every line.
trait Reader {
    /// Whether this line begins a run of its tool.
    fn is_title(&self, _text: &str) -> bool {
        false
    }

    /// Whether one of its runs can have several title lines. It is then not closed at each of them.
    fn reads_past_its_titles(&self) -> bool {
        false
    }

    fn feed(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome;

    /// Ends the table that it is reading, if any, and gives it to the builder.
    fn close(&mut self, builder: &mut ProfileBuilder) -> Outcome;
}

#[derive(Clone, Default)]
struct Readers {
    nccl_tests: nccl_tests::NcclTests,
    records: records::Records,
    osu: osu::Osu,
    imb: imb::Imb,
    torch_bench: torch_bench::TorchBench,
    pssg: pssg::Pssg,
}

impl Readers {
    fn all(&mut self) -> [&mut dyn Reader; 6] {
        let Self { nccl_tests, records, osu, imb, torch_bench, pssg } = self;
        [nccl_tests, records, osu, imb, torch_bench, pssg]
    }
}

/// Reads one or more logs into a profile.
#[derive(Clone)]
pub struct Importer {
    builder: ProfileBuilder,
    readers: Readers,
    lines_read: u64,
}

impl Importer {
    pub fn new(hints: Hints) -> Self {
        Self { builder: ProfileBuilder::new(hints), readers: Readers::default(), lines_read: 0 }
    }

    pub fn read_log(&mut self, text: impl BufRead) -> Outcome {
        let mut lines = Lines::new(text);
        while let Some(line) = lines.next()? {
            self.feed(&line)?;
        }
        self.close_tables()
    }

    pub fn read_json(&mut self, json: &[u8]) -> Outcome {
        nccl_tests::read_json(json, &mut self.builder)
    }

    /// Takes one line, with its newline if it had one.
    pub fn feed(&mut self, raw: &str) -> Outcome {
        let is_whole = raw.ends_with(['\n', '\r']);
        self.lines_read += 1;
        // Carriage returns end lines too: old Macs' files, and progress bars that redraw.
        for piece in raw.split('\r') {
            let plain = lines::without_colours_and_tags(piece);
            let cleaned = lines::without_prefixes(&plain);
            let text = nccl_debug::take(cleaned, &mut self.builder, self.readers.nccl_tests.hosts());
            if cleaned.contains("CCL WARN") {
                // A prefix may name the rank. Neither it nor the start of a row may stick to the host's name.
                let prefix = &plain[..plain.len() - cleaned.len()];
                self.builder.causes.read(self.lines_read, &format!("{prefix} {}", &cleaned[text.len()..]));
            } else {
                self.builder
                    .causes
                    .read(self.lines_read, nccl_debug::without_stuck_row(&plain, self.readers.nccl_tests.hosts()));
            }
            if text.trim().is_empty() {
                continue;
            }
            self.builder.has_json |= JSON_KEYS.iter().any(|key| text.contains(key));
            let mut readers = self.readers.all();
            // A table ends where another begins, so that no row is ever read under the wrong header.
            if let Some(starting) = readers.iter().rposition(|reader| reader.is_title(text)) {
                for (index, reader) in readers.iter_mut().enumerate() {
                    if index != starting || !reader.reads_past_its_titles() {
                        reader.close(&mut self.builder)?;
                    }
                }
            }
            for reader in readers {
                reader.feed(Line { text, is_whole }, &mut self.builder)?;
            }
        }
        Ok(())
    }

    fn close_tables(&mut self) -> Outcome {
        self.readers.all().into_iter().try_for_each(|reader| reader.close(&mut self.builder))
    }

    pub fn finish(mut self) -> Result<Profile, ImportError> {
        let (traces, backend) = (self.take_traces()?, self.builder.hints.backend.clone());
        let of_job =
            traces::profiles(traces.into_iter().map(|trace| (String::new(), trace)).collect(), backend.as_deref())
                .pop();
        of_job.map_or_else(|| self.builder.into_profile(), Ok)
    }

    /// The ranks of NCCL Inspector's records, unless the log is a benchmark's or a failed run's.
    pub fn take_traces(&mut self) -> Result<Vec<traces::RankTrace>, ImportError> {
        self.close_tables()?;
        let is_all = self.builder.profile.cases.is_empty() && self.builder.causes.ending(false).is_none();
        Ok(if is_all { std::mem::take(&mut self.builder.traces) } else { Vec::new() })
    }

    /// What has arrived so far, of a log that is still being written.
    pub fn so_far(&self) -> Result<Profile, ImportError> {
        let mut profile = self.clone().finish()?;
        profile.findings.retain(|finding| finding.kind != crate::model::Kind::Incomplete);
        (profile.ending, profile.activity) = (None, crate::model::Activity::Sweeping);
        Ok(profile)
    }
}
