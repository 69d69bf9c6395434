//! `qtool verify`, on whatever adapter the machine has.

use qtool::format::Format;

use crate::support::models::TINY;
use crate::support::{Run, Scratch, assert_says, entries};

const SHADER: &str = "q4_0_matvec.wgsl";

pub fn with_example() -> Scratch {
    let scratch = Scratch::new();
    scratch.copy_from("examples/kernels");
    scratch
}

/// A kernel is an op joined to a decoder. Every pair of them would take minutes more to compile on a software adapter.
#[test]
fn every_format_passes_every_case_of_dequant_and_matvec() {
    let report = Scratch::new().json("verify --op dequant,matvec");
    for format in Format::all().filter(|format| format.can_decode()) {
        for op in ["dequant", "matvec"] {
            let mut cases = entries(&report["cases"]);
            assert!(cases.any(|case| case["format"] == format.name() && case["op"] == op), "{format} {op}");
        }
    }
    assert!(
        (1..=8).all(|tokens| entries(&report["cases"]).any(|case| case["op"] == "matvec" && case["tokens"] == tokens))
    );
}

#[test]
fn the_other_ops_pass_every_case_with_each_kind_of_decoder() {
    let scratch = Scratch::new();
    scratch.ok("verify --op swiglu,matmul,experts,get_rows --format turbo3,q4_k,iq4_nl,iq2_xs,f16");
    scratch.ok("verify --op scores,attention");
}

#[test]
fn the_kernels_of_the_forward_pass_are_held_to_the_cpus() {
    let report = Scratch::new().json("verify --forward");
    assert!(entries(&report["forward"]).any(|case| case["kernel"] == "attend" && case["passed"] == true));
    assert_eq!(entries(&report["cases"]).len(), 0);
}

#[test]
fn a_models_own_tensors_pass() {
    let scratch = Scratch::with(&TINY.random());
    scratch.ok("quantize in.gguf q.gguf --to q4_polar");
    let report = scratch.json("verify q.gguf --activations f32");
    for (op, tensor) in [
        ("dequant", "token_embd.weight"),
        ("get_rows", "token_embd.weight"),
        ("matvec", "blk.1.attn_v.weight"),
        ("swiglu", "blk.0.ffn_gate.weight"),
    ] {
        assert!(
            entries(&report["cases"]).any(|case| case["op"] == op && case["case"] == tensor && case["passed"] == true)
        );
    }
    scratch.refuses("verify q.gguf --format q4_0", &["nothing is selected"]);
}

#[test]
fn manifests_describe_kernels_of_every_convention_and_language() {
    let scratch = with_example();
    scratch.copy_from("testdata/kernels");
    for (manifest, case) in [
        ("right", "folded-grid"),
        ("polar_scores", "several-heads"),
        ("turbo3_scores", "token-stride"),
        ("mxfp4_dequant", "large-scales"),
        ("q1_0_swiglu", "many-workgroups"),
    ] {
        let others = "realistic,subnormal-scales,every-code,one-row,unaligned-offset,split-binding";
        let report = scratch.json(&format!("verify --kernel {manifest}.toml --case {case},{others}"));
        assert!(entries(&report["cases"]).any(|entry| entry["case"] == case), "{manifest}");
    }
}

#[test]
fn a_failure_is_explained_and_its_command_repeats_it() {
    let scratch = with_example();
    let run = scratch.run("verify --kernel wrong.toml --seed 7 --junit report.xml").exits(1);
    assert_says(&run.stdout, &["subnormal scale", "0.5000 times", "worst:", "with scale"]);
    assert_says(&scratch.text("report.xml"), &["failures=\"1\"", "<testcase name=\"subnormal-scales\""]);

    let line = |text: &str, label: &str| text.lines().find_map(|line| line.split_once(label)).unwrap().1.to_owned();
    let again = scratch.run(&line(&run.stdout, "repeat:  qtool")).exits(1);
    assert_eq!(line(&again.stdout, "worst:"), line(&run.stdout, "worst:"));
    assert_says(&again.stdout, &["1 of 1 case"]);
}

#[test]
fn a_reduction_that_assumes_subgroups_of_32_is_caught() {
    let scratch = with_example();
    scratch.edit(SHADER, "sums[thread] = sum;", "sums[thread] = select(0.0, subgroupAdd(sum), thread == 0u);");
    let adapters = scratch.json("adapters");
    let is_narrow = |adapter: &serde_json::Value| adapter["subgroup_sizes"][1].as_u64().is_some_and(|size| size < 32);
    let index = entries(&adapters["adapters"])
        .position(is_narrow)
        .expect("this needs an adapter with narrow subgroups, such as lavapipe");
    assert_says(
        &scratch.run(&format!("verify --kernel right.toml --adapter {index}")).exits(1).stdout,
        &["out of tolerance"],
    );
}

#[test]
fn a_result_that_does_not_repeat_fails() {
    let scratch = with_example();
    // The weights outlive a run, so a counter kept after them tells the runs apart.
    scratch.edit(SHADER, "read> weights", "read_write> weights");
    scratch.edit(SHADER, "= total;", "= total * (1.0 + f32(weights[arrayLength(&weights) - 1u] & 1u) * 2e-7); weights[arrayLength(&weights) - 1u] = 0u;");
    let run = scratch.run("verify --kernel right.toml --case realistic").exits(1);
    assert!(run.stdout.contains("second run") && !run.stdout.contains("out of tolerance"), "{}", run.stdout);
}

