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
fn fused_experts_with_a_row_for_each_input_give_the_same_model() {
    let mut family = Family::named("qwen3_vl_moe");
    let expected = checkpoint::of_family(&family);
    for (_, shape, weights) in family.tensors.iter_mut().filter(|(name, ..)| name.contains(".experts.")) {
        let (rows, columns) = (shape[1] as usize, shape[2] as usize);
        let turned =
            |matrix: &[f32]| Vec::from_iter((0..rows * columns).map(|at| matrix[at % rows * columns + at / rows]));
        *weights = weights.chunks(rows * columns).flat_map(turned).collect();
        shape.swap(1, 2);
    }
    let [turned, expected] = [checkpoint::of_family(&family), expected].map(|scratch| {
        scratch.ok("quantize model out.gguf --to f32");
        scratch.read("out.gguf")
    });
    assert!(turned == expected);
}

#[test]
fn draft_layers_make_a_file_of_their_own_with_the_whole_models_tensors() {
    for name in checkpoint::WITH_DRAFTS {
        let scratch = checkpoint::of_family(&checkpoint::with_draft_layer(Family::named(name)));
        scratch.ok("quantize model whole.gguf --to f32");
        scratch.ok("quantize model --mtp --to f32,q4_k_m -o .");
        scratch.ok("inspect mtp-model-F32.gguf mtp-model-Q4_K_M.gguf --check");
        let (whole, draft) = (scratch.model("whole.gguf"), scratch.model("mtp-model-F32.gguf"));
        let names = whole.tensors().iter().map(|tensor| tensor.name());
        let names = Vec::from_iter(names.filter(|name| !name.starts_with("blk.") || name.starts_with("blk.4.")));
        assert_eq!(Vec::from_iter(draft.tensors().iter().map(|tensor| tensor.name())), names);
        assert!(names.iter().all(|name| weights_of(&draft, name) == weights_of(&whole, name)));
    }
    checkpoint::of_family(&Family::named("qwen3")).refuses("quantize model --mtp --to q8_0", &["no draft"]);
}

#[test]
fn a_qwen3_reranker_gets_the_rows_of_its_two_answers_as_a_head() {
    let scratch = checkpoint::of_family(&Family::named("qwen3"));
    scratch.ok("quantize model chat.gguf --to f32");
    scratch.write("model/README.md", "# Qwen3-Reranker-0.6B\n");
    scratch.refuses("quantize model --to f32", &["reranker", "\"yes\""]);

    let mut tokenizer = crate::support::seeded::tokenizer();
    let answers =
        [(262, "no"), (263, "yes")].map(|(id, content)| json!({ "id": id, "content": content, "special": false }));
    tokenizer["added_tokens"].as_array_mut().unwrap().extend(answers);
    scratch.write("model/tokenizer.json", tokenizer.to_string());
    scratch.ok("quantize model out.gguf --to f32");
    let (output, reranker) = (weights_of(&scratch.model("chat.gguf"), "output.weight"), scratch.model("out.gguf"));
    assert_eq!(weights_of(&reranker, "cls.output.weight"), [&output[263 * 64..], &output[262 * 64..263 * 64]].concat());
    assert!(reranker.tensor("output.weight").is_none());
    let keys = &scratch.json("inspect out.gguf --check")["metadata"];
    assert_eq!(
        (&keys["qwen3.pooling_type"], &keys["qwen3.classifier.output_labels"]),
        (&json!(4), &json!(["yes", "no"]))
    );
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
