//! One run: open and check all that it needs, plan its outputs, then write them. Measuring can take minutes, so whatever
//! can be refused is refused in an earlier step.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::naming;
use super::plan::{
    Budget, Plan, PlanOptions, PlanWarning, Preset, Provenance, Recipe, SavedPlan, Split, TypeList, read_rules,
};
use super::planner::{Planned, Planner};
use super::prepare::Preparer;
use super::request::{Goal, ImatrixFilter, ImportanceSource, NamedRecipe, Request};
use super::write::{self, FileState, Outcome, Output, Writer};
use crate::calibrate::Calibration;
use crate::calibrate::importance::{Coverage, Importance};
use crate::error::{Context, Result, ensure};
use crate::format::{Effort, Format};
use crate::import::{self, Imported};
use crate::model::Model;
use crate::model::imatrix::Imatrix;
use crate::monitor::Monitor;
use crate::output::{Target, is_same_place};
use crate::text::plural;
use crate::transform::unequalized;

pub struct Job {
    pub request: Request,
    pub model: Model,
    pub import_warnings: Vec<String>,
    /// The parts of the importance matrix's filter that match none of its entries.
    pub idle_filter_parts: Vec<String>,
    pub coverage: Coverage,
    types: Types,
    options: PlanOptions,
    /// For each output, before any shard's number.
    paths: Vec<PathBuf>,
    /// These two are for the input as it was before any equalizing.
    measured: Importance,
    calibration: Option<Calibration>,
}

/// A goal, with its files read.
enum Types {
    Recipes(Vec<NamedRecipe>),
    Saved(SavedPlan),
    Budgets(Vec<Budget>, Vec<&'static Format>),
}

impl Job {
    pub fn open(request: Request) -> Result<Self> {
        let types = Types::read(&request.goal)?;
        let paths = naming::output_paths(&request.input, request.output.as_deref(), &types.labels())?;
        let open = if request.tensors_only { import::open_tensors_only } else { import::open };
        let Imported { model, warnings: import_warnings } = open(&request.input)?;

        let (mut measured, mut coverage, mut idle_filter_parts) = Default::default();
        let (mut provenance, mut calibration) = (None, None);
        match &request.importance {
            ImportanceSource::Estimate | ImportanceSource::Probe => {}
            ImportanceSource::Imatrix { path, filter } => {
                let imatrix;
                (imatrix, idle_filter_parts) = read_imatrix(path, filter)?;
                provenance = Some(Provenance::of_imatrix(path, &imatrix));
                (measured, coverage) = Importance::from_imatrix(&model, imatrix).context(path.display())?;
            }
            ImportanceSource::Calibration { text, chunks, .. } => {
                provenance = Some(Provenance::Calibration { text: text.to_string_lossy().into(), chunks: *chunks });
                calibration = Some(Calibration::new(&unequalized(&model)?, text, *chunks)?);
            }
        }
        let options = plan_options(&request, &types, provenance)?;
        let job = Self {
            request,
            model,
            import_warnings,
            idle_filter_parts,
            coverage,
            types,
            options,
            paths,
            measured,
            calibration,
        };
        job.check_outputs()?;
        Ok(job)
    }

    /// Decides every output's tensors and files, and saves the plan if that was asked for.
    pub fn plan(&self, monitor: &dyn Monitor) -> Result<Vec<Output>> {
        let Self { request, model: input, options, .. } = self;
        let preparer = Preparer::new(request, input, &self.measured, self.calibration.as_ref(), monitor)?;
        let mut planner = Planner { request, input, options, preparer, monitor };
        let mut plans = match &self.types {
            Types::Recipes(recipes) => planner.for_recipes(recipes)?,
            Types::Saved(saved) => vec![planner.for_saved(saved)?],
            Types::Budgets(budgets, candidates) => planner.for_budgets(budgets, candidates)?,
        };
        warn_of_twins(&mut plans, &self.types.labels());
        let outputs = plans.into_iter().zip(&self.paths).map(|(planned, path)| self.output(planned, path, monitor));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        if let Some(file) = self.plan_target()? {
            let (Output { plan, prepared, .. }, label) = (&outputs[0], &self.types.labels()[0]);
            file.write(
                SavedPlan::new(plan, label, options, &prepared.scales, prepared.probe.as_ref()).to_json().as_bytes(),
            )?;
        }
        Ok(outputs)
    }

    pub fn run(&self, outputs: &[Output], monitor: &dyn Monitor) -> Result<Outcome> {
        let (outcome, imatrix) = write::write(outputs, self.request.effort, monitor)?;
        if let (Some((file, imatrix)), ImportanceSource::Calibration { text, .. }) =
            (self.imatrix_target()?.zip(imatrix), &self.request.importance)
        {
            file.write(&imatrix.to_gguf(text.file_name().map(|name| name.to_string_lossy()).as_deref()))?;
        }
        Ok(outcome)
    }

