//! The gradients, against PyTorch's and against finite differences.

use std::collections::BTreeMap;

use faer::MatMut;

use super::*;
use crate::arch::Embedding;
use crate::forward::cpu::{Cpu, dot};
use crate::forward::runnable;
use crate::forward::tests::seeded::{Encoder, Family};
use crate::forward::tests::{gpu, imported, imported_encoder};
use crate::model::{Model, Tensor};

/// By each tensor's weights.
struct ByWeights<'a, B>(&'a B, BTreeMap<String, Vec<f32>>);

impl<B> ByWeights<'_, B> {
    /// A column for each of its rows.
    fn of(&mut self, tensor: &Tensor) -> MatMut<'_, f32> {
        let sums = self.1.entry(tensor.name()).or_insert_with(|| vec![0.0; tensor.weights() as usize]);
        MatMut::from_column_major_slice_mut(sums, tensor.row_length() as usize, tensor.rows() as usize)
    }
}

impl<B: Backend> GradientObserver<B::Matrix> for ByWeights<'_, B> {
    fn product(&mut self, &Product { linear, inputs, of_outputs, .. }: &Product<'_, B::Matrix>) -> Result<()> {
        let [inputs, of_outputs] = [inputs, of_outputs].map(|matrix| Cpu::default().fetch(self.0, matrix).unwrap());
        let mut sums = self.of(&linear.weight).subcols_mut(linear.rows.start, linear.outputs());
        sums += inputs.matrix.view() * of_outputs.matrix.view().transpose();
        Ok(())
    }

    fn look_up(&mut self, embedding: &Embedding, tokens: &[u32], gradients: &B::Matrix) -> Result<()> {
        for (&token, gradient) in tokens.iter().zip(Cpu::default().fetch(self.0, gradients)?.matrix.view().col_iter()) {
            let mut sums = self.of(&embedding.tokens).col_mut(token as usize).get_mut(embedding.columns.clone());
            sums += gradient;
        }
        Ok(())
    }
}

/// Of the cross-entropy of each next token of the last chunk, summed. Those before it make sure that chunks and batches are kept apart.
fn gradients(backend: &impl TrainingBackend, model: &Model, tokens: &[u32]) -> BTreeMap<String, Vec<f32>> {
    let (network, length, mut observer) =
        (&runnable(model).unwrap(), tokens.len(), ByWeights(backend, BTreeMap::new()));
    let chunks = &Chunks { tokens: [vec![1; 3 * length], tokens.to_vec()].concat(), length };
    let loss = |places: Range<usize>, logits| {
        let mut gradient = Cpu::default().fetch(backend, &backend.softmax(logits))?;
        for (column, place) in places.enumerate() {
            match place.checked_sub(3 * length).and_then(|at| tokens.get(at + 1)) {
                Some(&next) => gradient.token_mut(column)[next as usize] -= 1.0,
                None => gradient.token_mut(column).fill(0.0),
            }
        }
        Ok(backend.upload(gradient.matrix.view()))
    };
    let pass = ForwardPass { batch_tokens: 2 * length, ..ForwardPass::new(backend, network, chunks, &()) };
    // Only the first layer stays on its tape, so that both ways are tried.
    backward(&pass, 1, &loss, &mut observer).unwrap();
    observer.1
}

fn loss(model: &Model, tokens: &[u32]) -> f64 {
    let (cpu, network, chunks) =
        (Cpu::default(), &runnable(model).unwrap(), &Chunks { tokens: tokens.into(), length: tokens.len() });
    let stream = ForwardPass::new(&cpu, network, chunks, &()).run().unwrap();
    let logits = cpu.logits(network.logits(), &stream[0]).unwrap();
    let surprise = |(place, &next): (usize, &u32)| {
        let logits = logits.token(place);
        logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln() - f64::from(logits[next as usize])
    };
    tokens[1..].iter().enumerate().map(surprise).sum()
}

/// As a share of the largest value that is expected.
fn distance(got: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(got.len(), expected.len());
    let largest = |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).max_by(f32::total_cmp).unwrap();
    largest(&mut got.iter().zip(expected).map(|(a, b)| a - b)) / largest(&mut expected.iter().copied())
}

