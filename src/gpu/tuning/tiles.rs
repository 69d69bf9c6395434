//! The ways to cut `matmul` into tiles.

/// The results that a workgroup of `matmul` makes, the columns of one step, and the part of a thread or subgroup.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: usize,
    pub tokens: usize,
    pub depth: usize,
    pub own_rows: usize,
    pub own_tokens: usize,
}

const fn tile(rows: usize, tokens: usize, depth: usize, own_rows: usize, own_tokens: usize) -> Tile {
    Tile { rows, tokens, depth, own_rows, own_tokens }
}

/// For many tokens, for few, for the least adapter, and for one with 32 kB of workgroup memory; then others to try.
pub const F32_TILES: &[Tile] = &[
    tile(112, 128, 32, 7, 8),
    tile(32, 32, 32, 4, 4),
    tile(32, 32, 32, 4, 4),
    tile(128, 64, 32, 8, 8),
    tile(64, 64, 32, 8, 8),
    tile(128, 128, 32, 8, 8),
    tile(64, 32, 64, 4, 4),
    tile(128, 64, 32, 8, 4),
];
pub const CORE_TILES: &[Tile] = &[
    tile(128, 128, 32, 64, 64),
    tile(64, 32, 64, 16, 32),
    tile(32, 32, 64, 16, 16),
    tile(64, 64, 64, 32, 32),
    tile(128, 128, 64, 64, 32),
    tile(32, 32, 128, 16, 16),
    tile(128, 32, 32, 32, 32),
    tile(128, 64, 32, 64, 32),
];

impl Tile {
    pub fn threads(&self, on_cores: bool) -> usize {
        self.rows / self.own_rows * (self.tokens / self.own_tokens) * if on_cores { 32 } else { 1 }
    }

    /// With room for a format's table.
    pub fn workgroup_bytes(&self, on_cores: bool) -> usize {
        let (line, squares) = if on_cores { (2 * self.depth, 32 * self.threads(true)) } else { (4 * self.depth, 0) };
        (self.rows + self.tokens) * (line + 16) + squares + 64
    }
}
