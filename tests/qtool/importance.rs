//! Where the encoders put their error.

use qtool::format::Format;

use crate::support::gguf::Builder;
use crate::support::models::{imatrix, noise};
use crate::support::{Scratch, weights_of};

const MATRIX: &str = "blk.0.attn_v.weight";
const COLUMNS: usize = 512;
const ROWS: usize = 600;

fn is_special(index: usize) -> bool {
    index % COLUMNS % 256 == 37
}

fn with_matrix(others: Builder, weights: &[f32]) -> Scratch {
    Scratch::with(&others.f32(MATRIX, &[COLUMNS as u64, ROWS as u64], weights))
}

/// The mean squared error in the special columns, as a share of that in the others.
fn share_of_error(scratch: &Scratch, name: &str, original: &[f32], flags: &str) -> f32 {
    scratch.ok(&format!("quantize in.gguf out.gguf --force --pure {flags}"));
    let decoded = weights_of(&scratch.model("out.gguf"), name);
    let mean_error = |special: bool| {
        let places = (0..original.len()).filter(|&index| is_special(index) == special);
        places.clone().map(|index| (original[index] - decoded[index]).powi(2)).sum::<f32>() / places.count() as f32
    };
    mean_error(true) / mean_error(false)
}

fn special_columns(value: f32) -> Vec<f32> {
    (0..COLUMNS).map(|column| if is_special(column) { value } else { 1.0 }).collect()
}

#[test]
fn every_format_that_is_not_rotated_honours_importance() {
    let original = noise(1, (COLUMNS * ROWS) as u64);
    let scratch = with_matrix(Builder::default(), &original);
    imatrix(&[(MATRIX, special_columns(1e3), &[1.0])]).write(&scratch.path("i.gguf"));
    let is_tested = |format: &&Format| {
        format.can_encode()
            && format.gguf_id().is_some()
            && format.block_weights() > 1
            && !["q4_polar", "turbo3", "tbq3_0"].contains(&format.name())
    };
    for format in Format::all().filter(is_tested) {
        let share = share_of_error(
            &scratch,
            MATRIX,
            &original,
            &format!("--to q8_0 --tensor-type .={format} --imatrix i.gguf"),
        );
        // A power of two leaves little to choose.
        assert!(share < if format.name() == "mxfp4" { 0.9 } else { 0.6 }, "{format}: {share}");
    }
}

#[test]
fn rounding_the_scales_spares_a_column_with_a_huge_input() {
    let original = noise(1, (COLUMNS * ROWS) as u64);
    let scratch = with_matrix(Builder::default(), &original);
    imatrix(&[(MATRIX, special_columns(1e5), &[1.0])]).write(&scratch.path("i.gguf"));
    for preset in ["q2_k", "q4_k", "q5_k"] {
        let share = share_of_error(&scratch, MATRIX, &original, &format!("--to {preset} --imatrix i.gguf"));
        assert!(share < 1e-3, "{preset}: {share}");
    }
}

#[test]
fn with_no_text_a_column_of_small_weights_or_a_large_gain_is_taken_for_a_huge_input() {
    let plain = noise(1, (COLUMNS * ROWS) as u64);
    let faint: Vec<_> = plain.iter().zip(special_columns(0.3).iter().cycle()).map(|(weight, by)| weight * by).collect();
    let norm = Builder::default().f32("blk.0.attn_norm.weight", &[COLUMNS as u64], &special_columns(4.0));
    for (others, original, expected) in
        [(Builder::default(), &plain, 0.8..1.2), (Builder::default(), &faint, 0.0..0.3), (norm, &plain, 0.0..0.3)]
    {
        let scratch = with_matrix(others, original);
        let share = share_of_error(&scratch, MATRIX, original, "--to q4_k --threads 3");
        assert!(expected.contains(&share), "{share}");
        scratch.ok("quantize in.gguf alone.gguf --pure --to q4_k --max-buffer-size 1");
        assert!(scratch.read("alone.gguf") == scratch.read("out.gguf"));
    }
}

#[test]
fn the_output_matrix_is_most_exact_where_the_last_norm_amplifies() {
    let original = noise(1, (COLUMNS * ROWS) as u64);
    let model = Builder::default().f32("token_embd.weight", &[COLUMNS as u64, ROWS as u64], &original);
    let scratch = Scratch::with(&model.f32("output_norm.weight", &[COLUMNS as u64], &special_columns(15.0)));
    let share = share_of_error(&scratch, "token_embd.weight", &original, "--to q6_k");
    assert!(share < 0.4, "{share}");
}

#[test]
fn a_model_that_lies_on_a_grid_comes_back_exactly() {
    let scratch = with_matrix(Builder::default(), &noise(1, (COLUMNS * ROWS) as u64));
    for preset in ["q4_0", "q8_0", "iq4_nl", "mxfp4", "tq2_0"] {
        scratch.ok(&format!("quantize in.gguf trained.gguf --force --pure --to {preset} --effort fast"));
        scratch.ok("quantize trained.gguf floats.gguf --force --to f32");
        let report = scratch.json(&format!("quantize floats.gguf again.gguf --force --pure --to {preset}"));
        assert_eq!(report["tensors"][0]["rel_rmse"], 0.0, "{preset}");
    }
}
