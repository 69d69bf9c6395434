//! What a kernel hands back, wherever it ran.

use std::ops::Range;

use super::data::Weights;
use super::layout::cache_words;
use super::operation::Axis;
use super::problem::Problem;
use super::views::Operand;

/// Outputs start as this NaN, which no arithmetic produces.
pub const UNWRITTEN: u32 = 0x7fc0_dead;
/// Words after each output that are bound with it, and must stay as they are.
pub const GUARD_WORDS: usize = 256;

#[derive(Default, PartialEq)]
pub struct Output {
    /// For each set of inputs, the bits of its results.
    pub sets: Vec<Vec<u32>>,
    /// What the kernel was seen to do wrong, whatever its results, as sentences.
    pub faults: Vec<String>,
    /// Why wrong results would not be the kernel's fault.
    pub excuse: Option<String>,
}

impl Output {
    /// What one set's results start as.
    pub fn blank(problem: &Problem, weights: &Weights) -> Vec<u32> {
        if problem.operation().writes_cache() {
            cache_words(problem, weights)
        } else {
            vec![UNWRITTEN; problem.view(Operand::Output).extent()]
        }
    }

    /// Takes one set's results for some rows from `words`, which go on with the guards.
    pub fn add(&mut self, problem: &Problem, set: usize, rows: &Range<usize>, words: &[u32]) {
        let view = Problem { rows: rows.len(), ..*problem }.view(Operand::Output);
        self.check_guards(&words[view.extent()..]);
        if self.faults.is_empty()
            && let Some(place) = view.gaps().find(|&place| words[place] != UNWRITTEN)
        {
            self.faults.push(format!("it wrote outside the lines of its output, first at word {place}"));
        }
        if self.sets.len() <= set {
            self.sets.resize(set + 1, vec![UNWRITTEN; problem.output_floats()]);
        }
        let (all, width) = (&mut self.sets[set], problem.operation().output_shape(problem).1);
        let first = if problem.operation().row_axis() == Some(Axis::Width) { rows.start } else { rows.start * width };
        for (line, results) in all[first..].chunks_mut(width).zip(view.lines_of(words)) {
            line[..results.len()].copy_from_slice(results);
        }
    }

    /// Notes the first of the words after an output that was written.
    pub fn check_guards(&mut self, guards: &[u32]) {
        if self.faults.is_empty()
            && let Some(distance) = guards.iter().position(|&word| word != UNWRITTEN)
        {
            self.faults.push(format!("it wrote past the end of its output, first at word {distance} after it"));
        }
    }
}
