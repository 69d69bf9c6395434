//! Presets that change a type, add a scale or refuse, where their own types would harm a model.

use crate::support::models::{Shape, TINY};
use crate::support::seeded::Family;
use crate::support::{Scratch, assert_says, checkpoint, entries, tensor, types};

const UNTIED: Shape = Shape { tied: false, layers: 1, ..TINY };

/// A few inputs of the matrices after these norms are 64 times the rest, and meet weights that are as much smaller.
fn with_outliers(shape: Shape, sublayers: &[&str]) -> Scratch {
    Scratch::with(&shape.random_with(|name, weights| {
        let is_in = sublayers.iter().any(|sublayer| name.contains(sublayer));
        let is_fed = ["_q.", "_k.", "_v.", "_gate.", "_up."].iter().any(|end| name.contains(end));
        let factor = if name.contains("norm") {
            64.0
        } else if is_fed {
            1.0 / 64.0
        } else {
            1.0
        };
        weights.iter_mut().skip(5).step_by(64).filter(|_| is_in).for_each(|weight| *weight *= factor);
    }))
}

/// Renames the architecture, and every key of it.
fn rename(scratch: &Scratch, file: &str, from: &str, to: &str) {
    let mut bytes = scratch.read(file);
    let places = Vec::from_iter((0..1500).filter(|&at| bytes[at..].starts_with(from.as_bytes())));
    let is_tokenizer = |at: usize| bytes[..at - 12].ends_with(b"ggml.model");
    for at in Vec::from_iter(places.into_iter().filter(|&at| !is_tokenizer(at))) {
        bytes[at..at + to.len()].copy_from_slice(to.as_bytes());
    }
    scratch.write(file, bytes);
}

#[test]
fn the_output_matrix_gets_small_blocks_only_where_rounding_its_inputs_would_erase_some() {
    for tied in [false, true] {
        let scratch = Scratch::with(&Shape { tied, ..UNTIED }.random_with(|name, weights| match name {
            "output_norm.weight" => weights[5] = 300.0,
            "output.weight" => weights.iter_mut().skip(5).step_by(256).for_each(|weight| *weight = 0.0),
            "token_embd.weight" if tied => weights.iter_mut().skip(5).step_by(256).for_each(|weight| *weight = 0.0),
            _ => {}
        }));
        let output = if tied { "token_embd" } else { "output" };
        for preset in ["q4_polar", "turbo3", "mxfp4", "nvfp4"] {
            let report = scratch.json(&format!("quantize in.gguf out.gguf --to {preset} --force"));
            assert_eq!(tensor(&report, output)["to"], "q5_0", "{preset}");
        }
        scratch.ok("quantize in.gguf ours.gguf --to q4_polar");
        scratch.ok("quantize in.gguf q6.gguf --to q4_polar --output-tensor-type q6_k");
        let klds = scratch.divergences("in.gguf ours.gguf q6.gguf");
        assert!(klds[0] < 0.7 * klds[1], "{klds:?}");
        assert_eq!(tensor(&scratch.json("quantize in.gguf --to q4_k_m"), output)["to"], "q6_k");
    }
    assert_eq!(tensor(&Scratch::with(&UNTIED.random()).json("quantize in.gguf --to q4_polar"), "output")["to"], "q6_k");
}

#[test]
fn a_rotated_preset_spares_huge_inputs_in_a_family_that_cannot_be_equalized() {
    let scratch = with_outliers(TINY, &[".attn_"]);
    scratch.write("other.gguf", scratch.read("in.gguf"));
    rename(&scratch, "other.gguf", "llama", "xlama");
    for preset in ["q4_polar", "turbo3"] {
        scratch.ok(&format!("quantize in.gguf equalized.gguf --to {preset} --force"));
        scratch.ok(&format!("quantize other.gguf bare.gguf --to {preset} --force --no-equalize"));
        let report = scratch.json(&format!("quantize other.gguf spared.gguf --to {preset} --force"));
        assert_eq!(tensor(&report, "blk.1.ffn_up")["to"], preset);
        ["bare.gguf", "spared.gguf"].into_iter().for_each(|file| rename(&scratch, file, "xlama", "llama"));
        let klds = scratch.divergences("in.gguf equalized.gguf spared.gguf bare.gguf");
        assert!(klds[1] < 2.0 * klds[0] && klds[1] < klds[2] / 3.0, "{preset}: {klds:?}");
    }
}

