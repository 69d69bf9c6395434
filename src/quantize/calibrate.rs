//! Quantizing with the model's own inputs: each layer is run on the text, and then its matrices are
//! written with error feedback.

use std::collections::HashMap;

use rayon::prelude::*;

use super::feedback::Feedback;
use super::files::{Files, by_type};
use super::guide::Guide;
use super::transcode::locate;
use super::{Loss, Outcome, PlannedTensor, Settings};
use crate::format::lattice::Lattice;
use crate::format::measure::SquaredError;
use crate::forward::{Chunks, Moments, Network, collect_moments};
use crate::model::Model;
use crate::model::imatrix::Imatrix;
use crate::model::importance::{Columns, Importance};
use crate::model::reader::Reader;
use crate::model::role::Role;
use crate::text::listing;

/// Rows that a thread rounds together.
const PANEL_ROWS: u64 = 192;

pub struct Calibration<'a> {
    pub model: &'a Model,
    pub network: Network<'a>,
    pub chunks: Chunks,
}

impl Calibration<'_> {
    pub fn steps(&self) -> u64 {
        self.network.steps(&self.chunks)
    }

    /// A pass of its own for a size target. Gives each column's mean square input, and what an error there
    /// costs with feedback.
    pub fn measure(&self, settings: &Settings<'_>) -> anyhow::Result<(Importance, Importance)> {
        let (mut squares, mut costs) = (Importance::default(), Importance::default());
        self.for_each_input(settings, |moments| {
            let Some(diagonal) = usable_diagonal(&moments) else { return Ok(()) };
            let feedback = Feedback::new(moments.mean.as_ref(), damping(&moments));
            for tensor in &moments.matrices {
                let cost = feedback.as_ref().map_or_else(|| diagonal.clone(), Feedback::costs);
                squares.insert(tensor, Columns::measured(tensor, diagonal.clone()));
                costs.insert(tensor, Columns::measured(tensor, cost));
            }
            Ok(())
        })?;
        Ok((squares, costs))
    }

    /// Writes every matrix that has inputs and gets codes, and enters its loss.
    pub(super) fn write_matrices(
        &self,
        files: &[Files<'_>],
        settings: &Settings<'_>,
        outcome: &mut Outcome,
    ) -> anyhow::Result<()> {
        let tensors = &files[0].output.plan.tensors;
        let indices: HashMap<_, _> =
            tensors.iter().enumerate().map(|(index, tensor)| (&tensor.source.name, index)).collect();
        let mut imatrix = Imatrix { chunks: self.chunks.count() as u32, ..Imatrix::default() };
        let mut without_feedback = Vec::new();
        self.for_each_input(settings, |moments| {
            let importance =
                usable_diagonal(&moments).map(|diagonal| Columns::measured(moments.matrices[0], diagonal).values);
            // By the name of the format that they are rotated for.
            let mut factored = HashMap::new();
            for source in &moments.matrices {
                imatrix.entries.extend(importance.as_ref().map(|_| (source.name(), moments.squares.clone())));
                let index = indices[&source.name];
                for alike in by_type(files, index) {
                    let planned = alike[0].1;
                    let Some(lattice) = Lattice::of(planned.to).filter(|_| !planned.is_copied()) else { continue };
                    let rotation = planned.to.rotate_input.map(|_| planned.to.name());
                    let feedback = factored.entry(rotation).or_insert_with(|| match rotation {
                        Some(_) => Feedback::new(
                            Feedback::rotated(moments.mean.as_ref(), &lattice).as_ref(),
                            damping(&moments),
                        ),
                        None => Feedback::new(moments.mean.as_ref(), damping(&moments)),
                    });
                    without_feedback.extend(feedback.is_none().then(|| source.name()));
                    let guide = Guide::new(
                        &lattice,
                        importance.as_deref(),
                        feedback.as_ref(),
                        settings.effort,
                        rotation.is_some(),
                    );
                    let write = |start, blocks: &[u8]| {
                        alike.iter().try_for_each(|&(output, planned)| Ok(files[output].write(planned, start, blocks)?))
                    };
                    let loss = self.encode(planned, &guide, settings, &write)?;
                    alike.iter().for_each(|&(output, _)| outcome.losses[output][index] = Some(loss));
                }
            }
            Ok(())
        })?;
        if !without_feedback.is_empty() {
            let names = listing(&without_feedback, 3);
            outcome
                .warnings
                .push(format!("the inputs of {names} are zero or overflow, so there is no error feedback there"));
        }
        outcome.imatrix = Some(imatrix);
        Ok(())
    }

    fn for_each_input(
        &self,
        settings: &Settings<'_>,
        consume: impl FnMut(Moments<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let progress = |tokens| {
            (settings.progress)(tokens);
            settings.check_interrupted()
        };
        collect_moments(&self.network, &self.chunks, &progress, consume)
    }

    fn encode(
        &self,
        planned: &PlannedTensor,
        guide: &Guide<'_>,
        settings: &Settings<'_>,
        write: &(dyn Fn(u64, &[u8]) -> anyhow::Result<()> + Sync),
    ) -> anyhow::Result<Loss> {
        let (source, to) = (&planned.source, planned.to);
        let panel_weights = PANEL_ROWS * source.row_length();
        let panels = (0..source.weights().div_ceil(panel_weights)).into_par_iter().map(|panel| {
            settings.check_interrupted()?;
            let range = panel * panel_weights..source.weights().min((panel + 1) * panel_weights);
            let mut reader = Reader::default();
            let weights = reader.decode(self.model, source, &range)?;
            let (start, bytes) = to.extent(&range);
            let (mut blocks, mut decoded) = (vec![0; bytes], vec![0.0; weights.len()]);
            let encoded = guide.encode(to, weights, &mut blocks);
            let encoded = encoded.map_err(|error| locate(error, self.model, source, range.start))?;
            to.decode(&blocks, &mut decoded)?;
            write(start, &blocks)?;
            Ok(Loss { error: SquaredError::between(weights, &decoded), clamped_blocks: encoded.clamped_blocks })
        });
        let mut total = Loss::default();
        panels.collect::<anyhow::Result<Vec<_>>>()?.into_iter().for_each(|loss| total += loss);
        Ok(total)
    }
}

/// Damping keeps feedback from fitting the accidents of the text, which grow with the columns that it has for each
/// token. A tied embedding is also looked up, where feedback only adds to the error, so it is damped more.
fn damping(moments: &Moments<'_>) -> f32 {
    let least = if Role::of(&moments.matrices[0].name()) == Role::Embedding { 0.25 } else { 0.1 };
    least + 3.0 * moments.mean.nrows() as f32 / moments.tokens as f32
}

fn usable_diagonal(moments: &Moments<'_>) -> Option<Vec<f32>> {
    Some(moments.diagonal()).filter(|diagonal| diagonal.iter().all(|value| value.is_finite()))
}
