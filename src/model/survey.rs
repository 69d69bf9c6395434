//! Opening a model as far as it can be opened, and noting what is wrong with it.

use std::collections::HashSet;
use std::io::Seek;
use std::path::{Path, PathBuf};

use super::error::Problem;
use super::{
    Metadata, Model, ModelError, Shard, Stamp, Tensor, Value, gguf, huggingface, json, safetensors, shards, sniff,
};
use crate::format::Format;
use crate::text::{listing, printable};

pub struct Survey {
    /// With the tensors that can be read.
    pub model: Model,
    pub container: Container,
    /// Every tensor that the files list.
    pub entries: Vec<Entry>,
    pub problems: Vec<ModelError>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Gguf,
    Safetensors,
}

/// A row of a tensor table, whether or not it makes sense.
pub struct Entry {
    pub name: Vec<u8>,
    pub shape: Vec<u64>,
    /// In a GGUF.
    pub type_id: Option<u32>,
    pub type_name: String,
    pub format: Option<&'static Format>,
    /// Within its file.
    pub offset: u64,
    /// If its type is unknown, the room that it has.
    pub bytes: u64,
    /// Unless something is wrong with it.
    pub tensor: Option<Tensor>,
}

enum Header {
    Gguf(gguf::Header),
    Safetensors(safetensors::Header),
}

impl Entry {
    /// As against a norm or a bias.
    pub fn is_matrix(&self) -> bool {
        self.shape.iter().filter(|&&size| size > 1).count() > 1
    }

    /// As a float, since a damaged shape may overflow anything else.
    pub fn weights(&self) -> f64 {
        self.shape.iter().map(|&size| size as f64).product()
    }
}

impl Survey {
    /// Fails only if no header can be read.
    pub fn of(path: &Path) -> Result<Self, ModelError> {
        if path.is_dir() {
            return Self::of_checkpoint(path, &safetensors::in_folder(path)?);
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b".index.json") {
            return Self::of_checkpoint(path, &safetensors::listed_in(path)?);
        }
        let (shard, Header::Gguf(header)) = open_file(path)? else {
            return Self::of_checkpoint(path, &[path.to_owned()]);
        };
        let mut survey = Self::empty(path, Container::Gguf);
        let count = number(&header.metadata, shards::COUNT_KEY).filter(|&count| count > 1);
        match count.map(|count| shards::siblings(path, count).ok_or(count)) {
            None => survey.add(shard, Header::Gguf(header)),
            Some(Ok(paths)) => survey.add_shards(&paths),
            Some(Err(count)) => {
                let pattern = format!("NAME-00001-of-{count:05}.gguf");
                survey.note(
                    path,
                    format!(
                        "it is one shard of {count}, but is not named like {pattern}, so the others cannot be found"
                    ),
                );
                survey.add(shard, Header::Gguf(header));
            }
        }
        Ok(survey)
    }

    /// A model that has already been opened, and found sound.
    pub fn of_model(model: Model) -> Self {
        let entry = |tensor: &Tensor| Entry {
            name: tensor.name.clone(),
            shape: tensor.shape.clone(),
            type_id: tensor.format.gguf_id(),
            type_name: tensor.format.name().into(),
            format: Some(tensor.format),
            offset: tensor.offset,
            bytes: tensor.bytes,
            tensor: Some(tensor.clone()),
        };
        Self {
            entries: model.tensors.iter().map(entry).collect(),
            model,
            container: Container::Gguf,
            problems: Vec::new(),
        }
    }

    /// Fails with the first problem.
    pub fn into_model(self) -> Result<Model, ModelError> {
        self.problems.into_iter().next().map_or(Ok(self.model), Err)
    }

    fn empty(path: &Path, container: Container) -> Self {
        let model = Model {
            path: path.to_owned(),
            shards: Vec::new(),
            metadata: Metadata::default(),
            tensors: Vec::new(),
            by_name: Default::default(),
        };
        Self { model, container, entries: Vec::new(), problems: Vec::new() }
    }

