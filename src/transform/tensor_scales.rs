//! Moving a matrix's size into its `.scale` tensor, for the formats whose own numbers have little range.

use std::collections::HashMap;

use super::weight_stats::WeightStats;
use crate::arch::scale_tensors::{scale_name, scale_of};
use crate::error::Result;
use crate::model::{Model, Tensor};

/// The largest weight ends up within an octave below this. E4M3 then has 12 octaves of normal numbers under it, and a
/// product has room in f16.
const PEAK: f32 = 128.0;
/// As a power of two. It keeps a factor and its inverse finite for a matrix of denormals.
const MOST_OCTAVES: f32 = 60.0;

/// The factors are powers of two, so no weight is rounded. Unless it `measures`, they are ones, and nothing is read.
pub fn with_tensor_scales(model: &Model, matrices: &[&Tensor], measures: bool) -> Result<Model> {
    let (mut changed, mut added) = (HashMap::new(), HashMap::new());
    for &matrix in matrices {
        let ones = vec![1.0; matrix.experts() as usize];
        let factors = if measures { factors_for(matrix)? } else { ones.clone() };
        let own = scale_of(model, matrix);
        let scales = own.map_or(Ok(ones), Tensor::to_vec)?.into_iter().zip(&factors).map(|(own, factor)| own / factor);
        let scale = Tensor::constant(&scale_name(&matrix.name()), &Vec::from_iter(scales));
        match own {
            Some(own) => changed.insert(own.name.clone(), scale),
            None => added.insert(matrix.name.clone(), scale),
        };
        changed.extend(matrix.with_matrices_scaled(&factors).map(|scaled| (matrix.name.clone(), scaled)));
    }
    let with_its_scale = |tensor: &Tensor| {
        [changed.remove(&tensor.name).unwrap_or_else(|| tensor.clone())].into_iter().chain(added.remove(&tensor.name))
    };
    Ok(model.derive(model.metadata().clone(), model.tensors().iter().flat_map(with_its_scale).collect()))
}

fn factors_for(matrix: &Tensor) -> Result<Vec<f32>> {
    let factor = |row_peaks: &[f32]| match row_peaks.iter().copied().fold(0.0, f32::max) {
        0.0 => 1.0,
        peak => libm::exp2f(libm::log2f(PEAK / peak).floor().clamp(-MOST_OCTAVES, MOST_OCTAVES)),
    };
    let rows_each = (matrix.rows() / matrix.experts()) as usize;
    Ok(WeightStats::of(matrix)?.row_peaks.chunks(rows_each).map(factor).collect())
}
