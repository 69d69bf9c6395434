//! `--best`: a model's own text, correction, the GPU, and going on after a kill.

use std::process::Stdio;

use crate::support::models::{Shape, TINY};
use crate::support::seeded::Family;
use crate::support::{Scratch, assert_says, checkpoint, entries, tensor, types};

const ON_TEXT: &str = "--calibrate text.txt --chunks 4";

fn tiny(layers: u32) -> Scratch {
    let scratch = Scratch::with(&Shape { layers, tied: false, ..TINY }.random());
    scratch.write("text.txt", checkpoint::text().repeat(2));
    scratch
}

/// Each file's, on text that calibration did not see.
fn divergences(scratch: &Scratch, files: &str) -> Vec<f64> {
    scratch.write("other.txt", checkpoint::other_text());
    let report = scratch.json(&format!("eval {files} --text other.txt --chunks 4 --activations f32"));
    entries(&report["results"]).map(|result| result["kld"].as_f64().unwrap()).collect()
}

#[test]
fn a_trained_model_is_better_for_its_own_text_on_text_that_it_never_saw() {
    let scratch = checkpoint::trained();
    scratch.ok("quantize model plain.gguf --to q4_0 --pure");
    scratch.ok("quantize model best.gguf --to q4_0 --pure --best --chunks 64");
    let report = scratch.json("eval model plain.gguf best.gguf --text other.txt");
    // Noise would have over 200.
    assert!(report["original"]["perplexity"].as_f64().unwrap() < 10.0);
    let [plain, best] = [0, 1].map(|index| report["results"][index]["kld"].as_f64().unwrap());
    assert!(best < 0.7 * plain, "{best} against {plain}");
}

#[test]
fn correction_beats_feedback_alone_in_every_kind_of_format() {
    let (scratch, presets) = (tiny(2), ["Q3_K", "IQ2_XS", "TURBO3"]);
    let flags = format!(
        "--pure --token-embedding-type f16 --output-tensor-type f16 --no-equalize {ON_TEXT} --to {}",
        presets.join(",")
    );
    scratch.ok(&format!("quantize in.gguf best/ {flags} --best --no-self-calibrate"));
    scratch.ok(&format!("quantize in.gguf plain/ {flags}"));
    for preset in presets {
        let found = divergences(&scratch, &format!("in.gguf best/in-{preset}.gguf plain/in-{preset}.gguf"));
        assert!(found[0] < 0.9 * found[1], "{preset}: {found:?}");
    }
}

#[test]
fn correction_helps_with_experts_and_every_kind_of_layer() {
    for name in ["qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_next", "lfm2", "gemma4_text"] {
        let scratch = checkpoint::of_family(&Family::named(name));
        let flags = "--to q4_0 --pure --token-embedding-type f32 --no-equalize --calibrate text.txt --chunks 8";
        scratch.ok(&format!("quantize model best.gguf {flags} --best --no-self-calibrate"));
        scratch.ok(&format!("quantize model plain.gguf {flags}"));
        let found = divergences(&scratch, "model best.gguf plain.gguf");
        assert!(found[0] < found[1], "{name}: {found:?}");
    }
}

#[test]
fn a_gpu_makes_as_good_a_model_as_the_cpu_and_judges_it_alike() {
    let scratch = tiny(1);
    for device in ["cpu", "gpu"] {
        let flags = format!("--to q4_0 --best --no-self-calibrate {ON_TEXT} --device {device}");
        assert_ran_on(&scratch.json(&format!("quantize in.gguf {device}.gguf {flags}")), device);
    }
    let [on_cpu, on_gpu] = divergences(&scratch, "in.gguf cpu.gguf gpu.gguf")[..] else { panic!() };
    assert!((on_gpu / on_cpu - 1.0).abs() < 0.05, "{on_cpu} and {on_gpu}");

    let [by_cpu, by_gpu] = ["cpu", "gpu"].map(|device| {
        let report = scratch
            .json(&format!("eval in.gguf cpu.gguf --text text.txt --chunks 1 --cache-type-k q4_0 --device {device}"));
        assert_ran_on(&report, device);
        report["results"][0]["kld"].as_f64().unwrap()
    });
    assert!((by_gpu / by_cpu - 1.0).abs() < 0.03, "{by_cpu} and {by_gpu}");
}

#[track_caller]
fn assert_ran_on(report: &serde_json::Value, device: &str) {
    let name = report["device"].as_str().unwrap();
    assert_eq!(name == "cpu", device == "cpu", "{name}");
}

