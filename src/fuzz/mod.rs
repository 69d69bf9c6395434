//! What the fuzzer in `fuzz/` runs. Each target reads bytes as one kind of file, and uses what it accepts as a
//! command would. An error is a right answer; a panic, a hang or a huge allocation is a finding.

use std::path::Path;

use tempfile::TempDir;

use crate::base::patience::Patience;
use crate::bench::Run;
use crate::calibrate::coverage::importance_for;
use crate::error::{Result, ensure, error};
use crate::format::registry;
use crate::forward::{ChatTemplate, Text, Tokenizer, runnable};
use crate::model::imatrix::Imatrix;
use crate::model::{Metadata, Model, remote};
use crate::ops::Op;
use crate::quantize::plan::{Plan, PlanOptions, Preset, SavedPlan, Split, TypeRecipe, read_rules};
use crate::report::bench::{BenchReport, Checks};
use crate::report::inspect::{InspectReport, html};
use crate::runner::case_files;
use crate::runner::manifest::UserKernel;
use crate::verify::{Overrides, Tolerances};
use crate::{edit, import, inspect};

type Target = fn(&[u8]) -> Result<()>;

/// Each has its seeds in the folder of its name in `testdata/fuzz/`.
const TARGETS: [(&str, Target); 12] = [
    ("gguf", gguf),
    ("imatrix", imatrix),
    ("checkpoint", checkpoint),
    ("card", card),
    ("prequantized", prequantized),
    ("rules", rules),
    ("manifest", manifest),
    ("settings", settings),
    ("case", case),
    ("conversations", conversations),
    ("changes", changes),
    ("reply", reply),
];

/// Divides the files that are one input.
const NEXT_FILE: &[u8] = b"\n--\n";
const CHECKPOINT_FILES: [&str; 5] =
    ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors.index.json", "a.safetensors"];
const SMALL_CHECKPOINT: &[u8] = include_bytes!("../../testdata/fuzz/checkpoint/llama");
const SMALL_MODEL: &[u8] = include_bytes!("../../testdata/fuzz/gguf/llama.gguf");

pub fn run(target: &str, bytes: &[u8]) {
    let (_, run) = TARGETS.iter().find(|(name, _)| *name == target).expect("there is such a target");
    drop(run(bytes));
}

/// A GGUF or safetensors file, as `inspect` and `quantize` take it.
fn gguf(bytes: &[u8]) -> Result<()> {
    let folder = folder_with([("model.gguf", bytes)]);
    let path = folder.path().join("model.gguf");
    let options = inspect::InspectOptions { check: true, ..Default::default() };
    let report = InspectReport { found: &inspect::inspect(&path, &options, &())?, colour: false };
    drop([report.summary_text(), report.metadata_text(), report.json(), html::page(&report, "model")]);
    plan_and_load(&Model::open(path)?)
}

/// An importance matrix in either layout.
fn imatrix(bytes: &[u8]) -> Result<()> {
    let folder = folder_with([("imatrix", bytes), ("model.gguf", SMALL_MODEL)]);
    let imatrix = Imatrix::open(&folder.path().join("imatrix"))?;
    let model = Model::open(folder.path().join("model.gguf"))?;
    let (importance, _) = importance_for(&model, &imatrix.importance)?;
    for tensor in model.tensors() {
        importance.of(tensor).inspect(|columns| columns.spread(tensor, 0, &mut vec![0.0; tensor.weights() as usize]));
    }
    Ok(())
}

/// A Hugging Face folder: its files one after another.
fn checkpoint(bytes: &[u8]) -> Result<()> {
    let model = import::open(folder_of_parts(CHECKPOINT_FILES, bytes).path())?.model;
    model.tensors().iter().try_for_each(|tensor| tensor.to_vec().map(drop))?;
    plan_and_load(&model)
}

/// A model card and sampling defaults, beside a sound checkpoint. A warning counts as a refusal.
fn card(bytes: &[u8]) -> Result<()> {
    let folder = folder_of_parts(CHECKPOINT_FILES, SMALL_CHECKPOINT);
    for (name, contents) in parts(["README.md", "generation_config.json"], bytes) {
        std::fs::write(folder.path().join(name), contents)?;
    }
    let warnings = import::open(folder.path())?.warnings;
    ensure!(warnings.iter().all(|warning| !warning.contains("YAML")), Invalid, "{warnings:?}");
    Ok(())
}

/// A config and tensors that another tool has quantized.
fn prequantized(bytes: &[u8]) -> Result<()> {
    let folder = folder_of_parts(["config.json", "model.safetensors"], bytes);
    let model = import::open_tensors_only(folder.path())?.model;
    model
        .tensors()
        .iter()
        .filter(|tensor| tensor.format().can_decode())
        .try_for_each(|tensor| tensor.to_vec().map(drop))
}

/// A case of the runners' protocol, as a device hands it back.
fn case(bytes: &[u8]) -> Result<()> {
    let folder = folder_of_parts(["case.txt", "weights.bin", "input.bin", "indices.bin", "output.bin"], bytes);
    let case_files::Stored { problem, data, .. } = case_files::Stored::read(folder.path())?;
    let output = case_files::read_output(folder.path(), &problem, data.sets.len());
    output
        .map(|_| drop(problem.operation().reference(&problem, &data)))
        .map_err(|_| error!(Invalid, "its output is refused"))
}

