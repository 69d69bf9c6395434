//! How long rounding will take. A little of each kind of work is timed, on the device that will do it, and multiplied.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use super::costs::MOST_COST_CHUNKS;
use super::distil::trained_chunks;
use super::feedback::{ErrorFeedback, Recoder};
use super::fitting::Fitting;
use super::memory::error_width;
use super::options::RoundOptions;
use crate::arch::{Block, Network};
use crate::base::monitor::Monitor;
use crate::calibrate::fisher::Fisher;
use crate::calibrate::own_text::GenerationPlan;
use crate::calibrate::{
    Calibration, Collector, Consumer, Hessian, HookPoint, Observer, RowBlock, RowFactors, SiteInputs, Statistics,
    streams,
};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::format::sample::gaussian;
use crate::forward::Device;
use crate::forward::{Chunks, ForwardPass, Place, Shaped, TrainingBackend, on_device};
use crate::model::Tensor;

/// Work is made larger until it takes this long, so that the clock and the device's latency count for little.
const LEAST_SECONDS: f64 = 0.02;
const TIMED_CHUNK_TOKENS: usize = 128;
const MOST_TIMED_TOKENS: usize = 8192;
/// Of the matrices whose rounding and products are timed.
const TIMED_WIDTH: usize = 1024;
/// What a token's way through a block takes, over that of rounding's two streams and their statistics: to measure costs, to
/// take gradients, to distil, and just to run.
const COSTS: f64 = 0.5;
const GRADIENTS: f64 = 1.3;
const DISTILLING: f64 = 1.4;
const RUNNING: f64 = 0.3;

/// How near a whole forward pass comes to the speed of a large product.
const SHARE_OF_PEAK: f64 = 0.6;

/// In seconds.
#[derive(Default)]
struct Timing {
    fixed: f64,
    per_token: f64,
}

