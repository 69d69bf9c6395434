//! The command line. Each subcommand turns flags into checked options, calls the library and prints.

mod bench;
mod build;
mod completions;
mod console;
mod device;
mod edit;
mod eval;
mod exit;
mod help;
mod inspect;
mod progress;
mod quantize;
mod release;
mod remedy;
mod selection;
mod session;
mod signals;
mod threads;
mod tolerances;
mod values;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use console::Console;

use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{GpuError, adapter};
use crate::{report, runner};

/// Quantize, inspect and evaluate language-model weights, and verify and benchmark the GPU kernels that run them
#[derive(Parser)]
#[command(name = "qtool", version, max_term_width = 110, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON object on stdout, and nothing else
    #[arg(long, global = true, help_heading = "Printing")]
    json: bool,

    /// Show no progress; results, warnings and errors remain
    #[arg(long, short, global = true, help_heading = "Printing")]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    Quantize(Box<quantize::Args>),
    Release(release::Args),
    Inspect(inspect::Args),
    Eval(eval::Args),
    Edit(edit::Args),
    Verify(verify::Args),
    Bench(Box<bench::Args>),
    /// List the formats and presets: bits per weight, typical error, and which runtimes load them
    #[command(after_help = "Examples:\n  qtool formats\n  qtool formats --json")]
    Formats,
    /// List the GPUs that verify and bench can use
    #[command(after_help = "Examples:\n  qtool adapters\n  qtool verify --adapter 1    uses the second of them")]
    Adapters,
    Completions(completions::Args),
}

/// Runs qtool with the process's arguments.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if let Some((_, rest)) = arguments.split_first().filter(|(first, _)| *first == runner::SERVE) {
        return runner::serve(rest)
            .map_or_else(|error| exit::of_error(&error, &Console::new(false, true)), |()| ExitCode::SUCCESS);
    }
    // Windows' shells leave a pattern such as `*.gguf` to the program.
    let matches = command().get_matches_from(selection::repeat_flags(wild::args_os()));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let console = Console::new(cli.json, cli.quiet);
    // Ctrl-C also kills a harness, so an error that follows it is reported as the interruption.
    let result = run(cli.command, &console).map_err(|error| {
        if signals::has_come() && error.kind != ErrorKind::Interrupted { Error::interrupted() } else { error }
    });
    result.unwrap_or_else(|error| exit::of_error(&error, &console))
}

fn command() -> clap::Command {
    help::arranged(Cli::command())
}

fn run(command: Command, console: &Console) -> Result<ExitCode> {
    crate::format::simd::chosen_level()?;
    signals::handle()?;
    if matches!(command, Command::Inspect(_) | Command::Verify(_) | Command::Bench(_)) {
        // Left to start themselves, they would panic if they could not.
        rayon::ThreadPoolBuilder::new().build_global().map_err(Error::no_threads)?;
    }
    match command {
        Command::Quantize(args) => args.run(console)?,
        Command::Edit(args) => args.run(console)?,
        Command::Formats if console.json => console.print(&report::formats::json())?,
        Command::Formats => console.print(&report::formats::text(console.colour))?,
        Command::Release(args) => return args.run(console),
        Command::Inspect(args) => return args.run(console),
        Command::Eval(args) => return args.run(console),
        Command::Verify(args) => return args.run(console),
        Command::Bench(args) => return args.run(console),
        Command::Adapters => list_adapters(console)?,
        Command::Completions(args) => args.run(self::command(), console)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list_adapters(console: &Console) -> Result<()> {
    let adapters: Vec<_> = adapter::list().into_iter().map(|adapter| adapter.info).collect();
    if adapters.is_empty() {
        return Err(GpuError::NoAdapter.into());
    }
    console.print(&if console.json {
        report::adapters::json(&adapters)
    } else {
        report::adapters::text(&adapters, console.colour)
    })
}

#[cfg(test)]
mod tests {
    /// `QTOOL_BLESS=1 cargo test shipped` writes them again.
    #[test]
    fn shipped_man_pages_are_current() {
        let mut root = super::command().disable_help_subcommand(true);
        root.build();
        for command in root.get_subcommands().chain([&root]) {
            assert!(command.get_after_help().is_some(), "{command} has no examples");
            let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
            page.render(&mut text).unwrap();
            let path = format!("{}/man/{}", env!("CARGO_MANIFEST_DIR"), page.get_filename());
            if std::env::var_os("QTOOL_BLESS").is_some() {
                std::fs::write(&path, &text).unwrap();
            }
            assert!(std::fs::read(&path).is_ok_and(|shipped| shipped == text), "{path} is out of date");
        }
    }
}
