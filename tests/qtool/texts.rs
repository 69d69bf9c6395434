//! What is taken from users' texts, and importance matrices by themselves.

use serde_json::json;

use crate::support::models::{TINY, imatrix};
use crate::support::{Scratch, assert_says, utf16, weights_of};

const SUMS: &str = "blk.0.attn_q.weight.in_sum2";

/// The first layer's inputs depend on each token alone, so these sums show which tokens were taken.
fn sums(scratch: &Scratch, flags: &str) -> Vec<f32> {
    scratch.ok(&format!("quantize in.gguf --save-imatrix i.gguf --force {flags}"));
    weights_of(&scratch.model("i.gguf"), SUMS)
}

fn are_close(one: &[f32], other: &[f32]) -> bool {
    one.iter().zip(other).map(|(one, other)| (one - other).abs()).sum::<f32>() < 0.02 * other.iter().sum::<f32>()
}

#[test]
fn chunks_come_from_all_of_a_file_and_from_each_of_several() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("a.txt", "a".repeat(9000));
    scratch.write("b.txt", "b".repeat(600));
    scratch.write("c.txt", "c".repeat(100));
    let both = sums(&scratch, "--calibrate a.txt --calibrate b.txt --chunks 2");
    assert!(!are_close(&both, &sums(&scratch, "--calibrate a.txt --chunks 2")));
    for half in [2100, 500_000] {
        scratch.write("ab.txt", "a".repeat(half / 512 * 512 - 4) + &"b".repeat(half));
        assert!(are_close(&both, &sums(&scratch, "--calibrate ab.txt --chunks 2")), "{half}");
    }
    let run = scratch.ok("quantize in.gguf --to q8_0 --calibrate a.txt --calibrate b.txt --chunks 6");
    assert_says(&run.stdout, &["a.txt: 5 chunks", "b.txt: 1 chunk"]);
    scratch.refuses(
        "quantize in.gguf --to q4_0 --calibrate a.txt --calibrate b.txt",
        &["a.txt with b.txt", "--chunks 18"],
    );
    scratch.refuses("quantize in.gguf --to q4_0 --calibrate a.txt --calibrate c.txt --chunks 2", &["c.txt has"]);
}

#[test]
fn conversations_go_through_the_template_as_special_tokens() {
    let template = "{% for m in messages %}\n{% generation %}{{ m['role'] }}={{ m.content.strip() }}{% endgeneration %}</s>{% endfor %}";
    let scratch = Scratch::with(&TINY.random().text("tokenizer.chat_template", template));
    scratch.write("plain.txt", "user=Hi</s>assistant=Oh</s>".repeat(60));
    let want = sums(&scratch, "--calibrate plain.txt --chunks 2 --parse-special");
    assert_ne!(want, sums(&scratch, "--calibrate plain.txt --chunks 2"));

    let messages = json!([{ "role": "user", "content": " Hi " }, { "role": "assistant", "content": "Oh" }]);
    let shared = json!({ "conversations": [{ "from": "human", "value": "Hi" }, { "from": "gpt", "value": "Oh" }] });
    let lines = format!("{}\r\n\r\n{shared}\r\n{messages}\r\n", json!({ "messages": messages })).repeat(20);
    for contents in [format!("\u{feff}{lines}").into_bytes(), utf16(&format!("\u{feff}{lines}"))] {
        scratch.write("chat.JSONL", contents);
        assert_eq!(sums(&scratch, "--calibrate chat.JSONL --chunks 2"), want);
    }
    for (line, word) in [("{", "EOF"), ("{}", "\"messages\""), ("[{}]", "\"role\"")] {
        scratch.write("bad.jsonl", format!("{messages}\n{line}\n"));
        scratch.refuses("quantize in.gguf --to q4_0 --calibrate bad.jsonl", &["bad.jsonl, line 2", word]);
    }
}

#[test]
fn a_template_that_is_missing_broken_or_endless_is_named() {
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for template in [None, Some("{% for"), Some("{{ raise_exception('no') }}"), Some(endless)] {
        let scratch = Scratch::with(
            &template.into_iter().fold(TINY.random(), |model, text| model.text("tokenizer.chat_template", text)),
        );
        scratch.write("chat.jsonl", r#"[{"role": "user", "content": "Hi"}]"#);
        scratch.refuses("quantize in.gguf --to q4_0 --calibrate chat.jsonl", &["chat template"]);
        let run = scratch.ok("quantize in.gguf --to q4_0 --best --dry-run");
        assert_eq!(run.stderr.contains("writes no conversations"), template.is_some());
    }
}

#[test]
fn merged_importance_matrices_add_their_sums_and_counts() {
    let (scratch, name) = (Scratch::with(&TINY.random()), "blk.0.attn_q.weight");
    imatrix(&[(name, vec![10.0; 256], &[10.0])]).write(&scratch.path("a.gguf"));
    imatrix(&[(name, vec![150.0; 256], &[30.0]), ("blk.0.ffn_up.weight", vec![8.0; 256], &[4.0])])
        .write(&scratch.path("b.gguf"));
    assert_eq!(sums(&scratch, "--imatrix a.gguf --imatrix b.gguf"), [160.0; 256]);
    assert_eq!(weights_of(&scratch.model("i.gguf"), "blk.0.attn_q.weight.counts"), [40.0]);
    assert_eq!(weights_of(&scratch.model("i.gguf"), "blk.0.ffn_up.weight.in_sum2"), [8.0; 256]);
    imatrix(&[(name, vec![1.0; 128], &[1.0])]).write(&scratch.path("other.gguf"));
    scratch.refuses(
        "quantize in.gguf --to q4_0 --imatrix a.gguf --imatrix other.gguf",
        &["other.gguf", "different models"],
    );
}
