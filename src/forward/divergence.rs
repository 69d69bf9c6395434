//! How far one model's predictions are from another's, scored as llama-perplexity scores them.

use anyhow::ensure;
use faer::Mat;
use rayon::prelude::*;
use serde::Serialize;

use super::matrix::{Buffer, par_columns};
use super::{Chunks, Network, Progress};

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
    pub fn measure(
        copy: &Network<'_>,
        original: &Network<'_>,
        chunks: &Chunks,
        progress: Progress<'_>,
    ) -> anyhow::Result<Self> {
        ensure!(
            copy.shape.vocabulary == original.shape.vocabulary,
            "the two models have vocabularies of different sizes"
        );
        let is_scored = |index: &usize| (chunks.length / 2..chunks.length - 1).contains(&(index % chunks.length));
        let scored: Vec<_> = (0..chunks.tokens.len()).filter(is_scored).collect();
        ensure!(!scored.is_empty(), "the model's context is too short to score any token");

        let states = [copy.run(chunks, &mut (), progress)?, original.run(chunks, &mut (), progress)?];
        let (mut scores, mut slab, mut logits) = (Vec::new(), Vec::new(), <[Buffer; 2]>::default());
        for batch in scored.chunks(BATCH_TOKENS) {
            let inputs = states
                .each_ref()
                .map(|state| Mat::from_fn(state.nrows(), batch.len(), |i, token| state[(i, batch[token])]));
            let [ours, theirs] = &mut logits;
            let ours = copy.project(&[copy.output()], inputs[0].as_ref(), ours, &mut slab)?;
            let theirs = original.project(&[original.output()], inputs[1].as_ref(), theirs, &mut slab)?;
            let by_token = par_columns(ours).zip(par_columns(theirs)).zip(batch);
            scores.par_extend(
                by_token.map(|((ours, theirs), index)| score(ours, theirs, chunks.tokens[index + 1] as usize)),
            );
            progress(0)?;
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