    fn of_checkpoint(path: &Path, files: &[PathBuf]) -> Result<Self, ModelError> {
        let mut survey = Self::empty(path, Container::Safetensors);
        survey.add_shards(files);
        if survey.model.shards.is_empty() {
            return Err(survey.problems.swap_remove(0));
        }
        // The config is shown beside the tensors; whoever needs it reports what is wrong with it.
        let config = json::read::<serde_json::Value>(&files[0].with_file_name(huggingface::CONFIG)).unwrap_or_default();
        for (key, value) in config.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let value = (value.as_bool().map(Value::Bool))
                .or(value.as_i64().map(Value::I64))
                .or(value.as_f64().map(Value::F64))
                .unwrap_or_else(|| value.as_str().map_or_else(|| value.to_string().as_str().into(), Value::from));
            survey.model.metadata.entries.push((format!("config.{key}").into(), value));
        }
        Ok(survey)
    }

    fn add(&mut self, shard: Shard, header: Header) {
        let (bytes, index) = (shard.stamp.bytes, self.model.shards.len());
        let ((entries, problems), metadata) = match header {
            Header::Safetensors(header) => (header.resolve_tensors(bytes, index), header.metadata()),
            Header::Gguf(header) => {
                // Only the first shard has the keys that say what a type id means.
                let keys = if index == 0 { &header.metadata } else { &self.model.metadata };
                (gguf::resolve_tensors(&header, keys, bytes, index), header.metadata)
            }
        };
        self.problems.extend(problems.into_iter().map(|problem| ModelError::new(&shard.path, problem)));
        self.model.tensors_mut().extend(entries.iter().filter_map(|entry| entry.tensor.clone()));
        self.entries.extend(entries);
        if index == 0 {
            self.model.metadata = metadata;
        }
        self.model.shards.push(shard);
    }

    fn add_shards(&mut self, paths: &[PathBuf]) {
        let missing: Vec<_> = paths.iter().filter(|path| !path.exists()).collect();
        if let Some(first) = missing.first() {
            let names = missing.iter().map(|path| printable(path.file_name().unwrap_or_default().as_encoded_bytes()));
            self.note(
                first,
                format!("missing {} of the {} shards: {}", missing.len(), paths.len(), listing(names, 10)),
            );
        }
        let mut names = HashSet::new();
        for (index, path) in (0..).zip(paths).filter(|(_, path)| path.exists()) {
            let (shard, header) = match open_file(path) {
                Ok(opened) => opened,
                Err(error) => {
                    self.problems.push(error);
                    continue;
                }
            };
            match (&header, self.container) {
                (Header::Safetensors(_), Container::Safetensors) => {}
                (Header::Gguf(gguf::Header { metadata, .. }), Container::Gguf) => {
                    let place = (number(metadata, shards::NUMBER_KEY), number(metadata, shards::COUNT_KEY));
                    if place != (Some(index), Some(paths.len() as u64)) {
                        self.note(path, "its split.no or split.count does not agree with its name".into());
                    }
                }
                _ => self.note(path, "it is not the kind of file that its name says".into()),
            }
            let earlier = self.entries.len();
            self.add(shard, header);
            if let Some(entry) = self.entries[earlier..].iter().find(|entry| names.contains(&entry.name)) {
                self.note(path, format!("tensor {} is in an earlier shard too", printable(&entry.name)));
            }
            names.extend(self.entries[earlier..].iter().map(|entry| entry.name.clone()));
        }
        let total = number(&self.model.metadata, shards::TENSORS_KEY);
        if let Some(total) = total.filter(|&total| self.problems.is_empty() && total != self.entries.len() as u64) {
            self.note(&paths[0], format!("the shards should hold {total} tensors, and hold {}", self.entries.len()));
        }
    }

    fn note(&mut self, path: &Path, fault: String) {
        self.problems.push(ModelError::other(path, fault));
    }
}

fn number(metadata: &Metadata, key: &str) -> Option<u64> {
    metadata.get(key)?.as_u64()
}

fn open_file(path: &Path) -> Result<(Shard, Header), ModelError> {
    let open = || -> Result<_, Problem> {
        let mut file = super::open_regular(path)?;
        let (stamp, start) = (Stamp::of(&file)?, sniff::start_of(&mut file)?);
        file.rewind()?;
        let header = if safetensors::is_start(&start) && !start.starts_with(b"GGUF") {
            Header::Safetensors(safetensors::Header::read(&file, stamp.bytes)?)
        } else {
            Header::Gguf(gguf::Header::read(&file)?)
        };
        Ok((Shard { path: path.to_owned(), file, stamp }, header))
    };
    open().map_err(|problem| ModelError::new(path, problem))
}
