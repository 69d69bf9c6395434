//! Writing shards: by size, one job each, and again after a run was killed.

use serde_json::Value;

use crate::support::models::{Shape, TINY, imatrix, one_matrix, spiky};
use crate::support::{Scratch, assert_says, entries};

const SPLIT: &str = "--to q4_k_m --split-max-size 150kB";

fn contents(scratch: &Scratch, report: &Value) -> Vec<Vec<u8>> {
    entries(&report["files"]).map(|file| scratch.read(file["path"].as_str().unwrap())).collect()
}

fn states(report: &Value) -> Vec<&str> {
    entries(&report["files"]).map(|file| file["state"].as_str().unwrap()).collect()
}

#[test]
fn shards_stay_within_the_size_and_join_to_the_whole() {
    let scratch = Scratch::with(&TINY.random());
    let shards = contents(&scratch, &scratch.json(&format!("quantize in.gguf s.gguf {SPLIT}")));
    assert_eq!(shards.len(), 5);
    assert!(shards.iter().all(|shard| shard.len() <= 150_000));
    scratch.ok("quantize in.gguf whole.gguf --to q4_k_m");
    scratch.ok("quantize s-00003-of-00005.gguf joined.gguf --to copy");
    assert!(scratch.read("joined.gguf") == scratch.read("whole.gguf"));
    assert!(contents(&scratch, &scratch.json("quantize s-00002-of-00005.gguf --to f16 --keep-split")).len() == 5);
    scratch.ok("inspect s-F16-00001-of-00005.gguf --check --against whole.gguf --max-error 0.001");
    scratch.refuses("quantize s-00002-of-00005.gguf s.gguf --to copy --keep-split --force", &["is the input"]);

    assert_says(
        &scratch.ok("quantize in.gguf tiny.gguf --to q4_0 --split-max-size 1k --dry-run").stderr,
        &["cannot be divided"],
    );
}

#[test]
fn separate_jobs_write_the_shards_of_one_run() {
    let scratch = Scratch::with(&TINY.random());
    imatrix(&[("blk.0.ffn_up.weight", spiky(256, 0), &[1.0])]).write(&scratch.path("i.gguf"));
    let flags = "--target-bpw 5 --split-max-size 150kB --imatrix i.gguf";
    let want = contents(&scratch, &scratch.json(&format!("quantize in.gguf one/ {flags}")));

    let plan = scratch.json(&format!("quantize in.gguf jobs/ {flags} --dry-run --save-plan plan.json"));
    let job = |number| format!("quantize in.gguf jobs/ --plan plan.json --imatrix i.gguf --only-shard {number}");
    std::thread::scope(|scope| {
        (1..=want.len()).for_each(|number| {
            drop(scope.spawn({
                let (scratch, job) = (&scratch, job(number));
                move || scratch.ok(&job)
            }))
        })
    });
    assert!(contents(&scratch, &plan) == want);

    scratch.refuses(&job(99), &["the plan has"]);
    scratch.refuses("quantize in.gguf --plan plan.json", &["--imatrix"]);
    scratch.refuses("quantize in.gguf --plan i.gguf", &["not a plan"]);
    Shape { layers: 1, ..TINY }.random().write(&scratch.path("in.gguf"));
    scratch.refuses(&job(1), &["another model"]);
}

#[test]
fn resume_keeps_only_what_came_from_the_same_input_and_plan() {
    let scratch = Scratch::with(&TINY.random());
    let resume = |flags: &str| scratch.json(&format!("quantize in.gguf s.gguf {SPLIT} --resume {flags}"));
    let want = contents(&scratch, &resume(""));
    std::fs::remove_file(scratch.path("s-00002-of-00005.gguf")).unwrap();
    scratch.write("s-00003-of-00005.gguf", &want[2][..1000]);
    let again = resume("");
    assert_eq!(states(&again), ["kept", "written", "written", "kept", "kept"]);
    assert!(contents(&scratch, &again) == want);

    let mut input = scratch.read("in.gguf");
    let last = input.len() - 2;
    input[last] ^= 1;
    scratch.write("in.gguf", input);
    assert_eq!(states(&resume("")), ["kept", "kept", "kept", "written", "kept"]);
    assert_eq!(states(&resume("--effort max")), ["written"; 5]);
    scratch.refuses("quantize in.gguf --to q4_0 --resume", &["--split-max-size"]);
}

#[test]
fn a_failed_run_leaves_an_earlier_set_of_shards_whole() {
    let scratch = Scratch::with(&TINY.random());
    let earlier = scratch.json(&format!("quantize in.gguf s.gguf {SPLIT} --effort fast"));
    let want = contents(&scratch, &earlier);
    let mut input = scratch.read("in.gguf");
    let end = input.len();
    input[end - 2..].fill(0xff);
    scratch.write("in.gguf", input);
    scratch.refuses(&format!("quantize in.gguf s.gguf {SPLIT} --force"), &["NaN"]);
    assert!(contents(&scratch, &earlier) == want);
}

