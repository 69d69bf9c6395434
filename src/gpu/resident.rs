//! A problem's weights on the GPU, split by rows wherever one binding cannot hold them.

use std::ops::Range;

use super::kernel::{Conventions, Kernel, Part};
use super::{Gpu, GpuError};
use crate::ops::data::Weights;
use crate::ops::layout::{Buffer, POISON, SLACK_BYTES, Strides};
use crate::ops::views::Operand;
use crate::ops::{Limits, Problem};

/// Of a binding, for the guard words after an output and for rounding its size up.
const RESERVED_BYTES: usize = 4 * (crate::ops::output::GUARD_WORDS + super::inputs::ALIGNMENT_WORDS);
/// Large uploads are several times faster in pieces.
const UPLOAD_BYTES: usize = 16 << 20;

pub struct Resident {
    pub(super) conventions: Conventions,
    pub(super) slices: Vec<Slice>,
}

pub(super) struct Slice {
    pub rows: Range<usize>,
    pub part: Part,
    /// For each copy, its buffers: one, or one for each matrix.
    pub copies: Vec<Vec<wgpu::Buffer>>,
}

impl Resident {
    /// Uploads `copies` copies of the weights, which a benchmark goes through in turn to defeat the cache.
    pub fn new(
        gpu: &Gpu,
        problem: &Problem,
        kernel: &dyn Kernel,
        weights: &Weights,
        copies: usize,
    ) -> Result<Self, GpuError> {
        let conventions = kernel.conventions();
        let slices = split(gpu.limits, problem, conventions)?.into_iter().map(|(rows, part)| {
            let buffers = if conventions.repacks {
                contents(kernel, &part, &rows, weights)?.iter().map(|bytes| gpu.buffer_with(bytes)).collect()
            } else {
                bindings(&part, &rows, conventions).iter().map(|joined| upload(gpu, joined, weights)).collect()
            };
            Ok(Slice { rows, part, copies: duplicate(gpu, buffers, copies)? })
        });
        gpu.guarded(|| Ok(Self { conventions, slices: slices.collect::<Result<_, _>>()? }))
    }

    /// Whether it is laid out as this problem needs. The number of tokens may change where the rows are split.
    pub fn suits(&self, gpu: &Gpu, problem: &Problem, conventions: Conventions) -> bool {
        let has_same_rows = |parts: Vec<(Range<usize>, Part)>| {
            parts.iter().map(|(rows, _)| rows).eq(self.slices.iter().map(|slice| &slice.rows))
        };
        self.conventions == conventions
            && !conventions.repacks
            && split(gpu.limits, problem, conventions).is_ok_and(has_same_rows)
    }

    pub fn copies(&self) -> usize {
        self.slices[0].copies.len()
    }
}

impl Gpu {
    /// Compiles what a problem needs now, so that making its job later takes no time.
    pub fn precompile(&self, kernel: &dyn Kernel, problem: &Problem) -> Result<(), GpuError> {
        let parts = split(self.limits, problem, kernel.conventions())?;
        for (_, part) in &parts {
            kernel.passes(part)?.iter().try_for_each(|pass| pass.shader.pipeline(self).map(drop))?;
        }
        Ok(())
    }
}

/// The parts of a problem, each with its rows.
pub fn split(
    limits: Limits,
    problem: &Problem,
    conventions: Conventions,
) -> Result<Vec<(Range<usize>, Part)>, GpuError> {
    let limits = problem.lowered_limits.unwrap_or(limits);
    let matrices = if conventions.separate_matrices { 1 } else { problem.counts().matrices };
    let input_stride =
        if conventions.padded_input { problem.cols.next_multiple_of(8) } else { problem.view(Operand::Input).stride };
    let part = |rows: usize| {
        let problem = Problem { rows, ..*problem };
        let strides = Vec::from_iter(
            problem.row_types().map(|row_type| Strides::new(&problem, row_type, matrices, conventions.padding)),
        );
        let (strides, value_strides) = (strides[0], strides[strides.len() - 1]);
        let values_offset = (problem.layout.offset + strides.extent(rows, matrices) + SLACK_BYTES).next_multiple_of(16);
        Part {
            problem,
            limits,
            strides,
            value_strides,
            values_offset,
            input_stride,
            length: problem.rows,
            is_in_model: false,
        }
    };
    let bytes = |rows: usize| {
        let Part { problem, strides, value_strides, .. } = part(rows);
        let [keys, values] = [strides, value_strides].map(|strides| strides.extent(rows, matrices));
        let is_joined = conventions.joined_values && problem.counts().value_format.is_some();
        (if is_joined { keys + values } else { keys.max(values) }).max(4 * problem.view(Operand::Output).extent())
    };

    let least_rows = if problem.operation().row_axis().is_some() { 1 } else { problem.rows };
    let room = limits.binding_bytes.saturating_sub(problem.layout.offset + SLACK_BYTES + RESERVED_BYTES);
    let most_rows = room / bytes(least_rows).max(32) * least_rows;
    if most_rows == 0 {
        return Err(GpuError::TooLarge(bytes(least_rows)));
    }
    let slices = (0..problem.rows).step_by(most_rows).map(|start| start..problem.rows.min(start + most_rows));
    Ok(slices.map(|rows| (rows.clone(), part(rows.len()))).collect())
}

