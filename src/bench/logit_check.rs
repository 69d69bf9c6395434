//! Holding a decoder's logits to the CPU's, before it is timed.

use serde::{Deserialize, Serialize};

use super::stats::median;
use crate::arch::Network;
use crate::error::Result;
use crate::forward::cpu::{Cpu, Products};
use crate::forward::divergence::kld;
use crate::forward::{Backend, CacheTypes, Chunks, Decoder, ForwardPass};

/// After the prompt's own logits, those of so many tokens that come one at a time.
pub const SINGLE_TOKENS: usize = 4;
/// In nats. Rounding the activations gives about a tenth of this, and a wrong kernel ten times it and more.
const ROUNDING_KLD: f64 = 0.01;

/// What the CPU rounds, as the decoder does.
type Rounding = (Products, CacheTypes);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogitCheck {
    pub tokens: usize,
    /// The median divergence from the CPU's. A router that is near a tie can make that of any one token large.
    pub kld: f64,
    pub limit: f64,
}

impl LogitCheck {
    /// The decoder must be empty, and have room for the tokens.
    pub fn of(decoder: &mut dyn Decoder, network: &Network, rounding: Rounding, tokens: Vec<u32>) -> Result<Self> {
        let (chunks, mut ours) = (&Chunks { length: tokens.len(), tokens }, Vec::new());
        let (prompt, rest) = chunks.tokens.split_at(chunks.length - SINGLE_TOKENS);
        // Meanwhile a GPU's decoder mostly waits for its shaders to compile.
        let theirs = std::thread::scope(|scope| {
            let theirs = scope.spawn(|| on_cpu(network, chunks, rounding));
            for tokens in [prompt].into_iter().chain(rest.chunks(1)) {
                decoder.read(tokens)?;
                ours.extend(decoder.logits()?);
            }
            theirs.join().expect("a pass does not panic")
        })?;
        // A value near the boundary of two codes may take either, so two right runs may be as far apart as each is from f32.
        let of_rounding = if rounding == Rounding::default() {
            0.0
        } else {
            median_kld(&on_cpu(network, chunks, Rounding::default())?, &theirs)
        };
        Ok(Self { tokens: chunks.length, kld: median_kld(&theirs, &ours), limit: ROUNDING_KLD + 2.0 * of_rounding })
    }

    pub fn passed(&self) -> bool {
        self.kld <= self.limit
    }

    pub fn worse(self, other: Self) -> Self {
        if !self.passed() || self.kld / self.limit > other.kld / other.limit { self } else { other }
    }
}

fn on_cpu(network: &Network, chunks: &Chunks, (products, cache_types): Rounding) -> Result<Vec<f32>> {
    let cpu = &Cpu::with(products);
    let stream = ForwardPass { cache_types, ..ForwardPass::new(cpu, network, chunks, &()) }.run()?;
    let last = Vec::from_iter(chunks.length - SINGLE_TOKENS - 1..chunks.length);
    cpu.to_vec(&cpu.logits(network.logits(), &cpu.gather(&stream, &last))?)
}

fn median_kld(reference: &[f32], logits: &[f32]) -> f64 {
    let vocabulary = reference.len() / (SINGLE_TOKENS + 1);
    let all = reference.chunks(vocabulary).zip(logits.chunks(vocabulary)).map(|(a, b)| kld(a, b));
    // Rounding can take it just below zero. A NaN stays one.
    median(all.collect()).abs()
}
