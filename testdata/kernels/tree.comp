// A q4_0 product written as ggml's Vulkan shaders are: an include, defines, specialization constants, and two views of
// one binding. Tests plant bugs in it. tree.spv is this without the hint to unroll, from `glslc -DBLOCK_BYTES=18u`.
#version 450

#include "q4_0.glsl"

layout(constant_id = 0) const uint THREADS = 1;
layout(local_size_x_id = 0) in;

layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 1) readonly buffer InputQuads { vec4 input_quads[]; };
layout(binding = 2) writeonly buffer Outputs { float outputs[]; };
layout(push_constant) uniform Params { uint rows; uint blocks_per_row; uint first_block; uint grid_width; } p;

shared float sums[THREADS];

void main() {
    uint thread = gl_LocalInvocationID.x;
    uint row = gl_WorkGroupID.y * p.grid_width + gl_WorkGroupID.x;
    if (row >= p.rows) return;

    sums[thread] = 0.0;
    for (uint block = thread; block < p.blocks_per_row; block += THREADS) {
        uint index = row * p.blocks_per_row + block;
        uint at = (p.first_block + index) * BLOCK_BYTES;
        float products = 0.0;
        [[unroll]] for (uint j = 0u; j < 16u; j++) {
            uint codes = byte_at(at + 2u + j);
            products += (float(codes & 15u) - 8.0) * inputs[block * 32u + j];
            products += (float(codes >> 4) - 8.0) * input_quads[block * 8u + 4u + j / 4u][j % 4u];
        }
        sums[thread] += half_at(at) * products;
    }
    for (uint stride = 1u; stride < THREADS; stride *= 2u) {
        barrier();
        if (thread % (2u * stride) == 0u) sums[thread] += sums[thread + stride];
    }
    if (thread == 0u) outputs[row] = sums[0];
}
