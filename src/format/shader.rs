//! What the GPU jobs need to know about a format, beyond its codec.

use super::bits::f16_at;

/// A format's WGSL decoder, and the facts that test data for it is made from.
#[derive(Clone, Copy)]
pub struct Shader {
    /// A file of `shaders/formats/`.
    pub source: &'static str,
    pub scales: Scales,
    /// Whether runtimes keep attention keys in this format, so that `scores` applies.
    pub key_cache: bool,
}

/// Where a block keeps the fields that set its size. Every other bit of it is free to take any value.
#[derive(Clone, Copy)]
pub enum Scales {
    /// An f16 at each of these bytes.
    Half(&'static [usize]),
    /// Eight bits of biased exponent, from this bit of the block.
    Exponent(usize),
}

impl Scales {
    /// A block's scales; for an exponent, that power of two.
    pub fn read(self, block: &[u8]) -> Vec<f64> {
        match self {
            Self::Half(places) => places.iter().map(|&at| f16_at(block, at).into()).collect(),
            Self::Exponent(bit) => {
                let next = block.get(bit / 8 + 1).copied().unwrap_or(0);
                let exponent = u16::from_le_bytes([block[bit / 8], next]) >> (bit % 8) & 0xff;
                vec![2f64.powi(i32::from(exponent) - 127)]
            }
        }
    }

    pub fn any_subnormal(self, block: &[u8]) -> bool {
        let least_normal = match self {
            Self::Half(_) => half::f16::MIN_POSITIVE.to_f64(),
            Self::Exponent(_) => f32::MIN_POSITIVE.into(),
        };
        self.read(block).iter().any(|scale| *scale != 0.0 && scale.abs() < least_normal)
    }
}
