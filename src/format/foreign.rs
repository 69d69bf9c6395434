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
    scales: OnceLock<Option<Scales>>,
}

/// Every byte of a trial block is one of these, so that a float of any type at any place in it is finite.
const TAME_BYTES: std::ops::Range<u8> = 0x21..0x3c;
/// A scale's values in a trial. Their steps are equal, and no other type reads their bits so.
const TRIAL_SCALES: [f32; 4] = [-0.75, 0.0, 0.75, 1.5];
const RANDOM_BLOCKS: usize = 256;
/// Under scales of 1, no codes of any format stand for more. Random bytes in a float that was not found soon do.
const LARGEST_LEVEL: f32 = 1e5;

/// How a kind of scale is stored.
type Store = fn(f32) -> Vec<u8>;

impl Foreign {
    pub fn new(origin: String, codec: Box<dyn Codec>, can_encode: bool, takes_any_codes: bool) -> Self {
        Self { origin, codec: AssertUnwindSafe(codec), can_encode, takes_any_codes, scales: OnceLock::new() }
    }

    /// Found by trial, if all that sets a block's size is in f16s, or all in f32s, and its other bits may be anything.
    pub(super) fn scales(&self, sizes: (usize, usize)) -> Option<Scales> {
        let find = |store: Store| {
            let offsets = self.linear_places(sizes, store)?;
            (!offsets.is_empty() && self.other_bits_are_codes(sizes, &offsets, store)).then(|| &*offsets.leak())
        };
        let halves = || find(|scale| f16::from_f32(scale).to_le_bytes().into()).map(Scales::HalvesAt);
        let floats = || find(|scale| scale.to_le_bytes().into()).map(Scales::FloatsAt);
        *self.scales.get_or_init(|| self.takes_any_codes.then(|| halves().or_else(floats)).flatten())
    }

    /// The places of the scales of one kind in which the weights are linear.
    fn linear_places(&self, (block_weights, block_bytes): (usize, usize), store: Store) -> Option<Vec<usize>> {
        let width = store(0.0).len();
        let rng = &mut fastrand::Rng::with_seed(1);
        let (tame, mut blocks) = (Vec::from_iter((0..block_bytes).map(|_| rng.u8(TAME_BYTES))), Vec::new());
        for at in 0..=block_bytes.checked_sub(width)? {
            for scale in TRIAL_SCALES {
                blocks.extend([&tame[..at], &store(scale), &tame[at + width..]].concat());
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
            // The trial values differ only in their high bytes, which a neighbouring place would share.
            if is_linear(trial) && offsets.last().is_none_or(|last| at >= last + width) {
                offsets.push(at);
            }
        }
        Some(offsets)
    }

    fn other_bits_are_codes(&self, sizes @ (_, block_bytes): (usize, usize), offsets: &[usize], store: Store) -> bool {
        let one = store(1.0);
        let mut blocks = vec![0; RANDOM_BLOCKS * block_bytes];
        fastrand::Rng::with_seed(1).fill(&mut blocks);
        for block in blocks.chunks_mut(block_bytes) {
            offsets.iter().for_each(|&at| block[at..][..one.len()].copy_from_slice(&one));
        }
        self.decoded(&blocks, sizes).is_some_and(|weights| weights.iter().all(|weight| weight.abs() <= LARGEST_LEVEL))
    }

    fn decoded(&self, blocks: &[u8], (block_weights, block_bytes): (usize, usize)) -> Option<Vec<f32>> {
        let mut weights = vec![0.0; blocks.len() / block_bytes * block_weights];
        self.codec.decode(blocks, &mut weights).ok().map(|()| weights)
    }
}
