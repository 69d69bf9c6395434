//! One run: open and check all that it needs, plan its outputs, then write them. Measuring can take minutes, so whatever
//! can be refused is refused in an earlier step.

use std::sync::Arc;

use super::encode::PANEL_ROWS;
use super::input;
use super::naming::OutputName;
use super::plan::{
    Budget, Digests, Plan, PlanOptions, PlanWarning, Preset, Recipe, SavedPlan, Split, TypeList, read_rules,
};
use super::planner::{Planned, Planner};
use super::prepare::Preparer;
use super::request::{Goal, ImportanceSource, NamedRecipe, Request};
use super::self_check::SelfCheck;
use super::sources::{Sources, request_digest};
use super::targets::{Targets, journal};
use super::write::{self, Journal, Outcome, Output};
use crate::arch::{Memory, Network};
use crate::calibrate::{Calibration, Forecast};
use crate::error::{Context, Result, ensure};
use crate::format::{Effort, Format};
use crate::forward::{Arithmetic, Device, DeviceChoice};
use crate::import::{self, Imported};
use crate::model::Model;
use crate::monitor::Monitor;
use crate::output::{Inputs, Target};

pub struct Job {
    pub request: Request,
    pub model: Model,
    pub import_warnings: Vec<String>,
    pub sources: Sources,
    types: Types,
    options: PlanOptions,
    names: Vec<OutputName>,
    /// The files that no output may replace.
    inputs: Inputs,
}

/// A goal, with its files read.
enum Types {
    Recipes(Vec<NamedRecipe>),
    Saved(SavedPlan),
    Budgets(Vec<Budget>, Vec<&'static Format>),
}

impl Job {
    pub fn open(request: Request, monitor: &dyn Monitor) -> Result<Self> {
        let Imported { model, warnings: import_warnings } = input::open(&request)?;
        let types = Types::read(&request.goal, &model)?;
        let are_sizes = matches!(types, Types::Budgets(..));
        let names = OutputName::all(&request, &types.labels(), are_sizes)?;
        let journals = names.iter().map(|name| journal(&request, name)).collect::<Result<Vec<_>>>()?;
        let inputs = import::files(&model).into_iter().chain(request.other_inputs().cloned()).collect();
        let sources = Sources::open(&request, &model, &inputs, journals.iter().flatten().next(), monitor)?;
        let options = plan_options(&request, &types, &sources)?;
        let job = Self { request, model, import_warnings, sources, types, options, names, inputs };
        job.targets(monitor).check(&job.names, job.options.split)?;
        Ok(job)
    }

    /// Fails if there is too little memory to calibrate. The forecast is for a run that corrects, which may take hours.
    pub fn forecast(&self, monitor: &dyn Monitor) -> Result<Option<Forecast>> {
        // A size target's pass of its own is counted as one more output.
        let passes = self.names.len() + usize::from(matches!(self.types, Types::Budgets(..)));
        let rounds = |calibration: &&Calibration| calibration.corrects || passes > 0 && !self.request.dry_run;
        let Some(calibration) = self.sources.calibration.as_ref().filter(rounds) else { return Ok(None) };
        Ok(Some(Forecast::of(calibration, passes, PANEL_ROWS, monitor)?).filter(|_| calibration.corrects))
    }

    /// Decides every output's tensors and files, and saves the plan if that was asked for.
    pub fn plan(&self, monitor: &dyn Monitor) -> Result<Vec<Output>> {
        let Self { request, model: input, .. } = self;
        let options = &PlanOptions { digests: self.digests(monitor)?, ..self.options.clone() };

        let preparer =
            Preparer::new(request, input, &self.sources.measured, self.sources.calibration.as_ref(), monitor)?;
        let before_measuring = &|sizes: &[u64]| self.before_measuring(sizes);
        let mut planner = Planner { request, input, options, preparer, before_measuring, monitor };
        let mut plans = match &self.types {
            Types::Recipes(recipes) => planner.for_recipes(recipes)?,
            Types::Saved(saved) => vec![planner.for_saved(saved)?],
            Types::Budgets(budgets, candidates) => planner.for_budgets(budgets, candidates)?,
        };
        warn_of_twins(&mut plans, &self.types.labels());
        let targets = self.targets(monitor);
        let outputs =
            plans.into_iter().zip(&self.names).map(|((plan, prepared), name)| targets.output(plan, prepared, name));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        input.check_unchanged()?;
        if let Some(file) = targets.plan()? {
            let (Output { plan, prepared, .. }, mut label) = (&outputs[0], self.types.labels().swap_remove(0));
            if matches!(self.types, Types::Budgets(..)) {
                label = format!("{label}-{}", plan.commonest_type().to_uppercase());
            }
            file.write(
                SavedPlan::new(plan, &label, options, &prepared.scales, prepared.probe.as_ref()).to_json()?.as_bytes(),
            )?;
        }
        Ok(outputs)
    }

