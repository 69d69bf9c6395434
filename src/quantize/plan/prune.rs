//! The keys of a model that has lost some layers. Some families tell a layer's kind by its number, so the later ones must be
//! given theirs back, or the pruning refused.

use std::collections::BTreeSet;

use crate::arch::{Attention, Block, KeySource, Network, Part};
use crate::check::Header;
use crate::error::{Result, bail, ensure};
use crate::model::{Metadata, Model, Value};

/// Arrays that may happen to be as long as there are layers.
const NOT_BY_LAYER: [&str; 2] = ["rope.dimension_sections", "classifier.output_labels"];
/// In a family that qtool cannot run, these show that a layer's number decides what it computes.
const BY_NUMBER: [&str; 6] = [
    "attention.sliding_window",
    "attention.shared_kv_layers",
    "full_attention_interval",
    "interleave_moe_layer_step",
    "moe_every_n_layers",
    "rescale_every_n_layers",
];

/// All that a layer takes from its number or from the depth, and not from its tensors.
struct Kind {
    window: Option<usize>,
    rope_base: Option<f32>,
    score_scale: f32,
    /// The layer whose keys it takes.
    key_source: Option<usize>,
}

/// Lowers the counts of layers, and shortens the settings that have an entry for each.
pub fn drop_layers(input: &Model, metadata: &mut Metadata, pruned: &BTreeSet<u64>) {
    let prefix = format!("{}.", metadata.architecture());
    let count = |metadata: &Metadata, name: &str| metadata.get(&format!("{prefix}{name}")).and_then(Value::as_u64);
    let Some(layers) = count(metadata, "block_count") else { return };
    if let Ok(network) = Network::of(input) {
        spell_out_patterns(&network, metadata, pruned, layers);
    }
    let is_by_layer = |key: &[u8]| {
        key.starts_with(prefix.as_bytes()) && !NOT_BY_LAYER.iter().any(|end| key.ends_with(end.as_bytes()))
    };
    for (_, value) in metadata.values_mut().filter(|(key, _)| is_by_layer(key)) {
        if let Value::Array(entries) = &*value
            && entries.len() as u64 == layers
        {
            let kept = (0..).zip(entries.iter()).filter(|(layer, _)| !pruned.contains(layer));
            *value = Value::array(kept.map(|(_, entry)| entry));
        }
    }
    for (name, is_at_end) in [
        ("block_count", false),
        ("leading_dense_block_count", false),
        ("nextn_predict_layers", true),
        ("attention.shared_kv_layers", true),
    ] {
        let Some(all) = count(metadata, name) else { continue };
        let counted = if is_at_end { layers.saturating_sub(all)..layers } else { 0..all };
        metadata.set(&format!("{prefix}{name}"), Value::U32((all - pruned.range(counted).count() as u64) as u32));
    }
}

/// Where a period would no longer give the layers their kinds, an entry for each layer takes its place.
fn spell_out_patterns(network: &Network, metadata: &mut Metadata, pruned: &BTreeSet<u64>, all_layers: u64) {
    type Test = fn(&Block) -> bool;
    let patterns: [(&str, Test); 2] = [
        ("attention.sliding_window_pattern", |block| Kind::of(block.part.attention()).window.is_some()),
        ("attention.recurrent_layers", |block| matches!(block.part, Part::DeltaNet(_))),
    ];
    for (setting, test) in patterns {
        let before = Vec::from_iter((0..all_layers as usize).map(|layer| network.layer(layer).iter().any(test)));
        let after = (0..).zip(&before).filter(|(layer, _)| !pruned.contains(layer)).map(|(_, flag)| flag);
        // LFM2's window is for every layer that attends.
        if after.zip(&before).any(|(own, by_number)| own != by_number) && !metadata.architecture().starts_with("lfm2") {
            metadata.replace(
                &format!("{}.{setting}", metadata.architecture()),
                Value::array(before.into_iter().map(Value::Bool)),
            );
        }
    }
}

/// Fails unless each layer of `output` computes what it did in `input`, and llama.cpp takes it if it took that.
pub fn check(input: &Model, output: &Model, pruned: &BTreeSet<u64>) -> Result<()> {
    let header = Header::of(input);
    if header.problems.is_empty()
        && let Some(problem) = header.added_in(output).first()
    {
        bail!(Unsupported, "without those layers it would fail its check: {problem}");
    }
    let (Ok(before), Ok(after)) = (Network::of(input), Network::of(output)) else {
        return check_unknown_family(input.metadata(), pruned);
    };
    let kept = Vec::from_iter((0..before.layer_count()).filter(|&layer| !pruned.contains(&(layer as u64))));
    for (&number, new_number) in kept.iter().zip(0..after.layer_count()) {
        let (was, mut is) = (Kind::of(before.attention(number)), Kind::of(after.attention(new_number)));
        is.key_source = is.key_source.map(|source| kept[source]);
        let changed = match () {
            () if is.window != was.window => "sliding window",
            () if is.rope_base != was.rope_base => "rope",
            () if is.score_scale != was.score_scale => "scale of attention's scores",
            () if is.key_source != was.key_source => "source of keys",
            () => continue,
        };
        bail!(
            Unsupported,
            "llama.cpp tells this family's {changed} by the layers' numbers, so layer {number} would get another"
        );
    }
    Ok(())
}

fn check_unknown_family(metadata: &Metadata, pruned: &BTreeSet<u64>) -> Result<()> {
    let architecture = metadata.architecture();
    let setting = |name: &str| metadata.get(&format!("{architecture}.{name}"));
    let layers = setting("block_count").and_then(Value::as_u64).unwrap_or(0);
    let renumbers = pruned.first().is_some_and(|&first| first + (pruned.len() as u64) < layers);
    // Phi-3's window is for every layer.
    let has_every_window =
        matches!(setting("attention.sliding_window_pattern"), Some(Value::Array(_))) || architecture.starts_with("phi");
    for name in BY_NUMBER.into_iter().skip(has_every_window.into()) {
        ensure!(
            !renumbers || setting(name).and_then(Value::as_u64).is_none_or(|value| value <= 1),
            Unsupported,
            "it sets {name}, so llama.cpp tells its layers' kinds by a pattern in their numbers; only its last layers can be pruned"
        );
    }
    Ok(())
}

impl Kind {
    fn of(attention: Option<&Attention>) -> Self {
        let Some(attention) = attention else {
            return Self { window: None, rope_base: None, score_scale: 1.0, key_source: None };
        };
        Self {
            window: attention.scoring.window,
            rope_base: attention.rope.as_ref().map(|rope| rope.base),
            score_scale: attention.scoring.scale,
            key_source: if let KeySource::Layer(source) = attention.source { Some(source) } else { None },
        }
    }
}
