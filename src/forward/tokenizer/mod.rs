//! Text into tokens, with the vocabulary in a model's metadata.

mod kinds;

use std::sync::{Mutex, MutexGuard};

use tokenizers::{AddedToken, Tokenizer as Library};

use crate::arch::vocabulary::token_type;
use crate::base::lock::locked;
use crate::base::text::printable;
use crate::error::{Error, Result, error};
use crate::model::{Metadata, Model, Value};

pub struct Tokenizer {
    /// Whether it reads the names of control tokens is a setting of its own, which each use makes.
    library: Mutex<Library>,
    pub start: Option<u32>,
    /// The kind of each token. With none, all are normal.
    types: Vec<i32>,
    pub end: Option<u32>,
    /// For an embedder or a reranker: what it expects after every text, and after that between a query and a document.
    pub closing: Option<u32>,
    pub separator: Option<u32>,
    pub rerank_template: Option<String>,
    pub count: usize,
}

/// What is kept of the tokens so far, while their text is given piece by piece.
#[derive(Default)]
pub struct TextStream {
    ids: Vec<u32>,
    prefix: String,
    prefix_index: usize,
}

impl Tokenizer {
    pub fn of(model: &Model) -> Result<Self> {
        let metadata = model.metadata();
        let tokens: Vec<_> = metadata
            .array("tokenizer.ggml.tokens")
            .ok_or_else(|| error!(Unsupported, "it has no vocabulary"))?
            .texts()
            .collect();
        let types = metadata.array("tokenizer.ggml.token_type").into_iter().flat_map(|types| types.iter());
        let types =
            Vec::from_iter(types.map(|kind| if let Value::I32(kind) = kind { kind } else { token_type::NORMAL }));
        let mut tokenizer = kinds::library(metadata, &tokens, &types).map_err(reword)?;
        let whole = tokens
            .iter()
            .zip(&types)
            .filter(|(_, kind)| [token_type::USER_DEFINED, token_type::CONTROL].contains(kind));
        let added = whole.map(|(token, &kind)| AddedToken::from(token, kind == token_type::CONTROL).normalized(false));
        tokenizer.add_tokens(added).map_err(reword)?;
        let (end, separator) = (id_of(metadata, "eos"), id_of(metadata, "seperator"));
        let adds = |kind: &str| metadata.get(&format!("tokenizer.ggml.add_{kind}_token")) == Some(&Value::Bool(true));
        Ok(Self {
            library: tokenizer.into(),
            start: start_token(metadata),
            types,
            end,
            closing: if is_word_piece(metadata) { separator.or(Some(102)) } else { end.filter(|_| adds("eos")) },
            separator: separator.filter(|_| adds("sep")),
            rerank_template: metadata.text("tokenizer.chat_template.rerank").map(str::to_owned),
            count: tokens.len(),
        })
    }

    /// As in llama.cpp's programs, the names of control tokens in the text are plain text.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenize_with(text, false)
    }

    pub fn tokenize_with(&self, text: &str, parses_special: bool) -> Result<Vec<u32>> {
        let mut library = self.library();
        library.set_encode_special_tokens(!parses_special);
        Ok(library.encode_fast(text, false).map_err(reword)?.get_ids().to_vec())
    }

    /// Control tokens are given by name.
    pub fn text_of(&self, tokens: &[u32]) -> Result<String> {
        self.library().decode(tokens, false).map_err(reword)
    }

    /// The text that one more token completes. A character may take several.
    pub fn next_text(&self, stream: &mut TextStream, token: u32) -> Result<Option<String>> {
        let TextStream { ids, prefix, prefix_index } = stream;
        tokenizers::step_decode_stream(&self.library(), vec![token], false, ids, prefix, prefix_index).map_err(reword)
    }

    pub fn is_normal(&self, token: u32) -> bool {
        self.types.get(token as usize).is_none_or(|kind| [token_type::NORMAL, token_type::BYTE].contains(kind))
            && !self.ends_turn(token)
    }

    /// Families differ in which control token ends a turn, and a model writes no other in the middle of one.
    pub fn ends_turn(&self, token: u32) -> bool {
        Some(token) == self.end || self.types.get(token as usize) == Some(&token_type::CONTROL)
    }

    fn library(&self) -> MutexGuard<'_, Library> {
        locked(&self.library)
    }
}

fn reword(error: tokenizers::Error) -> Error {
    error!(Unsupported, "its vocabulary: {}", printable(error.to_string().as_bytes()))
}

fn id_of(metadata: &Metadata, kind: &str) -> Option<u32> {
    metadata.get(&format!("tokenizer.ggml.{kind}_token_id")).and_then(Value::as_u64).map(|id| id as u32)
}

/// llama.cpp puts its two marks around every text, with BERT's ids where no key says.
fn is_word_piece(metadata: &Metadata) -> bool {
    metadata.text("tokenizer.ggml.model") == Some("bert")
}

/// The token that every chunk begins with, if the model expects one.
fn start_token(metadata: &Metadata) -> Option<u32> {
    if is_word_piece(metadata) {
        return id_of(metadata, "bos").or(Some(101));
    }
    let is_sentencepiece = metadata.text("tokenizer.ggml.model") == Some("llama");
    // Where the key is missing, llama.cpp adds one for these. For Gemma 4 it always does.
    const ADDING: [&str; 8] = ["llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0", "lfm2", "tekken", "pixtral"];
    let by_default = is_sentencepiece || metadata.text("tokenizer.ggml.pre").is_some_and(|name| ADDING.contains(&name));
    let is_added = metadata.get("tokenizer.ggml.add_bos_token").map_or(by_default, |on| *on == Value::Bool(true))
        || metadata.text("tokenizer.ggml.model") == Some("gemma4");
    if is_added { id_of(metadata, "bos").or(is_sentencepiece.then_some(1)) } else { None }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    #[test]
    #[ignore = "needs llama.cpp"]
    fn llama_cpps_own_cases_give_its_tokens() {
        let source = PathBuf::from(std::env::var_os("LLAMA_CPP_SOURCE").expect("LLAMA_CPP_SOURCE must be set"));
        // All that it has cases for, among the pre-tokenizers that qtool names.
        let names = "deepseek-coder deepseek-llm gemma-4 gpt-2 llama-bpe llama-spm phi-3 qwen2 qwen35 refact starcoder bert-bge";
        for name in names.split(' ') {
            let path = source.join(format!("models/ggml-vocab-{name}.gguf"));
            let tokenizer = Tokenizer::of(&Model::open(&path).unwrap()).unwrap();
            let [texts, ids] =
                ["inp", "out"].map(|end| std::fs::read_to_string(path.with_added_extension(end)).unwrap());
            let cases: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").zip(ids.lines()).collect();
            assert!(cases.len() > 40, "{name}");
            for (text, ids) in cases {
                let ids: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
                assert_eq!(tokenizer.tokenize(text).unwrap(), ids, "{name}: {text:?}");
                // SentencePiece puts a space before the text, and WordPiece loses spaces and capitals.
                let is_lossless = tokenizer.text_of(&ids).unwrap().trim_start() == text.trim_start();
                assert!(is_lossless || name == "bert-bge", "{name}: {text:?}");
            }
        }
    }
}
