//! How much memory a calibration will take and, for one with correction, how long.

use std::time::{Duration, Instant};

use super::Calibration;
use super::own_text::Desk;
use crate::arch::{Network, SiteId, SiteKind};
use crate::error::{Result, ensure};
use crate::forward::cpu::Cpu;
use crate::forward::{BATCH_TOKENS, Backend, Place, Shaped, on_device};
use crate::monitor::Monitor;
use crate::text::size;

/// What one thread spends on a weight beside the products: decoding, three fits, and rounding after each.
const SECONDS_PER_WEIGHT: f64 = 80e-9;
/// Of the rate of one large product, the share that a whole run keeps up, and that writing text does.
const EFFICIENCY: f64 = 0.7;
const WRITING_EFFICIENCY: f64 = 0.4;
const MATRIX_CORES_GAIN: f64 = 3.0;
const TIMED_SIDE: usize = 1024;
/// Floats that are held for each weight of the rows that are being rounded.
const FLOATS_PER_ROUNDED: usize = 8;
/// The program, the vocabulary and a driver.
const BASE_BYTES: usize = 300 << 20;

pub struct Forecast {
    pub time: Duration,
    pub host_bytes: u64,
    pub card_bytes: Option<u64>,
    pub device: String,
    /// Whether there is a card, and it is too small to write the text.
    pub writes_on_cpu: bool,
}

/// Multiplications.
#[derive(Default)]
struct Work {
    /// For each token.
    forward: f64,
    statistics: f64,
    /// In all.
    rounding: f64,
    weights: f64,
}

impl Forecast {
    /// For so many outputs, of which a thread rounds `panel_rows` rows at a time. It gives up a card that is too small, and
    /// fails if the host's memory is.
    pub fn of(calibration: &Calibration, outputs: usize, panel_rows: usize, monitor: &dyn Monitor) -> Result<Self> {
        let (Calibration { network, corpus, device, .. }, threads) = (calibration, rayon::current_num_threads());
        let ((tokens, to_write), rows) = (corpus.tokens(), panel_rows * threads);
        if let Some(card) = device.card() {
            let (needed, has) = (pass_bytes(calibration, rows, card.spare_bytes())[0] as u64, card.memory_bytes());
            if needed > has {
                device.give_up_card(format!("it takes {} on the card, which has {}", size(needed), size(has)), monitor);
            }
        }
        let rate = on_device!(device, monitor, |backend| rate_of(backend))?;
        let (card, desk, cpu) = (device.card(), Desk::choose(network, device), Cpu::default());
        let forward_rate =
            rate * if card.as_ref().is_some_and(|card| card.uses_matrix_cores()) { MATRIX_CORES_GAIN } else { 1.0 };
        let writes_on_cpu = card.is_some() && !desk.is_on_card && to_write > 0;
        let writing_rate = if writes_on_cpu { rate_of(&cpu)? } else { forward_rate };

        let work = Work::of(network);
        let products =
            tokens as f64 * (2.5 * work.forward / forward_rate + work.statistics / rate) + work.rounding / rate;
        let pass = products / EFFICIENCY + work.weights * SECONDS_PER_WEIGHT / threads as f64;
        let writing = to_write as f64 * (work.forward + network.output.weight.weights() as f64)
            / (writing_rate * WRITING_EFFICIENCY);

        let spare = card.as_ref().map_or(cpu.spare_bytes(), |card| card.spare_bytes());
        let [on_device, on_host] = pass_bytes(calibration, rows, spare);
        let at_desk = |is_on_card| if to_write > 0 && desk.is_on_card == is_on_card { desk.bytes } else { 0 };
        let host_bytes = (BASE_BYTES + at_desk(false).max(on_host + if card.is_some() { 0 } else { on_device })) as u64;
        if let Some(free) = free_bytes() {
            ensure!(
                host_bytes <= free,
                Invalid + LessText,
                "it needs about {} of memory, and {} is free",
                size(host_bytes),
                size(free)
            );
        }
        Ok(Self {
            time: Duration::from_secs_f64(writing + outputs as f64 * pass),
            card_bytes: card.map(|_| (BASE_BYTES + on_device.max(at_desk(true))) as u64),
            device: device.describe(),
            host_bytes,
            writes_on_cpu,
        })
    }
}

