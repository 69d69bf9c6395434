// Kernels for d6, the format that codec.py defines. A thread takes a block, or in `add_up` a row.

struct Params {
    rows: u32,
    blocks_per_row: u32,
}

@group(0) @binding(0) var<storage, read> scales: array<u32>;
@group(0) @binding(1) var<storage, read> codes: array<array<u32, 6>>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;
@group(0) @binding(3) var<uniform> params: Params;
@group(0) @binding(4) var<storage, read> input: array<f32>;
@group(0) @binding(5) var<storage, read_write> sums: array<f32>;

// By hand, since some drivers' unpack2x16float makes zeros of subnormals.
fn scale(block: u32) -> f32 {
    let bits = extractBits(scales[block / 2u], block % 2u * 16u, 16u);
    let magnitude = bits & 0x7fffu;
    let normal = bitcast<f32>((magnitude << 13u) + (112u << 23u));
    return select(normal, f32(magnitude) * 0x1p-24f, magnitude < 0x400u) * select(1.0, -1.0, bits >= 0x8000u);
}

fn level(block: u32, place: u32) -> f32 {
    let low = extractBits(codes[block][place / 8u], place % 8u * 4u, 4u);
    let high = extractBits(codes[block][4u + place / 16u], place % 16u * 2u, 2u);
    return f32(low | (high << 4u)) - 32.0;
}

@compute @workgroup_size(64)
fn dequant(@builtin(global_invocation_id) thread: vec3u) {
    let block = thread.x;
    if block >= params.rows * params.blocks_per_row {
        return;
    }
    for (var place = 0u; place < 32u; place++) {
        output[32u * block + place] = scale(block) * level(block, place);
    }
}

@compute @workgroup_size(64)
fn multiply(@builtin(global_invocation_id) thread: vec3u) {
    let block = thread.x;
    if block >= params.rows * params.blocks_per_row {
        return;
    }
    var sum = 0.0;
    for (var place = 0u; place < 32u; place++) {
        sum += level(block, place) * input[block % params.blocks_per_row * 32u + place];
    }
    sums[block] = scale(block) * sum;
}

@compute @workgroup_size(64)
fn add_up(@builtin(global_invocation_id) thread: vec3u) {
    let row = thread.x;
    if row >= params.rows {
        return;
    }
    var sum = 0.0;
    for (var block = 0u; block < params.blocks_per_row; block++) {
        sum += sums[row * params.blocks_per_row + block];
    }
    output[row] = sum;
}
