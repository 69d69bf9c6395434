//! What `inspect --check` must fail. `damage.rs` draws more of it at random, beside llama.cpp.

use crate::support::gguf::Builder;
use crate::support::models::{Shape, TINY, noise};
use crate::support::{Scratch, assert_says};

const SMALL: Shape = Shape { width: 64, ..TINY };

#[track_caller]
fn assert_fails(model: &Builder, words: &str) {
    assert_says(&Scratch::with(model).run("inspect in.gguf --check").exits(1).stdout, &[words]);
}

#[test]
fn keys_that_llama_cpp_refuses_or_cannot_compute_with() {
    let float = |key, value: f32| SMALL.random().key(key, 6, &value.to_le_bytes());
    let widths = vec![64u32.to_le_bytes().to_vec(); 3];
    assert_fails(&SMALL.random().array("llama.feed_forward_length", 4, &widths), "3 entries for 2 layers");
    assert_fails(&SMALL.random().number("llama.rope.scaling.alpha", 1), "reads it as f32");
    assert_fails(&SMALL.random().number("llama.expert_used_count", 2), "2 of 0 experts");
    assert_fails(&float("llama.rope.freq_base", 0.0), "freq_base");
    assert_fails(&float("llama.attention.layer_norm_rms_epsilon", -1e-5), "cannot be negative");
}

#[test]
fn tensors_that_llama_cpp_has_no_place_or_no_arithmetic_for() {
    let norm = "blk.0.attn_norm.weight";
    assert_fails(&SMALL.random().without(norm).f16(norm, &[64], &[1.0; 64]), "only in f32");
    assert_fails(&SMALL.random().f32("blk.0.attn_norm.bias", &[64], &[1.0; 64]), "attn_norm.bias");
    assert_fails(&SMALL.random().f32("blk.0.ffn_up_shexp.weight", &[64, 64], &noise(1, 4096)), "ffn_up_shexp");
}

#[test]
fn templates_that_parse_and_cannot_be_rendered() {
    for (template, words) in [("{{ messages[0].content | strip_it }}", "strip_it"), ("{% include 'base' %}", "include")]
    {
        assert_fails(&SMALL.random().text("tokenizer.chat_template", template), words);
    }
}

#[test]
fn plain_damage_in_a_family_that_qtool_cannot_run() {
    let gemma = Shape { architecture: "gemma", ..SMALL }.random();
    Scratch::with(&gemma).ok("inspect in.gguf --check");
    for layers in [1, 3] {
        assert_fails(&gemma.clone().number("gemma.block_count", layers), "block_count");
    }
    let embedding = "token_embd.weight";
    assert_fails(&gemma.without(embedding).f32(embedding, &[64, 264], &noise(1, 64 * 264)), "264");
}

#[test]
fn a_file_whose_end_was_never_written() {
    let scratch = Scratch::with(&SMALL.random());
    let mut bytes = scratch.read("in.gguf");
    let half = bytes.len() / 2;
    bytes[half..].fill(0);
    scratch.write("in.gguf", bytes);
    assert_says(&scratch.run("inspect in.gguf --check").exits(1).stdout, &["never written"]);
}

#[test]
fn sizes_that_a_key_states_a_second_time_and_tensors_of_no_variant() {
    assert_fails(&SMALL.random().number("llama.attention.key_length_swa", 7), "key_length_swa is 7");
    assert_fails(&SMALL.random().key("tokenizer.ggml.add_eos_token", 7, &[1]), "add_eos_token");
    let with_factors = |length: u64| SMALL.random().f32("rope_factors_long.weight", &[length], &noise(1, length));
    assert_fails(&with_factors(64), "rope_factors_long");
    assert_says(&Scratch::with(&with_factors(8)).ok("inspect in.gguf --check").stdout, &["Not checked"]);
}
