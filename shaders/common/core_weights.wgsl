// A unit as operands of the matrix cores.

#pragma once
#include "unit.wgsl"
#include "cores.wgsl"
#include "multiplicands.wgsl"

// A unit has RUN of them.
fn weight_piece(unit: Unit, piece: u32) -> Piece {
#ifdef STORED_AS_HALVES
    return piece_of_bits(vec4u(unit.words[0], unit.words[1], unit.words[2], unit.words[3]));
#else
    return piece_of(weights_of(unit, 2u * piece), weights_of(unit, 2u * piece + 1u));
#endif
}
