//! How long the steps beside calibration take, by timing a little of each.

use std::time::{Duration, Instant};

use super::item::{Item, Kind};
use super::judge::OWN_TEXT_TOKENS;
use super::source::Source;
use crate::base::monitor::Monitor;
use crate::error::Result;
use crate::format::Effort;
use crate::format::sample::gaussian;
use crate::forward::{Device, DeviceChoice, ModelSet};
use crate::model::Tensor;
use crate::quantize::plan::TypeRecipe;
use crate::round::forecast_running;

const TIMED_WEIGHTS: usize = 1 << 16;
/// Reading, writing, hashing and checking a weight, on a usual disk.
const SECONDS_TO_MOVE: f64 = 4e-9;

/// For an item that is not calibrated.
pub fn encoding_time(item: &Item, source: &Source) -> Result<Duration> {
    let mut each = SECONDS_TO_MOVE;
    if let Some(TypeRecipe::Preset(preset)) = item.preset.as_ref().map(|preset| &preset.recipe) {
        let weights = gaussian(&mut fastrand::Rng::with_seed(0), TIMED_WEIGHTS, 0.02);
        let mut blocks = vec![0; preset.base.bytes_for(TIMED_WEIGHTS)];
        // The first use of a codebook builds its tables.
        let mut time = || {
            let started = Instant::now();
            preset.base.encode(&weights, None, Effort::Normal, &mut blocks).map(|_| started.elapsed().as_secs_f64())
        };
        each += time()?.min(time()?) / (TIMED_WEIGHTS * rayon::current_num_threads()) as f64;
    }
    let weights = match (item.kind, &source.projector) {
        (Kind::Mmproj, Some(projector)) => projector.tensors().iter().map(Tensor::weights).sum(),
        (Kind::Mtp, _) => 2 * source.network.embedding.tokens.weights(),
        _ => source.model.tensors().iter().map(Tensor::weights).sum(),
    };
    Ok(Duration::from_secs_f64(each * weights as f64))
}

/// For so many files, and where.
pub fn judging_time(
    source: &Source,
    files: usize,
    device: &DeviceChoice,
    monitor: &dyn Monitor,
) -> Result<(Duration, String)> {
    let device = Device::open(device, ModelSet::DEFAULT_PRECISION, monitor)?;
    let to_write = if source.texts.is_empty() { OWN_TEXT_TOKENS } else { 0 };
    let to_run = (files + 1) * (to_write + source.text_tokens);
    Ok((forecast_running(&source.network, &device, [to_write, to_run], monitor)?, device.describe()))
}
