//! A kernel bound to its weights, inputs and outputs, ready to dispatch.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use super::compile::Pipeline;
use super::kernel::{Conventions, Part, Pass, Resource};
use super::resident::{GUARD_WORDS, Slice};
use super::{Gpu, GpuError, Kernel, Op, Problem, Resident};

/// Outputs start as this NaN, which no arithmetic produces.
pub const UNWRITTEN: u32 = 0x7fc0_dead;
/// Bindings start at multiples of 256 bytes.
const ALIGNMENT_WORDS: usize = 64;
/// Submissions stay short, since some drivers reset a GPU that is busy for two seconds.
const INPUTS_PER_SUBMISSION: usize = 64;

pub struct Job<'a> {
    pub(super) gpu: &'a Gpu,
    problem: Problem,
    input_sets: usize,
    outputs: Vec<OutputBuffer>,
    /// The dispatches for each set of inputs, then those for the first set on each further copy of the weights.
    pub(super) rounds: Vec<Vec<Dispatch>>,
}

/// Every input set's results for some rows, each followed by guard words.
struct OutputBuffer {
    buffer: wgpu::Buffer,
    rows: Range<usize>,
    words_per_set: usize,
}

pub(super) struct Dispatch {
    pipeline: Arc<Pipeline>,
    bind_groups: Vec<wgpu::BindGroup>,
    push_constants: Vec<u32>,
    groups: [u32; 3],
}

#[derive(PartialEq)]
pub struct Output {
    /// For each set of inputs, the bits of `[token][row]`, or for `dequant` of `[row][column]`.
    pub sets: Vec<Vec<u32>>,
    /// How many words past the end of an output the first damaged guard lies.
    pub overrun: Option<usize>,
}

/// A buffer, or the `n`th of its equal windows.
type Window<'a> = (&'a wgpu::Buffer, Option<(usize, usize)>);

impl<'a> Job<'a> {
    /// Each of `inputs` is `tokens * cols` floats. `resident` must be for the same rows and layout.
    pub fn new(
        gpu: &'a Gpu,
        kernel: &dyn Kernel,
        problem: &Problem,
        resident: &Resident,
        inputs: &[Vec<f32>],
    ) -> Result<Self, GpuError> {
        let passes_of = |slice: &Slice| {
            kernel.passes(gpu, &Part { problem: Problem { rows: slice.rows.len(), ..*problem }, ..slice.part })
        };
        let passes = resident.slices.iter().map(passes_of).collect::<Result<Vec<_>, _>>()?;

        let input_stride = resident.slices[0].part.input_stride;
        let input_words = (problem.tokens * input_stride).next_multiple_of(ALIGNMENT_WORDS);
        let input_data = lay_out_inputs(problem, resident.conventions, inputs, input_stride, input_words);
        let rounds: Vec<_> =
            (0..inputs.len()).map(|set| (0, set)).chain((1..resident.copies()).map(|copy| (copy, 0))).collect();

        gpu.guarded(|| {
            let input = gpu.buffer_with(bytemuck::cast_slice(&input_data));
            let table = problem.format.shader.map(|shader| (shader.codebook)()).filter(|table| !table.is_empty());
            let codebook = gpu.buffer_with(bytemuck::cast_slice(&table.unwrap_or(vec![0])));
            let scratch = [(); 3].map(|()| gpu.buffer(4 * input_words));
            let mut job =
                Self { gpu, problem: *problem, input_sets: inputs.len(), outputs: Vec::new(), rounds: Vec::new() };
            job.rounds.resize_with(rounds.len(), Vec::new);
            for (slice, passes) in resident.slices.iter().zip(passes) {
                let words_per_set =
                    (slice.rows.len() * problem.outputs_per_row() + GUARD_WORDS).next_multiple_of(ALIGNMENT_WORDS);
                let output = gpu.buffer(4 * words_per_set * inputs.len());
                for pass in passes {
                    let params = gpu.buffer_with(bytemuck::cast_slice(&pass.params));
                    for (dispatches, &(copy, set)) in job.rounds.iter_mut().zip(&rounds) {
                        let window = |resource| match resource {
                            Resource::Params => (&params, None),
                            Resource::Weights(matrix) => (&slice.copies[copy][matrix], None),
                            Resource::Input => (&input, Some((set, input_words))),
                            Resource::Output => (&output, Some((set, words_per_set))),
                            Resource::Codebook => (&codebook, None),
                            Resource::Scratch(index) => (&scratch[index], None),
                        };
                        dispatches.push(Dispatch::new(gpu, &pass, slice.part.limits.groups_per_dimension, window)?);
                    }
                }
                job.outputs.push(OutputBuffer { buffer: output, rows: slice.rows.clone(), words_per_set });
            }
            Ok(job)
        })
    }

