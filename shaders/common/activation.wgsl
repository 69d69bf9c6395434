// The activation functions, of which a flag names one. Each gives a value and its slope.

#pragma once

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(clamp(-x, -40.0, 30.0)));
}

// `x * sigmoid(inner)`.
fn swish(x: f32, inner: f32, inner_slope: f32) -> vec2f {
    let share = sigmoid(inner);
    return vec2f(x * share, share * (1.0 + x * sigmoid(-inner) * inner_slope));
}

// `cap` is for SOFT_CAP.
fn activation(x: f32, cap: f32) -> vec2f {
#ifdef SIGMOID
    return sigmoid(x) * vec2f(1.0, sigmoid(-x));
#elif defined(SILU)
    return swish(x, x, 1.0);
#elif defined(GELU)
    return swish(x, 1.595769 * (x + 0.044715 * x * x * x), 1.595769 * (1.0 + 3.0 * 0.044715 * x * x));
#elif defined(SQUARED_RELU)
    return max(x, 0.0) * vec2f(x, 2.0);
#elif defined(SOFT_CAP)
    let capped = 2.0 * sigmoid(2.0 * x / cap) - 1.0;
    return vec2f(cap * capped, 1.0 - capped * capped);
#elif defined(CLAMPED_SWIGLU)
    return swish(min(x, 7.0), 1.702 * min(x, 7.0), 1.702) * vec2f(1.0, f32(x <= 7.0));
#else
    return vec2f(x, 1.0);
#endif
}

// What the activation of a gate is multiplied by.
fn gated(up: f32) -> vec2f {
#ifdef CLAMPED_SWIGLU
    return vec2f(clamp(up, -7.0, 7.0) + 1.0, f32(abs(up) <= 7.0));
#else
    return vec2f(up, 1.0);
#endif
}
