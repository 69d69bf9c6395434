//! Size targets, `--like`, and several presets at once.

use crate::support::gguf::Builder;
use crate::support::models::{Shape, TINY, imatrix, noise};
use crate::support::{Scratch, entries, tensor, types};

#[test]
fn a_size_target_is_filled_and_never_passed() {
    let scratch = Scratch::with(&Shape { layers: 6, ..TINY }.random());
    let mut errors = Vec::new();
    for (kilobytes, flags) in [(1100, ""), (1500, "--split-max-size 300k"), (1900, ""), (2500, "")] {
        let report = scratch.json(&format!("quantize in.gguf --target-size {kilobytes}kB {flags}"));
        let sizes = entries(&report["files"]).map(|file| scratch.read(file["path"].as_str().unwrap()).len());
        assert!(
            (990 * kilobytes..=1000 * kilobytes).contains(&sizes.sum::<usize>()),
            "{kilobytes}: {}",
            report["output_bytes"]
        );
        assert_eq!(report["runtimes"], "llama.cpp");
        errors.push(
            scratch.json(&format!("inspect {} --against in.gguf", report["output"].as_str().unwrap()))["rel_rmse"]
                .as_f64(),
        );
    }
    assert!(errors.is_sorted_by(|a, b| a > b), "{errors:?}");
    let bits = scratch.json("quantize in.gguf --target-bpw 4.2 --dry-run")["bits_per_weight"].as_f64().unwrap();
    assert!((4.16..=4.2).contains(&bits), "{bits}");
}

#[test]
fn an_impossible_size_is_refused_with_the_smallest() {
    let scratch = Scratch::with(&TINY.random());
    let message = scratch.run("quantize in.gguf --target-size 1kB").exits(2).stderr;
    let smallest: u64 = message.split_once(" bytes").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
    assert_eq!(scratch.json(&format!("quantize in.gguf --target-size {smallest} --dry-run"))["output_bytes"], smallest);
    scratch.refuses(&format!("quantize in.gguf --target-size {}", smallest - 1), &["too small"]);
}

#[test]
fn a_size_target_keeps_pins_and_candidates() {
    let scratch = Scratch::with(&TINY.random());
    let plan =
        scratch.json("quantize in.gguf --dry-run --target-bpw 5.5 --tensor-type attn_k=q2_k --candidates turbo3,q8_0");
    assert_eq!(tensor(&plan, "blk.1.attn_k")["to"], "q2_k");
    let kinds: std::collections::BTreeSet<_> = types(&plan).into_iter().collect();
    assert_eq!(Vec::from_iter(kinds), ["f32", "q2_k", "q8_0", "turbo3"]);
}

#[test]
fn bits_go_where_the_error_costs_most() {
    // In the second layer, large weights meet no input, and cost the small ones their precision.
    let is_large = |index: usize| index.is_multiple_of(8);
    let uneven: Vec<_> =
        noise(2, 256 * 64).iter().enumerate().map(|(i, x)| if is_large(i) { x * 30.0 } else { *x }).collect();
    let names = ["blk.0.ffn_up.weight", "blk.1.ffn_up.weight"];
    let scratch = Scratch::with(&Builder::default().f32(names[0], &[256, 64], &noise(1, 256 * 64)).f32(
        names[1],
        &[256, 64],
        &uneven,
    ));
    let importance: Vec<_> = (0..256).map(|column| if is_large(column) { 1e-3 } else { 1.0 }).collect();
    imatrix(&names.map(|name| (name, importance.clone(), &[1.0][..]))).write(&scratch.path("i.gguf"));
    let plan = scratch.json("quantize in.gguf --dry-run --target-bpw 6.5 --candidates q4_0,q8_0 --imatrix i.gguf");
    assert_eq!(types(&plan), ["q4_0", "q8_0"]);
}

#[test]
fn like_copies_another_files_types() {
    let scratch = Scratch::with(&TINY.random());
    scratch.ok("quantize in.gguf other.gguf --to q3_k_l --tensor-type attn_k=iq4_xs");
    scratch.ok("quantize in.gguf --like other.gguf");
    assert!(scratch.read("in-Q3_K_L.gguf") == scratch.read("other.gguf"));
    Shape { layers: 3, ..TINY }.hollow().write(&scratch.path("deeper.gguf"));
    scratch.refuses("quantize deeper.gguf --like other.gguf", &["blk.2", "not in other.gguf"]);
}

#[test]
fn several_presets_give_what_each_gives_alone() {
    let scratch = Scratch::with(&TINY.random());
    let report = scratch.json("quantize in.gguf --to q4_k_m,q4_k_s,f16 -o set");
    for (preset, output) in ["Q4_K_M", "Q4_K_S", "F16"].into_iter().zip(entries(&report["outputs"])) {
        let alone = scratch.json(&format!("quantize in.gguf alone.gguf --force --to {preset}"));
        assert!(scratch.read(&format!("set/in-{preset}.gguf")) == scratch.read("alone.gguf"), "{preset}");
        assert_eq!(output["tensors"], alone["tensors"]);
    }
    scratch.refuses("quantize in.gguf --to q4_0,q8_0 -o one.gguf", &["folder"]);
    scratch.refuses("quantize in.gguf --to q4_0,Q4_0", &["twice"]);
}

#[test]
fn an_entry_of_zeros_does_not_starve_its_matrix() {
    let scratch = Scratch::with(&TINY.random());
    let [zeros, ones] = [0.0, 1.0].map(|value| {
        imatrix(&[("blk.0.ffn_up.weight", vec![value; 256], &[1.0])]).write(&scratch.path("i.gguf"));
        scratch.json("quantize in.gguf --dry-run --target-bpw 6 --imatrix i.gguf")
    });
    assert_eq!(types(&zeros), types(&ones));
}

#[test]
fn a_publishers_recipe_is_its_base_with_both_ends_in_q8_0() {
    let scratch = Scratch::with(&Shape { layers: 8, tied: false, ..TINY }.hollow());
    let ends = "--token-embedding-type q8_0 --output-tensor-type q8_0";
    for (name, base) in
        [("Q2_K_L", "q2_k"), ("Q3_K_XL", "q3_k_l"), ("Q4_K_L", "q4_k_m"), ("Q5_K_L", "q5_k_m"), ("Q6_K_L", "q6_k")]
    {
        let [ours, spelled_out] = [name.into(), format!("{base} {ends}")]
            .map(|to| scratch.json(&format!("quantize in.gguf --dry-run --to {to}")));
        assert_eq!(types(&ours), types(&spelled_out));
        assert!(ours["output"].as_str().unwrap().ends_with(&format!("in-{name}.gguf")));
    }
    assert_eq!(scratch.json("quantize --dry-run in.gguf 15")["preset"], "q4_k_m");
}

#[test]
fn two_outputs_with_the_same_tensors_are_pointed_out() {
    // Rows of 384 fit no K-quant, so the embedding falls back to q8_0.
    let scratch = Scratch::with(&Shape { width: 384, ..TINY }.hollow());
    let warnings = scratch.ok("quantize in.gguf --dry-run --to q4_k_m,q5_k_m,q4_k_l").stderr;
    assert!(
        warnings.contains("Q4_K_L has the same tensors as Q4_K_M") && warnings.matches("same tensors").count() == 1
    );
}
