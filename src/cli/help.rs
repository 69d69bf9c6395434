//! The order of the help: the few flags that most people need come first, and `-h` shows only those.

use clap::{Arg, Command};

const COMMON_FLAGS: [(&str, &[&str]); 5] = [
    (
        "quantize",
        &["to", "output", "best", "equalize", "imatrix", "target-size", "target-memory", "context", "dry-run", "force"],
    ),
    ("inspect", &["check", "tensors", "metadata", "against", "context", "memory"]),
    ("eval", &["text", "prompt", "chat", "chunks", "max-kld", "markdown", "html"]),
    ("verify", &["init", "kernel", "ggml", "format", "op", "junit"]),
    ("bench", &["html", "quick", "save", "compare", "kernel", "ggml", "against", "format", "op"]),
];

pub fn arranged(root: Command) -> Command {
    COMMON_FLAGS.into_iter().fold(root, |root, (name, common)| {
        root.mut_subcommand(name, |command| command.mut_args(|flag| placed(flag, common)))
    })
}

/// Flags with no heading are shown first.
fn placed(flag: Arg, common: &[&str]) -> Arg {
    let Some(name) = flag.get_long() else { return flag };
    match common.iter().position(|it| *it == name) {
        Some(place) => flag.help_heading(None).display_order(place),
        None if flag.get_help_heading().is_some() => flag.hide_short_help(true),
        None => flag.help_heading("More options").hide_short_help(true),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_short_help_has_just_the_common_flags() {
        let flags = regex::Regex::new(r"(?m)^  (?:-., |    )--([a-z-]+)").unwrap();
        for (name, common) in super::COMMON_FLAGS {
            let help = crate::cli::command().find_subcommand_mut(name).unwrap().render_help().to_string();
            let shown = Vec::from_iter(flags.captures_iter(&help).map(|found| found.extract::<1>().1[0]));
            assert_eq!(shown, [common, &["help"]].concat());
        }
    }
}
