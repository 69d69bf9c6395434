//! Every test here loops over the registry, so a new format is covered by adding its row.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::codec::Request;
use super::measure::SquaredError;
use super::registry::*;
use super::sample::gaussian;
use super::*;

const EFFORTS: [Effort; 3] = [Effort::Fast, Effort::Normal, Effort::Max];

fn block_formats() -> impl Iterator<Item = &'static Format> {
    Format::all().filter(|format| format.can_encode() && format.is_quantized())
}

fn vector(path: &str) -> Option<Vec<u8>> {
    std::fs::read(format!("{}/testdata/vectors/{path}", env!("CARGO_MANIFEST_DIR"))).ok()
}

fn floats(path: &str) -> Option<Vec<f32>> {
    vector(path).map(|bytes| decode(&F32, &bytes))
}

fn encode(format: &'static Format, weights: &[f32], importance: Option<&[f32]>, effort: Effort) -> Vec<u8> {
    let mut blocks = vec![0xaa; format.bytes_for(weights.len())];
    format.encode(weights, importance, effort, &mut blocks).unwrap();
    blocks
}

fn decode(format: &'static Format, blocks: &[u8]) -> Vec<f32> {
    let mut weights = vec![0.0; blocks.len() / format.block_bytes * format.block_weights];
    format.decode(blocks, &mut weights).unwrap();
    weights
}

fn round_trip_error(format: &'static Format, weights: &[f32], effort: Effort) -> f64 {
    SquaredError::between(weights, &decode(format, &encode(format, weights, None, effort))).rel_rmse()
}

fn assert_same_bits(got: &[f32], want: &[f32], what: &str) {
    assert_eq!(got.len(), want.len(), "{what}");
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert!(
            got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(),
            "{what}[{index}]: {got:e}, not {want:e}"
        );
    }
}

#[test]
fn decoders_match_the_vectors_bit_for_bit_at_every_level() {
    for format in Format::all().filter(|format| format.can_decode() && ![&F32, &F64].contains(format)) {
        let pair = |prefix| {
            Some((vector(&format!("{format}/{prefix}blocks.bin"))?, floats(&format!("{format}/{prefix}decoded.f32"))?))
        };
        let raw = pair("raw_").unwrap_or_else(|| panic!("{format} has no vectors"));
        for (blocks, want) in pair("").into_iter().chain([raw]) {
            for (name, level) in simd::available_levels() {
                let mut got = vec![0.0; want.len()];
                format.decoder.unwrap()(level, &blocks, &mut got);
                assert_same_bits(&got, &want, &format!("{format} on {name}"));
            }
        }
    }
}

#[test]
fn fast_effort_gives_the_reference_bytes() {
    let input = floats("input.f32").unwrap();
    let searched_upstream = [&Q2_K, &Q3_K, &Q4_K, &Q5_K, &Q6_K, &IQ4_NL, &IQ4_XS, &F32];
    let is_formula = |format: &&Format| !searched_upstream.contains(format) && format.scheme().is_none();
    for format in Format::all().filter(|format| format.can_encode()).filter(is_formula) {
        let mut want = vector(&format!("{format}/blocks.bin")).unwrap();
        if *format == Q4_POLAR {
            want.chunks_mut(82).for_each(|block| block[66] = 0);
        }
        let range = if *format == F8_E4M3 { 448.0 } else { f32::MAX };
        let input: Vec<_> = input.iter().map(|weight| weight.clamp(-range, range)).collect();
        let got = encode(format, &input, None, Effort::Fast);
        for (index, (got, want)) in got.chunks(format.block_bytes).zip(want.chunks(format.block_bytes)).enumerate() {
            assert_eq!(got, want, "{format}, block {index}");
        }
    }
}

