//! A kernel bound to its weights, inputs and outputs, ready to dispatch.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use super::compile::{Pipeline, Slot};
use super::inputs::{ALIGNMENT_WORDS, Window, Windows};
use super::instrument::{FINDING_WORDS, Findings};
use super::kernel::{Part, Pass, Resource};
use super::resident::Slice;
use super::{Gpu, GpuError, Kernel, Resident};
use crate::ops::data::InputSet;
use crate::ops::output::{GUARD_WORDS, Output, UNWRITTEN};
use crate::ops::{Axis, Problem};

/// Submissions stay short, since some drivers reset a GPU that is busy for two seconds.
const INPUTS_PER_SUBMISSION: usize = 64;

pub struct BoundKernel<'a> {
    pub(super) gpu: &'a Gpu,
    problem: Problem,
    input_sets: usize,
    outputs: Vec<OutputBuffer>,
    /// Only for an instrumented shader.
    findings: Option<(wgpu::Buffer, Arc<Pipeline>)>,
    /// For each copy of the weights, the dispatches for each set of inputs.
    pub(super) rounds: Vec<Vec<Dispatch>>,
}

/// Every input set's results for some rows, each followed by guard words.
struct OutputBuffer {
    buffer: wgpu::Buffer,
    rows: Range<usize>,
    results_per_set: usize,
    words_per_set: usize,
}

pub(super) struct Dispatch {
    pipeline: Arc<Pipeline>,
    bind_groups: Vec<wgpu::BindGroup>,
    push_constants: Vec<u32>,
    groups: [u32; 3],
}

impl<'a> BoundKernel<'a> {
    /// `resident` must suit the problem.
    pub fn new(
        gpu: &'a Gpu,
        kernel: &dyn Kernel,
        problem: &Problem,
        resident: &Resident,
        sets: &[InputSet],
    ) -> Result<Self, GpuError> {
        let part_of = |slice: &Slice| Part { problem: Problem { rows: slice.rows.len(), ..*problem }, ..slice.part };
        let passes = resident.slices.iter().map(|slice| kernel.passes(gpu, &part_of(slice)));
        let passes = passes.collect::<Result<Vec<_>, _>>()?;
        let rounds: Vec<_> =
            (0..resident.copies()).flat_map(|copy| (0..sets.len()).map(move |set| (copy, set))).collect();
        let binds = |wanted| passes[0].iter().flat_map(|pass| &pass.bindings).any(|(_, resource)| *resource == wanted);

        gpu.guarded(|| {
            let input = Windows::of_inputs(gpu, &part_of(&resident.slices[0]), resident.conventions, sets);
            let indices = Windows::of_indices(gpu, sets);
            let mask = Windows::of_masks(gpu, problem.rows, if binds(Resource::Mask) { sets } else { &[] });
            let table = problem.format.shader.map(|shader| (shader.codebook)()).filter(|table| !table.is_empty());
            let codebook = gpu.buffer_with(bytemuck::cast_slice(&table.unwrap_or(vec![0])));
            let scratch_bytes =
                passes.iter().flatten().map(|pass| pass.scratch_bytes).fold(4 * input.words, usize::max);
            let scratch = [(); 3].map(|()| gpu.buffer(scratch_bytes));
            let findings = gpu.buffer(4 * FINDING_WORDS);

            let mut job = Self::only_to_time(gpu, *problem, rounds.iter().map(|_| Vec::new()).collect());
            for (slice, passes) in resident.slices.iter().zip(&passes) {
                let results_per_set = part_of(slice).problem.output_floats();
                let words_per_set = (results_per_set + GUARD_WORDS).next_multiple_of(ALIGNMENT_WORDS);
                let output = gpu.buffer(4 * words_per_set * sets.len());
                for pass in passes {
                    let params = gpu.buffer_with(bytemuck::cast_slice(&pass.params));
                    for (dispatches, &(copy, set)) in job.rounds.iter_mut().zip(&rounds) {
                        let window = |resource| match resource {
                            Resource::Params => (&params, None),
                            Resource::Weights(index) => (&slice.copies[copy][index], None),
                            Resource::Input => input.of_set(set),
                            Resource::Indices => indices.of_set(set),
                            Resource::Mask => mask.of_set(set),
                            Resource::Output => (&output, Some((set * words_per_set, words_per_set))),
                            Resource::Codebook => (&codebook, None),
                            Resource::Scratch(index) => (&scratch[index], None),
                            Resource::Findings => (&findings, None),
                        };
                        dispatches.push(Dispatch::new(gpu, pass, slice.part.limits.groups_per_dimension, window)?);
                    }
                }
                let rows = slice.rows.clone();
                job.outputs.push(OutputBuffer { buffer: output, rows, results_per_set, words_per_set });
            }
            let instrumented = passes[0].iter().map(|pass| &pass.pipeline).find(|pipeline| pipeline.is_instrumented());
            let findings = instrumented.map(|pipeline| (findings, Arc::clone(pipeline)));
            Ok(Self { input_sets: sets.len(), findings, ..job })
        })
    }

