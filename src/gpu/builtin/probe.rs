//! Trying an adapter, for what it does not report or may report wrongly.

use fastrand::Rng;

use super::Builtin;
use super::plan::op_file;
use super::step::{Params, Step};
use crate::format::measure::SquaredError;
use crate::format::registry;
use crate::gpu::bound::{Dispatch, record};
use crate::gpu::preprocess::ShaderVariant;
use crate::gpu::tuning::{Cores, Hardware};
use crate::gpu::{BoundKernel, Gpu, GpuError, Resident};
use crate::ops::data::{self, Blocks, Inputs};
use crate::ops::shape::{Attention, Matmul};
use crate::ops::{InputPrecision, Problem};

/// Rounding to f16 gives a tenth of this, and a wrong layout a hundred times it.
const MOST_DISAGREEMENT: f64 = 5e-3;

impl Builtin {
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        let portable = Hardware {
            exact_f16: converts_f16_exactly(gpu)?,
            software: gpu.info.is_software(),
            matrix_cores: None,
            workgroup_bytes: gpu.device.limits().max_compute_workgroup_storage_size as usize,
        };
        let matrix_cores = match gpu.square_side {
            Some(16) if gpu.is_nvidia => Some(Cores::NVIDIA),
            Some(side) if !portable.software => cores_of(gpu, side)
                .filter(|&cores| agrees_with_portable(gpu, Hardware { matrix_cores: Some(cores), ..portable })),
            _ => None,
        };
        gpu.check()?;
        Ok(Self::assuming(Hardware { matrix_cores, ..portable }))
    }
}

/// What a shader leaves in an output of so many words.
fn output_of(gpu: &Gpu, step: Step, words: usize) -> Result<Vec<u32>, GpuError> {
    let pass = Builtin::assuming(Hardware::LEAST).pass(step, u32::MAX);
    pass.shader.pipeline(gpu)?;
    gpu.guarded(|| {
        let output = gpu.buffer(4 * words);
        let dispatch = Dispatch::new(gpu, &pass, u32::MAX, |_| (&output, None))?;
        gpu.submit(|encoder| record(&mut encoder.begin_compute_pass(&Default::default()), [&dispatch]));
        gpu.read(&output)
    })
}

fn converts_f16_exactly(gpu: &Gpu) -> Result<bool, GpuError> {
    let variant = ShaderVariant { files: vec![op_file!("probe_f16")], ..ShaderVariant::default() };
    let converted = match output_of(gpu, Step::new(variant, Params::default(), 65_536 / 128), 65_536) {
        Err(GpuError::Compile(_)) => return Ok(false),
        converted => converted?,
    };
    let expected = (0..=u16::MAX).map(|bits| half::f16::from_bits(bits).to_f32());
    Ok(expected
        .zip(converted)
        .all(|(want, got)| want.to_bits() == got || want.is_nan() && f32::from_bits(got).is_nan()))
}

pub(in crate::gpu) fn cores_of(gpu: &Gpu, side: usize) -> Option<Cores> {
    let variant = ShaderVariant { files: vec![op_file!("probe_cores")], ..ShaderVariant::default() };
    let step = Step::new(variant, Params::default(), 1).on(Cores { side, subgroup: 0 });
    let subgroup = f32::from_bits(output_of(gpu, step, 2 * side * side).ok()?[0]) as usize;
    [16, 32, 64].contains(&subgroup).then_some(Cores { side, subgroup })
}

/// Whether the kernels for these matrix cores compile, and give the portable ones' results.
pub(in crate::gpu) fn agrees_with_portable(gpu: &Gpu, hardware: Hardware) -> bool {
    let (kernels, format) = (Builtin::assuming(hardware), &registry::Q8_0);
    let problems = [
        Problem::new(Matmul { tokens: 35 }, format, 70, 512),
        Problem::new(Matmul { tokens: 250 }, format, 16_384, 64),
        Problem::new(Attention::plain(1, 8, 2, format), format, 300, 128),
        Problem::new(Attention::plain(35, 8, 2, format), format, 300, 128),
    ];
    problems.iter().all(|problem| {
        let rng = &mut Rng::with_seed(1);
        let weights = data::weights(rng, problem, Blocks::Realistic);
        let Ok(data) = &weights.and_then(|weights| data::with_inputs(rng, problem, weights, Inputs::OneGaussian))
        else {
            return false;
        };
        let results = [InputPrecision::F32, InputPrecision::F16].map(|activations| {
            let problem = &Problem { activations, ..*problem };
            let resident = Resident::new(gpu, problem, &kernels, &data.weights, 1)?;
            BoundKernel::new(gpu, &kernels, problem, &resident, data)?.run()
        });
        let [Ok(want), Ok(got)] = results else { return false };
        let [want, got] = [&want, &got].map(|output| bytemuck::cast_slice(&output.sets[0]));
        SquaredError::between(want, got).rel_rmse() < MOST_DISAGREEMENT
    })
}
