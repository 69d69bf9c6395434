//! `qtool eval`.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::Progress;
use super::{Console, build, device, exit, signals, threads, values};
use crate::base::names::{self, UnknownName};
use crate::base::text::printable;
use crate::error::Result;
use crate::eval::{EvalOptions, PromptOptions, continue_prompt, evaluate};
use crate::format::Format;
use crate::forward::{CacheTypes, Extent, ModelSet};
use crate::ops::InputPrecision;
use crate::output::Target;
use crate::report;
use crate::report::eval::EvalReport;

const ACTIVATIONS: [InputPrecision; 2] = [InputPrecision::F32, InputPrecision::Int8];

const EXAMPLES: &str = "\
Examples:
  qtool eval model-F16.gguf model-Q*.gguf --text prose.txt --text code.txt --markdown card.md
  qtool eval ./model model-Q4_K_M.gguf --text prose.txt --max-kld 0.05    exits 1 above that
  qtool eval model.gguf --text prose.txt --cache-type-k turbo3            does it survive that cache?
  qtool eval model.gguf --text prose.txt --ggml llama.cpp/build           does that build run it rightly?
  qtool eval model.gguf --text prose.txt                                  its perplexity
  qtool eval ./embedder embedder-Q4_K_M.gguf --text prose.txt             by cosine; a reranker, by rank
  qtool eval model-TURBO3.gguf --prompt \"The capital of France is\"       what it says
  qtool eval model-TURBO3.gguf --prompt \"Why is the sky blue?\" --chat    what it answers";

