//! Qwen3's rerankers. Such a model is a chat model that is asked whether a document fits a query, and its score is how much
//! likelier it finds "yes" than "no".

use std::path::Path;

use super::description::{CARD, name_of};
use super::tensors::rows_of_tokens;
use crate::arch::roles::{EMBEDDING, OUTPUT};
use crate::arch::{Conversion, pooling_type};
use crate::error::{Result, error};
use crate::model::{Tensor, Value, json};

/// Its config is a chat model's, so only its name tells it from one.
const NAMES: [&str; 2] = ["qwen3-reranker", "qwen3-vl-reranker"];
const LABELS: [&str; 2] = ["yes", "no"];
/// What the model was trained on, as its card gives it.
const PROMPT: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct \
    provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web search query, \
    retrieve relevant passages that answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n\
    <|im_start|>assistant\n<think>\n\n</think>\n\n";

pub fn is_reranker(folder: &Path, conversion: &Conversion) -> bool {
    // A card that cannot be read is refused where it is needed.
    let card = json::read_text(&folder.join(CARD)).unwrap_or_default();
    let title = card.lines().find(|line| line.starts_with("# ")).map(str::to_owned);
    let origin = conversion.config["_name_or_path"].as_str().map(str::to_owned);
    let mut hints = [title, origin, name_of(folder)].into_iter().flatten();
    ["qwen3", "qwen3vl"].contains(&conversion.metadata.architecture())
        && hints.any(|hint| NAMES.iter().any(|name| hint.to_lowercase().contains(name)))
}

/// Puts the two labels' rows of the output matrix in its place. The vocabulary must have been converted.
pub fn add_head(tensors: &mut Vec<Tensor>, conversion: &mut Conversion) -> Result<()> {
    let find = |name: &str| tensors.iter().find(|tensor| tensor.name == name.as_bytes());
    let head =
        find(OUTPUT).or(find(EMBEDDING)).and_then(|matrix| rows_of_tokens(matrix, &conversion.metadata, &LABELS));
    let head =
        head.ok_or_else(|| error!(Damaged, "it is named as a reranker, and has no tokens \"yes\" and \"no\""))?;
    tensors.retain(|tensor| tensor.name != OUTPUT.as_bytes());
    tensors.push(head.renamed("cls.output.weight"));

    conversion.set("pooling_type", Value::U32(pooling_type::RANK));
    conversion.set("classifier.output_labels", Value::array(LABELS.map(Value::from)));
    let metadata = &mut conversion.metadata;
    let others = metadata.array("tokenizer.chat_templates").into_iter().flat_map(|names| names.iter());
    let names = Vec::from_iter(others.filter(|name| *name != "rerank".into()).chain(["rerank".into()]));
    metadata.set("tokenizer.chat_templates", Value::array(names));
    metadata.set("tokenizer.chat_template.rerank", PROMPT.into());
    Ok(())
}
