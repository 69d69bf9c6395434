//! Holding the kernels that only a planned model runs to the CPU. Each case is a network of one or two blocks, made for one of them.

use std::sync::Arc;

use fastrand::Rng;

use super::forward::{ForwardResult, IN_F32, faults_of, linear, relative_error};
use crate::arch::*;
use crate::error::Result;
use crate::format::registry::{F16, F32, Q8_0};
use crate::format::sample::gaussian;
use crate::forward::cpu::{Cpu, softmax};
use crate::forward::{CacheTypes, Decoder, GpuBackend, Path, Session, decoder_on_cpu, decoder_on_gpu};
use crate::gpu::workspace::Workspace;
use crate::gpu::{Builtin, Gpu};
use crate::model::Tensor;
use crate::ops::InputPrecision;

const WIDTH: usize = 40;
const VOCABULARY: usize = 77;
/// Each is a step of two sequences.
const STEPS: usize = 7;
/// A key or value that lies on a boundary may be stored a step apart on the two sides: 2^-10 of itself, or 1/127 of its block.
const CACHED: f32 = 2e-3;

struct Case {
    kernel: &'static str,
    name: &'static str,
    network: Network,
    cache_types: CacheTypes,
}

/// Makes random parts for a stream of this width.
struct Maker {
    rng: Rng,
    width: usize,
}

pub fn run(gpu: Gpu, kernels: Builtin, seed: u64) -> Result<Vec<ForwardResult>> {
    let workspace = Arc::new(Workspace::new(gpu, kernels).interpreting());
    let (gpu, cpu) = (GpuBackend::new(Arc::clone(&workspace), InputPrecision::F32), Cpu::default());
    let (mut maker, mut results) = (Maker { rng: Rng::with_seed(seed), width: WIDTH }, Vec::new());
    for Case { kernel, name, network, cache_types } in maker.cases()? {
        let session =
            Session { sequences: 2, cache_types, rounds: false, ..Session::single(STEPS, network.vocabulary - 3) };
        let (ours, theirs) =
            (&mut *decoder_on_gpu(&gpu, &network, session)?, &mut decoder_on_cpu(&cpu, &network, session));
        assert!(matches!(ours.path(), Path::Planned(_)), "{}", ours.path());
        let mut error = 0f32;
        for step in 0..STEPS {
            let tokens = [(); 2].map(|()| maker.rng.u32(..network.vocabulary as u32));
            // A negative share asks for the likeliest.
            let shares = [if step % 2 == 0 { -1.0 } else { maker.rng.f32() }, maker.rng.f32()];
            let (chosen, logits) = (ours.draw(&tokens, &shares)?, ours.logits()?);
            if kernel == "choose" {
                for ((logits, share), token) in logits.chunks(network.vocabulary).zip(shares).zip(chosen) {
                    error = error.max(error_of_choice(&logits[..session.vocabulary], share, token as usize));
                }
            } else {
                theirs.draw(&tokens, &[0.0; 2])?;
                error = error.max(relative_error(&logits, &theirs.logits()?, network.vocabulary));
            }
        }
        let tolerance = if cache_types == CacheTypes::default() { IN_F32 } else { CACHED };
        results.push(ForwardResult {
            kernel,
            case: name.into(),
            error,
            tolerance,
            passed: error <= tolerance,
            fault: None,
        });
    }
    results.extend(faults_of(&workspace));
    Ok(results)
}

/// How far the share lies outside the token's part of the whole probability, or its logit below the highest.
fn error_of_choice(logits: &[f32], share: f32, token: usize) -> f32 {
    let Some(&own) = logits.get(token) else { return f32::MAX };
    if share < 0.0 {
        return logits.iter().fold(own, |top, &logit| top.max(logit)) - own;
    }
    let mut probabilities = logits.to_vec();
    softmax(&mut probabilities, None);
    let before = probabilities[..token].iter().sum::<f32>();
    (before - share).max(share - before - probabilities[token])
}

