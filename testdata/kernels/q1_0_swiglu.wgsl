// Fused SwiGLU on two q1_0 buffers: a workgroup for each row of a 2-D grid, a thread for each bit of a block.

struct Params {
    rows: u32,
    cols: u32,
    blocks_per_row: u32,
    grid_width: u32,
}

@group(0) @binding(0) var<storage, read> gate: array<u32>;
@group(0) @binding(1) var<storage, read> up: array<u32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;
@group(1) @binding(0) var<uniform> params: Params;

var<workgroup> sums: array<vec2f, 128>;

fn bytes_from(at: u32) -> vec2u {
    return vec2u(gate[at / 4u], up[at / 4u]) >> vec2u(at % 4u * 8u);
}

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32) {
    let row = group.y * params.grid_width + group.x;
    if row >= params.rows {
        return;
    }
    var sum = vec2f();
    for (var block = 0u; block < params.blocks_per_row; block++) {
        let at = (row * params.blocks_per_row + block) * 18u;
        let d = vec2f(unpack2x16float(bytes_from(at).x).x, unpack2x16float(bytes_from(at).y).x);
        let bits = (bytes_from(at + 2u + i / 8u) >> vec2u(i % 8u)) & vec2u(1u);
        sum += (2.0 * d * vec2f(bits) - d) * input[block * 128u + i];
    }
    sums[i] = sum;
    workgroupBarrier();
    if i == 0u {
        var total = vec2f();
        for (var k = 0u; k < 128u; k++) {
            total += sums[k];
        }
        output[row] = total.x / (1.0 + exp(min(-total.x, 80.0))) * total.y;
    }
}
