//! Checkpoints that are already quantized.

use serde_json::{Value, json};

use crate::support::seeded::{Family, mixed_safetensors, noise, stored};
use crate::support::{Scratch, checkpoint, project_file, tensor, weights_of};

const IMPORT: &str = "quantize model.safetensors out.gguf --to copy --tensors-only --force";

/// A case of `testdata/prequantized/`, and its metadata.
fn case(name: &str) -> (Scratch, Value) {
    let bytes = std::fs::read(project_file(&format!("testdata/prequantized/{name}"))).unwrap();
    let header: Value = serde_json::Deserializer::from_slice(&bytes[8..]).into_iter().next().unwrap().unwrap();
    let (scratch, metadata) = (Scratch::new(), header["__metadata__"].clone());
    scratch.write("model.safetensors", bytes);
    let settings = metadata["quantization_config"].as_str().unwrap();
    scratch.write("config.json", format!(r#"{{"quantization_config": {settings}}}"#));
    (scratch, metadata)
}

#[test]
fn each_kind_decodes_to_what_its_own_library_gives() {
    let files = project_file("testdata/prequantized").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let names: Vec<_> =
        files.filter_map(|name| name.into_string().ok().filter(|name| name.ends_with("tensors"))).collect();
    assert_eq!(names.len(), 18);
    for name in names {
        let (scratch, metadata) = case(&name);
        scratch.ok(IMPORT);
        let model = scratch.model("out.gguf");
        let [ours, theirs] = ["m.weight", "expected"].map(|tensor| model.tensor(tensor).expect(&name));
        assert_eq!(
            (ours.format().name(), ours.shape()),
            (metadata["type"].as_str().unwrap(), theirs.shape()),
            "{name}"
        );
        // Each library multiplies NVFP4's two scales in its own order, and compressed-tensors rounds the weight to bf16.
        let bound = if name.contains("nvfp4") { 1.0 / 256.0 } else { 0.0 };
        for (ours, theirs) in weights_of(&model, "m.weight").into_iter().zip(weights_of(&model, "expected")) {
            assert!((ours - theirs).abs() <= bound * theirs.abs(), "{name}: {ours} against {theirs}");
        }
    }
}

#[test]
fn settings_that_do_not_fit_the_tensors_are_named() {
    for (name, from, to, word) in [
        ("awq", r#""awq""#, r#""bitsandbytes""#, "bitsandbytes"),
        ("awq", "GEMM", "GEMV", "gemv"),
        ("gptq-4", r#""gptq"}"#, r#""marlin"}"#, "marlin"),
        ("gptq-v2", "false", "true", "symmetric"),
        ("gptq-4", r#""gptq"}"#, r#""gptq", "rotation": "hadamard"}"#, "rotation"),
        ("fp8-blocks", "[16, 32]", "[16, 16]", "scales"),
    ] {
        let scratch = case(&format!("{name}.safetensors")).0;
        scratch.edit("config.json", from, to);
        scratch.refuses(IMPORT, &[word]);
    }
}

#[test]
fn fp8_is_exact_in_every_family_and_keeps_its_bytes_where_llama_cpp_applies_scales() {
    for family in Family::all().into_iter().filter(|family| family.name != "gpt2") {
        let (name, scratch) = (family.name.clone(), checkpoint::in_fp8(family));
        scratch.ok("quantize model fp8.gguf --to copy");
        let is_decoded =
            ["granitemoehybrid", "lfm3", "minimax_m2", "nemotron_h", "qwen3_vl"].iter().any(|it| name.starts_with(it));
        let file_type = if is_decoded { 0 } else { 42 };
        assert_eq!(scratch.json("inspect fp8.gguf --check")["metadata"]["general.file_type"], file_type, "{name}");
        scratch.ok("inspect fp8.gguf --against decoded --max-error 1e-6");
        scratch.ok("quantize fp8.gguf equalized.gguf --to f32 --equalize");
        scratch.ok("eval decoded fp8.gguf equalized.gguf --text text.txt --chunks 1 --activations f32 --max-kld 1e-6");
        scratch.ok("quantize fp8.gguf q8.gguf --to q8_0");
        scratch.ok("inspect q8.gguf --against decoded --max-error 0.01");
    }
}

#[test]
fn gpt_osss_experts_stay_in_mxfp4_exactly() {
    const LEVELS: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let (mut family, mut tensors) = (Family::named("gpt_oss"), Vec::new());
    for (seed, tensor) in (1..).zip(&mut family.tensors) {
        let (name, shape, weights) = tensor;
        let [experts, inputs, outputs] = shape[..] else {
            tensors.push(stored(tensor, "F32"));
            continue;
        };
        let draws = noise(seed, experts * outputs * inputs / 2);
        let codes: Vec<_> = draws.iter().map(|draw| (draw * 4096.0) as i32 as u8).collect();
        let exponents: Vec<_> = codes.iter().step_by(16).map(|code| 121 + code % 3).collect();
        // Unquantized, each expert is stored transposed.
        for (index, weight) in (0..).zip(weights) {
            let (expert, input, output) = (index / (inputs * outputs), index / outputs % inputs, index % outputs);
            let place = ((expert * outputs + output) * inputs + input) as usize;
            let code = usize::from(codes[place / 2] >> (place % 2 * 4));
            let sign = if code & 8 == 0 { 1.0 } else { -1.0 };
            *weight = sign * LEVELS[code & 7] * 2f32.powi(i32::from(exponents[place / 32]) - 127);
        }
        tensors.push((format!("{name}_blocks"), "U8", vec![experts, outputs, inputs / 32, 16], codes));
        tensors.push((format!("{name}_scales"), "U8", vec![experts, outputs, inputs / 32], exponents));
    }
    let scratch = checkpoint::of_family(&family);
    family.write(&scratch.path("decoded"));
    family.config["quantization_config"] = json!({ "quant_method": "mxfp4" });
    scratch.write("model/config.json", family.config.to_string());
    scratch.write("model/model.safetensors", mixed_safetensors(tensors));
    for preset in ["copy", "mxfp4_moe", "q8_0", "q4_k_m"] {
        let report = scratch.json(&format!("quantize model out.gguf --force --to {preset}"));
        assert_eq!(tensor(&report, "blk.1.ffn_up_exps")["to"], "mxfp4", "{preset}");
        scratch.ok("inspect out.gguf --against decoded --filter _exps --max-error 0");
    }
    scratch.refuses("quantize model --to q2_k", &["--allow-requantize"]);
}
