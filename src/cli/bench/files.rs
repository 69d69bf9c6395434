//! The files that `qtool bench` writes: at the start, now and then as the run grows, and at the end.

use std::path::{Path, PathBuf};

use crate::bench::Run;
use crate::error::{Result, ensure};
use crate::output::{Inputs, Target};
use crate::report::bench::{BenchReport, Checks, run_json};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Reports")]
pub struct Args {
    /// Write one self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Write each chart there, as an SVG that stands alone
    #[arg(long, value_name = "FOLDER")]
    charts: Option<PathBuf>,

    /// Save the run, for --baseline and --compare
    #[arg(long, value_name = "FILE.json")]
    save: Option<PathBuf>,

    /// Write the tables as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Write a line for each result
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Write a JUnit XML report, with a test for each case
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Args {
    pub fn saves(&self) -> bool {
        self.save.is_some()
    }

    /// Which charts there will be is known only at the end, so the commonest stands for their folder.
    pub fn paths(&self) -> Vec<PathBuf> {
        let files = [&self.save, &self.markdown, &self.junit, &self.csv, &self.html].into_iter().flatten().cloned();
        files.chain(self.charts.iter().map(|folder| folder.join("every-format.svg"))).collect()
    }

    pub fn check(&self) -> Result<()> {
        if let Some(folder) = self.charts.as_ref().filter(|folder| folder.exists()) {
            ensure!(folder.is_dir(), Invalid, "{} is not a folder, and --charts takes one", folder.display());
        }
        Ok(())
    }

    /// All but the charts. If a run is not finished and goes under another name than was asked for, returns that.
    pub fn write(&self, report: &BenchReport<'_>, inputs: &Inputs) -> Result<Option<PathBuf>> {
        let elsewhere = self.save.as_deref().map(|path| save(path, report, inputs)).transpose()?.flatten();
        Target::write_report(self.markdown.as_deref(), inputs, || Ok(report.markdown().into()))?;
        Target::write_report(self.junit.as_deref(), inputs, || Ok(report.junit()?.into()))?;
        Target::write_report(self.csv.as_deref(), inputs, || report.csv())?;
        Target::write_report(self.html.as_deref(), inputs, || Ok(report.html().into()))?;
        Ok(elsewhere)
    }

    pub fn write_unfinished(&self, run: Run, inputs: &Inputs) -> Result<()> {
        let runs = &[run];
        let report = &BenchReport { runs, checks: Checks { runs, gates: &[] } };
        self.write(report, inputs)?;
        self.write_charts(report, inputs).map(drop)
    }

    /// Returns whether they were asked for, and there are none.
    pub fn write_charts(&self, report: &BenchReport<'_>, inputs: &Inputs) -> Result<bool> {
        let Some(folder) = &self.charts else { return Ok(false) };
        let charts = report.charts();
        for (name, svg) in &charts {
            Target::for_report(&folder.join(name), inputs)?.write(svg.as_bytes())?;
        }
        Ok(charts.is_empty())
    }
}

/// Part of a run replaces only another part. Any other file may be someone's baseline, so it goes beside that until it is finished.
fn save(path: &Path, report: &BenchReport<'_>, inputs: &Inputs) -> Result<Option<PathBuf>> {
    let (run, beside) = (&report.runs[0], path.with_extension("partial.json"));
    let is_partial = |path: &Path| Run::load(path).is_ok_and(|saved| saved.unfinished.is_some());
    let write = |path: &Path| Target::write_report(Some(path), inputs, || Ok(run_json(run, &report.checks).into()));
    if run.unfinished.is_none() {
        write(path)?;
        if is_partial(&beside) {
            std::fs::remove_file(&beside)?;
        }
        Ok(None)
    } else if run.results.is_empty() && run.measured.is_empty() {
        Ok(None)
    } else if path.is_file() && !is_partial(path) {
        write(&beside).map(|()| Some(beside))
    } else {
        write(path).map(|()| None)
    }
}
