// The matrix cores: squares of SIDE, with f16 operands and f32 sums, that a subgroup of SUBGROUP threads shares.
//
// Operands lie in workgroup memory as quads of f16. They are stored two quads at a time, a piece, which a driver can make one
// store of 16 bytes.

#pragma once

enable f16;
enable wgpu_cooperative_matrix;
// naga wants a whole workgroup to take each branch with a square in it. Only a whole subgroup has to.
diagnostic(off, derivative_uniformity);

#ifdef SMALL_SQUARES
alias Left = coop_mat8x8<f16, A>;
alias Right = coop_mat8x8<f16, B>;
alias Sums = coop_mat8x8<f32, C>;
#else
alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;
#endif

const SIDE_QUADS = SIDE / 4u;

alias Piece = array<vec4<f16>, 2>;

fn piece_of(first: vec4f, second: vec4f) -> Piece {
    return Piece(vec4<f16>(first), vec4<f16>(second));
}

fn piece_of_bits(bits: vec4u) -> Piece {
    return Piece(bitcast<vec4<f16>>(bits.xy), bitcast<vec4<f16>>(bits.zw));
}
