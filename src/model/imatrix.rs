//! Importance matrices in llama.cpp's two layouts: for each column of a matrix, the mean square of its inputs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, bail, ensure};

use super::gguf::{self, NewTensor};
use super::{Metadata, Model, Value, sniff};
use crate::format::registry;
use crate::text::printable;

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
const DATASETS_KEY: &str = "imatrix.datasets";
const CHUNKS_KEY: &str = "imatrix.chunk_count";
const MAX_ENTRIES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 1 << 16;

#[derive(Default)]
pub struct Imatrix {
    /// By tensor name: a value for each column, of each expert in turn. An expert that never ran has ones.
    pub entries: BTreeMap<String, Vec<f32>>,
    pub dataset: Option<String>,
    pub chunks: u32,
}

impl Imatrix {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let named = || path.display().to_string();
        let mut file = super::open_regular(path).map_err(|problem| super::ModelError::new(path, problem))?;
        let start = sniff::start_of(&mut file).with_context(named)?;
        let imatrix = if start.starts_with(b"GGUF") {
            Self::from_gguf(&Model::open(path)?)
        } else {
            // An entry count, then the length of a name.
            ensure!(
                matches!(start[..], [a, b, c, 0, d, e, 0, 0, ..] if a | b | c > 0 && d | e > 0),
                "{}: not an importance matrix: it is {}",
                named(),
                sniff::describe(&start)
            );
            Self::from_legacy(file)
        };
        let imatrix = imatrix.with_context(named)?;
        for (name, values) in &imatrix.entries {
            if let Some(value) = values.iter().find(|value| !(value.is_finite() && **value >= 0.0)) {
                bail!("{}: entry {name} holds {value}; make the importance matrix again", named());
            }
        }
        Ok(imatrix)
    }

    fn from_gguf(file: &Model) -> anyhow::Result<Self> {
        let tensors: BTreeMap<_, _> = file.tensors().iter().map(|tensor| (tensor.name(), tensor)).collect();
        let mut entries = BTreeMap::new();
        for name in tensors.keys().filter_map(|name| name.strip_suffix(SUMS).or(name.strip_suffix(COUNTS))) {
            if entries.contains_key(name) {
                continue;
            }
            let read = |suffix| {
                let tensor = tensors.get(&format!("{name}{suffix}"));
                file.weights(tensor.with_context(|| format!("entry {name} has no {suffix}"))?)
            };
            let (mut values, counts) = (read(SUMS)?, read(COUNTS)?);
            ensure!(
                !values.is_empty() && values.len().is_multiple_of(counts.len()),
                "entry {name} has {} sums for {} counts",
                values.len(),
                counts.len()
            );
            let columns = values.len() / counts.len();
            for (sums, count) in values.chunks_mut(columns).zip(counts) {
                sums.iter_mut().for_each(|sum| *sum = if count.round() == 0.0 { 1.0 } else { *sum / count.round() });
            }
            entries.insert(name.to_owned(), values);
        }
        ensure!(!entries.is_empty(), "not an importance matrix: it is a GGUF with no {SUMS} tensors");
        let dataset = file.metadata().array(DATASETS_KEY).and_then(|names| names.texts().next());
        let chunks = file.metadata().get(CHUNKS_KEY).and_then(Value::as_u64).unwrap_or(0) as u32;
        Ok(Self { entries, dataset, chunks })
    }

    fn from_legacy(mut file: File) -> anyhow::Result<Self> {
        file.rewind()?;
        let reader = &mut BufReader::new(file);
        let mut imatrix = Self::default();
        for index in 0..length(reader, MAX_ENTRIES)? {
            let (name, values) = legacy_entry(reader).with_context(|| format!("entry {index}"))?;
            imatrix.entries.insert(name, values);
        }
        // Early writers ended here.
        if let Ok(chunks) = integer(reader) {
            imatrix.chunks = chunks.max(0).cast_unsigned();
            imatrix.dataset = string(reader).ok().map(|name| String::from_utf8_lossy(&name).into_owned());
        }
        Ok(imatrix)
    }

    /// In the GGUF layout, for chunks of `chunk_tokens` tokens that all met every matrix.
    pub fn to_gguf(&self, chunk_tokens: u32) -> Vec<u8> {
        let mut metadata = Metadata::default();
        metadata.set("general.type", "imatrix".into());
        metadata.set(DATASETS_KEY, Value::array(self.dataset.as_deref().map(Value::from)));
        metadata.set(CHUNKS_KEY, Value::U32(self.chunks));
        metadata.set("imatrix.chunk_size", Value::U32(chunk_tokens));

        let count = self.chunks as f32 * chunk_tokens as f32;
        let mut tensors = Vec::new();
        for (name, means) in &self.entries {
            let sums: Vec<_> = means.iter().map(|mean| mean * count).collect();
            tensors.push((format!("{name}{SUMS}"), [sums.len() as u64], sums));
            tensors.push((format!("{name}{COUNTS}"), [1], vec![count]));
        }
        let table =
            tensors.iter().map(|(name, shape, _)| NewTensor { name: name.as_bytes(), shape, format: &registry::F32 });
        let layout = gguf::lay_out(&metadata, &table.collect::<Vec<_>>());
        let mut file = layout.header;
        for ((.., values), place) in tensors.iter().zip(layout.places) {
            file.resize(place.start as usize, 0);
            file.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        }
        file.resize(layout.file_bytes as usize, 0);
        file
    }
}

fn legacy_entry(reader: &mut impl Read) -> anyhow::Result<(String, Vec<f32>)> {
    let name = printable(&string(reader)?);
    let calls = integer(reader)?.max(1) as f32;
    let count = length(reader, super::MAX_WHOLE_WEIGHTS as usize)?;
    let values = bytes(reader, 4 * count)?;
    Ok((name, values.as_chunks().0.iter().map(|value| f32::from_le_bytes(*value) / calls).collect()))
}

fn string(reader: &mut impl Read) -> anyhow::Result<Vec<u8>> {
    let count = length(reader, MAX_NAME_BYTES)?;
    bytes(reader, count)
}

fn length(reader: &mut impl Read, limit: usize) -> anyhow::Result<usize> {
    let claimed = integer(reader)?;
    let length = usize::try_from(claimed).ok().filter(|length| (1..=limit).contains(length));
    length.with_context(|| format!("it is damaged: it claims a length of {claimed}, and the limit is {limit}"))
}

fn integer(reader: &mut impl Read) -> anyhow::Result<i32> {
    Ok(i32::from_le_bytes(bytes(reader, 4)?.as_chunks().0[0]))
}

/// The buffer grows only as the file shows the bytes.
fn bytes(reader: &mut impl Read, count: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::copy(&mut reader.take(count as u64), &mut bytes)?;
    ensure!(bytes.len() == count, "the file is cut short; download it again");
    Ok(bytes)
}
