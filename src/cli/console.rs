//! The two streams: results on stdout; progress, warnings and errors on stderr.

use std::io::{self, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};

use crate::base::text::printable;
use crate::error::{Context, Result};

pub struct Console {
    pub json: bool,
    /// Whether stdout takes colour.
    pub colour: bool,
    pub quiet: bool,
}

impl Console {
    pub fn new(json: bool, quiet: bool) -> Self {
        Self { json, quiet, colour: takes_colour(&io::stdout()) }
    }

    /// Prints a result. A reader that has gone away, such as `head`, is no error.
    pub fn print(&self, text: &str) -> Result<()> {
        self.print_bytes(text.as_bytes())
    }

    pub fn print_bytes(&self, bytes: &[u8]) -> Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        }
    }

    /// Prints a result for people; under `--json`, where stdout is taken, it counts as progress.
    pub fn say(&self, text: &str) -> Result<()> {
        if !self.json {
            return self.print(text);
        }
        if !self.quiet {
            let _ = io::stderr().write_all(text.as_bytes());
        }
        Ok(())
    }

    pub fn warn(&self, message: &str) {
        labelled("warning", AnsiColor::Yellow, message);
    }

    pub fn error(&self, message: &str) {
        labelled("error", AnsiColor::Red, message);
    }
}

fn takes_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn labelled(label: &str, colour: AnsiColor, message: &str) {
    let style = if takes_colour(&io::stderr()) { colour.on_default().bold() } else { Style::new() };
    // A parser's message may quote a user's file.
    let message = Vec::from_iter(message.lines().map(|line| printable(line.replace('\t', " ").as_bytes()))).join("\n");
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{style}{label}:{style:#} {message}");
}
