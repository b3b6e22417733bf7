//! Which places in a program gained or lost time. A rebuild moves lines, so they are matched by their function and order.

use std::collections::BTreeMap;

use serde::Serialize;

use super::job_side::Side;
use crate::model::Watched;

const MAX_SITES: usize = 20;
/// Of the longer run time.
const NOTABLE: f64 = 0.005;

/// The mean rank's seconds at one place, on both sides.
#[derive(Serialize)]
pub struct SiteChange {
    pub site: String,
    pub base_s: f64,
    pub candidate_s: f64,
}

/// By the call and its function and file, and then by line or address: the site's whole name, and its seconds.
type Sites = BTreeMap<String, BTreeMap<u64, (String, f64)>>;

/// `solve (cg.c)` and 41 for `solve (cg.c:41)`. Without debug information it is `libcg.so+0x1a2b`.
fn without_position(site: &str) -> (String, u64) {
    let (body, end) = site.strip_suffix(')').map_or((site, ""), |body| (body, ")"));
    let by_line = body.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let by_address =
        || body.rsplit_once("+0x").and_then(|(file, address)| Some((file, u64::from_str_radix(address, 16).ok()?)));
    by_line.or_else(by_address).map_or((site.into(), 0), |(rest, position)| (format!("{rest}{end}"), position))
}

fn sites(side: &Side, factor: f64) -> Sites {
    let mut sites = Sites::new();
    let mut add = |(function, position): (String, u64), name: String, nanos: f64| {
        sites.entry(function).or_default().entry(position).or_insert((name, 0.0)).1 +=
            factor * nanos / 1e9 / (side.launches.len() * side.steps().unwrap_or(1)) as f64;
    };
    for watched in &side.launches {
        for row in &watched.calls {
            add(without_position(&row.place().to_string()), row.place().to_string(), row.total_ns.0 as f64);
        }
        let heard = watched.heard().count() as f64;
        for function in watched.heard().flat_map(|(_, rank)| &rank.hot) {
            // Its time is the whole function's, and its line only the hottest.
            let name = format!("work in {}", without_position(&function.site).0);
            add((name.clone(), 0), name, function.total().0 as f64 / heard);
        }
    }
    sites
}

/// Of a function's seconds. They are a count of samples, except in a trace.
fn variance(side: &Side, seconds: f64) -> f64 {
    if side.launches[0].traced.is_some() {
        return 0.0;
    }
    let (ranks, hosts) = (side.ranks(), side.profile.latest().job.hosts.len().max(1));
    let period = Watched::sampling_period(ranks.div_ceil(hosts), ranks);
    seconds * period.as_secs_f64() / (ranks * side.launches.len()) as f64
}

/// The largest changes first. The base's times are multiplied by `factor`.
pub fn changes(base: &Side, candidate: &Side, factor: f64) -> Vec<SiteChange> {
    let (mut before, mut after) = (sites(base, factor), sites(candidate, 1.0));
    // A side without samples of the stack would seem to have done no work.
    let has_samples = |sites: &Sites| sites.keys().any(|name| name.starts_with("work in "));
    if has_samples(&before) != has_samples(&after) {
        [&mut before, &mut after].into_iter().for_each(|sites| sites.retain(|name, _| !name.starts_with("work in ")));
    }
    let (mut all, none) = (Vec::new(), BTreeMap::new());
    for function in before.keys().chain(after.keys().filter(|function| !before.contains_key(*function))) {
        let [old, new] = [&before, &after].map(|sites| sites.get(function).unwrap_or(&none));
        let (fewer, more) = if old.len() < new.len() { (old, new) } else { (new, old) };
        let mut add =
            |site: &String, base_s, candidate_s| all.push(SiteChange { site: site.clone(), base_s, candidate_s });
        if old.len() == new.len() {
            old.values()
                .zip(new.values())
                .for_each(|((_, base_s), (site, candidate_s))| add(site, *base_s, *candidate_s));
        } else if fewer.keys().all(|position| more.contains_key(position)) {
            let seconds = |lines: &BTreeMap<u64, (String, f64)>, position| {
                lines.get(position).map_or(0.0, |(_, seconds)| *seconds)
            };
            more.iter().for_each(|(position, (site, _))| add(site, seconds(old, position), seconds(new, position)));
        } else {
            let [base_s, candidate_s] = [old, new].map(|lines| lines.values().map(|(_, seconds)| seconds).sum());
            add(function, base_s, candidate_s);
        }
    }
    let change = |site: &SiteChange| (site.candidate_s - site.base_s).abs();
    all.retain(|site| change(site) >= NOTABLE * (factor * base.seconds()).max(candidate.seconds()));
    let noise = |site: &SiteChange| (variance(base, site.base_s) + variance(candidate, site.candidate_s)).sqrt();
    all.retain(|site| !site.site.starts_with("work in ") || change(site) >= 2.0 * noise(site));
    all.sort_by(|a, b| change(b).total_cmp(&change(a)));
    all.truncate(MAX_SITES);
    all
}
