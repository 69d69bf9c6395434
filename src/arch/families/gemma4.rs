//! Gemma 4: Gemma 3 with normed values, and heads that differ between sliding layers and the others. It may have layers
//! that reuse earlier keys, an embedding for each layer, and experts beside the MLP.

use serde_json::json;

use super::gemma3;
use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::{Conversion, optional_size};
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::arch::roles::PER_LAYER_EMBEDDING;
use crate::error::{Result, ensure, error};
use crate::model::{Function, Tensor, Value};

/// What llama.cpp takes where there is no key. A key of 0 means no cap.
const DEFAULT_LOGIT_CAP: f32 = 30.0;

const GLOBALS: &[Rename] = &[
    globals(same)[0],
    globals(same)[1],
    globals(same)[2],
    ("embed_tokens_per_layer", "per_layer_token_embd", same),
    ("per_layer_model_projection", "per_layer_model_proj", same),
    ("per_layer_projection_norm", "per_layer_proj_norm", same),
];

const OWN: &[Rename] = &[
    ("layer_scalar", "layer_output_scale", same),
    ("per_layer_input_gate", "inp_gate", same),
    ("per_layer_projection", "proj", same),
    ("post_per_layer_input_norm", "post_norm", same),
    ("post_feedforward_layernorm_1", "post_ffw_norm_1", same),
    ("pre_feedforward_layernorm_2", "pre_ffw_norm_2", same),
    ("post_feedforward_layernorm_2", "post_ffw_norm_2", same),
    ("router.proj", "ffn_gate_inp", float32),
    ("router.scale", "ffn_gate_inp.scale", same),
    ("router.per_expert_scale", "ffn_down_exps.scale", same),
    ("experts.gate_up_proj", "ffn_gate_up_exps", same),
    ("experts.down_proj", "ffn_down_exps", same),
    ("experts.*.gate_proj", "ffn_gate_exps", same),
    ("experts.*.up_proj", "ffn_up_exps", same),
    ("experts.*.down_proj", "ffn_down_exps", same),
];

pub static GEMMA4: Family = Family {
    name: "gemma4",
    model_types: &["gemma4_text", "gemma4_unified_text"],
    tied_by_default: true,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[&gemma3::norms(same), HEAD_NORMS, ATTENTION, GATED_MLP, OWN])
        .with_globals(GLOBALS),
    network,
};

/// The layer whose keys llama.cpp gives to a later one that has none: the last of its kind, in every published model.
fn key_source(own_layers: usize, slides: bool) -> Option<usize> {
    own_layers.checked_sub(if slides { 2 } else { 1 })
}

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    let is_unified = conversion.config["model_type"].as_str().is_some_and(|name| name.contains("unified"));
    conversion.defaults(json!({
        "num_hidden_layers": 30, "global_head_dim": 512, "sliding_window": if is_unified { 1024 } else { 512 },
        "hidden_size_per_layer_input": if is_unified { 0 } else { 256 },
        "rope_parameters": { "full_attention": { "rope_type": "proportional", "partial_rotary_factor": 0.25 } },
    }));
    conversion.vocabulary.is_gemma4 = true;
    conversion.require("use_bidirectional_attention", json!(["vision", false]))?;
    let full = gemma3::convert_shared_config(conversion)?;

    if conversion.number("final_logit_softcapping")?.is_none() {
        conversion.set("final_logit_softcapping", Value::F32(0.0));
    }
    let layers = conversion.layers()?;
    let slide = conversion.layer_kinds("layer_types", ["sliding_attention", "full_attention"])?;
    let mut slide = slide.unwrap_or_else(|| (1..=layers).map(|number| !number.is_multiple_of(6)).collect());
    // transformers overrides the list here.
    slide[layers - 1] = false;
    let shared = conversion.count("num_kv_shared_layers")?;
    let own = layers.saturating_sub(shared as usize);
    let has_source = |&slides: &bool| {
        key_source(own, slides).is_some_and(|source| slide[source] == slides) && (!slides || !slide[own - 1])
    };
    ensure!(
        slide[own..].iter().all(has_source),
        Unsupported,
        "with num_kv_shared_layers {shared}, llama.cpp would reuse other layers' keys"
    );
    conversion.copy_sizes(&[("attention.sliding_window", "sliding_window")])?;
    conversion.set("attention.sliding_window_pattern", Value::array(slide.iter().copied().map(Value::Bool)));
    conversion.set("attention.shared_kv_layers", Value::U32(shared));
    conversion.set("embedding_length_per_layer_input", Value::U32(conversion.count("hidden_size_per_layer_input")?));

    let by_layer = |size: &dyn Fn(usize) -> u32| Value::array((0..layers).map(|layer| Value::I32(size(layer) as i32)));
    let (key_heads, [full_width, full_key_heads]) =
        (conversion.size(&["num_key_value_heads"])?, full_heads(conversion, &slide)?);
    if full_key_heads != key_heads {
        conversion
            .set("attention.head_count_kv", by_layer(&|layer| if slide[layer] { key_heads } else { full_key_heads }));
    }
    for setting in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
        conversion.set(setting, Value::U32(full_width));
        conversion.set(&format!("{setting}_swa"), Value::U32(conversion.head_width()?));
    }
    if conversion.flag("use_double_wide_mlp")? == Some(true) {
        let hidden = conversion.size(&["intermediate_size"])?;
        conversion.set("feed_forward_length", by_layer(&|layer| if layer < own { hidden } else { 2 * hidden }));
    }
    if conversion.flag("enable_moe_block")? == Some(true) {
        let hidden = conversion.size(&["moe_intermediate_size", "expert_intermediate_size"])?;
        conversion.set("expert_feed_forward_length", Value::U32(hidden));
        conversion.experts(&["num_experts"])?;
    }

    conversion.proportional_rope(&full, full_width)
}