impl Maker {
    fn cases(&mut self) -> Result<Vec<Case>> {
        let plain = CacheTypes::default();
        let [in_f16, in_q8_0] = [&F16, &Q8_0].map(|format| CacheTypes { keys: Some(format), values: Some(format) });
        let (sigmoids, groups) = (Score::Sigmoid, Some(Groups { count: 5, used: 2 }));
        let cases = [
            ("bias", "stack", self.experts(6, Score::Softmax, None, true)?, plain),
            ("route", "softmax", self.experts(131, Score::Softmax, None, false)?, plain),
            ("route", "groups", self.experts(15, sigmoids, groups, false)?, plain),
            ("pack_heads", "narrow-heads", self.attention(16, Pairing::Neighbours)?, in_f16),
            ("unpack_heads", "rotated", self.attention(64, Pairing::Halves)?, in_q8_0),
        ];
        let mut all = Vec::new();
        for (kernel, name, part, cache_types) in cases {
            let blocks = vec![Block::new(0, Some(self.norm(WIDTH)), part)];
            all.push(Case { kernel, name, network: self.network(blocks, VOCABULARY)?, cache_types });
        }
        all.push(Case {
            kernel: "choose",
            name: "many-tokens",
            network: self.network(Vec::new(), 4999)?,
            cache_types: plain,
        });

        // Wider than a workgroup has threads for.
        self.width = 1064;
        let block = Block::new(0, Some(self.norm(self.width)), self.mlp(1, false)?);
        let (post_norm, stream_scale) = (Some(self.norm(self.width)), Some(Tensor::constant("", &[0.03])));
        let blocks = vec![Block { post_norm, scale: 0.7, stream_scale, ..block.clone() }, Block { layer: 1, ..block }];
        all.push(Case {
            kernel: "residual",
            name: "scaled",
            network: self.network(blocks, VOCABULARY)?,
            cache_types: plain,
        });
        Ok(all)
    }

    fn vector(&mut self, length: usize) -> Tensor {
        Tensor::constant("", &gaussian(&mut self.rng, length, 1.0))
    }

    fn norm(&mut self, width: usize) -> Norm {
        Norm { kind: NormKind::Rms, epsilon: 0.01, gain: self.vector(width), bias: None }
    }

    fn stack(&mut self, matrices: usize, rows: usize, cols: usize, is_biased: bool) -> Result<Linear> {
        let all = linear(&gaussian(&mut self.rng, matrices * rows * cols, (cols as f32).sqrt().recip()), cols, &F32)?;
        let weight = all.weight.reshaped(&[cols, rows, matrices].map(|size| size as u64)).expect("the sizes agree");
        let (scale, bias) = (is_biased.then(|| self.vector(matrices)), is_biased.then(|| self.vector(matrices * rows)));
        Ok(Linear { weight, scale, bias, rows: 0..rows, matrices })
    }

    fn matrix(&mut self, rows: usize, cols: usize) -> Result<Linear> {
        self.stack(1, rows, cols, false)
    }

    /// With no gate, which would need more shaders.
    fn mlp(&mut self, matrices: usize, is_biased: bool) -> Result<Mlp> {
        // The up matrix is the second half of a tensor's rows.
        let up = Linear { rows: 8..16, ..self.stack(matrices, 16, self.width, is_biased)? };
        Ok(Mlp { up, gate: None, activation: Activation::Gelu, down: self.stack(matrices, self.width, 8, is_biased)? })
    }

    fn experts(&mut self, count: usize, score: Score, groups: Option<Groups>, is_biased: bool) -> Result<Part> {
        let (logits, bias) = (self.matrix(count, WIDTH)?, groups.map(|_| self.vector(count)));
        let router = Router { logits, used: 3, score, bias, groups, renormalises: count > 6, scale: 1.4 };
        Ok(Experts { router, stacked: self.mlp(count, is_biased)?, shared: None, shared_gate: None }.into())
    }

    fn attention(&mut self, width: usize, pairing: Pairing) -> Result<Part> {
        let (key, value) = (self.matrix(3 * width, WIDTH)?, self.matrix(3 * width, WIDTH)?);
        let own = KeysAndValues { key, value, key_norm: Some(self.norm(width)), value_norm: None };
        let rope =
            Rope { pairing, width: width - 4, base: 30.0, factors: None, stretch: 1.0, yarn: None, magnitude: 1.1 };
        let (sinks, temperature) = (Some(self.vector(6)), Some(Temperature { growth: 0.5, period: 2 }));
        let attention = Attention {
            heads: Heads { query: 6, key_value: 3, width },
            query: self.matrix(6 * width, WIDTH)?,
            is_gated: false,
            head_gate: None,
            query_norm: Some(self.norm(width)),
            source: KeySource::Own(own.into()),
            rope: Some(rope),
            scoring: Scoring { scale: 0.1, window: Some(5), ahead: 0, sinks, temperature },
            output: self.matrix(WIDTH, 6 * width)?,
        };
        Ok(attention.into())
    }

    fn network(&mut self, blocks: Vec<Block>, vocabulary: usize) -> Result<Network> {
        let (width, output) = (self.width, self.matrix(vocabulary, self.width)?);
        let embedding = Embedding::plain(output.weight.clone(), 0..width, 2.0);
        let (norm, head) = (self.norm(width), Logits::plain(output).into());
        Ok(Network { width, vocabulary, context: STEPS, embedding, blocks, norm, head, omitted_setting: None })
    }
}
