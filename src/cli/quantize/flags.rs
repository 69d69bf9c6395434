//! The flags of `qtool quantize`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::base::names;
use crate::cli::{device, session, threads, values};
use crate::format::{Effort, Format};
use crate::quantize::NamedRecipe;
use crate::quantize::plan::{KeyOverride, Preset, TypeRule};

const USAGE: &str = "\
qtool quantize [OPTIONS] IN [OUT] --to PRESET
       qtool quantize [OPTIONS] IN [OUT] PRESET [THREADS]";

const EXAMPLES: &str = "\
Examples:
  qtool quantize in.gguf --to q4_polar            writes in-Q4_POLAR.gguf
  qtool quantize ./model --to q4_k_m --best       the best model, from a Hugging Face folder
  qtool quantize in.gguf --to q4_k_m,q8_0 -o out/
  qtool quantize in.gguf --target-memory 8GB --context 16384
  qtool quantize ./model --mmproj                 the projector of a model that sees pictures
  qtool quantize ./model --lora ./adapter --to q4_k_m
  qtool quantize in.gguf out.gguf Q4_K_M 8        as llama-quantize takes it";

const EFFORTS: [(&str, Effort); 3] = [("fast", Effort::Fast), ("normal", Effort::Normal), ("max", Effort::Max)];

const FOR_WHOLE_MODELS: [&str; 8] =
    ["text", "probe", "equalize", "budget", "lora", "base", "prune_layers", "tensors_only"];

const WHAT: &str = "What to make";
const QUALITY: &str = "Quality";
const TYPES: &str = "Types";
const CONTENTS: &str = "Contents";
const LARGE: &str = "Large models";

/// Quantize a GGUF or Hugging Face model, or turn a quantized one back into floats
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = USAGE)]
#[command(group = clap::ArgGroup::new("text").multiple(true).conflicts_with_all(["imatrix", "probe", "prune_layers", "only_shard"]))]
#[command(group = clap::ArgGroup::new("measured").multiple(true))]
pub struct Args {
    /// A GGUF file or any shard of one, a Hugging Face folder, or a safetensors file
    #[arg(value_name = "IN")]
    pub input: PathBuf,

    /// The file or folder to write to [default: beside IN, as <stem>-<PRESET>.gguf]; in llama-quantize's form,
    /// PRESET and THREADS follow
    #[arg(value_name = "OUT", allow_negative_numbers = true, value_hint = clap::ValueHint::AnyPath)]
    pub rest: Vec<OsString>,

    /// The same as OUT
    #[arg(long, short, value_name = "OUT")]
    pub output: Option<PathBuf>,

    #[command(flatten)]
    pub device: device::Args,

    /// Replace OUT if it exists
    #[arg(long)]
    pub force: bool,

    /// Go on past the outputs that are there already, from the same input and settings
    #[arg(long, conflicts_with = "force")]
    pub skip_existing: bool,

    /// Print the plan and write no model
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    pub threads: threads::Args,