#[test]
fn the_error_is_within_a_percent_of_ggmls() {
    let weights = floats("realistic.f32").unwrap();
    for format in block_formats() {
        let limit = match (vector(&format!("{format}/realistic.bin")), format.name) {
            (Some(theirs), _) => 1.01 * SquaredError::between(&weights, &decode(format, &theirs)).rel_rmse(),
            (None, "q4_polar") => 0.090,
            (None, "turbo3") => 0.163,
            (None, _) => round_trip_error(format, &weights, Effort::Fast),
        };
        let error = round_trip_error(format, &weights, Effort::Normal);
        assert!(error <= limit, "{format}: {error} is above {limit}");
    }
}

#[test]
fn more_effort_gives_less_error() {
    let weights = floats("realistic.f32").unwrap();
    // These have so few scales to choose from that the default effort tries them all.
    for format in block_formats().filter(|format| ![&Q1_0, &MXFP4, &MXFP4_INTERLEAVED].contains(format)) {
        // Counted as the searches count it, with large weights emphasised.
        let [fast, normal, max] = EFFORTS.map(|effort| {
            let decoded = decode(format, &encode(format, &weights, None, effort));
            weights.iter().zip(decoded).map(|(x, y)| (2.0 + (x / 0.035).powi(2)).sqrt() * (x - y).powi(2)).sum::<f32>()
        });
        assert!(max < normal && normal < fast, "{format}: {fast}, {normal}, {max}");
    }
}

#[test]
fn importance_moves_error_away_from_the_columns_that_matter() {
    let weights = floats("realistic.f32").unwrap();
    let importance: Vec<f32> = (0..512).map(|column| if column % 7 == 0 { 100.0 } else { 1.0 }).collect();
    let weighted_error = |format, blocks: Vec<u8>| -> f32 {
        let errors = weights.iter().zip(decode(format, &blocks)).map(|(x, y)| (x - y) * (x - y));
        errors.zip(importance.iter().cycle()).map(|(error, importance)| error * importance).sum()
    };
    for format in block_formats().filter(|format| format.rotate_input.is_none()) {
        let [with, without] = [Some(&importance[..]), None]
            .map(|importance| weighted_error(format, encode(format, &weights, importance, Effort::Normal)));
        assert!(with < 0.98 * without, "{format}: {with} against {without}");
    }
}

#[test]
fn importance_of_zero_falls_back_to_an_unweighted_fit() {
    let weights = floats("realistic.f32").unwrap();
    for format in block_formats() {
        let decoded = decode(format, &encode(format, &weights, Some(&[0.0; 256]), Effort::Normal));
        let ratio =
            SquaredError::between(&weights, &decoded).rel_rmse() / round_trip_error(format, &weights, Effort::Normal);
        assert!((ratio - 1.0).abs() < 0.002, "{format}: {ratio}");
    }
}

#[test]
fn small_weights_survive_subnormal_scales() {
    let ordinary = gaussian(&mut Rng::with_seed(2), 4096, 0.02);
    let small: Vec<f32> = ordinary.iter().map(|weight| weight / 128.0).collect();
    // nvfp4's scales have eight bits, and end far above these.
    for format in block_formats().filter(|format| **format != NVFP4) {
        let [ordinary, small] = [&ordinary, &small].map(|weights| round_trip_error(format, weights, Effort::Normal));
        assert!(small < 1.25 * ordinary, "{format}: {small} against {ordinary}");
    }
}

