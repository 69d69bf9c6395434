//! The blocks of a case's matrices, from a seed.

use fastrand::Rng;
use half::f16;

use crate::error::{Result, ensure};
use crate::format::sample::gaussian;
use crate::format::shader::Scales;
use crate::format::{Effort, Format, registry};

/// All but the first are arbitrary bytes with chosen scales or, if it is not known where those lie, encoded weights of such a size.
#[derive(Clone, Copy, PartialEq)]
pub enum Blocks {
    /// Heavy-tailed weights, encoded.
    Realistic,
    Arbitrary,
    /// In every second row.
    ZeroScales,
    /// In every second row.
    SubnormalScales,
    NegativeScales,
    LargeScales,
    /// Every entry of the format's tables, in bytes that no seed changes.
    EveryCode,
}

impl Blocks {
    /// Whether they are sure to be what their name says, or as near as makes no difference.
    pub fn suit(self, format: &Format) -> bool {
        !matches!(self, Self::NegativeScales | Self::EveryCode) || format.scales().is_some()
    }

    /// Of the weights that are encoded for a row.
    fn deviation(self) -> f32 {
        match self {
            Self::ZeroScales => 0.0,
            Self::SubnormalScales => 3e-6,
            Self::LargeScales => 1000.0,
            _ => 0.03,
        }
    }

    fn in_row(self, row: usize) -> Self {
        if matches!(self, Self::ZeroScales | Self::SubnormalScales) && row % 2 == 1 { Self::Arbitrary } else { self }
    }
}

/// So many matrices of so many rows and columns, end to end.
pub fn matrices(
    rng: &mut Rng,
    format: &'static Format,
    kind: Blocks,
    sizes @ [count, rows, cols]: [usize; 3],
    is_summed: bool,
) -> Result<Vec<u8>> {
    let is_encoded = kind == Blocks::Realistic && (format.can_encode() || *format == registry::Q4_POLAR_QJL);
    let Some(scales) = format.scales().filter(|_| !is_encoded) else { return encoded(rng, format, kind, sizes) };
    let mut bytes = vec![0; count * rows * format.bytes_for(cols)];
    for (index, row) in (0..rows).cycle().zip(bytes.chunks_mut(format.bytes_for(cols))) {
        rng.fill(row);
        // A rotation spreads the error of one level over a whole block, unless the block is full of that level.
        if let (Blocks::EveryCode, Some(_), Ok(byte)) = (kind, format.rotate_input, u8::try_from(index)) {
            row.fill(byte);
        }
        for block in row.chunks_mut(format.block_bytes()) {
            set_scales(rng, (format, scales), is_summed, kind.in_row(index), block);
        }
    }
    Ok(bytes)
}

fn encoded(rng: &mut Rng, format: &'static Format, kind: Blocks, [count, rows, cols]: [usize; 3]) -> Result<Vec<u8>> {
    let has_qjl = *format == registry::Q4_POLAR_QJL;
    let encoder = if has_qjl { &registry::Q4_POLAR } else { format };
    ensure!(encoder.can_encode(), Unsupported, "{format} has no encoder, and no scales that could be found");
    let mut weights = Vec::new();
    for index in (0..rows).cycle().take(count * rows) {
        let mut row = gaussian(rng, cols, kind.in_row(index).deviation());
        for _ in 0..cols / 100 {
            row[rng.usize(..cols)] *= 4.0;
        }
        weights.append(&mut row);
    }
    let mut bytes = vec![0; format.bytes_for(weights.len())];
    encoder.encode(&weights, None, Effort::Normal, &mut bytes)?;
    if has_qjl {
        bytes.chunks_mut(format.block_bytes()).for_each(|block| block[66] = rng.u8(..2));
    }
    Ok(bytes)
}

fn set_scales(rng: &mut Rng, (format, scales): (&Format, Scales), is_summed: bool, blocks: Blocks, block: &mut [u8]) {
    match scales {
        Scales::Half | Scales::HalvesAt(_) => {
            for at in scales.half_offsets(format.fields, block.len()) {
                block[at..at + 2].copy_from_slice(&half_scale(rng, blocks).to_le_bytes());
            }
        }
        Scales::FloatsAt(places) => {
            for &at in places {
                let scale = f32::from(f16::from_bits(half_scale(rng, blocks))) * (1.0 + rng.f32());
                block[at..at + 4].copy_from_slice(&scale.to_le_bytes());
            }
        }
        Scales::HalfInNibbles(places) => {
            let bits = half_scale(rng, blocks);
            (0..).zip(places).for_each(|(i, at)| block[at] = block[at] & 15 | ((bits >> (4 * i)) as u8) << 4);
        }
        Scales::E4m3(places) => {
            for &at in places {
                let magnitude = match blocks {
                    Blocks::ZeroScales => 0,
                    Blocks::SubnormalScales => rng.u8(1..8),
                    Blocks::LargeScales => rng.u8(0x70..0x7f),
                    _ => rng.u8(0x10..0x30),
                };
                // A block's scale has no sign. Decoders on CPUs ignore that bit, and one case asks the same of a kernel.
                let keeps_sign = !format.is_quantized() || blocks == Blocks::NegativeScales;
                block[at] = if keeps_sign { block[at] & 0x80 | magnitude } else { magnitude };
            }
        }
        Scales::Double => {
            let scale = f64::from(f16::from_bits(half_scale(rng, blocks)));
            block.copy_from_slice(&(scale * (1.0 + rng.f64()) / 2.0).to_le_bytes());
        }
        Scales::Exponent(bit) => {
            // Sums and products of the extreme exponents overflow or vanish, so only ops that sum nothing get those.
            // Of the formats with an exponent, only the plain floats are not finite at 255 by themselves.
            let top = if format.is_quantized() { 255 } else { 254 };
            let exponent: u16 = match (blocks, is_summed) {
                (Blocks::ZeroScales | Blocks::SubnormalScales, false) => rng.u16(..4),
                (Blocks::LargeScales, false) => rng.u16(250..=top),
                (Blocks::ZeroScales | Blocks::SubnormalScales, _) => rng.u16(98..102),
                (Blocks::LargeScales, _) => rng.u16(144..148),
                _ => rng.u16(118..122),
            };
            let (mask, bits) = ((0xffu16 << (bit % 8)).to_le_bytes(), (exponent << (bit % 8)).to_le_bytes());
            for i in 0..2 {
                block[bit / 8 + i] = block[bit / 8 + i] & !mask[i] | bits[i];
            }
        }
    }
}

fn half_scale(rng: &mut Rng, blocks: Blocks) -> u16 {
    let magnitude = match blocks {
        Blocks::ZeroScales => 0,
        // Of every length, down to a single bit.
        Blocks::SubnormalScales => (rng.u16(..0x400) >> rng.u32(..10)).max(1),
        Blocks::LargeScales => rng.u16(0x7000..=f16::MAX.to_bits()),
        _ => rng.u16(0x1800..0x2800),
    };
    magnitude | u16::from(blocks == Blocks::NegativeScales || rng.bool()) << 15
}
