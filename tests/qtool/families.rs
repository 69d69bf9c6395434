//! Every family that qtool imports, through the real binary.

use serde_json::json;

use crate::support::seeded::Family;
use crate::support::{Scratch, assert_says, checkpoint, weights_of};

const CALIBRATE: &str = "--calibrate text.txt --chunks 8";

fn divergence(scratch: &Scratch, file: &str) -> f64 {
    let report = scratch.json(&format!("inspect {file} --check --against model --text other.txt --chunks 16"));
    report["divergence"]["kld"]["mean"].as_f64().unwrap()
}

#[test]
fn calibration_beats_importance_alone_on_text_that_it_did_not_see() {
    for family in Family::all() {
        let scratch = checkpoint::of_family(&family);
        scratch.write("other.txt", checkpoint::other_text());
        scratch.ok(&format!("quantize model with.gguf --to q4_0 --pure {CALIBRATE} --save-imatrix i.gguf"));
        scratch.ok("quantize model without.gguf --to q4_0 --pure --imatrix i.gguf");
        let [with, without] = ["with.gguf", "without.gguf"].map(|file| divergence(&scratch, file));
        assert!(with < without, "{}: {with} against {without}", family.name);
    }
}

#[test]
fn an_expert_that_sees_no_token_is_reported_and_still_quantized() {
    let mut family = Family::named("granitemoe");
    // Ties go to the first experts, so with equal scores the last two of the five are never chosen.
    family
        .tensors
        .iter_mut()
        .filter(|(name, ..)| name.contains("2.block_sparse_moe.router"))
        .for_each(|(.., router)| router.fill(0.0));
    let scratch = checkpoint::of_family(&family);
    let run = scratch.ok(&format!("quantize model out.gguf --to q4_0 {CALIBRATE} --save-imatrix i.gguf"));
    assert_says(&run.stderr, &["2 experts saw no token", "expert 3 of layer 2, expert 4 of layer 2"]);
    scratch.ok("inspect out.gguf --check --against model --max-error 0.2");
    let counts = weights_of(&scratch.model("i.gguf"), "blk.2.ffn_down_exps.weight.counts");
    assert_eq!(counts, [1024.0, 1024.0, 1024.0, 0.0, 0.0]);
    assert_says(&scratch.ok("quantize model --to q4_0 --imatrix i.gguf").stderr, &["experts that never ran"]);
    let sized = scratch.json(&format!("quantize model sized.gguf --target-bpw 6 {CALIBRATE}"));
    assert!((5.9..=6.0).contains(&sized["bits_per_weight"].as_f64().unwrap()));
}

#[test]
fn what_llama_cpp_would_compute_differently_is_refused_by_name() {
    for (name, key, value) in [
        ("granite", "residual_multiplier", json!(0)),
        ("granitemoe", "num_local_experts", json!(null)),
        ("qwen3_moe", "norm_topk_prob", json!(false)),
        ("qwen3_moe", "mlp_only_layers", json!([1])),
        ("smollm3", "no_rope_layers", json!([1, 0, 1, 0])),
        ("smollm3", "mlp_bias", json!(true)),
        ("deepseek_v3", "topk_method", json!("sinkhorn")),
        ("gemma3_text", "query_pre_attn_scalar", json!(24)),
        ("gemma3_text", "attn_logit_softcapping", json!(30.0)),
        ("gpt_oss", "swiglu_limit", json!(5.0)),
        ("lfm2", "conv_bias", json!(true)),
        (
            "qwen3_next",
            "layer_types",
            json!(["full_attention", "linear_attention", "linear_attention", "full_attention"]),
        ),
    ] {
        let mut family = Family::named(name);
        family.config[key] = value;
        checkpoint::of_family(&family).refuses("quantize model --to q8_0", &[key]);
    }
}

#[test]
fn draft_layers_are_kept_and_not_run() {
    for name in checkpoint::WITH_DRAFTS {
        let scratch = checkpoint::of_family(&checkpoint::with_draft_layer(Family::named(name)));
        Family::named(name).write(&scratch.path("plain"));
        scratch.ok("quantize model kept.gguf --to f32 --equalize");
        scratch.ok("quantize kept.gguf pruned.gguf --to f32 --equalize --prune-layers 4");
        for (file, layers, drafts) in [("kept.gguf", 5, 1), ("pruned.gguf", 4, 0)] {
            let report = scratch.json(&format!("inspect {file} --check"));
            let key = |key: &str| &report["metadata"][format!("{}.{key}", report["architecture"].as_str().unwrap())];
            assert_eq!([key("block_count"), key("nextn_predict_layers")], [layers, drafts], "{name}");
        }
        scratch.ok("eval plain kept.gguf pruned.gguf --text text.txt --chunks 1 --max-kld 1e-6");
        scratch.ok("quantize model --to q4_0 --calibrate text.txt --chunks 1");
    }
}

#[test]
fn pruning_keeps_the_scales_of_layers_that_differ_in_size() {
    let scratch = checkpoint::of_family(&Family::named("glm4_moe"));
    scratch.ok("quantize model plain.gguf --to f32 --prune-layers 1,2");
    scratch.ok("quantize model equalized.gguf --to f32 --prune-layers 1,2 --equalize");
    scratch.ok("inspect equalized.gguf --check --against plain.gguf --max-error 1e-6");
}

#[test]
fn a_multimodal_checkpoint_gives_its_text_model_and_says_so() {
    for name in ["gemma3", "mistral3", "qwen3_5"] {
        let run = checkpoint::of_family(&Family::named(name)).ok("quantize model --to q8_0");
        assert_says(&run.stderr, &["only the text model", "projector"]);
    }
}

#[test]
fn a_missing_expert_is_named() {
    for (expert, words) in
        [("2.mlp.experts.1.up", "no expert 1 for blk.2.ffn_up_exps"), ("experts.2.", "its sizes call for")]
    {
        let mut family = Family::named("qwen3_moe");
        family.tensors.retain(|(name, ..)| !name.contains(expert));
        checkpoint::of_family(&family).refuses("quantize model --to q8_0", &[words]);
    }
}
