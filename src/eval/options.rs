//! What to evaluate, and how.

use std::path::PathBuf;

use crate::base::patience::Patience;
use crate::forward::{CacheTypes, DeviceChoice, Extent};
use crate::ops::InputPrecision;
use crate::runner::ggml;

pub struct EvalOptions {
    pub original: PathBuf,
    /// With none, and a cache type or a llama.cpp, the original is compared with itself.
    pub others: Vec<PathBuf>,
    pub texts: Vec<PathBuf>,
    pub extent: Extent,
    /// For every model, each with its scale.
    pub adapters: Vec<(PathBuf, f32)>,
    pub cache: CacheTypes,
    /// Of the inputs of quantized matrices.
    pub precision: InputPrecision,
    /// How many to try for lost attention sinks.
    pub first_tokens: Option<usize>,
    pub max_kld: Option<f64>,
    pub device: DeviceChoice,
    /// A llama.cpp to run them in as well, and how to wait for it.
    pub ggml: Option<(ggml::Target, Patience)>,
    /// Files that the caller will write. One that may not be is refused before any work.
    pub reports: Vec<PathBuf>,
}
