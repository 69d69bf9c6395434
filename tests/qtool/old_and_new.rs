//! `qtool bench --against`, and the action. The harness here reports the times that it is told to, so nothing depends on a clock.

use crate::runners::run_in;
use crate::support::{Scratch, assert_says, entries, project_file};
use crate::verify::with_example;

const SHAPE: &str = "--shape 16x64";

/// In `old/` and `new/`, the C harness under each name, with the microseconds that it reports.
fn with_versions(old: &[(&str, &str)], new: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::new();
    scratch.copy_from("examples/harnesses");
    run_in(&scratch, "mkdir old new && cc -O1 q4_0.c -o harness -lm");
    for (folder, kernels) in [("old", old), ("new", new)] {
        for (name, time) in kernels {
            let command = format!("../harness | sed -u 's/^qtool times.*/qtool times {time}/'");
            scratch.write(
                &format!("{folder}/{name}.toml"),
                format!("op = 'matvec'\nformat = 'q4_0'\ncommand = ['sh', '-c', \"{command}\"]"),
            );
        }
    }
    scratch
}

#[test]
fn each_kernel_is_held_to_its_namesake_and_the_reports_lead_with_the_verdict() {
    let old = [("same", "100"), ("slower", "100"), ("faster", "100")];
    let scratch = with_versions(&old, &[("same", "104"), ("slower", "115"), ("faster", "50"), ("added", "1")]);
    let command = format!("bench --kernel new --against old {SHAPE} --markdown r.md --junit r.xml");
    let gate = &scratch.run(&format!("{command} --json")).exits(1).json()["gate"];
    let kernels = |key: &str| Vec::from_iter(entries(&gate[key]).map(|case| case["kernel"].as_str().unwrap()));
    assert_eq!(
        [kernels("changes"), kernels("regressions"), kernels("new")],
        [&["faster", "same", "slower"][..], &["slower"], &["added"]]
    );
    let summary = scratch.text("r.md");
    assert!(summary.starts_with("# FAILED: 1 of 3 cases slower by more than 5%"), "{summary}");
    assert_says(&summary, &["| 100 | 115 | +15.0%", "| 100 | 50.0 | -50.0%"]);
    assert_says(&scratch.text("r.xml"), &["tests=\"4\"", "failures=\"1\""]);

    scratch.write("old/faster.toml", scratch.text("old/faster.toml") + "\nbuild = ['false']");
    scratch.ok(&format!("{command} --max-regression 20"));
    assert!(scratch.text("r.md").starts_with("# Passed: none of 2 cases is slower by more than 20% (2 not compared)"));
    std::fs::remove_file(scratch.path("new/same.toml")).unwrap();
    assert_says(&scratch.run(&format!("{command} --max-regression 20")).exits(1).stdout, &["gone", "same"]);
    scratch.ok(&format!("bench --kernel new/faster.toml --against old/same.toml {SHAPE}"));
    scratch.refuses("bench --kernel new/added.toml --against old", &["no old kernel that can be run has the name"]);
    scratch.refuses("bench --against old", &["--kernel"]);
}

#[test]
fn a_wrong_new_version_fails_and_a_wrong_old_one_decides_nothing() {
    let scratch = with_example();
    run_in(
        &scratch,
        "mkdir bad && cp right.toml bad && sed 's/>> 4u) - 8/>> 4u) - 7/' q4_0_matvec.wgsl > bad/q4_0_matvec.wgsl",
    );
    let against = |new: &str, old: &str| {
        scratch.run(&format!("bench --kernel {new} --against {old} {SHAPE} --max-regression 100000"))
    };
    assert_says(&against("right.toml", "right.toml").exits(0).stdout, &["Old against new", "Gate passed"]);
    assert_says(&against("bad", "right.toml").exits(1).stdout, &["WRONG"]);
    let run = against("right.toml", "bad").exits(2);
    assert_says(&run.stderr, &["its old version fails", "no case could be compared"]);
}

#[test]
fn two_versions_of_a_format_each_get_their_own_blocks() {
    let scratch = crate::forks::with_format();
    run_in(&scratch, "mkdir old && cp *.* old && sed -i 's/- 32/- 30/; s/+ 32/+ 30/' old/codec.py old/d6.wgsl");
    let command = format!("bench --kernel . --against old --format d6 {SHAPE} --max-regression 100000");
    assert_eq!(scratch.json(&command)["gate"]["compared"], 2);
}

#[cfg(unix)]
#[test]
fn the_action_verifies_a_folder_and_times_it_against_the_base_commit() {
    let scratch = with_versions(&[], &[("kernel", "100")]);
    let (qtool, script) = (env!("CARGO_BIN_EXE_qtool"), project_file("scripts/gate").display().to_string());
    run_in(
        &scratch,
        &format!(
            "mkdir -p temp/qtool/bin && ln -s {qtool} \"$(command -v python3)\" temp/qtool/bin && mv temp/qtool/bin/python3 temp/qtool/bin/python"
        ),
    );
    run_in(
        &scratch,
        "git init -q . && git add new harness && git -c user.name=t -c user.email=t@example.com commit -qm old",
    );
    let action = |base: &str| {
        let files = "RUNNER_TEMP=$PWD/temp GITHUB_OUTPUT=outputs GITHUB_STEP_SUMMARY=summary";
        scratch.shell(&format!("rm -f summary; {files} KERNELS=new BASE={base} ARGUMENTS='{SHAPE}' {script}"))
    };
    action("HEAD").exits(0);
    assert!(
        scratch.text("summary").starts_with("# Passed") && scratch.text("summary").contains("# Passed: none of 1 case")
    );
    scratch.edit("new/kernel.toml", "times 100", "times 120");
    action("HEAD").exits(1);
    assert_says(&scratch.text("summary"), &["# FAILED", "+20.0%"]);
    action("").exits(0);
    assert_says(&scratch.text("summary"), &["Nothing was timed"]);
}
