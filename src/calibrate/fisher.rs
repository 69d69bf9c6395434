//! What an error in each weight costs, from the gradients of the model's own predictions.
//!
//! The mean square of such a gradient by a weight is the diagonal of the Fisher information, and a small
//! error `e` there adds `F e^2 / 2` to the KL divergence. For each matrix, that is kept as a factor for each row and one for each column.

use std::collections::BTreeMap;

use super::Calibration;
use super::predictions::draw_gradients;
use crate::arch::Embedding;
use crate::base::monitor::Monitor;
use crate::error::{Error, Result};
use crate::forward::backward::{GradientObserver, Product};
use crate::forward::{Shaped, TrainingBackend, on_device};
use crate::model::Tensor;

/// It takes one chunk of so many, and at least so many. Sums over whole rows and columns settle long before a Hessian does.
const CHUNK_STEP: usize = 16;
const LEAST_CHUNKS: usize = 16;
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
        let chunks = calibration.chunks(monitor)?;
        let chunks = &chunks.spread(Self::chunks_of(chunks.count()));
        on_device!(calibration.device, monitor, |backend| {
            let mut sums = Sums { backend, fisher: Self::default() };
            draw_gradients(backend, (&calibration.network, chunks), &mut sums, monitor)?;
            sums.fisher.0.retain(|_, one| one.is_sound());
            Ok(sums.fisher)
        })
    }

    /// How many it takes from a text of so many.
    pub fn chunks_of(all: usize) -> usize {
        (all / CHUNK_STEP).max(LEAST_CHUNKS).min(all)
    }

    /// None for a tensor that the network does not use, or whose gradients overflowed or are all zero.
    pub fn of(&self, tensor: &Tensor) -> Option<&TensorFisher> {
        self.0.get(&tensor.name())
    }
}

struct Sums<'a, B> {
    backend: &'a B,
    fisher: Fisher,
}

impl<B: TrainingBackend> GradientObserver<B::Matrix> for Sums<'_, B> {
    fn product(&mut self, &Product { linear, inputs, of_outputs, of_inputs }: &Product<'_, B::Matrix>) -> Result<()> {
        let (backend, width) = (self.backend, linear.inputs());
        let weighted_squares = |values: &B::Matrix, other: &B::Matrix| {
            let weighted =
                backend.scale_by(backend.duplicate(values), &backend.dots([other.whole(), other.whole()]))?;
            Ok::<_, Error>(backend.dots([weighted.whole().transposed(), values.whole().transposed()]))
        };
        let mut parts = vec![weighted_squares(of_outputs, inputs)?, weighted_squares(inputs, of_outputs)?];
        let blocks = Vec::from_iter(INPUT_BLOCKS.into_iter().filter(|block| width.is_multiple_of(*block)));
        for &block in &blocks {
            let mut errors = backend.round_to_int8(inputs, block);
            backend.add(inputs, -1.0, &mut errors);
            let changes = backend.dots([errors.whole(), of_inputs.whole()]);
            parts.push(backend.dots([changes.whole().transposed(), changes.whole().transposed()]));
        }

        // One download, since each waits for the device.
        let all = backend.to_vec(&backend.side_by_side(&parts))?;
        let (rows, rest) = all.split_at(of_outputs.rows());
        let fisher = self.fisher.0.entry(linear.weight.name()).or_default();
        let factors = fisher.products.sized_for(&linear.weight);
        add(rows, &mut factors.rows[linear.rows.clone()]);
        add(rest, &mut factors.columns[linear.index() * width..][..width]);
        for (block, &cost) in blocks.into_iter().zip(&rest[width..]) {
            *fisher.input_rounding.entry(block).or_default() += f64::from(cost);
        }
        Ok(())
    }

    fn look_up(&mut self, embedding: &Embedding, tokens: &[u32], gradients: &B::Matrix) -> Result<()> {
        let factors = self.fisher.0.entry(embedding.tokens.name()).or_default().look_ups.sized_for(&embedding.tokens);
        for (&token, square) in tokens.iter().zip(self.backend.squares(gradients.whole())?) {
            factors.rows[token as usize] += f64::from(square);
        }
        add(&self.backend.squares(gradients.whole().transposed())?, &mut factors.columns[embedding.columns.clone()]);
        Ok(())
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

fn add(values: &[f32], sums: &mut [f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += f64::from(value));
}
