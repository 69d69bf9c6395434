//! Bad luck during a run: a clear message, and nothing lost or left behind.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::support::gguf::Builder;
use crate::support::models::one_matrix;
use crate::support::{Run, Scratch, assert_says};

const QUANTIZE: &str = "quantize in.gguf out.gguf --to q4_0";

/// Starts a run on a matrix of so many rows, and waits until its temporary file has its size.
fn started(arguments: &str, rows: u64) -> (Scratch, Child) {
    let scratch = Scratch::with(&Builder::default().zeros("a.weight", &[4096, rows]));
    let mut command = scratch.command(arguments);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let is_sized = |name: &String| scratch.path(name).join("out.gguf").metadata().is_ok_and(|file| file.len() > 0);
    while !scratch.files().iter().any(is_sized) {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(2));
    }
    (scratch, child)
}

/// A run that would take many seconds.
fn long_run() -> (Scratch, Child) {
    started("quantize in.gguf out.gguf --to q2_k --effort max --threads 1", 1 << 18)
}

fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

#[test]
fn ctrl_c_leaves_nothing() {
    let (scratch, child) = long_run();
    signal(&child, "INT");
    assert_says(&Run::from(child.wait_with_output().unwrap()).exits(130).stderr, &["interrupted"]);
    assert_eq!(scratch.files(), ["in.gguf"]);
}

/// Starts a command on a large model, and waits until it has that open.
#[cfg(target_os = "linux")]
fn reading(scratch: &Scratch, arguments: &str) -> Child {
    let mut child = scratch.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let handles = format!("/proc/{}/fd", child.id());
    let is_model = |handle: std::fs::DirEntry| handle.path().read_link().is_ok_and(|path| path.ends_with("in.gguf"));
    while !std::fs::read_dir(&handles).unwrap().flatten().any(is_model) {
        assert_eq!(child.try_wait().unwrap(), None, "{arguments}");
        std::thread::yield_now();
    }
    std::thread::sleep(Duration::from_millis(20));
    child
}

#[cfg(target_os = "linux")]
const READERS: [&str; 6] = [
    "quantize in.gguf --to q4_k",
    "inspect in.gguf --check --against in.gguf --max-error 1",
    "eval in.gguf --text text.txt --chunks 1",
    "eval in.gguf --prompt a --tokens 1",
    "edit in.gguf --set name=x -o out.gguf",
    "verify in.gguf --op get_rows",
];

