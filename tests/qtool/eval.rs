//! `qtool eval`.

use serde_json::Value;

use crate::support::models::TINY;
use crate::support::{Scratch, assert_says, checkpoint, entries};

const RUN: &str = "--text text.txt --chunks 1";

fn with_files(presets: &str) -> Scratch {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("text.txt", checkpoint::text());
    scratch.write("other.txt", checkpoint::text().to_uppercase());
    scratch.ok(&format!("quantize in.gguf --to {presets}"));
    scratch
}

fn number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap()
}

#[test]
fn many_files_and_texts_give_what_each_gives_alone() {
    let scratch = with_files("q4_0,q8_0");
    let report = scratch.json(&format!("eval in.gguf in-Q4_0.gguf in-Q8_0.gguf {RUN} --text other.txt"));
    assert_eq!(entries(&report["results"]).len(), 4);
    for result in entries(&report["results"]) {
        let (path, text) = (result["path"].as_str().unwrap(), result["text"].as_str().unwrap());
        assert_eq!(result, &scratch.json(&format!("eval in.gguf {path} --text {text} --chunks 1"))["results"][0]);
        assert_eq!(result["bytes"], scratch.read(path).len());
        assert!(0.0 < number(result, "kld_median") && number(result, "kld") < number(result, "kld_p999"));
    }
    assert!(number(&report["results"][0], "kld") > 10.0 * number(&report["results"][2], "kld"));

    let alone = scratch.json(&format!("eval in.gguf {RUN}"));
    assert_eq!(
        (&alone["original"]["perplexity"], entries(&alone["results"]).len()),
        (&report["original"]["texts"][0]["perplexity"], 0)
    );
    let in_f32 = scratch.json(&format!("eval in.gguf in-Q8_0.gguf {RUN} --activations f32"));
    let inspected = scratch.json(&format!("inspect in-Q8_0.gguf --against in.gguf {RUN}"));
    assert_eq!(report["results"][2]["kld"], inspected["divergence"]["kld"]["mean"]);
    assert!(number(&in_f32["results"][0], "kld") < number(&report["results"][2], "kld"));
}

#[cfg(target_os = "linux")]
#[test]
fn the_hash_is_sha256sums() {
    let scratch = with_files("q8_0");
    let theirs = std::process::Command::new("sha256sum").arg(scratch.path("in-Q8_0.gguf")).output().unwrap().stdout;
    let report = scratch.json(&format!("eval in.gguf in-Q8_0.gguf {RUN}"));
    assert_eq!(report["results"][0]["sha256"].as_str().unwrap().as_bytes(), &theirs[..64]);
}

#[test]
fn the_limit_gates_and_must_have_something_to_check() {
    let scratch = with_files("q4_0,q8_0");
    let kld = number(&scratch.json(&format!("eval in.gguf in-Q4_0.gguf {RUN}"))["results"][0], "kld");
    let gate = |limit: f64| scratch.run(&format!("eval in.gguf in-Q8_0.gguf in-Q4_0.gguf {RUN} --max-kld {limit}"));
    assert_says(&gate(0.99 * kld).exits(1).stdout, &["Failed: in-Q4_0.gguf, on text.txt"]);
    gate(1.01 * kld).exits(0);
    scratch.refuses(&format!("eval in.gguf {RUN} --max-kld 1"), &["check nothing"]);
}

#[test]
fn keys_and_values_take_a_type_each() {
    let scratch = with_files("q8_0");
    let kld = |flags: &str| number(&scratch.json(&format!("eval in.gguf {RUN} {flags}"))["results"][0], "kld");
    assert_eq!(kld("--cache-type-k f32 --cache-type-v f32"), 0.0);
    for flag in ["--cache-type-k", "--cache-type-v"] {
        let klds = ["f16", "q8_0", "q4_polar", "turbo3"].map(|format| kld(&format!("{flag} {format}")));
        assert!(klds[0] > 0.0 && klds.is_sorted(), "{flag}: {klds:?}");
    }
    let run = scratch.ok(&format!("eval in.gguf {RUN} --cache-type-k q4_k --cache-type-v q4_0"));
    assert_says(
        &run.stdout,
        &[
            "q4_k, 9.00 bits a value",
            "heads of 64 lie end to end",
            "4.50 bits a value, after a Hadamard rotation of 64",
        ],
    );
    scratch.refuses(&format!("eval in.gguf {RUN} --cache-type-v q8_k"), &["cannot encode q8_k"]);
}

