//! What earlier releases wrote, accepted and printed, which every later one must keep.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::models::{TINY, imatrix, spiky};
use crate::support::seeded::Encoder;
use crate::support::{Scratch, assert_says, checkpoint, entries, project_file, types, weights_of};
use crate::verify::with_example;

fn released() -> Scratch {
    let scratch = with_example();
    scratch.copy_from("testdata/released");
    scratch
}

#[test]
fn a_released_model_decodes_to_the_same_weights() {
    let scratch = released();
    let report = scratch.json("inspect model-00002-of-00002.gguf --check");
    let (model, decoded) = (scratch.model("model-00001-of-00002.gguf"), scratch.model("decoded.gguf"));
    assert_eq!(entries(&report["tensors"]).len(), 5);
    for tensor in entries(&report["tensors"]) {
        let name = tensor["name"].as_str().unwrap();
        assert_eq!(tensor["type"], name.trim_end_matches(".weight"));
        assert!(weights_of(&model, name) == weights_of(&decoded, name), "{name}");
    }
}

#[test]
fn a_released_plan_gives_the_same_types_and_shards() {
    let scratch = released();
    TINY.random().write(&scratch.path("in.gguf"));
    let saved: Value = serde_json::from_slice(&scratch.read("plan.json")).unwrap();
    let report = scratch.json("quantize in.gguf --plan plan.json");
    assert_eq!(types(&report), types(&saved));
    assert_eq!(report["output"], "in-4.5BPW-00001-of-00002.gguf");
}

#[test]
fn the_files_of_0_5_keep_their_meaning() {
    let scratch = released();
    let shard = "0.5-equalized-00002-of-00002.gguf";
    scratch.ok(&format!("inspect {shard} --check --against 0.5-restored.gguf --max-error 1e-6"));

    let report = scratch.json("quantize 0.5-restored.gguf again.gguf --plan 0.5-plan.json");
    assert_eq!(
        (types(&report), entries(&report["files"]).len()),
        (types(&serde_json::from_slice(&scratch.read("0.5-plan.json")).unwrap()), 2)
    );
    let scales = |name: &str| scratch.model(name).metadata().get("qtool.equalize.attention_input").cloned().unwrap();
    assert_eq!(scales(report["output"].as_str().unwrap()), scales(shard));

    assert_eq!(
        scratch.ok("quantize 0.5-restored.gguf --to q4_0 --pure --imatrix 0.5-imatrix.gguf --dry-run").stderr,
        ""
    );
    scratch.ok("quantize 0.5-restored.gguf merged.gguf --to f32 --lora 0.5-adapter.gguf");
    let merged = weights_of(&scratch.model("merged.gguf"), "blk.0.ffn_up.weight");
    let base = weights_of(&scratch.model("0.5-restored.gguf"), "blk.0.ffn_up.weight");
    // Its factors are of rank 2, all halves, and its alpha is 4.
    assert!(merged.iter().zip(base).all(|(merged, base)| (merged - base - 1.0).abs() < 1e-6));

    scratch.ok("verify --tuning 0.5-tuning.json --op matvec --format q4_0 --case realistic");
    let suite = scratch.json("verify --kernel 0.5-suite.toml --case realistic,one-row");
    assert_eq!((entries(&suite["cases"]).len(), &suite["skipped"][0]["reason"]), (1, &"kept as an example".into()));
}

#[test]
fn the_files_of_0_6_keep_their_meaning() {
    let scratch = released();
    let saved: Value = serde_json::from_slice(&scratch.read("0.6-plan.json")).unwrap();
    assert_eq!(types(&scratch.json("quantize 0.5-restored.gguf again.gguf --plan 0.6-plan.json")), types(&saved));
    scratch.ok("inspect 0.6-best.gguf --check --against 0.5-restored.gguf --max-error 0.2");
    assert_eq!(
        scratch.ok("quantize 0.5-restored.gguf --to q4_0 --pure --imatrix 0.6-imatrix.gguf --dry-run").stderr,
        ""
    );

    let saved: Value = serde_json::from_slice(&scratch.read("0.6-baseline.json")).unwrap();
    let opened = &scratch.json("bench --compare 0.6-baseline.json --csv all.csv")["runs"][0];
    assert_eq!(only_keys_of(&saved["measured"], &opened["measured"]), saved["measured"]);
    scratch.ok("verify --tuning 0.6-tuning.json --op matvec --format q4_0 --case realistic");
    assert_eq!(entries(&scratch.json("verify --kernel 0.6-passes.toml --case realistic")["cases"]).len(), 1);

    // A later release tells the lines of a card that are its own from the owner's.
    std::fs::create_dir(scratch.path("out")).unwrap();
    scratch.write("out/README.md", scratch.read("0.6-card.md"));
    scratch.ok("release 0.5-restored.gguf -o out --to q8_0 --quick");
    let card = scratch.text("out/README.md");
    assert_says(&card, &["The owner's own line.", "| Q8_0 |"]);
    assert!(!card.contains("Q4_0"), "{card}");
}

