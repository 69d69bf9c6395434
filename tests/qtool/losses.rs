//! qtool removes or replaces only what it made, or what `--force` names, and keeps only what the same run would write.

use std::io::Write;
use std::process::Stdio;

use crate::support::models::{Shape, TINY};
use crate::support::{Scratch, assert_says, checkpoint, entries};

const SMALL: Shape = Shape { width: 64, ..TINY };
const BEST: &str = "--to q4_0 --best --chunks 1";
const EVAL: &str = "eval in.gguf --text text.txt --chunks 1";

fn small() -> Scratch {
    let scratch = Scratch::with(&SMALL.random());
    scratch.write("text.txt", checkpoint::text());
    scratch
}

#[test]
fn a_report_replaces_a_report_and_nothing_that_someone_wrote() {
    let scratch = small();
    let plan = "quantize in.gguf --to q4_0 --dry-run --save-plan".to_owned();
    for command in ["--markdown", "--csv", "--html"].map(|flag| format!("{EVAL} {flag}")).into_iter().chain([plan]) {
        scratch.write("report", "");
        (0..2).for_each(|_| drop(scratch.ok(&format!("{command} report"))));
        scratch.write("report", "# My model\n");
        scratch.refuses(&format!("{command} report"), &["report"]);
        assert_eq!(scratch.text("report"), "# My model\n");
    }
    scratch.ok(&format!("{EVAL} --markdown card.md"));
    scratch.write("card.md", format!("# My model\n{}", scratch.text("card.md")));
    scratch.refuses(&format!("{EVAL} --markdown card.md"), &["card.md"]);
}

#[test]
#[cfg(unix)]
fn two_edits_at_once_never_lose_one() {
    let scratch = small();
    let mut command = scratch.command("edit in.gguf --set-file general.description=/dev/stdin");
    let mut first = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    // It has read the model once it has taken more than a pipe holds.
    first.stdin.as_ref().unwrap().write_all(&[b'a'; 1 << 20]).unwrap();
    let second = scratch.run("edit in.gguf --set general.license=mit").code;
    let (first, model) = (first.wait().unwrap().code(), scratch.model("in.gguf"));
    let landed = ["general.description", "general.license"].map(|key| model.metadata().get(key).is_some());
    assert_eq!([first, second], landed.map(|has_landed| Some(if has_landed { 0 } else { 2 })));
    assert!(landed.contains(&true));
}

#[test]
#[cfg(unix)]
fn a_blob_of_a_cache_is_never_written_to() {
    let (scratch, blob) = (small(), &format!("models--a--b/blobs/{}", "ab".repeat(32)));
    scratch.shell(&format!("mkdir -p models--a--b/blobs; cp in.gguf {blob}; ln -s {blob} link.gguf")).exits(0);
    for command in ["edit link.gguf --set general.license=mit", "quantize in.gguf link.gguf --to q8_0 --force"] {
        scratch.refuses(command, &["cache"]);
    }
    scratch.ok("edit link.gguf --set general.license=mit -o copy.gguf");
    assert!(scratch.read(blob) == scratch.read("in.gguf"));
}

#[test]
fn best_takes_no_folder_and_no_model_that_is_not_its_own() {
    let scratch = small();
    std::fs::create_dir(scratch.path("out.gguf.resume")).unwrap();
    scratch.write("out.gguf.resume/weights", "mine");
    for flag in ["", "--resume", "--force"] {
        scratch.refuses(&format!("quantize in.gguf out.gguf {BEST} {flag}"), &["out.gguf.resume"]);
    }
    assert_eq!(scratch.text("out.gguf.resume/weights"), "mine");
    scratch.write("other.gguf", scratch.read("in.gguf"));
    scratch.refuses(&format!("quantize in.gguf other.gguf {BEST} --resume"), &["other.gguf", "--force"]);

    let before = scratch.files();
    scratch.ok("quantize in.gguf --target-bpw 6 --best --chunks 1 --dry-run");
    assert_eq!(scratch.files(), before);
}

#[test]
fn an_unfinished_best_is_not_finished_as_a_plain_file() {
    let scratch = Scratch::with(&Shape { layers: 8, ..SMALL }.random());
    let mut child = scratch.command(&format!("quantize in.gguf {BEST}")).stdout(Stdio::null()).spawn().unwrap();
    while !scratch.path("in-Q4_0.gguf.resume/state").exists() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_says(&scratch.run("quantize in.gguf --to q4_0,q8_0 --skip-existing").exits(2).stderr, &["--best --resume"]);
    assert!(!scratch.path("in-Q4_0.gguf").exists());
    scratch.ok(&format!("quantize in.gguf {BEST} --resume --skip-existing"));
    let report = scratch.json("quantize in.gguf --to q4_0,q8_0 --skip-existing");
    assert_eq!(Vec::from_iter(entries(&report["outputs"]).map(|one| &one["files"][0]["state"])), ["kept", "written"]);
}

#[test]
fn an_output_is_kept_only_for_the_same_input_and_settings() {
    for flags in ["", "--split-max-tensors 8", "--calibrate text.txt --chunks 1"] {
        let (scratch, command) = (small(), &format!("quantize in.gguf out.gguf --to q4_0 --skip-existing {flags}"));
        scratch.ok(command);
        assert_eq!(scratch.json(command)["files"][0]["state"], "kept", "{flags}");
        for other in ["--effort fast", "--tensor-type attn_k=q8_0", "--equalize"] {
            scratch.refuses(&format!("{command} {other}"), &["out", "--force"]);
        }
        let one_weight_off = SMALL.random_with(|name, weights| {
            weights[63] += if name == "blk.1.ffn_up.weight" { 0.5 } else { 0.0 };
        });
        one_weight_off.write(&scratch.path("in.gguf"));
        scratch.refuses(command, &["out", "--force"]);
    }
}

#[test]
fn an_edit_that_cannot_be_meant_is_refused_and_damage_that_was_there_is_no_obstacle() {
    let scratch = Scratch::with(&SMALL.random().text("tokenizer.chat_template", "{{ messages[0].content }}"));
    scratch.write("empty.jinja", "");
    scratch.write("config.json", r#"{ "chat_template": "{{ x }}" }"#);
    for (change, words) in [
        ("--set-file chat_template=empty.jinja", "empty"),
        ("--set-file chat_template=config.json", "JSON"),
        ("--set chat_template=empty.jinja", "--set-file"),
        ("--set eos_token=</s>", "eos_token_id"),
        ("--set llama.rope.freq_bass=500000", "llama.rope.freq_base"),
    ] {
        scratch.refuses(&format!("edit in.gguf {change}"), &[words]);
    }
    let scratch = Scratch::with(&SMALL.random().number("tokenizer.ggml.eos_token_id", 9999));
    scratch.ok("edit in.gguf --set general.license=mit");
    scratch.refuses("edit in.gguf --set llama.block_count=3", &["blk.2"]);
}
