//! A kernel bound to its weights, inputs and outputs, ready to dispatch.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use super::compile::{Pipeline, Slot};
use super::inputs::{self, ALIGNMENT_WORDS, OF_EACH_SET, Window};
use super::kernel::{Part, Pass, Resource, checked_grid};
use super::resident::Slice;
use super::{Gpu, GpuError, Kernel, Resident};
use crate::base::text::distinct;
use crate::ops::Problem;
use crate::ops::data::Data;
use crate::ops::layout::{POISON, cache_words};
use crate::ops::output::{Output, UNWRITTEN};
use crate::ops::views::Operand;

/// Submissions stay short, since some drivers reset a GPU that is busy for two seconds.
const INPUTS_PER_SUBMISSION: usize = 64;

pub struct BoundKernel<'a> {
    pub(super) gpu: &'a Gpu,
    problem: Problem,
    input_sets: usize,
    outputs: Vec<OutputBuffer>,
    scratch: Vec<wgpu::Buffer>,
    /// What each set's output starts as, if that is not all poison.
    blank: Option<Vec<u32>>,
    /// For each copy of the weights, the dispatches for each set of inputs.
    pub(super) rounds: Vec<Vec<Dispatch>>,
}

/// Every input set's results for some rows, each followed by guard words.
struct OutputBuffer {
    buffer: wgpu::Buffer,
    rows: Range<usize>,
    words_per_set: usize,
}

/// A buffer with a window of equal size for each set.
struct Windows {
    buffer: wgpu::Buffer,
    words: usize,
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
        data: &Data,
    ) -> Result<Self, GpuError> {
        let part_of = |slice: &Slice| Part { problem: Problem { rows: slice.rows.len(), ..*problem }, ..slice.part };
        let lengths = data.sets.iter().map(|set| inputs::length(resident.conventions, set));
        let (lengths, sets) = (lengths.collect::<Result<Vec<_>, _>>()?, data.sets.len());
        // For each slice, each pass with the length that it is for.
        let mut passes = Vec::new();
        for slice in &resident.slices {
            let mut of_slice = Vec::new();
            for length in distinct(lengths.iter().copied()) {
                of_slice
                    .extend(kernel.passes(&Part { length, ..part_of(slice) })?.into_iter().map(|pass| (pass, length)));
            }
            passes.push(of_slice);
        }
        let every_pass = || passes.iter().flatten().map(|(pass, _)| pass);
        let has_mask = every_pass().any(|pass| pass.binds(Resource::Mask));
        let rounds: Vec<_> = (0..resident.copies()).flat_map(|copy| (0..sets).map(move |set| (copy, set))).collect();
        let of_set = |set| inputs::of_set(&part_of(&resident.slices[0]), resident.conventions, has_mask, set);
        let of_sets = Vec::from_iter(data.sets.iter().map(of_set));

        gpu.guarded(|| {
            let windows = [0, 1, 2, 3].map(|index| Windows::new(gpu, of_sets.iter().map(|set| &set[index][..])));
            let codebook = gpu.buffer_with(&inputs::codebook(problem.format));
            let tables =
                Vec::from_iter(kernel.tables().iter().map(|table| gpu.buffer_with(&inputs::padded(table.clone()))));
            let scratch =
                Vec::from_iter(inputs::scratch_bytes(every_pass()).into_iter().map(|bytes| gpu.buffer(bytes)));

            let mut job = Self::only_to_time(gpu, *problem, rounds.iter().map(|_| Vec::new()).collect());
            for (slice, passes) in resident.slices.iter().zip(&passes) {
                let words_per_set = inputs::output_words(part_of(slice).problem.view(Operand::Output).extent());
                let output = gpu.buffer(4 * words_per_set * sets);
                for (pass, length) in passes {
                    let params = gpu.buffer_with(bytemuck::cast_slice(&pass.params));
                    for (dispatches, &(copy, set)) in
                        job.rounds.iter_mut().zip(&rounds).filter(|(_, (_, set))| lengths[*set] == *length)
                    {
                        let window = |resource| match resource {
                            Resource::Params => (&params, None),
                            Resource::Weights(index) => (&slice.copies[copy][index], None),
                            Resource::Output => (&output, Some((set * words_per_set, words_per_set))),
                            Resource::Codebook => (&codebook, None),
                            Resource::Table(index) => (&tables[index], None),
                            Resource::Scratch(index) => (&scratch[index], None),
                            _ => {
                                windows[OF_EACH_SET.iter().take_while(|&&other| other != resource).count()].of_set(set)
                            }
                        };
                        dispatches.push(Dispatch::new(gpu, pass, slice.part.limits.groups_per_dimension, window)?);
                    }
                }
                job.outputs.push(OutputBuffer { buffer: output, rows: slice.rows.clone(), words_per_set });
            }
            let blank =
                problem.operation().writes_cache().then(|| inputs::with_guards(cache_words(problem, &data.weights)));
            Ok(Self { input_sets: sets, scratch, blank, ..job })
        })
    }

    /// Dispatches with no results to read.
    pub(super) fn only_to_time(gpu: &'a Gpu, problem: Problem, rounds: Vec<Vec<Dispatch>>) -> Self {
        Self { gpu, problem, input_sets: 0, outputs: Vec::new(), scratch: Vec::new(), blank: None, rounds }
    }

    /// Poisons the outputs and the scratch buffers, runs every set of inputs, and reads the results back.
    pub fn run(&self) -> Result<Output, GpuError> {
        let gpu = self.gpu;
        let poison = |word, buffer: &wgpu::Buffer| vec![word; buffer.size().min(1 << 20) as usize / 4];
        gpu.guarded(|| {
            for OutputBuffer { buffer, .. } in &self.outputs {
                fill(gpu, buffer, self.blank.as_ref().unwrap_or(&poison(UNWRITTEN, buffer)));
            }
            self.scratch.iter().for_each(|buffer| fill(gpu, buffer, &poison(u32::from_ne_bytes([POISON; 4]), buffer)));
            for rounds in self.rounds[..self.input_sets].chunks(INPUTS_PER_SUBMISSION) {
                gpu.submit(|encoder| {
                    record(&mut encoder.begin_compute_pass(&Default::default()), rounds.iter().flatten())
                });
            }
            self.collect()
        })
    }

    fn collect(&self) -> Result<Output, GpuError> {
        let mut all = Output::default();
        for output in &self.outputs {
            self.gpu.inspect(&output.buffer, |words| {
                for (set, words) in words.chunks(output.words_per_set).enumerate() {
                    all.add(&self.problem, set, &output.rows, words);
                }
            })?;
        }
        Ok(all)
    }
}

