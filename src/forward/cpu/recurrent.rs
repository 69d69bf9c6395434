//! The causal convolution and the gated delta rule. Going forward, no sum runs across SIMD lanes, so their bits are the same on every CPU.

use faer::{Col, ColRef, Mat, MatMut, MatRef, Scale};

use super::activations::Activations;
use super::kernels::{lanewise, sigmoid, softplus};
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
        let width = self.heads.width;
        let [mut query, mut key, mut correction, mut output] = [(); 4].map(|()| vec![0.0f32; width]);
        with_simd!(simd::level(), _ => for position in 0..out.ncols() {
            let ([raw_query, raw_key, value], [kept, beta]) = self.at(head, first + position);
            to_length(raw_query, (width as f32).sqrt().recip(), &mut query);
            to_length(raw_key, 1.0, &mut key);

            correction.fill(0.0);
            for (row, key) in state.chunks(width).zip(&key) {
                correction.iter_mut().zip(row).for_each(|(recalled, held)| *recalled += key * held);
            }
            for (correction, value) in correction.iter_mut().zip(value) {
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

    /// From the gradient by what [`DeltaRule::run`] gives from an empty state. For each token, it returns the gradients by the
    /// query, the key, the value, beta and alpha, end to end.
    pub fn adjoint(&self, head: usize, first: usize, gradient: MatRef<'_, f32>) -> Mat<f32> {
        let (width, count) = (self.heads.width, gradient.ncols());
        let (mut state, mut states) = (vec![0.0; width * width], Vec::new());
        for token in first..first + count {
            states.push(MatRef::from_row_major_slice(&state, width, width).to_owned());
            self.run(head, token, &mut state, Mat::zeros(width, 1).as_mut());
        }
        let mut after = MatRef::from_row_major_slice(&state, width, width).to_owned();
        let (mut of_state, mut results) = (Mat::<f32>::zeros(width, width), Mat::zeros(3 * width + 2, count));
        for (position, before) in states.into_iter().enumerate().rev() {
            let ([query, key, value], [kept, beta]) = self.at(head, first + position);
            let [query, key] = [Normalised::new(query, (width as f32).sqrt().recip()), Normalised::new(key, 1.0)];
            let (of_output, recalled) = (gradient.col(position), before.transpose() * &key.vector);
            let surprise = ColRef::from_slice(value) - Scale(kept) * &recalled;

            of_state += &query.vector * of_output.transpose();
            let of_correction = of_state.transpose() * &key.vector;
            let of_value = Scale(beta) * &of_correction;
            let of_key = Scale(beta) * (&of_state * &surprise) - Scale(kept) * (&before * &of_value);
            let through_state: f32 = of_state.col_iter().zip(before.col_iter()).map(|(a, b)| a.transpose() * b).sum();
            let of_kept = through_state - of_value.transpose() * &recalled;
            of_state = Scale(kept) * (of_state - &key.vector * of_value.transpose());

            let mut result = results.col_mut(position);
            for (part, values) in [query.adjoint(&after * of_output), key.adjoint(of_key), of_value].iter().enumerate()
            {
                result.as_mut().subrows_mut(part * width, width).copy_from(values);
            }
            result[3 * width] = of_correction.transpose() * &surprise * beta * (1.0 - beta);
            result[3 * width + 1] = of_kept * kept * self.decays[head] * sigmoid(self.alpha(head, first + position));
            after = before;
        }
        results
    }

    /// Those of a value head's query, key and value, among a token's heads.
    pub fn places(&self, head: usize) -> [usize; 3] {
        let key_head = self.heads.key_for(head);
        [key_head, self.heads.key + key_head, 2 * self.heads.key + head]
    }

    /// A token's query, key and value; and how much of the state it keeps, and corrects.
    #[inline(always)]
    fn at(&self, head: usize, token: usize) -> ([&[f32]; 3], [f32; 2]) {
        let ([mixed, betas, _], width) = (self.inputs, self.heads.width);
        let kept = libm::expf((self.decays[head] * softplus(self.alpha(head, token))).max(-40.0));
        let parts = self.places(head).map(|place| &mixed.token(token)[place * width..][..width]);
        (parts, [kept, sigmoid(betas.token(token)[head])])
    }

    fn alpha(&self, head: usize, token: usize) -> f32 {
        self.inputs[2].token(token)[head] + self.decay_biases[head]
    }
}

/// A vector that has been scaled to a length.
struct Normalised {
    vector: Col<f32>,
    length: f32,
    scale: f32,
}

impl Normalised {
    fn new(values: &[f32], length: f32) -> Self {
        let mut vector = vec![0.0; values.len()];
        let scale = to_length(values, length, &mut vector);
        Self { vector: ColRef::from_slice(&vector).to_owned(), length, scale }
    }

    fn adjoint(&self, gradient: Col<f32>) -> Col<f32> {
        let along = self.vector.transpose() * &gradient / (self.length * self.length);
        Scale(self.scale) * (gradient - Scale(along) * &self.vector)
    }
}

/// Returns the factor.
#[inline(always)]
fn to_length(values: &[f32], length: f32, out: &mut [f32]) -> f32 {
    out.iter_mut().zip(values).for_each(|(square, value)| *square = value * value);
    let scale = length / (lanewise(out, 0.0, |sum, square| sum + square) + LENGTH_EPSILON).sqrt();
    out.iter_mut().zip(values).for_each(|(out, value)| *out = value * scale);
    scale
}
