// What the kernels that run a model share. They work on f32 matrices, a column after another.

// `Arguments` in src/gpu/workspace/kernels.rs is its twin. Each kernel says what it makes of them.
struct Arguments {
    rows: u32,
    columns: u32,
    scale: f32,
    mode: u32,
    a: vec4u,
    b: vec4u,
}

@group(0) @binding(0) var<uniform> given: Arguments;
// A short list that comes with the dispatch.
@group(0) @binding(1) var<storage, read> list: array<u32>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;
@group(0) @binding(3) var<storage, read> first: array<f32>;
@group(0) @binding(4) var<storage, read> second: array<f32>;
@group(0) @binding(5) var<storage, read> third: array<f32>;

struct Invocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
}

// The grid is folded into two dimensions, which leaves surplus groups at its end.
fn group_of(at: Invocation) -> u32 {
    return at.group.y * at.groups.x + at.group.x;
}

fn listed(index: u32) -> f32 {
    return bitcast<f32>(list[index]);
}
