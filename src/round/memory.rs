//! How much memory rounding takes, and whether the GPU and the host have it.

use super::feedback::Recoder;
use super::fitting::SLAB_WEIGHTS;
use super::options::RoundOptions;
use super::rounder::MATRICES_AT_ONCE;
use crate::arch::{Network, SiteId};
use crate::base::memory::free_bytes;
use crate::base::monitor::Monitor;
use crate::base::text::size;
use crate::calibrate::own_text::GenerationPlan;
use crate::calibrate::streams::stream_floats;
use crate::calibrate::{BlockSize, Calibration};
use crate::error::{Result, bail, ensure, error};
use crate::forward::backward::batch_tokens;
use crate::forward::cpu::Cpu;
use crate::forward::{BATCH_TOKENS, TrainingBackend};
use crate::model::Tensor;

/// Floats that are held for each weight of the rows that are being rounded.
const FLOATS_PER_ROUNDED: usize = 4;
/// What distilling holds for each weight, at a scale for every 32: the scale, its state and its gradient.
const DISTILLING_BYTES_PER_WEIGHT: usize = 1;
/// The program, the vocabulary and a driver.
const BASE_BYTES: usize = 300 << 20;

#[derive(Clone, Copy)]
pub struct MemoryUse {
    pub host_bytes: u64,
    pub gpu_bytes: Option<u64>,
    /// Whether there is a GPU, and it is too small to write the text.
    pub writes_on_cpu: bool,
}

/// Settles the calibration's device before any work: a GPU that is too small gives way to the CPU, if it may. Fails if the
/// host has too little. `work` says too whether types are priced.
pub fn fit_to_memory(
    calibration: &Calibration,
    work: (RoundOptions, bool),
    monitor: &dyn Monitor,
) -> Result<MemoryUse> {
    let Calibration { network, corpus, device, .. } = calibration;
    if let Some(gpu) = device.gpu() {
        let (needed, has) = (peak_bytes(calibration, work, &gpu)[0] as u64, gpu.memory_bytes());
        if needed > has {
            device.fall_back(error!(Gpu, "it takes {} on the card, which has {}", size(needed), size(has)), monitor)?;
        }
    }
    let (gpu, generation, writes_text) = (device.gpu(), GenerationPlan::choose(network, device), corpus.tokens().1 > 0);
    let writes_on_cpu = gpu.is_some() && writes_text && !generation.is_on_gpu;
    if writes_on_cpu && !device.may_fall_back() {
        bail!(Gpu + GiveText, "the whole model does not fit the card, so it cannot write its text there");
    }

    let [on_device, on_host] = gpu
        .as_ref()
        .map_or_else(|| peak_bytes(calibration, work, &Cpu::default()), |gpu| peak_bytes(calibration, work, gpu));
    let writing = if writes_text { generation.bytes } else { 0 };
    let (host_bytes, gpu_bytes) = match gpu.filter(|gpu| !gpu.info().has_unified_memory()) {
        None => (writing.max(on_host + on_device), None),
        Some(_) if generation.is_on_gpu => (on_host, Some(writing.max(on_device))),
        Some(_) => (writing.max(on_host), Some(on_device)),
    };
    let with_base = |bytes: usize| (BASE_BYTES + bytes) as u64;
    let host_bytes = with_base(host_bytes);
    if let Some(free) = free_bytes() {
        ensure!(
            host_bytes <= free,
            Invalid + LessText,
            "it needs about {} of memory, and {} is free",
            size(host_bytes),
            size(free)
        );
    }
    Ok(MemoryUse { host_bytes, gpu_bytes: gpu_bytes.map(with_base), writes_on_cpu })
}

/// The width of the error that a site's matrices are corrected for: the stream's if they add to it, and else their inputs'.
pub(super) fn error_width(network: &Network, id: SiteId) -> usize {
    let (site, block) = (network.site(id), network.layer(id.layer).first());
    let adds_to_stream = site.experts() == 0 && block.is_some_and(|block| block.post_norm.is_none());
    if adds_to_stream { site.width().min(network.width) } else { site.width() }
}

/// On the device, and on the host beside that.
fn peak_bytes(
    calibration: &Calibration,
    (options, prices): (RoundOptions, bool),
    backend: &impl Recoder,
) -> [usize; 2] {
    let (network, [mut on_device, mut on_host]) = (&calibration.network, pass_bytes(calibration, options, backend));
    let size = BlockSize::within(network, backend.spare_bytes()).filter(|_| options.across_rows);
    let row_sums = size.map_or(0, |size| size.sum_bytes(network));
    if prices || options.across_rows || options.distils {
        on_device = on_device.max(row_sums + gradient_bytes(calibration, backend));
    }
    if options.distils {
        let weights = network.matrices().into_iter().map(Tensor::weights).sum::<u64>() as usize;
        on_host =
            on_host.max(DISTILLING_BYTES_PER_WEIGHT * weights) + 2 * calibration.corpus.tokens().0 * network.width;
    }
    [on_device, on_host + row_sums / 4]
}

fn pass_bytes(calibration: &Calibration, options: RoundOptions, backend: &impl Recoder) -> [usize; 2] {
    let (network, tokens, second_stream) =
        (&calibration.network, calibration.corpus.tokens().0, usize::from(options.correct));
    let streams = stream_floats(network, tokens, options.correct);
    let at_site = |id| {
        let (site, width) = (network.site(id), network.site(id).width());
        let kept = if site.experts() == 0 && 4 * tokens * width <= backend.spare_bytes() { tokens * width } else { 0 };
        let rows = site.all_consumers().map(|matrix| matrix.rows() / matrix.experts()).max().unwrap_or(0) as usize;
        let at_once =
            if backend.leaves_the_cpu_free() { site.all_consumers().count().min(MATRICES_AT_ONCE) } else { 1 };
        let rounded = at_once * rows.min(backend.rows_at_once(width)) * width;
        let slab = if options.across_rows { at_once * SLAB_WEIGHTS.min(rows * width) } else { rounded };
        let own = width * (width + second_stream * error_width(network, id) + 8 * BATCH_TOKENS.min(tokens));
        [
            streams + kept + own + 5 * rounded + 2 * slab + (1 + 2 * second_stream) * width * network.width,
            width * width + slab + FLOATS_PER_ROUNDED * rounded,
        ]
    };
    network.sites().map(at_site).fold([0; 2], |most, floats| [0, 1].map(|place| most[place].max(4 * floats[place])))
}

/// A batch's tapes, its stream before each layer, a layer's gradients, a slab of weights with theirs, and a chunk's logits with theirs.
fn gradient_bytes(Calibration { network, corpus, .. }: &Calibration, backend: &impl TrainingBackend) -> usize {
    let tokens = batch_tokens(backend, network, corpus.chunk_length).min(corpus.tokens().0);
    let widest = network.sites().map(|id| network.site(id).width()).max().unwrap_or(0);
    let (layers, on_tape) = (network.layer_count(), 4 * tokens * (10 * network.width + 3 * widest));
    let slab = SLAB_WEIGHTS.min(network.width * widest.max(network.vocabulary));
    let working = 4 * (tokens * layers * network.width + 3 * slab + 4 * corpus.chunk_length * network.vocabulary);
    (layers * on_tape).min(backend.spare_bytes()) + 2 * on_tape + working
}
