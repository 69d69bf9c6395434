//! A problem's operands, and making them from a seed.

use std::sync::Arc;

use fastrand::Rng;
use half::f16;

use super::problem::Problem;
use crate::format::fields::half_offsets;
use crate::format::sample::gaussian;
use crate::format::shader::Scales;
use crate::format::{Effort, Format, registry};

/// Rows repeat after a prime number of them, so that no mistake in indexing lands on an equal row by habit.
const DISTINCT_ROWS: usize = 251;
/// A mean over a cache that repeats often would not show that part of it was dropped, least of all whole repeats. So no
/// power of two is near a multiple of this.
const DISTINCT_KEYS: usize = 7001;
/// Enough results that the NMSE of a case is not decided by one that happens to be near zero.
pub const LEAST_RESULTS: usize = 256;
const MOST_ONE_HOT_SETS: usize = 512;
const MOST_ONE_HOT_FLOATS: usize = 1 << 24;

pub struct Data {
    pub weights: Arc<Weights>,
    /// Each is run by itself.
    pub sets: Vec<InputSet>,
}

/// The blocks of a problem's matrices. Rows repeat after `distinct_rows`, which makes a large
/// problem as quick to set up and to check as a small one.
pub struct Weights {
    pub matrices: Vec<Vec<u8>>,
    pub distinct_rows: usize,
}

#[derive(Clone, Default)]
pub struct InputSet {
    /// `[vector][column]`.
    pub floats: Vec<f32>,
    pub indices: Vec<u32>,
    /// `[token][key]`, unless the indices say all that it would.
    pub mask: Vec<f16>,
    /// `[head]`.
    pub sinks: Vec<f32>,
    /// If the vectors are one-hot, the column of each.
    pub hot_columns: Vec<usize>,
}

impl Weights {
    pub fn row(&self, matrix: usize, row: usize) -> &[u8] {
        let row_bytes = self.matrices[matrix].len() / self.distinct_rows;
        &self.matrices[matrix][row % self.distinct_rows * row_bytes..][..row_bytes]
    }

    /// The distinct rows of a matrix. Those of values follow those of keys.
    pub fn decode(&self, problem: &Problem, matrix: usize) -> Vec<f32> {
        let (format, cols) = problem.matrix_types().nth(matrix).expect("the problem has this matrix");
        let mut weights = vec![0.0; self.distinct_rows * cols];
        format.decode(&self.matrices[matrix], &mut weights).expect("cases are whole blocks of formats that decode");
        weights
    }
}

impl InputSet {
    /// `[token][key]`, to add to the scores of attention.
    pub fn whole_mask(&self, keys: usize) -> Vec<f16> {
        if !self.mask.is_empty() {
            return self.mask.clone();
        }
        let line =
            |&seen: &u32| (0..keys).map(move |key| if key < seen as usize { f16::ZERO } else { f16::NEG_INFINITY });
        self.indices.iter().flat_map(line).collect()
    }
}

impl Data {
    pub fn is_one_hot(&self) -> bool {
        !self.sets[0].hot_columns.is_empty()
    }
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
    /// Every entry of the format's tables, in bytes that no seed changes.
    EveryCode,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    Gaussian,
    /// One set of them, where each set is costly.
    OneGaussian,
    /// Enough of them that their indices lead all over the weights, and not to what a GPU's cache has.
    ToTime,
    /// Beyond the range of f16, around a common offset.
    Large,
    /// Within the range of f16, but with sums whose exponentials are not.
    Strong,
    /// None above zero. In attention, it is the scores that are far below zero.
    Negative,
    /// In attention, a late key with a score well above those before it, which together still count.
    Rising,
    /// Whole vectors of zeros, as the tokens that pad a batch have, and runs of zeros in the others.
    Zeros,
    /// With indices that do not spread evenly: every token takes the same experts.
    Bunched,
    /// For an encoder: blocks of zeros, of one value, with two peaks, with an outlier, and too small for a normal scale.
    EdgeBlocks,
    /// A single 1 in each column in turn. Sums then give the weights themselves, so no error can hide.
    OneHot,
}

pub fn weights(rng: &mut Rng, problem: &Problem, blocks: Blocks) -> Arc<Weights> {
    let fixed = &mut Rng::with_seed(1);
    let (rng, distinct_rows) = match (blocks, problem.counts().value_format) {
        (Blocks::EveryCode, _) => (fixed, problem.rows.min(DISTINCT_KEYS)),
        (_, Some(_)) => (rng, problem.rows.min(DISTINCT_KEYS)),
        (_, None) => (rng, problem.rows.min(DISTINCT_ROWS)),
    };
    let matrix = |(format, cols): (&'static Format, usize)| {
        let mut bytes = vec![0; distinct_rows * format.bytes_for(cols)];
        for (index, row) in bytes.chunks_mut(format.bytes_for(cols)).enumerate() {
            fill_row(rng, problem, format, blocks, index, row);
        }
        bytes
    };
    Arc::new(Weights { matrices: problem.matrix_types().map(matrix).collect(), distinct_rows })
}

