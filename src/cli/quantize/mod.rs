//! `qtool quantize`.

mod flags;
mod request;

pub use flags::Args;

use super::progress::Progress;
use super::{Console, signals};
use crate::error::{Error, Remedy, Result};
use crate::quantize::{ImportanceSource, Job, Outcome, Output};
use crate::report;
use crate::report::quantize::{QuantizeReport, forecast_line, ladder, warnings};
use crate::text::distinct;

const MIB_PER_THREAD: usize = 4;
const MOST_THREADS: usize = 1024;

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let (request, threads) = self.request()?;
        self.start_threads(threads, matches!(request.importance, ImportanceSource::Calibration { .. }))?;
        let progress = Progress::new(console);
        let job = Job::open(request, &progress)?;
        let mut notes = warnings::about_inputs(&job);
        notes.extend(request::output_named_like_a_preset(&job.request));
        notes.iter().for_each(|note| console.warn(note));
        job.forecast(&progress)?.map(|forecast| console.say(&forecast_line(&forecast))).transpose()?;

        signals::defer();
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
        started.map_err(|cause| Error::no_threads(cause).with_remedy(Remedy::FewerThreads))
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
        self_check: outcome.and_then(|outcome| outcome.self_checks[index]),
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
    if let ([only], true) = (reports, in_full && !console.json) {
        console.print(&format!("{}\n{}\n", only.tensors(), only.types()))?;
    }
    console.say(&reports[0].input_line())?;
    let fallbacks = match reports {
        [only] => console.say(&only.headline()).map(|()| warnings::fallbacks(only.plan))?,
        _ => ladder::fallbacks(reports),
    };
    let others = reports.iter().flat_map(|report| warnings::about_plan(report.plan));
    distinct(fallbacks.into_iter().chain(others)).iter().for_each(|warning| console.warn(warning));
    let own = |report: &QuantizeReport<'_>| {
        [notes, &warnings::fallbacks(report.plan), &warnings::about_plan(report.plan)].concat()
    };
    Ok(reports.iter().map(own).collect())
}

fn conclude(
    console: &Console,
    reports: &[QuantizeReport<'_>],
    outcome: Option<&Outcome>,
    warnings: Vec<Vec<String>>,
) -> Result<()> {
    let elapsed = outcome.map(|outcome| outcome.elapsed);
    let of_run = outcome.map_or(&[][..], |outcome| &outcome.warnings);
    let later = Vec::from_iter(reports.iter().map(|report| [of_run, &warnings::about_losses(report)].concat()));
    distinct(later.concat()).iter().for_each(|warning| console.warn(warning));
    let warnings = warnings.into_iter().zip(later).map(|(earlier, later)| [earlier, later].concat());
    let mut objects = reports.iter().zip(warnings).map(|(report, warnings)| report.json(elapsed, &warnings));
    let checks: String = reports.iter().map(QuantizeReport::self_check_line).collect();
    console.print(&match (reports, elapsed) {
        ([_], _) if console.json => report::json(objects.next()),
        _ if console.json => report::json(serde_json::json!({ "outputs": Vec::from_iter(objects) })),
        ([_], None) => String::new(),
        ([only], Some(elapsed)) => format!("\n{}\n{checks}{}", only.types(), only.closing_line(elapsed)),
        (_, None) => format!("\n{}", ladder::table(reports)),
        (_, Some(elapsed)) => {
            format!("\n{}\n{checks}{}", ladder::table(reports), ladder::closing_line(reports, elapsed))
        }
    })
}
