//! The shared parts that families build their networks from. Each finds its tensors in a GGUF and checks their shapes.
//!
//! An error is `Damaged` where a tensor or a size is missing or wrong, and `Unsupported` where the model may be sound.

mod attention;
mod feed_forward;
mod head;
mod rope;
mod state_space;
mod variants;

use std::collections::HashSet;

pub use head::{Classifier, TANH};

use super::network::*;
use super::roles::{EMBEDDING, OUTPUT, layer_of};
use crate::error::{Error, ErrorKind, Result, bail, ensure, error};
use crate::model::{Model, Tensor, Value};

pub const MAX_SIZE: u64 = 1 << 26;

/// Keys that change what a model computes. One that its family does not read is the network's `omitted_setting`.
const SETTINGS: &[&str] =
    &["attention.scale", "attention.clamp_kqv", "attention.temperature_scale", "expert_weights_scale"];

/// Scales for runtimes that round activations, or a cache, to 8-bit or 4-bit floats.
const ACTIVATION_SCALES: [&str; 3] = ["input_scale", "k_scale", "v_scale"];

pub struct Builder<'a> {
    model: &'a Model,
    /// The layer that is being built, counted from 0. Parts take that layer's tensors and sizes.
    pub layer: usize,
    pub width: usize,
    /// What the family calls these two norms.
    pub feed_forward_norm: &'static str,
    pub output_norm: &'static str,
    /// That of experts, in a family whose experts have no gate.
    pub ungated_activation: Option<Activation>,
    used_tensors: HashSet<&'a [u8]>,
    used_settings: HashSet<&'static str>,
    omitted_setting: Option<String>,
}

