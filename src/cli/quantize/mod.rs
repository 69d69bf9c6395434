//! `qtool quantize`.

mod flags;
mod goal;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
pub use flags::Args;
use goal::{Goal, Order};

use super::{Console, signals};
use crate::forward::{Chunks, Network, TooShort, Vocabulary};
use crate::model::imatrix::Imatrix;
use crate::model::importance::Importance;
use crate::model::{Model, huggingface};
use crate::output::Target;
use crate::quantize::saved_plan::SavedPlan;
use crate::quantize::{self, Calibration, Choices, Outcome, Output, Plan, Provenance, Settings, Split};
use crate::quantize::{budget, digest, rules};
use crate::report::{self, quantize::FileState, quantize::QuantizeReport};

const MIB_PER_THREAD: usize = 4;
const MOST_THREADS: usize = 1024;

type FileStates = Vec<(PathBuf, FileState)>;

/// What the steps of one run share.
struct Session<'a> {
    args: &'a Args,
    order: &'a Order,
    model: &'a Model,
    console: &'a Console,
    settings: Settings<'a>,
    /// Files that no output may replace.
    inputs: Vec<&'a Path>,
}

impl Args {
    pub fn run(self, console: &Console) -> anyhow::Result<()> {
        let order = Order::new(&self)?;
        let paths = order.paths(&self.input)?;
        self.start_threads(&order)?;
        let (model, mut warnings) = huggingface::open_as_gguf(&self.input, self.tensors_only)?;
        let imatrix = self.imatrix.as_deref().map(|path| self.read_imatrix(path)).transpose()?;
        let choices = self.choices(&order, imatrix.as_ref())?;
        let (importance, coverage) = Importance::new(&model, imatrix)
            .with_context(|| self.imatrix.clone().unwrap_or_default().display().to_string())?;
        warnings.extend(coverage);
        let calibration = self.calibrate.as_deref().map(|text| self.calibration(&model, text)).transpose()?;

        let interrupted = signals::interruption_flag().context("cannot handle Ctrl-C")?;
        let settings = Settings {
            effort: self.effort,
            importance: &importance,
            calibration: calibration.as_ref(),
            interrupted: &interrupted,
            progress: &|_| {},
        };
        let others = [&self.imatrix, &self.calibrate, &self.like, &self.plan]
            .into_iter()
            .flatten()
            .chain(&self.tensor_type_file);
        let inputs = model.files().chain(others.map(PathBuf::as_path)).collect();
        Session { args: &self, order: &order, model: &model, console, settings, inputs }.run(&paths, &choices, warnings)
    }

    fn start_threads(&self, order: &Order) -> anyhow::Result<()> {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let asked = order.threads.filter(|&threads| threads > 0).map_or(cpus, usize::from);
        let threads =
            asked.min(self.max_buffer_size.map_or(MOST_THREADS, |mib| (mib / MIB_PER_THREAD).clamp(1, MOST_THREADS)));
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build_global()
            .context("cannot start threads; try a smaller --threads")
    }

    fn read_imatrix(&self, path: &Path) -> anyhow::Result<Imatrix> {
        let mut imatrix = Imatrix::open(path)?;
        let has_any = |name: &str, parts: &[String]| parts.iter().any(|part| name.contains(part));
        imatrix.entries.retain(|name, _| {
            (self.include_weights.is_empty() || has_any(name, &self.include_weights))
                && !has_any(name, &self.exclude_weights)
        });
        Ok(imatrix)
    }

