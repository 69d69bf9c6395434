//! What comes between opening a model and planning an output for it: probing it, and equalizing it or undoing that.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::importance::ColumnImportance;
use super::plan::{Plan, PlannedTensor, SavedPlan, needs_tensor_scale};
use super::request::{ImportanceSource, Request};
use crate::arch::Network;
use crate::arch::scale_tensors::can_add_scale;
use crate::calibrate::importance::Importance;
use crate::calibrate::{Calibration, FirstInputs, Probe};
use crate::error::{Context, Remedy, Result, ensure};
use crate::forward::{Tokenizer, network_to_run, tokenizer_to_run};
use crate::model::{Model, Tensor, is_remote};
use crate::monitor::Monitor;
use crate::transform::equalize::Equalizer;
use crate::transform::{Scales, unequalized, with_tensor_scales};

/// The model that one output is encoded from, with all that was measured in that model's own terms.
pub struct Prepared {
    pub model: Model,
    /// Those of `model`; empty unless it is equalized.
    pub scales: Scales,
    pub probe: Option<Probe>,
    pub(super) measured: Importance,
    pub(super) calibration: Option<Calibration>,
    first_inputs: Option<Arc<FirstInputs>>,
}

impl Prepared {
    /// `measured` is its own, or stands in for what calibration will measure.
    pub(super) fn importance<'a>(&'a self, measured: &'a Importance) -> ColumnImportance<'a> {
        ColumnImportance::new(&self.model, measured, self.first_inputs.as_ref())
    }

    /// With a `.scale` tensor for each of these matrices that needs one and can have one.
    pub(super) fn with_tensor_scales(
        self: Arc<Self>,
        tensors: Vec<&PlannedTensor>,
        measures: bool,
    ) -> Result<Arc<Self>> {
        let takes_one = |tensor: &&PlannedTensor| {
            needs_tensor_scale(tensor) && can_add_scale(&self.model, &tensor.source, tensor.to)
        };
        let matrices = Vec::from_iter(
            tensors.into_iter().filter(takes_one).filter_map(|tensor| self.model.tensor(&tensor.source.name())),
        );
        if matrices.is_empty() {
            return Ok(self);
        }
        let model = with_tensor_scales(&self.model, &matrices, measures)?;
        Ok(Arc::new(Self {
            calibration: self.calibration.as_ref().map(|text| text.of_another(&model)).transpose()?,
            model,
            scales: self.scales.clone(),
            probe: self.probe.clone(),
            measured: self.measured.clone(),
            first_inputs: self.first_inputs.clone(),
        }))
    }
}

/// What an output's recipe asks for, where the request leaves it open.
#[derive(Clone, Copy, PartialEq)]
pub enum Inclination {
    Equalize,
    /// Give an equalized model's tensors back as the original had them.
    Undo,
    Neither,
}

pub struct Preparer<'a> {
    request: &'a Request,
    input: &'a Model,
    /// The scales that the input has, and the input without them. All importance is measured on the latter.
    recorded: Scales,
    original: Model,
    imatrix: &'a Importance,
    calibration: Option<&'a Calibration>,
    monitor: &'a dyn Monitor,
    /// These three are made once, for all the outputs that need them.
    tokenizer: OnceCell<Tokenizer>,
    probe: OnceCell<Probe>,
    from_text: OnceCell<Importance>,
    /// Outputs that are prepared alike share a reading of the model.
    made: Vec<Arc<Prepared>>,
}

impl<'a> Preparer<'a> {
    pub fn new(
        request: &'a Request,
        input: &'a Model,
        imatrix: &'a Importance,
        calibration: Option<&'a Calibration>,
        monitor: &'a dyn Monitor,
    ) -> Result<Self> {
        let (original, recorded) = (unequalized(input)?, Scales::of(input.metadata())?);
        let (tokenizer, probe, from_text, made) = Default::default();
        Ok(Self {
            request,
            input,
            recorded,
            original,
            imatrix,
            calibration,
            monitor,
            tokenizer,
            probe,
            from_text,
            made,
        })
    }

    /// Whether [`Preparer::prepare`] will choose new scales. It fails if it should, and the model cannot be run.
    pub fn will_equalize(&self, inclination: Inclination) -> Result<bool> {
        let equalizes =
            self.recorded.is_empty() && self.request.equalize.unwrap_or(inclination == Inclination::Equalize);
        if equalizes {
            self.network()?;
        }
        if self.probes(equalizes) {
            self.tokenizer()?;
        }
        Ok(equalizes)
    }

    /// Fails unless importance is given or can be probed for.
    pub fn check_importance(&self) -> Result<()> {
        if self.probes(true) {
            self.network().map_err(|error| error.with_remedy(Remedy::UseImatrix))?;
            self.tokenizer()?;
        }
        Ok(())
    }

    pub fn is_input_equalized(&self) -> bool {
        !self.recorded.is_empty()
    }

    pub fn probes(&self, needs_importance: bool) -> bool {
        match self.request.importance {
            ImportanceSource::Probe => true,
            ImportanceSource::Estimate => needs_importance,
            ImportanceSource::Imatrix { .. } | ImportanceSource::Calibration { .. } => false,
        }
    }

