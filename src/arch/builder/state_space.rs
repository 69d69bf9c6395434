//! Mamba-2's mixer.

use super::Builder;
use crate::arch::network::*;
use crate::error::{Result, ensure, error};

impl Builder<'_> {
    pub fn state_space(&mut self) -> Result<StateSpace> {
        let (inner, heads) = (self.size("ssm.inner_size")?, self.size("ssm.time_step_rank")?);
        let (state, groups, taps) =
            (self.size("ssm.state_size")?, self.size("ssm.group_count")?, self.size("ssm.conv_kernel")?);
        ensure!(
            inner.is_multiple_of(heads) && heads.is_multiple_of(groups),
            Damaged,
            "its ssm.inner_size of {inner} is not shared evenly by {heads} heads in {groups} groups"
        );
        let convolved = inner + 2 * groups * state;
        let all = self.linear("ssm_in", &[self.width, inner + convolved + heads])?;

        let (name, each) = (self.in_layer("ssm_norm.weight"), inner / groups);
        let gains = self.tensor(&name, &[each, groups])?;
        let epsilon = self.epsilon(NormKind::Rms);
        let norm = |group: u64| {
            let gain = gains
                .clone()
                .reshaped(&[inner as u64])?
                .gather_rows(inner as u64, group * each as u64..(group + 1) * each as u64)?;
            Some(Norm { kind: NormKind::Rms, epsilon, gain, bias: None })
        };
        let norms = (0..groups as u64).map(norm).collect::<Option<_>>();
        Ok(StateSpace {
            sizes: StateSizes { heads, width: inner / heads, state, groups },
            gate: all.part(0..inner),
            projection: all.part(inner..inner + convolved),
            step: all.part(inner + convolved..inner + convolved + heads),
            convolution: self.tensor(&self.in_layer("ssm_conv1d.weight"), &[taps, convolved])?,
            convolution_bias: self.tensor(&self.in_layer("ssm_conv1d.bias"), &[convolved])?,
            step_bias: self.tensor(&self.in_layer("ssm_dt.bias"), &[heads])?,
            decay: self.tensor(&self.in_layer("ssm_a"), &[1, heads])?,
            skip: self.tensor(&self.in_layer("ssm_d"), &[1, heads])?,
            norms: norms.ok_or_else(|| error!(Damaged, "tensor {name} is in blocks, and llama.cpp needs floats"))?,
            output: self.linear("ssm_out", &[inner, self.width])?,
        })
    }
}
