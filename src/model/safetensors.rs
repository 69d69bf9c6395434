//! safetensors files: their headers, and the index that lists a checkpoint's shards.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safetensors::tensor::TensorInfo;
use serde::Deserialize;

use super::error::Problem;
use super::file::InputFile;
use super::tensor::is_bounded;
use super::{Entry, Metadata, ModelError, Tensor, json, sniff};
use crate::base::text::printable;
use crate::format::{Format, registry};

pub const CONFIG: &str = "config.json";
pub const INDEX: &str = "model.safetensors.index.json";
/// The limit of the format's own library.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const MAX_RANK: usize = 8;

pub(super) struct Header {
    table: safetensors::tensor::Metadata,
    data_start: u64,
}

impl Header {
    pub fn read(mut file: impl Read, file_bytes: u64) -> Result<Self, Problem> {
        let damaged = |fault| Problem::Damaged { place: "its table of tensors".into(), fault };
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        if length > MAX_HEADER_BYTES {
            return Err(damaged(format!("claims {length} bytes, and the limit is {MAX_HEADER_BYTES}")));
        }
        if 8 + length > file_bytes {
            return Err(Problem::HeaderCut { size: file_bytes, place: "its table of tensors".into() });
        }
        let mut text = vec![0; length as usize];
        file.read_exact(&mut text)?;
        let table = serde_json::from_slice(&text)
            .map_err(|error| damaged(format!("cannot be read: {}", printable(error.to_string().as_bytes()))))?;
        Ok(Self { table, data_start: 8 + length })
    }

    pub fn metadata(&self) -> Metadata {
        let sorted: BTreeMap<_, _> = self.table.metadata().iter().flatten().collect();
        Metadata { entries: sorted.into_iter().map(|(key, text)| (key.clone().into(), text.as_str().into())).collect() }
    }

    /// Every tensor in file order, and what is wrong with them.
    pub fn resolve_tensors(&self, file: &Arc<InputFile>) -> (Vec<Entry>, Vec<Problem>) {
        let file_bytes = file.bytes();
        let mut rows: Vec<_> = self.table.tensors().into_iter().collect();
        rows.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
        let expected = self.data_start.saturating_add(self.table.data_len() as u64);
        let mut problems = Vec::new();
        problems.extend((expected > file_bytes).then_some(Problem::DataCut { expected, actual: file_bytes }));

        let entry = |(name, info): (String, &TensorInfo)| {
            let shape: Vec<_> = info.shape.iter().rev().map(|&size| size as u64).collect();
            let is_possible = shape.len() <= MAX_RANK && is_bounded(&shape);
            if !is_possible {
                let fault = format!("has the impossible shape {:?}", &info.shape[..shape.len().min(2 * MAX_RANK)]);
                problems.push(Problem::Tensor { name: printable(name.as_bytes()), fault });
            }
            let dtype = info.dtype.to_string().to_lowercase();
            let format = Format::by_name(&dtype).ok();
            let (start, end) = info.data_offsets;
            let (offset, bytes) = (self.data_start.saturating_add(start as u64), (end - start) as u64);
            let is_readable = is_possible && offset.saturating_add(bytes) <= file_bytes;
            let stored = |format| Tensor::stored(name.clone().into(), shape.clone(), format, file, offset);
            let tensor = if is_readable { format.map(stored) } else { None };
            let packed = (is_readable && matches!(&*dtype, "u8" | "f8_e8m0")).then(|| stored(&registry::I8));
            Entry { name: name.into(), shape, type_id: None, type_name: dtype, format, offset, bytes, tensor, packed }
        };
        (rows.into_iter().map(entry).collect(), problems)
    }
}

/// The files that an index names. They must be beside it.
pub fn listed_in(index: &Path) -> Result<Vec<PathBuf>, ModelError> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let names: BTreeSet<_> = json::read::<Index>(index)?.weight_map.into_values().collect();
    let is_plain = |name: &str| !name.contains(['/', '\\', ':']) && Path::new(name).file_name().is_some();
    match names.iter().find(|name| !is_plain(name)) {
        Some(name) => Err(ModelError::other(index, format!("it names {name:?}, which is not a file in its folder"))),
        None if names.is_empty() => Err(ModelError::other(index, "it lists no tensors")),
        None => Ok(names.iter().map(|name| index.with_file_name(name)).collect()),
    }
}

/// The files that hold the weights of the checkpoint in a folder.
pub fn in_folder(folder: &Path) -> Result<Vec<PathBuf>, ModelError> {
    let (single, index) = (folder.join("model.safetensors"), folder.join(INDEX));
    if single.exists() {
        // Saving again does not always remove the other form, and transformers and llama.cpp take different ones.
        let is_other_set =
            |shards: Vec<PathBuf>| !shards.contains(&single) && shards.iter().all(|shard| shard.exists());
        if listed_in(&index).is_ok_and(is_other_set) {
            let fault =
                format!("it has two sets of weights, model.safetensors and the shards of {INDEX}; remove the older");
            return Err(ModelError::other(folder, fault));
        }
        return Ok(vec![single]);
    }
    if index.exists() {
        return listed_in(&index);
    }
    let listing = std::fs::read_dir(folder).map_err(|error| ModelError::new(folder, error.into()))?;
    let files: Vec<_> = listing.flatten().map(|entry| entry.path()).collect();
    let with = |extensions: &[&str]| -> Vec<_> {
        let has_one =
            |path: &&PathBuf| path.extension().is_some_and(|end| extensions.iter().any(|known| end == *known));
        files.iter().filter(has_one).cloned().collect()
    };
    let fault = match with(&["safetensors"]) {
        only if only.len() == 1 => return Ok(only),
        several if !several.is_empty() => format!("it is a folder with several safetensors files, and no {INDEX}"),
        _ if !with(&["bin", "pt", "pth", "ckpt"]).is_empty() => format!("it is a folder with {}", sniff::PYTORCH),
        _ if !with(&["gguf"]).is_empty() => "it is a folder; name one of the GGUF files in it".into(),
        _ => "it is a folder with no safetensors file in it".into(),
    };
    Err(ModelError::other(folder, fault))
}
