//! How far one model's predictions are from another's, scored as llama-perplexity scores them.

use rayon::prelude::*;
use serde::Serialize;

use super::backend::Backend;
use super::cpu::Cpu;
use super::{Chunks, ForwardPass};
use crate::arch::Network;
use crate::error::{Result, ensure};
use crate::monitor::{Monitor, Stage};

/// Tokens whose logits are held at once.
const BATCH_TOKENS: usize = 512;

#[derive(Serialize)]
pub struct Divergence {
    pub chunks: usize,
    /// Those scored: the second half of each chunk, which has some context.
    pub tokens: usize,
    /// In nats.
    pub kld: Estimate,
    /// The share of tokens for which both models put the same one first.
    pub top_token_agreement: Estimate,
    pub perplexity: Estimate,
    pub original_perplexity: Estimate,
}

#[derive(Clone, Copy, Serialize)]
pub struct Estimate {
    pub mean: f64,
    pub standard_error: f64,
}

struct Score {
    kld: f64,
    agree: bool,
    /// Minus the logarithm of the probability of the true next token.
    surprise: f64,
    original_surprise: f64,
}

impl Divergence {
    /// Both models must make these very chunks of the text.
    pub fn measure(copy: &Network, original: &Network, chunks: &Chunks, monitor: &dyn Monitor) -> Result<Self> {
        ensure!(copy.vocabulary == original.vocabulary, Invalid, "the two models have vocabularies of different sizes");
        let is_scored = |index: &usize| (chunks.length / 2..chunks.length - 1).contains(&(index % chunks.length));
        let scored: Vec<_> = (0..chunks.tokens.len()).filter(is_scored).collect();
        ensure!(!scored.is_empty(), Invalid, "the model's context is too short to score any token");

        monitor.start(Stage::Running, chunks.steps(copy) + chunks.steps(original));
        let backend = &Cpu::default();
        let run = |network| ForwardPass { backend, network, chunks, monitor }.run(&mut ());
        let streams = [run(copy)?, run(original)?];
        let mut scores = Vec::new();
        for batch in scored.chunks(BATCH_TOKENS) {
            let logits = |network: &Network, stream| {
                backend.linear(&network.output, &backend.gather(stream, batch), network.logit_scale)
            };
            let (ours, theirs) = (logits(copy, &streams[0])?, logits(original, &streams[1])?);
            scores.par_extend(batch.par_iter().enumerate().map(|(token, index)| {
                score(ours.token(token), theirs.token(token), chunks.tokens[index + 1] as usize)
            }));
            monitor.check_interrupted()?;
        }
        let estimate = |of: fn(&Score) -> f64| Estimate::of(&scores.iter().map(of).collect::<Vec<_>>());
        Ok(Self {
            chunks: chunks.count(),
            tokens: scores.len(),
            kld: estimate(|score| score.kld),
            top_token_agreement: estimate(|score| score.agree.into()),
            perplexity: estimate(|score| score.surprise).exp(),
            original_perplexity: estimate(|score| score.original_surprise).exp(),
        })
    }

    /// What fails a limit on the mean divergence.
    pub fn beyond(&self, limit: f64) -> Option<String> {
        let kld = self.kld.mean;
        (kld > limit || kld.is_nan()).then(|| format!("the KL divergence is {kld:.5}, above {limit}"))
    }
}

fn score(copy: &[f32], original: &[f32], next: usize) -> Score {
    let top = |logits: &[f32]| (0..logits.len()).fold(0, |top, i| if logits[i] > logits[top] { i } else { top });
    let (copy_top, original_top) = (top(copy), top(original));
    let (mut copy_total, mut original_total, mut gap) = (0.0, 0.0, 0.0);
    for (ours, theirs) in copy.iter().zip(original) {
        let (ours, theirs) = (ours - copy[copy_top], theirs - original[original_top]);
        let likelihood = f64::from(theirs.exp());
        copy_total += f64::from(ours.exp());
        original_total += likelihood;
        gap += likelihood * f64::from(theirs - ours);
    }
    Score {
        kld: gap / original_total + (copy_total / original_total).ln(),
        agree: copy_top == original_top,
        surprise: copy_total.ln() - f64::from(copy[next] - copy[copy_top]),
        original_surprise: original_total.ln() - f64::from(original[next] - original[original_top]),
    }
}

impl Estimate {
    fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        Self { mean, standard_error: (variance / count).sqrt() }
    }

    fn exp(self) -> Self {
        Self { mean: self.mean.exp(), standard_error: self.mean.exp() * self.standard_error }
    }
}
