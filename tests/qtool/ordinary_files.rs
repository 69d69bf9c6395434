//! Files as people save them, where people keep them.

use serde_json::Value;

use crate::support::{Run, Scratch, assert_says, checkpoint, utf16};
use crate::verify::with_example;

const FOLDER: &str = "мои модели/模型 (1)";

/// With a byte order mark, with blank lines and CRLF, and as PowerShell's `>` writes it.
fn as_saved(text: &str) -> [Vec<u8>; 3] {
    let windows = format!("\n{text}\n\n").replace('\n', "\r\n");
    [format!("\u{feff}{text}").into(), windows.clone().into(), utf16(&format!("\u{feff}{windows}"))]
}

/// `@` in an argument stands for the folder, whose name has spaces in it.
fn run(scratch: &Scratch, arguments: &str) -> Value {
    let arguments = arguments.split(' ').chain(["--json"]).map(|argument| argument.replace('@', FOLDER));
    Run::from(scratch.command("").args(arguments).output().unwrap()).exits(0).json()
}

/// Saves each of `files` in each way, and checks that what `result` picks from the report stays the same.
fn assert_same(scratch: &Scratch, files: &[&str], arguments: &str, result: impl Fn(Value) -> Value) {
    std::fs::create_dir_all(scratch.path(FOLDER)).unwrap();
    let place = |file: &str| format!("{FOLDER}/{}", file.rsplit('/').next().unwrap());
    files.iter().for_each(|file| scratch.write(&place(file), scratch.read(file)));
    let clean = result(run(scratch, arguments));
    assert!(!clean.is_null());
    for way in 0..3 {
        files.iter().for_each(|file| scratch.write(&place(file), &as_saved(&scratch.text(file))[way]));
        assert!(result(run(scratch, arguments)) == clean, "{files:?}, saved in way {way}");
    }
}

#[test]
fn manifests_shaders_tolerances_and_baselines() {
    let scratch = with_example();
    scratch.copy_from("testdata/released");
    let verify = "verify --kernel @/manifest.toml --tolerances @/tolerances.toml --case realistic";
    assert_same(&scratch, &["manifest.toml", "q4_0_matvec.wgsl", "tolerances.toml"], verify, |report| report);
    assert_same(&scratch, &["baseline.json"], "bench --compare @/baseline.json --csv @/all.csv", |report| report);
}

#[test]
fn checkpoints_rules_and_plans() {
    let scratch = checkpoint::scratch("llama");
    std::fs::create_dir_all(scratch.path(FOLDER)).unwrap();
    scratch.write(&format!("{FOLDER}/model.safetensors"), scratch.read("model/model.safetensors"));
    scratch.write("model/tokenizer_config.json", "{\n\"bos_token\": \"<|end|>\"\n}");
    scratch.write("rules.txt", "ATTN_V = Q8-0 # sensitive\nffn_down=q5_0");
    let written = |report: Value| scratch.read(report["output"].as_str().unwrap()).into();

    let files = ["model/config.json", "model/tokenizer.json", "model/tokenizer_config.json", "rules.txt"];
    let quantize = "quantize @ @/out.gguf --to q4_0 --tensor-type-file @/rules.txt --force --save-plan plan.json";
    assert_same(&scratch, &files, quantize, written);
    assert_same(&scratch, &["plan.json"], "quantize @ --plan @/plan.json --force", written);
}

#[test]
fn a_manifest_takes_any_letter_case_for_names_and_says_so_for_keys() {
    let scratch = with_example();
    for (from, to) in
        [("\"matvec\"", "\"MatVec\""), ("\"q4_0\"", "\"Q4-0\""), ("\"weights\"", "\"Weights\""), ("(rows", "(ROWS")]
    {
        scratch.edit("right.toml", from, to);
    }
    scratch.ok("verify --kernel right.toml --case realistic");
    scratch.edit("right.toml", "shader =", "Shader =");
    scratch.refuses("verify --kernel right.toml", &["unknown field `Shader`", "`shader`"]);
}

#[test]
fn a_setting_that_reaches_nothing_is_reported() {
    let scratch = with_example();
    scratch.write("t.toml", "[matvec]\nrtol = 1e-4\n[matvec.q4_k]\nrtol = 0");
    let warning = scratch.ok("verify --kernel right.toml --tolerances t.toml").stderr;
    assert_says(&warning, &["no case comes under the tolerances for [matvec.q4_k]\n"]);

    let scratch = checkpoint::scratch("llama");
    scratch.ok("quantize model a.gguf --to q4_0 --calibrate text.txt --chunks 1 --save-imatrix i.gguf");
    let run = scratch.ok("quantize model --imatrix i.gguf --exclude-weights atn_v --to q8_0 q4_0");
    assert_says(&run.stderr, &["--exclude-weights atn_v matches no entry", "q4_0 is taken for the output's name"]);
}

#[test]
fn text_has_any_line_ends_and_an_older_encoding_is_refused() {
    let scratch = checkpoint::scratch("llama");
    let (text, measure) = (checkpoint::text(), "inspect model --against model --text text.txt --chunks 2");
    let clean = scratch.json(measure);
    scratch.write("text.txt", text.replace('\n', "\r"));
    assert_eq!(scratch.json(measure)["divergence"], clean["divergence"]);
    scratch.write("text.txt", text.chars().map(|character| character as u8).collect::<Vec<_>>());
    scratch.refuses(measure, &["text.txt: it is not UTF-8", "iconv"]);
}

#[test]
fn templates_model_cards_adapters_tunings_and_suites() {
    let scratch =
        crate::adapters::adapted(crate::support::seeded::Family::named("llama"), (4, 2.0), serde_json::json!({}));
    let written = |report: Value| scratch.read(report["output"].as_str().unwrap()).into();
    std::fs::create_dir_all(scratch.path(FOLDER)).unwrap();
    for file in
        ["model/model.safetensors", "model/config.json", "model/tokenizer.json", "lora/adapter_model.safetensors"]
    {
        scratch.write(&format!("{FOLDER}/{}", file.split_once('/').unwrap().1), scratch.read(file));
    }
    assert_same(&scratch, &["lora/adapter_config.json"], "quantize model a.gguf --lora @ --to f32 --force", written);

    std::fs::remove_file(scratch.path(&format!("{FOLDER}/adapter_model.safetensors"))).unwrap();
    scratch.write("README.md", "---\nlicense: mit\ntags:\n- chat\n---\n# A model");
    scratch.write("generation_config.json", "{\n\"top_k\": 20\n}");
    assert_same(&scratch, &["README.md", "generation_config.json"], "quantize @ b.gguf --to q8_0 --force", written);

    scratch.write("t.jinja", "{% for m in messages %}\n{{ m.content }}{% endfor %}");
    let template = |report: Value| report["changes"][0]["after"].as_str().unwrap().trim().into();
    assert_same(&scratch, &["t.jinja"], "edit b.gguf --set-file chat_template=@/t.jinja --dry-run", template);

    scratch.copy_from("testdata/released");
    let verify = "verify --kernel @/0.5-suite.toml --tuning @/0.5-tuning.json --case realistic,one-row";
    assert_same(&scratch, &["0.5-suite.toml", "q4_0_matvec.wgsl", "0.5-tuning.json"], verify, |report| report);
}
