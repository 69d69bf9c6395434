//! `qtool completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::{Cli, Console};
use crate::report;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  qtool completions bash > ~/.local/share/bash-completion/completions/qtool")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Args {
    pub fn run(self, console: &Console) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "qtool", &mut script);
        let script = String::from_utf8(script)?;
        if console.json {
            return console.print(&report::json(json!({ "shell": self.shell.to_string(), "script": script })));
        }
        console.print(&script)
    }
}
