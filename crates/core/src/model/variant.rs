//! Joins the profiles of a run's variants into one. Each variant is a job of its own, with a profile of its own.

use std::sync::Arc;

use super::{Finding, Profile, Skipped};

impl Profile {
    /// Adds one more launch of a watched job. The curves are those of each variant's latest that has any.
    pub fn add_watched_launch(&mut self, variant: Option<&str>, own: &Self) {
        self.cases.retain(|case| own.cases.is_empty() || case.key.variant.as_deref() != variant);
        let findings = self.findings.len();
        match variant {
            Some(name) => self.add_variant(name, own),
            None => _ = self.append(own, ""),
        }
        // What every launch says is said once.
        let number = self.launches.len();
        for finding in self.findings.split_off(findings) {
            match self.findings.iter_mut().find(|known| known.message == finding.message) {
                Some(known) => known.launches.push(number),
                None => self.findings.push(Finding { launches: vec![number], ..finding }),
            }
        }
        self.launches[number - 1].start_ns = self.elapsed_ns;
        (self.elapsed_ns, self.activity) = (self.elapsed_ns + own.elapsed_ns, own.activity);
    }

    /// Adds what one variant's own profile holds: its launches after those that are there, and likewise its cases.
    pub fn add_variant(&mut self, name: &str, own: &Self) {
        let (launches, cases) = self.append(own, &format!("Variant {name}: "));
        self.launches[launches..].iter_mut().for_each(|launch| launch.variant = Some(name.into()));
        self.cases[cases..].iter_mut().for_each(|case| _ = Arc::make_mut(case).key.variant.get_or_insert(name.into()));
        self.skipped.extend(
            own.skipped.iter().map(|skipped| Skipped { what: format!("{} {name}", skipped.what), ..skipped.clone() }),
        );
    }

    /// A copy with only one variant's launches, for telling what differed. It has no cases.
    pub fn launches_of(&self, variant: Option<&str>) -> Self {
        let launches = self.launches.iter().filter(|launch| launch.variant.as_deref() == variant).cloned().collect();
        Self { tool: self.tool.clone(), launches, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::{joined, measured, planned};

    #[test]
    fn each_variants_times_stay_with_its_own_hosts() {
        let mut both = Profile::default();
        for name in ["a", "b"] {
            let mut own = Profile::default();
            let launch = |number| [joined(&["n0", &format!("{name}{number}")]), planned(2), measured(&[0, number])];
            [launch(1), launch(2)].concat().into_iter().for_each(|event| own.apply(event));
            both.add_variant(name, &own);
        }
        assert!(both.is_consistent() && both.in_launch(&both.cases[0], 2).is_none());
        let found = both.in_launch(&both.cases[1], 2).unwrap();
        assert_eq!((found.launch.job.host_name(1), found.times.late_ns[1].0), (Some("b1"), 1));
        assert_eq!(both.cases[1].launch_logarithms().into_keys().collect::<Vec<_>>(), [2, 3]);
    }
}
