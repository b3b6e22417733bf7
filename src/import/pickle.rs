//! Reads a pickle of plain data, as a stream and within limits. One that names any code is refused.
//!
//! serde-pickle cannot read the stack frames that a flight-recorder dump shares between its entries, and its forks check no
//! limit until they have built the whole value.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};

use crate::units::{Bytes, MIB};

/// A flight-recorder dump is 5 deep.
const MAX_DEPTH: u8 = 12;
/// With a shared value counted each time that it is used. 20,000 calls with 100 stack frames each have 15 million.
const MAX_VALUES: u64 = 20_000_000;
/// Such a dump takes about 100 MiB.
const MAX_MEMORY: Bytes = Bytes(192 * MIB);
/// Each instruction is charged this much, which covers a place on the stack or in a container.
const INSTRUCTION_BYTES: u64 = 32;
const CONTAINER_BYTES: u64 = 96;

#[derive(Clone, Copy)]
enum Value {
    /// None, and what nothing here needs: floats, bytes and very large integers.
    Nothing,
    Bool(bool),
    Integer(i64),
    /// A range of the pickle's `text`.
    Text(u32, u32),
    /// An index into its `containers`.
    Container(u32),
}

/// A list, tuple or set, or a dictionary with its keys and values in turn.
struct Container {
    items: Vec<Value>,
    is_dictionary: bool,
    depth: u8,
    values: u64,
    /// Whether another container holds it. It may then grow no more, which also rules out cycles.
    is_held: bool,
}

/// All the values of one pickle.
#[derive(Default)]
pub struct Pickle {
    text: String,
    containers: Vec<Container>,
    stack: Vec<Value>,
}

/// One value, for serde to read.
#[derive(Clone, Copy)]
pub struct Node<'a>(&'a Pickle, Value);

struct Machine<R> {
    input: R,
    pickle: Pickle,
    marks: Vec<usize>,
    memo: HashMap<u64, Value>,
    memory: u64,
}

const DAMAGED: &str = "its instructions do not fit together";

impl Pickle {
    pub fn is_one(head: &[u8]) -> bool {
        matches!(head, [0x80, 2..=5, ..])
    }

    pub fn read(input: impl BufRead) -> Result<Self, String> {
        let mut machine =
            Machine { input, pickle: Self::default(), marks: Vec::new(), memo: HashMap::new(), memory: 0 };
        loop {
            machine.charge(INSTRUCTION_BYTES)?;
            match machine.number(1)? as u8 {
                b'.' => return Ok(machine.pickle),
                code => machine.execute(code)?,
            }
        }
    }

    pub fn root(&self) -> Node<'_> {
        Node(self, self.stack.last().copied().unwrap_or(Value::Nothing))
    }
}

