//! Laying out a new file, in the form that both llama.cpp's loader and the specification accept.

use super::values::{put_count, put_string, put_value, type_of};
use super::{MAGIC, TableEntry, alignment};
use crate::format::Format;
use crate::model::Metadata;

const VERSION: u32 = 3;

pub struct NewTensor<'a> {
    pub name: &'a [u8],
    pub shape: &'a [u64],
    /// It must have a GGUF id, and fit the row.
    pub format: &'static Format,
}

/// A file before its tensor data is written. Gaps are zeros.
pub struct Layout {
    pub header: Vec<u8>,
    /// Each tensor's bytes within the file.
    pub places: Vec<std::ops::Range<u64>>,
    pub file_bytes: u64,
}

/// Places the tensors in order, with no gaps but padding.
pub fn lay_out(metadata: &Metadata, tensors: &[NewTensor<'_>]) -> Layout {
    let alignment = alignment(metadata);
    let (mut table, mut places, mut end) = (Vec::new(), Vec::new(), 0u64);
    for &NewTensor { name, shape, format } in tensors {
        let type_id = format.gguf_id().expect("the plan admits only formats with an id");
        table.push(TableEntry { name: name.into(), shape: shape.into(), type_id, offset: end });
        let bytes = format.stored_bytes(shape.iter().product()).expect("shapes are bounded when they are read");
        places.push(end..end + bytes);
        end = (end + bytes).next_multiple_of(alignment);
    }

    let header = encode(metadata, &table);
    let data_start = (header.len() as u64).next_multiple_of(alignment);
    let places = places.into_iter().map(|place| data_start + place.start..data_start + place.end).collect();
    Layout { header, places, file_bytes: data_start + end }
}

/// A header, without the padding after it.
pub fn encode(metadata: &Metadata, table: &[TableEntry]) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.extend(VERSION.to_le_bytes());
    put_count(&mut header, table.len());
    put_count(&mut header, metadata.entries.len());
    for (key, value) in metadata.iter() {
        put_string(&mut header, key);
        header.extend(type_of(value).to_le_bytes());
        put_value(&mut header, value);
    }
    for TableEntry { name, shape, type_id, offset } in table {
        put_string(&mut header, name);
        header.extend((shape.len() as u32).to_le_bytes());
        header.extend(shape.iter().flat_map(|size| size.to_le_bytes()));
        header.extend(type_id.to_le_bytes());
        header.extend(offset.to_le_bytes());
    }
    header
}
