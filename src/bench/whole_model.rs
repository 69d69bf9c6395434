//! Running a whole model, for llama-bench's two figures: the tokens a second of reading a prompt, and of generating.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::logit_check::{LogitCheck, SINGLE_TOKENS};
use super::record::{Measurement, PartTime, Rejected, Run, Speed};
use super::sampling::Sampler;
use super::stats::LEAST_SAMPLES;
use crate::arch::{CacheShape, Network};
use crate::base::monitor::{Monitor, Stage};
use crate::error::{Error, Result, ensure};
use crate::format::{Format, registry};
use crate::forward::{
    CacheTypes, Decoder, GpuBackend, PROMPT_TOKENS, Path, Session, decoder_on_gpu, memory_shortage, runnable,
};
use crate::gpu::workspace::Workspace;
use crate::model::{Model, Tensor};
use crate::ops::InputPrecision;
use crate::runner::{Device, Timing};
use crate::verify::Failure;

/// The logits are checked after as long a prompt as takes the CPU so many products, within the session.
const CHECK_PRODUCTS: u64 = 1_000_000_000_000;
const LEAST_CHECKED_TOKENS: usize = 16;

/// What is measured, by qtool and by llama-bench alike.
#[derive(Clone)]
pub struct Tests {
    pub model: String,
    /// Each test is run after so many tokens.
    pub contexts: Vec<usize>,
    pub prompt_tokens: usize,
    pub generate_tokens: usize,
    pub keys: &'static Format,
    pub values: &'static Format,
}

pub struct ModelRun<'a> {
    network: Network,
    gpu: GpuBackend,
    tests: &'a Tests,
}

impl Tests {
    /// One with no speed yet.
    pub fn blank(&self, runtime: &str, is_prompt: bool, context: usize) -> Speed {
        let (kind, tokens) = if is_prompt { ("pp", self.prompt_tokens) } else { ("tg", self.generate_tokens) };
        Speed {
            model: self.model.clone(),
            runtime: runtime.into(),
            test: format!("{kind}{tokens}"),
            context: context as u64,
            cache_type_k: self.keys.name().into(),
            cache_type_v: self.values.name().into(),
            ..Speed::default()
        }
    }

    fn longest(&self) -> usize {
        self.contexts.iter().max().unwrap_or(&0) + self.prompt_tokens.max(self.generate_tokens)
    }

    fn session(&self, network: &Network) -> Session {
        // Where a cache is not in f16 by itself, that rounding would only cost time.
        let [keys, values] = [self.keys, self.values].map(|format| (*format != registry::F16).then_some(format));
        let tokens = self.longest().max(LEAST_CHECKED_TOKENS.min(network.context));
        Session { cache_types: CacheTypes { keys, values }, ..Session::single(tokens, network.vocabulary) }
    }
}

impl<'a> ModelRun<'a> {
    /// Or, as a clause, why the model is not run.
    pub fn new(device: &Device, model: &Model, tests: &'a Tests) -> Result<Result<Self, String>> {
        let network = match runnable(model) {
            Ok(network) if network.context > SINGLE_TOKENS => network,
            Ok(_) => return Ok(Err("its context is too short".into())),
            Err(error) => return Ok(Err(format!("qtool cannot run it: {error}"))),
        };
        if let Some(format) = [tests.keys, tests.values].into_iter().find(|format| !format.can_encode()) {
            return Ok(Err(format!("qtool has no encoder for {format}, to check its logits with")));
        }
        let (longest, context) = (tests.longest(), network.context);
        ensure!(
            network.embedding.positions.is_none() || longest <= context,
            Invalid,
            "the longest test takes {longest} tokens, and this model has positions for {context}"
        );
        let gpu =
            GpuBackend::new(Arc::new(Workspace::new(device.gpu.clone(), device.builtin.clone())), InputPrecision::F32);
        let shortage = memory_shortage(&gpu, &network, tests.session(&network));
        Ok(shortage.map_or(Ok(Self { network, gpu, tests }), Err))
    }

