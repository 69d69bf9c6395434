//! All that touches wgpu.
//!
//! A [`Kernel`], ours or the user's, says how to compute a problem. Its weights are uploaded as [`Resident`]; joined
//! with inputs they make a [`BoundKernel`], which can be run and timed. An [`Interpreter`] runs the same kernel on the CPU.

pub mod adapter;
mod bound;
mod builtin;
mod ceiling;
mod compile;
mod device;
mod error;
mod faults;
mod inputs;
mod interpreted;
mod kernel;
mod lines;
mod memory;
mod preprocess;
pub mod reflect;
mod resident;
pub mod sensors;
mod shader;
mod specialize;
#[cfg(test)]
mod tests;
mod timing;
pub mod tuning;
#[cfg(not(target_vendor = "apple"))]
mod unchecked;
#[cfg(target_vendor = "apple")]
mod unchecked {
    pub fn open(_: &wgpu::Adapter, _: &wgpu::DeviceDescriptor<'_>) -> Option<(wgpu::Device, wgpu::Queue)> {
        None
    }

    pub fn without_checks<T>(create: impl FnOnce() -> T) -> T {
        create()
    }
}
pub mod workspace;

pub use bound::BoundKernel;
pub use builtin::Builtin;
pub use ceiling::READ_SHAPES;
pub use compile::{Module, Slot};
pub use device::Gpu;
pub use error::GpuError;
pub use interpreted::{Interpretation, Interpreter, Limit};
pub use kernel::{Conventions, InputType, Kernel, Part, Pass, Resource};
pub use preprocess::Source;
pub use resident::{Resident, split};
pub use shader::Shader;
pub use timing::{SAMPLE_TIME, Stopwatch, Turn, warm_up_time};
