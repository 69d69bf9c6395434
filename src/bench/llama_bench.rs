//! The same tests in a llama.cpp's own llama-bench.

use std::path::Path;

use serde::Deserialize;

use super::record::Run;
use super::speed::Speed;
use super::stats::{LEAST_SAMPLES, Summary};
use super::whole_model::Tests;
use crate::base::monitor::Monitor;
use crate::base::patience::Patience;
use crate::error::{Context, Result, ensure};
use crate::model::Model;
use crate::runner::ggml;
use crate::runner::launch::Launch;

const MOST_OUTPUT_BYTES: u64 = 1 << 24;

struct LlamaBench<'a> {
    folder: &'a Path,
    /// What its results are called.
    runtime: String,
    /// Whether a back end other than the CPU was opened there.
    uses_gpu: bool,
    patience: Patience,
}

#[derive(Deserialize)]
struct Row {
    build_number: u64,
    backends: String,
    #[serde(default)]
    gpu_info: String,
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    samples_ns: Vec<f64>,
}

/// Each build is a folder, and whether to use its GPU. One that cannot run the tests is a caveat.
pub fn add_to<'a>(
    run: &mut Run,
    builds: impl Iterator<Item = (&'a Path, bool)>,
    (model, tests): (&Model, &Tests),
    patience: Patience,
    monitor: &dyn Monitor,
) -> Result<()> {
    for (index, (folder, uses_gpu)) in builds.enumerate() {
        let runtime = if index == 0 { "llama.cpp".into() } else { format!("llama.cpp of {}", folder.display()) };
        match (LlamaBench { folder, runtime, uses_gpu, patience }).measure(model.path(), tests) {
            Ok(speeds) => run.measured.extend(speeds),
            Err(error) => {
                monitor.check_interrupted()?;
                run.caveats.push(format!("the model was not run in {}: {error}", folder.display()));
            }
        }
    }
    Ok(())
}

impl LlamaBench<'_> {
    fn measure(&self, model: &Path, tests: &Tests) -> Result<Vec<Speed>> {
        let flags = [
            ("-p", tests.prompt_tokens.to_string()),
            ("-n", tests.generate_tokens.to_string()),
            ("-d", Vec::from_iter(tests.contexts.iter().map(usize::to_string)).join(",")),
            ("-ctk", tests.keys.name().into()),
            ("-ctv", tests.values.name().into()),
            ("-r", LEAST_SAMPLES.to_string()),
            ("-fa", "1".into()),
            ("-o", "json".into()),
            if self.uses_gpu { ("-sm", "none".into()) } else { ("-dev", "none".into()) },
        ];
        // It splits this argument at commas.
        ensure!(
            !model.as_os_str().as_encoded_bytes().contains(&b','),
            Invalid,
            "llama-bench takes no path with a comma"
        );
        let mut arguments = vec!["-m".into(), std::path::absolute(model)?.into()];
        arguments.extend(flags.into_iter().flat_map(|(flag, value)| [flag.into(), value.into()]));
        let launch = Launch { arguments, ..ggml::program(self.folder, "llama-bench", self.patience)? };
        let rows: Vec<Row> =
            serde_json::from_slice(&launch.output(&[], MOST_OUTPUT_BYTES)?).context("llama-bench's output")?;
        let speed = |row: Row| {
            let per_token =
                Vec::from_iter(row.samples_ns.iter().map(|ns| ns / 1e3 / (row.n_prompt + row.n_gen) as f64));
            let is_sound = !per_token.is_empty() && per_token.iter().all(|us| us.is_normal() && *us > 0.0);
            ensure!(is_sound, Invalid, "llama-bench gave an impossible time");
            // It takes the first of its cards, which may not be qtool's.
            let card = row.gpu_info.split(", ").next().unwrap_or_default();
            let device = if self.uses_gpu { format!("{} on {card}", row.backends) } else { "CPU".into() };
            let path = format!("b{}, {device}", row.build_number);
            Ok(Speed { path, ..tests.blank(&self.runtime, row.n_gen == 0, row.n_depth) }.timed(Summary::of(&per_token)))
        };
        rows.into_iter().map(speed).collect()
    }
}
