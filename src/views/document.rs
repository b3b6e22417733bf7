//! What a report for people says, apart from how a format writes it. All strings are plain text.

use super::charts::LineChart;
use super::job_pictures::{RankTimeline, TrafficMatrix};
use super::table::{Grid, Table};
use crate::model::Finding;
use crate::text::counted;

/// A part of a report, in no particular format.
pub enum Block {
    Heading(String),
    Paragraph(String),
    /// Names and values.
    Facts(Vec<(&'static str, String)>),
    List(Vec<String>),
    Table(Grid),
    Finding(Finding),
    /// Formats without pictures leave these out.
    Pictures(Vec<Picture>),
}

/// Something that is drawn.
pub enum Picture {
    Lines(LineChart),
    Timeline(RankTimeline),
    Traffic(TrafficMatrix),
}

impl Block {
    pub fn charts(charts: impl IntoIterator<Item = LineChart>) -> Self {
        Self::Pictures(charts.into_iter().map(Picture::Lines).collect())
    }
}

/// How much of its long tables a report shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// What is printed when the dashboard closes or a watched job ends.
    Summary,
    Usual,
    All,
}

impl Detail {
    pub fn max_rows(self) -> usize {
        match self {
            Self::Summary => 8,
            Self::Usual => 30,
            Self::All => usize::MAX,
        }
    }
}

impl<Row> Table<'_, Row> {
    /// Nothing where there are no rows.
    pub fn block(&self) -> Option<Block> {
        (!self.rows.is_empty()).then(|| Block::Table(self.grid(usize::MAX)))
    }

    /// The first rows, and a line that counts the rest.
    pub fn shortened(&self, detail: Detail, noun: &str) -> Vec<Block> {
        let rest = self.rows.len().saturating_sub(detail.max_rows());
        let table = (!self.rows.is_empty()).then(|| Block::Table(self.grid(detail.max_rows())));
        let more = format!("report --all has the {}.", counted(rest, &format!("other {noun}")));
        table.into_iter().chain((rest > 0).then_some(Block::Paragraph(more))).collect()
    }
}

/// The blocks under a heading, or nothing where there are none.
pub fn section(heading: &str, blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    let is_empty = |block: &Block| match block {
        Block::List(items) => items.is_empty(),
        Block::Pictures(pictures) => pictures.is_empty(),
        _ => false,
    };
    let mut blocks: Vec<Block> = blocks.into_iter().filter(|block| !is_empty(block)).collect();
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading(heading.into()));
    }
    blocks
}
