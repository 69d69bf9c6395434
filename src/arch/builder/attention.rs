//! Attention, and which layers slide.

use super::Builder;
use crate::arch::network::*;
use crate::error::{Result, ensure};

impl Builder<'_> {
    pub fn heads(&self) -> Result<Heads> {
        self.heads_sized_by("attention.key_length", "attention.value_length")
    }

    /// With the widths of keys and of values in these settings.
    pub fn heads_sized_by(&self, keys: &str, values: &str) -> Result<Heads> {
        let query = self.size("attention.head_count")?;
        let (key_value, width) =
            (self.size_or("attention.head_count_kv", query)?, self.size_or(keys, self.width / query)?);
        ensure!(query.is_multiple_of(key_value), Damaged, "its heads are not a multiple of its key heads");
        ensure!(self.size_or(values, width)? == width, Damaged, "its {values} is not the width of a head");
        Ok(Heads { query, key_value, width })
    }

    pub fn attention(&mut self, rope: Option<&Rope>) -> Result<Attention> {
        self.attention_with(self.heads()?, false, rope)
    }

    /// With an RMS norm over each head of the queries and of the keys.
    pub fn attention_with_head_norms(&mut self, rope: Option<&Rope>) -> Result<Attention> {
        let attention = self.attention(rope)?;
        self.with_head_norms(attention)
    }

    pub fn with_head_norms(&mut self, mut attention: Attention) -> Result<Attention> {
        attention.query_norm = Some(self.norm("attn_q_norm", attention.heads.width)?);
        if let KeySource::Own(own) = &mut attention.source {
            own.key_norm = Some(self.norm("attn_k_norm", attention.heads.width)?);
        }
        Ok(attention)
    }

    /// llama.cpp takes queries, keys and values from one matrix or from three, in any family.
    pub fn attention_with(&mut self, heads: Heads, is_gated: bool, rope: Option<&Rope>) -> Result<Attention> {
        let queries = heads.query * heads.width * if is_gated { 2 } else { 1 };
        let (width, keys) = (self.width, heads.key_value * heads.width);
        let [query, key, value] = if self.has("attn_qkv") {
            let fused = self.linear("attn_qkv", &[width, queries + 2 * keys])?;
            [0..queries, queries..queries + keys, queries + keys..queries + 2 * keys].map(|rows| fused.part(rows))
        } else {
            let query = self.linear("attn_q", &[width, queries])?;
            [query, self.linear("attn_k", &[width, keys])?, self.linear("attn_v", &[width, keys])?]
        };
        let source = KeySource::Own(KeysAndValues { key, value, key_norm: None, value_norm: None }.into());
        Ok(Attention { is_gated, ..self.attention_from(heads, query, source, rope)? })
    }

    pub fn attention_from(
        &mut self,
        heads: Heads,
        query: Linear,
        source: KeySource,
        rope: Option<&Rope>,
    ) -> Result<Attention> {
        Ok(Attention {
            heads,
            query,
            is_gated: false,
            head_gate: None,
            query_norm: None,
            source,
            rope: rope.cloned(),
            scoring: Scoring::scaled((heads.width as f32).sqrt().recip()),
            output: self.linear("attn_output", &[heads.query * heads.width, self.width])?,
        })
    }

    /// The layer's window, if it slides. Unless the model has a pattern, all but the last in each `period` layers do.
    pub fn window(&self, period: usize) -> Option<usize> {
        self.window_unless_multiple(self.layer + 1, period)
    }

    /// The same, where the first in each `period` layers does not slide.
    pub fn window_after_full_layers(&self, period: usize) -> Option<usize> {
        self.window_unless_multiple(self.layer, period)
    }

    fn window_unless_multiple(&self, number: usize, period: usize) -> Option<usize> {
        const PATTERN: &str = "attention.sliding_window_pattern";
        let period = if self.get(PATTERN).is_some() { self.count(PATTERN) } else { period };
        let slides = self.flag(PATTERN).unwrap_or(!number.is_multiple_of(period));
        Some(self.count("attention.sliding_window")).filter(|&window| slides && window > 0)
    }
}