/// Windows allows no such name.
#[cfg(unix)]
#[test]
fn reports_keep_names_as_text_and_replace_no_input() {
    let scratch = with_files("q4_0,q8_0");
    let name = "=a|<b>*.gguf";
    std::fs::rename(scratch.path("in-Q4_0.gguf"), scratch.path(name)).unwrap();
    let eval = format!("eval in.gguf {name} in-Q8_0.gguf {RUN}");
    scratch.ok(&format!("{eval} --markdown r.md --csv r.csv --html r.html"));
    assert_says(&scratch.text("r.md"), &[r"| =a\|&lt;b&gt;\*.gguf |", "SHA-256"]);
    assert_says(&scratch.text("r.csv"), &["path,text,bytes,bits_per_weight,sha256,kld,kld_error", "\n'=a|"]);
    let page = scratch.text("r.html");
    assert!(page.matches("<circle").count() == 2 && !page.contains("|<b>") && !page.contains("NaN"));

    scratch.refuses(&format!("{eval} --csv text.txt"), &["is the input"]);
    scratch.refuses(&format!("{eval} --csv r.md --markdown ./r.md"), &["two reports"]);
    TINY.random().text("llama.rope.scaling.type", "longrope").write(&scratch.path("longrope.gguf"));
    scratch.refuses(&format!("eval in.gguf longrope.gguf {RUN}"), &["longrope.gguf", "cannot run"]);
}

#[test]
fn a_pattern_names_each_model_once_and_cannot_put_the_coarsest_first() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("text.txt", &checkpoint::text()[..200]);
    scratch.ok("quantize in.gguf a.gguf --to q4_0 --split-max-tensors 8");
    let report = scratch.shell("qtool eval in.gguf a-*.gguf --text text.txt --json").exits(0).json();
    assert_eq!(entries(&report["results"]).len(), 1);
    let card = scratch
        .shell("qtool eval in.gguf a-*.gguf --text text.txt --markdown card.md >&2; cat card.md")
        .exits(0)
        .stdout;
    let sums = scratch.shell("sha256sum a-*.gguf").exits(0).stdout;
    assert_says(&card, &Vec::from_iter(sums.lines().map(|line| &line[..64])));
    assert_says(&scratch.shell("qtool eval *.gguf --text text.txt").exits(2).stderr, &["name the original first"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_that_shrinks_while_it_is_mapped_is_an_error() {
    let scratch = Scratch::with(&TINY.random());
    let mut command = scratch.command("eval in.gguf --prompt Once --tokens 500 --device cpu");
    let mut child = command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::piped()).spawn().unwrap();
    while !std::fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap().contains("in.gguf") {
        assert!(child.try_wait().unwrap().is_none(), "it never mapped the file");
    }
    scratch.write("in.gguf", "");
    assert_says(
        &crate::support::Run::from(child.wait_with_output().unwrap()).exits(2).stderr,
        &["in.gguf", "changed while"],
    );
}

#[test]
fn a_chat_is_the_prompt_that_its_template_makes_and_streams_what_the_json_has() {
    let scratch = Scratch::with(&TINY.random());
    scratch.refuses("eval in.gguf --prompt Hi --chat", &["no chat template"]);
    let template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}";
    scratch.write("t.jinja", format!("{template}{{% if add_generation_prompt %}}[assistant]{{% endif %}}"));
    scratch.ok("edit in.gguf --set-file chat_template=t.jinja");

    let run = "eval in.gguf --tokens 12 --device cpu --prompt";
    let answer = scratch.json(&format!("{run} Hi --chat"));
    assert_eq!(entries(&answer["tokens"]).len(), 12);
    assert_eq!(answer["tokens"], scratch.json(&format!("{run} [user]Hi</s>[assistant]"))["tokens"]);
    assert_ne!(answer["tokens"], scratch.json(&format!("{run} Hi"))["tokens"]);
    let streamed = scratch.ok(&format!("{run} Hi --chat")).stdout;
    assert_eq!(streamed.trim_end(), answer["continuation"].as_str().unwrap().trim_end());
}
