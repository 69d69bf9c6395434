//! How far models' predictions are from an original's, scored as llama-perplexity scores them.

use rayon::prelude::*;
use serde::Serialize;

use super::backend::Backend;
use super::estimate::Estimate;
use super::generate::likeliest;
use super::view::Shaped;
use super::{CacheTypes, Chunks, ForwardPass};
use crate::arch::Network;
use crate::error::{Result, ensure};
use crate::monitor::Monitor;

/// Tokens whose logits are held at once.
const BATCH_TOKENS: usize = 512;

#[derive(Serialize)]
pub struct Divergence {
    pub chunks: usize,
    /// Those scored: the second half of each chunk, which has some context.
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
pub struct Contest<'a> {
    pub original: &'a Network,
    pub others: &'a [&'a Network],
    /// The others' cache. The original's is never quantized.
    pub cache: CacheTypes,
    pub chunks: &'a Chunks,
}

pub struct Standings {
    /// For each scored token, minus the logarithm of the probability that the original gave the true next one.
    pub original_surprises: Vec<f64>,
    pub divergences: Vec<Divergence>,
}

struct Score {
    kld: f64,
    agrees: bool,
    surprise: f64,
}

/// One token's logits, with what makes them probabilities.
struct Prediction<'a> {
    logits: &'a [f32],
    top: usize,
    /// Of the sum of `exp(logit - top logit)`.
    log_total: f64,
}

impl Contest<'_> {
    /// How far [`Contest::run`] advances a monitor.
    pub fn steps(&self) -> u64 {
        self.others.iter().chain([&self.original]).map(|network| self.chunks.steps(network)).sum()
    }

    /// Each model runs once. Only the scored tokens' last activations are kept, and logits are made a batch at a time.
    pub fn run(&self, backend: &impl Backend, monitor: &dyn Monitor) -> Result<Standings> {
        let Self { original, others, chunks, .. } = *self;
        let is_scored = |index: &usize| (chunks.length / 2..chunks.length - 1).contains(&(index % chunks.length));
        let scored: Vec<_> = (0..chunks.tokens.len()).filter(is_scored).collect();
        ensure!(!scored.is_empty(), Invalid, "the model's context is too short to score any token");
        let run = |network, cache| -> Result<Vec<_>> {
            let stream = ForwardPass { cache, ..ForwardPass::new(backend, network, chunks, monitor) }.run()?;
            // What is gathered may lie in reused memory of many times its size.
            Ok(scored.chunks(BATCH_TOKENS).map(|batch| backend.copy(backend.gather(&stream, batch).whole())).collect())
        };
        let theirs = run(original, CacheTypes::default())?;
        let ours = others.iter().map(|other| run(other, self.cache)).collect::<Result<Vec<_>>>()?;

        let (mut original_surprises, mut scores) = (Vec::new(), Vec::from_iter(others.iter().map(|_| Vec::new())));
        let logits_of = |network, inputs| {
            let logits = backend.to_vec(&backend.logits(network, inputs)?);
            backend.release_weights();
            logits
        };
        for (batch, indices) in scored.chunks(BATCH_TOKENS).enumerate() {
            let next = |token: usize| chunks.tokens[indices[token] + 1] as usize;
            let logits = logits_of(original, &theirs[batch])?;
            let truths: Vec<_> = logits.par_chunks(original.vocabulary).map(Prediction::of).collect();
            original_surprises.extend(truths.iter().enumerate().map(|(token, truth)| truth.surprise(next(token))));
            for ((other, inputs), scores) in others.iter().zip(&ours).zip(&mut scores) {
                monitor.check_interrupted()?;
                let logits = logits_of(other, &inputs[batch])?;
                let by_token = truths.par_iter().zip(logits.par_chunks(original.vocabulary)).enumerate();
                scores
                    .par_extend(by_token.map(|(token, (truth, ours))| Prediction::of(ours).score(truth, next(token))));
            }
        }
        let original_perplexity = Estimate::of_mean(&original_surprises).exp();
        let divergences = scores.iter().map(|scores| Divergence::of(scores, chunks, original_perplexity)).collect();
        Ok(Standings { original_surprises, divergences })
    }
}

impl Divergence {
    fn of(scores: &[Score], chunks: &Chunks, original_perplexity: Estimate) -> Self {
        let all = |of: fn(&Score) -> f64| scores.iter().map(of).collect::<Vec<_>>();
        let klds = all(|score| score.kld);
        Self {
            chunks: chunks.count(),
            tokens: scores.len(),
            kld: Estimate::of_mean(&klds),
            kld_median: Estimate::of_quantile(&klds, 0.5),
            kld_p999: Estimate::of_quantile(&klds, 0.999),
            top_token_agreement: Estimate::of_mean(&all(|score| score.agrees.into())),
            perplexity: Estimate::of_mean(&all(|score| score.surprise)).exp(),
            original_perplexity,
        }
    }

    /// What fails a limit on the mean divergence.
    pub fn beyond(&self, limit: f64) -> Option<String> {
        let kld = self.kld.mean;
        (kld > limit || kld.is_nan()).then(|| format!("the KL divergence is {kld:.5}, above {limit}"))
    }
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

    fn surprise(&self, token: usize) -> f64 {
        self.log_total - f64::from(self.logits[token] - self.logits[self.top])
    }

    fn score(&self, truth: &Self, next: usize) -> Score {
        let (our_top, their_top) = (self.logits[self.top], truth.logits[truth.top]);
        let gap = |(ours, theirs): (&f32, &f32)| {
            let (ours, theirs) = (ours - our_top, theirs - their_top);
            f64::from(theirs.exp()) * f64::from(theirs - ours)
        };
        let mean_gap = self.logits.iter().zip(truth.logits).map(gap).sum::<f64>() / truth.log_total.exp();
        Score {
            kld: mean_gap + (self.log_total - truth.log_total),
            agrees: self.top == truth.top,
            surprise: self.surprise(next),
        }
    }
}
