//! `qtool verify --init`.

use crate::support::{Scratch, assert_says, entries};
use crate::verify::with_example;

const SHADER: &str = "q4_0_matvec.wgsl";
const FEW_CASES: &str = "--case realistic,one-row,folded-grid";

fn with_test_kernels() -> Scratch {
    let scratch = with_example();
    scratch.copy_from("testdata/kernels");
    for name in scratch.files().into_iter().filter(|name| name.ends_with(".toml")) {
        std::fs::remove_file(scratch.path(&name)).unwrap();
    }
    scratch
}

#[test]
fn drafts_work_as_they_are_written_and_replace_nothing() {
    let scratch = with_test_kernels();
    let command = format!("verify {FEW_CASES} --init {SHADER} mxfp4_dequant.wgsl q1_0_swiglu.wgsl");
    let report = scratch.json(&command);
    assert!(entries(&report["drafts"]).all(|draft| draft["outcome"] == "works"), "{}", report["drafts"]);
    assert_says(&scratch.text("q4_0_matvec.toml"), &["\"weight_offset\"", "\"tokens\"]"]);
    assert_says(&scratch.text("mxfp4_dequant.toml"), &["padding = { after = 1, bytes = 3 }  # CHECK"]);
    assert_eq!(entries(&scratch.json(&format!("verify --kernel . {FEW_CASES}"))["kernels"]).count(), 3);

    scratch.write("q4_0_matvec.toml", "mine");
    scratch.refuses(&command, &["exists already"]);
    std::fs::remove_file(scratch.path("q1_0_swiglu.toml")).unwrap();
    assert_says(&scratch.ok(&command).stdout, &["q4_0_matvec.toml already exists", "Wrote q1_0_swiglu.toml"]);
    assert_eq!(scratch.text("q4_0_matvec.toml"), "mine");
}

/// Windows allows no such name.
#[cfg(unix)]
#[test]
fn what_no_name_tells_is_found_by_trial_and_what_no_trial_tells_is_marked() {
    let scratch = with_example();
    let mut text =
        Vec::from_iter(scratch.text(SHADER).lines().filter(|line| !line.starts_with("//")).map(String::from))
            .join("\n");
    for (from, to) in [
        ("blocks_per_row", "extent"),
        ("weights", "first"),
        ("input", "second"),
        ("grid_width: u32,", "grid_width: u32, spare: u32"),
    ] {
        text = text.replace(from, to);
    }
    scratch.write("a \"kernel\".wgsl", format!("// for q4_0\n{text}"));
    let said = scratch.shell(&format!("qtool verify {FEW_CASES} --init a*.wgsl")).exits(0).stdout;
    let draft = scratch.text("a \"kernel\".toml");
    assert_says(&draft, &["\"blocks_per_row\",  # extent", "\"weights\" },  # first", "# CHECK spare"]);
    assert_eq!(draft.matches("CHECK").count(), 1, "{draft}");
    assert_says(&said, &["CHECK spare"]);
}

#[test]
fn a_shader_that_is_wrong_however_it_is_called_gets_a_marked_draft_and_no_pass() {
    let scratch = with_example();
    scratch.edit(SHADER, "codes >> 4u) - 8.0", "codes >> 4u) - 7.0");
    scratch.write("broken.wgsl", "fn main( {");
    let run = scratch.run(&format!("verify --init {SHADER} broken.wgsl --junit r.xml")).exits(1);
    assert_says(&run.stdout, &["DOES NOT WORK", "No manifest for broken.wgsl"]);
    assert!(scratch.text("q4_0_matvec.toml").starts_with("# CHECK") && !scratch.path("broken.toml").exists());
    assert_says(&scratch.text("r.xml"), &["failures=\"2\""]);
    scratch.run("verify --kernel q4_0_matvec.toml --case realistic").exits(1);
    scratch.refuses("verify --init right.toml", &["no shader"]);
    scratch.refuses("verify --init absent.wgsl", &["absent.wgsl"]);
}

#[test]
fn a_shader_with_an_axis_for_tokens_is_never_drafted_for_one() {
    let scratch = Scratch::new();
    let shader = "
        struct Sizes { M: u32, N: u32, K: u32 }
        @group(0) @binding(0) var<storage, read> A: array<f32>;
        @group(0) @binding(1) var<storage, read> B: array<f32>;
        @group(0) @binding(2) var<storage, read_write> C: array<f32>;
        @group(0) @binding(3) var<uniform> size: Sizes;
        @compute @workgroup_size(8, 4)
        fn main(@builtin(global_invocation_id) at: vec3u) {
            if at.x >= size.M || at.y >= size.N { return; }
            var sum = 0.0;
            for (var k = 0u; k < size.K; k++) { sum += A[at.x * size.K + k] * B[at.y * size.K + k]; }
            C[at.x * size.N + at.y] = sum;
        }";
    scratch.write("matmul_f32.wgsl", shader);
    scratch.ok("verify --case realistic --init matmul_f32.wgsl");
    assert_says(
        &scratch.text("matmul_f32.toml"),
        &["[\"ceil_div(tokens, 8)\", \"ceil_div(rows, 4)\"]", "\"input\" },  # A"],
    );
    scratch.write("wrong_f32.wgsl", shader.replace("A[at.x * size.K", "A[at.x * size.N"));
    assert_says(&scratch.run("verify --init wrong_f32.wgsl").exits(1).stdout, &["DOES NOT WORK"]);
}
