//! The kernels of `shaders/forward/`, which describe their arguments.

const PRODUCT_TILE: usize = 128;
const QUERIES_AT_ONCE: usize = 4;

/// The first two kinds are named by their entry points.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kernel {
    Elements(&'static str),
    Runs(&'static str),
    Product,
    Attend { width: usize, value_width: usize },
}

#[derive(Clone, Copy, Default)]
pub struct Arguments {
    pub rows: usize,
    pub columns: usize,
    pub scale: f32,
    pub mode: usize,
    pub a: [usize; 4],
    pub b: [usize; 4],
}

impl Kernel {
    pub(super) fn threads(self) -> usize {
        if matches!(self, Self::Attend { .. }) { 64 } else { 256 }
    }

    pub(super) fn groups(self, Arguments { rows, columns, a, .. }: Arguments) -> usize {
        match self {
            Self::Elements(_) => (rows * columns).div_ceil(self.threads()),
            Self::Runs(_) => columns,
            Self::Product => rows.div_ceil(PRODUCT_TILE) * columns.div_ceil(PRODUCT_TILE),
            Self::Attend { .. } => rows * columns * a[0].div_ceil(QUERIES_AT_ONCE),
        }
    }
}
