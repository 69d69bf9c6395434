//! Users' shaders as real projects write them, suites of them, and the bugs that wgpu would hide.

use crate::support::{Scratch, assert_says, entries};
use crate::verify::with_example;

const SHADER: &str = "q4_0_matvec.wgsl";
const ALL_BARRIERS: &str = "for (uint stride = 1u;";
const NONE_WITHIN_8: &str =
    "for (uint s = 1u; s < 8u; s *= 2u) if (thread % (2u * s) == 0u) sums[thread] += sums[thread + s];
    for (uint stride = 8u;";

const SUM_BY_SUBGROUPS: &str = "
@group(0) @binding(0) var<storage, read> weights: array<f32>;
@group(0) @binding(1) var<storage, read> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;
@group(0) @binding(3) var<uniform> cols: u32;

@compute @workgroup_size(32)
fn main(@builtin(workgroup_id) row: vec3u, @builtin(local_invocation_index) thread: u32) {
    var sum = 0.0;
    for (var i = thread; i < cols; i += 32u) { sum += weights[row.x * cols + i] * input[i]; }
    sum = subgroupAdd(sum);
    if thread == 0u { output[row.x] = sum; }
}";

fn with_tree() -> Scratch {
    let scratch = Scratch::new();
    scratch.copy_from("testdata/kernels");
    scratch
}

fn append(scratch: &Scratch, name: &str, text: &str) {
    scratch.write(name, scratch.text(name) + text);
}

#[test]
fn glsl_and_spirv_take_includes_constants_and_aliases() {
    let scratch = with_tree();
    for shader in ["tree.comp", "tree.spv"] {
        scratch.write("this.toml", scratch.text("tree.toml").replace("tree.comp", shader));
        let report = scratch.json("verify --kernel this.toml");
        assert!(entries(&report["cases"]).any(|case| case["case"] == "unaligned-offset"));
        // With 12 threads, the tree adds what lies beyond the array.
        scratch.edit("this.toml", "0 = 16", "THREADS = 12");
        assert_says(&scratch.run("verify --kernel this.toml --case realistic").exits(1).stdout, &["workgroup memory"]);
        scratch.edit("this.toml", "THREADS", "TREADS");
        scratch.refuses("verify --kernel this.toml", &["no specialization constant \"TREADS\""]);
    }
}

#[test]
fn glsl_keeps_its_default_size_and_its_include_guards() {
    let scratch = with_tree();
    scratch.edit("tree.toml", "constants = { 0 = 16 }", "");
    scratch.edit("tree.comp", "layout(constant_id = 0) const uint THREADS = 1;", "const uint THREADS = 16;");
    scratch.edit("tree.comp", "local_size_x_id = 0", "local_size_x = 16, local_size_x_id = 0");
    let again = "#include \"q4_0.glsl\"\n".repeat(2);
    scratch.write("q4_0.glsl", format!("#ifndef ONCE\n#define ONCE\n{again}{}#endif\n", scratch.text("q4_0.glsl")));
    scratch.ok("verify --kernel tree.toml --case model-row");
}

#[test]
fn planted_bugs_that_leave_wgpus_results_right_are_caught() {
    for (from, to, case, words) in [
        ("    sums[thread] = 0.0;\n", "", "realistic", "`sums` in workgroup memory was never written"),
        (
            "outputs[row] = sums[0];",
            "outputs[row] = sums[0] + float(weights[99999999u] == 12345u);",
            "realistic",
            "read outside binding 0",
        ),
        (
            "sums[thread] = 0.0;",
            "sums[thread] = 0.0; if (p.rows == 37u) outputs[99999999u] = 1.0;",
            "realistic",
            "wrote outside binding 2",
        ),
        (
            ALL_BARRIERS,
            NONE_WITHIN_8,
            "model-row",
            "a race on `sums` in workgroup memory: thread 1 writes it at tree.comp:32",
        ),
        (
            "        barrier();",
            "        if (thread < 8u) barrier();",
            "realistic",
            "only 8 of a workgroup's 16 threads reach the barrier",
        ),
        ("stride < THREADS; stride *= 2u", "stride != 3u; stride = stride % 2u + 1u", "one-row", "does not end"),
        ("= sums[0];", "= sums[0] + inputs[p.blocks_per_row * 32u + 5u];", "realistic", "read outside binding 1"),
        ("(p.first_block + index)", "(p.first_block + (index & 0xfffffu))", "many-blocks", "only the last 32 rows"),
    ] {
        let scratch = with_tree();
        scratch.edit("tree.comp", from, to);
        let run = scratch.run(&format!("verify --kernel tree.toml --adapter llvmpipe --case {case}")).exits(1);
        assert_says(&run.stdout, &[words]);
    }
}

#[test]
fn a_kernel_may_rely_on_robust_reads_and_on_wide_subgroups() {
    let scratch = with_tree();
    scratch.edit("tree.comp", "= sums[0];", "= sums[0] + float(weights[99999999u] == 12345u);");
    scratch.edit("tree.comp", ALL_BARRIERS, NONE_WITHIN_8);
    append(&scratch, "tree.toml", "robust_reads = true\nmin_subgroup_size = 8\n");
    scratch.ok("verify --kernel tree.toml --adapter llvmpipe --case model-row");
    scratch.edit("tree.toml", "size = 8", "size = 4");
    assert_says(
        &scratch.run("verify --kernel tree.toml --adapter llvmpipe --case model-row").exits(1).stdout,
        &["a race"],
    );
}

#[test]
fn a_kernel_for_subgroups_of_32_passes_with_no_gpu_when_its_manifest_says_so() {
    let scratch = with_tree();
    scratch.write("sum.wgsl", SUM_BY_SUBGROUPS);
    let bindings = "bindings = [{ binding = 0, holds = 'weights' }, { binding = 1, holds = 'input' }, { binding = 2, holds = 'output' }, { binding = 3, holds = 'params' }]";
    scratch.write(
        "sum.toml",
        format!(
            "shader = 'sum.wgsl'\nop = 'matvec'\nformat = 'f32'\n{bindings}\nparams = ['cols']\nworkgroups = ['rows']\n"
        ),
    );
    let command = "verify --kernel sum.toml --adapter llvmpipe --case realistic,model-row,one-hot";
    assert_says(&scratch.run(command).exits(1).stdout, &["wrong with subgroups of 4", "min_subgroup_size = 32"]);
    append(&scratch, "sum.toml", "min_subgroup_size = 32\n");
    let report = scratch.json(command);
    assert_eq!(Vec::from_iter(entries(&report["cases"]).map(|case| &case["interpreted"])), [true; 3]);
}

#[test]
fn a_build_or_a_shader_that_takes_too_long_is_an_error_and_the_reports_say_so() {
    let scratch = with_example();
    scratch.write("slow.toml", scratch.text("right.toml").replace("op =", "build = ['sleep', '60']\nop ="));
    let run =
        scratch.run("verify --kernel slow.toml --kernel right.toml --case one-row --timeout 3 --junit r.xml").exits(2);
    assert_says(&run.stderr, &["did not finish in 3 s"]);
    assert_says(&scratch.text("r.xml"), &["<error", "one-row"]);
}

#[test]
fn what_was_skipped_fails_only_when_that_is_asked_for() {
    let scratch = with_example();
    let command = "verify --kernel right.toml --adapter llvmpipe --case one-row,up-matrix --markdown r.md";
    assert_says(&scratch.run(command).exits(0).stdout, &["1 skipped"]);
    scratch.run(&format!("{command} --fail-on-skip")).exits(1);
    assert_says(&scratch.text("r.md"), &["Failed", "too large"]);
    let report = scratch.json("verify --kernel right.toml --shape 7x352 --fail-on-skip");
    assert!(entries(&report["cases"]).all(|case| case["rows"] == 7 && case["cols"] == 352));
}

#[test]
fn a_right_kernel_whose_loops_lavapipe_cuts_is_not_called_wrong() {
    let scratch = with_example();
    let idle = "var sum = 0.0; var noise = row; for (var i = 0u; i < params.blocks_per_row * 300u; i++) { noise = noise * noise + i; } sum = f32(noise == 2u && row > 1000u);";
    scratch.edit(SHADER, "var sum = 0.0;", idle);
    let report = scratch.json("verify --kernel right.toml --adapter llvmpipe --case one-row,long-row");
    assert_eq!((&report["cases"][0]["case"], &report["skipped"][0]["case"]), (&"one-row".into(), &"long-row".into()));
    assert_says(&report["skipped"][0]["reason"].to_string(), &["loops"]);
}

#[test]
fn wgsl_is_preprocessed_for_each_format() {
    let scratch = with_example();
    std::fs::create_dir(scratch.path("more")).unwrap();
    scratch.write(
        "more/sizes.inc",
        "#if defined(IS_Q4_0) && !defined IS_Q8_0 /* why */\n#define SIZE 18u // bytes\n#else\n#define SIZE 34u\n#endif\n",
    );
    scratch.write(
        "sum.wgsl",
        "enable subgroups;\n#include \"sizes.inc\"\n".to_owned() + &scratch.text(SHADER).replace("18u", "SIZE"),
    );
    scratch.edit("right.toml", SHADER, "built-{format}.wgsl");
    scratch.edit("right.toml", "format = \"q4_0\"", "format = [\"q4_0\", \"q8_0\"]");
    append(
        &scratch,
        "right.toml",
        "build = ['cp', 'sum.wgsl', 'built-{format}.wgsl']\ninclude = 'more'\ndefines = { 'IS_{FORMAT}' = true }\n",
    );
    let report = scratch.run("verify --kernel right.toml --case realistic --json").exits(1).json();
    let verdicts: Vec<_> =
        entries(&report["cases"]).map(|case| format!("{} {}", case["format"], case["passed"])).collect();
    assert_eq!(verdicts, ["\"q4_0\" true", "\"q8_0\" false"]);

    for (included, words) in [
        ("\nconst oops = nonesuch;", &["sizes.inc:2", "nonesuch"][..]),
        ("#include \"sizes.inc\"", &["includes itself"]),
        ("#include \"gone.inc\"", &["sizes.inc:1", "gone.inc is not"]),
        ("#ifdef A", &["no #endif"]),
        ("#define TWICE(x) x x", &["`build`"]),
    ] {
        scratch.write("more/sizes.inc", format!("{included}\n#define SIZE 18u"));
        scratch.refuses("verify --kernel right.toml", words);
    }
    scratch.edit("right.toml", "'sum.wgsl'", "'gone.wgsl'");
    scratch.refuses("verify --kernel right.toml", &["cp gone.wgsl", "ended with"]);
}

#[test]
fn what_wgpu_cannot_run_is_refused_in_those_words() {
    let scratch = with_tree();
    scratch.edit("q4_0.glsl", "uint weights[]", "uint8_t weights[]");
    // `OpCapability Int8`, after the header.
    let spirv = scratch.read("tree.spv");
    scratch.write("bytes.spv", [&spirv[..20], &[17, 0, 2, 0, 39, 0, 0, 0], &spirv[20..]].concat());
    scratch.write("bytes.toml", scratch.text("tree.toml").replace("tree.comp", "bytes.spv"));
    for manifest in ["tree", "bytes"] {
        scratch.refuses(&format!("verify --kernel {manifest}.toml"), &["8-bit storage", "ggml", "`command`"]);
    }
}

#[test]
fn inputs_come_as_f16_or_q8_1_and_are_judged_as_such() {
    let from_f16 = "unpack2x16float(input[i / 2u])[i % 2u]";
    let from_q8_1 =
        "unpack2x16float(input[i / 32u * 9u]).x * f32(unpack4xI8(input[i / 32u * 9u + 1u + i % 32u / 4u])[i % 4u])";
    for (holds, load, precision) in [("input_f16", from_f16, "f16_operands"), ("input_q8_1", from_q8_1, "q8")] {
        let scratch = with_example();
        let shader = scratch
            .text(SHADER)
            .replace("input: array<f32>", "input: array<u32>")
            .replace("input[first + j]", "x(first + j)");
        scratch.write(
            SHADER,
            shader.replace("input[first + j + 16u]", "x(first + j + 16u)")
                + &format!("fn x(i: u32) -> f32 {{ return {load}; }}"),
        );
        scratch.edit("right.toml", "\"input\"", &format!("{holds:?}"));
        let command = "verify --kernel right.toml --case realistic,one-hot,3-tokens,large-activations";
        let report = scratch.json(command);
        assert_eq!(
            (&report["cases"][0]["precision"], &report["skipped"][0]["case"]),
            (&precision.into(), &"large-activations".into())
        );
        scratch.run(&format!("{command} --precision f32")).exits(1);
    }
}

#[test]
fn a_shader_gets_the_experts_indices() {
    let scratch = with_example();
    scratch.write(SHADER, scratch.text(SHADER) + "@group(0) @binding(4) var<storage, read> experts: array<u32>;");
    scratch.edit(
        SHADER,
        "(row * params.blocks_per_row",
        "((experts[token] * params.rows + row) * params.blocks_per_row",
    );
    scratch.edit("right.toml", "\"matvec\"", "\"experts\"");
    scratch.refuses("verify --kernel right.toml", &["needs a binding that holds \"indices\""]);
    scratch.edit("right.toml", "bindings = [", "bindings = [{ binding = 4, holds = 'indices' },");
    scratch.ok("verify --kernel right.toml --case realistic,many-experts,split-binding");
}

#[test]
fn a_suite_has_one_report_with_its_skips_and_expected_failures() {
    let scratch = with_example();
    let suite =
        "verify --kernel right.toml --kernel wrong.toml --case realistic,subnormal-scales,one-row --junit r.xml --json";
    append(&scratch, "wrong.toml", "[[skip]]\ncase = 'one-row'\nreason = 'not today'\n");
    let report = scratch.run(suite).exits(1).json();
    let failed: Vec<_> =
        entries(&report["cases"]).filter(|case| case["passed"] == false).map(|case| &case["kernel"]).collect();
    assert_eq!((failed, &report["skipped"][0]["reason"]), (vec![&"wrong".into()], &"not today".into()));

    let expectation = "[[expect_fail]]\ncase = 'subnormal-scales'\nreason = 'a known slip'\n";
    append(&scratch, "wrong.toml", expectation);
    scratch.ok(suite);
    assert_says(&scratch.text("r.xml"), &["right: q4_0 matvec", "failed as expected: a known slip", "not today"]);
    append(&scratch, "right.toml", &expectation.replace("'subnormal-scales'", "['subnormal-scales', 'one-row']"));
    scratch.ok("verify --kernel right.toml --case one-row");
    assert_says(&scratch.run(suite).exits(1).stdout, &["take it out of `expect_fail`"]);
    scratch.refuses("verify --kernel right.toml --kernel right.toml", &["two kernels"]);
}
