//! Files that claim more than any real one has, or that point outside themselves.

use crate::support::gguf::Builder;
use crate::support::models::{TINY, one_matrix};
use crate::support::{Scratch, assert_says, checkpoint};
use crate::verify::with_example;

const QUANTIZE: &str = "quantize in.gguf out.gguf --to q4_0";

fn length(number: u64) -> Vec<u8> {
    number.to_le_bytes().into()
}

/// Makes a file so long, with zeros that take no room on disk.
fn extend(scratch: &Scratch, name: &str, bytes: u64) {
    std::fs::File::options().append(true).create(true).open(scratch.path(name)).unwrap().set_len(bytes).unwrap();
}

#[test]
fn a_header_beyond_a_limit_is_refused_by_every_command() {
    let array = |element_type: u32, count| [&element_type.to_le_bytes()[..], &length(count)].concat();
    let key = |value_type, value: &[u8]| one_matrix(32, 2).key("k", value_type, value);
    for (model, words) in [
        (key(8, &length((1 << 28) + 1)), "the limit is 268435456"),
        (key(8, &length(1 << 28)), "cut short"),
        (key(9, &array(0, (1 << 26) + 1)), "the limit is 67108864"),
        (key(9, &array(8, 1 << 26)), "key k"),
        (key(9, &array(9, 1).repeat(10_000)), "more than 8 deep"),
        (key(13, &[]), "unknown value type 13"),
        (one_matrix(32, 2).number(&"k".repeat(65_537), 1), "the limit is 65536"),
        (Builder::default().blocks("a.weight", &[1; 9], 0, vec![0; 4]), "rank of 9"),
        (one_matrix(32, 2).number("general.alignment", (1 << 25) + 32), "alignment"),
    ] {
        let scratch = Scratch::with(&model);
        for command in [QUANTIZE, "inspect in.gguf", "verify in.gguf", "bench in.gguf"] {
            scratch.refuses(command, &["in.gguf", words]);
        }
    }
    let scratch = Scratch::new();
    for counts in [[(1 << 20) + 1, 0], [0, (1 << 20) + 1]] {
        scratch.write("in.gguf", [b"GGUF\x03\0\0\0".to_vec(), length(counts[0]), length(counts[1])].concat());
        scratch.refuses(QUANTIZE, &["the limit is 1048576"]);
    }
    scratch.write("in.gguf", [length(100_000_001), b"{".to_vec()].concat());
    scratch.refuses(QUANTIZE, &["the limit is 100000000"]);
}

#[test]
fn a_header_is_bounded_even_if_the_file_backs_it() {
    use std::io::{Seek, Write};

    let scratch = Scratch::new();
    let mut file = std::fs::File::create(scratch.path("in.gguf")).unwrap();
    let start = [&b"GGUF\x03\0\0\0"[..], &length(0), &length(1), &length(1), b"k\x09\0\0\0\x08\0\0\0", &length(8)];
    file.write_all(&start.concat()).unwrap();
    for _string in 0..9 {
        file.write_all(&length(1 << 28)).unwrap();
        file.seek_relative(1 << 28).unwrap();
    }
    scratch.refuses("inspect in.gguf", &["key k", "limit of 1073741824 bytes"]);
}

#[test]
fn an_importance_matrix_beyond_a_limit_is_refused() {
    let scratch = Scratch::with(&one_matrix(32, 2));
    let command = format!("{QUANTIZE} --imatrix i.dat");
    let legacy = |count: i32| [&1i32.to_le_bytes()[..], b"\x01\0\0\0w\x01\0\0\0", &count.to_le_bytes()].concat();
    for (count, words) in [((1 << 28) + 1, "the limit is 268435456"), (-1, "a length of -1"), (1 << 28, "cut short")] {
        scratch.write("i.dat", legacy(count));
        scratch.refuses(&command, &["i.dat", words]);
    }
    Builder::default().zeros("w.in_sum2", &[1 << 35]).zeros("w.counts", &[1]).write(&scratch.path("i.dat"));
    scratch.refuses(&command, &["i.dat", "the limit is 268435456"]);
}

