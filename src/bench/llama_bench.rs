//! The same tests in a llama.cpp's own llama-bench.

use std::path::Path;

use serde::Deserialize;

use super::speed::Speed;
use super::stats::{LEAST_SAMPLES, Summary};
use super::whole_model::Tests;
use crate::base::patience::Patience;
use crate::error::{Context, Result, ensure};
use crate::runner::ggml;
use crate::runner::launch::Launch;

const MOST_OUTPUT_BYTES: u64 = 1 << 24;

pub struct LlamaBench<'a> {
    pub folder: &'a Path,
    /// What its results are called.
    pub runtime: String,
    /// Whether a back end other than the CPU was opened there.
    pub uses_gpu: bool,
    pub patience: Patience,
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

impl LlamaBench<'_> {
    pub fn measure(&self, model: &Path, tests: &Tests) -> Result<Vec<Speed>> {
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
