//! A Hugging Face folder with random weights, written with no code of qtool's.

use serde_json::{Value, json};

use super::seeded::{Encoder, Family, mixed_safetensors, noise, stored, tokenizer};
pub use super::seeded::{Weights, safetensors};
use super::{Scratch, project_file};

pub const WIDTH: u64 = 64;
pub const VOCABULARY: u64 = 264;

pub fn config(model_type: &str) -> Value {
    match model_type {
        "gpt2" => json!({
            "model_type": "gpt2", "n_layer": 2, "n_embd": WIDTH, "n_head": 4, "n_positions": 128, "layer_norm_epsilon": 1e-5,
        }),
        _ => json!({
            "model_type": model_type, "num_hidden_layers": 2, "hidden_size": WIDTH, "intermediate_size": 96,
            "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128, "rms_norm_eps": 1e-6,
            "rope_theta": 500.0, "bos_token_id": 261, "eos_token_id": [261, 260],
        }),
    }
}

pub fn tensors(model_type: &str) -> Vec<Weights> {
    let mut shapes: Vec<(String, Vec<u64>)> = Vec::new();
    let mut add = |name: String, shape: &[u64], has_bias: bool| {
        shapes.push((format!("{name}.weight"), shape.into()));
        let outputs = if model_type == "gpt2" { shape[shape.len() - 1] } else { shape[0] };
        shapes.extend(has_bias.then(|| (format!("{name}.bias"), vec![outputs])));
    };
    if model_type == "gpt2" {
        add("wte".into(), &[VOCABULARY, WIDTH], false);
        add("wpe".into(), &[128, WIDTH], false);
        add("ln_f".into(), &[WIDTH], true);
    } else {
        add("model.embed_tokens".into(), &[VOCABULARY, WIDTH], false);
        add("lm_head".into(), &[VOCABULARY, WIDTH], false);
        add("model.norm".into(), &[WIDTH], false);
    }
    let gpt2: [(&str, &[u64]); 6] = [
        ("ln_1", &[WIDTH]),
        ("ln_2", &[WIDTH]),
        ("attn.c_attn", &[WIDTH, 3 * WIDTH]),
        ("attn.c_proj", &[WIDTH, WIDTH]),
        ("mlp.c_fc", &[WIDTH, 4 * WIDTH]),
        ("mlp.c_proj", &[4 * WIDTH, WIDTH]),
    ];
    let llama: [(&str, &[u64]); 11] = [
        ("self_attn.q_proj", &[WIDTH, WIDTH]),
        ("self_attn.k_proj", &[WIDTH / 2, WIDTH]),
        ("self_attn.v_proj", &[WIDTH / 2, WIDTH]),
        ("self_attn.o_proj", &[WIDTH, WIDTH]),
        ("input_layernorm", &[WIDTH]),
        ("post_attention_layernorm", &[WIDTH]),
        ("mlp.gate_proj", &[96, WIDTH]),
        ("mlp.up_proj", &[96, WIDTH]),
        ("mlp.down_proj", &[WIDTH, 96]),
        ("self_attn.q_norm", &[WIDTH / 4]),
        ("self_attn.k_norm", &[WIDTH / 4]),
    ];
    for layer in 0..2 {
        if model_type == "gpt2" {
            gpt2.iter().for_each(|(part, shape)| add(format!("h.{layer}.{part}"), shape, true));
            continue;
        }
        for (index, (part, shape)) in llama.iter().enumerate().take(if model_type == "qwen3" { 11 } else { 9 }) {
            add(format!("model.layers.{layer}.{part}"), shape, model_type == "qwen2" && index < 3);
        }
    }
    let fill = |(seed, (name, shape)): (u64, (String, Vec<u64>))| {
        let centre = if shape.len() == 1 && name.ends_with("weight") { 1.0 } else { 0.0 };
        let weights = noise(seed, shape.iter().product()).into_iter().map(|weight| centre + 3.0 * weight).collect();
        (name, shape, weights)
    };
    (1..).zip(shapes).map(fill).collect()
}

/// A scratch folder with the checkpoint in `model/`, and `text.txt`.
pub fn scratch(model_type: &str) -> Scratch {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("model")).unwrap();
    scratch.write("model/config.json", format!("{:#}", config(model_type)));
    scratch.write("model/tokenizer.json", tokenizer().to_string());
    scratch.write("model/model.safetensors", safetensors(&tensors(model_type), "F32"));
    scratch.write("text.txt", text());
    scratch
}

/// The same for a case of `testdata/families/`.
pub fn of_family(family: &Family) -> Scratch {
    let scratch = Scratch::new();
    family.write(&scratch.path("model"));
    scratch.write("text.txt", text());
    scratch
}

