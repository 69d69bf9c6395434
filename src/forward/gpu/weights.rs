//! The weights that are on a GPU.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use crate::error::Result;
use crate::format::{Format, registry};
use crate::forward::backend::BATCH_TOKENS;
use crate::forward::loaded::LoadedWeights;
use crate::forward::view::strips;
use crate::gpu::workspace::kernels::SetScales;
use crate::gpu::workspace::{Buffer, Weights, Workspace};
use crate::model::{LoadedTensor, Rescaled, Tensor};
use crate::ops::layout::SLACK_BYTES;

/// In one buffer. Even as f32, that is within the binding that every adapter has.
const PART_WEIGHTS: usize = 30 << 20;
/// What a thread takes at a time: whole blocks, and whole words.
const PIECE_WEIGHTS: usize = 1 << 18;
const LINE_BYTES: usize = 1 << 18;

#[derive(Default)]
pub struct GpuWeights {
    matrices: Arc<LoadedWeights<Vec<Weights>>>,
    vectors: LoadedWeights<Buffer>,
}

impl GpuWeights {
    /// In parts, and in the tensor's own format if kernels can read that.
    pub fn rows(&self, workspace: &Workspace, tensor: &Tensor, rows: Range<usize>) -> Result<Arc<Vec<Weights>>> {
        if let Some(rescaled) = tensor.rescaled() {
            return self.with_scales(workspace, rescaled, rows).map(Arc::new);
        }
        let length = tensor.row_length();
        self.matrices.get(tensor, rows.start as u64 * length..rows.end as u64 * length, || {
            // A part as large as the card allows keeps more of it busy.
            let most = if workspace.binding_bytes() >= 1 << 30 { 4 * PART_WEIGHTS } else { PART_WEIGHTS };
            let most = most.min(workspace.info().flops_at_once() as usize / (2 * BATCH_TOKENS));
            let parts = strips(rows.len(), (most / length as usize).max(1));
            parts.map(|part| upload(workspace, tensor, rows.start + part.start..rows.start + part.end)).collect()
        })
    }

    /// Scales change at every step of training, so only they are sent. The copy that has them is made again for each use.
    fn with_scales(&self, workspace: &Workspace, rescaled: &Rescaled, rows: Range<usize>) -> Result<Vec<Weights>> {
        let (Rescaled { codes, scales, .. }, format) = (rescaled, rescaled.codes.format());
        let scales = self.vectors.get(scales, 0..scales.weights(), || {
            Ok(upload_bytes(workspace, scales.read_blocks(&(0..scales.weights()), &mut Vec::new())?))
        })?;
        let (offsets, mut roles) = (format.scale_offsets(), vec![SetScales::KEPT; format.block_bytes() / 2]);
        for (index, offset) in offsets.iter().enumerate() {
            roles[offset / 2] = index as u32;
        }
        let (mut first_row, mut parts) = (rows.start, Vec::new());
        for part in self.rows(workspace, codes, rows)?.iter() {
            let bytes = format.bytes_for(part.rows * part.cols);
            let buffer = workspace.buffer(bytes + SLACK_BYTES);
            workspace.run(SetScales {
                halves: bytes / 2,
                block_halves: roles.len(),
                block_scales: offsets.len(),
                first_scale: first_row * part.cols / format.block_weights() * offsets.len(),
                roles: &roles,
                scales: &scales,
                blocks: &part.buffer,
                outputs: &buffer,
            });
            parts.push(Weights { buffer, ..*part });
            first_row += part.rows;
        }
        Ok(parts)
    }

    /// The small tensors that the new one loads go when it does.
    pub fn sharing_matrices(&self) -> Self {
        Self { matrices: Arc::clone(&self.matrices), ..Self::default() }
    }

    /// A small tensor, in f32.
    pub fn vector(&self, workspace: &Workspace, tensor: &Tensor) -> Result<Arc<Buffer>> {
        self.vectors.get(tensor, 0..tensor.weights(), || Ok(upload_floats(workspace, &tensor.to_vec()?)))
    }

    pub fn clear(&self) {
        self.matrices.clear();
        self.vectors.clear();
    }
}

fn upload(workspace: &Workspace, tensor: &Tensor, rows: Range<usize>) -> Result<Weights> {
    let (format, cols) = (format_on_gpu(tensor), tensor.row_length() as usize);
    let buffer = workspace.buffer(format.bytes_for(rows.len() * cols) + SLACK_BYTES);
    upload_rows(workspace, tensor, rows.clone(), &buffer, 0)?;
    Ok(Weights { buffer, format, rows: rows.len(), cols })
}

/// Its own, if kernels can read that.
pub fn format_on_gpu(tensor: &Tensor) -> &'static Format {
    if tensor.format().shader.is_some() { tensor.format() } else { &registry::F32 }
}

/// To a buffer, from its byte `start`.
pub fn upload_rows(
    workspace: &Workspace,
    tensor: &Tensor,
    rows: Range<usize>,
    to: &Buffer,
    start: usize,
) -> Result<()> {
    let (format, cols, loaded) = (format_on_gpu(tensor), tensor.row_length() as usize, LoadedTensor::new(tensor)?);
    let mut scratch = vec![(Vec::new(), Vec::new()); 2 * rayon::current_num_threads()];
    for pieces in Vec::from_iter(strips(rows.len() * cols, PIECE_WEIGHTS)).chunks(scratch.len()) {
        let lines = scratch.par_iter_mut().zip(pieces).map(|((floats, read), piece)| {
            // They are decoded even where the blocks are sent, so that a GPU refuses the weights that the CPU would.
            floats.resize(piece.len(), 0.0);
            let blocks = loaded.decode((rows.start * cols + piece.start) as u64, floats, read)?;
            Ok(if format == tensor.format() { blocks } else { bytemuck::cast_slice(floats) })
        });
        workspace.upload(&lines.collect::<Result<Vec<_>>>()?, to, start + format.bytes_for(pieces[0].start));
    }
    Ok(())
}

/// A few values, or a table that is computed.
pub fn upload_floats(workspace: &Workspace, values: &[f32]) -> Buffer {
    upload_bytes(workspace, bytemuck::cast_slice(values))
}

fn upload_bytes(workspace: &Workspace, bytes: &[u8]) -> Buffer {
    let buffer = workspace.buffer(bytes.len());
    workspace.upload(&Vec::from_iter(bytes.chunks(LINE_BYTES)), &buffer, 0);
    buffer
}
