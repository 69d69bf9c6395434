//! Kernels that run in other processes: harnesses, exported cases, and ggml's back ends.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::models::TINY;
use crate::support::{Scratch, assert_says, entries};

const OPS: [&str; 9] =
    ["dequant", "matvec", "swiglu", "scores", "matmul", "experts", "get_rows", "attention", "set_rows"];

fn with_harnesses() -> Scratch {
    let scratch = Scratch::new();
    scratch.copy_from("examples/harnesses");
    scratch
}

pub fn run_in(scratch: &Scratch, script: &str) {
    assert!(Command::new("sh").args(["-c", script]).current_dir(scratch.path("")).status().unwrap().success());
}

fn has(report: &Value, kernel: &str, op: &str, format: &str) -> bool {
    entries(&report["cases"]).any(|case| case["kernel"] == kernel && case["op"] == op && case["format"] == format)
}

#[test]
fn the_harness_in_c_is_verified_and_timed() {
    let scratch = with_harnesses();
    let report = scratch.json("verify --kernel c.toml");
    assert!(has(&report, "c", "matvec", "q4_0") && has(&report, "c", "matmul", "q4_0"));
    let result = &scratch.json("bench --kernel c.toml --op matmul --shape 8x64 --tokens 16")["results"][0];
    assert_eq!(
        (&result["kernel"], &result["clock"], &result["ceiling_gb_s"]),
        (&"c".into(), &"wall clock".into(), &Value::Null)
    );
    let flop = result["tflop_s"].as_f64().unwrap() * result["median_us"].as_f64().unwrap() * 1e6;
    assert!((flop - 2.0 * 8.0 * 64.0 * 16.0).abs() < 1e-3);

    scratch.edit("q4_0.c", "mantissa, -24", "mantissa, -25");
    assert_says(&scratch.run("verify --kernel c.toml --op matvec").exits(1).stdout, &["subnormal scale"]);
}

/// This holds every op's reference to NumPy, and to another project's decoders.
#[test]
#[ignore = "needs Python with gguf and NumPy"]
fn the_harness_in_python_agrees_on_every_op() {
    let report = with_harnesses().json("verify --kernel python.toml");
    // No cache is kept in q4_k.
    assert!(
        OPS.iter()
            .all(|op| has(&report, "python", op, "q8_0") && (*op == "set_rows" || has(&report, "python", op, "q4_k")))
    );
}

#[test]
fn a_harness_that_misbehaves_costs_its_case() {
    let scratch = Scratch::new();
    for (script, status, words) in [
        ("echo qtool ready 2", 2, "protocol \"2\""),
        ("echo no such card >&2; exit 3", 2, "no such card"),
        ("echo qtool ready 1; read x; echo oops >&2; kill -SEGV $$", 1, "SIGSEGV"),
        ("echo qtool ready 1; read x; exec sleep 9", 1, "no answer in 2 s"),
        ("echo qtool ready 1; while read x; do echo qtool done; done", 1, "output.bin"),
        ("echo qtool ready 1; while read x f; do echo >$f/output.bin; echo qtool done; done", 1, "should have 1036"),
        ("echo qtool ready 1; while read x; do echo qtool unsupported no time; done", 2, "no time"),
    ] {
        scratch.write("k.toml", format!("op = 'matvec'\nformat = 'q4_0'\ncommand = ['sh', '-c', '{script}']"));
        let run = scratch.run("verify --kernel k.toml --case realistic,one-row --timeout 2").exits(status);
        assert_says(&(run.stdout + &run.stderr), &[words, if status == 1 { "2 of 2 cases" } else { "error" }]);
    }
}

#[test]
fn a_kernel_that_turns_every_case_down_does_not_pass_behind_another() {
    let scratch = with_harnesses();
    let idle = "command = ['sh', '-c', 'echo qtool kind cpu; echo qtool ready 1; while read x; do echo qtool unsupported; done']";
    scratch.write("idle.toml", format!("op = 'matvec'\nformat = 'q4_0'\n{idle}"));
    assert_says(
        &scratch.run("verify --kernel c.toml --kernel idle.toml").exits(2).stderr,
        &["nothing was compared for idle"],
    );
    let run = scratch.json("bench --kernel c.toml --op matvec --shape 8x64").to_string();
    let run = run.replace("\"kernel\":\"c\"", "\"kernel\":\"idle\"");
    scratch.write("old.json", run.replace("one CPU core", "an unnamed device"));
    scratch.refuses("bench --kernel idle.toml --shape 8x64 --baseline old.json", &["\"idle\" has no case in both"]);
}

