//! `qtool release`.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Instant;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::seeded::Family;
use crate::support::{Scratch, assert_says, checkpoint, entries};

const QUICK: &str = "release model -o out --quick --text text.txt";
const BEST: &str = "release model --to q4_0,q4_k_m,q8_0 --chunks 2 --text text.txt";

/// The trained model, with a short text to judge on.
fn trained() -> Scratch {
    let scratch = checkpoint::trained();
    scratch.write("text.txt", String::from_iter(scratch.text("other.txt").chars().take(600)));
    scratch
}

/// Each entry's SHA-256, by its name. A folder has none.
fn contents(scratch: &Scratch, folder: &str) -> BTreeMap<String, String> {
    let entry = |entry: std::fs::DirEntry| {
        let hash = std::fs::read(entry.path()).map(|bytes| hex::encode(Sha256::digest(bytes))).unwrap_or_default();
        (entry.file_name().into_string().unwrap(), hash)
    };
    scratch.path(folder).read_dir().unwrap().map(Result::unwrap).map(entry).collect()
}

fn file<'a>(report: &'a Value, preset: &str) -> &'a Value {
    entries(&report["files"]).find(|file| file["preset"] == preset).unwrap()
}

fn kept(scratch: &Scratch, command: &str) -> Vec<bool> {
    entries(&scratch.json(&format!("{command} --dry-run"))["files"]).map(|file| file["kept"] == true).collect()
}

fn front_matter(scratch: &Scratch) -> Value {
    serde_saphyr::from_str(scratch.text("out/README.md").split("---\n").nth(1).unwrap()).unwrap()
}

