//! Drafting manifests: trying the ways in which a shader could be called, in the interpreter, until one gives right results.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rayon::prelude::*;
use serde::Serialize;

use super::run;
use super::tolerance::Tolerances;
use super::verdict::Standard;
use crate::base::monitor::{Monitor, Stage};
use crate::base::patience::Patience;
use crate::base::text::{distinct, listing, printable_path};
use crate::error::{Context, Result, ensure, error};
use crate::gpu::Limit;
use crate::interpreter::SUBGROUP_SIZES;
use crate::ops::data::{self, Blocks, Inputs};
use crate::runner::Stop;
use crate::runner::manifest::draft::{Answers, Draft, Remarks, Text};
use crate::runner::manifest::{UserKernel, is_shader};

/// Counted, and not timed, so that a slow machine drafts the same manifest.
const MOST_TRIALS: usize = 1500;
/// With those that need no trial.
const MOST_ANSWERS: usize = 100_000;
/// In the interpreter's units of work, many times what a probe takes when it is called rightly.
const LIMIT: Limit = Limit { sample: 100_000_000, whole: 400_000_000 };
const USUAL_WIDTH: u32 = 32;

/// What a shader may need beside a right call. The search grants them all, and then takes back those that it can.
const CONCESSIONS: [(&str, &str); 3] = [
    ("robust_reads = true", "it reads outside a buffer, which only some runtimes make safe"),
    ("zeroed_workgroup_memory = true", "it reads workgroup memory that it has not written"),
    ("precision = \"mixed\"", "its results are less exact than f32's; name the class that it is meant to have"),
];

pub struct Drafted {
    pub shader: PathBuf,
    pub manifest: PathBuf,
    pub outcome: DraftOutcome,
    /// What the manifest's marks say, or why there is none.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DraftOutcome {
    /// It gives right results in a small case.
    Works,
    Unsolved,
    /// There was a file of that name.
    Kept,
    NotWritten,
}

struct Search<'a> {
    draft: &'a Draft,
    manifest: &'a Path,
    patience: Patience,
}

/// Writes a manifest beside each shader that has none.
pub fn draft_manifests(shaders: &[PathBuf], patience: Patience, monitor: &dyn Monitor) -> Result<Vec<Drafted>> {
    let shaders = distinct(shaders);
    for shader in &shaders {
        shader.metadata().context(shader.display())?;
        ensure!(
            is_shader(shader),
            Invalid,
            "{} is no shader: its name must end in .wgsl, .comp, .glsl or .spv",
            shader.display()
        );
    }
    let manifests = Vec::from_iter(shaders.iter().map(|shader| shader.with_extension("toml")));
    for (index, manifest) in manifests.iter().enumerate() {
        ensure!(
            !manifests[..index].contains(manifest),
            Invalid,
            "two of the shaders would have the manifest {}",
            manifest.display()
        );
    }
    monitor.start(Stage::Drafting, shaders.len() as u64);
    let one = |(shader, manifest): (&PathBuf, PathBuf)| {
        let drafted = draft(shader, &manifest, patience, monitor);
        monitor.check_interrupted()?;
        monitor.advance(1);
        let (outcome, notes) = drafted.unwrap_or_else(|error| (DraftOutcome::NotWritten, vec![error.to_string()]));
        Ok(Drafted { shader: shader.clone(), manifest, outcome, notes })
    };
    run::pool()?.install(|| shaders.into_par_iter().zip(manifests).with_max_len(1).map(one).collect())
}

/// Each draft that does not work is a kernel that has failed.
pub fn unsolved(drafts: &[Drafted]) -> impl Iterator<Item = (String, String)> {
    let has_failed = |it: &&Drafted| matches!(it.outcome, DraftOutcome::Unsolved | DraftOutcome::NotWritten);
    drafts
        .iter()
        .filter(has_failed)
        .map(|it| (printable_path(&it.shader), "no working manifest was found for it".into()))
}

fn draft(
    shader: &Path,
    manifest: &Path,
    patience: Patience,
    monitor: &dyn Monitor,
) -> Result<(DraftOutcome, Vec<String>)> {
    if manifest.symlink_metadata().is_ok() {
        return Ok((DraftOutcome::Kept, Vec::new()));
    }
    let draft = &Draft::of(shader)?;
    let (answers, remarks) = Search { draft, manifest, patience }.run(monitor)?;
    monitor.check_interrupted()?;
    let Text { manifest: text, marks } = draft.text(&answers, &remarks);
    File::create_new(manifest).and_then(|mut file| file.write_all(text.as_bytes())).context(manifest.display())?;
    Ok((if remarks.fault.is_none() { DraftOutcome::Works } else { DraftOutcome::Unsolved }, marks))
}

