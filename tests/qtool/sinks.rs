//! Keeping attention sinks, and the self-check of a calibrated file. The sinks are counted here with no code of qtool's.

use qtool::model::Model;

use crate::support::models::{Shape, TINY, noise};
use crate::support::{Scratch, assert_says, checkpoint, entries, tensor, weights_of};

const WIDTH: usize = 256;
const SHAPE: Shape = Shape { layers: 2, key_heads: 4, ..TINY };
const OUTPUT: &str = "blk.0.attn_output";

/// A token's value is its embedding. From the second column of that, the first layer's attention writes a signal into
/// the first column of the stream, and one hidden unit turns the signal into a massive activation. The signal's row has
/// large weights too, for columns that are always zero, so a coarse type loses the signal.
fn fragile() -> Scratch {
    let scratch = Scratch::with(&SHAPE.random_with(|name, weights| {
        let mut rows = weights.chunks_mut(WIDTH);
        match name.trim_end_matches(".weight") {
            "token_embd" => rows.for_each(|row| row[..4].copy_from_slice(&[0.0, 0.25, 0.0, 0.0])),
            "blk.0.attn_v" => rows.enumerate().for_each(|(index, row)| {
                row.fill(0.0);
                row[index] = 1.0;
            }),
            OUTPUT => {
                let signal = rows.next().unwrap();
                signal.fill(0.0);
                signal[..4].copy_from_slice(&[0.0, 0.03, 1.0, -0.9]);
                rows.flatten().for_each(|weight| *weight *= 0.02);
            }
            "blk.0.ffn_gate" | "blk.0.ffn_up" | "blk.0.ffn_down" => {
                weights.iter_mut().for_each(|weight| *weight *= 0.1);
                weights[0] = 4.0;
            }
            _ => {}
        }
    }));
    scratch.write("text.txt", checkpoint::text());
    scratch
}

fn normed(values: &[f32], gains: &[f32]) -> Vec<f32> {
    let size = (values.iter().map(|value| value * value).sum::<f32>() / WIDTH as f32 + 1e-5).sqrt();
    values.iter().zip(gains).map(|(value, gain)| value / size * gain).collect()
}

fn product(matrix: &[f32], inputs: &[f32]) -> Vec<f32> {
    matrix.chunks(inputs.len()).map(|row| row.iter().zip(inputs).map(|(weight, input)| weight * input).sum()).collect()
}

/// For every token that comes first: the inputs of the first attention's output, and its largest activation after that layer.
fn first_layer(model: &Model) -> Vec<(Vec<f32>, f32)> {
    let [norm, value, output, hidden_norm, gate, up, down] =
        ["attn_norm", "attn_v", "attn_output", "ffn_norm", "ffn_gate", "ffn_up", "ffn_down"]
            .map(|name| weights_of(model, &format!("blk.0.{name}.weight")));
    let sum = |one: &[f32], other: Vec<f32>| Vec::from_iter(one.iter().zip(other).map(|(a, b)| a + b));
    let run = |embedding: &[f32]| {
        let values = product(&value, &normed(embedding, &norm));
        let stream = sum(embedding, product(&output, &values));
        let inputs = normed(&stream, &hidden_norm);
        let hidden = product(&gate, &inputs).into_iter().zip(product(&up, &inputs));
        let hidden = Vec::from_iter(hidden.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up));
        (values, sum(&stream, product(&down, &hidden)).into_iter().map(f32::abs).fold(0.0, f32::max))
    };
    weights_of(model, "token_embd.weight").chunks(WIDTH).map(run).collect()
}

fn lost(scratch: &Scratch, file: &str) -> usize {
    let [original, ours] = ["in.gguf", file].map(|file| first_layer(&scratch.model(file)));
    original.iter().zip(ours).filter(|(original, ours)| ours.1 < original.1 / 2.0).count()
}

