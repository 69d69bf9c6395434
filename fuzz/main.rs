//! Fuzzes the target of `src/fuzz.rs` that `QTOOL_FUZZ` names.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("QTOOL_FUZZ").expect("QTOOL_FUZZ names a target"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| qtool::fuzz::run(&TARGET, bytes));
