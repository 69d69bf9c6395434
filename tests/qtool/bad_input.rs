//! Bad files: a clear message, and nothing lost or left behind.

use crate::support::Scratch;
use crate::support::gguf::Builder;
use crate::support::models::{noise, one_matrix};

const QUANTIZE: &str = "quantize in.gguf out.gguf --to q4_0";

#[test]
fn a_weight_that_is_not_finite_is_located() {
    for (value, word) in [(f32::NAN, "NaN"), (f32::NEG_INFINITY, "-inf")] {
        let mut weights = noise(1, 512 * 1200);
        weights[512 * 700 + 13] = value;
        weights[512 * 1199] = value;
        let scratch = Scratch::with(&Builder::default().f32("a.weight", &[512, 1200], &weights));
        scratch.refuses(QUANTIZE, &["in.gguf", "a.weight", "row 700, column 13", word]);
    }
    let copied = one_matrix(32, 2).f32("output_norm.weight", &[2], &[1.0, f32::NAN]);
    Scratch::with(&copied).refuses(QUANTIZE, &["output_norm.weight", "row 0, column 1"]);
}

#[test]
fn a_foreign_file_is_named_for_what_it_is() {
    let scratch = Scratch::new();
    scratch.refuses(QUANTIZE, &["in.gguf"]);
    for (contents, word) in [
        (&b""[..], "empty"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04", "zip"),
        (&[0; 64], "zeros"),
        (b"\x02\0\0\0\0\0\0\0{}", "no tensors"),
        (b"\x80\x02}q", "pickle"),
        (b"GGUF\0\0\0\x03", "big-endian"),
        (b"GGUF\x01\0\0\0", "version 1"),
        (b"GGUF\x03\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff", "limit"),
    ] {
        scratch.write("in.gguf", contents);
        scratch.refuses(QUANTIZE, &["in.gguf", word]);
    }
}

#[test]
fn a_cut_file_is_refused_with_both_sizes() {
    let scratch = Scratch::with(&one_matrix(256, 4));
    let whole = scratch.read("in.gguf");
    scratch.write("in.gguf", &whole[..1000]);
    scratch.refuses(QUANTIZE, &["cut short", &whole.len().to_string(), "1000"]);
}

#[test]
fn a_tensor_table_that_makes_no_sense_is_refused() {
    let tensor =
        |shape: &[u64], type_id, bytes| Builder::default().blocks("a\x1b.weight", shape, type_id, vec![0; bytes]);
    for (model, words) in [
        (tensor(&[32, 2], 99, 64), "type id 99"),
        (tensor(&[33, 2], 2, 64), "rows of 33"),
        (tensor(&[1 << 40, 1 << 40], 0, 64), "impossible shape"),
        (tensor(&[32, 2], 0, 64).f32("b", &[64], &[0.0; 64]), "overlaps"),
        (tensor(&[128, 64], 42, 30 * 64).f32("b", &[64], &[0.0; 64]), "fork"),
        (tensor(&[128, 64], 42, 60 * 64), "fork"),
        (tensor(&[128, 2], 1003, 112), "layout is unknown"),
        (tensor(&[2], 0, 8).f32("a\x1b.weight", &[1], &[0.0]), "twice"),
    ] {
        Scratch::with(&model).refuses(QUANTIZE, &["a\\u{1b}.weight", words]);
    }
}

#[test]
fn the_input_is_never_the_output() {
    let scratch = Scratch::with(&one_matrix(256, 4));
    let before = scratch.read("in.gguf");
    std::fs::hard_link(scratch.path("in.gguf"), scratch.path("hard.gguf")).unwrap();
    for output in ["in.gguf", "./in.gguf", "hard.gguf"] {
        scratch.refuses(&format!("quantize in.gguf {output} --to q4_0 --force"), &["is the input"]);
    }
    scratch.refuses("quantize in.gguf missing/../in.gguf --to q4_0 --force", &["missing"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("in.gguf", scratch.path("soft.gguf")).unwrap();
        scratch.refuses("quantize in.gguf soft.gguf --to q4_0 --force", &["is the input"]);
    }
    assert!(scratch.read("in.gguf") == before);
}

#[test]
fn an_existing_output_survives_unless_replaced_whole() {
    let scratch = Scratch::with(&Builder::default().f32("a.weight", &[32, 2], &[f32::NAN; 64]));
    scratch.write("out.gguf", "precious");
    scratch.refuses(QUANTIZE, &["out.gguf", "--force"]);
    scratch.refuses(&format!("{QUANTIZE} --force"), &["NaN"]);
    assert_eq!(scratch.read("out.gguf"), b"precious");
}
