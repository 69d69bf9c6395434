// Converts every f16 with the built-in, for the host to see whether it can be trusted.

@group(0) @binding(4) var<storage, read_write> output: array<vec2f>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    output[id.x] = unpack2x16float((2u * id.x) | ((2u * id.x + 1u) << 16u));
}