#[test]
fn the_folder_has_just_what_the_report_lists_and_the_divergences_are_evals() {
    let scratch = trained();
    let plan = scratch.json(&format!("{BEST} -o out --dry-run"));
    assert!(!scratch.path("out").exists() && plan["seconds"].as_f64().unwrap() > 0.0);

    let report = scratch.json(&format!("{BEST} -o out"));
    let listed = entries(&report["files"]).map(|file| {
        (file["path"].as_str().unwrap()["out/".len()..].to_owned(), file["sha256"].as_str().unwrap().to_owned())
    });
    assert_eq!(contents(&scratch, "out"), listed.collect());
    let kinds = Vec::from_iter(entries(&report["files"]).map(|file| file["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["model", "model", "model", "imatrix", "plot", "card", "checksums"]);
    for (preset, is_calibrated) in [("Q4_0", true), ("Q4_K_M", true), ("Q8_0", false)] {
        let (ours, theirs) =
            (file(&report, preset), scratch.json(&format!("eval model out/model-{preset}.gguf --text text.txt")));
        let ratio = ours["kld"].as_f64().unwrap() / theirs["results"][0]["kld"].as_f64().unwrap();
        assert!((ratio - 1.0).abs() < 1e-6 && ours["calibrated"] == is_calibrated, "{ours}");
        assert!(
            ours["bytes"].as_u64() <= file(&plan, preset)["bytes"].as_u64().map(|bytes| bytes + 512),
            "{plan}{ours}"
        );
    }
    scratch.ok("quantize model other.gguf --to q4_0 --imatrix out/model-imatrix.gguf");
    #[cfg(target_os = "linux")]
    assert_eq!(scratch.shell("cd out && sha256sum -c SHA256SUMS").exits(0).stdout.matches(": OK").count(), 4);

    // Neither another run, nor a quick one, has anything to do.
    let before = contents(&scratch, "out");
    assert_says(&scratch.ok(&format!("{BEST} -o out")).stdout, &["Every file is up to date"]);
    scratch.ok(&format!("{QUICK} --to q4_k_m"));
    assert_eq!(contents(&scratch, "out"), before);
}

#[test]
fn killed_at_any_moment_it_ends_in_the_same_folder_and_never_shows_a_plain_file() {
    let (scratch, rng) = (trained(), &mut fastrand::Rng::with_seed(1));
    let started = Instant::now();
    scratch.ok(&format!("{BEST} -o whole"));
    let (whole, time) = (contents(&scratch, "whole"), started.elapsed());
    for _ in 0..6 {
        let mut run =
            scratch.command(&format!("{BEST} -o out")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(time.mul_f64(0.2 + 0.5 * rng.f64()));
        run.kill().unwrap();
        run.wait().unwrap();
        if scratch.path("out").exists() {
            for (name, hash) in contents(&scratch, "out").iter().filter(|(name, _)| name.ends_with(".gguf")) {
                assert_eq!(hash, &whole[name], "{name}");
            }
        }
    }
    scratch.ok(&format!("{BEST} -o out"));
    assert_eq!(contents(&scratch, "out"), whole);
}

#[test]
fn it_redoes_what_has_changed_and_keeps_what_the_owner_did() {
    let (scratch, command) = (trained(), &format!("{QUICK} --to q4_0,q8_0"));
    let first = scratch.json(command);
    scratch.edit("out/README.md", "## Files\n", "## Files\n\nMy own note.\n");
    scratch.edit("out/README.md", "pipeline_tag: \"text-generation\"", "pipeline_tag: translation");
    scratch.ok("edit out/model-Q4_0.gguf --set general.name=Mine");
    scratch.write("out/model-Q8_0.gguf", &scratch.read("out/model-Q8_0.gguf")[..100_000]);
    assert_eq!(kept(&scratch, command), [true, false]);

    scratch.write("text.txt", String::from_iter(scratch.text("other.txt").chars().skip(600).take(600)));
    let second = scratch.json(&format!("{QUICK} --to q5_0"));
    assert_ne!(file(&first, "Q4_0")["kld"], file(&second, "Q4_0")["kld"]);
    assert_eq!(file(&first, "Q8_0")["sha256"], file(&second, "Q8_0")["sha256"]);
    assert_eq!(scratch.model("out/model-Q4_0.gguf").metadata().text("general.name"), Some("Mine"));
    assert_says(&scratch.text("out/README.md"), &["My own note.", "| Q5_0 |"]);
    assert_eq!(front_matter(&scratch)["pipeline_tag"], "translation");

    assert_eq!(kept(&scratch, "release model -o out --to q4_0 --chunks 2"), [false, false, true, false]);
    scratch.write("model/README.md", "---\nlicense: mit\n---\n");
    assert_eq!(kept(&scratch, command), [false; 3]);
    scratch.ok(&format!("{command} --split-max-size 200kB"));
    assert_eq!(front_matter(&scratch)["license"], "mit");
    let names = contents(&scratch, "out");
    assert!(!names.contains_key("model-Q8_0.gguf"), "{names:?}");
    assert_eq!(scratch.text("out/SHA256SUMS").lines().count(), names.len() - 3);
}

#[test]
fn with_no_text_it_judges_on_the_models_own_and_says_so() {
    let scratch = trained();
    let report = scratch.json("release model -o out --quick --to q4_0,q8_0");
    assert!(file(&report, "Q8_0")["kld"].as_f64() < file(&report, "Q4_0")["kld"].as_f64());
    assert_says(
        &scratch.text("out/README.md"),
        &["the model's own text", "| 8 GB | Q8_0 |", "llama-server -m model-Q"],
    );
}

#[test]
fn a_file_that_fails_or_is_beaten_is_named_and_never_advised() {
    let scratch = trained();
    scratch.ok(&format!("{QUICK} --to q4_0,q5_0,q8_0"));
    let mut damaged = scratch.read("out/model-Q5_0.gguf");
    let report = scratch.json("inspect out/model-Q5_0.gguf");
    let offset = crate::support::tensor(&report, "blk.0.ffn_up")["offset"].as_u64().unwrap() as usize;
    damaged[offset..offset + 2].copy_from_slice(&half::f16::NAN.to_le_bytes());
    scratch.write("out/model-Q5_0.gguf", damaged);
    scratch.ok("edit out/model-Q8_0.gguf --set freq_base=3");

    let run = scratch.run(&format!("{QUICK} --to q4_0")).exits(1);
    let words = ["model-Q5_0.gguf", "fails its check", "model-Q8_0.gguf", "is beaten by Q4_0"];
    assert_says(&run.stderr, &words);
    assert_says(&scratch.text("out/README.md"), &[&words[..], &["| 24 GB | Q4_0 |", "-m model-Q4_0.gguf"]].concat());
}

#[test]
fn the_sources_text_stays_text_and_its_own_base_is_not_taken_for_it() {
    let scratch = trained();
    let card =
        "---\nlicense: \"x\\n---\\n<script>\"\nbase_model: other/parent\ntags: [onnx, 'a: b']\nlanguage: no\n---\n";
    scratch.write("model/README.md", card);
    std::fs::rename(scratch.path("model"), scratch.path("a`b`[c](d)")).unwrap();
    let command = "release a`b`[c](d) -o out --quick --to q8_0 --text text.txt";
    assert_says(&scratch.ok(command).stderr, &["--base-model"]);
    let keys = front_matter(&scratch);
    assert_eq!(
        (&keys["license"], &keys["language"][0], &keys["base_model"]),
        (&r"x\n---\n<script>".into(), &"no".into(), &Value::Null)
    );
    assert_eq!(keys["tags"], serde_json::json!(["gguf", "qtool", "a: b"]));
    assert_says(&scratch.text("out/README.md"), &[r"# a\`b\`\[c\](d) GGUF", "-m 'a`b`[c](d)-Q8_0.gguf'"]);

    scratch.ok(&format!("{command} --base-model me/mine"));
    let keys = front_matter(&scratch);
    assert_eq!([&keys["base_model"], &keys["base_model_relation"]], ["me/mine", "quantized"]);
}

#[test]
fn a_model_in_the_hubs_cache_is_known_by_its_name_there() {
    let (scratch, snapshot) = (trained(), "models--me--mine/snapshots/0123");
    std::fs::create_dir_all(scratch.path("models--me--mine/snapshots")).unwrap();
    std::fs::rename(scratch.path("model"), scratch.path(snapshot)).unwrap();
    scratch.ok(&format!("release {snapshot} -o out --quick --to q8_0 --text text.txt"));
    assert!(front_matter(&scratch)["base_model"] == "me/mine" && scratch.path("out/mine-Q8_0.gguf").exists());
}

#[test]
fn the_projector_and_the_draft_layers_go_beside_the_models() {
    let with_projector = crate::projectors::Case::named("idefics3").scratch("F32");
    with_projector.write("text.txt", checkpoint::text());
    let with_draft = checkpoint::of_family(&checkpoint::with_draft_layer(Family::named("glm4_moe")));
    for (scratch, kind, flag) in
        [(with_projector, "mmproj", "--mmproj mmproj-model-F16.gguf"), (with_draft, "mtp", "-md mtp-model-Q8_0.gguf")]
    {
        assert_eq!(scratch.json(&format!("{QUICK} --to q8_0"))["files"][1]["kind"], kind);
        assert_says(&scratch.text("out/README.md"), &[flag]);
    }
}

#[test]
fn what_cannot_be_done_is_refused_before_any_work() {
    let scratch = trained();
    scratch.write("short.txt", "no");
    scratch.refuses("release model -o out --text short.txt", &["short.txt has"]);
    scratch.refuses("release model -o out --to q4_k,q4_k_m", &["twice"]);
    scratch.refuses("release model -o model", &["holds the model itself"]);
    scratch.refuses("release model -o text.txt", &["text.txt"]);
    scratch.refuses("release model -o out --base-model ../x", &["OWNER/NAME"]);

    scratch.ok("quantize model --to q8_0 -o out/");
    let before = contents(&scratch, "out");
    scratch.refuses(&format!("{QUICK} --to q8_0"), &["no release made it", "--force"]);
    assert_eq!(contents(&scratch, "out"), before);
    assert_says(&scratch.ok(&format!("{QUICK} --to q4_0")).stderr, &["no part of this release", "model-Q8_0.gguf"]);
    scratch.ok(&format!("{QUICK} --to q8_0 --force"));
}
