//! Judging models against their original by running them on text.

mod llama_perplexity;
mod models;
mod prompt;

use std::path::PathBuf;

use llama_perplexity::{BaseFile, LlamaPerplexity};
pub use models::{ModelFile, Shard};
pub use prompt::{PromptOptions, continue_prompt};
use rayon::prelude::*;

use crate::arch::{Heads, Network};
use crate::base::monitor::{Monitor, Stage};
use crate::base::patience::Patience;
use crate::error::{Context, Result, bail, ensure};
use crate::forward::divergence::{Divergence, KlEvaluation, KlResults};
use crate::forward::sinks::{SinkLoss, first_tokens};
use crate::forward::{CacheCodec, CacheTypes, Device, DeviceChoice, Estimate, Extent, ModelSet, Text, on_device};
use crate::import;
use crate::model::Model;
use crate::ops::InputPrecision;
use crate::output::{Inputs, Target};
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

pub struct Evaluation {
    /// The original comes first.
    pub files: Vec<ModelFile>,
    pub texts: Vec<TextResult>,
    /// The original's, over all the texts.
    pub perplexity: Estimate,
    /// For each file that was compared, on each text in turn.
    pub results: Vec<Comparison>,
    /// If first tokens were tried, for each file after the original.
    pub sinks: Vec<SinkLoss>,
    pub caches: Vec<CacheUse>,
    pub adapters: Vec<(PathBuf, f32)>,
    /// Whether there is a limit, or a runtime to hold to qtool; and what fails those.
    pub is_gated: bool,
    pub problems: Vec<String>,
    /// Where the models ran.
    pub device: String,
    /// The files that no report may replace.
    pub inputs: Inputs,
}

pub struct TextResult {
    pub path: PathBuf,
    /// Whether each chunk is a conversation, of which the assistant's turns are scored.
    pub is_conversations: bool,
    pub chunk_tokens: usize,
    pub chunks: usize,
    pub scored_tokens: usize,
    /// The original's.
    pub perplexity: Estimate,
}

