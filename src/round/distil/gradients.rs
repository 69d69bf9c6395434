//! From the gradients at matrices and norms to those by the logarithms of factors on their blocks and gains.

use std::collections::{BTreeMap, HashMap};

use crate::arch::Norm;
use crate::error::Result;
use crate::forward::backward::{GradientObserver, Product, slabs};
use crate::forward::{Shaped, TrainingBackend, strips};
use crate::model::{Tensor, TensorId};

pub struct ScaleGradients<'a, B: TrainingBackend> {
    backend: &'a B,
    /// The tensors that are trained, each with its sums once it has any.
    sums: HashMap<TensorId, (&'a Tensor, Option<B::Matrix>)>,
}

impl<'a, B: TrainingBackend> ScaleGradients<'a, B> {
    pub fn new(backend: &'a B, trained: &'a [Tensor]) -> Self {
        Self { backend, sums: trained.iter().map(|tensor| (tensor.id(), (tensor, None))).collect() }
    }

    /// By tensor name, in the order of its blocks or its gains.
    pub fn finish(self) -> Result<BTreeMap<Vec<u8>, Vec<f32>>> {
        let reached = self.sums.into_values().filter_map(|(tensor, sums)| Some((tensor, sums?)));
        reached.map(|(tensor, sums)| Ok((tensor.name.clone(), self.backend.to_vec(&sums)?))).collect()
    }
}

