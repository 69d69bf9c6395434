//! The forward pass: every chunk goes through one layer before any goes through the next.

use anyhow::{Context, ensure};
use faer::linalg::matmul::matmul;
use faer::reborrow::{IntoConst, Reborrow, ReborrowMut};
use faer::{Accum, ColRef, Mat, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::Chunks;
use super::layers::{self, Normaliser};
use super::matrix::{Buffer, padded, par_columns};
use crate::model::architecture::Positions;
use crate::model::reader::Reader;
use crate::model::transformer::{ROPE_FACTORS, Transformer};
use crate::model::{Model, Tensor, Value};

/// Chunks that go through a matrix together, so that decoding it takes a small share of the time.
const BATCH_CHUNKS: usize = 4;
/// How much of a matrix is held as floats at once, and how much of that a thread decodes at a time.
const SLAB_WEIGHTS: usize = 1 << 24;
const PIECE_WEIGHTS: usize = 1 << 18;

/// Above the widest published model. The moments of such inputs take 17 GB.
const MAX_WIDTH: usize = 1 << 16;

/// Told of each further number of tokens that have passed a layer. An error stops the run.
pub type Progress<'a> = &'a (dyn Fn(u64) -> anyhow::Result<()> + Sync);

/// Sees what the matrices of a layer are multiplied by.
pub(super) trait Observer<'a> {
    /// A batch of the inputs that these matrices share.
    fn inputs(&mut self, _matrices: &[&'a Tensor], _values: MatRef<'_, f32>) {}

    fn end_of_layer(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

impl Observer<'_> for () {}

pub struct Network<'a> {
    model: &'a Model,
    pub shape: Transformer,
    epsilon: f32,
    /// Radians a token, for each pair of a head's values.
    frequencies: Vec<f32>,
}

/// Memory that is reused from batch to batch.
#[derive(Default)]
struct Buffers {
    normalised: Buffer,
    projected: Buffer,
    /// The inputs of the matrix that writes to the state.
    inner: Buffer,
    slab: Vec<f32>,
}

impl<'a> Network<'a> {
    /// Refuses a model that would not be run exactly as llama.cpp runs it.
    pub fn new(model: &'a Model) -> anyhow::Result<Self> {
        let shape = Transformer::of(model)?;
        let (architecture, metadata) = (shape.architecture, model.metadata());
        let widest = shape.width.max(shape.feed_forward).max(shape.heads * shape.head_width);
        ensure!(widest <= MAX_WIDTH, "its layers are {widest} wide, and the limit is {MAX_WIDTH}");
        let setting = |name: &str| metadata.get(&architecture.key(name));
        let number = |name: &str| setting(name).and_then(Value::as_f32).filter(|&number| number > 0.0);
        let epsilon = metadata.get(&architecture.epsilon_key()).and_then(Value::as_f32);
        let epsilon = epsilon.with_context(|| format!("it has no {}", architecture.epsilon_key()))?;

        let scaling = metadata.text(&architecture.key("rope.scaling.type")).unwrap_or("linear");
        ensure!(["none", "linear"].contains(&scaling), "its rope scaling is {scaling:?}");
        for name in ["rope.dimension_count", "attention.value_length"] {
            let is_head_width = |value: &Value| value.as_u64() == Some(shape.head_width as u64);
            ensure!(setting(name).is_none_or(is_head_width), "its {name} is not the width of a head");
        }
        for name in ["attention.scale", "attention.clamp_kqv", "rope.scaling.attn_factor", "pooling_type"] {
            ensure!(setting(name).is_none(), "it sets {name}");
        }
        ensure!(setting("attention.causal") != Some(&Value::Bool(false)), "its attention is not causal");

        let stretch = number("rope.scaling.factor").or(number("rope.scale_linear")).filter(|_| scaling == "linear");
        let factors = model.tensor(ROPE_FACTORS).map(|tensor| model.weights(tensor)).transpose()?.unwrap_or_default();
        let frequency = |pair: usize| {
            let unscaled = number("rope.freq_base").unwrap_or(1e4).powf(-2.0 * pair as f32 / shape.head_width as f32);
            unscaled / factors.get(pair).unwrap_or(&1.0) / stretch.unwrap_or(1.0)
        };
        Ok(Self { model, shape, epsilon, frequencies: (0..shape.head_width / 2).map(frequency).collect() })
    }

    /// What [`Progress`] adds up to in one run.
    pub fn steps(&self, chunks: &Chunks) -> u64 {
        (chunks.tokens.len() * self.shape.layers) as u64
    }

    /// The output matrix, or the embedding that is tied to it.
    pub(super) fn output(&self) -> &'a Tensor {
        self.model.tensor("output.weight").unwrap_or(self.weight("token_embd"))
    }

    /// Returns the inputs of the output matrix.
    pub(super) fn run(
        &self,
        chunks: &Chunks,
        observer: &mut dyn Observer<'a>,
        progress: Progress<'_>,
    ) -> anyhow::Result<Mat<f32>> {
        let mut state = self.embed(chunks)?;
        let mut buffers = Buffers::default();
        for layer in 0..self.shape.layers {
            for first in (0..chunks.tokens.len()).step_by(BATCH_CHUNKS * chunks.length) {
                let mut batch =
                    state.subcols_mut(first, (BATCH_CHUNKS * chunks.length).min(chunks.tokens.len() - first));
                self.attention(layer, batch.rb_mut(), chunks.length, &mut buffers, observer)?;
                self.feed_forward(layer, batch.rb_mut(), &mut buffers, observer)?;
                progress(batch.ncols() as u64)?;
            }
            observer.end_of_layer()?;
        }
        let norm = self.normaliser("output_norm")?;
        par_columns(state.as_mut()).for_each(|token| norm.apply(token));
        Ok(state)
    }

    fn embed(&self, chunks: &Chunks) -> anyhow::Result<Mat<f32>> {
        let width = self.shape.width;
        let row = |index: usize| (index * width) as u64..((index + 1) * width) as u64;
        let (embedding, positions) = (self.weight("token_embd"), self.model.tensor("position_embd.weight"));
        let (mut reader, mut state) = (Reader::default(), padded(width, chunks.tokens.len()));
        for (index, &token) in chunks.tokens.iter().enumerate() {
            let values = state.col_as_slice_mut(index);
            values.copy_from_slice(reader.decode_finite(self.model, embedding, &row(token as usize))?);
            if let Some(positions) = positions {
                add(values, reader.decode_finite(self.model, positions, &row(index % chunks.length))?);
            }
        }
        Ok(state)
    }

    fn attention(
        &self,
        layer: usize,
        state: MatMut<'_, f32>,
        chunk_length: usize,
        buffers: &mut Buffers,
        observer: &mut dyn Observer<'a>,
    ) -> anyhow::Result<()> {
        let Transformer { heads, key_heads, head_width, architecture, .. } = self.shape;
        let Buffers { normalised, projected, inner, slab } = buffers;
        let (queries, keys) = (heads * head_width, key_heads * head_width);
        let normalised = self.normalise(&format!("blk.{layer}.attn_norm"), state.rb(), normalised)?;

        let matrices = self.matrices(layer, &["attn_qkv", "attn_q", "attn_k", "attn_v"]);
        observer.inputs(&matrices, normalised);
        let mut projected = self.project(&matrices, normalised, projected, slab)?;

        if architecture.positions != Positions::Learned {
            let head_norm = |part| {
                let stem = format!("blk.{layer}.{part}");
                self.model.tensor(&format!("{stem}.weight")).map(|_| self.normaliser(&stem)).transpose()
            };
            let (query_norm, key_norm) = (head_norm("attn_q_norm")?, head_norm("attn_k_norm")?);
            par_columns(projected.rb_mut()).enumerate().for_each(|(token, values)| {
                query_norm.iter().for_each(|norm| norm.apply(&mut values[..queries]));
                key_norm.iter().for_each(|norm| norm.apply(&mut values[queries..][..keys]));
                let position = (token % chunk_length) as f32;
                let turns: Vec<_> = self.frequencies.iter().map(|frequency| (position * frequency).sin_cos()).collect();
                layers::rotate(&mut values[..queries + keys], architecture.positions, &turns);
            });
        }
        let mut mixed = inner.shaped(queries, state.ncols());
        (projected.rb().par_col_chunks(chunk_length).zip(mixed.rb_mut().par_col_chunks_mut(chunk_length)))
            .for_each(|(projected, mixed)| layers::attend(&self.shape, projected, mixed));

        let output = self.weight(&format!("blk.{layer}.attn_output"));
        observer.inputs(&[output], mixed.rb());
        self.add_product(output, mixed.rb(), state, slab)
    }

    fn feed_forward(
        &self,
        layer: usize,
        state: MatMut<'_, f32>,
        buffers: &mut Buffers,
        observer: &mut dyn Observer<'a>,
    ) -> anyhow::Result<()> {
        let Transformer { feed_forward, architecture, .. } = self.shape;
        let Buffers { normalised, projected, inner, slab } = buffers;
        let normalised = self.normalise(&format!("blk.{layer}.ffn_norm"), state.rb(), normalised)?;

        let matrices = self.matrices(layer, &["ffn_up", "ffn_gate"]);
        observer.inputs(&matrices, normalised);
        let mut projected = self.project(&matrices, normalised, projected, slab)?;
        let mut hidden = inner.shaped(feed_forward, state.ncols());
        let by_token = par_columns(hidden.rb_mut()).zip(par_columns(projected.rb_mut()));
        by_token.for_each(|(hidden, projected)| layers::activate(architecture.activation, projected, hidden));

        let down = self.weight(&format!("blk.{layer}.ffn_down"));
        observer.inputs(&[down], hidden.rb());
        self.add_product(down, hidden.rb(), state, slab)
    }

    /// Each token's product with each of `matrices` in turn.
    pub(super) fn project<'b>(
        &self,
        matrices: &[&Tensor],
        inputs: MatRef<'_, f32>,
        out: &'b mut Buffer,
        slab: &mut Vec<f32>,
    ) -> anyhow::Result<MatMut<'b, f32>> {
        let mut out = out.shaped(matrices.iter().map(|tensor| tensor.shape[1] as usize).sum(), inputs.ncols());
        par_columns(out.rb_mut()).for_each(|token| token.fill(0.0));
        let mut rest = out.rb_mut();
        for tensor in matrices {
            let (part, later) = rest.split_at_row_mut(tensor.shape[1] as usize);
            self.add_product(tensor, inputs, part, slab)?;
            rest = later;
        }
        Ok(out)
    }

    /// Adds the product with a matrix to `out`, and its bias if it has one.
    fn add_product(
        &self,
        tensor: &Tensor,
        inputs: MatRef<'_, f32>,
        mut out: MatMut<'_, f32>,
        slab: &mut Vec<f32>,
    ) -> anyhow::Result<()> {
        let (columns, rows) = (tensor.row_length() as usize, out.nrows());
        let slab_rows = (SLAB_WEIGHTS / columns).max(1);
        for first in (0..rows).step_by(slab_rows) {
            let count = slab_rows.min(rows - first);
            slab.resize(slab.len().max(count * columns), 0.0);
            let slab = &mut slab[..count * columns];
            slab.par_chunks_mut(PIECE_WEIGHTS).enumerate().try_for_each_init(
                Reader::default,
                |reader, (index, piece)| {
                    let start = (first * columns + index * PIECE_WEIGHTS) as u64;
                    let weights = reader.decode_finite(self.model, tensor, &(start..start + piece.len() as u64));
                    weights.map(|weights| piece.copy_from_slice(weights))
                },
            )?;
            let (part, weights) =
                (out.as_mut().subrows_mut(first, count), MatRef::from_row_major_slice(slab, count, columns));
            matmul(part, Accum::Add, weights, inputs, 1.0, Par::rayon(0));
        }
        let bias = self.vector(&tensor.name().replace(".weight", ".bias"))?;
        for mut token in out.col_iter_mut().filter(|_| !bias.is_empty()) {
            token += ColRef::from_slice(&bias);
        }
        Ok(())
    }

    fn normalise<'b>(
        &self,
        stem: &str,
        state: MatRef<'_, f32>,
        out: &'b mut Buffer,
    ) -> anyhow::Result<MatRef<'b, f32>> {
        let (norm, mut out) = (self.normaliser(stem)?, out.shaped(state.nrows(), state.ncols()));
        out.copy_from(state);
        par_columns(out.rb_mut()).for_each(|token| norm.apply(token));
        Ok(out.into_const())
    }

    fn normaliser(&self, stem: &str) -> anyhow::Result<Normaliser> {
        let (gains, biases) = (self.vector(&format!("{stem}.weight"))?, self.vector(&format!("{stem}.bias"))?);
        Ok(Normaliser { kind: self.shape.architecture.norm, epsilon: self.epsilon, gains, biases })
    }

    /// Empty if the model has no such tensor.
    fn vector(&self, name: &str) -> anyhow::Result<Vec<f32>> {
        self.model.tensor(name).map_or(Ok(Vec::new()), |tensor| self.model.weights(tensor))
    }

    /// Those of `parts` that the layer has.
    fn matrices(&self, layer: usize, parts: &[&str]) -> Vec<&'a Tensor> {
        parts.iter().filter_map(|part| self.model.tensor(&format!("blk.{layer}.{part}.weight"))).collect()
    }

    fn weight(&self, stem: &str) -> &'a Tensor {
        self.model.tensor(&format!("{stem}.weight")).expect("the architecture's tensors were checked")
    }
}

fn add(values: &mut [f32], others: &[f32]) {
    values.iter_mut().zip(others).for_each(|(value, other)| *value += other);
}
