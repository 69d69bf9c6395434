//! One run: open and check all that it needs, plan its outputs, then write them. Measuring can take minutes, so whatever
//! can be refused is refused in an earlier step.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::encode::PANEL_ROWS;
use super::plan::{
    Budget, Plan, PlanOptions, PlanWarning, PlannedFile, Preset, Provenance, Recipe, SavedPlan, Split, TypeList,
    read_rules,
};
use super::planner::{Planned, Planner};
use super::prepare::Preparer;
use super::request::{Goal, ImportanceSource, NamedRecipe, Request};
use super::sources::Sources;
use super::write::{self, FileState, Journal, Outcome, Output, Writer};
use super::{input, naming};
use crate::arch::{Memory, Network};
use crate::calibrate::{Calibration, Forecast};
use crate::error::{Context, Error, Result, ensure};
use crate::format::{Effort, Format};
use crate::import::{self, Imported};
use crate::model::{Model, shards};
use crate::monitor::Monitor;
use crate::output::{Inputs, Target, is_same_place};
use crate::text::{listing, plural};

pub struct Job {
    pub request: Request,
    pub model: Model,
    pub import_warnings: Vec<String>,
    pub sources: Sources,
    types: Types,
    options: PlanOptions,
    /// For each output, before any shard's number.
    paths: Vec<PathBuf>,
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
        let paths = naming::output_paths(&request.input, request.output.as_deref(), &types.labels())?;

