//! A matrix on a GPU.

use crate::forward::view::{Shaped, View};
use crate::gpu::workspace::{Buffer, Workspace};

pub struct GpuMatrix {
    pub buffer: Buffer,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

/// Where a view's elements lie in its matrix.
#[derive(Clone, Copy)]
pub struct Steps {
    pub start: usize,
    /// To the next row, and to the next column.
    pub down: usize,
    pub across: usize,
}

impl GpuMatrix {
    /// It holds whatever was there.
    pub fn new(workspace: &Workspace, rows: usize, columns: usize) -> Self {
        Self { buffer: workspace.buffer(size_of::<f32>() * rows * columns), rows, columns }
    }

    pub(super) fn count(&self) -> usize {
        self.rows * self.columns
    }
}

impl Shaped for GpuMatrix {
    fn rows(&self) -> usize {
        self.rows
    }

    fn columns(&self) -> usize {
        self.columns
    }
}

impl View<'_, GpuMatrix> {
    pub(super) fn steps(&self) -> Steps {
        let (start, stride) = (self.columns.start * self.of.rows + self.rows.start, self.of.rows);
        let steps = Steps { start, down: 1, across: stride };
        if self.is_transposed { steps.transposed() } else { steps }
    }
}

impl Steps {
    pub fn transposed(self) -> Self {
        Self { start: self.start, down: self.across, across: self.down }
    }
}
