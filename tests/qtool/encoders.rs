//! Embedders and rerankers, through the real binary.

use serde_json::json;

use crate::support::seeded::Encoder;
use crate::support::{assert_says, checkpoint, entries};

#[test]
fn each_is_checked_and_judged_and_gains_from_calibration() {
    for encoder in Encoder::all() {
        let (name, scratch) = (&encoder.name, checkpoint::of_encoder(&encoder));
        scratch.write("other.txt", checkpoint::other_text());
        scratch.ok("quantize model exact.gguf --to f32");
        scratch.ok("quantize model plain.gguf --to q4_0");
        scratch.ok("quantize model calibrated.gguf --to q4_0 --calibrate text.txt --chunks 16");
        scratch.ok("inspect exact.gguf plain.gguf calibrated.gguf --check");
        let report = scratch.json("eval model exact.gguf plain.gguf calibrated.gguf --text other.txt --context 48");
        let figures = |key| Vec::from_iter(entries(&report["results"]).map(|result| result[key].as_f64().unwrap()));
        let (errors, worst) = match encoder.output.len() {
            1 => (figures("score_error"), figures("rank_correlation")),
            _ => (figures("cosine").iter().map(|cosine| 1.0 - cosine).collect(), figures("cosine_min")),
        };
        assert!(errors[0].abs() < 1e-6 && errors[2] < errors[1], "{name}: {errors:?}");
        assert!((worst[0] - 1.0).abs() < 1e-6 && (0.3..1.0).contains(&worst[1]), "{name}: {worst:?}");
    }
}

#[test]
fn best_needs_no_text_and_every_report_has_the_results() {
    for (name, heading) in [("bert", "1 - cosine"), ("xlm-roberta+reranker", "score error")] {
        let scratch = checkpoint::of_encoder(&Encoder::named(name));
        scratch.ok("quantize model out.gguf --to q4_0 --best --chunks 16");
        let run = scratch.ok("eval model out.gguf --text text.txt --markdown r.md --html r.html --csv r.csv");
        for report in [run.stdout, scratch.text("r.md"), scratch.text("r.html")] {
            assert_says(&report, &[heading, "out.gguf"]);
        }
        assert_eq!(scratch.text("r.csv").lines().count(), 2);
    }
}

#[test]
fn what_is_for_a_model_that_predicts_tokens_is_refused() {
    let scratch = checkpoint::of_encoder(&Encoder::named("bert"));
    scratch.ok("quantize model out.gguf --to q8_0");
    for command in [
        "eval model out.gguf --text text.txt --max-kld 0.1",
        "eval model out.gguf --text text.txt --cache-type-k q8_0",
        "eval model out.gguf --text text.txt --first-tokens 4",
        "eval out.gguf --text text.txt",
        "eval out.gguf --prompt hello",
        "inspect out.gguf --against model --text text.txt",
        "bench out.gguf --device cpu",
        "release model -o out",
    ] {
        scratch.refuses(command, &["an embedder"]);
    }
}

#[test]
fn settings_that_llama_cpp_lacks_are_refused_by_name() {
    for (name, key, value) in [
        ("bert", "position_embedding_type", json!("relative_key")),
        ("bert", "hidden_act", json!("relu")),
        ("bert", "architectures", json!(["BertForTokenClassification"])),
        ("modernbert", "norm_bias", json!(true)),
        ("xlm-roberta", "max_position_embeddings", json!(2)),
    ] {
        let mut encoder = Encoder::named(name);
        encoder.files.get_mut("config.json").unwrap()[key] = value;
        checkpoint::of_encoder(&encoder).refuses("quantize model --to q8_0", &[key]);
    }
}

#[test]
fn an_activation_that_b9222_ignores_is_written_with_a_warning() {
    let mut encoder = Encoder::named("modernbert");
    encoder.files.get_mut("config.json").unwrap()["hidden_activation"] = json!("silu");
    let scratch = checkpoint::of_encoder(&encoder);
    assert_says(&scratch.ok("quantize model out.gguf --to f32").stderr, &["hidden_activation", "b9222"]);
    assert_eq!(scratch.model("out.gguf").metadata().text("modern-bert.hidden_activation"), Some("silu"));
}
