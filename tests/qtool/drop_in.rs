//! llama-quantize's command line, and importance matrices.

use serde_json::json;

use crate::support::gguf::Builder;
use crate::support::models::{Shape, TINY, imatrix, noise, one_matrix, spiky};
use crate::support::{Scratch, assert_says, tensor, types, utf16, weights_of};

const UP: &str = "blk.0.ffn_up.weight";

#[test]
fn the_positional_form_takes_names_numbers_and_threads_and_replaces() {
    let scratch = Scratch::with(&one_matrix(256, 4));
    scratch.ok("quantize in.gguf want.gguf --to q4_k_m");
    for words in ["out.gguf Q4_K_M", "out.gguf 15 2", "out.gguf q4_k -1", "--max-buffer-size 1 out.gguf 15"] {
        scratch.write("out.gguf", "old");
        scratch.ok(&format!("quantize in.gguf {words}"));
        assert!(scratch.read("out.gguf") == scratch.read("want.gguf"), "{words}");
    }
    scratch.ok("quantize in.gguf 7 2");
    assert!(scratch.path("in-Q8_0.gguf").exists());
    assert_eq!(types(&scratch.json("quantize want.gguf copy.gguf COPY")), ["q4_k"]);
    assert!(scratch.read("copy.gguf") == scratch.read("want.gguf"));

    scratch.refuses("quantize in.gguf other.gguf", &["--to"]);
    scratch.refuses("quantize in.gguf in.gguf q4_0", &["is the input"]);
    scratch.refuses("quantize in.gguf a.gguf b.gguf --to q4_0", &["several outputs"]);
}

#[test]
fn rules_beat_the_mix_and_are_named_in_the_plan() {
    let scratch = Scratch::with(&TINY.hollow());
    let rules = r"--tensor-type BLK\.1\.attn_v=q2_k --tensor-type attn_[qv]=Q8_0 --tensor-type nothing=f16 --tensor-type norm=q4_0";
    for preset in ["q4_k_m", "f32"] {
        let run = scratch.ok(&format!("quantize in.gguf --dry-run --json --to {preset} {rules}"));
        let plan = run.json();
        assert_eq!(["blk.1.attn_v", "blk.0.attn_v"].map(|name| &tensor(&plan, name)["to"]), ["q2_k", "q8_0"]);
        assert_eq!(tensor(&plan, "blk.0.attn_q")["reason"], "--tensor-type attn_[qv]=q8_0");
        assert_says(&run.stderr, &["nothing=f16 matches no tensor", "norm=q4_0 decides nothing"]);
        assert!(!run.stderr.contains("attn_[qv]"));
    }
    scratch.refuses("quantize in.gguf --to q4_0 --tensor-type (?=x)=q4_0", &["look-around"]);
    scratch.refuses("quantize in.gguf --to q4_0 --tensor-type attn=q8_k", &["cannot write q8_k"]);
}

#[test]
fn rule_files_are_read_as_people_save_them() {
    let scratch = Scratch::with(&TINY.hollow());
    let plan = |flags: &str| scratch.json(&format!("quantize in.gguf --dry-run --to q4_0 {flags}"));
    let want = plan("--tensor-type attn_k=q8_0 --tensor-type ffn_up=q6_k --tensor-type ffn=q3_k");
    let text = "\u{feff}# attention\r\n\r\nATTN_K = Q8_0  # keys\r\nffn_up=q6-k\tffn=q3_k";
    for contents in [text.as_bytes().to_vec(), utf16(text)] {
        scratch.write("règles.txt", contents);
        assert_eq!(types(&plan("--tensor-type-file règles.txt")), types(&want));
    }
    scratch.write("rules.txt", "attn_k=q8_0\nffn=q9");
    scratch.refuses("quantize in.gguf --to q4_0 --tensor-type-file rules.txt", &["rules.txt, line 2", "q9"]);
}

#[test]
fn pruning_renumbers_layers_and_their_settings() {
    let widths = [1u32, 2, 3, 4].map(|width| width.to_le_bytes().to_vec());
    let scratch = Scratch::with(&Shape { layers: 4, tied: false, ..TINY }.random().array(
        "llama.feed_forward_length",
        4,
        &widths,
    ));
    let keys = "--override-kv a=int:-3 --override-kv general.name=str:x:y --override-kv b=bool:true";
    let report =
        scratch.json(&format!("quantize in.gguf out.gguf --to f32 --prune-layers 0,2 --leave-output-tensor {keys}"));
    assert_eq!(tensor(&report, "output")["to"], "f16");
    let kept = weights_of(&scratch.model("in.gguf"), "blk.3.attn_q.weight");
    assert!(weights_of(&scratch.model("out.gguf"), "blk.1.attn_q.weight") == kept);
    let keys = &scratch.json("inspect out.gguf")["metadata"];
    let found =
        ["llama.block_count", "llama.feed_forward_length", "a", "general.name", "b"].map(|key| keys[key].clone());
    assert_eq!(json!(found), json!([2, [2, 4], -3, "x:y", true]));
    scratch.refuses("quantize in.gguf --to f32 --prune-layers 4", &["no layer 4"]);
    scratch.refuses("quantize in.gguf --to f32 --override-kv general.alignment=int:64", &["laid out"]);
}

fn legacy(name: &str, calls: i32, values: &[f32]) -> Vec<u8> {
    let numbers = |numbers: &[i32]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>();
    let floats = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    [numbers(&[1, name.len() as i32]), name.into(), numbers(&[calls, values.len() as i32]), floats].concat()
}

