//! Both kernels, on every instruction set, against the scalar decoders.

use fastrand::Rng;

use super::{PANEL_ROWS, Span};
use crate::format::Format;
use crate::format::registry::*;
use crate::format::sample::gaussian;
use crate::format::simd::available_levels;

/// Any bytes, but for scales that are finite.
fn blocks(rng: &mut Rng, format: &Format, weights: usize) -> Vec<u8> {
    let mut bytes = vec![0; format.bytes_for(weights)];
    rng.fill(&mut bytes);
    for block in bytes.chunks_mut(format.block_bytes()) {
        format.scale_offsets().into_iter().for_each(|at| block[at + 1] &= 0xbf);
    }
    bytes
}

/// In a rotated format's own domain, they are whole steps already, so that no rounding hides an error.
fn inputs(rng: &mut Rng, columns: usize, block: usize) -> Vec<f32> {
    let mut of_block = |_| {
        let step = gaussian(rng, 1, 1.0)[0];
        Vec::from_iter((0..block).map(|index| step * f32::from(if index == 5 { -127 } else { rng.i8(-127..) })))
    };
    (0..columns / block).flat_map(&mut of_block).collect()
}

/// A weight's share of the product with inputs in that domain.
fn in_code_domain(format: &'static Format, weights: &[f32]) -> Vec<f32> {
    let factor = if *format == Q4_POLAR { 1.0 / 128.0 } else { 1.0 };
    format.to_code_domain(weights).iter().map(|weight| weight * factor).collect()
}

#[track_caller]
fn check(format: &'static Format, blocks: &[u8], inputs: &[f32], columns: usize) {
    let (product, rows, tokens) =
        (format.product.unwrap(), blocks.len() / format.bytes_for(columns), inputs.len() / columns);
    let mut weights = vec![0.0; rows * columns];
    format.decode(blocks, &mut weights).unwrap();
    let weights = in_code_domain(format, &weights);
    // Levels that are not whole numbers are rounded to bytes.
    let tolerance = if format.rotate_input.is_some() { 2e-2 } else { 2e-5 };

    for (name, level) in available_levels() {
        let width = columns.div_ceil(Span::VALUES);
        let mut rounded = vec![Span::ZERO; tokens * width];
        inputs.chunks(columns).zip(rounded.chunks_mut(width)).for_each(|(from, to)| product.round(level, from, to));
        let (mut few, mut many) = (vec![0.0; tokens * rows], vec![[0.0; PANEL_ROWS]; tokens]);
        rounded
            .chunks(width)
            .zip(few.chunks_mut(rows))
            .for_each(|(token, out)| product.matvec(level, blocks, token, out));
        product.matmul(level, (blocks, columns), &rounded, &mut many);
        for (token, row) in (0..tokens).flat_map(|token| (0..rows).map(move |row| (token, row))) {
            let pairs = weights[row * columns..][..columns].iter().zip(&inputs[token * columns..]);
            let terms = pairs.map(|(weight, input)| f64::from(*weight) * f64::from(*input));
            let (want, size) = (terms.clone().sum::<f64>(), terms.map(|term| term * term).sum::<f64>().sqrt());
            for got in [few[token * rows + row], many[token][row]] {
                assert!(
                    (f64::from(got) - want).abs() <= tolerance * size.max(want.abs()),
                    "{format} on {name}: {got}, not {want}"
                );
            }
        }
    }
}

/// The greatest codes and steps with the greatest inputs, where a sum in 16 bits would overflow first.
#[test]
fn no_sum_overflows() {
    for (format, byte) in
        Format::all().filter(|format| format.product.is_some()).flat_map(|it| [0xff, 0x80, 0x7f].map(|byte| (it, byte)))
    {
        let mut block = vec![byte; format.block_bytes()];
        format
            .scale_offsets()
            .into_iter()
            .enumerate()
            .for_each(|(index, at)| block[at + 1] = 0x3c - 8 * (index % 2) as u8);
        check(format, &block.repeat(512 / format.block_weights()), &[-127.0; 512], 512);
    }
}

#[test]
fn the_products_are_those_of_the_decoded_weights() {
    let (rng, mut covered) = (&mut Rng::with_seed(1), Vec::new());
    for (format, product) in Format::all().filter_map(|format| Some((format, format.product?))) {
        covered.push(format);
        for _ in 0..6 {
            let (rows, tokens) = (rng.usize(1..=PANEL_ROWS), rng.usize(1..15));
            let columns = format.block_weights() * rng.usize(1..=5000 / format.block_weights());
            check(
                format,
                &blocks(rng, format, rows * columns),
                &inputs(rng, tokens * columns, product.input_block),
                columns,
            );
        }
    }
    let promised = [&Q4_0, &Q5_0, &Q8_0, &Q2_K, &Q3_K, &Q4_K, &Q5_K, &Q6_K, &IQ4_XS, &Q4_POLAR, &TURBO3];
    assert!(promised.iter().all(|format| covered.contains(format)));
}

#[test]
fn an_input_or_a_scale_that_is_not_finite_shows_in_the_product() {
    let product = Q4_0.product.unwrap();
    for (input, scale) in [(f32::NAN, 1.0), (f32::INFINITY, 1.0), (0.0, f32::INFINITY)] {
        for (name, level) in available_levels() {
            let (mut block, mut inputs, mut rounded, mut out) = ([0x88; 18], [0.0; 32], [Span::ZERO], [0.0]);
            block[..2].copy_from_slice(&half::f16::from_f32(scale).to_le_bytes());
            inputs[7] = input;
            product.round(level, &inputs, &mut rounded);
            product.matvec(level, &block, &rounded, &mut out);
            assert!(!out[0].is_finite(), "{input} and {scale} on {name}");
        }
    }
}
