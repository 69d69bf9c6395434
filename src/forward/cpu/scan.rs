//! Mamba-2's recurrence, and its adjoint. Going forward, no sum runs across SIMD lanes, so its bits are the same on every CPU.

use faer::{Mat, MatMut};
use rayon::prelude::*;

use super::activations::{Activations, Pool};
use super::kernels::{dot, sigmoid, softplus};
use crate::arch::{StateSizes, StateSpace};
use crate::error::Result;
use crate::format::simd::{self, with_simd};

pub struct Scan<'a> {
    sizes: StateSizes,
    step_biases: Vec<f32>,
    decays: Vec<f32>,
    skips: Vec<f32>,
    /// What was convolved, and the steps.
    inputs: [&'a Activations; 2],
}

/// One head's inputs at one token.
struct Step<'a> {
    x: &'a [f32],
    b: &'a [f32],
    c: &'a [f32],
    /// Before the softplus, and after it.
    raw: f32,
    time: f32,
    /// The share of the state that is left.
    kept: f32,
}

impl<'a> Scan<'a> {
    pub fn new(part: &StateSpace, inputs: [&'a Activations; 2]) -> Result<Self> {
        let (step_biases, decays, skips) = (part.step_bias.to_vec()?, part.decay.to_vec()?, part.skip.to_vec()?);
        Ok(Self { sizes: part.sizes, step_biases, decays, skips, inputs })
    }

    /// `states` is what the sequences' earlier tokens left, or empty.
    pub fn run(&self, chunk_length: usize, states: &mut Vec<f32>, out: MatMut<'_, f32>) {
        let StateSizes { heads, width, state, .. } = self.sizes;
        states.resize(out.ncols() / chunk_length * heads * width * state, 0.0);
        let chunks = out.par_col_chunks_mut(chunk_length).zip(states.par_chunks_mut(heads * width * state));
        chunks.enumerate().for_each(|(chunk, (out, states))| {
            let by_head = out.par_row_chunks_mut(width).zip(states.par_chunks_mut(width * state)).enumerate();
            by_head.for_each(|(head, (mut out, state))| {
                let mut output = vec![0.0; width];
                for position in 0..chunk_length {
                    self.advance(head, chunk * chunk_length + position, state, &mut output);
                    out.as_mut().col_mut(position).iter_mut().zip(&output).for_each(|(out, output)| *out = *output);
                }
            });
        });
    }

    /// By both inputs, from the gradient by what [`Scan::run`] gives from empty states.
    pub fn adjoint(&self, chunk_length: usize, gradient: &Activations) -> [Activations; 2] {
        let [mut of_convolved, mut of_steps] = self.inputs.map(|input| Pool::default().take(input.width, input.tokens));
        for first in (0..gradient.tokens).step_by(chunk_length) {
            let of_head = |head| self.adjoint_of_head(head, first..first + chunk_length, gradient);
            let by_head: Vec<_> = (0..self.sizes.heads).into_par_iter().map(of_head).collect();
            for (head, of_head) in by_head.into_iter().enumerate() {
                let mut row = 0;
                for place in self.places(head) {
                    let mut sums =
                        of_convolved.matrix.view_mut().submatrix_mut(place.start, first, place.len(), chunk_length);
                    sums += of_head.subrows(row, place.len());
                    row += place.len();
                }
                of_steps
                    .matrix
                    .view_mut()
                    .submatrix_mut(head, first, 1, chunk_length)
                    .copy_from(of_head.subrows(row, 1));
            }
        }
        [of_convolved, of_steps]
    }

    /// `state` has a row for each of the values of `b`.
    fn advance(&self, head: usize, token: usize, state: &mut [f32], output: &mut [f32]) {
        let Step { x, b, c, time, kept, .. } = self.at(head, token);
        with_simd!(simd::level(), _ => {
            output.iter_mut().zip(x).for_each(|(output, x)| *output = self.skips[head] * x);
            for ((row, b), c) in state.chunks_mut(x.len()).zip(b).zip(c) {
                for ((held, x), output) in row.iter_mut().zip(x).zip(&mut *output) {
                    *held = kept * *held + time * b * x;
                    *output += c * *held;
                }
            }
        });
    }

    /// For each token, the gradients by `x`, `b`, `c` and the step, end to end.
    fn adjoint_of_head(&self, head: usize, tokens: std::ops::Range<usize>, gradient: &Activations) -> Mat<f32> {
        let StateSizes { width, state, .. } = self.sizes;
        let mut states = vec![vec![0.0; width * state]];
        for token in tokens.clone() {
            let mut next = states[token - tokens.start].clone();
            self.advance(head, token, &mut next, &mut vec![0.0; width]);
            states.push(next);
        }
        let (mut of_state, mut results) = (vec![0.0; width * state], Mat::zeros(width + 2 * state + 1, tokens.len()));
        for (position, token) in tokens.enumerate().rev() {
            let (Step { x, b, c, raw, time, kept }, of_output) =
                (self.at(head, token), &gradient.token(token)[head * width..][..width]);
            let (of_x, rest) = results.col_as_slice_mut(position).split_at_mut(width);
            of_x.iter_mut().zip(of_output).for_each(|(of_x, of_output)| *of_x = self.skips[head] * of_output);
            let mut of_time = 0.0;
            for (row, (of_row, after)) in of_state.chunks_mut(width).zip(states[position + 1].chunks(width)).enumerate()
            {
                for ((of_held, of_output), of_x) in of_row.iter_mut().zip(of_output).zip(&mut *of_x) {
                    *of_held += c[row] * of_output;
                    *of_x += time * b[row] * *of_held;
                }
                let along_x = dot(of_row, x);
                (rest[row], rest[state + row]) = (time * along_x, dot(after, of_output));
                of_time += b[row] * along_x;
            }
            of_time += self.decays[head] * kept * dot(&of_state, &states[position]);
            rest[2 * state] = of_time * sigmoid(raw);
            of_state.iter_mut().for_each(|of_held| *of_held *= kept);
        }
        results
    }

    /// Those of a head's `x`, `b` and `c`, among a token's convolved values.
    fn places(&self, head: usize) -> [std::ops::Range<usize>; 3] {
        let StateSizes { heads, width, state, groups } = self.sizes;
        let b = heads * width + head / (heads / groups) * state;
        [(head * width, width), (b, state), (b + groups * state, state)].map(|(start, length)| start..start + length)
    }

    fn at(&self, head: usize, token: usize) -> Step<'a> {
        let [x, b, c] = self.places(head).map(|place| &self.inputs[0].token(token)[place]);
        let raw = self.inputs[1].token(token)[head] + self.step_biases[head];
        let time = softplus(raw);
        Step { x, b, c, raw, time, kept: libm::expf((self.decays[head] * time).max(-40.0)) }
    }
}
