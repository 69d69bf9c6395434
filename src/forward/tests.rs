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
    let logits = backend.logits(network, &backend.gather(&stream, &scored)).unwrap();
    backend.to_vec(&logits).chunks(network.vocabulary).map(Vec::from).collect()
}

#[test]
fn every_family_gives_transformers_logits() {
    let families = Family::all();
    for model_type in arch::model_types() {
        // transformers runs Kimi K2 as DeepSeek-V3.
        let model_type = model_type.replace("kimi_k2", "deepseek_v3");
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

/// The fast attention takes queries in blocks, and those tokens fill only one.
#[test]
fn both_backends_agree_on_chunks_longer_than_a_block_and_a_window() {
    let tokens: Vec<_> = (0..200).map(|index| index * index % 251).collect();
    for name in ["gpt_oss", "deepseek_v3"] {
        let (_folder, model) = imported(&Family::named(name));
        let [fast, ordered] = [Cpu::default(), Cpu::reproducible()].map(|cpu| logits(&cpu, &model, &tokens).concat());
        assert!(fast.iter().zip(ordered).all(|(fast, ordered)| (fast - ordered).abs() < 1e-3), "{name}");
    }
}

/// Otherwise a part could be left out, or wrongly joined, and the test above would pass.
#[test]
fn every_tensor_shows_in_those_logits() {
    for family in Family::all() {
        let (_folder, model) = imported(&family);
        // The last norm undoes a scale on all of the last layer's output.
        let is_tried = |name: &str| {
            arch::roles::layer_of(name).is_none_or(|layer| layer == 2 || layer == 3 && !name.contains("output_scale"))
        };
        for index in (0..model.tensors().len()).filter(|&index| is_tried(&model.tensors()[index].name())) {
            let tensor = &model.tensors()[index];
            let (name, weights) = (tensor.name(), tensor.to_vec().unwrap());
            let shows = |factors: [f32; 3]| {
                let changed: Vec<_> =
                    weights.iter().zip(factors.iter().cycle()).map(|(weight, by)| weight * by).collect();
                let mut tensors = model.tensors().to_vec();
                tensors[index] = crate::model::Tensor::constant(&name, &changed).reshaped(tensor.shape()).unwrap();
                let logits = logits(&Cpu::default(), &model.derive(model.metadata().clone(), tensors), &family.tokens);
                family.distance(&logits) > 5e-3
            };
            // A router's bias or a sink does little. A tenth of the larger change is still beyond that test's limit.
            assert!(shows([1.1, 1.0, 0.9]) || shows([-9.0, 9.0, -9.0]), "{}: {name}", family.name);
        }
    }
}
