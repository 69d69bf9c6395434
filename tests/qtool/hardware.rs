//! `qtool bench` as a report on a card: the standard models, the page, and comparing cards.

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::support::runs::made_up;
use crate::support::{Scratch, assert_says, entries};

/// What a page says before its details.
fn overview(scratch: &Scratch, page: &str) -> String {
    let page = scratch.text(page);
    page[page.find("<body>").unwrap()..page.find("<h2>Details").unwrap()].to_owned()
}

fn with_runs(runs: &[(&str, &Value)]) -> Scratch {
    let scratch = Scratch::new();
    runs.iter().for_each(|(name, run)| scratch.write(name, run.to_string()));
    scratch
}

fn each(list: &mut Value, mut edit: impl FnMut(&mut Value)) {
    list.as_array_mut().unwrap().iter_mut().for_each(&mut edit);
}

#[test]
fn a_quick_run_has_models_and_every_format_and_says_that_it_shrank_them() {
    let scratch = Scratch::new();
    let report = scratch.json("bench --quick --adapter llvmpipe --label Mine --html r.html --save r.json");
    let tests =
        Vec::from_iter(entries(&report["measured"]).map(|speed| format!("{} {}", speed["model"], speed["test"])));
    assert_eq!(tests.len(), 6);
    assert_says(&tests.concat(), &[r#""Toy-2M Q4_K_M" "pp16""#, r#""Toy-8M-A3M Q4_K_M" "tg4""#]);
    assert!(report["logit_check"]["kld"].as_f64() < report["logit_check"]["limit"].as_f64());

    let paths = |op: &str, format: &str| {
        let results = entries(&report["results"]).filter(|result| result["op"] == op && result["format"] == format);
        Vec::from_iter(results.map(|result| result["activations"].as_str().unwrap()))
    };
    assert_eq!([paths("matvec", "q6_k"), paths("matvec", "f16")], [vec!["f32", "int8"], vec!["f32"]]);
    assert_eq!(
        [paths("matmul", "q4_k"), paths("matmul", "q6_k"), paths("dequant", "q4_k")],
        [vec!["f32"], vec![], vec![]]
    );
    assert_says(
        &overview(&scratch, "r.html"),
        &["<h1>Mine</h1>", "llvmpipe", "Toy-9M", "toy ones", "Every result was right"],
    );
    assert_eq!(scratch.json("bench --compare r.json --csv r.csv")["runs"][0]["label"], "Mine");
}

#[test]
fn a_run_that_is_killed_keeps_what_it_had_and_spares_an_earlier_one() {
    // One that this release cannot read is no less someone's baseline.
    let mut earlier = made_up("Earlier", 1.0);
    earlier["schema"] = 2.into();
    let scratch = with_runs(&[("r.json", &earlier)]);
    let (earlier, mut command) = (scratch.read("r.json"), scratch.command("bench --save r.json --html r.html"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !scratch.path("r.html").exists() || !scratch.text("r.html").contains("class=\"tile\"") {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(50));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(scratch.read("r.json"), earlier);
    assert_says(&scratch.text("r.html"), &["NOT FINISHED"]);
    let kept = &scratch.json("bench --compare r.partial.json --csv r.csv")["runs"][0];
    assert!(kept["measured"][0]["tokens_s"].is_number() && kept["unfinished"].is_string());
    scratch.ok("bench --compare r.partial.json --html again.html");
    assert_says(&scratch.text("again.html"), &["class=\"byline\">NOT FINISHED"]);
    scratch.refuses("bench --baseline r.partial.json", &["r.partial.json", "not finished"]);

    scratch.ok("bench --cpu --format q8_0 --save r.json");
    assert!(!scratch.path("r.partial.json").exists());
}

#[test]
fn the_first_screen_has_the_answers() {
    let scratch = with_runs(&[("a.json", &made_up("Card A", 1.0))]);
    let run = scratch.ok("bench --compare a.json --html r.html --markdown r.md");
    // 512 tokens at 10,000 a second, and 250 tokens a second at 400 W.
    let answers =
        ["10,000", "51.2 ms", "After 16,384 tokens", "188 tokens/s (-25%)", "42%", "0.625, at 400 W", "did not slow"];
    for report in [overview(&scratch, "r.html"), scratch.text("r.md"), run.stdout] {
        assert_says(&report, &answers);
        assert_says(&report, &["Every result was right", "3 models and 36 kernel cases", "61 °C"]);
    }
    let page = overview(&scratch, "r.html");
    assert_says(&page, &["<h1>Card A</h1>", "Driver 1.2", "2027-01-01", "as the context grows", "Every format"]);
    assert_eq!((page.matches(">int8</text>").count(), page.matches(">f32</text>").count()), (6, 0));
}

#[test]
fn no_summary_has_a_noisy_figure() {
    let mut run = made_up("Card A", 1.0);
    for (list, key) in [("measured", "tokens_s"), ("results", "gb_s")] {
        (run[list][1][key], run[list][1]["spread_percent"]) = (7777.0.into(), 67.0.into());
    }
    run["results"][1]["median_us"] = 1.0.into();
    (run["ceiling_spread_percent"], run["slowed_percent"]) = (30.0.into(), 21.0.into());
    let scratch = with_runs(&[("a.json", &made_up("Card A", 1.0)), ("noisy.json", &run)]);
    let text = scratch.ok("bench --compare noisy.json --html r.html --csv r.csv").stdout;
    let (tables, summary) = text.split_once("matvec: qtool reaches").unwrap();
    assert_says(tables, &["7777", "noisy: 67.0"]);
    let page = overview(&scratch, "r.html");
    for summary in [summary, &page] {
        assert!(["7777", "7,777", "42%", "3,200"].iter().all(|figure| !summary.contains(figure)), "{summary}");
        assert_says(summary, &["too noisy", "2 of 54 figures", "take 21% longer"]);
    }
    assert_eq!(page.matches(">f32</text>").count(), 1, "the steady path stands in");
    assert_eq!(scratch.text("r.csv").matches(",noisy").count(), 2);
    let sentences = ["models run 1.00 times as fast", "of 17 cases", "kernels run 1.00 times as fast", "of 35 cases"];
    assert_says(&scratch.ok("bench --compare a.json noisy.json").stdout, &sentences);
}

#[test]
fn runs_go_by_their_cards_or_labels() {
    let mut labelled = made_up("Card A", 1.0);
    labelled["label"] = "Undervolted".into();
    let (a, b) = (made_up("Card A", 1.0), made_up("Card B", 0.5));
    let scratch = with_runs(&[("a.json", &a), ("again.json", &a), ("b.json", &b), ("c.json", &labelled)]);
    let labels = |arguments: &str| {
        let report = scratch.json(&format!("bench --compare {arguments}"));
        Vec::from_iter(entries(&report["runs"]).map(|run| run["label"].as_str().unwrap().to_owned()))
    };
    assert_eq!(labels("a.json b.json c.json"), ["Card A", "Card B", "Undervolted"]);
    assert_eq!(labels("a.json again.json b.json"), ["Card A, a", "Card A, again", "Card B"]);
    assert_eq!(labels("a.json b.json --label Old --label New"), ["Old", "New"]);
    scratch.refuses("bench --compare a.json b.json --label Old", &["one --label for each"]);

    scratch.ok("bench --compare a.json b.json --html r.html");
    let headline = "<b>125</b><div>0.50×</div>";
    let words = ["Card A against Card B", "models run 0.50 times", headline, "102 ms", "Every format"];
    assert_says(&overview(&scratch, "r.html"), &words);
}

#[test]
fn only_the_same_work_by_the_same_method_is_compared() {
    let other_clock = |run: &mut Value| run["timing"] = "wall clock".into();
    let other_path = |run: &mut Value| each(&mut run["results"], |result| result["activations"] = "f16".into());
    let other_file = |run: &mut Value| each(&mut run["measured"], |speed| speed["model_bytes"] = 1.into());
    let other_cache = |run: &mut Value| each(&mut run["measured"], |speed| speed["cache_type_k"] = "q8_0".into());
    let edits: [(fn(&mut Value), _); 4] =
        [(other_clock, "models"), (other_path, "models"), (other_file, "kernels"), (other_cache, "kernels")];
    for (edit, compared) in edits {
        let mut other = made_up("Card B", 0.5);
        edit(&mut other);
        let text = with_runs(&[("a.json", &made_up("Card A", 1.0)), ("b.json", &other)])
            .ok("bench --compare a.json b.json")
            .stdout;
        assert_says(&text, &[&format!("Card B against Card A: {compared} run 0.50 times")]);
        assert_eq!(text.matches("times as fast").count(), 1);
        assert_eq!((text.contains("0.50×"), text.contains("0.50 ±")), (compared == "models", compared == "kernels"));
    }
}

#[test]
fn an_old_baseline_is_judged_by_its_own_path_alone() {
    let (scratch, case) = (Scratch::new(), "bench --op matvec --format q4_0 --shape 64x512");
    let mut saved = scratch.json(&format!("{case} --activations f32"));
    saved["results"][0]["median_us"] = 1e9.into();
    scratch.write("old.json", saved.to_string());
    let report = scratch.json(&format!("{case} --baseline old.json"));
    assert_eq!(Vec::from_iter(entries(&report["results"]).map(|result| &result["activations"])), ["f32"]);
    assert_eq!((&report["gate"]["passed"], entries(&report["gate"]["new"]).len()), (&true.into(), 0));
    scratch.refuses(&format!("{case} --activations int8 --baseline old.json"), &["no case in common"]);
}

#[test]
fn charts_stand_alone_and_replace_only_charts() {
    let scratch = with_runs(&[("a.json", &made_up("<Card> & A", 1.0))]);
    for _ in 0..2 {
        scratch.ok("bench --compare a.json --charts out/charts");
    }
    let chart = scratch.text("out/charts/generating-as-the-context-grows.svg");
    assert_says(&chart, &["xmlns=", "&lt;Card&gt; &amp; A", "2027-01-01", "Llama-3-8B", "prefers-color-scheme"]);
    scratch.write("out/charts/every-format.svg", "<svg>a drawing of mine</svg>");
    scratch.refuses("bench --charts out/charts", &["every-format.svg", "would be lost"]);
    scratch.refuses("bench --charts a.json", &["not a folder"]);
}

#[test]
fn a_models_settings_need_a_model() {
    Scratch::new().refuses("bench --format q4_k --context 4096", &["for a model"]);
}
