// From a router's logits, each token's experts and their weights, the best first. A workgroup takes a token.

#include "grid.wgsl"
#include "reduce.wgsl"

struct Params {
    tokens: u32,
    used: u32,
    // Experts are chosen only from the `used_groups` groups whose best two rank highest.
    groups: u32,
    used_groups: u32,
    scale: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> logits: array<f32>;
// Added to the scores for ranking, and not for weighing.
@group(0) @binding(2) var<storage, read> biases: array<f32>;
@group(0) @binding(3) var<storage, read_write> experts: array<u32>;
@group(0) @binding(4) var<storage, read_write> weights: array<f32>;

const LOWEST = -3e38;

var<workgroup> scores: array<f32, COUNT>;
var<workgroup> ranking: array<u32, COUNT>;
var<workgroup> group_ranking: array<f32, COUNT>;
var<workgroup> chosen: array<u32, COUNT>;

// An integer that sorts as the float does, even if that is not finite. Each expert then has one rank, and no other id is written.
fn ordered(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
}

fn ranked_score(expert: u32) -> f32 {
#ifdef BIASES
    return scores[expert] + biases[expert];
#else
    return scores[expert];
#endif
}

fn keep_best_groups(thread: u32) {
    let each = COUNT / params.groups;
    for (var group = thread; group < params.groups; group += THREADS) {
        var best = vec2f(LOWEST);
        for (var expert = group * each; expert < (group + 1u) * each; expert++) {
            let score = ranked_score(expert);
            best = vec2f(max(best.x, score), max(best.y, min(best.x, score)));
        }
        group_ranking[group] = best.x + select(0.0, best.y, each > 1u);
    }
    workgroupBarrier();
    for (var expert = thread; expert < COUNT; expert += THREADS) {
        let own = expert / each;
        var rank = 0u;
        for (var other = 0u; other < params.groups; other++) {
            rank += u32(group_ranking[other] > group_ranking[own] || (group_ranking[other] == group_ranking[own] && other < own));
        }
        if rank >= params.used_groups {
            ranking[expert] = 0u;
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(at: Invocation) {
    let token = group_of(at);
    if token >= params.tokens { return; }
#ifdef SOFTMAX
    var top = LOWEST;
    for (var expert = at.thread; expert < COUNT; expert += THREADS) {
        top = max(top, logits[token * COUNT + expert]);
    }
    top = workgroup_max(top, at.thread);
    var total = 0.0;
    for (var expert = at.thread; expert < COUNT; expert += THREADS) {
        total += exp(logits[token * COUNT + expert] - top);
    }
    total = workgroup_sum(total, at.thread);
#endif
    for (var expert = at.thread; expert < COUNT; expert += THREADS) {
#ifdef SOFTMAX
        scores[expert] = exp(logits[token * COUNT + expert] - top) / total;
#else
        scores[expert] = 1.0 / (1.0 + exp(min(-logits[token * COUNT + expert], 80.0)));
#endif
        ranking[expert] = ordered(ranked_score(expert));
    }
    workgroupBarrier();
    if params.used_groups < params.groups {
        keep_best_groups(at.thread);
    }

    for (var expert = at.thread; expert < COUNT; expert += THREADS) {
        let own = ranking[expert];
        var rank = 0u;
        for (var other = 0u; other < COUNT; other++) {
            rank += u32(ranking[other] > own) + u32(ranking[other] == own) * u32(other < expert);
        }
        chosen[rank] = expert;
    }
    workgroupBarrier();
    for (var slot = at.thread; slot < params.used; slot += THREADS) {
        var sum = 1.0;
#ifdef RENORMALISES
        sum = 1e-37;
        for (var other = 0u; other < params.used; other++) {
            sum += scores[chosen[other]];
        }
#endif
        experts[token * params.used + slot] = chosen[slot];
        weights[token * params.used + slot] = params.scale * scores[chosen[slot]] / sum;
    }
}
