//! One pass over the text, in which each site's matrices are rounded as soon as all the text has reached it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::feedback::feedback_kind;
use super::fitting::Fitting;
use super::journal::Checkpoints;
use super::options::{RoundOptions, Types, formats_of};
use super::site::{columns_at, feedback_at, mean_squares};
use super::store::BlockStore;
use crate::arch::Network;
use crate::base::text::{listing, plural};
use crate::calibrate::{self, Consumer, Statistics, streams};
use crate::error::Result;
use crate::forward::{Backend, ForwardPass, State};
use crate::model::imatrix::Imatrix;
use crate::model::{Model, Tensor};

/// What has become of the matrices so far.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// By type, and then by tensor name.
    clamped_blocks: BTreeMap<String, BTreeMap<String, usize>>,
    /// Tensor names.
    unusable_inputs: BTreeSet<String>,
    /// Layer and expert.
    idle_experts: BTreeSet<(usize, usize)>,
}

pub struct Rounder<'a> {
    pub model: &'a Model,
    pub types: &'a [Types],
    pub options: RoundOptions,
    pub store: &'a BlockStore,
    pub checkpoints: Option<&'a Checkpoints>,
}

struct Progress<'a, B> {
    rounder: &'a Rounder<'a>,
    pass: &'a ForwardPass<'a, B>,
    tally: Tally,
    /// With correction: the matrices of this layer that have been started, and the network that has them.
    started: Vec<Tensor>,
    quantized: Option<Arc<Network>>,
}

impl Rounder<'_> {
    /// There is no importance matrix from a pass that went on from an earlier one.
    pub fn run<B: Backend>(&self, pass: &ForwardPass<'_, B>) -> Result<(Tally, Option<Imatrix>)> {
        let saved = match self.checkpoints {
            Some(checkpoints) => checkpoints.load(pass.backend)?,
            None => None,
        };
        let (tally, state) = match saved {
            None => (Tally::default(), streams::start(pass, self.options.correct)?),
            Some((tally, None)) => return Ok((tally, None)),
            Some((tally, Some(state))) => {
                let (done, all) = (plural(state.layer, "layer"), pass.network.layer_count());
                pass.monitor.note(&format!("Going on after {done} of {all}"));
                (tally, state)
            }
        };
        let is_whole = state.layer == 0;
        let mut progress = Progress { rounder: self, pass, tally, started: Vec::new(), quantized: None };
        let imatrix = calibrate::collect(pass, state, &mut progress)?;
        if let Some(checkpoints) = self.checkpoints {
            checkpoints.save(pass.backend, self.store, &progress.tally, None)?;
        }
        Ok((progress.tally, is_whole.then_some(imatrix)))
    }
}

impl<B: Backend> Progress<'_, B> {
    /// Lets the quantized stream go through a matrix that has been rounded. Of a stack, it only meets those that have.
    fn switch_to(&mut self, rounded: &Tensor) -> Result<()> {
        if self.started.iter().all(|earlier| earlier.name != rounded.name) {
            self.started.push(rounded.clone());
            self.quantized = Some(Arc::new(Network::of(&self.rounder.model.with_tensors(self.started.clone()))?));
        }
        Ok(())
    }
}

impl<B: Backend> Consumer<B::Matrix> for Progress<'_, B> {
    fn consume(&mut self, statistics: &Statistics<'_, B::Matrix>) -> Result<()> {
        let (&Rounder { types, options, store, .. }, pass, point) = (self.rounder, self.pass, statistics.point);
        if let Some(expert) = point.expert
            && statistics.tokens == 0
        {
            self.tally.idle_experts.insert((point.site.layer, expert));
        }
        let importance = mean_squares(statistics).map(|values| columns_at(pass, statistics, values));
        let mut factored = HashMap::<_, Option<_>>::new();
        for &matrix in statistics.consumers {
            for format in formats_of(types, matrix) {
                let feedback = match factored.entry(feedback_kind(format)) {
                    Entry::Occupied(entry) => entry.into_mut().as_ref(),
                    Entry::Vacant(entry) => entry.insert(feedback_at(pass, statistics, format)?).as_ref(),
                };
                if feedback.is_none() {
                    self.tally.unusable_inputs.insert(matrix.name());
                }
                let fitting = Fitting {
                    backend: pass.backend,
                    format,
                    effort: options.effort,
                    mean_squares: importance.as_ref().map(|columns| &columns.values[..]),
                    feedback,
                    correction: statistics.correction,
                    monitor: pass.monitor,
                };
                let write = |start, blocks: &[u8]| store.write(&matrix.name, format, start, blocks);
                let clamped = fitting.encode(matrix, point.expert.unwrap_or(0), &write)?;
                *self
                    .tally
                    .clamped_blocks
                    .entry(format.name().into())
                    .or_default()
                    .entry(matrix.name())
                    .or_default() += clamped;
                if options.correct {
                    self.switch_to(store.tensor(&matrix.name, format))?;
                }
            }
        }
        Ok(())
    }

    fn quantized(&self) -> Option<Arc<Network>> {
        self.quantized.clone()
    }

    fn between_layers(&mut self, state: &State<B::Matrix>) -> Result<()> {
        (self.started, self.quantized) = (Vec::new(), None);
        if let Some(checkpoints) = self.rounder.checkpoints
            && checkpoints.is_due()
        {
            self.rounder.model.check_unchanged()?;
            checkpoints.save(self.pass.backend, self.rounder.store, &self.tally, Some(state))?;
        }
        Ok(())
    }
}

impl Tally {
    /// `rounded` is one of the store's.
    pub fn clamped_blocks(&self, rounded: &Tensor) -> usize {
        let by_name = self.clamped_blocks.get(rounded.format().name());
        by_name.and_then(|by_name| by_name.get(&rounded.name())).copied().unwrap_or(0)
    }

    /// About where calibration could do less than it should.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.unusable_inputs.is_empty() {
            let names = listing(&self.unusable_inputs, 3);
            warnings.push(format!("the inputs of {names} are zero or overflow, so there is no error feedback there"));
        }
        if !self.idle_experts.is_empty() {
            let names = self.idle_experts.iter().map(|(layer, expert)| format!("expert {expert} of layer {layer}"));
            warnings.push(format!(
                "{} saw no token of the text: {}; each is fitted to its layer's inputs, so add other kinds of text",
                plural(self.idle_experts.len(), "expert"),
                listing(names, 5),
            ));
        }
        warnings
    }
}
