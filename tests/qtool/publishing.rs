//! Many outputs in one run, and what fits a card.

use serde_json::Value;

use crate::support::models::{Shape, TINY};
use crate::support::{Scratch, assert_says, entries};

#[test]
fn a_ladder_is_one_table_with_its_fallbacks_once_and_goes_on_past_finished_files() {
    let scratch = Scratch::with(&Shape { width: 96, ..TINY }.random());
    let ladder = "quantize in.gguf --to q3_k_m,q4_k_m,q5_k_m,q8_0";
    let run = scratch.ok(&format!("{ladder} --dry-run"));
    assert_eq!(
        (run.stdout.lines().count(), run.stderr.matches("fallback").count()),
        (7, 1),
        "{}{}",
        run.stdout,
        run.stderr
    );
    let states = |flags: &str| {
        let report = scratch.json(&format!("{ladder} {flags}"));
        Vec::from_iter(entries(&report["outputs"]).map(|output| output["files"][0]["state"].clone()))
    };
    assert_eq!(states("--dry-run"), ["planned"; 4]);

    scratch.ok("quantize in.gguf --to q4_k_m,q8_0");
    scratch.refuses(ladder, &["already exists"]);
    assert_eq!(states("--skip-existing"), ["written", "kept", "written", "kept"]);
    assert_says(&scratch.ok(&format!("{ladder} --skip-existing")).stdout, &["kept", "Wrote 0 files"]);
    scratch.write("in-Q8_0.gguf", &scratch.read("in-Q8_0.gguf")[..50_000]);
    scratch.refuses(&format!("{ladder} --skip-existing"), &["in-Q8_0.gguf already exists"]);
}

#[test]
fn the_longest_context_that_fits_does_and_the_next_does_not() {
    let scratch = Scratch::with(&TINY.random().number("llama.context_length", 65536));
    let memory = |context: u64, code| -> Value {
        scratch.run(&format!("inspect in.gguf --context {context} --memory 50MB --json")).exits(code).json()["memory"]
            .take()
    };
    // Two layers of keys and values, of 128 halves each.
    assert_eq!(memory(1000, 0)["cache_bytes"], 1024 * 2 * 2 * 128 * 2);
    assert_eq!(memory(1000, 0)["cache_bytes_by_type"]["q8_0"], 1024 * 2 * 2 * 4 * 34);
    let longest = memory(65536, 1)["longest_context"].as_u64().unwrap();
    assert_eq!([memory(longest, 0)["fits"].take(), memory(longest + 1, 1)["fits"].take()], [true, false]);
    assert_says(
        &scratch.run("inspect in.gguf --context 99999 --memory 1MB").exits(1).stdout,
        &["No context", "trained for"],
    );
    Shape { architecture: "falcon", ..TINY }.hollow().write(&scratch.path("other.gguf"));
    scratch.refuses("inspect other.gguf --context 512", &["falcon"]);
}

#[test]
fn a_memory_target_leaves_room_for_the_session_and_fills_the_rest() {
    let (scratch, session) = (Scratch::with(&TINY.random()), "--context 512 --cache-type-k q8_0");
    let total =
        |file: &str| scratch.json(&format!("inspect {file} {session}"))["memory"]["total_bytes"].as_u64().unwrap();
    let limit = total("in.gguf") - 1_200_000;
    scratch.ok(&format!("quantize in.gguf out.gguf --target-memory {limit} {session}"));
    assert!((limit - 20_000..=limit).contains(&total("out.gguf")));
    scratch.refuses(
        &format!("quantize in.gguf --target-memory 1MB {session}"),
        &["too small", "cache and working memory"],
    );
    scratch.refuses("quantize in.gguf --to q8_0 --context 512", &["--target-memory"]);
}
