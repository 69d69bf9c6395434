//! The flags with which `verify` and `bench` choose their kernels and their GPU.

use std::path::PathBuf;
use std::time::Duration;

use super::{signals, values};
use crate::base::patience::Patience;
use crate::format::Format;
use crate::ops::{InputPrecision, Op};
use crate::verify::{KernelOptions, Selection};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Only these formats
    #[arg(long, value_name = "F,..", value_delimiter = ',',
        value_parser = values::format(Format::can_decode), hide_possible_values = true)]
    format: Vec<&'static Format>,

    /// Only these ops
    #[arg(long, value_name = "O,..", value_delimiter = ',',
        value_parser = values::named(Op::ALL.map(Op::name), Op::by_name))]
    op: Vec<Op>,

    /// What the weights are multiplied by; int8 and f16 round the activations first
    #[arg(long, value_name = "A,..", value_delimiter = ',',
        value_parser = values::named(InputPrecision::ALL.map(InputPrecision::name), InputPrecision::by_name))]
    activations: Vec<InputPrecision>,

    /// The manifest of a shader or harness of your own; may be repeated. The commands in it are run
    #[arg(long, value_name = "MANIFEST.toml")]
    pub kernel: Vec<PathBuf>,

    /// The folder of a llama.cpp, or its lib/ or bin/, whose back ends to run; may be repeated
    #[arg(long, value_name = "FOLDER")]
    ggml: Vec<PathBuf>,

    /// Only these of ggml's back ends, such as cpu, vulkan, cuda or metal [default: each that has a device]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', requires = "ggml")]
    backend: Vec<String>,

    /// Run qtool's kernels with the tuning that `bench --tune` saved
    #[arg(long, value_name = "FILE.json")]
    pub tuning: Option<PathBuf>,

    /// How long a build, a shader, or one answer from a back end or a harness may take
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,

    /// Part of a name, or an index, from `qtool adapters` [default: the first, a real GPU if there is one]
    #[arg(long, value_name = "NAME|INDEX")]
    pub adapter: Option<String>,
}

impl Args {
    pub fn options(&self) -> KernelOptions {
        KernelOptions {
            selection: Selection {
                formats: self.format.clone(),
                ops: self.op.clone(),
                activations: self.activations.clone(),
            },
            manifests: self.kernel.clone(),
            ggml: self.ggml.clone(),
            backends: self.backend.clone(),
            tuning: self.tuning.clone(),
            patience: Patience { timeout: Duration::from_secs(self.timeout.into()), is_interrupted: signals::has_come },
            adapter: self.adapter.clone(),
        }
    }
}
