//! What a late rank was doing, and where the others waited for it.

use std::collections::BTreeMap;

use crate::model::{CallRow, Delay, HotFunction, Lateness, Watched, Work};
use crate::text::percent;
use crate::units::{Nanos, Rank};

/// Samples that explain less of a rank's extra time say nothing.
const MIN_EXPLAINED: f64 = 0.25;
/// A function with less of the extra time is one of many.
const ONE_OF_MANY: f64 = 0.4;

/// Sentences, and the places in the program that they name, the cause first.
#[derive(Default)]
pub struct Evidence {
    pub sentences: Vec<String>,
    pub sites: Vec<String>,
    /// The library function that the late rank was in, such as `read`.
    pub callee: Option<String>,
    pub work: Option<Work>,
}

/// In how many of a trace's steps some ranks were the late ones.
pub struct LateSteps {
    late: usize,
    all: usize,
}

impl LateSteps {
    pub fn of(watched: &Watched, ranks: &[Rank]) -> Option<Self> {
        let steps = &watched.traced.as_ref()?.steps;
        let late = steps.iter().filter(|step| step.late.as_ref().is_some_and(|late| ranks.contains(&late.rank)));
        Some(Self { late: late.count(), all: steps.len() })
    }

    pub fn is_by_chance(&self) -> bool {
        4 * self.late < 3 * self.all
    }

    pub fn sentence(&self) -> Option<String> {
        (self.all > 1).then(|| format!("It is late in {} of {} steps.", self.late, self.all))
    }
}

/// Of the delays that the test lets through: one from the pair of places that has most waiting over all their ranks.
pub fn main_delay(watched: &Watched, is_wanted: impl Fn(&Delay) -> bool) -> Option<&Delay> {
    let mut by_place: BTreeMap<_, (u64, &Delay)> = BTreeMap::new();
    for delay in watched.delays.iter().filter(|delay| is_wanted(delay)) {
        let (time, _) = by_place.entry((&delay.before, &delay.waits_in)).or_insert((0, delay));
        *time = time.saturating_add(delay.time.total());
    }
    by_place.into_values().max_by_key(|&(time, _)| time).map(|(_, delay)| delay)
}

fn place_of(function: &HotFunction) -> String {
    let callee = function.callee.as_ref().map(|callee| format!(". There it is in {callee}")).unwrap_or_default();
    let caller = function.caller.as_ref().map(|caller| format!(", called from {caller}")).unwrap_or_default();
    format!("{}{caller}{callee}", function.work.map_or(function.site.clone(), |work| work.at(&function.site)))
}

impl Evidence {
    fn name(&mut self, sites: impl IntoIterator<Item = Option<String>>) {
        for site in sites.into_iter().flatten() {
            if !self.sites.contains(&site) {
                self.sites.push(site);
            }
        }
    }

    /// For the kinds of work that PyTorch's ranks do.
    pub fn advice_on_its_work(&self, who: &str) -> Option<String> {
        let mut names = self.sites.iter().take(1).chain(&self.callee);
        let is_loading = names.any(|name| ["__getitem__", "DataLoader"].iter().any(|part| name.contains(part)));
        Some(match self.work.filter(|&work| work != Work::Cpu).or(is_loading.then_some(Work::DataLoader))? {
            Work::DataLoader => format!(
                "Speed up the data loading of {who}: give its DataLoader more workers, or look at its storage and its share of the data."
            ),
            Work::Kernel => format!(
                "If {who} has larger inputs, even them out. Otherwise its GPU is slower: check its clock, with collscope run dot."
            ),
            Work::IdleGpu | Work::Cpu => format!(
                "The GPU of {who} waits for its CPU. Look at that code, at its cores, and at other load on its host."
            ),
        })
    }

    fn name_function(&mut self, function: &HotFunction) {
        self.name([Some(function.site.clone()), function.caller.clone()]);
        (self.callee, self.work) = (function.callee.clone(), function.work);
    }

    /// Where a rank spends this many nanoseconds more than its peers. Returns whether the samples show that.
    pub fn add_extra_work(&mut self, watched: &Watched, rank: Rank, extra: f64) -> bool {
        let hot = watched.ranks[rank].as_ref().map_or(&[][..], |rank| &rank.hot);
        let explained: f64 = hot.iter().map(|function| function.excess().0 as f64).sum();
        let most = hot.iter().max_by_key(|function| function.excess());
        let Some(function) = most.filter(|_| explained >= MIN_EXPLAINED * extra) else { return false };
        let share = function.excess().0 as f64 / explained.max(extra);
        self.sentences.push(if share >= ONE_OF_MANY {
            format!("The extra time is mostly in {}.", place_of(function))
        } else {
            format!(
                "The extra time is spread over many functions, with {} of it in {}.",
                percent(share),
                place_of(function)
            )
        });
        self.name_function(function);
        true
    }

    /// The function in which a rank spends most time.
    pub fn add_main_work(&mut self, watched: &Watched, rank: Rank) {
        let hot = watched.ranks[rank].iter().flat_map(|rank| &rank.hot).max_by_key(|function| function.total());
        if let Some(function) = hot {
            self.sentences.push(format!("Most of that work is in {}.", place_of(function)));
            self.name_function(function);
        }
    }

    /// For where there are no samples of the stack.
    pub fn add_calls_around(&mut self, delay: &Delay) {
        if let Some(before) = &delay.before {
            let after = delay.after.as_ref().map_or("the start".into(), ToString::to_string);
            self.sentences.push(format!("The time goes between {after} and {before}."));
            self.name([before.site.clone(), delay.after.as_ref().and_then(|after| after.site.clone())]);
        }
    }

    pub fn add_waiting(&mut self, watched: &Watched, delay: &Delay) {
        let Some(waits_in) = &delay.waits_in else { return };
        self.sentences.push(match &delay.before {
            _ if delay.lateness == Lateness::End => {
                let longest = watched.heard().map(|(_, rank)| rank.finalize_ns).max().unwrap_or_default();
                format!("The others have ended, and wait up to {longest} in {waits_in}.")
            }
            Some(before) if before != waits_in => {
                format!("That makes its {before} late, and the others wait in {waits_in}.")
            }
            _ => format!("The others wait in {waits_in}."),
        });
        self.name([delay.before.as_ref().and_then(|before| before.site.clone()), waits_in.site.clone()]);
    }

    /// For a job without instants, such as one on NCCL.
    pub fn add_longest_wait(&mut self, watched: &Watched) {
        let waiting = |row: &&CallRow| row.waiting_ns.or(Some(row.total_ns).filter(|_| row.calls == 0));
        let longest = watched.calls.iter().filter(|row| waiting(row) > Some(Nanos(0))).max_by_key(waiting);
        if let Some(row) = longest {
            self.sentences.push(format!("The others wait most in {}.", row.place()));
            self.name([row.site.clone()]);
        }
    }
}
