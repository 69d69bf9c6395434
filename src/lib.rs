//! Codecs for quantized language-model weights, and a reader for the GGUF files that hold them.
//!
//! This is the library behind the `qtool` command. Start at [`format::Format`] or [`model::Model`].

mod arch;
mod base;
mod bench;
mod calibrate;
mod check;
mod cli;
mod edit;
mod error;
mod eval;
pub mod format;
mod forward;
#[doc(hidden)]
pub mod fuzz;
mod gpu;
mod import;
mod inspect;
mod interpreter;
pub mod model;
mod ops;
mod output;
mod quantize;
mod release;
mod report;
mod round;
mod runner;
mod transform;
mod verify;

pub use error::ErrorKind;

/// The `qtool` binary's entry point; not part of the library's interface.
#[doc(hidden)]
pub use cli::main as run_command_line;
