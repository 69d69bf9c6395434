//! A job that only reads a problem's weights: no kernel on them can be faster.

use super::bound::Dispatch;
use super::builtin::step::{Params, Step};
use super::kernel::Resource;
use super::preprocess::ShaderVariant;
use super::{BoundKernel, Builtin, Gpu, GpuError, Resident};

/// Threads in a workgroup, and 16-byte reads by each. Which is fastest depends on the size and the GPU.
pub const READ_SHAPES: [(usize, usize); 3] = [(256, 2), (256, 4), (512, 8)];

impl Builtin {
    pub fn plain_read<'a>(
        &self,
        gpu: &'a Gpu,
        resident: &Resident,
        (threads, reads): (usize, usize),
    ) -> Result<BoundKernel<'a>, GpuError> {
        let threads = threads.min(gpu.device.limits().max_compute_workgroup_size_x as usize);
        let variant = ShaderVariant {
            files: vec![include_str!("../../shaders/ops/read.wgsl")],
            constants: vec![("THREADS", threads), ("ROWS", reads)],
            unroll: true,
            ..ShaderVariant::default()
        };
        let limit = gpu.limits.groups_per_dimension;
        gpu.guarded(|| {
            let output = gpu.buffer(4);
            let mut rounds: Vec<_> = (0..resident.copies()).map(|_| Vec::new()).collect();
            for slice in &resident.slices {
                let units = slice.part.problem.weight_bytes().div_ceil(16);
                let params = Params { units: units as u32, ..Params::default() };
                let step = Step::new(variant.clone(), params, units.div_ceil(threads * reads));
                let pass = self.pass(step, limit);
                let params = gpu.buffer_with(bytemuck::cast_slice(&pass.params));
                for (dispatches, buffers) in rounds.iter_mut().zip(&slice.copies) {
                    let window = |resource| match resource {
                        Resource::Params => (&params, None),
                        Resource::Output => (&output, None),
                        _ => (&buffers[0], None),
                    };
                    dispatches.push(Dispatch::new(gpu, &pass, limit, window)?);
                }
            }
            Ok(BoundKernel::only_to_time(gpu, resident.slices[0].part.problem, rounds))
        })
    }
}
