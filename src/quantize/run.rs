//! One run, from its options to its files. Measuring can take minutes, so whatever can be refused is refused in an earlier step.

use std::cell::OnceCell;
use std::time::Duration;

use super::input;
use super::naming::OutputName;
use super::options::QuantizeOptions;
use super::plan::{Digests, Plan, PlanOptions, SavedPlan};
use super::planner::{Outputs, Planner};
use super::prepare::Preparer;
use super::produce::{Outcome, produce};
use super::self_check::check_outputs;
use super::sources::{Sources, request_digest};
use super::targets::{Targets, journal};
use super::types::{Types, plan_options};
use super::write::Output;
use crate::base::monitor::Monitor;
use crate::calibrate::coverage::Coverage;
use crate::error::Result;
use crate::import::{self, Imported};
use crate::model::Model;
use crate::model::imatrix::Imatrix;
use crate::output::{Inputs, Target};
use crate::round::{self, Journal, MemoryUse};

/// Hears what a run has found and decided before the long work that follows. By default it does nothing.
pub trait Listener {
    fn opened(&mut self, _notes: &InputNotes<'_>) -> Result<()> {
        Ok(())
    }

    /// From here on the run may have temporary files, and asks its monitor whether it has been interrupted.
    fn starting(&mut self, _forecast: Option<&Forecast>) -> Result<()> {
        Ok(())
    }

    fn planned(&mut self, _input: &Model, _outputs: &[Output]) -> Result<()> {
        Ok(())
    }
}

/// What is amiss with the inputs, short of an error.
pub struct InputNotes<'a> {
    pub import_warnings: &'a [String],
    /// The input's modules that are left to its projector.
    pub in_projector: &'a [String],
    /// The parts of the importance matrix's filter that match none of its entries.
    pub idle_filter_parts: &'a [String],
    pub coverage: &'a Coverage,
}

/// For a run that may take hours.
pub struct Forecast {
    pub time: Duration,
    pub memory: MemoryUse,
    pub device: String,
}

pub struct Quantized {
    pub input: Model,
    pub outputs: Vec<Output>,
    /// None for a dry run.
    pub outcome: Option<Outcome>,
}

pub fn quantize(options: &QuantizeOptions, listener: &mut dyn Listener, monitor: &dyn Monitor) -> Result<Quantized> {
    let Imported { model: input, warnings, in_projector } = input::open(options)?;
    let run = Run::open(options, &input, monitor)?;
    let Sources { idle_filter_parts, coverage, .. } = &run.sources;
    listener.opened(&InputNotes {
        import_warnings: &warnings,
        in_projector: &in_projector,
        idle_filter_parts,
        coverage,
    })?;
    listener.starting(run.forecast()?.as_ref())?;

    let mut outputs = run.plan()?;
    listener.planned(&input, &outputs)?;
    if options.dry_run {
        return Ok(Quantized { input, outputs, outcome: None });
    }

    let (mut outcome, imatrix) = produce(&mut outputs, &options.method, monitor)?;
    run.save_imatrix(imatrix)?;
    if let Some(calibration) = &run.sources.calibration {
        // One shard cannot be run.
        if options.only_shard.is_none() {
            outcome.self_checks = check_outputs(&outputs, calibration, &mut outcome.warnings, monitor);
        }
        outcome.device = Some(calibration.device.name());
    }
    Ok(Quantized { input, outputs, outcome: Some(outcome) })
}

/// All that the options name, opened and checked.
struct Run<'a> {
    options: &'a QuantizeOptions,
    input: &'a Model,
    sources: Sources,
    types: Types,
    plan_options: PlanOptions,
    names: Vec<OutputName>,
    /// The files that no output may replace.
    inputs: Inputs,
    request_digest: OnceCell<u64>,
    monitor: &'a dyn Monitor,
}

impl<'a> Run<'a> {
    fn open(options: &'a QuantizeOptions, input: &'a Model, monitor: &'a dyn Monitor) -> Result<Self> {
        let types = Types::read(&options.goal, input)?;
        let names = OutputName::all(options, &types.labels(), types.are_sizes())?;
        let journals = names.iter().map(|name| journal(options, name)).collect::<Result<Vec<_>>>()?;
        let inputs = import::files(input).into_iter().chain(options.other_inputs().cloned()).collect();
        let sources = Sources::open(options, input, &inputs, journals.iter().flatten().next(), monitor)?;
        let plan_options = plan_options(options, &types, sources.provenance.clone())?;
        let run = Self {
            options,
            input,
            sources,
            types,
            plan_options,
            names,
            inputs,
            request_digest: OnceCell::new(),
            monitor,
        };
        run.targets().check(&run.names, run.plan_options.split)?;
        Ok(run)
    }