impl Search<'_> {
    fn run(&self, monitor: &dyn Monitor) -> Result<(Answers, Remarks)> {
        let concessions = CONCESSIONS.map(|(line, why)| (line.into(), why.into())).into();
        let (lenient, mut first_fault) = (Remarks { concessions, ..Remarks::default() }, None);
        for answers in self
            .draft
            .all_answers()
            .take(MOST_ANSWERS)
            .filter(|answers| !self.draft.are_idle(answers))
            .take(MOST_TRIALS)
        {
            monitor.check_interrupted()?;
            match self.trial(&answers, &lenient, (true, USUAL_WIDTH)) {
                Ok(()) => return Ok(self.refined(answers, lenient)),
                Err(fault) => first_fault = first_fault.or(Some((answers, fault))),
            }
        }
        let (answers, fault) = first_fault.ok_or_else(|| error!(Invalid, "its buffers are not those of any op"))?;
        let open = self.draft.alternatives(&answers).into_iter().map(|(question, _)| question).collect();
        Ok((answers, Remarks { fault: Some(fault), open, concessions: Vec::new() }))
    }

    fn refined(&self, answers: Answers, mut remarks: Remarks) -> (Answers, Remarks) {
        // One that needs round sizes is told so when it is verified.
        let takes_ragged = self.trial(&answers, &remarks, (false, USUAL_WIDTH)).is_ok();
        let works = |answers: &Answers, remarks: &Remarks, width| {
            self.trial(answers, remarks, (true, width)).is_ok()
                && (!takes_ragged || self.trial(answers, remarks, (false, width)).is_ok())
        };
        let larger =
            self.draft.with_larger_shares(&answers).into_iter().find(|larger| works(larger, &remarks, USUAL_WIDTH));
        let answers = larger.unwrap_or(answers);
        let alternatives = self.draft.alternatives(&answers).into_iter();
        let open = alternatives.filter(|(_, others)| others.iter().any(|other| works(other, &remarks, USUAL_WIDTH)));
        remarks.open = open.map(|(question, _)| question).collect();
        for index in (0..remarks.concessions.len()).rev() {
            let mut stricter = remarks.clone();
            stricter.concessions.remove(index);
            if works(&answers, &stricter, USUAL_WIDTH) {
                remarks = stricter;
            }
        }

        let widths = SUBGROUP_SIZES.into_iter().filter(|_| self.draft.interface.uses_subgroups);
        let (narrow, wide): (Vec<_>, Vec<_>) =
            widths.filter(|&width| !works(&answers, &remarks, width)).partition(|&width| width < USUAL_WIDTH);
        let why =
            |wrong: &[u32]| format!("it is wrong with subgroups of {}", listing(wrong.iter().map(u32::to_string), 5));
        remarks
            .concessions
            .extend(narrow.last().map(|width| (format!("min_subgroup_size = {}", 2 * width), why(&narrow))));
        remarks
            .concessions
            .extend(wide.first().map(|width| (format!("max_subgroup_size = {}", width / 2), why(&wide))));
        (answers, remarks)
    }

    /// The error says what is wrong.
    fn trial(&self, answers: &Answers, remarks: &Remarks, (is_round, width): (bool, u32)) -> Result<(), String> {
        let attempt = || -> Result<(), Stop> {
            let mut kernel =
                UserKernel::parse(self.manifest, &self.draft.text(answers, remarks).manifest, self.patience)?;
            kernel.load_shaders(&[])?;
            let problem = kernel.adapt(self.draft.probe(answers, is_round));
            let (problem, rng) =
                (&problem.ok_or_else(|| Stop::Failed("it takes no small case".into()))?, &mut Rng::with_seed(1));
            let weights = data::weights(rng, problem, Blocks::Arbitrary)?;
            let data = &data::with_inputs(rng, problem, weights, Inputs::OneGaussian)?;
            let found = kernel.interpret((problem, data), width, LIMIT)?;
            if let Some(feature) = found.unsupported {
                return Err(Stop::Failed(format!("it uses {feature}, which cannot be interpreted")));
            }
            if found.output.sets.is_empty() && found.output.faults.is_empty() {
                return Err(Stop::Failed("it takes too long".into()));
            }
            let mut tolerance = Tolerances::default().for_case(problem, kernel.precision(problem), false);
            // Of few results, it could be decided by one that happens to be near zero.
            tolerance.nmse = tolerance.nmse.max(1e-4);
            let standard =
                Standard { problem, data, reference: &problem.operation().reference(problem, data)?, tolerance };
            standard
                .verdict(found.output, true)
                .failure
                .map_or(Ok(()), |failure| Err(Stop::Failed(failure.reasons.join("; "))))
        };
        attempt().map_err(Stop::into_reason)
    }
}
