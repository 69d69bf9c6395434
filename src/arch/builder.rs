//! The shared parts that families build their networks from. Each finds its tensors in a GGUF and checks their shapes.
//!
//! An error is `Damaged` only where llama.cpp would refuse the file too: a tensor is missing or has the wrong shape.

use std::collections::HashSet;

use super::network::*;
use super::roles::{EMBEDDING, OUTPUT, ROPE_FACTORS};
use crate::error::{Result, bail, ensure, error};
use crate::model::{Model, Tensor, Value};

pub const MAX_SIZE: u64 = 1 << 26;

/// Keys that change what a model computes. One that its family does not read is the network's `omitted_setting`.
const SETTINGS: &[&str] =
    &["attention.scale", "attention.clamp_kqv", "rope.scaling.attn_factor", "pooling_type", "expert_weights_scale"];

pub struct Builder<'a> {
    model: &'a Model,
    /// The layer that is being built, counted from 0. Parts take that layer's tensors.
    pub layer: usize,
    width: usize,
    heads: Heads,
    used_tensors: HashSet<&'a [u8]>,
    used_settings: HashSet<&'static str>,
    omitted_setting: Option<String>,
}

impl<'a> Builder<'a> {
    /// Runs a family's `network`, and checks that it leaves nothing of the model out.
    pub fn build(model: &'a Model, network: fn(&mut Builder<'_>) -> Result<Network>) -> Result<Network> {
        let mut builder = Self::new(model)?;
        let network = network(&mut builder)?;
        let unused = model.tensors().iter().filter(|tensor| !builder.used_tensors.contains(&tensor.name[..]));
        if let Some(name) = unused.map(Tensor::name).min() {
            bail!(Unsupported, "it has a tensor {name}, which a plain {} does not", model.metadata().architecture());
        }
        let unread = SETTINGS.iter().find(|name| !builder.used_settings.contains(*name) && builder.get(name).is_some());
        let not_causal = builder.get("attention.causal") == Some(&Value::Bool(false));
        let rotates_inputs = model.metadata().iter().any(|(key, _)| key.starts_with(b"prism.hadamard."));
        let omitted_setting = (builder.omitted_setting)
            .or(unread.map(|name| format!("it sets {name}")))
            .or(not_causal.then(|| "its attention is not causal".into()))
            .or(rotates_inputs.then(|| "it has prism.hadamard keys, so its matrices take rotated inputs".into()));
        Ok(Network { omitted_setting, ..network })
    }

    fn new(model: &'a Model) -> Result<Self> {
        let size = |setting, default| size(model, setting, default);
        let (width, query) = (size("embedding_length", None)?, size("attention.head_count", None)?);
        let heads = Heads {
            query,
            key_value: size("attention.head_count_kv", Some(query))?,
            width: size("attention.key_length", Some(width / query))?,
        };
        ensure!(query.is_multiple_of(heads.key_value), Unsupported, "its heads are not a multiple of its key heads");
        let value_width = size("attention.value_length", Some(heads.width))?;
        ensure!(value_width == heads.width, Unsupported, "its attention.value_length is not the width of a head");
        let (used_tensors, used_settings) = Default::default();
        Ok(Self { model, layer: 0, width, heads, used_tensors, used_settings, omitted_setting: None })
    }

    /// An embedding, layers of the two sublayers that `sublayers` gives, and an output matrix.
    pub fn decoder(
        &mut self,
        norm: NormKind,
        sublayers: impl Fn(&mut Self) -> Result<(Attention, FeedForward)>,
    ) -> Result<Network> {
        let width = self.width;
        let vocabulary = self.model.tensor(EMBEDDING).map_or(0, |embedding| embedding.weights() as usize / width);
        let tokens = self.tensor(EMBEDDING, &[width, vocabulary])?;
        ensure!(vocabulary > 0, Damaged, "tensor {EMBEDDING} has no rows");
        let output_norm = self.norm(norm, "output_norm", width)?;
        let output = self.optional_tensor(OUTPUT, &[width, vocabulary])?.unwrap_or_else(|| tokens.clone());

        let mut layers = Vec::new();
        for layer in 0..self.size("block_count")? {
            self.layer = layer;
            let attention_norm = self.norm(norm, &self.in_layer("attn_norm"), width)?;
            let (attention, feed_forward) = sublayers(self)?;
            let feed_forward_norm = self.norm(norm, &self.in_layer("ffn_norm"), width)?;
            layers.push(Layer { attention_norm, attention, feed_forward_norm, feed_forward });
        }
        Ok(Network {
            width,
            vocabulary,
            context: self.size("context_length")?,
            embedding: Embedding { tokens, scale: 1.0, positions: None },
            layers,
            residual_scale: 1.0,
            output_norm,
            output: Linear { weight: output, bias: None, rows: 0..vocabulary },
            logit_scale: 1.0,
            omitted_setting: None,
        })
    }

    pub fn learned_positions(&mut self) -> Result<Tensor> {
        self.tensor("position_embd.weight", &[self.width, self.size("context_length")?])
    }

    pub fn rope(&mut self, pairing: Pairing) -> Result<Rope> {
        let head_width = self.heads.width;
        ensure!(head_width.is_multiple_of(2), Unsupported, "its heads have an odd width, which rope cannot rotate");
        if self.get("rope.dimension_count").is_some_and(|count| count.as_u64() != Some(head_width as u64)) {
            self.omitted_setting = Some("its rope.dimension_count is not the width of a head".into());
        }
        let linear_scale = match self.model.metadata().text(&key(self.model, "rope.scaling.type")) {
            Some("none") => None,
            Some("linear") | None => self.number("rope.scaling.factor").or(self.number("rope.scale_linear")),
            Some(other) => {
                self.omitted_setting = Some(format!("its rope scaling is {other:?}"));
                None
            }
        };
        Ok(Rope {
            pairing,
            base: self.number("rope.freq_base").unwrap_or(1e4),
            factors: self.optional_tensor(ROPE_FACTORS, &[head_width / 2])?,
            linear_scale: linear_scale.unwrap_or(1.0),
        })
    }

    /// llama.cpp takes queries, keys and values from one matrix or from three, in any family.
    pub fn attention(&mut self, rope: Option<&Rope>) -> Result<Attention> {
        if self.model.tensor(&self.in_layer("attn_qkv.weight")).is_some() {
            return self.fused_attention(rope);
        }
        let (width, [queries, keys]) = (self.width, self.attention_widths());
        let query = self.linear("attn_q", &[width, queries])?;
        let projections = [query, self.linear("attn_k", &[width, keys])?, self.linear("attn_v", &[width, keys])?];
        self.attention_from(projections, rope)
    }

    pub fn fused_attention(&mut self, rope: Option<&Rope>) -> Result<Attention> {
        let [queries, keys] = self.attention_widths();
        let fused = self.linear("attn_qkv", &[self.width, queries + 2 * keys])?;
        let parts = [0..queries, queries..queries + keys, queries + keys..queries + 2 * keys];
        self.attention_from(parts.map(|rows| fused.part(rows)), rope)
    }

    /// With an RMS norm over each head of the queries and of the keys.
    pub fn attention_with_head_norms(&mut self, rope: Option<&Rope>) -> Result<Attention> {
        let attention = self.attention(rope)?;
        let mut norm = |stem| self.norm(NormKind::Rms, &self.in_layer(stem), self.heads.width).map(Some);
        Ok(Attention { query_norm: norm("attn_q_norm")?, key_norm: norm("attn_k_norm")?, ..attention })
    }

    fn attention_from(&mut self, [query, key, value]: [Linear; 3], rope: Option<&Rope>) -> Result<Attention> {
        Ok(Attention {
            heads: self.heads,
            output: self.linear("attn_output", &[query.outputs(), self.width])?,
            query,
            key,
            value,
            query_norm: None,
            key_norm: None,
            rope: rope.cloned(),
            score_scale: (self.heads.width as f32).sqrt().recip(),
        })
    }

    fn attention_widths(&self) -> [usize; 2] {
        [self.heads.query, self.heads.key_value].map(|heads| heads * self.heads.width)
    }

    pub fn mlp(&mut self, activation: Activation) -> Result<FeedForward> {
        let (width, hidden) = (self.width, self.size("feed_forward_length")?);
        let (up, down) = (self.linear("ffn_up", &[width, hidden])?, self.linear("ffn_down", &[hidden, width])?);
        Ok(FeedForward::Dense(Box::new(Mlp { up, gate: None, activation, down })))
    }

    pub fn swiglu(&mut self) -> Result<FeedForward> {
        let gate = self.linear("ffn_gate", &[self.width, self.size("feed_forward_length")?])?;
        Ok(FeedForward::Dense(Box::new(Mlp { gate: Some(gate), ..self.mlp(Activation::Silu)?.mlp().clone() })))
    }

    /// SwiGLU experts, with their hidden width in the setting `hidden`.
    pub fn experts(&mut self, hidden: &str) -> Result<FeedForward> {
        let (count, used) = (self.size("expert_count")?, self.size("expert_used_count")?);
        ensure!(used <= count, Damaged, "it uses {used} experts for each token, and has {count}");
        let (width, hidden) = (self.width, self.size(hidden)?);
        let router = self.linear("ffn_gate_inp", &[width, count])?;
        let stacked = Mlp {
            gate: Some(self.linear("ffn_gate_exps", &[width, hidden, count])?),
            up: self.linear("ffn_up_exps", &[width, hidden, count])?,
            activation: Activation::Silu,
            down: self.linear("ffn_down_exps", &[hidden, width, count])?,
        };
        Ok(FeedForward::Experts(Box::new(Experts { router, count, used, stacked })))
    }

    /// For the families in which `expert_count` decides.
    pub fn swiglu_or_experts(&mut self) -> Result<FeedForward> {
        let has_experts = self.get("expert_count").and_then(Value::as_u64) > Some(0);
        if has_experts { self.experts("feed_forward_length") } else { self.swiglu() }
    }

    /// A setting above 0; llama.cpp takes 0 to mean that it is not set.
    pub fn number(&mut self, setting: &'static str) -> Option<f32> {
        self.used_settings.insert(setting);
        self.get(setting)?.as_f32().filter(|&number| number > 0.0)
    }

    /// The value of a key under the architecture's name.
    pub fn get(&self, setting: &str) -> Option<&'a Value> {
        self.model.metadata().get(&key(self.model, setting))
    }

    fn size(&self, setting: &str) -> Result<usize> {
        size(self.model, setting, None)
    }

    fn in_layer(&self, stem: &str) -> String {
        format!("blk.{}.{stem}", self.layer)
    }

    fn norm(&mut self, kind: NormKind, stem: &str, width: usize) -> Result<Norm> {
        let gain = self.tensor(&format!("{stem}.weight"), &[width])?;
        let epsilon = self.get(kind.epsilon_setting()).and_then(Value::as_f32).unwrap_or_else(|| {
            self.omitted_setting = Some(format!("it has no {}", key(self.model, kind.epsilon_setting())));
            0.0
        });
        Ok(Norm { kind, epsilon, gain, bias: self.optional_tensor(&format!("{stem}.bias"), &[width])? })
    }

    fn linear(&mut self, stem: &str, shape: &[usize]) -> Result<Linear> {
        let stem = self.in_layer(stem);
        let weight = self.tensor(&format!("{stem}.weight"), shape)?;
        let bias = self.optional_tensor(&format!("{stem}.bias"), &shape[1..])?;
        Ok(Linear { rows: 0..weight.rows() as usize, weight, bias })
    }

    fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.optional_tensor(name, shape)?.ok_or_else(|| error!(Damaged, "it has no tensor {name}"))
    }

    fn optional_tensor(&mut self, name: &str, shape: &[usize]) -> Result<Option<Tensor>> {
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
    pub(super) fn epsilon_setting(self) -> &'static str {
        match self {
            Self::Rms => "attention.layer_norm_rms_epsilon",
            Self::Layer => "attention.layer_norm_epsilon",
        }
    }
}

fn key(model: &Model, setting: &str) -> String {
    format!("{}.{setting}", model.metadata().architecture())
}

fn size(model: &Model, setting: &str, default: Option<usize>) -> Result<usize> {
    let key = key(model, setting);
    let size = model.metadata().get(&key).map_or(default.map(|size| size as u64), Value::as_u64);
    let size = size.filter(|size| (1..MAX_SIZE).contains(size));
    Ok(size.ok_or_else(|| error!(Unsupported, "{key} is missing, or not a size"))? as usize)
}
