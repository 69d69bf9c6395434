//! MLPs and experts.

use super::Builder;
use crate::arch::network::*;
use crate::error::{Result, bail, ensure};

impl Builder<'_> {
    /// With no gate.
    pub fn mlp(&mut self, activation: Activation) -> Result<Mlp> {
        let (width, hidden) = (self.width, self.size("feed_forward_length")?);
        let (up, down) = (self.linear("ffn_up", &[width, hidden])?, self.linear("ffn_down", &[hidden, width])?);
        Ok(Mlp { up, gate: None, activation, down })
    }

    pub fn gated_mlp(&mut self, activation: Activation) -> Result<Mlp> {
        self.gated("", activation, self.size("feed_forward_length")?, &[])
    }

    /// The first half of one matrix's rows is the gate.
    pub fn fused_mlp(&mut self, activation: Activation) -> Result<Mlp> {
        let (width, hidden) = (self.width, self.size("feed_forward_length")?);
        let (both, down) = (self.linear("ffn_up", &[width, 2 * hidden])?, self.linear("ffn_down", &[hidden, width])?);
        Ok(Mlp { up: both.part(hidden..2 * hidden), gate: Some(both.part(0..hidden)), activation, down })
    }

    pub fn swiglu(&mut self) -> Result<Mlp> {
        self.gated_mlp(Activation::Silu)
    }

    pub fn shared_expert(&mut self, hidden: usize) -> Result<Mlp> {
        self.gated("_shexp", Activation::Silu, hidden, &[])
    }

    /// With their hidden width in the setting `hidden`, and weighted by a softmax over the chosen ones.
    pub fn experts(&mut self, hidden: &str, activation: Activation) -> Result<Experts> {
        let (count, used) = (self.size("expert_count")?, self.size("expert_used_count")?);
        ensure!(used <= count, Damaged, "it uses {used} experts for each token, and has {count}");
        let (logits, groups) = (self.linear("ffn_gate_inp", &[self.width, count])?, self.expert_groups(count, used)?);
        let router = Router { logits, used, score: Score::Softmax, bias: None, groups, renormalises: true, scale: 1.0 };
        let stacked = self.gated("_exps", activation, self.size(hidden)?, &[count])?;
        Ok(Experts { router, stacked, shared: None, shared_gate: None })
    }

    /// For the families in which `expert_count` decides.
    pub fn swiglu_or_experts(&mut self) -> Result<Part> {
        if self.count("expert_count") == 0 {
            return Ok(self.swiglu()?.into());
        }
        Ok(self.experts("feed_forward_length", Activation::Silu)?.into())
    }

    /// As in DeepSeek-V3: some dense layers, and then experts whose router is set by the model's keys, with a shared one.
    /// `score` and `renormalises` are what the family has where no key says.
    pub fn dense_then_experts(&mut self, score: Score, renormalises: bool) -> Result<Part> {
        const HIDDEN: &str = "expert_feed_forward_length";
        if self.layer < self.count("leading_dense_block_count") {
            return Ok(self.swiglu()?.into());
        }
        let mut experts = self.experts(HIDDEN, Activation::Silu)?;
        let router = &mut experts.router;
        router.score = match self.count("expert_gating_func") {
            0 => score,
            1 => Score::Softmax,
            2 => Score::Sigmoid,
            other => bail!(Unsupported, "its expert_gating_func is {other}"),
        };
        router.bias = self.optional_tensor(&self.in_layer("exp_probs_b.bias"), &[router.logits.outputs()])?;
        router.renormalises = self.flag("expert_weights_norm").unwrap_or(renormalises);
        router.scale = self.number("expert_weights_scale").unwrap_or(1.0);
        // Nemotron-H states the shared expert's width, and the others how many routed ones it is as wide as.
        let shared = match self.ungated_activation {
            Some(_) => self.count("expert_shared_feed_forward_length"),
            None => self.count("expert_shared_count") * self.size(HIDDEN)?,
        };
        experts.shared = (shared > 0).then(|| self.shared_expert(shared)).transpose()?;
        Ok(experts.into())
    }

    fn expert_groups(&self, experts: usize, experts_used: usize) -> Result<Option<Groups>> {
        let count = self.count("expert_group_count");
        if count <= 1 {
            return Ok(None);
        }
        let (used, each) = (self.size("expert_group_used_count")?, experts / count);
        let fits = experts.is_multiple_of(count) && each >= 2 && used <= count && experts_used <= used * each;
        ensure!(fits, Damaged, "its {experts} experts cannot be chosen from {used} of {count} groups");
        Ok(Some(Groups { count, used }))
    }

    /// `stack` is the number of experts, or empty. Their gate and up matrices may be one.
    fn gated(&mut self, suffix: &str, activation: Activation, hidden: usize, stack: &[usize]) -> Result<Mlp> {
        let (width, is_fused) = (self.width, suffix == "_exps" && self.has("ffn_gate_up_exps"));
        let ungated_activation = self.ungated_activation;
        let mut linear =
            |stem: &str, shape: [usize; 2]| self.linear(&format!("{stem}{suffix}"), &[&shape, stack].concat());
        if let Some(activation) = ungated_activation {
            let (up, down) = (linear("ffn_up", [width, hidden])?, linear("ffn_down", [hidden, width])?);
            return Ok(Mlp { up, gate: None, activation, down });
        }
        let (gate, up) = if is_fused {
            let fused = linear("ffn_gate_up", [width, 2 * hidden])?;
            (fused.part(0..hidden), fused.part(hidden..2 * hidden))
        } else {
            (linear("ffn_gate", [width, hidden])?, linear("ffn_up", [width, hidden])?)
        };
        Ok(Mlp { up, gate: Some(gate), activation, down: linear("ffn_down", [hidden, width])? })
    }
}
