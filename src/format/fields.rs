//! A block taken apart into its named fields, for someone debugging a kernel.

use serde::Serialize;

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

/// `fields` is a format's description of them, as in `d:f16 qs:16`. It repeats until the block is full, and is empty for a
/// format that stores weights one by one.
pub fn of(fields: &'static str, block: &[u8]) -> Vec<Field> {
    let field = |(name, offset, bytes): (_, _, Option<usize>)| Field {
        name,
        offset,
        bytes: bytes.unwrap_or(2),
        value: bytes.is_none().then(|| f16_at(block, offset)),
    };
    laid_out(fields, block.len()).map(field).collect()
}

/// Where a block has an f16.
pub fn half_offsets(fields: &str, block_bytes: usize) -> Vec<usize> {
    if fields.is_empty() {
        return vec![0];
    }
    laid_out(fields, block_bytes).filter(|(_, _, bytes)| bytes.is_none()).map(|(_, offset, _)| offset).collect()
}

/// Each field's name, offset and size. An f16 has no size.
fn laid_out(fields: &str, block_bytes: usize) -> impl Iterator<Item = (&str, usize, Option<usize>)> {
    let mut end = 0;
    fields.split(' ').filter_map(|field| field.split_once(':')).cycle().map_while(move |(name, size)| {
        let (offset, bytes) = (end, size.parse().ok());
        end += bytes.unwrap_or(2);
        (offset < block_bytes).then_some((name, offset, bytes))
    })
}
