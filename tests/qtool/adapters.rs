//! Merging and converting LoRA adapters. `benches/adapters.py` does the same beside PEFT.

use serde_json::{Value, json};

use crate::support::checkpoint::{self, safetensors};
use crate::support::seeded::{Family, noise};
use crate::support::{Scratch, assert_says, entries, types};

/// A family's checkpoint in `model/`, an adapter for its matrices in `lora/`, and in `merged/` the sum of the two, with the
/// product times `scale`.
pub fn adapted(mut family: Family, (rank, scale): (u64, f32), settings: Value) -> Scratch {
    let (scratch, mut factors) = (checkpoint::of_family(&family), Vec::new());
    for (seed, (name, shape, weights)) in (0..).step_by(2).zip(&mut family.tensors) {
        // GPT-2 stores a row for each input, as every embedding does.
        let is_embedding = name.ends_with("embed_tokens.weight") && family.name == "llama";
        let by_input = is_embedding || name.contains(".c_");
        let is_adapted = by_input || name.contains("_proj") && !name.contains("kv_b") && !name.contains("per_layer");
        let (Some(module), &[rows, columns], true) = (name.strip_suffix(".weight"), &shape[..], is_adapted) else {
            continue;
        };
        let (outputs, inputs) = if by_input { (columns, rows) } else { (rows, columns) };
        let (a, b) = (noise(seed + 100, rank * inputs), noise(seed + 101, outputs * rank));
        for (index, weight) in (0..).zip(weights) {
            let (output, input) =
                if by_input { (index % columns, index / columns) } else { (index / columns, index % columns) };
            *weight += scale
                * (0..rank).map(|k| b[(output * rank + k) as usize] * a[(k * inputs + input) as usize]).sum::<f32>();
        }
        let name = |side| match is_embedding {
            true => format!("base_model.model.{module}.lora_embedding_{side}"),
            false => format!("base_model.model.{module}.lora_{side}.weight"),
        };
        factors.extend([(name('A'), vec![rank, inputs], a), (name('B'), vec![outputs, rank], b)]);
    }
    family.write(&scratch.path("merged"));
    let mut config =
        json!({ "peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "use_dora": false, "alpha_pattern": {} });
    settings.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
    std::fs::create_dir(scratch.path("lora")).unwrap();
    scratch.write("lora/adapter_config.json", config.to_string());
    scratch.write("lora/adapter_model.safetensors", safetensors(&factors, "F32"));
    scratch
}

#[track_caller]
fn assert_merges(scratch: &Scratch, flags: &str, name: &str) {
    scratch.ok(&format!("quantize model out.gguf --to f32 --force {flags}"));
    let run = scratch.run("inspect out.gguf --check --against merged --max-error 1e-6");
    assert_eq!(run.code, Some(0), "{name}: {}{}", run.stdout, run.stderr);
}

#[test]
fn an_adapter_merges_into_every_family_as_it_is_and_once_converted() {
    for family in Family::all() {
        let (name, scratch) = (family.name.clone(), adapted(family, (4, 2.0), json!({})));
        assert_merges(&scratch, "--lora lora", &name);
        scratch.ok("quantize lora a.gguf --base model --to f32");
        assert_merges(&scratch, "--lora a.gguf", &name);
    }
}

#[test]
fn every_way_to_scale_one_is_honoured() {
    for (scale, settings, flags) in [
        (4.0, json!({ "use_rslora": true }), "--lora lora"),
        (3.0, json!({ "alpha_pattern": { "roj": 1, r"\w+_proj|embed_tokens": 12 } }), "--lora lora"),
        (-1.0, json!({}), "--lora lora:-0.5"),
        (3.0, json!({}), "--lora lora --lora lora/adapter_model.safetensors:0.5"),
    ] {
        assert_merges(&adapted(Family::named("llama"), (4, scale), settings), flags, flags);
    }
}

#[test]
fn a_converted_adapter_is_quantized_where_its_rows_allow_and_says_where_not() {
    let scratch = adapted(Family::named("qwen3"), (32, 2.0), json!({}));
    let report = scratch.json("quantize lora --base model --to q8_0");
    assert!(types(&report).iter().all(|kind| *kind == "q8_0"), "{:?}", types(&report));
    assert_eq!(scratch.json("inspect lora-Q8_0.gguf --check")["metadata"]["adapter.lora.alpha"], 64.0);

    let scratch = adapted(Family::named("qwen3"), (4, 2.0), json!({}));
    let report = scratch.json("quantize lora --base model --to q8_0");
    assert!(entries(&report["warnings"]).any(|warning| warning.as_str().unwrap().contains("rows of 4")));
}

#[test]
fn one_that_does_not_fit_or_is_no_plain_lora_is_refused() {
    for (settings, words) in [
        (json!({ "use_dora": true }), "use_dora"),
        (json!({ "peft_type": "IA3" }), "IA3"),
        (json!({ "init_lora_weights": "pissa_niter_4" }), "changes the base"),
        (json!({ "init_lora_weights": "astra" }), "astra"),
        (json!({ "use_something_new": true }), "use_something_new"),
        (json!({ "lora_alpha": "8" }), "adapter_config.json"),
    ] {
        adapted(Family::named("llama"), (4, 2.0), settings).refuses("quantize model --lora lora --to f16", &[words]);
    }
    let scratch = adapted(Family::named("llama"), (4, 2.0), json!({}));
    scratch.refuses("quantize lora --to f16", &["--base", "--lora"]);
    scratch.refuses("quantize model --lora merged --to f16", &["not an adapter"]);
    scratch.refuses("quantize model lora/adapter_model.safetensors --lora lora --to f16 --force", &["is the input"]);
    Family::named("gpt2").write(&scratch.path("other"));
    scratch.refuses("quantize lora --base other --to f16", &["not part of a gpt2"]);
    crate::support::models::TINY.random().write(&scratch.path("wider.gguf"));
    scratch.refuses("quantize wider.gguf --lora lora --to f16", &["lora"]);
    scratch.ok("quantize model q.gguf --to q8_0");
    scratch.refuses("quantize q.gguf --lora lora --to q8_0", &["--allow-requantize"]);
    assert_says(&scratch.ok("quantize q.gguf --lora lora --to q8_0 --allow-requantize").stdout, &["q8_0"]);
}

#[test]
fn one_that_is_converted_for_an_equalized_model_fits_that_model() {
    for name in ["llama", "gpt2", "qwen3_moe", "deepseek_v3"] {
        let scratch = adapted(Family::named(name), (4, 2.0), json!({}));
        scratch.ok("quantize model equal.gguf --to f32 --equalize");
        scratch.ok("quantize lora a.gguf --base equal.gguf --to f32");
        scratch.refuses("quantize model --lora a.gguf --to f32", &["equalized"]);
        // With the two keys renamed, it is added to the tensors as they are stored, which is what llama.cpp does.
        for (file, key) in [("equal.gguf", b"qtool.equalize."), ("a.gguf", b"qtool.equalized")] {
            let mut bytes = scratch.read(file);
            Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(key)))
                .into_iter()
                .for_each(|at| bytes[at] = b'x');
            scratch.write(file, bytes);
        }
        scratch.ok("quantize equal.gguf out.gguf --lora a.gguf --to f32");
        assert!(scratch.divergences("merged out.gguf")[0] < 1e-7, "{name}");
    }
}

