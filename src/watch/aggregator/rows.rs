//! Sums the ranks' rows into the job's.

use std::collections::HashMap;

use collscope_watch::calls::{Class, Form, Operation, REDUCTIONS, RowKey, Size, TYPES};

use super::catalog::{CallKind, Transfers};
use super::snapshot::JobSnapshot;
use super::waiting::Waiting;
use crate::model::{Backend, BackendName, CallRow, Case, Course, Groups, Vendor};
use crate::units::{Bytes, Nanos};

/// Any further ones are summed by function.
const MAX_ROWS: usize = 4000;
/// The mean of fewer matched calls than this could be far from that of all.
const MIN_MATCHED: u64 = 5;

/// What the kinds of call that make one row have in common. Groups of one rule share a row.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Label<'a> {
    key: RowKey,
    communicator: Option<(Groups, usize, String)>,
    site: Option<&'a str>,
}

/// Over all ranks.
#[derive(Clone, Default)]
struct Sums {
    callers: usize,
    last_caller: Option<usize>,
    calls: u64,
    bytes: u64,
    timed: u64,
    time: u64,
    in_flight: u64,
    open: u64,
    /// The mean time of the rank that has the least.
    fastest: Option<f64>,
    waiting: Option<f64>,
    has_mixed_types: bool,
    courses: [Course; 2],
}

fn workload(operation: Operation) -> Option<&'static str> {
    use Operation as O;
    Some(match operation {
        O::Barrier => "barrier",
        O::Bcast => "broadcast",
        O::Reduce => "reduce",
        O::Allreduce => "all-reduce",
        O::Scan => "scan",
        O::Exscan => "exscan",
        O::ReduceScatter | O::ReduceScatterBlock => "reduce-scatter",
        O::Gather | O::Gatherv => "gather",
        O::Scatter | O::Scatterv => "scatter",
        O::Allgather | O::Allgatherv => "all-gather",
        O::Alltoall => "all-to-all",
        O::Alltoallv | O::Alltoallw => "all-to-all-v",
        _ if operation.class() == Class::Collective => "neighbor",
        _ => return None,
    })
}

/// Most time first.
pub fn by_site(snapshot: &JobSnapshot, waits: &Waiting) -> Vec<CallRow> {
    let mut rows = summed(snapshot, Some(waits), |label| label);
    rows.sort_by(|a, b| (b.total_ns, &a.function).cmp(&(a.total_ns, &b.function)));
    rows
}

/// One for each point of a curve.
pub fn cases(snapshot: &JobSnapshot) -> Vec<Case> {
    let plainer = |mut label: Label| {
        let key = &mut label.key;
        key.form = if key.form == Form::Persistent { Form::Nonblocking } else { key.form };
        key.is_predefined = None;
        key.operation = match key.operation {
            Operation::ReduceScatterBlock => Operation::ReduceScatter,
            Operation::Gatherv => Operation::Gather,
            Operation::Scatterv => Operation::Scatter,
            Operation::Allgatherv => Operation::Allgather,
            Operation::Alltoallw => Operation::Alltoallv,
            other => other,
        };
        Label {
            key: label.key,
            site: None,
            communicator: label.communicator.map(|(rule, ranks, _)| (rule, ranks, String::new())),
        }
    };
    let mut rows = summed(snapshot, None, plainer);
    rows.sort_by_key(|row| std::cmp::Reverse(row.total_ns));
    rows.iter().filter_map(CallRow::case).collect()
}

fn label<'a>(snapshot: &'a JobSnapshot, kind: &CallKind) -> Label<'a> {
    let communicator = kind.group.map(|group| {
        let rule = snapshot.rules[group];
        (
            rule,
            snapshot.catalog.groups[group].size,
            if rule == Groups::Listed { snapshot.members(group) } else { rule.to_string() },
        )
    });
    let factor = snapshot.catalog.missing_factor(kind);
    let size = match kind.key.size {
        Size::Exact(bytes) => Size::Exact(bytes.saturating_mul(factor)),
        Size::UpTo(bytes) => Size::UpTo(bytes.saturating_mul(factor)),
        other => other,
    };
    Label { key: RowKey { size, ..kind.key }, communicator, site: snapshot.catalog.places.site(kind.site) }
}

