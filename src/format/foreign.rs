//! Formats whose codecs are someone else's: a ggml build's, or a command's. Each is a row of the registry for one run.

use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;

use half::f16;

use super::shader::Scales;

/// It is given whole blocks. An error says what became of it.
pub trait Codec: Send + Sync {
    fn decode(&self, blocks: &[u8], weights: &mut [f32]) -> Result<(), String>;

    fn encode(&self, weights: &[f32], blocks: &mut [u8]) -> Result<(), String>;
}

pub struct Foreign {
    /// What tells it from another of the same name, such as an older version.
    pub origin: String,
    /// A model is unwind safe, and a codec keeps nothing from one call to the next that a panic could spoil.
    pub codec: AssertUnwindSafe<Box<dyn Codec>>,
    pub can_encode: bool,
    /// Whether a kernel may be given codes that the encoder would not write.
    pub takes_any_codes: bool,
    half_offsets: OnceLock<Vec<usize>>,
}

/// Every byte of a trial block is one of these, so that a float of any type at any place in it is finite.
const TAME_BYTES: std::ops::Range<u8> = 0x21..0x3c;
/// A scale's values in a trial. Their steps are equal, and no other type reads their bits so.
const TRIAL_SCALES: [f32; 4] = [-0.75, 0.0, 0.75, 1.5];
const RANDOM_BLOCKS: usize = 256;
/// Under scales of 1, no codes of any format stand for more. Random bytes in a float that is not an f16 soon do.
const LARGEST_LEVEL: f32 = 1e5;

impl Foreign {
    pub fn new(origin: String, codec: Box<dyn Codec>, can_encode: bool, takes_any_codes: bool) -> Self {
        Self { origin, codec: AssertUnwindSafe(codec), can_encode, takes_any_codes, half_offsets: OnceLock::new() }
    }

    /// Found by trial, if all that sets a block's size is in f16s and its other bits may be anything.
    pub(super) fn scales(&'static self, sizes: (usize, usize)) -> Option<Scales> {
        let find = || self.linear_halves(sizes).filter(|offsets| self.other_bits_are_codes(sizes, offsets));
        let offsets = self.half_offsets.get_or_init(|| self.takes_any_codes.then(find).flatten().unwrap_or_default());
        (!offsets.is_empty()).then_some(Scales::HalvesAt(offsets))
    }

    /// The places of the f16s in which the weights are linear.
    fn linear_halves(&self, (block_weights, block_bytes): (usize, usize)) -> Option<Vec<usize>> {
        let rng = &mut fastrand::Rng::with_seed(1);
        let (tame, mut blocks) = (Vec::from_iter((0..block_bytes).map(|_| rng.u8(TAME_BYTES))), Vec::new());
        for at in 0..block_bytes - 1 {
            for scale in TRIAL_SCALES {
                blocks.extend([&tame[..at], &f16::from_f32(scale).to_le_bytes(), &tame[at + 2..]].concat());
            }
        }
        let weights = self.decoded(&blocks, (block_weights, block_bytes))?;
        let is_linear = |trial: &[f32]| {
            let steps = Vec::from_iter(trial.iter().zip(&trial[block_weights..]).map(|(a, b)| b - a));
            let largest = steps.iter().fold(0f32, |largest, step| largest.max(step.abs()));
            largest > 0.0 && steps.iter().zip(&steps[block_weights..]).all(|(a, b)| (a - b).abs() <= 1e-4 * largest)
        };
        let mut offsets = Vec::new();
        for (at, trial) in weights.chunks(TRIAL_SCALES.len() * block_weights).enumerate() {
            // The trial values differ only in their high byte, which a neighbouring place would share.
            if is_linear(trial) && offsets.last().is_none_or(|last| at >= last + 2) {
                offsets.push(at);
            }
        }
        Some(offsets)
    }

    fn other_bits_are_codes(&self, sizes @ (_, block_bytes): (usize, usize), offsets: &[usize]) -> bool {
        let mut blocks = vec![0; RANDOM_BLOCKS * block_bytes];
        fastrand::Rng::with_seed(1).fill(&mut blocks);
        for block in blocks.chunks_mut(block_bytes) {
            offsets.iter().for_each(|&at| block[at..at + 2].copy_from_slice(&f16::ONE.to_le_bytes()));
        }
        self.decoded(&blocks, sizes).is_some_and(|weights| weights.iter().all(|weight| weight.abs() <= LARGEST_LEVEL))
    }

    fn decoded(&self, blocks: &[u8], (block_weights, block_bytes): (usize, usize)) -> Option<Vec<f32>> {
        let mut weights = vec![0.0; blocks.len() / block_bytes * block_weights];
        self.codec.decode(blocks, &mut weights).ok().map(|()| weights)
    }
}