impl Work {
    fn of(network: &Network) -> Self {
        let mut work = Self::default();
        for id in network.sites() {
            let site = network.site(id);
            let (width, experts) = (site.width() as f64, site.experts() as f64);
            let routed = network.layers.get(id.layer).and_then(|layer| layer.feed_forward.experts());
            let used = routed
                .filter(|_| id.kind > SiteKind::AttentionOutput)
                .map_or(experts, |routed| routed.router.used as f64);
            let weights = |expert| site.consumers_for(expert).iter().map(|matrix| matrix.weights() as f64).sum::<f64>();
            let (dense, stacked, drift) = (weights(None), weights(Some(0)), drift_width(network, id) as f64);
            // How many Hessians there are, and how many of them a token adds to.
            let (sums, met) = (dense.min(1.0) + experts, dense.min(1.0) + used.min(experts));
            if id.kind != SiteKind::Output {
                work.forward += dense + stacked * used / experts.max(1.0);
            }
            work.statistics += met * width * width / 2.0 + width * drift * if dense > 0.0 { 1.0 } else { met };
            work.rounding += sums * width * width * (width / 3.0 + drift) + 2.5 * (dense + stacked) * width;
            work.weights += dense + stacked;
        }
        work
    }
}

fn drift_width(network: &Network, id: SiteId) -> usize {
    let (site, layer) = (network.site(id), network.layers.get(id.layer));
    let adds_to_stream = site.experts() == 0 && layer.is_some_and(|layer| layer.feed_forward_post_norm.is_none());
    if adds_to_stream { site.width().min(network.width) } else { site.width() }
}

/// On the device, and on the host beside that.
fn pass_bytes(calibration: &Calibration, rounded_rows: usize, spare_bytes: usize) -> [usize; 2] {
    let (network, tokens, second_lane) =
        (&calibration.network, calibration.corpus.tokens().0, usize::from(calibration.corrects));
    let has_experts = network.layers.iter().any(|layer| layer.feed_forward.experts().is_some());
    let streams = (1 + usize::from(has_experts)) * (1 + second_lane) * tokens * network.width;
    let at_site = |id| {
        let (site, width) = (network.site(id), network.site(id).width());
        let kept = Some(tokens * width).filter(|floats| site.experts() == 0 && 4 * floats <= spare_bytes).unwrap_or(0);
        let rows = site.all_consumers().map(|matrix| matrix.rows() / matrix.experts()).max().unwrap_or(0) as usize;
        let rounded = rows.min(rounded_rows) * width;
        let own = width * (width + second_lane * drift_width(network, id) + 8 * BATCH_TOKENS.min(tokens));
        [
            streams + kept + own + 5 * rounded + (1 + 2 * second_lane) * width * network.width,
            width * width + FLOATS_PER_ROUNDED * rounded,
        ]
    };
    network.sites().map(at_site).fold([0; 2], |most, floats| [0, 1].map(|place| most[place].max(4 * floats[place])))
}

/// Multiplications a second. Larger products are tried until one takes long enough to time.
fn rate_of(backend: &impl Backend) -> Result<f64> {
    let time = |side: usize| {
        let (factor, mut sums) = (backend.zeros(side, side), backend.zeros(side, side));
        let started = Instant::now();
        backend.add_product([factor.whole(), factor.whole()], 1.0, &mut sums, Place::Row(0));
        backend.squares(sums.some_columns(0..1)).map(|_| started.elapsed().as_secs_f64())
    };
    // The first use compiles a GPU's kernels.
    time(TIMED_SIDE / 8)?;
    let mut side = TIMED_SIDE / 4;
    loop {
        let seconds = time(side)?.min(time(side)?);
        if seconds > 5e-3 || side == 4 * TIMED_SIDE {
            backend.release_weights();
            return Ok((side as f64).powi(3) / seconds);
        }
        side *= 2;
    }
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
