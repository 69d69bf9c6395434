//! The GGUF container: its header in both directions, and the meaning of its tensor table.

mod read;
mod table;
#[cfg(test)]
mod tests;
mod type_ids;
mod write;

pub(super) use read::elements;
pub(super) use table::resolve_tensors;
pub use type_ids::{POLAR_QJL_KEY, TURBO3_LAYOUT, TURBO3_LAYOUT_KEY};
pub(super) use write::array_of;
pub use write::{NewTensor, lay_out};

use super::{Metadata, Value};

const MAGIC: &[u8; 4] = b"GGUF";
pub const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

pub fn alignment(metadata: &Metadata) -> u64 {
    metadata.get(ALIGNMENT_KEY).and_then(Value::as_u64).unwrap_or(DEFAULT_ALIGNMENT)
}

/// The GGUF numbers of the value types.
mod value_type {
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

/// Everything before the tensor data, well formed but not yet checked for sense.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub metadata: Metadata,
    pub tensors: Vec<TableEntry>,
    /// Where in the file tensor offsets count from.
    pub data_start: u64,
    pub alignment: u64,
}

/// A row of the tensor table.
#[derive(Clone, Debug, PartialEq)]
pub struct TableEntry {
    pub name: Vec<u8>,
    pub shape: Vec<u64>,
    pub type_id: u32,
    pub offset: u64,
}
