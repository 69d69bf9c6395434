// Where order_inputs.wgsl leaves matmul's inputs, in pieces of 16 bytes. Four pieces of each token lie together, and then the next
// four of each, so that a step reads one run of memory.

#pragma once
#include "params.wgsl"

fn piece_at(token: u32, piece: u32) -> u32 {
    return (piece / 4u * params.tokens + token) * 4u + piece % 4u;
}
