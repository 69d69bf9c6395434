//! Laying out a new file, in the form that both llama.cpp's loader and the specification accept.

use super::{MAGIC, alignment, value_type};
use crate::format::Format;
use crate::model::{Array, Metadata, Value};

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
    let mut header = MAGIC.to_vec();
    header.extend(VERSION.to_le_bytes());
    put_count(&mut header, tensors.len());
    put_count(&mut header, metadata.entries.len());
    for (key, value) in metadata.iter() {
        put_string(&mut header, key);
        header.extend(type_of(value).to_le_bytes());
        put_value(&mut header, value);
    }

    let mut places = Vec::new();
    let mut end = 0u64;
    for NewTensor { name, shape, format } in tensors {
        put_string(&mut header, name);
        header.extend((shape.len() as u32).to_le_bytes());
        header.extend(shape.iter().flat_map(|size| size.to_le_bytes()));
        header.extend(format.gguf_id().expect("the plan admits only formats with an id").to_le_bytes());
        header.extend(end.to_le_bytes());
        let bytes = format.stored_bytes(shape.iter().product()).expect("shapes are bounded when they are read");
        places.push(end..end + bytes);
        end = (end + bytes).next_multiple_of(alignment);
    }

    let data_start = (header.len() as u64).next_multiple_of(alignment);
    let places = places.into_iter().map(|place| data_start + place.start..data_start + place.end).collect();
    Layout { header, places, file_bytes: data_start + end }
}

/// The elements must be of one type. With none, it is an array of strings.
pub fn array_of(elements: impl IntoIterator<Item = Value>) -> Array {
    let mut array = Array { element_type: value_type::STRING, len: 0, encoded: Vec::new() };
    for element in elements {
        (array.element_type, array.len) = (type_of(&element), array.len + 1);
        put_value(&mut array.encoded, &element);
    }
    array
}

fn put_count(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u64).to_le_bytes());
}

fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend(bytes);
}

fn type_of(value: &Value) -> u32 {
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

fn put_value(out: &mut Vec<u8>, value: &Value) {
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
