//! The IQ1, IQ2 and IQ3 presets, and the importance that most of them need.

use crate::support::models::{Shape, TINY, imatrix, one_matrix, spiky};
use crate::support::{Scratch, assert_says, checkpoint, entries, tensor};

#[test]
fn a_preset_that_needs_importance_probes_for_it() {
    let scratch = Scratch::with(&TINY.random());
    for (flags, is_probed) in [("iq2_xxs", true), ("iq3_s", false), ("q8_0 --tensor-type ffn_up=iq1_m", true)] {
        let dry = scratch.json(&format!("quantize in.gguf out.gguf --dry-run --to {flags}"));
        let report = scratch.json(&format!("quantize in.gguf out.gguf --force --to {flags}"));
        assert_eq!((&report["probed"], &report["output_bytes"]), (&is_probed.into(), &dry["output_bytes"]), "{flags}");
    }
    scratch.ok("quantize in.gguf asked.gguf --to iq2_m --probe");
    assert_says(&scratch.ok("quantize in.gguf unasked.gguf IQ2_M 1").stdout, &["Probed", "--imatrix"]);
    assert!(scratch.read("asked.gguf") == scratch.read("unasked.gguf"));
}

#[test]
fn with_no_network_to_run_it_is_refused_unless_importance_is_given() {
    let scratch = Scratch::with(&one_matrix(256, 64));
    for goal in ["--to q8_0,iq2_xs", "--target-bpw 2.2", "--target-bpw 5 --candidates iq2_xs,q8_0"] {
        scratch.refuses(&format!("quantize in.gguf {goal}"), &["needs measured importance", "--imatrix"]);
    }
    assert_eq!(scratch.files(), ["in.gguf"]);
    assert_eq!(tensor(&scratch.json("quantize in.gguf --target-bpw 2.7"), "blk.0.ffn_up")["to"], "q2_k");

    imatrix(&[("blk.0.ffn_up.weight", spiky(256, 0), &[1.0])]).write(&scratch.path("i.gguf"));
    let report = scratch.json("quantize in.gguf --to iq2_xs --imatrix i.gguf");
    assert_eq!(tensor(&report, "blk.0.ffn_up")["to"], "iq2_xs");
}

#[test]
fn size_targets_reach_down_to_iq1_and_do_not_depend_on_their_company() {
    let scratch = Scratch::with(&Shape { layers: 4, ..TINY }.random());
    let report = scratch.json("quantize in.gguf --target-size 340kB,500kB,1MB -o all");
    let outputs: Vec<_> = entries(&report["outputs"]).collect();
    assert!(outputs[0]["bits_per_weight"].as_f64().unwrap() < 1.8, "{}", outputs[0]["bits_per_weight"]);
    for (output, (kilobytes, is_probed)) in outputs.iter().zip([(340, true), (500, true), (1000, false)]) {
        assert!(
            (990 * kilobytes..=1000 * kilobytes).contains(&output["output_bytes"].as_u64().unwrap()),
            "{kilobytes}"
        );
        assert_eq!(output["probed"], is_probed);
        scratch.ok(&format!("quantize in.gguf one.gguf --force --target-size {kilobytes}kB"));
        assert!(scratch.read("one.gguf") == scratch.read(output["output"].as_str().unwrap()), "{kilobytes}");
    }
    scratch.refuses("quantize in.gguf --target-size 1MB,1000kB", &["twice"]);
    scratch.refuses("quantize in.gguf --target-size 4,5GB", &["4.2GB"]);
    scratch.refuses("quantize in.gguf --target-size 1MB,1kB -o none", &["too small"]);
    assert!(!scratch.path("none").exists());
}

#[test]
fn calibration_beats_importance_alone_in_each_kind_of_codebook() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("text.txt", checkpoint::text());
    let presets = "--pure --token-embedding-type f16 --to iq1_m,iq2_xxs,iq3_s";
    scratch.ok(&format!("quantize in.gguf {presets} -o with --calibrate text.txt --chunks 4 --save-imatrix i.gguf"));
    scratch.ok(&format!("quantize in.gguf {presets} -o without --imatrix i.gguf"));
    for name in ["IQ1_M", "IQ2_XXS", "IQ3_S"] {
        let files = format!("with/in-{name}.gguf without/in-{name}.gguf");
        let report = scratch.json(&format!("eval in.gguf {files} --text text.txt --chunks 1"));
        let [with, without] = [0, 1].map(|index| report["results"][index]["kld"].as_f64().unwrap());
        assert!(with < 0.7 * without, "{name}: {with} against {without}");
    }
}
