//! What a trace says of one call. Recent PyTorch puts it on the kernel, and older ones only on the operators around its launch.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Call, Group, Operation};
use crate::collective::{Collective, DataType};
use crate::model::MAX_RANKS;
use crate::text::printable;

/// An event's `args`. Most events are no call, so these are only parsed for one.
#[derive(Default, Deserialize)]
pub struct Arguments<'a> {
    pub correlation: Option<u64>,
    #[serde(borrow, rename = "Collective name")]
    name: Option<&'a RawValue>,
    #[serde(borrow, rename = "In msg nelems")]
    elements_in: Option<&'a RawValue>,
    #[serde(borrow, rename = "Out msg nelems")]
    elements_out: Option<&'a RawValue>,
    #[serde(borrow)]
    dtype: Option<&'a RawValue>,
    #[serde(borrow, rename = "Group size")]
    group_size: Option<&'a RawValue>,
    #[serde(borrow, rename = "Process Group Name")]
    group_name: Option<&'a RawValue>,
    #[serde(borrow, rename = "Process Group Description")]
    group_description: Option<&'a RawValue>,
    #[serde(borrow, rename = "Process Group Ranks")]
    members: Option<&'a RawValue>,
    #[serde(borrow, rename = "Seq")]
    sequence: Option<&'a RawValue>,
    #[serde(borrow, rename = "Dst Rank")]
    destination: Option<&'a RawValue>,
    #[serde(borrow, rename = "Src Rank")]
    source: Option<&'a RawValue>,
    #[serde(borrow, rename = "Input Dims")]
    shapes: Option<&'a RawValue>,
    #[serde(borrow, rename = "Input type")]
    types: Option<&'a RawValue>,
}

/// Each part is `None` where the event does not say.
#[derive(Clone, Default)]
pub struct Details {
    name: Option<String>,
    elements_in: Option<u64>,
    elements_out: Option<u64>,
    dtype: Option<String>,
    group: Option<Group>,
    sequence: Option<u64>,
    peer: Option<usize>,
}

pub fn is_communication_kernel(name: &str) -> bool {
    let name = name.trim_start_matches("void ");
    ["nccl", "rccl", "msccl"].iter().any(|library| name.starts_with(library))
}

