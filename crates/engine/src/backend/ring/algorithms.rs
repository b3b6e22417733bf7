//! The ring's four collectives. With n ranks and a total size S, each rank sends and receives:
//!
//! | collective     | rounds  | bytes        |
//! |----------------|---------|--------------|
//! | all-gather     | n - 1   | S (n-1)/n    |
//! | reduce-scatter | n - 1   | S (n-1)/n    |
//! | all-reduce     | 2(n-1)  | 2 S (n-1)/n  |
//! | broadcast      | 1       | S            |
//!
//! Data is received straight into the output wherever the output has room for it.

use std::ops::Range;

use super::pipeline::{Neighbours, PendingReduction, Place, Reduction, SegmentPipeline};

use crate::error::Error;
use crate::units::Rank;

/// One rank's place in the ring.
pub struct RingPosition {
    order: Vec<Rank>,
    position: usize,
    /// In bytes, a multiple of every element's width.
    segment: usize,
    /// Two segments for each of two lanes. `u64` aligns it for any element.
    scratch: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    OwnBlock,
    WholeVector,
}

fn behind(order: &[Rank], position: usize, steps: usize) -> Rank {
    order[(position + order.len() - steps % order.len()) % order.len()]
}

impl RingPosition {
    pub fn new(order: Vec<Rank>, rank: Rank, segment: usize) -> Self {
        let position = order.iter().position(|&member| member == rank).expect("every rank is in the ring");
        Self { order, position, segment, scratch: vec![0; 4 * segment / size_of::<u64>()] }
    }

    /// The rank this many places to the left.
    pub fn behind(&self, steps: usize) -> Rank {
        behind(&self.order, self.position, steps)
    }

    /// A rank's block is `buffers` equal inputs, one after another. With no inputs they are already in the output.
    pub fn all_gather<'a>(
        &self,
        neighbours: &mut impl Neighbours,
        mut inputs: impl Iterator<Item = &'a [u8]>,
        buffers: usize,
        output: &mut [u8],
    ) -> Result<(), Error> {
        let block = output.len() / self.order.len();
        let part = |steps: usize, start: usize, length: usize| {
            self.behind(steps) * block + start..self.behind(steps) * block + start + length
        };
        if block == 0 {
            return Ok(());
        }
        for start in (0..block).step_by(block / buffers) {
            let [own, incoming] = [0, 1].map(|steps| part(steps, start, block / buffers));
            if self.order.len() == 1 {
                if let Some(input) = inputs.next() {
                    output[own.clone()].copy_from_slice(input);
                }
                continue;
            }
            let [own, incoming] = output.get_disjoint_mut([own, incoming]).expect("blocks do not overlap");
            match inputs.next() {
                Some(input) => neighbours.exchange(0, input, incoming, || own.copy_from_slice(input))?,
                None => neighbours.exchange(0, own, incoming, || {})?,
            }
        }
        for round in 1..self.order.len() - 1 {
            let blocks = [round, round + 1].map(|steps| part(steps, 0, block));
            let [outgoing, incoming] = output.get_disjoint_mut(blocks).expect("blocks do not overlap");
            neighbours.exchange(round, outgoing, incoming, || {})?;
        }
        Ok(())
    }

    /// Each rank passes one segment on while it receives the next.
    pub fn broadcast(&self, neighbours: &mut impl Neighbours, root: Rank, message: &mut [u8]) -> Result<(), Error> {
        let (is_root, is_last) = (self.behind(0) == root, self.behind(self.order.len() - 1) == root);
        let mut arrived: &[u8] = &[];
        for segment in message.chunks_mut(self.segment) {
            if !is_root {
                neighbours.exchange(0, arrived, segment, || {})?;
            } else if !arrived.is_empty() {
                neighbours.exchange(0, arrived, &mut [], || {})?;
            }
            arrived = if is_last { &[] } else { segment };
        }
        if arrived.is_empty() { Ok(()) } else { neighbours.exchange(0, arrived, &mut [], || {}) }
    }

    /// Without an input the call is in place. The ranks need not divide the count.
    pub fn all_reduce(
        &mut self,
        neighbours: &mut impl Neighbours,
        reduction: Reduction,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.reduce(neighbours, reduction, input, output, Goal::WholeVector)
    }

    /// Without an input, `output` is the whole vector, and the result replaces the rank's own block of it.
    pub fn reduce_scatter(
        &mut self,
        neighbours: &mut impl Neighbours,
        reduction: Reduction,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.reduce(neighbours, reduction, input, output, Goal::OwnBlock)
    }

    /// Takes two segments of every block all the way round before the next two, so that each is still
    /// in cache when it is passed on. The two take turns: one is reduced while the other travels.
    fn reduce(
        &mut self,
        neighbours: &mut impl Neighbours,
        reduction: Reduction,
        input: Option<&[u8]>,
        output: &mut [u8],
        goal: Goal,
    ) -> Result<(), Error> {
        let (ranks, width, segment) = (self.order.len(), reduction.dtype.width(), self.segment);
        if ranks == 1 {
            if let Some(input) = input {
                output.copy_from_slice(input);
            }
            return Ok(());
        }
        let (elements, in_place) = (input.map_or(output.len(), <[u8]>::len) / width, input.is_none());
        let (order, position) = (&self.order, self.position);
        let piece = |steps: usize, index: usize| -> Range<usize> {
            let [start, end] = [0, 1].map(|next| (behind(order, position, steps) + next) * elements / ranks * width);
            (start + index * segment).min(end)..(start + (index + 1) * segment).min(end)
        };
        let slot = |index: usize, round: usize, length: usize| {
            let start = (index % 2 * 2 + round % 2) * segment;
            Place::Scratch(start..start + length)
        };
        // Where the partial result that arrives in a round is kept. The block that arrives last is the rank's own.
        let partial = |round: usize, index: usize| match piece(round + 2, index) {
            range if in_place || goal == Goal::WholeVector => Place::Output(range),
            range if round + 2 == ranks => Place::Output(index * segment..index * segment + range.len()),
            range => slot(index, round, range.len()),
        };

        let scratch = bytemuck::cast_slice_mut(&mut self.scratch);
        let mut pipeline =
            SegmentPipeline { neighbours, reduction, input: input.unwrap_or_default(), output, scratch, pending: None };
        let segments = (elements.div_ceil(ranks) * width).div_ceil(segment);
        for lanes in (0..segments).step_by(2).map(|first| first..segments.min(first + 2)) {
            for (round, index) in (0..ranks - 1).flat_map(|round| lanes.clone().map(move |index| (round, index))) {
                let send = match round {
                    0 if in_place => Place::Output(piece(1, index)),
                    0 => Place::Input(piece(1, index)),
                    _ => partial(round - 1, index),
                };
                let (into, own) = (partial(round, index), piece(round + 2, index));
                let receive = if in_place { slot(index, round, own.len()) } else { into.clone() };
                let from = if in_place { receive.clone() } else { Place::Input(own) };
                pipeline.step(round, &send, &receive, Some(PendingReduction { into, from }))?;
                if lanes.len() == 1 {
                    pipeline.flush()?;
                }
            }
            let spreading_rounds = if goal == Goal::WholeVector { ranks - 1 } else { 0 };
            for (round, index) in (0..spreading_rounds).flat_map(|round| lanes.clone().map(move |index| (round, index)))
            {
                pipeline.step(
                    ranks - 1 + round,
                    &Place::Output(piece(round, index)),
                    &Place::Output(piece(round + 1, index)),
                    None,
                )?;
            }
        }
        pipeline.flush()
    }
}
