//! The flags with which `verify` and `bench` choose their kernels and their GPU.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::{signals, values};
use crate::base::monitor::Monitor;
use crate::base::patience::Patience;
use crate::base::user_file;
use crate::error::Result;
use crate::format::Format;
use crate::ops::{InputPrecision, Op};
use crate::runner::manifest::is_shader;
use crate::verify::{KernelOptions, Selection};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Only these formats
    #[arg(long, value_name = "F,..", value_delimiter = ',',
        value_parser = values::format_name(Format::can_decode), hide_possible_values = true)]
    format: Vec<String>,

    /// Only these ops
    #[arg(long, value_name = "O,..", value_delimiter = ',',
        value_parser = values::named(Op::ALL.map(Op::name), Op::by_name))]
    op: Vec<Op>,

    /// What the weights are multiplied by; int8 and f16 round the activations first
    #[arg(long, value_name = "A,..", value_delimiter = ',',
        value_parser = values::named(InputPrecision::ALL.map(InputPrecision::name), InputPrecision::by_name))]
    activations: Vec<InputPrecision>,

    /// The manifest of a shader or harness of your own, or a folder of them; may be repeated. Their commands are run
    #[arg(long, value_name = "MANIFEST.toml|FOLDER")]
    pub kernel: Vec<PathBuf>,

    /// The folder of a llama.cpp, or its lib/ or bin/, whose back ends to run; may be repeated. Or a TOML file with that and rules
    #[arg(long, value_name = "FOLDER")]
    pub ggml: Vec<PathBuf>,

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
    /// The formats that the kernels define are in the registry from then on.
    pub fn options(&self, monitor: &dyn Monitor) -> Result<KernelOptions> {
        let options = KernelOptions {
            selection: Selection { formats: Vec::new(), ops: self.op.clone(), activations: self.activations.clone() },
            manifests: Vec::new(),
            shaders: Vec::new(),
            ggml: Vec::new(),
            backends: self.backend.clone(),
            tuning: self.tuning.clone(),
            patience: self.patience(),
            adapter: self.adapter.clone(),
        };
        let mut options = options.with_kernels(&self.kernel, &self.ggml, monitor)?;
        options.selection.formats = self.formats()?;
        Ok(options)
    }

    pub fn patience(&self) -> Patience {
        Patience { timeout: Duration::from_secs(self.timeout.into()), is_interrupted: signals::has_come }
    }

    /// Each row of the registry that has one of the names, since two builds may each define it.
    pub fn formats(&self) -> Result<Vec<&'static Format>> {
        let mut formats = Vec::new();
        for name in &self.format {
            let name = Format::by_name(name)?.name();
            formats.extend(Format::all().filter(|format| format.name() == name));
        }
        Ok(formats)
    }
}

/// A shell makes `--kernel *.toml` into one flag and several paths. This gives each of them the flag.
pub fn repeat_flags(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut all: Vec<OsString> = Vec::new();
    for argument in arguments {
        let is_kernel = user_file::is_toml(argument.as_ref()) || is_shader(argument.as_ref());
        if let [.., flag, _] = &all[..]
            && (flag == "--kernel" || flag == "--against" && all.iter().any(|word| word == "--kernel"))
            && is_kernel
            && !argument.as_encoded_bytes().starts_with(b"-")
        {
            all.push(flag.clone());
        }
        all.push(argument);
    }
    all
}