#[test]
fn a_small_file_that_is_large_is_refused_unread() {
    let scratch = with_example();
    one_matrix(32, 2).write(&scratch.path("in.gguf"));
    extend(&scratch, "huge", 1 << 35);
    for command in [
        "verify --kernel huge",
        "verify --tolerances huge",
        "bench --cpu --baseline huge",
        "quantize in.gguf --to q4_0 --tensor-type-file huge",
    ] {
        scratch.refuses(command, &["huge", "over 16.0 MB"]);
    }
    scratch.refuses("quantize in.gguf --plan huge", &["huge", "over 400 MB"]);
    let scratch = checkpoint::scratch("llama");
    extend(&scratch, "model/tokenizer.json", 1 << 35);
    scratch.refuses("quantize model out.gguf --to q4_0", &["tokenizer.json", "over 400 MB"]);
}

#[test]
fn deep_or_long_text_is_refused_without_a_crash() {
    let scratch = with_example();
    one_matrix(32, 2).write(&scratch.path("in.gguf"));
    let (rules, manifest) = ("quantize in.gguf --to q4_0 --tensor-type-file file", scratch.text("right.toml"));
    for (contents, command, words) in [
        ("a=q4_0\n".repeat(100_001), rules, "over 100000 rules"),
        ("(a{100}){100}=q4_0\n".repeat(50_000), rules, "line 1"),
        (format!("{}=q4_0", "(".repeat(100_000)), rules, "line 1"),
        (format!("a={}", "q".repeat(1_000_000)), rules, "unknown format"),
        (format!("rtol = {}", "[".repeat(100_000)), "verify --tolerances file", "line 1"),
        (format!("[{}q4_0]", "q4_0.".repeat(100_000)), "verify --tolerances file", "file"),
        ("[".repeat(100_000), "bench --cpu --baseline file", "recursion"),
        (format!("{manifest}shapes.when = '{}'", "(".repeat(100_000)), "verify --kernel file", "200 parts"),
        (format!("{manifest}shapes.rows = 16777217"), "verify --kernel file", "16777216 at most"),
    ] {
        scratch.write("file", contents);
        scratch.refuses(command, &[words]);
    }
}

#[test]
fn an_enormous_row_is_sampled_in_part() {
    let scratch = Scratch::with(&Builder::default().zeros("blk.0.ffn_up.weight", &[1 << 34, 2]));
    scratch.ok("quantize in.gguf --target-bpw 5 --dry-run");
}

#[test]
fn a_damaged_or_foreign_shard_is_named() {
    let scratch = Scratch::with(&TINY.random());
    scratch.ok("quantize in.gguf s.gguf --to q4_0 --split-max-size 200k");
    let [first, second] = [1, 2].map(|number| format!("s-0000{number}-of-00003.gguf"));
    let (join, whole) = (format!("quantize {first} out.gguf --to copy"), scratch.read(&second));
    for (contents, words) in [
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (b"<html>".to_vec(), "HTML"),
        (scratch.read(&first), "does not agree with its name"),
    ] {
        scratch.write(&second, contents);
        scratch.refuses(&join, &[&second, words]);
        assert_says(&scratch.run(&format!("inspect {first}")).exits(1).stdout, &[&second, words]);
    }
}

#[test]
fn a_plan_cannot_name_an_output_outside_the_folder() {
    let scratch = Scratch::with(&TINY.hollow());
    scratch.ok("quantize in.gguf --to q4_0 --dry-run --save-plan plan.json");
    scratch.edit("plan.json", "\"Q4_0\"", "\"/../../x\"");
    scratch.refuses("quantize in.gguf --plan plan.json", &["plan.json", "not fit for a file name"]);
}

#[test]
fn a_chat_template_cannot_overflow_the_stack() {
    for (terms, words) in [(120_000, "No problems"), (130_000, "template is over 256 kB")] {
        let scratch =
            Scratch::with(&TINY.random().text("tokenizer.chat_template", format!("{{{{ a{} }}}}", ".a".repeat(terms))));
        assert_says(&scratch.run("inspect in.gguf --check").stdout, &[words]);
    }
}

#[test]
fn a_merge_that_is_longer_than_any_token_is_refused() {
    let tokens = Vec::from_iter((0..259).map(|number| format!("{number:03}").into_bytes()));
    let model = TINY.random().text("tokenizer.ggml.model", "gpt2").text("tokenizer.ggml.pre", "gpt-2");
    let scratch = Scratch::with(&model.array("tokenizer.ggml.tokens", 8, &tokens).array(
        "tokenizer.ggml.merges",
        8,
        &[b"001 002".into()],
    ));
    scratch.refuses("eval in.gguf --prompt 001", &["makes no token"]);
}
