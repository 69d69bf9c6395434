//! Sets of inputs on the GPU, in the form that a kernel wants.

use half::f16;

use super::Gpu;
use super::kernel::{Conventions, InputType, Part};
use crate::ops::data::InputSet;
use crate::ops::mask;

/// Bindings start at multiples of 256 bytes.
pub const ALIGNMENT_WORDS: usize = 64;

/// A buffer with a window of equal size for each set.
pub struct Windows {
    buffer: wgpu::Buffer,
    pub words: usize,
    stride: usize,
}

/// A buffer, or that many words of it from a word on.
pub type Window<'a> = (&'a wgpu::Buffer, Option<(usize, usize)>);

impl Windows {
    fn new(gpu: &Gpu, sets: impl Iterator<Item = Vec<u8>>) -> Self {
        let (mut all, mut bytes) = (Vec::new(), 0);
        for mut set in sets {
            bytes = set.len().max(1).next_multiple_of(16);
            set.resize(bytes.next_multiple_of(4 * ALIGNMENT_WORDS), 0);
            all.append(&mut set);
        }
        Self { buffer: gpu.buffer_with(&all), words: bytes / 4, stride: (bytes / 4).next_multiple_of(ALIGNMENT_WORDS) }
    }

    /// Without the padding between sets, so that reading past one shows.
    pub fn of_set(&self, set: usize) -> Window<'_> {
        (&self.buffer, Some((set * self.stride, self.words)))
    }

    pub fn of_inputs(gpu: &Gpu, part: &Part, conventions: Conventions, sets: &[InputSet]) -> Self {
        let (cols, stride) = (part.problem.cols, part.input_stride);
        let rotate = if conventions.rotated_input { part.problem.format.rotate_input } else { None };
        let lay_out = |set: &InputSet| {
            let mut floats = vec![0.0; set.floats.len() / cols * stride];
            for (vector, target) in set.floats.chunks(cols).zip(floats.chunks_mut(stride)) {
                target[..cols].copy_from_slice(vector);
                rotate.inspect(|rotate| rotate(target));
            }
            match conventions.input_type {
                InputType::F32 => bytemuck::cast_slice(&floats).to_vec(),
                InputType::F16 => floats.into_iter().flat_map(|input| f16::from_f32(input).to_le_bytes()).collect(),
                InputType::Q8_1 => floats.chunks(32).flat_map(q8_1_block).collect(),
            }
        };
        Self::new(gpu, sets.iter().map(lay_out))
    }

    pub fn of_indices(gpu: &Gpu, sets: &[InputSet]) -> Self {
        Self::new(gpu, sets.iter().map(|set| bytemuck::cast_slice(&set.indices).to_vec()))
    }

    pub fn of_masks(gpu: &Gpu, keys: usize, sets: &[InputSet]) -> Self {
        Self::new(gpu, sets.iter().map(|set| bytemuck::cast_slice(&mask(keys, &set.indices)).to_vec()))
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