        let journals = paths.iter().filter(|_| request.is_best).map(|path| journal(&request, path));
        let journals = journals.collect::<Result<Vec<_>>>()?;
        let sources = Sources::open(&request, &model, &inputs(&request, &model), journals.first(), monitor)?;
        let options = plan_options(&request, &types, sources.provenance.clone())?;
        let job = Self { request, model, import_warnings, sources, types, options, paths };
        job.check_outputs()?;
        Ok(job)
    }

    /// Fails if there is too little memory to calibrate. The forecast is for a run that corrects, which may take hours.
    pub fn forecast(&self, monitor: &dyn Monitor) -> Result<Option<Forecast>> {
        // A size target's pass of its own is counted as one more output.
        let passes = self.paths.len() + usize::from(matches!(self.types, Types::Budgets(..)));
        let rounds = |calibration: &&Calibration| calibration.corrects || passes > 0 && !self.request.dry_run;
        let Some(calibration) = self.sources.calibration.as_ref().filter(rounds) else { return Ok(None) };
        Ok(Some(Forecast::of(calibration, passes, PANEL_ROWS, monitor)?).filter(|_| calibration.corrects))
    }

    /// Decides every output's tensors and files, and saves the plan if that was asked for.
    pub fn plan(&self, monitor: &dyn Monitor) -> Result<Vec<Output>> {
        let Self { request, model: input, options, .. } = self;
        let preparer =
            Preparer::new(request, input, &self.sources.measured, self.sources.calibration.as_ref(), monitor)?;
        let check_room = &|sizes: &[u64]| self.check_room(sizes);
        let mut planner = Planner { request, input, options, preparer, check_room, monitor };
        let mut plans = match &self.types {
            Types::Recipes(recipes) => planner.for_recipes(recipes)?,
            Types::Saved(saved) => vec![planner.for_saved(saved)?],
            Types::Budgets(budgets, candidates) => planner.for_budgets(budgets, candidates)?,
        };
        warn_of_twins(&mut plans, &self.types.labels());
        let outputs = plans.into_iter().zip(&self.paths).map(|(planned, path)| self.output(planned, path, monitor));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        input.check_unchanged()?;
        if let Some(file) = self.plan_target()? {
            let (Output { plan, prepared, .. }, label) = (&outputs[0], &self.types.labels()[0]);
            file.write(
                SavedPlan::new(plan, label, options, &prepared.scales, prepared.probe.as_ref()).to_json()?.as_bytes(),
            )?;
        }
        Ok(outputs)
    }

    pub fn run(&self, outputs: &[Output], monitor: &dyn Monitor) -> Result<Outcome> {
        let (outcome, mut measured) = write::write(outputs, self.request.effort, monitor)?;
        if let Some(file) = self.imatrix_target()? {
            let Sources { calibration, merged, dataset, .. } = &self.sources;
            // A pass that corrects sees the quantized model's inputs.
            if let Some(calibration) = calibration.as_ref().filter(|text| measured.is_none() || text.corrects) {
                measured = Some(calibration.imatrix(monitor)?);
                self.model.check_unchanged()?;
            }
            measured.iter().chain(merged).try_for_each(|imatrix| file.write(&imatrix.to_gguf(dataset.as_deref())))?;
        }
        Ok(outcome)
    }

    fn output(&self, (plan, prepared): Planned, path: &Path, monitor: &dyn Monitor) -> Result<Output> {
        let Request { only_shard, effort, is_best, .. } = self.request;
        let resume = self.request.resume && !is_best;
        let count = plan.files.len();
        if let Some(shard) = only_shard {
            ensure!(shard <= count, Invalid, "there is no shard {shard}: the plan has {}", plural(count, "shard"));
        }
        let paths = if plan.files[0].is_shard() { shards::paths(path, count) } else { vec![path.to_owned()] };
        let is_finished = self.request.skip_existing && paths.iter().all(|path| path.exists()) && is_sound(&paths[0]);
        let has_the_size =
            |(path, file): (&PathBuf, &PlannedFile)| path.metadata().is_ok_and(|status| status.len() == file.bytes);
        if is_finished && !paths.iter().zip(&plan.files).all(has_the_size) {
            monitor.warn(&format!("{} is kept, though this run would give it another size", paths[0].display()));
        }
        let (inputs, mut files) = (self.inputs(), Vec::new());
        Writer::with(&prepared, effort, monitor, |writer| {
            let set = (resume && !is_finished).then(|| writer.set_digest(&plan)).transpose()?;
            for (file, path) in paths.into_iter().enumerate() {
                let state = if only_shard.is_some_and(|only| only != file + 1) {
                    FileState::Skipped
                } else if set.map_or(Ok(is_finished), |set| writer.is_finished(&path, &plan, set, file))? {
                    FileState::Kept
                } else {
                    FileState::Written(self.model_target(&path, &inputs)?)
                };
                files.push((path, state));
            }
            Ok::<_, Error>(())
        })?;
        let stale =
            files.iter().filter(|(path, state)| resume && matches!(state, FileState::Written(_)) && path.exists());
        let stale = listing(stale.map(|(path, _)| path.to_string_lossy()), 3);
        if !stale.is_empty() {
            monitor.warn(&format!("{stale} came from another input or plan, and will be written again"));
        }
        Ok(Output { plan, prepared, files, journal: is_best.then(|| journal(&self.request, path)).transpose()? })
    }

    fn check_outputs(&self) -> Result<()> {
        self.plan_target()?;
        self.imatrix_target()?.map(|file| file.check_room(0)).transpose()?;
        for (index, path) in self.request.other_outputs().enumerate() {
            refuse_twice(path, self.request.other_outputs().take(index))?;
        }
        // The shards' names are not known before the plan is.
        let whole_files = self
            .paths
            .iter()
            .filter(|path| self.options.split == Split::None && !(self.request.skip_existing && is_sound(path)));
        let inputs = self.inputs();
        whole_files.map(|path| self.model_target(path, &inputs)).try_for_each(|target| target.map(drop))
    }

    /// Before any measuring, for outputs of about these sizes.
    fn check_room(&self, sizes: &[u64]) -> Result<()> {
        let Request { dry_run, resume, skip_existing, only_shard, is_best, .. } = self.request;
        let Some(first) = self.paths.first().filter(|_| !dry_run) else { return Ok(()) };
        // These write only a part, and which is not known yet. A journal is as large as its output.
        let copies = if resume || skip_existing || only_shard.is_some() { 0 } else { 1 + u64::from(is_best) };
        let bytes = sizes.iter().fold(0u64, |sum, size| sum.saturating_add(size.saturating_mul(copies)));
        Ok(Target::new(first, &Inputs::default(), true)?.check_room(bytes)?)
    }

    fn model_target(&self, path: &Path, inputs: &Inputs) -> Result<Target> {
        let request = &self.request;
        refuse_twice(path, request.other_outputs())?;
        // A dry run replaces nothing, so an existing output does not stop it.
        Ok(Target::new(path, inputs, request.replace || request.resume || request.dry_run)?)
    }

    fn plan_target(&self) -> Result<Option<Target>> {
        Ok(self.request.save_plan.as_deref().map(|path| Target::for_report(path, &self.inputs())).transpose()?)
    }

    fn imatrix_target(&self) -> Result<Option<Target>> {
        let target = |path: &PathBuf| Target::new(path, &self.inputs(), self.request.replace_others);
        Ok(self.request.save_imatrix.as_ref().map(target).transpose()?)
    }

    fn inputs(&self) -> Inputs {
        inputs(&self.request, &self.model)
    }
}

/// The files that no output may replace.
fn inputs(request: &Request, model: &Model) -> Inputs {
    import::files(model).into_iter().chain(request.other_inputs().cloned()).collect()
}

fn is_sound(path: &Path) -> bool {
    Model::open(path).is_ok()
}

fn journal(request: &Request, output: &Path) -> Result<Journal> {
    Journal::new(output, request.resume, request.replace || request.dry_run)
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
fn plan_options(request: &Request, types: &Types, provenance: Option<Provenance>) -> Result<PlanOptions> {
    let mut options = request.options.clone();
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

fn refuse_twice<'a>(path: &Path, mut others: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    ensure!(others.all(|other| !is_same_place(path, other)), Invalid, "{} is named for two outputs", path.display());
    Ok(())
}
