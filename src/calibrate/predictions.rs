//! The original's own predictions: their gradients, and the states that they are made from.

use std::ops::Range;

use faer::MatRef;
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use crate::arch::Network;
use crate::base::monitor::{Monitor, Stage};
use crate::error::Result;
use crate::forward::backward::{GradientObserver, backward, batch_tokens};
use crate::forward::{Backend, Chunks, ForwardPass, TrainingBackend, pooled};

/// The predictions after so many tokens of a chunk are left out, since their gradients would swamp the rest.
const FIRST_POSITIONS: usize = 8;
/// What a thread converts at a time.
const PIECE: usize = 1 << 16;

/// Shows the observer random gradients. Squared and summed over the tokens, they give half of the mean Fisher information.
pub fn draw_gradients<B: TrainingBackend>(
    backend: &B,
    (network, chunks): (&Network, &Chunks),
    observer: &mut dyn GradientObserver<B::Matrix>,
    monitor: &dyn Monitor,
) -> Result<()> {
    let skipped = FIRST_POSITIONS.min(chunks.length / 2);
    let weight = (2.0 * (chunks.count() * (chunks.length - skipped)) as f32).sqrt().recip();
    let loss = |places: Range<usize>, logits| {
        if let Some(pooling) = network.pooling() {
            let rng = &mut fastrand::Rng::with_seed(places.start as u64);
            let draw = |outputs: &Vec<f32>| pooled::random_gradient(pooling, outputs, rng);
            let gradients = pooled::upload(backend, &pooled::columns(backend, &logits)?.iter().map(draw).collect());
            return Ok(backend.scale(gradients, &[(2.0 * chunks.count() as f32).sqrt().recip()]));
        }
        let gradients = backend.draw_gradients(backend.softmax(logits), places.start as u32);
        let weights = Vec::from_iter(places.map(|place| if place % chunks.length < skipped { 0.0 } else { weight }));
        Ok(backend.scale(gradients, &weights))
    };
    monitor.start(Stage::Gradients, 2 * chunks.steps(network));
    let keeping = &backend.keeping_weights(network.matrix_bytes());
    let batch_tokens = batch_tokens(backend, network, chunks.length);
    backward(
        &ForwardPass { batch_tokens, ..ForwardPass::new(keeping, network, chunks, monitor) },
        backend.spare_bytes(),
        &loss,
        observer,
    )?;
    backend.release_weights();
    Ok(())
}

/// For each token of the text, the inputs of the head. They take far less room than logits would.
pub struct FinalStates {
    width: usize,
    values: Vec<f16>,
}

impl FinalStates {
    pub(super) fn measure(pass: &ForwardPass<'_, impl Backend>) -> Result<Self> {
        let width = pass.network.width;
        let mut values = vec![f16::ZERO; width * pass.chunks.tokens.len()];
        for (batch, halves) in pass.run()?.into_iter().zip(values.chunks_mut(width * pass.batch_tokens)) {
            let floats = pass.backend.to_vec(&batch)?;
            halves
                .par_chunks_mut(PIECE)
                .zip(floats.par_chunks(PIECE))
                .for_each(|(to, from)| to.convert_from_f32_slice(from));
        }
        Ok(Self { width, values })
    }

    /// Those after the tokens at these places.
    pub fn upload<B: Backend>(&self, backend: &B, places: &[usize]) -> B::Matrix {
        let mut floats = vec![0.0; self.width * places.len()];
        floats.par_chunks_mut(self.width).zip(places).for_each(|(floats, place)| {
            self.values[place * self.width..][..self.width].convert_to_f32_slice(floats);
        });
        backend.upload(MatRef::from_column_major_slice(&floats, self.width, places.len()))
    }
}
