// The blocks of a span of 4 * THREADS values, while set_rows puts them together.

#pragma once

const SPAN_BYTES = 4u * THREADS / BLOCK_WEIGHTS * BLOCK_BYTES;
const STAGED_WORDS = (SPAN_BYTES + 3u) / 4u;
var<workgroup> staged: array<atomic<u32>, STAGED_WORDS>;

fn clear_staging(thread: u32) {
    for (var word = thread; word < STAGED_WORDS; word += THREADS) {
        atomicStore(&staged[word], 0u);
    }
    workgroupBarrier();
}

// A field that lies within one word, so many bits after a byte.
fn put(byte: u32, bit: u32, field: u32) {
    let at = 8u * byte + bit;
    atomicOr(&staged[at / 32u], field << (at % 32u));
}

// ggml's order: codes j and j + 16 share byte j.
fn put_nibble(start: u32, index: u32, code: u32) {
    put(start + index % 16u, index / 16u * 4u, code & 15u);
}