#[test]
fn runs_killed_at_any_moment_leave_only_whole_files_and_resume_to_the_same_bytes() {
    let scratch = Scratch::with(&Shape { layers: 6, ..TINY }.random());
    let started = std::time::Instant::now();
    let sharded = scratch.json(&format!("quantize in.gguf out/s.gguf {SPLIT}"));
    let (duration, want) = (started.elapsed(), contents(&scratch, &sharded));
    let earlier = scratch.json("quantize in.gguf out/whole.gguf --to q4_k_m");
    let whole = contents(&scratch, &earlier);
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..50 {
        let command = match round % 2 {
            0 => "quantize in.gguf out/whole.gguf --to q4_k_m --force".into(),
            _ => format!("quantize in.gguf out/s.gguf {SPLIT} --resume"),
        };
        let paths = || entries(&sharded["files"]).map(|file| scratch.path(file["path"].as_str().unwrap()));
        paths().filter(|_| round % 2 == 1).for_each(|path| std::fs::remove_file(path).unwrap());
        let mut child = scratch.command(&command).stdout(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(duration.mul_f64(rng.f64()));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(paths().zip(&want).all(|(path, want)| std::fs::read(path).map_or(true, |found| found == *want)));
        assert!(contents(&scratch, &earlier) == whole);

        scratch.ok(&command);
        assert!(contents(&scratch, &sharded) == want);
        assert_eq!(std::fs::read_dir(scratch.path("out")).unwrap().count(), want.len() + 1);
    }
}

#[test]
fn size_units_are_powers_of_a_thousand_unless_they_say_otherwise() {
    let scratch = Scratch::with(&Shape { width: 8192, layers: 8, ..TINY }.hollow());
    for (size, limit) in [("4000M", 4_000_000_000), ("1GB", 1_000_000_000), ("1GiB", 1 << 30)] {
        let report = scratch.json(&format!("quantize in.gguf --to f32 --dry-run --split-max-size {size}"));
        let largest = entries(&report["files"]).map(|file| file["bytes"].as_u64().unwrap()).max().unwrap();
        assert!((limit - 4 * 8192 * 8192..=limit).contains(&largest), "{size}: {largest}");
    }
}

#[test]
fn resume_notices_a_changed_norm_in_another_shard() {
    let model =
        |gain| one_matrix(256, 200).f32("blk.0.ffn_norm.weight", &[256], &[[gain].as_slice(), &[1.0; 255]].concat());
    let (scratch, command) =
        (Scratch::with(&model(1.0)), "quantize in.gguf s.gguf --to q4_0 --split-max-size 20k --resume");
    scratch.ok(command);
    model(9.0).write(&scratch.path("in.gguf"));
    assert_eq!(states(&scratch.json(command)), ["written"; 2]);
}

#[test]
fn a_shard_of_another_run_is_seen() {
    let scratch = Scratch::with(&TINY.random());
    imatrix(&[("blk.1.ffn_up.weight", spiky(256, 0), &[1.0])]).write(&scratch.path("i.gguf"));
    scratch.ok("quantize in.gguf tuned.gguf --to q8_0 --pure");
    scratch.ok("quantize tuned.gguf tuned.gguf.f16 --to f16");
    let split = "--to q4_0 --pure --split-max-tensors 8 --no-provenance --force";
    for other in [
        "tuned.gguf.f16",
        "in.gguf --effort max",
        "in.gguf --imatrix i.gguf",
        "in.gguf --tensor-type blk.1.ffn_up=q8_0",
    ] {
        scratch.ok(&format!("quantize in.gguf a.gguf {split}"));
        scratch.ok(&format!("quantize {other} -o b.gguf {split}"));
        scratch.write("a-00003-of-00003.gguf", scratch.read("b-00003-of-00003.gguf"));
        assert_says(&scratch.run("inspect a-00001-of-00003.gguf --check").exits(1).stdout, &["a-00003", "another run"]);
    }
}

#[test]
fn joined_shards_and_parts_of_a_file_are_explained() {
    let scratch = Scratch::with(&TINY.random());
    scratch
        .write("joined.gguf", contents(&scratch, &scratch.json(&format!("quantize in.gguf s.gguf {SPLIT}"))).concat());
    scratch.refuses("quantize joined.gguf --to f16", &["one shard of 5", "not joined with cat"]);
    for name in ["m.gguf.part2of3", "m.gguf-split-a"] {
        scratch.write(name, &scratch.read("in.gguf")[..5000]);
        scratch.refuses(&format!("inspect {name}"), &["join the parts", "into m.gguf"]);
    }
}

#[test]
fn a_replacement_that_is_killed_is_the_old_set_or_the_new_or_fails_its_check_and_resumes() {
    let scratch = Scratch::with(&Shape { layers: 12, width: 32, ..TINY }.random());
    let command =
        |preset: &str, flag: &str| format!("quantize in.gguf s.gguf --to {preset} --pure --split-max-tensors 1 {flag}");
    let (presets, files) = (["q8_0", "q4_0"], &scratch.json(&command("q8_0", "--dry-run")));
    let sets = presets.map(|preset| contents(&scratch, &scratch.json(&command(preset, "--force"))));
    let (mut rng, mut mixed) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..50 {
        let (old, new, preset) = (&sets[1 - round % 2], &sets[round % 2], presets[round % 2]);
        // The kill follows the renaming of one shard, or in some rounds comes at once.
        let watched = rng.usize(..old.len());
        let mut child =
            scratch.command(&command(preset, "--force")).stdout(std::process::Stdio::null()).spawn().unwrap();
        while round % 10 > 0 && scratch.read(files["files"][watched]["path"].as_str().unwrap()) == old[watched] {
            assert!(child.try_wait().unwrap().is_none_or(|status| status.success()));
            // Windows may not replace a file while it is being read.
            std::thread::sleep(std::time::Duration::from_micros(if cfg!(windows) { 2000 } else { 0 }));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        let found = &contents(&scratch, files);
        let is_mixed = found != old && found != new;
        scratch.run(&format!("inspect {} --check", files["output"].as_str().unwrap())).exits(is_mixed.into());
        mixed += usize::from(is_mixed);
        assert!(contents(&scratch, &scratch.json(&command(preset, "--resume"))) == *new);
        assert_eq!(scratch.files().len(), new.len() + 1);
    }
    println!("{mixed} of 50 kills left a mixed set");
    assert!(mixed > 0);
}
