//! A first pass over a profile's JSON that builds nothing. It finds the format version, and refuses a file that would
//! take too much memory once it is read. A few megabytes of gzip can hold a hundred million list entries.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::ReadError;
use crate::model::MAX_RANKS;
use crate::units::{Bytes, GIB, MIB};

/// The longest lists have an entry for each rank.
const LONGEST_LIST: usize = MAX_RANKS;
const LONGEST_STRING: Bytes = Bytes(MIB);
/// A profile of 100,000 ranks and 240 cases takes about half of this.
const MAX_MEMORY: Bytes = Bytes(2 * GIB);

/// About what each value takes once it is read. A null in a list may stand for a whole missing reading.
const NUMBER_COST: u64 = 8;
const STRING_COST: u64 = 64;
const LIST_COST: u64 = 56;
const RECORD_COST: u64 = 192;

#[derive(Default)]
struct Counts {
    memory: u64,
    broken_limit: Option<String>,
    format_version: Option<u64>,
}

/// What the parent of a value needs to know about it.
enum Value {
    Number(u64),
    Null,
    VersionKey,
    Other,
}

struct Counter<'a> {
    counts: &'a mut Counts,
    is_top: bool,
}

/// The file's format version, if it has one.
pub fn check(json: &[u8]) -> Result<Option<u64>, ReadError> {
    let (mut counts, mut reader) = (Counts::default(), serde_json::Deserializer::from_slice(json));
    let outcome = Counter { counts: &mut counts, is_top: true }.deserialize(&mut reader).and_then(|_| reader.end());
    match (counts.broken_limit, outcome) {
        (Some(limit), _) => Err(ReadError::TooMuch(limit)),
        (None, Err(error)) => Err(ReadError::Damaged(error.to_string())),
        (None, Ok(())) => Ok(counts.format_version),
    }
}

impl Counter<'_> {
    fn inner(&mut self) -> Counter<'_> {
        Counter { counts: self.counts, is_top: false }
    }

    #[cold]
    fn refuse<T, E: Error>(&mut self, limit: String) -> Result<T, E> {
        self.counts.broken_limit = Some(limit);
        Err(E::custom("past a limit"))
    }

    fn spend<E: Error>(&mut self, cost: u64, value: Value) -> Result<Value, E> {
        self.counts.memory += cost;
        if self.counts.memory > MAX_MEMORY.0 {
            return self.refuse(format!("reading it would take more than {MAX_MEMORY} of memory"));
        }
        Ok(value)
    }
}

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_u64<E: Error>(mut self, number: u64) -> Result<Value, E> {
        self.spend(NUMBER_COST, Value::Number(number))
    }

    fn visit_i64<E: Error>(mut self, _: i64) -> Result<Value, E> {
        self.spend(NUMBER_COST, Value::Other)
    }

    fn visit_f64<E: Error>(mut self, _: f64) -> Result<Value, E> {
        self.spend(NUMBER_COST, Value::Other)
    }

    fn visit_bool<E: Error>(mut self, _: bool) -> Result<Value, E> {
        self.spend(NUMBER_COST, Value::Other)
    }

    fn visit_unit<E: Error>(mut self) -> Result<Value, E> {
        self.spend(NUMBER_COST, Value::Null)
    }

    fn visit_str<E: Error>(mut self, text: &str) -> Result<Value, E> {
        if text.len() as u64 > LONGEST_STRING.0 {
            return self.refuse(format!("it has a string longer than {LONGEST_STRING}"));
        }
        self.spend(
            STRING_COST + text.len() as u64,
            if text == "format_version" { Value::VersionKey } else { Value::Other },
        )
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Value, A::Error> {
        let (mut length, mut nulls) = (0, 0);
        while let Some(value) = list.next_element_seed(self.inner())? {
            length += 1;
            nulls += u64::from(matches!(value, Value::Null));
            if length > LONGEST_LIST {
                return self.refuse(format!("it has a list of more than {LONGEST_LIST} entries"));
            }
        }
        self.spend(LIST_COST + nulls * RECORD_COST, Value::Other)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut record: A) -> Result<Value, A::Error> {
        loop {
            let before_key = self.counts.memory;
            let Some(key) = record.next_key_seed(self.inner())? else { break };
            // A field's name is not kept.
            self.counts.memory = before_key + NUMBER_COST;
            let value = record.next_value_seed(self.inner())?;
            if self.is_top && matches!(key, Value::VersionKey) {
                let Value::Number(version) = value else { return Err(Error::custom("format_version is no number")) };
                self.counts.format_version = Some(version);
            }
        }
        self.spend(RECORD_COST, Value::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_top_levels_version_counts() {
        assert_eq!(check(br#"{"a": {"format_version": 7}, "format_version": 2}"#).unwrap(), Some(2));
        assert_eq!(check(br#"{"a": {"format_version": 7}}"#).unwrap(), None);
    }

    #[test]
    fn each_limit_is_named() {
        let list = |entry: &str, count: usize| format!("[{}]", vec![entry; count].join(","));
        for (json, limit) in [
            (list("\"a\"", LONGEST_LIST + 1), "a list of more than 1048576 entries"),
            (format!("\"{}\"", "a".repeat(2 << 20)), "a string longer than 1 MiB"),
            (list(&list("{}", LONGEST_LIST), 11), "more than 2 GiB of memory"),
        ] {
            assert!(check(json.as_bytes()).unwrap_err().to_string().contains(limit), "{limit}");
        }
    }
}