#[test]
fn weights_on_the_grid_of_a_one_scale_format_come_back_exactly() {
    let rng = &mut Rng::with_seed(4);
    let importance: Vec<f32> = gaussian(rng, 256, 1.0).iter().map(|value| value.powi(4)).collect();
    for format in [&Q4_0, &Q5_0, &Q8_0, &IQ4_NL, &MXFP4, &NVFP4, &Q1_0, &Q2_0, &TQ1_0, &TQ2_0] {
        let grid = scalar_grid::ScalarGrid::of(format).unwrap();
        let mut blocks = encode(format, &gaussian(rng, 1 << 14, 0.1), None, Effort::Normal);
        let as_encoded = decode(format, &blocks);
        // Under the same scales, codes that reach only part of the way to the ends of the grid.
        let narrowed = as_encoded.iter().enumerate().map(|(i, weight)| weight * (1 + i / 256 % 8) as f32 / 9.0);
        round_onto(&grid, &mut blocks, &mut Vec::from_iter(narrowed));
        for (weights, importance) in [(as_encoded, None), (decode(format, &blocks), Some(&importance[..]))] {
            assert!(decode(format, &encode(format, &weights, importance, Effort::Normal)) == weights, "{format}");
        }
    }
    let ternary: Vec<f32> =
        (0..1024).map(|_| f32::from(rng.i8(-1..=1)) * half::f16::from_f32(0.0371).to_f32()).collect();
    for format in [&Q4_0, &Q5_0, &Q8_0, &Q2_0, &TQ1_0, &TQ2_0] {
        assert_eq!(round_trip_error(format, &ternary, Effort::Normal), 0.0, "{format}");
    }
}

#[test]
fn a_codebook_search_finds_the_nearest_point_and_stores_it() {
    const ROWS: usize = 21;
    let (rng, weights) = (&mut Rng::with_seed(7), floats("realistic.f32").unwrap());
    // With a sign for each weight, or none, nothing but the point is left to choose.
    for (format, index_bits) in [(&IQ1_S, 11), (&IQ2_S, 10), (&IQ3_S, 9)] {
        let (scheme, mut blocks) =
            (format.scheme().unwrap(), encode(format, &weights[..ROWS * 256], None, Effort::Fast));
        let (run, costs) = (rng.usize(..32), [(); 8].map(|()| rng.f32() + 0.1));
        let targets = gaussian(rng, 8 * ROWS, 0.03);
        let mut values = targets.clone();
        scheme.recode(&mut blocks, 8 * run, &costs, &mut values);
        for (row, block) in blocks.chunks_mut(format.block_bytes).enumerate() {
            let of_run = |block: &[u8]| decode(format, block)[8 * run..][..8].to_vec();
            let error = |block: &[u8]| -> f32 {
                of_run(block)
                    .iter()
                    .enumerate()
                    .map(|(i, value)| costs[i] * (value - targets[i * ROWS + row]).powi(2))
                    .sum()
            };
            assert_same_bits(&of_run(block), &Vec::from_iter(values[row..].iter().step_by(ROWS).copied()), format.name);
            let found = error(block);
            for index in 0..1 << index_bits {
                scheme.indices.set(run * 8 / scheme.book.coordinates, index, block);
                assert!(found <= 1.02 * error(block), "{format}, row {row}: point {index} is nearer");
            }
        }
    }
}

/// Under the scales that the blocks have.
fn round_onto(grid: &scalar_grid::ScalarGrid, blocks: &mut [u8], targets: &mut [f32]) {
    let lines = Vec::from_iter(grid.lines(blocks).unwrap().into_iter().flat_map(|line| [line; scalar_grid::GROUP]));
    let mut codes = vec![0; targets.len()];
    grid.round(&lines, targets, &mut codes);
    grid.set_codes(blocks, &codes);
}

#[test]
fn a_lattice_gives_the_values_that_its_codes_decode_to() {
    let (weights, targets) = (floats("realistic.f32").unwrap(), gaussian(&mut Rng::with_seed(5), 16384, 0.03));
    for format in block_formats().filter(|format| format.scheme().is_none()) {
        let (grid, mut blocks) =
            (scalar_grid::ScalarGrid::of(format).unwrap(), encode(format, &weights, None, Effort::Normal));
        let mut values = targets.clone();
        round_onto(&grid, &mut blocks, &mut values);
        let decoded = format.to_code_domain(&decode(format, &blocks)).into_owned();
        assert!(SquaredError::between(&values, &decoded).rel_rmse() < 1e-4, "{format}");
    }
}