    fn calibration<'a>(&self, model: &'a Model, text: &Path) -> anyhow::Result<Calibration<'a>> {
        let (network, vocabulary) = Network::new(model).and_then(|network| Ok((network, Vocabulary::of(model)?))).map_err(|error| {
            let model = self.input.display();
            anyhow::anyhow!("{model}: --calibrate cannot run this model: {error:#}; use --imatrix, with a file from llama-imatrix")
        })?;
        let chunks = Chunks::read(text, &vocabulary, &network.shape, self.chunks.into(), TooShort::Refuse)?;
        Ok(Calibration { model, network, chunks })
    }

    fn choices(&self, order: &Order, imatrix: Option<&Imatrix>) -> anyhow::Result<Choices> {
        let name = |path: &Option<PathBuf>| path.as_ref().map(|path| path.to_string_lossy().into_owned());
        let from_imatrix = name(&self.imatrix).zip(imatrix).map(|(file, imatrix)| Provenance::Imatrix {
            file,
            dataset: imatrix.dataset.clone(),
            entries: imatrix.entries.len(),
            chunks: imatrix.chunks,
        });
        let provenance = from_imatrix
            .or(name(&self.calibrate).map(|text| Provenance::Calibration { text, chunks: self.chunks.into() }));
        let from_files = self.tensor_type_file.iter().map(|path| rules::read(path)).collect::<Result<Vec<_>, _>>()?;
        let split = self.split_max_size.map(Split::MaxBytes).or(self.keep_split.then_some(Split::Keep));
        let mut choices = Choices {
            pure: self.pure,
            embedding: self.token_embedding_type,
            output: self.output_tensor_type,
            leave_output: self.leave_output_tensor,
            rules: [self.tensor_type.clone(), from_files.concat()].concat(),
            allow_requantize: self.allow_requantize,
            strict: self.strict,
            pruned_layers: self.prune_layers.iter().copied().collect(),
            overrides: self.override_kv.clone(),
            split: split.or(order.saved.as_ref().map(|saved| saved.split)).unwrap_or_default(),
            measured: provenance.is_some(),
            provenance: provenance.filter(|_| !self.no_provenance),
        };
        if let Some(saved) = &order.saved {
            ensure!(
                choices.measured || !saved.measured,
                "the plan was made with --imatrix or --calibrate, so pass that here too"
            );
            ensure!(
                self.calibrate.is_none() || saved.pruned_layers.is_empty(),
                "the plan prunes layers, which --calibrate cannot"
            );
            choices.pruned_layers.extend(&saved.pruned_layers);
        }
        ensure!(
            choices.split != Split::None || !(self.resume || self.only_shard.is_some()),
            "--resume and --only-shard work on shards; add --split-max-size or --keep-split"
        );
        ensure!(self.save_plan.is_none() || self.to.len() <= 1, "--save-plan saves the plan for one preset");
        Ok(choices)
    }
}