    /// Adds its speeds to the run or, if its logits are wrong, that.
    pub fn measure(&self, run: &mut Run, sampler: Sampler<'_>, monitor: &dyn Monitor) -> Result<()> {
        let (network, tests, session) = (&self.network, self.tests, self.tests.session(&self.network));
        let rng = &mut fastrand::Rng::with_seed(1);
        let text = Vec::from_iter((0..session.tokens).map(|_| rng.u32(..network.vocabulary as u32)));
        let decoder = &mut *decoder_on_gpu(&self.gpu, network, session)?;
        let is_planned = matches!(decoder.path(), Path::Planned(_));
        monitor.start(Stage::Running, 2 * tests.contexts.len() as u64 + 1);

        let weights = matrices(network).map(|(tensor, share)| tensor.weights() as f64 * share).sum::<f64>();
        let affordable =
            if is_planned && !self.gpu.info().is_slow() { (CHECK_PRODUCTS as f64 / weights) as usize } else { 0 };
        let checked = &text[..affordable.max(LEAST_CHECKED_TOKENS).min(session.tokens)];
        let check = *run.logit_check.insert(LogitCheck::of(decoder, network, session.cache_types, checked.into())?);
        monitor.advance(1);
        if !check.passed() {
            let reason =
                format!("its logits diverge from the CPU's by {:.4}, and the limit is {:.4}", check.kld, check.limit);
            run.rejected
                .push(Rejected { key: tests.blank("qtool", false, 0).key(), failure: Failure::because(reason) });
            return Ok(());
        }

        for &context in &tests.contexts {
            // The slow path would take minutes over it, and takes as long after an empty one.
            if is_planned && context > 0 {
                decoder.seek(0);
                decoder.read(&text[..context])?;
            }
            for is_prompt in [true, false] {
                let blank = Speed { path: decoder.path().to_string(), ..tests.blank("qtool", is_prompt, context) };
                let bytes = if is_prompt { 0 } else { self.bytes_per_token(context, is_planned) };
                let ceiling_gb_s = run.ceiling_gb_s.filter(|_| !is_prompt);
                let blank = Speed { bytes, ceiling_gb_s, ..blank };
                run.measured.push(self.time(decoder, blank, &text[context..], is_prompt, (sampler, monitor))?);
                monitor.advance(1);
            }
        }
        Ok(())
    }

    /// `text` is what follows the context.
    fn time(
        &self,
        decoder: &mut dyn Decoder,
        blank: Speed,
        text: &[u32],
        is_prompt: bool,
        (sampler, monitor): (Sampler<'_>, &dyn Monitor),
    ) -> Result<Speed> {
        let tokens = if is_prompt { self.tests.prompt_tokens } else { self.tests.generate_tokens };
        let mut once = || {
            monitor.check_interrupted()?;
            decoder.seek(blank.context as usize);
            let started = Instant::now();
            if is_prompt {
                decoder.read(&text[..tokens])?;
            } else {
                decoder.write(text[0], tokens, &mut |_| monitor.check_interrupted().map(|()| true))?;
            }
            Ok::<_, Error>(1e6 * started.elapsed().as_secs_f64() / tokens as f64)
        };
        // This plans it, and warms the card up.
        once()?;
        let round = || {
            let samples = (0..LEAST_SAMPLES).map(|_| once()).collect::<Result<_>>()?;
            Ok(Timing { samples, sample_time: Duration::ZERO, clock: "wall clock".into() })
        };
        let timed: Measurement =
            sampler.measure(blank.as_measurement(), None, round, |_| Ok::<_, Error>(Vec::new()))?;
        // It is of the latest step, which would not stand for a prompt of several.
        let times = if is_prompt && tokens > PROMPT_TOKENS { Vec::new() } else { decoder.profile()? };
        let whole = times.iter().map(|(_, us)| us).sum::<f64>();
        let parts =
            times.into_iter().map(|(name, us)| PartTime { name: name.into(), percent: 100.0 * us / whole }).collect();
        Ok(Speed { parts, ..blank.timed(timed.time()) })
    }

    /// The weights and the cache that one token reads, half way through the test.
    fn bytes_per_token(&self, context: usize, is_planned: bool) -> u64 {
        let (Tests { keys, values, generate_tokens, .. }, network) = (self.tests, &self.network);
        let [keys, values] = if is_planned { [*keys, *values] } else { [&registry::F32; 2] };
        let of_cache = network.blocks.iter().map(|block| match block.part.sublayer().cache() {
            CacheShape::KeysAndValues { width, window } => {
                let bits = (keys.bits_per_weight() + values.bits_per_weight()) * width as f64;
                (context + generate_tokens / 2).min(window.unwrap_or(usize::MAX)) as f64 * bits / 8.0
            }
            _ => 0.0,
        });
        matrices(network).map(|(tensor, share)| tensor.bytes() as f64 * share).chain(of_cache).sum::<f64>() as u64
    }
}

/// Each once, with the share of it that a token reads.
fn matrices(network: &Network) -> impl Iterator<Item = (&Tensor, f64)> {
    let in_blocks = network.blocks.iter().flat_map(|block| {
        let used = block.part.experts().map(|experts| experts.router.used as f64);
        let tensors = Vec::from_iter(block.sites().iter().flat_map(|site| site.all_consumers()));
        tensors
            .into_iter()
            .map(move |tensor| (tensor, used.map_or(1.0, |used| (used / tensor.experts() as f64).min(1.0))))
    });
    let mut seen = std::collections::HashSet::new();
    in_blocks.chain([(&network.head.output.weight, 1.0)]).filter(move |(tensor, _)| seen.insert(tensor.id()))
}
