//! Where the lines of the operands other than weights lie in their buffers, as a view of a larger tensor would have them.

use super::problem::{Problem, Spacing};

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Input,
    Output,
    Indices,
    Mask,
}

/// In elements.
#[derive(Clone, Copy)]
pub struct View {
    pub offset: usize,
    pub stride: usize,
    pub width: usize,
    pub lines: usize,
}

impl Problem {
    pub fn view(&self, operand: Operand) -> View {
        let (operation, batch) = (self.operation(), self.counts().batch);
        // The gaps keep the alignment that loads of vectors, and blocks of rounded inputs, rely on.
        let ((lines, width), gap, before) = match operand {
            Operand::Input => ((operation.input_vectors(), self.cols), 64, 96),
            Operand::Output => (operation.output_shape(self), 8, 12),
            Operand::Indices => ((batch, operation.indices() / batch), 2, 3),
            Operand::Mask => ((batch, self.rows), 64, 96),
        };
        let (offset, stride) = match self.layout.views[operand as usize] {
            Spacing::Dense => (0, width),
            Spacing::Gaps => (0, width + gap),
            Spacing::GapsAndOffset => (before, width + gap),
        };
        View { offset, stride, width, lines }
    }
}

impl View {
    /// With the gap after the last line.
    pub fn extent(&self) -> usize {
        self.offset + self.lines * self.stride
    }

    /// `dense` has the lines end to end, or nothing.
    pub fn spread<T: Copy>(&self, dense: &[T], filler: T) -> Vec<T> {
        if dense.is_empty() {
            return Vec::new();
        }
        let mut spread = vec![filler; self.extent()];
        for (line, place) in dense.chunks(self.width).zip(spread[self.offset..].chunks_mut(self.stride)) {
            place[..self.width].copy_from_slice(line);
        }
        spread
    }

    pub fn lines_of<'a, T>(&self, spread: &'a [T]) -> impl Iterator<Item = &'a [T]> {
        spread[self.offset..self.extent()].chunks(self.stride).map(|line| &line[..self.width])
    }

    /// The places that belong to no line.
    pub fn gaps(&self) -> impl Iterator<Item = usize> {
        let after = |line| self.offset + line * self.stride + self.width..self.offset + (line + 1) * self.stride;
        (0..self.offset).chain((0..self.lines).flat_map(after))
    }
}