/// The width of a head, and the number of key heads, in the layers that do not slide.
fn full_heads(conversion: &Conversion, slide: &[bool]) -> Result<[u32; 2]> {
    let (config, usual) = (&conversion.config, [conversion.head_width()?, conversion.size(&["num_key_value_heads"])?]);
    let Some(overrides) = config["per_layer_config"].as_object() else {
        let key_heads = optional_size(config, &["num_global_key_value_heads"])?;
        let key_heads = if config["attention_k_eq_v"] == true { key_heads } else { None };
        return Ok([conversion.size(&["global_head_dim"])?, key_heads.unwrap_or(usual[1])]);
    };
    const NAMES: [&str; 2] = ["head_dim", "num_key_value_heads"];
    let mut by_layer = vec![usual; slide.len()];
    for (layer, settings) in overrides {
        let sizes = layer.parse::<usize>().ok().and_then(|layer| by_layer.get_mut(layer));
        let is_known = settings.as_object().is_some_and(|all| all.keys().all(|key| NAMES.contains(&key.as_str())));
        ensure!(sizes.is_some() && is_known, Unsupported, "per_layer_config has {layer:?}: {settings}");
        for (size, name) in sizes.into_iter().flatten().zip(NAMES) {
            *size = optional_size(settings, &[name])?.unwrap_or(*size);
        }
    }
    let full = by_layer[slide.len() - 1];
    let is_by_kind = by_layer.iter().zip(slide).all(|(sizes, &slides)| *sizes == if slides { usual } else { full });
    ensure!(is_by_kind, Unsupported, "per_layer_config differs between layers of one kind");
    Ok(full)
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let layers = model.main_layers()?;
    let own_layers = layers.saturating_sub(model.count("attention.shared_kv_layers"));
    let network = model.decoder(NormKind::Rms, |layer| Ok((attention(layer, own_layers)?, feed_forward(layer)?)))?;
    let mut network = gemma3::with_shared_parts(model, network)?;
    if model.get("final_logit_softcapping").is_none() {
        network.head.logits_mut().into_iter().for_each(|logits| logits.cap = Some(DEFAULT_LOGIT_CAP));
    }
    for layer in 0..layers {
        if let Some(attention) = network.attention(layer)
            && let KeySource::Layer(source) = attention.source
        {
            let source_heads = network.attention(source).map(|source| source.heads);
            ensure!(
                source_heads == Some(attention.heads),
                Unsupported,
                "layer {layer} takes keys of another size from layer {source}"
            );
        }
    }
    for mut block in std::mem::take(&mut network.blocks) {
        model.layer = block.layer;
        if let Part::DenseAndExperts(_) = block.part {
            block.pre_norm = None;
        }
        let ends_layer = block.part.attention().is_none();
        network.blocks.push(block);
        if ends_layer {
            network.blocks.extend(own_embedding(model, layers, &network.embedding)?);
            let last = network.blocks.last_mut().expect("a block was just added");
            last.stream_scale = model.optional_tensor(&model.in_layer("layer_output_scale.weight"), &[1])?;
        }
    }
    Ok(network)
}

