// Interleaved MXFP4 blocks, padded to five words, into floats: a thread for each element.

@group(0) @binding(0) var<storage, read> blocks: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: array<u32>;
@group(0) @binding(2) var<uniform> block_count: u32;

@compute @workgroup_size(32)
fn expand(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32) {
    if group.x >= block_count {
        return;
    }
    let e = blocks[5u * group.x];
    let code = (blocks[5u * group.x + 1u + i / 8u] >> (i % 8u * 4u)) & 15u;
    var magnitudes = array(0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0);
    let bits = bitcast<u32>(magnitudes[code & 7u]);

    // In integers, which neither flush nor overflow by surprise.
    let exponent = i32(bits >> 23u) + i32(e) - 127;
    var result = select((u32(exponent) << 23u) | (bits & 0x7fffffu), 0u, bits == 0u || exponent < 1);
    result = select(result, 0x7f800000u, exponent > 254) | ((code & 8u) << 28u);
    output[32u * group.x + i] = select(result, 0x7fc00000u, e == 255u);
}
