//! safetensors files and Hugging Face folders as input.

use serde_json::{Value, json};

use crate::support::checkpoint::{self, WIDTH, safetensors};
use crate::support::{Scratch, assert_says, entries, utf16, weights_of};

const IMPORT: &str = "quantize model out.gguf --to copy --force";

fn original(model_type: &str, name: &str) -> Vec<f32> {
    checkpoint::tensors(model_type).into_iter().find(|(own, ..)| own == name).unwrap().2
}

fn with_settings(scratch: &Scratch, settings: Value) {
    let mut config = checkpoint::config("llama");
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    scratch.write("model/config.json", config.to_string());
}

#[test]
fn llamas_heads_are_paired_and_qwens_are_not() {
    for (model_type, second_row) in [("llama", 8), ("mistral", 8), ("qwen2", 1), ("qwen3", 1)] {
        let scratch = checkpoint::scratch(model_type);
        scratch.ok(IMPORT);
        let ours = weights_of(&scratch.model("out.gguf"), "blk.1.attn_k.weight");
        let theirs = original(model_type, "model.layers.1.self_attn.k_proj.weight");
        let row = |weights: &[f32], row: usize| weights[row * WIDTH as usize..][..WIDTH as usize].to_vec();
        assert_eq!(row(&ours, 16 + 1), row(&theirs, 16 + second_row), "{model_type}");
        scratch.ok("inspect out.gguf --check --against model --max-error 0");
    }
}

#[test]
fn gpt2s_matrices_are_transposed() {
    let scratch = checkpoint::scratch("gpt2");
    scratch.ok(IMPORT);
    let (ours, theirs) =
        (weights_of(&scratch.model("out.gguf"), "blk.0.ffn_up.weight"), original("gpt2", "h.0.mlp.c_fc.weight"));
    assert!((0..256 * 64).all(|index| ours[index] == theirs[index % 64 * 256 + index / 64]));
}

#[test]
fn the_vocabulary_and_template_come_along() {
    let scratch = checkpoint::scratch("llama");
    let templates =
        json!([{ "name": "default", "template": "{{ a }}" }, { "name": "tool use", "template": "{{ b }}" }]);
    scratch.write(
        "model/tokenizer_config.json",
        json!({ "pad_token": { "content": "in" }, "chat_template": templates }).to_string(),
    );
    scratch.ok("quantize model --to q8_0");
    let keys = &scratch.json("inspect model-Q8_0.gguf")["metadata"];
    let expected = json!({
        "general.name": "model", "llama.rope.freq_base": 500.0, "llama.attention.head_count_kv": 2,
        "tokenizer.ggml.pre": "gpt-2", "tokenizer.ggml.eos_token_id": 261, "tokenizer.ggml.padding_token_id": 259,
        "tokenizer.ggml.add_bos_token": false, "tokenizer.chat_template": "{{ a }}", "tokenizer.chat_template.tool_use": "{{ b }}",
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&keys[key], value, "{key}"));
    assert_eq!(keys["tokenizer.ggml.tokens"].as_array().unwrap()[260..], ["Ġa", "<|end|>", "[PAD262]", "[PAD263]"]);
    assert_eq!(keys["tokenizer.ggml.token_type"].as_array().unwrap()[260..], [1, 3, 5, 5]);
}

