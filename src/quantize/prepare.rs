//! What comes between opening a model and planning an output for it: probing it, and equalizing it or undoing that.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::importance::ImportanceLookup;
use super::method::{EqualizePolicy, ImportanceSource};
use super::options::QuantizeOptions;
use super::plan::{Plan, PlannedTensor, SavedPlan, needs_tensor_scale};
use crate::arch::Network;
use crate::arch::scale_tensors::can_add_scale;
use crate::base::monitor::Monitor;
use crate::calibrate::{Calibration, FirstInputs, Probe};
use crate::error::{Context, Remedy, Result, ensure};
use crate::forward::{Tokenizer, network_to_run, tokenizer_to_run};
use crate::model::importance::Importance;
use crate::model::{Model, Tensor, is_remote};
use crate::round::{Costs, measure_costs};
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
    first_inputs: OnceLock<Option<Arc<FirstInputs>>>,
    costs: OnceLock<Costs>,
}

impl Prepared {
    /// `measured` is its own, or stands in for what calibration will measure.
    pub(super) fn importance<'a>(&'a self, measured: &'a Importance) -> ImportanceLookup<'a> {
        ImportanceLookup::new(&self.model, measured, self.first_inputs.get().and_then(Option::as_ref))
    }

    /// Before a matrix is encoded with a search. It is done once, and not on a thread of the pool, whose work it would wait for.
    pub(super) fn measure_first_inputs(&self) {
        if !is_remote(self.model.path()) {
            self.first_inputs.get_or_init(|| FirstInputs::of(&self.model).map(Arc::new));
        }
    }

    /// None without calibration. They are measured once, for all the outputs that are encoded from this model.
    pub(super) fn costs(&self, monitor: &dyn Monitor) -> Result<Option<&Costs>> {
        if let (Some(calibration), None) = (&self.calibration, self.costs.get()) {
            let costs = measure_costs(calibration, monitor)?;
            self.costs.get_or_init(|| costs);
        }
        Ok(self.costs.get())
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
            calibration: self.calibration.as_ref().map(|text| text.with_model(&model)).transpose()?,
            model,
            scales: self.scales.clone(),
            probe: self.probe.clone(),
            measured: self.measured.clone(),
            first_inputs: self.first_inputs.clone(),
            costs: OnceLock::new(),
        }))
    }
}

pub struct Preparer<'a> {
    options: &'a QuantizeOptions,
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
    from_text: OnceCell<Probe>,
    /// Outputs that are prepared alike share a reading of the model.
    made: Vec<Arc<Prepared>>,
}

impl<'a> Preparer<'a> {
    pub fn new(
        options: &'a QuantizeOptions,
        input: &'a Model,
        imatrix: &'a Importance,
        calibration: Option<&'a Calibration>,
        monitor: &'a dyn Monitor,
    ) -> Result<Self> {
        let (original, recorded) = (unequalized(input)?, Scales::of(input.metadata())?);
        let (tokenizer, probe, from_text, made) = Default::default();
        Ok(Self {
            options,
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
    pub fn will_equalize(&self, policy: EqualizePolicy) -> Result<bool> {
        let equalizes = self.recorded.is_empty() && self.policy(policy) == EqualizePolicy::Equalize;
        if equalizes {
            self.network()?;
        }
        if self.probes(equalizes) {
            self.tokenizer()?;
        }
        Ok(equalizes)
    }

    /// The method's own, or else what an output's recipe asks for.
    fn policy(&self, of_recipe: EqualizePolicy) -> EqualizePolicy {
        self.options.method.equalize.unwrap_or(of_recipe)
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
        match self.options.method.importance {
            ImportanceSource::Probe => true,
            ImportanceSource::Estimate => needs_importance,
            ImportanceSource::Imatrix { .. } | ImportanceSource::Calibration { .. } => false,
        }
    }

    /// `types` is a plan for the input as it is, unless a size target is still to choose the types.
    pub fn prepare(
        &mut self,
        policy: EqualizePolicy,
        needs_importance: bool,
        types: Option<&Plan>,
    ) -> Result<Arc<Prepared>> {
        let (measures, equalizes) = (self.options.measures() || types.is_none(), self.will_equalize(policy)?);
        let probe = if measures && self.probes(equalizes || needs_importance) { Some(self.probe()?) } else { None };
        if !equalizes {
            let undoes = self.policy(policy) == EqualizePolicy::Undo;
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
        let mut inputs = match (&probe, self.calibration) {
            (Some(probe), _) => probe.importance(&network)?,
            (None, Some(calibration)) => self.quick_probe(calibration)?.importance(&network)?,
            (None, None) => self.imatrix.clone(),
        };
        // An importance matrix may cover only some tensors, and a rotated format needs every site equalized.
        if !equalizer.is_covered_by(&inputs) && self.tokenizer().is_ok() {
            inputs = inputs.filled_from(&self.probe()?.importance(&network)?);
        }
        let scales = equalizer.scales(&inputs, self.monitor)?;
        self.share(scales, probe)
    }

    /// The output gets just the scales that the plan has, so one with none is never equalized.
    pub fn prepare_saved(&mut self, saved: &SavedPlan) -> Result<Arc<Prepared>> {
        let is_equalized = !saved.scales.is_empty();
        ensure!(
            self.options.method.equalize.is_none_or(|policy| (policy == EqualizePolicy::Equalize) == is_equalized),
            Invalid,
            "the plan is for a model that is {}equalized; make a new plan to change that",
            if is_equalized { "" } else { "not " }
        );
        let probe = match (&self.options.method.importance, &saved.probe) {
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
        let calibration = self.calibration.map(|text| text.with_model(&model)).transpose()?;
        let (first_inputs, costs) = Default::default();
        self.made.push(Arc::new(Prepared { model, scales, probe, measured, calibration, first_inputs, costs }));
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
        scales.apply_to_importance(&mut importance, model)?;
        Ok(importance)
    }

    fn probe(&self) -> Result<Probe> {
        if let Some(probe) = self.probe.get() {
            return Ok(probe.clone());
        }
        let probe = Probe::run(&self.network()?, self.tokenizer()?, self.monitor)?;
        Ok(self.probe.get_or_init(|| probe).clone())
    }

    /// From the user's text. A run that can be resumed, or that has text to write, takes the built-in sample, so that its plan is
    /// made before any long work and is the same on every device.
    fn quick_probe(&self, calibration: &Calibration) -> Result<Probe> {
        if self.options.method.journal || calibration.corpus.own_chunks > 0 {
            return self.probe();
        }
        if let Some(probe) = self.from_text.get() {
            return Ok(probe.clone());
        }
        let probe = calibration.quick_importance(self.monitor)?;
        Ok(self.from_text.get_or_init(|| probe).clone())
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
