//! Opening a model as far as it can be opened, and noting what is wrong with it.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use super::error::Problem;
use super::gguf::{self, Header};
use super::{Metadata, Model, ModelError, Shard, Stamp, Tensor, Value, shards};
use crate::format::Format;
use crate::text::printable;

pub struct Survey {
    /// With the tensors that can be read.
    pub model: Model,
    /// Every tensor that the files list.
    pub entries: Vec<Entry>,
    pub problems: Vec<ModelError>,
}

/// A row of a tensor table, whether or not it makes sense.
pub struct Entry {
    pub name: Vec<u8>,
    pub shape: Vec<u64>,
    pub type_id: u32,
    pub format: Option<&'static Format>,
    /// Within its file.
    pub offset: u64,
    /// If its type is unknown, the room that it has.
    pub bytes: u64,
    /// Unless something is wrong with it.
    pub tensor: Option<Tensor>,
}

impl Entry {
    pub fn type_name(&self) -> String {
        self.format.map_or_else(|| format!("id {}", self.type_id), |format| format.name().into())
    }

    /// As a float, since a damaged shape may overflow anything else.
    pub fn weights(&self) -> f64 {
        self.shape.iter().map(|&size| size as f64).product()
    }
}

impl Survey {
    /// Fails only if the header of the file itself cannot be read.
    pub fn of(path: &Path) -> Result<Self, ModelError> {
        let model =
            Model { path: path.to_owned(), shards: Vec::new(), metadata: Metadata::default(), tensors: Vec::new() };
        let mut survey = Self { model, entries: Vec::new(), problems: Vec::new() };
        let (shard, header) = open_file(path)?;
        let count = number(&header.metadata, "split.count").filter(|&count| count > 1);
        match count.map(|count| shards::siblings(path, count).ok_or(count)) {
            None => survey.add(shard, header),
            Some(Ok(paths)) => survey.add_shards(&paths),
            Some(Err(count)) => {
                survey.note(path, format!("it is one shard of {count}, but is not named like NAME-00001-of-{count:05}.gguf, so the others cannot be found"));
                survey.add(shard, header);
            }
        }
        Ok(survey)
    }

    fn add(&mut self, shard: Shard, header: Header) {
        let (entries, problems) = gguf::resolve_tensors(&header, shard.stamp.bytes, self.model.shards.len());
        self.problems.extend(problems.into_iter().map(|problem| ModelError::new(&shard.path, problem)));
        self.model.tensors.extend(entries.iter().filter_map(|entry| entry.tensor.clone()));
        self.entries.extend(entries);
        if self.model.shards.is_empty() {
            self.model.metadata = header.metadata;
        }
        self.model.shards.push(shard);
    }

    fn add_shards(&mut self, paths: &[std::path::PathBuf]) {
        let missing: Vec<_> = paths.iter().filter(|path| !path.exists()).collect();
        if let Some(first) = missing.first() {
            let names: Vec<_> =
                missing.iter().take(10).map(|path| path.file_name().unwrap_or_default().to_string_lossy()).collect();
            self.note(first, format!("missing {} of the {} shards: {}", missing.len(), paths.len(), names.join(", ")));
        }
        let mut names = HashSet::new();
        for (index, path) in (0..).zip(paths).filter(|(_, path)| path.exists()) {
            let (shard, mut header) = match open_file(path) {
                Ok(opened) => opened,
                Err(error) => {
                    self.problems.push(error);
                    continue;
                }
            };
            if (number(&header.metadata, "split.no"), number(&header.metadata, "split.count"))
                != (Some(index), Some(paths.len() as u64))
            {
                self.note(path, "its split.no or split.count does not agree with its name".into());
            }
            if let Some(row) = header.tensors.iter().find(|row| names.contains(&row.name)) {
                self.note(path, format!("tensor {} is in an earlier shard too", printable(&row.name)));
            }
            names.extend(header.tensors.iter().map(|row| row.name.clone()));
            // Only the first shard has the keys that say what a type id means.
            if index > 0 && !self.model.shards.is_empty() {
                header.metadata.entries = self
                    .model
                    .metadata
                    .entries
                    .iter()
                    .filter(|(_, value)| !matches!(value, Value::Array(_)))
                    .cloned()
                    .collect();
            }
            self.add(shard, header);
        }
        let total = number(&self.model.metadata, "split.tensors.count");
        if let Some(total) = total.filter(|&total| self.problems.is_empty() && total != self.entries.len() as u64) {
            self.note(&paths[0], format!("the shards should hold {total} tensors, and hold {}", self.entries.len()));
        }
    }

    fn note(&mut self, path: &Path, fault: String) {
        self.problems.push(ModelError::new(path, Problem::Shards(fault)));
    }
}

fn number(metadata: &Metadata, key: &str) -> Option<u64> {
    metadata.get(key)?.as_u64()
}

fn open_file(path: &Path) -> Result<(Shard, Header), ModelError> {
    let open = || {
        // Checked before opening, which would wait for ever on a named pipe.
        if !path.metadata()?.is_file() {
            return Err(Problem::NotGguf(if path.is_dir() { "a folder" } else { "a pipe or a device" }));
        }
        let file = File::open(path)?;
        let (stamp, header) = (Stamp::of(&file)?, Header::read(&file)?);
        Ok((Shard { path: path.to_owned(), file, stamp }, header))
    };
    open().map_err(|problem| ModelError::new(path, problem))
}
