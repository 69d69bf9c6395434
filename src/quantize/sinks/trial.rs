//! Running first tokens through the first layers of a plan, with its matrices encoded in memory. The results are the same on
//! every CPU and thread count, so many jobs come to one plan.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::arch::Network;
use crate::arch::roles::{Role, layer_of};
use crate::error::Result;
use crate::format::measure::median;
use crate::forward::cpu::{Activations, Cpu};
use crate::forward::sinks::{Peaks, first_tokens, up_to_the_sink};
use crate::forward::{Backend, Chunks, ForwardPass, Shaped, State, runnable};
use crate::model::reader::Reader;
use crate::model::{Tensor, is_remote};
use crate::monitor::{Monitor, Stage};
use crate::quantize::encode::{EncoderSettings, in_memory};
use crate::quantize::plan::{GAINS, Plan, PlannedTensor};

/// A token whose largest activation is under this share of the median token's makes no sink in the original either.
const NO_SINK: f32 = 0.1;
/// The rows from which a matrix's shrinking is measured.
const GAIN_ROWS: u64 = 256;

/// First tokens, each with the largest activation that it has in the original.
pub struct Batch {
    tokens: Chunks,
    original: Vec<f32>,
}

pub struct Trial<'a> {
    original: Network,
    /// The layers up to the one that makes the sinks.
    depth: usize,
    cpu: Cpu,
    /// By the tensor's place in the plan, its type and its gain.
    encoded: RefCell<HashMap<(usize, &'static str, u32), Tensor>>,
    /// How many bytes of those it keeps.
    pub room: u64,
    monitor: &'a dyn Monitor,
}

impl Batch {
    /// The first token and those with the lowest `shares`, and their shares.
    pub fn weakest(&self, shares: &[f32], count: usize) -> (Self, Vec<f32>) {
        let mut order = Vec::from_iter(0..shares.len());
        order[1..].sort_by(|&a, &b| shares[a].total_cmp(&shares[b]));
        order.truncate(count);
        let tokens = Chunks { tokens: order.iter().map(|&index| self.tokens.tokens[index]).collect(), length: 1 };
        let of = |values: &[f32]| order.iter().map(|&index| values[index]).collect();
        (Self { tokens, original: of(&self.original) }, of(shares))
    }

    fn new(tokens: Chunks, mut original: Vec<f32>) -> Self {
        let least = NO_SINK * median(&original);
        // With nothing to keep, any activation is the whole of it.
        original.iter_mut().filter(|peak| **peak < least).for_each(|peak| *peak = 0.0);
        Self { tokens, original }
    }
}

impl<'a> Trial<'a> {
    /// With a first batch of so many tokens. None if the model cannot be run, is on a server, or makes no sinks.
    pub fn new(plan: &Plan, count: usize, monitor: &'a dyn Monitor) -> Result<Option<(Self, Batch)>> {
        let (model, cpu) = (plan.model_with(Vec::new()), Cpu::reproducible());
        let Some(original) = runnable(&model).ok().filter(|_| !is_remote(model.path())) else { return Ok(None) };
        let tokens = first_tokens(model.metadata(), original.vocabulary, count);
        let mut layers = up_to_the_sink(&ForwardPass::new(&cpu, &original, &tokens, &()))?;
        let trial = Self { original, depth: layers.len(), cpu, encoded: RefCell::default(), room: 0, monitor };
        Ok(layers.pop().map(|peaks| (trial, Batch::new(tokens, peaks.largest))))
    }

    pub fn batch(&self, plan: &Plan, count: usize) -> Result<Batch> {
        let tokens = first_tokens(plan.model_with(Vec::new()).metadata(), self.original.vocabulary, count);
        self.start_stage(&tokens);
        let peaks = Peaks::after(&ForwardPass::new(&self.cpu, &self.original, &tokens, self.monitor), self.depth)?;
        Ok(Batch::new(tokens, peaks.largest))
    }

    /// Each token's largest activation under the plan, as a share of the original's.
    pub fn shares(&self, plan: &Plan, settings: &EncoderSettings<'_>, batch: &Batch) -> Result<Vec<f32>> {
        self.start_stage(&batch.tokens);
        self.finish(plan, settings, batch, self.start(batch)?, None)
    }

