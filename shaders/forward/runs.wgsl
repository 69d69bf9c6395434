// Kernels with a workgroup for each of `columns` runs of `rows` values.

#import forward

var<workgroup> parts: array<f32, THREADS>;

// The sum of every thread's value, or the largest.
fn combine(value: f32, thread: u32, is_sum: bool) -> f32 {
    workgroupBarrier();
    parts[thread] = value;
    for (var half = THREADS / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if thread < half {
            parts[thread] = select(max(parts[thread], parts[thread + half]), parts[thread] + parts[thread + half], is_sum);
        }
    }
    workgroupBarrier();
    return parts[0];
}

// `second` has the gains and `third` the biases. `scale` is epsilon. a: whether to take the mean off, and to add biases.
@compute @workgroup_size(THREADS)
fn norm(at: Invocation) {
    if group_of(at) >= given.columns { return; }
    let start = group_of(at) * given.rows;
    var mean = 0.0;
    if given.a.x != 0u {
        for (var i = at.thread; i < given.rows; i += THREADS) {
            mean += first[start + i];
        }
        mean = combine(mean, at.thread, true) / f32(given.rows);
    }
    var squares = 0.0;
    for (var i = at.thread; i < given.rows; i += THREADS) {
        squares += (first[start + i] - mean) * (first[start + i] - mean);
    }
    let factor = inverseSqrt(combine(squares, at.thread, true) / f32(given.rows) + given.scale);
    for (var i = at.thread; i < given.rows; i += THREADS) {
        var value = (first[start + i] - mean) * factor * second[i];
        if given.a.y != 0u {
            value += third[i];
        }
        result[start + i] = value;
    }
}

// For each token, the power of two that brings its largest value to about 1024. A massive activation then fits f16, even
// after a rotation, and a token of tiny values keeps its precision.
@compute @workgroup_size(THREADS)
fn find_factors(at: Invocation) {
    if group_of(at) >= given.columns { return; }
    var peak = 1e-20;
    for (var i = at.thread; i < given.rows; i += THREADS) {
        peak = max(peak, abs(first[group_of(at) * given.rows + i]));
    }
    peak = combine(peak, at.thread, false);
    if at.thread == 0u {
        result[group_of(at)] = bitcast<f32>(bitcast<u32>(peak) & 0x7f800000u) / 1024.0;
    }
}

// Before matmul: divides each token by its factor, and pads it with zeros to a.x values.
@compute @workgroup_size(THREADS)
fn shrink(at: Invocation) {
    let token = group_of(at);
    if token >= given.columns { return; }
    for (var i = at.thread; i < given.a.x; i += THREADS) {
        result[token * given.a.x + i] = select(0.0, first[token * given.rows + min(i, given.rows - 1u)] / second[token], i < given.rows);
    }
}
