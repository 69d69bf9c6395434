//! Attention, plain and latent.

use std::ops::Range;

use super::context::Context;
use crate::arch::{Activation, Attention, Heads, KeySource, LatentAttention, Norm, Scoring, SiteKind, Temperature};
use crate::error::Result;
use crate::forward::backend::Backend;
use crate::forward::cache_types::CacheCodec;
use crate::forward::cpu::rope_table;
use crate::forward::view::Shaped;
use crate::ops::InputPrecision;

pub fn attention<B: Backend>(
    backend: &B,
    part: &Attention,
    inputs: &B::Matrix,
    context: &mut Context<'_, B::Matrix>,
) -> Result<B::Matrix> {
    let (width, positions) = (part.heads.width, context.positions());
    let [key_codec, value_codec] = context.cache_types.codecs(part);
    let table = part.rope.as_ref().map(|rope| rope_table(rope, positions.range())).transpose()?;
    let rotated = |heads| match &table {
        Some(table) => backend.rope(table, width, heads),
        None => heads,
    };

    let mut queries = backend.linear(&part.query, inputs, 1.0)?;
    let mut gates = None;
    if part.is_gated {
        gates = Some(backend.select(&queries, 2 * width, width..2 * width));
        queries = backend.select(&queries, 2 * width, 0..width);
    }
    queries = rotated(backend.normed(part.query_norm.as_ref(), queries)?);
    queries = tempered(backend, &part.scoring, queries, positions.range());

    let source = match &part.source {
        KeySource::Layer(source) => *source,
        KeySource::Own(own) => {
            let project =
                |linear, norm: &Option<Norm>| backend.normed(norm.as_ref(), backend.linear(linear, inputs, 1.0)?);
            let keys = as_cached(backend, key_codec, rotated(project(&own.key, &own.key_norm)?))?;
            let values = as_cached(backend, value_codec, project(&own.value, &own.value_norm)?)?;
            context.cache.store(backend, context.layer, part.scoring.window, ([keys, values], context.chunk_length));
            context.layer
        }
    };
    let mixed = attend(backend, part.heads, &part.scoring, (queries, key_codec), source, context)?;
    let mixed = if gates.is_some() { backend.activate(Activation::Sigmoid, mixed, gates) } else { mixed };
    let Some(gate) = &part.head_gate else { return Ok(mixed) };
    let (gates, heads) =
        (backend.activate(Activation::Sigmoid, backend.linear(gate, inputs, 1.0)?, None), part.heads.query);
    let gated = |head: usize| {
        let output = backend.select(&mixed, heads * width, head * width..(head + 1) * width);
        backend.scale_by(output, &backend.select(&gates, heads, head..head + 1))
    };
    Ok(backend.concatenate(&(0..heads).map(gated).collect::<Result<Vec<_>>>()?))
}

pub fn latent_attention<B: Backend>(
    backend: &B,
    part: &LatentAttention,
    inputs: &B::Matrix,
    context: &mut Context<'_, B::Matrix>,
) -> Result<B::Matrix> {
    let heads = part.latent_heads();
    let (plain, rotated, rank) = (part.absorb_query.inputs(), part.rope.width, part.expand_value.inputs());
    let table = &rope_table(&part.rope, context.positions().range())?;
    let [codec, _] = context.cache_types.codecs(part);

    let queries = if let Some((down, norm)) = &part.query_latent {
        let low_rank = backend.norm(norm, &backend.linear(down, inputs, 1.0)?)?;
        context.show(SiteKind::LatentQuery, None, &low_rank)?;
        backend.linear(&part.query, &low_rank, 1.0)?
    } else {
        backend.linear(&part.query, inputs, 1.0)?
    };
    let queries = tempered(backend, &part.scoring, queries, context.positions().range());
    let rotated_queries =
        backend.rope(table, rotated, backend.select(&queries, plain + rotated, plain..plain + rotated));

    let keys = backend.linear(&part.key, inputs, 1.0)?;
    let rotated_key = backend.rope(table, rotated, backend.select(&keys, heads.width, rank..heads.width));
    let latent = backend.norm(&part.latent_norm, &backend.select(&keys, heads.width, 0..rank))?;
    let keys = as_cached(backend, codec, backend.concatenate(&[latent, rotated_key]))?;
    let values = backend.select(&keys, heads.width, 0..rank);
    context.cache.store(backend, context.layer, part.scoring.window, ([keys, values], context.chunk_length));

    // A head at a time: in the latent space, all their queries together would be ten times as wide as the model.
    let (mut outputs, one_head) = (Vec::new(), Heads { query: 1, ..heads });
    for head in 0..heads.query {
        let of_head =
            |all, each: usize, taken| backend.select(all, heads.query * each, head * each..head * each + taken);
        let query = of_head(&queries, plain + rotated, plain);
        context.show(SiteKind::HeadQuery, Some(head), &query)?;
        let absorbed = backend.linear(&part.absorb_query.matrix(head), &query, 1.0)?;
        let query = backend.concatenate(&[absorbed, of_head(&rotated_queries, rotated, rotated)]);
        let mixed = attend(backend, one_head, &part.scoring, (query, codec), context.layer, context)?;
        context.show(SiteKind::HeadLatent, Some(head), &mixed)?;
        outputs.push(backend.linear(&part.expand_value.matrix(head), &mixed, 1.0)?);
    }
    Ok(backend.concatenate(&outputs))
}

fn tempered<B: Backend>(backend: &B, scoring: &Scoring, queries: B::Matrix, positions: Range<usize>) -> B::Matrix {
    let Some(Temperature { growth, period }) = scoring.temperature else { return queries };
    let factor = |position: usize| 1.0 + growth * libm::log1pf((position / period) as f32);
    backend.scale(queries, &Vec::from_iter(positions.map(factor)))
}

fn as_cached<B: Backend>(backend: &B, codec: Option<CacheCodec>, heads: B::Matrix) -> Result<B::Matrix> {
    if let Some(codec) = codec { backend.fake_quantize(codec, heads) } else { Ok(heads) }
}

/// Over the keys and values that the layer `source` has stored, the keys with `key_codec`.
fn attend<B: Backend>(
    backend: &B,
    heads: Heads,
    scoring: &Scoring,
    (mut queries, key_codec): (B::Matrix, Option<CacheCodec>),
    source: usize,
    context: &Context<'_, B::Matrix>,
) -> Result<B::Matrix> {
    if backend.input_precision() == InputPrecision::Int8 {
        queries = as_cached(backend, key_codec.and_then(CacheCodec::for_queries), queries)?;
    }
    let ([keys, values], mask) = context.cache.stored(source, queries.columns(), context.chunk_length);
    backend.attend(heads, scoring, [&queries, keys, values], mask)
}
