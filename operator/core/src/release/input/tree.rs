//! Reads a document into a tree as kubectl would, and no more of it than fits in an object.
//!
//! A lower limit on the input would not do in its place: a large provider's CRDs come as one list,
//! and a tree of small maps takes a hundred times the memory of its text.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The API server takes no request of more than 3 MiB.
pub const MAX_OBJECT_MIB: usize = 4;
/// What a map costs beyond its text, which bounds the memory that many small ones take.
const MAP_BYTES: usize = 32;

/// How much of one object has been read, in about the bytes that it would take as JSON.
#[derive(Default)]
pub struct Size(Cell<usize>);

impl Size {
    pub fn bytes(&self) -> usize {
        self.0.get()
    }

    pub fn is_too_large(&self) -> bool {
        self.bytes() > MAX_OBJECT_MIB << 20
    }

    fn add(&self, bytes: usize) {
        self.0.set(self.bytes() + bytes);
    }

    /// In YAML 1.1 a key such as `y` or `off` is a boolean, which kubectl then writes as text.
    pub fn next_key<'de, A: MapAccess<'de>>(
        &self,
        map: &mut A,
    ) -> Result<Option<String>, A::Error> {
        Ok(map.next_key_seed(self)?.map(|key| match key {
            Value::String(text) => text,
            other => other.to_string(),
        }))
    }

    fn scalar<E>(&self, value: impl Into<Value>) -> Result<Value, E> {
        self.add(4);
        Ok(value.into())
    }
}

impl<'de> DeserializeSeed<'de> for &Size {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Once an object is too large, its lists and maps are cut short.
impl<'de> Visitor<'de> for &Size {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        self.scalar(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        self.scalar(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.add(text.len());
        self.scalar(&text[..text.floor_char_boundary(MAX_OBJECT_MIB << 20)])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        self.add(MAP_BYTES);
        let mut items = Vec::new();
        while !self.is_too_large() {
            match list.next_element_seed(self)? {
                Some(item) => items.push(item),
                None => return Ok(items.into()),
            }
        }
        IgnoredAny.visit_seq(list)?;
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        self.add(MAP_BYTES);
        let mut fields = Map::new();
        while !self.is_too_large() {
            match self.next_key(&mut map)? {
                Some(key) => drop(fields.insert(key, map.next_value_seed(self)?)),
                None => return Ok(fields.into()),
            }
        }
        IgnoredAny.visit_map(map)?;
        Ok(fields.into())
    }
}