/// The bytes of each [`super::Resource::Weights`].
pub(super) fn contents(
    kernel: &dyn Kernel,
    part: &Part,
    rows: &Range<usize>,
    weights: &Weights,
) -> Result<Vec<Vec<u8>>, GpuError> {
    let conventions = kernel.conventions();
    let bytes = |buffer: &Buffer| {
        let mut bytes = buffer.bytes(weights);
        bytes.truncate(if conventions.repacks { buffer.used_bytes() } else { buffer.size() });
        bytes
    };
    let plain = bindings(part, rows, conventions)
        .iter()
        .map(|joined| Vec::from_iter(joined.iter().map(bytes)).concat())
        .collect();
    if !conventions.repacks {
        return Ok(plain);
    }
    let mut repacked = kernel.repack(part, plain)?;
    for bytes in &mut repacked {
        if bytes.len() + SLACK_BYTES > part.limits.binding_bytes {
            return Err(GpuError::TooLarge(bytes.len()));
        }
        bytes.resize((bytes.len() + SLACK_BYTES).next_multiple_of(16), POISON);
    }
    Ok(repacked)
}

/// For each [`super::Resource::Weights`] of a kernel that does not repack, what lies in it.
fn bindings(part: &Part, rows: &Range<usize>, conventions: Conventions) -> Vec<Vec<Buffer>> {
    let (problem, padding) = (&part.problem, conventions.padding);
    let per_buffer = if conventions.separate_matrices { 1 } else { problem.counts().matrices };
    let buffer = |(first, (format, cols)): (usize, _)| {
        let strides = if first < problem.counts().matrices { part.strides } else { part.value_strides };
        let (matrices, offset) = (first..first + per_buffer, problem.layout.offset);
        Buffer { format, cols, matrices, rows: rows.clone(), offset, strides, padding }
    };
    let buffers = problem.matrix_types().enumerate().step_by(per_buffer).map(buffer);
    if conventions.joined_values { vec![buffers.collect()] } else { buffers.map(|buffer| vec![buffer]).collect() }
}

/// One buffer on the GPU, with each of `buffers` in turn.
fn upload(gpu: &Gpu, buffers: &[Buffer], weights: &Weights) -> wgpu::Buffer {
    let (target, mut at) = (gpu.buffer(buffers.iter().map(Buffer::size).sum()), 0);
    for buffer in buffers {
        let Strides { row, matrix, .. } = buffer.strides;
        // Copies must be of whole words.
        let period = 4 * weights.distinct_rows;
        if buffer.offset == 0 && matrix == buffer.rows.len() * row && matrix % 4 == 0 && buffer.rows.len() > 2 * period
        {
            for (place, index) in buffer.matrices.clone().enumerate() {
                let (matrices, rows) = (index..index + 1, buffer.rows.start..buffer.rows.start + period);
                let strides = Strides { matrix: period * row, ..buffer.strides };
                let source = gpu.buffer_with(&Buffer { matrices, rows, strides, ..buffer.clone() }.bytes(weights));
                gpu.submit(|encoder| {
                    for start in (0..matrix).step_by(period * row) {
                        let (to, bytes) = (at + place * matrix + start, (period * row).min(matrix - start));
                        encoder.copy_buffer_to_buffer(&source, 0, &target, to as u64, bytes as u64);
                    }
                });
            }
            let slack = vec![POISON; buffer.size() - buffer.used_bytes()];
            gpu.queue.write_buffer(&target, (at + buffer.used_bytes()) as u64, &slack);
        } else {
            for (index, piece) in buffer.bytes(weights).chunks(UPLOAD_BYTES).enumerate() {
                gpu.queue.write_buffer(&target, (at + index * UPLOAD_BYTES) as u64, piece);
                gpu.queue.submit([]);
            }
        }
        at += buffer.size();
    }
    target
}

fn duplicate(gpu: &Gpu, originals: Vec<wgpu::Buffer>, count: usize) -> Result<Vec<Vec<wgpu::Buffer>>, GpuError> {
    let mut copies = vec![originals];
    let copied = gpu.submit(|encoder| {
        for _ in 1..count {
            let copy = |original: &wgpu::Buffer| {
                let buffer = gpu.buffer(original.size() as usize);
                encoder.copy_buffer_to_buffer(original, 0, &buffer, 0, None);
                buffer
            };
            copies.push(copies[0].iter().map(copy).collect());
        }
    });
    gpu.wait(copied)?;
    Ok(copies)
}
