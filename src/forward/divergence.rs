//! How far models' predictions are from an original's, scored as llama-perplexity scores them.

use rayon::prelude::*;
use serde::Serialize;

use super::backend::Backend;
use super::cache_types::CacheTypes;
use super::chunks::Chunks;
use super::estimate::Estimate;
use super::generate::likeliest;
use super::pass::ForwardPass;
use super::view::Shaped;
use crate::arch::Network;
use crate::base::monitor::Monitor;
use crate::error::{Result, ensure};

/// Tokens whose logits are held at once.
const BATCH_TOKENS: usize = 512;

#[derive(Serialize)]
pub struct Divergence {
    pub chunks: usize,
    /// Those scored.
    pub tokens: usize,
    /// In nats.
    pub kld: Estimate,
    #[serde(skip)]
    pub kld_median: Estimate,
    #[serde(skip)]
    pub kld_p999: Estimate,
    /// The share of tokens for which both models put the same one first.
    pub top_token_agreement: Estimate,
    pub perplexity: Estimate,
    pub original_perplexity: Estimate,
}

/// An original, and models with its vocabulary to compare with it on one text.
pub struct KlEvaluation<'a> {
    pub original: &'a Network,
    pub others: &'a [Network],
    /// The others' cache. The original's is never quantized.
    pub cache_types: CacheTypes,
    pub chunks: &'a Chunks,
    /// The tokens whose predictions count, in order.
    pub scored: Vec<usize>,
    pub logits_sink: LogitsSink<'a>,
}

/// It is shown the original's logits for a batch of the scored tokens, after the number of the first of them.
pub type LogitsSink<'a> = &'a (dyn Fn(usize, &[f32]) -> Result<()> + Sync);

pub struct KlResults {
    /// For each scored token of each chunk, minus the logarithm of the probability that the original gave the true next one.
    pub original_nlls: Vec<Vec<f64>>,
    pub divergences: Vec<Divergence>,
}

struct Score {
    kld: f64,
    agrees: bool,
    nll: f64,
}

/// One token's logits, with what makes them probabilities.
struct Prediction<'a> {
    logits: &'a [f32],
    top: usize,
    /// Of the sum of `exp(logit - top logit)`.
    log_total: f64,
}

impl<'a> KlEvaluation<'a> {
    pub fn new(original: &'a Network, others: &'a [Network], chunks: &'a Chunks) -> Self {
        let (cache_types, scored) = (CacheTypes::default(), chunks.second_halves());
        Self { original, others, cache_types, chunks, scored, logits_sink: &|_, _| Ok(()) }
    }

    /// How far [`KlEvaluation::run`] advances a monitor.
    pub fn steps(&self) -> u64 {
        self.others.iter().chain([self.original]).map(|network| self.chunks.steps(network)).sum()
    }

    /// Each model runs once. Only the scored tokens' last activations are kept, and logits are made a batch at a time.
    pub fn run(&self, backend: &impl Backend, monitor: &dyn Monitor) -> Result<KlResults> {
        let Self { original, others, chunks, ref scored, .. } = *self;
        ensure!(!scored.is_empty(), Invalid, "the model's context is too short to score any token");
        let run = |network, cache_types| -> Result<Vec<_>> {
            let stream = ForwardPass { cache_types, ..ForwardPass::new(backend, network, chunks, monitor) }.run()?;
            // What is gathered may lie in reused memory of many times its size.
            Ok(scored.chunks(BATCH_TOKENS).map(|batch| backend.copy(backend.gather(&stream, batch).whole())).collect())
        };
        let theirs = run(original, CacheTypes::default())?;
        let ours = others.iter().map(|other| run(other, self.cache_types)).collect::<Result<Vec<_>>>()?;

        let (mut original_nlls, mut scores) = (Vec::new(), Vec::from_iter(others.iter().map(|_| Vec::new())));
        let logits_of = |network: &Network, inputs| {
            let logits = backend.to_vec(&backend.logits(network.logits(), inputs)?);
            backend.release_weights();
            logits
        };
        for (batch, indices) in scored.chunks(BATCH_TOKENS).enumerate() {
            let next = |token: usize| chunks.tokens[indices[token] + 1] as usize;
            let logits = logits_of(original, &theirs[batch])?;
            (self.logits_sink)(batch * BATCH_TOKENS, &logits)?;
            let references: Vec<_> = logits.par_chunks(original.vocabulary).map(Prediction::of).collect();
            original_nlls.extend(references.iter().enumerate().map(|(token, reference)| reference.nll(next(token))));
            for ((other, inputs), scores) in others.iter().zip(&ours).zip(&mut scores) {
                monitor.check_interrupted()?;
                let logits = logits_of(other, &inputs[batch])?;
                let by_token = references.par_iter().zip(logits.par_chunks(original.vocabulary)).enumerate();
                scores.par_extend(
                    by_token.map(|(token, (reference, ours))| Prediction::of(ours).score(reference, next(token))),
                );
            }
        }
        let original_nlls = self.by_chunk(original_nlls);
        let original_perplexity = Estimate::of_mean(&original_nlls).exp();
        let divergences = scores.into_iter().map(|scores| Divergence::of(&self.by_chunk(scores), original_perplexity));
        Ok(KlResults { original_nlls, divergences: divergences.collect() })
    }

