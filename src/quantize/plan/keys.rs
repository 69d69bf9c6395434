//! The output's metadata: the input's, but for the keys that describe the quantization.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::prune::drop_layers;
use crate::error::Result;
use crate::format::{Format, registry};
use crate::model::gguf::{ALIGNMENT_KEY, POLAR_QJL_KEY, TURBO3_LAYOUT, TURBO3_LAYOUT_KEY};
use crate::model::imatrix::Imatrix;
use crate::model::{Metadata, Model, Value, shards};
use crate::transform::{SCALE_KEYS, Scales, is_equalized};

const QUANTIZATION_VERSION: u32 = 2;
pub const CHUNKS_KEY: &str = "qtool.calibration.chunks";
pub const FILE_TYPE_KEY: &str = "general.file_type";

/// These would describe how the input was made or split, and be wrong about the output.
const STALE_PREFIXES: &[&str] = &["qtool.", "polarquant.", "quantize.imatrix."];
const STALE_KEYS: &[&str] = &[FILE_TYPE_KEY, shards::NUMBER_KEY, shards::COUNT_KEY, shards::TENSORS_KEY];

/// Where importance came from. Files are named without their folders, which are often private.
#[derive(Clone, Debug)]
pub enum Provenance {
    Imatrix { file: String, dataset: Option<String>, entries: usize, chunks: u32 },
    Calibration { text: String, chunks: usize },
}

/// What a calibrated output records of its making, so that a later run can tell whether it is the model that it would write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Digests {
    /// Of the input, and of the settings that have nothing to do with calibration.
    pub request: u64,
    /// Of the text, and of what is done with it.
    pub calibration: u64,
}

impl Digests {
    pub const KEYS: [&str; 2] = ["qtool.digest.request", "qtool.digest.calibration"];

    /// The values of those keys, for an output of this preset.
    pub fn values(self, preset: Option<&str>) -> [Value; 2] {
        [xxh3_64_with_seed(preset.unwrap_or_default().as_bytes(), self.request), self.calibration].map(Value::U64)
    }
}

pub fn output_metadata(
    input: &Model,
    file_type: Option<u32>,
    formats: &[&Format],
    pruned: &BTreeSet<u64>,
) -> Result<Metadata> {
    let mut metadata = input.metadata().clone();
    metadata.retain(|key| {
        let is_stale = STALE_PREFIXES.iter().any(|prefix| key.starts_with(prefix.as_bytes()))
            || STALE_KEYS.iter().any(|stale| key == stale.as_bytes());
        !is_stale || key.starts_with(SCALE_KEYS.as_bytes())
    });
    // llama.cpp takes only a u32 power of two, and the specification only a multiple of 8.
    if !matches!(metadata.get(ALIGNMENT_KEY), Some(Value::U32(bytes @ 8..)) if bytes.is_power_of_two()) {
        metadata.retain(|key| key != ALIGNMENT_KEY.as_bytes());
    }
    if !pruned.is_empty() {
        drop_layers(input, &mut metadata, pruned);
        if is_equalized(&metadata) {
            Scales::of(&metadata)?.without_layers(input, pruned)?.record(&mut metadata);
        }
    }

    metadata.set("general.quantization_version", Value::U32(QUANTIZATION_VERSION));
    if let Some(file_type) = file_type {
        metadata.set(FILE_TYPE_KEY, Value::U32(file_type));
    }
    describe_formats(&mut metadata, formats);
    Ok(metadata)
}

pub fn copy_provenance(from: &Metadata, to: &mut Metadata) {
    for (key, value) in from.iter().filter_map(|(key, value)| Some((str::from_utf8(key).ok()?, value))) {
        if ["quantize.imatrix.", "qtool.calibration.", "qtool.digest."].iter().any(|prefix| key.starts_with(prefix)) {
            to.set(key, value.clone());
        }
    }
}

fn describe_formats(metadata: &mut Metadata, formats: &[&Format]) {
    if formats.contains(&&registry::Q4_POLAR) {
        metadata.set("polarquant.block_size", Value::U32(128));
        metadata.set("polarquant.bits", Value::U32(4));
        metadata.set(POLAR_QJL_KEY, Value::U32(0));
        metadata.set("polarquant.qjl_seed", Value::U32(42));
        metadata.set("polarquant.qjl_correction", Value::F32(0.5));
        metadata.set("polarquant.rotation", "wht-128".into());
    }
    if formats.contains(&&registry::TURBO3) {
        metadata.set(TURBO3_LAYOUT_KEY, TURBO3_LAYOUT.into());
    }
}

impl Provenance {
    pub fn of_imatrix(file: String, imatrix: &Imatrix) -> Self {
        let Imatrix { importance, dataset, chunks, .. } = imatrix;
        Self::Imatrix { file, dataset: dataset.clone(), entries: importance.iter().count(), chunks: *chunks }
    }

    pub(super) fn write(&self, metadata: &mut Metadata) {
        let base_name = |path: &str| Value::from(path.rsplit(['/', '\\']).next().unwrap_or(path));
        match self {
            Self::Imatrix { file, dataset, entries, chunks } => {
                metadata.set("quantize.imatrix.file", base_name(file));
                dataset.iter().for_each(|dataset| metadata.set("quantize.imatrix.dataset", base_name(dataset)));
                metadata.set("quantize.imatrix.entries_count", Value::U32(*entries as u32));
                if *chunks > 0 {
                    metadata.set("quantize.imatrix.chunks_count", Value::U32(*chunks));
                }
            }
            Self::Calibration { text, chunks } => {
                metadata.set("qtool.calibration.text", base_name(text));
                metadata.set(CHUNKS_KEY, Value::U32(*chunks as u32));
            }
        }
    }
}
