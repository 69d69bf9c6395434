//! What storing keys and values in a quantized cache does to them.

use crate::arch::{CacheShape, Sublayer};
use crate::error::Result;
use crate::format::{Effort, Format, registry};

/// llama.cpp rotates heads that are a multiple of this, and values in runs of just this.
const ROTATED_RUN: usize = 64;

/// With no type, they stay in f32.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct CacheTypes {
    pub keys: Option<&'static Format>,
    pub values: Option<&'static Format>,
}

/// How one token's keys, or its values, are stored.
#[derive(Clone, Copy)]
pub struct CacheCodec {
    pub format: &'static Format,
    /// The length of the Hadamard rotation that comes before encoding.
    pub rotation: Option<usize>,
}

impl CacheTypes {
    /// For keys and for values. As in llama.cpp, a quantized type with no rotation of its own gets one.
    /// Latent attention stores only keys, of which its values are a part.
    pub fn codecs(self, part: &dyn Sublayer) -> [Option<CacheCodec>; 2] {
        let Some(head_width) = part.heads().map(|heads| heads.width) else { return [None; 2] };
        let values = if let CacheShape::Keys { .. } = part.cache() { None } else { self.values };
        let codec = |format: &'static Format, run: usize| {
            let rotates =
                format.is_quantized() && format.rotate_input.is_none() && head_width.is_multiple_of(ROTATED_RUN);
            CacheCodec { format, rotation: rotates.then_some(run) }
        };
        let largest_power_of_two = 1 << head_width.trailing_zeros();
        [self.keys.map(|keys| codec(keys, largest_power_of_two)), values.map(|values| codec(values, ROTATED_RUN))]
    }
}

impl CacheCodec {
    /// A token's heads lie end to end, so narrow ones share a block. Zeros fill the last.
    pub fn padded_width(self, width: usize) -> usize {
        width.next_multiple_of(self.format.block_weights())
    }

    /// On a CPU, llama.cpp multiplies quantized keys by queries in q8_0, rotated alike. It has no such keys in a format
    /// with a rotation of its own.
    pub fn for_queries(self) -> Option<Self> {
        let is_upstreams = self.format.is_quantized() && self.format.rotate_input.is_none();
        is_upstreams.then_some(Self { format: &registry::Q8_0, ..self })
    }

    /// Replaces one token's heads with what the cache would give back. Runtimes encode a cache with no search.
    pub fn fake_quantize(self, heads: &mut [f32]) -> Result<()> {
        let mut stored = heads.to_vec();
        self.rotate(&mut stored);
        stored.resize(self.padded_width(heads.len()), 0.0);
        let mut blocks = vec![0; self.format.bytes_for(stored.len())];
        self.format.encode(&stored, None, Effort::Fast, &mut blocks)?;
        self.format.decode(&blocks, &mut stored)?;
        heads.copy_from_slice(&stored[..heads.len()]);
        self.rotate(heads);
        Ok(())
    }

    /// It is its own inverse.
    fn rotate(self, values: &mut [f32]) {
        let Some(length) = self.rotation else { return };
        for half in (0..length.ilog2()).map(|stage| 1 << stage) {
            for (low, high) in values.chunks_mut(2 * half).map(|pairs| pairs.split_at_mut(half)) {
                low.iter_mut().zip(high).for_each(|(low, high)| (*low, *high) = (*low + *high, *low - *high));
            }
        }
        let scale = (length as f32).sqrt().recip();
        values.iter_mut().for_each(|value| *value *= scale);
    }
}
