//! Seeded blocks and inputs.

use fastrand::Rng;
use half::f16;

use crate::format::sample::gaussian;
use crate::format::shader::Scales;
use crate::format::{Effort, Format, registry};
use crate::gpu::{Op, Problem, Weights};

/// Rows repeat after a prime number of them, so that no mistake in indexing lands on an equal row by habit.
const DISTINCT_ROWS: usize = 251;
/// Enough results that the NMSE of a case is not decided by one that happens to be near zero.
const LEAST_RESULTS: usize = 256;
const MOST_ONE_HOT_COLUMNS: usize = 512;

pub struct Data {
    pub weights: Weights,
    /// Each set is `[token][column]`, and is run by itself.
    pub inputs: Vec<Vec<f32>>,
    /// If the inputs are one-hot: the column of each set's each token.
    pub one_hot_columns: Option<Vec<usize>>,
}

/// All but the first are arbitrary bytes with chosen scales.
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
}

#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    Gaussian,
    /// One set of them, where each set is costly.
    OneGaussian,
    /// Beyond the range of f16, around a common offset.
    Large,
    /// A single 1 in each column in turn. Sums then give the weights themselves, so no error can hide.
    OneHot,
}

pub fn weights(rng: &mut Rng, problem: &Problem, blocks: Blocks) -> Weights {
    let distinct_rows = problem.rows.min(DISTINCT_ROWS);
    let mut matrix = || (0..distinct_rows).flat_map(|row| self::row(rng, problem, blocks, row)).collect();
    Weights { matrices: (0..problem.matrices()).map(|_| matrix()).collect(), distinct_rows }
}

fn row(rng: &mut Rng, problem: &Problem, blocks: Blocks, row: usize) -> Vec<u8> {
    let format = problem.format;
    let mut bytes = vec![0; problem.row_bytes()];
    match blocks {
        Blocks::Realistic => encode_realistic(rng, format, problem.cols, &mut bytes),
        _ => {
            let in_some_rows = matches!(blocks, Blocks::ZeroScales | Blocks::SubnormalScales);
            let blocks = if in_some_rows && row % 2 == 1 { Blocks::Arbitrary } else { blocks };
            rng.fill(&mut bytes);
            bytes.chunks_mut(format.block_bytes()).for_each(|block| set_scales(rng, problem, blocks, block));
        }
    }
    bytes
}

fn encode_realistic(rng: &mut Rng, format: &'static Format, cols: usize, bytes: &mut [u8]) {
    let mut weights = gaussian(rng, cols, 0.03);
    for _ in 0..cols / 100 {
        weights[rng.usize(..cols)] *= 4.0;
    }
    let has_qjl = *format == registry::Q4_POLAR_QJL;
    let encoder = if has_qjl { &registry::Q4_POLAR } else { format };
    encoder.encode(&weights, None, Effort::Normal, bytes).expect("formats with a shader encode small finite weights");
    if has_qjl {
        bytes.chunks_mut(format.block_bytes()).for_each(|block| block[66] = rng.u8(..2));
    }
}

fn set_scales(rng: &mut Rng, problem: &Problem, blocks: Blocks, block: &mut [u8]) {
    match problem.format.shader.expect("cases are for formats with a shader").scales {
        Scales::Half(places) => {
            places.iter().for_each(|&at| block[at..at + 2].copy_from_slice(&half_scale(rng, blocks).to_le_bytes()));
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
                block[at] = block[at] & 0x80 | magnitude;
            }
        }
        Scales::Exponent(bit) => {
            // Sums and products of the extreme exponents overflow or vanish, so only dequant gets those.
            // Of the formats with an exponent, only the plain floats are not finite at 255 by themselves.
            let top = if problem.format.is_quantized() { 255 } else { 254 };
            let exponent: u16 = match (blocks, problem.op) {
                (Blocks::ZeroScales | Blocks::SubnormalScales, Op::Dequant) => rng.u16(..4),
                (Blocks::LargeScales, Op::Dequant) => rng.u16(250..=top),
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

pub fn with_inputs(rng: &mut Rng, problem: &Problem, weights: Weights, inputs: Inputs) -> Data {
    let Problem { tokens, cols, .. } = *problem;
    let sets = LEAST_RESULTS.div_ceil(problem.rows * tokens);
    let (inputs, one_hot_columns) = match inputs {
        _ if problem.op == Op::Dequant => (vec![Vec::new()], None),
        Inputs::OneGaussian => (vec![gaussian(rng, tokens * cols, 1.0)], None),
        Inputs::Gaussian => ((0..sets).map(|_| gaussian(rng, tokens * cols, 1.0)).collect(), None),
        Inputs::Large => {
            let mut large = || gaussian(rng, tokens * cols, 40_000.0).into_iter().map(|x| x + 30_000.0).collect();
            ((0..sets).map(|_| large()).collect(), None)
        }
        Inputs::OneHot => {
            let mut columns: Vec<_> = (0..cols).collect();
            rng.shuffle(&mut columns);
            // With several key heads, each has to meet every column.
            let count = (cols * problem.key_heads).min(MOST_ONE_HOT_COLUMNS * tokens).next_multiple_of(tokens);
            let per_key_head = tokens / problem.key_heads;
            let columns: Vec<_> =
                (0..count).map(|i| columns[(i / tokens * per_key_head + i % per_key_head) % cols]).collect();
            let one_hot = |&hot: &usize| (0..cols).map(move |column| f32::from(column == hot));
            (columns.chunks(tokens).map(|set| set.iter().flat_map(one_hot).collect()).collect(), Some(columns))
        }
    };
    Data { weights, inputs, one_hot_columns }
}
