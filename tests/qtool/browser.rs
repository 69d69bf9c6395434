//! Pages and charts, as Chromium lays them out.

use std::process::Command;

use crate::support::runs::made_up;
use crate::support::{Scratch, assert_says, checkpoint, project_file};

/// What is wrong with each of the files, at a desktop's width and a phone's.
fn faults(scratch: &Scratch, files: &[String], is_dark: bool) -> String {
    let frames = files.iter().flat_map(|file| {
        let widths: &[u32] = if file.ends_with(".svg") { &[1280] } else { &[1280, 390] };
        widths.iter().map(move |width| format!(r#"<iframe src="{file}" width="{width}" height="900"></iframe>"#))
    });
    let script = include_str!("support/layout_faults.js");
    scratch.write("frames.html", format!("<!DOCTYPE html>{}<script>{script}</script>", String::from_iter(frames)));

    let mut command = Command::new("chromium");
    command.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--hide-scrollbars",
    ]);
    command.args(["--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files"]);
    command.arg(format!("--user-data-dir={}", scratch.path("profile").display()));
    command.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!is_dark)));
    // Its sandbox does not start for root.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&scratch.path("frames.html").metadata().unwrap()) == 0 {
        command.arg("--no-sandbox");
    }
    let output = command.arg("--dump-dom").arg(scratch.path("frames.html")).output().expect("chromium is on the PATH");
    let page = String::from_utf8(output.stdout).unwrap();
    let start = format!("<output>{}:", if is_dark { "dark" } else { "light" });
    let (_, found) = page.split_once(&start).unwrap_or_else(|| panic!("{page}{}", output.stderr.escape_ascii()));
    found.split("</output>").next().unwrap().trim().to_owned()
}

#[test]
#[ignore = "needs Chromium"]
fn nothing_overlaps_is_cut_off_or_faint_and_no_chart_has_one_bar() {
    let scratch = Scratch::new();
    let mut slow = made_up("An Integrated Graphics Processor With A Long Name (RADV GFX1103_R1)", 0.013);
    (slow["measured"][1]["spread_percent"], slow["results"][1]["spread_percent"]) = (40.0.into(), 40.0.into());
    slow["measured"][2]["context"] = 40.into();
    scratch.write("fast.json", made_up("Card A", 3.0).to_string());
    scratch.write("slow.json", slow.to_string());
    scratch.copy_from("testdata/released");
    std::fs::copy(project_file("docs/h100.json"), scratch.path("h100.json")).unwrap();

    let mut files = Vec::new();
    for (index, runs) in
        ["fast.json", "slow.json", "fast.json slow.json", "h100.json", "baseline.json", "0.5-baseline.json"]
            .iter()
            .enumerate()
    {
        scratch.ok(&format!("bench --compare {runs} --html {index}.html --charts {index}"));
        let charts = scratch.path(&index.to_string()).read_dir().into_iter().flatten();
        files.extend(charts.map(|chart| format!("{index}/{}", chart.unwrap().file_name().display())));
        files.push(format!("{index}.html"));
    }
    assert!(files.len() > 20, "{files:?}");
    for is_dark in [false, true] {
        assert_eq!(faults(&scratch, &files, is_dark), "");
    }

    let bad = r##"<p style="width: 500px; color: #eee">faint</p><svg width="99"><rect class="s0" width="9" height="9"/>
        <text y="20">one</text><text y="22">two</text><text x="90" y="50">three</text></svg>"##;
    scratch.write("bad.html", bad);
    let words = ["wider than the screen", "faint is faint", "one overlaps two", "three is cut off", "one bar"];
    assert_says(&faults(&scratch, &["bad.html".into()], false), &words);
}

#[test]
#[ignore = "needs Chromium"]
fn plots_of_divergence_can_be_read_whatever_the_files_are_called() {
    let scratch = checkpoint::trained();
    scratch.write("text.txt", String::from_iter(scratch.text("other.txt").chars().take(600)));
    scratch
        .ok("release model -o out --quick --text text.txt --to q3_k_m,q4_0,q4_1,q4_k_s,q4_k_m,q5_0,q5_k_m,q6_k,q8_0");
    scratch.ok("release model -o two --quick --text text.txt --to q4_0,q8_0");
    let long = "A_Name_That_Is_Much_Too_Long_To_Stand_Beside_A_Point_Or_To_Fit_One_Line.gguf";
    std::fs::copy(scratch.path("out/model-Q4_0.gguf"), scratch.path(long)).unwrap();
    scratch.ok(&format!("eval model out/model-Q4_0.gguf out/model-Q8_0.gguf {long} --text text.txt --html long.html"));
    scratch.ok("eval model out/model-Q4_0.gguf --text text.txt --text other.txt --chunks 1 --html one.html");
    let files = ["out/divergence.svg", "two/divergence.svg", "long.html", "one.html"].map(String::from);
    for is_dark in [false, true] {
        assert_eq!(faults(&scratch, &files, is_dark), "");
    }
}
