//! One rank's flight-recorder dump, reduced to what tells its calls apart. A job's dumps are all in memory at once.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::io::BufRead;
use std::sync::Arc;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::ImportError;
use super::pickle::Pickle;
use crate::model::MAX_RANKS;
use crate::text::{abridged, printable};
use crate::units::Rank;

/// One rank's file.
pub struct Dump {
    pub(super) entries: Vec<Entry>,
    pub(super) pg_config: BTreeMap<String, GroupConfig>,
    /// By process group name: the number of the latest collective that the rank has enqueued.
    pub(super) enqueued: BTreeMap<String, u64>,
}

/// What a dump says of one process group.
#[derive(Deserialize)]
pub(super) struct GroupConfig {
    /// A list, written as text.
    pub ranks: String,
}

/// One call.
pub(super) struct Entry {
    pub record_id: u64,
    /// Its name and description.
    pub process_group: Arc<(String, String)>,
    pub collective_seq_id: u64,
    /// What all members must agree on, such as `nccl:all_reduce of 1024 Float`.
    pub signature: Arc<String>,
    /// Such as ` at step (train.py:14)`, or empty.
    site: Arc<String>,
    pub is_p2p: bool,
    pub retired: bool,
}

#[derive(Deserialize)]
struct DumpFile<'a> {
    #[serde(default, borrow)]
    entries: Vec<EntryInFile<'a>>,
    pg_config: BTreeMap<String, GroupConfig>,
    /// By the rank's own number for the group, which is not the group's name.
    #[serde(default)]
    pg_status: BTreeMap<String, GroupStatus>,
}

#[derive(Deserialize)]
struct GroupStatus {
    /// A number in a pickle, and text in JSON. It is -1 before the first.
    last_enqueued_collective: serde_json::Value,
}

#[derive(Deserialize)]
struct EntryInFile<'a> {
    record_id: u64,
    #[serde(default)]
    pg_id: u64,
    process_group: (String, String),
    #[serde(alias = "seq_id")]
    collective_seq_id: u64,
    #[serde(borrow)]
    profiling_name: Cow<'a, str>,
    input_sizes: Vec<Vec<u64>>,
    #[serde(default)]
    input_dtypes: Vec<String>,
    #[serde(default)]
    is_p2p: bool,
    /// Gloo leaves `state` at `scheduled`, so this is what says that a call is over.
    retired: bool,
    /// The JSON form has no frames.
    #[serde(default, rename = "frames", deserialize_with = "site_in_frames")]
    site: String,
}

#[derive(Deserialize)]
struct Frame<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    filename: Cow<'a, str>,
    line: u64,
}

/// The innermost frame that is not PyTorch's own.
fn site_in_frames<'de, D: Deserializer<'de>>(frames: D) -> Result<String, D::Error> {
    struct Frames;
    impl<'de> Visitor<'de> for Frames {
        type Value = String;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a list of stack frames")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut frames: A) -> Result<String, A::Error> {
            while let Some(Frame { name, filename, line }) = frames.next_element()? {
                if !filename.contains("/torch/") {
                    while frames.next_element::<IgnoredAny>()?.is_some() {}
                    return Ok(format!(" at {name} ({}:{line})", filename.rsplit('/').next().unwrap_or_default()));
                }
            }
            Ok(String::new())
        }
    }
    frames.deserialize_seq(Frames)
}

/// A job repeats a few calls, so each distinct value is kept once.
fn shared<T: Eq + Hash>(known: &mut HashSet<Arc<T>>, value: T) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let value = Arc::new(value);
        known.insert(value.clone());
        value
    })
}

impl Dump {
    pub fn is_pickle(head: &[u8]) -> bool {
        Pickle::is_one(head)
    }

    pub fn from_pickle(input: impl BufRead) -> Result<Self, ImportError> {
        let pickle = Pickle::read(input).map_err(ImportError::Dump)?;
        Self::of(DumpFile::deserialize(pickle.root()))
    }

