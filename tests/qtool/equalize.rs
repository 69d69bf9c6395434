//! Probing and equalizing.

use serde_json::Value;

use crate::support::models::{TINY, imatrix, noise};
use crate::support::seeded::Family;
use crate::support::{Scratch, assert_says, checkpoint, entries, tensor, weights_of};

/// A family's checkpoint in which, as in real models, a few of each norm's gains are many times the rest. The columns
/// that they feed are smaller by as much, so the network stays well behaved.
fn with_outliers(name: &str) -> Scratch {
    let mut family = Family::named(name);
    for (name, shape, weights) in &mut family.tensors {
        let is_fed = ["q_proj.w", "k_proj.w", "v_proj.w", "gate_proj.w", "up_proj.w", "input_linear", "router"];
        let factor = match name {
            _ if name.contains("layernorm") => 20.0,
            _ if is_fed.iter().any(|part| name.contains(part)) => 0.05,
            _ => continue,
        };
        let rows = weights.chunks_mut(shape[shape.len() - 1] as usize);
        rows.for_each(|row| row.iter_mut().step_by(13).for_each(|weight| *weight *= factor));
    }
    checkpoint::of_family(&family)
}

fn scales(scratch: &Scratch, file: &str, site: &str) -> Vec<i64> {
    let keys = &scratch.json(&format!("inspect {file}"))["metadata"];
    keys.get(format!("qtool.equalize.{site}"))
        .into_iter()
        .flat_map(entries)
        .map(|entry| entry.as_i64().unwrap())
        .collect()
}

fn tiny() -> Scratch {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("text.txt", checkpoint::text());
    scratch
}

#[test]
fn unquantized_an_equalized_model_computes_the_same_in_every_family() {
    // An activation function, or a norm with no gain, comes between the two matrices.
    let fixed = [
        ("gpt2", "feed_forward_hidden"),
        ("gpt_oss", "feed_forward_hidden"),
        ("nemotron_h", "feed_forward_hidden"),
        ("gemma4", "attention_output"),
    ];
    for family in Family::all() {
        let scratch = checkpoint::of_family(&family);
        let run = scratch.ok("quantize model equal.gguf --to f32 --equalize");
        assert_says(&run.stdout, &["LoRA"]);
        for site in ["attention_input", "attention_output", "feed_forward_input", "feed_forward_hidden"] {
            let is_moved = scales(&scratch, "equal.gguf", site).iter().any(|&scale| scale != 0);
            let is_fixed = fixed.iter().any(|(name, fixed)| family.name.starts_with(name) && *fixed == site);
            assert_ne!(is_moved, is_fixed, "{}: {site}", family.name);
        }
        let kld = scratch.divergences("model equal.gguf")[0];
        assert!(kld < 1e-7, "{}: {kld}", family.name);

        // Compared with the original, or turned back into floats, it has the original's tensors.
        scratch.ok("inspect equal.gguf --check --against model --max-error 1e-6");
        scratch.ok("quantize equal.gguf back.gguf --to f32");
        assert_eq!(scales(&scratch, "back.gguf", "attention_input"), [0; 0]);
        scratch.ok("inspect back.gguf --against model --max-error 1e-6");
    }
}

#[test]
fn it_beats_importance_alone_where_a_few_inputs_are_large() {
    for name in ["llama", "granitemoe"] {
        let scratch = with_outliers(name);
        for (flags, most) in [("--to q4_0 --pure --tensor-type blk=tbq3_0", 0.5), ("--to q4_0 --pure", 1.0)] {
            scratch.ok(&format!("quantize model without.gguf {flags} --probe --force"));
            scratch.ok(&format!("quantize model with.gguf {flags} --equalize --force"));
            let [with, without] = scratch.divergences("model with.gguf without.gguf")[..] else { panic!() };
            assert!(with < most * without, "{name}, {flags}: {with} against {without}");
        }
    }
}

#[test]
fn the_rotated_presets_equalize_unless_told_not_to_and_warn_if_they_cannot() {
    let scratch = tiny();
    for (flags, is_equalized) in [
        ("q4_polar", true),
        ("turbo3", true),
        ("turbo3 --no-equalize", false),
        ("turbo3 --effort fast", false),
        ("q4_0", false),
        ("q4_0 --no-equalize --equalize", true),
    ] {
        let [dry, real] =
            ["--dry-run", ""].map(|dry| scratch.json(&format!("quantize in.gguf --force {dry} --to {flags}")));
        assert_eq!((&real["equalized"], &real["warnings"]), (&is_equalized.into(), &Value::Array(vec![])), "{flags}");
        assert_eq!(dry["output_bytes"], real["output_bytes"], "{flags}");
    }
    let by_rule = scratch.ok("quantize in.gguf --to q8_0 --tensor-type ffn_up=turbo3");
    assert_says(&by_rule.stderr, &["may ruin", "--equalize"]);

    let scratch = Scratch::with(&TINY.random().text("llama.rope.scaling.type", "longrope"));
    assert_says(&scratch.ok("quantize in.gguf --to turbo3").stderr, &["may ruin", "longrope"]);
    for flag in ["--equalize", "--probe"] {
        scratch.refuses(&format!("quantize in.gguf --to q4_0 {flag}"), &["cannot run", "longrope"]);
    }
}