#[test]
fn turbo3_is_refused_where_little_of_it_would_be_left_and_q4_polar_never_is() {
    let scratch = with_outliers(Shape { architecture: "unheard", ..TINY }, &[".attn_", ".ffn_"]);
    scratch.refuses("quantize in.gguf --to turbo3", &["would ruin", "--no-equalize"]);
    assert!(types(&scratch.json("quantize in.gguf --to turbo3 --no-equalize")).contains(&"turbo3"));
    assert!(types(&scratch.json("quantize in.gguf --to q4_polar")).contains(&"q4_polar"));
    with_outliers(Shape { architecture: "unheard", ..TINY }, &[".attn_"])
        .refuses("quantize in.gguf --to turbo3 --pure", &["would ruin"]);
    with_outliers(TINY, &[".attn_", ".ffn_"]).refuses("quantize in.gguf --to turbo3 --effort fast", &["--no-equalize"]);
}

#[test]
fn nvfp4_and_fp8_are_as_accurate_for_weights_of_any_size_in_every_family() {
    for mut family in Family::all() {
        for (index, (name, _, weights)) in family.tensors.iter_mut().enumerate() {
            let factor =
                if name.ends_with("weight") && name.contains("_proj") { [0.004, 0.05, 1.0][index % 3] } else { 1.0 };
            weights.iter_mut().for_each(|weight| *weight *= factor);
        }
        let scratch = checkpoint::of_family(&family);
        for (preset, most) in [("nvfp4", 0.115), ("f8_e4m3", 0.04)] {
            scratch.ok(&format!("quantize model out.gguf --to {preset} --force"));
            let run = scratch.run(&format!("inspect out.gguf --check --against model --max-error {most}"));
            assert_eq!(run.code, Some(0), "{}, {preset}: {}", family.name, run.stdout);
        }
    }
}

#[test]
fn tensor_scales_go_with_ladders_equalizing_calibration_and_saved_plans() {
    let scratch = Scratch::with(&Shape { experts: 4, ..TINY }.random());
    scratch.write("text.txt", checkpoint::text());
    scratch.ok("quantize in.gguf --to nvfp4,q2_k,fp8");
    assert_eq!(scratch.model("in-NVFP4.gguf").tensor("blk.1.ffn_up_exps.scale").unwrap().shape(), [4]);
    assert!(scratch.model("in-Q2_K.gguf").tensor("blk.1.ffn_up_exps.scale").is_none());
    for flags in ["--equalize --save-plan plan.json", "--calibrate text.txt --chunks 2", "--best --chunks 1"] {
        scratch.ok(&format!("quantize in.gguf out.gguf --to nvfp4 --force {flags}"));
        scratch.ok("inspect out.gguf --against in.gguf --max-error 0.3");
        if flags.contains("plan") {
            scratch.ok("quantize in.gguf again.gguf --plan plan.json");
            assert!(scratch.read("again.gguf") == scratch.read("out.gguf"));
        }
    }
    scratch.ok("quantize in-FP8.gguf twice.gguf --to nvfp4 --allow-requantize");
    scratch.ok("inspect twice.gguf --against in.gguf --max-error 0.11");
}

#[test]
fn binary_and_ternary_presets_take_only_weights_that_were_trained_for_them() {
    let ordinary = Scratch::with(&UNTIED.random());
    for preset in ["q1_0", "q2_0", "tq1_0", "tq2_0"] {
        ordinary.refuses(&format!("quantize in.gguf --to {preset}"), &["not trained for it", "--pure"]);
        assert_says(&ordinary.ok(&format!("quantize in.gguf --to {preset} --dry-run")).stderr, &["will be refused"]);
        for flags in ["--pure", &format!("--tensor-type blk={preset}")] {
            assert!(
                types(&ordinary.json(&format!("quantize in.gguf --to {preset} --force {flags}"))).contains(&preset)
            );
        }
    }
    let ternary = Scratch::with(&UNTIED.random_with(|name, weights| {
        if name.starts_with("blk") && !name.contains("norm") && !name.contains("attn_k") {
            weights.iter_mut().for_each(|weight| *weight = (*weight * 20.0).round().clamp(-1.0, 1.0) / 16.0);
        }
    }));
    ternary.refuses("quantize in.gguf --to q1_0", &["binary"]);
    let report = ternary.json("quantize in.gguf --to tq2_0");
    assert_eq!(tensor(&report, "blk.0.attn_k")["to"], "q4_k");
    let errors = entries(&report["tensors"]).filter(|tensor| tensor["to"] == "tq2_0").map(|tensor| &tensor["rel_rmse"]);
    assert_eq!(Vec::from_iter(errors), [0.0; 6]);
}

#[test]
fn best_equalizes_only_when_asked_or_for_a_rotated_preset() {
    let scratch = with_outliers(UNTIED, &[".attn_"]);
    for (flags, is_equalized) in
        [("--to q4_0", false), ("--target-bpw 5", false), ("--to q4_0 --equalize", true), ("--to turbo3", true)]
    {
        let report = scratch.json(&format!("quantize in.gguf out.gguf {flags} --best --chunks 1 --force"));
        assert_eq!(report["equalized"], is_equalized, "{flags}");
    }
}
