//! One step of a whole network, recorded.

use super::planner::{Batch, Lines, NORMS, OUTPUT, Planner, Stream, Update};
use super::resident::Resident;
use crate::arch::{Activation, Block, Linear, Part};
use crate::error::Result;
use crate::gpu::workspace::{Buffer, OpInputs, Recorder, Recording, kernels};
use crate::model::Tensor;
use crate::ops::shape::GetRows;

pub struct Plan {
    pub recording: Recording,
    /// Those after each sequence's last token.
    pub logits: Buffer,
}

impl Plan {
    pub fn new<'a>(model: &'a Resident<'a>, batch: Batch) -> Result<Self> {
        let mut planner = Planner { model, recorder: Recorder::new(model.workspace), batch };
        let mut stream = planner.embed()?;
        for block in &model.network.blocks {
            planner.block(block, &mut stream)?;
        }
        let logits = planner.head(stream)?.buffer;
        Ok(Self { recording: planner.recorder.finish()?, logits })
    }
}

impl Planner<'_> {
    fn embed(&mut self) -> Result<Stream> {
        let (embedding, inputs) = (&self.model.network.embedding, &self.model.inputs);
        self.recorder.label(NORMS);
        let rows = self.look_up(&embedding.tokens, &inputs.tokens)?;
        let mut stream = Stream::of(self.scaled(rows, embedding.scale));
        if let Some(table) = &embedding.positions {
            let rows = self.look_up(table, &inputs.positions)?;
            self.add(&mut stream, Update::of(rows, 1.0));
        }
        Ok(stream)
    }

    fn look_up(&mut self, table: &Tensor, indices: &Buffer) -> Result<Lines> {
        let table =
            &Linear { weight: table.clone(), scale: None, bias: None, rows: 0..table.rows() as usize, matrices: 1 };
        let ([placed], tokens) = (self.model.place([table])?, self.batch.tokens());
        let (part, rows) = (self.placed_part(GetRows { tokens }, table, &placed), self.lines(table.inputs(), tokens));
        let call = self.model.workspace.call(part, (&*placed.buffer).into(), &rows.buffer);
        self.recorder.run_ops(&[call], OpInputs { indices: indices.into(), ..OpInputs::default() });
        Ok(rows)
    }

    fn scaled(&mut self, lines: Lines, factor: f32) -> Lines {
        if factor != 1.0 {
            let (rows, columns, values) = (lines.width, lines.count, &lines.buffer);
            self.recorder.run(kernels::Scale { rows, columns, factor_count: 1, factors: [factor][..].into(), values });
        }
        lines
    }

    fn block(&mut self, block: &Block, stream: &mut Stream) -> Result<()> {
        let mut inputs = || self.normed(stream, block.pre_norm.as_ref().expect("these parts have a norm before them"));
        let outputs = match &block.part {
            Part::Attention(part) => {
                inputs().and_then(|inputs| self.attention(block.layer, part, &inputs)).map(Some)?
            }
            Part::Mlp(part) => inputs().and_then(|inputs| self.mlp(part, &inputs, None)).map(Some)?,
            Part::Experts(part) => {
                inputs().and_then(|inputs| self.add_experts(part, &inputs, block.scale, stream)).map(|()| None)?
            }
            Part::DenseAndExperts(part) => Some(self.dense_and_experts(part, stream)?),
            _ => unreachable!("any other part is an obstacle"),
        };
        if let Some(outputs) = outputs {
            let outputs = self.finished(Stream::of(outputs), block.post_norm.as_ref())?;
            self.add(stream, Update::of(outputs, block.scale));
        }
        if let Some(scale) = &block.stream_scale {
            stream.scale(scale.to_vec()?[0]);
        }
        Ok(())
    }

    /// Chooses each sequence's next token, and returns the logits.
    fn head(&mut self, stream: Stream) -> Result<Lines> {
        let (Resident { network, inputs, session, .. }, Batch { sequences, length, .. }) = (self.model, self.batch);
        let mut last = self.finished(stream, Some(&network.norm))?;
        self.recorder.label(OUTPUT);
        if length > 1 {
            let all = std::mem::replace(&mut last, self.lines(network.width, 1));
            self.recorder.run(kernels::CopyBlock {
                rows: all.width,
                columns: 1,
                input_start: (length - 1) * all.width,
                input_stride: 0,
                output_start: 0,
                output_stride: 0,
                inputs: &all.buffer,
                outputs: &last.buffer,
            });
        }
        let products = self.product(&network.logits().output, &last, None)?;
        let mut logits = self.scaled(products, network.logits().scale);
        if let Some(cap) = network.logits().cap {
            logits = self.activate(Activation::SoftCap(cap), logits, None);
        }
        self.recorder.run(kernels::Choose {
            sequences,
            stride: logits.width,
            vocabulary: session.vocabulary,
            fault_at: inputs.fault_at,
            logits: &logits.buffer,
            shares: &inputs.shares,
            tokens: &inputs.tokens,
            loads: 32,
        });
        Ok(logits)
    }
}