    /// Dispatches with no results to read.
    pub(super) fn only_to_time(gpu: &'a Gpu, problem: Problem, rounds: Vec<Vec<Dispatch>>) -> Self {
        Self { gpu, problem, input_sets: 0, outputs: Vec::new(), findings: None, rounds }
    }

    /// Poisons the outputs, runs every set of inputs, and reads the results back.
    pub fn run(&self) -> Result<Output, GpuError> {
        let gpu = self.gpu;
        gpu.guarded(|| {
            self.outputs.iter().for_each(|output| poison(gpu, &output.buffer));
            for rounds in self.rounds[..self.input_sets].chunks(INPUTS_PER_SUBMISSION) {
                gpu.submit(|encoder| record(&mut encoder.begin_compute_pass(&Default::default()), rounds));
            }
            self.collect()
        })
    }

    fn collect(&self) -> Result<Output, GpuError> {
        let (problem, width) = (&self.problem, self.problem.operation().output_shape(&self.problem).1);
        let mut all = Output::default();
        let mut sets = vec![vec![UNWRITTEN; problem.output_floats()]; self.input_sets];
        for output in &self.outputs {
            self.gpu.inspect(&output.buffer, |words| {
                for (set, words) in sets.iter_mut().zip(words.chunks(output.words_per_set)) {
                    let (results, guards) = words.split_at(output.results_per_set);
                    all.check_guards(guards);
                    if problem.operation().row_axis() == Some(Axis::Width) {
                        for (line, results) in set.chunks_mut(width).zip(results.chunks(output.rows.len())) {
                            line[output.rows.clone()].copy_from_slice(results);
                        }
                    } else {
                        set[output.rows.start * width..][..results.len()].copy_from_slice(results);
                    }
                }
            })?;
        }
        if let Some((buffer, pipeline)) = &self.findings {
            let declared: Vec<_> = pipeline.slots.iter().filter_map(|(_, declared)| *declared).collect();
            let findings =
                Findings::read(&self.gpu.read(buffer)?, declared.iter().map(|slot| (slot.group, slot.binding)));
            all.faults.extend(findings.faults);
            all.excuse =
                findings.loops_were_cut.then(|| "this adapter stops a thread's loops after 65,535 turns".into());
        }
        Ok(Output { sets, ..all })
    }
}

impl Dispatch {
    pub(super) fn new<'a>(
        gpu: &Gpu,
        pass: &Pass,
        limit: u32,
        window: impl Fn(Resource) -> Window<'a>,
    ) -> Result<Self, GpuError> {
        let resource = |declared| {
            let bound = pass.bindings.iter().find(|(slot, _)| Some(*slot) == declared);
            bound.map_or(Resource::Findings, |(_, resource)| *resource)
        };
        let mut dispatch = Self::bind(gpu, &pass.pipeline, pass.groups, limit, |slot| window(resource(slot)))?;
        dispatch.push_constants = pass.params.clone();
        dispatch.push_constants.resize(pass.pipeline.push_constant_words, 0);
        Ok(dispatch)
    }

    /// `window` gives what to bind at a slot of the shader's text or, for none, the buffer of findings.
    pub(super) fn bind<'a>(
        gpu: &Gpu,
        pipeline: &Arc<Pipeline>,
        groups: [u64; 3],
        limit: u32,
        window: impl Fn(Option<Slot>) -> Window<'a>,
    ) -> Result<Self, GpuError> {
        if groups.iter().any(|&count| count > limit.into()) {
            return Err(GpuError::GridTooLarge { groups, limit });
        }
        let bind_group = |(group, layout): (usize, _)| {
            let used = pipeline.slots.iter().filter(|(slot, _)| slot.group as usize == group);
            let entries = used.map(|&(slot, declared)| {
                let (buffer, window) = window(declared);
                let (first, words) = window.unwrap_or((0, 0));
                let binding =
                    wgpu::BufferBinding { buffer, offset: (4 * first) as u64, size: NonZeroU64::new(4 * words as u64) };
                wgpu::BindGroupEntry { binding: slot.binding, resource: wgpu::BindingResource::Buffer(binding) }
            });
            gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries.collect::<Vec<_>>(),
            })
        };
        Ok(Self {
            pipeline: Arc::clone(pipeline),
            bind_groups: pipeline.layouts.iter().enumerate().map(bind_group).collect(),
            push_constants: Vec::new(),
            groups: groups.map(|count| count as u32),
        })
    }
}

fn poison(gpu: &Gpu, buffer: &wgpu::Buffer) {
    // Copying a piece over and over on the GPU is many times as fast as uploading it all.
    let piece = gpu.buffer_with(bytemuck::cast_slice(&vec![UNWRITTEN; buffer.size().min(1 << 20) as usize / 4]));
    gpu.submit(|encoder| {
        for start in (0..buffer.size()).step_by(piece.size() as usize) {
            encoder.copy_buffer_to_buffer(&piece, 0, buffer, start, piece.size().min(buffer.size() - start));
        }
    });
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
