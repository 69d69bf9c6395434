//! A block taken apart into its named fields, for someone debugging a kernel.

use serde::Serialize;

use super::Format;
use super::bits::f16_at;

#[derive(Serialize)]
pub struct Field {
    /// As in the format's C struct.
    pub name: &'static str,
    pub offset: usize,
    pub bytes: usize,
    /// For an f16.
    pub value: Option<f32>,
}

/// None for a format that stores weights one by one.
pub fn of(format: &Format, block: &[u8]) -> Vec<Field> {
    let (mut fields, mut offset) = (Vec::new(), 0);
    for (name, size) in format.fields.split(' ').filter_map(|field| field.split_once(':')).cycle() {
        if offset >= block.len() {
            break;
        }
        let (bytes, value) = size.parse().map_or_else(|_| (2, Some(f16_at(block, offset))), |bytes| (bytes, None));
        fields.push(Field { name, offset, bytes, value });
        offset += bytes;
    }
    fields
}
