//! A GPU as a place to keep matrices and work on them. Dispatches are queued and run in order. A failure is kept, makes
//! all later work idle, and is reported by the next download.

mod commands;
pub mod kernels;
mod pool;
mod recorder;
mod staging;
mod transfer;
mod typed;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use commands::Commands;
pub use commands::{OpCall, OpInputs, Recording};
pub use pool::Buffer;
use pool::Pool;
pub use recorder::Recorder;
use staging::Staging;
pub use transfer::Reading;
pub use typed::Binding;
use typed::Call;

use super::adapter::AdapterInfo;
use super::interpreted::Interpreter;
use super::kernel::Part;
use super::{Builtin, Gpu, GpuError};
use crate::base::lock::locked;
use crate::format::Format;
use crate::ops::layout::Strides;
use crate::ops::shape::{Dequant, Matmul};
use crate::ops::{InputPrecision, Layout, Problem};

/// So many dispatches, or words of their lists, are submitted at once.
const MOST_QUEUED: usize = 64;
const MOST_QUEUED_WORDS: usize = 1 << 22;

pub struct Workspace {
    gpu: Gpu,
    pub builtin: Builtin,
    pool: Pool,
    queue: Mutex<Commands>,
    staging: Staging,
    /// If there is one, it samples each dispatch before the adapter runs it.
    interpreter: Option<Interpreter>,
    /// What that has found, each with its kernel.
    faults: Mutex<Vec<(&'static str, String)>>,
    codebooks: Mutex<HashMap<&'static str, Arc<Buffer>>>,
    failure: OnceLock<GpuError>,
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
        let staging = Staging::new(&gpu);
        let (pool, queue, faults, codebooks, failure) = Default::default();
        Self { gpu, builtin, pool, queue, staging, interpreter: None, faults, codebooks, failure }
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

    /// It holds whatever was there.
    pub fn buffer(&self, bytes: usize) -> Buffer {
        self.buffer_from(&self.pool, bytes)
    }

    fn buffer_from(&self, pool: &Pool, bytes: usize) -> Buffer {
        if bytes > self.binding_bytes() {
            self.fail(GpuError::TooLarge(bytes));
        }
        pool.take(&self.gpu, if self.failure.get().is_some() { 0 } else { bytes })
    }

    /// Gives the memory of the buffers that were dropped back to the system, if they take more than so many bytes.
    pub fn trim(&self, kept_bytes: u64) {
        if self.pool.free_bytes() > kept_bytes {
            self.pool.clear();
            drop(self.wait());
        }
    }

    /// Until all that was queued has run.
    pub fn wait(&self) -> Result<(), GpuError> {
        self.flush();
        self.attempt(|| self.gpu.wait(None));
        self.check()
    }

    /// Queues one of [`kernels`].
    pub fn run<'a>(&self, kernel: impl Into<Call<'a>>) {
        self.enqueue(|queue| queue.add_kernel(&self.gpu, &self.builtin, &kernel.into()));
    }