/// With a pass over the text for each of `formats`, after measuring costs if it `prices` types.
pub fn forecast_time(
    calibration: &Calibration,
    formats: &[&'static Format],
    (options, prices): (RoundOptions, bool),
    monitor: &dyn Monitor,
) -> Result<Duration> {
    let Calibration { network, corpus, device, .. } = calibration;
    let (tokens, to_write) = corpus.tokens();
    let seconds = on_device!(device, monitor, |backend| passes(
        backend,
        network,
        (tokens, corpus.chunk_length),
        formats,
        (options, prices)
    ))?;
    Ok(Duration::from_secs_f64(seconds + writing(network, device, to_write, monitor)?))
}

/// For the model to write so many tokens, and then only to be run on so many.
pub fn forecast_running(
    network: &Network,
    device: &Device,
    [to_write, to_run]: [usize; 2],
    monitor: &dyn Monitor,
) -> Result<Duration> {
    let products = (network.weights_per_token() * to_run as u64) as f64;
    let running =
        on_device!(device, monitor, |backend| Ok(products / (SHARE_OF_PEAK * products_per_second(backend, false)?)))?;
    Ok(Duration::from_secs_f64(running + writing(network, device, to_write, monitor)?))
}

fn writing(network: &Network, device: &Device, tokens: usize, monitor: &dyn Monitor) -> Result<f64> {
    if tokens == 0 || network.pooling().is_some() {
        return Ok(0.0);
    }
    let plan = GenerationPlan::choose(network, device);
    Ok(decoding_step(&plan, device, network, monitor)? * tokens.div_ceil(plan.batch) as f64)
}

fn passes(
    backend: &impl Recoder,
    network: &Network,
    (tokens, chunk_length): (usize, usize),
    formats: &[&'static Format],
    (options, prices): (RoundOptions, bool),
) -> Result<f64> {
    let mut blocks = Timing::default();
    for (one_block, count) in one_block_of_each_kind(network) {
        let Timing { fixed, per_token } = statistics(backend, &one_block, tokens, options)?;
        blocks = Timing { fixed: blocks.fixed + count * fixed, per_token: blocks.per_token + count * per_token };
    }
    let (chunks, [exact, fast]) =
        (tokens / chunk_length, [products_per_second(backend, false)?, products_per_second(backend, true)?]);
    // So many chunks, at such a share of a pass's time, with so many products by the output matrix.
    let pass = |chunks: usize, share: f64, head_products: usize| {
        let logits = if network.pooling().is_some() { 0 } else { network.vocabulary };
        let head = (head_products * network.width * logits) as f64 / fast;
        blocks.fixed + (chunks * chunk_length) as f64 * (share * blocks.per_token + head)
    };
    let large = large_products(network, options) / exact;

    let (mut shared, mut each) = (0.0, large + pass(chunks, 1.0, 0));
    if prices {
        shared +=
            pass(Fisher::chunks_of(chunks), GRADIENTS, 2) + pass(chunks.min(MOST_COST_CHUNKS), COSTS, 0) + large / 4.0;
    }
    if options.across_rows {
        shared += pass(RowFactors::chunks_of(chunks), GRADIENTS, 2);
    }
    if options.distils && trained_chunks(chunks) > 0 {
        shared += pass(chunks, RUNNING, 0);
        each += pass(trained_chunks(chunks), DISTILLING, 3);
    }
    let weights = network.matrices().into_iter().map(Tensor::weights).sum::<u64>() as f64;
    let of_format = |format| Ok(each + weights * rounding_a_weight(backend, format, weights, options)?);
    Ok(shared + formats.iter().copied().map(of_format).sum::<Result<f64>>()?)
}

/// A network of the first block with each kind of part, and how many blocks have that kind.
fn one_block_of_each_kind(network: &Network) -> Vec<(Network, f64)> {
    let mut kinds = Vec::<(Network, f64)>::new();
    for block in &network.blocks {
        match kinds.iter_mut().find(|(known, _)| discriminant(&known.blocks[0].part) == discriminant(&block.part)) {
            Some((_, count)) => *count += 1.0,
            None => kinds.push((Network { blocks: vec![Block { layer: 0, ..block.clone() }], ..network.clone() }, 1.0)),
        }
    }
    kinds
}

/// Tokens from all over the vocabulary, so that they reach every expert.
fn any_tokens(network: &Network, count: usize) -> Vec<u32> {
    let rng = &mut fastrand::Rng::with_seed(0);
    (0..count).map(|_| rng.u32(..network.vocabulary as u32)).collect()
}

fn seconds_for(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed().as_secs_f64())
}

/// Taking so many tokens through one block and adding up its statistics. Two sizes are timed, to tell the cost of a token
/// from that of loading the weights.
fn statistics(
    backend: &impl TrainingBackend,
    network: &Network,
    tokens: usize,
    options: RoundOptions,
) -> Result<Timing> {
    let length = TIMED_CHUNK_TOKENS.min(network.context);
    let once = |count: usize| {
        let chunks = &Chunks { tokens: any_tokens(network, count), length };
        let pass = &ForwardPass::new(backend, network, chunks, &());
        let (state, consumer) = (streams::start(pass, options.correct)?, &mut Unused);
        seconds_for(|| streams::observe_layer(pass, state, &mut SumsOnly(Collector::new(pass, consumer))).map(drop))
    };
    // The first use of each size compiles a GPU's kernels for it, and the first of all reads the weights from the disk.
    let time = |count: usize| Ok::<_, Error>(once(count)?.min(once(count)?));

    let (for_few, mut many) = (time(length)?, 4 * length);
    loop {
        let for_many = time(many)?;
        if for_many > (2.0 * for_few).max(LEAST_SECONDS) || many >= tokens.min(MOST_TIMED_TOKENS) {
            let per_token = (for_many - for_few).max(0.0) / (many - length) as f64;
            return Ok(Timing { fixed: (for_few - per_token * length as f64).max(0.0), per_token });
        }
        many *= 4;
    }
}

/// Adds statistics up as a real pass does, and then drops them.
struct SumsOnly<'a, B: TrainingBackend>(Collector<'a, B>);

impl<B: TrainingBackend> Observer<B::Matrix> for SumsOnly<'_, B> {
    fn observe(&mut self, point: HookPoint, inputs: SiteInputs<'_, B::Matrix>) -> Result<()> {
        self.0.observe(point, inputs)
    }

    fn finish(&mut self, point: HookPoint) -> Result<()> {
        self.0.discard(point);
        Ok(())
    }
}

struct Unused;