    /// A base type, and a mix that gives sensitive tensors more bits; several, with commas
    #[arg(long, value_name = "PRESET", group = "goal", value_delimiter = ',', help_heading = WHAT,
        value_parser = values::named(Preset::all().iter().map(Preset::name).chain(["copy"]), NamedRecipe::parse))]
    pub to: Vec<NamedRecipe>,

    /// The best model within this size, such as 4.2GB or 4GiB; several, with commas
    #[arg(long, value_name = "SIZE", groups = ["goal", "budget"], value_delimiter = ',', value_parser = values::size,
        help_heading = WHAT)]
    pub target_size: Vec<u64>,

    /// The best model within so many bits per weight
    #[arg(long, value_name = "N", groups = ["goal", "budget"], value_parser = values::positive, help_heading = WHAT)]
    pub target_bpw: Option<f64>,

    /// The best model that runs in this much memory with --context; several, with commas
    #[arg(long, value_name = "SIZE", groups = ["goal", "budget"], requires = "context", value_delimiter = ',',
        value_parser = values::size, help_heading = WHAT)]
    pub target_memory: Vec<u64>,

    /// The types that a size target chooses from [default: those that llama.cpp loads, but for nvfp4, the binary and the ternary]
    #[arg(long, value_name = "TYPE,..", requires = "budget", value_delimiter = ',', help_heading = WHAT,
        value_parser = values::format(Format::is_writable), hide_possible_values = true)]
    pub candidates: Vec<&'static Format>,

    /// The types that another file has
    #[arg(long, value_name = "OTHER.gguf", group = "goal", help_heading = WHAT)]
    pub like: Option<PathBuf>,

    /// The types and shards of a plan from --save-plan
    #[arg(long, value_name = "FILE", group = "goal", help_heading = WHAT)]
    pub plan: Option<PathBuf>,

    /// Take the time for the best model: --self-calibrate, choosing each tensor's type within a K or IQ preset's size,
    /// correcting each matrix for those before it, and distilling the scales
    #[arg(long, groups = ["text", "measured"], help_heading = QUALITY)]
    pub best: bool,

    /// With --best, keep the preset's own types, as --pure, --like and --plan do
    #[arg(long, requires = "best", conflicts_with_all = ["target_size", "target_bpw", "target_memory"], help_heading = QUALITY)]
    pub keep_types: bool,

    /// With --best, leave the scales as rounding chose them
    #[arg(long, requires = "best", help_heading = QUALITY)]
    pub no_distill: bool,

    /// Measure importance by running a short built-in sample through the model
    #[arg(long, conflicts_with = "imatrix", help_heading = QUALITY)]
    pub probe: bool,

    /// Move scales between neighbouring tensors, so that the same bits lose less; it probes if nothing else gives
    /// importance. The original's LoRA adapters then need converting [default: for q4_polar and turbo3]
    #[arg(long, overrides_with = "no_equalize", help_heading = QUALITY)]
    pub equalize: bool,

    /// Do not, and undo it if IN is equalized
    #[arg(long, help_heading = QUALITY)]
    pub no_equalize: bool,

    /// Run the model on this text, and round with error feedback; may be repeated, and a .jsonl holds conversations
    #[arg(long, value_name = "TEXT", groups = ["text", "measured"], help_heading = QUALITY)]
    pub calibrate: Vec<PathBuf>,

    /// Read the names of control tokens in that text as those tokens
    #[arg(long, requires = "calibrate", help_heading = QUALITY)]
    pub parse_special: bool,

    /// Calibrate on text that the model writes itself, alone or beside --calibrate's
    #[arg(long, groups = ["text", "measured"], help_heading = QUALITY)]
    pub self_calibrate: bool,

    /// With --best, take only --calibrate's text
    #[arg(long, requires = "calibrate", conflicts_with = "self_calibrate", help_heading = QUALITY)]
    pub no_self_calibrate: bool,

    /// Save what the model writes, for --calibrate with --parse-special
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run", help_heading = QUALITY)]
    pub save_text: Option<PathBuf>,

    /// How many chunks of 512 tokens to calibrate on, shared among the texts [default: 32; with its own text, 128, or up to 512 on a fast card]
    #[arg(long, value_name = "N", requires = "text", help_heading = QUALITY,
        value_parser = clap::value_parser!(u16).range(1..))]
    pub chunks: Option<u16>,

    /// Write the importance matrix that calibration measures, or that several make together; with no --to, only that
    #[arg(long, value_name = "FILE", requires = "measured", conflicts_with = "dry_run", help_heading = QUALITY)]
    pub save_imatrix: Option<PathBuf>,

    /// An importance matrix from llama-imatrix or --save-imatrix, in either layout; several are merged
    #[arg(long, value_name = "FILE", group = "measured", help_heading = QUALITY)]
    pub imatrix: Vec<PathBuf>,

    /// Use only the importance matrix's entries with this in their name
    #[arg(long, value_name = "PART", requires = "imatrix", conflicts_with = "exclude_weights", help_heading = QUALITY)]
    pub include_weights: Vec<String>,

    /// Drop the importance matrix's entries with this in their name
    #[arg(long, value_name = "PART", requires = "imatrix", help_heading = QUALITY)]
    pub exclude_weights: Vec<String>,

    /// How hard to search for scales; fast does not search
    #[arg(long, default_value = "normal", help_heading = QUALITY,
        value_parser = values::named(EFFORTS.map(|(name, _)| name), |name: &str| names::find("effort", name, EFFORTS)))]
    pub effort: Effort,

    /// Give every matrix the base type, with no mix
    #[arg(long, conflicts_with_all = ["budget", "like", "plan"], help_heading = TYPES)]
    pub pure: bool,

    /// The type of the tensors with a match in their name; the first rule that matches wins
    #[arg(long, value_name = "REGEX=TYPE", help_heading = TYPES)]
    pub tensor_type: Vec<TypeRule>,

    /// A file of such rules, tried after those above
    #[arg(long, value_name = "FILE", help_heading = TYPES)]
    pub tensor_type_file: Vec<PathBuf>,

    /// The type of the token embedding
    #[arg(long, value_name = "TYPE", value_parser = values::format(Format::is_writable), hide_possible_values = true,
        help_heading = TYPES)]
    pub token_embedding_type: Option<&'static Format>,

    /// The type of the output matrix, or of an embedding that is tied to it
    #[arg(long, value_name = "TYPE", value_parser = values::format(Format::is_writable), hide_possible_values = true,
        help_heading = TYPES)]
    pub output_tensor_type: Option<&'static Format>,

    /// Copy output.weight as it is
    #[arg(long, help_heading = TYPES)]
    pub leave_output_tensor: bool,

    /// Let quantized tensors be quantized again, which loses quality twice
    #[arg(long, help_heading = TYPES)]
    pub allow_requantize: bool,

    /// Refuse to fall back to another type where rows do not fit a block
    #[arg(long, help_heading = TYPES)]
    pub strict: bool,

    /// Make the projector for pictures and sound, in place of the text model; --to is f16, bf16, f32 or q8_0 [default: f16]
    #[arg(long, help_heading = CONTENTS, conflicts_with = "mtp", conflicts_with_all = FOR_WHOLE_MODELS)]
    pub mmproj: bool,

    /// Make a file of the draft (MTP) layers alone, for speculative decoding
    #[arg(long, help_heading = CONTENTS, conflicts_with_all = FOR_WHOLE_MODELS)]
    pub mtp: bool,

    /// Merge this LoRA adapter, a PEFT folder or a GGUF, into the model first; may be repeated
    #[arg(long, value_name = "ADAPTER[:SCALE]", value_parser = values::scaled_path, conflicts_with = "tensors_only",
        help_heading = CONTENTS)]
    pub lora: Vec<(PathBuf, f32)>,

    /// The model that IN is a LoRA adapter for
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["lora", "tensors_only", "measured", "budget"], help_heading = CONTENTS)]
    pub base: Option<PathBuf>,

    /// Drop these layers, and renumber the rest
    #[arg(long, value_name = "N,..", value_delimiter = ',', help_heading = CONTENTS)]
    pub prune_layers: Vec<u64>,

    /// Set a key; TYPE is int, float, bool or str
    #[arg(long, value_name = "KEY=TYPE:VALUE", help_heading = CONTENTS)]
    pub override_kv: Vec<KeyOverride>,

    /// Leave the names of the importance matrix and of its text out of the output
    #[arg(long, help_heading = CONTENTS)]
    pub no_provenance: bool,

    /// From safetensors, take just the tensors, under their own names
    #[arg(long, help_heading = CONTENTS)]
    pub tensors_only: bool,

    /// Write shards of at most this size
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = LARGE)]
    pub split_max_size: Option<u64>,

    /// Write shards of at most so many tensors
    #[arg(long, value_name = "N", conflicts_with_all = ["split_max_size", "keep_split"], help_heading = LARGE)]
    pub split_max_tensors: Option<std::num::NonZeroUsize>,

    /// Write a shard for each file of the input
    #[arg(long, conflicts_with = "split_max_size", help_heading = LARGE)]
    pub keep_split: bool,

    /// Write only this shard, counted from 1
    #[arg(long, value_name = "I", help_heading = LARGE, value_parser = clap::value_parser!(u16).range(1..))]
    pub only_shard: Option<u16>,

    /// Keep the finished shards that came from the same input and plan, and replace the other shards of qtool's; with --best, go on from
    /// the last saved layer
    #[arg(long, help_heading = LARGE)]
    pub resume: bool,

    /// Write the plan, for --plan; with --dry-run, only that
    #[arg(long, value_name = "FILE", help_heading = LARGE)]
    pub save_plan: Option<PathBuf>,

    /// Use fewer threads if their buffers, 4 MiB each, would take more than this
    #[arg(long, value_name = "MiB", help_heading = LARGE)]
    pub max_buffer_size: Option<usize>,

    #[command(flatten)]
    pub session: session::Args,
}
