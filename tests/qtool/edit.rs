//! `qtool edit`, and the checks that it shares with `--override-kv`.

use qtool::model::Value;

use crate::support::models::TINY;
use crate::support::{Scratch, assert_says, utf16, weights_of};

fn key(scratch: &Scratch, file: &str, key: &str) -> Option<Value> {
    scratch.model(file).metadata().get(key).cloned()
}

fn elements(scratch: &Scratch, name: &str) -> Vec<Value> {
    let Some(Value::Array(array)) = key(scratch, "in.gguf", name) else { panic!("{name} is no array") };
    array.iter().collect()
}

#[test]
fn a_key_gets_the_type_that_llama_cpp_expects_or_that_it_has() {
    let model = TINY.random().number("llama.rope.freq_base", 1).key("my.wide", 10, &[0; 8]).text("my.text", "a");
    let scratch = Scratch::with(&model);
    scratch.run("inspect in.gguf --check").exits(1);
    let run = scratch.ok(
        "edit in.gguf --set freq_base=500000 --set my.wide=1e3 --set my.text=12 --set eos_token_id=</s> \
         --set add_bos_token=True --set new.count=3 --set new.list=[1,2.5] --set new.words=[\"a\"] --remove general.name",
    );
    assert_says(&run.stdout, &["llama.rope.freq_base", "f32", "500000", "absent", "Wrote in.gguf"]);
    for (name, value) in [
        ("llama.rope.freq_base", Value::F32(500_000.0)),
        ("my.wide", Value::U64(1000)),
        ("my.text", "12".into()),
        ("tokenizer.ggml.eos_token_id", Value::U32(2)),
        ("tokenizer.ggml.add_bos_token", Value::Bool(true)),
        ("new.count", Value::U32(3)),
    ] {
        assert_eq!(key(&scratch, "in.gguf", name), Some(value), "{name}");
    }
    assert_eq!(elements(&scratch, "new.list"), [Value::F32(1.0), Value::F32(2.5)]);
    assert_eq!(elements(&scratch, "new.words"), ["a".into()]);
    assert_eq!(key(&scratch, "in.gguf", "general.name"), None);
    scratch.ok("inspect in.gguf --check");
}

#[test]
fn a_token_and_a_template_change_and_undoing_that_gives_the_same_file() {
    let scratch = Scratch::with(&TINY.random().text("quantize.imatrix.file", "i.gguf"));
    let original = scratch.read("in.gguf");
    for template in ["{{ 'é' }}\n".into(), "\u{feff}{{ 'é' }}\r\n".into(), utf16("\u{feff}{{ 'é' }}\r\n")] {
        scratch.write("t.jinja", template);
        scratch.ok("edit in.gguf --set-file chat_template=t.jinja");
        assert_eq!(key(&scratch, "in.gguf", "tokenizer.chat_template"), Some("{{ 'é' }}\n".into()));
    }
    scratch.ok("edit in.gguf --token 1=<a=b> --token-type <a=b>=User-Defined");
    assert_eq!(elements(&scratch, "tokenizer.ggml.tokens")[1], "<a=b>".into());
    assert_eq!(elements(&scratch, "tokenizer.ggml.token_type")[1], Value::I32(4));
    scratch.ok("edit in.gguf --token 1=<s> --token-type 1=control --remove chat_template");
    assert!(scratch.read("in.gguf") == original);
}

#[test]
fn a_bad_change_is_refused_and_a_dry_run_or_a_copy_leaves_the_file() {
    let scratch = Scratch::with(&TINY.random());
    let original = scratch.read("in.gguf");
    scratch.write("latin.jinja", b"fran\xe7ais");
    for (change, words) in [
        ("--set block_count=3", "blk.2"),
        ("--set block_count=-1", "takes u32"),
        ("--set freq_base=nan", "takes f32"),
        ("--set eos_token_id=999", "no token 999"),
        ("--set eos_token_id=<end>", "no token has the text"),
        ("--set chat_template={%for%}", "chat template"),
        ("--set tokenizer.ggml.model=lama", "does not know"),
        ("--set token_type=[1]", "1 value for 259 tokens"),
        ("--set tokens=a", "JSON"),
        ("--set general.alignment=64", "laid out"),
        ("--set =1", "needs a name"),
        ("--set-file chat_template=latin.jinja", "not UTF-8"),
        ("--token 1=</s>", "duplicate"),
        ("--remove general.nmae", "general.name"),
        ("--remove embedding_length", "embedding_length"),
        ("--remove general.architecture", "general.architecture"),
    ] {
        scratch.refuses(&format!("edit in.gguf {change}"), &[words]);
    }
    assert_eq!(scratch.json("edit in.gguf --set name=x --dry-run")["changes"][0]["before"], "tiny");
    scratch.ok("edit in.gguf --set name=x -o out.gguf");
    scratch.refuses("edit in.gguf --set name=y -o out.gguf", &["--force"]);
    assert_eq!(key(&scratch, "out.gguf", "general.name"), Some("x".into()));
    assert!(scratch.read("in.gguf") == original);
}