    pub fn from_json(json: &[u8]) -> Result<Self, ImportError> {
        Self::of(serde_json::from_slice(json))
    }

    fn of(file: Result<DumpFile, impl ToString>) -> Result<Self, ImportError> {
        let file = file.map_err(|error| ImportError::Dump(printable(&error.to_string())))?;
        let (mut groups, mut texts) = (HashSet::new(), HashSet::new());
        let mut entries = Vec::with_capacity(file.entries.len());
        // The default group is every rank's first.
        let mut names = BTreeMap::from([(0, "0".to_owned())]);
        for entry in file.entries {
            names.entry(entry.pg_id).or_insert_with(|| entry.process_group.0.clone());
            // This closes a batch of sends and receives, and has the number of the collective before it.
            let ends_a_batch =
                entry.profiling_name.ends_with(":coalesced") && entries.last().is_some_and(|last: &Entry| last.is_p2p);
            entries.push(Entry {
                record_id: entry.record_id,
                collective_seq_id: entry.collective_seq_id,
                signature: shared(&mut texts, entry.signature()),
                process_group: shared(&mut groups, entry.process_group),
                site: shared(&mut texts, entry.site),
                is_p2p: entry.is_p2p || ends_a_batch,
                retired: entry.retired,
            });
        }
        let enqueued = names.into_iter().filter_map(|(id, name)| {
            let number = &file.pg_status.get(&id.to_string())?.last_enqueued_collective;
            Some((name, number.as_i64().or_else(|| number.as_str()?.parse().ok())?.max(0) as u64))
        });
        Ok(Self { entries, enqueued: enqueued.collect(), pg_config: file.pg_config })
    }

    /// A dump does not say its rank. PyTorch ends the file's name with it. Returns the name before it too.
    pub fn rank_in(file_name: &str) -> Result<(&str, Rank), ImportError> {
        let stem = [".gz", ".json", ".pkl", ".pickle"]
            .iter()
            .fold(file_name, |name, extension| name.trim_end_matches(extension));
        let prefix = stem.trim_end_matches(|symbol: char| symbol.is_ascii_digit());
        let rank = stem[prefix.len()..].parse().ok().filter(|&rank| rank < MAX_RANKS);
        let advice = "a flight-recorder dump does not say its rank: end the file's name with it, as PyTorch does";
        Ok((prefix, rank.ok_or(ImportError::Ambiguous(advice.into()))?))
    }
}

impl Entry {
    pub fn describe(&self) -> String {
        format!("{}{}", self.signature, self.site)
    }

    pub fn sites(&self) -> Vec<String> {
        Vec::from_iter(self.site.strip_prefix(" at ").map(printable))
    }

    /// The own place in the group and the peer's, from a name such as `nccl:recv 0<-2`.
    pub fn places(&self) -> Option<(usize, usize)> {
        let (_, places) = self.signature.split_once(' ').filter(|_| self.is_p2p)?;
        let (own, peer) = places.split_once("->").or_else(|| places.split_once("<-"))?;
        Some((own.parse().ok()?, peer.parse().ok()?))
    }

    pub fn is_send(&self) -> bool {
        self.signature.contains("->")
    }
}

impl EntryInFile<'_> {
    /// Ranks may rightly give the uneven collectives different inputs.
    fn signature(&self) -> String {
        let name = &self.profiling_name;
        let is_even = ["all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base"]
            .contains(&name.rsplit(':').next().unwrap_or_default());
        let counts =
            self.input_sizes.iter().map(|shape| shape.iter().fold(1, |count: u64, &side| count.saturating_mul(side)));
        let inputs: Vec<String> =
            counts.zip(&self.input_dtypes).map(|(count, dtype)| format!("{count} {dtype}")).collect();
        if is_even && !inputs.is_empty() { format!("{name} of {}", abridged(&inputs)) } else { name.to_string() }
    }
}
