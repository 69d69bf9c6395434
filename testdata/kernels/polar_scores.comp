#version 450
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_EXT_shader_16bit_storage : require
// One head of q4_polar scores from an unrotated query: a workgroup decodes a whole key.

layout(local_size_x = 32) in;
layout(std430, binding = 0) readonly buffer Keys { uint keys[]; };
layout(std430, binding = 1) readonly buffer Query { float query[]; };
layout(std430, binding = 2) writeonly buffer Scores { float scores[]; };
layout(push_constant) uniform Push {
    uint rows, head_size, use_qjl, key_offset, query_offset, out_offset;
} push;

const float MAGNITUDES[8] = float[8](
    0.1317577823, 0.3978971029, 0.6723921169, 0.9626409783, 1.279739752, 1.643041510, 2.093562707, 2.754354807);
const uint UPWARD[4] = uint[4](0x3a34cb04u, 0xa3cbe854u, 0xda7910f5u, 0x972526b1u);

shared float values[128];

uint byte_at(uint at) {
    return (keys[at / 4u] >> (at % 4u * 8u)) & 255u;
}

void main() {
    uint thread = gl_LocalInvocationID.x;
    uint block = push.key_offset + gl_WorkGroupID.x * 82u;
    for (uint i = thread; i < 128u; i += 32u) {
        uint code = (byte_at(block + 2u + i / 2u) >> (i % 2u * 4u)) & 15u;
        float level = code < 8u ? -MAGNITUDES[7u - code] : MAGNITUDES[code - 8u];
        bool up = ((UPWARD[i / 32u] >> (i % 32u)) & 1u) == (byte_at(block + 66u) & 1u);
        values[i] = level + float(push.use_qjl) * (up ? 0.04419417382 : -0.04419417382);
    }
    barrier();
    for (uint h = 1u; h < 128u; h *= 2u) {
        for (uint pair = thread; pair < 64u; pair += 32u) {
            uint j = pair / h * 2u * h + pair % h;
            float a = values[j];
            float b = values[j + h];
            values[j] = a + b;
            values[j + h] = a - b;
        }
        barrier();
    }
    if (thread == 0u) {
        float sum = 0.0;
        for (uint i = 0u; i < push.head_size; i++) {
            sum += values[i] * query[push.query_offset + i];
        }
        float d = unpackHalf2x16(byte_at(block) | (byte_at(block + 1u) << 8u)).x;
        scores[push.out_offset + gl_WorkGroupID.x] = sum * d / 128.0;
    }
}
