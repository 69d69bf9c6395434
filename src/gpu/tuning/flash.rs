//! How `attention` is divided on the matrix cores.

use super::hardware::{Cores, Hardware};
use crate::ops::shape::Attention;
use crate::ops::{OpShape, Problem};

/// A subgroup keeps its lines' queries and sums in registers.
const WIDEST_HEAD: usize = 256;
const SUBGROUP_LINES: usize = 16;
/// As many as a large GPU runs at once: of one subgroup, and of more.
const RESIDENT_WORKGROUPS: [usize; 2] = [528, 264];

/// A line is a query head of a token.
#[derive(Clone, Copy)]
pub struct Flash {
    pub cores: Cores,
    pub subgroups: usize,
    /// In a workgroup.
    pub lines: usize,
    /// Decoded at a time.
    pub keys: usize,

    pub chunks: usize,
}

/// In place of the rules' choices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlashSettings {
    pub subgroups: Option<usize>,
    pub keys: Option<usize>,

    /// The keys that a workgroup takes.
    pub chunk: Option<usize>,
}

impl Flash {
    /// None for a problem that needs the portable kernel. A module has one decoder, so keys and values must be alike.
    pub fn of(problem: &Problem, hardware: Hardware, settings: FlashSettings) -> Option<Self> {
        let (OpShape::Attention(shape), cores) = (problem.shape, hardware.cores_for(problem)?) else { return None };
        let are_alike = shape.value_format == problem.format && shape.value_size.is_none();
        let rotates_within_subgroups = problem.format.rotate_input.is_none() || cores.subgroup >= 32;
        if !are_alike
            || sums_in_halves(problem, hardware)
            || !rotates_within_subgroups
            || problem.cols > WIDEST_HEAD
            || !problem.cols.is_multiple_of(16)
        {
            return None;
        }
        let (seen, all_lines) = (most_seen(&shape, problem.rows), shape.tokens * shape.heads / shape.key_heads);
        // The tokens of different sequences share no keys.
        let sharing = if shape.period > 0 { shape.heads / shape.key_heads } else { all_lines };
        let subgroups = settings.subgroups.unwrap_or(4).min(sharing.div_ceil(SUBGROUP_LINES).next_power_of_two());
        let (lines, keys) = (sharing.min(subgroups * SUBGROUP_LINES), settings.keys.unwrap_or(32));
        let each_chunk = all_lines.div_ceil(lines) * shape.key_heads;
        let filling = (RESIDENT_WORKGROUPS[usize::from(subgroups > 1)] / each_chunk)
            .min(seen.div_ceil(keys * subgroups.pow(2)))
            .max(1);
        let chunks = settings.chunk.map_or(filling, |chunk| seen.div_ceil(chunk));
        Some(Self { cores, subgroups, lines, keys, chunks })
            .filter(|flash| flash.workgroup_bytes(problem.cols) <= hardware.workgroup_bytes)
    }

    pub fn threads(&self) -> usize {
        self.subgroups * self.cores.subgroup
    }

    /// With room for a format's table and its rotation.
    fn workgroup_bytes(&self, head: usize) -> usize {
        let for_softmax = self.subgroups * SUBGROUP_LINES * (6 * self.keys + 32);
        self.keys * (2 * head + 16) + for_softmax + 16 * self.threads() + 64
    }
}

/// By any one token, of a cache of so many keys.
pub fn most_seen(shape: &Attention, keys: usize) -> usize {
    let [window, period] = shape.band(keys);
    window.min(period)
}

/// Whether the portable kernel takes a problem, with its sums in f16. A few lines of a rotated cache are limited by decoding, which
/// the matrix cores would only add to; and its levels are small enough for such sums.
pub fn sums_in_halves(problem: &Problem, hardware: Hardware) -> bool {
    let OpShape::Attention(shape) = problem.shape else { return false };
    let is_rotated = problem.formats().all(|format| format.rotate_input.is_some());
    hardware.cores_for(problem).is_some() && is_rotated && shape.tokens * shape.heads <= 8 * shape.key_heads
}
