//! `qtool quantize`.

mod flags;
mod options;

pub use flags::Args;

use super::progress::Progress;
use super::{Console, signals, threads};
use crate::base::text::distinct;
use crate::error::Result;
use crate::model::Model;
use crate::quantize::{Forecast, InputNotes, Listener, Outcome, Output, QuantizeOptions, Quantized, quantize};
use crate::report;
use crate::report::quantize::{QuantizeReport, forecast_line, ladder, warnings};

const MIB_PER_THREAD: usize = 4;

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let (options, threads) = self.options()?;
        self.start_threads(threads, options.method.calibrates())?;
        let progress = &Progress::new(console);
        let mut printer = Printer { options: &options, console, progress, notes: Vec::new(), warnings: Vec::new() };
        let Quantized { input, outputs, outcome } = quantize(&options, &mut printer, progress)?;
        progress.clear();

        if let (Some(imatrix), []) = (&self.save_imatrix, &outputs[..]) {
            let device = outcome.and_then(|outcome| outcome.device);
            let json = serde_json::json!({ "imatrix": imatrix.to_string_lossy(), "device": device, "warnings": printer.notes });
            return console.print(&if console.json {
                report::json(json)
            } else {
                format!("Wrote {}\n", imatrix.display())
            });
        }
        conclude(console, &printer.reports(&input, &outputs, outcome.as_ref()), outcome.as_ref(), printer.warnings)
    }

    fn start_threads(&self, asked: Option<u16>, calibrates: bool) -> Result<()> {
        let most = self.max_buffer_size.map_or(threads::MOST, |mib| (mib / MIB_PER_THREAD).clamp(1, threads::MOST));
        threads::start(asked, if calibrates { most.min(threads::cpus()) } else { most })
    }
}

/// Says what is known while the run goes on.
struct Printer<'a> {
    options: &'a QuantizeOptions,
    console: &'a Console,
    progress: &'a Progress<'a>,
    /// The warnings so far: about the inputs, and for each output.
    notes: Vec<String>,
    warnings: Vec<Vec<String>>,
}

impl Listener for Printer<'_> {
    fn opened(&mut self, notes: &InputNotes<'_>) -> Result<()> {
        self.notes = warnings::about_inputs(notes, &self.options.method.importance);
        self.notes.extend(options::output_named_like_a_preset(self.options));
        self.notes.iter().for_each(|note| self.console.warn(note));
        Ok(())
    }

    fn starting(&mut self, forecast: Option<&Forecast>) -> Result<()> {
        if let Some(forecast) = forecast {
            self.console.say(&forecast_line(forecast))?;
        }
        signals::defer();
        Ok(())
    }

    fn planned(&mut self, input: &Model, outputs: &[Output]) -> Result<()> {
        if !outputs.is_empty() {
            self.progress.clear();
            self.warnings =
                announce(self.console, &self.reports(input, outputs, None), &self.notes, self.options.dry_run)?;
        }
        Ok(())
    }
}

impl Printer<'_> {
    fn reports<'r>(
        &self,
        model: &'r Model,
        outputs: &'r [Output],
        outcome: Option<&'r Outcome>,
    ) -> Vec<QuantizeReport<'r>> {
        QuantizeReport::all(model, outputs, outcome, self.options.method.correct, self.console.colour)
    }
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
