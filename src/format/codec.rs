//! What a block format implements, and the loops that run it over many blocks.

use fearless_simd::{Level, Simd};

use super::simd::{self, Packed, Tile, with_simd};
use super::{Effort, Encoded};

pub type DecodeFn = fn(Level, &[u8], &mut [f32]);
pub type EncodeFn = fn(Level, Request<'_>, &mut [u8]) -> Encoded;

/// Checked input for an encoder: finite weights in whole blocks.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub weights: &'a [f32],
    pub importance: Option<&'a [f32]>,
    pub effort: Effort,
}

/// Decodes a block of `B` bytes to `W` weights.
///
/// Decoders are the oracle for everything else: plain scalar code that reads like the format's
/// description. Mark them `#[inline(always)]` and the compiler vectorises them.
pub trait Decode<const W: usize, const B: usize> {
    fn decode(block: &[u8; B], weights: &mut [f32; W]);
}

/// Encodes one block in each SIMD lane; [`simd`] has the rules.
pub trait Encode<const W: usize, const B: usize>: Decode<W, B> {
    /// Weights are clipped to this before the search, so that its sums of squares stay finite.
    /// No block with an f16 scale decodes to anything near it.
    const CLIP: f32 = 1e10;

    fn encode<S: Simd>(tile: &mut Tile<S, W>, effort: Effort, out: &mut Packed<S>);
}

pub fn decode_blocks<C: Decode<W, B>, const W: usize, const B: usize>(
    level: Level,
    blocks: &[u8],
    weights: &mut [f32],
) {
    with_simd!(level, _ => {
        for (block, weights) in blocks.as_chunks().0.iter().zip(weights.as_chunks_mut().0) {
            C::decode(block, weights);
        }
    });
}

pub fn encode_blocks<C: Encode<W, B>, const W: usize, const B: usize>(
    level: Level,
    request: Request<'_>,
    blocks: &mut [u8],
) -> Encoded {
    with_simd!(level, simd => encode_tiles::<_, C, W, B>(simd, request, blocks))
}

#[inline(always)]
fn encode_tiles<S: Simd, C: Encode<W, B>, const W: usize, const B: usize>(
    simd: S,
    request: Request<'_>,
    blocks: &mut [u8],
) -> Encoded {
    let lanes = simd::lane_count::<S>();
    let mut tile = Tile::new(simd);
    let mut packed = Packed::new(simd);
    let mut clamped_blocks = 0;
    let weights = request.weights.as_chunks::<W>().0.chunks(lanes);
    let blocks = blocks.as_chunks_mut::<B>().0.chunks_mut(lanes);
    for (index, (weights, blocks)) in weights.zip(blocks).enumerate() {
        tile.load(weights, C::CLIP);
        if let Some(columns) = request.importance {
            tile.load_importance(columns.as_chunks().0, index * lanes);
        }
        C::encode(&mut tile, request.effort, &mut packed);
        clamped_blocks += packed.drain_into(blocks);
    }
    Encoded { clamped_blocks }
}