#[test]
fn its_own_text_is_seeded_has_conversations_and_gives_the_same_model_again() {
    let template = "{% for m in messages %}<s>{{ m.role.upper() }}: {{ m.content }}{{ eos_token }}{% endfor %}";
    let scratch = Scratch::with(
        &TINY.random().text("tokenizer.chat_template", template).number("tokenizer.ggml.eos_token_id", 2),
    );
    let flags = "--to q4_0 --best --chunks 2 --no-provenance";
    let run = scratch.ok(&format!("quantize in.gguf a.gguf {flags} --save-text a.txt"));
    assert_says(&run.stdout, &["This takes about", "on the CPU", "of memory"]);
    assert_says(&scratch.text("a.txt"), &["</s><s>"]);
    scratch.ok("quantize in.gguf --self-calibrate --chunks 2 --save-text b.txt --save-imatrix i.gguf");
    assert_eq!(scratch.text("a.txt"), scratch.text("b.txt"));
    scratch.ok(&format!("quantize in.gguf b.gguf {flags} --no-self-calibrate --calibrate a.txt --parse-special"));
    assert!(scratch.read("a.gguf") == scratch.read("b.gguf"));
    assert_eq!(scratch.files(), ["a.gguf", "a.txt", "b.gguf", "b.txt", "i.gguf", "in.gguf"]);
}

fn kill_once_saved(scratch: &Scratch, command: &str, output: &str) {
    kill_once_there(scratch, command, &format!("{output}.resume/state"));
}

