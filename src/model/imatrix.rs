//! Importance matrices in llama.cpp's two layouts: for each column of a matrix, the mean square of its inputs.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use super::file::InputFile;
use super::gguf::{self, NewTensor};
use super::reader::MAX_WHOLE_WEIGHTS;
use super::{Metadata, Model, Value, sniff};
use crate::error::{Context, Result, bail, ensure, error};
use crate::format::registry;
use crate::text::printable;

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
const DATASETS_KEY: &str = "imatrix.datasets";
const CHUNKS_KEY: &str = "imatrix.chunk_count";
/// As llama-imatrix and llama-perplexity cut text. The older layout counts calls, one for each such chunk.
pub const CHUNK_TOKENS: usize = 512;
const MAX_ENTRIES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Imatrix {
    /// By tensor name: a value for each column, of each expert in turn. An expert that never ran has ones.
    pub entries: BTreeMap<String, Vec<f32>>,
    /// For each entry, how many tokens met each expert. The older layout has one count for them all.
    tokens: BTreeMap<String, Vec<f32>>,
    pub dataset: Option<String>,
    pub chunks: u32,
}

impl Imatrix {
    pub fn open(path: &Path) -> Result<Self> {
        let named = || path.display().to_string();
        let file = InputFile::open(path, 0)?;
        let start = file.start()?;
        let imatrix = if gguf::is_start(&start) {
            Self::from_gguf(&Model::open(path)?)
        } else {
            // An entry count, then the length of a name.
            ensure!(
                matches!(start[..], [a, b, c, 0, d, e, 0, 0, ..] if a | b | c > 0 && d | e > 0),
                Damaged,
                "{}: not an importance matrix: it is {}",
                named(),
                sniff::describe(&start)
            );
            Self::from_legacy(&mut file.sequential())
        };
        let imatrix = imatrix.with_context(named)?;
        file.check_unchanged()?;
        for (name, values) in &imatrix.entries {
            if let Some(value) = values.iter().find(|value| !(value.is_finite() && **value >= 0.0)) {
                bail!(Damaged, "{}: entry {name} holds {value}; make the importance matrix again", named());
            }
        }
        Ok(imatrix)
    }

    /// As if one run had seen the text of both: each expert's means count by its tokens.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        for (name, theirs) in other.entries {
            let their_tokens = other.tokens.remove(&name).unwrap_or_default();
            let ours = self.entries.entry(name.clone()).or_insert_with(|| vec![1.0; theirs.len()]);
            let (length, our_length) = (theirs.len(), ours.len());
            ensure!(
                length == our_length,
                Invalid,
                "its entry {name} has {length} values, and the one before {our_length}; they are for different models"
            );
            let tokens = self.tokens.entry(name).or_insert_with(|| vec![0.0]);
            let share = |tokens: &[f32], place: usize, places: usize| tokens[place * tokens.len() / places].max(0.0);
            for (place, (ours, theirs)) in ours.iter_mut().zip(theirs).enumerate() {
                let (own, added) = (share(tokens, place, length), share(&their_tokens, place, length));
                let part = if added > 0.0 { added / (own + added) } else { 0.0 };
                *ours = (1.0 - part) * *ours + part * theirs;
            }
            let experts = tokens.len().max(their_tokens.len());
            *tokens = (0..experts)
                .map(|expert| share(tokens, expert, experts) + share(&their_tokens, expert, experts))
                .collect();
        }
        self.chunks = self.chunks.saturating_add(other.chunks);
        self.dataset = self.dataset.take().filter(|ours| Some(ours) == other.dataset.as_ref());
        Ok(())
    }

    pub fn to_measured(&self) -> MeasuredImatrix {
        let entry = |(name, values): (&String, &Vec<f32>)| {
            let tokens = self.tokens[name].iter().map(|count| count.round() as usize).collect();
            (name.clone(), MeasuredEntry { mean_squares: values.clone(), tokens })
        };
        MeasuredImatrix {
            entries: self.entries.iter().map(entry).collect(),
            chunks: self.chunks as usize,
            chunk_tokens: CHUNK_TOKENS,
        }
    }

    fn from_gguf(file: &Model) -> Result<Self> {
        let tensors: BTreeMap<_, _> = file.tensors().iter().map(|tensor| (tensor.name(), tensor)).collect();
        let (mut entries, mut tokens) = (BTreeMap::new(), BTreeMap::new());
        for name in tensors.keys().filter_map(|name| name.strip_suffix(SUMS).or(name.strip_suffix(COUNTS))) {
            if entries.contains_key(name) {
                continue;
            }
            let read = |suffix| {
                let tensor = tensors.get(&format!("{name}{suffix}"));
                tensor.ok_or_else(|| error!(Damaged, "entry {name} has no {suffix}"))?.to_vec()
            };
            let (mut values, counts) = (read(SUMS)?, read(COUNTS)?);
            ensure!(
                !values.is_empty() && values.len().is_multiple_of(counts.len()),
                Damaged,
                "entry {name} has {} sums for {} counts",
                values.len(),
                counts.len()
            );
            let columns = values.len() / counts.len();
            for (sums, count) in values.chunks_mut(columns).zip(&counts) {
                sums.iter_mut().for_each(|sum| *sum = if count.round() == 0.0 { 1.0 } else { *sum / count.round() });
            }
            entries.insert(name.to_owned(), values);
            tokens.insert(name.to_owned(), counts);
        }
        ensure!(!entries.is_empty(), Damaged, "not an importance matrix: it is a GGUF with no {SUMS} tensors");
        let dataset = file.metadata().array(DATASETS_KEY).and_then(|names| names.texts().next());
        let chunks = file.metadata().get(CHUNKS_KEY).and_then(Value::as_u64).unwrap_or(0) as u32;
        Ok(Self { entries, tokens, dataset, chunks })
    }

    fn from_legacy(reader: &mut impl Read) -> Result<Self> {
        let mut imatrix = Self::default();
        for index in 0..length(reader, MAX_ENTRIES)? {
            let (name, values, calls) = legacy_entry(reader).with_context(|| format!("entry {index}"))?;
            imatrix.tokens.insert(name.clone(), vec![calls * CHUNK_TOKENS as f32]);
            imatrix.entries.insert(name, values);
        }
        // Early writers ended here.
        if let Ok(chunks) = integer(reader) {
            imatrix.chunks = chunks.max(0).cast_unsigned();
            imatrix.dataset = string(reader).ok().map(|name| String::from_utf8_lossy(&name).into_owned());
        }
        Ok(imatrix)
    }
}

