//! Jobs against each other: where the difference went, and how they scale.

use super::document::{Block, section};
use super::table::{Cell, Table, Tone, times};
use crate::analysis::{JobComparison, JobComparisons, SiteChange};
use crate::model::Severity;
use crate::units::Nanos;

/// The JSON report has more.
const MAX_SITES: usize = 8;

fn time(seconds: f64) -> Nanos {
    Nanos((seconds.abs() * 1e9).round() as u64)
}

fn table(noun: &str, [base, candidate]: [&str; 2], rows: &[SiteChange]) -> Option<Block> {
    let change = |row: &&SiteChange| match row.candidate_s - row.base_s {
        more if more > 0.0 => Cell::toned(format!("+{}", time(more)), Tone::Trouble(Severity::Warning)),
        less => Cell::toned(format!("-{}", time(less)), Tone::Good),
    };
    Table::of(rows.iter().take(MAX_SITES))
        .words(noun, |row| row.site.clone())
        .numbers(base, |row| time(row.base_s))
        .numbers(candidate, |row| time(row.candidate_s))
        .numbers("change", change)
        .block()
}

pub fn blocks(compared: &JobComparisons) -> Vec<Block> {
    let of_pair = |job: &JobComparison| {
        let (of, sides) = (
            if compared.pairs.len() > 1 { format!(", for {}", job.candidate) } else { String::new() },
            ["base", "candidate"],
        );
        let mut blocks =
            section(&format!("Where the difference went{of}"), table("the mean rank's", sides, &job.parts));
        blocks.extend(section(
            &format!("Sites that gained or lost most{of}"),
            table("site", sides, &job.sites).filter(|_| compared.scaling.is_empty()),
        ));
        blocks
    };
    let scaling = Table::of(&compared.scaling)
        .words("job", |scale| scale.name.clone())
        .numbers("ranks", |scale| scale.ranks)
        .numbers("run time", |scale| time(scale.run_time_s))
        .numbers("speed-up", |scale| times(scale.speed_up))
        .numbers("efficiency", |scale| Cell::percent(scale.efficiency));
    let mut blocks: Vec<Block> = compared.pairs.iter().flat_map(of_pair).collect();
    blocks.extend(section("Scaling, if the problem is the same", scaling.block()));
    blocks.extend(section(
        "Sites that stop scaling, on the most ranks",
        table("site", ["had it scaled", "it takes"], &compared.unscaled_sites),
    ));
    blocks
}