impl Windows {
    fn new<'a>(gpu: &Gpu, sets: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut all, mut words) = (Vec::new(), 0);
        for set in sets {
            words = set.len() / 4;
            all.extend(set);
            all.resize(all.len().next_multiple_of(4 * ALIGNMENT_WORDS), 0);
        }
        Self { buffer: gpu.buffer_with(&all), words }
    }

    fn of_set(&self, set: usize) -> Window<'_> {
        (&self.buffer, Some((set * self.words.next_multiple_of(ALIGNMENT_WORDS), self.words)))
    }
}

impl Dispatch {
    pub(super) fn new<'a>(
        gpu: &Gpu,
        pass: &Pass,
        limit: u32,
        window: impl Fn(Resource) -> Window<'a>,
    ) -> Result<Self, GpuError> {
        Self::bind(gpu, &pass.shader.pipeline(gpu)?, (pass.groups, limit), &pass.params, |slot| {
            window(pass.resource_at(slot))
        })
    }

    /// `window` gives what to bind at a slot of the shader's text.
    pub(super) fn bind<'a>(
        gpu: &Gpu,
        pipeline: &Arc<Pipeline>,
        (groups, limit): ([u64; 3], u32),
        params: &[u32],
        window: impl Fn(Slot) -> Window<'a>,
    ) -> Result<Self, GpuError> {
        let groups = checked_grid(groups, limit)?;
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
            push_constants: params
                .iter()
                .copied()
                .chain(std::iter::repeat(0))
                .take(pipeline.push_constant_words)
                .collect(),
            groups,
        })
    }
}

fn fill(gpu: &Gpu, buffer: &wgpu::Buffer, piece: &[u32]) {
    // Copying a piece over and over on the GPU is many times as fast as uploading it all.
    let piece = gpu.buffer_with(bytemuck::cast_slice(piece));
    gpu.submit(|encoder| {
        for start in (0..buffer.size()).step_by(piece.size() as usize) {
            encoder.copy_buffer_to_buffer(&piece, 0, buffer, start, piece.size().min(buffer.size() - start));
        }
    });
}

/// Dispatches that share an output buffer wait for each other, so these run in series.
pub(super) fn record<'a>(pass: &mut wgpu::ComputePass<'_>, dispatches: impl IntoIterator<Item = &'a Dispatch>) {
    for dispatch in dispatches {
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
