//! Checking the tokenizer's keys.

use std::collections::HashSet;

use crate::arch::keys::is_token_id;
use crate::arch::vocabulary::token_type;
use crate::base::text::{plural, printable};
use crate::model::{Array, Metadata, Value};

pub const DUPLICATE: &str = "duplicate token";
/// These two lists are those of llama.cpp `f5e6915c2`.
const MODELS: &str = "bert gemma4 gpt2 hybriddna llama no_vocab none plamo2 plamo3 rwkv t5 test whitespace";
const PRE_TOKENIZERS: &str = "a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell cohere2moe \
    command-r dbrx deepseek-coder deepseek-llm deepseek-r1-qwen deepseek-v3 default domyn-edge domyn-small exaone \
    exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3 flint gemma4 gigachat glm4 glm5 gpt-2 gpt-4o gpt3-finnish \
    granite-docling granite-embed-multi-311m granite-embed-multi-97m grok-2 hunyuan hunyuan-dense hy_v4 inkling2 jais \
    jais-2 jina-de jina-es jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm k2-horizon kanana2 \
    kimi-k2 kormo laguna lfm2 llada-moe llama-bpe llama-v3 llama3 llama4 megrez mellum mellum2 midm-2.0 minerva-7b \
    minicpm5 minimax-m2 mmbert modern-bert mpt nemotron-3.5-embed olmo phi-2 pixtral poro-chat qwen2 qwen35 refact \
    roberta-bpe sarvam-moe seed-coder smaug-bpe smollm solar-open soprano spark2_5 stablelm2 starcoder superbpe talkie \
    tekken tekken-num3 tiny_aya trillion ufakzeka viking whitespace youtu zonos3";

pub fn problems(metadata: &Metadata) -> Vec<String> {
    let mut problems = Vec::new();
    let (model, tokens) = (metadata.text("tokenizer.ggml.model"), metadata.array("tokenizer.ggml.tokens"));
    let unknown = |key: &str, known: &str| {
        let name = metadata.text(key).filter(|name| !name.is_empty() && !known.split(' ').any(|one| one == *name))?;
        Some(format!("{key} is \"{}\", which llama.cpp does not know", printable(name.as_bytes())))
    };
    problems.extend(unknown("tokenizer.ggml.model", MODELS));
    problems.extend(unknown("tokenizer.ggml.metaspace.prepend_scheme", "always first never"));
    if model == Some("gpt2") {
        problems.extend(unknown("tokenizer.ggml.pre", PRE_TOKENIZERS));
    }
    let needed: &[_] = match model {
        None if tokens.is_some() => &["model"],
        None | Some("no_vocab" | "none" | "test") => &[],
        Some("gemma4") => &["tokens", "merges"],
        Some("gpt2") if metadata.text("tokenizer.ggml.pre") != Some("kimi-k2") => &["tokens", "merges"],
        Some(_) => &["tokens"],
    };
    let missing = needed.iter().map(|name| format!("tokenizer.ggml.{name}")).filter(|key| metadata.get(key).is_none());
    problems.extend(missing.map(|key| format!("it has no {key}, which llama.cpp refuses")));
    problems.extend(tokens.into_iter().flat_map(|tokens| of_tokens(metadata, tokens)));
    problems
}

fn of_tokens(metadata: &Metadata, tokens: &Array) -> Vec<String> {
    let (count, mut problems) = (tokens.len(), Vec::new());
    for (key, value) in metadata.iter() {
        let key = printable(key);
        match value {
            Value::U32(id) if is_token_id(&key) && *id as usize >= count && *id != u32::MAX => {
                problems.push(format!("{key} is {id}, and there are only {count} tokens"));
            }
            Value::Array(each)
                if each.len() < count && ["tokenizer.ggml.scores", "tokenizer.ggml.token_type"].contains(&&*key) =>
            {
                problems.push(format!(
                    "{key} has {} for {count} tokens, which llama.cpp refuses",
                    plural(each.len(), "value")
                ));
            }
            _ => {}
        }
    }
    let repeats = duplicates(metadata);
    if let Some(first) = repeats.first() {
        problems.push(format!(
            "the vocabulary has {}; the first is \"{}\"",
            plural(repeats.len(), DUPLICATE),
            printable(first)
        ));
    }
    problems.extend(of_bytes(metadata, tokens));
    problems
}

/// The texts that an earlier token has too. llama.cpp gives empty tokens names of their own.
pub fn duplicates(metadata: &Metadata) -> Vec<Vec<u8>> {
    let (tokens, mut seen) =
        (metadata.array("tokenizer.ggml.tokens").into_iter().flat_map(Array::iter), HashSet::new());
    let texts = tokens.filter_map(|token| if let Value::String(text) = token { Some(text) } else { None });
    texts.filter(|text| !text.is_empty() && !seen.insert(text.clone())).collect()
}

/// SentencePiece spells what it has no token for in bytes, and llama.cpp reads a byte's value from its token's text.
fn of_bytes(metadata: &Metadata, tokens: &Array) -> Option<String> {
    let is_byte = |text: &str| {
        text.len() == 6
            && text
                .strip_prefix("<0x")
                .and_then(|rest| rest.strip_suffix('>'))
                .is_some_and(|digits| u8::from_str_radix(digits, 16).is_ok())
    };
    let types = metadata.array("tokenizer.ggml.token_type").into_iter().flat_map(Array::iter);
    let mut bytes = tokens.texts().zip(types).filter(|(_, kind)| *kind == Value::I32(token_type::BYTE));
    let model = metadata.text("tokenizer.ggml.model")?;
    if ["llama", "gemma4", "gpt2", "t5"].contains(&model)
        && let Some((text, _)) = bytes.find(|(text, _)| !is_byte(text))
    {
        return Some(format!(
            "token \"{}\" is of the byte type, and is not written as <0xNN>",
            printable(text.as_bytes())
        ));
    }
    if model != "llama" {
        return None;
    }
    let texts = HashSet::<_>::from_iter(tokens.texts().filter(|text| text.len() <= 6));
    // No text in UTF-8 has the other bytes. A space is spelled as its mark, and Gemma has a tab as itself.
    let occurs = |byte: &u8| !matches!(byte, 0 | b' ' | 0xc0 | 0xc1 | 0xf5..);
    let is_spelled = |byte: &u8| {
        texts.contains(&format!("<0x{byte:02X}>")) || byte.is_ascii() && texts.contains(&char::from(*byte).to_string())
    };
    let missing = (0..=u8::MAX).filter(occurs).find(|byte| !is_spelled(byte))?;
    Some(format!("the vocabulary has no token <0x{missing:02X}>, so llama.cpp aborts on any text that needs that byte"))
}
