//! What a result is of. Saved files must open in every later release, so ops and formats are plain text.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text::printable;
use crate::ops::Problem;

/// What makes two measurements comparable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    /// `qtool`, the name of a user's kernel, or one that starts with `ggml`.
    pub kernel: String,
    pub op: String,
    pub format: String,
    pub rows: u64,
    pub cols: u64,
    pub tokens: u64,
    pub activations: String,
    /// The experts or heads, for an op that has them.
    #[serde(default)]
    pub detail: String,
}

impl Key {
    pub(super) fn of(kernel: &str, problem: &Problem) -> Self {
        Self {
            kernel: kernel.into(),
            op: problem.op().name().into(),
            format: problem.format.name().into(),
            rows: problem.rows as u64,
            cols: problem.cols as u64,
            tokens: problem.counts().batch as u64,
            activations: problem.activations.name().into(),
            detail: problem.operation().detail(problem),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.kernel == "qtool"
    }

    pub fn is_of_whole_model(&self) -> bool {
        self.cols == 0
    }

    pub fn is_ggml(&self) -> bool {
        self.kernel.starts_with("ggml-")
    }

    /// Whether they compute the same thing, by whatever means.
    pub fn is_same_problem(&self, other: &Self) -> bool {
        *other == Self { kernel: other.kernel.clone(), activations: other.activations.clone(), ..self.clone() }
    }

    /// Whether they differ at most in their activations.
    pub fn is_same_case(&self, other: &Self) -> bool {
        self.kernel == other.kernel && self.is_same_problem(other)
    }

    pub fn shape(&self) -> String {
        format!("{}x{}", self.rows, self.cols)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_of_whole_model() {
            let Self { kernel, op, format, rows, detail, .. } = self;
            return f.write_str(&printable(
                format!("{detail} {op} after {rows} tokens, cache {format} ({kernel})").as_bytes(),
            ));
        }
        let mut text = format!("{} {} {}", self.format, self.op, self.shape());
        if !self.detail.is_empty() {
            text += &format!(", {}", self.detail);
        }
        if self.tokens != 1 {
            text += &format!(", {} tokens", self.tokens);
        }
        if self.activations != "f32" {
            text += &format!(", {}", self.activations);
        }
        if !self.is_ours() {
            text += &format!(" ({})", self.kernel);
        }
        f.write_str(&printable(text.as_bytes()))
    }
}
