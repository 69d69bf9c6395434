//! What is open about how a shader is called, and the order in which to try the answers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::Path;

use super::names::{self, GRID_WIDTH};
use crate::base::text::distinct;
use crate::base::user_file;
use crate::error::{Result, error};
use crate::format::Format;
use crate::gpu::reflect::{BufferUse, Interface};
use crate::ops::{Layout, Op, OpShape, Problem};
use crate::runner::manifest::shader::Variant;

/// Where zeros that make a block whole words may go: after an f16 scale, after a scale of one byte, or at its end.
const PADDINGS: [Option<usize>; 4] = [None, Some(2), Some(1), Some(usize::MAX)];
const ROWS_PER_GROUP: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];

/// The places of the questions that every draft has. One for each buffer, and one for each parameter, follow them.
const FORMAT: usize = 0;
const PADDING: usize = 1;
const SHARE: usize = 2;
const TOKENS: usize = 3;
const INTERLEAVED: usize = 4;
const FIXED: usize = 5;

pub struct Draft {
    pub(super) file_name: String,
    pub interface: Interface,
    pub(super) op: Op,
    formats: Vec<&'static Format>,
    /// What is shared out among the workgroups, and how much of it each takes.
    shares: Vec<(&'static str, usize)>,
    tokens: Vec<Tokens>,
    buffers: Vec<Vec<&'static str>>,
    /// For each question, how many answers it has, and whether a name gives the first.
    questions: Vec<(usize, bool)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tokens {
    /// Every workgroup takes so many.
    Exactly(usize),
    /// Along this axis of the grid, so many for each workgroup. If that is the first, the rows are along the second.
    Axis(usize, usize),
    /// The grid is as for one, and the shader goes through them.
    Within,
}

/// For each question, the number of its answer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Answers(Vec<usize>);

impl Draft {
    pub fn of(shader: &Path) -> Result<Self> {
        let file_name = shader.file_name().and_then(|name| name.to_str());
        let file_name =
            file_name.ok_or_else(|| error!(Invalid, "a manifest cannot name {}", shader.display()))?.to_owned();
        let interface = Variant { path: shader.into(), ..Variant::default() }.parse()?.0.interface();
        let (op, text) = (names::op(&file_name, &interface), user_file::read(shader)?);
        let (mut formats, is_format_named) = names::formats(&file_name, &String::from_utf8_lossy(&text));
        formats.retain(|format| op.operation().is_defined_for(format));
        let least = op.problem(
            formats.first().ok_or_else(|| error!(Invalid, "{} has no cases for its format", op.name()))?,
            1,
            32,
        );

        let (shares, tokens) =
            (shares(&least, &file_name, interface.workgroup_size), tokens(&least, &file_name, &interface));
        let mut read = 0;
        let mut contents = |buffer: &BufferUse| {
            read += usize::from(!buffer.is_written && !buffer.holds_parameters);
            contents(&least, buffer, read.saturating_sub(1))
        };
        let buffers = Vec::from_iter(interface.buffers.iter().map(&mut contents));
        let interleavings = if least.operation().reads_cache() { 2 } else { 1 };
        let mut questions = vec![
            (formats.len(), is_format_named),
            (PADDINGS.len(), true),
            (shares.len(), true),
            (tokens.len(), true),
            (interleavings, true),
        ];
        questions.extend(buffers.iter().map(|(answers, is_named)| (answers.len(), *is_named)));
        questions
            .extend(interface.words.iter().map(names::meanings).map(|(answers, is_named)| (answers.len(), is_named)));
        let buffers = buffers.into_iter().map(|(answers, _)| answers).collect();
        Ok(Self { file_name, interface, op, formats, shares, tokens, buffers, questions })
    }

    /// Every way to answer, by the product of the answers' ranks.
    pub fn all_answers(&self) -> impl Iterator<Item = Answers> {
        // Each is reached once, by raising its questions in order.
        let mut next = BinaryHeap::from([Reverse((1u64, Answers(vec![0; self.questions.len()]), 0))]);
        std::iter::from_fn(move || {
            let Reverse((_, answers, last_raised)) = next.pop()?;
            for question in (last_raised..self.questions.len()).filter(|&it| answers.0[it] + 1 < self.questions[it].0) {
                let raised = answers.with(question, answers.0[question] + 1);
                let cost = raised.0.iter().fold(1u64, |cost, &rank| cost.saturating_mul(rank as u64 + 1));
                next.push(Reverse((cost, raised, question)));
            }
            Some(answers)
        })
    }

    /// The same with more for each workgroup, the most first. A grid that is too large works too, but wastes time.
    pub fn with_larger_shares(&self, answers: &Answers) -> Vec<Answers> {
        // Blocks and weights can be compared. How many of either a line has depends on the shape.
        let size = |(unit, amount): (&'static str, usize)| match unit {
            _ if unit.contains("blocks") => ("weights", amount * self.format(answers).block_weights()),
            _ if unit.ends_with("cols") => ("weights", amount),
            _ => (unit, amount),
        };
        let (unit, amount) = size(self.share(answers));
        let is_larger = |&it: &usize| size(self.shares[it]).0 == unit && size(self.shares[it]).1 > amount;
        let mut larger = Vec::from_iter((0..self.shares.len()).filter(is_larger));
        larger.sort_by_key(|&it| Reverse(size(self.shares[it]).1));
        larger.into_iter().map(|it| answers.with(SHARE, it)).collect()
    }

    /// For each question that no name answers, its number, and the same answers with each other one for it.
    pub fn alternatives(&self, answers: &Answers) -> Vec<(usize, Vec<Answers>)> {
        let open = self.questions.iter().enumerate().filter(|(_, (_, is_named))| !is_named);
        let others = |question: usize, count| {
            (0..count).filter(|&it| it != answers.0[question]).map(|it| answers.with(question, it)).collect()
        };
        open.map(|(question, &(count, _))| (question, others(question, count))).collect()
    }

    /// A small one of round sizes, or of ragged ones. No two of its sizes are equal, so that a parameter shows which it is.
    pub fn probe(&self, answers: &Answers, is_round: bool) -> Problem {
        let (format, (unit, amount)) = (self.format(answers), self.share(answers));
        let rows = 3 * if unit == "rows" { amount.max(8) } else { 8 };
        let block = format.block_weights().max(32);
        let cols = match (self.op.operation().reads_cache(), is_round) {
            (true, _) => block.max(128),
            (false, true) => 256usize.next_multiple_of(block),
            (false, false) => 7 * block,
        };
        let tokens = if let Tokens::Axis(_, each) = self.tokens(answers) { each + 2 } else { 3 };
        let layout = Layout { row_gap: true, ..Layout::at(4 * format.block_bytes()) };
        let problem = Problem { layout, ..self.op.problem(format, rows + usize::from(!is_round), cols) };
        if self.op.operation().most_tokens() > 1 { problem.with_batch(tokens) } else { problem }
    }

    pub(super) fn format(&self, answers: &Answers) -> &'static Format {
        self.formats[answers.0[FORMAT]]
    }

    /// After which byte, and how many.
    pub(super) fn padding(&self, answers: &Answers) -> Option<(usize, usize)> {
        let bytes = self.format(answers).block_bytes();
        PADDINGS[answers.0[PADDING]].map(|after| (after.min(bytes), bytes.next_multiple_of(4) - bytes))
    }

    /// Whether they pad by nothing, or put one operand in two buffers that are read.
    pub fn are_idle(&self, answers: &Answers) -> bool {
        let read = Vec::from_iter(
            self.contents(answers).map(|(_, holds)| holds).filter(|holds| !["output", "params"].contains(holds)),
        );
        self.padding(answers).is_some_and(|(_, bytes)| bytes == 0) || distinct(&read).len() < read.len()
    }

    pub(super) fn share(&self, answers: &Answers) -> (&'static str, usize) {
        self.shares[answers.0[SHARE]]
    }

    pub(super) fn tokens(&self, answers: &Answers) -> Tokens {
        self.tokens[answers.0[TOKENS]]
    }

    pub(super) fn is_interleaved(&self, answers: &Answers) -> bool {
        answers.0[INTERLEAVED] == 1
    }

    pub(super) const FORMAT_QUESTION: usize = FORMAT;

    /// For each buffer, its question and what it holds.
    pub(super) fn contents(&self, answers: &Answers) -> impl Iterator<Item = (usize, &'static str)> {
        (FIXED..).zip(&self.buffers).map(|(question, all)| (question, all[answers.0[question]]))
    }

    /// The same for each parameter.
    pub(super) fn parameters(&self, answers: &Answers) -> impl Iterator<Item = (usize, &'static str)> {
        let questions = (FIXED + self.buffers.len()..).zip(&self.interface.words);
        questions.map(|(question, word)| (question, names::meanings(word).0[answers.0[question]]))
    }

    pub(super) fn is_folded(&self) -> bool {
        folds(&self.interface)
    }
}

impl Answers {
    fn with(&self, question: usize, answer: usize) -> Self {
        let mut changed = self.clone();
        changed.0[question] = answer;
        changed
    }
}

fn folds(interface: &Interface) -> bool {
    let is_told_width = interface.words.iter().any(|word| names::meanings(word).0 == [GRID_WIDTH]);
    is_told_width || interface.axes[1] && interface.reads_grid_size
}

fn shares(least: &Problem, file_name: &str, [x, y, z]: [usize; 3]) -> Vec<(&'static str, usize)> {
    let threads = (x * y * z).min(1024);
    let of_blocks = |[blocks, weights, lines]: [&'static str; 3]| {
        vec![(blocks, 1), (weights, threads), (blocks, threads), (lines, 1), (weights, 4 * threads)]
    };
    match least.shape {
        OpShape::Dequant(_) => of_blocks(["blocks", "rows * cols", "rows"]),
        OpShape::GetRows(_) | OpShape::SetRows(_) => of_blocks(["tokens * blocks_per_row", "tokens * cols", "tokens"]),
        OpShape::Attention(_) => vec![("heads", 1), ("heads * tokens", 1)],
        _ => {
            let named = names::number_after(file_name, &["rows", "row"]);
            distinct(named.into_iter().chain([1, x, y, threads]).chain(ROWS_PER_GROUP).map(|rows| ("rows", rows)))
        }
    }
}

/// One that asks for its place along a second axis is never given a single token, with which a wrong stride would pass.
fn tokens(least: &Problem, file_name: &str, interface: &Interface) -> Vec<Tokens> {
    let named = names::number_after(file_name, &["batch", "tokens"]).map(Tokens::Exactly);
    let axes = match interface.axes {
        _ if least.input_floats() == 0 || least.operation().writes_cache() => return vec![Tokens::Within],
        [_, true, _] if !folds(interface) => &[1, 0][..],
        [_, _, true] => &[2],
        _ => return named.into_iter().chain([Tokens::Within]).collect(),
    };
    let along = |&axis: &usize| {
        distinct([interface.workgroup_size[axis], 1]).into_iter().map(move |each| Tokens::Axis(axis, each))
    };
    axes.iter().flat_map(along).collect()
}

/// What the `nth` buffer that is only read may hold, and whether its name says so.
fn contents(least: &Problem, buffer: &BufferUse, nth: usize) -> (Vec<&'static str>, bool) {
    if buffer.holds_parameters || buffer.is_written {
        return (vec![if buffer.is_written { "output" } else { "params" }], true);
    }
    let mut operands = match least.shape {
        OpShape::Dequant(_) => vec!["weights"],
        OpShape::GetRows(_) => vec!["weights", "indices"],
        OpShape::SetRows(_) => vec!["input", "indices"],
        OpShape::Experts(_) => vec!["weights", "input", "indices"],
        OpShape::Swiglu(_) => vec!["gate", "up", "input", "weights"],
        OpShape::Attention(_) => vec!["input", "weights", "values", "mask", "indices", "sinks"],
        _ => vec!["weights", "input"],
    };
    let named = names::contents(buffer).filter(|(holds, _)| operands.contains(holds));
    let likeliest =
        operands.iter().position(|holds| Some(*holds) == named.map(|it| it.0)).unwrap_or(nth % operands.len());
    operands.rotate_left(likeliest);
    let is_sure = named.is_some_and(|(_, is_sure)| is_sure);
    operands.truncate(if is_sure { 1 } else { usize::MAX });
    let forms = |holds| match holds {
        "input" if buffer.holds_halves => vec!["input_f16"],
        "input" if least.format.rotate_input.is_some() => vec!["input", "rotated_input"],
        "indices" if least.operation().writes_cache() => vec!["indices", "indices_i64"],
        _ => vec![holds],
    };
    (operands.into_iter().flat_map(forms).collect(), is_sure)
}
