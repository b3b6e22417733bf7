//! The ceiling of one group, while all the groups of its split run at once.

use std::collections::{BTreeSet, HashMap};

use super::{Ceiling, are_joined, lowest, measured, rated_gpus};
use crate::model::{Communicator, Gpu, Groups, Launch, LinkMatrix, Memory, Split};
use crate::units::Bandwidth;

impl Ceiling {
    /// Also returns the most hosts or NVLink domains that a group spans.
    pub fn of_split(launch: &Launch, split: Split, memory: Memory, run: u32) -> Option<(Self, usize)> {
        let islands = launch.job.islands(memory);
        let count = islands.iter().max().map_or(0, |last| last + 1);
        if split.groups == Groups::World {
            return Some((Self::of(launch, memory, run)?, count));
        }
        if split.ranks < 2 || !launch.has_job() {
            return None;
        }
        let groups: Vec<&Communicator> = launch.groups(split).collect();
        let (mut leaving, mut most_hosts) = (vec![0; count], 1);
        for group in &groups {
            let hosts: BTreeSet<usize> = group.members.iter().map(|&rank| islands[rank]).collect();
            most_hosts = hosts.len().max(most_hosts);
            hosts.iter().filter(|_| hosts.len() > 1).for_each(|&host| leaving[host] += 1);
        }
        let ceiling = match leaving.into_iter().max()? {
            0 => within_hosts(launch, &groups, memory, run)?,
            1 => Self::of(launch, memory, run)?,
            sharers => Self::of(launch, memory, run)?.shared_by(sharers),
        };
        Some((ceiling, most_hosts))
    }

    fn shared_by(&self, groups: usize) -> Self {
        let way_out = Bandwidth(self.way_out.0 / groups as f64);
        let rate = Bandwidth(self.rate.0.min(way_out.0));
        let basis = format!("derived from {}, {}: {groups} groups share a host's way out", self.rate, self.basis);
        Self { rate, one_pair: Bandwidth(self.one_pair.0.min(rate.0)), way_out, basis }
    }
}

/// No group touches the network, so only the links between its own members count.
fn within_hosts(launch: &Launch, groups: &[&Communicator], memory: Memory, run: u32) -> Option<Ceiling> {
    let job = &launch.job;
    let gpu = |&rank: &usize| Some(&job.gpus[job.ranks[rank].gpu.filter(|_| memory == Memory::Gpu)?]);
    let gpus: Option<Vec<Vec<&Gpu>>> = groups.iter().map(|group| group.members.iter().map(gpu).collect()).collect();
    let rated = || lowest(gpus.as_ref()?.iter().map(|gpus| rated_gpus(gpus)));
    let slowest_link = |matrix: &LinkMatrix| {
        let group_of: HashMap<_, _> =
            groups.iter().flat_map(|group| group.members.iter().map(|&rank| (rank, group.members[0]))).collect();
        let within = matrix
            .links
            .iter()
            .filter(|link| group_of.get(&link.from).is_some_and(|group| group_of.get(&link.to) == Some(group)));
        let slowest = within.max_by_key(|link| link.time())?;
        let basis = format!(
            "the slowest measured link within a group, rank {} to {}, with one {} message at a time",
            slowest.from, slowest.to, matrix.bytes
        );
        Some(Ceiling::of_one_link(matrix.bandwidth(slowest.time()), basis))
    };
    if gpus.as_ref().is_some_and(|all| all.iter().all(|gpus| are_joined(gpus))) {
        rated().or_else(|| measured(launch, memory, run, slowest_link))
    } else {
        measured(launch, memory, run, slowest_link).or_else(rated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Backend, Job, Link};
    use crate::units::{Bytes, MIB};

    /// Two hosts of two ranks, with 10 GB/s within each and 1 GB/s between them.
    #[test]
    fn groups_that_leave_a_host_share_its_link_and_the_others_do_not_need_it() {
        let mut job = Job::example(&["a", "b", "", ""]);
        job.hosts.truncate(2);
        job.ranks.iter_mut().zip([0, 0, 1, 1]).for_each(|(rank, host)| rank.host = host);
        let mut matrix = LinkMatrix::new(1, Backend::Mpi, Bytes(10 * MIB), (0..4).collect());
        let pairs = (0..16).map(|index| (index / 4, index % 4)).filter(|(from, to)| from != to);
        matrix.links =
            pairs.map(|(from, to)| Link::example(from, to, if from / 2 == to / 2 { MIB } else { 10 * MIB })).collect();
        matrix.settled = true;
        for (groups, ranks, expected) in
            [(Groups::Host, 2, 10.0), (Groups::Rail, 2, 0.5), (Groups::Scale, 2, 10.0), (Groups::Scale, 3, 1.0)]
        {
            let split = Split { groups, ranks };
            let launch = Launch {
                communicators: split.communicators(&job).into(),
                job: job.clone().into(),
                links: vec![matrix.clone().into()],
                ..Launch::default()
            };
            assert_eq!(
                Ceiling::of_split(&launch, split, Memory::Host, 1).unwrap().0.rate,
                Bandwidth(expected),
                "{groups}"
            );
        }
    }
}
