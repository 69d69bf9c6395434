//! `qtool bench`. Nothing here depends on how long anything takes: baselines are edited instead.

use serde_json::Value;

use crate::support::models::TINY;
use crate::support::{Scratch, assert_says, entries};
use crate::verify::with_example;

const SMALL: &str = "bench --op matvec --format q4_0 --shape 64x512 --activations f32";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Saves a run as `name`, after changing it.
fn save_edited(scratch: &Scratch, run: &Value, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut run = run.clone();
    edit(&mut run);
    scratch.write(name, run.to_string());
}

#[test]
fn results_add_up_and_are_labelled() {
    let report =
        Scratch::new().json("bench --op matvec --format q4_0,f16 --shape 64x512 --tokens 1,3 --activations int8");
    let labels: Vec<_> = entries(&report["results"])
        .map(|result| format!("{} {} {}", result["format"], result["tokens"], result["activations"]))
        .collect();
    assert_eq!(labels, [r#""q4_0" 1 "int8""#, r#""q4_0" 3 "int8""#, r#""f16" 1 "f32""#, r#""f16" 3 "f32""#]);
    let first = &report["results"][0];
    assert!((number(&first["gb_s"]) * number(&first["median_us"]) * 1e3 - 64.0 * 16.0 * 18.0).abs() < 1e-3);
    assert!(number(&report["launch_us"]) > 0.0 && first["runtime_checks"] == false);
    assert!(number(&report["ceiling_gb_s"]) >= number(&first["ceiling_gb_s"]));
}

#[test]
fn a_users_kernel_runs_beside_ours_and_a_wrong_one_is_not_timed() {
    let scratch = with_example();
    let kernels =
        |report: &Value| entries(&report["results"]).map(|result| result["kernel"].clone()).collect::<Vec<_>>();
    assert_eq!(kernels(&scratch.json("bench --kernel right.toml --shape 64x512")), ["right", "qtool"]);

    scratch.edit("q4_0_matvec.wgsl", "codes >> 4u) - 8.0", "codes >> 4u) - 7.0");
    let report = scratch.run("bench --kernel right.toml --shape 64x512 --json").exits(1).json();
    assert_eq!(kernels(&report), ["qtool"]);
    assert_eq!(report["rejected"][0]["case"]["kernel"], "right");
    scratch.ok("bench --kernel right.toml --shape 64x512 --rtol 1 --nmse 1");
}

#[test]
fn our_kernel_cannot_pass_the_gate_for_a_users() {
    let scratch = with_example();
    scratch.ok(&format!("{SMALL} --kernel right.toml --save old.json"));
    for kernel in ["", "--kernel wrong.toml"] {
        scratch.refuses(&format!("{SMALL} {kernel} --baseline old.json"), &["no case in both"]);
    }
}

/// `short.gguf` is like one that does not fit the card: its layers are known, and it cannot be run.
fn with_a_model_that_is_not_run() -> Scratch {
    let scratch = Scratch::with(&TINY.random());
    scratch.ok("edit in.gguf -o short.gguf --set llama.context_length=2");
    scratch
}

#[test]
fn a_models_bound_is_the_sum_of_its_matrices() {
    let report = with_a_model_that_is_not_run().json("bench short.gguf");
    let time =
        |rows: u64| number(&entries(&report["results"]).find(|result| result["rows"] == rows).unwrap()["median_us"]);
    let sum = 10.0 * time(256) + 4.0 * time(128) + time(259);
    assert!((number(&report["model"]["tokens_per_second"]) * sum / 1e6 - 1.0).abs() < 1e-9);
}

#[test]
fn a_models_estimates_add_up_every_op() {
    let report =
        with_a_model_that_is_not_run().json("bench short.gguf --context 300 --prompt-tokens 20 --cache-type-k q8_0");
    let time = |op: &str, rows: u64, tokens: u64| {
        let is_it = |result: &&Value| result["op"] == op && result["rows"] == rows && result["tokens"] == tokens;
        number(&entries(&report["results"]).find(is_it).unwrap_or_else(|| panic!("{op} {rows}"))["median_us"])
    };
    let sum = |op: &str, keys: u64, tokens: u64| {
        let layers = 10.0 * time(op, 256, tokens) + 4.0 * time(op, 128, tokens) + 2.0 * time("attention", keys, tokens);
        time("get_rows", 259, tokens) + layers + time("matvec", 259, 1)
    };
    let speeds = &report["estimate"]["kernels"][0];
    assert!((number(&speeds["tokens_per_second"]) * sum("matvec", 300, 1) / 1e6 - 1.0).abs() < 1e-9);
    assert!((number(&speeds["prompt_tokens_per_second"]) * sum("matmul", 20, 20) / 1e6 - 20.0).abs() < 1e-9);
    assert_says(&report["estimate"].to_string(), &["q8_0 keys and f16 values", "norms", "too short"]);
    assert_eq!(entries(&report["measured"]).len(), 0);
}

const MODEL: &str = "bench in.gguf --tokens 1 --prompt-tokens 9 --generate-tokens 2";

fn tests_of(report: &Value, runtime: &str) -> Vec<String> {
    let speeds = entries(&report["measured"]).filter(|speed| speed["runtime"] == runtime);
    speeds.map(|speed| format!("{} after {}", speed["test"].as_str().unwrap(), speed["context"])).collect()
}

#[test]
fn a_model_is_run_at_each_context_after_its_logits_are_checked() {
    let scratch = Scratch::with(&TINY.random());
    let report = scratch.json(&format!("{MODEL} --context 0,40 --cache-type-k q8_0 --html r.html --markdown r.md"));
    assert_eq!(tests_of(&report, "qtool"), ["pp9 after 0", "tg2 after 0", "pp9 after 40", "tg2 after 40"]);
    assert!(report["estimate"].is_null() && report["model"].is_null());
    let check = &report["logit_check"];
    assert!(number(&check["kld"]) > 0.0 && number(&check["kld"]) < number(&check["limit"]) / 10.0, "{check}");

    // Two layers of 128 keys in q8_0 and 128 values in f16, for 41 tokens, and all the matrices in f16.
    let generating = &report["measured"][3];
    assert_eq!(generating["bytes"], 2 * 41 * (136 + 256) + 2 * 256 * (2 * (5 * 256 + 2 * 128) + 259));
    let share = number(&generating["bytes"]) * number(&generating["tokens_s"]) / number(&generating["ceiling_gb_s"]);
    assert!((share / 1e7 / number(&generating["ceiling_percent"]) - 1.0).abs() < 1e-9);
    assert!((entries(&generating["parts"]).map(|part| number(&part["percent"])).sum::<f64>() - 100.0).abs() < 1e-6);
    for page in ["r.html", "r.md"] {
        assert_says(&scratch.text(page), &["pp9", "tg2", "planned", "feed-forward"]);
    }
}

#[test]
fn the_gate_judges_a_models_speeds() {
    let scratch = Scratch::with(&TINY.random());
    let saved = scratch.json(MODEL);
    save_edited(&scratch, &saved, "new.json", |run| {
        run["results"] = Value::Array(Vec::new());
        run["measured"].as_array_mut().unwrap().iter_mut().for_each(|speed| speed["spread_percent"] = 0.1.into());
    });
    let new: Value = serde_json::from_str(&scratch.text("new.json")).unwrap();
    let gate = "bench --compare old.json new.json --max-regression 5";
    save_edited(&scratch, &new, "old.json", |_| {});
    assert_says(&scratch.ok(gate).stdout, &["Gate passed"]);
    save_edited(&scratch, &new, "old.json", |run| run["measured"][1]["tokens_s"] = 1e9.into());
    assert_says(&scratch.run(gate).exits(1).stdout, &["Gate FAILED", "tg2", "models run"]);

    save_edited(&scratch, &new, "noisy.json", |run| run["measured"][1]["spread_percent"] = 18.into());
    assert_says(&scratch.run("bench --compare old.json noisy.json --max-regression 5").exits(2).stdout, &["TOO NOISY"]);

    // Another runtime beside it does not take its place.
    for name in ["old.json", "new.json"] {
        save_edited(&scratch, &serde_json::from_str(&scratch.text(name)).unwrap(), name, |run| {
            let mut theirs = new["measured"][1].clone();
            theirs["runtime"] = "llama.cpp".into();
            run["measured"].as_array_mut().unwrap().push(theirs);
        });
    }
    assert_says(&scratch.run(gate).exits(1).stdout, &["Gate FAILED", "tg2"]);
}

#[test]
fn a_context_that_does_not_fit_gets_an_estimate() {
    let report = Scratch::with(&TINY.random()).json(&format!("{MODEL} --context 2000000"));
    assert_says(report["estimate"]["reason"].as_str().unwrap(), &["2000009 tokens"]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_bench_runs_the_same_tests() {
    let (scratch, folder) = (Scratch::with(&TINY.random()), crate::runners::llama_cpp());
    let report =
        scratch.json(&format!("{MODEL} --context 0,40 --format f16 --ggml {} --backend cpu", folder.display()));
    assert_eq!(tests_of(&report, "llama.cpp").len(), 4, "{}", report["caveats"]);
    assert_eq!(tests_of(&report, "llama.cpp"), tests_of(&report, "qtool"));
}

#[test]
fn a_tuning_is_searched_saved_and_read() {
    let scratch = Scratch::new();
    let selection = "--op matmul --format q4_0 --shape 8x64 --tokens 8 --activations f32";
    assert_eq!(entries(&scratch.json(&format!("bench {selection} --tune t.json"))["results"]).len(), 1);
    let saved: Value = serde_json::from_str(&scratch.text("t.json")).unwrap();
    assert_eq!(saved["entries"][0]["op"], "matmul");
    save_edited(&scratch, &saved, "t.json", |tuning| {
        tuning["adapter"]["name"] = "Other GPU".into();
        tuning["entries"][0]["settings"] = serde_json::json!({ "tile": 4 });
    });
    assert_says(&scratch.ok(&format!("bench {selection} --tuning t.json")).stderr, &["another adapter"]);
    scratch.edit("t.json", "\"tile\":4", "\"tile\":99");
    scratch.refuses("verify --tuning t.json", &["t.json", "tile=99"]);
}

#[test]
fn the_gate_fails_only_for_the_right_reasons() {
    let scratch = Scratch::new();
    scratch.ok(&format!("{SMALL} --save saved.json"));
    let saved: Value = serde_json::from_str(&scratch.text("saved.json")).unwrap();
    let gate = format!("{SMALL} --baseline old.json --max-regression 5");

    save_edited(&scratch, &saved, "old.json", |run| run["results"][0]["median_us"] = 1e-3.into());
    for report in [scratch.run(&format!("{gate} --markdown r.md")).exits(1).stdout, scratch.text("r.md")] {
        assert_says(&report, &["Gate FAILED", "q4_0 matvec 64x512"]);
    }

    save_edited(&scratch, &saved, "old.json", |run| {
        run["results"][0]["median_us"] = 1e9.into();
        let mut gone = run["results"][0].clone();
        gone["format"] = "q9_z".into();
        run["results"].as_array_mut().unwrap().push(gone);
    });
    assert_says(&scratch.ok(&gate).stdout, &["Gate passed", "missing", "q9_z matvec"]);

    save_edited(&scratch, &saved, "old.json", |run| run["adapter"]["name"] = "Other GPU".into());
    scratch.refuses(&gate, &["another adapter", "Other GPU"]);
    save_edited(&scratch, &saved, "old.json", |run| run["results"][0]["rows"] = 1.into());
    scratch.refuses(&gate, &["no case in common"]);
    save_edited(&scratch, &saved, "old.json", |run| run["results"][0]["median_us"] = 0.into());
    scratch.refuses(&gate, &["old.json", "impossible"]);
    save_edited(&scratch, &saved, "old.json", |run| run["schema"] = 2.into());
    scratch.refuses(&gate, &["old.json", "upgrade"]);
    scratch.refuses(&format!("{SMALL} --baseline saved.json --save saved.json"), &["is the input"]);
}

#[test]
fn names_stay_text_in_every_report() {
    let scratch = Scratch::new();
    scratch.copy_from("testdata/released");
    let saved: Value = serde_json::from_str(&scratch.text("baseline.json")).unwrap();
    let hostile = "=1+1,\"<script>|[x](y)\n\u{1b}[2J";
    save_edited(&scratch, &saved, "hostile.json", |run| {
        run["adapter"]["name"] = hostile.into();
        for key in ["kernel", "op", "format", "activations"] {
            run["results"][0][key] = hostile.into();
        }
    });
    for files in ["hostile.json", "baseline.json hostile.json"] {
        let run = scratch.ok(&format!("bench --compare {files} --html r.html --markdown r.md --csv r.csv"));
        let [html, markdown, csv] = ["r.html", "r.md", "r.csv"].map(|name| scratch.text(name));
        assert!([&run.stdout, &html, &markdown, &csv].iter().all(|text| !text.contains('\u{1b}')));
        assert!(
            !html.contains("<script")
                && !html.contains("http")
                && html.contains("&lt;script&gt;")
                && html.contains("<svg")
        );
        assert_says(&markdown, &["&lt;script&gt;\\|\\[x\\](y)"]);
        assert!(csv.contains("\"'=1+1,\"\"<script>") && !csv.contains("\"=1"));
    }
}

#[test]
fn a_comparison_gives_the_ratio() {
    let scratch = Scratch::new();
    scratch.copy_from("testdata/released");
    let saved: Value = serde_json::from_str(&scratch.text("baseline.json")).unwrap();
    save_edited(&scratch, &saved, "slow.json", |run| {
        run["results"][0]["median_us"] = (4.0 * number(&run["results"][0]["median_us"])).into()
    });
    assert_says(&scratch.ok("bench --compare baseline.json slow.json").stdout, &["slow against", "0.25 ±", "1.00 ±"]);
    assert_eq!(
        scratch.json("bench --compare baseline.json slow.json")["runs"][1]["label"],
        "NVIDIA H100 80GB HBM3, slow"
    );
}

#[test]
fn a_comparison_gates_when_given_a_limit_and_never_passes_on_noise() {
    let scratch = Scratch::new();
    scratch.copy_from("testdata/released");
    let mut saved: Value = serde_json::from_str(&scratch.text("baseline.json")).unwrap();
    saved["results"].as_array_mut().unwrap().iter_mut().for_each(|result| result["spread_percent"] = 0.1.into());
    save_edited(&scratch, &saved, "old.json", |_| {});
    for (factor, spread, status, words) in
        [(1.0, 0.1, 0, "Gate passed"), (2.0, 0.1, 1, "Gate FAILED"), (1.9, 45.0, 2, "TOO NOISY")]
    {
        save_edited(&scratch, &saved, "new.json", |run| {
            run["results"][0]["median_us"] = (factor * number(&run["results"][0]["median_us"])).into();
            run["results"][0]["spread_percent"] = spread.into();
        });
        scratch.ok("bench --compare old.json new.json");
        let run = scratch.run("bench --compare old.json new.json --max-regression 5 --html r.html").exits(status);
        [run.stdout, scratch.text("r.html")].iter().for_each(|report| assert_says(report, &[words]));
    }
}

#[test]
fn a_saved_run_with_a_wrong_case_fails_the_gate() {
    let scratch = Scratch::new();
    scratch.copy_from("testdata/released");
    let saved: Value = serde_json::from_str(&scratch.text("baseline.json")).unwrap();
    let failure = serde_json::json!({ "reasons": ["it is wrong"], "patterns": [], "worst": null });
    let rejected = serde_json::json!([{ "case": saved["results"][0], "failure": failure }]);
    save_edited(&scratch, &saved, "new.json", |run| run["rejected"] = rejected.clone());
    assert_says(
        &scratch.run("bench --compare baseline.json new.json --max-regression 500").exits(1).stdout,
        &["wrong results"],
    );
}

#[test]
fn a_page_sets_a_users_kernel_beside_ours_and_says_who_paid_for_checks() {
    let scratch = with_example();
    save_edited(&scratch, &scratch.json("bench --kernel right.toml --shape 64x512"), "run.json", |run| {
        run["results"].as_array_mut().unwrap().iter_mut().for_each(|result| result["spread_percent"] = 9.into());
    });
    scratch.ok("bench --compare run.json --html r.html");
    let page = scratch.text("r.html");
    let places = ["class=\"error\"", "times as fast as qtool", "<dt>Date", "right paid for wgpu's bounds checks"]
        .map(|words| page.find(words));
    assert!(places[0].is_some() && places.is_sorted(), "{places:?}");
}

#[test]
fn the_cpu_is_timed_without_a_gpu() {
    let scratch = Scratch::new();
    let output = scratch.command("bench --cpu --format q8_0 --json").env("WGPU_BACKEND", "gl").output().unwrap();
    let report = crate::support::Run::from(output).exits(0).json();
    assert_eq!(
        entries(&report["results"]).map(|result| result["op"].clone()).collect::<Vec<_>>(),
        ["encode", "decode"]
    );
}

#[test]
fn shapes_that_cannot_run_are_refused() {
    let scratch = Scratch::new();
    scratch.ok("bench --op matvec --shape 1x256 --activations int8 --format q4_0");
    scratch.refuses("bench --op matmul --format f16 --shape 1x131072 --tokens 4096", &["nothing is selected"]);
    scratch.refuses("bench --shape 0x32", &["ROWSxCOLS"]);
    scratch.refuses("bench --shape 4000000000x4096", &["at most"]);
    scratch.refuses("bench --op matvec --tokens 9", &["9 tokens", "nothing is selected"]);
    scratch.refuses("bench --format q4_k --shape 8x100", &["block is 256", "nothing is selected"]);
}

#[test]
fn a_model_runs_on_the_cpu_without_a_gpu() {
    let scratch = Scratch::with(&TINY.random());
    scratch.ok("quantize in.gguf turbo3.gguf --to turbo3 --no-equalize");
    let mut command =
        scratch.command("bench turbo3.gguf --device cpu --prompt-tokens 20 --generate-tokens 2 --context 0,40 --json");
    let report = crate::support::Run::from(command.env("WGPU_BACKEND", "gl").output().unwrap()).exits(0).json();
    assert_eq!(tests_of(&report, "qtool"), ["pp20 after 0", "tg2 after 0", "pp20 after 40", "tg2 after 40"]);
    assert_eq!((&report["adapter"]["kind"], entries(&report["results"]).len()), (&"cpu".into(), 0));
    assert!(number(&report["logit_check"]["kld"]) > 0.0 && number(&report["measured"][1]["ceiling_percent"]) > 0.0);
    scratch.refuses("bench in.gguf --device cpu --format q4_0", &["only whole models"]);
}
