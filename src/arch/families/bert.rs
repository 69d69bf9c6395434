//! BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in their vocabularies: encoders with learned positions and a
//! norm after each sum.

use serde_json::json;

use crate::arch::builder::{Builder, Classifier, TANH};
use crate::arch::checkpoint::CheckpointNames;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::{Result, ensure};
use crate::model::{Tensor, Value};

const TYPE_COUNT: &str = "tokenizer.ggml.token_type_count";
/// An embedder does without the pooler too, which comes last.
const FOR_TRAINING: &[&str] = &["embeddings.position_ids", "embeddings.token_type_ids", "cls.", "lm_head.", "pooler."];

pub static BERT: Family = Family {
    name: "bert",
    model_types: &["bert", "roberta", "xlm-roberta"],
    tied_by_default: true,
    convert_config,
    checkpoint: CheckpointNames {
        prefix: "",
        layer_prefix: "encoder.layer.",
        globals: &[
            ("embeddings.word_embeddings", "token_embd", same),
            ("embeddings.position_embeddings", "position_embd", used_positions),
            ("embeddings.token_type_embeddings", "token_types", float32),
            ("embeddings.LayerNorm", "token_embd_norm", same),
            ("pooler.dense", "cls", same),
            ("classifier.dense", "cls", same),
            ("classifier", "cls.output", same),
            ("classifier.out_proj", "cls.output", same),
        ],
        in_layers: &[&[
            ("attention.self.query", "attn_q", same),
            ("attention.self.key", "attn_k", same),
            ("attention.self.value", "attn_v", same),
            ("attention.output.dense", "attn_output", same),
            ("attention.output.LayerNorm", "attn_output_norm", same),
            ("intermediate.dense", "ffn_up", same),
            ("output.dense", "ffn_down", same),
            ("output.LayerNorm", "layer_output_norm", same),
        ]],
    },
    network,
};

/// RoBERTa counts positions from after its padding token's id, and llama.cpp from 0.
fn used_positions(table: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    let rows = table.rows();
    table.gather_rows(rows, rows.checked_sub(sizes.get("context_length")?)?..rows)?.decoded()
}

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({ "layer_norm_eps": 1e-12, "type_vocab_size": 2, "pad_token_id": 1 }));
    conversion.require("hidden_act", json!(["gelu", "gelu_new", "gelu_pytorch_tanh"]))?;
    conversion.require("position_embedding_type", json!(["absolute"]))?;
    let (is_reranker, is_bert) = (conversion.text_encoder()?, conversion.config["model_type"] == "bert");
    conversion.epsilon(NormKind::Layer, "layer_norm_eps")?;
    conversion.vocabulary.pre_tokenizer = Some("roberta-bpe");
    // RoBERTa's classifier has a layer of its own in the pooler's place.
    conversion.ignored = &FOR_TRAINING[..FOR_TRAINING.len() - usize::from(is_reranker && is_bert)];

    let types = conversion.size(&["type_vocab_size"])?;
    conversion.metadata.set(TYPE_COUNT, Value::U32(types));
    if is_reranker && is_bert && types > 1 {
        conversion.warnings.push(
            "llama.cpp gives a document's tokens the query's type, so its scores for this reranker will differ from transformers'".into(),
        );
    }
    if !is_bert {
        let (all, unused) = (conversion.size(&["max_position_embeddings"])?, conversion.count("pad_token_id")? + 1);
        ensure!(all > unused, Damaged, "max_position_embeddings is {all}, which leaves no position after pad_token_id");
        conversion.set("context_length", Value::U32(all - unused));
    }
    Ok(())
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let (width, mut embedding) = (model.width, model.embedding()?);
    let types = model.global_count(TYPE_COUNT)?;
    embedding.types = model.optional_tensor("token_types.weight", &[width, types])?;
    embedding.positions = Some(model.learned_positions()?);

    let mut norm = model.named_norm(NormKind::Layer, "token_embd_norm", width)?;
    let blocks = model.layers(|layer| {
        let parts = [
            (Part::from(layer.attention(None)?), "attn_output_norm"),
            (Part::from(layer.mlp(Activation::Gelu)?), "layer_output_norm"),
        ];
        let block = |(part, norm_after)| {
            let before =
                std::mem::replace(&mut norm, layer.named_norm(NormKind::Layer, &layer.in_layer(norm_after), width)?);
            let mut block = Block { stream_norm: Some(before), ..Block::new(layer.layer, None, part) };
            block.see_both_ways();
            Ok(block)
        };
        parts.into_iter().map(block).collect()
    })?;
    let head = model.pooling(Classifier { pool: Pool::First, activation: TANH, product: Pooled::Scores })?;
    model.network(embedding, blocks, norm, head)
}
