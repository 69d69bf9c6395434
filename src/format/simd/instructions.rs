//! The steps that x86 has instructions for, and the portable library no way to ask for.

use fearless_simd::prelude::*;
#[cfg(target_arch = "x86_64")]
use fearless_simd::{i16x16, i32x16, u8x32, u8x64};

/// The sums of the products of neighbouring bytes. No input may be -128.
#[inline(always)]
pub fn pair_products<S: Simd, V>(codes: V, inputs: V, may_be_negative: bool) -> <V::Signed as SimdWiden<S>>::Widened
where
    V: SimdInt<S, Element = u8, Signed: SimdIntWiden<S, Widened: SimdInt<S, Element = i16>>>,
{
    #[cfg(target_arch = "x86_64")]
    if V::LEN == 32
        && let Some(token) = codes.token().level().as_avx2()
    {
        let (bytes, with) = (u8x32::from_slice(token, codes.as_slice()), u8x32::from_slice(token, inputs.as_slice()));
        let pairs = i16x16::simd_from(token, x86::pair_products(token, bytes.into(), with.into(), may_be_negative));
        return SimdBase::from_slice(codes.token(), pairs.as_slice());
    }
    let _ = may_be_negative;
    codes.cast_signed().pairwise_dot_product(inputs.cast_signed())
}

/// With AVX-512: adds to each lane the products of its four codes, which are unsigned, with its four inputs.
#[inline(always)]
pub fn add_quad_products<S: Simd>(sums: S::i32s, codes: S::u8s, inputs: S::u8s) -> Option<S::i32s> {
    #[cfg(target_arch = "x86_64")]
    if S::u8s::LEN == 64
        && let Some(token) = sums.token().level().as_avx512()
    {
        let (codes, inputs) = (u8x64::from_slice(token, codes.as_slice()), u8x64::from_slice(token, inputs.as_slice()));
        let added = x86::vnni(token, i32x16::from_slice(token, sums.as_slice()).into(), codes.into(), inputs.into());
        return Some(S::i32s::from_slice(sums.token(), i32x16::simd_from(token, added).as_slice()));
    }
    let _ = (sums, codes, inputs);
    None
}

/// The little-endian f16 at byte `at`.
#[inline(always)]
pub fn half_at<S: Simd>(simd: S, block: &[u8], at: usize) -> f32 {
    #[cfg(target_arch = "x86_64")]
    if let Some(token) = simd.level().as_avx2() {
        return x86::from_half(token, crate::format::bits::u16_at(block, at));
    }
    let _ = simd;
    crate::format::bits::f16_at(block, at)
}

/// Converts as many little-endian f16s as the CPU has an instruction for, from the first, and returns how many that is.
#[inline(always)]
pub fn widen_halves<S: Simd>(simd: S, halves: &[[u8; 2]], floats: &mut [f32]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let Some(token) = simd.level().as_avx2() {
        let (halves, floats) = (halves.as_flattened().as_chunks::<16>().0, floats.as_chunks_mut::<8>().0);
        for (halves, floats) in halves.iter().zip(&mut *floats) {
            *floats = bytemuck::cast(x86::from_halves(token, bytemuck::cast(*halves)));
        }
        return 8 * halves.len().min(floats.len());
    }
    let _ = (simd, halves, floats);
    0
}

/// Asks for a cache line. It is no fault if there is none at that address.
#[inline(always)]
pub fn prefetch<S: Simd>(simd: S, address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    if let Some(token) = simd.level().as_avx2() {
        x86::prefetch(token, address);
    }
    let _ = (simd, address);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::kernel;

    kernel!(
        #[inline(always)]
        pub fn vnni(token: Avx512, sums: __m512i, codes: __m512i, inputs: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sums, codes, inputs)
        }
    );

    kernel!(
        #[inline(always)]
        pub fn pair_products(token: Avx2, codes: __m256i, inputs: __m256i, may_be_negative: bool) -> __m256i {
            if may_be_negative {
                // The instruction wants one side unsigned, so a code's sign moves to its input.
                _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(inputs, codes))
            } else {
                _mm256_maddubs_epi16(codes, inputs)
            }
        }
    );

    kernel!(
        #[inline(always)]
        pub fn from_half(token: Avx2, bits: u16) -> f32 {
            _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(bits.into())))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn from_halves(token: Avx2, bits: __m128i) -> __m256 {
            _mm256_cvtph_ps(bits)
        }
    );

    kernel!(
        #[inline(always)]
        pub fn prefetch(token: Avx2, address: *const u8) {
            _mm_prefetch::<_MM_HINT_T0>(address.cast());
        }
    );
}
