//! From a tensor table to tensors: each one's format, size and place, checked against the file.

use std::collections::HashSet;

use super::{Header, TableEntry};
use crate::format::{Format, registry};
use crate::model::error::Problem;
use crate::model::{Metadata, Tensor, Value};
use crate::text::printable;

pub const POLAR_QJL_KEY: &str = "polarquant.use_qjl";
pub const TURBO3_LAYOUT_KEY: &str = "qtool.turbo3.layout";
/// Four parts of 32 weights in 14 bytes, each with its own scale, under one 128-point rotation.
pub const TURBO3_LAYOUT: &str = "wht128-4x32x14";

/// Forks give the ids from here up to other formats than upstream does.
const FIRST_CONTESTED_ID: u32 = 42;

pub fn resolve_tensors(header: &Header, file_bytes: u64) -> Result<Vec<Tensor>, Problem> {
    let mut names = HashSet::new();
    let mut tensors = Vec::new();
    for entry in &header.tensors {
        let tensor = if names.insert(&entry.name) { resolve(entry, header) } else { Err("occurs twice".into()) };
        tensors.push(tensor.map_err(|fault| Problem::Tensor { name: printable(&entry.name), fault })?);
    }

    let mut by_offset: Vec<_> = tensors.iter().filter(|tensor| tensor.bytes > 0).collect();
    by_offset.sort_by_key(|tensor| tensor.offset);
    for (index, tensor) in by_offset.iter().enumerate() {
        let next = by_offset.get(index + 1);
        let room = next.map_or(file_bytes, |next| next.offset).saturating_sub(tensor.offset);
        let fault = match (next, tensor.format.gguf_id()) {
            (None, _) if room < tensor.bytes => {
                return Err(Problem::DataCut { expected: tensor.offset + tensor.bytes, actual: file_bytes });
            }
            (_, Some(id @ FIRST_CONTESTED_ID..)) if room < tensor.bytes || room - tensor.bytes >= header.alignment => {
                format!(
                    "has type id {id}, which as {} would take {} bytes, but it has {room}; \
                 it was written by a fork that gives that id to another format",
                    tensor.format, tensor.bytes
                )
            }
            (Some(next), _) if room < tensor.bytes => format!("overlaps tensor {}", next.name()),
            _ => continue,
        };
        return Err(Problem::Tensor { name: tensor.name(), fault });
    }
    Ok(tensors)
}

fn resolve(entry: &TableEntry, header: &Header) -> Result<Tensor, String> {
    let format = format_of(entry.type_id, &header.metadata)?;
    let row_length = entry.shape.first().copied().unwrap_or(1);
    if !format.fits_row(row_length) {
        return Err(format!(
            "has rows of {row_length}, which is not a multiple of {format}'s {}",
            format.block_weights()
        ));
    }
    // Zeros are left out of the check, so that no product of some of the dimensions can overflow either.
    // The bound leaves room for the same weights at 8 bytes each.
    let bounded = entry.shape.iter().try_fold(1u64, |product, &size| product.checked_mul(size.max(1)));
    let bytes =
        bounded.filter(|&weights| weights < 1 << 56).and_then(|_| format.stored_bytes(entry.shape.iter().product()));
    let bytes = bytes.ok_or_else(|| format!("has the impossible shape {:?}", entry.shape))?;
    let offset = header.data_start.checked_add(entry.offset).filter(|offset| offset.checked_add(bytes).is_some());
    let offset = offset.ok_or_else(|| format!("has the impossible offset {}", entry.offset))?;
    if !entry.offset.is_multiple_of(header.alignment) {
        return Err(format!("is at offset {}, not a multiple of the alignment, {}", entry.offset, header.alignment));
    }
    Ok(Tensor { name: entry.name.clone(), shape: entry.shape.clone(), format, offset, bytes })
}

fn format_of(type_id: u32, metadata: &Metadata) -> Result<&'static Format, String> {
    let format = Format::by_gguf_id(type_id).ok_or_else(|| {
        format!("has type id {type_id}, which qtool does not know; it may come from a fork or a newer llama.cpp")
    })?;
    let qjl = metadata.get(POLAR_QJL_KEY).is_some_and(|on| *on == Value::Bool(true) || on.as_u64() > Some(0));
    if *format == registry::Q4_POLAR && qjl {
        return Ok(&registry::Q4_POLAR_QJL);
    }
    if *format == registry::TURBO3 && metadata.text(TURBO3_LAYOUT_KEY) != Some(TURBO3_LAYOUT) {
        return Err(format!(
            "has type id {type_id}, but {TURBO3_LAYOUT_KEY} is not {TURBO3_LAYOUT:?}, so its layout is unknown"
        ));
    }
    Ok(format)
}
