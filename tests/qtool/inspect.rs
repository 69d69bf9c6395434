//! `qtool inspect`, and the kinds of file that only it is expected to survive.

use serde_json::json;

use crate::support::gguf::Builder;
use crate::support::models::{Shape, TINY, noise, one_matrix};
use crate::support::{Scratch, assert_says, entries, project_file, weights_of};

#[test]
fn the_summary_and_the_listing_describe_the_file() {
    let scratch = Scratch::with(&TINY.random());
    assert_says(
        &scratch.ok("inspect in.gguf").stdout,
        &["llama", "854 k", "Loads in:     llama.cpp", "feed-forward down"],
    );
    let report = scratch.json("inspect in.gguf --filter blk.1.attn_v|block_count");
    assert_eq!(report["metadata"], json!({ "llama.block_count": 2 }));
    let tensor = &report["tensors"][0];
    assert_eq!(
        (&tensor["type"], &tensor["shape"], &tensor["bytes"]),
        (&json!("f16"), &json!([256, 128]), &json!(65536))
    );

    let offset = tensor["offset"].as_u64().unwrap() as usize;
    let first = half::f16::from_le_bytes(*scratch.read("in.gguf")[offset..].first_chunk().unwrap());
    assert_eq!(first.to_f32(), weights_of(&scratch.model("in.gguf"), "blk.1.attn_v.weight")[0]);
}

#[test]
fn a_value_is_whole_in_a_pipe_and_tame_in_a_listing() {
    let template = format!("a\n\x1b[2J{}", "b".repeat(200));
    let scratch = Scratch::with(&one_matrix(32, 2).text("chat", &template).array(
        "tokens",
        8,
        &[b"\xff".to_vec(), b"x\n".to_vec()],
    ));
    assert_eq!(scratch.ok("inspect in.gguf --key chat").stdout, template);
    assert_eq!(scratch.ok("inspect in.gguf --key tokens").stdout, "\\xff\nx\\n\n");
    let listing = scratch.ok("inspect in.gguf --metadata").stdout;
    assert!(!listing.contains('\x1b') && listing.contains("(206 bytes)"), "{listing}");
    scratch.refuses("inspect in.gguf --key token", &["did you mean tokens"]);
}

#[test]
fn statistics_count_what_is_there() {
    let mut weights = vec![0.5; 40_000];
    (weights[0], weights[1], weights[39_998], weights[39_999]) = (0.0, f32::NAN, -100.0, 1.0);
    let scratch = Scratch::with(&Builder::default().f32("t", &[200, 200], &weights));
    let stats = &scratch.json("inspect in.gguf --stats")["tensors"][0]["stats"];
    assert_eq!(
        ["min", "max", "zeros", "outliers", "non_finite"].map(|key| stats[key].as_f64().unwrap()),
        [-100.0, 1.0, 1.0, 1.0, 1.0]
    );
    assert!((stats["rms"].as_f64().unwrap() - (20_000.0f64 / 39_999.0).sqrt()).abs() < 1e-12);
    assert_eq!((&stats["histogram"][0], &stats["histogram"][20]), (&json!(1), &json!(39_998)));
    assert_says(&scratch.ok("inspect in.gguf --tensor t").stdout, &["39998  #####"]);
}

#[test]
fn a_block_shows_its_bytes_scale_and_values() {
    let second = [&[0x00, 0x38][..], &[0xf1; 16]].concat();
    let scratch = Scratch::with(&Builder::default().blocks("t", &[32, 2], 2, [vec![0; 18], second].concat()));
    let block = &scratch.json("inspect in.gguf --tensor t --block 1")["block"];
    assert_eq!(
        [&block["row"], &block["scales"], &block["values"][0], &block["values"][16]],
        [&json!(1), &json!([0.5]), &json!(-3.5), &json!(3.5)]
    );
    scratch.refuses("inspect in.gguf --tensor t --block 2", &["has 2 blocks"]);
}

#[test]
fn against_finds_the_error_that_quantize_reported_and_gates_on_it() {
    let scratch = Scratch::with(&TINY.random());
    let made = scratch.json("quantize in.gguf q.gguf --to q4_k_m");
    let found = scratch.json("inspect q.gguf --against in.gguf");
    for (made, found) in entries(&made["tensors"]).zip(entries(&found["tensors"])) {
        let error = found["rel_rmse"].as_f64().unwrap();
        assert!((made["rel_rmse"].as_f64().unwrap() - error).abs() < 1e-9);
        assert!((found["cosine"].as_f64().unwrap() - (1.0 - error * error).sqrt()).abs() < 1e-4);
    }
    assert!(entries(&found["differences"]).any(|line| line == "key general.file_type has changed"));
    scratch.ok("inspect q.gguf --against in.gguf --max-error 0.1");
    assert_says(&scratch.run("inspect q.gguf --against in.gguf --max-error 0.05").exits(1).stdout, &["above 0.05"]);
}

