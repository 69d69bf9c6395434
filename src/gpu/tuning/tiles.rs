//! The ways to cut `matmul`, and `experts` on a prompt, into tiles.

use super::hardware::{Cores, Hardware};
use crate::ops::Problem;

/// About the multiprocessors of a large GPU.
const FILLING_TILES: usize = 112;

/// The results that a workgroup makes, the columns of one step, and the part of a thread or subgroup.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: usize,
    pub tokens: usize,
    pub depth: usize,
    pub own_rows: usize,
    pub own_tokens: usize,
    /// The subgroups that share those results, each with some of a step's columns.
    pub slices: usize,
    /// The steps that are fetched at once.
    pub ahead: usize,
}

const fn tile(rows: usize, tokens: usize, depth: usize, own_rows: usize, own_tokens: usize) -> Tile {
    Tile { rows, tokens, depth, own_rows, own_tokens, slices: 1, ahead: 1 }
}

/// For many tokens, for few, for the least adapter, and for one with 32 kB of workgroup memory; then others to try.
const F32_TILES: &[Tile] = &[
    tile(112, 128, 32, 7, 8),
    tile(32, 32, 32, 4, 4),
    tile(32, 16, 32, 4, 4),
    tile(128, 64, 32, 8, 8),
    tile(64, 64, 32, 8, 8),
    tile(128, 128, 32, 8, 8),
    tile(64, 32, 64, 4, 4),
    tile(128, 64, 32, 8, 4),
];
/// For large matrices and many tokens, for few of both, for the least adapter, and for one with 32 kB; then for sizes between.
const CORE_TILES: &[Tile] = &[
    tile(128, 128, 32, 64, 64),
    tile(32, 32, 256, 32, 32).sliced(8).fetching(4),
    tile(32, 32, 64, 16, 16),
    tile(64, 64, 64, 32, 32),
    tile(128, 128, 64, 64, 32).fetching(2),
    tile(64, 64, 128, 64, 64).sliced(4),
    tile(64, 32, 64, 32, 32).sliced(2).fetching(4),
    tile(112, 256, 32, 112, 32),
];

impl Tile {
    const fn fetching(self, ahead: usize) -> Self {
        Self { ahead, ..self }
    }

    const fn sliced(self, slices: usize) -> Self {
        Self { slices, ..self }
    }

    /// `chosen` is a place in the list of tiles. Without one, the shape decides.
    pub fn of(problem: &Problem, hardware: Hardware, chosen: Option<usize>) -> Self {
        let (cores, counts) = (hardware.cores_for(problem), problem.counts());
        let tiles = if cores.is_some() { CORE_TILES } else { F32_TILES };
        let tokens = (counts.batch * counts.lines_each).div_ceil(counts.matrices);
        let fills = |(index, at_once): &(usize, usize)| {
            let Self { rows, tokens: width, .. } = tiles[*index];
            width < 2 * tokens
                && problem.rows.div_ceil(rows) * tokens.div_ceil(width) * counts.matrices >= at_once * FILLING_TILES
        };
        // The first that gives each multiprocessor as many workgroups as it can run at once.
        let by_shape = match cores {
            _ if hardware.software => 2,
            Some(_) => [(0, 2), (4, 1), (5, 1), (6, 1)].into_iter().find(fills).map_or(1, |(index, _)| index),
            None => usize::from(tokens <= 64),
        };
        let fits = |tile: &Self| tile.workgroup_bytes(cores) <= hardware.workgroup_bytes;
        [tiles[chosen.unwrap_or(by_shape)], tiles[3]].into_iter().find(fits).unwrap_or(tiles[2])
    }

    pub fn threads(&self, cores: Option<Cores>) -> usize {
        self.rows / self.own_rows
            * (self.tokens / self.own_tokens)
            * self.slices
            * cores.map_or(1, |cores| cores.subgroup)
    }

    /// With room for a format's table.
    fn workgroup_bytes(&self, cores: Option<Cores>) -> usize {
        let (line, squares) = match cores {
            Some(Cores { side, subgroup }) => (2 * self.depth, 4 * side * side * self.threads(cores) / subgroup),
            None => (4 * self.depth, 0),
        };
        (self.rows + self.tokens) * (line + 16) + squares + 64
    }
}
