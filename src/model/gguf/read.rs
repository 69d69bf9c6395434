//! Parsing a header. Nothing is allocated for a count until the file has shown the bytes for it.

use std::collections::HashSet;
use std::fs::File;

use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, Header, MAGIC, TableEntry, value_type};
use crate::model::error::Problem;
use crate::model::{Array, Metadata, Value, sniff};
use crate::text::printable;

// Limits far above any real model's. A damaged count within them costs little time or memory.
const MAX_HEADER_BYTES: usize = 1 << 30;
const MAX_ENTRIES: u64 = 1 << 20;
const MAX_NAME_BYTES: u64 = 1 << 16;
const MAX_STRING_BYTES: u64 = 1 << 28;
const MAX_ARRAY_LENGTH: u64 = 1 << 26;
const MAX_NESTING: usize = 8;
const MAX_RANK: u64 = 8;
const MAX_ALIGNMENT: u64 = 1 << 24;

/// What went wrong, before the caller says where.
enum Fault {
    Cut,
    Invalid(String),
}

struct Cursor<'a> {
    rest: &'a [u8],
}

impl Header {
    pub(in crate::model) fn read(file: &File) -> Result<Self, Problem> {
        // SAFETY: the map is only read, lives for the milliseconds that parsing takes, and nothing
        // borrowed from it is kept. Tensor data, which takes long, is read without it.
        #[expect(unsafe_code)]
        let map = unsafe { memmap2::Mmap::map(file)? };
        Self::parse(&map)
    }

    pub(in crate::model) fn parse(file: &[u8]) -> Result<Self, Problem> {
        let Some(rest) = file.strip_prefix(MAGIC) else {
            return Err(Problem::NotGguf(sniff::describe(file)));
        };
        let within_limit = &rest[..rest.len().min(MAX_HEADER_BYTES - MAGIC.len())];
        let mut cursor = Cursor { rest: within_limit };
        let at = |fault, place: String| match fault {
            Fault::Cut if file.len() > MAX_HEADER_BYTES => {
                Problem::Damaged { place, fault: format!("takes it past the limit of {MAX_HEADER_BYTES} bytes") }
            }
            Fault::Cut => Problem::HeaderCut { size: file.len(), place },
            Fault::Invalid(fault) => Problem::Damaged { place, fault },
        };

        match cursor.u32().map_err(|fault| at(fault, "the version".into()))? {
            2 | 3 => {}
            version if (1..=3).contains(&version.swap_bytes()) => return Err(Problem::BigEndian),
            version => return Err(Problem::Version(version)),
        }
        let tensor_count = cursor.count(MAX_ENTRIES).map_err(|fault| at(fault, "the tensor table".into()))?;
        let key_count = cursor.count(MAX_ENTRIES).map_err(|fault| at(fault, "the metadata".into()))?;

        let mut metadata = Metadata::default();
        let mut seen = HashSet::new();
        for index in 0..key_count {
            let key = cursor.string(MAX_NAME_BYTES).map_err(|fault| at(fault, format!("the name of key {index}")))?;
            let value = match seen.insert(key) {
                _ if key.is_empty() => Err(Fault::Invalid("has an empty name".into())),
                false => Err(Fault::Invalid("occurs twice".into())),
                true => cursor.u32().and_then(|value_type| cursor.value(value_type, 0)),
            };
            metadata.entries.push((key.to_vec(), value.map_err(|fault| at(fault, format!("key {}", printable(key))))?));
        }

        let mut tensors = Vec::new();
        for index in 0..tensor_count {
            tensors
                .push(cursor.table_entry().map_err(|fault| at(fault, format!("entry {index} of the tensor table")))?);
        }

        let alignment = match metadata.get(ALIGNMENT_KEY).map(Value::as_u64) {
            None => DEFAULT_ALIGNMENT,
            Some(Some(n @ 1..=MAX_ALIGNMENT)) if n.is_power_of_two() || n.is_multiple_of(8) => n,
            Some(_) => {
                return Err(at(Fault::Invalid("is not a usable alignment".into()), format!("key {ALIGNMENT_KEY}")));
            }
        };
        let data_start = ((MAGIC.len() + within_limit.len() - cursor.rest.len()) as u64).next_multiple_of(alignment);
        Ok(Self { metadata, tensors, data_start, alignment })
    }
}

/// The elements of an array, which was checked when it was read.
pub fn elements(array: &Array) -> impl Iterator<Item = Value> {
    let mut cursor = Cursor { rest: &array.encoded };
    (0..array.len).map_while(move |_| cursor.value(array.element_type, 0).ok())
}

impl<'a> Cursor<'a> {
    fn take(&mut self, bytes: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..bytes).ok_or(Fault::Cut)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Fault::Cut)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn u32(&mut self) -> Result<u32, Fault> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Fault> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn count(&mut self, limit: u64) -> Result<usize, Fault> {
        within(self.u64()?, limit, "length")
    }

    fn string(&mut self, limit: u64) -> Result<&'a [u8], Fault> {
        let length = self.count(limit)?;
        self.take(length)
    }

    fn value(&mut self, value_type: u32, depth: usize) -> Result<Value, Fault> {
        Ok(match value_type {
            value_type::U8 => Value::U8(u8::from_le_bytes(self.bytes()?)),
            value_type::I8 => Value::I8(i8::from_le_bytes(self.bytes()?)),
            value_type::U16 => Value::U16(u16::from_le_bytes(self.bytes()?)),
            value_type::I16 => Value::I16(i16::from_le_bytes(self.bytes()?)),
            value_type::U32 => Value::U32(self.u32()?),
            value_type::I32 => Value::I32(i32::from_le_bytes(self.bytes()?)),
            value_type::F32 => Value::F32(f32::from_le_bytes(self.bytes()?)),
            value_type::BOOL => Value::Bool(self.bytes()? != [0]),
            value_type::STRING => Value::String(self.string(MAX_STRING_BYTES)?.to_vec()),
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
        let element_type = self.u32()?;
        let len = self.count(MAX_ARRAY_LENGTH)?;
        let start = self.rest;
        for _ in 0..len {
            match element_type {
                value_type::STRING => drop(self.string(MAX_STRING_BYTES)?),
                _ => drop(self.value(element_type, depth + 1)?),
            }
        }
        Ok(Array { element_type, len, encoded: start[..start.len() - self.rest.len()].to_vec() })
    }

    fn table_entry(&mut self) -> Result<TableEntry, Fault> {
        let name = self.string(MAX_NAME_BYTES)?.to_vec();
        let rank = within(self.u32()?.into(), MAX_RANK, "rank")?;
        let shape = (0..rank).map(|_| self.u64()).collect::<Result<_, _>>()?;
        Ok(TableEntry { name, shape, type_id: self.u32()?, offset: self.u64()? })
    }
}

fn within(number: u64, limit: u64, what: &str) -> Result<usize, Fault> {
    if number > limit {
        return Err(Fault::Invalid(format!("claims a {what} of {number}, and the limit is {limit}")));
    }
    Ok(number as usize)
}