    /// Fails if there is too little memory to calibrate. Only a run that corrects is long enough to be worth timing.
    fn forecast(&self) -> Result<Option<Forecast>> {
        let (method, Some(calibration)) = (&self.options.method, &self.sources.calibration) else { return Ok(None) };
        let rounds = !self.names.is_empty() && !self.options.dry_run;
        if !rounds && !method.correct {
            return Ok(None);
        }
        let work = (method.rounding(), self.types.are_priced(method));
        let memory = round::fit_to_memory(calibration, work, self.monitor)?;
        if !method.correct {
            return Ok(None);
        }
        let time = round::forecast_time(calibration, &self.types.main_formats(), work, self.monitor)?;
        Ok(Some(Forecast { time, memory, device: calibration.device.describe() }))
    }

    /// Decides every output's tensors and files, and saves the plan if that was asked for.
    fn plan(&self) -> Result<Vec<Output>> {
        let Self { options, input, sources, monitor, .. } = self;
        let plan_options = &PlanOptions { digests: self.digests()?, ..self.plan_options.clone() };
        let preparer = Preparer::new(options, input, &sources.measured, sources.calibration.as_ref(), *monitor)?;
        let plans = Planner::new(options, input, plan_options, preparer, self, *monitor).plan_all(&self.types)?;

        let (targets, mut outputs) = (self.targets(), Vec::new());
        for ((plan, prepared), name) in plans.into_iter().zip(&self.names) {
            outputs.push(targets.output(plan, prepared, name, &|| self.request_digest())?);
        }
        input.check_unchanged()?;
        if let Some(file) = targets.plan()? {
            let (Output { plan, prepared, .. }, mut label) = (&outputs[0], self.types.labels().swap_remove(0));
            if self.types.are_sizes() {
                label = format!("{label}-{}", plan.commonest_type().to_uppercase());
            }
            let saved = SavedPlan::new(plan, &label, plan_options, &prepared.scales, prepared.probe.as_ref());
            file.write(saved.to_json()?.as_bytes())?;
        }
        Ok(outputs)
    }

    /// If that was asked for. `measured` is what rounding saw of the original's inputs, if it did.
    fn save_imatrix(&self, measured: Option<Imatrix>) -> Result<()> {
        let Some(file) = self.targets().imatrix()? else { return Ok(()) };
        let imatrix = match (measured, &self.sources.calibration, &self.sources.merged) {
            (Some(measured), ..) => measured,
            (None, Some(calibration), _) => calibration.imatrix(self.monitor)?,
            (None, None, Some(merged)) => merged.clone(),
            (None, None, None) => return Ok(()),
        };
        self.input.check_unchanged()?;
        Ok(file.write(
            &Imatrix { dataset: self.sources.dataset.clone(), ..imatrix }.to_gguf(self.plan_options.stamp_keys()),
        )?)
    }

    /// For a calibrated output. This reads the whole input, so it comes after the forecast.
    fn digests(&self) -> Result<Option<Digests>> {
        let (Some(calibration), true) = (self.sources.calibration_digest, self.options.records_provenance) else {
            return Ok(None);
        };
        // A plain dry run needs only their size.
        let request = if self.options.measures() { self.request_digest()? } else { 0 };
        Ok(Some(Digests { request, calibration }))
    }

    fn request_digest(&self) -> Result<u64> {
        if let Some(digest) = self.request_digest.get() {
            return Ok(*digest);
        }
        let digest = request_digest(&self.plan_options, &self.options.method, self.input, self.monitor)?;
        Ok(*self.request_digest.get_or_init(|| digest))
    }

    fn targets(&self) -> Targets<'_> {
        Targets { options: self.options, inputs: &self.inputs, monitor: self.monitor }
    }
}

impl Outputs for Run<'_> {
    /// Once all that can be refused has been, for outputs of about these sizes.
    fn before_measuring(&self, sizes: &[u64]) -> Result<()> {
        let options = self.options;
        if options.dry_run || self.names.is_empty() {
            return Ok(());
        }
        // These write only a part, and which is not known yet.
        let writes_part = options.resume || options.skip_existing || options.only_shard.is_some();
        // Rounded blocks are kept in a file of their own until the output is written.
        let copies = if writes_part { 0 } else { 1 + u64::from(options.method.calibrates()) };
        let bytes = sizes.iter().fold(0u64, |sum, size| sum.saturating_add(size.saturating_mul(copies)));
        Target::new(&self.names[0].path, &Inputs::default(), true)?.check_room(bytes)?;
        // To price types, the model writes its text while they are planned.
        if self.types.are_priced(&options.method) {
            for name in &self.names {
                journal(options, name)?.iter().try_for_each(Journal::begin)?;
            }
        }
        Ok(())
    }

    /// It lies beside the model's own text, in the first output's journal.
    fn choice_file(&self, goal: &str) -> Result<Option<(Target, Option<String>)>> {
        let Some(journal) = journal(self.options, &self.names[0])? else { return Ok(None) };
        let request = format!("{goal} {:?} {:?}", self.sources.calibration_digest, self.plan_options.split);
        journal.text(xxhash_rust::xxh3::xxh3_64_with_seed(request.as_bytes(), self.request_digest()?)).map(Some)
    }

    fn before_choosing(&self, output: usize, plan: &Plan) -> Result<Option<Model>> {
        self.targets().before_choosing(plan, &self.names[output])
    }
}
