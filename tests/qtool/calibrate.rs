//! Running the model: calibration, and divergence.

use crate::support::gguf::Builder;
use crate::support::models::{Shape, TINY};
use crate::support::{Scratch, assert_says, checkpoint, utf16};

const CALIBRATE: &str = "--calibrate text.txt --chunks 2";

fn tiny(model: &Builder) -> Scratch {
    let scratch = Scratch::with(model);
    scratch.write("text.txt", checkpoint::text());
    scratch
}

/// On text that calibration did not see.
fn divergence(scratch: &Scratch, file: &str, original: &str) -> f64 {
    scratch.write("other.txt", checkpoint::other_text());
    let report = scratch.json(&format!("inspect {file} --against {original} --text other.txt --chunks 2"));
    report["divergence"]["kld"]["mean"].as_f64().unwrap()
}

#[test]
fn feedback_beats_importance_alone_in_every_family() {
    let scratch = tiny(&Shape { layers: 1, tied: false, ..TINY }.random());
    let presets =
        ["Q2_K", "Q3_K", "Q4_K", "Q4_0", "Q5_1", "IQ4_XS", "MXFP4", "NVFP4", "Q2_0", "TQ1_0", "Q4_POLAR", "TURBO3"];
    let types = format!("--pure --token-embedding-type f16 --to {}", presets.join(","));
    scratch.ok(&format!("quantize in.gguf feedback/ {types} {CALIBRATE} --save-imatrix i.gguf"));
    scratch.ok(&format!("quantize in.gguf plain/ {types} --imatrix i.gguf"));
    for preset in presets {
        let [with, without] =
            ["feedback", "plain"].map(|folder| divergence(&scratch, &format!("{folder}/in-{preset}.gguf"), "in.gguf"));
        assert!(with < 0.6 * without, "{preset}: {with} against {without}");
    }
}

#[test]
fn calibrated_bytes_do_not_depend_on_threads_company_or_how_the_text_was_saved() {
    let scratch = tiny(&TINY.random());
    scratch.ok(&format!("quantize in.gguf want.gguf --to q4_k_m {CALIBRATE} --threads 1"));
    let text = checkpoint::text().replace('\n', "\r\n");
    for contents in [format!("\u{feff}{text}").into_bytes(), utf16(&format!("\u{feff}{text}"))] {
        scratch.write("text.txt", contents);
        scratch.ok(&format!("quantize in.gguf --to q8_0,q4_k_m {CALIBRATE} --threads 3 --force"));
        assert!(scratch.read("in-Q4_K_M.gguf") == scratch.read("want.gguf"));
    }
}

#[test]
fn calibration_works_with_size_targets_shards_and_checkpoints() {
    let scratch = checkpoint::scratch("gpt2");
    let report = scratch.json("quantize model --target-bpw 8 --split-max-size 40k --calibrate text.txt --chunks 8");
    assert!(report["bits_per_weight"].as_f64().unwrap() <= 8.0);
    let calibrated = report["output"].as_str().unwrap();
    scratch.ok(&format!("quantize model plain.gguf --like {calibrated}"));
    let [with, without] = [calibrated, "plain.gguf"].map(|file| divergence(&scratch, file, "model"));
    assert!(with < 0.8 * without, "{with} against {without}");
}

#[test]
fn singular_inputs_never_fail_a_run() {
    let scratch = checkpoint::scratch("llama");
    scratch.write("text.txt", "x".repeat(300));
    let mut tensors = checkpoint::tensors("llama");
    tensors.iter_mut().filter(|(name, ..)| name.contains("1.input_layernorm")).for_each(|(.., gains)| gains.fill(0.0));
    scratch.write("model/model.safetensors", checkpoint::safetensors(&tensors, "F32"));
    let run = scratch.ok(&format!("quantize model out.gguf --to q4_0 {CALIBRATE}"));
    assert_says(&run.stderr, &["blk.1.attn_q.weight", "no error feedback"]);
    scratch.ok("inspect out.gguf --check --against model --max-error 0.25");
}

#[test]
fn what_cannot_be_calibrated_is_refused_before_any_work() {
    let scratch = tiny(&TINY.random());
    scratch.refuses("quantize in.gguf --to q4_0 --calibrate text.txt", &["text.txt", "16384", "--chunks"]);
    scratch.refuses("quantize in.gguf --to q4_0 --calibrate in.gguf", &["not text"]);
    scratch.refuses(&format!("quantize in.gguf text.txt --force --to q4_0 {CALIBRATE}"), &["is the input"]);
    for (model, word) in [
        (Shape { architecture: "falcon", ..TINY }.random(), "falcon"),
        (TINY.random().number("llama.expert_count", 4), "expert_used_count"),
        (TINY.random().number("prism.hadamard.version", 1), "prism.hadamard"),
        (TINY.random().text("llama.rope.scaling.type", "longrope"), "longrope"),
        (TINY.random().zeros("blk.0.attn_q_norm.weight", &[64]), "attn_q_norm"),
        (TINY.random().text("tokenizer.ggml.model", "gpt2").text("tokenizer.ggml.pre", "new"), "\"new\""),
    ] {
        tiny(&model).refuses(&format!("quantize in.gguf --to q4_0 {CALIBRATE}"), &[word, "--imatrix"]);
    }
}

#[test]
fn divergence_is_zero_for_the_same_model_and_gates_another() {
    let scratch = tiny(&TINY.random());
    let same = &scratch.json("inspect in.gguf --against in.gguf --text text.txt --chunks 1 --max-kld 0")["divergence"];
    assert_eq!([&same["kld"]["mean"], &same["top_token_agreement"]["mean"], &same["tokens"]], [0.0, 1.0, 255.0]);
    scratch.ok("quantize in.gguf q.gguf --to turbo3");
    let kld = divergence(&scratch, "q.gguf", "in.gguf");
    let gate = |limit: f64| {
        scratch.run(&format!("inspect q.gguf --against in.gguf --text other.txt --chunks 2 --max-kld {limit}"))
    };
    assert_says(&gate(0.9 * kld).exits(1).stdout, &["KL divergence is", "Perplexity"]);
    gate(1.1 * kld).exits(0);
}

#[test]
fn a_model_with_another_vocabulary_is_not_compared() {
    let scratch = checkpoint::scratch("llama");
    scratch.ok("quantize model original.gguf --to f32");
    scratch.edit("model/tokenizer.json", "\"h e\",", "");
    scratch.refuses("inspect model --against original.gguf --text text.txt --max-kld 1", &["different tokens"]);
}

#[test]
fn no_output_replaces_another_or_an_input() {
    let scratch = checkpoint::scratch("llama");
    scratch.write("other.gguf", "precious");
    let quantize = format!("quantize model out.gguf q4_0 {CALIBRATE}");
    scratch.refuses(&format!("{quantize} --force --save-imatrix ./out.gguf"), &["two outputs"]);
    scratch.refuses(&format!("{quantize} --save-imatrix a --save-plan model/../a"), &["two outputs"]);
    scratch.refuses(&format!("{quantize} --save-imatrix other.gguf"), &["already exists"]);
    scratch.refuses(&format!("{quantize} --save-imatrix other.gguf/i.gguf"), &["cannot write"]);
    scratch.refuses(&format!("{quantize} --save-plan model/config.json"), &["is the input"]);
    scratch.refuses("quantize model model/tokenizer.json q4_0", &["is the input"]);
    scratch.refuses("inspect model --html model/config.json", &["is the input"]);
}
