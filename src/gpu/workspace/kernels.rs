//! The kernels of `shaders/forward/`, which describe their arguments.

use std::path::Path;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Buffer, Workspace, locked};
use crate::gpu::GpuError;
use crate::gpu::compile::{Checks, Module, Pipeline, Slot};
use crate::gpu::kernel::{Pass, Resource};
use crate::gpu::preprocess::Recipe;

const PRODUCT_TILE: usize = 128;
const QUERIES_AT_ONCE: usize = 4;

/// The first two kinds are named by their entry points.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kernel {
    Elements(&'static str),
    Runs(&'static str),
    Product,
    Attend { width: usize, value_width: usize },
}

#[derive(Clone, Copy, Default)]
pub struct Arguments {
    pub rows: usize,
    pub columns: usize,
    pub scale: f32,
    pub mode: usize,
    pub a: [usize; 4],
    pub b: [usize; 4],
}

/// As the shaders have them.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Words([u32; 2], f32, u32, [[u32; 4]; 2]);

impl Kernel {
    fn threads(self) -> usize {
        if matches!(self, Self::Attend { .. }) { 64 } else { 256 }
    }

    fn groups(self, Arguments { rows, columns, a, .. }: Arguments) -> usize {
        match self {
            Self::Elements(_) => (rows * columns).div_ceil(self.threads()),
            Self::Runs(_) => columns,
            Self::Product => rows.div_ceil(PRODUCT_TILE) * columns.div_ceil(PRODUCT_TILE),
            Self::Attend { .. } => rows * columns * a[0].div_ceil(QUERIES_AT_ONCE),
        }
    }
}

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
