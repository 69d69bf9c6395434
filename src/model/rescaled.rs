//! A tensor's blocks with other f16 scales, as distilling gives them.

use std::ops::Range;
use std::sync::Arc;

use half::f16;

use super::tensor::{Rescaled, Source};
use super::{ModelError, Tensor};
use crate::error::Result;
use crate::format::registry;

/// How many blocks are read at a time for their scales.
const READ_BLOCKS: usize = 1 << 14;

impl Tensor {
    /// Those at its format's `scale_offsets`, a block after another.
    pub(crate) fn block_scales(&self) -> Result<Vec<f16>> {
        let (format, mut buffer, mut scales) = (self.format, Vec::new(), Vec::new());
        let (step, offsets) = ((READ_BLOCKS * format.block_weights()) as u64, format.scale_offsets());
        for first in (0..self.weights()).step_by(step as usize) {
            let blocks = self.read_blocks(&(first..self.weights().min(first + step)), &mut buffer)?;
            for block in blocks.chunks(format.block_bytes()) {
                scales.extend(offsets.iter().map(|&at| f16::from_le_bytes([block[at], block[at + 1]])));
            }
        }
        Ok(scales)
    }

    /// With others in place of [`Tensor::block_scales`].
    pub(crate) fn with_block_scales(&self, scales: &[f16]) -> Self {
        let source = Source::Constant(bytemuck::cast_slice(scales).into());
        let scales = Self { name: self.name.clone(), shape: vec![scales.len() as u64], format: &registry::F16, source };
        Self { source: Source::Rescaled(Arc::new(Rescaled { codes: self.clone(), scales })), ..self.clone() }
    }

    pub(crate) fn rescaled(&self) -> Option<&Rescaled> {
        if let Source::Rescaled(rescaled) = &self.source { Some(rescaled) } else { None }
    }
}

impl Rescaled {
    pub(super) fn read(&self, blocks: Range<u64>, out: &mut [u8]) -> Result<(), ModelError> {
        let (size, offsets) = (self.codes.format.block_bytes(), self.codes.format.scale_offsets());
        let mut scales = vec![0; out.len() / size * 2 * offsets.len()];
        self.codes.read(blocks.start * size as u64, out)?;
        self.scales.read(blocks.start * 2 * offsets.len() as u64, &mut scales)?;
        for (block, scales) in out.chunks_mut(size).zip(scales.chunks(2 * offsets.len())) {
            for (&at, scale) in offsets.iter().zip(scales.chunks(2)) {
                block[at..at + 2].copy_from_slice(scale);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::sample::gaussian;
    use crate::format::{Effort, Format};

    #[test]
    fn in_every_format_the_weights_are_linear_in_the_scales() {
        let weights = gaussian(&mut fastrand::Rng::with_seed(1), 512, 0.1);
        let formats = Vec::from_iter(Format::all().filter(|it| it.can_encode() && !it.scale_offsets().is_empty()));
        assert!(formats.len() > 20);
        for format in formats {
            let mut blocks = vec![0; format.bytes_for(512)];
            format.encode(&weights, None, Effort::Normal, &mut blocks).unwrap();
            let tensor = Tensor::constant("", &weights).with_blocks(format, blocks);
            let doubled = Vec::from_iter(tensor.block_scales().unwrap().into_iter().map(|scale| scale + scale));
            let mut left = Vec::from_iter(tensor.to_vec().unwrap().into_iter().map(|weight| 2.0 * weight));
            let scaled = tensor.with_block_scales(&doubled).to_vec().unwrap();
            left.iter_mut().zip(scaled).for_each(|(left, weight)| *left -= weight);
            assert!(left.iter().all(|left| left.abs() < 1e-5), "{format}");
        }
    }
}