fn parsed(raw: Option<&RawValue>) -> Value {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

fn words(raw: Option<&RawValue>) -> Option<String> {
    Some(printable(parsed(raw).as_str()?).chars().take(100).collect())
}

/// Of all the tensors whose shapes these are.
fn elements(shapes: &Value) -> Option<u64> {
    let sides = shapes.as_array()?;
    if sides.iter().all(Value::is_number) {
        return sides.iter().try_fold(1, |count: u64, side| count.checked_mul(side.as_u64()?));
    }
    sides.iter().try_fold(0, |sum: u64, shape| sum.checked_add(elements(shape)?))
}

/// PyTorch has two sets of names: `Float` and `Long`, and C++'s `float` and `long int`.
fn element_type(name: &str) -> (Option<DataType>, Option<u64>) {
    let name = name.trim_start_matches("c10::").to_lowercase();
    let dtype = match name.as_str() {
        "long" | "long int" => Some(DataType::I64),
        "byte" | "unsigned char" | "bool" => Some(DataType::U8),
        "signed char" => Some(DataType::I8),
        _ if name.starts_with("float8_e4m3") => "f8e4m3".parse().ok(),
        _ if name.starts_with("float8_e5m2") => "f8e5m2".parse().ok(),
        other => other.parse().ok(),
    };
    let others =
        [("short", 2), ("complexfloat", 8), ("complex<float>", 8), ("complexdouble", 16), ("complex<double>", 16)];
    let width = others.iter().find(|(start, _)| name.starts_with(start)).map(|&(_, width)| width);
    (dtype, dtype.map(|dtype| dtype.width() as u64).or(width))
}

impl Details {
    /// `None` for an event that is no part of a call.
    pub fn of(is_kernel: bool, name: &str, arguments: &Arguments) -> Option<Self> {
        if let Some(call) = name.strip_prefix("nccl:").or(name.strip_prefix("gloo:")).filter(|_| !is_kernel) {
            let (shapes, types) = (parsed(arguments.shapes), parsed(arguments.types));
            let (call, places) = call.split_once(' ').unwrap_or((call, ""));
            return Some(Self {
                name: Some(call.into()),
                elements_in: elements(&shapes).filter(|_| shapes.get(0).is_some()),
                dtype: types[0].as_str().map(String::from),
                // As in `nccl:recv 0<-2`.
                peer: places.rsplit(['>', '-']).next().and_then(|place| place.parse().ok()),
                ..Self::default()
            });
        }
        let is_of_a_call = if is_kernel { is_communication_kernel(name) } else { name == "record_param_comms" };
        let number = |raw| parsed(raw).as_u64();
        is_of_a_call.then(|| Self {
            name: words(arguments.name),
            elements_in: number(arguments.elements_in),
            elements_out: number(arguments.elements_out),
            dtype: words(arguments.dtype),
            group: number(arguments.group_size).filter(|size| (1..=MAX_RANKS as u64).contains(size)).map(|size| {
                // A long list is shortened with dots, and so is no JSON.
                let listed = parsed(arguments.members).as_str().map(String::from).unwrap_or_default();
                Group {
                    members: serde_json::from_str(&listed).unwrap_or_default(),
                    name: words(arguments.group_name).unwrap_or(printable(&listed)),
                    description: words(arguments.group_description),
                    size: Some(size as usize),
                    own_place: None,
                }
            }),
            sequence: number(arguments.sequence),
            peer: number(arguments.destination).or(number(arguments.source)).map(|place| place as usize),
        })
    }

    /// `other` fills the gaps.
    pub fn or(self, other: Option<&Self>) -> Self {
        let Some(other) = other.cloned() else { return self };
        Self {
            name: self.name.or(other.name),
            elements_in: self.elements_in.or(other.elements_in),
            elements_out: self.elements_out.or(other.elements_out),
            dtype: self.dtype.or(other.dtype),
            group: self.group.or(other.group),
            sequence: self.sequence.or(other.sequence),
            peer: self.peer.or(other.peer),
        }
    }

    /// `event` is the name of its kernel. `only_group` is that of a job that has no other.
    pub fn into_call(self, library: &str, event: &str, groups: &mut Vec<Group>, only_group: Option<usize>) -> Call {
        let of_kernel = event.split(['_', '(']).nth(1).unwrap_or("kernel");
        let name = self.name.unwrap_or_else(|| of_kernel.into());
        let operation = Operation::named(&name);
        let group = self.group.map(|group| {
            groups.iter().position(|known| known.name == group.name).unwrap_or_else(|| {
                groups.push(group);
                groups.len() - 1
            })
        });
        let group = group.or(only_group);
        let (dtype, width) = self.dtype.as_deref().map(element_type).unwrap_or_default();
        let count = match (operation, self.elements_in, self.elements_out) {
            (Operation::Collective(Collective::Barrier), ..) => Some(0),
            (Operation::Collective(Collective::AllToAll), sent, _) => sent,
            (Operation::Collective(Collective::AllGather | Collective::Gather), Some(own), _) => {
                group.and_then(|group| own.checked_mul(groups[group].size? as u64))
            }
            (_, one, other) => one.max(other).filter(|&count| count > 0 || operation != Operation::Messages),
        };
        let name = match operation {
            Operation::Collective(collective) => collective.to_string().replace('-', "_"),
            Operation::Messages => "sendrecv".into(),
            _ => name.to_lowercase(),
        };
        Call {
            function: Arc::from(format!("{library}:{name}")),
            operation,
            span: (0, 0),
            group,
            bytes: count.and_then(|count| count.checked_mul(width.or((count == 0).then_some(0))?)),
            dtype,
            peer: self.peer.filter(|_| operation.is_of_messages()),
            sequence: self.sequence.filter(|_| !operation.is_of_messages()),
            step: 0,
            site: None,
        }
    }
}
