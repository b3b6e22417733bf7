//! From the search's times to few rules.

use std::collections::BTreeMap;

use super::rule::Choice;
use crate::units::{Bytes, Nanos};

/// A choice must be this many times as fast as the default, and each switch between choices must gain as much.
pub const WORTHWHILE: f64 = 1.1;

/// `None` is the library's default.
pub type Way = Option<Choice>;
/// Those that were measured at each size.
pub type Times = BTreeMap<Bytes, BTreeMap<Way, Nanos>>;

/// The way for each size that makes the product of the times, and of the penalties above, the least.
pub fn best_path(times: &Times) -> Vec<(Bytes, Way)> {
    let mut paths: Vec<(f64, Vec<(Bytes, Way)>)> = vec![(0.0, Vec::new())];
    for (&size, field) in times.iter().filter(|(_, field)| !field.is_empty()) {
        let extend = |(way, time): (&Way, &Nanos)| {
            let cost_after = |(cost, path): &(f64, Vec<(Bytes, Way)>)| {
                let penalties =
                    u8::from(way.is_some()) + u8::from(path.last().is_some_and(|(_, before)| before != way));
                cost + (time.0.max(1) as f64).ln() + f64::from(penalties) * WORTHWHILE.ln()
            };
            let best =
                paths.iter().min_by(|a, b| cost_after(a).total_cmp(&cost_after(b))).expect("there is always one");
            (cost_after(best), [&best.1[..], &[(size, way.clone())]].concat())
        };
        paths = field.iter().map(extend).collect();
    }
    paths.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, path)| path).unwrap_or_default()
}

/// Each choice with its first and last size. Two choices meet halfway. Next to the default, one ends where it was measured.
pub fn ranges(path: &[(Bytes, Way)]) -> Vec<(Choice, Bytes, Bytes)> {
    let runs: Vec<&[(Bytes, Way)]> = path.chunk_by(|a, b| a.1 == b.1).collect();
    let border = |below: usize| {
        let ((low, one), (high, other)) = (runs[below].last()?, runs.get(below + 1)?.first()?);
        (one.is_some() && other.is_some()).then(|| (low.0 as f64 * high.0 as f64).sqrt() as u64)
    };
    let range = |(index, run): (usize, &&[(Bytes, Way)])| {
        let first = index.checked_sub(1).and_then(border).map_or(run[0].0, |border| Bytes(border + 1));
        Some((run[0].1.clone()?, first, border(index).map_or(run[run.len() - 1].0, Bytes)))
    };
    runs.iter().enumerate().filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row has the times of the default, a and b at one size. The sizes are 1, 4, 16 and so on.
    fn rules(rows: &[[u64; 3]]) -> Vec<String> {
        let ways = [None, Some(Choice::new("a", "")), Some(Choice::new("b", ""))];
        let times = (0..)
            .zip(rows)
            .map(|(step, row)| (Bytes(1 << (2 * step)), ways.clone().into_iter().zip(row.map(Nanos)).collect()))
            .collect();
        ranges(&best_path(&times))
            .iter()
            .map(|(choice, first, last)| format!("{choice} {}-{}", first.0, last.0))
            .collect()
    }

    #[test]
    fn small_gains_and_lone_lucky_sizes_get_no_rule() {
        assert!(rules(&[[100, 95, 99], [100, 85, 101], [100, 94, 96]]).is_empty());
        assert_eq!(rules(&[[100, 120, 120], [100, 50, 52], [100, 52, 49], [100, 50, 55]]), ["a 4-64"]);
        assert_eq!(rules(&[[100, 50, 90], [100, 50, 90], [100, 90, 40], [100, 300, 300]]), ["a 1-8", "b 9-16"]);
    }
}
