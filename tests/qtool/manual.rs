//! The manual: its links lead somewhere, and its commands run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rayon::prelude::*;
use regex::Regex;

use crate::support::seeded::{Encoder, Family};
use crate::support::{Scratch, checkpoint, project_file};
use crate::{adapters, projectors};

/// Each with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = project_file("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let paths = paths.chain(["README.md", "CHANGELOG.md"].map(project_file));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn prose_of(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

#[test]
fn every_link_has_its_file_and_its_heading() {
    let (link, unsaid) = (Regex::new(r"\]\(([^)#]*)#?([^)]*)\)").unwrap(), Regex::new(r"[^\w\- ]").unwrap());
    for (path, page) in pages() {
        for (whole, [file, anchor]) in link.captures_iter(&prose_of(&page)).map(|found| found.extract()) {
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(file.starts_with("https:") || target.exists(), "{}: {whole}", path.display());
            if !anchor.is_empty() {
                let text = prose_of(&std::fs::read_to_string(target).unwrap());
                let headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
                let mut anchors =
                    headings.map(|(_, words)| unsaid.replace_all(words, "").to_lowercase().replace(' ', "-"));
                assert!(anchors.any(|it| it == anchor), "{}: {whole}", path.display());
            }
        }
    }
}

/// Those within a sentence or a table may be only part of a command, so they are parsed and not run.
#[test]
fn every_flag_that_the_prose_gives_a_command_exists() {
    let (command, scratch) = (
        Regex::new(r"`(?:qtool )?(quantize|release|inspect|eval|edit|verify|bench) ([^`]*)`").unwrap(),
        Scratch::new(),
    );
    let mut flags = BTreeSet::new();
    for (_, page) in pages() {
        for (_, [name, rest]) in command.captures_iter(&prose_of(&page)).map(|found| found.extract()) {
            flags.extend(
                rest.split(' ').filter(|word| word.starts_with("--")).map(|flag| (name.to_owned(), flag.to_owned())),
            );
        }
    }
    assert!(flags.len() > 20);
    for (name, flag) in flags {
        let help = scratch.ok(&format!("{name} --help")).stdout;
        assert!(help.split_whitespace().any(|word| word == flag), "{name} has no {flag}");
    }
}

/// With a tiny file under each name that the manual gives to one of the reader's.
#[cfg(unix)]
fn readers_folder() -> Scratch {
    use std::os::unix::fs::symlink;
    let scratch = adapters::adapted(Family::named("llama"), (2, 2.0), serde_json::json!({}));
    std::fs::rename(scratch.path("lora"), scratch.path("adapter")).unwrap();
    Encoder::named("bert").write(&scratch.path("embedder"));
    checkpoint::with_draft_layer(Family::named("glm4_moe")).write(&scratch.path("draft-model"));
    let vision = projectors::Case::named("idefics3").scratch("F32");
    std::fs::rename(vision.path("model"), scratch.path("vision-model")).unwrap();
    for name in ["prose.txt", "code.txt", "maths.txt", "calibration.txt"] {
        scratch.write(name, checkpoint::text());
    }
    scratch.write("template.jinja", "{{ messages[0].content }}");
    scratch.write("tiny.gguf", std::fs::read(project_file("testdata/tiny-F16.gguf")).unwrap());
    scratch.ok("edit tiny.gguf -o model-F16.gguf --set-file chat_template=template.jinja");
    scratch.ok("quantize tiny.gguf peer.gguf --to q4_0 --calibrate text.txt --chunks 1 --save-imatrix imatrix.gguf");
    ["model.gguf", "in.gguf"].iter().for_each(|name| scratch.write(name, scratch.read("model-F16.gguf")));
    for folder in ["shaders", "old/shaders"] {
        std::fs::create_dir_all(scratch.path(folder)).unwrap();
        for name in ["right.toml", "q4_0_matvec.wgsl"] {
            std::fs::copy(project_file("examples/kernels").join(name), scratch.path(folder).join(name)).unwrap();
        }
    }
    std::fs::create_dir(scratch.path("llama.cpp")).unwrap();
    for build in ["llama.cpp/build", "old/build"] {
        symlink(crate::runners::llama_cpp().parent().unwrap(), scratch.path(build)).unwrap();
    }
    ["examples", "docs"].iter().for_each(|name| symlink(project_file(name), scratch.path(name)).unwrap());
    scratch
}

