//! The parts that keep a state of a fixed size in place of attending.

use super::context::Context;
use crate::arch::{Activation, DeltaNet, Rates, ShortConvolution, StateSpace};
use crate::error::Result;
use crate::forward::backend::Backend;
use crate::forward::view::Shaped;

pub fn delta_net<B: Backend>(
    backend: &B,
    net: &DeltaNet,
    inputs: &B::Matrix,
    context: &mut Context<'_, B::Matrix>,
) -> Result<B::Matrix> {
    let (layer, length) = (context.layer, context.chunk_length);
    let project = |linear| backend.linear(linear, inputs, 1.0);
    let convolved = context.cache.convolve(backend, layer, &net.convolution, project(&net.projection)?, length)?;
    let convolved = backend.activate(Activation::Silu, convolved, None);
    let [betas, alphas] = match &net.rates {
        Rates::Apart { beta, alpha } => [project(beta)?, project(alpha)?],
        Rates::ByKeyHead(both) => {
            let (both, each) = (project(both)?, net.heads.value / net.heads.key);
            [0..each, each..2 * each].map(|part| backend.select(&both, 2 * each, part))
        }
    };
    let heads = backend.delta_rule(net, [&convolved, &betas, &alphas], length, context.cache.states(layer))?;
    Ok(backend.activate(Activation::Silu, backend.norm(&net.norm, &heads)?, Some(project(&net.gate)?)))
}

pub fn state_space<B: Backend>(
    backend: &B,
    part: &StateSpace,
    inputs: &B::Matrix,
    context: &mut Context<'_, B::Matrix>,
) -> Result<B::Matrix> {
    let (layer, length) = (context.layer, context.chunk_length);
    let project = |linear| backend.linear(linear, inputs, 1.0);
    let mut convolved =
        context.cache.convolve(backend, layer, &part.convolution, project(&part.projection)?, length)?;
    let biases = part.convolution_bias.to_vec()?.repeat(inputs.columns());
    let biases = faer::MatRef::from_column_major_slice(&biases, convolved.rows(), inputs.columns());
    backend.add(&backend.upload(biases), 1.0, &mut convolved);
    let convolved = backend.activate(Activation::Silu, convolved, None);

    let heads = backend.scan(part, [&convolved, &project(&part.step)?], length, context.cache.states(layer))?;
    let gated = backend.activate(Activation::Silu, heads, Some(project(&part.gate)?));
    let (all, each) = (gated.rows(), gated.rows() / part.norms.len());
    let of_group = |(group, norm)| backend.norm(norm, &backend.select(&gated, all, group * each..(group + 1) * each));
    Ok(backend.concatenate(&part.norms.iter().enumerate().map(of_group).collect::<Result<Vec<_>>>()?))
}

pub fn short_convolution<B: Backend>(
    backend: &B,
    part: &ShortConvolution,
    inputs: &B::Matrix,
    context: &mut Context<'_, B::Matrix>,
) -> Result<B::Matrix> {
    let [b, c, x] = part.projection.each_ref().map(|linear| backend.linear(linear, inputs, 1.0));
    let gated = backend.activate(Activation::Identity, x?, Some(b?));
    let convolved = context.cache.convolve(backend, context.layer, &part.convolution, gated, context.chunk_length)?;
    Ok(backend.activate(Activation::Identity, convolved, Some(c?)))
}
