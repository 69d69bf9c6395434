//! Where an op runs: on wgpu, in a ggml library, or in a user's command. `verify` and `bench` run it through [`Runner`].
//!
//! Code that is not ours runs in another process, behind the protocol of `docs/kernels.md`.

pub mod case_files;
mod device;
pub mod ggml;
mod interface;
pub mod launch;
pub mod manifest;
mod own;
mod process;
mod rules;
mod server;

pub use device::{Device, PlainRead};
pub use interface::{About, AsShader, Exception, Loaded, Origin, Purpose, Runner, Stop, Timing};
pub use launch::SERVE;
pub use own::OwnKernels;

use crate::error::{Result, bail};

/// What qtool does when it has started itself, with [`SERVE`] and then these arguments.
pub fn serve(arguments: &[std::ffi::OsString]) -> Result<()> {
    match arguments {
        [kind, folder, backend, device] if kind == "ggml" => {
            ggml::serve(folder.as_ref(), &backend.to_string_lossy(), &device.to_string_lossy())
        }
        [kind, folder] if kind == "ggml-types" => ggml::serve_types(folder.as_ref()),
        [kind, tag] if kind == "guard" => launch::guard(tag),
        _ => bail!(Invalid, "{SERVE} is for qtool's own use"),
    }
}
