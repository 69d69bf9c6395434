//! Judging models against their original by running them on text.

mod llama_perplexity;
mod models;
mod options;
mod pooled;
mod prompt;
mod results;

use llama_perplexity::{BaseFile, LlamaPerplexity};
pub use models::{ModelFile, Shard};
pub use options::EvalOptions;
pub use prompt::{PromptOptions, continue_prompt};
use rayon::prelude::*;
pub use results::{CacheUse, Comparison, Evaluation, PooledComparison, Runtime};

use crate::base::monitor::{Monitor, Stage};
use crate::error::{Context, Result, bail, ensure};
use crate::forward::divergence::{Divergence, KlEvaluation, KlResults};
use crate::forward::sinks::{SinkLoss, first_tokens};
use crate::forward::{CacheTypes, Device, DeviceChoice, ModelSet, Text, on_device};
use crate::import;
use crate::model::Model;
use crate::output::Target;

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
    if let Some(pooling) = set.original.pooling() {
        pooled::check_options(options, pooling)?;
    }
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
    let mut evaluation = Evaluation {
        files: Vec::new(),
        texts: Vec::new(),
        perplexity: None,
        results: Vec::new(),
        pooled_results: Vec::new(),
        sinks: Vec::new(),
        caches,
        adapters: options.adapters.clone(),
        is_gated: llama.is_some() || options.max_kld.is_some(),
        problems: Vec::new(),
        device: device.name(),
        inputs,
    };
    if let Some(pooling) = set.original.pooling() {
        (evaluation.texts, evaluation.pooled_results) = pooled::compare(options, (&set, pooling), &device, monitor)?;
    } else {
        let by_text = match &llama {
            Some(llama) => {
                let on_text = |text| in_both(set.evaluation(text, options.cache), &others, llama, &device, monitor);
                (0..set.texts.len()).map(on_text).collect::<Result<_>>()?
            }
            None => {
                set.divergences(options.cache, &device, monitor)?.into_iter().map(|ours| (ours, Vec::new())).collect()
            }
        };
        evaluation.record(options, (&set, &sources), compared, by_text);
    }
    if let Some(count) = options.first_tokens {
        evaluation.sinks = lost_sinks(&models[0], &set, count, &device, monitor)?;
    }
    evaluation.files = models.par_iter().map(ModelFile::of).collect::<Result<_>>()?;
    evaluation.problems = evaluation.results.iter().filter_map(|it| evaluation.problem(it, options.max_kld)).collect();
    Ok(evaluation)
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
