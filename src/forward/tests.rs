//! Import and the forward pass, against the logits that transformers gives.

#[path = "../../tests/qtool/support/seeded.rs"]
pub mod seeded;

use seeded::{Encoder, Family};

use super::cpu::Cpu;
use super::*;
use crate::error::ErrorKind;
use crate::model::Model;
use crate::model::imatrix::Imatrix;
use crate::model::importance::{Columns, Importance, Origin};
use crate::ops::InputPrecision;
use crate::{arch, import};

pub fn imported(family: &Family) -> (tempfile::TempDir, Model) {
    let folder = tempfile::tempdir().unwrap();
    family.write(folder.path());
    let model = import::open(folder.path()).unwrap_or_else(|error| panic!("{}: {error}", family.name)).model;
    (folder, model)
}

/// For the last of several copies of the tokens, so that chunks and batches must be kept apart.
fn logits(backend: &impl Backend, model: &Model, tokens: &[u32]) -> Vec<Vec<f32>> {
    let (network, length) = (&runnable(model).unwrap(), tokens.len());
    let chunks = &Chunks { tokens: [vec![1; 5 * length], tokens.to_vec()].concat(), length };
    let stream =
        ForwardPass { batch_tokens: 4 * length, ..ForwardPass::new(backend, network, chunks, &()) }.run().unwrap();
    let scored: Vec<_> = (5 * length + length / 2..6 * length - 1).collect();
    let logits = backend.logits(network.logits(), &backend.gather(&stream, &scored)).unwrap();
    backend.to_vec(&logits).unwrap().chunks(network.vocabulary).map(Vec::from).collect()
}

#[test]
fn every_family_gives_transformers_logits() {
    let (families, encoders) = (Family::all(), Encoder::all());
    let configs = || families.iter().map(|it| &it.config).chain(encoders.iter().map(|it| &it.files["config.json"]));
    for model_type in arch::model_types() {
        // transformers runs Kimi K2 as DeepSeek-V3.
        let model_type = model_type.replace("kimi_k2", "deepseek_v3");
        assert!(configs().any(|config| config["model_type"] == model_type), "{model_type} has no test data");
    }
    for family in families {
        for backend in [Cpu::default(), Cpu::reproducible()] {
            let distance = family.distance(&logits(&backend, &imported(&family).1, &family.tokens));
            assert!(distance < 2e-4, "{}: {distance}", family.name);
        }
    }
}

#[test]
fn every_family_gives_them_far_past_its_windows_and_its_ropes_original_context() {
    let tokens = Vec::from_iter((0..2500).map(|index| (7 * index * index + 3 * index + index / 59) % 59));
    for family in Family::all().into_iter().filter(|family| family.name != "gpt2") {
        let (_folder, model) = imported(&family);
        let (cpu, network) = (Cpu::default(), &runnable(&model).unwrap());
        let chunks = &Chunks { tokens: tokens.clone(), length: tokens.len() };
        let stream = ForwardPass::new(&cpu, network, chunks, &()).run().unwrap();
        let ours = cpu.to_vec(&cpu.logits(network.logits(), &cpu.gather(&stream, &[2498, 2499])).unwrap()).unwrap();

        let path = format!("{}/testdata/families/{}.far.f32", env!("CARGO_MANIFEST_DIR"), family.name);
        let theirs: Vec<f32> = bytemuck::pod_collect_to_vec(&std::fs::read(path).unwrap());
        assert_eq!(ours.len(), theirs.len());
        // transformers works its angles out in f32, which is 1e-4 of a radian here.
        let distance = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs()).max_by(f32::total_cmp);
        assert!(distance.unwrap() < 2e-3, "{}: {distance:?}", family.name);
    }
}

pub fn imported_encoder(encoder: &Encoder) -> (tempfile::TempDir, Model) {
    let folder = tempfile::tempdir().unwrap();
    encoder.write(folder.path());
    let model = import::open(folder.path()).unwrap_or_else(|error| panic!("{}: {error}", encoder.name)).model;
    (folder, model)
}

