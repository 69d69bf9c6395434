//! Compiling and queueing the kernels of `shaders/forward/`.

use std::path::Path;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Arguments, Buffer, Kernel, Workspace};
use crate::gpu::GpuError;
use crate::gpu::compile::{Checks, Module, Pipeline, Slot};
use crate::gpu::kernel::{Pass, Resource};
use crate::gpu::preprocess::Recipe;
use crate::lock::locked;

/// As the shaders have them.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Words([u32; 2], f32, u32, [[u32; 4]; 2]);

impl Workspace {
    /// `inputs` are bound in order. The last stands in for any that the arguments say are not there.
    pub fn run(&self, kernel: Kernel, arguments: Arguments, list: &[u32], result: &Buffer, inputs: &[&Buffer]) {
        let groups = kernel.groups(arguments) as u64;
        if groups == 0 {
            return;
        }
        let Arguments { rows, columns, scale, mode, a, b } = arguments;
        let words =
            Words([rows as u32, columns as u32], scale, mode as u32, [a, b].map(|all| all.map(|one| one as u32)));
        let height = groups.div_ceil(self.gpu.limits.groups_per_dimension.into());
        let resources =
            [Resource::Params, Resource::Indices, Resource::Output].into_iter().chain((0..3).map(Resource::Scratch));
        self.attempt(|| {
            if kernel == Kernel::Product {
                self.make_room_for_product(rows, columns, a[3]);
            }
            let pass = Pass {
                pipeline: self.pipeline(kernel)?,
                bindings: (0..).map(|binding| Slot { group: 0, binding }).zip(resources).collect(),
                params: bytemuck::cast_slice(&[words]).to_vec(),
                groups: [groups.div_ceil(height), height, 1],
                scratch_bytes: 0,
            };
            self.queue_pass(&pass, list, |resource| match resource {
                Resource::Scratch(index) => {
                    inputs.get(index).or(inputs.last()).map_or(&self.arena, |input| input.handle())
                }
                _ => result.handle(),
            })
        });
    }

    fn pipeline(&self, kernel: Kernel) -> Result<Arc<Pipeline>, GpuError> {
        let mut pipelines = locked(&self.pipelines);
        if let Some(pipeline) = pipelines.get(&kernel) {
            return Ok(Arc::clone(pipeline));
        }
        let mut constants = vec![("THREADS", kernel.threads())];
        let (file, entry) = match kernel {
            Kernel::Elements(entry) => (include_str!("../../../shaders/forward/elements.wgsl"), entry),
            Kernel::Runs(entry) => (include_str!("../../../shaders/forward/runs.wgsl"), entry),
            Kernel::Product => (include_str!("../../../shaders/forward/product.wgsl"), "product"),
            Kernel::Attend { width, value_width } => {
                constants.extend([("WIDTH", width), ("VALUE_WIDTH", value_width)]);
                (include_str!("../../../shaders/forward/attend.wgsl"), "attend")
            }
        };
        let recipe = Recipe { files: vec![file], constants, unroll: true, ..Recipe::default() };
        let module = Module::from_wgsl(&recipe.source(), Path::new("built-in"), Some(entry))?;
        let pipeline = Arc::new(self.gpu.compile(&module, &[], Checks::Off)?);
        Ok(Arc::clone(pipelines.entry(kernel).or_insert(pipeline)))
    }
}
