//! A problem's weights on the GPU, split by rows wherever one binding cannot hold them.

use std::ops::Range;

use super::kernel::{Conventions, Kernel, Part};
use super::{Gpu, GpuError, Limits, Op, Problem, Weights};

/// Words after each output that are bound with it, and must stay as they are.
pub const GUARD_WORDS: usize = 256;
/// Kernels cut fields out of whole words, so they read a little past the last block.
const SLACK_BYTES: usize = 64;
/// What lies between and after rows: as a scale of any kind it is NaN, so that using it shows.
const POISON: u8 = 0xff;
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
        conventions: Conventions,
        weights: &Weights,
        copies: usize,
    ) -> Result<Self, GpuError> {
        let slices = split(gpu.limits, problem, conventions)?.into_iter().map(|(rows, part)| {
            let buffers = lay_out(&part, &rows, conventions, weights).iter().map(|bytes| upload(gpu, bytes)).collect();
            Ok(Slice { rows, part, copies: duplicate(gpu, buffers, copies)? })
        });
        gpu.guarded(|| Ok(Self { conventions, slices: slices.collect::<Result<_, _>>()? }))
    }

    pub fn copies(&self) -> usize {
        self.slices[0].copies.len()
    }
}

impl Gpu {
    /// Compiles what a problem needs now, so that making its job later takes no time.
    pub fn precompile(&self, kernel: &dyn Kernel, problem: &Problem) -> Result<(), GpuError> {
        let parts = split(self.limits, problem, kernel.conventions())?;
        parts.iter().try_for_each(|(_, part)| kernel.passes(self, part).map(drop))
    }
}

/// The parts of a problem, each with its rows.
pub(super) fn split(
    limits: Limits,
    problem: &Problem,
    conventions: Conventions,
) -> Result<Vec<(Range<usize>, Part)>, GpuError> {
    let limits = problem.lowered_limits.unwrap_or(limits);
    let block_bytes = problem.format.block_bytes() + conventions.padding.map_or(0, |(_, bytes)| bytes);
    let row_bytes = problem.cols / problem.format.block_weights() * block_bytes;
    let matrices = if conventions.separate_matrices { 1 } else { problem.matrices() };
    // The gap is one more head, so that a stride is still a whole number of blocks.
    let row_stride = if problem.layout.interleaved { (matrices + 1) * row_bytes } else { row_bytes };

    // The split must not depend on the number of tokens, since one upload serves them all.
    let outputs_per_row = if matches!(problem.op, Op::Matvec | Op::Swiglu) { 8 } else { problem.outputs_per_row() };
    let bytes_per_row = (row_stride.max(matrices * row_bytes)).max(4 * outputs_per_row);
    let room = limits.binding_bytes.saturating_sub(problem.layout.offset + SLACK_BYTES + 4 * GUARD_WORDS + 256);
    let most_rows = room / bytes_per_row;
    if most_rows == 0 {
        return Err(GpuError::RowTooLarge(bytes_per_row));
    }

    let input_stride = if conventions.padded_input { problem.cols.next_multiple_of(8) } else { problem.cols };
    let slice = |start: usize| {
        let rows = start..problem.rows.min(start + most_rows);
        let matrix_stride = if problem.layout.interleaved { row_bytes } else { rows.len() * row_bytes };
        let problem = Problem { rows: rows.len(), ..*problem };
        (rows, Part { problem, limits, block_bytes, row_stride, matrix_stride, input_stride })
    };
    Ok((0..problem.rows).step_by(most_rows).map(slice).collect())
}

fn lay_out(part: &Part, rows: &Range<usize>, conventions: Conventions, weights: &Weights) -> Vec<Vec<u8>> {
    let problem = &part.problem;
    let per_buffer = if conventions.separate_matrices { 1 } else { problem.matrices() };
    let extent = (rows.len() * part.row_stride).max(per_buffer * part.matrix_stride);
    let bytes = (problem.layout.offset + extent + SLACK_BYTES).next_multiple_of(16);
    let mut buffers: Vec<_> = (0..problem.matrices() / per_buffer).map(|_| vec![POISON; bytes]).collect();
    for matrix in 0..problem.matrices() {
        for (index, row) in rows.clone().enumerate() {
            let at = problem.layout.offset + matrix % per_buffer * part.matrix_stride + index * part.row_stride;
            let (source, target) = (weights.row(matrix, row), &mut buffers[matrix / per_buffer][at..]);
            let Some((after, zeros)) = conventions.padding else {
                target[..source.len()].copy_from_slice(source);
                continue;
            };
            for (block, padded) in source.chunks(problem.format.block_bytes()).zip(target.chunks_mut(part.block_bytes))
            {
                padded[..after].copy_from_slice(&block[..after]);
                padded[after..after + zeros].fill(0);
                padded[after + zeros..].copy_from_slice(&block[after..]);
            }
        }
    }
    buffers
}

fn upload(gpu: &Gpu, bytes: &[u8]) -> wgpu::Buffer {
    let buffer = gpu.buffer(bytes.len());
    for (index, piece) in bytes.chunks(UPLOAD_BYTES).enumerate() {
        gpu.queue.write_buffer(&buffer, (index * UPLOAD_BYTES) as u64, piece);
        gpu.queue.submit([]);
    }
    buffer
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
