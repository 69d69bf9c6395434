//! Formats that qtool does not know, and a whole model in someone else's llama.cpp.

use crate::runners::{llama_cpp, run_in};
use crate::support::models::TINY;
use crate::support::{Scratch, assert_says, checkpoint, entries};

pub fn with_format() -> Scratch {
    let scratch = Scratch::new();
    scratch.copy_from("examples/format");
    scratch
}

/// A build in `fork/`, whose base library is made from that file.
fn with_fork(source: &str) -> Scratch {
    let (scratch, ggml) = (Scratch::with(&TINY.random()), llama_cpp().display().to_string());
    scratch.copy_from("testdata/kernels");
    let compile = format!("cc -shared -fPIC {source} -L{ggml} -lggml-base -Wl,-rpath,{ggml} -o fork/libggml-base.so");
    run_in(&scratch, &format!("mkdir fork && {compile} && ln -s {ggml}/libggml-cpu.so fork"));
    scratch
}

#[test]
fn a_format_with_a_codec_in_python_is_gated() {
    let scratch = with_format();
    let report = scratch.json("verify --kernel .");
    for name in ["realistic", "arbitrary-bytes", "subnormal-scales", "negative-scales", "every-code"] {
        let cases = entries(&report["cases"]).filter(|case| case["case"] == name && case["format"] == "d6");
        assert_eq!(cases.count(), 2, "{name}");
    }
    scratch.write("limits.toml", "[matvec.d6]\nnmse = 1e-30");
    scratch.run("verify --kernel matvec.toml --format D6 --case realistic --tolerances limits.toml").exits(1);
    assert_eq!(scratch.json("bench --kernel matvec.toml --shape 64x512")["results"][0]["format"], "d6");

    // Only the search for its scales can lead to these cases.
    scratch.edit("d6.wgsl", "0x1p-24f", "0x1p-25f");
    let failed = scratch.run("verify --kernel dequant.toml --case subnormal-scales").exits(1);
    assert_says(&failed.stdout, &["0.5000 times", "subnormal scale"]);
}

#[test]
fn scales_in_f32_are_found_too_and_a_format_with_none_says_what_it_lacks() {
    let scratch = with_format();
    let codec = scratch
        .text("codec.py")
        .replace("\"<e16s8s\"", "\"<f16s8s\"")
        .replace("return struct.pack(\"<e\"", "return struct.pack(\"<f\"");
    scratch.write("codec.py", codec);
    scratch.write(
        "shared.toml",
        scratch.text("shared.toml").replace("26", "28").replace("[0, 2]", "[0, 4]").replace("[2, ", "[4, "),
    );
    scratch.edit("d6.wgsl", "= scale(block) * level", "= abs(bitcast<f32>(scales[block])) * level");
    let command = "verify --kernel dequant.toml --case realistic,negative-scales,every-code";
    assert_says(&scratch.run(command).exits(1).stdout, &["2 of 3", "case negative-scales", "-1.0000 times"]);
    scratch.edit("shared.toml", "codec =", "encoded_only = true, codec =");
    assert_says(&scratch.ok(command).stdout, &["Passed: 1 case (2 skipped)"]);
}

#[test]
fn a_codec_that_misbehaves_is_an_error_and_no_verdict() {
    let scratch = with_format();
    let codec = scratch.text("codec.py");
    for (text, words) in [
        ("raise SystemExit('no such table')".to_owned(), "no such table"),
        (codec.replace("high.to_bytes(8,", "high.to_bytes(9,"), "should write"),
        ("import time; time.sleep(99)".into(), "did not finish in 2 s"),
        (codec.replace("scale * ((", "float('nan') * (("), "not finite"),
    ] {
        scratch.write("codec.py", text);
        let run = scratch.run("verify --kernel dequant.toml --case realistic --timeout 2").exits(2);
        assert_says(&run.stderr, &["d6", words]);
    }
}

