//! Where a model is timed.

use std::sync::Arc;

use super::logit_check::LogitCheck;
use crate::arch::Network;
use crate::base::memory::free_bytes;
use crate::base::text::size;
use crate::error::Result;
use crate::forward::cpu::{Cpu, Products};
use crate::forward::{Decoder, GpuBackend, Session, cache_bytes, decoder_on_cpu, decoder_on_gpu, memory_shortage};
use crate::gpu::sensors::Sensors;
use crate::gpu::workspace::Workspace;
use crate::ops::InputPrecision;
use crate::runner::Device;

#[derive(Clone, Copy)]
pub enum Host<'a> {
    Gpu(&'a Device),
    Cpu,
}

/// What one model runs on. Dropping it gives the memory back.
pub enum HostBackend<'a> {
    Gpu(&'a Device, GpuBackend),
    Cpu(Cpu),
}

impl<'a> Host<'a> {
    /// Whether it is a GPU that the CPU emulates.
    pub fn is_software(self) -> bool {
        matches!(self, Self::Gpu(device) if device.gpu.info.is_slow())
    }

    pub fn backend(self) -> HostBackend<'a> {
        let Self::Gpu(device) = self else { return HostBackend::Cpu(Cpu::with(Products::AllInIntegers)) };
        let workspace = Workspace::new(device.gpu.clone(), device.builtin.clone());
        HostBackend::Gpu(device, GpuBackend::new(Arc::new(workspace), InputPrecision::F32))
    }
}

impl HostBackend<'_> {
    /// As a clause, if a model of so many bytes would not leave `spare` of the memory.
    pub fn shortage(&self, (network, bytes): (&Network, u64), session: Session, spare: u64) -> Option<String> {
        if let Self::Gpu(_, gpu) = self {
            return memory_shortage(gpu, network, session, spare);
        }
        let (needed, free) = (bytes + cache_bytes(network, session.window) as u64 + spare, free_bytes()?);
        (needed > free)
            .then(|| format!("it takes {} with its cache, and {} of memory is free", size(needed), size(free)))
    }

    pub fn decoder<'a>(&'a self, network: &'a Network, session: Session) -> Result<Box<dyn Decoder + 'a>> {
        match self {
            Self::Gpu(_, gpu) => decoder_on_gpu(gpu, network, session),
            Self::Cpu(cpu) => Ok(Box::new(decoder_on_cpu(cpu, network, session))),
        }
    }

    /// The CPU rounds inputs in far larger blocks than a GPU, so it is held to floats that are rounded alike.
    pub fn check(
        &self,
        decoder: &mut dyn Decoder,
        network: &Network,
        session: Session,
        tokens: &[u32],
    ) -> Result<LogitCheck> {
        let products = if let Self::Cpu(_) = self { Products::OfRoundedInputs } else { Products::InFloats };
        LogitCheck::of(decoder, network, (products, session.cache_types), tokens.into())
    }

    pub fn sensors(&self) -> Option<Sensors> {
        if let Self::Gpu(device, _) = self { Sensors::of(&device.gpu) } else { None }
    }
}
