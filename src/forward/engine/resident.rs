//! What stays on the card from one step to the next: the weights, the caches and the inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cache::CacheLayout;
use crate::arch::{Attention, Linear, Network, Norm, Rope};
use crate::error::Result;
use crate::format::Format;
use crate::forward::cpu::rope_table;
use crate::forward::decoder::{PROMPT_TOKENS, Session};
use crate::forward::gpu::weights::{GpuWeights, format_on_gpu, upload_floats, upload_rows};
use crate::forward::loaded::LoadedWeights;
use crate::gpu::Part;
use crate::gpu::workspace::{Buffer, Workspace, kernels};
use crate::model::Tensor;
use crate::ops::Problem;
use crate::ops::layout::SLACK_BYTES;

pub struct Resident<'a> {
    pub workspace: &'a Workspace,
    pub network: &'a Network,
    pub session: Session,
    pub inputs: Inputs,
    /// By layer.
    pub layers: BTreeMap<usize, AttentionLayer>,
    matrices: LoadedWeights<Buffer>,
    vectors: GpuWeights,
}

/// Each has a word for each token of a step.
pub struct Inputs {
    /// A step replaces the first with its choices.
    pub tokens: Buffer,
    /// The word of that which a logit that is not finite sets.
    pub fault_at: usize,
    pub shares: Buffer,
    pub positions: Buffer,
    /// Its own row of a cache, and the one after that.
    pub rows: Buffer,
    pub ends: Buffer,
    /// For caches that `set_rows` writes, by their number of key heads: its row in each of those.
    pub places: BTreeMap<usize, Buffer>,
}

pub struct AttentionLayer {
    /// None where it attends to an earlier layer's.
    pub cache: Option<Buffer>,
    pub turns: Option<Arc<Buffer>>,
    /// Of the norms of its queries, keys and values, end to end.
    pub gains: Vec<f32>,
}

/// Where a matrix, or a stack of them, lies on the card. Its sizes are in bytes.
pub struct Placed {
    pub buffer: Arc<Buffer>,
    pub format: &'static Format,
    pub offset: usize,
    pub matrix_stride: usize,
}

impl<'a> Resident<'a> {
    /// The weights are sent when they are first planned for.
    pub fn new(workspace: &'a Workspace, network: &'a Network, session: Session) -> Result<Self> {
        let (mut layers, mut ropes) = (BTreeMap::new(), Vec::new());
        for (layer, attention) in network.blocks.iter().filter_map(|block| Some((block.layer, block.part.attention()?)))
        {
            let cache = attention.own().map(|_| {
                let cache = workspace.buffer(CacheLayout::of(attention, session).bytes());
                // A tile of keys may take in rows that were never written, with a weight of zero.
                workspace.run(kernels::Zero { count: cache.words(), outputs: &cache });
                cache
            });
            let turns =
                attention.rope.as_ref().map(|rope| turns(workspace, rope, session.tokens, &mut ropes)).transpose()?;
            let gains_of =
                |norm: Option<&Norm>| norm.map_or(Ok(vec![1.0; attention.heads.width]), |norm| norm.gain.to_vec());
            let gains = head_norms(attention).map(gains_of).into_iter().collect::<Result<Vec<_>, _>>()?.concat();
            layers.insert(layer, AttentionLayer { cache, turns, gains });
        }
        let (inputs, (matrices, vectors)) = (Inputs::new(workspace, network, session), Default::default());
        Ok(Self { workspace, network, session, inputs, layers, matrices, vectors })
    }

