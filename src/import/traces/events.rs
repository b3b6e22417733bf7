//! Streams the JSON of a `torch.profiler` trace, and keeps a few words of each event.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{ErrorKind, Read};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::calls::{Arguments, Details};
use super::intervals::{LONGEST, Span};
use crate::import::ImportError;
use crate::text::printable;

const CHUNK: usize = 1 << 20;
const LONGEST_VALUE: usize = 64 << 20;
const MAX_EVENTS: usize = 40_000_000;
const MAX_NAMES: usize = 1 << 20;
const LONGEST_NAME: usize = 400;

/// The kinds of event that matter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Python,
    Annotation,
    Operator,
    Launch,
    Kernel,
}

/// Something that lasted a while.
#[derive(Clone, Copy)]
pub struct Event {
    pub span: Span,
    pub category: Category,
    /// An index into the names.
    pub name: u32,
    pub thread: u32,
    /// What joins a kernel to its launch.
    pub correlation: u32,
    /// An index into the details, for an event of communication.
    pub details: Option<u32>,
}

/// What the trace says of its rank.
#[derive(Default, Deserialize)]
pub struct DistributedInfo {
    pub backend: Option<String>,
    pub rank: Option<usize>,
    pub world_size: Option<usize>,
    #[serde(default)]
    pub pg_config: serde_json::Value,
}

/// All that is kept of one file. Times count from its first event.
#[derive(Default)]
pub struct Events {
    pub info: DistributedInfo,
    pub host: Option<String>,
    pub is_on_amd: bool,
    pub origin: Option<f64>,
    pub kept: Vec<Event>,
    /// How many events that matter have no start or length that can be right.
    pub untimed: usize,
    pub names: Vec<Arc<str>>,
    pub details: Vec<Details>,
    name_indices: HashMap<Vec<u8>, u32>,
    threads: HashMap<String, u32>,
}

/// Names are bytes, because the Python tracer now and then writes one that is no text.
#[derive(Deserialize)]
struct EventInFile<'a> {
    #[serde(default, borrow)]
    cat: Cow<'a, [u8]>,
    #[serde(default, borrow)]
    name: Cow<'a, [u8]>,
    #[serde(borrow)]
    tid: Option<&'a RawValue>,
    ts: Option<f64>,
    dur: Option<f64>,
    #[serde(default, borrow)]
    args: Arguments<'a>,
}

/// A window on a text that is too long to hold.
struct Stream<R> {
    input: R,
    buffer: Vec<u8>,
    place: usize,
    /// Of the buffer's start in the text.
    offset: usize,
}

pub fn is_trace(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    head.contains("\"traceEvents\"") || head.contains("\"schemaVersion\"") && head.contains("\"distributedInfo\"")
}

impl<R: Read> Stream<R> {
    fn refill(&mut self) -> Result<(), ImportError> {
        self.buffer.drain(..self.place);
        self.offset += std::mem::take(&mut self.place);
        let cut = || ImportError::Trace("is cut short. The job may have ended while it was being written".into());
        match self.input.by_ref().take(CHUNK.max(self.buffer.len()) as u64).read_to_end(&mut self.buffer) {
            Ok(0) => Err(cut()),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(cut()),
            Ok(_) if self.buffer.len() > LONGEST_VALUE => {
                Err(self.damaged("a value is longer than the limit of 64 MiB"))
            }
            other => Ok(other.map(drop)?),
        }
    }

    fn damaged(&self, why: &str) -> ImportError {
        ImportError::Trace(format!("is damaged near byte {}: {}", self.offset + self.place, printable(why)))
    }

    /// The next sign that is no white space and no comma. It is left in the stream.
    fn peek(&mut self) -> Result<u8, ImportError> {
        loop {
            match self.buffer.get(self.place) {
                Some(sign) if sign.is_ascii_whitespace() || *sign == b',' => self.place += 1,
                Some(&sign) => return Ok(sign),
                None => self.refill()?,
            }
        }
    }

    fn takes(&mut self, sign: u8) -> Result<bool, ImportError> {
        let is_next = self.peek()? == sign;
        self.place += usize::from(is_next);
        Ok(is_next)
    }