/// `new` without the keys that have been added since `old`.
fn only_keys_of(old: &Value, new: &Value) -> Value {
    match (old, new) {
        (Value::Object(old), _) => old.iter().map(|(key, old)| (key.clone(), only_keys_of(old, &new[key]))).collect(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).map(|(old, new)| only_keys_of(old, new)).collect()
        }
        _ => new.clone(),
    }
}

#[test]
fn a_released_baseline_opens_whole() {
    let scratch = released();
    for file in ["baseline.json", "0.5-baseline.json", "0.6-baseline.json"] {
        let saved: Value = serde_json::from_slice(&scratch.read(file)).unwrap();
        let opened = &scratch.json(&format!("bench --compare {file} --csv all.csv"))["runs"][0];
        for key in ["adapter", "cpu", "os", "timing", "qtool_version", "results"] {
            assert_eq!(only_keys_of(&saved[key], &opened[key]), saved[key], "{file}: {key}");
        }
    }
}

#[test]
fn a_released_manifest_and_tolerance_file_mean_the_same() {
    let report = released().json("verify --kernel manifest.toml --tolerances tolerances.toml");
    assert_eq!(report["kernel"], "released");
    assert_eq!(report["cases"][0]["tolerance"], serde_json::json!({ "atol": 0.0, "rtol": 0.9, "nmse": 1.0 }));
    let tokens: BTreeSet<_> = entries(&report["cases"]).map(|case| case["tokens"].as_u64()).collect();
    assert_eq!(tokens, [Some(1), Some(4)].into());
}

