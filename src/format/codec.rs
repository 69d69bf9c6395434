//! What a block format implements, and the loops that run it over many blocks.
//!
//! The loops are provided methods because rustc compiles a method with its type's module. As free functions, all formats
//! on all instruction sets would be one codegen unit, built on one core and again after any change to any of them.

use fearless_simd::Level;
use fearless_simd::prelude::*;

use super::simd::{self, Packed, Tile, Words, with_simd};

pub type DecodeFn = fn(Level, &[u8], &mut [f32]);
pub type EncodeFn = fn(Level, Request<'_>, &mut [u8]) -> Encoded;
pub type PackFn = fn(Level, &[u8], &mut [u8]);

/// How hard an encoder looks for its scales.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// No search. Where the format's reference encoder is a plain formula, its very bytes.
    Fast,
    /// A short search that gains nearly all there is to gain.
    #[default]
    Normal,
    /// A search up to five times as long.
    Max,
}

/// What an encoder has to say about a run that succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoded {
    /// Blocks whose weights are too large for their scale field, and so were clipped.
    pub clamped_blocks: usize,
}

/// What the codes of a format stand for, up to each group's scale and offset.
#[derive(Clone, Copy)]
pub enum Levels {
    /// So many, evenly spaced and rising with the code.
    Even(usize),
    /// One for each code.
    Table(&'static [f32]),
}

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
pub trait Decode<const W: usize, const B: usize>: Sized {
    fn decode(block: &[u8; B], weights: &mut [f32; W]);

    fn decode_blocks(level: Level, blocks: &[u8], weights: &mut [f32]) {
        with_simd!(level, _ => {
            for (block, weights) in blocks.as_chunks().0.iter().zip(weights.as_chunks_mut().0) {
                Self::decode(block, weights);
            }
        });
    }
}

/// Encodes one block in each SIMD lane; [`simd`] has the rules.
pub trait Encode<const W: usize, const B: usize>: Decode<W, B> {
    /// Weights are clipped to this before the search, so that its sums of squares stay finite.
    /// No block with an f16 scale decodes to anything near it.
    const CLIP: f32 = 1e10;

    const LEVELS: Levels;

    /// Stores the scales, and returns the codes that go with them.
    fn fit<S: Simd>(tile: &mut Tile<S, W>, effort: Effort, out: &mut Packed<S>) -> [Words<S>; W];

    /// Stores codes. It is apart from `fit` so that error feedback can choose others.
    fn pack<S: Simd>(codes: &[Words<S>; W], out: &mut Packed<S>);

    fn encode_blocks(level: Level, request: Request<'_>, blocks: &mut [u8]) -> Encoded {
        with_simd!(level, simd => encode_tiles::<_, Self, W, B>(simd, request, blocks))
    }

    /// Writes blocks that hold `codes`, a byte for each weight, with zeros in place of the scales.
    fn pack_blocks(level: Level, codes: &[u8], blocks: &mut [u8]) {
        with_simd!(level, simd => pack_tiles::<_, Self, W, B>(simd, codes.as_chunks().0, blocks.as_chunks_mut().0));
    }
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
        let codes = C::fit(&mut tile, request.effort, &mut packed);
        C::pack(&codes, &mut packed);
        clamped_blocks += packed.drain_into(blocks.as_flattened_mut(), B);
    }
    Encoded { clamped_blocks }
}

#[inline(always)]
fn pack_tiles<S: Simd, C: Encode<W, B>, const W: usize, const B: usize>(
    simd: S,
    codes: &[[u8; W]],
    blocks: &mut [[u8; B]],
) {
    let lanes = simd::lane_count::<S>();
    let (mut tile, mut packed) = ([Words::<S>::splat(simd, 0); W], Packed::new(simd));
    for (codes, blocks) in codes.chunks(lanes).zip(blocks.chunks_mut(lanes)) {
        for (lane, codes) in codes.iter().enumerate() {
            for i in 0..W {
                tile[i][lane] = codes[i].into();
            }
        }
        C::pack(&tile, &mut packed);
        packed.drain_into(blocks.as_flattened_mut(), B);
    }
}
