//! Quantizing with the model's own inputs: as soon as the text has passed a site, its matrices are written with error
//! feedback.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::files::{OpenFiles, by_type};
use super::writer::{Outcome, Writer};
use crate::arch::SiteKind;
use crate::calibrate::importance::{Columns, Importance};
use crate::calibrate::{Calibration, Statistics};
use crate::error::Result;
use crate::format::{Format, registry};
use crate::model::Tensor;
use crate::model::imatrix::{MeasuredEntry, MeasuredImatrix};
use crate::monitor::{Monitor, Stage};
use crate::quantize::encode::{Encoding, ErrorFeedback, Loss, Transcoder, damping};
use crate::text::{listing, plural};

/// Rows that a thread rounds together.
const PANEL_ROWS: u64 = 192;

/// Where calibration could do less than it should.
#[derive(Default)]
struct Shortfalls {
    /// Tensor names.
    unusable_inputs: BTreeSet<String>,
    /// Layer and expert.
    idle_experts: BTreeSet<(usize, usize)>,
}

/// A pass of its own, for a size target. Gives each column's mean square input, and what an error there costs once
/// feedback has made up for what it can.
pub fn measure_costs(calibration: &Calibration, monitor: &dyn Monitor) -> Result<(Importance, Importance)> {
    monitor.start(Stage::Measuring, calibration.steps());
    let (mut squares, mut costs) = (Importance::default(), Importance::default());
    calibration.collect(monitor, &mut |statistics| {
        let Some(diagonal) = finite_diagonal(statistics) else { return Ok(()) };
        // One factor stands for every candidate's.
        let cost = feedback(calibration, statistics, &registry::Q4_0)
            .map_or_else(|| diagonal.clone(), |feedback| feedback.costs());
        for tensor in statistics.consumers {
            squares.insert_expert(tensor, statistics.tap.expert, diagonal.clone());
            costs.insert_expert(tensor, statistics.tap.expert, cost.clone());
        }
        Ok(())
    })?;
    Ok((squares, costs))
}

impl Writer<'_> {
    /// Writes every matrix that has inputs and is quantized, and enters its loss.
    pub(super) fn write_calibrated(
        &self,
        calibration: &Calibration,
        files: &[OpenFiles<'_>],
        outcome: &mut Outcome,
    ) -> Result<MeasuredImatrix> {
        let tensors = &files[0].output.plan.tensors;
        let indices: HashMap<_, _> =
            tensors.iter().enumerate().map(|(index, tensor)| (&tensor.source.name, index)).collect();
        let (mut entries, mut shortfalls) = (BTreeMap::<_, MeasuredEntry>::new(), Shortfalls::default());
        calibration.collect(self.monitor, &mut |statistics| {
            let Statistics { tap, consumers, mean_squares, tokens, .. } = *statistics;
            shortfalls.idle_experts.extend(tap.expert.filter(|_| tokens == 0).map(|expert| (tap.site.layer, expert)));
            let importance =
                finite_diagonal(statistics).map(|values| Arc::new(Columns::measured(consumers[0], values)));
            let mut factored = HashMap::new();
            for source in consumers {
                let entry = entries.entry(source.name()).or_default();
                entry.mean_squares.extend(mean_squares);
                entry.tokens.push(tokens);

                let index = indices[&source.name];
                for alike in by_type(files, index) {
                    let (planned, format) = (alike[0].1, alike[0].1.to);
                    if planned.is_copied() || !format.is_quantized() {
                        continue;
                    }
                    let feedback = factored.entry(ErrorFeedback::kind(format));
                    let feedback = feedback.or_insert_with(|| self::feedback(calibration, statistics, format));
                    shortfalls.unusable_inputs.extend(feedback.is_none().then(|| source.name()));
                    let encoding = self.settings.calibrated(format, importance.clone(), feedback.as_ref());
                    let write = |start, blocks: &[u8]| {
                        alike.iter().try_for_each(|&(output, planned)| Ok(files[output].write(planned, start, blocks)?))
                    };
                    let loss = self.encode(&planned.source, weights_of(source, tap.expert), &encoding, &write)?;
                    alike
                        .iter()
                        .for_each(|&(output, _)| *outcome.losses[output][index].get_or_insert_default() += loss);
                }
            }
            Ok(())
        })?;
        outcome.warnings.extend(shortfalls.warnings());
        entries.retain(|_, entry| entry.mean_squares.iter().all(|square| square.is_finite()));
        Ok(MeasuredImatrix { entries, chunks: calibration.chunks.count(), chunk_tokens: calibration.chunks.length })
    }

    fn encode(
        &self,
        source: &Tensor,
        weights: Range<u64>,
        encoding: &Encoding<'_>,
        write: &(dyn Fn(u64, &[u8]) -> Result<()> + Sync),
    ) -> Result<Loss> {
        let panel_weights = PANEL_ROWS * source.row_length();
        let starts: Vec<_> = weights.clone().step_by(panel_weights as usize).collect();
        let panels = starts.into_par_iter().map(|first| {
            self.monitor.check_interrupted()?;
            let range = first..weights.end.min(first + panel_weights);
            let ((input_start, input_bytes), (start, bytes)) =
                (source.unscaled().format().extent(&range), encoding.format.extent(&range));
            let (mut input, mut blocks) = (vec![0; input_bytes], vec![0; bytes]);
            source.unscaled().read(input_start, &mut input)?;
            let loss = Transcoder::default().convert(source, first, &input, encoding, &mut blocks)?;
            write(start, &blocks).map(|()| loss)
        });
        let mut total = Loss::default();
        panels.collect::<Result<Vec<_>>>()?.into_iter().for_each(|loss| total += loss);
        Ok(total)
    }
}

fn feedback(calibration: &Calibration, statistics: &Statistics<'_>, format: &Format) -> Option<ErrorFeedback> {
    let is_looked_up = statistics.tap.site.kind == SiteKind::Output && calibration.network.is_tied();
    ErrorFeedback::new(statistics.hessian.lower.view(), damping(statistics.hessian, is_looked_up), format)
}

fn weights_of(tensor: &Tensor, expert: Option<usize>) -> Range<u64> {
    let each = tensor.weights() / tensor.experts();
    expert.map_or(0..tensor.weights(), |expert| expert as u64 * each..(expert as u64 + 1) * each)
}

fn finite_diagonal(statistics: &Statistics<'_>) -> Option<Vec<f32>> {
    Some(statistics.hessian.diagonal()).filter(|diagonal| diagonal.iter().all(|value| value.is_finite()))
}

impl Shortfalls {
    fn warnings(&self) -> Vec<String> {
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
