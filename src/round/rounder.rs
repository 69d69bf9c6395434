//! One pass over the text, in which each site's matrices are rounded as soon as all the text has reached it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::feedback::{ErrorFeedback, Recoder, feedback_kind};
use super::fitting::Fitting;
use super::journal::Checkpoints;
use super::options::{RoundOptions, Types, formats_of};
use super::site::{columns_at, damping_at, mean_squares};
use super::store::BlockStore;
use crate::arch::Network;
use crate::base::text::{listing, plural};
use crate::calibrate::{self, Consumer, HookPoint, RowFactors, Statistics, streams};
use crate::error::Result;
use crate::format::Format;
use crate::forward::{ForwardPass, State};
use crate::model::imatrix::Imatrix;
use crate::model::{Model, Tensor};

/// With a GPU, the scales of one are then fitted while the codes of another are chosen.
pub const MATRICES_AT_ONCE: usize = 3;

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
    pub row_factors: Option<&'a RowFactors>,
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
    /// There is no importance matrix from a pass that went on from an earlier one, or that corrects: its inputs are the quantized model's.
    pub fn run<B: Recoder>(&self, pass: &ForwardPass<'_, B>) -> Result<(Tally, Option<Imatrix>)> {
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
        let wants_imatrix = state.layer == 0 && !self.options.correct;
        let mut progress = Progress { rounder: self, pass, tally, started: Vec::new(), quantized: None };
        let imatrix = calibrate::collect(pass, state, &mut progress, wants_imatrix)?;
        if let Some(checkpoints) = self.checkpoints {
            checkpoints.save(pass.backend, self.store, &progress.tally, None)?;
        }
        Ok((progress.tally, imatrix))
    }
}

impl<B: Recoder> Progress<'_, B> {
    /// Lets the quantized stream go through a matrix that has been rounded. Of a stack, it only meets those that have.
    fn switch_to(&mut self, rounded: &Tensor) -> Result<()> {
        if self.started.iter().all(|earlier| earlier.name != rounded.name) {
            self.started.push(rounded.clone());
            self.quantized = Some(Arc::new(Network::of(&self.rounder.model.with_tensors(self.started.clone()))?));
        }
        Ok(())
    }
}

impl<B: Recoder> Consumer<B::Matrix> for Progress<'_, B> {
    fn consume(&mut self, statistics: &Statistics<'_, B::Matrix>) -> Result<()> {
        let (&Rounder { types, options, row_factors, store, .. }, pass, point) =
            (self.rounder, self.pass, statistics.point);
        if let Some(expert) = point.expert
            && statistics.tokens == 0
        {
            self.tally.idle_experts.insert((point.site.layer, expert));
        }
        let importance = mean_squares(statistics).map(|values| columns_at(pass, statistics, values));
        let in_each_type = |&matrix| formats_of(types, matrix).into_iter().map(move |format| (matrix, format));
        let (jobs, index) = (
            Vec::<(&Tensor, _)>::from_iter(statistics.consumers.iter().flat_map(in_each_type)),
            point.expert.unwrap_or(0),
        );
        let mut factored = HashMap::new();
        for &(_, format) in &jobs {
            if let Entry::Vacant(entry) = factored.entry(feedback_kind(format)) {
                entry.insert(ErrorFeedback::new(
                    pass.backend,
                    &statistics.hessian.values,
                    damping_at(pass, statistics),
                    format,
                )?);
            }
        }
        let encode = |&(matrix, format): &(&Tensor, &'static Format)| {
            let fitting = Fitting {
                backend: pass.backend,
                format,
                effort: options.effort,
                mean_squares: importance.as_ref().map(|columns| &columns.values[..]),
                feedback: factored[&feedback_kind(format)].as_ref(),
                row_blocks: row_factors.and_then(|factors| factors.of(matrix, index)),
                correction: statistics.correction,
                monitor: pass.monitor,
            };
            fitting.encode(matrix, index, &|start, blocks| store.write(&matrix.name, format, start, blocks))
        };
        for jobs in jobs.chunks(if pass.backend.leaves_the_cpu_free() { MATRICES_AT_ONCE } else { 1 }) {
            // These threads mostly wait, so they are not rayon's.
            let results = std::thread::scope(|scope| {
                let threads = Vec::from_iter(jobs[1..].iter().map(|job| scope.spawn(move || encode(job))));
                let others = threads.into_iter().map(|thread| thread.join().expect("encoding does not panic"));
                Vec::from_iter([encode(&jobs[0])].into_iter().chain(others))
            });
            for (&(matrix, format), clamped) in jobs.iter().zip(results) {
                *self
                    .tally
                    .clamped_blocks
                    .entry(format.name().into())
                    .or_default()
                    .entry(matrix.name())
                    .or_default() += clamped?;
                if factored[&feedback_kind(format)].is_none() {
                    self.tally.unusable_inputs.insert(matrix.name());
                }
                if options.correct {
                    self.switch_to(store.tensor(&matrix.name, format))?;
                }
            }
        }
        Ok(())
    }

    /// Where the matrices differ in that, the smaller block, whose rounding they all have at least.
    fn input_block(&self, point: HookPoint) -> Option<usize> {
        let site = self.pass.network.site(point.site);
        let formats = site.consumers_for(point.expert).iter().flat_map(|matrix| formats_of(self.rounder.types, matrix));
        formats.map(Format::runtime_input_block).min().flatten()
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
