//! The parts that work on each token by itself.

use super::context::Context;
use crate::arch::{Activation, Experts, LayerEmbedding, Mlp};
use crate::error::Result;
use crate::forward::backend::Backend;
use crate::forward::view::Shaped;

/// The inputs of its down matrix.
pub fn mlp<B: Backend>(backend: &B, mlp: &Mlp, inputs: &B::Matrix) -> Result<B::Matrix> {
    let up = backend.linear(&mlp.up, inputs, 1.0)?;
    let gate = mlp.gate.as_ref().map(|gate| backend.linear(gate, inputs, 1.0)).transpose()?;
    Ok(backend.activate(mlp.activation, up, gate))
}

pub fn shared_expert<B: Backend>(backend: &B, experts: &Experts, inputs: &B::Matrix) -> Result<B::Matrix> {
    let hidden = mlp(backend, experts.shared.as_ref().expect("experts with an output have a shared one"), inputs)?;
    let Some(gate) = &experts.shared_gate else { return Ok(hidden) };
    let gates = backend.activate(Activation::Sigmoid, backend.linear(gate, inputs, 1.0)?, None);
    backend.scale_by(hidden, &gates)
}

pub fn layer_embedding<B: Backend>(
    backend: &B,
    part: &LayerEmbedding,
    stream: &B::Matrix,
    context: &Context<'_, B::Matrix>,
) -> Result<B::Matrix> {
    let main = backend.embed(&part.main_embedding, context.tokens, context.positions())?;
    let projected = backend.linear(&part.projection, &main, (main.rows() as f32).sqrt().recip())?;
    let mut inputs = backend.embed(&part.embedding, context.tokens, context.positions())?;
    backend.add(&backend.norm(&part.projection_norm, &projected)?, 1.0, &mut inputs);
    let inputs = backend.scale(inputs, &[std::f32::consts::FRAC_1_SQRT_2]);
    Ok(backend.activate(Activation::Gelu, inputs, Some(backend.linear(&part.gate, stream, 1.0)?)))
}
