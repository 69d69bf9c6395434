//! Quantizing with the model's own inputs: as soon as the text has passed a site, its matrices are written with error
//! feedback.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::{OpenFiles, by_type};
use super::journal::OpenJournal;
use super::writer::{Outcome, Writer};
use crate::arch::Linear;
use crate::calibrate::importance::Columns;
use crate::calibrate::{self, Calibration, Consumer, Statistics};
use crate::error::Result;
use crate::forward::{Backend, ForwardPass, State, on_device};
use crate::model::imatrix::MeasuredImatrix;
use crate::monitor::Stage;
use crate::quantize::encode::{Fitting, Loss, feedback_at, feedback_kind, finite_diagonal};
use crate::text::{listing, plural};

/// What has become of the matrices so far.
#[derive(Serialize, Deserialize)]
struct Tally {
    /// As in an [`Outcome`].
    losses: Vec<Vec<Option<Loss>>>,
    shortfalls: Shortfalls,
}

/// Where calibration could do less than it should.
#[derive(Default, Serialize, Deserialize)]
struct Shortfalls {
    /// Tensor names.
    unusable_inputs: BTreeSet<String>,
    /// Layer and expert.
    idle_experts: BTreeSet<(usize, usize)>,
}

struct Rounding<'a, B> {
    writer: &'a Writer<'a>,
    pass: &'a ForwardPass<'a, B>,
    files: &'a [OpenFiles<'a>],
    /// Each tensor's place in the plans.
    indices: HashMap<&'a [u8], usize>,
    /// With one, there is a single output, and blocks go here first: the quantized lane reads them back.
    journal: Option<&'a OpenJournal>,
    /// By tensor and matrix.
    written: HashSet<(usize, usize)>,
    tally: Tally,
}

impl Writer<'_> {
    /// Writes every matrix that has inputs and is quantized, and enters its loss. There is no importance matrix from a
    /// pass that went on from an earlier one.
    pub(super) fn write_calibrated(
        &self,
        calibration: &Calibration,
        files: &[OpenFiles<'_>],
        outcome: &mut Outcome,
    ) -> Result<Option<MeasuredImatrix>> {
        calibration.chunks(self.monitor)?;
        let output = files[0].output;
        let journal = output
            .journal
            .as_ref()
            .map(|journal| journal.open(&output.plan, self.whole_digest(&output.plan)?, self.monitor));
        let journal = journal.transpose()?;
        let result = on_device!(calibration.device, self.monitor, |backend| {
            self.round_all(&calibration.pass(backend, Stage::Quantizing, self.monitor)?, files, journal.as_ref())
        });
        let (tally, imatrix) =
            result.map_err(|error| output.journal.iter().fold(error, |error, journal| journal.mention(error)))?;
        if let Some(journal) = &journal {
            for index in (0..output.plan.tensors.len()).filter(|&index| tally.losses[0][index].is_some()) {
                journal
                    .copy_out(index, |start, bytes| Ok(files[0].write(&output.plan.tensors[index], start, bytes)?))?;
            }
        }
        outcome.losses = tally.losses;
        outcome.warnings.extend(tally.shortfalls.warnings());
        Ok(imatrix)
    }

    fn round_all<B: Backend>(
        &self,
        pass: &ForwardPass<'_, B>,
        files: &[OpenFiles<'_>],
        journal: Option<&OpenJournal>,
    ) -> Result<(Tally, Option<MeasuredImatrix>)> {
        let tensors = &files[0].output.plan.tensors;
        let (tally, state) = match journal.map_or(Ok(None), |journal| journal.load(pass.backend))? {
            Some((tally, None)) => return Ok((tally, None)),
            Some((tally, Some(state))) => {
                self.monitor.note(&format!(
                    "Going on after {} of {}",
                    plural(state.layer, "layer"),
                    pass.network.layers.len()
                ));
                (tally, state)
            }
            None => {
                let tally =
                    Tally { losses: vec![vec![None; tensors.len()]; files.len()], shortfalls: Shortfalls::default() };
                (tally, pass.start(1 + usize::from(journal.is_some()))?)
            }
        };
        let (indices, is_whole) =
            (tensors.iter().map(|tensor| &tensor.source.name[..]).zip(0..).collect(), state.layer == 0);
        let mut rounding = Rounding { writer: self, pass, files, indices, journal, written: HashSet::new(), tally };
        let imatrix = calibrate::collect(pass, state, &mut rounding)?;
        journal.map(|journal| journal.save(pass.backend, &rounding.tally, None)).transpose()?;
        Ok((rounding.tally, is_whole.then_some(imatrix)))
    }
}

impl<B: Backend> Consumer<B::Matrix> for Rounding<'_, B> {
    fn consume(&mut self, statistics: &Statistics<'_, B::Matrix>) -> Result<()> {
        let (Statistics { tap, consumers, correction, tokens, .. }, Self { writer, pass, files, journal, .. }) =
            (statistics, &*self);
        let (writer, pass, files, journal, correction) = (*writer, *pass, *files, *journal, *correction);
        let (Tally { losses, shortfalls }, matrix) = (&mut self.tally, tap.expert.unwrap_or(0));
        shortfalls.idle_experts.extend(tap.expert.filter(|_| *tokens == 0).map(|expert| (tap.site.layer, expert)));
        let importance = finite_diagonal(statistics).map(|values| Arc::new(Columns::measured(consumers[0], values)));
        let mut factored = HashMap::<_, Option<_>>::new();
        for source in *consumers {
            let index = self.indices[&source.name[..]];
            for alike in by_type(files, index) {
                let (planned, format) = (alike[0].1, alike[0].1.to);
                if planned.is_copied() || !format.is_quantized() {
                    continue;
                }
                let feedback = match factored.entry(feedback_kind(format)) {
                    Entry::Occupied(entry) => entry.into_mut().as_ref(),
                    Entry::Vacant(entry) => entry.insert(feedback_at(pass, statistics, format)?).as_ref(),
                };
                shortfalls.unusable_inputs.extend(feedback.is_none().then(|| source.name()));
                let encoding = &writer.settings.calibrated(format, importance.clone());
                let write = |start, blocks: &[u8]| match journal {
                    Some(journal) => journal.write(index, start, blocks),
                    None => {
                        alike.iter().try_for_each(|&(output, planned)| Ok(files[output].write(planned, start, blocks)?))
                    }
                };
                let fitting =
                    Fitting { backend: pass.backend, encoding, feedback, correction, monitor: writer.monitor };
                let loss = fitting.encode(&planned.source, matrix, &write)?;
                alike.iter().for_each(|&(output, _)| *losses[output][index].get_or_insert_default() += loss);
                self.written.insert((index, matrix));
            }
        }
        Ok(())
    }

    fn quantized(&self, linear: &Linear) -> Option<Linear> {
        let index = *self.indices.get(&linear.weight.name[..])?;
        let journal = self.journal.filter(|_| self.written.contains(&(index, linear.index())))?;
        Some(Linear { weight: journal.tensor(index), ..linear.clone() })
    }

    fn between_layers(&mut self, state: &State<B::Matrix>) -> Result<()> {
        let Some(journal) = self.journal.filter(|journal| journal.is_due()) else { return Ok(()) };
        self.writer.model.check_unchanged()?;
        journal.save(self.pass.backend, &self.tally, Some(state))
    }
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
