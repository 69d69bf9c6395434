//! The values that an encoded block could hold with other codes under the same scales.
//!
//! Error feedback chooses codes for itself. A format has only to say what its codes stand for and
//! how they are packed: the scales are read back by decoding a block at its two extreme codes.

use super::codec::{Levels, PackFn};
use super::descriptor::Codes;
use super::simd::{ROUNDER, with_simd};
use super::{CodecError, Format, simd};

/// In every format, so many neighbouring weights share their scale and offset.
pub const GROUP: usize = 16;

pub struct ScalarGrid {
    format: &'static Format,
    pack: PackFn,
    /// Each level with its code, rising, the lowest moved to 0.
    pub levels: Vec<(f32, u8)>,
    pub is_even: bool,
    /// The bits of a block that hold codes.
    code_bits: Vec<u8>,
}

/// A weight is `scale * level + offset`, in the format's rotated domain if it has one.
#[derive(Clone, Copy, Default)]
pub struct ScaleAndOffset {
    pub scale: f32,
    inverse: f32,
    pub offset: f32,
}

impl ScalarGrid {
    /// None for a format with no encoder, or with no code for each weight.
    pub fn of(format: &'static Format) -> Option<Self> {
        let Codes::Scalars(kind, pack) = format.codes? else { return None };
        let mut levels: Vec<(f32, u8)> = match kind {
            Levels::Even(count) => (0..count).map(|code| (code as f32, code as u8)).collect(),
            Levels::Table(table) => table.iter().copied().zip(0..).collect(),
        };
        let is_even = matches!(kind, Levels::Even(_));
        let mut grid = Self { format, pack, levels: Vec::new(), is_even, code_bits: vec![0; format.block_bytes] };
        for &(_, code) in &levels {
            let block = grid.packed(&vec![code; format.block_weights]);
            grid.code_bits.iter_mut().zip(block).for_each(|(bits, byte)| *bits |= byte);
        }
        levels.sort_by(|a, b| a.0.total_cmp(&b.0));
        levels.dedup_by_key(|(level, _)| *level);
        grid.levels = levels.iter().map(|&(level, code)| (level - levels[0].0, code)).collect();
        Some(grid)
    }

    /// One for each [`GROUP`] of weights.
    pub fn lines(&self, blocks: &[u8]) -> Result<Vec<ScaleAndOffset>, CodecError> {
        let (span, highest) = self.levels[self.levels.len() - 1];
        let (low, high) = (self.decode_at(blocks, self.levels[0].1)?, self.decode_at(blocks, highest)?);
        let line = |(&offset, &top): (&f32, &f32)| {
            let scale = (top - offset) / span;
            ScaleAndOffset { scale, inverse: if scale.is_normal() { scale.recip() } else { 0.0 }, offset }
        };
        Ok(low.iter().zip(&high).step_by(GROUP).map(line).collect())
    }

    /// Replaces each target with the nearest value on its line, and gives that value's code.
    pub fn round(&self, lines: &[ScaleAndOffset], targets: &mut [f32], codes: &mut [u8]) {
        const RUN: usize = 64;
        let (span, _) = self.levels[self.levels.len() - 1];
        with_simd!(simd::level(), _ => if self.is_even {
            for ((line, target), code) in lines.iter().zip(targets).zip(codes) {
                let steps = (*target - line.offset) * line.inverse;
                let shifted = ROUNDER + if steps > span { span } else if steps > 0.0 { steps } else { 0.0 };
                (*target, *code) = (line.scale * (shifted - ROUNDER) + line.offset, shifted.to_bits() as u8);
            }
        } else {
            for ((lines, targets), codes) in lines.chunks(RUN).zip(targets.chunks_mut(RUN)).zip(codes.chunks_mut(RUN)) {
                let (mut steps, mut levels, mut chosen) = ([0.0; RUN], [0.0; RUN], [u32::from(self.levels[0].1); RUN]);
                for ((steps, line), target) in steps.iter_mut().zip(lines).zip(&*targets) {
                    *steps = 2.0 * (target - line.offset) * line.inverse;
                }
                for &[(below, _), (above, code)] in self.levels.array_windows() {
                    for i in 0..RUN {
                        let is_nearer = steps[i] > below + above;
                        levels[i] = if is_nearer { above } else { levels[i] };
                        chosen[i] = if is_nearer { code.into() } else { chosen[i] };
                    }
                }
                for (i, ((line, target), code)) in lines.iter().zip(targets).zip(codes).enumerate() {
                    (*target, *code) = (line.scale * levels[i] + line.offset, chosen[i] as u8);
                }
            }
        });
    }

    /// Replaces the codes of `blocks` with `codes`, one for each weight.
    pub fn set_codes(&self, blocks: &mut [u8], codes: &[u8]) {
        self.merge(blocks, &self.packed(codes));
    }

    fn packed(&self, codes: &[u8]) -> Vec<u8> {
        let mut blocks = vec![0; self.format.bytes_for(codes.len())];
        (self.pack)(simd::level(), codes, &mut blocks);
        blocks
    }

    /// `packed` is repeated as often as needed.
    fn merge(&self, blocks: &mut [u8], packed: &[u8]) {
        let size = self.format.block_bytes;
        for (block, codes) in blocks.chunks_mut(size).zip(packed.chunks(size).cycle()) {
            for ((byte, code), bits) in block.iter_mut().zip(codes).zip(&self.code_bits) {
                *byte = *byte & !bits | code;
            }
        }
    }

    fn decode_at(&self, blocks: &[u8], code: u8) -> Result<Vec<f32>, CodecError> {
        let mut blocks = blocks.to_vec();
        self.merge(&mut blocks, &self.packed(&vec![code; self.format.block_weights]));
        let mut weights = vec![0.0; blocks.len() / self.format.block_bytes * self.format.block_weights];
        self.format.decode(&blocks, &mut weights)?;
        if let Some(rotate) = self.format.rotate_input {
            rotate(&mut weights);
        }
        Ok(weights)
    }
}

impl Format {
    /// For q4_0, q5_0 and q8_0, whose weights are a block's scale times whole numbers around zero.
    pub(crate) fn pack_levels(&self, scales: &[f32], levels: &[i32], blocks: &mut [u8]) {
        let Some(Codes::Scalars(Levels::Even(count), pack)) = self.codes else {
            unreachable!("{self} has no even levels")
        };
        // q8_0's -128 comes round to the code that no search uses.
        let codes = Vec::from_iter(levels.iter().map(|level| (level + count as i32 / 2) as u8));
        pack(simd::level(), &codes, blocks);
        for (block, &scale) in blocks.chunks_mut(self.block_bytes).zip(scales) {
            block[..2].copy_from_slice(&half::f16::from_f32(scale).to_le_bytes());
        }
    }
}