impl<B: TrainingBackend> GradientObserver<B::Matrix> for ScaleGradients<'_, B> {
    fn product(&mut self, &Product { linear, inputs, of_outputs, .. }: &Product<'_, B::Matrix>) -> Result<()> {
        let (backend, Some((tensor, sums))) = (self.backend, self.sums.get_mut(&linear.weight.id())) else {
            return Ok(());
        };
        let blocks = linear.inputs() / tensor.format().block_weights();
        let sums = sums.get_or_insert_with(|| backend.zeros(blocks, tensor.rows() as usize));
        for rows in slabs(linear) {
            let of_weights = backend.fast_product([inputs.whole(), of_outputs.some_rows(rows.clone()).transposed()]);
            let weights = backend.decode(linear, rows.clone())?;
            backend.add_dots([of_weights.whole(), weights.whole()], sums, linear.rows.start + rows.start);
        }
        Ok(())
    }

    fn norm(&mut self, norm: &Norm, inputs: &B::Matrix, gradient: &B::Matrix) -> Result<()> {
        let (backend, Some((_, sums))) = (self.backend, self.sums.get_mut(&norm.gain.id())) else { return Ok(()) };
        let (width, outputs) =
            (norm.gain.weights() as usize, backend.norm(&Norm { bias: None, ..norm.clone() }, inputs)?);
        let sums = sums.get_or_insert_with(|| backend.zeros(1, width));
        // A norm over heads has the same gains for each.
        for head in strips(inputs.rows(), width) {
            backend.add_dots([&outputs, gradient].map(|values| values.some_rows(head.clone()).transposed()), sums, 0);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use faer::MatRef;
    use half::f16;

    use super::*;
    use crate::arch::Network;
    use crate::format::sample::gaussian;
    use crate::format::{Effort, registry};
    use crate::forward::backward::backward;
    use crate::forward::cpu::{Cpu, dot};
    use crate::forward::tests::seeded::Family;
    use crate::forward::tests::{gpu, imported};
    use crate::forward::{Backend, Chunks, ForwardPass};
    use crate::model::Model;

    /// A scale of four significant bits is still an f16 after a step of this size. The errors of rounding it and its minimum apart
    /// would be large beside their sum, since they nearly cancel.
    const STEP: f32 = 1.0 / 64.0;

    /// With such a scale and minimum for each block.
    fn rounded(matrix: &Tensor) -> Tensor {
        let (format, weights) = (&registry::Q4_1, matrix.to_vec().unwrap());
        let mut blocks = vec![0; format.bytes_for(weights.len())];
        format.encode(&weights, None, Effort::Fast, &mut blocks).unwrap();
        let tensor = matrix.with_blocks(format, blocks);
        let coarse = tensor.block_scales().unwrap().into_iter().map(|scale| f16::from_bits(scale.to_bits() & 0xff80));
        tensor.with_block_scales(&Vec::from_iter(coarse))
    }

    /// Each block or gain times its factor, and the factors' logarithms.
    fn scaled(tensor: &Tensor, factors: impl Iterator<Item = f32>) -> (Tensor, Vec<f32>) {
        if tensor.rescaled().is_none() {
            let (gains, logarithms): (Vec<_>, _) = tensor
                .to_vec()
                .unwrap()
                .into_iter()
                .zip(factors)
                .map(|(gain, factor)| (gain * factor, factor.ln()))
                .unzip();
            return (tensor.with_blocks(tensor.format(), bytemuck::cast_slice(&gains).into()), logarithms);
        }
        let old = tensor.block_scales().unwrap();
        let times = |(scales, factor): (&[f16], f32)| [0, 1].map(|at| f16::from_f32(scales[at].to_f32() * factor));
        let factors = Vec::from_iter(factors);
        let new = Vec::from_iter(old.chunks(2).zip(factors.iter().copied()).flat_map(times));
        (tensor.with_block_scales(&new), factors.into_iter().map(f32::ln).collect())
    }

    /// The loss is the logits' dot product with fixed values.
    fn check(backend: &impl TrainingBackend, name: &str) {
        let mut family = Family::named(name);
        // With every expert in use, no step changes a route.
        if let Some(experts) = family.config.get("num_local_experts").or(family.config.get("num_experts")).cloned() {
            family.config["num_experts_per_tok"] = experts;
        }
        let ((_folder, model), cpu) = (imported(&family), &Cpu::default());
        let (original, chunks) =
            (Network::of(&model).unwrap(), &Chunks { length: family.tokens.len(), tokens: family.tokens });
        let matrices =
            original.matrices().into_iter().filter(|it| it.row_length() % 32 == 0 && it.name().starts_with("blk.3."));
        let gains =
            model.tensors().iter().filter(|it| it.name().starts_with("blk.3.") && it.name().ends_with("norm.weight"));
        let trained = Vec::from_iter(matrices.map(rounded).chain(gains.cloned()));
        let (model, vocabulary) = (model.with_tensors(trained.clone()), original.vocabulary);
        let weights = gaussian(&mut fastrand::Rng::with_seed(1), vocabulary * chunks.length, 1.0);
        let loss = |model: &Model| {
            let network = &Network::of(model).unwrap();
            let stream = ForwardPass::new(cpu, network, chunks, &()).run().unwrap();
            dot(&cpu.to_vec(&cpu.logits(network.logits(), &stream[0]).unwrap()).unwrap(), &weights)
        };

        let (network, mut sums) = (&Network::of(&model).unwrap(), ScaleGradients::new(backend, &trained));
        let of_logits = |_, _| Ok(backend.upload(MatRef::from_column_major_slice(&weights, vocabulary, chunks.length)));
        backward(&ForwardPass::new(backend, network, chunks, &()), usize::MAX, &of_logits, &mut sums).unwrap();
        let gradients = sums.finish().unwrap();
        assert!(trained.iter().filter(|it| it.rescaled().is_some()).count() >= 4 && gradients.len() == trained.len());
        for tensor in &trained {
            let gradient = &gradients[&tensor.name];
            let [(above, up), (below, down)] =
                [STEP, -STEP].map(|step| scaled(tensor, gradient.iter().map(|it| 1.0 + step * it.signum())));
            let change = loss(&model.with_tensors([above])) - loss(&model.with_tensors([below]));
            let ratio = change / (dot(gradient, &up) - dot(gradient, &down));
            assert!((ratio - 1.0).abs() < 0.03, "{name} {}: {ratio}", tensor.name());
        }
    }

    #[test]
    fn they_say_how_the_loss_changes_with_the_scales_and_the_gains() {
        ["llama", "qwen3_moe", "gpt2"].into_iter().for_each(|name| check(&Cpu::default(), name));
        check(&gpu(), "qwen3_moe");
    }
}