pub fn of_encoder(encoder: &Encoder) -> Scratch {
    let scratch = Scratch::new();
    encoder.write(&scratch.path("model"));
    scratch.write("text.txt", text());
    scratch
}

/// As [`of_family`], with each layer's matrices rounded to FP8 under one scale, and their values as f32 in `decoded/`.
pub fn in_fp8(mut family: Family) -> Scratch {
    let mut tensors = Vec::new();
    for (index, tensor) in family.tensors.iter_mut().enumerate() {
        let (name, shape, weights) = tensor;
        let is_projection = name.contains("_proj") || name.contains(".experts.");
        if !is_projection || !name.ends_with(".weight") || shape.len() != 2 {
            tensors.push(stored(tensor, "F32"));
            continue;
        }
        let scale = (3 + index % 7) as f32 / 512.0;
        // The sign, the lower four bits of the exponent and three of the mantissa, with the smallest weights raised.
        let bits = |weight: &f32| (weight / scale).abs().max(0.02).copysign(*weight).to_bits() & 0xfff0_0000;
        let code = |bits: u32| (bits >> 24 & 0x80 | ((bits >> 20 & 0x7ff) - (120 << 3))) as u8;
        tensors.push((name.clone(), "F8_E4M3", shape.clone(), weights.iter().map(bits).map(code).collect()));
        tensors.push(stored(&(format!("{name}_scale"), vec![], vec![scale]), "F32"));
        *weights = weights.iter().map(|weight| f32::from_bits(bits(weight)) * scale).collect();
    }
    let scratch = of_family(&family);
    family.write(&scratch.path("decoded"));
    family.config["quantization_config"] = json!({ "quant_method": "fp8" });
    scratch.write("model/config.json", family.config.to_string());
    scratch.write("model/model.safetensors", mixed_safetensors(tensors));
    scratch
}

/// Adds a draft layer, as a copy of the last one, under the names that the family's publisher gives it.
pub fn with_draft_layer(mut family: Family) -> Family {
    let is_qwen = family.name.starts_with("qwen");
    let (layer, parts) = match is_qwen {
        true => (
            "mtp.layers.0.",
            ["mtp.fc", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm"].map(String::from),
        ),
        false => (
            "model.layers.4.",
            ["eh_proj", "enorm", "hnorm", "shared_head.norm"].map(|part| format!("model.layers.4.{part}")),
        ),
    };
    let copy =
        |(name, shape, weights): Weights| Some((format!("{layer}{}", name.split_once("layers.3.")?.1), shape, weights));
    family.tensors.extend(family.tensors.clone().into_iter().filter_map(copy));
    for (part, shape) in parts.iter().zip([vec![WIDTH, 2 * WIDTH], vec![WIDTH], vec![WIDTH], vec![WIDTH]]) {
        family.tensors.push((format!("{part}.weight"), shape.clone(), noise(7, shape.iter().product())));
    }
    family.config[if is_qwen { "mtp_num_hidden_layers" } else { "num_nextn_predict_layers" }] = 1.into();
    family
}

/// The families whose publishers ship draft layers.
pub const WITH_DRAFTS: [&str; 6] =
    ["deepseek_v3", "glm4_moe", "glm4_moe_lite", "qwen3_5_text", "qwen3_5_moe_text", "qwen3_next"];

/// A scratch folder with the model of `testdata/trained/` in `model/`, and text that it did not see as `other.txt`.
pub fn trained() -> Scratch {
    let (scratch, read) = (Scratch::new(), |name| std::fs::read(project_file("testdata/trained").join(name)).unwrap());
    std::fs::create_dir(scratch.path("model")).unwrap();
    let mut bytes_only = tokenizer();
    bytes_only["model"]["merges"] = json!([]);
    scratch.write("model/tokenizer.json", bytes_only.to_string());
    scratch.write("model/tokenizer_config.json", json!({ "add_bos_token": true, "bos_token": "<|end|>" }).to_string());
    scratch.write("model/config.json", read("config.json"));
    scratch.write("model/model.safetensors", read("model.safetensors"));
    scratch.write("other.txt", read("held-out.txt"));
    scratch
}

/// Some thousands of tokens, for any of the test vocabularies.
pub fn text() -> String {
    words_drawn_from(9)
}

/// Text of the same kind, to judge on what was calibrated on [`text`].
pub fn other_text() -> String {
    words_drawn_from(10)
}

fn words_drawn_from(seed: u64) -> String {
    let words = ["the", "a", "rain", "in", "Spain", "stays", "mainly", "there,", "42", "times.\n", "naïve", "it's"];
    let picked: Vec<_> =
        noise(seed, 1500).iter().map(|draw| words[(draw * 4096.0).abs() as usize % words.len()]).collect();
    picked.join(" ") + " end"
}