/// Without `waits`, the rows have no courses, and only the waiting that a collective's own times show.
fn summed<'a>(
    snapshot: &'a JobSnapshot,
    waits: Option<&Waiting>,
    simplify: impl Fn(Label<'a>) -> Label<'a>,
) -> Vec<CallRow> {
    let kinds = &snapshot.catalog.kinds;
    let mut labels: Vec<Label> = kinds.iter().map(|(kind, _)| label(snapshot, kind)).collect();
    borrow_the_roots_size(&mut labels);
    let (mut indices, mut rows): (HashMap<Label, usize>, Vec<(Label, Sums)>) = Default::default();
    let row_of = |label: Label<'a>| {
        let (label, bare) = (simplify(label.clone()), RowKey::bare(label.key.operation, label.key.form));
        let has_room = rows.len() < MAX_ROWS || indices.contains_key(&label);
        let label = if has_room { label } else { Label { key: bare, communicator: None, site: None } };
        *indices.entry(label).or_insert_with_key(|label| {
            rows.push((label.clone(), Sums::default()));
            rows.len() - 1
        })
    };
    let row_of: Vec<usize> = labels.into_iter().map(row_of).collect();
    let mut of_kinds = vec![Sums::default(); kinds.len()];
    for (rank, kind, totals) in snapshot.counted_rows() {
        let bytes = totals.bytes.saturating_mul(snapshot.catalog.missing_factor(&kinds[kind].0));
        for sums in [&mut of_kinds[kind], &mut rows[row_of[kind]].1] {
            sums.callers += usize::from(sums.last_caller.replace(rank) != Some(rank));
            sums.calls += totals.calls;
            sums.bytes = sums.bytes.saturating_add(bytes);
            sums.timed += totals.timed;
            sums.time += totals.time;
            sums.in_flight += totals.in_flight;
            sums.open += totals.open;
            let mean = (totals.timed > 0).then(|| totals.time as f64 / totals.timed as f64);
            sums.fastest = sums.fastest.into_iter().chain(mean).reduce(f64::min);
        }
    }
    for (index, sums) in of_kinds.iter().enumerate().filter(|(_, sums)| sums.callers > 0) {
        let ((kind, transfers), row) = (&kinds[index], &mut rows[row_of[index]].1);
        row.has_mixed_types |= transfers.has_mixed_types;
        let at_instants = || {
            let split = waits?.of_kind(index)?;
            Some(sums.time as f64 * split.waiting / split.resolved())
        };
        let is_finalize = kind.key.operation == Operation::Finalize;
        let own =
            if is_finalize { Some(sums.time as f64) } else { waiting(kind, *transfers, sums).or_else(at_instants) };
        row.waiting = row.waiting.into_iter().chain(own).reduce(|sum, more| sum + more);
        if waits.is_some() {
            let courses =
                if is_finalize { &idle_courses(snapshot, sums) } else { &snapshot.catalog.growth[index].courses };
            row.courses.iter_mut().zip(courses).for_each(|(all, more)| all.merge(more));
        }
    }
    let (heard, vendor) = (snapshot.heard().count().max(1) as f64, snapshot.vendor());
    rows.into_iter()
        .filter(|(_, sums)| sums.callers > 0)
        .map(|(label, sums)| row(&label, &sums, heard, vendor))
        .collect()
}

fn idle_courses(snapshot: &JobSnapshot, sums: &Sums) -> [Course; 2] {
    let end = snapshot.heard().map(|process| process.time_at(process.status.span)).max().unwrap_or_default();
    [sums.time, sums.calls].map(|amount| {
        let mut course = Course::default();
        course.add(Nanos(end.0.saturating_sub(snapshot.idle.iter().max().map_or(0, |idle| idle.0) + 1)), end, amount);
        course
    })
}

