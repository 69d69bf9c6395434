//! Which type each tensor gets, and why.

use serde_json::Value;

use crate::support::models::{Shape, TINY, one_matrix};
use crate::support::{Scratch, assert_says, entries, tensor};

fn plan(shape: Shape, flags: &str) -> Value {
    Scratch::with(&shape.hollow()).json(&format!("quantize in.gguf --dry-run {flags}"))
}

fn type_of<'a>(plan: &'a Value, name: &str) -> &'a str {
    tensor(plan, name)["to"].as_str().unwrap()
}

fn layers_with(plan: &Value, layers: u32, role: &str, format: &str) -> Vec<u32> {
    (0..layers).filter(|layer| type_of(plan, &format!("blk.{layer}.{role}")) == format).collect()
}

/// The expected layers are those of llama.cpp's own snapshots.
#[test]
fn mixes_match_upstream() {
    let untied = Shape { layers: 28, tied: false, ..TINY };
    let q4_k_m = plan(untied, "--to q4_k_m");
    for role in ["attn_v", "ffn_down"] {
        assert_eq!(layers_with(&q4_k_m, 28, role, "q6_k"), [0, 1, 2, 5, 8, 11, 14, 17, 20, 23, 24, 25, 26, 27]);
    }
    assert_eq!(["output", "token_embd", "output_norm"].map(|name| type_of(&q4_k_m, name)), ["q6_k", "q4_k", "f16"]);

    let q4_k_s = plan(untied, "--to Q4-K-S");
    assert_eq!(layers_with(&q4_k_s, 28, "attn_v", "q5_k"), [0, 1, 2, 3]);
    assert_eq!(layers_with(&q4_k_s, 28, "ffn_down", "q5_k"), [0, 1, 2]);

    let large = plan(Shape { layers: 80, heads: 8, key_heads: 1, ..untied }, "--to q4_k_m");
    assert_eq!(["q5_k", "q6_k"].map(|format| layers_with(&large, 80, "attn_v", format).len()), [40, 40]);
}

#[test]
fn our_presets_protect_the_embedding_and_the_output() {
    for (preset, embedding) in [("q4_polar", "q5_k"), ("turbo3", "q4_k"), ("mxfp4", "q4_k")] {
        let untied = plan(Shape { tied: false, ..TINY }, &format!("--to {preset}"));
        assert_eq!(
            ["output", "token_embd", "blk.0.attn_v"].map(|name| type_of(&untied, name)),
            ["q6_k", embedding, preset]
        );
        assert_eq!(type_of(&plan(TINY, &format!("--to {preset}")), "token_embd"), "q6_k");
    }
}

#[test]
fn a_table_read_by_row_is_never_polar() {
    let pure = plan(Shape { tied: false, ..TINY }, "--to q4_polar --pure");
    assert_eq!(["output", "token_embd"].map(|name| type_of(&pure, name)), ["q4_polar", "q5_k"]);
    for flag in ["--token-embedding-type", "--output-tensor-type"] {
        let scratch = Scratch::with(&TINY.hollow());
        scratch.refuses(&format!("quantize in.gguf --to q4_0 {flag} q4_polar"), &["token_embd.weight", "read by row"]);
    }
}

#[test]
fn flags_beat_the_mix() {
    let flags = "--to q4_k_m --token-embedding-type Q8_0 --output-tensor-type f32";
    let untied = plan(Shape { tied: false, ..TINY }, flags);
    assert_eq!(["token_embd", "output"].map(|name| type_of(&untied, name)), ["q8_0", "f32"]);
    assert_eq!(type_of(&plan(TINY, flags), "token_embd"), "q8_0");
    assert_eq!(type_of(&plan(TINY, "--to q4_k_m --output-tensor-type q5_0"), "token_embd"), "q5_0");
    assert_eq!(type_of(&plan(TINY, "--to q4_k_m --pure"), "token_embd"), "q4_k");
}

#[test]
fn rows_that_do_not_fit_fall_back() {
    let scratch = Scratch::with(&one_matrix(96, 2));
    let fallbacks = [("q4_k", "q5_0"), ("q5_k", "q5_1"), ("q6_k", "q8_0"), ("q2_k", "q4_0"), ("iq4_xs", "iq4_nl")];
    for (preset, fallback) in fallbacks.into_iter().chain([("q4_polar", "q5_0"), ("turbo3", "q4_0"), ("q1_0", "q4_0")])
    {
        assert_eq!(
            type_of(&scratch.json(&format!("quantize in.gguf --dry-run --to {preset}")), "blk.0.ffn_up"),
            fallback
        );
    }
    assert_says(
        &scratch.ok("quantize in.gguf --to q4_k --dry-run").stderr,
        &["q4_k to q5_0", "100.0%", "rows of 96", "block of 256"],
    );
    scratch.refuses("quantize in.gguf --to q4_k --strict", &["--strict", "blk.0.ffn_up.weight", "rows of 96"]);

    assert_eq!(type_of(&Scratch::with(&one_matrix(33, 2)).json("quantize in.gguf --to q4_k"), "blk.0.ffn_up"), "f16");
    assert_eq!(
        type_of(&plan(Shape { width: 896, ..TINY }, "--to q8_0 --token-embedding-type q4_k"), "token_embd"),
        "q5_0"
    );
}

#[test]
fn a_dry_run_tells_the_true_size_and_writes_nothing() {
    let scratch = Scratch::with(&TINY.hollow());
    let dry = scratch.json("quantize in.gguf --to q3_k_m --dry-run");
    assert_eq!(scratch.files(), ["in.gguf"]);
    assert!(entries(&dry["tensors"]).all(|tensor| tensor.get("rel_rmse").is_none() && tensor["reason"].is_string()));

    scratch.ok("quantize in.gguf out.gguf --to q3_k_m");
    assert_eq!(dry["output_bytes"], scratch.read("out.gguf").len());
    let (bytes, weights) =
        scratch.model("out.gguf").tensors().iter().fold((0, 0), |sum, t| (sum.0 + t.bytes(), sum.1 + t.weights()));
    assert!((dry["bits_per_weight"].as_f64().unwrap() - 8.0 * bytes as f64 / weights as f64).abs() < 1e-9);
}

#[test]
fn a_near_miss_gets_a_suggestion() {
    let scratch = Scratch::with(&TINY.hollow());
    scratch.refuses("quantize in.gguf --to q4km", &["did you mean q4_k_m"]);
    scratch.refuses("quantize in.gguf --to q8_k", &["no preset"]);
    scratch.refuses("quantize in.gguf --to mxfp4_interleaved", &["never written"]);
    scratch.refuses("quantize in.gguf --to q4_0 --output-tensor-type mxfp4_interleaved", &["cannot write"]);
}