/// The same command, with less work to do.
fn shortened(command: &str) -> String {
    let (mut command, name) = (command.to_owned(), command.split(' ').nth(1).unwrap().to_owned());
    let has = |command: &str, flags: &[&str]| command.split(' ').any(|word| flags.contains(&word));
    let (has_model, is_ggml) = (command.contains(".gguf"), command.contains("--ggml"));
    let narrowing: &[&str] = match name.as_str() {
        "release" | "eval" | "quantize" if has(&command, &["--best", "--calibrate", "--text", "release"]) => {
            &["--chunks 2"]
        }
        "bench" if has(&command, &["--compare"]) => &[],
        "bench" if has(&command, &["--cpu", "cpu"]) => &[],
        "bench" if has_model => &["--backend cpu"],
        // This run is compared with the H100's, so it needs one of that run's shapes.
        "bench" if command.contains("--save card.json") => {
            &["--format q4_k", "--op matvec", "--shape 4096x14336", "--tokens 1"]
        }
        "bench" => {
            &["--format q4_0", "--op matvec", "--shape 64x256", "--tokens 1", "--activations f32", "--backend cpu"]
        }
        "verify" if has(&command, &["--check-outputs", "--kernel", "--init"]) => &[],
        "verify" if has_model => &["--op matvec", "--backend cpu"],
        "verify" => &["--format q4_0", "--op matvec", "--backend cpu"],
        _ => &[],
    };
    for (flag, value) in narrowing.iter().filter_map(|pair| pair.split_once(' ')) {
        if let Some(given) = Regex::new(&format!(r"{flag} \S+")).unwrap().find(&command) {
            command = command.replace(given.as_str(), &format!("{flag} {value}"));
        } else if flag != "--backend" || is_ggml {
            command = command.replacen(&name, &format!("{name} {flag} {value}"), 1);
        }
    }
    command.replace("0,16384", "0,64")
}

#[cfg(unix)]
#[test]
#[ignore = "needs llama.cpp"]
fn every_command_runs() {
    let run_page = |(path, page): &(PathBuf, String)| {
        let blocks = page.split("```").filter_map(|block| block.strip_prefix("sh\n"));
        let script = String::from_iter(blocks).replace("\\\n", "");
        let (scratch, mut outcomes) = (std::cell::LazyCell::new(readers_folder), Vec::new());
        for line in script.lines().filter(|line| line.starts_with("qtool ")) {
            let (command, remark) = line.split_once(" #").unwrap_or((line, ""));
            let command = shortened(command.trim());
            // A reader who goes on from an earlier page has a quantized file.
            if (command.contains("model-Q*") || command.contains(" model-Q4"))
                && !scratch.path("model-Q4_K_M.gguf").exists()
            {
                scratch.ok("quantize model-F16.gguf --to q4_k_m");
            }
            let run = scratch.shell(&command);
            // A gate on speed may find this machine too busy, and no harness has answered the exported cases.
            let may_fail =
                command.contains("bench") && (command.contains("--against") || command.contains("--max-regression"));
            let expected = i32::from(remark.contains("fails") || command.contains("--check-outputs"));
            let is_right = run.code == Some(expected) || may_fail && !run.stdout.is_empty();
            outcomes.push((!is_right).then(|| format!("{}: {command}\n{}{}", path.display(), run.stdout, run.stderr)));
        }
        outcomes
    };
    let outcomes: Vec<_> = pages().par_iter().flat_map(run_page).collect();
    assert!(outcomes.len() > 50);
    assert!(outcomes.iter().all(Option::is_none), "{}", String::from_iter(outcomes.into_iter().flatten()));
}
