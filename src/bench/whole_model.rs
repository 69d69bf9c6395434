//! Running a whole model, for llama-bench's two figures: the tokens a second of reading a prompt, and of generating.

use std::time::{Duration, Instant};

use super::host::{Host, HostBackend};
use super::logit_check::SINGLE_TOKENS;
use super::pace::Pace;
use super::record::{Rejected, Run};
use super::sampling::Sampler;
use super::speed::{PartTime, Speed};
use super::stats::LEAST_SAMPLES;
use super::usage::{self, Usage};
use crate::arch::{CacheShape, Network};
use crate::base::monitor::{Monitor, Stage};
use crate::error::{Error, Result, ensure};
use crate::format::{Format, registry};
use crate::forward::{CacheTypes, Decoder, PROMPT_TOKENS, Path, Session, check_predicts_tokens, runnable};
use crate::gpu::sensors::Sensors;
use crate::model::{Model, Tensor};
use crate::runner::Timing;
use crate::verify::Failure;

/// The logits are checked after as long a prompt as takes the CPU so many products, within the session.
const CHECK_PRODUCTS: u64 = 1_000_000_000_000;
const QUICK_CHECK_PRODUCTS: u64 = CHECK_PRODUCTS / 8;
const LEAST_CHECKED_TOKENS: usize = 16;
/// A moment's load could slow all of a shorter round alike, which no spread would show.
const LEAST_PROMPT_TIME: Duration = Duration::from_millis(500);
/// Generating follows a prompt's test, which has raised the card's clock.
const WARM_UP_TOKENS: usize = 16;
/// A model takes about so many times as long as its products would at the pace of large ones.
const OVERHEAD_ON_GPU: f64 = 2.0;
const OVERHEAD_ON_CPU: f64 = 1.25;

/// What is measured, by qtool and by llama-bench alike.
#[derive(Clone)]
pub struct Tests {
    pub model: String,
    pub model_bytes: u64,
    pub is_generated: bool,
    pub is_quick: bool,
    /// Each test is run after so many tokens.
    pub contexts: Vec<usize>,
    pub prompt_tokens: usize,
    pub generate_tokens: usize,
    pub keys: &'static Format,
    pub values: &'static Format,
}

pub struct ModelRun<'a> {
    network: Network,
    host: Host<'a>,
    backend: HostBackend<'a>,
    pub tests: Tests,
}

impl Tests {
    /// One with no speed yet.
    pub fn blank(&self, runtime: &str, is_prompt: bool, context: usize) -> Speed {
        let (kind, tokens) = if is_prompt { ("pp", self.prompt_tokens) } else { ("tg", self.generate_tokens) };
        Speed {
            model: self.model.clone(),
            model_bytes: self.model_bytes,
            generated: self.is_generated,
            runtime: runtime.into(),
            test: format!("{kind}{tokens}"),
            context: context as u64,
            cache_type_k: self.keys.name().into(),
            cache_type_v: self.values.name().into(),
            ..Speed::default()
        }
    }

