//! Bugs planted in our own shaders, which the default tolerances must catch and explain.

use std::sync::LazyLock;

use super::*;
use crate::base::patience::Patience;
use crate::format::{Format, registry};
use crate::gpu::Builtin;
use crate::ops::{InputPrecision, Op};
use crate::runner::{Device, OwnKernels};

static DEVICE: LazyLock<Device> = LazyLock::new(|| Device::open(None, Patience::ENDLESS).unwrap());
const USUAL: &[&str] = &["realistic", "subnormal-scales", "one-hot", "one-hot-32-tokens"];

/// The failures of the cases with these names, each as all that it says.
pub fn failures(device: &Device, kernels: Builtin, selection: &Selection, names: &[&str], seed: u64) -> Vec<String> {
    let (runner, tolerances) = (OwnKernels::new(device, kernels), &Tolerances::default());
    let mut cases = suite::cases(&runner, selection, tolerances, seed, true);
    cases.cases.retain(|case| names.contains(&case.name.as_str()));
    let run::Findings { results, error, .. } = run::run(cases, tolerances, &());
    assert!(error.is_none(), "{error:?}");
    assert!(results.len() >= selection.formats.len());
    let says = |result: &CaseResult| {
        let Failure { reasons, patterns, .. } = result.failure()?;
        Some(format!("{}, {}: {reasons:?} {patterns:?}", result.problem.label(), result.name))
    };
    results.iter().filter_map(says).collect()
}

/// Once `from` has become `to` in the shaders.
fn with_bug((from, to): (&'static str, &'static str)) -> Builtin {
    DEVICE.builtin.edited(move |source| source.replace(from, to))
}

fn findings(
    format: &'static Format,
    op: Op,
    activations: InputPrecision,
    from: &'static str,
    to: &'static str,
) -> String {
    let selection = Selection { formats: vec![format], ops: vec![op], activations: vec![activations] };
    failures(&DEVICE, with_bug((from, to)), &selection, USUAL, 1).concat()
}

#[track_caller]
fn assert_caught(format: &'static Format, ops: &[Op], (from, to): (&'static str, &'static str), words: &[&str]) {
    for &op in ops {
        for activations in InputPrecision::ALL
            .into_iter()
            .filter(|&kind| kind != InputPrecision::F16 && DEVICE.builtin.implements(op, format, kind))
        {
            let findings = findings(format, op, activations, from, to);
            assert!(words.iter().all(|word| findings.contains(word)), "{format} {op:?} {activations:?}: {findings}");
        }
    }
}

#[test]
fn an_unchanged_shader_passes() {
    assert_eq!(findings(&registry::Q4_0, Op::Matvec, InputPrecision::F32, "no such text", ""), "");
}

/// A software adapter's own tuning gives each thread of these ops one.
#[test]
fn several_rows_for_each_thread_pass() {
    let kernels = DEVICE.builtin.variants(&crate::gpu::tuning::Sweep::parse("threads=64 rows=3").unwrap()).remove(0);
    let (formats, ops) = (vec![&registry::Q4_0, &registry::TURBO3], vec![Op::Swiglu, Op::Attention]);
    let selection = Selection { formats, ops, activations: vec![InputPrecision::F32] };
    assert_eq!(failures(&DEVICE, kernels, &selection, &["realistic", "odd-keys", "one-row"], 1), [""; 0]);
}

#[test]
fn subnormal_scales_halved() {
    let bug = ("vec2f(loaded.scale)", "vec2f(loaded.scale * select(1.0, 0.5, abs(loaded.scale) < 0x1p-14f))");
    assert_caught(&registry::Q4_0, &[Op::Dequant, Op::Matvec, Op::Scores], bug, &["subnormal scale", "each is 0.5"]);
    assert_caught(&registry::TURBO3, &[Op::Swiglu, Op::Scores], bug, &["subnormal scale"]);
}

#[test]
fn nibble_order_swapped() {
    let bug = ("field(nibbles, 0u, 4u), field(nibbles, 4u, 4u)", "field(nibbles, 4u, 4u), field(nibbles, 0u, 4u)");
    assert_caught(&registry::Q4_1, &[Op::Dequant, Op::Matvec, Op::Swiglu], bug, &["permutation"]);
    assert_caught(&registry::Q4_K, &[Op::Matvec], bug, &["out of tolerance"]);
}

#[test]
fn one_centroid_off_by_a_percent() {
    // The smallest, whose error is the hardest to see.
    assert_caught(&registry::Q4_POLAR, &Op::ALL[..8], ("0.1317577823", "0.1330753601"), &["out of tolerance"]);
}

#[test]
fn a_wrong_table_entry_fails_for_every_seed() {
    let slightly_off = with_bug(("0.1317577823", "0.1317677823"));
    let one_point_of_2048 =
        with_bug(("return codebook[index];", "return codebook[select(index, 0u, index == 1234u)];"));
    for (format, kernels) in [(&registry::Q4_POLAR, slightly_off), (&registry::IQ1_S, one_point_of_2048)] {
        for (op, seed) in [Op::Dequant, Op::Matvec].into_iter().flat_map(|op| (1..5).map(move |seed| (op, seed))) {
            let selection = Selection { formats: vec![format], ops: vec![op], activations: vec![InputPrecision::F32] };
            assert_eq!(
                failures(&DEVICE, kernels.clone(), &selection, &["every-code"], seed).len(),
                1,
                "{format} {op:?} {seed}"
            );
        }
    }
}

#[test]
fn a_small_excess_is_not_told_as_a_factor_of_one() {
    let bug = ("vec2f(loaded.scale)", "vec2f(loaded.scale * 1.00002)");
    assert_caught(&registry::Q4_0, &[Op::Dequant], bug, &["too large by 2.0e-5"]);
}

#[test]
fn a_wrong_expert_row_or_mask() {
    assert_caught(&registry::Q4_0, &[Op::Experts], ("indices[line]", "indices[line & ~1u]"), &["out of tolerance"]);
    assert_caught(
        &registry::Q4_0,
        &[Op::GetRows],
        ("indices[token]", "min(indices[token], 35u)"),
        &["only the last row"],
    );
    assert_caught(
        &registry::Q4_0,
        &[Op::Attention],
        ("min(seen.y - first", "min(seen.y + 1u - first"),
        &["out of tolerance"],
    );
}

#[test]
fn one_weight_of_a_row_off_by_one_step() {
    let bug = (
        "    return unit;\n}\n\n// The quads",
        "    unit.words[3] ^= select(0u, 0x100u, u % 3u == 2u);\n    return unit;\n}\n\n// The quads",
    );
    assert_caught(&registry::Q8_0, &Op::ALL[..7], bug, &["positions within a block are wrong: [13]"]);
    assert_caught(&registry::Q8_0, &[Op::Attention], bug, &["out of tolerance"]);
}

#[test]
fn last_row_skipped() {
    let bug = ("row < params.rows {", "row < params.rows - 1u {");
    assert_caught(&registry::Q4_0, &[Op::Matvec, Op::Swiglu], bug, &["never written", "only the last row"]);
}

#[test]
fn a_write_past_the_end() {
    assert_caught(&registry::Q4_0, &[Op::Matvec], ("row < params.rows {", "row <= params.rows {"), &["past the end"]);
    let bug = ("first_key + key < params.rows", "first_key + key <= params.rows");
    assert_caught(&registry::Q4_0, &[Op::Scores], bug, &["past the end"]);
}
