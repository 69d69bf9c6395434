//! The flags with which `verify` and `bench` choose their kernels and their GPU.

use std::path::PathBuf;

use super::values;
use crate::error::Result;
use crate::format::Format;
use crate::gpu::manifest::UserKernel;
use crate::gpu::{Activations, Gpu, Op, adapter};
use crate::verify::Selection;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Only these formats
    #[arg(long, value_name = "F,..", value_delimiter = ',',
        value_parser = values::format(|format| format.shader.is_some()), hide_possible_values = true)]
    format: Vec<&'static Format>,

    /// Only these ops
    #[arg(long, value_name = "O,..", value_delimiter = ',',
        value_parser = values::named(Op::ALL.map(Op::name), Op::by_name))]
    op: Vec<Op>,

    /// What matvec and swiglu multiply by; int8 rounds the activations first
    #[arg(long, value_name = "A,..", value_delimiter = ',',
        value_parser = values::named(Activations::ALL.map(Activations::name), Activations::by_name))]
    activations: Vec<Activations>,

    /// The manifest of a shader of your own, in WGSL, GLSL or SPIR-V
    #[arg(long, value_name = "MANIFEST.toml")]
    pub kernel: Option<PathBuf>,

    /// Part of a name, or an index, from `qtool adapters` [default: the first, a real GPU if there is one]
    #[arg(long, value_name = "NAME|INDEX")]
    pub adapter: Option<String>,
}

impl Args {
    pub fn selection(&self) -> Selection {
        Selection { formats: self.format.clone(), ops: self.op.clone(), activations: self.activations.clone() }
    }

    pub fn user_kernel(&self) -> Result<Option<UserKernel>> {
        self.kernel.as_deref().map(UserKernel::load).transpose()
    }

    pub fn open_gpu(&self) -> Result<Gpu> {
        Ok(Gpu::open(adapter::choose(self.adapter.as_deref())?)?)
    }
}