impl<'a> Builder<'a> {
    /// Runs a family's `network`, and checks that it leaves nothing of the model out.
    pub fn build(model: &'a Model, network: fn(&mut Builder<'_>) -> Result<Network>) -> Result<Network> {
        let (used_tensors, used_settings, omitted_setting) = Default::default();
        let (feed_forward_norm, output_norm) = ("ffn_norm", "output_norm");
        let mut builder = Self {
            model,
            layer: 0,
            width: 0,
            feed_forward_norm,
            output_norm,
            ungated_activation: None,
            used_tensors,
            used_settings,
            omitted_setting,
        };
        builder.width = builder.size("embedding_length")?;
        let network = network(&mut builder)?;
        let network = builder.with_pooling_if_set(network)?;
        let drafts = network.layer_count() as u64..builder.size("block_count")? as u64;
        let mut names = model.tensors().iter().map(Tensor::name);
        if let Some(name) = names.find(|name| layer_of(name).is_some_and(|layer| layer >= drafts.end)) {
            bail!(Damaged, "it has a tensor {name}, and {} is {}", builder.key("block_count"), drafts.end);
        }
        let unused = model.tensors().iter().filter(|tensor| !builder.used_tensors.contains(&tensor.name[..]));
        let is_part = |name: &String| {
            layer_of(name).is_none_or(|layer| !drafts.contains(&layer))
                && name.rsplit_once('.').is_none_or(|(_, suffix)| !ACTIVATION_SCALES.contains(&suffix))
        };
        let extra = unused.map(Tensor::name).filter(is_part).map(|name| (builder.is_of_a_variant(&name), name));
        if let Some((is_of_a_variant, name)) = extra.min() {
            let kind = if is_of_a_variant { ErrorKind::Unsupported } else { ErrorKind::Damaged };
            let architecture = model.metadata().architecture();
            return Err(Error::new(kind, format!("it has a tensor {name}, which a plain {architecture} does not")));
        }
        let unread = SETTINGS.iter().find(|name| !builder.used_settings.contains(*name) && builder.get(name).is_some());
        let is_causal = |block: &Block| block.part.attention().is_none_or(|attention| attention.scoring.ahead == 0);
        let not_causal = builder.flag("attention.causal") == Some(false) && network.blocks.iter().all(is_causal);
        let rotates_inputs = model.metadata().iter().any(|(key, _)| key.starts_with(b"prism.hadamard."));
        let omitted_setting = (builder.omitted_setting)
            .or(unread.map(|name| format!("it sets {name}")))
            .or(not_causal.then(|| "its attention is not causal".into()))
            .or(rotates_inputs.then(|| "it has prism.hadamard keys, so its matrices take rotated inputs".into()));
        Ok(Network { omitted_setting, ..network })
    }

    /// An embedding, a head, and layers of two blocks: attention or what stands in its place, and a feed-forward part.
    pub fn decoder<M: Into<Part>, F: Into<Part>>(
        &mut self,
        norm: NormKind,
        sublayers: impl Fn(&mut Self) -> Result<(M, F)>,
    ) -> Result<Network> {
        self.language_model(norm, |layer| {
            let mixer_norm = layer.named_norm(norm, &layer.in_layer("attn_norm"), layer.width)?;
            let (mixer, feed_forward) = sublayers(layer)?;
            let feed_forward_norm = layer.named_norm(norm, &layer.in_layer(layer.feed_forward_norm), layer.width)?;
            Ok(vec![
                Block::new(layer.layer, Some(mixer_norm), mixer),
                Block::new(layer.layer, Some(feed_forward_norm), feed_forward),
            ])
        })
    }

    /// An embedding, a head that gives logits, and each layer's blocks.
    pub fn language_model(
        &mut self,
        norm: NormKind,
        layer: impl Fn(&mut Self) -> Result<Vec<Block>>,
    ) -> Result<Network> {
        let (width, embedding) = (self.width, self.embedding()?);
        let (norm, vocabulary) = (self.named_norm(norm, self.output_norm, width)?, embedding.tokens.rows() as usize);
        let output = if self.model.tensor(OUTPUT).is_some() {
            self.named_linear("output", &[width, vocabulary])?
        } else {
            Linear { weight: embedding.tokens.clone(), scale: None, bias: None, rows: 0..vocabulary, matrices: 1 }
        };
        let blocks = self.layers(layer)?;
        self.network(embedding, blocks, norm, Logits::plain(output).into())
    }

    pub fn embedding(&mut self) -> Result<Embedding> {
        let vocabulary = self.model.tensor(EMBEDDING).map_or(0, |embedding| embedding.weights() as usize / self.width);
        let tokens = self.tensor(EMBEDDING, &[self.width, vocabulary])?;
        ensure!(vocabulary > 0, Damaged, "tensor {EMBEDDING} has no rows");
        Ok(Embedding::plain(tokens, 0..self.width, 1.0))
    }

    /// The blocks of them all.
    pub fn layers(&mut self, mut layer: impl FnMut(&mut Self) -> Result<Vec<Block>>) -> Result<Vec<Block>> {
        let mut blocks = Vec::new();
        for number in 0..self.main_layers()? {
            self.layer = number;
            blocks.extend(layer(self)?);
        }
        Ok(blocks)
    }

    pub fn network(&self, embedding: Embedding, blocks: Vec<Block>, norm: Norm, head: Head) -> Result<Network> {
        let (width, vocabulary, context) = (self.width, embedding.tokens.rows() as usize, self.size("context_length")?);
        Ok(Network { width, vocabulary, context, embedding, blocks, norm, head, omitted_setting: None })
    }

    /// Those before the draft layers.
    pub fn main_layers(&self) -> Result<usize> {
        let (layers, drafts) = (self.size("block_count")?, self.count("nextn_predict_layers"));
        ensure!(drafts < layers, Unsupported, "all its layers are draft layers");
        Ok(layers - drafts)
    }

    pub fn learned_positions(&mut self) -> Result<Tensor> {
        self.tensor("position_embd.weight", &[self.width, self.size("context_length")?])
    }

    /// The network can then be checked, but not run.
    pub fn omit(&mut self, reason: String) {
        self.omitted_setting = Some(reason);
    }

    /// The value of a key under the architecture's name; of one that has an entry for each layer, this layer's.
    pub fn get(&self, setting: &str) -> Option<Value> {
        match self.model.metadata().get(&self.key(setting))? {
            Value::Array(by_layer) => by_layer.iter().nth(self.layer),
            value => Some(value.clone()),
        }
    }

    /// A setting above 0; llama.cpp takes 0 to mean that it is not set.
    pub fn number(&mut self, setting: &'static str) -> Option<f32> {
        self.used_settings.insert(setting);
        self.get(setting)?.as_f32().filter(|&number| number > 0.0)
    }

    pub fn text(&self, setting: &str) -> Option<&'a str> {
        self.model.metadata().text(&self.key(setting))
    }

    pub fn flag(&self, setting: &str) -> Option<bool> {
        if let Value::Bool(flag) = self.get(setting)? { Some(flag) } else { None }
    }

    /// 0 if it is not set.
    pub fn count(&self, setting: &str) -> usize {
        self.get(setting).and_then(|count| count.as_u64()).map_or(0, |count| count.min(MAX_SIZE) as usize)
    }

    pub fn size(&self, setting: &str) -> Result<usize> {
        let size = Some(self.count(setting)).filter(|&size| (1..MAX_SIZE as usize).contains(&size));
        size.ok_or_else(|| error!(Damaged, "{} is missing, or not a size", self.key(setting)))
    }

    /// The same for a key that is not under the architecture's name.
    pub fn global_count(&self, key: &str) -> Result<usize> {
        let count =
            self.model.metadata().get(key).and_then(Value::as_u64).filter(|count| (1..MAX_SIZE).contains(count));
        count.map(|count| count as usize).ok_or_else(|| error!(Damaged, "{key} is missing, or not a size"))
    }

    pub fn size_or(&self, setting: &str, default: usize) -> Result<usize> {
        if self.get(setting).is_none() && default > 0 { Ok(default) } else { self.size(setting) }
    }

    fn key(&self, setting: &str) -> String {
        format!("{}.{setting}", self.model.metadata().architecture())
    }

    pub fn in_layer(&self, name: &str) -> String {
        format!("blk.{}.{name}", self.layer)
    }

    /// Whether the layer has a matrix or a gain of this name.
    pub fn has(&self, stem: &str) -> bool {
        self.model.tensor(&self.in_layer(&format!("{stem}.weight"))).is_some()
    }

    /// The number of rows of a matrix outside the layers, if the model has it.
    pub fn rows_of(&self, stem: &str) -> Option<usize> {
        self.model.tensor(&format!("{stem}.weight")).map(|matrix| matrix.rows() as usize)
    }

    /// An RMS norm of the layer.
    pub fn norm(&mut self, stem: &str, width: usize) -> Result<Norm> {
        self.named_norm(NormKind::Rms, &self.in_layer(stem), width)
    }

    pub fn named_norm(&mut self, kind: NormKind, stem: &str, width: usize) -> Result<Norm> {
        let gain = self.tensor(&format!("{stem}.weight"), &[width])?;
        Ok(Norm {
            kind,
            epsilon: self.epsilon(kind),
            gain,
            bias: self.optional_tensor(&format!("{stem}.bias"), &[width])?,
        })
    }

    fn epsilon(&mut self, kind: NormKind) -> f32 {
        self.get(kind.epsilon_setting()).and_then(|epsilon| epsilon.as_f32()).unwrap_or_else(|| {
            self.omit(format!("it has no {}", self.key(kind.epsilon_setting())));
            0.0
        })
    }

    /// A matrix of the layer, or a stack of them. The shape has the inputs first.
    pub fn linear(&mut self, stem: &str, shape: &[usize]) -> Result<Linear> {
        self.named_linear(&self.in_layer(stem), shape)
    }

    pub fn named_linear(&mut self, stem: &str, shape: &[usize]) -> Result<Linear> {
        let matrices = shape.get(2).copied().unwrap_or(1);
        let (weight, scale) = (self.tensor(&format!("{stem}.weight"), shape)?, format!("{stem}.scale"));
        // A family may have claimed that name for something else.
        let is_claimed = self.used_tensors.contains(scale.as_bytes());
        let scale = if is_claimed { None } else { self.optional_tensor(&scale, &[matrices])? };
        let bias = self.optional_tensor(&format!("{stem}.bias"), &shape[1..])?;
        Ok(Linear { weight, scale, bias, rows: 0..shape[1], matrices })
    }

    /// Accepts a tensor of the layer that llama.cpp loads and does not use.
    pub fn ignore(&mut self, stem: &str) {
        for suffix in ["weight", "scale"] {
            let tensor = self.model.tensor(&self.in_layer(&format!("{stem}.{suffix}")));
            self.used_tensors.extend(tensor.map(|tensor| &tensor.name[..]));
        }
    }

    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.optional_tensor(name, shape)?.ok_or_else(|| error!(Damaged, "it has no tensor {name}"))
    }

    pub fn optional_tensor(&mut self, name: &str, shape: &[usize]) -> Result<Option<Tensor>> {
        let Some(tensor) = self.model.tensor(name) else { return Ok(None) };
        let (shape, format) = (shape.iter().map(|&size| size as u64).collect::<Vec<_>>(), tensor.format());
        ensure!(
            tensor.has_shape(&shape),
            Damaged,
            "tensor {name} is {:?}, where its sizes call for {shape:?}",
            tensor.shape()
        );
        ensure!(format.can_decode(), Unsupported, "tensor {name} is {format}, which qtool does not decode");
        self.used_tensors.insert(&tensor.name);
        Ok(Some(tensor.clone()))
    }
}

impl NormKind {
    pub fn epsilon_setting(self) -> &'static str {
        match self {
            Self::Rms => "attention.layer_norm_rms_epsilon",
            Self::Layer => "attention.layer_norm_epsilon",
        }
    }
}
