// Kernels with a thread for each element of a block of `rows` by `columns`.

#import forward

struct Element {
    row: u32,
    column: u32,
    index: u32,
    is_surplus: bool,
}

fn element(at: Invocation) -> Element {
    let index = group_of(at) * THREADS + at.thread;
    return Element(index % given.rows, index / given.rows, index, index / given.rows >= given.columns);
}

// `mode` says whether to add.
fn put(index: u32, value: f32) {
    if given.mode == 0u {
        result[index] = value;
    } else {
        result[index] += value;
    }
}

@compute @workgroup_size(THREADS)
fn zero(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    result[e.index] = 0.0;
}

// a: the source's start and stride, and a run of rows to take from each period. b: the result's start and stride.
@compute @workgroup_size(THREADS)
fn copy(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    let source = given.a.x + e.column * given.a.y + e.row / given.a.z * given.a.w + e.row % given.a.z;
    put(given.b.x + e.column * given.b.y + e.row, given.scale * first[source]);
}

// For each column the list has where it comes from, where it goes, and a factor.
@compute @workgroup_size(THREADS)
fn move_columns(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    let entry = 3u * e.column;
    put(list[entry + 1u] * given.rows + e.row, listed(entry + 2u) * first[list[entry] * given.rows + e.row]);
}

// a.x: how many factors the list has.
@compute @workgroup_size(THREADS)
fn scale_columns(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    result[e.index] *= listed(e.column % given.a.x);
}

// After matmul: its products, each token's factor from `shrink`, and biases.
// a: whether there are biases, and the first. b: the result's start and stride. The list has the matrix's own scale.
@compute @workgroup_size(THREADS)
fn finish_linear(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    var value = first[e.index] * second[e.column] * listed(0u);
    if given.a.x != 0u {
        value += third[given.a.y + e.row];
    }
    put(given.b.x + e.column * given.b.y + e.row, given.scale * value);
}

// A row is a pair. a: a head's width, the pairs that turn in it, the chunk's length, and whether a pair are neighbours.
@compute @workgroup_size(THREADS)
fn rope(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    let pair = e.row % given.a.y;
    let turn = 2u * (e.column % given.a.z * given.a.y + pair);
    let places = e.index / given.a.y * given.a.x + select(pair + vec2u(0u, given.a.y), 2u * pair + vec2u(0u, 1u), given.a.w != 0u);
    let values = vec2f(result[places.x], result[places.y]);
    result[places.x] = values.x * listed(turn + 1u) - values.y * listed(turn);
    result[places.y] = values.x * listed(turn) + values.y * listed(turn + 1u);
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(clamp(-x, -40.0, 30.0)));
}

// `mode` is the activation, `scale` its cap, and a.x whether `first` has gates.
@compute @workgroup_size(THREADS)
fn activate(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    var up = 1.0;
    var x = result[e.index];
    if given.a.x != 0u {
        up = x;
        x = first[e.index];
    }
    switch given.mode {
        case 1u: { x = sigmoid(x); }
        case 2u: { x *= sigmoid(x); }
        case 3u: { x *= sigmoid(1.595769 * (x + 0.044715 * x * x * x)); }
        case 4u: { x = given.scale * (2.0 * sigmoid(2.0 * x / given.scale) - 1.0); }
        case 5u: {
            up = clamp(up, -7.0, 7.0) + 1.0;
            x = min(x, 7.0) * sigmoid(1.702 * min(x, 7.0));
        }
        default: {}
    }
    result[e.index] = up * x;
}

// An element is a run of a.x values, which are rounded to 255 steps.
@compute @workgroup_size(THREADS)
fn round_to_int8(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    let start = e.index * given.a.x;
    var peak = 0.0;
    for (var i = start; i < start + given.a.x; i++) {
        peak = max(peak, abs(first[i]));
    }
    let step = peak / 127.0;
    let inverse = select(0.0, 1.0 / step, step > 1.2e-38);
    for (var i = start; i < start + given.a.x; i++) {
        result[i] = round(first[i] * inverse) * step;
    }
}

// An element is a line of the source. a: its start, the steps along and between lines, and their length.
@compute @workgroup_size(THREADS)
fn squares(at: Invocation) {
    let e = element(at);
    if e.is_surplus { return; }
    var sum = 0.0;
    for (var i = 0u; i < given.a.w; i++) {
        let value = first[given.a.x + i * given.a.y + e.index * given.a.z];
        sum += value * value;
    }
    result[e.index] = sum;
}