    /// `values` has one for each scored token.
    fn by_chunk<T>(&self, values: Vec<T>) -> Vec<Vec<T>> {
        let (mut values, length) = (values.into_iter(), self.chunks.length);
        let chunks = self.scored.chunk_by(|one, next| one / length == next / length);
        chunks.map(|places| values.by_ref().take(places.len()).collect()).collect()
    }
}

impl Divergence {
    fn of(chunks: &[Vec<Score>], original_perplexity: Estimate) -> Self {
        let all =
            |of: fn(&Score) -> f64| Vec::from_iter(chunks.iter().map(|chunk| Vec::from_iter(chunk.iter().map(of))));
        let klds = all(|score| score.kld);
        Self {
            chunks: chunks.len(),
            tokens: chunks.iter().map(Vec::len).sum(),
            kld: Estimate::of_mean(&klds),
            kld_median: Estimate::of_quantile(&klds, 0.5),
            kld_p999: Estimate::of_quantile(&klds, 0.999),
            top_token_agreement: Estimate::of_mean(&all(|score| score.agrees.into())),
            perplexity: Estimate::of_mean(&all(|score| score.nll)).exp(),
            original_perplexity,
        }
    }

    /// What fails a limit on the mean divergence.
    pub fn beyond(&self, limit: f64) -> Option<String> {
        let kld = self.kld.mean;
        (kld > limit || kld.is_nan()).then(|| format!("the KL divergence is {kld:.5}, above {limit}"))
    }
}

/// Of one token's prediction from another's, in nats.
pub fn kld(reference_logits: &[f32], logits: &[f32]) -> f64 {
    Prediction::of(logits).score(&Prediction::of(reference_logits), 0).kld
}

impl<'a> Prediction<'a> {
    fn of(logits: &'a [f32]) -> Self {
        let top = likeliest(logits);
        Self {
            logits,
            top,
            log_total: logits.iter().map(|logit| f64::from((logit - logits[top]).exp())).sum::<f64>().ln(),
        }
    }

    fn nll(&self, token: usize) -> f64 {
        self.log_total - f64::from(self.logits[token] - self.logits[self.top])
    }

    fn score(&self, reference: &Self, next: usize) -> Score {
        let (our_top, their_top) = (self.logits[self.top], reference.logits[reference.top]);
        let gap = |(ours, theirs): (&f32, &f32)| {
            let (ours, theirs) = (ours - our_top, theirs - their_top);
            f64::from(theirs.exp()) * f64::from(theirs - ours)
        };
        let mean_gap = self.logits.iter().zip(reference.logits).map(gap).sum::<f64>() / reference.log_total.exp();
        Score {
            kld: mean_gap + (self.log_total - reference.log_total),
            agrees: self.top == reference.top,
            nll: self.nll(next),
        }
    }
}
