//! Checking the chat template, as llama.cpp's own Jinja would take it.

use regex::Regex;

use crate::arch::vocabulary::token_type;
use crate::base::text::printable;
use crate::forward::ChatTemplate;
use crate::model::{Metadata, Value};

/// Those that Jinja has, and llama.cpp `f5e6915c2` has not.
#[rustfmt::skip]
const LACKING_FILTERS: [&str; 11] = [
    "attr", "batch", "bool", "chain",  "groupby", "lines", "pprint", "round", "urlencode", "zip",
    "wordwrap",
];
const LACKING_STATEMENTS: &str = r"\{%[-+]?\s*(autoescape|block|do|extends|from|import|include|raw|with)\b";
/// What a marker of a turn looks like. Words in angle brackets that are plain text are never one token of a vocabulary.
const MARKER: &str = r"^(<[^\s<>]{4,}>|\[/?[A-Z_]{4,}\])$";

pub fn problem(metadata: &Metadata) -> Option<String> {
    let source = metadata.text("tokenizer.chat_template")?;
    let comments = Regex::new(r"(?s)\{#.*?#\}").expect("the pattern is valid");
    if let Some(found) =
        Regex::new(LACKING_STATEMENTS).expect("the pattern is valid").captures(&comments.replace_all(source, ""))
    {
        return Some(format!("the model's chat template has `{}`, which llama.cpp's Jinja lacks", &found[1]));
    }
    match ChatTemplate::of(metadata).transpose()?.and_then(|template| template.empty_turns(&LACKING_FILTERS)) {
        Ok(turns) => spelled_out_marker(metadata, &turns?),
        // llama.cpp gives the templates of speech models functions of its own.
        Err(error) => Some(error.to_string()).filter(|message| !message.contains("unknown function: tts_")),
    }
}

/// llama.cpp matches only control and user-defined tokens whole, so a model would never see a marker that is a normal one.
fn spelled_out_marker(metadata: &Metadata, turns: &str) -> Option<String> {
    let (tokens, types) = (metadata.array("tokenizer.ggml.tokens")?, metadata.array("tokenizer.ggml.token_type")?);
    let marker = Regex::new(MARKER).expect("the pattern is valid");
    let normal = tokens.texts().zip(types.iter()).filter(|(_, kind)| *kind == Value::I32(token_type::NORMAL));
    let mut texts = normal.map(|(text, _)| text).filter(|text| text.starts_with(['<', '[']));
    let text = texts.find(|text| marker.is_match(text) && turns.contains(text))?;
    Some(format!(
        "the chat template has the token \"{}\", which is of the normal type, so llama.cpp would spell it out in pieces",
        printable(text.as_bytes())
    ))
}
