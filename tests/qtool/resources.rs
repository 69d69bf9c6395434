//! Runs under a limit on memory or on open files.

use crate::support::gguf::Builder;
use crate::support::models::{Shape, TINY};
use crate::support::{Scratch, assert_says, checkpoint};

#[test]
fn more_shards_than_handles_are_written_replaced_resumed_edited_and_read() {
    let model = (0..400)
        .fold(Builder::default(), |model, index| model.f32(&format!("t{index}.weight"), &[32, 2], &[index as f32; 64]));
    let (scratch, write, first) =
        (Scratch::with(&model), "qtool quantize in.gguf s.gguf --split-max-tensors 1", "s-00001-of-00400.gguf");
    let steps = [
        format!("{write} --to q8_0"),
        format!("{write} --to f16 --force"),
        format!("{write} --to f32 --resume"),
        format!("qtool edit {first} --set general.name=x -o e.gguf"),
        "qtool inspect e-00400-of-00400.gguf --check --against in.gguf --max-error 0".into(),
    ];
    scratch.shell(&format!("ulimit -n 256; {}", steps.join(" && "))).exits(0);
    assert_eq!(scratch.files().len(), 801);
}

#[test]
fn too_little_memory_is_a_message_in_every_command_that_runs_on_the_cpu() {
    let scratch = Scratch::with(&Shape { width: 1024, layers: 1, ..TINY }.random());
    scratch.write("text.txt", checkpoint::text());
    let run = |megabytes: u32, command: &str| {
        scratch.shell(&format!("ulimit -c 0; ulimit -v {megabytes}000; qtool {command}"))
    };
    // Below this the system cannot load the program.
    let least = (20..).find(|&megabytes| run(megabytes, "--version").code == Some(0)).unwrap() + 1;
    for command in [
        "quantize in.gguf --to q4_k --force",
        "quantize in.gguf --to q4_0 --force --calibrate text.txt --chunks 1 --device cpu",
        "eval in.gguf --text text.txt --chunks 1 --device cpu",
        "inspect in.gguf --check --stats",
    ] {
        let runs = (0..).map(|step| run(least + step * step, command));
        let failures = Vec::from_iter(runs.take_while(|run| run.code != Some(0)).map(|run| run.exits(2).stderr));
        assert!(!failures.is_empty(), "{command}");
        failures.iter().for_each(|said| assert_says(said, &["memory"]));
    }
}

#[test]
fn a_calibration_says_how_much_memory_it_would_need() {
    let scratch = Scratch::with(&Shape { width: 32768, layers: 1, ..TINY }.with_vocabulary());
    scratch.write("text.txt", checkpoint::text());
    let run = scratch
        .shell("ulimit -v 2000000; qtool quantize in.gguf --to q4_0 --calibrate text.txt --chunks 1 --device cpu");
    assert_says(&run.exits(2).stderr, &["it needs about", "GB of memory, and 2.05 GB is free"]);
}

/// A software adapter's memory is the process's, so a rising limit on that passes through the GPU's running out.
#[test]
fn a_gpu_that_runs_out_of_memory_exits_2_and_names_the_case() {
    let within = |megabytes: u32| {
        let bench = "bench --adapter llvmpipe --op matvec --format f32 --shape 256x4096";
        Scratch::new().shell(&format!("ulimit -c 0; ulimit -d {megabytes}000; exec timeout 20 \"$0\" {bench}"))
    };
    let mut failures = (100..4000).step_by(20).map(within).take_while(|run| run.code != Some(0));
    let run = failures
        .find(|run| run.stderr.contains("256 rows"))
        .expect("no limit fell between opening the GPU and filling it");
    assert_says(&run.exits(2).stderr, &["f32 matvec, 256 rows of 4096", "the GPU is out of memory"]);
}