pub struct Comparison {
    /// Indices among the files and the texts.
    pub file: usize,
    pub text: usize,
    pub runtime: Runtime,
    pub divergence: Divergence,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Runtime {
    Qtool,
    LlamaCpp,
}

/// How keys, or values, were stored.
pub struct CacheUse {
    pub part: &'static str,
    pub codec: CacheCodec,
    pub heads: Heads,
}

pub fn evaluate(options: &EvalOptions, monitor: &dyn Monitor) -> Result<Evaluation> {
    for format in [options.cache.keys, options.cache.values].into_iter().flatten() {
        ensure!(format.can_encode(), Unsupported, "qtool cannot encode {format}, so no cache can be in it");
    }
    let models = models::open(&options.original, &options.others, monitor)?;
    let has_cache_type = options.cache != CacheTypes::default();
    let compares_itself = models.len() == 1 && (has_cache_type || options.ggml.is_some());
    ensure!(
        models.len() > 1 || compares_itself || options.max_kld.is_none(),
        Invalid,
        "a limit on the divergence needs a second model or a cache type, or it would check nothing"
    );
    let adapted =
        models.iter().map(|model| models::adapted(model, &options.adapters, monitor)).collect::<Result<Vec<_>>>()?;
    let inputs = adapted.iter().flat_map(import::files).chain(options.texts.clone()).collect();
    Target::check_reports(&options.reports, &inputs)?;

    let compared = if compares_itself { 0..1 } else { 1..models.len() };
    let (others, sources) = (Vec::from_iter(&adapted[compared.clone()]), Text::read_all(&options.texts)?);
    if let Some(text) = sources.iter().find(|text| text.is_jsonl && options.ggml.is_some()) {
        bail!(Unsupported, "{}: llama-perplexity cannot score conversations; give it plain text", text.name);
    }
    let set = ModelSet::new(&adapted[0], &others, &sources, options.extent)?;
    let caches = CacheUse::all(options.cache, &set.original);
    ensure!(
        !caches.is_empty() || !has_cache_type,
        Invalid,
        "{}: this model stores nothing in that cache; latent attention has only a cache of keys",
        options.original.display()
    );

    let llama = options.ggml.as_ref().map(|(target, patience)| {
        others.iter().try_for_each(|model| llama_perplexity::check_is_gguf(model.path()))?;
        LlamaPerplexity::new(target, options.cache, matches!(options.device, DeviceChoice::Cpu), *patience)
            .context(target.folder.display())
    });
    let llama = llama.transpose()?;

    let device = Device::open(&options.device, options.precision, monitor)?;
    let by_text = match &llama {
        Some(llama) => {
            let on_text = |text| in_both(set.evaluation(text, options.cache), &others, llama, &device, monitor);
            (0..set.texts.len()).map(on_text).collect::<Result<_>>()?
        }
        None => {
            Vec::from_iter(set.divergences(options.cache, &device, monitor)?.into_iter().map(|ours| (ours, Vec::new())))
        }
    };
    let (mut texts, mut results, mut nlls) = (Vec::new(), Vec::new(), Vec::new());
    for (text, (found, theirs)) in by_text.into_iter().enumerate() {
        texts.push(TextResult {
            path: options.texts[text].clone(),
            is_conversations: sources[text].is_jsonl,
            chunk_tokens: set.texts[text].chunks.length,
            chunks: found.original_nlls.len(),
            scored_tokens: found.original_nlls.iter().map(Vec::len).sum(),
            perplexity: Estimate::of_mean(&found.original_nlls).exp(),
        });
        nlls.extend(found.original_nlls);
        for (runtime, divergences) in [(Runtime::Qtool, found.divergences), (Runtime::LlamaCpp, theirs)] {
            let by_file = compared.clone().zip(divergences);
            results.extend(by_file.map(|(file, divergence)| Comparison { file, text, runtime, divergence }));
        }
    }
    results.sort_by_key(|result| result.file);
    let sinks = match options.first_tokens {
        Some(count) => lost_sinks(&models[0], &set, count, &device, monitor)?,
        None => Vec::new(),
    };

    let files = models.par_iter().map(ModelFile::of).collect::<Result<Vec<_>>>()?;
    let fails = |result: &Comparison| {
        let (file, text) = (files[result.file].path.display(), texts[result.text].path.display());
        let beyond = options.max_kld.and_then(|limit| result.divergence.beyond(limit));
        if result.runtime == Runtime::Qtool {
            return Some(format!("{file}, on {text}: {}", beyond?));
        }
        let ours = results.iter().find(|ours| (ours.file, ours.text) == (result.file, result.text))?;
        let beyond = beyond.map(|beyond| format!("in llama.cpp, {beyond}"));
        Some(format!(
            "{file}, on {text}: {}",
            llama_perplexity::excess(&result.divergence, &ours.divergence).or(beyond)?
        ))
    };
    let (problems, perplexity) = (results.iter().filter_map(fails).collect(), Estimate::of_mean(&nlls).exp());
    let is_gated = llama.is_some() || options.max_kld.is_some();
    Ok(Evaluation {
        files,
        texts,
        perplexity,
        results,
        sinks,
        caches,
        adapters: options.adapters.clone(),
        is_gated,
        problems,
        device: device.name(),
        inputs,
    })
}

/// qtool's results on one text, and llama.cpp's for each model. The original's predictions are on the disk only meanwhile.
fn in_both(
    evaluation: KlEvaluation<'_>,
    models: &[&Model],
    llama: &LlamaPerplexity,
    device: &Device,
    monitor: &dyn Monitor,
) -> Result<(KlResults, Vec<Divergence>)> {
    let base = BaseFile::create(evaluation.chunks, evaluation.original.vocabulary)?;
    let evaluation = KlEvaluation { logits_sink: &|first, logits| base.write(first, logits), ..evaluation };
    monitor.start(Stage::Running, evaluation.steps());
    let ours = on_device!(device, monitor, |backend| evaluation.run(backend, monitor))?;

    monitor.start(Stage::RunningElsewhere, models.len() as u64);
    let run = |(model, ours): (&&Model, _)| {
        llama.run(model, &base, ours).context(model.path().display()).inspect(|_| monitor.advance(1))
    };
    let theirs = models.iter().zip(&ours.divergences).map(run).collect::<Result<_>>()?;
    Ok((ours, theirs))
}

fn lost_sinks(
    original: &Model,
    set: &ModelSet,
    count: usize,
    device: &Device,
    monitor: &dyn Monitor,
) -> Result<Vec<SinkLoss>> {
    let tokens = &first_tokens(original.metadata(), set.original.vocabulary, count);
    monitor.start(Stage::TryingSinks, SinkLoss::steps(&set.original, &set.others, tokens));
    on_device!(device, monitor, |backend| SinkLoss::against(backend, &set.original, &set.others, tokens, monitor))
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Qtool => "qtool",
            Self::LlamaCpp => "llama.cpp",
        }
    }
}

impl CacheUse {
    /// For each size of head that the network has.
    fn all(cache: CacheTypes, network: &Network) -> Vec<Self> {
        let mut uses = Vec::<Self>::new();
        for part in network.blocks.iter().map(|block| block.part.sublayer()) {
            if let Some(heads) = part.heads()
                && uses.iter().all(|earlier| earlier.heads != heads)
            {
                let codecs = ["keys", "values"].into_iter().zip(cache.codecs(part));
                uses.extend(codecs.filter_map(|(part, codec)| Some(Self { part, codec: codec?, heads })));
            }
        }
        uses
    }

    /// With the padding of a token's last block.
    pub fn bits_per_value(&self) -> f64 {
        let width = self.heads.key_value * self.heads.width;
        self.codec.format.bits_per_weight() * self.codec.padded_width(width) as f64 / width as f64
    }
}