#[test]
fn every_embedder_and_reranker_gives_transformers_tokens_and_output() {
    let gpu = &gpu();
    for encoder in Encoder::all() {
        let ((_folder, model), name) = (imported_encoder(&encoder), &encoder.name);
        let (network, tokenizer) = (&runnable(&model).unwrap(), &Tokenizer::of(&model).unwrap());
        let framing = framing::Framing::of(tokenizer, network.pooling().unwrap()).unwrap();
        let texts = Vec::from_iter(encoder.texts.iter().map(|text| tokenizer.tokenize(text).unwrap()));
        assert_eq!(framing.around(&texts[0], &texts[texts.len() - 1]), encoder.tokens, "{name}");

        // Between two others, which it must not see.
        let (length, other) = (encoder.tokens.len(), vec![5; encoder.tokens.len()]);
        let chunks = &Chunks { tokens: [&other[..], &encoder.tokens, &other].concat(), length };
        for outputs in [pooled::run(&Cpu::default(), network, chunks, &()), pooled::run(gpu, network, chunks, &())] {
            let error = crate::format::measure::SquaredError::between(&encoder.output, &outputs.unwrap()[1]).rel_rmse();
            assert!(error < 1e-3, "{name}: {error}");
        }
    }
}

fn device(precision: InputPrecision) -> Device {
    Device::open(&DeviceChoice::Gpu(None), precision, &()).unwrap()
}

pub fn gpu() -> GpuBackend {
    device(InputPrecision::F32).gpu().unwrap()
}

/// The same a token at a time, beside another sequence.
fn generated_logits(backend: &impl Backend, model: &Model, tokens: &[u32], window: usize) -> Vec<Vec<f32>> {
    let network = &runnable(model).unwrap();
    let session = Session { sequences: 2, ..Session::single(window, network.vocabulary) };
    in_a_batch(&mut generate::Generator::new(backend, network, session, None), tokens)
}

fn in_a_batch(decoder: &mut dyn Decoder, tokens: &[u32]) -> Vec<Vec<f32>> {
    let append = |&token: &u32| {
        decoder.draw(&[1, token], &[0.5; 2]).unwrap();
        let both = decoder.logits().unwrap();
        both[both.len() / 2..].to_vec()
    };
    Vec::from_iter(tokens[..tokens.len() - 1].iter().map(append)).split_off(tokens.len() / 2)
}

/// The same after the first half as a prompt.
fn after_a_prompt(decoder: &mut dyn Decoder, tokens: &[u32]) -> Vec<Vec<f32>> {
    let (prompt, rest) = tokens[..tokens.len() - 1].split_at(tokens.len() / 2 + 1);
    let append = |tokens| decoder.read(tokens).and_then(|_| decoder.logits()).unwrap();
    [prompt].into_iter().chain(rest.chunks(1)).map(append).collect()
}

/// The same, with the prompt in two parts, and after another sequence that must leave no trace.
fn after_two_prompts(decoder: &mut dyn Decoder, tokens: &[u32]) -> Vec<Vec<f32>> {
    decoder.read(&[3, 1, 4, 1, 5]).unwrap();
    decoder.seek(0);
    decoder.read(&tokens[..2]).unwrap();
    let (prompt, rest) = tokens[..tokens.len() - 1].split_at(tokens.len() / 2 + 1);
    let append = |tokens| decoder.read(tokens).and_then(|_| decoder.logits()).unwrap();
    [&prompt[2..]].into_iter().chain(rest.chunks(1)).map(append).collect()
}

#[test]
fn dense_and_expert_families_give_them_on_the_planned_path() {
    let gpu = &gpu();
    for family in Family::all() {
        let ((_folder, model), tokens) = (imported(&family), &family.tokens);
        let network = &runnable(&model).unwrap();
        let session = Session { rounds: false, ..Session::single(tokens.len(), network.vocabulary) };
        let decoder = &mut *decoder_on_gpu(gpu, network, session).unwrap();
        let is_plain = |block: &arch::Block| {
            block.part.attention().is_some()
                || block.part.experts().is_some()
                || matches!(block.part, arch::Part::Mlp(_))
        };
        // The planned path norms each head by itself, and MiniMax-M2 has one norm over them all.
        let has_plan = network.blocks.iter().all(is_plain) && family.name != "minimax_m2";
        assert_eq!(matches!(decoder.path(), Path::Planned(_)), has_plan, "{}", family.name);
        if let Path::Planned(_) = decoder.path() {
            // The cache is in f16.
            let distance = family.distance(&after_a_prompt(decoder, tokens));
            assert!(distance < 2e-2, "{}: {distance}", family.name);
        }
    }
}

