//! Judging embedders by the cosine with their original's embeddings, and rerankers by their scores and the order of those.

use super::options::EvalOptions;
use super::results::{PooledComparison, TextResult};
use crate::arch::Pooling;
use crate::base::monitor::Monitor;
use crate::error::{Result, bail, ensure};
use crate::forward::{CacheTypes, Device, ModelSet};

pub fn check_options(options: &EvalOptions, pooling: &Pooling) -> Result<()> {
    let (original, kind) = (options.original.display(), pooling.describe());
    let for_predictions = [
        (options.max_kld.is_some(), "a limit on the KL divergence"),
        (options.ggml.is_some(), "llama-perplexity"),
        (options.first_tokens.is_some(), "trying first tokens"),
        (options.cache != CacheTypes::default(), "a cache type"),
    ];
    if let Some((_, wanted)) = for_predictions.iter().find(|(is_asked, _)| *is_asked) {
        bail!(Unsupported, "{original} is {kind}, and {wanted} is for a model that predicts tokens");
    }
    ensure!(!options.others.is_empty(), Invalid, "{original} is {kind}, so it has no perplexity; name a second model");
    Ok(())
}

pub fn compare(
    options: &EvalOptions,
    (set, pooling): (&ModelSet, &Pooling),
    device: &Device,
    monitor: &dyn Monitor,
) -> Result<(Vec<TextResult>, Vec<PooledComparison>)> {
    let (mut texts, mut results) = (Vec::new(), Vec::new());
    for (text, agreements) in set.agreements(pooling, device, monitor)?.into_iter().enumerate() {
        let chunks = &set.texts[text].chunks;
        texts.push(TextResult {
            path: options.texts[text].clone(),
            is_conversations: false,
            chunk_tokens: chunks.length,
            chunks: chunks.tokens.len() / chunks.length,
            scored_tokens: chunks.tokens.len(),
            perplexity: None,
        });
        results.extend((1..).zip(agreements).map(|(file, agreement)| PooledComparison { file, text, agreement }));
    }
    results.sort_by_key(|result| result.file);
    Ok((texts, results))
}
