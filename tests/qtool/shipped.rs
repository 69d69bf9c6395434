//! Generated files in the repository are current. `QTOOL_BLESS=1 cargo test shipped` rewrites them.

use crate::support::{Scratch, models, project_file};

#[track_caller]
fn assert_current(path: &str, contents: &[u8]) {
    if std::env::var_os("QTOOL_BLESS").is_some() {
        std::fs::write(project_file(path), contents).unwrap();
    }
    let is_current = std::fs::read(project_file(path)).is_ok_and(|shipped| shipped == contents);
    assert!(is_current, "{path} is out of date; run `QTOOL_BLESS=1 cargo test shipped`");
}

#[test]
fn the_tiny_model_is_current() {
    assert_current("testdata/tiny-F16.gguf", &Scratch::with(&models::TINY.random()).read("in.gguf"));
}

#[test]
fn completions_are_current() {
    for (shell, file) in
        [("bash", "qtool.bash"), ("zsh", "_qtool"), ("fish", "qtool.fish"), ("powershell", "_qtool.ps1")]
    {
        let script = Scratch::new().ok(&format!("completions {shell}")).stdout;
        assert_current(&format!("completions/{file}"), script.as_bytes());
    }
}