    pub fn run(&self, outputs: &[Output], monitor: &dyn Monitor) -> Result<Outcome> {
        let (mut outcome, mut measured) = write::write(outputs, self.request.effort, monitor)?;
        if let Some(file) = self.targets(monitor).imatrix()? {
            let Sources { calibration, merged, dataset, .. } = &self.sources;
            // A pass that corrects sees the quantized model's inputs.
            if let Some(calibration) = calibration.as_ref().filter(|text| measured.is_none() || text.corrects) {
                measured = Some(calibration.imatrix(monitor)?);
                self.model.check_unchanged()?;
            }
            measured.iter().chain(merged).try_for_each(|imatrix| file.write(&imatrix.to_gguf(dataset.as_deref())))?;
        }
        outcome.self_checks = self.self_checks(outputs, &mut outcome.warnings, monitor)?;
        Ok(outcome)
    }

    /// The files are whole by now, so what keeps one from being checked is only a warning.
    fn self_checks(
        &self,
        outputs: &[Output],
        warnings: &mut Vec<String>,
        monitor: &dyn Monitor,
    ) -> Result<Vec<Option<SelfCheck>>> {
        let mut checks = vec![None; outputs.len()];
        let (ImportanceSource::Calibration { device, .. }, Some(calibration), None) =
            (&self.request.importance, &self.sources.calibration, self.request.only_shard)
        else {
            return Ok(checks);
        };
        let is_on_card = calibration.device.card().is_some();
        let device = &Device::open(if is_on_card { device } else { &DeviceChoice::Cpu }, Arithmetic::Int8, monitor)?;
        for (output, check) in outputs.iter().zip(&mut checks).filter(|(output, _)| output.is_written()) {
            let path = &output.files[0].0;
            match SelfCheck::of(path, calibration, device, monitor) {
                Ok(result) => *check = Some(result),
                Err(error) => warnings.push(format!("{} was written, and not checked: {error}", path.display())),
            }
        }
        Ok(checks)
    }

    /// For a calibrated output. This reads the whole input, so it comes after the forecast.
    fn digests(&self, monitor: &dyn Monitor) -> Result<Option<Digests>> {
        let Self { request, model, sources, .. } = self;
        let Some(calibration) = sources.calibration_digest.filter(|_| request.records_provenance) else {
            return Ok(None);
        };
        // A plain dry run needs only their size.
        let request = if request.measures() { request_digest(request, model, monitor)? } else { 0 };
        Ok(Some(Digests { request, calibration }))
    }

    /// Once all that can be refused has been, for outputs of about these sizes.
    fn before_measuring(&self, sizes: &[u64]) -> Result<()> {
        let Request { dry_run, resume, skip_existing, only_shard, is_best, .. } = self.request;
        let Some(first) = self.names.first().filter(|_| !dry_run) else { return Ok(()) };
        // These write only a part, and which is not known yet. A journal is as large as its output.
        let copies = if resume || skip_existing || only_shard.is_some() { 0 } else { 1 + u64::from(is_best) };
        let bytes = sizes.iter().fold(0u64, |sum, size| sum.saturating_add(size.saturating_mul(copies)));
        Target::new(&first.path, &Inputs::default(), true)?.check_room(bytes)?;
        // A size target has the model write its text while it plans.
        if matches!(self.types, Types::Budgets(..)) {
            for name in &self.names {
                journal(&self.request, name)?.iter().try_for_each(Journal::begin)?;
            }
        }
        Ok(())
    }

