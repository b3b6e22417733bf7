//! The groups and kinds of call of the whole job, each kept once however many ranks report it.

use std::collections::{BTreeSet, HashMap};

use collscope_watch::calls::{RowKey, Size};

use super::places::Places;
use crate::model::{CallPlace, Course, MAX_RANKS};
use crate::units::{Nanos, Rank};
use crate::watch::state::GroupMembers;

/// A row's key, with the job's numbers for its group and site in place of one process's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallKind {
    pub key: RowKey,
    pub group: Option<usize>,
    pub site: Option<usize>,
}

/// The ranks of one or more communicators.
pub struct Group {
    pub size: usize,
    /// For NCCL, only those that have been heard.
    pub members: BTreeSet<Rank>,
    /// For NCCL: those members, by their ranks in the communicator.
    pub places: HashMap<usize, Rank>,
    /// NCCL before 2.27 gives no size. It then comes from the highest place that has been heard.
    is_size_inferred: bool,
}

/// The times of the last rank to arrive in a kind's matched calls, which had nobody to wait for.
#[derive(Clone, Copy, Default)]
pub struct Transfers {
    pub calls: u64,
    pub time: u64,
    /// Whether another rank gave one of the calls another type.
    pub has_mixed_types: bool,
}

/// How a kind's time and calls grew, over all ranks.
#[derive(Clone, Default)]
pub struct Growth {
    pub courses: [Course; 2],
    /// What has come since the courses were last brought up to date: from when, until when, and how much.
    fresh: Option<(Nanos, Nanos, [u64; 2])>,
}

/// Each list has an index beside it.
#[derive(Default)]
pub struct Catalog {
    pub kinds: Vec<(CallKind, Transfers)>,
    kind_indices: HashMap<CallKind, usize>,
    pub groups: Vec<Group>,
    group_indices: HashMap<u64, usize>,
    /// Indexed like the kinds.
    pub growth: Vec<Growth>,
    pub places: Places,
    /// For each kind less its size and group, and with the group's size.
    exact_sizes: HashMap<CallKind, BTreeSet<u64>>,
}

impl Catalog {
    pub fn call_place(&self, kind: usize) -> CallPlace {
        let CallKind { key, site, .. } = self.kinds[kind].0;
        CallPlace { function: key.operation.function(key.form), site: self.places.site(site).map(String::from) }
    }

    /// `amounts` are a time and a number of calls.
    pub fn grow(&mut self, kind: usize, from: Nanos, until: Nanos, amounts: [u64; 2]) {
        if amounts != [0; 2] {
            let (first, last, sums) = self.growth[kind].fresh.get_or_insert((from, until, [0; 2]));
            (*first, *last, *sums) = (from.min(*first), until.max(*last), [sums[0] + amounts[0], sums[1] + amounts[1]]);
        }
    }

    /// Adding each rank's part by itself would take too long in a large job.
    pub fn update_courses(&mut self) {
        for Growth { courses, fresh } in &mut self.growth {
            if let Some((from, until, amounts)) = fresh.take() {
                courses.iter_mut().zip(amounts).for_each(|(course, amount)| course.add(from, until, amount));
            }
        }
    }

    /// `rank` is the member that reports it.
    pub fn add_group(&mut self, group: &GroupMembers, rank: Rank) -> usize {
        let index = *self.group_indices.entry(group.key).or_insert_with(|| {
            let run = |&[first, step, count]: &[i64; 3]| {
                (0..count).map(move |place| first.wrapping_add(step.wrapping_mul(place)) as Rank)
            };
            let size = group.size.min(MAX_RANKS);
            let members = group.runs.iter().flat_map(run).take(size).collect();
            self.groups.push(Group { size, members, places: HashMap::new(), is_size_inferred: size == 0 });
            self.groups.len() - 1
        });
        if group.runs.is_empty() {
            let known = &mut self.groups[index];
            known.members.insert(rank);
            known.places.insert(group.place, rank);
            known.size = known.size.max(group.place.saturating_add(1).min(MAX_RANKS));
        }
        index
    }

    /// What a kind's sizes must be multiplied by. A process that knows no size of its communicator counts only one rank's block.
    pub fn missing_factor(&self, kind: &CallKind) -> u64 {
        let group = kind.group.map(|group| &self.groups[group]);
        let is_short = |group: &&Group| group.is_size_inferred && kind.key.operation.has_a_block_for_each_rank();
        group.filter(is_short).map_or(1, |group| group.size as u64)
    }

    /// Each rank bins its own sizes, but in an uneven call each has different ones. So they are binned here again.
    pub fn add_kind(&mut self, mut kind: CallKind) -> usize {
        (kind.key.group, kind.key.site) = (0, 0);
        if let Size::Exact(bytes) = kind.key.size {
            let group = kind
                .group
                .map(|group| &self.groups[group])
                .filter(|group| !group.is_size_inferred)
                .map(|group| group.size);
            let sizes = self
                .exact_sizes
                .entry(CallKind { key: RowKey { size: Size::Counter, ..kind.key }, group, ..kind })
                .or_default();
            if (sizes.len() as u64) < Size::max_exact(kind.key) {
                sizes.insert(bytes);
            } else if !sizes.contains(&bytes) {
                kind.key.size = Size::bin_of(bytes);
            }
        }
        *self.kind_indices.entry(kind).or_insert_with(|| {
            self.kinds.push((kind, Transfers::default()));
            self.growth.push(Growth::default());
            self.kinds.len() - 1
        })
    }
}