/// The expected factors are from transformers, for Llama 3.1's settings and a head of 16.
#[test]
fn llama_3s_rope_scaling_becomes_a_tensor() {
    let scratch = checkpoint::scratch("llama");
    let scaling = json!({ "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192 });
    with_settings(&scratch, json!({ "rope_theta": 500_000.0, "rope_scaling": scaling }));
    scratch.ok(IMPORT);
    let factors = weights_of(&scratch.model("out.gguf"), "rope_freqs.weight");
    let expected = [1.0, 1.0, 1.0, 1.0, 2.6945, 8.0, 8.0, 8.0];
    assert!(
        factors.len() == 8 && factors.iter().zip(expected).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4),
        "{factors:?}"
    );
}

#[test]
fn shards_and_files_as_people_save_them_give_the_same_model() {
    let scratch = checkpoint::scratch("qwen2");
    let tensors = checkpoint::tensors("qwen2");
    scratch.write("model/model.safetensors", safetensors(&tensors, "BF16"));
    scratch.ok(IMPORT);
    let clean = scratch.read("out.gguf");
    assert_eq!(scratch.model("out.gguf").tensor("blk.0.attn_q.bias").unwrap().format().name(), "f32");

    std::fs::remove_file(scratch.path("model/model.safetensors")).unwrap();
    let mut map = json!({});
    for (file, part) in ["a.safetensors", "b.safetensors"].into_iter().zip(tensors.chunks(tensors.len() / 2 + 1)) {
        scratch.write(&format!("model/{file}"), safetensors(part, "BF16"));
        part.iter().for_each(|(name, ..)| map[name] = file.into());
    }
    scratch.write("model/model.safetensors.index.json", json!({ "weight_map": map }).to_string());
    let config =
        scratch.text("model/config.json").replace("{\n", "\u{feff}{\n  \"limit\": Infinity,\n").replace('\n', "\r\n");
    scratch.write("model/config.json", config);
    scratch.write("model/tokenizer.json", utf16(&format!("\u{feff}{}", scratch.text("model/tokenizer.json"))));
    for input in ["model/", "model/model.safetensors.index.json", "model/b.safetensors"] {
        scratch.ok(&IMPORT.replace("model", input));
        assert!(scratch.read("out.gguf") == clean, "{input}");
    }

    std::fs::remove_file(scratch.path("model/a.safetensors")).unwrap();
    scratch.refuses(IMPORT, &["missing 1 of the 2 shards", "a.safetensors"]);
    for outside in ["../text.txt", "/text.txt", "..", "c:x"] {
        scratch.write("model/model.safetensors.index.json", json!({ "weight_map": { "a": outside } }).to_string());
        scratch.refuses(IMPORT, &["not a file in its folder"]);
    }
}

#[test]
fn nothing_is_guessed() {
    let scratch = checkpoint::scratch("llama");
    for (settings, word) in [
        (json!({ "model_type": "mamba" }), "\"mamba\""),
        (json!({ "hidden_act": "relu" }), "hidden_act"),
        (json!({ "rope_scaling": { "type": "dynamic", "factor": 2 } }), "dynamic"),
        (json!({ "num_hidden_layers": 3 }), "no tensor blk.2"),
        (json!({ "num_hidden_layers": 1 }), "blk.1"),
        (json!({ "num_attention_heads": 0 }), "not a size"),
        (json!({ "intermediate_size": 128 }), "its sizes call for"),
    ] {
        with_settings(&scratch, settings);
        scratch.refuses(IMPORT, &[word, "--tensors-only"]);
    }
    with_settings(&scratch, json!({}));
    scratch.edit("model/tokenizer.json", "ByteLevel", "Whitespace");
    scratch.refuses(IMPORT, &["pre-tokenizer", "--tensors-only"]);
    assert_says(&scratch.ok(&format!("{IMPORT} --tensors-only")).stderr, &["only the tensors"]);
    assert!(scratch.model("out.gguf").tensor("lm_head.weight").is_some());
}

#[test]
fn what_is_not_a_checkpoint_is_named() {
    let scratch = checkpoint::scratch("llama");
    scratch.write("model/tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
    scratch.refuses(IMPORT, &["tokenizer.json", "git lfs pull"]);

    let whole = scratch.read("model/model.safetensors");
    for (contents, word) in [
        (&b"version https://git-lfs.github.com/spec/v1\n"[..], "git lfs pull"),
        (b"<!doctype html>", "HTML"),
        (b"PK\x03\x04..archive/data.pkl", "PyTorch"),
        (&whole[..100], "cut short"),
        (&whole[..whole.len() - 1], &whole.len().to_string()),
        (&safetensors(&checkpoint::tensors("llama"), "F8_E5M2"), "f8_e5m2"),
    ] {
        scratch.write("model/model.safetensors", contents);
        scratch.refuses(IMPORT, &["model", word]);
    }
    std::fs::rename(scratch.path("model/model.safetensors"), scratch.path("model/pytorch_model.bin")).unwrap();
    scratch.refuses(IMPORT, &["PyTorch", "safetensors"]);
}

#[test]
fn a_lone_file_gives_its_tensors_and_says_so() {
    let scratch = Scratch::new();
    scratch
        .write("unet.safetensors", safetensors(&[("conv.weight".into(), vec![2, 2, 2, 2, 32], vec![0.5; 512])], "F16"));
    let run = scratch.ok("quantize unet.safetensors --to q8_0");
    assert_says(&run.stderr, &["only the tensors", "no config.json", "cannot load tensor conv.weight"]);
    assert_eq!(scratch.model("unet-Q8_0.gguf").tensors()[0].shape(), [32, 2, 2, 2, 2]);
}

#[test]
fn inspect_opens_a_checkpoint() {
    let scratch = checkpoint::scratch("gpt2");
    let report = scratch.json("inspect model --check");
    assert_eq!([&report["architecture"], &report["metadata"]["config.n_head"]], [&json!("gpt2"), &json!(4)]);
    assert!(entries(&report["by_role"]).any(|share| share["name"] == "feed-forward down" && share["tensors"] == 2));
    let first = &report["tensors"][0];
    let stored = &scratch.read("model/model.safetensors")[first["offset"].as_u64().unwrap() as usize..][..4];
    assert_eq!((&first["name"], stored), (&json!("wte.weight"), &original("gpt2", "wte.weight")[0].to_le_bytes()[..]));
}

#[test]
fn a_tied_output_is_dropped_only_if_it_is_the_embedding() {
    let scratch = checkpoint::scratch("llama");
    with_settings(&scratch, json!({ "tie_word_embeddings": true }));
    assert_says(&scratch.ok(IMPORT).stderr, &["both are kept"]);
    assert!(scratch.model("out.gguf").tensor("output.weight").is_some());

    let mut tensors = checkpoint::tensors("llama");
    tensors[1].2 = tensors[0].2.clone();
    *tensors[1].2.last_mut().unwrap() += 1.0;
    scratch.write("model/model.safetensors", safetensors(&tensors, "F32"));
    assert_says(&scratch.ok(IMPORT).stderr, &["both are kept"]);
    tensors[1].2 = tensors[0].2.clone();
    scratch.write("model/model.safetensors", safetensors(&tensors, "F32"));
    scratch.ok(IMPORT);
    assert!(scratch.model("out.gguf").tensor("output.weight").is_none());
}