#[test]
fn probed_bytes_depend_on_neither_threads_nor_instruction_set_nor_company() {
    let scratch = with_outliers("granitemoe");
    let flags = "--to q4_0 --equalize --force --save-plan plan.json";
    scratch.ok(&format!("quantize model want.gguf {flags} --threads 1"));
    let plan = scratch.read("plan.json");
    for level in ["baseline", "avx2", "avx512"] {
        let mut command = scratch.command(&format!("quantize model got.gguf {flags} --threads 3"));
        assert!(command.env("QTOOL_SIMD", level).output().unwrap().status.success());
        assert!(scratch.read("got.gguf") == scratch.read("want.gguf") && scratch.read("plan.json") == plan, "{level}");
    }

    let scratch = tiny();
    scratch.ok("quantize in.gguf together/ --to q4_k_m,turbo3,f16,q4_polar");
    for preset in ["Q4_K_M", "TURBO3", "F16", "Q4_POLAR"] {
        scratch.ok(&format!("quantize in.gguf --to {preset}"));
        assert!(
            scratch.read(&format!("in-{preset}.gguf")) == scratch.read(&format!("together/in-{preset}.gguf")),
            "{preset}"
        );
    }
}

#[test]
fn a_saved_plan_carries_the_probe_and_the_scales() {
    let scratch = tiny();
    scratch.ok("quantize in.gguf whole/q.gguf --to q3_k_s --equalize --split-max-size 200k --save-plan plan.json");
    // With no vocabulary to make tokens with, this copy could not be probed.
    TINY.random().text("tokenizer.ggml.model", "other").write(&scratch.path("mute.gguf"));
    scratch.refuses("quantize mute.gguf --to q3_k_s --probe", &["cannot run"]);
    scratch.ok("quantize mute.gguf mute/q.gguf --plan plan.json");
    scratch.ok("inspect mute/q-00001-of-00003.gguf --against whole/q-00001-of-00003.gguf --max-error 0");
    for shard in 1..=3 {
        scratch.ok(&format!("quantize in.gguf jobs/q.gguf --plan plan.json --only-shard {shard}"));
        let name = format!("q-0000{shard}-of-00003.gguf");
        assert!(scratch.read(&format!("jobs/{name}")) == scratch.read(&format!("whole/{name}")), "{name}");
    }
    scratch.refuses("quantize in.gguf --plan plan.json --no-equalize", &["make a new plan"]);
    scratch.edit("plan.json", "\"attention_input\": \"", "\"attention_input\": \"00");
    scratch.refuses("quantize in.gguf --plan plan.json", &["does not fit", "attention_input"]);

    scratch.ok("quantize in.gguf --to turbo3 --no-equalize --save-plan plain.json --dry-run");
    assert_eq!(scratch.json("quantize in.gguf --plan plain.json")["equalized"], false);
}

#[test]
fn errors_and_importance_speak_of_the_original() {
    let scratch = with_outliers("granitemoe");
    let calibrate = "--to q4_0 --calibrate text.txt --chunks 2 --force";
    scratch.ok(&format!("quantize model plain.gguf {calibrate} --save-imatrix plain.i"));
    let report = scratch.json(&format!("quantize model q.gguf {calibrate} --equalize --save-imatrix equal.i"));
    scratch.ok("inspect equal.i --against plain.i --max-error 1e-3");
    let against = scratch.json("inspect q.gguf --against model");
    for name in ["blk.0.attn_v", "blk.3.ffn_up_exps", "blk.3.ffn_down_exps"] {
        let [reported, found] = [&report, &against].map(|report| tensor(report, name)["rel_rmse"].as_f64().unwrap());
        assert!((reported / found - 1.0).abs() < 1e-4, "{name}: {reported} against {found}");
    }

    // The original's matrix gives the same blocks, whether the scales were applied in this run or in an earlier one.
    scratch.ok("quantize model equal.gguf --to f32 --equalize --imatrix plain.i");
    scratch.ok("quantize model once.gguf --to q4_0 --pure --equalize --imatrix plain.i");
    scratch.ok("quantize equal.gguf twice.gguf --to q4_0 --pure --imatrix plain.i");
    scratch.ok("inspect once.gguf --against twice.gguf --max-error 0");
}

#[test]
fn pruning_and_size_targets_keep_the_scales_right() {
    let scratch = with_outliers("llama");
    scratch.ok("quantize model plain.gguf --to f32 --prune-layers 1");
    scratch.ok("quantize model equal.gguf --to f32 --prune-layers 1 --equalize");
    scratch.ok("inspect equal.gguf --against plain.gguf --max-error 1e-6");
    let report = scratch.json("quantize model sized.gguf --target-size 130k --equalize");
    assert!(report["equalized"] == true && scratch.read("sized.gguf").len() <= 130_000);
    scratch.ok("inspect sized.gguf --against model --max-error 0.3");
}

