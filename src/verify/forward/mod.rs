//! Holding the kernels of the forward pass to their twins, the methods of the CPU's backend.
//!
//! Each case is written once against a backend, and run on both with the same seed. Sizes are odd, and larger than a
//! workgroup or a tile, so that edges and loops are met.

mod training;

use std::sync::Arc;

use faer::MatRef;
use fastrand::Rng;
use serde::Serialize;

use crate::arch::{Activation, Heads, Linear, Norm, NormKind, Pairing, Scoring};
use crate::base::text::distinct;
use crate::error::Result;
use crate::format::sample::gaussian;
use crate::format::{Effort, Format, registry};
use crate::forward::cpu::Cpu;
use crate::forward::{GpuBackend, Mask, Place, RopeTable, Shaped};
use crate::gpu::workspace::Workspace;
use crate::gpu::{Builtin, Gpu};
use crate::model::Tensor;
use crate::ops::InputPrecision;
use crate::round::Recoder;

/// An error is a share of the largest right value of its token.
const EXACT: f32 = 0.0;
/// Sums of a few hundred terms in f32, and an exponential, which WGSL allows an error of some dozens of units in the last place.
pub(super) const IN_F32: f32 = 1e-4;
/// Each operand is within 2^-11, and their errors add at random. This leaves a factor of about ten.
const IN_F16: f32 = 4e-3;

#[derive(Serialize)]
pub struct ForwardResult {
    /// A file in `shaders/forward/`.
    pub kernel: &'static str,
    pub case: String,
    pub error: f32,
    pub tolerance: f32,
    pub passed: bool,
    /// What the interpreter found, for a case that is only that.
    pub fault: Option<String>,
}

/// What a backend gave for one case.
struct Outputs {
    kernel: &'static str,
    case: String,
    tolerance: f32,
    rows: usize,
    values: Vec<f32>,
}

struct Cases<'a, B> {
    backend: &'a B,
    rng: Rng,
    outputs: Vec<Outputs>,
}

