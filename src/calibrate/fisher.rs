//! What an error in each weight costs, from the gradients of the model's own predictions.
//!
//! With labels that are drawn from those, the mean square gradient by a weight is the diagonal of the Fisher information, and a small
//! error `e` there adds `F e^2 / 2` to the KL divergence. For each matrix, that is kept as a factor for each row and one for each column.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::Calibration;
use crate::arch::Embedding;
use crate::base::monitor::{Monitor, Stage};
use crate::error::Result;
use crate::forward::backward::{GradientObserver, Product, backward};
use crate::forward::cpu::{Activations, dot, round_to_int8};
use crate::forward::{ForwardPass, on_device, sample};
use crate::model::Tensor;

/// Spread over the text. Sums over whole rows and columns settle long before a Hessian does.
const MOST_CHUNKS: usize = 16;
/// The predictions after so many tokens of a chunk are left out, since their gradients would swamp the rest.
const FIRST_POSITIONS: usize = 8;
/// The blocks in which runtimes round a matrix's inputs to 8 bits.
const INPUT_BLOCKS: [usize; 2] = [32, 256];

/// By tensor name.
#[derive(Default)]
pub struct Fisher(BTreeMap<String, TensorFisher>);

/// Its factors are empty for a way in which it is not used.
#[derive(Default)]
pub struct TensorFisher {
    pub products: Factors,
    pub look_ups: Factors,
    /// The divergence that rounding its inputs adds, by the size of their blocks.
    pub input_rounding: BTreeMap<usize, f64>,
}

/// An error `e` in a weight adds `e^2` times its row's factor times its column's share to the divergence.
#[derive(Default)]
pub struct Factors {
    /// For the whole tensor.
    pub rows: Vec<f64>,
    /// For each matrix of a stack in turn.
    columns: Vec<f64>,
}

impl Fisher {
    pub fn measure(calibration: &Calibration, monitor: &dyn Monitor) -> Result<Self> {
        let (network, chunks) = (&calibration.network, &calibration.chunks(monitor)?.spread(MOST_CHUNKS));
        let skipped = FIRST_POSITIONS.min(chunks.length / 2);
        // Squared and summed, these gradients give half of the mean.
        let weight = (2.0 * (chunks.count() * (chunks.length - skipped)) as f32).sqrt().recip();
        let loss = |place: usize, logits: &mut [f32]| {
            if place % chunks.length < skipped {
                return logits.fill(0.0);
            }
            let share = fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64(&(place as u64).to_le_bytes())).f64();
            let label = sample(logits, share);
            logits[label] -= 1.0;
            logits.iter_mut().for_each(|gradient| *gradient *= weight);
        };
        on_device!(calibration.device, monitor, |backend| {
            let mut fisher = Self::default();
            monitor.start(Stage::Gradients, 2 * chunks.steps(network));
            backward(&ForwardPass::new(backend, network, chunks, monitor), &loss, &mut fisher)?;
            fisher.0.retain(|_, one| one.is_sound());
            Ok(fisher)
        })
    }

    /// None for a tensor that the network does not use, or whose gradients overflowed or are all zero.
    pub fn of(&self, tensor: &Tensor) -> Option<&TensorFisher> {
        self.0.get(&tensor.name())
    }
}

impl GradientObserver for Fisher {
    fn product(&mut self, &Product { linear, inputs, of_outputs, of_inputs }: &Product<'_>) {
        let fisher = self.0.entry(linear.weight.name()).or_default();
        let (factors, width) = (fisher.products.sized_for(&linear.weight), linear.inputs());
        add_squares(of_outputs, &squared_norms(inputs), &mut factors.rows[linear.rows.clone()]);
        add_squares(inputs, &squared_norms(of_outputs), &mut factors.columns[linear.index() * width..][..width]);

        for block in INPUT_BLOCKS.into_iter().filter(|block| width.is_multiple_of(*block)) {
            let of_token = |token: usize| {
                let mut errors = inputs.token(token).to_vec();
                errors.chunks_mut(block).for_each(round_to_int8);
                errors.iter_mut().zip(inputs.token(token)).for_each(|(error, input)| *error -= input);
                f64::from(dot(&errors, of_inputs.token(token))).powi(2)
            };
            let costs: Vec<_> = (0..inputs.tokens).into_par_iter().map(of_token).collect();
            *fisher.input_rounding.entry(block).or_default() += costs.iter().sum::<f64>();
        }
    }

    fn look_up(&mut self, embedding: &Embedding, tokens: &[u32], gradients: &Activations) {
        let factors = self.0.entry(embedding.tokens.name()).or_default().look_ups.sized_for(&embedding.tokens);
        tokens.iter().zip(squared_norms(gradients)).for_each(|(&token, square)| factors.rows[token as usize] += square);
        add_squares(gradients, &vec![1.0; tokens.len()], &mut factors.columns[embedding.columns.clone()]);
    }
}

impl TensorFisher {
    fn is_sound(&self) -> bool {
        let factors = [&self.products, &self.look_ups]
            .into_iter()
            .flat_map(|factors| factors.rows.iter().chain(&factors.columns));
        factors.chain(self.input_rounding.values()).sum::<f64>().is_normal()
    }
}

impl Factors {
    /// Those of one matrix of a tensor with rows of this length, each as a share of them all.
    pub fn column_shares(&self, matrix: usize, width: usize) -> impl Iterator<Item = f64> {
        let columns = &self.columns[matrix * width..][..width];
        let total = columns.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        columns.iter().map(move |column| column / total)
    }

    fn sized_for(&mut self, tensor: &Tensor) -> &mut Self {
        self.rows.resize(tensor.rows() as usize, 0.0);
        self.columns.resize((tensor.experts() * tensor.row_length()) as usize, 0.0);
        self
    }
}

/// For each token.
fn squared_norms(values: &Activations) -> Vec<f64> {
    (0..values.tokens).into_par_iter().map(|token| dot(values.token(token), values.token(token)).into()).collect()
}

/// Adds each token's squares, times its weight.
fn add_squares(values: &Activations, weights: &[f64], sums: &mut [f64]) {
    const EACH: usize = 256;
    sums.par_chunks_mut(EACH).enumerate().for_each(|(index, sums)| {
        for (token, weight) in weights.iter().enumerate() {
            let values = &values.token(token)[index * EACH..];
            sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += weight * f64::from(value).powi(2));
        }
    });
}
