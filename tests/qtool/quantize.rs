//! What a run writes.

use qtool::format::Format;
use qtool::model::Value;

use crate::support::gguf::Builder;
use crate::support::models::{TINY, imatrix, noise, one_matrix};
use crate::support::{Run, Scratch, assert_says, entries, project_file, weights_of};

const MATRIX: &str = "blk.0.ffn_up.weight";

#[test]
fn every_preset_reports_the_error_that_its_file_has() {
    let scratch = Scratch::with(&one_matrix(512, 9));
    let original = weights_of(&scratch.model("in.gguf"), MATRIX);
    imatrix(&[(MATRIX, vec![1.0; 512], &[1.0])]).write(&scratch.path("i.gguf"));
    for preset in entries(&scratch.json("formats")["presets"]).map(|preset| preset["name"].as_str().unwrap()) {
        let importance = if preset.starts_with("iq") { "--imatrix i.gguf" } else { "" };
        let report = scratch.json(&format!("quantize in.gguf q.gguf --force --to {preset} --pure {importance}"));
        scratch.ok("quantize q.gguf back.gguf --force --to f32");
        let decoded = weights_of(&scratch.model("back.gguf"), MATRIX);
        let squared_error: f64 = original.iter().zip(decoded).map(|(x, y)| f64::from(x - y).powi(2)).sum();
        let error = (squared_error / original.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>()).sqrt();
        assert!((report["tensors"][0]["rel_rmse"].as_f64().unwrap() - error).abs() < 1e-9, "{preset}");
        assert!(error < 0.62, "{preset}: {error}");
    }
}

#[test]
fn the_bytes_do_not_depend_on_threads_or_instruction_set() {
    // Several pieces, the last of them not a whole tile.
    let scratch = Scratch::with(&one_matrix(768, 1001));
    for preset in ["q4_polar", "turbo3", "q4_k", "q6_k", "iq4_nl", "iq3_s"] {
        let reports = [(1, "baseline"), (2, "avx2"), (7, "avx512")].map(|(threads, level)| {
            let mut command =
                scratch.command(&format!("quantize in.gguf out.gguf --force --json --to {preset} --threads {threads}"));
            let report = Run::from(command.env("QTOOL_SIMD", level).output().unwrap()).exits(0).json();
            (scratch.read("out.gguf"), report["tensors"].clone())
        });
        assert!(reports[0] == reports[1] && reports[1] == reports[2], "{preset}");
    }
    let unknown = Run::from(scratch.command("formats").env("QTOOL_SIMD", "mmx").output().unwrap());
    assert_says(&unknown.exits(2).stderr, &["QTOOL_SIMD", "mmx"]);
}

#[test]
fn metadata_passes_through_but_for_the_quantization() {
    let input = one_matrix(256, 2)
        .number("general.file_type", 0)
        .array("tokenizer.ggml.tokens", 8, &[b"\xff\xfe".to_vec(), b"a\0".to_vec()])
        .text("qtool.stale", "x")
        .number("polarquant.bits", 9)
        .number("split.count", 0)
        .number("general.alignment", 64)
        .f32("bias", &[3], &[1.0, 2.0, 3.0]);
    let scratch = Scratch::with(&input);
    scratch.ok("quantize in.gguf out.gguf --to q4_k_m");
    let (before, after) = (scratch.model("in.gguf"), scratch.model("out.gguf"));
    let keys: Vec<_> = after.metadata().iter().map(|(key, _)| str::from_utf8(key).unwrap()).collect();
    assert_eq!(
        keys,
        ["tokenizer.ggml.tokens", "general.alignment", "general.quantization_version", "general.file_type"]
    );
    assert_eq!(after.metadata().get("tokenizer.ggml.tokens"), before.metadata().get("tokenizer.ggml.tokens"));
    assert_eq!(after.metadata().get("general.file_type"), Some(&Value::U32(15)));
    assert_eq!(weights_of(&after, "bias"), [1.0, 2.0, 3.0]);
}

#[test]
fn polar_and_turbo3_files_say_what_they_are() {
    let scratch = Scratch::with(&TINY.random());
    assert_says(&scratch.ok("quantize in.gguf polar.gguf --to q4_polar").stdout, &["Loads in: elizaOS"]);
    let polar = scratch.model("polar.gguf");
    assert_eq!(polar.tensor(MATRIX).unwrap().format().gguf_id(), Some(47));
    assert_eq!(polar.metadata().get("polarquant.use_qjl"), Some(&Value::U32(0)));
    assert_eq!(polar.metadata().get("general.file_type"), Some(&Value::U32(102)));

    assert_says(&scratch.ok("quantize in.gguf turbo.gguf --to turbo3").stdout, &["Loads in: qtool only"]);
    let turbo = scratch.model("turbo.gguf");
    assert_eq!(turbo.tensor(MATRIX).unwrap().format().gguf_id(), Some(1003));
    assert_eq!(turbo.metadata().text("qtool.turbo3.layout"), Some("wht128-4x32x14"));
    assert_eq!(turbo.metadata().get("general.file_type"), None);

    assert_says(&scratch.ok("quantize turbo.gguf back.gguf --to f16").stdout, &["Loads in: llama.cpp\n"]);
    assert_eq!(scratch.model("back.gguf").metadata().get("qtool.turbo3.layout"), None);
}

#[test]
fn a_polar_file_with_qjl_on_is_decoded_with_it() {
    let vector = |name: &str| std::fs::read(project_file(&format!("testdata/vectors/q4_polar_qjl/{name}"))).unwrap();
    let input =
        Builder::default().number("polarquant.use_qjl", 1).blocks(MATRIX, &[128, 8], 47, vector("raw_blocks.bin"));
    let scratch = Scratch::with(&input);
    assert_says(&scratch.ok("quantize in.gguf out.gguf --to f32").stderr, &["QJL"]);
    assert!(scratch.read("out.gguf").ends_with(&vector("raw_decoded.f32")));
}

