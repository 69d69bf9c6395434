//! Bugs planted in our own shaders, which the default tolerances must catch and explain.

use std::sync::{Arc, LazyLock};

use super::run::run;
use super::*;
use crate::format::{Format, registry};
use crate::gpu::{Activations, Builtin, Gpu, Op, adapter};

static GPU: LazyLock<Gpu> = LazyLock::new(|| Gpu::open(adapter::choose(None).unwrap()).unwrap());

/// All that the failures say, once `from` has become `to` in the shader.
fn findings(format: &'static Format, op: Op, activations: Activations, from: &'static str, to: &'static str) -> String {
    let mut kernel = Builtin::new(&GPU).unwrap();
    kernel.edit = Some(Arc::new(move |source| source.replace(from, to)));
    let selection = Selection { formats: vec![format], ops: vec![op], activations: vec![activations] };
    let mut cases = suite::cases(&GPU, &kernel, &selection, 1).cases;
    cases.retain(|case| ["realistic", "subnormal-scales", "one-hot"].contains(&case.name.as_str()));
    let results = run(&[(&GPU, &kernel)], &cases, &Tolerances::default(), &|| ()).unwrap();
    let failures = results.into_iter().filter_map(|result| result.verdict.failure);
    failures.flat_map(|failure| [failure.reasons, failure.patterns].concat()).collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_caught(format: &'static Format, ops: &[Op], (from, to): (&'static str, &'static str), words: &[&str]) {
    for &op in ops {
        for activations in Activations::ALL.into_iter().filter(|&kind| Builtin::has(op, format, kind)) {
            let findings = findings(format, op, activations, from, to);
            assert!(words.iter().all(|word| findings.contains(word)), "{format} {op:?} {activations:?}: {findings}");
        }
    }
}

#[test]
fn an_unchanged_shader_passes() {
    assert_eq!(findings(&registry::Q4_0, Op::Matvec, Activations::F32, "no such text", ""), "");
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
    assert_caught(&registry::Q4_POLAR, &Op::ALL, (" 0.1317577823", " 0.1330753601"), &["out of tolerance"]);
}

#[test]
fn one_weight_of_a_row_off_by_one_step() {
    let bug = (
        "    return unit;\n}\n\n// The quads",
        "    unit.words[3] ^= select(0u, 0x100u, u % 3u == 2u);\n    return unit;\n}\n\n// The quads",
    );
    assert_caught(&registry::Q8_0, &Op::ALL, bug, &["positions within a block are wrong: [13]"]);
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
