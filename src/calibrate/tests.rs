//! The blocked algebra on each backend, against faer's own in f64.

use faer::prelude::Solve;
use faer::{Mat, MatRef, Side};

use super::hessian::{SUM_STRIP, Sum};
use super::*;
use crate::format::measure::median;
use crate::format::sample::gaussian;
use crate::forward::{DeviceChoice, Shaped};
use crate::ops::InputPrecision;

fn check(backend: &impl TrainingBackend, width: usize, tokens: usize, strip_columns: usize) {
    let rng = &mut fastrand::Rng::with_seed(width as u64);
    let mut random =
        |rows, columns| MatRef::from_column_major_slice(&gaussian(rng, rows * columns, 1.0), rows, columns).to_owned();
    let (inputs, sides) = (random(width, 5) * random(5, tokens) + random(width, tokens), random(width, 7));
    let wide = |matrix: MatRef<'_, f32>| Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| f64::from(matrix[(i, j)]));
    let distance = |got: MatRef<'_, f32>, want: &Mat<f64>| (wide(got) - want).norm_l2() / want.norm_l2();

    let mut sum = Sum::zeros(backend, width, strip_columns);
    sum.add(backend, backend.upload(inputs.get(.., ..tokens / 3)).whole(), 1.0);
    sum.add(backend, backend.upload(inputs.get(.., tokens / 3..)).whole(), 1.0);
    let (hessian, mut want) = (sum.finish(backend, 1.0).unwrap(), wide(inputs.as_ref()) * wide(inputs.transpose()));
    assert!(distance(hessian.values.view(), &want) < 1e-6, "{width}");

    let typical = f64::from(median(&hessian.diagonal()));
    (0..width).for_each(|i| want[(i, i)] += 0.1 * typical + 0.001 * want[(i, i)]);
    let factor = Cholesky::new(backend, &hessian.values, (&Vec::from_iter(0..width), STRIP), 0.1).unwrap().unwrap();
    let mut solved = backend.upload(sides.as_ref());
    factor.solve(backend, &mut solved);
    let (got, want) = (backend.to_vec(&solved).unwrap(), want.llt(Side::Lower).unwrap().solve(wide(sides.as_ref())));
    assert!(distance(MatRef::from_column_major_slice(&got, width, 7), &want) < 1e-4, "{width}");
}

#[test]
fn hessians_are_summed_and_solved_at_any_size() {
    let gpu = Device::open(&DeviceChoice::Gpu(None), InputPrecision::F32, &()).unwrap().gpu().unwrap();
    // The factor has one strip, then exactly one, and then three with a ragged end.
    for (width, tokens) in [(1, 3), (33, 10), (STRIP, 200), (2 * STRIP + 75, 77)] {
        for strip_columns in [160, SUM_STRIP] {
            check(&Cpu::default(), width, tokens, strip_columns);
            check(&gpu, width, tokens, strip_columns);
        }
    }
}