    /// The same, for a product of these sizes.
    pub fn run_product<'a>(&self, kernel: impl Into<Call<'a>>, [rows, columns, length]: [usize; 3]) {
        self.enqueue(|queue| {
            queue.flops = 2 * rows as u64 * columns as u64 * length as u64;
            queue.add_kernel(&self.gpu, &self.builtin, &kernel.into());
        });
    }

    /// The inputs are f32, each token's padded with zeros to a multiple of eight.
    pub fn matmul(&self, weights: &Weights, inputs: &Buffer, tokens: usize, activations: InputPrecision) -> Buffer {
        let Weights { format, rows, cols, .. } = *weights;
        let problem = Problem { activations, ..Problem::new(Matmul { tokens }, format, rows, cols) };
        let outputs = self.buffer(4 * tokens * rows);
        let call = self.call(self.dense(problem), (&weights.buffer).into(), &outputs);
        let inputs = OpInputs { floats: inputs.into(), ..OpInputs::default() };
        self.enqueue(|queue| queue.add_ops(&self.builtin, &[call], inputs, &|bytes| self.buffer(bytes)));
        outputs
    }

    /// Some of the rows, in f32.
    pub fn dequant(&self, weights: &Weights, rows: Range<usize>) -> Buffer {
        let Weights { format, cols, .. } = *weights;
        let layout = Layout::at(format.bytes_for(rows.start * cols));
        let problem = Problem { layout, ..Problem::new(Dequant, format, rows.len(), cols) };
        let outputs = self.buffer(4 * rows.len() * cols);
        let call = self.call(self.dense(problem), (&weights.buffer).into(), &outputs);
        self.enqueue(|queue| queue.add_ops(&self.builtin, &[call], OpInputs::default(), &|bytes| self.buffer(bytes)));
        outputs
    }

    /// With its rows and matrices end to end, and its inputs padded to a multiple of eight.
    pub fn dense(&self, problem: Problem) -> Part {
        let strides = Strides::new(&problem, (problem.format, problem.cols), problem.counts().matrices, None);
        let (limits, input_stride) = (self.gpu.limits, problem.cols.next_multiple_of(8));
        Part {
            problem,
            limits,
            strides,
            value_strides: strides,
            values_offset: 0,
            input_stride,
            length: 0,
            is_in_model: true,
        }
    }

    pub fn call<'a>(&self, part: Part, weights: Binding<'a>, output: &'a Buffer) -> OpCall<'a> {
        OpCall { part, weights, codebook: self.codebook(part.problem.format), output }
    }

    /// What its dispatches leave for each other.
    pub fn scratch_bytes(&self, part: &Part) -> usize {
        self.builtin.steps(part).iter().map(|step| step.scratch_bytes).fold(0, usize::max)
    }

    /// Submits a recording after what is queued: all of it, or the dispatches with a label.
    pub fn replay(&self, recording: &Recording, only: Option<&str>) {
        self.flush();
        self.attempt(|| self.submit(recording, only));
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
            self.write(&buffer, &words);
            Arc::new(buffer)
        };
        Arc::clone(locked(&self.codebooks).entry(format.name()).or_insert_with(upload))
    }

    fn enqueue(&self, add: impl FnOnce(&mut Commands)) {
        let mut queue = locked(&self.queue);
        add(&mut queue);
        let (commands, words, flops) = queue.sizes();
        if commands >= MOST_QUEUED || words >= MOST_QUEUED_WORDS || flops >= self.info().flops_at_once() {
            self.submit_queue(&mut queue);
        }
    }

    fn flush(&self) {
        self.submit_queue(&mut locked(&self.queue));
    }

    fn submit_queue(&self, queue: &mut Commands) {
        let commands = std::mem::take(queue);
        if commands.sizes().0 > 0 {
            self.attempt(|| self.submit(&commands.bind(&self.gpu)?, None));
        }
    }

    fn submit(&self, recording: &Recording, only: Option<&str>) -> Result<(), GpuError> {
        match &self.interpreter {
            Some(interpreter) => {
                let faults = recording.submit_interpreted(&self.gpu, (interpreter, self.builtin.subgroup_size()))?;
                locked(&self.faults).extend(faults);
            }
            None => recording.submit(&self.gpu, only),
        }
        Ok(())
    }

    fn attempt(&self, work: impl FnOnce() -> Result<(), GpuError>) {
        if self.failure.get().is_none() {
            // What wgpu has said names the cause, where the work's own error is only a consequence.
            let result = self.gpu.check().and_then(|()| work());
            self.gpu.check().and(result).unwrap_or_else(|error| self.fail(error));
        }
    }

    fn check(&self) -> Result<(), GpuError> {
        self.failure.get().cloned().map_or_else(|| self.gpu.check(), Err)
    }

    fn fail(&self, error: GpuError) {
        self.failure.get_or_init(|| error);
    }
}
