//! Recording the pieces that every part of a network is made of: products, norms, and adding to the residual stream.

use super::resident::{Placed, Resident};
use crate::arch::{Activation, Linear, Norm, NormKind};
use crate::error::Result;
use crate::forward::gpu::activation_kernel;
use crate::gpu::Part;
use crate::gpu::workspace::{Buffer, OpInputs, Recorder, kernels};
use crate::ops::layout::Strides;
use crate::ops::shape::{Experts, Matmul, Matvec};
use crate::ops::{Layout, Op, OpShape, Problem};

/// A product no larger than this leaves much of a GPU idle, so it gets a buffer of its own, and runs beside the one before.
const OVERLAPPING_BYTES: usize = 2 << 20;

/// What a step's time is reported by.
pub const ATTENTION_MATRICES: &str = "attention's matrices";
pub const ATTENTION: &str = "attention";
pub const FEED_FORWARD: &str = "feed-forward";
pub const NORMS: &str = "norms and embedding";
pub const OUTPUT: &str = "output";

/// What a step takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Batch {
    pub sequences: usize,
    /// The new tokens of each. With several sequences it is 1.
    pub length: usize,
    /// No sequence is longer, with those.
    pub keys: usize,
}

pub struct Planner<'a> {
    pub model: &'a Resident<'a>,
    pub recorder: Recorder<'a>,
    pub batch: Batch,
}

/// Vectors of floats, end to end.
pub struct Lines {
    pub buffer: Buffer,
    pub width: usize,
    pub count: usize,
}

/// For each line of a stack's products, its matrix. Each input has `used` lines.
#[derive(Clone, Copy)]
pub struct Chosen<'a> {
    pub experts: &'a Buffer,
    pub used: usize,
}

/// A residual stream. The latest update is held back, to be added by the dispatch of the next norm.
pub struct Stream {
    values: Lines,
    pending: Option<Update>,
}

/// What makes `(stream + scale * sum(weights * lines)) * stream_scale`. A token may have several lines.
pub struct Update {
    pub lines: Lines,
    pub weights: Option<Buffer>,
    pub scale: f32,
    pub stream_scale: f32,
}

impl Batch {
    pub fn tokens(self) -> usize {
        self.sequences * self.length
    }
}

impl Update {
    pub fn of(lines: Lines, scale: f32) -> Self {
        Self { lines, weights: None, scale, stream_scale: 1.0 }
    }
}

impl Stream {
    pub fn of(values: Lines) -> Self {
        Self { values, pending: None }
    }

    /// After its latest update, which it must have.
    pub fn scale(&mut self, factor: f32) {
        self.pending.as_mut().expect("a block adds to the stream").stream_scale *= factor;
    }
}