fn fill_row(rng: &mut Rng, problem: &Problem, format: &'static Format, blocks: Blocks, index: usize, row: &mut [u8]) {
    if blocks == Blocks::Realistic && (format.can_encode() || *format == registry::Q4_POLAR_QJL) {
        return encode_realistic(rng, format, row);
    }
    rng.fill(row);
    // A rotation spreads the error of one level over a whole block, unless the block is full of that level.
    if let (Blocks::EveryCode, Some(_), Ok(byte)) = (blocks, format.rotate_input, u8::try_from(index)) {
        row.fill(byte);
    }
    let in_some_rows = matches!(blocks, Blocks::ZeroScales | Blocks::SubnormalScales);
    let blocks = if in_some_rows && index % 2 == 1 { Blocks::Arbitrary } else { blocks };
    let is_summed = problem.input_floats() > 0;
    row.chunks_mut(format.block_bytes()).for_each(|block| set_scales(rng, format, is_summed, blocks, block));
}

fn encode_realistic(rng: &mut Rng, format: &'static Format, bytes: &mut [u8]) {
    let cols = bytes.len() / format.block_bytes() * format.block_weights();
    let mut weights = gaussian(rng, cols, 0.03);
    for _ in 0..cols / 100 {
        weights[rng.usize(..cols)] *= 4.0;
    }
    let has_qjl = *format == registry::Q4_POLAR_QJL;
    let encoder = if has_qjl { &registry::Q4_POLAR } else { format };
    encoder.encode(&weights, None, Effort::Normal, bytes).expect("small finite weights encode");
    if has_qjl {
        bytes.chunks_mut(format.block_bytes()).for_each(|block| block[66] = rng.u8(..2));
    }
}

fn set_scales(rng: &mut Rng, format: &Format, is_summed: bool, blocks: Blocks, block: &mut [u8]) {
    match format.shader.expect("every format that decodes has a shader").scales {
        Scales::Half => {
            for at in half_offsets(format.fields, block.len()) {
                block[at..at + 2].copy_from_slice(&half_scale(rng, blocks).to_le_bytes());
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

pub fn with_inputs(rng: &mut Rng, problem: &Problem, weights: Arc<Weights>, inputs: Inputs) -> Data {
    let floats = problem.input_floats();
    let count = match inputs {
        Inputs::ToTime if problem.operation().indices() > 0 => {
            (problem.weight_bytes() / problem.operation().bytes_moved(problem)).clamp(1, 16)
        }
        Inputs::ToTime | Inputs::OneGaussian => 1,
        _ if floats == 0 => 1,
        // One set has a vector of zeros, and the results of the next are what the NMSE is taken of.
        Inputs::Zeros => 2 * LEAST_RESULTS.div_ceil(problem.output_floats()),
        _ => LEAST_RESULTS.div_ceil(problem.output_floats()),
    };
    let sets = if inputs == Inputs::OneHot && floats > 0 {
        one_hot_sets(rng, problem)
    } else {
        (0..count).map(|set| InputSet { floats: draw(rng, problem, inputs, set), ..InputSet::default() }).collect()
    };
    let mut data = Data { weights, sets };
    problem.operation().complete(rng, problem, inputs, &mut data);
    data
}

fn draw(rng: &mut Rng, problem: &Problem, inputs: Inputs, set: usize) -> Vec<f32> {
    let mut floats = gaussian(rng, problem.input_floats(), 1.0);
    match inputs {
        Inputs::Large => floats.iter_mut().for_each(|input| *input = 40_000.0 * *input + 30_000.0),
        Inputs::Strong => floats.iter_mut().for_each(|input| *input *= 30.0),
        Inputs::Negative => floats.iter_mut().for_each(|input| *input = -input.abs()),
        Inputs::Zeros => {
            for (index, vector) in floats.chunks_mut(problem.cols).enumerate() {
                // A third of a row is a whole block of the weights, and so of any rounding of the inputs.
                let third = (problem.cols / 3).max(1);
                let zeros = if (set + index).is_multiple_of(2) { &mut *vector } else { &mut vector[..third] };
                zeros.fill(0.0);
            }
        }
        _ => {}
    }
    floats
}

fn one_hot_sets(rng: &mut Rng, problem: &Problem) -> Vec<InputSet> {
    let (vectors, cols) = (problem.operation().input_vectors(), problem.cols);
    let mut columns: Vec<_> = (0..cols).collect();
    rng.shuffle(&mut columns);
    // With several key heads, each has to meet every column.
    let sharing = if problem.operation().reads_cache() { vectors / problem.counts().matrices } else { vectors };
    let set = |set: usize| {
        let hot_columns: Vec<_> =
            (0..vectors).map(|vector| columns[(set * sharing + vector % sharing) % cols]).collect();
        let one_hot = |&hot: &usize| (0..cols).map(move |column| f32::from(column == hot));
        InputSet { floats: hot_columns.iter().flat_map(one_hot).collect(), hot_columns, ..InputSet::default() }
    };
    (0..cols.div_ceil(sharing).min(MOST_ONE_HOT_SETS).min((MOST_ONE_HOT_FLOATS / (vectors * cols)).max(1)))
        .map(set)
        .collect()
}