    pub fn describe(&self) -> String {
        let contexts = Vec::from_iter(self.contexts.iter().map(usize::to_string)).join(" and ");
        format!("pp{} and tg{} after {contexts} tokens", self.prompt_tokens, self.generate_tokens)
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
    /// Or, as a clause, why the model is not run. It must leave `spare_bytes` of the memory.
    pub fn new(host: Host<'a>, model: &Model, tests: Tests, spare_bytes: u64) -> Result<Result<Self, String>> {
        let network = match runnable(model)
            .and_then(|network| check_predicts_tokens(&network, "tokens a second").map(|()| network))
        {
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
        let backend = host.backend();
        let shortage = backend.shortage((&network, tests.model_bytes), tests.session(&network), spare_bytes);
        Ok(shortage.map_or(Ok(Self { network, host, backend, tests }), Err))
    }

    /// For a model that differs only in where its weights are.
    pub fn with_weights_of(self, model: &Model) -> Result<Self> {
        Ok(Self { network: runnable(model)?, ..self })
    }

    /// Roughly how long its tests will take.
    pub fn seconds(&self, pace: &Pace) -> f64 {
        let (Tests { contexts, prompt_tokens, generate_tokens, .. }, network) = (&self.tests, &self.network);
        let heads = network.blocks.iter().filter_map(|block| Some(block.part.attention()?.heads));
        let flop_for_a_key = heads.map(|heads| 4.0 * (heads.query * heads.width) as f64).sum::<f64>();
        let reading = |tokens: usize, keys: usize| {
            pace.seconds(0.0, tokens as f64 * (2.0 * active_weights(network) + flop_for_a_key * keys as f64))
        };
        let at_context = |&context: &usize| {
            let generating = pace.seconds(
                (*generate_tokens as u64 * self.bytes_per_token(context, matches!(self.host, Host::Gpu(_)))) as f64,
                0.0,
            );
            let filling = if self.host.is_software() { 0.0 } else { reading(context, context / 2) };
            filling + (LEAST_SAMPLES + 1) as f64 * (reading(*prompt_tokens, context) + generating)
        };
        let overhead = if let Host::Cpu = self.host { OVERHEAD_ON_CPU } else { OVERHEAD_ON_GPU };
        overhead * contexts.iter().map(at_context).sum::<f64>()
    }

    /// Adds its speeds to the run or, if its logits are wrong, that.
    pub fn measure(&self, run: &mut Run, sampler: Sampler<'_>, monitor: &dyn Monitor) -> Result<()> {
        let (network, tests, session) = (&self.network, &self.tests, self.tests.session(&self.network));
        let rng = &mut fastrand::Rng::with_seed(1);
        let text = Vec::from_iter((0..session.tokens).map(|_| rng.u32(..network.vocabulary as u32)));
        let decoder = &mut *self.backend.decoder(network, session)?;
        let is_planned = matches!(decoder.path(), Path::Planned(_));
        monitor.start(Stage::Running, 2 * tests.contexts.len() as u64 + 1);

        let products = if tests.is_quick { QUICK_CHECK_PRODUCTS } else { CHECK_PRODUCTS } as f64;
        let affordable =
            if is_planned && !self.host.is_software() { (products / active_weights(network)) as usize } else { 0 };
        let checked = &text[..affordable.max(LEAST_CHECKED_TOKENS).min(session.tokens)];
        let check = self.backend.check(decoder, network, session, checked)?;
        run.logit_check = Some(run.logit_check.map_or(check, |earlier| earlier.worse(check)));
        monitor.advance(1);
        if !check.passed() {
            let reason =
                format!("its logits diverge from the CPU's by {:.4}, and the limit is {:.4}", check.kld, check.limit);
            run.rejected
                .push(Rejected { key: tests.blank("qtool", false, 0).key(), failure: Failure::because(reason) });
            return Ok(());
        }

        let sensors = self.backend.sensors();
        for &context in &tests.contexts {
            // Over an empty cache a card draws less power, and a CPU reads no memory. The others would take minutes to fill it.
            let is_fast = if let Host::Cpu = self.host { true } else { is_planned && !self.host.is_software() };
            if is_fast && context > 0 {
                decoder.seek(0);
                decoder.read(&text[..context])?;
            }
            for is_prompt in [true, false] {
                let blank = Speed { path: decoder.path().to_string(), ..tests.blank("qtool", is_prompt, context) };
                let bytes = if is_prompt { 0 } else { self.bytes_per_token(context, is_planned) };
                let (blank, text) = (Speed { bytes, ..blank }, &text[context..]);
                let mut speed = self.time(decoder, blank, text, (sampler, sensors.as_ref()), monitor)?;
                speed.set_ceiling(run.ceiling_gb_s);
                run.measured.push(speed);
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
        (sampler, sensors): (Sampler<'_>, Option<&Sensors>),
        monitor: &dyn Monitor,
    ) -> Result<Speed> {
        let is_prompt = blank.prompt_tokens().is_some();
        let tokens = if is_prompt { self.tests.prompt_tokens } else { self.tests.generate_tokens };
        let mut once = |tokens: usize| {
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
        once(if is_prompt { tokens } else { tokens.min(WARM_UP_TOKENS) })?;
        let least_time = if is_prompt { LEAST_PROMPT_TIME } else { usage::ENOUGH_TIME };
        let round = || {
            let (started, mut samples) = (Instant::now(), Vec::new());
            while samples.len() < LEAST_SAMPLES || started.elapsed() < least_time {
                samples.push(once(tokens)?);
            }
            Ok(Timing { samples, sample_time: Duration::ZERO, clock: "wall clock".into() })
        };
        let measure = || sampler.measure(blank.as_measurement(), None, round, |_| Ok::<_, Error>(Vec::new()));
        let (timed, readings) = match sensors {
            Some(sensors) => sensors.watch(measure),
            None => (measure(), Vec::new()),
        };
        let time = timed?.time();
        // It is of the latest step, which would not stand for a prompt of several.
        let times = if is_prompt && tokens > PROMPT_TOKENS { Vec::new() } else { decoder.profile()? };
        let whole = times.iter().map(|(_, us)| us).sum::<f64>();
        let parts =
            times.into_iter().map(|(name, us)| PartTime { name: name.into(), percent: 100.0 * us / whole }).collect();
        Ok(Speed { parts, usage: Usage::of(&readings), ..blank }.timed(time))
    }

    /// The weights and the cache that one token reads, half way through the test.
    fn bytes_per_token(&self, context: usize, is_planned: bool) -> u64 {
        let (Tests { keys, values, generate_tokens, .. }, network) = (&self.tests, &self.network);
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

/// Those that a token is multiplied by.
fn active_weights(network: &Network) -> f64 {
    matrices(network).map(|(tensor, share)| tensor.weights() as f64 * share).sum()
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
    in_blocks.chain([(&network.logits().output.weight, 1.0)]).filter(move |(tensor, _)| seen.insert(tensor.id()))
}
