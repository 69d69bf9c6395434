//! Metadata values as GGUF encodes them. Nothing is allocated for a length that the file is too short to hold.

use std::io;

use crate::model::metadata::{Array, Value};
use crate::model::read_at::ReadAhead;

// Limits far above any real model's. A damaged count within them costs little time or memory.
const MAX_STRING_BYTES: u64 = 1 << 28;
const MAX_ARRAY_LENGTH: u64 = 1 << 26;
const MAX_NESTING: usize = 8;

/// The GGUF numbers of the value types.
pub mod value_type {
    pub const U8: u32 = 0;
    pub const I8: u32 = 1;
    pub const U16: u32 = 2;
    pub const I16: u32 = 3;
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const U64: u32 = 10;
    pub const I64: u32 = 11;
    pub const F64: u32 = 12;
}

/// What went wrong, before the caller says where.
pub enum Fault {
    Cut,
    Invalid(String),
    Io(io::Error),
}

pub struct Decoder<R> {
    pub input: R,
    /// Bytes that may still be read.
    pub left: u64,
}

impl<R: ReadAhead> Decoder<R> {
    fn claim(&mut self, bytes: usize) -> Result<(), Fault> {
        self.left = self.left.checked_sub(bytes as u64).ok_or(Fault::Cut)?;
        Ok(())
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.claim(N)?;
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map_err(Fault::Io)?;
        Ok(bytes)
    }

    fn append(&mut self, bytes: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.claim(bytes)?;
        let start = out.len();
        out.resize(start + bytes, 0);
        self.input.read_exact(&mut out[start..]).map_err(Fault::Io)
    }

    pub fn u32(&mut self) -> Result<u32, Fault> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Fault> {
        self.bytes().map(u64::from_le_bytes)
    }

    pub fn count(&mut self, limit: u64) -> Result<usize, Fault> {
        within(self.u64()?, limit, "length")
    }

    pub fn string(&mut self, limit: u64) -> Result<Vec<u8>, Fault> {
        let (length, mut string) = (self.count(limit)?, Vec::new());
        self.append(length, &mut string)?;
        Ok(string)
    }

    pub fn value(&mut self, value_type: u32, depth: usize) -> Result<Value, Fault> {
        Ok(match value_type {
            value_type::U8 => Value::U8(u8::from_le_bytes(self.bytes()?)),
            value_type::I8 => Value::I8(i8::from_le_bytes(self.bytes()?)),
            value_type::U16 => Value::U16(u16::from_le_bytes(self.bytes()?)),
            value_type::I16 => Value::I16(i16::from_le_bytes(self.bytes()?)),
            value_type::U32 => Value::U32(self.u32()?),
            value_type::I32 => Value::I32(i32::from_le_bytes(self.bytes()?)),
            value_type::F32 => Value::F32(f32::from_le_bytes(self.bytes()?)),
            value_type::BOOL => Value::Bool(self.bytes()? != [0]),
            value_type::STRING => Value::String(self.string(MAX_STRING_BYTES)?),
            value_type::ARRAY => Value::Array(self.array(depth)?),
            value_type::U64 => Value::U64(self.u64()?),
            value_type::I64 => Value::I64(i64::from_le_bytes(self.bytes()?)),
            value_type::F64 => Value::F64(f64::from_le_bytes(self.bytes()?)),
            unknown => return Err(Fault::Invalid(format!("has the unknown value type {unknown}"))),
        })
    }

    fn array(&mut self, depth: usize) -> Result<Array, Fault> {
        if depth == MAX_NESTING {
            return Err(Fault::Invalid(format!("has arrays more than {MAX_NESTING} deep")));
        }
        let (element_type, len, mut encoded) = (self.u32()?, self.count(MAX_ARRAY_LENGTH)?, Vec::new());
        self.input.expect(len as u64 * if element_type == value_type::STRING { 8 } else { 1 });
        for _ in 0..len {
            // A vocabulary has 100,000 strings or more, which are copied without an allocation for each.
            if element_type == value_type::STRING {
                let length = self.count(MAX_STRING_BYTES)?;
                put_count(&mut encoded, length);
                self.append(length, &mut encoded)?;
            } else {
                put_value(&mut encoded, &self.value(element_type, depth + 1)?);
            }
        }
        Ok(Array { element_type, len, encoded })
    }
}

pub fn within(number: u64, limit: u64, what: &str) -> Result<usize, Fault> {
    if number > limit {
        return Err(Fault::Invalid(format!("claims a {what} of {number}, and the limit is {limit}")));
    }
    Ok(number as usize)
}

impl Array {
    /// The elements in order.
    pub fn iter(&self) -> impl Iterator<Item = Value> {
        let mut decoder = Decoder { input: &self.encoded[..], left: self.encoded.len() as u64 };
        // The bytes were checked when the array was read.
        (0..self.len).map_while(move |_| decoder.value(self.element_type, 0).ok())
    }

    /// The elements that are strings, with whatever is not UTF-8 replaced.
    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        self.iter().filter_map(|element| match element {
            Value::String(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        })
    }
}

impl Value {
    /// The elements must be of one type. With none, it is an array of strings.
    pub(crate) fn array(elements: impl IntoIterator<Item = Value>) -> Self {
        let mut array = Array { element_type: value_type::STRING, len: 0, encoded: Vec::new() };
        for element in elements {
            (array.element_type, array.len) = (type_of(&element), array.len + 1);
            put_value(&mut array.encoded, &element);
        }
        Self::Array(array)
    }
}

pub fn put_count(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u64).to_le_bytes());
}

pub fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend(bytes);
}

pub fn type_of(value: &Value) -> u32 {
    match value {
        Value::U8(_) => value_type::U8,
        Value::I8(_) => value_type::I8,
        Value::U16(_) => value_type::U16,
        Value::I16(_) => value_type::I16,
        Value::U32(_) => value_type::U32,
        Value::I32(_) => value_type::I32,
        Value::F32(_) => value_type::F32,
        Value::Bool(_) => value_type::BOOL,
        Value::String(_) => value_type::STRING,
        Value::Array(_) => value_type::ARRAY,
        Value::U64(_) => value_type::U64,
        Value::I64(_) => value_type::I64,
        Value::F64(_) => value_type::F64,
    }
}

pub fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::U8(value) => out.extend(value.to_le_bytes()),
        Value::I8(value) => out.extend(value.to_le_bytes()),
        Value::U16(value) => out.extend(value.to_le_bytes()),
        Value::I16(value) => out.extend(value.to_le_bytes()),
        Value::U32(value) => out.extend(value.to_le_bytes()),
        Value::I32(value) => out.extend(value.to_le_bytes()),
        Value::F32(value) => out.extend(value.to_le_bytes()),
        Value::Bool(value) => out.push((*value).into()),
        Value::String(bytes) => put_string(out, bytes),
        Value::Array(array) => {
            out.extend(array.element_type.to_le_bytes());
            put_count(out, array.len);
            out.extend(&array.encoded);
        }
        Value::U64(value) => out.extend(value.to_le_bytes()),
        Value::I64(value) => out.extend(value.to_le_bytes()),
        Value::F64(value) => out.extend(value.to_le_bytes()),
    }
}
