//! `qtool quantize`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::{ProgressState, ProgressStyle};

use super::{Console, signals, values};
use crate::format::{Effort, Format};
use crate::model::{Model, shards};
use crate::output::Target;
use crate::quantize::{self, Choices, Plan, Preset, Settings};
use crate::report::quantize::QuantizeReport;
use crate::{names, text};

const EXAMPLES: &str = "\
Examples:
  qtool quantize model-F16.gguf --to q4_k_m              writes model-Q4_K_M.gguf
  qtool quantize model-F16.gguf --to q4_polar --dry-run  shows each tensor's type and the size
  qtool quantize model-TURBO3.gguf back.gguf --to f16    turns a quantized file back into floats";

const EFFORTS: [(&str, Effort); 3] = [("fast", Effort::Fast), ("normal", Effort::Normal), ("max", Effort::Max)];

/// Quantize a GGUF model, or turn a quantized one back into floats
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The GGUF file to read, or any shard of one
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The file or folder to write to [default: beside IN, as <stem>-<PRESET>.gguf]
    #[arg(value_name = "OUT", conflicts_with = "output")]
    out: Option<PathBuf>,

    /// What to make: a base type, and a mix that gives sensitive tensors more bits
    #[arg(long, value_name = "PRESET", value_parser = values::named(Preset::all().iter().map(Preset::name), named_preset))]
    to: NamedPreset,

    /// The same as OUT
    #[arg(long, short, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,

    /// Print the plan and write nothing
    #[arg(long)]
    dry_run: bool,

    /// How hard to search for scales; fast gives the reference encoders' bytes
    #[arg(long, default_value = "normal", value_parser = values::named(EFFORTS.map(|(name, _)| name), |name: &str| names::find("effort", name, EFFORTS)))]
    effort: Effort,

    /// Threads to encode with; the output does not depend on it [default, or 0: one for each CPU]
    #[arg(long, value_name = "N")]
    threads: Option<u16>,

    /// Give every matrix the base type, with no mix
    #[arg(long, help_heading = "Types")]
    pure: bool,

    /// The type of the token embedding
    #[arg(long, value_name = "TYPE", value_parser = values::format(is_writable), hide_possible_values = true, help_heading = "Types")]
    token_embedding_type: Option<&'static Format>,

    /// The type of the output matrix, or of an embedding that is tied to it
    #[arg(long, value_name = "TYPE", value_parser = values::format(is_writable), hide_possible_values = true, help_heading = "Types")]
    output_tensor_type: Option<&'static Format>,

    /// Let quantized tensors be quantized again, which loses quality twice
    #[arg(long, help_heading = "Types")]
    allow_requantize: bool,

    /// Refuse to fall back to another type where rows do not fit a block
    #[arg(long, help_heading = "Types")]
    strict: bool,
}

/// A preset, with the name that it was asked for by.
#[derive(Clone)]
struct NamedPreset {
    preset: &'static Preset,
    label: String,
}

fn named_preset(name: &str) -> anyhow::Result<NamedPreset> {
    Ok(NamedPreset { preset: Preset::by_name(name)?, label: names::normalise(name).to_uppercase() })
}

fn is_writable(format: &Format) -> bool {
    format.can_encode() && format.gguf_id().is_some()
}

impl Args {
    pub fn run(self, console: &Console) -> anyhow::Result<()> {
        let model = Model::open(&self.input)?;
        let plan = Plan::new(model.metadata(), model.tensors(), &self.choices());
        let plan = plan.with_context(|| self.input.display().to_string())?;
        // A dry run replaces nothing, so an existing output does not stop it.
        let target = Target::new(&self.output_path(), &model.files().collect::<Vec<_>>(), self.force || self.dry_run)?;

        let report = QuantizeReport { model: &model, plan: &plan, output: target.path(), colour: console.colour };
        if self.dry_run && !console.json {
            console.print(&format!("{}\n{}\n", report.tensors(), report.types(None)))?;
        }
        console.say(&report.headline())?;
        let mut warnings = [report.fallbacks(), plan.warnings.clone()].concat();
        warnings.iter().for_each(|warning| console.warn(warning));
        if self.dry_run {
            return if console.json { console.print(&report.json(None, &warnings)) } else { Ok(()) };
        }

        let interrupted = signals::interruption_flag().context("cannot handle Ctrl-C")?;
        let bar = console.progress_bar(plan.weights(), progress_style()?);
        let progress = |weights| bar.inc(weights);
        let settings =
            Settings { effort: self.effort, threads: self.threads(), interrupted: &interrupted, progress: &progress };
        let outcome = quantize::run(&model, &plan, &target, &settings);
        bar.finish_and_clear();
        let outcome = outcome?;

        for warning in report.damage(&outcome) {
            console.warn(&warning);
            warnings.push(warning);
        }
        if console.json {
            return console.print(&report.json(Some(&outcome), &warnings));
        }
        console.print(&format!("\n{}\n{}", report.types(Some(&outcome)), report.closing_line(&outcome)))
    }

    fn choices(&self) -> Choices {
        Choices {
            preset: self.to.preset,
            pure: self.pure,
            embedding: self.token_embedding_type,
            output: self.output_tensor_type,
            allow_requantize: self.allow_requantize,
            strict: self.strict,
        }
    }

    fn threads(&self) -> NonZeroUsize {
        let asked = self.threads.and_then(|threads| NonZeroUsize::new(threads.into()));
        asked.or(std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN)
    }

    fn output_path(&self) -> PathBuf {
        let name = default_name(&self.input, &self.to.label);
        match self.out.as_ref().or(self.output.as_ref()) {
            Some(out) if out.is_dir() || out.to_string_lossy().ends_with(std::path::is_separator) => out.join(name),
            Some(out) => out.clone(),
            None => self.input.with_file_name(name),
        }
    }
}

fn default_name(input: &Path, preset: &str) -> String {
    let name = input.file_name().unwrap_or_default().to_string_lossy();
    let stem = shards::parse_name(&name).map_or_else(|| without_suffix(&name, &[".gguf"]), |(prefix, ..)| prefix);
    format!("{}-{preset}.gguf", without_suffix(stem, &["-f32", "-f16", "-bf16"]))
}

/// Drops whichever of the lower-case `suffixes` ends `name`, in any letter case.
fn without_suffix<'a>(name: &'a str, suffixes: &[&str]) -> &'a str {
    let lower = name.to_ascii_lowercase();
    &name[..suffixes.iter().find_map(|suffix| lower.strip_suffix(suffix)).map_or(name.len(), str::len)]
}

fn progress_style() -> anyhow::Result<ProgressStyle> {
    let speed = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = write!(out, "{} weights/s", text::count(state.per_sec()));
    };
    Ok(ProgressStyle::with_template("[{wide_bar}] {percent:>3}%  {speed}, {eta} left")?.with_key("speed", speed))
}
