//! Attention in f32, and its adjoint. For chunks of the usual length both are batches of products, with the scores in memory.

use std::ops::Range;

use super::products::{Batch, Operand, Triangle};
use super::{GpuBackend, GpuMatrix};
use crate::arch::{Heads, Scoring};
use crate::error::Result;
use crate::forward::backend::{Backend, Mask};
use crate::forward::gpu::matrix::Steps;
use crate::forward::view::strips;
use crate::gpu::workspace::kernels;
use crate::model::Tensor;

/// In memory at once. As floats, they are the binding that every adapter has.
const MOST_SCORES: usize = 32 << 20;
/// A shorter chunk would leave most of a product's tile empty.
const LEAST_LENGTH: usize = 64;

/// For some chunks, one query head of each key head. Those that share a key head take turns, since they add to the same gradients.
struct Turn<'a> {
    gpu: &'a GpuBackend,
    heads: Heads,
    scoring: &'a Scoring,
    length: usize,
    chunks: Range<usize>,
    /// Among the query heads that share a key head.
    index: usize,
}

impl GpuBackend {
    pub fn suits_products(heads: Heads, chunk_length: usize) -> bool {
        chunk_length >= LEAST_LENGTH && heads.key_value * chunk_length * chunk_length <= MOST_SCORES
    }

    pub(super) fn attend_in_one_pass(
        &self,
        heads: Heads,
        scoring: &Scoring,
        [queries, keys, values]: [&GpuMatrix; 3],
        mask: Mask,
    ) -> Result<GpuMatrix> {
        let (value_width, tokens) = (values.rows / heads.key_value, queries.columns);
        let sinks = scoring.sinks.as_ref().map(Tensor::to_vec).transpose()?;
        let outputs = self.matrix(heads.query * value_width, tokens);
        let chunk_length = match mask {
            Mask::Chunk(length) => length,
            Mask::Slots(_) => 1,
            Mask::After(_) => tokens,
        };
        let in_chunks = kernels::Attend {
            heads: heads.query,
            key_heads: heads.key_value,
            chunks: tokens / chunk_length,
            chunk_length,
            window: scoring.window.unwrap_or(chunk_length).min(chunk_length),
            ahead: scoring.ahead.min(chunk_length),
            earlier_keys: 0,
            chunk_step: chunk_length,
            key_step: 1,
            scale: scoring.scale,
            queries: &queries.buffer,
            keys: &keys.buffer,
            values: &values.buffer,
            sinks: sinks.as_deref(),
            outputs: &outputs.buffer,
            width: heads.width,
            value_width,
        };
        self.workspace.run(match mask {
            Mask::Chunk(_) => in_chunks,
            Mask::After(past) => {
                kernels::Attend { window: scoring.window.unwrap_or(past + tokens), earlier_keys: past, ..in_chunks }
            }
            Mask::Slots(slots) => {
                kernels::Attend { window: slots, earlier_keys: slots - 1, key_step: tokens, ..in_chunks }
            }
        });
        Ok(outputs)
    }

    pub(super) fn attend_by_products(
        &self,
        heads: Heads,
        scoring: &Scoring,
        [queries, keys, values]: [&GpuMatrix; 3],
        length: usize,
    ) -> Result<GpuMatrix> {
        let outputs = self.zeros(values.rows / heads.key_value * heads.query, queries.columns);
        for turn in self.turns(heads, scoring, length, queries.columns) {
            let weights = turn.scores([keys, queries], scoring.scale);
            turn.soften(&weights, None)?;
            turn.add_to_queries(values, &weights, 1.0, &outputs);
        }
        Ok(outputs)
    }

    pub(super) fn attention_gradients(
        &self,
        heads: Heads,
        scoring: &Scoring,
        inputs @ [queries, keys, values]: [&GpuMatrix; 3],
        length: usize,
        gradient: &GpuMatrix,
    ) -> Result<[GpuMatrix; 3]> {
        let [of_queries, of_keys, of_values] = inputs.map(|input| self.zeros(input.rows, input.columns));
        for turn in self.turns(heads, scoring, length, queries.columns) {
            let (weights, of_scores) =
                (turn.scores([keys, queries], scoring.scale), turn.scores([values, gradient], 1.0));
            turn.soften(&weights, Some(&of_scores))?;
            turn.add_to_keys(gradient, &weights, 1.0, &of_values);
            turn.add_to_queries(keys, &of_scores, scoring.scale, &of_queries);
            turn.add_to_keys(queries, &of_scores, scoring.scale, &of_keys);
        }
        Ok([of_queries, of_keys, of_values])
    }