#[test]
fn what_cannot_be_measured_does_not_pass_the_gate() {
    let scratch = Scratch::with(&one_matrix(32, 2).f32("a", &[2], &[1.0, 2.0]));
    for (copy, words) in [
        (one_matrix(32, 2), "only in the original"),
        (one_matrix(32, 2).f32("a", &[1], &[1.0]), "shape"),
        (one_matrix(32, 2).f32("a", &[2], &[1.0, f32::NAN]), "inf"),
    ] {
        copy.write(&scratch.path("copy.gguf"));
        assert_says(&scratch.run("inspect copy.gguf --against in.gguf --max-error 9").exits(1).stdout, &[words]);
    }
    scratch.refuses("inspect in.gguf --against in.gguf --max-error 1 --filter nonesuch", &["nothing"]);
}

#[test]
fn check_finds_what_would_be_rejected_or_regretted() {
    assert_says(&Scratch::with(&TINY.random()).ok("inspect in.gguf --check").stdout, &["No problems"]);
    let base = || one_matrix(32, 2);
    for (model, words) in [
        (base().blocks("q", &[32, 2], 2, [vec![0; 18], vec![0x7c; 18]].concat()), "tensor q, row 1, column 0"),
        (base().array("tokenizer.ggml.tokens", 8, &[b"a".to_vec(), b"a".to_vec()]), "duplicate token"),
        (base().f32("a", &[1], &[0.0]).f32("a", &[1], &[0.0]), "twice"),
        (base().blocks("a", &[32], 0, vec![0; 32]).f32("b", &[64], &[0.0; 64]), "overlaps"),
        (base().blocks("a", &[1], 0, vec![0; 64]).f32("b", &[1], &[0.0]), "directly follow"),
        (base().f32(&"n".repeat(64), &[1], &[0.0]), "63 bytes"),
    ] {
        assert_says(&Scratch::with(&model).run("inspect in.gguf --check").exits(1).stdout, &[words]);
    }
}

#[test]
fn an_unknown_type_or_a_cut_file_still_shows_the_rest() {
    let scratch =
        Scratch::with(&one_matrix(32, 2).text("general.name", "odd").blocks("x", &[64], 99, vec![0; 64]).f32(
            "y",
            &[512],
            &noise(1, 512),
        ));
    let report = scratch.json("inspect in.gguf --stats");
    assert_eq!((&report["tensors"][1]["type"], &report["tensors"][1]["bytes"]), (&json!("id 99"), &json!(64)));
    assert!(report["tensors"][1].get("stats").is_none() && report["tensors"][2]["stats"].is_object());

    let whole = scratch.read("in.gguf");
    scratch.write("in.gguf", &whole[..whole.len() - 100]);
    assert_says(&scratch.run("inspect in.gguf --tensors --metadata").exits(1).stdout, &["odd", "  y ", "cut short"]);
}

#[test]
fn reused_type_ids_are_told_apart_by_size() {
    let vector = |path: String| std::fs::read(project_file("testdata/vectors").join(path)).unwrap();
    for (id, format) in [
        (42, "q2_0"),
        (42, "q2_0_g128"),
        (42, "turbo3"),
        (43, "turbo3_b128"),
        (44, "tbq3_0"),
        (45, "q4_polar"),
        (142, "q2_0_g128"),
    ] {
        let scratch = Scratch::with(&Builder::default().blocks(
            "a.weight",
            &[128, 22],
            id,
            vector(format!("{format}/blocks.bin")),
        ));
        assert_eq!(scratch.json("inspect in.gguf")["tensors"][0]["type"], format);
        scratch.ok("quantize in.gguf out.gguf --to f32");
        assert!(scratch.read("out.gguf").ends_with(&vector(format!("{format}/decoded.f32"))), "{format}");
    }
}

#[test]
fn any_shard_opens_the_model_and_a_missing_one_is_named() {
    let scratch = Scratch::new();
    let name = |number| format!("m-0000{number}-of-00003.gguf");
    for number in 1..=3u16 {
        let keys = Builder::default().key("split.no", 2, &(number - 1).to_le_bytes()).key("split.count", 2, &[3, 0]);
        let shard = keys.key("split.tensors.count", 5, &3i32.to_le_bytes()).f32(
            &format!("blk.{number}.a.weight"),
            &[32, 2],
            &noise(number.into(), 64),
        );
        shard.write(&scratch.path(&name(number)));
    }
    assert_eq!(entries(&scratch.json(&format!("inspect {} --check", name(2)))["tensors"]).len(), 3);
    scratch.ok(&format!("quantize {} --to f32", name(3)));
    assert_eq!(weights_of(&scratch.model("m-F32.gguf"), "blk.2.a.weight"), noise(2, 64));
    scratch.refuses(&format!("quantize {} {} --to f32 --force", name(1), name(2)), &["is the input"]);

    std::fs::remove_file(scratch.path(&name(2))).unwrap();
    assert_says(&scratch.run(&format!("inspect {}", name(1))).exits(1).stdout, &["missing 1 of the 3", &name(2)]);
    scratch.refuses(&format!("quantize {} --to q8_0", name(1)), &[&name(2)]);
}

