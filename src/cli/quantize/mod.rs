//! `qtool quantize`.

mod flags;
mod request;

pub use flags::Args;

use super::Console;
use super::progress::Progress;
use crate::error::{Result, error};
use crate::quantize::{ImportanceSource, Job, Outcome, Output};
use crate::report;
use crate::report::quantize::{QuantizeReport, forecast_line, warnings};

const MIB_PER_THREAD: usize = 4;
const MOST_THREADS: usize = 1024;

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let (request, threads) = self.request()?;
        self.start_threads(threads, matches!(request.importance, ImportanceSource::Calibration { .. }))?;
        let progress = Progress::catching_signals(console)?;
        let job = Job::open(request, &progress)?;
        let mut notes = warnings::about_inputs(&job);
        notes.extend(request::output_named_like_a_preset(&job.request));
        notes.iter().for_each(|note| console.warn(note));
        job.forecast(&progress)?.map(|forecast| console.say(&forecast_line(&forecast))).transpose()?;

        let outputs = job.plan(&progress)?;
        if let (Some(imatrix), []) = (&self.save_imatrix, &outputs[..]) {
            job.run(&outputs, &progress)?;
            progress.clear();
            let json = report::json(serde_json::json!({ "imatrix": imatrix.to_string_lossy(), "warnings": notes }));
            return console.print(&if console.json { json } else { format!("Wrote {}\n", imatrix.display()) });
        }
        progress.clear();
        let warnings = announce(console, &reports(&job, &outputs, None, console), &notes, self.dry_run)?;
        let outcome = (!self.dry_run).then(|| job.run(&outputs, &progress)).transpose()?;
        progress.clear();
        conclude(console, &reports(&job, &outputs, outcome.as_ref(), console), outcome.as_ref(), warnings)
    }

    fn start_threads(&self, asked: Option<u16>, calibrates: bool) -> Result<()> {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let most = self.max_buffer_size.map_or(MOST_THREADS, |mib| (mib / MIB_PER_THREAD).clamp(1, MOST_THREADS));
        // The threads of a matrix product spin while they wait, so one that has no core holds up all the others.
        let most = if calibrates { most.min(cpus) } else { most };
        let threads = asked.filter(|&threads| threads > 0).map_or(cpus, usize::from).min(most);
        let started = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
        started.map_err(|cause| error!(Io + FewerThreads, "cannot start threads: {cause}"))
    }
}

fn reports<'a>(
    job: &'a Job,
    outputs: &'a [Output],
    outcome: Option<&'a Outcome>,
    console: &Console,
) -> Vec<QuantizeReport<'a>> {
    let report = |(index, output): (usize, &'a Output)| QuantizeReport {
        model: &job.model,
        plan: &output.plan,
        is_equalized: !output.prepared.scales.is_empty(),
        is_probed: output.prepared.probe.is_some(),
        is_corrected: job.request.is_best,
        files: &output.files,
        losses: outcome.map(|outcome| &outcome.losses[index][..]),
        colour: console.colour,
    };
    outputs.iter().enumerate().map(report).collect()
}

/// Prints the plans, and returns each one's warnings after `notes`, which were printed before.
fn announce(
    console: &Console,
    reports: &[QuantizeReport<'_>],
    notes: &[String],
    in_full: bool,
) -> Result<Vec<Vec<String>>> {
    for report in reports.iter().filter(|_| in_full && !console.json) {
        console.print(&format!("{}\n{}\n", report.tensors(), report.types()))?;
    }
    console.say(&reports[0].input_line())?;
    let announce = |report: &QuantizeReport<'_>| {
        console.say(&report.headline())?;
        let warnings = warnings::about_plan(report.plan);
        warnings.iter().for_each(|warning| console.warn(warning));
        Ok([notes, &warnings].concat())
    };
    reports.iter().map(announce).collect()
}

fn conclude(
    console: &Console,
    reports: &[QuantizeReport<'_>],
    outcome: Option<&Outcome>,
    warnings: Vec<Vec<String>>,
) -> Result<()> {
    let elapsed = outcome.map(|outcome| outcome.elapsed);
    let mut objects = Vec::new();
    for (report, earlier) in reports.iter().zip(warnings) {
        let of_run = outcome.into_iter().flat_map(|outcome| outcome.warnings.clone());
        let later: Vec<_> = of_run.chain(warnings::about_losses(report)).collect();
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
