//! Projectors, against what llama.cpp's converter made of the checkpoints in `testdata/projectors/`.

use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::seeded::{Weights, noise, safetensors, tensors_of, tokenizer};
use crate::support::{Run, Scratch, assert_says, entries, project_file, weights_of};

const CASES: [&str; 9] =
    ["gemma3", "gemma4", "gemma4-silent", "idefics3", "lfm2_vl", "llava", "mistral3", "qwen3_5", "qwen3_vl"];

pub struct Case {
    recipe: Value,
    tensors: Vec<Weights>,
}

impl Case {
    pub fn named(name: &str) -> Self {
        let recipe = std::fs::read(project_file(&format!("testdata/projectors/{name}.json"))).unwrap();
        let recipe: Value = serde_json::from_slice(&recipe).unwrap();
        Self { tensors: tensors_of(&recipe["tensors"]), recipe }
    }

    /// With the checkpoint in `model/`.
    pub fn scratch(&self, dtype: &str) -> Scratch {
        let (scratch, mut tokenizer) = (Scratch::new(), tokenizer());
        let image_break = json!({ "id": 262, "content": "[IMG_BREAK]", "special": true });
        tokenizer["added_tokens"].as_array_mut().unwrap().push(image_break);
        std::fs::create_dir(scratch.path("model")).unwrap();
        scratch.write("model/config.json", self.recipe["config"].to_string());
        scratch.write("model/preprocessor_config.json", self.recipe["processor"].to_string());
        scratch.write("model/tokenizer.json", tokenizer.to_string());
        scratch.write("model/model.safetensors", safetensors(&self.tensors, dtype));
        scratch
    }
}

/// The converter's reader widens an f32, and qtool prints it as it is.
fn in_f32(value: &Value) -> Value {
    match value {
        Value::Array(values) => values.iter().map(in_f32).collect(),
        Value::Number(number) => (number.as_f64().unwrap() as f32).into(),
        other => other.clone(),
    }
}

#[test]
fn each_has_the_converters_keys_and_tensors() {
    for name in CASES {
        let case = Case::named(name);
        let (scratch, theirs) = (case.scratch("F32"), &case.recipe["converted"]);
        scratch.ok("quantize model --mmproj --to f32");
        let (report, model) =
            (scratch.json("inspect mmproj-model-F32.gguf --check"), scratch.model("mmproj-model-F32.gguf"));
        assert_eq!((&report["metadata"]["general.type"], &report["not_checked"]), (&json!("mmproj"), &json!([])));

        let keys = report["metadata"].as_object().unwrap().iter().filter(|(key, _)| key.starts_with("clip."));
        assert_eq!(keys.clone().count(), theirs["keys"].as_object().unwrap().len(), "{name}");
        keys.for_each(|(key, value)| assert_eq!(in_f32(value), in_f32(&theirs["keys"][key]), "{name}: {key}"));

        assert_eq!(model.tensors().len(), theirs["tensors"].as_object().unwrap().len(), "{name}");
        for tensor in model.tensors() {
            let (weights, theirs) = (weights_of(&model, &tensor.name()), &theirs["tensors"][tensor.name()]);
            assert_eq!(json!(tensor.shape()), theirs[0], "{name}: {}", tensor.name());
            if let Some(values) = case.recipe["converted"]["values"][tensor.name()].as_array() {
                let is_close =
                    |(ours, theirs): (&f32, &Value)| (f64::from(*ours) / theirs.as_f64().unwrap() - 1.0).abs() < 2e-7;
                assert!(weights.iter().zip(values).all(is_close), "{name}: {}", tensor.name());
                continue;
            }
            // The converter rounds Gemma 3's last matrix to f16.
            let bytes = weights.iter().flat_map(|&weight| match theirs[1].as_str() {
                Some("F16") => half::f16::from_f32(weight).to_le_bytes().to_vec(),
                _ => weight.to_le_bytes().to_vec(),
            });
            let hash = hex::encode(&Sha256::digest(Vec::from_iter(bytes))[..8]);
            assert_eq!(hash, theirs[2], "{name}: {}", tensor.name());
        }
    }
}

#[test]
fn every_type_passes_its_check_and_fits_its_own_model() {
    for name in CASES {
        let scratch = Case::named(name).scratch("BF16");
        scratch.ok("quantize model --mmproj");
        scratch.ok("quantize model --mmproj --to bf16,q8_0 -o .");
        scratch.ok("quantize mmproj-model-F16.gguf again.gguf --to q4_0");
        assert_says(&scratch.ok("quantize model text.gguf --to f16").stderr, &["--mmproj"]);
        let files = "mmproj-model-F16.gguf mmproj-model-BF16.gguf mmproj-model-Q8_0.gguf again.gguf";
        let report = scratch.json(&format!("inspect text.gguf {files} --check"));
        assert_eq!(entries(&report["pairs"]).filter(|pair| pair["fits"] == true).count(), 4, "{name}");
    }
}