#[test]
fn a_blocks_fields_are_named() {
    let block = [vec![0; 208], half::f16::from_f32(0.25).to_le_bytes().to_vec()].concat();
    let scratch = Scratch::with(&Builder::default().blocks("t", &[256], 14, block));
    assert_says(
        &scratch.ok("inspect in.gguf --tensor t --block 0").stdout,
        &["ql\n", "qh\n  128: 00", "d = 2.5e-1\n  208: 00 34"],
    );
}

#[test]
fn the_page_maps_every_matrix_and_escapes_what_the_file_says() {
    let scratch = Scratch::with(&TINY.random().text("general.name", "<script>"));
    scratch.ok("quantize in.gguf q.gguf --to q4_k_m");
    scratch.ok("inspect q.gguf --against in.gguf --html page.html");
    let page = scratch.text("page.html");
    assert_eq!(page.matches("<td style=\"--heat").count(), 15);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("http"));
    scratch.refuses("inspect q.gguf --html in.gguf", &["is a model"]);
}

#[test]
fn check_finds_a_missing_or_misshapen_tensor_but_expects_none_of_a_dense_layer_among_experts() {
    let scratch = Scratch::with(&TINY.hollow().number("llama.block_count", 3));
    assert_says(&scratch.run("inspect in.gguf --check").exits(1).stdout, &["no tensor blk.2."]);
    let scratch = Scratch::with(&TINY.hollow().number("llama.feed_forward_length", 512));
    assert_says(&scratch.run("inspect in.gguf --check").exits(1).stdout, &["blk.0.ffn_gate.weight is [256, 256]"]);
    Scratch::with(&Shape { experts: 4, ..TINY }.random()).ok("inspect in.gguf --check");
}

#[test]
fn loads_in_goes_by_the_architecture_and_the_check() {
    let diffusion = Builder::default().text("general.architecture", "flux");
    let diffusion = ["img_in.weight", "double_blocks.0.img_mlp.0.weight"]
        .iter()
        .fold(diffusion, |model, name| model.f16(name, &[256, 4], &noise(1, 1024)));
    for (model, words) in [
        (TINY.random().number("llama.block_count", 3), "perhaps nothing"),
        (one_matrix(256, 4).text("general.architecture", "made-up"), "unknown"),
        (one_matrix(256, 4).text("general.architecture", "kimi-k3"), "llama.cpp newer than"),
        (diffusion.clone(), "tools for diffusion models"),
    ] {
        let scratch = Scratch::with(&model);
        for command in ["inspect in.gguf", "quantize in.gguf --to q4_0 --dry-run"] {
            assert!(scratch.json(command)["runtimes"].as_str().unwrap().starts_with(words), "{command}: {words}");
        }
    }
    let scratch = Scratch::with(&diffusion.f16("z.conv.weight", &[256, 3, 3, 4], &noise(2, 9216)));
    assert_eq!(crate::support::types(&scratch.json("quantize in.gguf --to q4_k_m")), ["q4_k", "f16", "f16"]);
    assert_says(&scratch.ok("inspect in-Q4_K_M.gguf --check").stdout, &["Not checked", "its architecture is flux"]);
}

/// The sizes are those of that fork's `ggml_row_size`.
#[test]
fn ik_llama_cpps_types_are_named_and_sized() {
    let model = Builder::default()
        .text("general.architecture", "llama")
        .blocks("a.weight", &[512, 3], 139, vec![1; 3 * 288])
        .blocks("b.weight", &[512, 3], 144, vec![1; 3 * 276]);
    let scratch = Scratch::with(&model);
    let report = scratch.json("inspect in.gguf --check");
    let types = Vec::from_iter(entries(&report["tensors"]).map(|it| format!("{} {}", it["type"], it["bytes"])));
    assert_eq!(types, [r#""iq4_k" 864"#, r#""iq4_ks" 828"#]);
    assert_says(&report.to_string(), &["ik_llama.cpp; not llama.cpp", "the weights of 2 tensors", r#""problems":[]"#]);
    scratch.refuses("quantize in.gguf --to q8_0", &["a.weight is iq4_k", "cannot decode"]);
    let whole = scratch.read("in.gguf");
    scratch.write("in.gguf", &whole[..whole.len() - 40]);
    assert_says(&scratch.run("inspect in.gguf").exits(1).stdout, &["cut short"]);
}
