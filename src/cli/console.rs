//! The two streams: results on stdout; progress, warnings and errors on stderr.

use std::io::{self, IsTerminal, Write};

use anyhow::Context;
use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Console {
    pub json: bool,
    /// Whether stdout takes colour.
    pub colour: bool,
    quiet: bool,
}

impl Console {
    pub fn new(json: bool, quiet: bool) -> Self {
        Self { json, quiet, colour: takes_colour(&io::stdout()) }
    }

    /// Prints a result. A reader that has gone away, such as `head`, is no error.
    pub fn print(&self, text: &str) -> anyhow::Result<()> {
        self.print_bytes(text.as_bytes())
    }

    pub fn print_bytes(&self, bytes: &[u8]) -> anyhow::Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        }
    }

    /// Prints a result for people; under `--json`, where stdout is taken, it counts as progress.
    pub fn say(&self, text: &str) -> anyhow::Result<()> {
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

    pub fn error(&self, error: &anyhow::Error) {
        labelled("error", AnsiColor::Red, &format!("{error:#}"));
    }

    /// A bar that shows on a terminal only, and clears itself when dropped.
    pub fn progress_bar(&self, length: u64, style: ProgressStyle) -> ProgressBar {
        let bar = if self.quiet { ProgressBar::hidden() } else { ProgressBar::new(length) };
        bar.with_style(style.progress_chars("=> "))
    }

    /// A bar with a percentage and the time left.
    pub fn work_bar(&self, what: &'static str, steps: u64) -> anyhow::Result<ProgressBar> {
        let style = ProgressStyle::with_template("{msg} [{wide_bar}] {percent:>3}%, {eta} left")?;
        Ok(self.progress_bar(steps, style).with_message(what).with_finish(ProgressFinish::AndClear))
    }

    pub fn case_bar(&self, cases: usize) -> anyhow::Result<ProgressBar> {
        Ok(self.progress_bar(cases as u64, ProgressStyle::with_template("[{wide_bar}] {pos} of {len} cases")?))
    }
}

fn takes_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn labelled(label: &str, colour: AnsiColor, message: &str) {
    let style = if takes_colour(&io::stderr()) { colour.on_default().bold() } else { Style::new() };
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{style}{label}:{style:#} {message}");
}