#[test]
fn a_definition_that_makes_no_format_is_refused() {
    let scratch = with_format();
    let shared = scratch.text("shared.toml");
    for (from, to, words) in [
        ("\"d6\"", "\"Q4_0\"", "qtool has a format called q4_0"),
        ("\"d6\"", "\"a b\"", "only letters, digits"),
        ("block_weights = 32", "block_weights = 0", "1 to 1024 weights"),
        ("block_bytes = 26, ", "", "either `ggml` alone, or `codec`"),
        ("block_bytes", "block_size", "unknown field `block_size`"),
        ("[2, 26]", "[2, 27]", "26 at most for d6"),
    ] {
        scratch.write("shared.toml", shared.replace(from, to));
        scratch.refuses("verify --kernel dequant.toml", &[words]);
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_forks_own_type_is_held_to_its_own_codec_and_one_with_none_is_named() {
    let scratch = with_fork("renamed_ggml.c");
    let report = scratch.json("verify --ggml fork --format fork5 --op dequant,matvec,set_rows");
    assert!(entries(&report["cases"]).any(|case| case["case"] == "subnormal-scales" && case["format"] == "fork5"));
    let all = scratch.ok("verify --ggml fork --op matvec --case one-row");
    assert_says(&all.stdout, &["fork5", "its type opaque is left out: the build has no decoder for it"]);
    scratch.refuses("verify --format fork5", &["fork5"]);

    // The example's shader is for q4_0, so the build's decoder must show it wrong.
    scratch.copy_from("examples/kernels");
    scratch.edit("right.toml", "\"q4_0\"", "{ name = \"fork5\", ggml = \"fork\" }");
    assert_says(&scratch.run("verify --kernel right.toml --case realistic").exits(1).stdout, &["FAILED fork5"]);
    scratch.edit("right.toml", "fork5", "opaque");
    scratch.refuses("verify --kernel right.toml", &["no decoder"]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_model_in_a_forks_type_is_read_through_that_build() {
    let scratch = with_fork("renamed_ggml.c");
    scratch.ok("quantize in.gguf q.gguf --to q5_0 --pure");
    let [ours, theirs] =
        ["", "--ggml fork"].map(|flag| scratch.json(&format!("inspect q.gguf --against in.gguf {flag}")));
    assert_says(&theirs.to_string(), &["fork5"]);
    assert!(ours["rel_rmse"].as_f64().unwrap() > 0.01 && theirs["rel_rmse"] == ours["rel_rmse"]);

    let continuation = |flag: &str| {
        scratch.json(&format!("eval q.gguf --prompt a --tokens 4 --activations f32 {flag}"))["tokens"].take()
    };
    assert_eq!(continuation("--ggml fork"), continuation(""));
}

#[test]
#[ignore = "needs llama.cpp"]
fn rules_for_a_build_skip_cases_and_expect_failures() {
    let scratch = with_fork("spoiled_ggml.c");
    let rules = "ggml = 'fork'\nskip = { format = 'q5_1', reason = 'it hangs' }\n\
                 expect_fail = { format = ['q4_1', 'q5_0'], backend = 'cpu', reason = 'planted' }";
    scratch.write("fork.toml", rules);
    let command = "verify --ggml fork.toml --op matvec --format q4_0,q4_1,q5_0,q5_1 --case realistic";
    assert_says(&scratch.ok(command).stdout, &["1 case skipped: it hangs", "2 cases failed as expected: planted"]);
    scratch.edit("fork.toml", "'q4_1', ", "");
    assert_says(&scratch.run(command).exits(1).stdout, &["repeat:  qtool verify --ggml fork.toml"]);
    scratch.edit("fork.toml", "'cpu'", "'cpi'");
    scratch.refuses(command, &["did you mean cpu"]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_runtime_that_spoils_a_whole_model_fails() {
    let (scratch, ggml) = (checkpoint::trained(), llama_cpp());
    scratch.ok("quantize model f32.gguf --to f32");
    scratch.ok("quantize f32.gguf q.gguf --to q4_0 --pure");
    let command = |build: &str| format!("eval f32.gguf q.gguf --text other.txt --chunks 2 --device cpu --ggml {build}");
    let report = scratch.json(&command(&ggml.display().to_string()));
    let [ours, theirs] = [0, 1].map(|index| &report["results"][index]);
    assert_eq!([&ours["runtime"], &theirs["runtime"]], ["qtool", "llama.cpp"]);
    for key in ["kld", "perplexity", "same_top_token"] {
        assert!((theirs[key].as_f64().unwrap() / ours[key].as_f64().unwrap() - 1.0).abs() < 0.05, "{ours} {theirs}");
    }

    // Every op of this one is right, and only a whole model shows that it turns its heads by the wrong angles.
    run_in(&scratch, &format!("mkdir fork && ln -s {}/libggml-base.so fork", ggml.display()));
    scratch.refuses(&command("fork"), &["no llama-perplexity"]);
    scratch.write("fork/llama-perplexity", "#!/bin/sh\nexec llama-perplexity \"$@\" --rope-freq-base 3\n");
    run_in(&scratch, "chmod +x fork/llama-perplexity");
    assert_says(
        &scratch.run(&(command("fork") + " --markdown r.md")).exits(1).stdout,
        &["a sound runtime stays under"],
    );
    assert!(scratch.text("r.md").starts_with("**Failed:**"));
    scratch.write("fork/llama-perplexity", "#!/bin/sh\necho 'error: no such flag' >&2; exit 1\n");
    scratch.refuses(&command("fork"), &["no such flag"]);
    scratch.refuses("eval model --text other.txt --ggml fork", &["only GGUF"]);
}
