//! A draft as the text of a manifest.

use std::fmt::Write;

use super::names::GRID_WIDTH;
use super::questions::{Answers, Draft, Tokens};
use crate::base::text::printable;

/// What trying a draft has shown.
#[derive(Clone, Default)]
pub struct Remarks {
    /// Why no answers were found to work, if none were.
    pub fault: Option<String>,
    /// The questions that another answer fits as well.
    pub open: Vec<usize>,
    /// Lines that ask less of the shader, each with why it is there.
    pub concessions: Vec<(String, String)>,
}

impl Draft {
    /// The manifest, and what its marks say.
    pub fn text(&self, answers: &Answers, remarks: &Remarks) -> (String, Vec<String>) {
        let (mut text, mut marks) = (String::new(), Vec::new());
        let mut line = |code: String, name: &str, doubt: Option<&str>| {
            let name = printable(name.as_bytes());
            let comment = match doubt {
                Some(doubt) => {
                    let subject = if name.is_empty() { code.trim() } else { &name };
                    marks.push(if subject.is_empty() { doubt.into() } else { format!("{subject}: {doubt}") });
                    format!("# CHECK {name}{}{doubt}", if name.is_empty() { "" } else { ": " })
                }
                None if name.is_empty() || code.contains(&format!("\"{name}\"")) => String::new(),
                None => format!("# {name}"),
            };
            let gap = if code.is_empty() || comment.is_empty() { "" } else { "  " };
            let _ = writeln!(text, "{code}{gap}{comment}");
        };
        let doubt = |question| remarks.open.contains(&question).then_some("this is a guess");

        if let Some(fault) = &remarks.fault {
            line(
                String::new(),
                "",
                Some(&format!(
                    "no way of calling it that was tried gives right results. With this one, {}",
                    printable(fault.as_bytes())
                )),
            );
        }
        line(format!("shader = {}", toml::Value::from(&*self.file_name)), "", None);
        line(format!("op = \"{}\"", self.op.name()), "", None);
        line(format!("format = \"{}\"", self.format(answers)), "", doubt(Self::FORMAT_QUESTION));
        if let Some((after, bytes)) = self.padding(answers) {
            line(format!("padding = {{ after = {after}, bytes = {bytes} }}"), "", None);
        }
        if self.is_interleaved(answers) {
            line("interleaved_heads = true".into(), "", None);
        }
        for (code, why) in &remarks.concessions {
            line(code.clone(), "", Some(why));
        }

        line("\nbindings = [".into(), "", None);
        for ((question, holds), buffer) in self.contents(answers).zip(&self.interface.buffers) {
            let group = if buffer.slot.group == 0 { String::new() } else { format!("group = {}, ", buffer.slot.group) };
            let code = format!("    {{ {group}binding = {}, holds = \"{holds}\" }},", buffer.slot.binding);
            line(code, buffer.names.first().map_or("", String::as_str), doubt(question));
        }
        line("]\nparams = [".into(), "", None);
        let groups = match self.share(answers) {
            (all, 1) => all.to_owned(),
            (all, each) => format!("ceil_div({all}, {each})"),
        };
        let width = format!("min({groups}, max_groups)");
        for ((question, meaning), word) in self.parameters(answers).zip(&self.interface.words) {
            line(format!("    \"{}\",", meaning.replace(GRID_WIDTH, &width)), &word.name, doubt(question));
        }
        let mut grid = if self.is_folded() {
            vec![width, format!("ceil_div({groups}, max_groups)")]
        } else {
            vec![groups.clone()]
        };
        if let Tokens::Axis(axis) = self.tokens(answers) {
            grid.resize(axis, "1".into());
            grid.push(
                if self.op.operation().counts().lines_each > 1 && self.op.operation().row_axis().is_some() {
                    "tokens * experts_used"
                } else {
                    "tokens"
                }
                .into(),
            );
        }
        line(format!("]\nworkgroups = {}", toml::Value::from(grid)), "", None);

        let exact_tokens = if let Tokens::Exactly(tokens) = self.tokens(answers) { Some(tokens) } else { None };
        if exact_tokens.is_some() || !self.is_folded() {
            line("\n[shapes]".into(), "", None);
        }
        if let Some(tokens) = exact_tokens {
            line(format!("tokens = [{tokens}]"), "", None);
        }
        if !self.is_folded() {
            line(format!("when = \"{groups} <= 65535\""), "the most workgroups in one dimension", None);
        }
        (text, marks)
    }
}
