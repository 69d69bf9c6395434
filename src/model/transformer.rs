//! A model's sizes, with a check that its tensors are just those of its architecture.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};

use super::architecture::{ARCHITECTURES, Architecture, Positions};
use super::{Model, Value};
use crate::text::printable;

/// Llama 3's rope scaling: what each rotary frequency is divided by.
pub const ROPE_FACTORS: &str = "rope_freqs.weight";

#[derive(Clone, Copy, Debug)]
pub struct Transformer {
    pub architecture: &'static Architecture,
    pub layers: usize,
    pub context: usize,
    pub width: usize,
    pub feed_forward: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    pub vocabulary: usize,
}

impl Transformer {
    pub fn of(model: &Model) -> anyhow::Result<Self> {
        let name = model.metadata().text("general.architecture").context("it names no architecture")?;
        let Some(architecture) = ARCHITECTURES.iter().find(|known| known.name == name) else {
            let known: Vec<_> = ARCHITECTURES.iter().map(|known| known.name).collect();
            bail!("its architecture is {}, and qtool knows {}", printable(name.as_bytes()), known.join(", "));
        };
        let size_or = |setting: &str, default: Option<usize>| {
            let key = architecture.key(setting);
            let size = model.metadata().get(&key).map_or(default, |value| Some(Value::as_u64(value)? as usize));
            size.filter(|size| (1..1 << 26).contains(size)).with_context(|| format!("{key} is missing, or not a size"))
        };
        let (width, heads) = (size_or("embedding_length", None)?, size_or("attention.head_count", None)?);
        let embedding = model.tensor("token_embd.weight").context("it has no tensor token_embd.weight")?;
        let transformer = Self {
            architecture,
            layers: size_or("block_count", None)?,
            context: size_or("context_length", None)?,
            width,
            feed_forward: size_or("feed_forward_length", None)?,
            heads,
            key_heads: size_or("attention.head_count_kv", Some(heads))?,
            head_width: size_or("attention.key_length", Some(width / heads))?,
            vocabulary: embedding.weights() as usize / width,
        };
        ensure!(heads.is_multiple_of(transformer.key_heads), "its heads are not a multiple of its key heads");
        ensure!(
            architecture.positions == Positions::Learned || transformer.head_width.is_multiple_of(2),
            "its heads have an odd width, which rotary positions cannot turn"
        );
        transformer.check_tensors(model)?;
        Ok(transformer)
    }

    /// The shape of a tensor's `.weight`, by its name without layer or kind.
    fn shape(&self, stem: &str) -> Vec<u64> {
        let (queries, keys) = (self.heads * self.head_width, self.key_heads * self.head_width);
        let shape: &[usize] = match stem {
            "token_embd" | "output" => &[self.width, self.vocabulary],
            "position_embd" => &[self.width, self.context],
            "attn_q" => &[self.width, queries],
            "attn_k" | "attn_v" => &[self.width, keys],
            "attn_qkv" => &[self.width, queries + 2 * keys],
            "attn_q_norm" | "attn_k_norm" => &[self.head_width],
            "attn_output" => &[queries, self.width],
            "ffn_gate" | "ffn_up" => &[self.width, self.feed_forward],
            "ffn_down" => &[self.feed_forward, self.width],
            _ => &[self.width],
        };
        shape.iter().map(|&size| size as u64).collect()
    }

    fn check_tensors(&self, model: &Model) -> anyhow::Result<()> {
        let mut unchecked: HashMap<_, _> = model.tensors().iter().map(|tensor| (tensor.name(), tensor)).collect();
        let mut check = |name: String, shape: &[u64], required: bool| {
            let Some(tensor) = unchecked.remove(&name) else {
                ensure!(!required, "it has no tensor {name}");
                return Ok(());
            };
            ensure!(
                tensor.shape() == shape,
                "tensor {name} is {:?}, where its sizes call for {shape:?}",
                tensor.shape()
            );
            ensure!(tensor.format().can_decode(), "tensor {name} is {}, which qtool does not decode", tensor.format());
            Ok(())
        };
        for (prefix, stem) in stems(self.architecture, self.layers) {
            let shape = self.shape(stem);
            check(format!("{prefix}{stem}.weight"), &shape, stem != "output")?;
            if !prefix.is_empty() || stem == "output_norm" {
                check(format!("{prefix}{stem}.bias"), &shape[shape.len() - 1..], false)?;
            }
        }
        check(ROPE_FACTORS.into(), &[self.head_width as u64 / 2], false)?;
        match unchecked.into_keys().min() {
            Some(name) => bail!("it has a tensor {name}, which a plain {} does not", self.architecture.name),
            None => Ok(()),
        }
    }
}

/// The first tensor that a model needs and lacks, as far as qtool knows its architecture.
pub fn first_missing_tensor(model: &Model) -> Option<String> {
    let name = model.metadata().text("general.architecture")?;
    let architecture = ARCHITECTURES.iter().find(|known| known.name == name)?;
    let setting = |name: &str| model.metadata().get(&architecture.key(name)).and_then(Value::as_u64);
    // An adapter, or a vocabulary alone, names an architecture too.
    let layers = model.tensor("token_embd.weight").and(setting("block_count"))?;
    let has = |prefix: &str, stem: &str| model.tensor(&format!("{prefix}{stem}.weight")).is_some();
    let is_missing = |(prefix, stem): &(String, &str)| match *stem {
        "output" => false,
        "attn_q" | "attn_k" | "attn_v" if has(prefix, "attn_qkv") => false,
        "ffn_gate" | "ffn_up" | "ffn_down" if setting("expert_count") > Some(0) => false,
        _ => !has(prefix, stem),
    };
    stems(architecture, layers as usize).find(is_missing).map(|(prefix, stem)| format!("{prefix}{stem}.weight"))
}

/// Each tensor's `blk.N.`, if it has one, and its name without that or `.weight`.
fn stems(architecture: &'static Architecture, layers: usize) -> impl Iterator<Item = (String, &'static str)> {
    let Architecture { globals, in_layers, absent, .. } = architecture;
    let parts = in_layers.iter().map(|(_, part)| *part).filter(|part| !absent.contains(part));
    let in_layers = (0..layers).flat_map(move |layer| parts.clone().map(move |part| (format!("blk.{layer}."), part)));
    globals.iter().map(|(_, stem)| (String::new(), *stem)).chain(in_layers)
}