#[test]
fn the_names_as_published_and_the_processors_own_file_give_the_same() {
    let mut case = Case::named("gemma3");
    let expected = case.scratch("F32");
    expected.ok("quantize model out.gguf --mmproj");
    for (name, ..) in &mut case.tensors {
        *name = name.replace("vision_tower.", "vision_tower.vision_model.");
    }
    let scratch = case.scratch("F32");
    scratch.write("model/processor_config.json", json!({ "image_processor": case.recipe["processor"] }).to_string());
    scratch.write("model/preprocessor_config.json", r#"{ "image_mean": [9, 9, 9] }"#);
    scratch.ok("quantize model out.gguf --mmproj");
    assert!(scratch.read("out.gguf") == expected.read("out.gguf"));
}

#[test]
fn a_projector_for_another_model_is_told() {
    let scratch = Case::named("qwen3_vl").scratch("F32");
    scratch.ok("quantize model p.gguf --mmproj");
    for (name, reason) in [("qwen3_5", "feeds 2 more layers"), ("idefics3", "the model is llama")] {
        let other = Case::named(name).scratch("F32");
        other.ok("quantize model text.gguf --to f16");
        scratch.write("text.gguf", other.read("text.gguf"));
        assert_says(
            &scratch.run("inspect p.gguf text.gguf --check").exits(1).stdout,
            &["does not fit text.gguf", reason],
        );
    }
    let scratch = Case::named("idefics3").scratch("F32");
    scratch.ok("quantize model p.gguf --mmproj");
    std::fs::copy(project_file("testdata/tiny-F16.gguf"), scratch.path("tiny.gguf")).unwrap();
    assert_says(&scratch.run("inspect tiny.gguf p.gguf --check").exits(1).stdout, &["vectors of 64", "takes 256"]);
}

#[test]
fn the_loss_of_any_one_tensor_of_a_block_is_refused() {
    let case = Case::named("gemma4");
    let in_block = |name: &str| name.contains("_tower.") && name.contains("layers.1.");
    let mut lost = Vec::from_iter(case.tensors.iter().map(|(name, ..)| name).filter(|name| in_block(name)));
    fastrand::Rng::with_seed(1).shuffle(&mut lost);
    for lost in &lost[..12] {
        let tensors = case.tensors.iter().filter(|(name, ..)| name != *lost).cloned().collect();
        Case { tensors, recipe: case.recipe.clone() }.scratch("F32").refuses("quantize model --mmproj", &["blk.1."]);
    }
}

#[test]
fn what_llama_cpp_would_compute_differently_is_refused_by_name() {
    for (name, place, value) in [
        ("gemma3", "/config/vision_config/hidden_act", json!("relu")),
        ("gemma3", "/config/mm_tokens_per_image", json!(9)),
        ("gemma4", "/config/audio_config/attention_chunk_size", json!(16)),
        ("gemma4", "/config/vision_config/rope_parameters/rope_theta", json!(200)),
        ("idefics3", "/processor/image_std", json!([1, 2])),
        ("llava", "/config/vision_feature_layer", json!(-2)),
        ("lfm2_vl", "/processor/resample", json!(0)),
        ("qwen3_vl", "/config/vision_config/spatial_merge_size", json!(3)),
        ("qwen3_vl", "/config/vision_config/deepstack_visual_indexes", json!([2, 0])),
    ] {
        let mut case = Case::named(name);
        *case.recipe.pointer_mut(place).unwrap() = value;
        case.scratch("F32").refuses("quantize model --mmproj", &[place.rsplit('/').next().unwrap()]);
    }
    let mut case = Case::named("idefics3");
    case.scratch("F32").refuses("quantize model --mmproj --to q4_k_m", &["Q8_0", "not Q4_K_M"]);
    case.recipe["config"]["vision_config"]["num_hidden_layers"] = 2.into();
    case.scratch("F32").refuses("quantize model --mmproj", &["tensors of block 2"]);
    case.tensors.push(("model.connector.gate.weight".into(), vec![8], noise(1, 8)));
    case.scratch("F32").refuses("quantize model --mmproj", &["connector.gate.weight is not part"]);
    case.recipe["config"]["model_type"] = "llama".into();
    case.scratch("F32").refuses("quantize model --mmproj", &["\"llama\" has no projector", "idefics3"]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_turns_a_picture_into_the_same_vectors_in_f32_and_q8_0() {
    for name in CASES {
        let scratch = Case::named(name).scratch("BF16");
        scratch.ok("quantize model text.gguf --to f16");
        scratch.ok("quantize model --mmproj --to f32,q8_0 -o .");
        let pixels = noise(1, 48 * 48 * 3).into_iter().map(|draw| (128.0 + 900.0 * draw) as u8);
        scratch.write("picture.ppm", Vec::from_iter(b"P6 48 48 255\n".iter().copied().chain(pixels)));
        let deviation = |kind: &str| {
            let arguments = format!(
                "-v -dev none --no-mmproj-offload -m text.gguf --mmproj mmproj-model-{kind}.gguf --image picture.ppm -p x -n 1 -c 4096 \
                 --chat-template chatml --no-warmup --image-min-tokens 1 --image-max-tokens 64"
            );
            let mut command = Command::new("llama-mtmd-cli");
            command.args(arguments.split(' ')).env("MTMD_DEBUG_EMBEDDINGS", "1").current_dir(scratch.path("."));
            // It fails afterwards where the tiny vocabulary lacks the marks around a picture, and may then lose its log.
            let attempt = |_| {
                let Run { stdout, stderr, .. } = command.output().expect("llama.cpp is on the PATH").into();
                (stdout + &stderr).split_once("std=")?.1.split(',').next()?.parse::<f64>().ok()
            };
            (0..5).find_map(attempt).unwrap_or_else(|| panic!("{name} in {kind} gave no vectors"))
        };
        let (exact, rounded) = (deviation("F32"), deviation("Q8_0"));
        assert!((rounded / exact - 1.0).abs() < 0.02, "{name}: {rounded} against {exact}");
    }
}
