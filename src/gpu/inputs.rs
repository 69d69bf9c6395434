//! The bytes that a kernel is given beside its weights, in the form that it wants.

use half::f16;

use super::GpuError;
use super::kernel::{Conventions, InputType, Part, Pass, Resource};
use crate::format::Format;
use crate::ops::data::InputSet;
use crate::ops::output::{GUARD_WORDS, UNWRITTEN};
use crate::ops::views::{Operand, View};

/// Bindings start at multiples of 256 bytes.
pub const ALIGNMENT_WORDS: usize = 64;

/// WGSL need not have infinities.
const NO_SINK: f32 = -1e30;

/// Those of which each set of inputs has its own.
pub const OF_EACH_SET: [Resource; 4] = [Resource::Input, Resource::Indices, Resource::Mask, Resource::Sinks];

/// A buffer, or that many words of it from a word on.
pub type Window<'a> = (&'a wgpu::Buffer, Option<(usize, usize)>);

/// Each of [`OF_EACH_SET`], as large as its binding.
pub fn of_set(part: &Part, conventions: Conventions, has_mask: bool, set: &InputSet) -> [Vec<u8>; 4] {
    let indices = part.problem.view(Operand::Indices).spread(&set.indices, 0);
    let indices = if conventions.wide_indices {
        indices.iter().flat_map(|&index| u64::from(index).to_le_bytes()).collect()
    } else {
        bytemuck::cast_slice(&indices).to_vec()
    };
    let mask = if has_mask { set.whole_mask(part.problem.rows) } else { Vec::new() };
    let mask = part.problem.view(Operand::Mask).spread(&mask, f16::NAN);
    // With none, a shader that always reads them gets some that weigh nothing.
    let sinks = if set.sinks.is_empty() { &vec![NO_SINK; part.problem.counts().lines_each] } else { &set.sinks };
    let [mask, sinks] = [bytemuck::cast_slice(&mask), bytemuck::cast_slice(sinks)].map(Vec::from);
    [floats(part, conventions, set), indices, mask, sinks].map(padded)
}

/// For [`Part::length`].
pub fn length(conventions: Conventions, set: &InputSet) -> Result<usize, GpuError> {
    match set.indices.first() {
        Some(&first) if conventions.takes_length => {
            let follow = set.indices.iter().zip(first..).all(|(&index, next)| index == next);
            let reason = "its tokens do not follow each other, so one length cannot say what they see";
            follow.then_some(first as usize).ok_or(GpuError::Unsuited(reason))
        }
        _ => Ok(0),
    }
}

pub fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().max(1).next_multiple_of(16), 0);
    bytes
}

fn floats(part: &Part, conventions: Conventions, set: &InputSet) -> Vec<u8> {
    let view = View { stride: part.input_stride, ..part.problem.view(Operand::Input) };
    let mut floats = view.spread(&set.floats, if conventions.padded_input { 0.0 } else { f32::NAN });
    if let Some(rotate) = part.problem.format.rotate_input.filter(|_| conventions.rotated_input) {
        floats[view.offset..].chunks_mut(view.stride).for_each(|line| rotate(&mut line[..view.width]));
    }
    match conventions.input_type {
        InputType::F32 => bytemuck::cast_slice(&floats).to_vec(),
        InputType::F16 => floats.into_iter().flat_map(|input| f16::from_f32(input).to_le_bytes()).collect(),
        InputType::Q8_1 => floats.chunks(32).flat_map(q8_1_block).collect(),
    }
}

/// As ggml has it: an f16 step, the f16 sum of the rounded inputs, and 32 codes.
fn q8_1_block(inputs: &[f32]) -> Vec<u8> {
    let step = inputs.iter().fold(0f32, |largest, input| largest.max(input.abs())) / 127.0;
    let codes: Vec<_> = inputs.iter().map(|input| (input / step).round() as i8).collect();
    let sum = step * codes.iter().map(|&code| f32::from(code)).sum::<f32>();
    let header = [step, sum].into_iter().flat_map(|field| f16::from_f32(field).to_le_bytes());
    header.chain(codes.into_iter().map(i8::cast_unsigned)).collect()
}

pub fn codebook(format: &Format) -> Vec<u8> {
    padded(bytemuck::cast_slice(&format.shader.map_or(Vec::new(), |shader| (shader.codebook)())).to_vec())
}

/// For each [`Resource::Scratch`].
pub fn scratch_bytes<'a>(passes: impl Iterator<Item = &'a Pass>) -> Vec<usize> {
    let mut most = Vec::new();
    for pass in passes {
        most.resize(most.len().max(pass.scratch_bytes.len()), 16);
        most.iter_mut()
            .zip(&pass.scratch_bytes)
            .for_each(|(most, bytes)| *most = bytes.next_multiple_of(16).max(*most));
    }
    most
}

/// Of the binding for so many results, with the guard words after them.
pub fn output_words(results: usize) -> usize {
    (results + GUARD_WORDS).next_multiple_of(ALIGNMENT_WORDS)
}

pub fn with_guards(mut results: Vec<u32>) -> Vec<u32> {
    results.resize(output_words(results.len()), UNWRITTEN);
    results
}
