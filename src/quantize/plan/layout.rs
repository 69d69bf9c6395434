//! Dividing planned tensors among files, and giving each its place.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::tensor::PlannedTensor;
use crate::error::{Result, ensure};
use crate::model::gguf::{self, ALIGNMENT_KEY, NewTensor};
use crate::model::{Metadata, Value, shards};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    #[default]
    None,
    /// One shard for each of the input's.
    Keep,
    MaxBytes(u64),
    /// The same, for a model that would be larger as one file.
    #[serde(skip)]
    IfOver(u64),
    MaxTensors(std::num::NonZeroUsize),
}

/// One file of an output.
#[derive(Debug)]
pub struct PlannedFile {
    /// Indices among the plan's.
    pub tensors: Range<usize>,
    pub bytes: u64,
    header: Vec<u8>,
    /// Where in the header the last of the two digests goes, if this is a shard.
    digest_at: Option<usize>,
}

impl PlannedFile {
    pub fn is_shard(&self) -> bool {
        self.digest_at.is_some()
    }

    pub fn header(&self, set: u64, digest: u64) -> Vec<u8> {
        let mut header = self.header.clone();
        if let Some(at) = self.digest_at {
            // Between the two values lie the second key's length, name and type.
            let set_at = at - (8 + shards::DIGEST_KEY.len() + 4) - 8;
            header[set_at..set_at + 8].copy_from_slice(&set.to_le_bytes());
            header[at..at + 8].copy_from_slice(&digest.to_le_bytes());
        }
        header
    }
}

/// `input_files` is the number of files that the tensors come from.
pub fn lay_out(
    metadata: &Metadata,
    tensors: &mut [PlannedTensor],
    split: Split,
    input_files: usize,
) -> Result<Vec<PlannedFile>> {
    let starts: Vec<_> = match split {
        Split::None => vec![0],
        Split::Keep => {
            (0..input_files).map(|file| tensors.partition_point(|tensor| tensor.source.place().file < file)).collect()
        }
        Split::MaxTensors(most) => (0..tensors.len()).step_by(most.get()).collect(),
        Split::MaxBytes(limit) => starts_within(limit, metadata, tensors),
        Split::IfOver(limit) => {
            let whole = lay_out(metadata, tensors, Split::None, input_files)?;
            let fits = whole[0].bytes <= limit;
            return if fits { Ok(whole) } else { lay_out(metadata, tensors, Split::MaxBytes(limit), input_files) };
        }
    };
    let (count, total) = (starts.len(), tensors.len());
    ensure!(count <= u16::MAX.into(), Invalid, "that makes {count} shards, and a model can have {}", u16::MAX);

    let file = |(index, &start): (usize, &usize)| {
        let range = start..starts.get(index + 1).copied().unwrap_or(total);
        let keys = (split != Split::None).then(|| shard_keys(metadata, index, count, total));
        let table: Vec<_> = tensors[range.clone()].iter().map(table_entry).collect();
        let layout = gguf::lay_out(keys.as_ref().unwrap_or(metadata), &table);
        for (tensor, place) in tensors[range.clone()].iter_mut().zip(layout.places) {
            (tensor.file, tensor.offset) = (index, place.start);
        }
        let digest_at = keys.map(|keys| header_bytes(&keys, &[]) - 8);
        PlannedFile { tensors: range, bytes: layout.file_bytes, header: layout.header, digest_at }
    };
    Ok(starts.iter().enumerate().map(file).collect())
}

/// The first tensor of each file. A file is over the limit only if it holds one tensor, or the keys alone.
fn starts_within(limit: u64, metadata: &Metadata, tensors: &[PlannedTensor]) -> Vec<usize> {
    let alignment = gguf::alignment(metadata);
    let [first_header, later_header] = [0, 1].map(|index| header_bytes(&shard_keys(metadata, index, 0, 0), &[]) as u64);
    let no_keys = Metadata::default();
    let (mut starts, mut header, mut data) = (vec![0], first_header, 0);
    for (index, tensor) in tensors.iter().enumerate() {
        let entry = (header_bytes(&no_keys, &[table_entry(tensor)]) - header_bytes(&no_keys, &[])) as u64;
        let bytes = tensor.bytes().next_multiple_of(alignment);
        if (header + entry).next_multiple_of(alignment) + data + bytes > limit {
            starts.push(index);
            (header, data) = (later_header, 0);
        }
        (header, data) = (header + entry, data + bytes);
    }
    starts
}

/// Only the first shard has the model's keys. The digests come last, so that their places are known.
fn shard_keys(metadata: &Metadata, index: usize, count: usize, tensors: usize) -> Metadata {
    let mut keys = if index == 0 { metadata.clone() } else { Metadata::default() };
    if let Some(alignment) = metadata.get(ALIGNMENT_KEY) {
        keys.set(ALIGNMENT_KEY, alignment.clone());
    }
    keys.set(shards::NUMBER_KEY, Value::U16(index as u16));
    keys.set(shards::COUNT_KEY, Value::U16(count as u16));
    keys.set(shards::TENSORS_KEY, Value::I32(tensors as i32));
    keys.set(shards::SET_KEY, Value::U64(0));
    keys.set(shards::DIGEST_KEY, Value::U64(0));
    keys
}

fn header_bytes(keys: &Metadata, table: &[NewTensor<'_>]) -> usize {
    gguf::lay_out(keys, table).header.len()
}

fn table_entry(tensor: &PlannedTensor) -> NewTensor<'_> {
    NewTensor { name: &tensor.name, shape: tensor.source.trimmed_shape(), format: tensor.to }
}
