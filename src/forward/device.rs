//! Where a model runs. That is chosen once, and only a GPU that nobody asked for gives way to the CPU.

use std::sync::{Arc, Mutex};

use super::cpu::Cpu;
use super::gpu::GpuBackend;
use crate::base::lock::locked;
use crate::base::monitor::Monitor;
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::gpu::workspace::Workspace;
use crate::gpu::{Builtin, Gpu, GpuError, adapter};
use crate::ops::InputPrecision;

#[derive(Clone, PartialEq)]
pub enum DeviceChoice {
    /// A GPU if there is a real one, and the CPU if that fails.
    Auto,
    Cpu,
    /// By part of its name or its index; by default the first. It may be a software one.
    Gpu(Option<String>),
}

/// Its clones share the GPU.
#[derive(Clone)]
pub struct Device {
    gpu: Arc<Mutex<Option<Arc<Workspace>>>>,
    may_fall_back: bool,
    precision: InputPrecision,
}

/// `on_device!(device, monitor, |backend| work)`. A closure cannot be generic, so this makes one for each backend.
macro_rules! on_device {
    ($device:expr, $monitor:expr, |$backend:ident| $work:expr) => {
        $device.run($monitor, |$backend| $work, |$backend| $work)
    };
}
pub(crate) use on_device;

impl Device {
    pub fn open(choice: &DeviceChoice, precision: InputPrecision, monitor: &dyn Monitor) -> Result<Self> {
        let device = Self { gpu: Arc::default(), may_fall_back: *choice == DeviceChoice::Auto, precision };
        let adapter = match choice {
            DeviceChoice::Cpu => None,
            DeviceChoice::Gpu(name) => Some(adapter::choose(name.as_deref())?),
            DeviceChoice::Auto => adapter::list().into_iter().find(|adapter| !adapter.info.is_software()),
        };
        if let Some(adapter) = adapter {
            match Gpu::open(adapter).and_then(|gpu| Ok::<_, GpuError>((Builtin::new(&gpu)?, gpu))) {
                Ok((builtin, gpu)) => *locked(&device.gpu) = Some(Arc::new(Workspace::new(gpu, builtin))),
                Err(error) => device.fall_back(error.into(), monitor)?,
            }
        }
        Ok(device)
    }

    pub fn with_precision(&self, precision: InputPrecision) -> Self {
        Self { precision, ..self.clone() }
    }

    /// With f16 on matrix cores, if it has any. That is noise beside any quantization, but a floor under a small divergence.
    pub fn fastest(&self) -> Self {
        let has_matrix_cores = self.gpu().is_some_and(|gpu| gpu.workspace.builtin.cores().is_some());
        self.with_precision(if has_matrix_cores { InputPrecision::F16 } else { InputPrecision::F32 })
    }

    /// It starts with no weights loaded.
    pub fn gpu(&self) -> Option<GpuBackend> {
        locked(&self.gpu).clone().map(|workspace| GpuBackend::new(workspace, self.precision))
    }

    /// `cpu`, or the GPU's name.
    pub fn name(&self) -> String {
        self.gpu().map_or_else(|| "cpu".into(), |gpu| gpu.info().name.clone())
    }

    pub fn describe(&self) -> String {
        self.gpu().map_or_else(|| "the CPU".into(), |gpu| gpu.info().describe())
    }

    /// Whether the CPU may do work that the GPU cannot.
    pub fn may_fall_back(&self) -> bool {
        self.may_fall_back
    }

    /// Leaves all further work to the CPU, or fails with `cause` if the GPU was asked for.
    pub fn fall_back(&self, cause: Error, monitor: &dyn Monitor) -> Result<()> {
        if !self.may_fall_back {
            return Err(cause.with_remedy(Remedy::AllowCpu));
        }
        monitor.warn(&format!("{cause}; using the CPU"));
        *locked(&self.gpu) = None;
        Ok(())
    }

    /// The work must bear being started again.
    pub fn run<T>(
        &self,
        monitor: &dyn Monitor,
        on_gpu: impl FnOnce(&GpuBackend) -> Result<T>,
        on_cpu: impl FnOnce(&Cpu) -> Result<T>,
    ) -> Result<T> {
        if let Some(gpu) = self.gpu() {
            let (result, workspace) = (on_gpu(&gpu), Arc::clone(&gpu.workspace));
            drop(gpu);
            workspace.trim(0);
            match result {
                Err(error) if error.kind == ErrorKind::Gpu => self.fall_back(error, monitor)?,
                result => return result,
            }
        }
        on_cpu(&Cpu::new(self.precision))
    }

    /// As if it had been found by [`DeviceChoice::Auto`], which takes no software adapter.
    #[cfg(test)]
    pub fn into_found(self) -> Self {
        Self { may_fall_back: true, ..self }
    }
}