#[test]
fn a_grid_of_one_dimension_fails_unless_the_manifest_declares_the_limit() {
    let scratch = with_example();
    scratch.edit("right.toml", "\"min(rows, max_groups)\", \"ceil_div(rows, max_groups)\"", "\"rows\", 1");
    assert_says(
        &scratch.run("verify --kernel right.toml --case many-workgroups").exits(1).stdout,
        &["65535", "shapes.when"],
    );
    scratch.write("right.toml", scratch.text("right.toml") + "shapes.when = 'rows <= 65535'");
    scratch.refuses("verify --kernel right.toml --case many-workgroups", &["nothing is selected"]);
}

#[test]
fn tolerances_come_from_the_most_specific_place() {
    let scratch = with_example();
    let wrong = "verify --kernel wrong.toml --case subnormal-scales --tolerances t.toml";
    scratch.write(
        "t.toml",
        "\u{feff}nmse = 1\r\n[MatVec]\r\nrtol = 0\r\n[matvec.Q4-0]\r\nrtol = 0.9\r\n[dequant]\r\nrtol = 0\r\n",
    );
    scratch.ok(wrong);
    scratch.run(&format!("{wrong} --rtol 1e-3")).exits(1);
    scratch.run(&format!("{wrong} --nmse 1e-12")).exits(1);
    scratch.ok(&format!("{wrong} --rtol 0 --atol 1"));

    for (contents, words) in [
        ("rtoll = 1", "did you mean rtol"),
        ("[matvek]\nrtol = 1", "did you mean matvec"),
        ("[q4_0.q8_0]\nrtol = 1", "one op, one format"),
        ("rtol = inf", "finite"),
        ("[q4_0.matvec]\nrtol = 1\n[matvec.q4_0]\nrtol = 2", "twice"),
        ("rtol = ", "line 1"),
    ] {
        scratch.write("t.toml", contents);
        scratch.refuses(wrong, &["t.toml", words]);
    }
    scratch.refuses("verify --rtol nan", &["finite"]);
}

#[test]
fn a_bad_manifest_or_shader_says_what_is_wrong() {
    for (file, from, to, words) in [
        (SHADER, "let token = group.z;", "let token = grup.z;", &["q4_0_matvec.wgsl:37", "grup"][..]),
        ("right.toml", "workgroups =", "workgroup =", &["right.toml", "unknown field"]),
        ("right.toml", "\"blocks_per_row\"", "\"block_per_row\"", &["line 12", "did you mean blocks_per_row"]),
        ("right.toml", "\"weight_offset\", ", "", &["4 words", "gives 3"]),
        ("right.toml", "binding = 3", "binding = 4", &["binding 3"]),
        ("right.toml", "\"input\"", "\"rotated_input\"", &["no rotation"]),
        ("right.toml", "op = ", "entry = \"run\"\nop = ", &["entry point", "main"]),
        ("right.toml", "\"rows\", \"blocks", "\"1 / (rows - rows)\", \"blocks", &["divides by zero"]),
        ("right.toml", "q4_0_matvec.wgsl", "missing.wgsl", &["missing.wgsl"]),
    ] {
        let scratch = with_example();
        scratch.edit(file, from, to);
        scratch.refuses("verify --kernel right.toml", words);
    }
}

#[test]
fn being_unable_to_run_is_not_a_pass() {
    let scratch = with_example();
    scratch.refuses("verify --format q4_k --op scores", &["nothing is selected"]);
    scratch.refuses("verify --kernel right.toml --format q8_0", &["nothing is selected"]);
    scratch.refuses("verify --kernel right.toml --case one-ho", &["did you mean one-hot?"]);
    scratch.refuses("verify --adapter nonesuch", &["qtool adapters"]);

    // This backend is not compiled in, so there is no adapter.
    let without_gpu = |arguments| Run::from(scratch.command(arguments).env("WGPU_BACKEND", "gl").output().unwrap());
    for command in ["verify", "bench", "adapters"] {
        assert_says(&without_gpu(command).exits(2).stderr, &["no GPU adapter", "mesa-vulkan-drivers"]);
    }
    without_gpu("formats").exits(0);
}

#[test]
fn a_kernel_that_wants_round_shapes_still_meets_every_kind_of_data() {
    for when in ["cols % 2048 == 0", "rows % 128 == 0 && cols == 256"] {
        let scratch = with_example();
        scratch.write("wrong.toml", format!("{}shapes.when = '{when} && tokens < 8'", scratch.text("wrong.toml")));
        let report = scratch
            .run("verify --kernel wrong.toml --case subnormal-scales,8-tokens --junit r.xml --json")
            .exits(1)
            .json();
        assert_says(&scratch.text("r.xml"), &["<skipped", "case 8-tokens"]);
        assert!(entries(&report["left_out"]).any(|name| name == "q4_0 matvec, case 8-tokens"));
    }
}

#[test]
fn a_report_never_replaces_a_shader_or_a_model() {
    let scratch = with_example();
    TINY.hollow().write(&scratch.path("model.gguf"));
    for flag in ["verify --junit", "bench --html"] {
        scratch.refuses(&format!("{flag} {SHADER} --kernel right.toml"), &["would be lost"]);
        scratch.refuses(&format!("{flag} model.gguf"), &["is a model"]);
    }
    scratch.refuses("bench --save same --csv ./same", &["two reports"]);
}
