//! Folders of manifests, and the keys that real kernels need: passes, tables, repacking, strides and lengths.

use crate::forks::with_format;
use crate::support::{Scratch, assert_says, entries};
use crate::verify::with_example;

const SHADER: &str = "q4_0_matvec.wgsl";

const STRIDED: &str = "
struct Params { rows: u32, cols: u32, row_stride: u32, input_at: u32, input_stride: u32, output_at: u32, output_stride: u32 }
@group(0) @binding(0) var<storage, read> weights: array<f32>;
@group(0) @binding(1) var<storage, read> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;
@group(0) @binding(3) var<uniform> p: Params;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) at: vec3u) {
    var sum = 0.0;
    for (var i = 0u; i < p.cols; i++) { sum += weights[at.x * p.row_stride + i] * input[p.input_at + at.y * p.input_stride + i]; }
    output[p.output_at + at.y * p.output_stride + at.x] = sum;
}";

const ATTENTION: &str = "
struct Params { length: u32, heads: u32, key_heads: u32, scale: f32 }
@group(0) @binding(0) var<storage, read> query: array<f32>;
@group(0) @binding(1) var<storage, read> keys: array<f32>;
@group(0) @binding(2) var<storage, read> values: array<f32>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;
@group(0) @binding(4) var<uniform> p: Params;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) at: vec3u) {
    let line = (at.y * p.heads + at.x) * SIZE;
    var sums: array<f32, SIZE>;
    var total = 0.0;
    for (var key = 0u; key < p.length + at.y; key++) {
        let first = (key * p.key_heads + at.x / (p.heads / p.key_heads)) * SIZE;
        var score = 0.0;
        for (var i = 0u; i < SIZE; i++) { score += query[line + i] * keys[first + i]; }
        total += exp(score * p.scale);
        for (var i = 0u; i < SIZE; i++) { sums[i] += exp(score * p.scale) * values[first + i]; }
    }
    for (var i = 0u; i < SIZE; i++) { output[line + i] = sums[i] / total; }
}";

fn bindings(contents: &str) -> String {
    let entry = |(binding, holds)| format!("{{ binding = {binding}, holds = '{holds}' }}");
    format!("bindings = [{}]\n", Vec::from_iter(contents.split(' ').enumerate().map(entry)).join(", "))
}

/// What a command that must fail says, while `from` in the file is `to`.
fn fails_with(scratch: &Scratch, (file, from, to): (&str, &str, &str), command: &str) -> String {
    let before = scratch.text(file);
    scratch.edit(file, from, to);
    let said = scratch.run(command).exits(1).stdout;
    scratch.write(file, before);
    said
}

#[test]
fn a_folder_stands_for_its_manifests_and_they_share_settings() {
    let scratch = with_format();
    scratch.write("Cargo.toml", "[package]\nname = 'theirs'");
    scratch.write("._matvec.toml", [0, 5, 22, 7]);
    scratch.write("shared.toml", scratch.text("shared.toml") + "[[skip]]\ncase = 'one-row'\nreason = 'shared'");
    scratch.write("dequant.toml", scratch.text("dequant.toml") + "skip = { case = 'one-block', reason = 'its own' }");
    for kernels in [".", "dequant.toml matvec.toml shared.toml"] {
        let run = scratch.ok(&format!("verify --kernel {kernels} --case realistic,one-row,one-block --json"));
        let (report, names) = (run.json(), ["dequant", "matvec"]);
        assert_eq!(Vec::from_iter(entries(&report["kernels"]).map(|kernel| &kernel["name"])), names);
        assert_eq!(
            Vec::from_iter(entries(&report["skipped"]).map(|case| &case["reason"])),
            ["shared", "its own", "shared"]
        );
        assert_eq!(run.stderr.contains("Cargo.toml is left out"), kernels == ".");
    }
    scratch.write("forgotten.wgsl", "");
    assert_says(&scratch.ok("verify --kernel . --case realistic").stderr, &["no manifest names ./forgotten.wgsl\n"]);
    scratch.edit("shared.toml", "params =", "parms =");
    scratch.refuses("verify --kernel matvec.toml", &["shared.toml", "line 4", "unknown field `parms`"]);
    scratch.write("shared.toml", "extends = 'matvec.toml'");
    scratch.refuses("verify --kernel matvec.toml", &["extends itself"]);
    scratch.write("shared.toml", "extends = '../other.toml'");
    scratch.refuses("verify --kernel matvec.toml", &["same folder"]);
    scratch.refuses("verify --kernel d6.wgsl", &["is a shader", "verify --init"]);
    Scratch::new().refuses("verify --kernel .", &["has no manifests"]);
}

#[test]
fn passes_run_in_order_and_find_their_scratch_poisoned() {
    let (scratch, command) = (with_format(), "verify --kernel matvec.toml --case realistic");
    let never = ("matvec.toml", "entry = \"multiply\"", "entry = \"multiply\"\nwhen = \"rows > 1000\"");
    assert_says(&fails_with(&scratch, never, command), &["NaN"]);
    assert_says(
        &fails_with(&scratch, ("matvec.toml", "4 * blocks", "2 * blocks"), command),
        &["wrote outside binding 5"],
    );
    scratch.edit("matvec.toml", "name = \"sums\"", "name = \"sum\"");
    scratch.refuses(command, &["pass 1", "no size for \"sum\""]);
}

