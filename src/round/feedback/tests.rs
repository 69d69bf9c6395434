use faer::{Mat, MatRef};
use fastrand::Rng;

use super::*;
use crate::calibrate::{Hessian, STRIP};
use crate::format::sample::gaussian;
use crate::format::{Effort, registry};
use crate::forward::cpu::{Cpu, Matrix};
use crate::forward::{Device, DeviceChoice};
use crate::ops::InputPrecision;

/// Two strips.
const COLUMNS: usize = 2 * STRIP;
const ROWS: usize = 24;

fn random(rng: &mut Rng, rows: usize, columns: usize) -> Mat<f32> {
    MatRef::from_column_major_slice(&gaussian(rng, rows * columns, 1.0), rows, columns).to_owned()
}

/// The output error with feedback over that without, on inputs that the Hessian did not come from. Inputs are noise,
/// plus `shared` directions that all columns have in common.
fn held_out_ratio(backend: &impl Recoder, format: &'static Format, shared: usize, tokens: usize) -> f32 {
    let rng = &mut Rng::with_seed(1);
    let directions = random(rng, COLUMNS, shared);
    let mut inputs = |tokens| &directions * random(rng, shared, tokens) + random(rng, COLUMNS, tokens);
    let (seen, unseen) = (inputs(tokens), inputs(1000));
    let mut hessian = Hessian { values: Matrix::zeros(COLUMNS, COLUMNS), effective_tokens: tokens as f32 };
    hessian.values.view_mut().copy_from(&seen * seen.transpose());
    let feedback = ErrorFeedback::new(backend, &hessian.values, hessian.damping(false), format).unwrap().unwrap();

    let weights = gaussian(rng, ROWS * COLUMNS, 0.02);
    let output_error = |blocks: &[u8]| {
        let mut errors = vec![0.0; weights.len()];
        format.decode(blocks, &mut errors).unwrap();
        errors.iter_mut().zip(&weights).for_each(|(error, weight)| *error -= weight);
        (MatRef::from_row_major_slice(&errors, ROWS, COLUMNS) * &unseen).squared_norm_l2()
    };
    let mut blocks = vec![0; format.bytes_for(weights.len())];
    format.encode(&weights, None, Effort::Normal, &mut blocks).unwrap();
    let without = output_error(&blocks);
    output_error(&feedback.round(backend, format, &weights, blocks).unwrap()) / without
}

#[test]
fn every_quantized_format_gains_on_unseen_inputs() {
    let gpu = &Device::open(&DeviceChoice::Gpu(None), InputPrecision::F32, &()).unwrap().gpu().unwrap();
    for format in Format::all().filter(|format| format.can_encode() && format.is_quantized()) {
        let (on_cpu, on_gpu) =
            (held_out_ratio(&Cpu::default(), format, 16, 4000), held_out_ratio(gpu, format, 16, 4000));
        // With one or two bits, most of the corrections are clipped.
        let bound = if format.bits_per_weight() < 2.5 { 0.7 } else { 0.4 };
        assert!(on_cpu < bound && (on_gpu / on_cpu - 1.0).abs() < 0.05, "{format}: {on_cpu}, and {on_gpu} on a GPU");
    }
}

#[test]
fn damping_keeps_it_from_fitting_the_accidents_of_a_short_text() {
    for tokens in [64, 512, 4000] {
        let ratio = held_out_ratio(&Cpu::default(), &registry::Q4_0, 0, tokens);
        assert!((0.98..1.1).contains(&ratio), "{tokens} tokens: {ratio}");
    }
}

#[test]
fn inputs_that_are_zero_or_not_finite_give_no_feedback() {
    for value in [0.0, f32::NAN, f32::INFINITY] {
        let mut hessian = Matrix::zeros(32, 32);
        hessian.view_mut().fill(value);
        assert!(ErrorFeedback::new(&Cpu::default(), &hessian, 0.1, &registry::Q4_0).unwrap().is_none(), "{value}");
    }
}