/// The properties compare instruction sets within one machine. This pins the bytes across machines.
#[test]
fn the_bytes_are_the_same_on_every_machine() {
    let rng = &mut Rng::with_seed(6);
    let weights = [floats("realistic.f32").unwrap(), floats("input.f32").unwrap()].concat();
    let importance: Vec<f32> = gaussian(rng, 256, 1.0).iter().map(|value| value * value).collect();
    let line = |format: &'static Format| {
        let encodings = EFFORTS.map(|effort| {
            [None, Some(&importance[..])].map(|importance| encode(format, &weights, importance, effort)).concat()
        });
        format!("{format} {:016x}\n", xxhash_rust::xxh3::xxh3_64(&encodings.concat()))
    };
    let hashes: String = block_formats().map(line).collect();
    if std::env::var_os("QTOOL_BLESS").is_some() {
        std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/vectors/hashes.txt"), &hashes).unwrap();
    }
    assert_eq!(hashes, String::from_utf8(vector("hashes.txt").unwrap()).unwrap());
}

#[test]
fn zeros_stay_zeros() {
    for (format, effort) in block_formats().flat_map(|format| EFFORTS.map(|effort| (format, effort))) {
        assert!(
            decode(format, &encode(format, &[0.0; 256], None, effort)).iter().all(|&weight| weight == 0.0),
            "{format}"
        );
    }
}

#[test]
fn a_scale_that_would_overflow_is_clamped_and_counted() {
    for huge in [[1e9, 0.0], [-1e9, -1e9], [f32::MAX, f32::MIN], [f32::MAX, f32::MAX]] {
        for (format, effort) in block_formats().flat_map(|format| EFFORTS.map(|effort| (format, effort))) {
            let mut weights = gaussian(&mut Rng::with_seed(3), 768, 1.0);
            weights[256..256 + format.block_weights].as_chunks_mut().0.fill(huge);
            let mut blocks = vec![0; format.bytes_for(768)];
            let clamped = format.encode(&weights, None, effort, &mut blocks).unwrap().clamped_blocks;
            let has_the_range = format.name.starts_with("mxfp4") && huge[0].abs() < 1e38;
            assert_eq!(clamped, usize::from(!has_the_range), "{format}, {effort:?}, {huge:?}");
            assert!(decode(format, &blocks).iter().all(|weight| weight.is_finite()), "{format}, {effort:?}");
        }
    }
}

#[test]
fn bad_input_is_refused() {
    let mut weights = [0.0; 256];
    let mut attempt = |format: &'static Format, value, importance: Option<&[f32]>| {
        weights[77] = value;
        format.encode(&weights, importance, Effort::Normal, &mut vec![0; format.bytes_for(256)])
    };
    for format in Format::all().filter(|format| format.can_encode()) {
        for value in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert!(matches!(attempt(format, value, None), Err(CodecError::NotFinite { index: 77, .. })), "{format}");
        }
    }
    assert!(attempt(&F16, 65519.0, None).is_ok());
    assert!(matches!(attempt(&F16, -65520.0, None), Err(CodecError::TooLarge { index: 77, .. })));
    assert!(matches!(attempt(&BF16, f32::MAX, None), Err(CodecError::TooLarge { .. })));
    for importance in [&[][..], &[1.0; 48], &[-1.0; 32], &[f32::NAN; 32]] {
        assert!(matches!(attempt(&Q4_0, 1.0, Some(importance)), Err(CodecError::Importance)));
    }
    assert!(matches!(Q4_0.decode(&[0; 17], &mut [0.0; 32]), Err(CodecError::Length { .. })));
    assert!(matches!(Q8_K.decode(&[0; 292], &mut [0.0; 256]), Err(CodecError::NoDecoder(_))));
}

