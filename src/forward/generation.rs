//! Choosing how a model generates.

use super::cpu::Cpu;
use super::decoder::{Decoder, Session};
use super::device::Device;
use super::engine::{self, Engine};
use super::generate::Generator;
use super::gpu::GpuBackend;
use crate::arch::Network;
use crate::base::monitor::Monitor;
use crate::error::Result;

/// The work must bear being started again, on the CPU.
pub fn with_decoder<T>(
    device: &Device,
    (network, session): (&Network, Session),
    monitor: &dyn Monitor,
    work: impl Fn(&mut dyn Decoder) -> Result<T>,
) -> Result<T> {
    device.run(
        monitor,
        |gpu| work(&mut *decoder_on_gpu(gpu, network, session)?),
        |cpu| work(&mut decoder_on_cpu(&cpu.for_generating(), network, session)),
    )
}

pub fn decoder_on_gpu<'a>(
    gpu: &'a GpuBackend,
    network: &'a Network,
    session: Session,
) -> Result<Box<dyn Decoder + 'a>> {
    Ok(match engine::obstacle(gpu, network, session) {
        None => Box::new(Engine::new(&gpu.workspace, network, session)?),
        reason => Box::new(Generator::new(gpu, network, session, reason)),
    })
}

pub fn decoder_on_cpu<'a>(cpu: &'a Cpu, network: &'a Network, session: Session) -> impl Decoder + 'a {
    Generator::new(cpu, network, session, None)
}
