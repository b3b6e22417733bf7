//! All ranks' stacks, merged.

use super::document::{Block, Detail, section};
use crate::analysis::Analysis;
use crate::model::{Job, StackGroup};
use crate::text::counted;

/// `rank 12 on n2 sleeps in read, at load (loader.py:88).`
pub fn sentence(group: &StackGroup, job: &Job) -> String {
    let (who, is_plural) = (job.locate(&group.ranks), group.ranks.len() > 1);
    let who = if group.ranks.len() > 2 { format!("{} ({who})", counted(group.ranks.len(), "rank")) } else { who };
    format!("{who} {}.", group.stack.words(is_plural))
}

pub fn groups(groups: &[StackGroup], job: &Job, detail: Detail) -> Vec<Block> {
    let shown = groups.iter().take(detail.max_rows());
    let block = |group: &StackGroup| [Block::Paragraph(sentence(group, job)), Block::List(group.stack.frames.clone())];
    let rest = groups.len().saturating_sub(detail.max_rows());
    let more = Block::Paragraph(format!("report --all has the {}.", counted(rest, "other stack")));
    shown.flat_map(block).chain((rest > 0).then_some(more)).collect()
}

/// A job that has run to its end has none.
pub fn blocks(analysis: &Analysis, detail: Detail) -> Vec<Block> {
    let launch = analysis.launch();
    let heading = if analysis.subject().ending.is_none() { "Stacks" } else { "Stacks, as last seen before the end" };
    section(heading, groups(&launch.stacks, &launch.job, detail))
}
