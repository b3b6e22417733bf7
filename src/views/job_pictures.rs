//! A watched job as pictures: ranks against time, and the traffic between ranks.

use crate::model::{Job, Watched, Window};
use crate::palette::SERIES;
use crate::units::{Bytes, Rank};

/// What a timeline's three shares are called, and their colours. The last two are as in the chart of shares.
pub const ACTIVITIES: [(&str, [u8; 3]); 3] = [("compute", SERIES[2]), ("waiting", SERIES[1]), ("transfer", SERIES[0])];

/// Ranks down, in host order, and time across.
pub struct RankTimeline {
    pub window: Window,
    /// Where ranks outnumber the rows, each row is the busiest of this many, since that is the one that others wait for.
    pub ranks_a_row: usize,
    pub rows: Vec<TimelineRow>,
    /// Without this, transfer has all time in calls.
    pub is_waiting_known: bool,
}

/// One rank over time.
pub struct TimelineRow {
    pub rank: Rank,
    pub label: String,
    /// For each column: its shares of `ACTIVITIES`, or `None` before its start.
    pub shares: Vec<Option<[f64; 3]>>,
}

/// Senders down and receivers across, in host order.
pub struct TrafficMatrix {
    /// Of the first rank of each row.
    pub labels: Vec<String>,
    /// Row after row: the largest total of any pair there, or 0.
    pub totals: Vec<u64>,
    pub counts_messages: bool,
    /// The least and the most of the totals above 0.
    pub range: (u64, u64),
}

pub fn timeline(watched: &Watched, job: &Job, columns: usize, max_rows: usize) -> Option<RankTimeline> {
    let (window, order) = (watched.extent(), job.ranks_in_host_order());
    let heard: Vec<_> =
        order.into_iter().filter_map(|number| Some((number, watched.ranks.get(number)?.as_ref()?))).collect();
    let ranks_a_row = heard.len().div_ceil(max_rows.max(1)).max(1);
    let row = |bin: &[(Rank, &crate::model::WatchedRank)]| {
        let work = |rank: &crate::model::WatchedRank| rank.outside_calls() * rank.span_ns.0 as f64;
        let &(number, rank) = bin.iter().max_by(|a, b| work(a.1).total_cmp(&work(b.1)))?;
        let shares = |column| {
            let times = rank.split_in(window.part(column, columns), watched.step_ns).map(|time| time.0 as f64);
            let whole: f64 = times.iter().sum();
            (whole > 0.0).then(|| times.map(|time| time / whole))
        };
        Some(TimelineRow { rank: number, label: job.rank_label(number), shares: (0..columns).map(shares).collect() })
    };
    let rows: Vec<TimelineRow> = heard.chunks(ranks_a_row).filter_map(row).collect();
    let is_waiting_known = heard.iter().all(|(_, rank)| rank.waiting_ns.is_some());
    (!rows.is_empty() && window.length().0 > 0).then_some(RankTimeline { window, ranks_a_row, rows, is_waiting_known })
}

impl RankTimeline {
    /// The activities that it shows, with their indices.
    pub fn legend(&self) -> Vec<(usize, &'static str)> {
        if self.is_waiting_known {
            ACTIVITIES.map(|(name, _)| name).into_iter().enumerate().collect()
        } else {
            vec![(0, "outside calls"), (2, "in calls")]
        }
    }
}

pub fn traffic(watched: &Watched, job: &Job, max_side: usize, counts_messages: bool) -> Option<TrafficMatrix> {
    let order = job.ranks_in_host_order();
    let ranks_a_row = order.len().div_ceil(max_side.max(1)).max(1);
    let (side, mut place) = (order.len().div_ceil(ranks_a_row), vec![0; order.len()]);
    order.iter().enumerate().for_each(|(index, &rank)| place[rank] = index / ranks_a_row);
    let mut totals = vec![0; side * side];
    for pair in &watched.traffic {
        let total = &mut totals[place.get(pair.from_rank)? * side + place.get(pair.to_rank)?];
        *total = if counts_messages { pair.messages } else { pair.bytes.0 }.max(*total);
    }
    let range = (totals.iter().copied().filter(|&total| total > 0).min()?, totals.iter().copied().max()?);
    Some(TrafficMatrix {
        labels: order.iter().step_by(ranks_a_row).map(|&rank| job.rank_label(rank)).collect(),
        totals,
        counts_messages,
        range,
    })
}

impl TrafficMatrix {
    /// The total at the scale's low end. The scale is logarithmic, and covers at least a factor of ten.
    pub fn lowest(&self) -> u64 {
        self.range.0.min(self.range.1 / 10).max(1)
    }

    /// From 0 to 1. `None` where nothing was sent.
    pub fn level(&self, row: usize, column: usize) -> Option<f64> {
        let total = Some(self.totals[row * self.labels.len() + column]).filter(|&total| total > 0)?;
        let steps = |total: u64| (total as f64 / self.lowest() as f64).ln();
        Some(if self.range.1 > self.lowest() { steps(total) / steps(self.range.1) } else { 1.0 })
    }

    pub fn words(&self, total: u64) -> String {
        if self.counts_messages { total.to_string() } else { Bytes(total).to_string() }
    }
}
