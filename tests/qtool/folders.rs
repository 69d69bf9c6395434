//! What import reads from the files beside a checkpoint's weights.

use serde_json::{Value, json};

use crate::support::checkpoint::{self, safetensors};
use crate::support::seeded::tokenizer;
use crate::support::{Scratch, assert_says};

const IMPORT: &str = "quantize model out.gguf --to copy --force";

/// A small Llama, with files added or their objects' entries replaced.
fn folder(files: Value) -> Scratch {
    let scratch = checkpoint::scratch("llama");
    for (name, contents) in files.as_object().unwrap() {
        let name = format!("model/{name}");
        std::fs::create_dir_all(scratch.path(&name).parent().unwrap()).unwrap();
        match contents {
            Value::Null => std::fs::remove_file(scratch.path(&name)).unwrap(),
            Value::String(text) => scratch.write(&name, text),
            Value::Object(entries) if scratch.path(&name).exists() => {
                let mut all: Value = serde_json::from_slice(&scratch.read(&name)).unwrap();
                all.as_object_mut().unwrap().extend(entries.clone());
                scratch.write(&name, all.to_string());
            }
            other => scratch.write(&name, other.to_string()),
        }
    }
    scratch
}

fn keys(scratch: &Scratch) -> Value {
    scratch.ok(IMPORT);
    scratch.json("inspect out.gguf --check")["metadata"].take()
}

#[track_caller]
fn assert_keys(scratch: &Scratch, expected: Value) {
    let keys = keys(scratch);
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&keys[key], value, "{key}"));
}

#[test]
fn rope_is_read_from_each_place_that_transformers_has_kept_it() {
    for place in ["rope_scaling", "rope_parameters"] {
        let scratch = folder(json!({ "config.json": { place: { "rope_type": "default", "rope_theta": 5e5 } } }));
        assert_keys(&scratch, json!({ "llama.rope.freq_base": 5e5 }));
        for (settings, word) in [
            (json!({ "rope_type": "default", "partial_rotary_factor": 0.5 }), "partial_rotary_factor"),
            (json!({ "factor": 4.0 }), place),
            (json!({ "rope_type": "default", "rope_theta": "high" }), "rope_theta"),
        ] {
            folder(json!({ "config.json": { place: settings } })).refuses(IMPORT, &["config.json", word]);
        }
    }
}

#[test]
fn added_tokens_come_from_every_file_that_lists_them() {
    let added = json!({ "263": { "content": "<tool>", "special": true }, "264": { "content": "<spare>" } });
    let scratch = folder(json!({
        "added_tokens.json": { "old": 262, "stale": 263 },
        "tokenizer_config.json": { "added_tokens_decoder": added },
        "special_tokens_map.json": { "pad_token": "old" },
    }));
    assert_says(&scratch.ok(IMPORT).stderr, &["no row", "<spare>"]);
    let keys = keys(&scratch);
    assert_eq!(keys["tokenizer.ggml.tokens"].as_array().unwrap()[261..], ["<|end|>", "old", "<tool>"]);
    assert_eq!(keys["tokenizer.ggml.token_type"].as_array().unwrap()[261..], [3, 4, 3]);
    assert_eq!(keys["tokenizer.ggml.padding_token_id"], 262);
}

#[test]
fn an_embedding_model_keeps_its_pooling_and_its_appended_token() {
    let pieces = json!([{ "Sequence": { "id": "A" } }, { "SpecialToken": { "id": "in" } }]);
    let scratch = folder(json!({
        "config.json": { "is_causal": false },
        "tokenizer.json": { "post_processor": { "type": "TemplateProcessing", "single": pieces } },
        "modules.json": [{ "path": "1_Pooling", "type": "sentence_transformers.models.Pooling" }],
        "1_Pooling/config.json": { "pooling_mode_lasttoken": true },
    }));
    let expected = json!({
        "llama.pooling_type": 3, "llama.attention.causal": false, "tokenizer.ggml.add_eos_token": true,
        "tokenizer.ggml.eos_token_id": 259, "tokenizer.ggml.eot_token_id": 261,
    });
    assert_keys(&scratch, expected);
    scratch.refuses("eval out.gguf --text text.txt", &["an embedder"]);
    scratch.edit("model/modules.json", "models.Pooling", "models.Dense");
    scratch.refuses(IMPORT, &["modules.json", "Dense"]);
}

#[test]
fn the_model_card_and_sampling_defaults_come_along() {
    let card = "\u{feff}---\r\nlicense: mit\r\nlanguage: [en, no]\r\ntags:\r\n- chat\r\nbase_model: my-lab/Base-v2\r\n---\r\n# It";
    let scratch = folder(json!({ "README.md": card, "generation_config.json": { "temperature": 0.5, "top_k": 20 } }));
    let expected = json!({
        "general.license": "mit", "general.languages": ["en", "no"], "general.tags": ["chat"],
        "general.base_model.0.repo_url": "https://huggingface.co/my-lab/Base-v2", "general.size_label": "96K",
        "general.sampling.temp": 0.5, "general.sampling.top_k": 20,
    });
    assert_keys(&scratch, expected);
    scratch.write("model/README.md", "---\nlicense: [\n---\n");
    assert_says(&scratch.ok(IMPORT).stderr, &["README.md", "not YAML"]);
}

