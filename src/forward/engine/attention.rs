//! Recording attention, from its projections to its output matrix.

use super::cache::CacheLayout;
use super::planner::{ATTENTION, ATTENTION_MATRICES, Batch, Lines, Planner};
use super::resident::{Resident, head_norms};
use crate::arch::{Attention, KeySource, Pairing, Temperature};
use crate::error::Result;
use crate::format::Format;
use crate::gpu::Part;
use crate::gpu::workspace::{Binding, Buffer, OpInputs, kernels};
use crate::ops::shape::{self, Mask, SetRows};
use crate::ops::{Layout, Problem};

/// For what attention's chunks leave for their join.
const MOST_SCRATCH_BYTES: usize = 1 << 27;
/// A binding starts at a multiple of so many floats.
const BINDING_STEP: usize = 64;

/// Whether attention can take so many tokens at once.
pub fn fits(model: &Resident<'_>, batch: Batch) -> bool {
    model.network.blocks.iter().filter_map(|block| block.part.attention()).all(|attention| {
        let part = attending(model, batch, attention);
        part.problem.operation().input_vectors() <= part.limits.groups_per_dimension as usize
            && model.workspace.scratch_bytes(&part) <= MOST_SCRATCH_BYTES
    })
}

fn attending(model: &Resident<'_>, batch: Batch, attention: &Attention) -> Part {
    let (layout, session) = (CacheLayout::of(attention, model.session), model.session);
    let (keys, values) = (layout.keys.format, layout.values.format);
    let (rows, period) =
        if session.sequences > 1 { (session.sequences * session.tokens, session.tokens) } else { (batch.keys, 0) };
    let shape = shape::Attention {
        mask: Mask::Hiding,
        window: attention.scoring.window.unwrap_or(batch.keys).min(batch.keys),
        period,
        has_sinks: attention.scoring.sinks.is_some(),
        ..shape::Attention::plain(batch.tokens(), layout.wide.query, layout.wide.key_value, values)
    };
    let part = model.part(Problem::new(shape, keys, rows, layout.wide.width));
    Part {
        strides: layout.strides(keys),
        value_strides: layout.strides(values),
        values_offset: layout.values_offset(),
        ..part
    }
}