#[test]
fn both_layouts_of_importance_lower_the_weighted_error() {
    let scratch = Scratch::with(&one_matrix(256, 64));
    imatrix(&[(UP, spiky(256, 0), &[4.0])]).write(&scratch.path("new.dat"));
    scratch.write("old.gguf", legacy(UP, 4, &spiky(256, 0)));
    let weighted_error = |flags: &str| {
        scratch.ok(&format!("quantize in.gguf out.gguf --force --to q4_k {flags}"));
        scratch.json("inspect out.gguf --against in.gguf --imatrix new.dat")["tensors"][0]["weighted_rel_rmse"]
            .as_f64()
            .unwrap()
    };
    let with = weighted_error("--imatrix old.gguf");
    assert!(with < 0.8 * weighted_error(""));
    assert_eq!(with, weighted_error("--imatrix ./new.dat"));

    let keys = &scratch.json("inspect out.gguf")["metadata"];
    let found =
        ["file", "dataset", "entries_count", "chunks_count"].map(|key| keys[format!("quantize.imatrix.{key}")].clone());
    assert_eq!(json!(found), json!(["new.dat", "wiki.txt", 1, 7]));
    weighted_error("--imatrix new.dat --no-provenance");
    assert!(scratch.model("out.gguf").metadata().get("quantize.imatrix.file").is_none());
}

#[test]
fn each_expert_has_its_own_importance() {
    // Three rows an expert, so that experts end in the middle of what is encoded at once.
    let weights = noise(1, 256 * 3 * 3);
    let scratch = Scratch::with(&Builder::default().f32("blk.0.ffn_up_exps.weight", &[256, 3, 3], &weights));
    let sums = [spiky(256, 0), vec![0.0; 256], spiky(256, 3)];
    imatrix(&[("blk.0.ffn_up_exps.weight", sums.concat(), &[1.0, 0.0, 1.0])]).write(&scratch.path("i.gguf"));
    assert_says(&scratch.ok("quantize in.gguf all.gguf --to q4_k --imatrix i.gguf").stderr, &["never ran", "(1 of 3)"]);
    let all = weights_of(&scratch.model("all.gguf"), "blk.0.ffn_up_exps.weight");
    for (expert, importance) in [spiky(256, 0), vec![1.0; 256], spiky(256, 3)].into_iter().enumerate() {
        let alone = Scratch::with(&Builder::default().f32(UP, &[256, 3], &weights[expert * 768..][..768]));
        imatrix(&[(UP, importance, &[1.0])]).write(&alone.path("i.gguf"));
        alone.ok("quantize in.gguf out.gguf --to q4_k --imatrix i.gguf");
        assert!(weights_of(&alone.model("out.gguf"), UP) == all[expert * 768..][..768], "expert {expert}");
    }
}

#[test]
fn importance_is_checked_before_any_work() {
    const QUANTIZE: &str = "quantize in.gguf --to q4_k_s --imatrix i.gguf";
    let scratch = Scratch::with(&TINY.random());
    let entry = |name, values| (name, values, &[1.0][..]);
    for (file, words) in [
        (imatrix(&[entry(UP, vec![f32::NAN; 256])]), [UP, "NaN"]),
        (imatrix(&[entry(UP, vec![1.0; 128])]), [UP, "another model"]),
        (imatrix(&[entry("blk.9.x.weight", vec![1.0; 256])]), ["i.gguf", "none of its entries"]),
        (Builder::default().f32("a.in_sum2", &[1], &[1.0]), ["entry a", ".counts"]),
        (one_matrix(32, 1), ["i.gguf", "not an importance matrix"]),
    ] {
        file.write(&scratch.path("i.gguf"));
        scratch.refuses(QUANTIZE, &words);
    }
    for (contents, word) in [(&legacy(UP, 1, &[1.0; 256])[..200], "cut short"), (b"<html>", "HTML"), (b"", "empty")] {
        scratch.write("i.gguf", contents);
        scratch.refuses(QUANTIZE, &["i.gguf", word]);
    }

    let entries =
        [entry(UP, vec![0.0; 256]), entry("blk.0.attn_q.weight", spiky(256, 0)), entry("blk.9.x.weight", vec![1.0])];
    imatrix(&entries).write(&scratch.path("i.gguf"));
    assert_says(
        &scratch.ok(QUANTIZE).stderr,
        &["no entry for 12 tensors", "--tensor-type", "blk.9.x.weight", "all zeros"],
    );
    scratch.ok("inspect in-Q4_K_S.gguf --check --against in.gguf --max-error 0.15");
    for flag in ["--include-weights attn_q", "--exclude-weights ffn"] {
        assert_says(&scratch.ok(&format!("{QUANTIZE} --dry-run {flag}")).stderr, &["no entry for 13 tensors"]);
    }
}

#[test]
fn importance_of_gate_and_up_apart_serves_a_tensor_that_joins_them() {
    let scratch =
        Scratch::with(&Builder::default().f32("blk.0.ffn_gate_up_exps.weight", &[256, 8, 2], &noise(1, 4096)));
    for (file, parts) in [("apart", &["gate", "up"][..]), ("joined", &["gate_up"])] {
        let names = Vec::from_iter(parts.iter().map(|part| format!("blk.0.ffn_{part}_exps.weight")));
        imatrix(&Vec::from_iter(names.iter().map(|name| (&name[..], spiky(512, 0), &[1.0; 2][..]))))
            .write(&scratch.path("i.gguf"));
        scratch.ok(&format!("quantize in.gguf {file}.gguf --to q2_k --imatrix i.gguf --no-provenance"));
    }
    assert!(scratch.read("apart.gguf") == scratch.read("joined.gguf"));
}