impl Session<'_> {
    fn run(&self, paths: &[PathBuf], choices: &Choices, notes: Vec<String>) -> anyhow::Result<()> {
        let args = self.args;
        // Measuring can take minutes, so what is sure to be refused is refused before it.
        let plan_file = args.save_plan.as_deref().map(|path| Target::for_report(path, &self.inputs)).transpose()?;
        let imatrix_file = args.save_imatrix.as_deref().map(|path| self.target(path)).transpose()?;
        for path in paths {
            ensure!(
                ![&args.save_plan, &args.save_imatrix].contains(&&Some(path.clone())),
                "{} is named for two outputs",
                path.display()
            );
            if choices.split == Split::None {
                self.target(path)?;
            }
        }
        notes.iter().for_each(|note| self.console.warn(note));

        let plans = self.plans(choices)?;
        let (outputs, states): (Vec<_>, Vec<_>) =
            plans.into_iter().zip(paths).map(|(plan, path)| self.output(plan, path)).collect::<Result<_, _>>()?;
        if let Some(file) = plan_file {
            file.write(SavedPlan::new(&outputs[0].plan, &self.order.goal.labels()[0], choices).to_json().as_bytes())?;
        }
        let mut warnings = self.announce(&self.reports(&outputs, &states, None))?;
        warnings.iter_mut().for_each(|warnings| drop(warnings.splice(..0, notes.clone())));
        if args.dry_run {
            return self.conclude(&self.reports(&outputs, &states, None), None, warnings);
        }

        let bar = self.console.work_bar("Quantizing", self.settings.steps(&outputs))?;
        let mut outcome =
            quantize::run(self.model, &outputs, &Settings { progress: &|steps| bar.inc(steps), ..self.settings })?;
        drop(bar);
        if let Some(((file, mut imatrix), calibration)) =
            imatrix_file.zip(outcome.imatrix.take()).zip(self.settings.calibration)
        {
            imatrix.dataset = args.calibrate.as_ref().and_then(|text| Some(text.file_name()?.to_string_lossy().into()));
            file.write(&imatrix.to_gguf(calibration.chunks.length as u32))?;
        }
        self.conclude(&self.reports(&outputs, &states, Some(&outcome)), Some(&outcome), warnings)
    }

    fn plans(&self, choices: &Choices) -> anyhow::Result<Vec<Plan>> {
        let input = || self.args.input.display().to_string();
        let budget = match &self.order.goal {
            Goal::Budget(budget) => *budget,
            Goal::Recipes(recipes) => {
                let plans =
                    recipes.iter().map(|named| Plan::new(self.model, &named.recipe, choices).with_context(input));
                let plans: Vec<_> = plans.collect::<Result<_, _>>()?;
                self.order.saved.iter().try_for_each(|saved| saved.check_model(&plans[0]))?;
                return Ok(plans);
            }
        };
        let request = budget::Request { budget, candidates: &self.args.candidates, choices };
        request.check(self.model).with_context(input)?;
        let Some(calibration) = self.settings.calibration else {
            return Ok(vec![request.solve(self.model, &self.settings, None)?]);
        };
        let bar = self.console.work_bar("Measuring", calibration.steps())?;
        let (importance, costs) =
            calibration.measure(&Settings { progress: &|steps| bar.inc(steps), ..self.settings })?;
        Ok(vec![request.solve(self.model, &Settings { importance: &importance, ..self.settings }, Some(&costs))?])
    }

    fn output(&self, plan: Plan, path: &Path) -> anyhow::Result<(Output, FileStates)> {
        let (count, only) = (plan.files.len(), self.args.only_shard.map(usize::from));
        ensure!(
            only.is_none_or(|only| only <= count),
            "--only-shard: the plan has {}",
            crate::text::plural(count, "shard")
        );
        let paths = if plan.files[0].is_shard() { goal::shard_paths(path, count) } else { vec![path.to_owned()] };
        let (mut targets, mut states) = (Vec::new(), Vec::new());
        for (file, path) in paths.into_iter().enumerate() {
            let state = match only {
                Some(only) if only != file + 1 => FileState::Skipped,
                _ if self.args.resume && digest::is_finished(&path, self.model, &plan, file, &self.settings)? => {
                    FileState::Kept
                }
                _ => FileState::Written,
            };
            targets.push((state == FileState::Written).then(|| self.target(&path)).transpose()?);
            if self.args.resume && state == FileState::Written && path.exists() {
                self.console
                    .warn(&format!("{} came from another input or plan, so it is written again", path.display()));
            }
            states.push((path, state));
        }
        Ok((Output { plan, targets }, states))
    }

    /// A dry run replaces nothing, so an existing output does not stop it.
    fn target(&self, path: &Path) -> anyhow::Result<Target> {
        Ok(Target::new(path, &self.inputs, self.order.replace || self.args.resume || self.args.dry_run)?)
    }

    fn reports<'r>(
        &'r self,
        outputs: &'r [Output],
        states: &'r [FileStates],
        outcome: Option<&'r Outcome>,
    ) -> Vec<QuantizeReport<'r>> {
        let report = |(index, output): (usize, &'r Output)| QuantizeReport {
            model: self.model,
            plan: &output.plan,
            files: &states[index],
            losses: outcome.map(|outcome| &outcome.losses[index][..]),
            colour: self.console.colour,
        };
        outputs.iter().enumerate().map(report).collect()
    }

    /// Prints the plans, and returns each one's warnings.
    fn announce(&self, reports: &[QuantizeReport<'_>]) -> anyhow::Result<Vec<Vec<String>>> {
        let console = self.console;
        for report in reports.iter().filter(|_| self.args.dry_run && !console.json) {
            console.print(&format!("{}\n{}\n", report.tensors(), report.types()))?;
        }
        console.say(&reports[0].input_line())?;
        let announce = |report: &QuantizeReport<'_>| {
            console.say(&report.headline())?;
            let warnings = [report.fallbacks(), report.plan.warnings.clone()].concat();
            warnings.iter().for_each(|warning| console.warn(warning));
            Ok(warnings)
        };
        reports.iter().map(announce).collect()
    }

    fn conclude(
        &self,
        reports: &[QuantizeReport<'_>],
        outcome: Option<&Outcome>,
        warnings: Vec<Vec<String>>,
    ) -> anyhow::Result<()> {
        let (console, elapsed) = (self.console, outcome.map(|outcome| outcome.elapsed));
        let mut objects = Vec::new();
        for (report, earlier) in reports.iter().zip(warnings) {
            let later = outcome.map(|outcome| [outcome.warnings.clone(), report.damage()].concat()).unwrap_or_default();
            later.iter().for_each(|warning| console.warn(warning));
            if console.json {
                objects.push(report.json(elapsed, &[earlier, later].concat()));
            } else if let Some(elapsed) = elapsed {
                console.print(&format!("\n{}\n{}", report.types(), report.closing_line(elapsed)))?;
            }
        }
        match &objects[..] {
            [] => Ok(()),
            [only] => console.print(&report::json(only)),
            several => console.print(&report::json(serde_json::json!({ "outputs": several }))),
        }
    }
}