    fn targets<'a>(&'a self, monitor: &'a dyn Monitor) -> Targets<'a> {
        Targets { request: &self.request, input: &self.model, inputs: &self.inputs, monitor }
    }
}

impl Types {
    fn read(goal: &Goal, model: &Model) -> Result<Self> {
        Ok(match goal {
            Goal::Recipes(recipes) => Self::Recipes(recipes.clone()),
            Goal::Budgets { budgets, candidates } => Self::Budgets(budgets.clone(), candidates.clone()),
            Goal::Memory { sizes, session, candidates } => {
                let network = Network::of(model).context("the model's memory cannot be worked out")?;
                let Memory { cache_bytes, compute_bytes, .. } = Memory::of(model, &network, *session);
                let budget = |&bytes| Budget::Memory {
                    bytes,
                    context: session.context,
                    taken: cache_bytes.saturating_add(compute_bytes),
                };
                Self::Budgets(sizes.iter().map(budget).collect(), candidates.clone())
            }
            Goal::SavedPlan(path) => Self::Saved(SavedPlan::read(path)?),
            Goal::Like(other) => {
                let list = TypeList::like(&import::open(other)?.model);
                let label = list.file_type.and_then(Preset::by_number).map_or("like", Preset::name).to_uppercase();
                Self::Recipes(vec![NamedRecipe { recipe: Recipe::List(list), label }])
            }
        })
    }

    fn labels(&self) -> Vec<String> {
        match self {
            Self::Recipes(recipes) => recipes.iter().map(|named| named.label.clone()).collect(),
            Self::Saved(saved) => vec![saved.label.clone()],
            Self::Budgets(budgets, _) => budgets.iter().map(Budget::label).collect(),
        }
    }
}

/// Rows that fit no block, or a size that is larger than the model needs, can make two outputs alike.
fn warn_of_twins(plans: &mut [Planned], labels: &[String]) {
    let types = |plan: &Plan| Vec::from_iter(plan.tensors.iter().map(|tensor| tensor.to));
    for later in 1..plans.len() {
        let is_twin = |(plan, prepared): &Planned| {
            Arc::ptr_eq(prepared, &plans[later].1) && types(plan) == types(&plans[later].0)
        };
        if let Some(earlier) = plans[..later].iter().position(is_twin) {
            plans[later].0.warnings.push(PlanWarning::SameTensors([earlier, later].map(|index| labels[index].clone())));
        }
    }
}

/// The request's own, with what its files and a saved plan add.
fn plan_options(request: &Request, types: &Types, sources: &Sources) -> Result<PlanOptions> {
    let (mut options, provenance) = (request.options.clone(), sources.provenance.clone());

    for path in &request.rule_files {
        options.rules.extend(read_rules(path)?);
    }
    options.measured = provenance.is_some() || matches!(request.importance, ImportanceSource::Probe);
    options.expects_equalizing = request.equalize.is_none() && request.effort != Effort::Fast;
    options.drops_provenance = !request.records_provenance;
    options.provenance = provenance.filter(|_| request.records_provenance);
    if let Types::Saved(saved) = types {
        ensure!(
            options.measured || !saved.measured || saved.probe.is_some(),
            Invalid + GiveImportance,
            "the plan was made with measured importance"
        );
        let calibrates = matches!(request.importance, ImportanceSource::Calibration { .. });
        ensure!(
            !calibrates || saved.pruned_layers.is_empty(),
            Invalid,
            "the plan prunes layers, which calibration cannot"
        );
        options.pruned_layers.extend(&saved.pruned_layers);
        if options.split == Split::None {
            options.split = saved.split;
        }
    }
    ensure!(
        options.split != Split::None || request.is_best || !(request.resume || request.only_shard.is_some()),
        Invalid + WriteShards,
        "resuming, and writing one shard, need an output in shards"
    );
    ensure!(
        request.save_plan.is_none() || types.labels().len() == 1,
        Invalid,
        "a saved plan is for one preset or size"
    );
    Ok(options)
}
