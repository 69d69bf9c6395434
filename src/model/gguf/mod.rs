//! The GGUF container: its header in both directions, and the meaning of its tensor table.

mod ik_types;
mod read;
mod table;
#[cfg(test)]
mod tests;
mod type_ids;
mod values;
mod write;

pub(super) use read::is_start;
pub(super) use table::resolve_tensors;
pub use type_ids::{POLAR_QJL_KEY, TURBO3_LAYOUT, TURBO3_LAYOUT_KEY};
pub(super) use values::type_of;
pub(super) use write::encode;
pub use write::{NewTensor, lay_out};

use super::{Metadata, Value};

const MAGIC: &[u8; 4] = b"GGUF";
pub const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

pub fn alignment(metadata: &Metadata) -> u64 {
    metadata.get(ALIGNMENT_KEY).and_then(Value::as_u64).unwrap_or(DEFAULT_ALIGNMENT)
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
