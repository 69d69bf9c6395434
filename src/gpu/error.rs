//! Why a GPU could not run something.

use crate::base::patience::GaveUp;
use crate::error::always_of_kind;

#[derive(Clone, Debug, thiserror::Error)]
pub enum GpuError {
    #[error(
        "no GPU adapter was found. Install your GPU's Vulkan driver, or a software one: \
         `apt install mesa-vulkan-drivers` on Debian and Ubuntu, `dnf install mesa-vulkan-drivers` on Fedora"
    )]
    NoAdapter,
    #[error("no adapter matches {0:?}; `qtool adapters` lists them")]
    NoSuchAdapter(String),
    #[error("cannot open the adapter: {0}")]
    Open(String),
    #[error("the GPU was lost: {0}")]
    Lost(String),
    #[error("the driver was left compiling or running a shader: {0}")]
    Abandoned(GaveUp),
    #[error("the shader was being interpreted, and {0}")]
    Interpreting(GaveUp),
    #[error("the GPU is out of memory")]
    OutOfMemory,
    #[error("{0}")]
    Rejected(String),
    #[error("the shader does not compile:\n{0}")]
    Compile(String),
    #[error(
        "the shader uses {0}, which wgpu cannot run. Run it through ggml, or through a harness that a manifest's \
         `command` names"
    )]
    Beyond(&'static str),
    #[error("it needs {0} bytes in one binding, more than this adapter allows")]
    TooLarge(usize),
    #[error("{0}")]
    Unsuited(&'static str),
    #[error("it asks for a grid of {groups:?} workgroups, and a dimension holds {limit}")]
    GridTooLarge { groups: [u64; 3], limit: u32 },
}

always_of_kind!(Gpu: GpuError);