/// One entry of an importance matrix that is being measured.
#[derive(Default)]
pub struct MeasuredEntry {
    /// For each column, of each expert in turn.
    pub mean_squares: Vec<f32>,
    /// How many tokens met each expert; one count for a plain matrix.
    pub tokens: Vec<usize>,
}

/// An importance matrix to write.
pub struct MeasuredImatrix {
    pub entries: BTreeMap<String, MeasuredEntry>,
    pub chunks: usize,
    pub chunk_tokens: usize,
}

impl MeasuredImatrix {
    /// Follows a matrix's inputs being multiplied by `factors`, which repeat for each expert if there are too few.
    pub fn multiply_inputs(&mut self, tensor_name: &[u8], factors: &[f32]) {
        let squares =
            self.entries.get_mut(&printable(tensor_name)).into_iter().flat_map(|entry| &mut entry.mean_squares);
        squares.zip(factors.iter().cycle()).for_each(|(square, factor)| *square *= factor * factor);
    }

    pub fn to_gguf(&self, dataset: Option<&str>) -> Vec<u8> {
        let mut metadata = Metadata::default();
        metadata.set("general.type", "imatrix".into());
        metadata.set(DATASETS_KEY, Value::array(dataset.map(Value::from)));
        metadata.set(CHUNKS_KEY, Value::U32(self.chunks as u32));
        metadata.set("imatrix.chunk_size", Value::U32(self.chunk_tokens as u32));

        let mut tensors = Vec::new();
        for (name, MeasuredEntry { mean_squares, tokens }) in &self.entries {
            let (columns, experts) = (mean_squares.len() / tokens.len(), tokens.len());
            let shape = |first: usize| [first as u64, experts as u64][..experts.min(2)].to_vec();
            let counts: Vec<_> = tokens.iter().map(|&count| count as f32).collect();
            let sums = mean_squares.iter().enumerate().map(|(index, mean)| mean * counts[index / columns]).collect();
            tensors.push((format!("{name}{SUMS}"), shape(columns), sums));
            tensors.push((format!("{name}{COUNTS}"), shape(1), counts));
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

fn legacy_entry(reader: &mut impl Read) -> Result<(String, Vec<f32>, f32)> {
    let name = printable(&string(reader)?);
    let calls = integer(reader)?.max(1) as f32;
    let count = length(reader, MAX_WHOLE_WEIGHTS as usize)?;
    let values = bytes(reader, 4 * count)?;
    Ok((name, values.as_chunks().0.iter().map(|value| f32::from_le_bytes(*value) / calls).collect(), calls))
}

fn string(reader: &mut impl Read) -> Result<Vec<u8>> {
    let count = length(reader, MAX_NAME_BYTES)?;
    bytes(reader, count)
}

fn length(reader: &mut impl Read, limit: usize) -> Result<usize> {
    let claimed = integer(reader)?;
    let length = usize::try_from(claimed).ok().filter(|length| (1..=limit).contains(length));
    length.ok_or_else(|| error!(Damaged, "it is damaged: it claims a length of {claimed}, and the limit is {limit}"))
}

fn integer(reader: &mut impl Read) -> Result<i32> {
    Ok(i32::from_le_bytes(bytes(reader, 4)?.as_chunks().0[0]))
}

/// The buffer grows only as the file shows the bytes.
fn bytes(reader: &mut impl Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::copy(&mut reader.take(count as u64), &mut bytes)?;
    ensure!(bytes.len() == count, Damaged, "the file is cut short; download it again");
    Ok(bytes)
}
