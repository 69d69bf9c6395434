// output = the weights as f32. The whole tensor is taken as one row.
//
// Writing is what takes the time, so a thread makes one quad, and neighbours write neighbours.

#import unit
#if ROTATED
#import rotation
#endif

@group(0) @binding(4) var<storage, read_write> output: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    prepare_format(thread);
    let index = group_index(group) * THREADS + thread;
    let u = min(index / QUADS, params.units - 1u);
    let quad = index % QUADS;
    let second_run = quad >= RUN;

    let unit = load_unit(params.offset, u);
    var chosen = vec4f();
    #unroll
    for (var k = 0u; k < QUADS; k++) {
        chosen = select(chosen, levels(unit, k), k == quad);
    }
    var weights = chosen * select(unit.scale.x, unit.scale.y, second_run) * unit.factor;
#if MINIMUM
    weights -= select(unit.minimum.x, unit.minimum.y, second_run);
#endif
#if ROTATED
    weights = rotate_back(weights, thread);
#endif

    let starts = runs_of(u);
    let place = select(starts.x, starts.y, second_run) + quad % RUN;
    if index / QUADS < params.units && 4u * place < params.cols {
#if RAGGED
        weights = select(output[place], weights, 4u * place + vec4u(0u, 1u, 2u, 3u) < vec4u(params.cols));
#endif
        output[place] = weights;
    }
}
