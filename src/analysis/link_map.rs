//! A link matrix laid out for drawing, with each link compared with its class.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::model::{Job, Launch, Link, LinkClass, LinkMatrix};
use crate::stats::median;
use crate::units::{Bandwidth, Nanos};

/// A rate, and how it stands among links of its class.
#[derive(Clone, Copy)]
pub struct Speed {
    pub rate: Bandwidth,
    /// Its time over its class's norm.
    pub slowness: f64,
}

/// One link, at its place in the drawn matrix.
pub struct Cell {
    pub row: usize,
    pub column: usize,
    pub link: Link,
    pub class: LinkClass,
    pub speed: Speed,
}

impl Cell {
    /// For a heat map: 0 at its class's norm and 1 at four times as slow. The range is fixed, so that noise stays calm.
    pub fn level(&self) -> f64 {
        (self.speed.slowness - 1.0) / 3.0
    }
}

/// The typical and the slowest link of one class.
pub struct ClassSummary {
    pub class: LinkClass,
    pub links: usize,
    pub latency: Nanos,
    pub median: Bandwidth,
    pub slowest: Link,
}

/// A link matrix, ready to draw.
pub struct LinkMap {
    pub matrix: Arc<LinkMatrix>,
    /// Slowest for its class first.
    pub cells: Vec<Cell>,
    pub classes: Vec<ClassSummary>,
    /// By host: the medians of its links to other hosts, and from them.
    pub sending: BTreeMap<usize, Speed>,
    pub receiving: BTreeMap<usize, Speed>,
    /// By GPU: the median of its links to the others of its host.
    pub gpus: BTreeMap<usize, Speed>,
}

impl LinkMap {
    pub fn all_of(launch: &Launch) -> Vec<Self> {
        launch.planned_links().map(|matrix| Self::of(&launch.job, matrix)).collect()
    }

    fn of(job: &Job, matrix: &Arc<LinkMatrix>) -> Self {
        let position: HashMap<usize, usize> = matrix.endpoints.iter().copied().zip(0..).collect();
        let (mut cells, mut classes) = (Vec::new(), Vec::new());
        for class in matrix.classes(job) {
            let norm = class.norm().time_ns;
            cells.extend(class.links.iter().filter_map(|&&link| {
                let speed = Speed { rate: matrix.bandwidth(link.time()), slowness: link.time().ratio_to(norm) };
                Some(Cell {
                    row: *position.get(&link.from)?,
                    column: *position.get(&link.to)?,
                    link,
                    class: class.class,
                    speed,
                })
            }));
            let middle =
                |time: fn(&Link) -> Nanos| median(class.links.iter().map(|link| time(link))).unwrap_or_default();
            classes.extend(class.links.iter().max_by_key(|link| link.time()).map(|&&slowest| ClassSummary {
                class: class.class,
                links: class.links.len(),
                latency: middle(|link| link.latency_ns),
                median: matrix.bandwidth(middle(Link::time)),
                slowest,
            }));
        }
        cells.sort_unstable_by(|a, b| b.speed.slowness.total_cmp(&a.speed.slowness));
        let needs_network = job.needs_network(matrix.message_memory());
        let way_out = if needs_network { LinkClass::AcrossHosts } else { LinkClass::WithinNvLinkDomain };
        let host = |cell: &Cell, rank: usize| (cell.class == way_out).then(|| job.ranks[rank].host);
        Self {
            sending: medians(&cells, |cell| host(cell, cell.link.from)),
            receiving: medians(&cells, |cell| host(cell, cell.link.to)),
            gpus: medians(&cells, |cell| {
                job.ranks.get(cell.link.from)?.gpu.filter(|_| matches!(cell.class, LinkClass::BetweenGpus(_)))
            }),
            matrix: matrix.clone(),
            cells,
            classes,
        }
    }
}

fn medians(cells: &[Cell], key: impl Fn(&Cell) -> Option<usize>) -> BTreeMap<usize, Speed> {
    let mut groups: BTreeMap<usize, Vec<Speed>> = BTreeMap::new();
    for cell in cells {
        if let Some(key) = key(cell) {
            groups.entry(key).or_default().push(cell.speed);
        }
    }
    // Cells come slowest first. Of two the better is taken, so that a bad peer does not tar a healthy host.
    groups.into_iter().map(|(key, speeds)| (key, speeds[speeds.len() / 2])).collect()
}