/// Blessing only ever adds to the list, so whatever goes missing has to be put back.
#[track_caller]
fn assert_only_grows(file: &str, current: BTreeSet<String>) {
    let path = project_file(&format!("testdata/released/{file}"));
    let promised: BTreeSet<_> = std::fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    let lost: Vec<_> = promised.difference(&current).collect();
    assert!(lost.is_empty(), "scripts rely on {lost:?}");
    if std::env::var_os("QTOOL_BLESS").is_some() {
        return std::fs::write(path, current.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
    }
    let new: Vec<_> = current.difference(&promised).collect();
    assert!(new.is_empty(), "to promise {new:?}, run `QTOOL_BLESS=1 cargo test promises`");
}

#[test]
fn no_flag_or_name_is_dropped() {
    let (scratch, mut current) = (Scratch::new(), BTreeSet::new());
    let flag = regex::Regex::new(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?").unwrap();
    for command in "quantize release inspect eval edit verify bench formats adapters completions".split(' ') {
        for found in flag.captures_iter(&scratch.ok(&format!("{command} --help")).stdout) {
            let value = if found.get(3).is_some() { " VALUE" } else { "" };
            let spellings = [1, 2].into_iter().filter_map(|index| found.get(index));
            current.extend(spellings.map(|spelling| format!("{command} {}{value}", spelling.as_str())));
        }
    }
    let formats = scratch.json("formats");
    for kind in ["format", "preset"] {
        let name = |entry: &Value| format!("{kind} {}", entry["name"].as_str().or(entry.as_str()).unwrap());
        current.extend(entries(&formats[format!("{kind}s")]).map(name));
    }
    assert_only_grows("flags.txt", current);
}

fn add_keys(path: String, value: &Value, keys: &mut BTreeSet<String>) {
    let kind = match value {
        // A model's own keys are not qtool's.
        Value::Object(_) if path.ends_with(".metadata") => "object",
        Value::Object(object) => {
            return object.iter().for_each(|(key, value)| add_keys(format!("{path}.{key}"), value, keys));
        }
        Value::Array(array) => {
            array.iter().for_each(|value| add_keys(format!("{path}[]"), value, keys));
            "array"
        }
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    // These are null on an adapter without subgroups, and on a busy machine.
    if !path.contains("subgroup_sizes") && !path.contains("slowed_percent") {
        keys.insert(format!("{path}: {kind}"));
    }
}

#[test]
fn no_json_key_is_dropped_or_changes_its_type() {
    let scratch = released();
    TINY.random().write(&scratch.path("in.gguf"));
    imatrix(&[("blk.0.ffn_up.weight", spiky(256, 0), &[1.0])]).write(&scratch.path("i.gguf"));
    scratch.write("text.txt", checkpoint::text());
    Encoder::named("bert").write(&scratch.path("embedder"));
    Encoder::named("xlm-roberta+reranker").write(&scratch.path("reranker"));
    let mut slow: Value = scratch.json("bench --op matvec --format q4_0,q8_0 --shape 64x512 --activations f32");
    slow["results"][0]["median_us"] = 1e-3.into();
    scratch.write("old.json", slow.to_string());
    scratch.write("same.json", slow.to_string());
    scratch.write("again.json", scratch.read("baseline.json"));
    scratch.edit("q4_0_matvec.wgsl", "= total;", "= 2.0 * total;");
    // This one is not run, and so gets an estimate.
    scratch.ok("edit in.gguf -o short.gguf --set llama.context_length=2");

    let mut keys = BTreeSet::new();
    for arguments in [
        "quantize in.gguf q.gguf --to q4_k_m --imatrix i.gguf",
        "quantize in.gguf --to q4_0,q8_0 --dry-run --split-max-size 200k",
        "inspect q.gguf --stats --against in.gguf --imatrix i.gguf --text text.txt --chunks 1 --max-kld 0",
        "inspect q.gguf --tensor token_embd.weight --block 0",
        "eval in.gguf q.gguf --text text.txt --chunks 1 --cache-type-k q8_0 --cache-type-v q4_0 --max-kld 0",
        "verify --kernel wrong.toml --case subnormal-scales",
        "inspect q.gguf --context 512 --memory 1GB",
        "edit q.gguf --set name=x --dry-run",
        "eval in.gguf --prompt a --tokens 1",
        "quantize in.gguf --calibrate text.txt --chunks 1 --save-imatrix saved.gguf",
        "release in.gguf -o out --to q4_0 --quick --text text.txt --dry-run",
        "release in.gguf -o out --to q4_0 --quick --text text.txt",
        "eval embedder embedder --text text.txt --chunks 2",
        "eval reranker reranker --text text.txt --chunks 3",
        "bench in.gguf",
        "bench short.gguf",
        "bench --op matvec --format q4_0,q4_1 --shape 64x512 --baseline old.json",
        "bench --kernel right.toml --shape 64x512",
        "verify --op matvec --format q4_0 --case realistic,up-matrix --adapter llvmpipe",
        "bench --compare baseline.json again.json",
        "bench --compare old.json same.json",
        "formats",
        "adapters",
        "completions bash",
    ] {
        let command = arguments.split(' ').next().unwrap();
        let run = scratch.run(&format!("{arguments} --json"));
        assert!(!run.stdout.is_empty(), "{arguments}: {}", run.stderr);
        add_keys(command.into(), &run.json(), &mut keys);
    }
    assert_only_grows("json-keys.txt", keys);
}

/// Every public item of the library, as a user would call it.
#[test]
fn the_library_keeps_its_interface() -> Result<(), Box<dyn std::error::Error>> {
    use qtool::format::{CodecError, Effort, Encoded, Format, UnknownName};
    use qtool::model::{Array, Metadata, Model, ModelError, Tensor, Value};

    let format: &'static Format = Format::by_name("Q8-0").map_err(|error: UnknownName| error.to_string())?;
    assert!(Format::all().any(|other| Some(other) == Format::by_gguf_id(8)));
    assert_eq!((format.name(), format.gguf_id(), format.bits_per_weight()), ("q8_0", Some(8), 8.5));
    assert_eq!((format.block_weights(), format.block_bytes()), (32, 34));
    assert!(format.can_encode() && format.can_decode());
    for effort in [Effort::Fast, Effort::Normal, Effort::Max] {
        let encoded: Encoded = format.encode(&[1.0; 32], Some(&[1.0; 32]), effort, &mut [0; 34])?;
        assert_eq!(encoded.clamped_blocks, 0);
    }
    assert!(matches!(format.decode(&[0; 34], &mut []), Err(CodecError::Length { weights: 0, bytes: 34, .. })));

    let path = project_file("testdata/tiny-F16.gguf");
    let model = Model::open(&path).map_err(|error: ModelError| error.to_string())?;
    let (metadata, tensor): (&Metadata, &Tensor) = (model.metadata(), &model.tensors()[0]);
    assert_eq!((model.path(), model.tensor(&tensor.name())), (&*path, Some(tensor)));
    assert_eq!((tensor.shape(), tensor.row_length(), tensor.weights()), (&[256, 259][..], 256, 256 * 259));
    assert_eq!((tensor.format().name(), tensor.bytes()), ("f16", 2 * 256 * 259));
    model.read(tensor, 0, &mut [0; 2])?;
    assert_eq!(metadata.iter().next(), Some((&b"general.architecture"[..], &Value::from("llama"))));
    assert_eq!(
        (metadata.text("general.name"), metadata.get("llama.block_count").and_then(Value::as_u64)),
        (Some("tiny"), Some(2))
    );
    let Some(Value::Array(tokens)) = metadata.get("tokenizer.ggml.tokens") else { return Err("no tokens".into()) };
    assert_eq!((Array::len(tokens), tokens.is_empty(), tokens.iter().count()), (259, false, 259));
    Ok(())
}
