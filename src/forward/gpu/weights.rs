//! The weights that are on the card.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;

use crate::error::Result;
use crate::format::registry;
use crate::forward::pass::BATCH_TOKENS;
use crate::forward::view::strips;
use crate::gpu::workspace::{Weights, Workspace};
use crate::lock::locked;
use crate::model::Tensor;
use crate::model::reader::Reader;
use crate::ops::layout::SLACK_BYTES;

/// In one buffer. Even as f32, that is within the binding that every adapter has.
const PART_WEIGHTS: usize = 30 << 20;
/// What a thread reads at a time: whole blocks, and whole words.
const PIECE_WEIGHTS: usize = 1 << 18;
const LINE_BYTES: usize = 1 << 18;

/// Some rows of a tensor, in parts.
pub type Parts = Arc<[Weights]>;

/// A name and rows. An original and its quantized copy have the same.
type Key = (Vec<u8>, Range<usize>);

#[derive(Default)]
pub struct Resident(Mutex<HashMap<Key, Vec<(Tensor, Parts)>>>);

impl Resident {
    /// In the tensor's own format, if kernels can read that.
    pub fn rows(&self, workspace: &Workspace, tensor: &Tensor, rows: Range<usize>) -> Result<Parts> {
        self.get(tensor, rows.clone(), || {
            // A part as large as the card allows keeps more of it busy.
            let most = if workspace.binding_bytes() >= 1 << 30 { 4 * PART_WEIGHTS } else { PART_WEIGHTS };
            let most = most.min(workspace.info().flops_at_once() as usize / (2 * BATCH_TOKENS));
            let parts = strips(rows.len(), (most / tensor.row_length() as usize).max(1));
            parts.map(|part| upload(workspace, tensor, rows.start + part.start..rows.start + part.end)).collect()
        })
    }

    /// A small tensor, in f32 and in one part.
    pub fn vector(&self, workspace: &Workspace, tensor: &Tensor) -> Result<Parts> {
        self.get(tensor, 0..0, || {
            let values = tensor.to_vec()?;
            let buffer = workspace.buffer(size_of_val(&values[..]));
            workspace.upload(&Vec::from_iter(bytemuck::cast_slice(&values).chunks(LINE_BYTES)), &buffer, 0);
            Ok([Weights { buffer, format: &registry::F32, rows: 1, cols: values.len() }].into())
        })
    }

    pub fn clear(&self) {
        locked(&self.0).clear();
    }

    fn get(&self, tensor: &Tensor, rows: Range<usize>, upload: impl FnOnce() -> Result<Parts>) -> Result<Parts> {
        let mut all = locked(&self.0);
        let namesakes = all.entry((tensor.name.clone(), rows)).or_default();
        if let Some((_, parts)) = namesakes.iter().find(|(other, _)| other == tensor) {
            return Ok(Arc::clone(parts));
        }
        upload().inspect(|parts| namesakes.push((tensor.clone(), Arc::clone(parts))))
    }
}

fn upload(workspace: &Workspace, tensor: &Tensor, rows: Range<usize>) -> Result<Weights> {
    let (cols, has_kernel) = (tensor.row_length() as usize, tensor.format().shader.is_some());
    let format = if has_kernel { tensor.format() } else { &registry::F32 };
    let buffer = workspace.buffer(format.bytes_for(rows.len() * cols) + SLACK_BYTES);
    let mut readers = Vec::from_iter((0..2 * rayon::current_num_threads()).map(|_| Reader::default()));
    for pieces in Vec::from_iter(strips(rows.len() * cols, PIECE_WEIGHTS)).chunks(readers.len()) {
        let lines = readers.par_iter_mut().zip(pieces).map(|(reader, piece)| {
            let range = (rows.start * cols + piece.start) as u64..(rows.start * cols + piece.end) as u64;
            if !has_kernel {
                return reader.decode_finite(tensor, &range).map(bytemuck::cast_slice);
            }
            // This refuses the weights that the CPU would.
            reader.decode_finite(tensor, &range)?;
            Ok(reader.blocks())
        });
        workspace.upload(&lines.collect::<Result<Vec<_>>>()?, &buffer, format.bytes_for(pieces[0].start));
    }
    Ok(Weights { buffer, format, rows: rows.len(), cols })
}
