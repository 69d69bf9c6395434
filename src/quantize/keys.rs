//! The output's metadata: the input's, but for the keys that describe the quantization.

use super::preset::Preset;
use crate::format::{Format, registry};
use crate::model::gguf::{ALIGNMENT_KEY, POLAR_QJL_KEY, TURBO3_LAYOUT, TURBO3_LAYOUT_KEY};
use crate::model::{Metadata, Value};

const QUANTIZATION_VERSION: u32 = 2;
const FILE_TYPE_KEY: &str = "general.file_type";

/// These would describe how the input was made or split, and be wrong about the output.
const STALE_PREFIXES: &[&str] = &["qtool.", "polarquant.", "quantize.imatrix."];
const STALE_KEYS: &[&str] = &[FILE_TYPE_KEY, "split.no", "split.count", "split.tensors.count"];

pub fn output_metadata(input: &Metadata, preset: &Preset, formats: &[&Format]) -> Metadata {
    let mut metadata = input.clone();
    metadata.retain(|key| {
        !STALE_PREFIXES.iter().any(|prefix| key.starts_with(prefix.as_bytes()))
            && !STALE_KEYS.iter().any(|stale| key == stale.as_bytes())
    });
    // llama.cpp takes only a u32 power of two, and the specification only a multiple of 8.
    if !matches!(metadata.get(ALIGNMENT_KEY), Some(Value::U32(bytes @ 8..)) if bytes.is_power_of_two()) {
        metadata.retain(|key| key != ALIGNMENT_KEY.as_bytes());
    }

    metadata.set("general.quantization_version", Value::U32(QUANTIZATION_VERSION));
    if let Some(file_type) = preset.file_type {
        metadata.set(FILE_TYPE_KEY, Value::U32(file_type));
    }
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
    metadata
}
