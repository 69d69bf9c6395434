//! A draft as the text of a manifest.

use std::fmt::Write;

use super::names::{self, GRID_WIDTH};
use super::questions::{Answers, Draft, Tokens};
use crate::base::text::printable;
use crate::ops::OpShape;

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

#[derive(Default)]
pub struct Text {
    pub manifest: String,
    /// What its marks say.
    pub marks: Vec<String>,
}

impl Text {
    fn line(&mut self, code: &str) {
        let _ = writeln!(self.manifest, "{code}");
    }

    /// A line for something that the shader may have a name for.
    fn entry(&mut self, code: &str, name: &str, doubt: Option<&str>) {
        let name = printable(name.as_bytes());
        match doubt {
            Some(doubt) if name.is_empty() => {
                self.marks.push(format!("{}: {doubt}", code.trim()));
                self.line(&format!("{code}  # CHECK {doubt}"));
            }
            Some(doubt) => {
                self.marks.push(format!("{name}: {doubt}"));
                self.line(&format!("{code}  # CHECK {name}: {doubt}"));
            }
            None if name.is_empty() || code.contains(&format!("\"{name}\"")) => self.line(code),
            None => self.line(&format!("{code}  # {name}")),
        }
    }
}

impl Remarks {
    fn doubt(&self, question: usize) -> Option<&'static str> {
        self.open.contains(&question).then_some("this is a guess")
    }
}

impl Draft {
    pub fn text(&self, answers: &Answers, remarks: &Remarks) -> Text {
        let mut text = Text::default();
        if let Some(fault) = &remarks.fault {
            let mark =
                format!("no way of calling it gave right results. With this one, {}", printable(fault.as_bytes()));
            text.line(&format!("# CHECK {mark}"));
            text.marks.push(mark);
        }
        text.line(&format!("shader = {}\nop = \"{}\"", toml::Value::from(&*self.file_name), self.op.name()));
        text.entry(&format!("format = \"{}\"", self.format(answers)), "", remarks.doubt(Self::FORMAT_QUESTION));
        if let Some((after, bytes)) = self.padding(answers) {
            let doubt = "it is wrong on blocks as a GGUF has them, so its host must pad them";
            text.entry(&format!("padding = {{ after = {after}, bytes = {bytes} }}"), "", Some(doubt));
        }
        if self.is_interleaved(answers) {
            text.line("interleaved_heads = true");
        }
        remarks.concessions.iter().for_each(|(code, why)| text.entry(code, "", Some(why)));
        self.add_bindings(&mut text, answers, remarks);
        self.add_call(&mut text, answers, remarks);
        text
    }

    fn add_bindings(&self, text: &mut Text, answers: &Answers, remarks: &Remarks) {
        text.line("\nbindings = [");
        for ((question, holds), buffer) in self.contents(answers).zip(&self.interface.buffers) {
            let group = if buffer.slot.group == 0 { String::new() } else { format!("group = {}, ", buffer.slot.group) };
            let code = format!("    {{ {group}binding = {}, holds = \"{holds}\" }},", buffer.slot.binding);
            text.entry(&code, buffer.names.first().map_or("", String::as_str), remarks.doubt(question));
        }
        text.line("]");
    }

    /// The parameters, the grid, and the shapes that those allow.
    fn add_call(&self, text: &mut Text, answers: &Answers, remarks: &Remarks) {
        let groups = in_groups(self.share(answers));
        let width = format!("min({groups}, max_groups)");
        text.line("params = [");
        for ((question, meaning), word) in self.parameters(answers).zip(&self.interface.words) {
            let is_pinned = meaning.parse::<f64>().is_ok() && !names::meanings(word).1;
            let doubt = remarks.doubt(question).or(is_pinned.then_some("no other value is tried"));
            text.entry(&format!("    \"{}\",", meaning.replace(GRID_WIDTH, &width)), &word.name, doubt);
        }
        text.line("]");

        let mut grid = if self.is_folded() {
            vec![width, format!("ceil_div({groups}, max_groups)")]
        } else {
            vec![groups.clone()]
        };
        if let Tokens::Axis(axis, each) = self.tokens(answers) {
            let has_experts = matches!(self.probe(answers, true).shape, OpShape::Experts(_));
            grid.resize(axis.max(1), "1".into());
            grid.insert(axis, in_groups((if has_experts { "tokens * experts_used" } else { "tokens" }, each)));
        }
        text.line(&format!("workgroups = {}", toml::Value::from(grid)));

        let exact_tokens = if let Tokens::Exactly(tokens) = self.tokens(answers) { Some(tokens) } else { None };
        let limits = [
            exact_tokens.map(|tokens| format!("tokens = [{tokens}]")),
            (!self.is_folded())
                .then(|| format!("when = \"{groups} <= 65535\"  # the most workgroups in one dimension")),
        ];
        if limits != [None, None] {
            text.line("\n[shapes]");
            limits.iter().flatten().for_each(|limit| text.line(limit));
        }
    }
}

fn in_groups((all, each): (&str, usize)) -> String {
    if each == 1 { all.into() } else { format!("ceil_div({all}, {each})") }
}