#[test]
fn the_planned_path_goes_on_past_a_batch_and_a_plan_and_feeds_itself() {
    let (_folder, model) = imported(&Family::named("llama"));
    let (network, gpu, cpu) = (&runnable(&model).unwrap(), &gpu(), &Cpu::default());
    let prompt = Vec::from_iter((0..765).map(|index| (7 * index * index + 3 * index) % 59));
    let session = Session { rounds: false, ..Session::single(780, network.vocabulary) };
    let continued = |decoder: &mut dyn Decoder| {
        let mut tokens = vec![decoder.read(&prompt).unwrap()];
        let mut take = |token| {
            tokens.push(token);
            Ok(true)
        };
        decoder.write(5, 8, &mut take).unwrap();
        (tokens, decoder.logits().unwrap())
    };
    let (ours, theirs) = (
        continued(&mut *decoder_on_gpu(gpu, network, session).unwrap()),
        continued(&mut decoder_on_cpu(cpu, network, session)),
    );
    assert_eq!(ours.0, theirs.0);
    assert!(divergence::kld(&theirs.1, &ours.1) < 1e-4);
}

/// Its heads of 32 are packed into blocks of 128, and the last has zeros.
#[test]
fn a_planned_cache_of_each_type_changes_the_logits_as_on_the_cpu() {
    use crate::format::registry::*;
    let family = Family::named("qwen3_moe");
    let ((_folder, model), gpu, cpu) = (imported(&family), &gpu(), &Cpu::default());
    let mut network = runnable(&model).unwrap();
    // After a later layer, one code that is rounded the other way would have changed many more.
    network.blocks.truncate(1);
    for (keys, values) in [(&Q8_0, &Q8_0), (&Q4_0, &Q4_0), (&Q4_POLAR, &Q4_POLAR), (&TURBO3, &TURBO3), (&Q8_0, &TURBO3)]
    {
        let plain = Session { rounds: false, ..Session::single(family.tokens.len(), network.vocabulary) };
        let session = Session { cache_types: CacheTypes { keys: Some(keys), values: Some(values) }, ..plain };
        let ours = after_a_prompt(&mut *decoder_on_gpu(gpu, &network, session).unwrap(), &family.tokens).concat();
        let [theirs, in_f32] = [session, plain]
            .map(|session| after_a_prompt(&mut decoder_on_cpu(cpu, &network, session), &family.tokens).concat());
        let [apart, changed] =
            [ours, in_f32].map(|other| crate::format::measure::SquaredError::between(&theirs, &other).rel_rmse());
        assert!(apart < changed / 4.0, "{keys} and {values}: {apart} and {changed}");
    }
}

#[test]
fn every_family_gives_them_on_a_gpu_and_step_by_step() {
    let gpu = &gpu();
    for family in Family::all() {
        let ((_folder, model), tokens) = (imported(&family), &family.tokens);
        let mut ways =
            vec![logits(gpu, &model, tokens), generated_logits(&Cpu::default(), &model, tokens, tokens.len())];
        let (network, cpu) = (&runnable(&model).unwrap(), &Cpu::default());
        let session = Session::single(tokens.len(), network.vocabulary);
        ways.push(after_two_prompts(&mut decoder_on_cpu(cpu, network, session), tokens));
        // Both at once is slow on a software adapter, so one family stands for each kind of layer.
        if ["llama", "gpt_oss", "gemma4_text", "deepseek_v3", "lfm2", "qwen3_next", "nemotron_h-experts"]
            .contains(&family.name.as_str())
        {
            ways.push(generated_logits(gpu, &model, tokens, tokens.len()));
            ways.push(after_two_prompts(&mut generate::Generator::new(gpu, network, session, None), tokens));
        }
        let distances = Vec::from_iter(ways.iter().map(|logits| family.distance(logits)));
        assert!(distances.iter().all(|&distance| distance < 2e-4), "{}: {distances:?}", family.name);
    }
}

#[test]
fn a_short_window_keeps_the_first_tokens_and_the_latest() {
    let (_folder, model) = imported(&Family::named("llama"));
    let mut network = runnable(&model).unwrap();
    // In a later layer, a key would carry something of the tokens before it.
    network.blocks.truncate(2);
    let last_logits = |changed: usize| {
        let cpu = Cpu::default();
        let mut decoder =
            decoder_on_cpu(&cpu, &network, Session { window: 10, ..Session::single(30, network.vocabulary) });
        decoder.read(&Vec::from_iter((0..30).map(|place| 7 + u32::from(place == changed)))).unwrap();
        decoder.logits().unwrap()
    };
    assert_eq!(
        Vec::from_iter((0..30).filter(|&place| last_logits(place) != last_logits(99))),
        [0, 1, 2, 3, 24, 25, 26, 27, 28, 29]
    );
}

