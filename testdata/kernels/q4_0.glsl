layout(binding = 0) readonly buffer Weights { uint weights[]; };

uint byte_at(uint at) {
    return (weights[at / 4u] >> (at % 4u * 8u)) & 255u;
}

float half_at(uint at) {
    return unpackHalf2x16(byte_at(at) | (byte_at(at + 1u) << 8)).x;
}