/// Only its root knows the size of an `MPI_Gatherv` or `MPI_Scatterv`. Where a call site has one size, that is everyone's.
fn borrow_the_roots_size(labels: &mut [Label]) {
    let is_rooted = |label: &Label| matches!(label.key.operation, Operation::Gatherv | Operation::Scatterv);
    let mut of_roots: HashMap<Label, Option<RowKey>> = HashMap::new();
    for label in
        labels.iter().filter(|label| is_rooted(label) && !matches!(label.key.size, Size::Unknown | Size::Counter))
    {
        let only = of_roots
            .entry(Label { key: RowKey::bare(label.key.operation, label.key.form), ..label.clone() })
            .or_insert(Some(label.key));
        only.take_if(|key| *key != label.key || !matches!(key.size, Size::Exact(_)));
    }
    for label in labels.iter_mut().filter(|label| is_rooted(label)) {
        label.key = of_roots.get(label).copied().flatten().unwrap_or(label.key);
    }
}

/// The exact total, less the transfer. That is what the last rank took in the matched calls, and at most what the fastest
/// rank took in all.
fn waiting(kind: &CallKind, transfers: Transfers, sums: &Sums) -> Option<f64> {
    let key = kind.key;
    let is_telling =
        key.operation.waits_for_all() && key.size != Size::Exact(0) && matches!(key.form, Form::Blocking | Form::Nccl);
    let fastest = sums.fastest.filter(|_| is_telling && kind.group.is_some())?;
    let is_enough = transfers.calls >= MIN_MATCHED.min(sums.timed / sums.callers as u64).max(1);
    let transfer = if is_enough { fastest.min(transfers.time as f64 / transfers.calls as f64) } else { fastest };
    Some((sums.time as f64 - transfer * sums.timed as f64).max(0.0))
}

fn row(Label { key, communicator, site }: &Label, sums: &Sums, heard: f64, vendor: Vendor) -> CallRow {
    let is_collective = key.operation.class() == Class::Collective;
    let is_nonblocking = matches!(key.form, Form::Nonblocking | Form::Persistent);
    let per_call = |time: f64| (sums.timed > 0).then(|| Nanos((time / sums.timed as f64).round() as u64));
    let (bytes, bin) = match key.size {
        Size::Exact(bytes) => (Some(bytes), None),
        Size::UpTo(top) => (Some((sums.bytes as f64 / sums.calls as f64).round() as u64), Some(top)),
        Size::Unknown | Size::Counter => ((key.operation == Operation::Barrier).then_some(0), None),
    };
    CallRow {
        function: key.operation.function(key.form),
        workload: workload(key.operation).map(String::from),
        backend: match key.form {
            _ if key.operation == Operation::GlooWait => BackendName::Other("gloo".into()),
            Form::Nccl => vendor.backend().into(),
            Form::Blocking => Backend::Mpi.into(),
            Form::Nonblocking | Form::Persistent => Backend::MpiNonblocking.into(),
        },
        groups: communicator.as_ref().map(|&(rule, ..)| rule),
        communicator: communicator.as_ref().map(|(.., words)| words.clone()),
        ranks: communicator.as_ref().map(|&(_, ranks, _)| ranks),
        dtype: TYPES.get(usize::from(key.dtype).wrapping_sub(1)).and_then(|known| known.0.parse().ok()),
        op: REDUCTIONS.get(usize::from(key.op).wrapping_sub(1)).and_then(|name| name.parse().ok()),
        predefined: key.is_predefined.map(|is_predefined| is_predefined && !sums.has_mixed_types),
        bytes: bytes.map(Bytes),
        bin_bytes: bin.map(Bytes),
        site: site.map(String::from),
        callers: sums.callers,
        calls: sums.calls,
        total_ns: Nanos(((sums.time + sums.open) as f64 / heard).round() as u64),
        waiting_ns: sums.waiting.map(|waiting| Nanos((waiting / heard).round() as u64)),
        time_ns: per_call(if is_collective && is_nonblocking { sums.in_flight } else { sums.time } as f64),
        transfer_ns: sums
            .waiting
            .filter(|_| !(is_collective && is_nonblocking))
            .and_then(|waiting| per_call(sums.time as f64 - waiting)),
        time_course: sums.courses[0].clone().rounded(8),
        calls_course: sums.courses[1].clone().rounded(8),
    }
}
