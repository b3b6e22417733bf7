//! A watched job's calls, added up by site or by function.

use std::collections::HashMap;

use crate::model::{CallPlace, CallRow, SiteDetail, Watched};
use crate::units::Nanos;

/// The calls of all sizes and communicators.
pub struct CallTotals<'a> {
    pub place: CallPlace,
    /// How many ranks made such calls. The other figures are of the mean rank among those.
    pub callers: usize,
    pub calls: u64,
    pub total: Nanos,
    pub waiting: Option<Nanos>,
    /// The job's mean rank's time in them, less any waiting.
    pub transfer: Nanos,
    /// Most time first.
    pub rows: Vec<&'a CallRow>,
    /// `None` in a time window, since it is of the whole run.
    pub detail: Option<&'a SiteDetail>,
}

impl<'a> CallTotals<'a> {
    /// Most time first, like the next.
    pub fn by_site(watched: &'a Watched) -> Vec<Self> {
        Self::by(watched, CallRow::place)
    }

    pub fn by_function(watched: &'a Watched) -> Vec<Self> {
        let mut all = Self::by(watched, |row| CallPlace { function: row.function.clone(), site: None });
        all.iter_mut().for_each(|totals| totals.detail = None);
        all
    }

    fn by(watched: &'a Watched, place_of: impl Fn(&CallRow) -> CallPlace) -> Vec<Self> {
        let (mut rows, heard): (HashMap<CallPlace, Vec<&CallRow>>, _) = (HashMap::new(), watched.heard().count());
        watched.calls.iter().for_each(|row| rows.entry(place_of(row)).or_default().push(row));
        let details: HashMap<&CallPlace, &SiteDetail> = watched.sites.iter().map(|site| (&site.place, site)).collect();
        let add_up = |(place, rows): (CallPlace, Vec<&'a CallRow>)| {
            let detail = details.get(&place).copied();
            // Without a site, all ranks count, since different ones may have made the calls of different rows.
            let of_rows = rows.iter().map(|row| row.callers).max().filter(|_| place.site.is_some());
            let callers = detail.map(|detail| detail.callers).or(of_rows).unwrap_or(heard).max(1);
            let sum = |figure: fn(&CallRow) -> u64| rows.iter().map(|row| figure(row) as f64).sum::<f64>();
            let of_callers = |time: f64| Nanos((time * heard as f64 / callers as f64).round() as u64);
            let (total, waiting) = (sum(|row| row.total_ns.0), sum(|row| row.waiting_ns.unwrap_or_default().0));
            Self {
                place,
                callers,
                calls: (sum(|row| row.calls) / callers as f64).round() as u64,
                total: of_callers(total),
                waiting: rows.iter().any(|row| row.waiting_ns.is_some()).then(|| of_callers(waiting)),
                transfer: Nanos((total - waiting) as u64),
                detail: detail.filter(|_| watched.window.is_none()),
                rows,
            }
        };
        let mut all: Vec<Self> = rows.into_iter().map(add_up).collect();
        all.sort_by(|a, b| (b.total, &a.place).cmp(&(a.total, &b.place)));
        all
    }
}
