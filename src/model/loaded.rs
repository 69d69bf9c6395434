//! The weights of a model that is run. They are needed again and again, so they are mapped where they can be.

use std::ops::Range;

use super::Tensor;
use super::mapping::Mapping;
use super::reader::check_finite;
use super::tensor::Source;
use crate::error::Result;

pub struct LoadedTensor {
    tensor: Tensor,
    /// None for a tensor that is computed, on a server, or in a file that qtool is writing.
    mapping: Option<Mapping>,
}

impl LoadedTensor {
    pub fn new(tensor: &Tensor) -> Result<Self> {
        let mapping = match &tensor.source {
            Source::Stored { file, offset } => file.map(*offset, tensor.bytes() as usize)?,
            _ => None,
        };
        Ok(Self { tensor: tensor.clone(), mapping })
    }

    /// The blocks of these weights. `buffer` holds them if they have to be read.
    pub fn blocks<'a>(&'a self, weights: &Range<u64>, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let whole = match (&self.mapping, &self.tensor.source) {
            (Some(mapping), _) => mapping,
            (None, Source::Constant(blocks)) => &blocks[..],
            (None, _) => return Ok(self.tensor.read_blocks(weights, buffer)?),
        };
        let (start, bytes) = self.tensor.format().extent(weights);
        Ok(&whole[start as usize..][..bytes])
    }

    /// Fills `out` with the weights from `first` on, and refuses one that is not finite. Returns their blocks.
    pub fn decode<'a>(&'a self, first: u64, out: &mut [f32], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let blocks = self.blocks(&(first..first + out.len() as u64), buffer)?;
        self.tensor.format().decode(blocks, out)?;
        check_finite(&self.tensor, first, out)?;
        Ok(blocks)
    }
}