    fn output(&self, (plan, prepared): Planned, path: &Path, monitor: &dyn Monitor) -> Result<Output> {
        let Request { only_shard, resume, effort, .. } = self.request;
        let count = plan.files.len();
        if let Some(shard) = only_shard {
            ensure!(shard <= count, Invalid, "there is no shard {shard}: the plan has {}", plural(count, "shard"));
        }
        let paths = if plan.files[0].is_shard() { naming::shard_paths(path, count) } else { vec![path.to_owned()] };
        let mut files = Vec::new();
        for (file, path) in paths.into_iter().enumerate() {
            let state = if only_shard.is_some_and(|only| only != file + 1) {
                FileState::Skipped
            } else if resume
                && Writer::with(&prepared, effort, monitor, |writer| writer.is_finished(&path, &plan, file))?
            {
                FileState::Kept
            } else {
                let target = self.model_target(&path)?;
                if resume && path.exists() {
                    monitor
                        .warn(&format!("{} came from another input or plan, so it is written again", path.display()));
                }
                FileState::Written(target)
            };
            files.push((path, state));
        }
        Ok(Output { plan, prepared, files })
    }

    fn check_outputs(&self) -> Result<()> {
        self.plan_target()?;
        self.imatrix_target()?.map(|file| file.create(0)).transpose()?;
        if let Some(plan) = &self.request.save_plan {
            refuse_twice(plan, self.request.save_imatrix())?;
        }
        // The shards' names are not known before the plan is.
        let whole_files = self.paths.iter().filter(|_| self.options.split == Split::None);
        whole_files.map(|path| self.model_target(path)).try_for_each(|target| target.map(drop))
    }

    fn model_target(&self, path: &Path) -> Result<Target> {
        let request = &self.request;
        refuse_twice(path, request.save_plan.as_ref())?;
        refuse_twice(path, request.save_imatrix())?;
        // A dry run replaces nothing, so an existing output does not stop it.
        Ok(Target::new(path, &self.inputs(), request.replace || request.resume || request.dry_run)?)
    }

    fn plan_target(&self) -> Result<Option<Target>> {
        Ok(self.request.save_plan.as_deref().map(|path| Target::for_report(path, &self.inputs())).transpose()?)
    }

    fn imatrix_target(&self) -> Result<Option<Target>> {
        let target = |path: &PathBuf| Target::new(path, &self.inputs(), self.request.replace_imatrix);
        Ok(self.request.save_imatrix().map(target).transpose()?)
    }

    /// The files that no output may replace.
    fn inputs(&self) -> Vec<PathBuf> {
        import::files(&self.model).into_iter().chain(self.request.other_inputs().cloned()).collect()
    }
}

impl Types {
    fn read(goal: &Goal) -> Result<Self> {
        Ok(match goal {
            Goal::Recipes(recipes) => Self::Recipes(recipes.clone()),
            Goal::Budgets { budgets, candidates } => Self::Budgets(budgets.clone(), candidates.clone()),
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

/// Also returns the parts of the filter that match no entry.
fn read_imatrix(path: &Path, filter: &ImatrixFilter) -> Result<(Imatrix, Vec<String>)> {
    let mut imatrix = Imatrix::open(path)?;
    let is_idle = |part: &&String| !imatrix.entries.keys().any(|name| name.contains(*part));
    let idle = filter.parts().iter().filter(is_idle).cloned().collect();
    imatrix.entries.retain(|name, _| filter.keeps(name));
    ensure!(!imatrix.entries.is_empty(), Invalid, "the choice of weights leaves no entry of {}", path.display());
    Ok((imatrix, idle))
}

/// The request's own, with what its files and a saved plan add.
fn plan_options(request: &Request, types: &Types, provenance: Option<Provenance>) -> Result<PlanOptions> {
    let mut options = request.options.clone();
    for path in &request.rule_files {
        options.rules.extend(read_rules(path)?);
    }
    options.measured = provenance.is_some() || matches!(request.importance, ImportanceSource::Probe);
    options.expects_equalizing = request.equalize.is_none() && request.effort != Effort::Fast;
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
        options.split != Split::None || !(request.resume || request.only_shard.is_some()),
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

fn refuse_twice(path: &Path, other: Option<&PathBuf>) -> Result<()> {
    ensure!(
        other.is_none_or(|other| !is_same_place(path, other)),
        Invalid,
        "{} is named for two outputs",
        path.display()
    );
    Ok(())
}