/// Cases that share their setting up.
type Group<B> = (InputPrecision, fn(&mut Cases<'_, B>) -> Result<()>);

pub fn run(gpu: Gpu, kernels: Builtin, seed: u64) -> Result<Vec<ForwardResult>> {
    run_some(gpu, kernels, seed, |_| true)
}

/// Only the groups that have a case for a kernel that is wanted.
pub fn run_some(gpu: Gpu, kernels: Builtin, seed: u64, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<ForwardResult>> {
    let (workspace, mut results) = (Arc::new(Workspace::new(gpu, kernels).interpreting()), Vec::new());
    for ((precision, on_gpu), (_, on_cpu)) in groups().into_iter().zip(groups()) {
        let want = Cases::outputs(&Cpu::new(precision), on_cpu, seed)?;
        if want.iter().any(|outputs| is_wanted(outputs.kernel)) {
            let got = Cases::outputs(&GpuBackend::new(Arc::clone(&workspace), precision), on_gpu, seed)?;
            results.extend(got.into_iter().zip(want).map(|(got, want)| compare(got, &want.values)));
        }
    }
    results.extend(faults_of(&workspace));
    Ok(results)
}

fn groups<B: Recoder>() -> Vec<Group<B>> {
    use InputPrecision::{F16, F32, Int8};
    vec![
        (F32, |cases| cases.moves()),
        (F32, |cases| cases.products()),
        (F32, |cases| cases.norms()),
        (F32, |cases| cases.activations()),
        (F32, |cases| cases.ropes()),
        (F32, |cases| cases.attention()),
        (F32, |cases| cases.linears("f32", IN_F32)),
        (F32, |cases| cases.predictions()),
        (F32, |cases| cases.other_scales()),
        (F32, |cases| cases.feedback()),
        (F16, |cases| cases.linears("f16", IN_F16)),
        (F16, |cases| cases.fast_products()),
        (Int8, |cases| cases.rounded_inputs()),
    ]
}

/// What its interpreter has found.
pub(super) fn faults_of(workspace: &Workspace) -> impl Iterator<Item = ForwardResult> + use<> {
    distinct(workspace.faults()).into_iter().map(|(kernel, fault)| {
        let (case, fault) = ("interpreted".into(), Some(fault));
        ForwardResult { kernel, case, error: 0.0, tolerance: 0.0, passed: false, fault }
    })
}

fn compare(Outputs { kernel, case, tolerance, rows, values }: Outputs, want: &[f32]) -> ForwardResult {
    let error = relative_error(&values, want, rows);
    ForwardResult { kernel, case, error, tolerance, passed: error <= tolerance, fault: None }
}

/// The largest, for tokens of so many values.
pub(super) fn relative_error(got: &[f32], want: &[f32], rows: usize) -> f32 {
    let mut error = 0f32;
    for (got, want) in got.chunks(rows).zip(want.chunks(rows)) {
        let size = want.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        for (got, want) in got.iter().zip(want) {
            error = error.max(if got.is_finite() { (got - want).abs() / size } else { f32::MAX });
        }
    }
    error
}

impl<'a, B: Recoder> Cases<'a, B> {
    fn outputs(backend: &'a B, add_cases: fn(&mut Self) -> Result<()>, seed: u64) -> Result<Vec<Outputs>> {
        let mut cases = Self { backend, rng: Rng::with_seed(seed), outputs: Vec::new() };
        add_cases(&mut cases).map(|()| cases.outputs)
    }

    fn add(&mut self, kernel: &'static str, case: &str, tolerance: f32, result: B::Matrix) -> Result<()> {
        let values = self.backend.to_vec(&result)?;
        self.outputs.push(Outputs { kernel, case: case.into(), tolerance, rows: result.rows(), values });
        Ok(())
    }

    fn matrix(&self, values: &[f32], rows: usize) -> B::Matrix {
        self.backend.upload(MatRef::from_column_major_slice(values, rows, values.len() / rows))
    }

    fn random(&mut self, rows: usize, columns: usize) -> B::Matrix {
        let values = gaussian(&mut self.rng, rows * columns, 1.0);
        self.matrix(&values, rows)
    }

    fn vector(&mut self, length: usize) -> Tensor {
        Tensor::constant("", &gaussian(&mut self.rng, length, 1.0))
    }

    fn moves(&mut self) -> Result<()> {
        let (backend, values) = (self.backend, self.random(90, 7));
        // The memory of this one is then used again.
        drop(self.random(301, 3));
        self.add("zero", "used-memory", EXACT, backend.zeros(301, 3))?;
        let mut target = self.random(101, 9);
        backend.copy_to(values.block(3..88, 2..6), &mut target, (11, 4));
        self.add("copy_block", "inner-block", EXACT, target)?;
        self.add("select", "runs", EXACT, backend.select(&values, 30, 7..26))?;
        let mut sums = self.random(90, 7);
        backend.select_adjoint(&self.random(57, 7), 30, 7..26, &mut sums);
        self.add("select", "adjoint", IN_F32, backend.duplicate(&sums))?;
        backend.add(&values, -0.3, &mut sums);
        self.add("add", "scaled", IN_F32, sums)?;
        self.add("scale", "repeating-factors", IN_F32, backend.scale(backend.duplicate(&values), &[0.5, -3.0, 7.0]))?;

        let (mut batches, tokens) = ([values, self.random(90, 4)], [9, 0, 6, 7, 3]);
        self.add("move_columns", "gather", EXACT, backend.gather(&batches, &tokens))?;
        backend.scatter_add(&self.random(90, 5), &tokens, &[0.1, 0.2, -0.3, 4.0, 5.0], &mut batches);
        self.add("move_columns", "scatter", IN_F32, backend.gather(&batches, &Vec::from_iter(0..11)))
    }

    fn products(&mut self) -> Result<()> {
        let (backend, left, right) = (self.backend, self.random(140, 21), self.random(21, 131));
        let mut sums = self.random(150, 133);
        backend.add_product([left.block(3..139, 1..20), right.some_rows(2..21)], -0.5, &mut sums, Place::Row(9));
        self.add("product", "blocks", IN_F32, sums)?;
        self.add(
            "product",
            "transposed",
            IN_F32,
            backend.product([right.whole().transposed(), left.whole().transposed()]),
        )?;

        // What lies above the diagonal may be left out, so it is not compared.
        let mut square = backend.zeros(140, 140);
        backend.add_product([left.whole(), left.whole().transposed()], 1.0, &mut square, Place::Lower);
        let mut lower = backend.to_vec(&square)?;
        lower.chunks_mut(140).enumerate().for_each(|(column, values)| values[..column].fill(0.0));
        self.add("product", "lower", IN_F32, self.matrix(&lower, 140))?;

        let (wide, other) = (self.random(300, 34), self.random(300, 34));
        for (case, runs, is_transposed) in [("columns", 1, false), ("runs", 9, false), ("rows", 2, true)] {
            let factors = [wide.block(1..298, 2..34), other.block(3..300, 0..32)];
            let mut sums = self.random(runs, 300);
            backend.add_dots(
                factors.map(|factor| if is_transposed { factor.transposed() } else { factor }),
                &mut sums,
                2,
            );
            self.add("dots", case, IN_F32, self.matrix(&backend.to_vec(&sums)?, runs * 300))?;
        }
        Ok(())
    }

    fn norms(&mut self) -> Result<()> {
        let inputs = self.random(600, 3);
        for (case, kind, width, has_bias) in [
            ("rms", NormKind::Rms, 600, false),
            ("each-head", NormKind::Rms, 40, false),
            ("layer", NormKind::Layer, 600, true),
        ] {
            let norm =
                Norm { kind, epsilon: 0.01, gain: self.vector(width), bias: has_bias.then(|| self.vector(width)) };
            self.add("norm", case, IN_F32, self.backend.norm(&norm, &inputs)?)?;
            let gradient = self.random(600, 3);
            self.add("norm", &format!("{case}-adjoint"), IN_F32, self.backend.norm_adjoint(&norm, &inputs, gradient)?)?;
        }
        Ok(())
    }

    fn activations(&mut self) -> Result<()> {
        let functions = [
            ("identity", Activation::Identity),
            ("sigmoid", Activation::Sigmoid),
            ("silu", Activation::Silu),
            ("gelu", Activation::Gelu),
            ("squared-relu", Activation::SquaredRelu),
            ("soft-cap", Activation::SoftCap(30.0)),
            ("clamped-swiglu", Activation::ClampedSwiglu),
        ];
        for (name, function) in functions {
            // The second token reaches the clamps, and the third would overflow an exponential.
            let backend = self.backend;
            let [up, gate] = [(); 2].map(|()| backend.scale(self.random(301, 3), &[1.0, 6.0, 200.0]));
            self.add("activate", name, IN_F32, self.backend.activate(function, self.backend.duplicate(&up), None))?;
            let ([mut alone, mut of_up, mut of_gate], gradient) =
                ([&up, &up, &gate].map(|it| backend.duplicate(it)), self.random(301, 3));
            backend.activate_adjoint(function, &mut alone, None, &gradient);
            backend.activate_adjoint(function, &mut of_up, Some(&mut of_gate), &gradient);
            self.add("activate_adjoint", name, IN_F32, backend.concatenate(&[alone, of_up, of_gate]))?;
            self.add("activate", &format!("gated-{name}"), IN_F32, self.backend.activate(function, up, Some(gate)))?;
        }
        Ok(())
    }

    fn ropes(&mut self) -> Result<()> {
        for (case, pairing) in [("neighbours", Pairing::Neighbours), ("halves", Pairing::Halves)] {
            // Two chunks of five tokens, with three heads of 40 of which 24 values turn.
            let turns = (0..5 * 12).map(|_| (7.0 * self.rng.f32()).sin_cos().into()).collect();
            let heads = self.random(120, 10);
            self.add("rope", case, IN_F32, self.backend.rope(&RopeTable { pairing, pairs: 12, turns }, 40, heads))?;
        }
        Ok(())
    }

    fn attention(&mut self) -> Result<()> {
        let (backend, heads, plain) = (self.backend, Heads { query: 4, key_value: 2, width: 24 }, Scoring::scaled(0.3));
        let cases = [
            ("causal", plain.clone(), 24),
            ("window", Scoring { window: Some(9), ..plain.clone() }, 24),
            ("both-ways", plain.clone().both_ways(), 24),
            ("window-both-ways", Scoring { window: Some(18), ..plain.clone() }.both_ways(), 24),
            ("sinks", Scoring { sinks: Some(self.vector(4)), ..plain.clone() }, 24),
            ("large-scores", Scoring::scaled(10.0), 24),
            ("wide-values", plain.clone(), 70),
        ];
        for (case, scoring, value_width) in cases {
            let inputs = [4 * 24, 2 * 24, 2 * value_width].map(|rows| self.random(rows, 270));
            // Short chunks take one kernel, and long ones products around a softmax.
            for (kernel, length) in [("attend", 45), ("softmax", 135)] {
                self.add(
                    kernel,
                    case,
                    IN_F32,
                    backend.attend(heads, &scoring, inputs.each_ref(), Mask::Chunk(length))?,
                )?;
            }
            let gradient = self.random(4 * value_width, 270);
            let gradients =
                backend.concatenate(&backend.attend_adjoint(heads, &scoring, inputs.each_ref(), 135, &gradient)?);
            // Where a softmax is all but one-hot, a token's own gradients are a difference of nearly equal terms.
            self.add(
                "softmax",
                &format!("{case}-adjoint"),
                IN_F32,
                self.matrix(&backend.to_vec(&gradients)?, gradients.rows() * 270),
            )?;
        }
        let inputs = [self.random(4 * 24, 2), self.random(2 * 24, 150), self.random(2 * 24, 150)];
        self.add("attend", "cached", IN_F32, backend.attend(heads, &plain, inputs.each_ref(), Mask::Slots(70))?)?;
        let inputs = [self.random(4 * 24, 37), self.random(2 * 24, 150), self.random(2 * 24, 150)];
        self.add("attend", "prompt", IN_F32, backend.attend(heads, &plain, inputs.each_ref(), Mask::After(101))?)
    }

    fn linears(&mut self, precision: &str, tolerance: f32) -> Result<()> {
        let backend = self.backend;
        // A rotated format, and a row that is no multiple of eight.
        for (format, width) in [(&registry::Q4_POLAR, 384), (&registry::F16, 301)] {
            let linear = linear(&gaussian(&mut self.rng, 70 * width, 0.05), width, format)?;
            let inputs = backend.scale(self.random(width, 3), &[1e-9, 1.0, 1e9]);
            self.add(
                "finish_linear",
                &format!("{format}-tiny-and-massive-in-{precision}"),
                tolerance,
                backend.linear(&linear, &inputs, 1.0)?,
            )?;
        }
        let whole = linear(&gaussian(&mut self.rng, 70 * 64, 0.05), 64, &registry::Q8_0)?;
        let part =
            Linear { rows: 5..66, bias: Some(self.vector(70)), scale: Some(Tensor::constant("", &[3.0])), ..whole };
        let (inputs, mut sums) = (self.random(64, 5), self.random(61, 5));
        self.add("finish_linear", &format!("biased-in-{precision}"), tolerance, backend.linear(&part, &inputs, 0.7)?)?;
        backend.add_linear(&part, &inputs, -2.0, &mut sums)?;
        self.add("finish_linear", &format!("added-in-{precision}"), tolerance, sums)
    }

    /// An identity matrix shows the rounded inputs. None of them is near a tie, which either side could round either way.
    fn rounded_inputs(&mut self) -> Result<()> {
        const WIDTH: usize = 256;
        let identity = Vec::from_iter((0..WIDTH * WIDTH).map(|index| f32::from(index % (WIDTH + 1) == 0)));
        for format in [&registry::Q8_0, &registry::Q6_K] {
            let block = format.block_weights();
            let step = |index: usize| 0.01 * (1 + index / block % 5) as f32;
            let mut code =
                |index: usize| if index % block == 3 { -127.0 } else { self.rng.i32(-126..126) as f32 + 0.3 };
            let values = Vec::from_iter((0..40 * WIDTH).map(|index| code(index) * step(index)));
            let outputs = self.backend.linear(&linear(&identity, WIDTH, format)?, &self.matrix(&values, WIDTH), 1.0)?;
            self.add("round_to_int8", &format!("blocks-of-{block}"), IN_F32, outputs)?;
        }
        Ok(())
    }
}

pub(super) fn linear(weights: &[f32], width: usize, format: &'static Format) -> Result<Linear> {
    let (rows, mut blocks) = (weights.len() / width, vec![0; format.bytes_for(weights.len())]);
    format.encode(weights, None, Effort::Fast, &mut blocks)?;
    let floats = Tensor::constant("", weights).reshaped(&[width as u64, rows as u64]).expect("the sizes agree");
    Ok(Linear { weight: floats.with_blocks(format, blocks), scale: None, bias: None, rows: 0..rows, matrices: 1 })
}
