//! Importance matrices in llama.cpp's two layouts: for each column of a matrix, the mean square of its inputs.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use super::file::InputFile;
use super::gguf::{self, NewTensor};
use super::importance::{Columns, Importance, Origin};
use super::reader::MAX_WHOLE_WEIGHTS;
use super::{Metadata, Model, Value, sniff};
use crate::base::text::printable;
use crate::error::{Context, Result, bail, ensure, error};
use crate::format::registry;

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
const DATASETS_KEY: &str = "imatrix.datasets";
const CHUNKS_KEY: &str = "imatrix.chunk_count";
const CHUNK_SIZE_KEY: &str = "imatrix.chunk_size";
/// llama-imatrix's default. The older layout counts calls, one for each chunk, and does not say how long those were.
const USUAL_CHUNK_TOKENS: u32 = 512;
const MAX_ENTRIES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 1 << 16;

#[derive(Clone)]
pub struct Imatrix {
    /// Every entry has counts. An expert that never ran has ones.
    pub importance: Importance,
    pub dataset: Option<String>,
    pub chunks: u32,
    pub chunk_tokens: u32,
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
        for (name, columns) in imatrix.importance.iter() {
            if let Some(value) = columns.values.iter().find(|value| !(value.is_finite() && **value >= 0.0)) {
                bail!(Damaged, "{}: entry {name} holds {value}; make the importance matrix again", named());
            }
        }
        Ok(imatrix)
    }

    /// As if one run had seen the text of both: each expert's means count by its tokens.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        for (name, theirs) in other.importance.iter() {
            let Columns { values: theirs, tokens: their_tokens, .. } = &**theirs;
            let unseen = || measured(vec![1.0; theirs.len()], vec![0.0]);
            let Columns { values: ours, tokens, .. } = self.importance.entry(name.clone(), unseen);
            let (length, our_length) = (theirs.len(), ours.len());
            ensure!(
                length == our_length,
                Invalid,
                "its entry {name} has {length} values, and the one before {our_length}; they are for different models"
            );

            let share = |tokens: &[f32], place: usize, places: usize| tokens[place * tokens.len() / places].max(0.0);
            for (place, (ours, theirs)) in ours.iter_mut().zip(theirs).enumerate() {
                let (own, added) = (share(tokens, place, length), share(their_tokens, place, length));
                let part = if added > 0.0 { added / (own + added) } else { 0.0 };
                *ours = (1.0 - part) * *ours + part * theirs;
            }
            let experts = tokens.len().max(their_tokens.len());
            *tokens = (0..experts)
                .map(|expert| share(tokens, expert, experts) + share(their_tokens, expert, experts))
                .collect();
        }
        self.chunks = self.chunks.saturating_add(other.chunks);
        self.dataset = self.dataset.take().filter(|ours| Some(ours) == other.dataset.as_ref());
        Ok(())
    }

    fn from_gguf(file: &Model) -> Result<Self> {
        let tensors: BTreeMap<_, _> = file.tensors().iter().map(|tensor| (tensor.name(), tensor)).collect();
        let mut importance = Importance::default();
        for name in tensors.keys().filter_map(|name| name.strip_suffix(SUMS).or(name.strip_suffix(COUNTS))) {
            if importance.get(name).is_some() {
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
            importance.insert(name.to_owned(), measured(values, counts));
        }
        ensure!(!importance.is_empty(), Damaged, "not an importance matrix: it is a GGUF with no {SUMS} tensors");
        let dataset = file.metadata().array(DATASETS_KEY).and_then(|names| names.texts().next());
        let count = |key| file.metadata().get(key).and_then(Value::as_u64).map(|count| count as u32);
        let chunk_tokens = count(CHUNK_SIZE_KEY).unwrap_or(USUAL_CHUNK_TOKENS);
        Ok(Self { importance, dataset, chunks: count(CHUNKS_KEY).unwrap_or(0), chunk_tokens })
    }

    fn from_legacy(reader: &mut impl Read) -> Result<Self> {
        let mut imatrix =
            Self { importance: Importance::default(), dataset: None, chunks: 0, chunk_tokens: USUAL_CHUNK_TOKENS };
        for index in 0..length(reader, MAX_ENTRIES)? {
            let (name, values, calls) = legacy_entry(reader).with_context(|| format!("entry {index}"))?;
            imatrix.importance.insert(name, measured(values, vec![calls * USUAL_CHUNK_TOKENS as f32]));
        }
        // Early writers ended here.
        if let Ok(chunks) = integer(reader) {
            imatrix.chunks = chunks.max(0).cast_unsigned();
            imatrix.dataset = string(reader).ok().map(|name| String::from_utf8_lossy(&name).into_owned());
        }
        Ok(imatrix)
    }

    pub fn to_gguf(&self, mut metadata: Metadata) -> Vec<u8> {
        metadata.set("general.type", "imatrix".into());
        metadata.set(DATASETS_KEY, Value::array(self.dataset.as_deref().map(Value::from)));
        metadata.set(CHUNKS_KEY, Value::U32(self.chunks));
        metadata.set(CHUNK_SIZE_KEY, Value::U32(self.chunk_tokens));

        let mut tensors = Vec::new();
        for (name, entry) in self.importance.iter() {
            let Columns { values: mean_squares, tokens, .. } = &**entry;
            let (columns, experts) = (mean_squares.len() / tokens.len(), tokens.len());
            let shape = |first: usize| [first as u64, experts as u64][..experts.min(2)].to_vec();
            let counts: Vec<_> = tokens.iter().map(|count| count.round().max(0.0)).collect();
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

fn measured(values: Vec<f32>, tokens: Vec<f32>) -> Columns {
    Columns { values, tokens, origin: Origin::Measured }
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