impl Planner<'_> {
    pub fn attention(&mut self, layer: usize, attention: &Attention, inputs: &Lines) -> Result<Lines> {
        let (model, layout) = (self.model, CacheLayout::of(attention, self.model.session));
        self.recorder.label(ATTENTION_MATRICES);
        let (source, queries, keys_and_values) = match &attention.source {
            KeySource::Layer(source) => (*source, self.product(&attention.query, inputs, None)?, None),
            KeySource::Own(own) => {
                let linears = [&attention.query, &own.key, &own.value];
                let [query, key, value] = linears.map(|linear| model.place([linear]).map(|[placed]| placed));
                let [queries, keys, values] = self.products(linears, [query?, key?, value?], inputs, None)?;
                (layer, queries, Some([keys, values]))
            }
        };

        self.recorder.label(ATTENTION);
        let cache = model.layers[&source].cache.as_ref().expect("a layer that others attend to has its own keys");
        let packed = self.pack_and_store(layer, attention, (queries, keys_and_values), cache);
        let (mixed, sinks) = (self.lines(packed.width, packed.count), self.padded_sinks(attention, layout)?);
        let call = model.workspace.call(attending(model, self.batch, attention), cache.into(), &mixed.buffer);
        let (floats, indices) = ((&packed.buffer).into(), (&model.inputs.ends).into());
        self.recorder.run_ops(&[call], OpInputs { floats, indices, sinks: sinks.as_deref().into() });
        let mixed = self.unpacked(attention, layout, mixed);

        self.recorder.label(ATTENTION_MATRICES);
        self.product(&attention.output, &mixed, None)
    }

    /// Puts the keys and values in the cache, if there are any, and returns the queries as attention takes them.
    fn pack_and_store(
        &mut self,
        layer: usize,
        attention: &Attention,
        (queries, own): (Lines, Option<[Lines; 2]>),
        cache: &Buffer,
    ) -> Lines {
        let (model, layout, tokens) = (self.model, CacheLayout::of(attention, self.model.session), queries.count);
        let (resident, norms, heads) = (&model.layers[&layer], head_norms(attention), attention.heads);
        let values_start = layout.wide.width.next_multiple_of(if layout.has_one_format() { 1 } else { BINDING_STEP });
        let (halves, stride) = (own.is_some() && layout.is_f16(), values_start + layout.wide.width);
        let entries = (own.is_some() && !halves).then(|| self.lines(stride, tokens * layout.wide.key_value));
        let packed = self.lines(layout.wide.query * layout.wide.width, tokens);
        let Temperature { growth, period } =
            attention.scoring.temperature.unwrap_or(Temperature { growth: 0.0, period: 1 });
        let epsilon = norms.iter().flatten().next().map(|norm| norm.epsilon);
        self.recorder.run(kernels::PackHeads {
            tokens,
            key_heads: heads.key_value,
            heads_per_key: heads.query / heads.key_value,
            pairs: attention.rope.as_ref().map_or(0, |rope| rope.width / 2),
            normed: norms.iter().enumerate().map(|(role, norm)| usize::from(norm.is_some()) << role).sum(),
            epsilon: epsilon.unwrap_or(0.0),
            // The op divides by this root.
            scale: attention.scoring.scale * (layout.wide.width as f32).sqrt(),
            growth,
            period,
            key_run: layout.keys.rotation.unwrap_or(1),
            value_run: layout.values.rotation.unwrap_or(1),
            values_start,
            entry_stride: stride,
            head_rows: layout.rows,
            queries: &queries.buffer,
            keys: own.as_ref().map(|[keys, _]| &keys.buffer),
            values: own.as_ref().map(|[_, values]| &values.buffer),
            gains: epsilon.map(|_| &resident.gains[..]),
            turns: resident.turns.as_deref(),
            sequence_rows: model.session.tokens,
            rows: &model.inputs.rows,
            halves,
            packed: &packed.buffer,
            entries: entries.as_ref().map(|entries| &entries.buffer).or(halves.then_some(cache)),
            pairs_neighbours: attention.rope.as_ref().is_some_and(|rope| rope.pairing == Pairing::Neighbours),
            width: heads.width,
            together: layout.packed,
        });

        let Some(entries) = entries else { return packed };
        let mut store = |format: &'static Format, cols: usize, first: usize, offset: usize| {
            let problem = Problem::new(SetRows { tokens: entries.count }, format, 1, cols);
            let part = model.workspace.dense(Problem { layout: Layout::at(offset), ..problem });
            let part = Part { strides: layout.strides(format), input_stride: entries.width, ..part };
            let floats = Binding::Window(&entries.buffer, (first, entries.buffer.words() - first));
            let inputs = OpInputs {
                floats,
                indices: (&model.inputs.places[&layout.wide.key_value]).into(),
                ..OpInputs::default()
            };
            self.recorder.run_ops(&[model.workspace.call(part, Binding::Absent, cache)], inputs);
        };
        if layout.has_one_format() {
            store(layout.keys.format, 2 * layout.wide.width, 0, 0);
        } else {
            store(layout.keys.format, layout.wide.width, 0, 0);
            store(layout.values.format, layout.wide.width, values_start, layout.values_offset());
        }
        packed
    }

    fn padded_sinks(&self, attention: &Attention, layout: CacheLayout) -> Result<Option<Vec<f32>>> {
        let Some(sinks) = &attention.scoring.sinks else { return Ok(None) };
        let mut sinks = sinks.to_vec()?;
        sinks.resize(layout.wide.query, 0.0);
        Ok(Some(sinks))
    }

    fn unpacked(&mut self, Attention { heads, .. }: &Attention, layout: CacheLayout, packed: Lines) -> Lines {
        if layout.packed == 1 && layout.values.rotation.is_none() {
            return packed;
        }
        let outputs = self.lines(heads.query * heads.width, packed.count);
        self.recorder.run(kernels::UnpackHeads {
            tokens: packed.count,
            heads: heads.query,
            packed_heads: layout.wide.query,
            heads_per_key: heads.query / heads.key_value,
            value_run: layout.values.rotation.unwrap_or(1),
            packed: &packed.buffer,
            outputs: &outputs.buffer,
            width: heads.width,
            together: layout.packed,
        });
        outputs
    }
}
