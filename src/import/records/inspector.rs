//! NCCL Inspector's records: one for each call on each rank of a real job.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::number;
use crate::import::table::ProfileBuilder;
use crate::import::traces::{Call, Group, Operation, RankTrace};
use crate::import::{ImportError, MAX_RANKS, Outcome};
use crate::text::printable;

const MAX_CALLS: usize = 5_000_000;
/// In microseconds: a day.
const LONGEST_CALL: f64 = 864e8;

/// A host and a process id.
type Process = (Option<String>, u64);

/// The calls so far.
#[derive(Clone, Default)]
pub struct Calls {
    /// The latest header and metadata. Some releases write them once for a batch of records.
    heading: (Value, Value),
    /// By process and communicator: the places that it has there. It has one for each of its GPUs.
    places: HashMap<(Process, String), Vec<usize>>,
    indices: HashMap<(Process, usize), usize>,
    traces: Vec<RankTrace>,
    functions: HashMap<String, Arc<str>>,
    count: usize,
}

impl Calls {
    pub fn add(&mut self, record: &Value, builder: &mut ProfileBuilder) -> Outcome {
        if record.get("header").is_some() {
            self.heading = (record["header"].clone(), record["metadata"].clone());
        }
        if let Some(kind) = ["coll", "p2p"].into_iter().find(|kind| record.get(format!("{kind}_perf")).is_some()) {
            builder.unusable_rows += usize::from(self.add_call(kind, &record[format!("{kind}_perf")]).is_none());
            self.count += 1;
        }
        if self.count > MAX_CALLS {
            Err(ImportError::Trace(format!("has more than the limit of {MAX_CALLS} calls")))
        } else {
            Ok(())
        }
    }

    fn add_call(&mut self, kind: &str, call: &Value) -> Option<()> {
        let ((header, metadata), field) = (&self.heading, |name: &str| number(&call[format!("{kind}_{name}")]));
        let size = number(&header["n_ranks"]).filter(|ranks| (1.0..=MAX_RANKS as f64).contains(ranks))? as usize;
        let place = number(&header["rank"]).map(|place| place as usize).filter(|&place| place < size)?;
        let micros = field("exec_time_us").filter(|&micros| micros > 0.0 && micros < LONGEST_CALL)?;
        let name = call[kind].as_str()?;
        let operation = Operation::named(name);
        // It prints the count that the call was given, which for a collective with blocks is one rank's.
        let blocks = if let Operation::Collective(collective) = operation { collective.blocks(size) } else { 1 };
        let bytes = (field("msg_size_bytes")? as u64).checked_mul(blocks)?;
        let process = (metadata["hostname"].as_str().map(printable), number(&metadata["pid"]).unwrap_or(0.0) as u64);
        let id = header["id"].as_str().map_or(size.to_string(), printable);
        let places = self.places.entry((process.clone(), id.clone())).or_default();
        places.extend((!places.contains(&place)).then_some(place));
        let gpu = places.iter().position(|&known| known == place)?;
        let index = *self.indices.entry((process.clone(), gpu)).or_insert_with(|| {
            self.traces.push(RankTrace { host: process.0, backend: "nccl".into(), ..RankTrace::default() });
            self.traces.len() - 1
        });
        let trace = &mut self.traces[index];
        let group = trace.groups.iter().position(|group| group.name == id).unwrap_or_else(|| {
            let description = header["comm_name"].as_str().map(printable);
            trace.groups.push(Group {
                name: id,
                description,
                size: Some(size),
                members: Vec::new(),
                own_place: Some(place),
            });
            trace.groups.len() - 1
        });
        let call = Call {
            function: self
                .functions
                .entry(name.into())
                .or_insert_with(|| printable(&format!("nccl{name}")).into())
                .clone(),
            operation,
            span: (0, 0),
            group: Some(group),
            bytes: Some(bytes),
            dtype: None,
            peer: field("peer").map(|place| place as usize),
            sequence: field("sn").filter(|_| kind == "coll").map(|number| number as u64),
            step: 0,
            site: None,
        };
        trace.add_call_before(number(&metadata["dump_timestamp_us"]), (micros * 1e3).round() as i64, call);
        Some(())
    }

    pub fn add_to(self, builder: &mut ProfileBuilder) {
        builder.traces.extend(self.traces);
    }
}
