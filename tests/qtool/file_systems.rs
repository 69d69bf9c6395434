//! File systems that lack a call, fill up, or cannot be written.

use std::process::Command;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::models::{Shape, TINY};
use crate::support::{Run, Scratch, assert_says, checkpoint};

/// Runs qtool with these system calls failing so. A filter holds for one thread and its children.
fn with_failing(calls: &[i64], error: i32, scratch: &Scratch, arguments: &str) -> Run {
    let (rules, failure) = (calls.iter().map(|&call| (call, Vec::new())).collect(), SeccompAction::Errno(error as u32));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, failure, std::env::consts::ARCH.try_into().unwrap());
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let run = || seccompiler::apply_filter(&program).map(|()| scratch.run(arguments)).unwrap();
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

#[test]
fn one_with_no_sync_locks_links_or_exclusive_rename_gets_its_files() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("text.txt", checkpoint::text());
    let mut lacking = vec![libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_flock, libc::SYS_linkat];
    // Elsewhere a plain rename is this call too.
    lacking.extend(cfg!(target_arch = "x86_64").then_some(libc::SYS_renameat2));
    let command = "quantize in.gguf --to q4_0 --best --no-self-calibrate --calibrate text.txt --chunks 1 -o";
    scratch.ok(&format!("{command} want.gguf"));
    for (error, name) in [(libc::EINVAL, "a.gguf"), (libc::EOPNOTSUPP, "b.gguf")] {
        with_failing(&lacking, error, &scratch, &format!("{command} {name}")).exits(0);
        assert!(scratch.read(name) == scratch.read("want.gguf"));
    }
    assert_eq!(scratch.files(), ["a.gguf", "b.gguf", "in.gguf", "text.txt", "want.gguf"]);
}

#[test]
fn a_sync_that_fails_replaces_nothing() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("out.gguf", "precious");
    let run = with_failing(&[libc::SYS_fsync], libc::EIO, &scratch, "quantize in.gguf out.gguf --to q4_0 --force");
    assert_says(&run.exits(2).stderr, &["cannot write out.gguf"]);
    assert_eq!((scratch.text("out.gguf"), scratch.files().len()), ("precious".into(), 2));
}

/// Runs a script with `disk/` a new file system of these options.
fn on_disk(scratch: &Scratch, options: &str, script: &str) -> Run {
    let script = format!("mkdir -p disk && mount -t tmpfs -o {options} none disk || exit 99; {script}");
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, env!("CARGO_BIN_EXE_qtool")]);
    command.current_dir(scratch.path(".")).output().expect("unshare must be on the PATH").into()
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_small_or_read_only_disk_is_found_before_the_model_is_measured() {
    let scratch = Scratch::with(&TINY.random());
    // Measuring would fail on this.
    let mut model = scratch.read("in.gguf");
    let end = model.len();
    model[end - 2..].fill(0xff);
    scratch.write("in.gguf", model);
    for (options, words) in [("size=64k", "not enough space"), ("ro", "Read-only")] {
        for goal in ["--to q4_0 --equalize", "--target-bpw 3", "--to iq2_xs --split-max-size 100k"] {
            let run = on_disk(&scratch, options, &format!("$0 quantize in.gguf disk/new/ {goal}"));
            assert_says(&run.exits(2).stderr, &["disk/new", words]);
        }
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_disk_that_fills_during_the_run_keeps_the_earlier_file() {
    let scratch = Scratch::with(&Shape { width: 2048, ..TINY }.hollow());
    let script = "echo precious > disk/out.gguf
        $0 quantize in.gguf disk/out.gguf --to q4_k --force --threads 1 -q > /dev/null & run=$!
        until ls disk/.out*/out.gguf > /dev/null 2>&1; do kill -0 $run || exit 98; done
        kill -STOP $run; cat /dev/zero > disk/other; kill -CONT $run
        wait $run; status=$?; ls -A disk; cat disk/out.gguf; exit $status";
    let run = on_disk(&scratch, "size=60m", script).exits(2);
    assert_says(&run.stderr, &["cannot write disk/out.gguf: No space left"]);
    assert_eq!(run.stdout, "other\nout.gguf\nprecious\n");
}