    /// For each quantized matrix that first tokens meet, the shares if it alone were exact.
    pub fn shares_without_each(
        &self,
        plan: &Plan,
        settings: &EncoderSettings<'_>,
        batch: &Batch,
    ) -> Result<Vec<(usize, Vec<f32>)>> {
        let layers_to_run = |layer: usize| matrices(plan, layer).count() * (self.depth - layer) + 1;
        let layers: usize = (0..self.depth).map(layers_to_run).sum();
        self.monitor.start(Stage::TryingSinks, (2 * batch.tokens.tokens.len() * layers) as u64);
        let (mut state, mut results) = (self.start(batch)?, Vec::new());
        for layer in 0..self.depth {
            for (index, _) in matrices(plan, layer) {
                let copy = state.try_map(|batch| Ok(self.cpu.copy(batch.whole())))?;
                results.push((index, self.finish(plan, settings, batch, copy, Some(index))?));
            }
            state = self.advance(plan, settings, batch, state, None)?;
        }
        Ok(results)
    }

    /// For each feed-forward matrix, what would make up for its type's shrinking it.
    pub fn gains(&self, plan: &Plan, settings: &EncoderSettings<'_>) -> Result<Vec<(usize, f32)>> {
        let is_feed_forward =
            |(_, tensor): &(_, &PlannedTensor)| matches!(Role::of(&tensor.name()), Role::Gate | Role::Up | Role::Down);
        let gain = |(index, tensor): (usize, &PlannedTensor)| {
            let (source, mut readers) = (&tensor.source, <[Reader; 2]>::default());
            let (rows, [ours, theirs]) = (&(0..source.rows().min(GAIN_ROWS) * source.row_length()), &mut readers);
            let (encoded, weights) =
                (ours.decode(&self.encoded(index, tensor, settings)?, rows)?, theirs.decode(source, rows)?);
            let product = |other: &[f32]| weights.iter().zip(other).map(|(a, b)| f64::from(a * b)).sum::<f64>();
            Ok((
                index,
                Some((product(weights) / product(encoded)) as f32).filter(|gain| GAINS.contains(gain)).unwrap_or(1.0),
            ))
        };
        (0..self.depth).flat_map(|layer| matrices(plan, layer)).filter(is_feed_forward).map(gain).collect()
    }

    fn start_stage(&self, tokens: &Chunks) {
        self.monitor.start(Stage::TryingSinks, (2 * tokens.tokens.len() * self.depth) as u64);
    }

    fn start(&self, batch: &Batch) -> Result<State<Activations>> {
        ForwardPass::new(&self.cpu, &self.original, &batch.tokens, self.monitor).start(1)
    }

    fn finish(
        &self,
        plan: &Plan,
        settings: &EncoderSettings<'_>,
        batch: &Batch,
        mut state: State<Activations>,
        exact: Option<usize>,
    ) -> Result<Vec<f32>> {
        while state.layer < self.depth {
            state = self.advance(plan, settings, batch, state, exact)?;
        }
        Ok(Peaks::of(&self.cpu, &state)?.shares_of(&batch.original))
    }

    fn advance(
        &self,
        plan: &Plan,
        settings: &EncoderSettings<'_>,
        batch: &Batch,
        state: State<Activations>,
        exact: Option<usize>,
    ) -> Result<State<Activations>> {
        let mut quantized = Vec::new();
        for (index, tensor) in matrices(plan, state.layer).filter(|(index, _)| Some(*index) != exact) {
            self.monitor.check_interrupted()?;
            quantized.push((index, self.encoded(index, tensor, settings)?));
        }
        let network = Network::of(&plan.model_with(quantized))?;
        ForwardPass::new(&self.cpu, &network, &batch.tokens, self.monitor).advance(state)
    }

    fn encoded(&self, index: usize, tensor: &PlannedTensor, settings: &EncoderSettings<'_>) -> Result<Tensor> {
        let (mut kept, key) = (self.encoded.borrow_mut(), (index, tensor.to.name(), tensor.gain.to_bits()));
        if let Some(encoded) = kept.get(&key) {
            return Ok(encoded.clone());
        }
        let encoded = in_memory(&tensor.source, &tensor.encoding(settings)?)?;
        if kept.values().chain([&encoded]).map(Tensor::bytes).sum::<u64>() <= self.room {
            kept.insert(key, encoded.clone());
        }
        Ok(encoded)
    }
}

/// Those of a layer that the plan quantizes, with their places in it. A token that is alone needs no query or key.
fn matrices(plan: &Plan, layer: usize) -> impl Iterator<Item = (usize, &PlannedTensor)> {
    plan.tensors.iter().enumerate().filter(move |(_, tensor)| {
        let name = tensor.name();
        let is_met = layer_of(&name) == Some(layer as u64) && !matches!(Role::of(&name), Role::Query | Role::Key);
        is_met && tensor.to.is_quantized() && !tensor.is_copied()
    })
}
