//! From a tensor table to tensors: each one's format, size and place, checked against the file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::ik_types::IkType;
use super::{Header, TableEntry, type_ids};
use crate::base::text::printable;
use crate::format::Format;
use crate::model::error::Problem;
use crate::model::file::InputFile;
use crate::model::tensor::is_bounded;
use crate::model::{Entry, Metadata, Tensor};

/// Every row of the table, and all that is wrong with them. `keys` are the model's, which only its first shard has.
pub fn resolve_tensors(header: &Header, keys: &Metadata, file: &Arc<InputFile>) -> (Vec<Entry>, Vec<Problem>) {
    let file_bytes = file.bytes();
    let places = Places::new(header, file_bytes);
    let mut meanings = HashMap::new();
    let mut names = HashSet::new();
    let (mut entries, mut problems) = (Vec::new(), Vec::new());
    let mut needed = 0;
    for row in &header.tensors {
        let fits = |format| {
            header.tensors.iter().filter(|other| other.type_id == row.type_id).all(|other| places.fits(other, format))
        };
        let format = meanings.entry(row.type_id).or_insert_with(|| type_ids::meaning(row.type_id, keys, fits)).clone();
        let of_ik = IkType::of(row.type_id).filter(|_| format.is_err());
        let bytes = match of_ik {
            Some(kind) => kind
                .stored_bytes(&row.shape)
                .ok_or_else(|| format!("has the shape {:?}, which {} cannot hold", row.shape, kind.name())),
            None => format.clone().and_then(|format| stored_bytes(row, format)),
        };
        let offset = header.data_start.saturating_add(row.offset);

        let checked = bytes.clone().and_then(|bytes| match offset.checked_add(bytes) {
            _ if !names.insert(&row.name) => Err("occurs twice".into()),
            None => Err(format!("has the impossible offset {}", row.offset)),
            _ if !row.offset.is_multiple_of(header.alignment) => {
                Err(format!("is at offset {}, not a multiple of the alignment, {}", row.offset, header.alignment))
            }
            Some(end) => places.overlap(row, bytes).map_or(Ok(if bytes > 0 { end } else { 0 }), Err),
        });
        needed = needed.max(*checked.as_ref().unwrap_or(&0));
        let is_in_file = checked.as_ref().is_ok_and(|&end| end <= file_bytes);
        let sound = if is_in_file { format.clone().ok() } else { None };
        problems.extend(match checked {
            Err(fault) => Some(Problem::Tensor { name: printable(&row.name), fault }),
            Ok(_) => of_ik.map(|kind| Problem::IkType { name: printable(&row.name), kind: kind.name() }),
        });
        let type_name = format.as_ref().ok().map(|format| format.name()).or(of_ik.map(IkType::name));
        entries.push(Entry {
            packed: None,
            name: row.name.clone(),
            shape: row.shape.clone(),
            type_id: Some(row.type_id),
            type_name: type_name.map_or_else(|| format!("id {}", row.type_id), String::from),
            format: format.ok(),
            offset,
            bytes: bytes.unwrap_or_else(|_| places.room(row)),
            tensor: sound.map(|format| Tensor::stored(row.name.clone(), row.shape.clone(), format, file, offset)),
        });
    }
    if needed > file_bytes {
        problems.insert(0, Problem::DataCut { expected: needed, actual: file_bytes });
    }
    (entries, problems)
}

fn stored_bytes(row: &TableEntry, format: &Format) -> Result<u64, String> {
    let row_length = row.shape.first().copied().unwrap_or(1);
    if !format.fits_row(row_length) {
        return Err(format!(
            "has rows of {row_length}, which is not a multiple of {format}'s {}",
            format.block_weights()
        ));
    }
    let bytes = is_bounded(&row.shape).then(|| format.stored_bytes(row.shape.iter().product())).flatten();
    bytes.ok_or_else(|| format!("has the impossible shape {:?}", row.shape))
}

/// The tensors that have data, in the order in which it lies.
struct Places<'a> {
    rows: Vec<&'a TableEntry>,
    data_bytes: u64,
    alignment: u64,
}

impl<'a> Places<'a> {
    fn new(header: &'a Header, file_bytes: u64) -> Self {
        let mut rows: Vec<_> = header.tensors.iter().filter(|row| !row.shape.contains(&0)).collect();
        rows.sort_by_key(|row| (row.offset, std::ptr::from_ref(*row)));
        Self { rows, data_bytes: file_bytes.saturating_sub(header.data_start), alignment: header.alignment }
    }

    fn next(&self, row: &TableEntry) -> Option<&'a TableEntry> {
        let key = |row: &TableEntry| (row.offset, std::ptr::from_ref(row));
        self.rows.get(self.rows.partition_point(|other| key(other) <= key(row))).copied()
    }

    /// The bytes up to the next tensor, or the end of the file.
    fn room(&self, row: &TableEntry) -> u64 {
        self.next(row).map_or(self.data_bytes, |next| next.offset).saturating_sub(row.offset)
    }

    /// The last tensor may have less room than it needs, since the file may be cut; that is reported as such.
    fn fits(&self, row: &TableEntry, format: &Format) -> bool {
        let room = self.room(row);
        stored_bytes(row, format).is_ok_and(|bytes| match room.checked_sub(bytes) {
            Some(spare) => bytes == 0 || spare < self.alignment,
            None => {
                self.next(row).is_none() && self.rows.iter().filter(|other| other.type_id == row.type_id).count() > 1
            }
        })
    }

    fn overlap(&self, row: &TableEntry, bytes: u64) -> Option<String> {
        let next = self.next(row)?;
        (self.room(row) < bytes).then(|| format!("overlaps tensor {}", printable(&next.name)))
    }
}