#[test]
fn a_command_repacks_the_weights_and_a_table_comes_from_a_file() {
    let (scratch, command) = (with_example(), "verify --kernel right.toml --case realistic,split-binding");
    // The command turns the rows upside down, and the levels come from a table.
    let script = "import sys\nrows, cols = map(int, sys.argv[2:])\nassert sys.argv[1] == 'q4_0'\n\
                  sys.stdout.buffer.writelines([sys.stdin.buffer.read(cols // 32 * 18) for _ in range(rows)][::-1])";
    scratch.write("flip.py", script);
    scratch.edit("right.toml", "holds = \"weights\" },", "holds = \"weights\", repack = ['python3', 'flip.py', '{format}'] },\n{ binding = 4, holds = 'table', file = '{format}.bin' },");
    scratch.edit(SHADER, "(row * params.blocks_per_row", "((params.rows - 1u - row) * params.blocks_per_row");
    scratch.edit(SHADER, "(f32(codes & 15u) - 8.0)", "levels[codes & 15u]");
    scratch.write(SHADER, scratch.text(SHADER) + "@group(0) @binding(4) var<storage, read> levels: array<f32>;");
    scratch.refuses(command, &["q4_0.bin"]);
    let table = |middle: f32| Vec::from_iter((0..16u8).flat_map(|code| (f32::from(code) - middle).to_le_bytes()));
    scratch.write("q4_0.bin", table(8.0));
    scratch.ok(command);
    fails_with(&scratch, ("flip.py", "[::-1]", ""), command);
    scratch.write("q4_0.bin", table(7.5));
    scratch.run(command).exits(1);
    scratch.write("flip.py", "raise SystemExit('error: no such layout')");
    assert_says(&scratch.run(command).exits(2).stderr, &["`repack`", "no such layout"]);
}

#[test]
fn a_kernel_that_is_told_strides_is_held_to_each() {
    let (scratch, command) = (Scratch::new(), "verify --kernel k.toml --case realistic,unaligned-offset");
    scratch.write("k.wgsl", STRIDED);
    let manifest = "shader = 'k.wgsl'\nop = 'matvec'\nformat = 'f32'\nworkgroups = ['rows', 'tokens']\n\
        params = ['rows', 'cols', 'row_stride / 4', 'input_offset', 'input_stride', 'output_offset', 'output_stride']\n";
    scratch.write("k.toml", manifest.to_owned() + &bindings("weights input output params"));
    scratch.ok(command);
    for (from, to) in [
        ("* p.row_stride", "* p.cols"),
        ("* p.input_stride", "* p.cols"),
        ("* p.output_stride", "* p.rows"),
        ("p.input_at +", ""),
        ("p.output_at +", ""),
    ] {
        assert_says(&fails_with(&scratch, ("k.wgsl", from, to), command), &["1 of 2", "case unaligned-offset"]);
    }
    let spill =
        ("k.wgsl", "= sum;", "= sum; if at.x == 0u { output[p.output_at + at.y * p.output_stride + p.rows] = 0.0; }");
    assert_says(
        &fails_with(&scratch, spill, "verify --kernel k.toml --case unaligned-offset"),
        &["outside the lines of its output"],
    );
}

#[test]
fn attention_takes_its_length_and_scale_in_a_uniform_and_its_size_in_a_define() {
    let (scratch, command) = (Scratch::new(), "verify --kernel k.toml --case realistic,causal,head-size-64");
    scratch.write("k.wgsl", format!("#if defined(WIDE) \\\n  && SIZE < 100\n#error\n#endif\n{ATTENTION}"));
    let manifest = "shader = 'k.wgsl'\nop = 'attention'\nformat = 'f32'\nworkgroups = ['heads', 'tokens']\n\
        interleaved_heads = true\ndefines = { SIZE = { expr = 'head_size' }, WIDE = { when = 'head_size > 100' } }\n\
        params = ['length', 'heads', 'key_heads', '1 / sqrt(head_size)']\n";
    scratch.write("k.toml", manifest.to_owned() + &bindings("query keys values output params"));
    assert_eq!(entries(&scratch.json(command)["cases"]).count(), 3);
    let plain = "verify --kernel k.toml --case causal";
    fails_with(&scratch, ("k.wgsl", "p.length + at.y", "p.length"), plain);
    fails_with(&scratch, ("k.toml", "1 / sqrt(head_size)", "1.0 / head_size"), plain);
    fails_with(&scratch, ("k.toml", "interleaved_heads = true", ""), plain);
    scratch.edit("k.toml", "'length'", "'keys'");
    scratch.refuses(plain, &["`length`"]);
}

#[test]
fn a_failure_at_some_sizes_names_the_limit_that_would_declare_it() {
    let scratch = with_example();
    scratch.edit(SHADER, "block < params.blocks_per_row;", "block < params.blocks_per_row / 2u * 2u;");
    let command = "verify --kernel right.toml --case realistic,round-shape,one-block,model-row";
    assert_says(&scratch.run(command).exits(1).stdout, &["say `when = \"cols % 64 == 0\"` under `[shapes]`"]);
    scratch.write("right.toml", scratch.text("right.toml") + "[shapes]\nwhen = \"cols % 64 == 0\"");
    scratch.ok(command);
}

#[test]
fn an_expectation_that_is_no_longer_met_fails_when_its_op_is_named_too() {
    let scratch = with_example();
    scratch.write("right.toml", scratch.text("right.toml") + "expect_fail = { case = 'one-row', reason = 'mended' }");
    assert_says(
        &scratch.run("verify --kernel right.toml --op matvec --case one-row").exits(1).stdout,
        &["take it out"],
    );
}
