//! One run of `qtool quantize`, from its plans to its last line.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::Args;
use super::goal::{self, Goal, Order};
use crate::cli::Console;
use crate::model::Model;
use crate::output::{Target, is_same_place};
use crate::quantize::saved_plan::SavedPlan;
use crate::quantize::{self, Choices, Outcome, Output, Plan, Settings, Split, budget, digest};
use crate::report;
use crate::report::quantize::{FileState, QuantizeReport};

type FileStates = Vec<(PathBuf, FileState)>;

/// What the steps of one run share.
pub struct Session<'a> {
    pub args: &'a Args,
    pub order: &'a Order,
    pub model: &'a Model,
    pub console: &'a Console,
    pub settings: Settings<'a>,
    /// Files that no output may replace.
    pub inputs: Vec<&'a Path>,
}

impl Session<'_> {
    pub fn run(&self, paths: &[PathBuf], choices: &Choices, notes: Vec<String>) -> anyhow::Result<()> {
        let args = self.args;
        // Measuring can take minutes, so what is sure to be refused is refused before it.
        let plan_file = args.save_plan.as_deref().map(|path| Target::for_report(path, &self.inputs)).transpose()?;
        let imatrix_file =
            args.save_imatrix.as_deref().map(|path| Target::new(path, &self.inputs, args.force)).transpose()?;
        imatrix_file.as_ref().map(|file| file.create(0)).transpose()?;
        if let Some(plan) = &args.save_plan {
            refuse_twice(plan, &args.save_imatrix)?;
        }
        if choices.split == Split::None {
            paths.iter().try_for_each(|path| self.target(path).map(drop))?;
        }
        notes.iter().for_each(|note| self.console.warn(note));

        let plans = self.plans(choices)?;
        let (outputs, states): (Vec<_>, Vec<_>) =
            plans.into_iter().zip(paths).map(|(plan, path)| self.output(plan, path)).collect::<Result<_, _>>()?;
        if let Some(file) = plan_file {
            file.write(SavedPlan::new(&outputs[0].plan, &self.order.goal.labels()[0], choices).to_json().as_bytes())?;
        }
        let warnings = self.announce(&self.reports(&outputs, &states, None), &notes)?;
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
        refuse_twice(path, &self.args.save_plan)?;
        refuse_twice(path, &self.args.save_imatrix)?;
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

    /// Prints the plans, and returns each one's warnings after `notes`, which were printed before.
    fn announce(&self, reports: &[QuantizeReport<'_>], notes: &[String]) -> anyhow::Result<Vec<Vec<String>>> {
        let console = self.console;
        for report in reports.iter().filter(|_| self.args.dry_run && !console.json) {
            console.print(&format!("{}\n{}\n", report.tensors(), report.types()))?;
        }
        console.say(&reports[0].input_line())?;
        let announce = |report: &QuantizeReport<'_>| {
            console.say(&report.headline())?;
            let warnings = [report.fallbacks(), report.plan.warnings.clone()].concat();
            warnings.iter().for_each(|warning| console.warn(warning));
            Ok([notes, &warnings].concat())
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

fn refuse_twice(path: &Path, other: &Option<PathBuf>) -> anyhow::Result<()> {
    ensure!(
        other.as_ref().is_none_or(|other| !is_same_place(path, other)),
        "{} is named for two outputs",
        path.display()
    );
    Ok(())
}
