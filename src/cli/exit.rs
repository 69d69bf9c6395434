//! Exit statuses.

use std::process::ExitCode;

use super::console::Console;
use super::remedy;
use crate::error::{Error, ErrorKind};

pub const HELP: &str = "Exit status: 0 done or passed, 1 a check failed, 2 could not run, 130 interrupted.";

pub const COULD_NOT_RUN: u8 = 2;
pub const INTERRUPTED: u8 = 130;

/// For a command that ran.
pub fn of_checks(passed: bool) -> ExitCode {
    ExitCode::from(u8::from(!passed))
}

/// Prints it too.
pub fn of_error(error: &Error, console: &Console) -> ExitCode {
    console.error(&remedy::explain(error));
    ExitCode::from(if error.kind == ErrorKind::Interrupted { INTERRUPTED } else { COULD_NOT_RUN })
}
