//! What distilling trains: a factor on each block and on each of a norm's gains, by Adam (Kingma and Ba).
//!
//! A block's scale and minimum share their factor. With one each, Adam's noise would shift all the block's weights one way.

use std::collections::BTreeMap;

use half::f16;
use half::vec::HalfFloatVecExt;
use rayon::prelude::*;

use crate::error::Result;
use crate::model::Tensor;

/// The rate for a matrix of no bits. It halves with each, as the errors to be made up for do.
const RATE_AT_NO_BITS: f32 = 0.012;
/// With more, a step would be less than an f16 can show.
const MOST_BITS: f64 = 6.25;
/// The rate for gains, as a multiple of the matrices' mean.
const GAIN_RATE: f32 = 0.5;
/// How slowly the means of the gradient and of its square forget.
const MOMENTUM: f32 = 0.9;
const SQUARE_MOMENTUM: f32 = 0.99;
/// What a thread updates at a time.
const PIECE: usize = 1 << 14;

/// By tensor name.
pub struct Parameters(BTreeMap<Vec<u8>, Factors>);

/// For one tensor.
struct Factors {
    /// As rounding left it.
    tensor: Tensor,
    /// Its scales, or its gains.
    values: Vec<f32>,
    rate: f32,
    /// For each block or gain: the logarithm of its factor, and the means of the gradient by that and of its square.
    state: Vec<[f32; 3]>,
}

pub fn is_trained(matrix: &Tensor) -> bool {
    !matrix.format().scale_offsets().is_empty() && matrix.format().bits_per_weight() <= MOST_BITS
}

impl Parameters {
    /// There is at least one matrix.
    pub fn new(matrices: &[&Tensor], gains: &[&Tensor]) -> Result<Self> {
        let rate = |matrix: &Tensor| RATE_AT_NO_BITS * (-matrix.format().bits_per_weight() as f32).exp2();
        let gain_rate = GAIN_RATE * matrices.iter().copied().map(rate).sum::<f32>() / matrices.len() as f32;
        let entry = |tensor: &Tensor, values: Vec<f32>, rate| {
            let state = vec![[0.0; 3]; tensor.weights() as usize / tensor.format().block_weights()];
            (tensor.name.clone(), Factors { tensor: tensor.clone(), values, rate, state })
        };
        let scales = matrices
            .par_iter()
            .map(|it| Ok(entry(it, it.block_scales()?.into_iter().map(f32::from).collect(), rate(it))));
        let gains = gains.par_iter().map(|it| Ok(entry(it, it.to_vec()?, gain_rate)));
        scales.chain(gains).collect::<Result<_>>().map(Self)
    }

    /// With the factors as they are now.
    pub fn tensors(&self) -> Vec<Tensor> {
        self.0.par_iter().map(|(_, factors)| factors.tensor()).collect()
    }

    /// All that changes, in a fixed order.
    pub fn states_mut(&mut self) -> Vec<&mut [u8]> {
        self.0.values_mut().map(|factors| bytemuck::cast_slice_mut(&mut factors.state)).collect()
    }

    /// Step `number`, from 1, at a share of the rates. `gradients` are by the factors' logarithms. A step with one that is not
    /// finite is left out.
    pub fn step(&mut self, gradients: &BTreeMap<Vec<u8>, Vec<f32>>, number: usize, share: f32) {
        // A few erratic tokens make some steps' gradients far larger than the rest, so each is brought to a length of one.
        let squares = |values: &Vec<f32>| values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        let by_tensor: Vec<_> = gradients.par_iter().map(|(_, values)| squares(values)).collect();
        let length = by_tensor.iter().sum::<f64>().sqrt() as f32;
        if !length.is_normal() {
            return;
        }
        let [seen, seen_squares] = [MOMENTUM, SQUARE_MOMENTUM].map(|momentum| 1.0 - momentum.powi(number as i32));
        self.0.par_iter_mut().for_each(|(name, Factors { rate, state, .. })| {
            let Some(gradients) = gradients.get(name) else { return };
            let rate = share * *rate * seen_squares.sqrt() / seen;
            state.par_chunks_mut(PIECE).zip(gradients.par_chunks(PIECE)).for_each(|(state, gradients)| {
                for ([logarithm, mean, mean_square], gradient) in state.iter_mut().zip(gradients) {
                    let gradient = gradient / length;
                    *mean += (1.0 - MOMENTUM) * (gradient - *mean);
                    *mean_square += (1.0 - SQUARE_MOMENTUM) * (gradient * gradient - *mean_square);
                    *logarithm -= rate * *mean / (mean_square.sqrt() + 1e-18);
                }
            });
        });
    }
}

impl Factors {
    fn tensor(&self) -> Tensor {
        let by_factor = self.values.chunks(self.values.len() / self.state.len()).zip(&self.state);
        let values = by_factor.flat_map(|(values, [logarithm, ..])| {
            let factor = logarithm.exp();
            values.iter().map(move |value| value * factor)
        });
        if self.tensor.format().is_quantized() {
            let largest = f16::MAX.to_f32();
            self.tensor.with_block_scales(&Vec::<f16>::from_f32_slice(&Vec::from_iter(
                values.map(|it| it.clamp(-largest, largest)),
            )))
        } else {
            self.tensor.with_blocks(self.tensor.format(), values.flat_map(f32::to_le_bytes).collect())
        }
    }
}
