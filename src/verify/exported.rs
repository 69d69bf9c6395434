//! Cases for a device that qtool cannot run on: writing them to a folder, and judging the outputs that come back.

use std::path::{Path, PathBuf};

use super::case::{Cases, Selection};
use super::run::{Findings, run_case};
use super::tolerance::Tolerances;
use crate::base::lock::locked;
use crate::base::monitor::{Monitor, Stage};
use crate::base::names::normalise;
use crate::base::user_file;
use crate::error::{Context, Result, ensure};
use crate::format::Format;
use crate::gpu::adapter::AdapterInfo;
use crate::ops::data::Data;
use crate::ops::output::Output;
use crate::ops::{Feature, InputPrecision, Layout, MOST_FLOATS, Op, Precision, Problem};
use crate::runner::case_files::{self, Stored};
use crate::runner::{About, Loaded, Origin, Purpose, Runner, Stop, Timing};

/// In a case's folder, says why the device cannot run it.
const UNSUPPORTED: &str = "unsupported.txt";

/// That device, as a runner. It is taken to do everything, in f32.
pub struct OfflineRunner {
    about: About,
    has_features: bool,
    /// The case that is being judged.
    current: std::sync::Mutex<PathBuf>,
}

struct Recorded(Output);

impl OfflineRunner {
    pub fn new(folder: &Path, has_features: bool) -> Self {
        let (name, backend) = (folder.display().to_string(), "exported cases".into());
        let adapter = AdapterInfo {
            name: "another device".into(),
            kind: "other".into(),
            backend,
            driver: name,
            ..AdapterInfo::default()
        };
        let origin = Origin::Outputs(folder.into());
        let about = About { name: "outputs".into(), origin, adapter, runtime_checks: false, caveats: Vec::new() };
        Self { about, has_features, current: Default::default() }
    }

    /// Judges each selected case in the folder against the output in it.
    pub fn check(
        &self,
        folder: &Path,
        selection: &Selection,
        names: &[String],
        tolerances: &Tolerances,
    ) -> Result<Findings> {
        let entries = folder.read_dir().with_context(|| folder.display().to_string())?;
        let mut folders: Vec<_> =
            entries.flatten().map(|entry| entry.path()).filter(|path| case_files::is_case(path)).collect();
        folders.sort();
        ensure!(!folders.is_empty(), Invalid, "{} has no exported cases", folder.display());

        let (combinations, mut findings) = (selection.within(self), Findings::default());
        let (count, mut unseen) = (folders.len(), names.to_vec());
        for folder in folders {
            let case = Stored::read(&folder)?;
            let (problem, name) = (&case.problem, case.field("name").unwrap_or("unnamed"));
            let exported = case.field("cases").and_then(|count| count.parse().ok()).unwrap_or(count);
            ensure!(exported <= count, Invalid, "{exported} cases were exported, and only {count} have come back");
            let is_small = case.data.sets.len() * problem.output_floats() <= MOST_FLOATS;
            ensure!(is_small, Invalid, "{}: it is larger than any case that qtool exports", folder.display());
            let is_named = names.is_empty() || names.iter().any(|wanted| normalise(wanted) == normalise(name));
            unseen.retain(|wanted| normalise(wanted) != normalise(name));
            if is_named && combinations.contains(&(problem.format, problem.op(), problem.activations)) {
                *locked(&self.current) = folder;
                findings.add(run_case(self, name, problem, &case.data, tolerances, &mut Default::default())?);
            }
        }
        ensure!(unseen.is_empty(), Invalid, "no exported case is called {:?}", unseen[0]);
        Ok(findings)
    }
}

/// A folder for each case. Returns their names.
pub fn export(folder: &Path, cases: &Cases<'_>, monitor: &dyn Monitor) -> Result<Vec<String>> {
    let is_free = folder.read_dir().map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, Invalid, "{} is not a new or empty folder", folder.display());
    monitor.start(Stage::Cases, cases.cases.len() as u64);
    let mut names = Vec::new();
    for (index, case) in cases.cases.iter().enumerate() {
        // A tensor's name may have anything in it.
        let plain: String = case
            .name
            .chars()
            .take(80)
            .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' })
            .collect();
        names.push(format!("{index:05}-{}-{}-{plain}", case.problem.format, case.problem.op().name()));
        case_files::write(
            &folder.join(&names[index]),
            &case.problem,
            &case.data()?,
            1,
            &[("name", case.name.clone()), ("cases", cases.cases.len().to_string())],
        )?;
        monitor.advance(1);
    }
    Ok(names)
}

impl Runner for OfflineRunner {
    fn about(&self) -> &About {
        &self.about
    }

    fn implements(&self, _: Op, format: &'static Format, activations: InputPrecision) -> bool {
        format.can_decode() && activations == InputPrecision::F32
    }

    fn has_feature(&self, _: Feature) -> bool {
        self.has_features
    }

    fn adapt(&self, problem: Problem) -> Option<Problem> {
        Some(Problem { layout: Layout::at(0), ..problem })
    }

    fn precision(&self, _: &Problem) -> Precision {
        Precision::F32
    }

    fn load(&self, problem: &Problem, data: &Data, _: Purpose) -> Result<Box<dyn Loaded + '_>, Stop> {
        let folder = locked(&self.current);
        if let Ok(reason) = user_file::read_text(&folder.join(UNSUPPORTED)) {
            return Err(Stop::Skipped(format!("the device does not support it {}", reason.trim()).trim().into()));
        }
        Ok(Box::new(Recorded(Output {
            sets: case_files::read_output(&folder, problem, data.sets.len())?,
            ..Output::default()
        })))
    }
}

impl Loaded for Recorded {
    fn run(&mut self) -> Result<Output, Stop> {
        Ok(Output { sets: self.0.sets.clone(), ..Output::default() })
    }

    fn time(&mut self) -> Result<Timing, Stop> {
        Err(Stop::Skipped("outputs have no times".into()))
    }
}
