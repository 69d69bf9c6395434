// Copies blocks, with other f16 scales. A thread takes a word, which is two halves.

#include "grid.wgsl"

struct Params {
    halves: u32,
    // In each block.
    block_halves: u32,
    block_scales: u32,
    first_scale: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
// For each half of a block, which of its scales that is, or else KEPT.
@group(0) @binding(1) var<storage, read> roles: array<u32>;
@group(0) @binding(2) var<storage, read> scales: array<u32>;
@group(0) @binding(3) var<storage, read> blocks: array<u32>;
@group(0) @binding(4) var<storage, read_write> outputs: array<u32>;

const KEPT = 0xffffffffu;

fn half_at(half: u32, old: u32) -> u32 {
    let role = roles[half % params.block_halves];
    if role == KEPT || half >= params.halves { return old; }
    let index = params.first_scale + half / params.block_halves * params.block_scales + role;
    return (scales[index / 2u] >> (index % 2u * 16u)) & 0xffffu;
}

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let word = element_of(at);
    if 2u * word >= params.halves { return; }
    outputs[word] = half_at(2u * word, blocks[word] & 0xffffu) | (half_at(2u * word + 1u, blocks[word] >> 16u) << 16u);
}