#[test]
fn of_a_model_in_shards_only_the_first_is_written() {
    let scratch = Scratch::with(&TINY.random());
    scratch.ok("quantize in.gguf m.gguf --to q8_0 --split-max-tensors 8");
    let shards = |stem: &str| [1, 2, 3].map(|number| format!("{stem}-0000{number}-of-00003.gguf"));
    let times = || shards("m").map(|name| scratch.path(&name).metadata().unwrap().modified().unwrap());
    let (before, weights) = (times(), weights_of(&scratch.model(&shards("m")[0]), "output_norm.weight"));
    scratch.ok(&format!("edit {} --set name={}", shards("m")[2], "x".repeat(100)));
    assert_eq!([0, 1, 2].map(|index| times()[index] == before[index]), [false, true, true]);

    scratch.ok(&format!("edit {} --set name=y -o copy.gguf", shards("m")[1]));
    scratch.ok(&format!("inspect {} --check --against {} --max-error 0", shards("copy")[0], shards("m")[0]));
    assert_eq!(weights_of(&scratch.model(&shards("copy")[0]), "output_norm.weight"), weights);
}

#[cfg(unix)]
#[test]
fn a_killed_edit_leaves_the_old_file_or_the_new_with_its_permissions() {
    use std::os::unix::fs::PermissionsExt;
    let scratch = Scratch::with(&TINY.random());
    std::fs::set_permissions(scratch.path("in.gguf"), PermissionsExt::from_mode(0o640)).unwrap();
    let names = ["tiny".into(), "x".repeat(50)];
    scratch.ok(&format!("edit in.gguf --set name={} -o new.gguf", names[1]));
    let versions = [scratch.read("in.gguf"), scratch.read("new.gguf")];
    for turn in 1..=50 {
        let mut command = scratch.command(&format!("edit in.gguf --set name={}", names[turn % 2]));
        let mut child = command.stdout(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_micros(400 * turn as u64));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(versions.contains(&scratch.read("in.gguf")));
    }
    scratch.ok("edit in.gguf --set name=last");
    assert_eq!(scratch.path("in.gguf").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(scratch.files(), ["in.gguf", "new.gguf"]);
}

#[test]
fn overrides_get_the_same_checks_and_a_copy_keeps_its_provenance() {
    let scratch = Scratch::with(&TINY.random().text("quantize.imatrix.file", "i.gguf"));
    scratch.ok("quantize in.gguf out.gguf --to copy --override-kv llama.rope.freq_base=int:500000");
    assert_eq!(key(&scratch, "out.gguf", "llama.rope.freq_base"), Some(Value::F32(500_000.0)));
    assert_eq!(key(&scratch, "out.gguf", "quantize.imatrix.file"), Some("i.gguf".into()));
    for flags in ["--to q8_0", "--to copy --no-provenance"] {
        scratch.ok(&format!("quantize in.gguf out.gguf --force {flags}"));
        assert_eq!(key(&scratch, "out.gguf", "quantize.imatrix.file"), None);
    }
    scratch.refuses("quantize in.gguf --to q8_0 --override-kv tokenizer.ggml.eos_token_id=str:2", &["reads it as u32"]);
    scratch.refuses("quantize in.gguf --to q8_0 --override-kv llama.block_count=int:3", &["blk.2"]);
}

#[test]
fn several_files_are_changed_all_or_none() {
    let scratch = crate::support::checkpoint::scratch("llama");
    scratch.ok("quantize model --to q8_0,q4_0");
    scratch.ok("quantize model parts.gguf --to q8_0 --split-max-tensors 16");
    let files = Vec::from_iter(scratch.files().into_iter().filter(|name| name.ends_with(".gguf"))).join(" ");
    let name = |file: &str| scratch.model(file).metadata().text("general.name").unwrap().to_owned();

    assert_eq!(scratch.json(&format!("edit {files} --set general.name=One"))["files"].as_array().unwrap().len(), 3);
    scratch.ok("edit model-Q4_0.gguf --set general.url=x");
    scratch.refuses(
        "edit model-Q4_0.gguf model-Q8_0.gguf --remove general.url --set general.name=Two",
        &["model-Q8_0.gguf"],
    );
    scratch.refuses("edit model-Q4_0.gguf model-Q8_0.gguf --set general.name=Two -o one.gguf", &["several files"]);
    scratch.ok("edit model-Q4_0.gguf model-Q8_0.gguf --set general.name=Two -o copies/");
    assert_eq!(["model-Q4_0.gguf", "model-Q8_0.gguf", "copies/model-Q8_0.gguf"].map(name), ["One", "One", "Two"]);
}