#[cfg(target_os = "linux")]
fn large_model() -> Scratch {
    use crate::support::models::{Shape, TINY};
    let scratch = Scratch::with(&Shape { width: 2048, layers: 4, ..TINY }.with_vocabulary());
    scratch.write("text.txt", crate::support::checkpoint::text());
    scratch
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_gives_one_status_in_every_command() {
    let scratch = large_model();
    for (command, name) in READERS.into_iter().chain(["bench in.gguf"]).zip(["TERM", "INT"].into_iter().cycle()) {
        let child = reading(&scratch, command);
        signal(&child, name);
        Run::from(child.wait_with_output().unwrap()).exits(130);
        assert_eq!(scratch.files(), ["in.gguf", "text.txt"], "{command}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn no_command_passes_on_an_input_that_is_written_to() {
    let scratch = large_model();
    for command in READERS {
        let mut child = reading(&scratch, command);
        // Again and again, since the first write may come before the command has noted the file's time.
        while child.try_wait().unwrap().is_none() {
            std::fs::File::options().write(true).open(scratch.path("in.gguf")).unwrap().write_all(b"GGUF").unwrap();
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_says(&Run::from(child.wait_with_output().unwrap()).exits(2).stderr, &["in.gguf", "changed"]);
    }
}

#[test]
fn a_name_that_is_refused_at_the_end_does_not_cost_the_work() {
    for flags in ["", "--force"] {
        let (scratch, child) = started(&format!("quantize in.gguf out.gguf --to q4_k --threads 1 {flags}"), 1 << 14);
        signal(&child, "STOP");
        std::fs::create_dir_all(scratch.path("out.gguf/taken")).unwrap();
        signal(&child, "CONT");
        let said = Run::from(child.wait_with_output().unwrap()).exits(2).stderr;
        one_matrix(32, 2).write(&scratch.path("small.gguf"));
        scratch.ok("quantize small.gguf later.gguf --to q4_0");
        scratch.ok(&format!("inspect {}", said.split_once("it is kept as ").expect(&said).1));
    }
}

#[test]
fn a_log_or_a_dangling_link_is_no_output() {
    let scratch = Scratch::with(&one_matrix(256, 2));
    for redirected in ["/dev/stdout >> log", "/dev/stderr 2>> log", "/dev/fd/3 3>> log"] {
        scratch.write("log", "earlier lines\n");
        scratch.shell(&format!("qtool inspect in.gguf --html {redirected}")).exits(2);
        assert!(scratch.text("log").starts_with("earlier lines\n"));
    }
    std::os::unix::fs::symlink("nowhere/model.gguf", scratch.path("out.gguf")).unwrap();
    scratch.refuses(&format!("{QUANTIZE} --force"), &["out.gguf is a link"]);
}

#[test]
fn the_next_run_clears_what_a_killed_one_left_but_not_a_live_one() {
    let (scratch, mut child) = long_run();
    one_matrix(32, 2).write(&scratch.path("small.gguf"));
    scratch.ok("quantize small.gguf other.gguf --to q4_0");
    assert_eq!(scratch.files().len(), 4);
    child.kill().unwrap();
    child.wait().unwrap();
    scratch.ok("quantize small.gguf out.gguf --to q4_0");
    assert_eq!(scratch.files(), ["in.gguf", "other.gguf", "out.gguf", "small.gguf"]);
}

#[test]
fn an_input_that_shrinks_is_noticed() {
    let (scratch, child) = long_run();
    scratch.write("in.gguf", "gone");
    assert_says(&Run::from(child.wait_with_output().unwrap()).exits(2).stderr, &["in.gguf", "changed"]);
    assert_eq!(scratch.files(), ["in.gguf"]);
}

#[test]
fn a_write_that_fails_leaves_nothing() {
    let scratch = Scratch::with(&one_matrix(256, 256));
    assert_says(&scratch.shell(&format!("ulimit -f 8; qtool {QUANTIZE}")).exits(2).stderr, &["cannot write out.gguf"]);
    assert_eq!(scratch.files(), ["in.gguf"]);
}

#[test]
fn an_input_that_is_written_to_is_noticed() {
    let (scratch, child) = started("quantize in.gguf out.gguf --to q4_k --threads 1", 1 << 14);
    signal(&child, "STOP");
    std::fs::File::options().write(true).open(scratch.path("in.gguf")).unwrap().write_all(b"GGUF").unwrap();
    signal(&child, "CONT");
    assert_says(&Run::from(child.wait_with_output().unwrap()).exits(2).stderr, &["in.gguf", "changed"]);
    assert_eq!(scratch.files(), ["in.gguf"]);
}

#[test]
fn a_second_run_to_the_same_target_is_refused_and_the_first_goes_on() {
    let (scratch, child) = started("quantize in.gguf out.gguf --to q4_k --threads 1", 1 << 14);
    signal(&child, "STOP");
    let second = scratch.run("quantize in.gguf out.gguf --to q8_0 --force");
    signal(&child, "CONT");
    assert_says(&second.exits(2).stderr, &["another run is writing out.gguf"]);
    Run::from(child.wait_with_output().unwrap()).exits(0);
    scratch.ok("inspect out.gguf --against in.gguf --max-error 0");
    assert_eq!(scratch.files(), ["in.gguf", "out.gguf"]);
}

#[test]
fn a_disk_without_room_is_found_before_any_work() {
    let scratch = Scratch::with(&Builder::default().zeros("a.weight", &[1 << 21, 1 << 21]));
    scratch.write("out.gguf", "precious");
    scratch
        .refuses("quantize in.gguf out.gguf --to f32 --force", &["not enough space for out.gguf", "17.6 TB", "free"]);
    assert_eq!(scratch.read("out.gguf"), b"precious");
}

#[test]
fn a_read_only_folder_is_found_before_any_work() {
    let scratch = Scratch::with(&Builder::default().f32("a.weight", &[32, 2], &[f32::NAN; 64]));
    std::fs::create_dir(scratch.path("locked")).unwrap();
    std::fs::set_permissions(scratch.path("locked"), PermissionsExt::from_mode(0o555)).unwrap();
    // Root may write in any folder but the kernel's own.
    let folder = if std::fs::write(scratch.path("locked/probe"), "").is_ok() { "/proc" } else { "locked" };
    for command in ["quantize in.gguf --to q4_0 -o", "inspect in.gguf --html", "bench --cpu --format q8_0 --save"] {
        let run = scratch.run(&format!("{command} {folder}/out")).exits(2);
        assert_says(&run.stderr, &[&format!("cannot write {folder}/out")]);
        assert_eq!(run.stdout.lines().filter(|line| line.contains("q8_0")).count(), 0);
    }
}

#[test]
fn a_closed_pipe_ends_quietly_and_loses_no_file() {
    let scratch = Scratch::with(&one_matrix(256, 2));
    for command in
        [QUANTIZE, "inspect in.gguf --tensors --html page.html", "formats --json", "completions zsh", "--help"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(Run::from(scratch.command(command).stdout(writer).output().unwrap()).exits(0).stderr, "");
    }
    assert_eq!(scratch.files(), ["in.gguf", "out.gguf", "page.html"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_standard_output_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let run = Run::from(Scratch::new().command("formats").stdout(full).output().unwrap());
    assert_says(&run.exits(2).stderr, &["cannot write to standard output"]);
}