fn attention(layer: &mut Builder<'_>, own_layers: usize) -> Result<Attention> {
    let window = layer.window(0);
    let (heads, rope) = if window.is_some() {
        let heads = layer.heads_sized_by("attention.key_length_swa", "attention.value_length_swa")?;
        (heads, layer.sliding_rope(Pairing::Halves, heads.width)?)
    } else {
        (layer.heads()?, layer.rope(Pairing::Halves)?)
    };
    let query_shape = [layer.width, heads.query * heads.width];
    let attention = if layer.layer >= own_layers {
        ["attn_k", "attn_v", "attn_k_norm"].into_iter().for_each(|stem| layer.ignore(stem));
        let source = key_source(own_layers, window.is_some()).map(KeySource::Layer);
        let source = source.ok_or_else(|| error!(Unsupported, "its layers take keys from another model"))?;
        let query = layer.linear("attn_q", &query_shape)?;
        layer.attention_from(heads, query, source, Some(&rope))?
    } else if layer.has("attn_v") || layer.has("attn_qkv") {
        layer.attention_with(heads, false, Some(&rope))?
    } else {
        let (query, key) = (
            layer.linear("attn_q", &query_shape)?,
            layer.linear("attn_k", &[layer.width, heads.key_value * heads.width])?,
        );
        let own = KeysAndValues { value: key.clone(), key, key_norm: None, value_norm: None };
        layer.attention_from(heads, query, KeySource::Own(own.into()), Some(&rope))?
    };
    let mut attention = layer.with_head_norms(attention)?;
    if let KeySource::Own(own) = &mut attention.source {
        let gain = Tensor::constant("", &vec![1.0; heads.width]);
        own.value_norm = own.key_norm.clone().map(|norm| Norm { gain, ..norm });
    }
    Ok(Attention { scoring: Scoring { window, ..Scoring::scaled(1.0) }, ..attention })
}

fn feed_forward(layer: &mut Builder<'_>) -> Result<Part> {
    let (dense, width) = (layer.gated_mlp(Activation::Gelu)?, layer.width);
    if !layer.has("ffn_gate_inp") {
        return Ok(dense.into());
    }
    let gain = layer.tensor(&layer.in_layer("ffn_gate_inp.scale"), &[width])?;
    let gain = gain.mapped(Function::Times((width as f32).sqrt().recip())).expect("a network's tensors can be decoded");
    let experts_norm = layer.norm("pre_ffw_norm_2", width)?;
    Ok(Part::from(DenseAndExperts {
        dense_norm: layer.norm("ffn_norm", width)?,
        dense,
        dense_post_norm: layer.norm("post_ffw_norm_1", width)?,
        router_norm: Norm { gain, ..experts_norm.clone() },
        experts_norm,
        experts: layer.experts("expert_feed_forward_length", Activation::Gelu)?,
        experts_post_norm: layer.norm("post_ffw_norm_2", width)?,
    }))
}

fn own_embedding(layer: &mut Builder<'_>, layers: usize, main: &Embedding) -> Result<Option<Block>> {
    let (width, each) = (layer.width, layer.count("embedding_length_per_layer_input"));
    if each == 0 {
        return Ok(None);
    }
    let own = layer.layer * each..(layer.layer + 1) * each;
    let tokens = layer.tensor(PER_LAYER_EMBEDDING, &[layers * each, main.tokens.rows() as usize])?;
    let part = LayerEmbedding {
        main_embedding: main.clone(),
        projection: layer.named_linear("per_layer_model_proj", &[width, layers * each])?.part(own.clone()),
        projection_norm: layer.named_norm(NormKind::Rms, "per_layer_proj_norm", each)?,
        embedding: Embedding::plain(tokens, own, (each as f32).sqrt()),
        gate: layer.linear("inp_gate", &[width, each])?,
        output: layer.linear("proj", &[each, width])?,
    };
    Ok(Some(Block { post_norm: Some(layer.norm("post_norm", width)?), ..Block::new(layer.layer, None, part) }))
}