impl<R: BufRead> Machine<R> {
    /// The codes are those of Python's `pickletools`, for protocols 2 to 5.
    fn execute(&mut self, code: u8) -> Result<(), String> {
        let height = self.pickle.stack.len();
        let last = |count: usize| height.checked_sub(count).ok_or(DAMAGED);
        let value = match code {
            // The protocol, and a frame's length.
            0x80 => return self.number(1).map(drop),
            0x95 => return self.number(8).map(drop),
            b'(' => {
                self.marks.push(height);
                return Ok(());
            }
            b'a' => return self.fill(last(1)?),
            b's' => return self.fill(last(2)?),
            b'e' | b'u' | 0x90 => {
                let mark = self.marks.pop().ok_or(DAMAGED)?;
                return self.fill(mark);
            }
            b'q' | b'r' | 0x94 => {
                let key =
                    if code == 0x94 { self.memo.len() as u64 } else { self.number(if code == b'q' { 1 } else { 4 })? };
                self.memo.insert(key, self.pickle.stack[last(1)?]);
                return Ok(());
            }
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                *self.memo.get(&key).ok_or(DAMAGED)?
            }
            b'N' => Value::Nothing,
            0x88 | 0x89 => Value::Bool(code == 0x88),
            b'K' => Value::Integer(self.number(1)? as i64),
            b'M' => Value::Integer(self.number(2)? as i64),
            b'J' => Value::Integer((self.number(4)? as i32).into()),
            0x8a => self.long()?,
            b'G' => self.number(8).map(|_| Value::Nothing)?,
            b'C' => self.bytes(1).map(|_| Value::Nothing)?,
            b'B' => self.bytes(4).map(|_| Value::Nothing)?,
            0x8c | b'U' => self.text(1)?,
            b'X' | b'T' => self.text(4)?,
            b']' | b')' | 0x8f | b'}' => self.container(code == b'}', height)?,
            0x85..=0x87 => self.container(false, last(usize::from(code - 0x84))?)?,
            b't' | b'l' | b'd' | 0x91 => {
                let mark = self.marks.pop().ok_or(DAMAGED)?;
                self.container(code == b'd', mark)?
            }
            b'c' | 0x93 | b'R' | b'b' | b'i' | b'o' | 0x81 | 0x92 => {
                return Err("it names code, and a dump holds only data".into());
            }
            _ => return Err(format!("it has the pickle instruction {code:#04x}, which no dump needs")),
        };
        self.pickle.stack.push(value);
        Ok(())
    }

    fn charge(&mut self, bytes: u64) -> Result<(), String> {
        self.memory += bytes;
        if self.memory > MAX_MEMORY.0 {
            Err(format!("it would take more than the limit of {MAX_MEMORY}"))
        } else {
            Ok(())
        }
    }

    fn number(&mut self, width: usize) -> Result<u64, String> {
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..width]).map_err(|_| "it is cut short")?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// They follow their length, which has this width.
    fn bytes(&mut self, width: usize) -> Result<Vec<u8>, String> {
        let length = self.number(width)?;
        self.charge(2 * length)?;
        let mut bytes = Vec::new();
        match self.input.by_ref().take(length).read_to_end(&mut bytes) {
            Ok(count) if count as u64 == length => Ok(bytes),
            _ => Err("it is cut short".into()),
        }
    }

    fn long(&mut self) -> Result<Value, String> {
        let bytes = self.bytes(1)?;
        let mut wide = [if bytes.last() >= Some(&0x80) { 0xff } else { 0 }; 8];
        let Some(low) = wide.get_mut(..bytes.len()) else { return Ok(Value::Nothing) };
        low.copy_from_slice(&bytes);
        Ok(Value::Integer(i64::from_le_bytes(wide)))
    }

    fn text(&mut self, width: usize) -> Result<Value, String> {
        let bytes = self.bytes(width)?;
        let start = self.pickle.text.len() as u32;
        self.pickle.text.push_str(&String::from_utf8_lossy(&bytes));
        Ok(Value::Text(start, self.pickle.text.len() as u32))
    }

    /// A new one, of the stack's values from `first` on.
    fn container(&mut self, is_dictionary: bool, first: usize) -> Result<Value, String> {
        self.charge(CONTAINER_BYTES)?;
        let index = self.pickle.containers.len();
        self.pickle.containers.push(Container {
            items: Vec::new(),
            is_dictionary,
            depth: 1,
            values: 1,
            is_held: false,
        });
        self.move_into(index, first).map(|()| Value::Container(index as u32))
    }

    /// Moves the stack's values from `first` on into the container below them.
    fn fill(&mut self, first: usize) -> Result<(), String> {
        match first.checked_sub(1).and_then(|below| self.pickle.stack.get(below)) {
            Some(&Value::Container(index)) => self.move_into(index as usize, first),
            _ => Err(DAMAGED.into()),
        }
    }

    fn move_into(&mut self, index: usize, first: usize) -> Result<(), String> {
        let Pickle { containers, stack, .. } = &mut self.pickle;
        let (mut depth, mut values) = (containers[index].depth, containers[index].values);
        for item in stack.get(first..).ok_or(DAMAGED)? {
            match *item {
                Value::Container(inner) => {
                    let inner = &mut containers[inner as usize];
                    inner.is_held = true;
                    depth = depth.max(inner.depth + 1);
                    values += inner.values;
                }
                // Reading a long text many times costs as much as reading many values.
                Value::Text(start, end) => values += 1 + u64::from(end - start) / 256,
                _ => values += 1,
            }
        }
        let container = &mut containers[index];
        if depth > MAX_DEPTH || container.is_held {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        if values > MAX_VALUES {
            return Err(format!("it has more than the limit of {MAX_VALUES} values"));
        }
        (container.depth, container.values) = (depth, values);
        container.items.extend(stack.drain(first..));
        Ok(())
    }
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self(pickle, value) = self;
        match value {
            Value::Nothing => visitor.visit_unit(),
            Value::Bool(truth) => visitor.visit_bool(truth),
            Value::Integer(number) => visitor.visit_i64(number),
            Value::Text(start, end) => visitor.visit_borrowed_str(&pickle.text[start as usize..end as usize]),
            Value::Container(index) => {
                let Container { items, is_dictionary, .. } = &pickle.containers[index as usize];
                if *is_dictionary {
                    let pairs = items.chunks_exact(2).map(|pair| (Self(pickle, pair[0]), Self(pickle, pair[1])));
                    visitor.visit_map(MapDeserializer::new(pairs))
                } else {
                    visitor.visit_seq(SeqDeserializer::new(items.iter().map(|&item| Self(pickle, item))))
                }
            }
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map struct enum identifier
    }
}

