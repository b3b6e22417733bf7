//! nccl-tests and rccl-tests, in every text layout since 2017 and in JSON.

mod devices;
mod identify;
mod json;
mod rows;
mod run;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

pub use json::read as read_json;

use super::table::ProfileBuilder;
use super::{ImportError, Line, MAX_RANKS, Outcome, Reader};
use crate::model::{Timing, without_secrets};
use devices::Device;
use rows::{Header, Partial};
use run::Run;

const STARTING: &str = "# Collective test starting:";

static DEVICE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"#\s+Rank\s+(\d+)(?:\s+Group\s+(\d+))?(?:\s+Pid\s+(\d+))?\s+(?:on\s+(\S+)|uses)\s+device\s+\d+\s+\[([^\]]*)\]\s*(.*)").expect("valid")
});
static PROGRAM: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)[a-z_]+_perf").expect("valid"));

/// The state of reading an nccl-tests log.
#[derive(Clone, Default)]
pub struct NcclTests {
    run: Option<Run>,
    header: Option<Header>,
    partial: Option<Partial>,
    /// Said before the banner of the run that they belong to.
    next: Run,
    /// Where the columns' title names only one half.
    is_in_place_only: bool,
    hosts: BTreeSet<String>,
}

impl Reader for NcclTests {
    fn is_title(&self, text: &str) -> bool {
        (text.contains("nThread ") && text.contains("nGpus "))
            || (text.contains("nThreads: ") && text.contains("nGpus: "))
    }

    fn reads_past_its_titles(&self) -> bool {
        true
    }