#[test]
fn exported_cases_are_judged_by_the_outputs_that_come_back() {
    let scratch = with_harnesses();
    let export = "verify --format q4_0 --op matvec,get_rows --case realistic,one-hot,3-tokens --export-cases cases";
    let names = scratch.json(export)["cases"].clone();
    scratch.refuses(export, &["not a new or empty folder"]);
    assert_says(&scratch.run("verify --check-outputs cases").exits(1).stdout, &["4 of 4 cases", "output.bin"]);

    run_in(&scratch, "cc -O2 q4_0.c -lm -o device && ./device cases/*");
    let report = scratch.json("verify --check-outputs cases");
    assert_eq!((entries(&report["cases"]).len(), &report["skipped"][0]["op"]), (3, &"get_rows".into()));

    let [output, description] =
        ["output.bin", "case.txt"].map(|file| format!("cases/{}/{file}", names[0].as_str().unwrap()));
    let mut bytes = scratch.read(&output);
    bytes[3] ^= 0x80;
    scratch.write(&output, bytes);
    assert_says(&scratch.run("verify --check-outputs cases").exits(1).stdout, &["1 of 3 cases", "only row 0"]);
    let text = scratch.text(&description);
    scratch.refuses("verify --check-outputs cases --case one_hot,typo", &["\"typo\""]);
    std::fs::remove_file(scratch.path(&description)).unwrap();
    scratch.refuses("verify --check-outputs cases", &["only 3 have come back"]);
    for (from, to, words) in [
        ("cols 96", "cols 97", "do not make a case"),
        ("sets 7", "sets 8", "should have"),
        ("protocol 1", "protocol 2", "protocol 2"),
    ] {
        scratch.write(&description, text.replace(from, to));
        scratch.refuses("verify --check-outputs cases", &[words]);
    }
}

#[test]
fn a_folder_without_ggml_is_refused() {
    let scratch = Scratch::new();
    scratch.refuses("verify --ggml .", &["no ggml-base library"]);
    scratch.write("libggml-base.so", "text");
    scratch.write("libggml-cpu.so", "text");
    scratch.refuses("bench --ggml . --backend cpu", &["libggml-base.so"]);
}

pub fn llama_cpp() -> PathBuf {
    let mut folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
    folders.retain(|folder| folder.join("llama-quantize").exists());
    folders.first().expect("llama.cpp is on the PATH").with_file_name("lib")
}

#[test]
#[ignore = "needs llama.cpp"]
fn ggmls_back_ends_pass_every_op() {
    let (scratch, ggml) = (Scratch::with(&TINY.random()), llama_cpp().display().to_string());
    scratch.refuses(&format!("verify --ggml {ggml} --backend cpi"), &["did you mean cpu"]);
    let report = scratch.json(&format!("verify --ggml {ggml} --backend cpu --format q4_0,q6_k,iq2_xs"));
    assert!(OPS.iter().all(|op| has(&report, "ggml-cpu", op, "q4_0")));
    let report = scratch.json(&format!("verify --ggml {ggml} --backend vulkan --format q8_0 --case one-row"));
    assert!(OPS.iter().all(|op| has(&report, "ggml-vulkan", op, "q8_0")));
    // lavapipe takes a minute over a realistic attention.
    scratch.ok(&format!("verify --ggml {ggml} --backend vulkan --format q8_0 --op matvec,matmul --case realistic"));

    let report = scratch.json(&format!("verify --ggml {ggml} --backend cpu --op matvec --case one-row"));
    assert_eq!(entries(&report["cases"]).len(), 27, "the formats that b9222 computes with");

    scratch.ok("quantize in.gguf q.gguf --to q4_k_m");
    assert!(has(&scratch.json(&format!("verify q.gguf --ggml {ggml} --backend cpu")), "ggml-cpu", "swiglu", "q4_k"));
    let bench = scratch.ok(&format!("bench --ggml {ggml} --backend cpu --op matvec --format q4_0 --shape 64x512"));
    assert_says(&bench.stdout, &["ggml-cpu", "ratio", "around a graph"]);
    assert!(bench.stdout.contains("times as fast as") || bench.stdout.contains("noisy: "), "{}", bench.stdout);
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_spoiled_type_fails_alone_and_an_abort_leaves_a_whole_report() {
    let (scratch, ggml) = (Scratch::new(), llama_cpp().display().to_string());
    scratch.copy_from("testdata/kernels");
    let link = format!("-L{ggml} -lggml-base -Wl,-rpath,{ggml}");
    run_in(
        &scratch,
        &format!("cc -shared -fPIC spoiled_ggml.c {link} -o libggml-base.so && ln -s {ggml}/libggml-cpu.so ."),
    );
    let selection = "--op matvec --format q4_0,q4_1,q5_0,q5_1,q8_0 --case realistic";
    let report = scratch.run(&format!("verify --ggml . {selection} --timeout 10 --junit r.xml --json")).exits(1).json();
    let said: Vec<_> = entries(&report["cases"]).map(|case| case["failure"].to_string()).collect();
    for (said, words) in said.iter().zip(["null", "a planted assertion failed", "NMSE", "no answer in 10 s", "null"]) {
        assert!(said.contains(words) && (said == "null") == (words == "null"), "{said}");
    }
    assert_says(&scratch.text("r.xml"), &["tests=\"5\"", "failures=\"3\""]);
}