    /// In one buffer. A tensor must always come with the same others.
    pub fn place<const N: usize>(&self, linears: [&Linear; N]) -> Result<[Placed; N]> {
        let (mut starts, mut bytes) = (Vec::<(&Tensor, usize)>::new(), 0);
        for tensor in linears.map(|linear| &linear.weight) {
            if starts.iter().all(|(known, _)| known.id() != tensor.id()) {
                starts.push((tensor, bytes));
                bytes += bytes_on_gpu(tensor);
            }
        }
        let buffer = self.matrices.get(starts[0].0, 0..bytes as u64, || {
            let buffer = self.workspace.buffer(bytes + SLACK_BYTES);
            for &(tensor, start) in &starts {
                upload_rows(self.workspace, tensor, 0..tensor.rows() as usize, &buffer, start)?;
            }
            Ok(buffer)
        })?;
        Ok(linears.map(|Linear { weight, rows, matrices, .. }| {
            let (_, start) = starts.iter().find(|(known, _)| known.id() == weight.id()).expect("each was placed");
            let (format, buffer) = (format_on_gpu(weight), Arc::clone(&buffer));
            let row_bytes = format.bytes_for(weight.row_length() as usize);
            let matrix_stride = weight.rows() as usize / matrices * row_bytes;
            Placed { buffer, format, offset: start + rows.start * row_bytes, matrix_stride }
        }))
    }

    /// Dense, and with the fastest activations that the session allows.
    pub fn part(&self, problem: Problem) -> Part {
        let activations =
            if self.session.rounds { self.workspace.builtin.fastest(&problem) } else { problem.activations };
        self.workspace.dense(Problem { activations, ..problem })
    }

    /// A small tensor, in f32.
    pub fn vector(&self, tensor: &Tensor) -> Result<Arc<Buffer>> {
        self.vectors.vector(self.workspace, tensor)
    }

    pub fn optional(&self, tensor: Option<&Tensor>) -> Result<Option<Arc<Buffer>>> {
        tensor.map(|tensor| self.vector(tensor)).transpose()
    }

    /// Gives the card's memory back.
    pub fn release(&mut self) {
        self.layers.clear();
        self.matrices.clear();
        self.vectors.clear();
        self.workspace.trim(0);
    }
}

impl Inputs {
    fn new(workspace: &Workspace, network: &Network, session: Session) -> Self {
        let fault_at = PROMPT_TOKENS.max(session.sequences);
        let [tokens, shares, positions, rows, ends] = [(); 5].map(|()| workspace.buffer(4 * (fault_at + 1)));
        let layouts = network.blocks.iter().filter_map(|block| Some(CacheLayout::of(block.part.attention()?, session)));
        let heads = BTreeSet::from_iter(layouts.filter(|layout| !layout.is_f16()).map(|layout| layout.wide.key_value));
        let places = heads.into_iter().map(|heads| (heads, workspace.buffer(4 * heads * fault_at))).collect();
        let inputs = Self { tokens, fault_at, shares, positions, rows, ends, places };
        inputs.clear(workspace);
        inputs
    }

    pub fn clear(&self, workspace: &Workspace) {
        workspace.write(&self.tokens, &vec![0; self.fault_at + 1]);
    }
}

pub fn bytes_on_gpu(tensor: &Tensor) -> usize {
    format_on_gpu(tensor).bytes_for(tensor.weights() as usize).next_multiple_of(16)
}

/// Those of the queries, the keys and the values.
pub fn head_norms(attention: &Attention) -> [Option<&Norm>; 3] {
    let own = attention.own();
    [
        attention.query_norm.as_ref(),
        own.and_then(|own| own.key_norm.as_ref()),
        own.and_then(|own| own.value_norm.as_ref()),
    ]
}

/// A GPU's sines of large angles are not to be trusted, so it gets the CPU's. `known` has the tables so far, each with its turns
/// at position 1, which tell it from any other.
fn turns(
    workspace: &Workspace,
    rope: &Rope,
    tokens: usize,
    known: &mut Vec<(Vec<[f32; 2]>, Arc<Buffer>)>,
) -> Result<Arc<Buffer>> {
    let first = rope_table(rope, 1..2)?.turns;
    if let Some((_, table)) = known.iter().find(|(other, _)| *other == first) {
        return Ok(Arc::clone(table));
    }
    let table = Arc::new(upload_floats(workspace, rope_table(rope, 0..tokens)?.turns.as_flattened()));
    known.push((first, Arc::clone(&table)));
    Ok(table)
}
