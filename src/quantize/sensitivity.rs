//! How much KL divergence an error in each tensor causes.
//!
//! The factors were measured by quantizing one role at a time in GPT-2 and SmolLM2-135M.

use crate::format::Format;
use crate::model::importance::median;
use crate::model::role::Role;

/// Sums over some rows of a tensor.
pub struct Sample {
    pub rows: usize,
    /// Of `importance * weight^2`: the size of those rows' outputs.
    pub energy: f64,
    /// What that would be if importance had nothing to do with the size of a weight.
    pub even_energy: f64,
}

/// What turns the sample's sum of `importance * error^2` into divergence.
pub fn of(role: Role, name: &str, layers: u64, sample: &Sample) -> f64 {
    // Where a few inputs are huge, so are a few rows' outputs, and a sample misses those.
    let energy = sample.energy.max(sample.even_energy / 4.0).max(f64::MIN_POSITIVE);
    let in_all_layers = match role {
        // Logits are in nats, so here the error counts as it is, and not relative to the weights.
        Role::Output => return 0.2 / sample.rows as f64,
        // Not measured, as both models are tied: a looked-up row is taken for one layer's output.
        Role::Embedding => return 0.5 / energy,
        Role::Value if name.contains("attn_qkv") => 4.5,
        Role::Query | Role::Key | Role::AttentionOutput => 0.9,
        Role::Value => 2.0,
        Role::Up | Role::Gate | Role::Other => 2.7,
        Role::Down => 3.0,
    };
    in_all_layers / layers as f64 / energy
}

/// On a CPU, llama.cpp rounds a quantized matrix's inputs to 8 bits, in blocks of 256 for the types
/// that have such blocks and of 32 for the rest. One huge input then costs its whole block precision,
/// however many bits the weights have. Returns the `importance * error^2` that this amounts to.
pub fn input_rounding(format: &Format, weights: &[f32], squares: &[f32]) -> f64 {
    if !format.is_quantized() {
        return 0.0;
    }
    let block = if format.block_weights() == 256 { 256 } else { 32 };
    let in_block = |(weights, squares): (&[f32], &[f32])| {
        let sum = |values: &mut dyn Iterator<Item = f32>| values.map(f64::from).sum::<f64>();
        // The largest of many ordinary inputs is about three times their RMS.
        let ordinary_peak = 9.0 * sum(&mut squares.iter().copied()) / block as f64;
        let peak = ordinary_peak.max(squares.iter().copied().fold(0.0, f32::max).into());
        peak / (12.0 * 127.0 * 127.0) * sum(&mut weights.iter().map(|weight| weight * weight))
    };
    weights.chunks(block).zip(squares.chunks(block)).map(in_block).sum()
}

/// Mean square inputs from squared gains alone. In GPT-2 the values under a norm's largest gains are
/// themselves about as far above the rest, so that is assumed.
pub fn peaks_from_gains(squared_gains: &[f32]) -> Vec<f32> {
    let typical = median(squared_gains).max(f32::MIN_POSITIVE);
    squared_gains.iter().map(|square| (square * (square / typical).max(1.0)).min(f32::MAX)).collect()
}