#[test]
fn templates_have_transformers_precedence_and_must_be_templates() {
    let scratch = folder(json!({
        "tokenizer_config.json": { "chat_template": "{{ old }}" },
        "chat_template.jinja": "{{ new }}",
        "additional_chat_templates/tool_use.jinja": "{{ tools }}",
    }));
    let expected = json!({ "tokenizer.chat_template": "{{ new }}", "tokenizer.chat_template.tool_use": "{{ tools }}" });
    assert_keys(&scratch, expected);
    for contents in
        [&b"{{ fran\xe7ais }}"[..], b"version https://git-lfs.github.com/spec/v1\n", b"<!doctype html>", b""]
    {
        scratch.write("model/chat_template.jinja", contents);
        scratch.refuses(IMPORT, &["chat_template.jinja"]);
    }
}

#[test]
fn each_librarys_own_files_give_the_same_vocabulary() {
    let (plain, model) = (keys(&folder(json!({}))), &tokenizer()["model"]);
    let merges: Vec<_> = model["merges"].as_array().unwrap().iter().map(|merge| merge.as_str().unwrap()).collect();
    let is_shown = |byte: &u8| matches!(byte, 33..=126 | 161..=172 | 174..);
    let bytes = (0..=255).filter(is_shown).chain((0..=255).filter(|byte| !is_shown(byte))).map(|byte| vec![byte]);
    let ranked = bytes.chain([" t", "he", " the", "in", " a"].map(Vec::from)).zip(0..);
    let line = |(bytes, rank)| format!("{} {rank}\n", base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes));
    for (class, pre, mut files) in [
        ("Qwen2Tokenizer", "qwen2", json!({ "vocab.json": model["vocab"], "merges.txt": merges.join("\r\n") })),
        ("TikTokenTokenizer", "kimi-k2", json!({ "tiktoken.model": ranked.map(line).collect::<String>() })),
    ] {
        files["tokenizer.json"] = Value::Null;
        files["tokenizer_config.json"] = json!({ "tokenizer_class": class });
        files["added_tokens.json"] = json!({ "<|end|>": 261 });
        let keys = keys(&folder(files));
        assert_eq!(keys["tokenizer.ggml.pre"], pre);
        for key in ["tokens", "token_type", "merges"].map(|key| format!("tokenizer.ggml.{key}")) {
            assert_eq!(keys[&key], plain[&key], "{class}");
        }
    }
}

#[test]
fn leftovers_from_fine_tuning_are_left_out_and_an_adapter_is_not_a_model() {
    let (scratch, mut tensors) = (folder(json!({})), checkpoint::tensors("llama"));
    scratch.ok("quantize model clean.gguf --to copy");
    tensors.iter_mut().for_each(|(name, ..)| name.insert_str(0, "_orig_mod."));
    tensors.push(("v_head.summary.weight".into(), vec![1, 2], vec![0.0; 2]));
    scratch.write("model/model.safetensors", safetensors(&tensors, "F32"));
    assert_says(&scratch.ok(IMPORT).stderr, &["without v_head"]);
    assert!(scratch.read("out.gguf") == scratch.read("clean.gguf"));

    scratch.write("model/adapter_config.json", "{}");
    assert_says(&scratch.ok(IMPORT).stderr, &["not merged"]);
    scratch.write("model/model.safetensors", safetensors(&[("q.lora_A.weight".into(), vec![1], vec![0.0])], "F32"));
    scratch.refuses(IMPORT, &["LoRA adapter"]);
}

#[test]
fn tekken_json_decides_the_pre_tokenizer_and_is_enough_alone() {
    use base64::Engine;
    const PATTERN: &str = concat!(
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
        r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    );
    let tokens = (0..=255).map(|byte| vec![byte]).chain([b" t".into(), b"he".into()]).zip(0..);
    let entry = |(bytes, rank): (Vec<u8>, u32)| json!({ "rank": rank, "token_bytes": base64::prelude::BASE64_STANDARD.encode(bytes) });
    let special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "<pad>"].into_iter().zip(0..);
    let tekken = json!({
        "config": { "pattern": PATTERN, "default_vocab_size": 264, "default_num_special_tokens": 6, "version": "v11" },
        "vocab": Vec::from_iter(tokens.map(entry)),
        "special_tokens": Vec::from_iter(special.map(|(text, rank)| json!({ "rank": rank, "token_str": text }))),
    });
    let scratch = checkpoint::scratch("mistral");
    std::fs::remove_file(scratch.path("model/tokenizer.json")).unwrap();
    scratch.write("model/tekken.json", tekken.to_string());
    scratch.ok("quantize model out.gguf --to f16");
    let keys = &scratch.json("inspect out.gguf --check")["metadata"];
    assert_eq!(
        (&keys["tokenizer.ggml.pre"], &keys["tokenizer.ggml.merges"]),
        (&json!("tekken"), &json!(["Ġ t", "h e"]))
    );
    assert_eq!([3, 6 + 65, 263].map(|id| &keys["tokenizer.ggml.tokens"][id]), ["[INST]", "A", "he"]);
}

#[test]
fn two_sets_of_weights_are_refused_and_a_quantizers_name_on_floats_is_not() {
    let scratch = checkpoint::scratch("llama");
    scratch.edit(
        "model/config.json",
        r#""model_type""#,
        r#""quantization_config": {"quant_method": "bitsandbytes"}, "model_type""#,
    );
    scratch.ok("quantize model --to f16");
    let shard = "model-00001-of-00001.safetensors";
    scratch.write(&format!("model/{shard}"), scratch.read("model/model.safetensors"));
    let map =
        serde_json::Map::from_iter(checkpoint::tensors("llama").into_iter().map(|(name, ..)| (name, shard.into())));
    scratch.write("model/model.safetensors.index.json", json!({ "weight_map": map }).to_string());
    scratch.refuses("quantize model --to q8_0", &["model.safetensors"]);
}
