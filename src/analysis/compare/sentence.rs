//! A duel in words: who wins where.

use super::duel::{Duel, NEGLIGIBLE, Outcome, Verdict};
use crate::analysis::panels::traits;
use crate::text::{joined, printable};
use crate::units::Bytes;

/// Leads within this factor of each other are told as their mean.
const ONE_FIGURE: f64 = 1.25;

/// Consecutive sizes with one winner. Undecided sizes between them do not break it.
struct Stretch {
    candidate_wins: bool,
    sizes: (Bytes, Bytes),
    /// The winner's lead at each decided size, as a logarithm.
    leads: Vec<f64>,
}

impl Stretch {
    /// One factor where it holds for all the sizes, and otherwise their range.
    fn lead(&self) -> String {
        let factor = |lead: f64| format!("{:.*}x", if lead.exp() < 1.5 { 2 } else { 1 }, lead.exp());
        let (least, most) =
            self.leads.iter().fold((f64::INFINITY, 0f64), |(low, high), &lead| (low.min(lead), high.max(lead)));
        if (most - least).exp() > ONE_FIGURE {
            return format!("{} to {}", factor(least), factor(most));
        }
        factor(self.leads.iter().sum::<f64>() / self.leads.len() as f64)
    }
}

/// Where nothing is known of the noise, the plain ratio is all there is to tell.
fn candidate_wins(outcome: &Outcome) -> Option<bool> {
    match outcome.verdict {
        Verdict::Faster | Verdict::Slower => Some(outcome.verdict == Verdict::Faster),
        _ if outcome.interval.is_none() && outcome.ratio.ln().abs() > NEGLIGIBLE.ln() => Some(outcome.ratio < 1.0),
        _ => None,
    }
}

impl Duel {
    fn stretches(&self) -> Vec<Stretch> {
        let decided: Vec<(bool, &Outcome)> =
            self.outcomes.iter().filter_map(|outcome| Some((candidate_wins(outcome)?, outcome))).collect();
        let stretch = |run: &[(bool, &Outcome)]| Stretch {
            candidate_wins: run[0].0,
            sizes: (run[0].1.bytes, run[run.len() - 1].1.bytes),
            leads: run
                .iter()
                .map(|(_, outcome)| outcome.against_neighbours.unwrap_or(outcome.ratio).ln().abs())
                .collect(),
        };
        decided.chunk_by(|a, b| a.0 == b.0).map(stretch).collect()
    }

    fn winner(&self, stretch: &Stretch) -> &str {
        if stretch.candidate_wins { &self.candidate.label } else { &self.base.label }
    }

    fn range(&self, stretch: &Stretch) -> String {
        let (first, last) = stretch.sizes;
        let covered = self.outcomes.iter().filter(|outcome| (first..=last).contains(&outcome.bytes)).count();
        let is_end = |outcome: Option<&Outcome>, size: Bytes| outcome.is_some_and(|outcome| outcome.bytes == size);
        match (is_end(self.outcomes.first(), first), is_end(self.outcomes.last(), last)) {
            _ if first == last => format!("at {first}"),
            _ if stretch.leads.len() < covered => {
                format!("at {} of the {covered} sizes from {first} to {last}", stretch.leads.len())
            }
            (true, true) => "at every size".into(),
            (true, false) => format!("up to {last}"),
            (false, true) => format!("from {first} up"),
            (false, false) => format!("from {first} to {last}"),
        }
    }

    /// Such as "nccl is 3.1x faster from 256 KiB up; mpi-cuda wins up to 16 KiB".
    pub fn sentence(&self) -> String {
        let stretches = self.stretches();
        let weight = |stretch: &&Stretch| (1e6 * stretch.leads.iter().sum::<f64>()) as u64;
        let Some(main) = stretches.iter().max_by_key(weight) else {
            let is_same =
                self.outcomes.iter().all(|outcome| outcome.verdict == Verdict::Same || outcome.interval.is_none());
            let verdict = if is_same { "are within 5% of each other" } else { "show no difference beyond the noise" };
            return format!("{} and {} {verdict}", self.base.label, self.candidate.label);
        };
        let verb = if self.outcomes.iter().any(|outcome| outcome.interval.is_none()) { "looks" } else { "is" };
        let first = format!("{} {verb} {} faster {}", self.winner(main), main.lead(), self.range(main));
        let other = stretches.iter().filter(|stretch| stretch.candidate_wins != main.candidate_wins).max_by_key(weight);
        joined(
            std::iter::once(first)
                .chain(other.map(|other| format!("{} wins {}", self.winner(other), self.range(other)))),
            "; ",
        )
    }

    /// The sizes between which the lead changes hands.
    pub fn crossovers(&self) -> Vec<(Bytes, Bytes)> {
        self.stretches().windows(2).map(|pair| (pair[0].sizes.1, pair[1].sizes.0)).collect()
    }

    /// The workload, and what both sides share.
    fn words(&self) -> Vec<String> {
        let (base, candidate) = (self.base.example(), self.candidate.example());
        let shared = traits(base)
            .into_iter()
            .zip(traits(candidate))
            .filter(|(one, other)| one == other)
            .filter_map(|(word, _)| word);
        let backend = (base.backend == candidate.backend).then(|| format!("on {}", printable(&base.backend)));
        std::iter::once(base.workload.to_string()).chain(backend).chain(shared).collect()
    }

    pub fn title(&self) -> String {
        joined(self.words(), " · ")
    }

    /// The workload, and whatever tells this duel from the workload's others.
    pub fn name(&self, among: &[Self]) -> String {
        let words = self.words();
        let rivals: Vec<Vec<String>> = among.iter().map(Self::words).filter(|other| other[0] == words[0]).collect();
        joined(
            words
                .iter()
                .enumerate()
                .filter(|(index, word)| *index == 0 || rivals.iter().any(|other| !other.contains(word)))
                .map(|(_, word)| word),
            " ",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::duel::tests::duel;
    use super::*;

    #[test]
    fn names_both_winners_and_the_crossover() {
        let crossing =
            duel(5, |side, _, size| if side == 0 { 1.0 } else { [2.0, 2.0, 1.0, 1.0, 0.25, 0.25, 0.25, 0.25][size] });
        assert_eq!(crossing.sentence(), "new is 4.0x faster from 16 KiB up; old wins up to 2 KiB");
        assert_eq!(crossing.crossovers(), [(Bytes(2048), Bytes(16_384))]);
        let widening = duel(5, |side, _, size| if side == 0 { 2.0 + size as f64 } else { 1.0 });
        assert_eq!(widening.sentence(), "new is 2.0x to 9.0x faster at every size");
        assert_eq!(duel(5, |_, _, _| 1.0).sentence(), "old and new are within 5% of each other");
    }
}
