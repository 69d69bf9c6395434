//! Running first tokens through the first layers of a plan, with its matrices encoded in memory. The results are the same on
//! every CPU and thread count, so many jobs come to one plan.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::arch::roles::layer_of;
use crate::arch::{Network, Role};
use crate::base::monitor::{Monitor, Stage};
use crate::error::Result;
use crate::format::measure::median;
use crate::forward::cpu::{Activations, Cpu};
use crate::forward::sinks::{Peaks, first_tokens, up_to_the_sink};
use crate::forward::{Backend, Chunks, ForwardPass, Shaped, State, runnable};
use crate::model::is_remote;
use crate::model::reader::Reader;
use crate::quantize::encode::{Blocks, EncoderSettings, in_memory};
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
    encoded: RefCell<HashMap<(usize, &'static str, u32), Blocks>>,
    /// By their number of tokens.
    batches: HashMap<usize, Rc<Batch>>,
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
    /// It looks for the sinks with so many tokens. None if the model cannot be run, is on a server, or makes no sinks.
    pub fn new(plan: &Plan, count: usize, monitor: &'a dyn Monitor) -> Result<Option<Self>> {
        let (model, cpu) = (plan.model_with(Vec::new()), Cpu::reproducible());
        let (Ok(original), false) = (runnable(&model), is_remote(model.path())) else { return Ok(None) };
        // An embedder starts every text with the same token, or does not attend causally.
        if original.pooling().is_some() {
            return Ok(None);
        }
        let tokens = first_tokens(model.metadata(), original.vocabulary, count);
        let mut layers = up_to_the_sink(&ForwardPass::new(&cpu, &original, &tokens, &()))?;
        let (depth, Some(peaks)) = (layers.len(), layers.pop()) else { return Ok(None) };
        let batches = HashMap::from([(count, Rc::new(Batch::new(tokens, peaks.largest)))]);
        Ok(Some(Self { original, depth, cpu, encoded: RefCell::default(), batches, room: 0, monitor }))
    }

    pub fn batch(&mut self, plan: &Plan, count: usize) -> Result<Rc<Batch>> {
        if !self.batches.contains_key(&count) {
            let tokens = first_tokens(plan.model_with(Vec::new()).metadata(), self.original.vocabulary, count);
            self.start_stage(&tokens);
            let peaks = Peaks::after(&ForwardPass::new(&self.cpu, &self.original, &tokens, self.monitor), self.depth)?;
            self.batches.insert(count, Rc::new(Batch::new(tokens, peaks.largest)));
        }
        Ok(Rc::clone(&self.batches[&count]))
    }

    /// Gives the plan the blocks that have been encoded for it, so that the writer need not do that again.
    pub fn hand_over_blocks(&self, plan: &mut Plan) {
        let encoded = self.encoded.borrow();
        for (index, tensor) in plan.tensors.iter_mut().enumerate() {
            tensor.blocks = encoded.get(&(index, tensor.to.name(), tensor.gain.to_bits())).cloned();
        }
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
        let blocks_from = |layer: usize| self.original.first_block(self.depth) - self.original.first_block(layer);
        let tries = (0..self.depth).map(|layer| matrices(plan, settings, layer).count() * blocks_from(layer));
        self.monitor
            .start(Stage::TryingSinks, (batch.tokens.tokens.len() * (blocks_from(0) + tries.sum::<usize>())) as u64);
        let (mut state, mut results) = (self.start(batch)?, Vec::new());
        for layer in 0..self.depth {
            for (index, _) in matrices(plan, settings, layer) {
                let copy = state.try_map(|batch| Ok(self.cpu.copy(batch.whole())))?;
                results.push((index, self.finish(plan, settings, batch, copy, Some(index))?));
            }
            state = self.advance(plan, settings, batch, state, None)?;
        }
        Ok(results)
    }

    /// For each feed-forward matrix, what would make up for its type's shrinking it.
    pub fn gains(&self, plan: &Plan, settings: &EncoderSettings<'_>) -> Result<Vec<(usize, f32)>> {
        let is_feed_forward = |(_, tensor): &(_, &PlannedTensor)| {
            matches!(settings.importance.roles.get(&tensor.source).role, Role::Gate | Role::Up | Role::Down)
        };
        let gain = |(index, tensor): (usize, &PlannedTensor)| {
            let (source, mut readers) = (&tensor.source, <[Reader; 2]>::default());
            let (rows, [ours, theirs]) = (&(0..source.rows().min(GAIN_ROWS) * source.row_length()), &mut readers);
            let (encoded, weights) =
                (ours.decode(&self.encoded(index, tensor, settings)?.tensor, rows)?, theirs.decode(source, rows)?);
            let product = |other: &[f32]| weights.iter().zip(other).map(|(a, b)| f64::from(a * b)).sum::<f64>();
            Ok((
                index,
                Some((product(weights) / product(encoded)) as f32).filter(|gain| GAINS.contains(gain)).unwrap_or(1.0),
            ))
        };
        (0..self.depth).flat_map(|layer| matrices(plan, settings, layer)).filter(is_feed_forward).map(gain).collect()
    }

    fn start_stage(&self, tokens: &Chunks) {
        self.monitor.start(Stage::TryingSinks, (tokens.tokens.len() * self.original.first_block(self.depth)) as u64);
    }

    fn start(&self, batch: &Batch) -> Result<State<Activations>> {
        ForwardPass::new(&self.cpu, &self.original, &batch.tokens, self.monitor).start()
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
        for (index, tensor) in matrices(plan, settings, state.layer).filter(|(index, _)| Some(*index) != exact) {
            self.monitor.check_interrupted()?;
            quantized.push((index, self.encoded(index, tensor, settings)?.tensor));
        }
        let network = Network::of(&plan.model_with(quantized))?;
        ForwardPass::new(&self.cpu, &network, &batch.tokens, self.monitor).advance(state)
    }

    fn encoded(&self, index: usize, tensor: &PlannedTensor, settings: &EncoderSettings<'_>) -> Result<Blocks> {
        let (mut kept, key) = (self.encoded.borrow_mut(), (index, tensor.to.name(), tensor.gain.to_bits()));
        if let Some(encoded) = kept.get(&key) {
            return Ok(encoded.clone());
        }
        let encoded = in_memory(&tensor.source, &tensor.encoding(settings)?)?;
        if kept.values().chain([&encoded]).map(|blocks| blocks.tensor.bytes()).sum::<u64>() <= self.room {
            kept.insert(key, encoded.clone());
        }
        Ok(encoded)
    }
}

/// Those of a layer that the plan quantizes, with their places in it. A token that is alone needs no query or key.
fn matrices<'a>(
    plan: &'a Plan,
    settings: &'a EncoderSettings<'_>,
    layer: usize,
) -> impl Iterator<Item = (usize, &'a PlannedTensor)> {
    plan.tensors.iter().enumerate().filter(move |(_, tensor)| {
        // Pruning may have given it another number than its source has.
        let is_quantized_here =
            layer_of(&tensor.name()) == Some(layer as u64) && tensor.to.is_quantized() && !tensor.is_copied();
        is_quantized_here && !matches!(settings.importance.roles.get(&tensor.source).role, Role::Query | Role::Key)
    })
}
