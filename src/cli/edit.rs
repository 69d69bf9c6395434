//! `qtool edit`.

use std::path::PathBuf;

use super::progress::Progress;
use super::{Console, signals};
use crate::arch::vocabulary::token_type;
use crate::base::names;
use crate::edit::{Change, Edit, EditOptions, edit};
use crate::error::{Result, error};
use crate::report;

const EXAMPLES: &str = "\
Examples:
  qtool edit model-*.gguf --set-file chat_template=template.jinja
  qtool edit model.gguf --set 'eos_token_id=<|im_end|>' --set freq_base=500000 --dry-run
  qtool edit model.gguf --token '128002=<think>' --token-type '<think>=user_defined' -o fixed.gguf
  qtool edit model-00001-of-00004.gguf --set 'general.languages=[\"en\", \"fr\"]' --remove general.url";

const TOKEN_TYPES: [(&str, i32); 6] = [
    ("normal", token_type::NORMAL),
    ("unknown", token_type::UNKNOWN),
    ("control", token_type::CONTROL),
    ("user_defined", token_type::USER_DEFINED),
    ("unused", token_type::UNUSED),
    ("byte", token_type::BYTE),
];

/// Change the keys of a GGUF, such as its chat template or a token, and leave its tensors as they are
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    /// GGUF files, or any shard of each. Nothing is written unless the changes suit them all
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Write a changed copy here, or copies to this folder [default: replace FILE]
    #[arg(long, short, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Set a key, named in full or by its end. It keeps its type; an array is in JSON, and a token's id may be its text
    #[arg(long, value_name = "KEY=VALUE", group = "change", value_parser = |text: &str| pair(text).map(|(key, text)| Change::Set { key, text }))]
    set: Vec<Change>,

    /// The same, with the value in a file
    #[arg(long, value_name = "KEY=PATH", group = "change",
        value_parser = |text: &str| pair(text).map(|(key, path)| Change::SetFromFile { key, path: path.into() }))]
    set_file: Vec<Change>,

    /// Remove a key
    #[arg(long, value_name = "KEY", group = "change")]
    remove: Vec<String>,

    /// Give a token another text
    #[arg(long, value_name = "ID=TEXT", group = "change",
        value_parser = |text: &str| pair(text).map(|(token, text)| Change::TokenText { token, text }))]
    token: Vec<Change>,

    /// Make a token, named by its id or its text, normal, control, user_defined, unknown, unused or byte
    #[arg(long, value_name = "ID=TYPE", group = "change", value_parser = token_type_change)]
    token_type: Vec<Change>,

    /// Show what would change, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        // In this order, a key can be given a new type, and a token can be named by its new text.
        let removals = self.remove.into_iter().map(Change::Remove).collect();
        let changes = [removals, self.token, self.token_type, self.set, self.set_file].concat();
        let Self { files: inputs, output, force: replace, dry_run, .. } = self;
        let show = |edits: &[Edit]| {
            console.say(&report::edit::differences(edits, console.colour))?;
            signals::defer();
            Ok(())
        };
        let edited = edit(&EditOptions { inputs, output, replace, changes, dry_run }, show, &Progress::new(console))?;
        console.print(&if console.json {
            report::edit::json(&edited, dry_run)
        } else {
            report::edit::closing_lines(&edited, dry_run)
        })
    }
}

fn pair(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or_else(|| error!(Invalid, "it needs an equals sign"))?;
    Ok((name.into(), value.into()))
}

fn token_type_change(text: &str) -> Result<Change> {
    let (token, kind) = text.rsplit_once('=').ok_or_else(|| error!(Invalid, "it needs an equals sign"))?;
    Ok(Change::TokenType { token: token.into(), kind: names::find("token type", kind, TOKEN_TYPES)? })
}