    fn feed(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome {
        let text = line.text;
        self.note_preamble(text, builder);
        if self.is_title(text) {
            return self.begin(text, builder);
        }
        if let Some(found) = text.contains("Rank").then(|| DEVICE.captures(text)).flatten() {
            let number = |group| {
                found
                    .get(group)
                    .map_or(Some(0), |digits| digits.as_str().parse().ok())
                    .filter(|&number| number < MAX_RANKS)
            };
            let (rank, group) = number(1).zip(number(2)).ok_or(ImportError::TooManyRanks)?;
            let mut device =
                Device::new(rank, group, found.get(4).map_or("unknown", |host| host.as_str()), &found[5], &found[6]);
            device.pid = found.get(3).and_then(|pid| pid.as_str().parse().ok());
            return self.add_device(device, builder);
        }
        if let Some(header) = text.contains("busbw").then(|| Header::parse(text, self.is_in_place_only)).flatten() {
            self.flush_partial(builder);
            if self.run.as_ref().is_some_and(|run| run.has_table && !run.may_be_interleaved()) {
                self.close(builder)?;
            }
            self.run.get_or_insert_with(|| std::mem::take(&mut self.next)).see_header(&header);
            self.header = Some(header);
        } else if text.contains("in-place") || text.contains("out-of-place") {
            self.is_in_place_only = !text.contains("out-of-place");
        } else if let Some(run) = &mut self.run {
            if let Some((_, verdict)) = text.split_once("Out of bounds values") {
                run.footers += 1;
                run.is_right = Some(verdict.contains("OK") && run.is_right != Some(false));
                self.flush_partial(builder);
            } else if text.contains("Test ") && text.contains(" failure") || text.contains("Test timeout") {
                let words = without_secrets(super::nccl_debug::without_stuck_row(text, &self.hosts).trim());
                builder.profile.log_line(&words);
                run.failure.get_or_insert(words);
            } else if text.contains("Blocking Enabled") {
                run.timing = Some(Timing::Isolated);
            } else {
                self.read_row(line, builder)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, builder: &mut ProfileBuilder) -> Outcome {
        self.flush_partial(builder);
        self.header = None;
        self.run.take().map_or(Ok(()), |run| run.add_to(builder))
    }
}

impl NcclTests {
    /// The hosts that the log has named, as NCCL's debug lines write them.
    pub fn hosts(&self) -> &BTreeSet<String> {
        &self.hosts
    }

    /// What lines outside a run say about the next one. Any of it may be a prefix, so the line is read on.
    fn note_preamble(&mut self, text: &str, builder: &mut ProfileBuilder) {
        if text.contains("_perf") && !text.contains("# Collective test") {
            if let Some(program) = PROGRAM.find(text)
                && text[program.end()..].contains(" -")
            {
                self.next.see_arguments(&text[program.end()..]);
            }
            for program in PROGRAM.find_iter(text).map(|program| program.as_str()) {
                self.next.mentioned.extend(identify::by_program(program));
                if identify::LOOK_ALIKES.contains(&program) {
                    self.next.look_alike = Some(program.into());
                }
            }
        }
        if let Some((_, program)) = text.split_once(STARTING) {
            self.next.program = Some(program.trim().chars().take(80).collect());
        } else if let Some((_, origin)) = text.split_once("# collscope ") {
            self.next.read_origin(origin);
        } else if text.contains("rccl-tests") && !text.contains("nccl-tests version") || text.contains("RCCL version") {
            self.run.as_mut().filter(|run| run.footers == 0 && run.rows.is_empty()).unwrap_or(&mut self.next).is_rccl =
                true;
        } else if let Some((_, rest)) = text.split_once("nccl-library=") {
            // The banner counts for more than what people have written around it.
            self.next.is_rccl = false;
            builder.software.nccl =
                rest.split_whitespace().next().and_then(|code| code.parse().ok()).map(crate::model::nccl_version);
        }
    }

    /// Processes that each think they are alone print their banners over one another.
    fn begin(&mut self, banner: &str, builder: &mut ProfileBuilder) -> Outcome {
        let next = std::mem::take(&mut self.next);
        if !self
            .run
            .as_ref()
            .is_some_and(|run| run.may_be_interleaved() && (next.program.is_none() || next.program == run.program))
        {
            self.close(builder)?;
            self.run = Some(next);
        }
        if let Some(run) = &mut self.run {
            run.see_banner(banner);
        }
        Ok(())
    }

    fn add_device(&mut self, device: Device, builder: &mut ProfileBuilder) -> Outcome {
        // A second process shows that the banner before it began a run of its own after all.
        let begins_a_run = |run: &&mut Run| {
            device.rank > 0
                && (run.has_table || run.banners > 1)
                && (run.footers >= run.banners.max(1)
                    || !run.devices.last().is_some_and(|last| last.is_in_process_of(&device)))
        };
        if let Some(later) = self.run.as_mut().filter(begins_a_run).map(Run::split_off_last) {
            self.close(builder)?;
            self.run = Some(later);
        }
        if self.hosts.len() < MAX_RANKS {
            self.hosts.insert(device.host.split('.').next().unwrap_or_default().into());
        }
        let run = self.run.get_or_insert_with(|| std::mem::take(&mut self.next));
        run.is_rccl |= device.is_amd();
        run.devices.push(device);
        if run.devices.len() > MAX_RANKS { Err(ImportError::TooManyRanks) } else { Ok(()) }
    }

    /// A row is printed in three pieces, and anything may come between them.
    fn read_row(&mut self, line: Line, builder: &mut ProfileBuilder) -> Outcome {
        let Some(header) = self.header.clone() else { return Ok(()) };
        if let Some(started) = Partial::start(&header, line.text) {
            self.flush_partial(builder);
            self.partial = Some(started);
        } else if let Some(partial) = &mut self.partial {
            partial.resume(&header, line.text);
        }
        if self.partial.as_ref().is_some_and(Partial::is_complete) {
            self.flush_partial(builder);
        }
        builder.check_room(self.run.as_ref().map_or(0, |run| 2 * run.rows.len()))
    }

    fn flush_partial(&mut self, builder: &mut ProfileBuilder) {
        if let Some((partial, run)) = self.partial.take().zip(self.run.as_mut()) {
            match partial.into_row() {
                Some(row) => run.rows.push(row),
                None => builder.unusable_rows += 1,
            }
        }
    }
}
