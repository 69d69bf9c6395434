#version 450
// One head of turbo3 scores from a query that is already rotated, with a stride between tokens.

layout(local_size_x = 32) in;
layout(std430, binding = 0) readonly buffer Query { float query[]; };
layout(std430, binding = 1) readonly buffer Keys { uint keys[]; };
layout(std430, binding = 2) writeonly buffer Scores { float scores[]; };
layout(push_constant) uniform Push {
    uint head_size, key_count, stride_in_parts, head, head_offset;
} push;

const float LEVELS[8] = float[8](-0.190685, -0.117832, -0.065717, -0.021460, 0.021460, 0.065717, 0.117832, 0.190685);

shared float sums[32];

uint byte_at(uint at) {
    return (keys[at / 4u] >> (at % 4u * 8u)) & 255u;
}

void main() {
    uint thread = gl_LocalInvocationID.x;
    uint part = push.head_offset + (gl_WorkGroupID.x * push.stride_in_parts + thread / 8u) * 14u;
    uint low = byte_at(part + 2u + thread % 8u);
    uint high = byte_at(part + 10u + thread % 8u / 2u) >> (thread % 2u * 4u);
    float sum = 0.0;
    for (uint i = 0u; i < 4u; i++) {
        sum += LEVELS[((low >> (2u * i)) & 3u) + ((high >> i) & 1u) * 4u] * query[push.head * push.head_size + thread * 4u + i];
    }
    sums[thread] = sum * unpackHalf2x16(byte_at(part) | (byte_at(part + 1u) << 8u)).x;
    barrier();
    for (uint distance = 16u; distance > 0u; distance /= 2u) {
        if (thread < distance) {
            sums[thread] += sums[thread + distance];
        }
        barrier();
    }
    if (thread == 0u) {
        scores[push.head * push.key_count + gl_WorkGroupID.x] = sums[0];
    }
}