    fn turns<'a>(
        &'a self,
        heads: Heads,
        scoring: &'a Scoring,
        length: usize,
        tokens: usize,
    ) -> impl Iterator<Item = Turn<'a>> {
        let at_once = (MOST_SCORES / (heads.key_value * length * length)).max(1);
        strips(tokens / length, at_once).flat_map(move |chunks| {
            let turn = move |index| Turn { gpu: self, heads, scoring, length, chunks: chunks.clone(), index };
            (0..heads.query / heads.key_value).map(turn)
        })
    }
}

impl Turn<'_> {
    /// For each head and chunk, a square with a row for each key and a column for each query.
    fn scores(&self, [by_key, by_query]: [&GpuMatrix; 2], scale: f32) -> GpuMatrix {
        let scores = self.gpu.matrix(self.length, self.length * self.heads.key_value * self.chunks.len());
        let factors = [self.key_heads(by_key).transposed(), self.query_heads(by_query)];
        let batch = self.batch([self.length, self.length, by_key.rows / self.heads.key_value], Triangle::UpperSums);
        self.gpu.run_products(factors, scale, self.squares(&scores), Batch { replaces: true, ..batch });
        scores
    }

    fn soften(&self, scores: &GpuMatrix, gradients: Option<&GpuMatrix>) -> Result<()> {
        let own = |all: Vec<f32>| {
            Vec::from_iter(all.into_iter().skip(self.index).step_by(self.heads.query / self.heads.key_value))
        };
        let sinks = self.scoring.sinks.as_ref().map(Tensor::to_vec).transpose()?.map(own);
        self.gpu.workspace.run(kernels::Softmax {
            rows: self.length,
            columns: scores.columns,
            window: self.scoring.window.unwrap_or(self.length).min(self.length),
            ahead: self.scoring.ahead.min(self.length),
            heads: self.heads.key_value,
            sinks: sinks.as_deref(),
            values: &scores.buffer,
            gradients: gradients.map(|gradients| &gradients.buffer),
            is_attention: true,
        });
        Ok(())
    }

    /// Adds to each query a weighted sum over its keys.
    fn add_to_queries(&self, by_key: &GpuMatrix, weights: &GpuMatrix, scale: f32, sums: &GpuMatrix) {
        let batch = self.batch([by_key.rows / self.heads.key_value, self.length, self.length], Triangle::UpperRight);
        self.gpu.run_products([self.key_heads(by_key), self.squares(weights)], scale, self.query_heads(sums), batch);
    }

    /// Adds to each key a weighted sum over its queries.
    fn add_to_keys(&self, by_query: &GpuMatrix, weights: &GpuMatrix, scale: f32, sums: &GpuMatrix) {
        let batch = self.batch([by_query.rows / self.heads.query, self.length, self.length], Triangle::LowerRight);
        let factors = [self.query_heads(by_query), self.squares(weights).transposed()];
        self.gpu.run_products(factors, scale, self.key_heads(sums), batch);
    }

    /// Causal attention needs only the `triangle`.
    fn batch(&self, sizes: [usize; 3], triangle: Triangle) -> Batch {
        let triangle = (self.scoring.ahead == 0).then_some(triangle);
        Batch { heads: self.heads.key_value, chunks: self.chunks.len(), triangle, ..Batch::one(sizes) }
    }

    fn key_heads<'m>(&self, matrix: &'m GpuMatrix) -> Operand<'m> {
        let chunk_step = self.length * matrix.rows;
        let steps = Steps { start: self.chunks.start * chunk_step, down: 1, across: matrix.rows };
        Operand { buffer: &matrix.buffer, steps, head_step: matrix.rows / self.heads.key_value, chunk_step }
    }

    fn query_heads<'m>(&self, matrix: &'m GpuMatrix) -> Operand<'m> {
        let mut heads = self.key_heads(matrix);
        heads.steps.start += self.index * (matrix.rows / self.heads.query);
        heads
    }

    fn squares<'m>(&self, scores: &'m GpuMatrix) -> Operand<'m> {
        let (steps, head_step) = (Steps { start: 0, down: 1, across: self.length }, self.length * self.length);
        Operand { buffer: &scores.buffer, steps, head_step, chunk_step: self.heads.key_value * head_step }
    }
}
