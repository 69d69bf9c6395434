//! What the targets in `fuzz/` run. Each reads bytes as one kind of file, and uses what it accepts as a
//! command would. An error is a right answer; a panic, a hang or a huge allocation is a finding.

use std::path::Path;

use tempfile::TempDir;

use crate::bench::Labelled;
use crate::calibrate::importance::Importance;
use crate::error::Result;
use crate::format::registry;
use crate::forward::{Tokenizer, runnable};
use crate::model::Model;
use crate::model::imatrix::Imatrix;
use crate::ops::{Op, Problem};
use crate::quantize::plan::{Plan, PlanOptions, Preset, Recipe, SavedPlan, Split, read_rules};
use crate::report::bench::BenchReport;
use crate::report::inspect::{InspectReport, html};
use crate::runner::manifest::UserKernel;
use crate::verify::{Overrides, Tolerances};
use crate::{import, inspect};

/// Divides the files of a checkpoint, which are one input.
const NEXT_FILE: &[u8] = b"\n--\n";
const SMALL_MODEL: &[u8] = include_bytes!("../testdata/fuzz/gguf/llama.gguf");

/// A GGUF or safetensors file, as `inspect` and `quantize` take it.
pub fn gguf(bytes: &[u8]) -> Result<()> {
    let folder = folder_with([("model.gguf", bytes)]);
    let path = folder.path().join("model.gguf");
    let job = inspect::Job::open(&path, inspect::Request { check: true, ..Default::default() })?;
    let report = InspectReport { found: &job.run(&())?, colour: false };
    drop([report.summary_text(), report.metadata_text(), report.json(), html::page(&report, "model")]);
    plan_and_load(&Model::open(path)?)
}

/// An importance matrix in either layout.
pub fn imatrix(bytes: &[u8]) -> Result<()> {
    let folder = folder_with([("imatrix", bytes), ("model.gguf", SMALL_MODEL)]);
    let imatrix = Imatrix::open(&folder.path().join("imatrix"))?;
    let model = Model::open(folder.path().join("model.gguf"))?;
    let (importance, _) = Importance::from_imatrix(&model, imatrix)?;
    for tensor in model.tensors() {
        importance.of(tensor).inspect(|columns| columns.spread(0, &mut vec![0.0; tensor.weights() as usize]));
    }
    Ok(())
}

/// A Hugging Face folder: its files one after another.
pub fn checkpoint(bytes: &[u8]) -> Result<()> {
    let names =
        ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors.index.json", "a.safetensors"];
    let mut rest = bytes;
    let folder = folder_with(names.map(|name| {
        let end = rest.windows(NEXT_FILE.len()).position(|window| window == NEXT_FILE).unwrap_or(rest.len());
        let contents = &rest[..end];
        rest = rest.get(end + NEXT_FILE.len()..).unwrap_or_default();
        (name, contents)
    }));
    let model = import::open(folder.path())?.model;
    model.tensors().iter().try_for_each(|tensor| tensor.to_vec().map(drop))?;
    plan_and_load(&model)
}

/// A file of `--tensor-type` rules.
pub fn rules(bytes: &[u8]) -> Result<()> {
    let folder = folder_with([("rules", bytes), ("model.gguf", SMALL_MODEL)]);
    let options = PlanOptions { rules: read_rules(&folder.path().join("rules"))?, ..PlanOptions::default() };
    Plan::new(&Model::open(folder.path().join("model.gguf"))?, &Recipe::Copy, &options).map(drop)
}

/// A kernel's manifest, with its expressions.
pub fn manifest(bytes: &[u8]) -> Result<()> {
    let shader = include_bytes!("../examples/kernels/q4_0_matvec.wgsl");
    let folder = folder_with([("manifest.toml", bytes), ("q4_0_matvec.wgsl", shader)]);
    // Not `load`, which would run the manifest's `build`.
    let mut kernel = UserKernel::read(&folder.path().join("manifest.toml"))?;
    kernel.load_shaders(&[])?;
    kernel.adapt(Problem { tokens: 3, ..Problem::new(Op::Matvec, &registry::Q4_0, 37, 96) });
    Ok(())
}

/// Tolerances, a saved plan or a saved run: whichever the bytes are.
pub fn settings(bytes: &[u8]) -> Result<()> {
    let folder = folder_with([("settings", bytes), ("model.gguf", SMALL_MODEL)]);
    let path = folder.path().join("settings");
    Tolerances::new(Some(&path), Overrides::default())
        .map(drop)
        .or_else(|_| follow_plan(&path, &folder.path().join("model.gguf")))
        .or_else(|_| report_run(&path))
}

fn follow_plan(path: &Path, model: &Path) -> Result<()> {
    let saved = SavedPlan::read(path)?;
    let options =
        PlanOptions { split: saved.split, pruned_layers: saved.pruned_layers.clone(), ..PlanOptions::default() };
    saved.check_model(&Plan::new(&Model::open(model)?, &Recipe::List(saved.types()?), &options)?)
}

fn report_run(path: &Path) -> Result<()> {
    let runs = Labelled::load_all(&[path.into(), path.into()])?;
    for report in [&runs[..1], &runs].map(|runs| BenchReport { runs, checks: Default::default() }) {
        drop((report.text(false), report.html(), report.markdown(), report.csv()?));
    }
    Ok(())
}

fn plan_and_load(model: &Model) -> Result<()> {
    let options = PlanOptions { split: Split::MaxBytes(2000), ..PlanOptions::default() };
    Plan::new(model, &Recipe::Preset(Preset::by_name("q4_k_m")?), &options)?;
    runnable(model)?;
    Tokenizer::of(model).map(drop)
}

fn folder_with<const N: usize>(files: [(&str, &[u8]); N]) -> TempDir {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    for (name, contents) in files {
        std::fs::write(folder.path().join(name), contents).expect("it can be written");
    }
    folder
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A seed that is refused would leave the fuzzer at the door. Seeded damage is a short run of it.
    #[test]
    fn seeds_are_accepted_and_damage_to_them_is_survived() {
        type Target = fn(&[u8]) -> Result<()>;
        let targets: [(&str, Target); 6] = [
            ("gguf", gguf),
            ("imatrix", imatrix),
            ("checkpoint", checkpoint),
            ("rules", rules),
            ("manifest", manifest),
            ("settings", settings),
        ];
        for (name, target) in targets {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/fuzz").join(name);
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                let (seed, mut rng) = (std::fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
                target(&seed).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
                let refused = (0..100).filter(|_| {
                    let mut damaged = seed.clone();
                    damaged[rng.usize(..seed.len())] = rng.u8(..);
                    target(&damaged).is_err()
                });
                assert!(refused.count() > 0, "{}", path.display());
            }
        }
    }
}