impl<M> Consumer<M> for Unused {
    fn consume(&mut self, _: &Statistics<'_, M>) -> Result<()> {
        Ok(())
    }
}

/// Fitting scales and choosing codes, on a matrix of noise. It is no larger than a small share of a model of `model_weights`.
fn rounding_a_weight(
    backend: &impl Recoder,
    format: &'static Format,
    model_weights: f64,
    options: RoundOptions,
) -> Result<f64> {
    if !format.is_quantized() {
        return Ok(0.0);
    }
    let rows = (model_weights as usize / (64 * TIMED_WIDTH)).clamp(1, TIMED_WIDTH);
    let weights = gaussian(&mut fastrand::Rng::with_seed(0), rows * TIMED_WIDTH, 0.02);
    let matrix = Tensor::constant("", &weights).reshaped(&[TIMED_WIDTH as u64, rows as u64]).expect("the sizes agree");
    let feedback = ErrorFeedback::new(backend, &Hessian::uncorrelated(TIMED_WIDTH, 1.0, 1.0).values, 0.1, format)?;
    let row_blocks = [RowBlock::new(0..rows, &Hessian::uncorrelated(rows, 1.0, 1.0))?];
    let fitting = Fitting {
        backend,
        format,
        effort: options.effort,
        mean_squares: Some(&[1.0; TIMED_WIDTH]),
        feedback: feedback.as_ref(),
        row_blocks: options.across_rows.then_some(&row_blocks[..]),
        correction: None,
        monitor: &(),
    };
    let time = || seconds_for(|| fitting.encode(&matrix, 0, &|_, _| Ok(())).map(drop));
    Ok(time()?.min(time()?) / weights.len() as f64)
}

/// The multiplications that grow faster than the weights do, and would take too long to time at their real sizes.
fn large_products(network: &Network, options: RoundOptions) -> f64 {
    let at_site = |id| {
        let site = network.site(id);
        let (width, hessians) = (site.width() as f64, (site.consumers.len().min(1) + site.experts()) as f64);
        let weights = site.all_consumers().map(Tensor::weights).sum::<u64>() as f64;
        let factoring = hessians * width.powi(3) / 6.0;
        // Each of three fits multiplies the errors by a triangle.
        let feedback = 3.0 * weights * (width - TIMED_WIDTH as f64).max(0.0) / 2.0;
        let correcting = factoring + (hessians * width * width + weights) * error_width(network, id) as f64;
        factoring + feedback + if options.correct { correcting } else { 0.0 }
    };
    network.sites().map(at_site).sum()
}

fn products_per_second<B: TrainingBackend>(backend: &B, is_fast: bool) -> Result<f64> {
    let time = |side: usize| {
        let (factor, mut sums) = (backend.zeros(side, side), backend.zeros(side, side));
        seconds_for(|| {
            let add = if is_fast { B::add_fast_product } else { B::add_product };
            add(backend, [factor.whole(), factor.whole()], 1.0, &mut sums, Place::Row(0));
            backend.squares(sums.some_columns(0..1)).map(drop)
        })
    };
    let mut side = TIMED_WIDTH / 4;
    loop {
        let seconds = time(side)?.min(time(side)?);
        if seconds > LEAST_SECONDS / 4.0 || side == 4 * TIMED_WIDTH {
            backend.release_weights();
            return Ok((side as f64).powi(3) / seconds);
        }
        side *= 2;
    }
}

/// One token for each sequence of the plan's batch.
fn decoding_step(plan: &GenerationPlan, device: &Device, network: &Network, monitor: &dyn Monitor) -> Result<f64> {
    let time = |network: &Network| {
        plan.run(device, (network, network.vocabulary), monitor, |decoder| {
            let mut step = || {
                decoder.seek(0);
                seconds_for(|| decoder.draw(&any_tokens(network, plan.batch), &vec![0.5; plan.batch]).map(drop))
            };
            Ok(step()?.min(step()?))
        })
    };
    let head = time(&Network { blocks: Vec::new(), ..network.clone() })?;
    let mut seconds = head;
    for (one_block, count) in one_block_of_each_kind(network) {
        seconds += count * (time(&one_block)? - head).max(0.0);
    }
    Ok(seconds)
}