    /// Dispatches with no results to read.
    pub(super) fn only_to_time(gpu: &'a Gpu, problem: Problem, rounds: Vec<Vec<Dispatch>>) -> Self {
        Self { gpu, problem, input_sets: 0, outputs: Vec::new(), rounds }
    }

    /// Poisons the outputs, runs every set of inputs, and reads the results back.
    pub fn run(&self) -> Result<Output, GpuError> {
        let gpu = self.gpu;
        gpu.guarded(|| {
            for output in &self.outputs {
                let poison = vec![UNWRITTEN; output.words_per_set * self.input_sets];
                gpu.queue.write_buffer(&output.buffer, 0, bytemuck::cast_slice(&poison));
            }
            for rounds in self.rounds[..self.input_sets].chunks(INPUTS_PER_SUBMISSION) {
                gpu.submit(|encoder| record(&mut encoder.begin_compute_pass(&Default::default()), rounds));
            }
            self.collect()
        })
    }

    fn collect(&self) -> Result<Output, GpuError> {
        let Problem { op, rows, cols, .. } = self.problem;
        let mut sets = vec![vec![UNWRITTEN; rows * self.problem.outputs_per_row()]; self.input_sets];
        let mut overrun = None;
        for output in &self.outputs {
            let words = self.gpu.read(&output.buffer)?;
            for (set, words) in sets.iter_mut().zip(words.chunks(output.words_per_set)) {
                let (results, guards) = words.split_at(output.rows.len() * self.problem.outputs_per_row());
                overrun = overrun.or(guards.iter().position(|&word| word != UNWRITTEN));
                if op == Op::Dequant {
                    set[output.rows.start * cols..output.rows.end * cols].copy_from_slice(results);
                } else {
                    for (token, results) in set.chunks_mut(rows).zip(results.chunks(output.rows.len())) {
                        token[output.rows.clone()].copy_from_slice(results);
                    }
                }
            }
        }
        Ok(Output { sets, overrun })
    }
}

fn lay_out_inputs(
    problem: &Problem,
    conventions: Conventions,
    inputs: &[Vec<f32>],
    stride: usize,
    words_per_set: usize,
) -> Vec<f32> {
    let rotate = problem.format.rotate_input.filter(|_| conventions.rotated_input);
    let mut data = vec![0.0; inputs.len() * words_per_set];
    for (set, target) in inputs.iter().zip(data.chunks_mut(words_per_set)) {
        for (token, target) in set.chunks(problem.cols).zip(target.chunks_mut(stride)) {
            target[..problem.cols].copy_from_slice(token);
            if let Some(rotate) = rotate {
                rotate(target);
            }
        }
    }
    data
}

impl Dispatch {
    pub(super) fn new<'a>(
        gpu: &Gpu,
        pass: &Pass,
        limit: u32,
        window: impl Fn(Resource) -> Window<'a>,
    ) -> Result<Self, GpuError> {
        if pass.groups.iter().any(|&count| count > limit.into()) {
            return Err(GpuError::GridTooLarge { groups: pass.groups, limit });
        }
        let bind_group = |(group, layout): (usize, _)| {
            let used = pass
                .bindings
                .iter()
                .filter(|(slot, _)| slot.group as usize == group && pass.pipeline.slots.contains(slot));
            let entries = used.map(|&(slot, resource)| {
                let (buffer, window) = window(resource);
                let (index, words) = window.unwrap_or((0, 0));
                let binding = wgpu::BufferBinding {
                    buffer,
                    offset: (4 * index * words) as u64,
                    size: NonZeroU64::new(4 * words as u64),
                };
                wgpu::BindGroupEntry { binding: slot.binding, resource: wgpu::BindingResource::Buffer(binding) }
            });
            gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries.collect::<Vec<_>>(),
            })
        };
        let mut push_constants = pass.params.clone();
        push_constants.resize(pass.push_constant_words, 0);
        Ok(Self {
            pipeline: Arc::clone(&pass.pipeline),
            bind_groups: pass.pipeline.layouts.iter().enumerate().map(bind_group).collect(),
            push_constants,
            groups: pass.groups.map(|count| count as u32),
        })
    }
}

/// Dispatches that share an output buffer wait for each other, so these run in series.
pub(super) fn record<'a>(pass: &mut wgpu::ComputePass<'_>, rounds: impl IntoIterator<Item = &'a Vec<Dispatch>>) {
    for dispatch in rounds.into_iter().flatten() {
        pass.set_pipeline(&dispatch.pipeline.handle);
        for (index, bind_group) in dispatch.bind_groups.iter().enumerate() {
            pass.set_bind_group(index as u32, bind_group, &[]);
        }
        if !dispatch.push_constants.is_empty() {
            pass.set_immediates(0, bytemuck::cast_slice(&dispatch.push_constants));
        }
        let [x, y, z] = dispatch.groups;
        pass.dispatch_workgroups(x, y, z);
    }
}