#[test]
fn massive_and_tiny_activations_survive_f16_operands() {
    let gpu = device(InputPrecision::F16).gpu().unwrap();
    let (_folder, model) = imported(&Family::named("llama"));
    let matrix = runnable(&model).unwrap().logits().output.clone();
    let inputs = faer::Mat::from_fn(matrix.inputs(), 3, |row, token| (row as f32).sin() * [1e-9, 1.0, 1e9][token]);
    fn outputs(backend: &impl Backend, matrix: &arch::Linear, inputs: &faer::Mat<f32>) -> Vec<f32> {
        backend.to_vec(&backend.linear(matrix, &backend.upload(inputs.as_ref()), 1.0).unwrap()).unwrap()
    }
    let (got, want) = (outputs(&gpu, &matrix, &inputs), outputs(&Cpu::default(), &matrix, &inputs));
    for (got, want) in got.chunks(matrix.outputs()).zip(want.chunks(matrix.outputs())) {
        // In f32 it would be under 1e-6, so this also shows that the operands were rounded.
        let error = crate::format::measure::SquaredError::between(want, got).rel_rmse();
        assert!((2e-5..2e-3).contains(&error), "{error}");
    }
}

#[test]
fn work_goes_on_without_a_lost_gpu_unless_that_was_asked_for() {
    let family = Family::named("llama");
    let ((_folder, model), asked_for) = (imported(&family), device(InputPrecision::F32));
    let (network, chunks) =
        (&runnable(&model).unwrap(), &Chunks { tokens: family.tokens.clone(), length: family.tokens.len() });
    let run = |device: &Device| {
        on_device!(device, &(), |backend| backend.to_vec(&ForwardPass::new(backend, network, chunks, &()).run()?[0]))
    };
    let before = run(&asked_for).unwrap();
    asked_for.gpu().unwrap().workspace.lose_device();
    assert_eq!(run(&asked_for).unwrap_err().kind, ErrorKind::Gpu);

    let found = asked_for.into_found();
    assert!(run(&found).unwrap().iter().zip(before).all(|(after, before)| (after - before).abs() < 1e-3));
    assert_eq!(found.name(), "cpu");
}

/// Their files have one layout, and decoding keeps every weight loaded.
#[test]
fn two_models_on_one_backend_keep_their_own_weights() {
    fn check(backend: &impl Backend) {
        let files = [1.0, 2.0].map(|value| {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut importance = Importance::default();
            let origin = Origin::Measured;
            importance.insert("w".into(), Columns { values: vec![value; 32], tokens: vec![1.0], origin });
            let imatrix = Imatrix { importance, dataset: None, chunks: 1, chunk_tokens: 1 };
            std::fs::write(file.path(), imatrix.to_gguf(Default::default())).unwrap();
            file
        });
        let ones = backend.upload(faer::Mat::from_fn(32, 1, |_, _| 1.0).as_ref());
        let sums = files.each_ref().map(|file| {
            let weight = Model::open(file.path()).unwrap().tensors()[0].clone();
            let linear = arch::Linear { weight, scale: None, bias: None, rows: 0..1, matrices: 1 };
            backend.to_vec(&backend.linear(&linear, &ones, 1.0).unwrap()).unwrap()[0]
        });
        assert_eq!(sums, [32.0, 64.0]);
    }
    check(&Cpu::default());
    check(&gpu());
}

/// The fast attention takes queries in blocks, and those tokens fill only one.
#[test]
fn all_backends_agree_on_chunks_longer_than_a_block_and_a_window() {
    let tokens: Vec<_> = (0..200).map(|index| index * index % 251).collect();
    for name in ["gpt_oss", "deepseek_v3"] {
        let (_folder, model) = imported(&Family::named(name));
        let [fast, ordered] = [Cpu::default(), Cpu::reproducible()].map(|cpu| logits(&cpu, &model, &tokens).concat());
        for other in [ordered, logits(&gpu(), &model, &tokens).concat()] {
            assert!(fast.iter().zip(other).all(|(fast, other)| (fast - other).abs() < 1e-3), "{name}");
        }
    }
}

/// Otherwise a part could be left out, or wrongly joined, and the test above would pass.
#[test]
fn every_tensor_shows_in_those_logits() {
    for family in Family::all() {
        let (_folder, model) = imported(&family);
        // The last norm undoes a scale on all of the last layer's output, and an indexer picks all of so few keys.
        let is_tried = |name: &str| {
            let layer = arch::roles::layer_of(name);
            !name.contains("indexer")
                && layer.is_none_or(|layer| layer == 2 || layer == 3 && !name.contains("output_scale"))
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