/// Those of the first tokens' embeddings have come back through every op of every layer.
#[test]
fn every_family_gives_pytorchs_gradients() {
    for family in Family::all() {
        let (_folder, model) = imported(&family);
        let path = format!("{}/testdata/families/{}.gradients.f32", env!("CARGO_MANIFEST_DIR"), family.name);
        let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&std::fs::read(path).unwrap());
        let (all, width) = (gradients(&Cpu::default(), &model, &family.tokens), expected.len() / 4);
        let rows = family.tokens[..4].iter().map(|&token| &all["token_embd.weight"][token as usize * width..][..width]);
        let distance = distance(&Vec::from_iter(rows.flatten().copied()), &expected);
        assert!(distance < 1e-3, "{}: {distance}", family.name);
    }
}

#[test]
fn every_embedder_and_reranker_gives_pytorchs_gradients() {
    fn check(backend: &impl TrainingBackend, encoder: &Encoder) {
        let ((_folder, model), tokens) = (imported_encoder(encoder), &encoder.tokens);
        let (network, mut observer) = (&runnable(&model).unwrap(), ByWeights(backend, BTreeMap::new()));
        let chunks = &Chunks { tokens: tokens.repeat(2), length: tokens.len() };
        let mut of_outputs = vec![vec![0.0; encoder.output.len()]; 2];
        of_outputs[1][0] = 1.0;
        let loss = |_, _| Ok(pooled::upload(backend, &of_outputs));
        backward(&ForwardPass::new(backend, network, chunks, &()), 1, &loss, &mut observer).unwrap();
        let row = &observer.1["token_embd.weight"][tokens[1] as usize * network.width..][..network.width];
        assert!(distance(row, &encoder.gradient) < 2e-3, "{}: {}", encoder.name, distance(row, &encoder.gradient));
    }
    Encoder::all().iter().for_each(|encoder| check(&Cpu::default(), encoder));
    check(&gpu(), &Encoder::named("modernbert+reranker"));
}

#[test]
fn a_step_along_each_matrixs_gradient_changes_the_loss_by_as_much() {
    for family in Family::all() {
        let (_folder, model) = imported(&family);
        let all = gradients(&Cpu::default(), &model, &family.tokens);
        let network = runnable(&model).unwrap();
        for site in network.sites() {
            assert!(
                network
                    .site(site)
                    .all_consumers()
                    .map(Tensor::name)
                    .all(|name| all.contains_key(&name) || name.contains("indexer")),
                "{}",
                family.name
            );
        }
        let is_tried = |name: &str| crate::arch::roles::layer_of(name).is_none_or(|layer| layer >= 2);
        for (name, gradient) in all.iter().filter(|(name, _)| is_tried(name)) {
            let moved = |change: f32| {
                let (tensor, step) = (model.tensor(name).unwrap(), change / dot(gradient, gradient));
                let weights = Vec::from_iter(tensor.to_vec().unwrap().iter().zip(gradient).map(|(w, g)| w + step * g));
                loss(
                    &model.with_tensors([Tensor::constant(name, &weights).reshaped(tensor.shape()).unwrap()]),
                    &family.tokens,
                )
            };
            let ratio = |change: f32| (moved(change) - moved(-change)) / f64::from(2.0 * change);
            // A step may tip a router over to another expert. A smaller one is then tried, which has more noise.
            let agrees = [0.01, 0.003, 0.001].into_iter().any(|change| (ratio(change) - 1.0).abs() < 0.02);
            assert!(agrees, "{} {name}: {}", family.name, ratio(0.01));
        }
    }
}

#[test]
fn a_gpu_gives_the_cpus_gradients() {
    let gpu = gpu();
    for family in ["gemma4_text", "qwen3_next", "deepseek_v3"].map(Family::named) {
        let (_folder, model) = imported(&family);
        let on_gpu = gradients(&gpu, &model, &family.tokens);
        for (name, expected) in gradients(&Cpu::default(), &model, &family.tokens) {
            assert!(distance(&on_gpu[&name], &expected) < 1e-3, "{} {name}", family.name);
        }
    }
}
