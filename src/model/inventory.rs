//! Opening a model as far as it can be opened, and noting what is wrong with it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::Problem;
use super::file::InputFile;
use super::{Entry, Metadata, Model, ModelError, Tensor, Value, gguf, is_remote, json, safetensors, shards, sniff};
use crate::base::text::{listing, printable};

/// All that a model's files list, the tensors that cannot be read included.
pub struct Inventory {
    /// With the tensors that can be read.
    pub model: Model,
    pub container: Container,
    pub entries: Vec<Entry>,
    pub problems: Vec<ModelError>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Gguf,
    Safetensors,
}

enum Header {
    Gguf(gguf::Header),
    Safetensors(safetensors::Header),
}

impl Model {
    /// Opens a GGUF file, or all the shards that it is one of, and checks the tensor tables.
    ///
    /// It also opens safetensors (a file, an index or a folder), with their own names, and without
    /// the tensors whose type GGUF lacks.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        Inventory::of(path.as_ref())?.into_model()
    }
}

impl Inventory {
    /// Fails only if no header can be read.
    pub fn of(path: &Path) -> Result<Self, ModelError> {
        if path.is_dir() {
            return Self::of_checkpoint(path, &safetensors::in_folder(path)?);
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b".index.json") {
            return Self::of_checkpoint(path, &safetensors::listed_in(path)?);
        }
        let (file, Header::Gguf(header)) = open_file(path, 0)? else {
            return Self::of_checkpoint(path, &[path.to_owned()]);
        };
        let mut found = Found::default();
        let count = number(&header.metadata, shards::COUNT_KEY).filter(|&count| count > 1);
        match count.map(|count| shards::siblings(path, count).ok_or(count)) {
            None => found.add(file, Header::Gguf(header)),
            Some(Ok(paths)) => found.add_shards(&paths, Container::Gguf),
            Some(Err(count)) => {
                let pattern = format!("NAME-00001-of-{count:05}.gguf");
                let fault = format!("it is one shard of {count}, but is not named like {pattern}");
                let advice = "shards are kept apart under their own names, and not joined with cat";
                found.note(path, format!("{fault}, so the others cannot be found; {advice}"));
                found.add(file, Header::Gguf(header));
            }
        }
        Ok(found.into_inventory(path, Container::Gguf))
    }

    /// Those of one GGUF file, whatever the state of its tensors and of any other shards.
    pub fn keys_of_file(path: &Path) -> Option<Metadata> {
        if let (_, Header::Gguf(header)) = open_file(path, 0).ok()? { Some(header.metadata) } else { None }
    }

    /// A model that has already been opened, and found sound.
    pub fn of_model(model: Model) -> Self {
        let entry = |tensor: &Tensor| Entry {
            name: tensor.name.clone(),
            shape: tensor.shape.clone(),
            type_id: tensor.format.gguf_id(),
            type_name: tensor.format.name().into(),
            format: Some(tensor.format),
            offset: tensor.place().offset,
            bytes: tensor.bytes(),
            tensor: Some(tensor.clone()),
            packed: None,
        };
        let entries = model.tensors.iter().map(entry).collect();
        Self { model, container: Container::Gguf, entries, problems: Vec::new() }
    }

    /// Fails with the first problem.
    pub fn into_model(self) -> Result<Model, ModelError> {
        self.problems.into_iter().next().map_or(Ok(self.model), Err)
    }

    fn of_checkpoint(path: &Path, files: &[PathBuf]) -> Result<Self, ModelError> {
        let mut found = Found::default();
        found.add_shards(files, Container::Safetensors);
        if found.files.is_empty() {
            return Err(found.problems.swap_remove(0));
        }
        // The config is shown beside the tensors; whoever needs it reports what is wrong with it.
        let config = json::read::<serde_json::Value>(&files[0].with_file_name(safetensors::CONFIG)).unwrap_or_default();
        for (key, value) in config.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let value = (value.as_bool().map(Value::Bool))
                .or(value.as_i64().map(Value::I64))
                .or(value.as_f64().map(Value::F64))
                .unwrap_or_else(|| value.as_str().map_or_else(|| value.to_string().as_str().into(), Value::from));
            found.metadata.entries.push((format!("config.{key}").into(), value));
        }
        Ok(found.into_inventory(path, Container::Safetensors))
    }
}

/// What the files that have been opened so far hold.
#[derive(Default)]
struct Found {
    files: Vec<Arc<InputFile>>,
    metadata: Metadata,
    entries: Vec<Entry>,
    problems: Vec<ModelError>,
}

