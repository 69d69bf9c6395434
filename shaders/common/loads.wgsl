// Reading blocks as they lie in a file. Addresses are in bytes.
//
// Blocks of 17, 18 or 210 bytes start anywhere within a word, so fields are cut out of aligned words.
// ALIGNMENT is what every block's address is known to be a multiple of; a field of 4 or 16 bytes must
// be as aligned within its block. Reads go up to 64 bytes past the last block.

#pragma once

// One buffer, seen two ways. Codes are never bound as f16: drivers rewrite what looks like a NaN.
@group(0) @binding(1) var<storage, read> words: array<u32>;
@group(0) @binding(2) var<storage, read> wide_words: array<vec4u>;

// No binding has 2^31 bytes. Told so, a compiler can put the step to a neighbouring word in the load itself.
fn word_at(at: u32) -> u32 {
    return (at & 0x7fffffffu) / 4u;
}

fn load_byte(at: u32) -> u32 {
    return (words[word_at(at)] >> (at % 4u * 8u)) & 0xffu;
}

// Two bytes at an even address, in the low half. The high half holds whatever follows.
fn load2(at: u32) -> u32 {
    return words[word_at(at)] >> ((at & 2u) * 8u);
}

// Multiplying by this moves a word's low bytes into the gap that `>> shift` left in the word before.
// Unlike `<< (32 - shift)` it is right for a shift of 0, and it runs beside the shifter.
fn carry_factor(shift: u32) -> u32 {
    return 2u << (31u - shift);
}

fn load4(at: u32) -> u32 {
    let first = word_at(at);
    if ALIGNMENT >= 4u {
        return words[first];
    }
    let shift = at % 4u * 8u;
    return (words[first] >> shift) + words[first + 1u] * carry_factor(shift);
}

fn four_words(first: u32) -> vec4u {
    return vec4u(words[first], words[first + 1u], words[first + 2u], words[first + 3u]);
}

// Sixteen bytes, each moved down by `bit`, from 0 to 7. What comes into the top of a byte is not to be used.
fn load16_from_bit(at: u32, bit: u32) -> vec4u {
    if ALIGNMENT == 16u {
        return wide_words[at / 16u] >> vec4u(bit);
    }
    let low = four_words(word_at(at));
    if ALIGNMENT >= 4u {
        return low >> vec4u(bit);
    }
    let shift = at % 4u * 8u + bit;
    return (low >> vec4u(shift)) + vec4u(low.yzw, words[word_at(at) + 4u]) * carry_factor(shift);
}

fn load16(at: u32) -> vec4u {
    return load16_from_bit(at, 0u);
}

// At an even address, from four words. The two bytes after them are not to be used.
fn load14(at: u32) -> vec4u {
    let low = four_words(word_at(at));
    let shift = at % 4u * 8u;
    return (low >> vec4u(shift)) + vec4u(low.yzw, 0u) * carry_factor(shift);
}

struct ScaleAndCodes {
    scale: f32,
    codes: vec4u,
}

// An f16 at any even address and the 16 bytes after it, from five words.
fn load_scale_and_codes(at: u32) -> ScaleAndCodes {
    let low = four_words(word_at(at));
    let high = vec4u(low.yzw, words[word_at(at) + 4u]);
    let codes = select((low >> vec4u(16u)) | (high << vec4u(16u)), high, (at & 2u) != 0u);
    return ScaleAndCodes(two_halves(low.x >> ((at & 2u) * 8u)).x, codes);
}

struct ByteAndCodes {
    byte: u32,
    codes: vec4u,
}

// A byte at any address and the 16 after it, from five words.
fn load_byte_and_codes(at: u32) -> ByteAndCodes {
    let shift = at % 4u * 8u;
    let low = four_words(word_at(at));
    let high = vec4u(low.yzw, words[word_at(at) + 4u]);
    return ByteAndCodes((low.x >> shift) & 0xffu, ((low >> vec4u(shift)) >> vec4u(8u)) + high * (0x1000000u >> shift));
}

fn load_half(at: u32) -> f32 {
    return two_halves(load2(at)).x;
}

fn two_halves(word: u32) -> vec2f {
#ifdef EXACT_F16
    return unpack2x16float(word);
#else
    // WGSL lets the built-in flush subnormals, which are ordinary scales in q6_k, and this adapter does.
    let bits = vec2u(word, word >> 16u);
    let magnitude = bits & vec2u(0x7fffu);
    let bias = select(vec2u(112u << 23u), vec2u(224u << 23u), magnitude >= vec2u(0x7c00u));
    let normal = (magnitude << vec2u(13u)) + bias;
    let subnormal = bitcast<vec2u>(vec2f(magnitude) * 0x1p-24f);
    let sign = (bits & vec2u(0x8000u)) << vec2u(16u);
    return bitcast<vec2f>(select(normal, subnormal, magnitude < vec2u(0x400u)) | sign);
#endif
}
