//! A GPU as a place to keep matrices and work on them. Dispatches are queued and run in order. A failure is kept, makes
//! all later work idle, and is reported by the next download.

mod kernels;
mod pool;
mod run;
mod staging;
mod transfer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

pub use kernels::{Arguments, Kernel};
pub use pool::Buffer;
use pool::Pool;
use staging::Staging;

use super::adapter::AdapterInfo;
use super::compile::Pipeline;
use super::inputs::{ALIGNMENT_WORDS, Window};
use super::job::{Dispatch, record};
use super::kernel::{Part, Pass, Resource};
use super::{Builtin, Gpu, GpuError};
use crate::format::Format;
use crate::lock::locked;
use crate::ops::layout::Strides;
use crate::ops::{Activations, Op, Problem};

/// Submissions stay short, since some drivers reset a GPU that is busy for two seconds.
const MOST_QUEUED: usize = 64;
/// For the arguments and lists of the queued dispatches.
const ARENA_WORDS: usize = 1 << 20;

pub struct Workspace {
    gpu: Gpu,
    builtin: Builtin,
    pool: Pool,
    arena: wgpu::Buffer,
    queue: Mutex<Queue>,
    staging: Staging,
    pipelines: Mutex<HashMap<Kernel, Arc<Pipeline>>>,
    codebooks: Mutex<HashMap<&'static str, wgpu::Buffer>>,
    failure: OnceLock<GpuError>,
}

#[derive(Default)]
struct Queue {
    dispatches: Vec<Dispatch>,
    /// What the arena will hold for them.
    words: Vec<u32>,
    /// Of their matrix products.
    flops: u64,
}

/// Whole rows of blocks, followed by the slack that kernels may read.
pub struct Weights {
    pub buffer: Buffer,
    pub format: &'static Format,
    pub rows: usize,
    pub cols: usize,
}

impl Workspace {
    pub fn new(gpu: Gpu) -> Result<Self, GpuError> {
        let (builtin, arena, staging) = (Builtin::new(&gpu)?, gpu.buffer(4 * ARENA_WORDS), Staging::new(&gpu));
        let (pool, queue, pipelines, codebooks, failure) = Default::default();
        Ok(Self { gpu, builtin, pool, arena, queue, staging, pipelines, codebooks, failure })
    }

    pub fn info(&self) -> &AdapterInfo {
        &self.gpu.info
    }

    pub fn binding_bytes(&self) -> usize {
        self.gpu.limits.binding_bytes
    }

    pub fn has_matrix_cores(&self) -> bool {
        self.gpu.has_matrix_cores
    }

    /// It holds whatever was there.
    pub fn buffer(&self, bytes: usize) -> Buffer {
        if bytes > self.binding_bytes() {
            self.fail(GpuError::TooLarge(bytes));
        }
        self.pool.take(&self.gpu, if self.failure.get().is_some() { 0 } else { bytes })
    }

    /// Gives the memory of the buffers that were dropped back to the system.
    pub fn trim(&self) {
        self.attempt(|| {
            self.submit(&mut locked(&self.queue));
            self.pool.clear();
            self.gpu.wait(None)
        });
    }

    /// The inputs are f32, each token's padded with zeros to a multiple of eight.
    pub fn matmul(&self, weights: &Weights, inputs: &Buffer, tokens: usize, activations: Activations) -> Buffer {
        let Weights { format, rows, cols, .. } = *weights;
        let problem = Problem { tokens, activations, ..Problem::new(Op::Matmul, format, rows, cols) };
        let (strides, input_stride) = (Strides::new(&problem, format, 1, None), cols.next_multiple_of(8));
        let part = Part { problem, limits: self.gpu.limits, strides, value_strides: strides, input_stride };
        let (ordered, outputs) = (self.buffer(4 * tokens * input_stride), self.buffer(4 * tokens * rows));
        self.attempt(|| {
            let codebook = self.codebook(format);
            self.make_room_for_product(rows, tokens, cols);
            for pass in super::Kernel::passes(&self.builtin, &self.gpu, &part)? {
                self.queue_pass(&pass, &[], |resource| match resource {
                    Resource::Weights(_) => weights.buffer.handle(),
                    Resource::Input => inputs.handle(),
                    Resource::Output => outputs.handle(),
                    Resource::Codebook => &codebook,
                    _ => ordered.handle(),
                })?;
            }
            Ok(())
        });
        outputs
    }

    #[cfg(test)]
    pub fn lose_device(&self) {
        self.gpu.device.destroy();
    }

    fn codebook(&self, format: &'static Format) -> wgpu::Buffer {
        let words = || format.shader.map_or(Vec::new(), |shader| (shader.codebook)());
        let upload = || self.gpu.buffer_with(bytemuck::cast_slice(&words()));
        locked(&self.codebooks).entry(format.name()).or_insert_with(upload).clone()
    }

    /// Submits what is queued if one more product of these sizes would keep the GPU busy for too long.
    fn make_room_for_product(&self, rows: usize, columns: usize, length: usize) {
        let (mut queue, flops) = (locked(&self.queue), 2 * rows as u64 * columns as u64 * length as u64);
        if queue.flops + flops > self.info().flops_at_once() {
            self.submit(&mut queue);
        }
        queue.flops += flops;
    }

    /// `list` is bound as [`Resource::Indices`].
    fn queue_pass<'a>(
        &'a self,
        pass: &Pass,
        list: &[u32],
        buffer: impl Fn(Resource) -> &'a wgpu::Buffer,
    ) -> Result<(), GpuError> {
        let mut queue = locked(&self.queue);
        let room = |words: &[u32]| (words.len() + 1).next_multiple_of(ALIGNMENT_WORDS);
        if queue.dispatches.len() == MOST_QUEUED || queue.words.len() + room(&pass.params) + room(list) > ARENA_WORDS {
            self.submit(&mut queue);
        }
        let [params, list] = [&pass.params[..], list].map(|words| -> Window<'_> {
            let start = queue.words.len();
            queue.words.extend(words);
            queue.words.resize(start + room(words), 0);
            (&self.arena, Some((start, room(words))))
        });
        let dispatch =
            Dispatch::new(&self.gpu, pass, self.gpu.limits.groups_per_dimension, |resource| match resource {
                Resource::Params => params,
                Resource::Indices => list,
                other => (buffer(other), None),
            });
        queue.dispatches.push(dispatch?);
        Ok(())
    }

    fn submit(&self, queue: &mut Queue) {
        if !queue.dispatches.is_empty() {
            self.gpu.queue.write_buffer(&self.arena, 0, bytemuck::cast_slice(&queue.words));
            self.gpu
                .submit(|encoder| record(&mut encoder.begin_compute_pass(&Default::default()), [&queue.dispatches]));
            *queue = Queue::default();
        }
    }

    fn attempt(&self, work: impl FnOnce() -> Result<(), GpuError>) {
        if self.failure.get().is_none() {
            // What wgpu has said names the cause, where the work's own error is only a consequence.
            let result = self.gpu.check().and_then(|()| work());
            self.gpu.check().and(result).unwrap_or_else(|error| self.fail(error));
        }
    }

    fn fail(&self, error: GpuError) {
        self.failure.get_or_init(|| error);
    }
}