impl Planner<'_> {
    pub fn lines(&self, width: usize, count: usize) -> Lines {
        Lines { buffer: self.recorder.buffer(4 * width * count), width, count }
    }

    pub fn placed_part(&self, shape: impl Into<OpShape>, linear: &Linear, placed: &Placed) -> Part {
        let problem = Problem::new(shape, placed.format, linear.outputs(), linear.inputs());
        let part = self.model.part(Problem { layout: Layout::at(placed.offset), ..problem });
        Part { strides: Strides { matrix: placed.matrix_stride, ..part.strides }, ..part }
    }

    pub fn product(&mut self, linear: &Linear, inputs: &Lines, chosen: Option<Chosen<'_>>) -> Result<Lines> {
        let [outputs] = self.products([linear], self.model.place([linear])?, inputs, chosen)?;
        Ok(outputs)
    }

    /// Of matrices that take the same inputs, with their own scales and biases.
    pub fn products<const N: usize>(
        &mut self,
        linears: [&Linear; N],
        placed: [Placed; N],
        inputs: &Lines,
        chosen: Option<Chosen<'_>>,
    ) -> Result<[Lines; N]> {
        let (tokens, count) = (inputs.count, inputs.count * chosen.map_or(1, |chosen| chosen.used));
        let outputs: [Lines; N] = std::array::from_fn(|index| {
            let (width, bytes) = (linears[index].outputs(), 4 * linears[index].outputs() * count);
            if index > 0 && bytes <= OVERLAPPING_BYTES {
                Lines { buffer: self.recorder.fresh_buffer(bytes), width, count }
            } else {
                self.lines(width, count)
            }
        });
        let calls: [_; N] = std::array::from_fn(|index| {
            let shape: OpShape = match chosen {
                Some(Chosen { used, .. }) => Experts { tokens, experts: linears[index].matrices, used }.into(),
                None if tokens <= Op::Matvec.operation().most_tokens() => Matvec { tokens }.into(),
                None => Matmul { tokens }.into(),
            };
            let part = self.placed_part(shape, linears[index], &placed[index]);
            self.model.workspace.call(part, (&*placed[index].buffer).into(), &outputs[index].buffer)
        });
        let experts = chosen.map(|chosen| chosen.experts);
        self.recorder.run_ops(
            &calls,
            OpInputs { floats: (&inputs.buffer).into(), indices: experts.into(), ..OpInputs::default() },
        );

        for (linear, outputs) in linears.iter().zip(&outputs).filter(|(linear, _)| !is_plain(linear)) {
            self.recorder.run(kernels::Bias {
                rows: outputs.width,
                lines: count,
                first_row: linear.rows.start,
                matrix_rows: linear.weight.rows() as usize / linear.matrices,
                experts,
                scales: self.model.optional(linear.scale.as_ref())?.as_deref(),
                biases: self.model.optional(linear.bias.as_ref())?.as_deref(),
                values: &outputs.buffer,
            });
        }
        drop(calls);
        Ok(outputs)
    }

    pub fn activate(&mut self, activation: Activation, values: Lines, gates: Option<&Lines>) -> Lines {
        let gates = gates.map(|gates| &gates.buffer);
        self.recorder.run(activation_kernel(activation, values.width * values.count, &values.buffer, gates));
        values
    }

    pub fn add(&mut self, stream: &mut Stream, update: Update) {
        self.settle(stream);
        stream.pending = Some(update);
    }

    pub fn normed(&mut self, stream: &mut Stream, norm: &Norm) -> Result<Lines> {
        let (normed, gains) = (self.lines(stream.values.width, stream.values.count), self.model.vector(&norm.gain)?);
        if norm.kind == NormKind::Rms && norm.bias.is_none() && norm.gain.weights() == normed.width as u64 {
            self.update(stream, Some((&gains, norm.epsilon, &normed.buffer)));
            return Ok(normed);
        }
        self.settle(stream);
        let width = norm.gain.weights() as usize;
        self.recorder.run(kernels::Norm {
            width,
            runs: normed.count * normed.width / width,
            epsilon: norm.epsilon,
            inputs: &stream.values.buffer,
            gains: &gains,
            biases: self.model.optional(norm.bias.as_ref())?.as_deref(),
            outputs: &normed.buffer,
            subtracts_mean: norm.kind == NormKind::Layer,
            is_adjoint: false,
        });
        Ok(normed)
    }

    /// The stream's values, after the norm if there is one.
    pub fn finished(&mut self, mut stream: Stream, norm: Option<&Norm>) -> Result<Lines> {
        if let Some(norm) = norm {
            return self.normed(&mut stream, norm);
        }
        self.settle(&mut stream);
        Ok(stream.values)
    }

    fn settle(&mut self, stream: &mut Stream) {
        if stream.pending.is_some() {
            self.update(stream, None);
        }
    }

    /// `norm` is an RMS norm's gains and epsilon, and where its results go.
    fn update(&mut self, stream: &mut Stream, norm: Option<(&Buffer, f32, &Buffer)>) {
        let (Lines { buffer, width, count: tokens }, pending) = (&stream.values, stream.pending.take());
        let update = pending.as_ref();
        self.recorder.label(NORMS);
        self.recorder.run(kernels::Residual {
            quads: width / 4,
            tokens: *tokens,
            scale: update.map_or(0.0, |update| update.scale),
            stream_scale: update.map_or(1.0, |update| update.stream_scale),
            epsilon: norm.map_or(0.0, |(_, epsilon, _)| epsilon),
            updates: update.map(|update| &update.lines.buffer),
            weights: update.and_then(|update| update.weights.as_ref()),
            gains: norm.map(|(gains, ..)| gains),
            stream: buffer,
            normed: norm.map(|(.., normed)| normed),
            count: update.map_or(0, |update| update.lines.count / tokens),
            quads_each: kernels::Residual::quads_each(*width),
        });
    }
}

/// With no scale and no bias.
pub fn is_plain(linear: &Linear) -> bool {
    linear.scale.is_none() && linear.bias.is_none()
}
