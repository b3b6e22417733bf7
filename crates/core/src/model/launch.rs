//! One start of the job. Each has its own hosts, so its evidence is kept with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Case, Communicator, Job, LinkMatrix, Phase, PortDirection, PortStatus, Ports, RankTimes, Split, Telemetry,
    Transport, Watched,
};
use crate::collective::dot;
use crate::stats::{Thinned, median};
use crate::units::{Bandwidth, Bytes, Nanos, Rank};

const MAX_TRANSPORTS: usize = 200_000;
const CLOCK_ERRORS_KEPT: usize = 64;
/// For each backend: of large matrices, and of small ones.
const SPOT_CHECKS_KEPT: (usize, usize) = (4, 32);

/// Where one launch ran, how it ended, and what was read from its hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    /// The variant whose job it was, in a run that has them.
    pub variant: Option<String>,
    /// The file that it came from, in a profile that joins several.
    pub file: Option<String>,
    /// Empty where it was not recorded.
    pub job: Arc<Job>,
    pub communicators: Arc<Vec<Communicator>>,
    /// Where it begins on the run's timeline.
    pub start_ns: Nanos,
    pub ending: Option<Ending>,
    /// The bound on the error of the clocks behind `late_ns`, as the median over their synchronisations.
    pub clock_error_ns: Option<Nanos>,
    /// What the user's own program did, in a launch that was watched.
    pub watched: Option<Arc<Watched>>,
    /// Where the ranks are, or were last seen in a job that did not run to its end. The odd ranks come first.
    #[serde(default)]
    pub stacks: Arc<Vec<super::StackGroup>>,
    pub links: Vec<Arc<LinkMatrix>>,
    pub transports: Arc<BTreeSet<Transport>>,
    pub telemetry: Arc<Telemetry>,
    #[serde(default)]
    pub control: Arc<Thinned<ControlReading>>,
    #[serde(skip)]
    pub clock_errors: Thinned<Nanos>,
}

/// The speed of rank 0's host at one moment, measured without the library under test.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlReading {
    /// A cache line's round trip between rank 0 and the next rank on its host, if there is one.
    pub handoff_ns: Option<Nanos>,
    /// A copy of 256 KiB.
    pub copy_ns: Nanos,
}

/// How a run, or one launch of it, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Completed,
    /// The user left before the sweep was over.
    Quit,
    /// Results were lost on the way, or a later launch or sweep could not run. A finding says which.
    Incomplete,
    WrongResults,
    RankDied,
    Hang,
    Signal(i32),
}

/// A case's per-rank times in one launch, with what is needed to say whose they are.
#[derive(Clone, Copy)]
pub struct CaseInLaunch<'a> {
    pub case: &'a Case,
    pub launch: &'a Launch,
    pub times: &'a RankTimes,
    /// The job's rank for each index of the arrays in `times`.
    pub members: &'a [Rank],
}

impl ControlReading {
    pub const COPY_BYTES: Bytes = Bytes(256 << 10);
}

impl Ending {
    /// For choosing the worst of several.
    pub fn badness(self) -> u8 {
        match self {
            Self::Completed => 0,
            Self::Quit => 1,
            Self::Signal(_) => 2,
            Self::Incomplete => 3,
            Self::RankDied | Self::Hang => 4,
            Self::WrongResults => 5,
        }
    }

    pub fn is_failure(self) -> bool {
        self.badness() >= Self::Incomplete.badness()
    }
}

impl Launch {
    /// Whether it is known where the ranks ran.
    pub fn has_job(&self) -> bool {
        !self.job.ranks.is_empty()
    }

    /// The median of its control readings.
    pub fn typical_control(&self) -> Option<ControlReading> {
        let readings = self.control.kept().iter();
        Some(ControlReading {
            handoff_ns: median(readings.clone().filter_map(|reading| reading.handoff_ns)),
            copy_ns: median(readings.map(|reading| reading.copy_ns))?,
        })
    }

    /// The matrices that the plan asked for.
    pub fn planned_links(&self) -> impl DoubleEndedIterator<Item = &Arc<LinkMatrix>> + Clone {
        self.links.iter().filter(|matrix| !matrix.is_spot_check)
    }

    /// For each backend, the finished matrix that its latest sweep began with.
    pub fn latest_links(&self) -> Vec<&LinkMatrix> {
        let mut latest: BTreeMap<&str, &LinkMatrix> = BTreeMap::new();
        for matrix in self.links.iter().filter(|matrix| matrix.settled && !matrix.links.is_empty()) {
            let known = latest.entry(matrix.backend.as_str()).or_insert(matrix);
            if matrix.run > known.run {
                *known = matrix;
            }
        }
        latest.into_values().collect()
    }