#[test]
fn a_run_that_runs_the_model_gives_more_bits_to_the_matrix_at_fault_and_to_no_other() {
    let scratch = fragile();
    scratch.ok("quantize in.gguf plain.gguf --to q4_0 --effort fast");
    let report =
        scratch.json("eval in.gguf plain.gguf --text text.txt --chunks 1 --first-tokens 300 --activations f32");
    assert!(lost(&scratch, "plain.gguf") > 200);
    assert_eq!(report["results"][0]["sinks_lost"], lost(&scratch, "plain.gguf"));
    for flags in ["--to q4_0 --probe --effort fast", "--to q4_0 --calibrate text.txt --chunks 1 --effort fast"] {
        let report = scratch.json(&format!("quantize in.gguf out.gguf {flags} --force --save-plan plan.json"));
        let raised = entries(&report["tensors"]).filter(|tensor| tensor["reason"].as_str().unwrap().contains("sinks"));
        assert_eq!(Vec::from_iter(raised), [tensor(&report, OUTPUT)], "{flags}");
        assert_eq!(lost(&scratch, "out.gguf"), 0, "{flags}");
        assert_says(&scratch.text("plan.json"), &["attention sinks"]);
    }
}

#[test]
fn a_size_target_pays_for_them_elsewhere() {
    let scratch = fragile();
    let report = scratch.json("quantize in.gguf out.gguf --target-bpw 5 --effort fast --candidates q4_0,q8_0");
    assert!(report["bits_per_weight"].as_f64().unwrap() <= 5.0);
    assert_eq!((&tensor(&report, OUTPUT)["to"], lost(&scratch, "out.gguf")), (&"q8_0".into(), 0));
}

#[test]
fn a_pinned_type_is_kept_and_the_loss_is_said() {
    let scratch = fragile();
    for flags in ["--pure", "--tensor-type attn_output=q4_0"] {
        let run = scratch.ok(&format!("quantize in.gguf out.gguf --to q4_0 --probe --effort fast --force {flags}"));
        let count = format!("{} of 259 first tokens lose", lost(&scratch, "out.gguf"));
        assert_says(&run.stderr, &[&count, OUTPUT, "stays q4_0, as was asked"]);
    }
}

#[test]
fn the_first_attentions_error_cancels_on_what_all_first_tokens_share() {
    let common = noise(77, WIDTH as u64);
    let scratch = Scratch::with(&SHAPE.random_with(|name, weights| {
        let shifted = weights.iter_mut().zip(common.iter().cycle()).filter(|_| name == "token_embd.weight");
        shifted.for_each(|(weight, shift)| *weight += 2.0 * shift);
    }));
    let (original, name) = (scratch.model("in.gguf"), &format!("{OUTPUT}.weight"));
    let inputs = first_layer(&original);
    let mean = Vec::from_iter((0..WIDTH).map(|column| inputs.iter().map(|(values, _)| values[column]).sum::<f32>()));
    for preset in ["q4_k", "q3_k", "iq4_nl", "turbo3"] {
        let bias = |effort: &str| {
            scratch
                .ok(&format!("quantize in.gguf out.gguf --to {preset} --pure --no-equalize --force --effort {effort}"));
            let (ours, theirs) = (weights_of(&scratch.model("out.gguf"), name), weights_of(&original, name));
            let errors = Vec::from_iter(ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs));
            product(&errors, &mean).iter().map(|bias| bias * bias).sum::<f32>()
        };
        let (with, without) = (bias("normal"), bias("fast"));
        assert!(with < without / 10.0, "{preset}: {with} against {without}");
    }
}

#[test]
fn a_calibrated_file_is_checked_and_no_other() {
    let scratch = fragile();
    let command = "quantize in.gguf --calibrate text.txt --chunks 1 --effort fast --pure --force";
    let report = scratch.json(&format!("{command} --to q8_0,q4_0"));
    let [fine, coarse] = [0, 1].map(|output| &report["outputs"][output]["self_check"]);
    assert_eq!((&fine["first_tokens"], &fine["sinks_lost"]), (&256.into(), &0.into()));
    assert!(coarse["sinks_lost"].as_u64().unwrap().abs_diff(lost(&scratch, "in-Q4_0.gguf") as u64) < 20, "{coarse}");
    assert!(coarse["kld"].as_f64().unwrap() > 10.0 * fine["kld"].as_f64().unwrap());
    assert_says(&scratch.ok(&format!("{command} --to q8_0")).stdout, &["Self-check", "0 of 256 first tokens"]);
    assert!(scratch.json("quantize in.gguf --to q5_0 --probe").get("self_check").is_none());
}
