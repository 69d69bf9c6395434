// A plain q4_0 matrix-vector product: one workgroup for each row and token.
// A block is an f16 scale and 16 bytes. Byte j has weight j in its low nibble, and weight j + 16 in its high one.

struct Params {
    rows: u32,
    blocks_per_row: u32,
    weight_offset: u32,
    grid_width: u32,
}

@group(0) @binding(0) var<storage, read> weights: array<u32>;
@group(0) @binding(1) var<storage, read> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;
@group(0) @binding(3) var<uniform> params: Params;

// wrong.toml makes this 2^-25, a slip that hand-written f16 conversions are prone to.
override SUBNORMAL_STEP = 0x1p-24f;

const THREADS = 32u;
var<workgroup> sums: array<f32, THREADS>;

fn byte_at(at: u32) -> u32 {
    return (weights[at / 4u] >> (at % 4u * 8u)) & 0xffu;
}

fn half_at(at: u32) -> f32 {
    let bits = byte_at(at) | (byte_at(at + 1u) << 8u);
    let magnitude = bits & 0x7fffu;
    let normal = bitcast<f32>((magnitude << 13u) + (112u << 23u));
    let subnormal = f32(magnitude) * SUBNORMAL_STEP;
    return select(normal, subnormal, magnitude < 0x400u) * select(1.0, -1.0, bits >= 0x8000u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group.y * params.grid_width + group.x;
    let token = group.z;
    if row >= params.rows {
        return;
    }

    var sum = 0.0;
    for (var block = thread; block < params.blocks_per_row; block += THREADS) {
        let at = params.weight_offset + (row * params.blocks_per_row + block) * 18u;
        let first = (token * params.blocks_per_row + block) * 32u;
        var products = 0.0;
        for (var j = 0u; j < 16u; j++) {
            let codes = byte_at(at + 2u + j);
            products += (f32(codes & 15u) - 8.0) * input[first + j];
            products += (f32(codes >> 4u) - 8.0) * input[first + j + 16u];
        }
        sum += half_at(at) * products;
    }

    sums[thread] = sum;
    workgroupBarrier();
    if thread == 0u {
        var total = 0.0;
        for (var i = 0u; i < THREADS; i++) {
            total += sums[i];
        }
        output[token * params.rows + row] = total;
    }
}
