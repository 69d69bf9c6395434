//! The decoder that runs any network on any backend, through the forward pass.

use rayon::prelude::*;

use super::backend::Backend;
use super::cache::Cache;
use super::chunks::Chunks;
use super::cpu::softmax;
use super::decoder::{Decoder, PROMPT_TOKENS, Path, Session};
use super::pass::ForwardPass;
use crate::arch::Network;
use crate::error::{Result, ensure};

/// Decodes several sequences side by side, so that each weight is read once for them all.
pub struct Generator<'a, B: Backend> {
    backend: &'a B,
    network: &'a Network,
    session: Session,
    /// Why a GPU does not plan it.
    reason: Option<String>,
    /// None once a step has failed.
    cache: Option<Cache<B::Matrix>>,
    logits: Vec<f32>,
}

impl<'a, B: Backend> Generator<'a, B> {
    pub fn new(backend: &'a B, network: &'a Network, session: Session, reason: Option<String>) -> Self {
        let cache = Some(Cache::for_decoding(network, session.window));
        Self { backend, network, session, reason, cache, logits: Vec::new() }
    }

    /// With `length` tokens of each sequence.
    fn step(&mut self, tokens: &[u32], length: usize) -> Result<()> {
        // From outside the pool, each of a step's hundreds of jobs would wait for a thread to wake, and then for this one.
        rayon::scope(|_| self.step_in_pool(tokens, length))
    }

    fn step_in_pool(&mut self, tokens: &[u32], length: usize) -> Result<()> {
        let Self { backend, network, .. } = *self;
        let (count, chunks) = (tokens.len() / length, Chunks::new(tokens.into(), length, network)?);
        let cache = self.cache.take().expect("no earlier step has failed");
        let pass =
            ForwardPass { cache_types: self.session.cache_types, ..ForwardPass::new(backend, network, &chunks, &()) };
        let (outputs, cache) = pass.decode(cache)?;
        self.cache = Some(cache);
        let outputs = if length > 1 { backend.gather(&[outputs], &[length - 1]) } else { outputs };
        self.logits.resize(count * network.vocabulary, 0.0);
        let logits = faer::MatMut::from_column_major_slice_mut(&mut self.logits, network.vocabulary, count);
        backend.download(&backend.logits(network.logits(), &outputs)?, logits)?;
        let are_finite =
            self.logits.par_chunks(1 << 16).all(|part| part.iter().fold(true, |all, x| all & x.is_finite()));
        ensure!(are_finite, Damaged, "the model's logits are not finite");
        Ok(())
    }
}

impl<B: Backend> Decoder for Generator<'_, B> {
    fn path(&self) -> Path {
        Path::Stepwise(self.reason.clone())
    }

    fn read(&mut self, mut prompt: &[u32]) -> Result<u32> {
        while !prompt.is_empty() {
            let room = self.cache.as_ref().map_or(1, |cache| cache.room(self.network));
            let (now, later) = prompt.split_at(prompt.len().min(room).min(PROMPT_TOKENS));
            self.step(now, now.len())?;
            prompt = later;
        }
        Ok(likeliest(&self.logits[..self.session.vocabulary]) as u32)
    }

    fn write(&mut self, mut token: u32, count: usize, take: &mut dyn FnMut(u32) -> Result<bool>) -> Result<()> {
        for _ in 0..count {
            token = self.read(&[token])?;
            if !take(token)? {
                break;
            }
        }
        Ok(())
    }

    fn draw(&mut self, tokens: &[u32], shares: &[f32]) -> Result<Vec<u32>> {
        self.step(tokens, 1)?;
        let (each, drawn) = (self.logits.par_chunks(self.network.vocabulary), self.session.vocabulary);
        let choose = |(logits, &share): (&[f32], &f32)| {
            if share < 0.0 { likeliest(&logits[..drawn]) } else { sample(&mut logits[..drawn].to_vec(), share.into()) }
        };
        Ok(each.zip(shares).map(|pair| choose(pair) as u32).collect())
    }

    fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.logits.clone())
    }

    fn seek(&mut self, position: usize) {
        self.cache.get_or_insert_with(|| Cache::for_decoding(self.network, self.session.window)).seek(position);
    }
}

impl<B: Backend> Drop for Generator<'_, B> {
    fn drop(&mut self) {
        self.backend.release_weights();
    }
}

/// The first of the highest.
pub fn likeliest(logits: &[f32]) -> usize {
    (0..logits.len()).fold(0, |top, index| if logits[index] > logits[top] { index } else { top })
}

/// A draw at temperature 1, for which `share` is uniform from 0 to 1. It turns the logits into probabilities.
fn sample(logits: &mut [f32], share: f64) -> usize {
    softmax(logits, None);
    let mut left = share;
    let reaches = |&probability: &f32| {
        left -= f64::from(probability);
        left < 0.0
    };
    logits.iter().position(reaches).unwrap_or_else(|| likeliest(logits))
}

#[cfg(test)]
mod tests {
    #[test]
    fn tokens_are_drawn_as_often_as_their_probabilities_say() {
        let mut counts = [0; 4];
        for draw in 0..1000 {
            let mut logits = [0.5f32, 1e-12, 0.2, 0.3].map(|probability| probability.ln() + 7.0);
            counts[super::sample(&mut logits, (f64::from(draw) + 0.5) / 1000.0)] += 1;
        }
        assert_eq!(counts, [500, 0, 200, 300]);
    }
}