    /// To stay bounded, it drops the earlier check that says least: one that found what both its neighbours did.
    pub(super) fn add_spot_check(&mut self, matrix: LinkMatrix) {
        let same_kind =
            |index: &usize| self.links[*index].backend == matrix.backend && self.links[*index].is_spot_check;
        let earlier: Vec<usize> = (0..self.links.len()).filter(same_kind).collect();
        let size = earlier.last().map_or(1, |&index| self.links[index].links.len().max(1));
        if earlier.len() >= (2 * LinkMatrix::MAX_LINKS / size).clamp(SPOT_CHECKS_KEPT.0, SPOT_CHECKS_KEPT.1) {
            let slow_ports = |&index: &usize| -> Vec<PortDirection> {
                let suspects = Ports::of(&self.job, &self.links[index]).suspects().into_iter();
                suspects.filter(|(_, suspect)| suspect.status == PortStatus::Slow).map(|(end, _)| end).collect()
            };
            let found: Vec<Vec<PortDirection>> = earlier.iter().map(slow_ports).collect();
            let at = |place: usize| self.links[earlier[place]].at_ns.unwrap_or_default().0;
            let worth = |&place: &usize| {
                let differs = found[place - 1] != found[place] || found[place + 1] != found[place];
                (differs, at(place + 1).saturating_sub(at(place - 1)))
            };
            if let Some(place) = (1..earlier.len() - 1).min_by_key(worth) {
                self.links.remove(earlier[place]);
            }
        }
        self.links.push(Arc::new(matrix));
    }

    /// The groups of one split.
    pub fn groups(&self, split: Split) -> impl Iterator<Item = &Communicator> + Clone {
        self.communicators.iter().filter(move |group| group.groups == split.groups && group.size() == split.ranks)
    }

    pub(super) fn add_communicators(&mut self, more: Vec<Communicator>) {
        if more.iter().flat_map(|group| &group.members).all(|&rank| rank < self.ranks()) {
            Arc::make_mut(&mut self.communicators).extend(more);
        }
    }

    /// NCCL loads a network even where all its channels go over NVLink. That one counts unless the channels show it unused.
    pub fn used_transports(&self) -> impl Iterator<Item = &Transport> {
        let channels = || self.transports.iter().filter(|transport| transport.is_channel());
        let is_network_idle = channels().next().is_some() && channels().all(|channel| !channel.via.contains("NET/"));
        self.transports.iter().filter(move |transport| transport.is_channel() || !is_network_idle)
    }

    pub fn add_transport(&mut self, transport: Transport) {
        if self.transports.len() < MAX_TRANSPORTS && !self.transports.contains(&transport) {
            Arc::make_mut(&mut self.transports).insert(transport);
        }
    }

    /// Lateness is a median over rounds, so one synchronisation on a busy machine must not blur all of it.
    pub(super) fn add_clock_error(&mut self, error: Nanos) {
        self.clock_errors.push(error, CLOCK_ERRORS_KEPT);
        self.clock_error_ns = median(self.clock_errors.kept().iter().copied());
    }

    /// The number of ranks, which is known from the first communicator even where the job is not.
    pub fn ranks(&self) -> usize {
        if self.has_job() { self.job.ranks.len() } else { self.communicators.first().map_or(0, Communicator::size) }
    }

    /// Whether these per-rank times can be of this launch.
    pub(super) fn fits(&self, times: &RankTimes, ranks: usize) -> bool {
        let size = self.communicators.get(times.communicator).map(Communicator::size);
        size.is_some_and(|size| times.fits(size) && size == ranks * times.group_ns.len().max(1))
    }

    pub(super) fn is_consistent(&self) -> bool {
        let (ranks, mut members) = (self.ranks(), self.communicators.iter().flat_map(|found| &found.members));
        self.job.is_consistent()
            && self.watched.as_ref().is_none_or(|watched| watched.ranks.len() == self.job.ranks.len())
            && members.all(|&rank| rank < ranks)
            && self.links.iter().all(|matrix| matrix.fits(ranks))
    }
}

impl<'a> CaseInLaunch<'a> {
    /// Each group's members and time, slowest first. Empty unless several groups ran at once.
    pub fn group_times(&self) -> Vec<(&'a [Rank], Nanos)> {
        let members = self.launch.groups(self.case.key.split()).map(|group| group.members.as_slice());
        let mut groups: Vec<_> = members.zip(self.times.group_ns.iter().copied()).collect();
        groups.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        groups
    }

    /// The rate at which one member's `dot` kernel read its share of both vectors.
    pub fn kernel_rate(&self, index: usize) -> Option<Bandwidth> {
        let (key, dtype) = (&self.case.key, self.case.key.dtype?);
        let bytes = dot::share(dot::pairs(key.bytes, dtype), index, key.ranks) * 2 * dtype.width() as u64;
        Bandwidth::of(Bytes(bytes), *self.times.phase(Phase::Kernel)?.get(index)?)
    }

    /// The indices of `members`, with each host's together.
    pub fn in_host_order(&self) -> Vec<usize> {
        let mut indices: Vec<usize> = (0..self.members.len()).collect();
        indices.sort_by_key(|&index| self.launch.job.ranks.get(self.members[index]).map(|rank| rank.host));
        indices
    }
}
