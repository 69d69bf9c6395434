//! A GPU as a place to keep matrices and work on them. Dispatches are queued and run in order. A failure is kept, makes
//! all later work idle, and is reported by the next download.

pub mod kernels;
mod pool;
mod staging;
mod transfer;
mod typed;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

pub use pool::Buffer;
use pool::Pool;
use staging::Staging;
use typed::{Binding, Call};

use super::adapter::AdapterInfo;
use super::bound::{Dispatch, record};
use super::builtin::fold_grid;
use super::compile::Slot;
use super::inputs::{ALIGNMENT_WORDS, Window};
use super::interpreted::Interpreter;
use super::kernel::{Part, Resource, checked_grid};
use super::shader::Shader;
use super::{Builtin, Gpu, GpuError, Kernel};
use crate::base::lock::locked;
use crate::format::Format;
use crate::ops::layout::Strides;
use crate::ops::shape::Matmul;
use crate::ops::{InputPrecision, Problem};

/// Submissions stay short, since some drivers reset a GPU that is busy for two seconds.
const MOST_QUEUED: usize = 64;
/// For the arguments and lists of the queued dispatches.
const ARENA_WORDS: usize = 1 << 22;

pub struct Workspace {
    gpu: Gpu,
    builtin: Builtin,
    pool: Pool,
    arena: wgpu::Buffer,
    queue: Mutex<Queue>,
    staging: Staging,
    /// If there is one, it samples each dispatch before the adapter runs it.
    interpreter: Option<Interpreter>,
    /// What that has found, each with its kernel.
    faults: Mutex<Vec<(&'static str, String)>>,

    codebooks: Mutex<HashMap<&'static str, Arc<Buffer>>>,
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
    pub fn new(gpu: Gpu, builtin: Builtin) -> Self {
        let (arena, staging) = (gpu.buffer(4 * ARENA_WORDS), Staging::new(&gpu));
        let (pool, queue, faults, codebooks, failure) = Default::default();
        Self { gpu, builtin, pool, arena, queue, staging, interpreter: None, faults, codebooks, failure }
    }

    /// Far slower, and [`Workspace::faults`] then has what the shaders do wrong.
    pub fn interpreting(self) -> Self {
        Self { interpreter: Some(Interpreter::new(self.gpu.patience)), ..self }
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

    /// Queues one of [`kernels`].
    pub fn run<'a>(&self, kernel: impl Into<Call<'a>>) {
        let call = kernel.into();
        if call.groups == 0 {
            return;
        }

        self.attempt(|| {
            let shader = self.builtin.shader(&call.variant);
            let (names, words): (Vec<_>, Vec<_>) =
                call.params.iter().map(|&(name, param)| (name, param.word())).unzip();
            let buffer_names = call.buffers.iter().map(|(name, _)| *name);
            shader
                .pipeline(&self.gpu)?
                .check_names(&names, &Vec::from_iter(["params"].into_iter().chain(buffer_names)))?;

            let bindings = [Binding::Words(&words)].into_iter().chain(call.buffers.iter().map(|(_, binding)| *binding));
            let [width, height] = fold_grid(call.groups, self.gpu.limits.groups_per_dimension);
            self.enqueue(call.name, &shader, [width, height, 1], &Vec::from_iter(bindings))
        });
    }

    /// The inputs are f32, each token's padded with zeros to a multiple of eight.
    pub fn matmul(&self, weights: &Weights, inputs: &Buffer, tokens: usize, activations: InputPrecision) -> Buffer {
        let Weights { format, rows, cols, .. } = *weights;
        let problem = Problem { activations, ..Problem::new(Matmul { tokens }, format, rows, cols) };
        let (strides, input_stride) = (Strides::new(&problem, (format, cols), 1, None), cols.next_multiple_of(8));
        let part = Part { problem, limits: self.gpu.limits, strides, value_strides: strides, input_stride };
        let (ordered, outputs) = (self.buffer(4 * tokens * input_stride), self.buffer(4 * tokens * rows));
        self.attempt(|| {
            let codebook = self.codebook(format);
            self.make_room_for_product(rows, tokens, cols);
            for pass in self.builtin.passes(&part)? {
                let binding = |&(_, resource): &(Slot, Resource)| match resource {
                    Resource::Params => Binding::Words(&pass.params),
                    Resource::Weights(_) => Binding::Buffer(&weights.buffer),
                    Resource::Input => Binding::Buffer(inputs),
                    Resource::Output => Binding::Buffer(&outputs),
                    Resource::Codebook => Binding::Buffer(&codebook),
                    Resource::Scratch(_) => Binding::Buffer(&ordered),
                    Resource::Indices | Resource::Mask | Resource::Sinks => Binding::Absent,
                };
                self.enqueue("matmul", &pass.shader, pass.groups, &Vec::from_iter(pass.bindings.iter().map(binding)))?;
            }
            Ok(())
        });
        outputs
    }

    #[cfg(test)]
    pub fn lose_device(&self) {
        self.gpu.device.destroy();
    }

    pub fn faults(&self) -> Vec<(&'static str, String)> {
        locked(&self.faults).clone()
    }

    fn codebook(&self, format: &'static Format) -> Arc<Buffer> {
        let upload = || {
            let words = format.shader.map_or(Vec::new(), |shader| (shader.codebook)());
            let buffer = self.buffer(size_of_val(&words[..]));
            self.upload(&[bytemuck::cast_slice(&words)], &buffer, 0);
            Arc::new(buffer)
        };
        Arc::clone(locked(&self.codebooks).entry(format.name()).or_insert_with(upload))
    }

    /// Submits what is queued if one more product of these sizes would keep the GPU busy for too long.
    pub fn make_room_for_product(&self, rows: usize, columns: usize, length: usize) {
        let (mut queue, flops) = (locked(&self.queue), 2 * rows as u64 * columns as u64 * length as u64);
        if queue.flops + flops > self.info().flops_at_once() {
            self.submit(&mut queue);
        }
        queue.flops += flops;
    }

    /// `bindings` are those of group 0, in order.
    fn enqueue(
        &self,
        name: &'static str,
        shader: &Arc<Shader>,
        groups: [u64; 3],
        bindings: &[Binding<'_>],
    ) -> Result<(), GpuError> {
        let (pipeline, mut queue) = (&shader.pipeline(&self.gpu)?, locked(&self.queue));
        if let Some(interpreter) = &self.interpreter {
            self.submit(&mut queue);
            let mut buffers = bindings.iter().map(|binding| self.contents(binding)).collect::<Result<Vec<_>, _>>()?;
            let found = interpreter.sample(
                shader,
                checked_grid(groups, self.gpu.limits.groups_per_dimension)?,
                &mut buffers,
            )?;
            let faults = found.output.faults.into_iter().chain(found.unsupported.map(|what| format!("it uses {what}")));
            locked(&self.faults).extend(faults.map(|fault| (name, fault)));
        }
        let room = |words: &[u32]| words.len().max(1).next_multiple_of(ALIGNMENT_WORDS);
        let lists = bindings.iter().map(|binding| if let Binding::Words(words) = binding { room(words) } else { 0 });
        let needed = lists.sum::<usize>();
        if needed > ARENA_WORDS {
            return Err(GpuError::TooLarge(4 * needed));
        }
        if queue.dispatches.len() == MOST_QUEUED || queue.words.len() + needed > ARENA_WORDS {
            self.submit(&mut queue);
        }
        let mut windows = Vec::<Option<Window<'_>>>::new();
        for binding in bindings {
            windows.push(match binding {
                Binding::Buffer(buffer) => Some(buffer.window()),
                Binding::Words(words) => {
                    let start = queue.words.len();
                    queue.words.extend(*words);
                    queue.words.resize(start + room(words), 0);
                    Some((&self.arena, Some((start, room(words)))))
                }
                Binding::Absent => None,
            });
        }
        let window = |slot: Slot| {
            windows[slot.binding as usize].expect("no variant of a shader uses a buffer that it is not given")
        };
        queue.dispatches.push(Dispatch::bind(
            &self.gpu,
            pipeline,
            groups,
            self.gpu.limits.groups_per_dimension,
            window,
        )?);
        Ok(())
    }

    fn contents(&self, binding: &Binding<'_>) -> Result<Vec<u8>, GpuError> {
        let words = match binding {
            Binding::Buffer(buffer) => {
                let (handle, window) = buffer.window();
                let mut words = self.gpu.read(handle)?;
                words.truncate(window.map_or(usize::MAX, |(_, words)| words));
                words
            }
            Binding::Words(words) => words.to_vec(),
            Binding::Absent => Vec::new(),
        };
        Ok(bytemuck::cast_slice(&words).to_vec())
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
