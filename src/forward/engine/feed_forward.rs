//! Recording MLPs and experts.

use super::planner::{Chosen, FEED_FORWARD, Lines, Planner, Stream, Update, is_plain};
use super::resident::{Placed, bytes_on_gpu};
use crate::arch::{Activation, DenseAndExperts, Experts, Mlp, Score};
use crate::error::Result;
use crate::gpu::workspace::{OpInputs, kernels};
use crate::ops::Op;
use crate::ops::layout::SLACK_BYTES;
use crate::ops::shape::Swiglu;

impl Planner<'_> {
    /// With `chosen`, its matrices are stacks.
    pub fn mlp(&mut self, mlp: &Mlp, inputs: &Lines, chosen: Option<Chosen<'_>>) -> Result<Lines> {
        self.recorder.label(FEED_FORWARD);
        let hidden = self.hidden(mlp, inputs, chosen)?;
        // Each of a token's experts now has an input of its own.
        self.product(&mlp.down, &hidden, chosen.map(|chosen| Chosen { used: 1, ..chosen }))
    }

    fn hidden(
        &mut self,
        Mlp { up, gate, activation, .. }: &Mlp,
        inputs: &Lines,
        chosen: Option<Chosen<'_>>,
    ) -> Result<Lines> {
        let (model, tokens) = (self.model, inputs.count);
        let Some(gate) = gate else {
            let products = self.product(up, inputs, chosen)?;
            return Ok(self.activate(*activation, products, None));
        };
        let is_swiglu = *activation == Activation::Silu
            && chosen.is_none()
            && is_plain(gate)
            && is_plain(up)
            && gate.weight.format() == up.weight.format()
            && bytes_on_gpu(&gate.weight) + bytes_on_gpu(&up.weight) + SLACK_BYTES <= model.workspace.binding_bytes();
        let [placed_gate, placed_up] = if is_swiglu {
            model.place([gate, up])?
        } else {
            let ([gate], [up]) = (model.place([gate])?, model.place([up])?);
            [gate, up]
        };
        if !is_swiglu || placed_up.offset < placed_gate.offset || tokens > Op::Swiglu.operation().most_tokens() {
            let [gates, ups] = self.products([gate, up], [placed_gate, placed_up], inputs, chosen)?;
            return Ok(self.activate(*activation, ups, Some(&gates)));
        }
        let both = Placed { matrix_stride: placed_up.offset - placed_gate.offset, ..placed_gate };
        let (part, hidden) = (self.placed_part(Swiglu { tokens }, gate, &both), self.lines(up.outputs(), tokens));
        let call = model.workspace.call(part, (&*both.buffer).into(), &hidden.buffer);
        self.recorder.run_ops(&[call], OpInputs { floats: (&inputs.buffer).into(), ..OpInputs::default() });
        Ok(hidden)
    }

    pub fn add_experts(&mut self, experts: &Experts, inputs: &Lines, scale: f32, stream: &mut Stream) -> Result<()> {
        if let Some(shared) = &experts.shared {
            let mut update = Update::of(self.mlp(shared, inputs, None)?, scale);
            if let Some(gate) = &experts.shared_gate {
                let products = self.product(gate, inputs, None)?;
                update.weights = Some(self.activate(Activation::Sigmoid, products, None).buffer);
            }
            self.add(stream, update);
        }
        let update = self.routed(experts, inputs, inputs)?;
        self.add(stream, Update { scale, ..update });
        Ok(())
    }

    pub fn dense_and_experts(&mut self, part: &DenseAndExperts, stream: &mut Stream) -> Result<Lines> {
        let (router_inputs, inputs) =
            (self.normed(stream, &part.router_norm)?, self.normed(stream, &part.experts_norm)?);
        let (routed, zeros) =
            (self.routed(&part.experts, &router_inputs, &inputs)?, self.lines(inputs.width, inputs.count));
        self.recorder.run(kernels::Zero { count: zeros.width * zeros.count, outputs: &zeros.buffer });
        let mut sums = Stream::of(zeros);
        self.add(&mut sums, routed);
        let mut sums = Stream::of(self.normed(&mut sums, &part.experts_post_norm)?);

        let inputs = self.normed(stream, &part.dense_norm)?;
        let dense = self.mlp(&part.dense, &inputs, None)?;
        let dense = self.normed(&mut Stream::of(dense), &part.dense_post_norm)?;
        self.add(&mut sums, Update::of(dense, 1.0));
        self.finished(sums, None)
    }

    fn routed(
        &mut self,
        Experts { router, stacked, .. }: &Experts,
        router_inputs: &Lines,
        inputs: &Lines,
    ) -> Result<Update> {
        self.recorder.label(FEED_FORWARD);
        let (logits, tokens) = (self.product(&router.logits, router_inputs, None)?, inputs.count);
        let [experts, weights] = [(); 2].map(|()| self.recorder.buffer(4 * tokens * router.used));
        self.recorder.run(kernels::Route {
            tokens,
            used: router.used,
            groups: router.groups.map_or(1, |groups| groups.count),
            used_groups: router.groups.map_or(1, |groups| groups.used),
            scale: router.scale,
            logits: &logits.buffer,
            biases: self.model.optional(router.bias.as_ref())?.as_deref(),
            experts: &experts,
            weights: &weights,
            softmax: router.score == Score::Softmax,
            renormalises: router.renormalises,
            count: logits.width,
        });
        let outputs = self.mlp(stacked, inputs, Some(Chosen { experts: &experts, used: router.used }))?;
        Ok(Update { weights: Some(weights), ..Update::of(outputs, 1.0) })
    }
}