    /// `parse` returns a value and its length. It is asked again with more text while the value may go on.
    fn value<T>(&mut self, mut parse: impl FnMut(&[u8]) -> serde_json::Result<(T, usize)>) -> Result<T, ImportError> {
        self.peek()?;
        loop {
            let rest = &self.buffer[self.place..];
            match parse(rest) {
                // Only a number can seem whole where it is cut.
                Ok((value, length)) if length < rest.len() || !rest[length - 1].is_ascii_digit() => {
                    self.place += length;
                    return Ok(value);
                }
                Err(error) if !error.is_eof() => {
                    return Err(self.damaged(error.to_string().split(" at line").next().unwrap_or_default()));
                }
                _ => self.refill()?,
            }
        }
    }

    fn owned<T: for<'a> Deserialize<'a>>(&mut self) -> Result<T, ImportError> {
        self.value(|text| first_value(text))
    }
}

fn first_value<'a, T: Deserialize<'a>>(text: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    Ok((value, values.byte_offset()))
}

impl Events {
    pub fn read(input: impl Read) -> Result<Self, ImportError> {
        let (mut stream, mut all) = (Stream { input, buffer: Vec::new(), place: 0, offset: 0 }, Self::default());
        stream.takes(b'{')?;
        while !stream.takes(b'}')? {
            let key: String = stream.owned()?;
            stream.takes(b':')?;
            match key.as_str() {
                "distributedInfo" => all.info = stream.owned()?,
                "host_name" => all.host = stream.owned::<Option<String>>()?.as_deref().map(printable),
                "deviceProperties" => {
                    let devices = stream.owned::<serde_json::Value>()?.to_string();
                    all.is_on_amd = ["AMD", "Instinct", "Radeon"].iter().any(|word| devices.contains(word));
                }
                "traceEvents" if stream.takes(b'[')? => {
                    while !stream.takes(b']')? {
                        stream.value(|text| first_value(text).map(|(event, length)| (all.add(&event), length)))?;
                        if all.kept.len() > MAX_EVENTS || all.names.len().max(all.threads.len()) > MAX_NAMES {
                            return Err(ImportError::Trace(format!(
                                "has more than the limit of {MAX_EVENTS} events or {MAX_NAMES} names"
                            )));
                        }
                    }
                }
                _ => _ = stream.owned::<IgnoredAny>()?,
            }
        }
        (all.name_indices, all.threads) = Default::default();
        Ok(all)
    }

    fn add(&mut self, event: &EventInFile) -> Option<()> {
        let category = match &*event.cat {
            b"python_function" => Category::Python,
            b"user_annotation" => Category::Annotation,
            b"cpu_op" | b"Operator" => Category::Operator,
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" => Category::Launch,
            b"kernel" | b"Kernel" => Category::Kernel,
            _ => return None,
        };
        let span = self.span_of(event);
        self.untimed += usize::from(span.is_none());
        let span = span?;
        let name = self.name_indices.get(&*event.name).copied().unwrap_or_else(|| {
            self.names
                .push(printable(&String::from_utf8_lossy(&event.name[..event.name.len().min(LONGEST_NAME)])).into());
            *self.name_indices.entry(event.name.to_vec()).or_insert(self.names.len() as u32 - 1)
        });
        let (id, count) = (event.tid.map_or("", RawValue::get), self.threads.len() as u32);
        let thread = self.threads.get(id).copied().unwrap_or_else(|| *self.threads.entry(id.into()).or_insert(count));
        let details =
            Details::of(category == Category::Kernel, &self.names[name as usize], &event.args).map(|details| {
                self.details.push(details);
                self.details.len() as u32 - 1
            });
        let correlation = event.args.correlation.unwrap_or(0) as u32;
        self.kept.push(Event { span, category, name, thread, correlation, details });
        Some(())
    }

    fn span_of(&mut self, event: &EventInFile) -> Option<Span> {
        let (start, length) = (event.ts?, event.dur.filter(|&micros| micros >= 0.0)? * 1e3);
        let start = (start - *self.origin.get_or_insert(start)) * 1e3;
        (start.abs() + length < LONGEST).then(|| (start.round() as i64, (start + length).round() as i64))
    }

    pub fn name_of(&self, event: &Event) -> &Arc<str> {
        &self.names[event.name as usize]
    }

    pub fn details_of(&self, event: &Event) -> Option<&Details> {
        self.details.get(event.details? as usize)
    }
}
