//! `qtool completions`.

use clap_complete::Shell;
use serde_json::json;

use super::Console;
use crate::error::Result;
use crate::report;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  qtool completions bash > ~/.local/share/bash-completion/completions/qtool")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Args {
    pub fn run(self, mut command: clap::Command, console: &Console) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "qtool", &mut script);
        let script = String::from_utf8_lossy(&script);
        if console.json {
            return console.print(&report::json(json!({ "shell": self.shell.to_string(), "script": script })));
        }
        console.print(&script)
    }
}
