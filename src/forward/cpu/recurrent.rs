//! The causal convolution and the gated delta rule. No sum runs across SIMD lanes, so their bits are the same on every CPU.

use faer::MatMut;

use super::activations::Activations;
use super::kernels::{lanewise, sigmoid};
use crate::arch::DeltaHeads;
use crate::format::simd::{self, with_simd};

/// Added to the squared length of a query or a key, as in transformers.
const LENGTH_EPSILON: f32 = 1e-6;

/// For one token. `taps` has every channel's factor for the token itself, then for the one before, and so on.
pub fn convolve(taps: &[f32], inputs: &Activations, token: usize, position: usize, out: &mut [f32]) {
    out.fill(0.0);
    with_simd!(simd::level(), _ => {
        for (age, taps) in taps.chunks(out.len()).enumerate().take(position + 1) {
            out.iter_mut().zip(taps).zip(inputs.token(token - age)).for_each(|((sum, tap), input)| *sum += tap * input);
        }
    });
}

pub struct DeltaRule<'a> {
    pub heads: DeltaHeads,
    pub decays: &'a [f32],
    pub decay_biases: &'a [f32],
    /// Queries, keys and values; betas; alphas.
    pub inputs: [&'a Activations; 3],
}

impl DeltaRule<'_> {
    /// One value head over the chunk that starts at token `first`. `state` has a row for each of a key's values,
    /// and `out` a column for each token.
    pub fn run(&self, head: usize, first: usize, state: &mut [f32], mut out: MatMut<'_, f32>) {
        let (DeltaHeads { key: key_heads, width, .. }, [mixed, betas, alphas]) = (self.heads, self.inputs);
        let key_head = self.heads.key_for(head);
        let [mut query, mut key, mut correction, mut output] = [(); 4].map(|()| vec![0.0f32; width]);
        with_simd!(simd::level(), _ => for position in 0..out.ncols() {
            let token = first + position;
            let part = |index: usize| &mixed.token(token)[index * width..][..width];
            to_length(part(key_head), (width as f32).sqrt().recip(), &mut query);
            to_length(part(key_heads + key_head), 1.0, &mut key);
            let rate = softplus(alphas.token(token)[head] + self.decay_biases[head]);
            let (kept, beta) = (libm::expf((self.decays[head] * rate).max(-40.0)), sigmoid(betas.token(token)[head]));

            correction.fill(0.0);
            for (row, key) in state.chunks(width).zip(&key) {
                correction.iter_mut().zip(row).for_each(|(recalled, held)| *recalled += key * held);
            }
            for (correction, value) in correction.iter_mut().zip(part(2 * key_heads + head)) {
                *correction = beta * (value - kept * *correction);
            }
            output.fill(0.0);
            for ((row, key), query) in state.chunks_mut(width).zip(&key).zip(&query) {
                for ((held, correction), output) in row.iter_mut().zip(&correction).zip(&mut output) {
                    *held = kept * *held + key * correction;
                    *output += query * *held;
                }
            }
            out.as_mut().col_mut(position).iter_mut().zip(&output).for_each(|(out, output)| *out = *output);
        });
    }
}

#[inline(always)]
fn to_length(values: &[f32], length: f32, out: &mut [f32]) {
    out.iter_mut().zip(values).for_each(|(square, value)| *square = value * value);
    let scale = length / (lanewise(out, 0.0, |sum, square| sum + square) + LENGTH_EPSILON).sqrt();
    out.iter_mut().zip(values).for_each(|(out, value)| *out = value * scale);
}

fn softplus(x: f32) -> f32 {
    if x > 20.0 { x } else { libm::log1pf(libm::expf(x)) }
}