impl Found {
    fn into_inventory(self, path: &Path, container: Container) -> Inventory {
        let Self { files, metadata, entries, problems } = self;
        let tensors = entries.iter().filter_map(|entry| entry.tensor.clone()).collect();
        Inventory { model: Model::new(path.to_owned(), files, metadata, tensors), container, entries, problems }
    }

    fn add(&mut self, file: Arc<InputFile>, header: Header) {
        let is_first = self.files.is_empty();
        let ((entries, problems), metadata) = match header {
            Header::Safetensors(header) => (header.resolve_tensors(&file), header.metadata()),
            Header::Gguf(header) => {
                let keys = if is_first { &header.metadata } else { &self.metadata };
                (gguf::resolve_tensors(&header, keys, &file), header.metadata)
            }
        };
        self.problems.extend(problems.into_iter().map(|problem| ModelError::new(&file.path, problem)));
        self.entries.extend(entries);
        if is_first {
            self.metadata = metadata;
        }
        self.files.push(file);
    }

    fn add_shards(&mut self, paths: &[PathBuf], container: Container) {
        let is_missing = |path: &PathBuf| !is_remote(path) && !path.exists();
        let missing: Vec<_> = paths.iter().filter(|path| is_missing(path)).collect();
        if let Some(first) = missing.first() {
            let names = missing.iter().map(|path| printable(path.file_name().unwrap_or_default().as_encoded_bytes()));
            self.note(
                first,
                format!("missing {} of the {} shards: {}", missing.len(), paths.len(), listing(names, 10)),
            );
        }
        let mut names = HashSet::new();
        for (index, path) in (0..).zip(paths).filter(|(_, path)| !is_missing(path)) {
            let (file, header) = match open_file(path, self.files.len()) {
                Ok(opened) => opened,
                Err(error) => {
                    self.problems.push(error);
                    // A header may claim thousands of shards, and each would be a request.
                    if is_remote(path) { break } else { continue }
                }
            };
            match (&header, container) {
                (Header::Safetensors(_), Container::Safetensors) => {}
                (Header::Gguf(gguf::Header { metadata, .. }), Container::Gguf) => {
                    let place = (number(metadata, shards::NUMBER_KEY), number(metadata, shards::COUNT_KEY));
                    if place != (Some(index), Some(paths.len() as u64)) {
                        self.note(path, "its split.no or split.count does not agree with its name".into());
                    }
                    // llama-gguf-split leaves qtool's keys in the first shard alone, so only qtool's shards are compared.
                    let is_comparable = !self.files.is_empty() && metadata.get(shards::DIGEST_KEY).is_some();
                    let marks =
                        |keys: &Metadata| [shards::SET_KEY, shards::SCALES_DIGEST_KEY].map(|key| number(keys, key));
                    if is_comparable && marks(&self.metadata) != marks(metadata) {
                        let fault =
                            "it comes from another run than the first shard, with another input, plan or settings";
                        self.note(path, format!("{fault}; resume the run that was cut short, or write them all again"));
                    }
                }
                _ => self.note(path, "it is not the kind of file that its name says".into()),
            }
            let earlier = self.entries.len();
            self.add(file, header);
            if let Some(entry) = self.entries[earlier..].iter().find(|entry| names.contains(&entry.name)) {
                self.note(path, format!("tensor {} is in an earlier shard too", printable(&entry.name)));
            }
            names.extend(self.entries[earlier..].iter().map(|entry| entry.name.clone()));
        }
        let total = number(&self.metadata, shards::TENSORS_KEY);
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

fn open_file(path: &Path, index: usize) -> Result<(Arc<InputFile>, Header), ModelError> {
    if let Some(whole) = shards::whole_of_part(path) {
        return Err(ModelError::other(
            path,
            format!("it is one part of a file; join the parts in order, with cat, into {whole}"),
        ));
    }
    let file = InputFile::open(path, index)?;
    let start = file.start()?;
    let header = if gguf::is_start(&start) {
        gguf::Header::read(file.sequential(), file.bytes()).map(Header::Gguf)
    } else if sniff::is_safetensors(&start) {
        safetensors::Header::read(file.sequential(), file.bytes()).map(Header::Safetensors)
    } else {
        Err(Problem::NotGguf(sniff::describe(&start)))
    };
    Ok((file, header.map_err(|problem| ModelError::new(path, problem))?))
}
