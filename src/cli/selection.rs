//! The flags with which `verify` and `bench` choose their kernels and their GPU.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::values;
use crate::error::{Result, ensure};
use crate::format::Format;
use crate::gpu::tuning::SavedTuning;
use crate::monitor::Monitor;
use crate::ops::{Activations, Op};
use crate::runner::Device;
use crate::runner::ggml::{Ggml, Wanted};
use crate::runner::manifest::UserKernel;
use crate::verify::Selection;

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
        value_parser = values::named(Activations::ALL.map(Activations::name), Activations::by_name))]
    activations: Vec<Activations>,

    /// The manifest of a shader or harness of your own; may be repeated. The commands in it are run
    #[arg(long, value_name = "MANIFEST.toml")]
    pub kernel: Vec<PathBuf>,

    /// The folder of a llama.cpp, or its lib/ or bin/, whose back ends to run; may be repeated
    #[arg(long, value_name = "FOLDER")]
    pub ggml: Vec<PathBuf>,

    /// Only these of ggml's back ends, such as cpu, vulkan, cuda or metal [default: each that has a device]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', requires = "ggml")]
    pub backend: Vec<String>,

    /// Run qtool's kernels with the tuning that `bench --tune` saved
    #[arg(long, value_name = "FILE.json")]
    pub tuning: Option<PathBuf>,

    /// How long a back end or a harness may take to answer, before its case fails
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,

    /// Part of a name, or an index, from `qtool adapters` [default: the first, a real GPU if there is one]
    #[arg(long, value_name = "NAME|INDEX")]
    pub adapter: Option<String>,
}

impl Args {
    pub fn selection(&self) -> Selection {
        Selection { formats: self.format.clone(), ops: self.op.clone(), activations: self.activations.clone() }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    pub fn user_kernels(&self) -> Result<Vec<UserKernel>> {
        let kernels =
            self.kernel.iter().map(|path| UserKernel::load(path, &self.format)).collect::<Result<Vec<_>>>()?;
        for (index, kernel) in kernels.iter().enumerate() {
            let is_new = kernels[..index].iter().all(|earlier| earlier.name != kernel.name);
            ensure!(
                is_new,
                Invalid,
                "two kernels are called {:?}; give one another `name` in its manifest",
                kernel.name
            );
        }
        Ok(kernels)
    }

    pub fn open_device(&self, monitor: &dyn Monitor) -> Result<Device> {
        let saved = self.tuning.as_deref().map(SavedTuning::load).transpose()?;
        let device = Device::open(self.adapter.as_deref())?;
        if let Some(saved) = saved.as_ref().filter(|saved| !saved.adapter.is_same_card(&device.gpu.info)) {
            monitor.warn(&format!("the tuning is for another adapter, {}", saved.adapter.describe()));
        }
        Ok(device.with_tuning(saved.map(Arc::new)))
    }

    pub fn open_ggml(&self, monitor: &dyn Monitor) -> Result<Vec<Ggml>> {
        let wanted = Wanted { backends: &self.backend, device: self.adapter.as_deref(), timeout: self.timeout() };
        Ggml::open_all(&self.ggml, &wanted, monitor)
    }
}
