//! Adds up samples of the ranks' stacks by function, and finds where a rank spends more time than its peers.

use std::collections::HashMap;

use super::places::Places;
use crate::frames;
use crate::model::{Course, HotFunction};
use crate::units::{Nanos, Rank};

/// How many functions are counted and saved over all ranks, and the bounds for one rank.
const COUNTED: [usize; 3] = [1 << 17, 24, 1000];
const SAVED: [usize; 3] = [1 << 13, 2, 24];
const MAX_LINES: usize = 24;

/// A line, its caller, and the library function that it was in.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Line {
    site: String,
    caller: Option<String>,
    callee: Option<String>,
}

/// One rank's time in one function.
#[derive(Default)]
struct Function {
    time: Course,
    /// By index into all ranks' lines.
    lines: HashMap<usize, u64>,
}

/// A sample whose frames may not have names yet.
pub struct Sample {
    pub rank: Rank,
    pub stack: Vec<usize>,
    pub until: Nanos,
    pub time: Nanos,
}

/// Of all ranks.
#[derive(Default)]
pub struct HotFunctions {
    pub unnamed: Vec<Sample>,
    /// Each function's index, and its time over all ranks. The same for lines.
    function_indices: HashMap<String, usize>,
    function_totals: Vec<u64>,
    line_indices: HashMap<Line, usize>,
    lines: Vec<(Line, u64)>,
    ranks: HashMap<Rank, HashMap<usize, Function>>,
}

fn share_of([in_all, least, most]: [usize; 3], ranks: usize) -> usize {
    (in_all / ranks.max(1)).clamp(least, most)
}

/// Makes room by dropping the smallest.
fn bound<T>(map: &mut HashMap<usize, T>, limit: usize, size: impl Fn(&T) -> u64) {
    if map.len() > limit
        && let Some((_, smallest)) = map.iter().map(|(&key, value)| (size(value), key)).min()
    {
        map.remove(&smallest);
    }
}

impl HotFunctions {
    /// Call this once all places have names.
    pub fn take_samples(&mut self, places: &Places, job_ranks: usize) {
        for Sample { rank, stack, until, time } in std::mem::take(&mut self.unnamed) {
            let stack = places.stack(&stack);
            let Some(own) = frames::own_frame(&stack) else { continue };
            let name = stack[own].function_or_module();
            let index = self.function_indices.get(name).copied().unwrap_or_else(|| {
                self.function_totals.push(0);
                *self.function_indices.entry(name.into()).or_insert(self.function_totals.len() - 1)
            });
            let caller = stack[own + 1..].iter().find(|frame| !frame.is_library).map(ToString::to_string);
            let line =
                Line { site: stack[own].to_string(), caller, callee: frames::callee(&stack, own).map(String::from) };
            let line = *self.line_indices.entry(line).or_insert_with_key(|line| {
                self.lines.push((line.clone(), 0));
                self.lines.len() - 1
            });
            self.function_totals[index] += time.0;
            self.lines[line].1 += time.0;
            let functions = self.ranks.entry(rank).or_default();
            if !functions.contains_key(&index) {
                bound(functions, share_of(COUNTED, job_ranks), |function| function.time.total());
            }
            let function = functions.entry(index).or_default();
            function.time.add(Nanos(until.0.saturating_sub(time.0)), until, time.0);
            if !function.lines.contains_key(&line) {
                bound(&mut function.lines, MAX_LINES, |&time| time);
            }
            *function.lines.entry(line).or_default() += time.0;
        }
    }

    pub fn forget(&mut self, rank: Rank) {
        for (index, function) in self.ranks.remove(&rank).unwrap_or_default() {
            self.function_totals[index] -= function.time.total().min(self.function_totals[index]);
        }
    }

    /// Those with the most time, and those with the most beyond the peers'. Most time first.
    pub fn of(&self, rank: Rank, job_ranks: usize) -> Vec<HotFunction> {
        let of_peers = |all: u64, own: u64| all.saturating_sub(own) / job_ranks.saturating_sub(1).max(1) as u64;
        let figures = |(&index, function): (&usize, &Function)| {
            let own = function.time.total();
            (index, own, of_peers(self.function_totals[index], own))
        };
        let Some(functions) = self.ranks.get(&rank) else { return Vec::new() };
        let (mut all, count): (Vec<(usize, u64, u64)>, _) =
            (functions.iter().map(figures).collect(), share_of(SAVED, job_ranks));
        all.sort_by_key(|&(index, own, peers)| (std::cmp::Reverse(own.saturating_sub(peers)), index));
        let kept_for_excess = all.len().min(count / 2);
        all[kept_for_excess..].sort_by_key(|&(index, own, _)| (std::cmp::Reverse(own), index));
        all.truncate(count);
        all.sort_by_key(|&(index, own, _)| (std::cmp::Reverse(own), index));
        let describe = |(index, own, peers): (usize, u64, u64)| {
            let function = &functions[&index];
            // Where it is like its peers, the differences between lines are chance.
            let stands_out = own > peers + peers / 4;
            let merit = |&(&line, &time): &(&usize, &u64)| {
                (time.saturating_sub(if stands_out { of_peers(self.lines[line].1, time) } else { 0 }), line)
            };
            let Line { site, caller, callee } = self.lines[*function.lines.iter().max_by_key(merit)?.0].0.clone();
            Some(HotFunction {
                site,
                caller,
                callee,
                work: None,
                time: function.time.clone().rounded(count.min(8)),
                peers_ns: Nanos(peers),
            })
        };
        all.into_iter().filter_map(describe).collect()
    }
}