    /// `types` is a plan for the input as it is, unless a size target is still to choose the types.
    pub fn prepare(
        &mut self,
        inclination: Inclination,
        needs_importance: bool,
        types: Option<&Plan>,
    ) -> Result<Arc<Prepared>> {
        let (equalize, measures) = (self.request.equalize, self.request.measures() || types.is_none());
        let equalizes = self.will_equalize(inclination)?;
        let probe = (measures && self.probes(equalizes || needs_importance)).then(|| self.probe()).transpose()?;
        if !equalizes {
            let undoes = equalize.map_or(inclination == Inclination::Undo, |equalize| !equalize);
            return self.share(if undoes { Scales::default() } else { self.recorded.clone() }, probe);
        }
        let network = self.network()?;
        let types: HashMap<_, _> =
            types.iter().flat_map(|plan| &plan.tensors).map(|one| (&one.source.name, one.to)).collect();
        let planned = |tensor: &Tensor| types.get(&tensor.name).copied();
        let equalizer = Equalizer::new(&network, &planned)?;
        if !measures || equalizer.is_idle() {
            return self.share(equalizer.stand_in(), probe);
        }
        let probed = probe.as_ref().map(|probe| probe.importance(&network)).transpose()?;
        let inputs = probed.as_ref().or(self.importance_from_text(&network)?).unwrap_or(self.imatrix);
        // An importance matrix may cover only some tensors, and a rotated format needs every site equalized.
        let has_gaps = !equalizer.is_covered_by(&|tensor| Some(&inputs.of(tensor)?.values[..]));
        let filler = (has_gaps && self.tokenizer().is_ok()).then(|| self.probe()?.importance(&network)).transpose()?;
        let mean_squares =
            |tensor: &Tensor| Some(&inputs.of(tensor).or_else(|| filler.as_ref()?.of(tensor))?.values[..]);
        let scales = equalizer.scales(&mean_squares, self.monitor)?;
        self.share(scales, probe)
    }

    /// The output gets just the scales that the plan has, so one with none is never equalized.
    pub fn prepare_saved(&mut self, saved: &SavedPlan) -> Result<Arc<Prepared>> {
        let is_equalized = !saved.scales.is_empty();
        ensure!(
            self.request.equalize.is_none_or(|equalize| equalize == is_equalized),
            Invalid,
            "the plan is for a model that is {}equalized; make a new plan to change that",
            if is_equalized { "" } else { "not " }
        );
        let probe = match (&self.request.importance, &saved.probe) {
            (ImportanceSource::Estimate | ImportanceSource::Probe, Some(probe)) => Some(probe.clone()),
            (ImportanceSource::Probe, None) => Some(self.probe()?),
            _ => None,
        };
        self.share(saved.scales.clone(), probe).context("the plan does not fit this model")
    }

    fn share(&mut self, scales: Scales, probe: Option<Probe>) -> Result<Arc<Prepared>> {
        if let Some(same) = self.made.iter().find(|made| (&made.scales, &made.probe) == (&scales, &probe)) {
            return Ok(Arc::clone(same));
        }
        let model = if scales == self.recorded {
            self.input.derive(self.input.metadata().clone(), self.input.tensors().to_vec())
        } else {
            ensure!(
                scales.is_empty() || self.recorded.is_empty(),
                Invalid,
                "it is equalized already, with other scales"
            );
            scales.apply(&self.original)?
        };
        let measured = self.importance_in(&model, &scales, probe.as_ref())?;
        let calibration = self.calibration.map(|text| text.of_another(&model)).transpose()?;
        let first_inputs = (!is_remote(model.path())).then(|| FirstInputs::of(&model)).flatten().map(Arc::new);
        self.made.push(Arc::new(Prepared { model, scales, probe, measured, calibration, first_inputs }));
        Ok(Arc::clone(&self.made[self.made.len() - 1]))
    }

    /// What is nearest to the importance that calibration will measure.
    pub fn probed_importance(&self, prepared: &Prepared) -> Result<Importance> {
        self.importance_in(&prepared.model, &prepared.scales, Some(&self.probe()?))
    }

    /// The probe's or the importance matrix's, for a model with these scales.
    fn importance_in(&self, model: &Model, scales: &Scales, probe: Option<&Probe>) -> Result<Importance> {
        let mut importance = match probe {
            Some(probe) => probe.importance(&Network::of(model)?)?,
            None => self.imatrix.clone(),
        };
        for (name, factors) in scales.by_consumer(model)? {
            importance.divide_inputs(&name, &factors);
        }
        Ok(importance)
    }

    fn probe(&self) -> Result<Probe> {
        if self.probe.get().is_none() {
            let _ = self.probe.set(Probe::run(&self.network()?, self.tokenizer()?, self.monitor)?);
        }
        Ok(self.probe.get().expect("it was just set").clone())
    }

    fn importance_from_text(&self, network: &Network) -> Result<Option<&Importance>> {
        if let Some(calibration) = self.calibration.filter(|_| self.from_text.get().is_none()) {
            let _ = self.from_text.set(calibration.glance(self.monitor)?.importance(network)?);
        }
        Ok(self.from_text.get())
    }

    fn network(&self) -> Result<Network> {
        network_to_run(&self.original)
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        if let Some(tokenizer) = self.tokenizer.get() {
            return Ok(tokenizer);
        }
        let tokenizer = tokenizer_to_run(&self.original).map_err(|error| error.with_remedy(Remedy::UseImatrix))?;
        Ok(self.tokenizer.get_or_init(|| tokenizer))
    }
}
