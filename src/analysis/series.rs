//! One line on a chart, and its headline figures.

use std::sync::Arc;

use super::Metric;
use crate::model::{Backend, Case, CaseId, Check, ControlReading, Origin};
use crate::units::{Bandwidth, Bytes, Nanos};

/// A rate this many times that of the largest sizes does not last.
const BURST: f64 = 1.2;
const PLATEAU_SIZES: usize = 3;

/// The cases of one sweep that differ only in size.
#[derive(Clone)]
pub struct Series {
    /// The backend, and whatever else tells it from the panel's other series.
    pub label: String,
    /// An index into the analysis's sources.
    pub source: usize,
    pub origin: Origin,
    /// The speed of the host in each of the source's launches.
    pub controls: Arc<[Option<ControlReading>]>,
    /// Ascending in size, and never empty.
    pub cases: Vec<(CaseId, Arc<Case>)>,
}

impl Series {
    pub fn first(&self) -> &Case {
        &self.cases[0].1
    }

    pub(super) fn usual_hue(&self) -> usize {
        let backend = &self.first().key.backend;
        match backend.known() {
            Some(Backend::Mpi | Backend::Cpu) => 0,
            Some(Backend::Ring) => 1,
            Some(Backend::Gpu) => 2,
            _ if backend.is_nccl() => 2,
            Some(Backend::MpiNonblocking | Backend::GpuHostSum) => 3,
            Some(Backend::MpiCuda | Backend::MpiRocm) => 4,
            Some(Backend::HostTransfer) => 5,
            _ => 6,
        }
    }

    pub fn largest(&self) -> &Case {
        &self.cases[self.cases.len() - 1].1
    }

    pub fn at(&self, size: Bytes) -> Option<&(CaseId, Arc<Case>)> {
        self.cases.binary_search_by_key(&size, |(_, case)| case.key.bytes).ok().map(|index| &self.cases[index])
    }

    /// Measured, or on the line between the two sizes around it.
    pub fn time_at(&self, size: Bytes) -> Option<Nanos> {
        let (below, above) = (
            self.measured().rfind(|case| case.key.bytes <= size)?,
            self.measured().find(|case| case.key.bytes >= size)?,
        );
        let share = (size.0 - below.key.bytes.0) as f64 / (above.key.bytes.0 - below.key.bytes.0).max(1) as f64;
        Some(Nanos(((1.0 - share) * below.time_ns?.0 as f64 + share * above.time_ns?.0 as f64).round() as u64))
    }

    /// The cases whose times can be trusted.
    pub fn measured(&self) -> impl DoubleEndedIterator<Item = &Case> {
        self.cases
            .iter()
            .map(|(_, case)| case.as_ref())
            .filter(|case| case.time_ns.is_some() && case.check != Check::Failed)
    }

    /// busbw where there is one, else algbw.
    pub fn rate_metric(&self) -> Metric {
        Metric::Busbw.or_available(self.largest())
    }

    fn rates(&self) -> Vec<(Bandwidth, Bytes)> {
        let metric = self.rate_metric();
        self.measured()
            .filter(|_| metric != Metric::Latency)
            .filter_map(|case| Some((Bandwidth(metric.of(case)?), case.key.bytes)))
            .collect()
    }

    /// The highest rate, and the one that the largest sizes keep up if that is clearly lower.
    fn top_and_plateau(&self) -> Option<[(Bandwidth, Bytes); 2]> {
        let rates = self.rates();
        let top = (0..rates.len()).max_by(|&a, &b| rates[a].0.0.total_cmp(&rates[b].0.0))?;
        let mut last: Vec<_> = rates[top + 1..].iter().rev().take(PLATEAU_SIZES).copied().collect();
        last.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
        let plateau = last.get(last.len().saturating_sub(1) / 2).filter(|(rate, _)| BURST * rate.0 < rates[top].0.0);
        Some([rates[top], *plateau.unwrap_or(&rates[top])])
    }

    /// The highest rate that lasts.
    pub fn peak(&self) -> Option<(Bandwidth, Bytes)> {
        self.top_and_plateau().map(|[_, plateau]| plateau)
    }

    /// A higher rate at a smaller size, as when the data fits in a cache or in a rate limiter's allowance.
    pub fn burst(&self) -> Option<(Bandwidth, Bytes)> {
        self.top_and_plateau().filter(|[top, plateau]| top != plateau).map(|[top, _]| top)
    }

    /// The time of the smallest size, and that size. An empty message times a shortcut, so it counts only alone.
    pub fn latency(&self) -> Option<(Nanos, Bytes)> {
        let case = self.measured().find(|case| case.key.bytes.0 > 0).or_else(|| self.measured().next())?;
        Some((case.time_ns?, case.key.bytes))
    }

    /// The smallest size that reaches half the peak.
    pub fn half_peak(&self) -> Option<Bytes> {
        let (half, metric) = (self.peak()?.0.0 / 2.0, self.rate_metric());
        self.measured().find(|case| metric.of(case) >= Some(half)).map(|case| case.key.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::examples::{source, steady};
    use crate::analysis::panels::panels;
    use crate::model::CaseKey;

    #[test]
    fn headline_figures() {
        let cases = [(8, 1000), (1000, 1100), (4000, 2000), (8000, 2500), (16_000, 8000)];
        let found = panels(&[source("a", cases.map(|(bytes, nanos)| steady(CaseKey::example(bytes), nanos)))]);
        let series = &found[0].series[0];
        assert_eq!(
            (series.peak(), series.burst()),
            (Some((Bandwidth(2.0), Bytes(16_000))), Some((Bandwidth(3.2), Bytes(8000))))
        );
        assert_eq!((series.latency(), series.half_peak()), (Some((Nanos(1000), Bytes(8))), Some(Bytes(4000))));
    }
}
