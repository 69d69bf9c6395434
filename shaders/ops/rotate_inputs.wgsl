// Runs before a product with a rotated format. Rotating the inputs once spares rotating every block back.

#import unit
#import rotation

@group(0) @binding(3) var<storage, read> inputs: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> rotated: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let quads = params.tokens * params.input_stride;
    let index = group_index(group) * THREADS + thread;
    let result = rotate(inputs[min(index, quads - 1u)], thread);
#if INT8
    let place = index;
#else
    // As `load_input` wants them: by quad within the unit, then by unit.
    let quad = index % params.input_stride;
    let place = index - quad + quad % QUADS * params.units + quad / QUADS;
#endif
    if index < quads {
        rotated[place] = result;
    }
}