#[test]
fn the_registry_is_consistent() {
    for format in Format::all() {
        assert_eq!(Format::by_name(&format.name.to_uppercase().replace('_', "-")).unwrap(), format);
        let owner = if *format == F8_E4M3 { &TURBO3_B128 } else { format };
        assert!(format.gguf_id.is_none_or(|id| Format::by_gguf_id(id) == Some(owner)), "{format} shares its id");
        assert!(256usize.is_multiple_of(format.block_weights), "pieces of a tensor would split a {format} block");
        let fields = fields::of(format.fields, &vec![0; format.block_bytes]);
        let covered: usize = fields.iter().map(|field| field.bytes).sum();
        assert!(covered == format.block_bytes || !(format.is_quantized() && format.can_decode()), "{format}'s fields");
        assert!(format.fallback.is_none_or(|next| next.can_encode() && next.block_weights < format.block_weights));
    }
    assert_eq!(Format::by_name("q4k").unwrap_err().to_string(), r#"unknown format "q4k"; did you mean q4_k?"#);
}

/// Runs of 16 weights, each of its own kind and size.
fn awkward_weights(rng: &mut Rng, count: usize) -> Vec<f32> {
    let mut weights = gaussian(rng, count, 1.0);
    let typical = rng.i32(-40..20);
    for run in weights.chunks_mut(16) {
        let size = 2f32.powi(if rng.u8(..20) == 0 { rng.i32(-149..126) } else { typical + rng.i32(-2..2) });
        let kind = rng.u8(..8);
        for weight in run {
            let shape = match kind {
                0 => 0.0f32.copysign(*weight),
                1 => 1.0,
                2 => weight.round(),
                3 => weight.abs() + 3.0,
                4 => -weight.abs(),
                _ => *weight,
            };
            *weight = (shape * size).clamp(f32::MIN, f32::MAX);
        }
    }
    weights
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn finite_weights_give_finite_blocks_and_the_same_bytes_at_every_level(seed: u64, rows in 1..20usize, weighted: bool) {
        let rng = &mut Rng::with_seed(seed);
        let weights = awkward_weights(rng, rows * 256);
        let importance: Vec<f32> = awkward_weights(rng, 256).into_iter().map(f32::abs).collect();
        let importance = weighted.then_some(&importance[..]);
        for (format, effort) in block_formats().flat_map(|format| EFFORTS.map(|effort| (format, effort))) {
            let want = encode(format, &weights, importance, effort);
            prop_assert!(decode(format, &want).iter().all(|weight| weight.is_finite()), "{format}, {effort:?}");
            for (name, level) in simd::available_levels() {
                let mut got = vec![0; want.len()];
                format.encoder.unwrap()(level, Request { weights: &weights, importance, effort }, &mut got);
                prop_assert!(got == want, "{format}, {effort:?}, on {name}");
            }
            let last_row = encode(format, &weights[weights.len() - 256..], importance, effort);
            prop_assert!(want.ends_with(&last_row), "{format}, {effort:?}: a block depends on its neighbours");
        }
    }

    #[test]
    fn lanes_round_to_f16_as_the_half_crate_does(seed: u64) {
        use simd::Lanes;
        let rng = &mut Rng::with_seed(seed);
        for _ in 0..2000 {
            // Half of them end in zeros, to land on ties.
            let value = f32::from_bits(rng.u32(0x3200_0000..0x477f_e000) & if rng.bool() { !0xfff } else { !0 }) * [1.0, -1.0][rng.usize(..2)];
            #[inline(always)]
            fn bits<S: fearless_simd::Simd>(token: S, value: f32) -> u32 {
                simd::half_bits::<S>(simd::splat(token, value).round_to_half())[0]
            }
            let got = simd::with_simd!(simd::level(), token => bits(token, value));
            prop_assert_eq!(got, u32::from(half::f16::from_f32(value).to_bits()), "{}", value);
        }
    }
}

#[test]
fn every_f16_decodes_as_the_half_crate_has_it() {
    let (bytes, mut decoded) = (Vec::from_iter((0..=u16::MAX).flat_map(u16::to_le_bytes)), vec![0.0; 1 << 16]);
    F16.decode(&bytes, &mut decoded).unwrap();
    for (got, want) in decoded.into_iter().zip((0..=u16::MAX).map(|bits| half::f16::from_bits(bits).to_f32())) {
        assert!(got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(), "{got} for {want}");
    }
}
