// The joint between formats and ops.
//
// A row is cut into units, and a thread decodes one at a time. A unit is two runs of RUN quads (four
// neighbouring weights): 32 weights, or 8 for plain floats. A format's file supplies
//
//     fn decode(block: u32, part: u32) -> Unit     unit `part` of the block at that address
//     fn run_starts(part: u32) -> vec2u            under SPLIT_RUNS: the runs' quads within the block
//     fn levels(unit: Unit, quad: u32) -> vec4f    unless it has INTEGER_CODES
//
// With INTEGER_CODES, word k holds the four codes of quad k, a byte each, and a level is `code - ZERO`.
// Other flags: SIGNED codes; a MINIMUM to subtract; a TABLE of 16 LEVELS; a CODEBOOK; blocks that are
// ROTATED; an INT8_PRODUCT of its own, for levels that are not integers.

#pragma once
#include "params.wgsl"
#include "loads.wgsl"

// A weight is `scale * level * factor - minimum`, with the scale and minimum of its run.
struct Unit {
    words: array<u32, 8>,
    scale: vec2f,
    minimum: vec2f,
    // 1, but for scales that an f32 cannot hold.
    factor: f32,
    // Anything else that `decode` has to tell `levels`.
    extra: u32,
}

// An op with several rows for each thread keeps this. Two ways to decode that busy different units can then take turns.
var<private> is_even_row: bool;

const UNIT_WEIGHTS = 4u * QUADS;
// For plain floats, a unit's worth stands in for the block.
const UNITS_PER_BLOCK = max(BLOCK_WEIGHTS / UNIT_WEIGHTS, 1u);
const BLOCK_STEP = max(UNIT_WEIGHTS / BLOCK_WEIGHTS, 1u) * BLOCK_BYTES;

fn unit_with_minimum(first: vec4u, second: vec4u, scale: vec2f, minimum: vec2f) -> Unit {
    let words = array(first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w);
    return Unit(words, scale, minimum, 1.0, 0u);
}

fn unit_of(first: vec4u, second: vec4u, scale: vec2f) -> Unit {
    return unit_with_minimum(first, second, scale, vec2f());
}

// Unit `u` of the row at address `row`.
fn load_unit(row: u32, u: u32) -> Unit {
    var unit = decode(row + u / UNITS_PER_BLOCK * BLOCK_STEP, u % UNITS_PER_BLOCK);
#ifdef RAGGED
    // A row of floats can end inside a unit, and what follows it may not be finite.
    let bytes = min(params.cols - u * UNIT_WEIGHTS, UNIT_WEIGHTS) * min(BLOCK_BYTES, 4u);
    #unroll
    for (var k = 0u; k < 8u; k++) {
        unit.words[k] &= pack4xU8(select(vec4u(), vec4u(0xffu), 4u * k + vec4u(0u, 1u, 2u, 3u) < vec4u(bytes)));
    }
#endif
    return unit;
}

// The quads of a row at which the runs of unit `u` start.
fn runs_of(u: u32) -> vec2u {
#ifdef SPLIT_RUNS
    return u / UNITS_PER_BLOCK * (BLOCK_WEIGHTS / 4u) + run_starts(u % UNITS_PER_BLOCK);
#else
    return u * QUADS + vec2u(0u, RUN);
#endif
}

// The row and the unit that a thread decodes into a tile with so many units in a row. Eight neighbours store at once, and two
// units of each of four rows lie in different banks.
fn unit_at(slot: u32, units: u32) -> vec2u {
    if QUADS == 8u && units % 2u == 0u {
        return vec2u(slot / (4u * units) * 4u + slot / 2u % 4u, slot / 8u * 2u % units + slot % 2u);
    }
    return vec2u(slot / units, slot % units);
}

#ifdef INTEGER_CODES
fn levels(unit: Unit, quad: u32) -> vec4f {
#ifdef SIGNED
    return vec4f(unpack4xI8(unit.words[quad]));
#else
    return vec4f(unpack4xU8(unit.words[quad])) - f32(ZERO);
#endif
}
#endif

#ifdef TABLE
// Indexing a constant array at run time is ten times slower. These 16 entries lie in different
// banks, so any mixture of lookups takes one cycle.
var<workgroup> table: array<Level, 16>;

// The entry for the nibble at bit `start`.
fn look_up(word: u32, start: u32) -> Level {
    if start % 4u != 0u {
        return table[(word >> start) & 15u];
    }
    // One mask serves four nibbles, and a dot product picks a byte without the shifter, which is the bottleneck.
    return table[dot4U8Packed((word >> (start % 8u)) & 0x0f0f0f0fu, 1u << (start & 24u))];
}

// For the nibbles at `start` and at each `step` bits after it.
fn look_up_four(word: u32, start: u32, step: u32) -> vec4<Level> {
    return vec4(look_up(word, start), look_up(word, start + step), look_up(word, start + 2u * step), look_up(word, start + 3u * step));
}
#endif

// Every thread calls this before its first `load_unit`.
fn prepare_format(thread: u32) {
#ifdef TABLE
    if thread == 0u {
        table = LEVELS;
    }
    workgroupBarrier();
#endif
#ifdef CODEBOOK
    stage_codebook(thread);
#endif
}
