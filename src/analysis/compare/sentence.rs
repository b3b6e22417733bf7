//! A comparison in words: who wins where.

use super::comparison::{Comparison, NEGLIGIBLE, SizeResult, Verdict};

use crate::text::{counted, joined, printable};
use crate::units::Bytes;

/// Leads within this factor of each other are told as their mean.
const ONE_FIGURE: f64 = 1.25;

const MAX_LISTED: usize = 4;

/// Consecutive sizes with one winner. Undecided sizes between them do not break it.
struct SizeRange {
    candidate_wins: bool,
    sizes: Vec<Bytes>,
    /// The winner's lead at each decided size, as a logarithm.
    leads: Vec<f64>,
}

impl SizeRange {
    fn ends(&self) -> (Bytes, Bytes) {
        (self.sizes[0], self.sizes[self.sizes.len() - 1])
    }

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
fn candidate_wins(result: &SizeResult) -> Option<bool> {
    match result.verdict {
        Verdict::Faster | Verdict::Slower => Some(result.verdict == Verdict::Faster),
        _ if result.interval.is_none() && result.ratio.ln().abs() > NEGLIGIBLE.ln() => Some(result.ratio < 1.0),
        _ => None,
    }
}

impl Comparison {
    fn ranges(&self) -> Vec<SizeRange> {
        let decided: Vec<(bool, &SizeResult)> =
            self.results.iter().filter_map(|result| Some((candidate_wins(result)?, result))).collect();
        let range = |run: &[(bool, &SizeResult)]| SizeRange {
            candidate_wins: run[0].0,
            sizes: run.iter().map(|(_, result)| result.bytes).collect(),
            leads: run.iter().map(|(_, result)| result.ratio.ln().abs()).collect(),
        };
        decided.chunk_by(|a, b| a.0 == b.0).map(range).collect()
    }

    fn winner(&self, range: &SizeRange) -> &str {
        if range.candidate_wins { &self.candidate.label } else { &self.base.label }
    }

    fn range(&self, range: &SizeRange) -> String {
        let (first, last) = range.ends();
        let covered = self.results.iter().filter(|result| (first..=last).contains(&result.bytes)).count();
        let is_end = |result: Option<&SizeResult>, size: Bytes| result.is_some_and(|result| result.bytes == size);
        match (is_end(self.results.first(), first), is_end(self.results.last(), last)) {
            _ if first == last => format!("at {first}"),
            _ if range.sizes.len() < covered && range.sizes.len() <= MAX_LISTED => {
                format!("at {} and {last}", joined(&range.sizes[..range.sizes.len() - 1], ", "))
            }
            _ if range.leads.len() < covered => {
                format!("at {} of the {covered} sizes from {first} to {last}", range.leads.len())
            }
            (true, true) => "at every size".into(),
            (true, false) => format!("up to {last}"),
            (false, true) => format!("from {first} up"),
            (false, false) => format!("from {first} to {last}"),
        }
    }

    /// Such as "nccl is 3.1x faster than mpi-cuda from 256 KiB up, and 1.8x slower up to 16 KiB".
    pub fn sentence(&self) -> String {
        let ranges = self.ranges();
        let weight = |range: &&SizeRange| (1e6 * range.leads.iter().sum::<f64>()) as u64;
        let Some(main) = ranges.iter().max_by_key(weight) else {
            let is_same =
                self.results.iter().all(|result| result.verdict == Verdict::Same || result.interval.is_none());
            let verdict = if is_same { "are within 5% of each other" } else { "show no difference beyond the noise" };
            return format!("{} and {} {verdict}", self.base.label, self.candidate.label);
        };
        let verb = if self.results.iter().any(|result| result.interval.is_none()) { "looks" } else { "is" };
        let loser = if main.candidate_wins { &self.base.label } else { &self.candidate.label };
        let first = format!("{} {verb} {} faster than {loser} {}", self.winner(main), main.lead(), self.range(main));
        let other = ranges.iter().filter(|range| range.candidate_wins != main.candidate_wins).max_by_key(weight);
        let second = ranges
            .iter()
            .filter(|range| range.candidate_wins == main.candidate_wins && range.sizes != main.sizes)
            .max_by_key(weight);
        let told: usize = [Some(main), second, other].into_iter().flatten().map(|range| range.sizes.len()).sum();
        let untold = match ranges.iter().map(|range| range.sizes.len()).sum::<usize>() - told {
            0 => String::new(),
            count => format!("; they also differ at {}", counted(count, "other size")),
        };
        let second = second.map(|second| format!(", {} faster {}", second.lead(), self.range(second)));
        let other = other.map(|other| format!(", and {} slower {}", other.lead(), self.range(other)));
        let is_open = |result: &&SizeResult| result.verdict == Verdict::Inconclusive && result.interval.is_some();
        let open = match self.results.iter().filter(is_open).count() {
            0 => String::new(),
            1 => "; 1 other size is too close to call".into(),
            count => format!("; {count} other sizes are too close to call"),
        };
        format!("{first}{}{}{untold}{open}", second.unwrap_or_default(), other.unwrap_or_default())
    }

    /// The sizes between which the lead changes hands.
    pub fn crossovers(&self) -> Vec<(Bytes, Bytes)> {
        self.ranges().windows(2).map(|pair| (pair[0].ends().1, pair[1].ends().0)).collect()
    }

    /// The workload, and what both sides share.
    fn words(&self) -> Vec<String> {
        let (base, candidate) = (self.base.example(), self.candidate.example());
        let shared = base
            .key
            .conditions()
            .into_iter()
            .zip(candidate.key.conditions())
            .filter(|(one, other)| one == other)
            .filter_map(|(word, _)| word);
        let backend =
            (base.key.backend == candidate.key.backend).then(|| format!("on {}", printable(base.key.backend.as_str())));
        let variant = base.key.variant.clone().filter(|_| base.key.variant == candidate.key.variant);
        std::iter::once(base.key.workload.to_string()).chain(backend).chain(variant).chain(shared).collect()
    }

    pub fn title(&self) -> String {
        joined(self.words(), " · ")
    }

    /// The workload, and whatever tells this comparison from the workload's others.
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
    use super::super::tests::comparison;
    use super::*;

    #[test]
    fn names_both_winners_and_the_crossover() {
        let crossing = comparison(
            5,
            |side, _, size| if side == 0 { 1.0 } else { [2.0, 2.0, 1.0, 1.0, 0.25, 0.25, 0.25, 0.25][size] },
        );
        assert_eq!(crossing.sentence(), "new is 4.0x faster than old from 16 KiB up, and 2.0x slower up to 2 KiB");
        assert_eq!(crossing.crossovers(), [(Bytes(2048), Bytes(16_384))]);
        let dented = comparison(
            5,
            |side, _, size| if side == 0 { 1.0 } else { [0.25, 0.25, 0.25, 2.0, 0.5, 0.5, 0.5, 1.5][size] },
        );
        assert_eq!(
            dented.sentence(),
            "new is 4.0x faster than old up to 4 KiB, 2.0x faster from 16 KiB to 64 KiB, and 2.0x slower at 8 KiB; they also differ at 1 other size"
        );
        let widening = comparison(5, |side, _, size| if side == 0 { 2.0 + size as f64 } else { 1.0 });
        assert_eq!(widening.sentence(), "new is 2.0x to 9.0x faster than old at every size");
        assert_eq!(comparison(5, |_, _, _| 1.0).sentence(), "old and new are within 5% of each other");
    }
}
