//! Parsing a header from the start of a file, reading little more than the header itself.

use std::collections::HashSet;

use super::values::{Decoder, Fault, within};
use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, Header, MAGIC, TableEntry};
use crate::base::text::printable;
use crate::model::error::Problem;
use crate::model::read_at::ReadAhead;
use crate::model::{Metadata, Value};

// Limits far above any real model's. A damaged count within them costs little time or memory.
const MAX_HEADER_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: u64 = 1 << 20;
const MAX_NAME_BYTES: u64 = 1 << 16;
const MAX_RANK: u64 = 8;
const MAX_ALIGNMENT: u64 = 1 << 24;

const LEAST_KEY_BYTES: u64 = 14;
const LEAST_ENTRY_BYTES: u64 = 24;

pub fn is_start(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

impl Header {
    /// `input` is a file of `file_bytes` bytes for which [`is_start`] holds.
    pub(in crate::model) fn read(input: impl ReadAhead, file_bytes: u64) -> Result<Self, Problem> {
        let within_limit = file_bytes.min(MAX_HEADER_BYTES);
        let mut decoder = Decoder { input, left: within_limit };
        let at = |fault, place: String| match fault {
            Fault::Cut if file_bytes > MAX_HEADER_BYTES => {
                Problem::Damaged { place, fault: format!("takes it past the limit of {MAX_HEADER_BYTES} bytes") }
            }
            Fault::Cut => Problem::HeaderCut { size: file_bytes, place },
            Fault::Invalid(fault) => Problem::Damaged { place, fault },
            Fault::Io(error) => Problem::of_read(error),
        };

        let version = decoder.bytes::<{ MAGIC.len() }>().and_then(|_| decoder.u32());
        match version.map_err(|fault| at(fault, "the version".into()))? {
            2 | 3 => {}
            version if (1..=3).contains(&version.swap_bytes()) => return Err(Problem::BigEndian),
            version => return Err(Problem::Version(version)),
        }
        let tensor_count = decoder.count(MAX_ENTRIES).map_err(|fault| at(fault, "the tensor table".into()))?;
        let key_count = decoder.count(MAX_ENTRIES).map_err(|fault| at(fault, "the metadata".into()))?;

        decoder.input.expect(LEAST_KEY_BYTES * key_count as u64 + LEAST_ENTRY_BYTES * tensor_count as u64);

        let mut metadata = Metadata::default();
        let mut seen = HashSet::new();
        for index in 0..key_count {
            let key = decoder.string(MAX_NAME_BYTES).map_err(|fault| at(fault, format!("the name of key {index}")))?;
            let value = match seen.insert(key.clone()) {
                _ if key.is_empty() => Err(Fault::Invalid("has an empty name".into())),
                false => Err(Fault::Invalid("occurs twice".into())),
                true => decoder.u32().and_then(|value_type| decoder.value(value_type, 0)),
            };
            let value = value.map_err(|fault| at(fault, format!("key {}", printable(&key))))?;
            metadata.entries.push((key, value));
        }

        let mut tensors = Vec::new();
        for index in 0..tensor_count {
            let entry = table_entry(&mut decoder);
            tensors.push(entry.map_err(|fault| at(fault, format!("entry {index} of the tensor table")))?);
        }

        let alignment = match metadata.get(ALIGNMENT_KEY).map(Value::as_u64) {
            None => DEFAULT_ALIGNMENT,
            Some(Some(n @ 1..=MAX_ALIGNMENT)) if n.is_power_of_two() || n.is_multiple_of(8) => n,
            Some(_) => {
                return Err(at(Fault::Invalid("is not a usable alignment".into()), format!("key {ALIGNMENT_KEY}")));
            }
        };
        let data_start = (within_limit - decoder.left).next_multiple_of(alignment);
        Ok(Self { metadata, tensors, data_start, alignment })
    }
}

fn table_entry(decoder: &mut Decoder<impl ReadAhead>) -> Result<TableEntry, Fault> {
    let name = decoder.string(MAX_NAME_BYTES)?;
    let rank = within(decoder.u32()?.into(), MAX_RANK, "rank")?;
    let shape = (0..rank).map(|_| decoder.u64()).collect::<Result<_, _>>()?;
    Ok(TableEntry { name, shape, type_id: decoder.u32()?, offset: decoder.u64()? })
}
