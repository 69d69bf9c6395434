//! qtool's own kernels, as a runner.

use super::device::Device;
use super::interface::{About, AsShader, Loaded, Origin, Purpose, Runner, Stop};
use crate::error::Result;
use crate::format::Format;
use crate::gpu::Builtin;
use crate::ops::data::Data;
use crate::ops::{Feature, InputPrecision, Limits, Op, Precision, Problem};

pub struct OwnKernels<'a> {
    device: &'a Device,
    kernels: Builtin,
    spares: Vec<Device>,
    about: About,
}

impl<'a> OwnKernels<'a> {
    pub fn new(device: &'a Device, kernels: Builtin) -> Self {
        let (name, adapter) = (kernels.name.clone(), device.gpu.info.clone());
        let about = About { name, origin: Origin::Own, adapter, runtime_checks: false, caveats: Vec::new() };
        Self { device, kernels, spares: Vec::new(), about }
    }

    /// A software device compiles one shader at a time, so each further thread gets a device of its own.
    pub fn for_threads(device: &'a Device, threads: usize) -> Result<Self> {
        let count = if device.gpu.info.is_software() { threads } else { 1 };
        let spares = (1..count)
            .map(|_| {
                Ok(Device::open(device.wanted.as_deref(), device.gpu.patience)?
                    .with_tuning(device.builtin.saved.clone()))
            })
            .collect::<Result<_>>()?;
        Ok(Self { spares, ..Self::new(device, device.builtin.clone()) })
    }
}

impl Runner for OwnKernels<'_> {
    fn about(&self) -> &About {
        &self.about
    }

    fn implements(&self, op: Op, format: &'static Format, activations: InputPrecision) -> bool {
        self.kernels.implements(op, format, activations)
    }

    fn has_feature(&self, _: Feature) -> bool {
        true
    }

    fn adapt(&self, problem: Problem) -> Option<Problem> {
        self.kernels.supports(&problem).then_some(problem)
    }

    fn precision(&self, problem: &Problem) -> Precision {
        self.kernels.precision(problem)
    }

    fn limits(&self) -> Option<Limits> {
        Some(self.device.gpu.limits)
    }

    fn rows_to_overflow_grid(&self, problem: &Problem) -> Option<usize> {
        self.kernels.rows_to_overflow_grid(&self.device.gpu, problem)
    }

    fn as_shader(&self, _: &Problem) -> Option<AsShader<'_>> {
        let (kernel, interpreter, limits) =
            (Box::new(self.kernels.clone()), &self.device.interpreter, self.device.gpu.limits);
        let subgroup_sizes = vec![self.kernels.subgroup_size()];
        Some(AsShader { kernel, interpreter, limits, subgroup_sizes, suits_adapter: true })
    }

    fn prepare(&self, problem: &Problem) -> Result<(), Stop> {
        Ok(self.device.gpu.precompile(&self.kernels, problem)?)
    }

    fn load(&self, problem: &Problem, data: &Data, purpose: Purpose) -> Result<Box<dyn Loaded + '_>, Stop> {
        match rayon::current_thread_index().and_then(|thread| self.spares.get(thread)) {
            Some(spare) => spare.load(&spare.builtin, problem, data, purpose),
            None => self.device.load(&self.kernels, problem, data, purpose),
        }
    }
}