#[test]
fn factors_of_fused_experts_are_laid_out_as_peft_has_them() {
    let (mut family, mut factors, rank) = (Family::named("qwen3_moe-fused"), Vec::new(), 2);
    let scratch = checkpoint::of_family(&family);
    for (name, shape, weights) in family.tensors.iter_mut().filter(|(_, shape, _)| shape.len() == 3) {
        let ([experts, rows, columns], (module, parameter)) =
            ([shape[0], shape[1], shape[2]], name.rsplit_once('.').unwrap());
        let (a, b) = (noise(1, experts * rank * columns), noise(2, rows * rank * experts));
        for (index, weight) in (0..).zip(weights) {
            let (expert, row, column) = (index / (rows * columns), index / columns % rows, index % columns);
            let term = |k| {
                b[((row * rank + k) * experts + expert) as usize] * a[((expert * rank + k) * columns + column) as usize]
            };
            *weight += (0..rank).map(term).sum::<f32>();
        }
        let name = |side| {
            format!(
                "base_model.model.{module}{}.lora_{side}.weight",
                if parameter == "down_proj" { "" } else { ".base_layer" }
            )
        };
        factors.extend([(name('A'), vec![experts * rank, columns], a), (name('B'), vec![rows, rank * experts], b)]);
    }
    family.write(&scratch.path("merged"));
    let targets = ["mlp.experts.down_proj", "mlp.experts.gate_up_proj"];
    let config = json!({ "peft_type": "LORA", "peft_version": "0.22.0", "r": rank, "lora_alpha": rank, "target_parameters": targets });
    std::fs::create_dir(scratch.path("lora")).unwrap();
    scratch.write("lora/adapter_config.json", config.to_string());
    scratch.write("lora/adapter_model.safetensors", safetensors(&factors, "F32"));
    assert_merges(&scratch, "--lora lora", "fused");
    scratch.edit("lora/adapter_config.json", "0.22.0", "0.18.1");
    scratch.refuses("quantize model --lora lora --to f32", &["before 0.19"]);
}

#[test]
fn a_merged_model_has_the_adapters_name_template_and_whole_tensors() {
    let (scratch, trained) = (adapted(Family::named("llama"), (4, 2.0), json!({})), noise(5, 264 * 64));
    let copies = [("", &trained), (".modules_to_save", &trained), (".original_module", &noise(6, 264 * 64))];
    let copies = copies
        .map(|(part, weights)| (format!("base_model.model.lm_head{part}.weight"), vec![264, 64], weights.clone()));
    scratch.write("lora/adapter_model.safetensors", safetensors(&copies, "F32"));
    scratch.write("lora/chat_template.jinja", "{{ messages[0].content }}!");
    scratch.ok("quantize model --lora lora --to f32");
    let model = scratch.model("model-lora-F32.gguf");
    assert_eq!(model.metadata().text("tokenizer.chat_template"), Some("{{ messages[0].content }}!"));
    assert!(model.metadata().get("general.merged_adapters").is_some());
    assert_eq!(crate::support::weights_of(&model, "output.weight"), trained);
}