fn kill_once_there(scratch: &Scratch, command: &str, file: &str) {
    let mut child = scratch.command(command).stdout(Stdio::null()).spawn().unwrap();
    while !scratch.path(file).exists() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_killed_run_goes_on_from_its_last_layer_to_the_same_bytes() {
    let (scratch, command) = (tiny(4), "quantize in.gguf out.gguf --to q4_0 --best --chunks 2");
    scratch.ok(&command.replace("out.gguf", "want.gguf"));
    kill_once_saved(&scratch, command, "out.gguf");
    assert_says(&scratch.run(command).exits(2).stderr, &["unfinished run", "--resume", "--force"]);
    assert_says(&scratch.ok(&format!("{command} --resume")).stdout, &["Going on after", "of 4"]);
    assert!(scratch.read("out.gguf") == scratch.read("want.gguf"));
    assert_eq!(scratch.files(), ["in.gguf", "out.gguf", "text.txt", "want.gguf"]);

    std::fs::remove_file(scratch.path("out.gguf")).unwrap();
    kill_once_saved(&scratch, &command.replace("q4_0", "iq4_nl"), "out.gguf");
    assert_says(&scratch.ok(&format!("{command} --resume")).stderr, &["starts again"]);
    assert!(scratch.read("out.gguf") == scratch.read("want.gguf"));
}

#[test]
fn distilling_changes_only_scales_and_gains_for_the_better_and_goes_on_after_a_kill() {
    // At q2_0 it gains 4 to 7%, by the text. At q4_0 it gains 0 to 3%, which one run cannot tell from nothing.
    let (scratch, flags) = (checkpoint::trained(), "--to q2_0 --pure --best --chunks 32 --no-provenance");
    let run = scratch.ok(&format!("quantize model want.gguf {flags}"));
    assert_says(&run.stdout, &["Distilling took the divergence"]);
    scratch.ok(&format!("quantize model rounded.gguf {flags} --no-distill"));
    let report = scratch.json("eval model want.gguf rounded.gguf --text other.txt");
    let [distilled, rounded] = [0, 1].map(|index| report["results"][index]["kld"].as_f64().unwrap());
    assert!(distilled < 0.98 * rounded, "{distilled} against {rounded}");

    let [distilled, rounded] = ["want.gguf", "rounded.gguf"].map(|file| {
        let listed = scratch.json(&format!("inspect {file}"));
        let [offset, bytes] =
            ["offset", "bytes"].map(|key| tensor(&listed, "blk.0.ffn_up")[key].as_u64().unwrap() as usize);
        scratch.read(file)[offset..][..bytes].to_vec()
    });
    // A block of q2_0 is a scale of two bytes, and sixteen of codes.
    assert!(distilled != rounded && distilled.chunks(18).zip(rounded.chunks(18)).all(|(a, b)| a[2..] == b[2..]));

    kill_once_there(&scratch, &format!("quantize model out.gguf {flags}"), "out.gguf.resume/scales");
    scratch.ok(&format!("quantize model out.gguf {flags} --resume"));
    assert!(scratch.read("out.gguf") == scratch.read("want.gguf") && !scratch.path("out.gguf.resume").exists());
}

#[test]
fn it_says_how_much_text_it_takes_by_default() {
    let run = tiny(1).ok("quantize in.gguf --to q4_0 --best --device cpu --dry-run");
    assert_says(&(run.stdout + &run.stderr), &["Taking 128 chunks", "the default"]);
}

#[test]
fn a_run_that_is_resumed_keeps_the_types_that_it_chose() {
    let (scratch, command) = (tiny(4), "quantize in.gguf out.gguf --to q3_k_m --best --chunks 2");
    kill_once_saved(&scratch, command, "out.gguf");
    // As if another device had chosen them.
    let texts = scratch.path("out.gguf.resume").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_choices = |path: &std::path::PathBuf| {
        std::fs::read_to_string(path).unwrap().split(' ').all(|name| qtool::format::Format::by_name(name).is_ok())
    };
    let choices = texts.filter(|path| path.to_string_lossy().contains("text-")).find(is_choices).unwrap();
    let count = std::fs::read_to_string(&choices).unwrap().split(' ').count();
    std::fs::write(choices, vec!["q2_k"; count].join(" ")).unwrap();
    let report = scratch.json(&format!("{command} --resume"));
    assert_eq!(types(&report).iter().filter(|name| **name == "q2_k").count(), count);
}

/// One layer's down matrix is far larger than the rest, which its role cannot tell.
#[test]
fn types_are_chosen_within_a_presets_size_by_what_each_tensor_costs() {
    let scratch = Scratch::with(&Shape { layers: 4, ..TINY }.random_with(|name, weights| {
        let factor = if name == "blk.2.ffn_down.weight" {
            4.0
        } else if name.contains("ffn_down") || name.contains("attn_output") {
            0.1
        } else {
            1.0
        };
        weights.iter_mut().for_each(|weight| *weight *= factor);
    }));
    scratch.write("text.txt", checkpoint::text());
    scratch.write("other.txt", checkpoint::other_text());
    let flags = format!("--to q3_k_m --best --no-self-calibrate {ON_TEXT}");
    let [kept, chosen] =
        ["kept.gguf --keep-types", "chosen.gguf"].map(|own| scratch.json(&format!("quantize in.gguf {own} {flags}")));
    assert_eq!(types(&kept), types(&scratch.json(&format!("quantize in.gguf --to q3_k_m {ON_TEXT} --dry-run"))));
    assert!(chosen["output_bytes"].as_u64() <= kept["output_bytes"].as_u64());
    assert!(
        chosen["preset"] == "q3_k_m"
            && types(&chosen).iter().all(|name| !name.starts_with("iq") || name.starts_with("iq4"))
    );
    let bytes = |layer: usize| tensor(&chosen, &format!("blk.{layer}.ffn_down"))["bytes"].as_u64().unwrap();
    assert!([0, 1, 3].iter().all(|&layer| bytes(layer) < bytes(2)), "{:?}", types(&chosen));
    let found = divergences(&scratch, "in.gguf chosen.gguf kept.gguf");
    assert!(found[0] < 0.7 * found[1], "{found:?}");

    let run = scratch.ok(&format!("quantize in.gguf {flags} --dry-run"));
    assert_says(&(run.stdout + &run.stderr), &["chooses others", "--keep-types"]);
    for (preset, name, expected) in [("q4_0", "blk.3.ffn_up", "q4_0"), ("q3_k_xl", "token_embd", "q8_0")] {
        let report = scratch.json(&format!("quantize in.gguf --to {preset} --best --chunks 1"));
        assert_eq!(tensor(&report, name)["to"], expected);
    }
}

#[test]
fn an_output_with_chosen_types_is_kept_or_refused_before_any_text_is_written() {
    let (scratch, command) = (tiny(1), "quantize in.gguf out.gguf --to q3_k_m --best --chunks 1");
    scratch.ok(command);
    let before = scratch.files();
    let kept = scratch.json(&format!("{command} --skip-existing --save-text own.txt"));
    assert_eq!(kept["files"][0]["state"], "kept");
    scratch.refuses(&format!("{command} --skip-existing --keep-types"), &["other settings"]);
    assert_eq!(scratch.files(), before);

    scratch.ok(&format!("{command} --keep-types --force"));
    scratch.refuses(&format!("{command} --skip-existing --save-text own.txt"), &["other settings"]);
    assert_eq!(scratch.files(), before);
}

#[test]
fn a_ladder_that_is_killed_between_its_outputs_leaves_nothing_once_it_is_finished() {
    let (scratch, command) = (tiny(4), "quantize in.gguf --to q3_k_m,q4_k_m --best --chunks 2");
    kill_once_saved(&scratch, command, "in-Q4_K_M.gguf");
    scratch.ok(&format!("{command} --resume"));
    assert_eq!(scratch.files(), ["in-Q3_K_M.gguf", "in-Q4_K_M.gguf", "in.gguf", "text.txt"]);
}

#[test]
fn it_works_with_a_size_target_in_shards() {
    let scratch = tiny(1);
    let report = scratch.json("quantize in.gguf --target-bpw 4 --split-max-size 100k --best --chunks 2");
    assert!(report["bits_per_weight"].as_f64().unwrap() <= 4.0);
    scratch.ok(&format!("inspect {} --check", report["output"].as_str().unwrap()));
}

#[test]
fn a_run_that_needs_more_memory_than_there_is_never_starts() {
    let scratch = Scratch::with(&Shape { width: 32768, layers: 1, ..TINY }.with_vocabulary());
    scratch.refuses("quantize in.gguf --to q4_0 --best --chunks 65535", &["needs about", "is free", "--chunks"]);
}

#[test]
fn a_prompt_is_continued_alike_on_either_device() {
    let scratch = tiny(2);
    let tokens = |count: u32, device: &str| {
        let report = scratch.json(&format!("eval in.gguf --prompt Once --tokens {count} --device {device}"));
        assert_ran_on(&report, device);
        report["tokens"].as_array().unwrap().clone()
    };
    assert_eq!(tokens(8, "cpu")[..3], tokens(3, "gpu"));
    scratch.refuses(&format!("eval in.gguf --prompt {}", "x".repeat(600)), &["no room"]);
}
