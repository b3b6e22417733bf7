//! Diagnosis. Each file looks at one kind of evidence; a healthy run gets no warning.

mod ending;
mod placement;

use std::cmp::Reverse;

use super::{Panel, Source};
use crate::model::Finding;
use crate::text::printable;

pub fn diagnose(sources: &[Source], _panels: &[Panel]) -> Vec<Finding> {
    let mut all = Vec::new();
    for source in sources {
        let profile = &source.profile;
        let mut found = profile.findings.clone();
        found.extend(ending::incomplete(source));
        found.extend(placement::oversubscribed(&profile.job));
        let prefix = if sources.len() > 1 { format!("{}: ", source.name) } else { String::new() };
        all.extend(
            found
                .into_iter()
                .map(|finding| Finding { message: printable(&(prefix.clone() + &finding.message)), ..finding }),
        );
    }
    all.sort_by_key(|finding| (Reverse(finding.severity), finding.kind));
    all
}
