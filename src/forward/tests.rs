//! Import and the forward pass, against the logits that transformers gives.

#[path = "../../tests/qtool/support/seeded.rs"]
mod seeded;

use seeded::Family;

use super::backend::Backend;
use super::cpu::Cpu;
use super::{Chunks, ForwardPass, runnable};
use crate::model::Model;
use crate::{arch, import};

fn imported(family: &Family) -> (tempfile::TempDir, Model) {
    let folder = tempfile::tempdir().unwrap();
    family.write(folder.path());
    let model = import::open(folder.path()).unwrap_or_else(|error| panic!("{}: {error}", family.name)).model;
    (folder, model)
}

/// For the last of several copies of the tokens, so that chunks and batches must be kept apart.
fn logits(backend: &Cpu, model: &Model, tokens: &[u32]) -> Vec<Vec<f32>> {
    let (network, length) = (&runnable(model).unwrap(), tokens.len());
    let chunks = &Chunks { tokens: [vec![1; 5 * length], tokens.to_vec()].concat(), length };
    let stream = ForwardPass::new(backend, network, chunks, &()).run(&mut ()).unwrap();
    let scored: Vec<_> = (5 * length + length / 2..6 * length - 1).collect();
    let logits = backend.linear(&network.output, &backend.gather(&stream, &scored), network.logit_scale).unwrap();
    backend.to_vec(&logits).chunks(network.vocabulary).map(Vec::from).collect()
}

#[test]
fn every_family_gives_transformers_logits() {
    let families = Family::all();
    for model_type in arch::model_types() {
        assert!(
            families.iter().any(|family| family.config["model_type"] == model_type),
            "{model_type} has no test data"
        );
    }
    for family in families {
        for backend in [Cpu::default(), Cpu::reproducible()] {
            let distance = family.distance(&logits(&backend, &imported(&family).1, &family.tokens));
            assert!(distance < 2e-4, "{}: {distance}", family.name);
        }
    }
}

/// Otherwise a part could be left out, or wrongly joined, and the test above would pass.
#[test]
fn every_tensor_shows_in_those_logits() {
    for family in Family::all() {
        let (_folder, model) = imported(&family);
        let is_tried = |name: &str| arch::roles::layer_of(name).is_none_or(|layer| layer == 2);
        for index in (0..model.tensors().len()).filter(|&index| is_tried(&model.tensors()[index].name())) {
            let mut tensors = model.tensors().to_vec();
            let (name, shape) = (tensors[index].name(), tensors[index].shape().to_vec());
            let changed: Vec<_> = tensors[index]
                .to_vec()
                .unwrap()
                .iter()
                .zip([1.1, 1.0, 0.9].iter().cycle())
                .map(|(weight, by)| weight * by)
                .collect();
            tensors[index] = crate::model::Tensor::constant(&name, &changed).reshaped(&shape).unwrap();
            let logits = logits(&Cpu::default(), &model.derive(model.metadata().clone(), tensors), &family.tokens);
            assert!(family.distance(&logits) > 5e-3, "{}: {name}", family.name);
        }
    }
}