#[test]
fn no_scale_leaves_the_range_of_f16_or_touches_a_dead_column() {
    let mut family = Family::named("llama");
    let mut set = |tensor: &str, index: usize, value| {
        family.tensors.iter_mut().find(|(name, ..)| *name == format!("model.layers.0.{tensor}.weight")).unwrap().2
            [index] = value;
    };
    // Columns 0 and 1 have huge inputs and column 2 tiny ones, so each would be scaled far; 3 has no gain, and 4 no input.
    set("self_attn.q_proj", 0, 30000.0);
    set("input_layernorm", 1, 2e-3);
    set("input_layernorm", 2, 30000.0);
    set("input_layernorm", 3, 0.0);
    let scratch = checkpoint::of_family(&family);
    let mut inputs = vec![1.0; 64];
    inputs[..6].copy_from_slice(&[1e30, 1e10, 1e-6, 1e10, 0.0, 1e10]);
    imatrix(&[("blk.0.attn_q.weight", inputs, &[1.0])]).write(&scratch.path("i.gguf"));
    scratch.ok("quantize model out.gguf --to f16 --equalize --imatrix i.gguf");
    let scales = scales(&scratch, "out.gguf", "attention_input");
    assert!(scales[0] <= 1 && (1..=16).contains(&scales[1]) && scales[2] >= -1 && scales[5] > 30, "{:?}", &scales[..6]);
    assert_eq!(scales[3..5], [0, 0]);
    let gains = weights_of(&scratch.model("out.gguf"), "blk.0.attn_norm.weight");
    assert!(gains.iter().all(|gain| *gain == 0.0 || (6.2e-5..65504.0).contains(&gain.abs())));
}

#[test]
fn weights_on_a_formats_grid_stay_on_it() {
    let mut family = Family::named("llama");
    for (seed, (.., weights)) in
        (1..).zip(family.tensors.iter_mut().filter(|(name, ..)| name.contains("up_proj.weight")))
    {
        let codes = noise(seed, weights.len() as u64).into_iter().map(|draw| (draw * 60.0).round().clamp(-7.0, 7.0));
        *weights = codes.enumerate().map(|(index, code)| if index % 32 == 0 { -8.0 } else { code } / 16.0).collect();
    }
    let scratch = checkpoint::of_family(&family);
    let report = scratch.json("quantize model out.gguf --to q4_0 --pure --equalize");
    assert!(report["equalized"] == true && tensor(&report, "blk.2.ffn_up")["rel_rmse"] == 0.0);
    assert_eq!(scales(&scratch, "out.gguf", "feed_forward_hidden"), [0; 0]);
}

#[test]
fn damaged_scales_are_refused() {
    let scratch = Scratch::with(&TINY.random().array("qtool.equalize.attention_input", 1, &[vec![3]]));
    scratch.refuses("quantize in.gguf --to f16", &["in.gguf", "cannot undo", "1 values", "512"]);
    let scratch = Scratch::with(&TINY.random().number("qtool.equalize.future", 1));
    scratch.refuses("inspect in.gguf --against in.gguf", &["newer qtool"]);
}

#[test]
fn shards_that_were_equalized_differently_are_not_one_model() {
    let scratch = tiny();
    let quantize = "quantize in.gguf q.gguf --to q4_polar --split-max-size 200k";
    scratch.ok(quantize);
    scratch.ok("inspect q-00001-of-00003.gguf --check");
    scratch.ok(&format!("{quantize} --no-equalize --only-shard 2 --force"));
    scratch.refuses("quantize q-00001-of-00003.gguf --to f16", &["q-00002", "another run than the first"]);
}

#[test]
fn what_an_importance_matrix_leaves_out_is_probed() {
    let scratch = with_outliers("llama");
    imatrix(&[("blk.0.attn_output.weight", vec![1.0; 64], &[1.0])]).write(&scratch.path("i.gguf"));
    scratch.ok("quantize model partly.gguf --to f32 --equalize --imatrix i.gguf");
    scratch.ok("quantize model probed.gguf --to f32 --equalize");
    let [partly, probed] = ["partly.gguf", "probed.gguf"].map(|file| scales(&scratch, file, "attention_input"));
    assert!(partly == probed && probed.iter().any(|&entry| entry != 0));
}

#[test]
fn equalizing_that_does_nothing_says_so_and_a_copy_keeps_its_types() {
    let scratch = tiny();
    let warnings = |command| scratch.json(command)["warnings"].to_string();
    assert_says(&warnings("quantize in.gguf k.gguf --to q4_k_s --pure --equalize"), &["--equalize moves nothing"]);
    assert_eq!(scratch.json("inspect k.gguf")["equalized"], false);
    let copy = scratch.json("quantize in.gguf equal.gguf --to copy --equalize");
    assert!(copy["equalized"] == true && tensor(&copy, "blk.0.attn_q")["to"] == "f16");
    assert_says(&warnings("quantize equal.gguf again.gguf --to q4_0 --equalize"), &["equalized already"]);
    assert_says(&scratch.ok("inspect equal.gguf").stdout, &["Equalized"]);
}
