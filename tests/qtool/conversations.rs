//! `eval` on conversations, at other contexts, and with an adapter.

use serde_json::{Value, json};

use crate::support::seeded::Family;
use crate::support::{Scratch, assert_says, checkpoint};

const TEMPLATE: &str =
    "{% for message in messages %}{{ message.role }}: {{ message.content | trim }}<|end|>{% endfor %}";

/// The trained model has a token for each byte.
fn with_template() -> Scratch {
    let scratch = checkpoint::trained();
    scratch.write("model/chat_template.jinja", TEMPLATE);
    scratch
}

fn conversation(turns: &[&str]) -> String {
    let message = |(role, content)| json!({ "role": role, "content": content });
    format!("{}\n", Value::from_iter(["user", "assistant"].iter().cycle().zip(turns).map(message)))
}

fn on(scratch: &Scratch, lines: &[&str], flags: &str) -> (Value, f64) {
    scratch.write("talk.jsonl", lines.concat());
    let mut original = scratch.json(&format!("eval model --text talk.jsonl {flags}"))["original"].take();
    (original["texts"][0]["tokens"].take(), original["perplexity"].as_f64().unwrap())
}

#[test]
fn only_the_assistants_turns_and_their_ends_are_scored() {
    let scratch = with_template();
    let long = &conversation(&["say the word", " the word ", "the word", "the"]);
    let (short, unanswered) = (&conversation(&["hello", "well"]), &conversation(&["anyone there?"]));
    let [(long_tokens, of_long), (short_tokens, of_short)] = [long, short].map(|line| on(&scratch, &[line], ""));
    assert_eq!([long_tokens, short_tokens], [9 + 4, 5]);

    // Neither the padding of the shorter nor its neighbour changes its scores.
    let (tokens, of_both) = on(&scratch, &[short, unanswered, long], "");
    assert!(tokens == 18 && (18.0 * of_both.ln() - 13.0 * of_long.ln() - 5.0 * of_short.ln()).abs() < 1e-3);
    assert_eq!(on(&scratch, &[long], "--context 48").0, 9);
    scratch.refuses("eval model --text talk.jsonl --context 16", &["0 conversations", "first 16 tokens"]);
    scratch.refuses("eval model --text talk.jsonl --chunks 2", &["1 conversation", "--chunks 1"]);
    assert_says(&scratch.ok("eval model --text talk.jsonl").stdout, &["the assistant's turns of 1 conversation"]);
}

#[test]
fn a_context_is_honoured_or_refused_and_threads_change_nothing() {
    let scratch = with_template();
    let original =
        |flags: &str| scratch.json(&format!("eval model --text other.txt --chunks 3 {flags}"))["original"].take();
    assert_eq!(original("--context 64")["texts"][0]["tokens"], 3 * 31);
    assert_eq!(original("--context 64 --threads 1"), original("--context 64"));
    scratch.refuses("eval model --text other.txt --context 1000000", &["at most"]);
    scratch.write("short.txt", "A text of less than a chunk.");
    scratch.refuses("eval model --text short.txt --context 64", &["short.txt has"]);
}

#[test]
fn an_adapter_gives_what_the_merged_model_does_for_every_model() {
    let scratch = crate::adapters::adapted(Family::named("llama"), (4, 1.0), json!({}));
    scratch.ok("quantize model copy.gguf --to f32");
    let run = |arguments: &str| scratch.json(&format!("eval {arguments} --text text.txt --chunks 1"));
    let perplexity = |report: &Value| report["original"]["perplexity"].as_f64().unwrap();
    let (adapted, merged) = (run("model copy.gguf --lora lora:0.5"), perplexity(&run("merged")));
    assert!(
        (perplexity(&adapted) / merged - 1.0).abs() < 1e-4 && (perplexity(&run("model")) / merged - 1.0).abs() > 0.01
    );
    assert!(adapted["results"][0]["kld"].as_f64().unwrap() < 1e-6);
    let says = |arguments: &str| scratch.json(&format!("eval {arguments} --prompt the --tokens 8"))["tokens"].take();
    assert_eq!(says("model --lora lora:0.5"), says("merged"));
}