/// A `.jsonl` of conversations.
fn conversations(bytes: &[u8]) -> Result<()> {
    let mut metadata = Metadata::default();
    let template =
        "{{ tools | length if tools }}{% for m in messages %}{{ m.role.upper() + m.content.strip() }}{% endfor %}";
    metadata.set("tokenizer.chat_template", template.into());
    let text = Text::read(&folder_with([("a.jsonl", bytes)]).path().join("a.jsonl"))?;
    crate::calibrate::conversations::render(text, ChatTemplate::of(&metadata)?.as_ref()).map(drop)
}

/// What `edit` is given, as `KEY=VALUE` or `ID:TEXT` on each line.
fn changes(bytes: &[u8]) -> Result<()> {
    let folder = folder_with([("model.gguf", SMALL_MODEL)]);
    let change = |line: &str| match (line.split_once('='), line.split_once(':')) {
        (Some((key, text)), _) => edit::Change::Set { key: key.into(), text: text.into() },
        (None, Some((token, text))) => edit::Change::TokenText { token: token.into(), text: text.into() },
        (None, None) => edit::Change::Remove(line.into()),
    };
    let (input, changes) =
        (folder.path().join("model.gguf"), String::from_utf8_lossy(bytes).lines().map(change).collect());
    let options = edit::EditOptions { inputs: vec![input], output: None, replace: false, changes, dry_run: true };
    drop(crate::report::edit::differences(&edit::edit(&options, |_| Ok(()), &())?, false));
    Ok(())
}

/// A server's status, headers and body. It goes through no socket, so that no redirect can be followed.
fn reply(bytes: &[u8]) -> Result<()> {
    let [(_, status), (_, headers), (_, body)] = parts([""; 3], bytes);
    let headers = String::from_utf8_lossy(headers);
    let headers = headers.lines().filter_map(|line| line.split_once(": "));
    let reply =
        headers.fold(ureq::http::Response::builder().status(status), |reply, (name, value)| reply.header(name, value));
    let mut reply = reply.body(ureq::Body::builder().data(body)).map_err(|cause| error!(Invalid, "{cause}"))?;
    remote::take_range(&mut reply, 0, 16, "").map(drop).map_err(|_| error!(Io, "the reply is refused"))
}

/// A file of `--tensor-type` rules.
fn rules(bytes: &[u8]) -> Result<()> {
    let folder = folder_with([("rules", bytes), ("model.gguf", SMALL_MODEL)]);
    let options = PlanOptions { rules: read_rules(&folder.path().join("rules"))?, ..PlanOptions::default() };
    Plan::new(&Model::open(folder.path().join("model.gguf"))?, &TypeRecipe::Copy, &options).map(drop)
}

/// A kernel's manifest, with its expressions.
fn manifest(bytes: &[u8]) -> Result<()> {
    let shader = include_bytes!("../../examples/kernels/q4_0_matvec.wgsl");
    let folder = folder_with([("manifest.toml", bytes), ("q4_0_matvec.wgsl", shader)]);
    // Not `build`, which would run the manifest's `build`.
    let mut kernel = UserKernel::read(&folder.path().join("manifest.toml"), Patience::ENDLESS)?;
    kernel.load_shaders(&[])?;
    kernel.adapt(Op::Matvec.problem(&registry::Q4_0, 37, 96).with_batch(3));
    Ok(())
}

/// Tolerances, a saved plan or a saved run: whichever the bytes are.
fn settings(bytes: &[u8]) -> Result<()> {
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
    saved.check_model(&Plan::new(&Model::open(model)?, &TypeRecipe::List(saved.types()?), &options)?)
}

fn report_run(path: &Path) -> Result<()> {
    let runs = [Run::load(path)?, Run::load(path)?];
    for report in [&runs[..1], &runs].map(|runs| BenchReport { runs, checks: Checks { runs, gates: &[] } }) {
        drop((report.text(false), report.html(), report.markdown(), report.csv()?));
    }
    Ok(())
}

fn plan_and_load(model: &Model) -> Result<()> {
    let options = PlanOptions { split: Split::MaxBytes(2000), ..PlanOptions::default() };
    Plan::new(model, &TypeRecipe::Preset(Preset::by_name("q4_k_m")?), &options)?;
    runnable(model)?;
    Tokenizer::of(model).map(drop)
}

fn parts<'a, const N: usize>(names: [&'a str; N], mut rest: &'a [u8]) -> [(&'a str, &'a [u8]); N] {
    names.map(|name| {
        let end = rest.windows(NEXT_FILE.len()).position(|window| window == NEXT_FILE).unwrap_or(rest.len());
        let contents = &rest[..end];
        rest = rest.get(end + NEXT_FILE.len()..).unwrap_or_default();
        (name, contents)
    })
}

fn folder_of_parts<const N: usize>(names: [&str; N], bytes: &[u8]) -> TempDir {
    folder_with(parts(names, bytes))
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
        for (name, target) in TARGETS {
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