impl<'de> IntoDeserializer<'de> for Node<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde::Deserialize;

    use super::*;

    fn json(bytes: &[u8]) -> Result<String, String> {
        let pickle = Pickle::read(bytes)?;
        serde_json::Value::deserialize(pickle.root()).map(|value| value.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn shared_values_and_every_width_of_integer_are_read() {
        // As Python 3.11 writes {'a': [s, s], 'b': (-1, 300, 2**40, -2**40, True)} with s = ['x'].
        let bytes = b"\x80\x04\x95\x00\x00\x00\x00\x00\x00\x00\x00}\x94(\x8c\x01a\x94]\x94(]\x94\x8c\x01x\x94ah\x03e\x8c\x01b\x94(J\xff\xff\xff\xffM,\x01\x8a\x06\x00\x00\x00\x00\x00\x01\x8a\x06\x00\x00\x00\x00\x00\xff\x88t\x94u.";
        assert_eq!(json(bytes).unwrap(), r#"{"a":[["x"],["x"]],"b":[-1,300,1099511627776,-1099511627776,true]}"#);
    }

    #[test]
    fn an_endless_stream_is_refused_while_it_is_read() {
        for (start, repeated, cause) in [
            (&b"N"[..], 0x85, "nested more than"),
            (b"", b']', "limit of 192"),
            (b"X\xff\xff\xff\x7f", b'x', "limit of 192"),
        ] {
            let endless = std::io::BufReader::new(start.chain(std::io::repeat(repeated)));
            assert!(Pickle::read(endless).err().unwrap().contains(cause), "{cause}");
        }
    }

    #[test]
    fn a_short_pickle_that_stands_for_very_much_is_refused() {
        assert!(json(b"]q\x00h\x00a.").unwrap_err().contains("nested"));
        let level = |below: u8| [&b"("[..], &[b'h', below].repeat(100), &[b't', b'q', below + 1]].concat();
        let bomb = [b"]q\x00".to_vec(), level(0), level(1), level(2), level(3), b".".to_vec()].concat();
        assert!(json(&bomb).unwrap_err().contains("values"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_instructions_give_a_value_or_a_reason(codes in prop::collection::vec(prop::sample::select(&b"(]})aseutldqhNK\x00\x85\x86\x94"[..]), 0..24)) {
            let outcome = json(&[&codes[..], b"..."].concat());
            prop_assert!(!outcome.unwrap_or_else(|reason| reason).is_empty());
        }
    }
}