/// Run models on text, and say how far each is from the original
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A GGUF file or any shard of one, or a Hugging Face folder
    original: PathBuf,

    /// The models to compare with it
    #[arg(value_name = "OTHER")]
    others: Vec<PathBuf>,

    /// Text to run them on; may be repeated. A .jsonl holds conversations, of which the assistant's turns are judged
    #[arg(long, value_name = "FILE", required_unless_present_any = ["prompt", "chat", "tokens"])]
    text: Vec<PathBuf>,

    /// In place of measuring, print the likeliest continuation of this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true,
        conflicts_with_all = ["others", "text", "chunks", "context", "max_kld", "markdown", "csv", "html"])]
    prompt: Option<String>,

    /// Give the prompt as a user's turn, through the model's chat template, and print the answer
    #[arg(long, requires = "prompt", conflicts_with = "text")]
    chat: bool,

    /// The most tokens to write after the prompt [default: 32, or 1024 with --chat]
    #[arg(long, value_name = "N", requires = "prompt", conflicts_with = "text", value_parser = clap::value_parser!(u16).range(1..))]
    tokens: Option<u16>,

    #[command(flatten)]
    device: device::Args,

    #[command(flatten)]
    threads: threads::Args,

    /// Apply this LoRA adapter, a PEFT folder or a GGUF, to every model; may be repeated
    #[arg(long, value_name = "ADAPTER[:SCALE]", value_parser = values::scaled_path, conflicts_with = "ggml")]
    lora: Vec<(PathBuf, f32)>,

    /// The tokens in a chunk [default: 512, and up to 2048 of a conversation]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(16..=1 << 20))]
    context: Option<u32>,

    /// How many chunks or conversations to run [default: what each text has, up to 16,384 tokens or 32 conversations]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    chunks: Option<u16>,

    /// Also try this many tokens as the first of a text, and count those that lose their attention sink
    #[arg(long, value_name = "N", requires = "others", value_parser = clap::value_parser!(u16).range(1..))]
    first_tokens: Option<u16>,

    /// Exit 1 if a model's mean KL divergence on a text is above this
    #[arg(long, value_name = "X", value_parser = values::limit, allow_negative_numbers = true)]
    max_kld: Option<f64>,

    /// Store the compared models' keys in this type; with no OTHER, compare the original with itself
    #[arg(long, value_name = "TYPE", value_parser = values::format_name(Format::can_encode), hide_possible_values = true)]
    cache_type_k: Option<String>,

    /// The same for their values
    #[arg(long, value_name = "TYPE", value_parser = values::format_name(Format::can_encode), hide_possible_values = true)]
    cache_type_v: Option<String>,

    /// Also run the models in this llama.cpp, and exit 1 if it is clearly worse than qtool. Types that only it has can then be read
    #[arg(long, value_name = "BUILD")]
    ggml: Option<PathBuf>,

    /// What quantized matrices multiply: int8 rounds their inputs as llama.cpp does on a CPU
    #[arg(long, value_name = "A", default_value = ModelSet::DEFAULT_PRECISION.name(),
        value_parser = values::named(ACTIVATIONS.map(InputPrecision::name), activations))]
    activations: InputPrecision,

    /// Write tables for a model card
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    markdown: Option<PathBuf>,

    /// Write a line for each model and text
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    csv: Option<PathBuf>,

    /// Write one self-contained page that plots divergence against size
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    html: Option<PathBuf>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        threads::start(self.threads.threads, threads::cpus())?;
        let (progress, ggml) = (Progress::new(console), build::open(self.ggml.as_deref())?);
        let format = |name: &Option<String>| name.as_deref().map(Format::by_name).transpose();
        let cache = CacheTypes { keys: format(&self.cache_type_k)?, values: format(&self.cache_type_v)? };
        if let Some(prompt) = &self.prompt {
            self.print_continuation((prompt, cache), console, &progress)?;
            return Ok(ExitCode::SUCCESS);
        }
        if ggml.is_some() {
            signals::defer_the_first()?;
        }
        let options = EvalOptions {
            original: self.original,
            others: self.others,
            texts: self.text,
            extent: Extent {
                chunks: self.chunks.map(usize::from),
                context: self.context.map(|tokens| tokens as usize),
            },
            adapters: self.lora,
            cache,
            precision: self.activations,
            first_tokens: self.first_tokens.map(usize::from),
            max_kld: self.max_kld,
            device: self.device.choice()?,
            ggml,
            reports: [&self.markdown, &self.csv, &self.html].into_iter().flatten().cloned().collect(),
        };
        let evaluation = &evaluate(&options, &progress)?;
        progress.clear();

        let report = EvalReport { evaluation, rounds_inputs: options.precision == InputPrecision::Int8 };
        console.print(&if console.json { report.json() } else { report.text(console.colour) })?;
        Target::write_report(self.markdown.as_deref(), &evaluation.inputs, || Ok(report.markdown().into()))?;
        Target::write_report(self.html.as_deref(), &evaluation.inputs, || Ok(report.html().into()))?;
        Target::write_report(self.csv.as_deref(), &evaluation.inputs, || report.csv())?;
        Ok(exit::of_checks(evaluation.problems.is_empty()))
    }

    fn print_continuation(
        &self,
        (prompt, cache): (&str, CacheTypes),
        console: &Console,
        progress: &Progress<'_>,
    ) -> Result<()> {
        let options = PromptOptions {
            model: self.original.clone(),
            adapters: self.lora.clone(),
            prompt: prompt.into(),
            is_chat: self.chat,
            most_tokens: self.tokens.map_or(if self.chat { 1024 } else { 32 }, usize::from),
            cache,
            precision: self.activations,
            device: self.device.choice()?,
        };
        if console.json {
            let found = continue_prompt(&options, &|_| Ok(()), progress)?;
            progress.clear();
            return console.print(&report::json(serde_json::json!({
                "prompt": prompt,
                "continuation": found.text,
                "tokens": found.tokens,
                "device": found.device,
                "path": found.path.to_string(),
            })));
        }
        // The prompt is shown with the first text, so that an error before that is all that is printed.
        let (opening, ends_line) = (Cell::new(if self.chat { "" } else { prompt }), Cell::new(false));
        let show = |piece: &str| {
            let text = format!("{}{piece}", opening.take()).replace('\r', "");
            progress.clear();
            ends_line.set(text.chars().last().map_or(ends_line.get(), |last| last == '\n'));
            console.print(&Vec::from_iter(text.split('\n').map(|line| printable(line.as_bytes()))).join("\n"))
        };
        continue_prompt(&options, &show, progress)?;
        console.print(if ends_line.get() { "" } else { "\n" })
    }
}

fn activations(name: &str) -> Result<InputPrecision, UnknownName> {
    names::find("kind of activations", name, ACTIVATIONS.map(|kind| (kind.name(), kind)))
}
