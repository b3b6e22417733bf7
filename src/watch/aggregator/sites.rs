//! Each call site's time by rank and by caller.

use std::collections::HashMap;

use super::snapshot::JobSnapshot;
use crate::model::{CallPath, CallPlace, SiteDetail, SiteRank};
use crate::units::Nanos;

/// Most time first.
pub fn details(snapshot: &JobSnapshot) -> Vec<SiteDetail> {
    let catalog = snapshot.catalog;
    let mut indices: HashMap<CallPlace, usize> = HashMap::new();
    let mut sites: Vec<(CallPlace, Vec<SiteRank>)> = Vec::new();
    let index_of = |kind| {
        *indices.entry(catalog.call_place(kind)).or_insert_with_key(|place| {
            sites.push((place.clone(), Vec::new()));
            sites.len() - 1
        })
    };
    let site_of: Vec<usize> = (0..catalog.kinds.len()).map(index_of).collect();
    let mut of_kinds = vec![(0, Nanos(0)); catalog.kinds.len()];
    for (rank, kind, totals) in snapshot.counted_rows() {
        let (by_rank, time) = (&mut sites[site_of[kind]].1, Nanos(totals.time + totals.open));
        if by_rank.last().is_none_or(|last| last.rank != rank) {
            by_rank.push(SiteRank { rank, ..SiteRank::default() });
        }
        let Some(own) = by_rank.last_mut() else { continue };
        (own.calls, own.total_ns) = (own.calls + totals.calls, own.total_ns + time);
        if let [Some(low), Some(high)] = totals.peers.map(|peer| (peer as usize).checked_sub(1)) {
            own.peers = Some(own.peers.map_or((low, high), |known| (known.0.min(low), known.1.max(high))));
        }
        of_kinds[kind] = (of_kinds[kind].0 + totals.calls, of_kinds[kind].1 + time);
    }
    let mut paths: Vec<Vec<CallPath>> = vec![Vec::new(); sites.len()];
    for (kind, &(calls, total_ns)) in of_kinds.iter().enumerate().filter(|(_, (calls, _))| *calls > 0) {
        let Some(named) = catalog.places.path(catalog.kinds[kind].0.site) else { continue };
        let known = &mut paths[site_of[kind]];
        match known.iter_mut().find(|path| path.callers == named.callers && path.wrappers == named.wrappers) {
            Some(path) => (path.calls, path.total_ns) = (path.calls + calls, path.total_ns + total_ns),
            None => known.push(CallPath {
                callers: named.callers.clone(),
                wrappers: named.wrappers.clone(),
                calls,
                total_ns,
            }),
        }
    }
    SiteDetail::largest(sites.into_iter().zip(paths).map(|((place, by_rank), paths)| (place, by_rank, paths)))
}
