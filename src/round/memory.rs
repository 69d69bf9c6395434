//! How much memory rounding takes, and whether the GPU and the host have it.

use super::fitting::PANEL_ROWS;
use crate::arch::{Network, SiteId};
use crate::base::monitor::Monitor;
use crate::base::text::size;
use crate::calibrate::Calibration;
use crate::calibrate::own_text::GenerationPlan;
use crate::error::{Result, bail, ensure, error};
use crate::forward::cpu::SPARE_BYTES;
use crate::forward::{BATCH_TOKENS, Backend};

/// Floats that are held for each weight of the rows that are being rounded.
const FLOATS_PER_ROUNDED: usize = 8;
/// The program, the vocabulary and a driver.
const BASE_BYTES: usize = 300 << 20;

pub struct MemoryUse {
    pub host_bytes: u64,
    pub gpu_bytes: Option<u64>,
    /// Whether there is a GPU, and it is too small to write the text.
    pub writes_on_cpu: bool,
}

/// Settles the calibration's device before any work: a GPU that is too small gives way to the CPU, if it may. Fails if the
/// host has too little.
pub fn fit_to_memory(
    calibration: &Calibration,
    corrects: bool,
    takes_gradients: bool,
    monitor: &dyn Monitor,
) -> Result<MemoryUse> {
    let Calibration { network, corpus, device, .. } = calibration;
    if let Some(gpu) = device.gpu() {
        let (needed, has) = (pass_bytes(calibration, corrects, gpu.spare_bytes())[0] as u64, gpu.memory_bytes());
        if needed > has {
            device.fall_back(error!(Gpu, "it takes {} on the card, which has {}", size(needed), size(has)), monitor)?;
        }
    }
    let (gpu, generation, writes_text) = (device.gpu(), GenerationPlan::choose(network, device), corpus.tokens().1 > 0);
    let writes_on_cpu = gpu.is_some() && writes_text && !generation.is_on_gpu;
    if writes_on_cpu && !device.may_fall_back() {
        bail!(Gpu + GiveText, "the whole model does not fit the card, so it cannot write its text there");
    }

    let [on_device, on_host] =
        pass_bytes(calibration, corrects, gpu.as_ref().map_or(SPARE_BYTES, Backend::spare_bytes));
    let writing = if writes_text { generation.bytes } else { 0 };
    let (host_bytes, gpu_bytes) = match gpu {
        None => (writing.max(on_host + on_device), None),
        Some(_) if generation.is_on_gpu => (on_host, Some(writing.max(on_device))),
        Some(_) => (writing.max(on_host), Some(on_device)),
    };
    let with_base = |bytes: usize| (BASE_BYTES + bytes) as u64;
    let host_bytes = with_base(host_bytes.max(if takes_gradients { gradient_bytes(calibration) } else { 0 }));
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
fn pass_bytes(calibration: &Calibration, corrects: bool, spare_bytes: usize) -> [usize; 2] {
    let (network, tokens, second_stream) = (&calibration.network, calibration.corpus.tokens().0, usize::from(corrects));
    let rounded_rows = PANEL_ROWS * rayon::current_num_threads();
    let has_experts = network.blocks.iter().any(|block| block.part.experts().is_some());
    let streams = (1 + usize::from(has_experts)) * (1 + second_stream) * tokens * network.width;
    let at_site = |id| {
        let (site, width) = (network.site(id), network.site(id).width());
        let kept = if site.experts() == 0 && 4 * tokens * width <= spare_bytes { tokens * width } else { 0 };
        let rows = site.all_consumers().map(|matrix| matrix.rows() / matrix.experts()).max().unwrap_or(0) as usize;
        let rounded = rows.min(rounded_rows) * width;
        let own = width * (width + second_stream * error_width(network, id) + 8 * BATCH_TOKENS.min(tokens));
        [
            streams + kept + own + 5 * rounded + (1 + 2 * second_stream) * width * network.width,
            width * width + FLOATS_PER_ROUNDED * rounded,
        ]
    };
    network.sites().map(at_site).fold([0; 2], |most, floats| [0, 1].map(|place| most[place].max(4 * floats[place])))
}

/// On the host: a batch's stream before each layer, a layer's activations with their gradients, and a chunk's logits with theirs.
fn gradient_bytes(Calibration { network, corpus, .. }: &Calibration) -> usize {
    let widest = network.sites().map(|id| network.site(id).width()).max().unwrap_or(0);
    let each = (network.layer_count() + 12) * network.width + 8 * widest;
    4 * (BATCH_TOKENS.min(corpus.tokens().0) * each + 4 * corpus.chunk_length * network.vocabulary)
}

/// Within a container's limit and the process's own, where there are any.
fn free_bytes() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let available = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    [in_container, available].into_iter().chain(own_limits()).flatten().min()
}

#[cfg(target_os = "linux")]
fn own_limits() -> [Option<u64>; 2] {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current)
}

#[cfg(not(target_os = "linux"))]
fn own_limits() -> [Option<u64>; 0] {
    []
}