#[test]
fn quantizing_twice_takes_a_flag() {
    let scratch = Scratch::with(&one_matrix(256, 4));
    scratch.ok("quantize in.gguf q8.gguf --to q8_0");
    scratch.refuses("quantize q8.gguf q4.gguf --to q4_0", &[MATRIX, "--allow-requantize"]);
    scratch.ok("quantize q8.gguf q4.gguf --to q4_0 --allow-requantize");
    scratch.ok("quantize q8.gguf same.gguf --to q8_0");
    assert!(scratch.read("same.gguf") == scratch.read("q8.gguf"));
}

#[test]
fn types_without_a_decoder_are_copied_but_not_converted() {
    let odd = one_matrix(256, 2).blocks("table", &[256, 2], 15, vec![7; 584]).blocks(
        "ids.weight",
        &[32, 2],
        26,
        vec![9; 256],
    );
    let scratch = Scratch::with(&odd.f32("empty.weight", &[256, 0], &[]));
    scratch.ok("quantize in.gguf out.gguf --to q4_0");
    let model = scratch.model("out.gguf");
    let mut table = [0; 584];
    model.read(model.tensor("table").unwrap(), 0, &mut table).unwrap();
    assert_eq!((table, model.tensor("ids.weight").unwrap().format().name()), ([7; 584], "i32"));

    Scratch::with(&Builder::default().blocks(MATRIX, &[256, 2], 15, vec![7; 584]))
        .refuses("quantize in.gguf --to f16", &["q8_k", "not decode"]);
}

#[test]
fn the_output_is_named_after_the_input() {
    let scratch = Scratch::new();
    for (input, flags, output) in [
        ("a-bf16.gguf", "--to q4-k-m", "a-Q4_K_M.gguf"),
        ("v1.5-F32.gguf", "--to q4_polar", "v1.5-Q4_POLAR.gguf"),
        ("b.gguf", "--to q8_0 -o new/folder/", "new/folder/b-Q8_0.gguf"),
    ] {
        one_matrix(256, 2).write(&scratch.path(input));
        scratch.ok(&format!("quantize {input} {flags}"));
        assert!(scratch.path(output).is_file(), "{output}");
    }
}

#[test]
fn an_outlier_beyond_an_f16_scale_is_reported() {
    let mut weights = noise(1, 512);
    weights[300] = 125_000.0;
    let scratch = Scratch::with(&Builder::default().f32(MATRIX, &[256, 2], &weights));
    assert_says(
        &scratch.ok("quantize in.gguf out.gguf --to q4_polar --effort fast").stderr,
        &[MATRIX, "1 block", "clamped"],
    );
    assert!(weights_of(&scratch.model("out.gguf"), MATRIX).iter().all(|weight| weight.is_finite()));
    scratch.refuses("quantize in.gguf --to f16", &[MATRIX, "row 1, column 44", "bf16"]);
}

#[test]
fn formats_lists_the_registry() {
    let scratch = Scratch::new();
    let (text, json) = (scratch.ok("formats").stdout, scratch.json("formats"));
    for (format, entry) in Format::all().zip(entries(&json["formats"])) {
        assert_says(&text, &[format.name()]);
        assert_eq!((&entry["name"], &entry["block_bytes"]), (&format.name().into(), &format.block_bytes().into()));
        assert!(entry["encode"].is_boolean() && entry["gpu"].is_boolean());
    }
}

#[test]
fn bf16_beyond_the_range_of_f16_never_passes_through_it() {
    let weights: Vec<_> = noise(1, 512).iter().map(|weight| half::bf16::from_f32(weight * 4e6)).collect();
    let bytes = weights.iter().flat_map(|weight| weight.to_le_bytes()).collect();
    let scratch = Scratch::with(&Builder::default().blocks(MATRIX, &[256, 2], 30, bytes));
    assert!(scratch.json("quantize in.gguf --to q8_0")["tensors"][0]["rel_rmse"].as_f64().unwrap() < 0.01);
    scratch.refuses("quantize in.gguf --to f16", &[MATRIX, "beyond the range of f16", "bf16"]);
}

#[test]
fn a_diffusion_model_is_quantized_and_what_llama_cpp_cannot_hold_is_named() {
    let model = Builder::default().text("general.architecture", "wan");
    let model = model.f32("blocks.0.ffn.0.weight", &[256, 2], &noise(1, 512));
    let scratch = Scratch::with(&model.f32("patch_embedding.weight", &[2, 2, 2, 4, 8], &noise(2, 256)));
    let run = scratch.ok("quantize in.gguf out.gguf --to q4_k_m");
    assert_says(&run.stderr, &["patch_embedding.weight", "4 dimensions"]);
    let output = scratch.model("out.gguf");
    assert_eq!(output.tensor("blocks.0.ffn.0.weight").unwrap().format().name(), "q4_k");
    assert_eq!(output.tensor("patch_embedding.weight").unwrap().shape(), [2, 2, 2, 4, 8]);
}

#[test]
fn weights_below_an_f16_scale_are_reported() {
    let faint: Vec<_> = noise(1, 512).iter().map(|weight| weight * 2e-5).collect();
    let scratch = Scratch::with(&Builder::default().f32(MATRIX, &[256, 2], &faint));
    assert_says(&scratch.ok("quantize in.gguf --to q8_0").stderr, &[MATRIX, "too small"]);
    assert_eq!(Scratch::with(&one_matrix(256, 2)).ok("quantize in.gguf --to q8_0").stderr, "");
}
