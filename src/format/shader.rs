//! What the GPU jobs need to know about a format, beyond its codec.

use super::bits::f16_at;
use super::family::float::e4m3;
use super::fields::half_offsets;

/// A format's WGSL decoder, and the facts that test data for it is made from.
#[derive(Clone, Copy)]
pub struct Shader {
    /// A file of `shaders/formats/`.
    pub source: &'static str,
    pub scales: Scales,
    /// Whether runtimes keep attention's keys and values in this format.
    pub key_cache: bool,
    /// If decoding limits its speed, and not memory: the rows that a thread best works on at once.
    pub slow_rows: Option<usize>,
    /// The table that the decoder reads, if it has one that is too large to be a constant.
    pub codebook: fn() -> Vec<u32>,
}

/// Where a block keeps the fields that set its size. Every other bit of it is free to take any value.
#[derive(Clone, Copy)]
pub enum Scales {
    /// Each of the format's fields that is an f16, or the whole of a block that has no fields.
    Half,
    /// An f16 at each of these bytes.
    HalvesAt(&'static [usize]),
    /// An f32 at each of these bytes.
    FloatsAt(&'static [usize]),
    /// An f16 in the high nibbles of these bytes, its lowest bits first.
    HalfInNibbles([usize; 4]),
    /// An E4M3 at each of these bytes.
    E4m3(&'static [usize]),
    /// Eight bits of biased exponent, from this bit of the block.
    Exponent(usize),
    /// The block is one f64.
    Double,
}

impl Scales {
    /// For the two kinds that are whole f16s.
    pub fn half_offsets(self, fields: &str, block_bytes: usize) -> Vec<usize> {
        if let Self::HalvesAt(places) = self { places.into() } else { half_offsets(fields, block_bytes) }
    }

    /// A block's scales; for an exponent, that power of two.
    pub fn read(self, fields: &str, block: &[u8]) -> Vec<f64> {
        match self {
            Self::Half | Self::HalvesAt(_) => {
                self.half_offsets(fields, block.len()).into_iter().map(|at| f16_at(block, at).into()).collect()
            }
            Self::FloatsAt(places) => {
                places.iter().filter_map(|&at| Some(f32::from_le_bytes(*block[at..].first_chunk()?).into())).collect()
            }
            Self::HalfInNibbles(places) => {
                let bits = places.iter().rfold(0, |bits, &at| bits << 4 | u16::from(block[at] >> 4));
                vec![half::f16::from_bits(bits).to_f64()]
            }
            Self::E4m3(places) => places.iter().map(|&at| e4m3(block[at] & 0x7f).into()).collect(),
            Self::Double => block.first_chunk().map(|bytes| f64::from_le_bytes(*bytes)).into_iter().collect(),
            Self::Exponent(bit) => {
                let next = block.get(bit / 8 + 1).copied().unwrap_or(0);
                let exponent = u16::from_le_bytes([block[bit / 8], next]) >> (bit % 8) & 0xff;
                vec![2f64.powi(i32::from(exponent) - 127)]
            }
        }
    }

    pub fn any_subnormal(self, fields: &str, block: &[u8]) -> bool {
        let least_normal = match self {
            Self::Half | Self::HalvesAt(_) | Self::HalfInNibbles(_) => half::f16::MIN_POSITIVE.to_f64(),
            Self::E4m3(_) => e4m3(8).into(),
            Self::Exponent(_) | Self::FloatsAt(_) | Self::Double => f32::MIN_POSITIVE.into(),
        };
        self.read(fields, block).iter().any(|scale| *scale != 0.0 && scale.abs() < least_normal)
    }
}
