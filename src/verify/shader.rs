//! Judging a shader by the interpreter, at each width of subgroup, and then by the adapter.
//!
//! The interpreter comes first, since it finds the faults that would hang a GPU.

use super::diagnose::Failure;
use super::verdict::{Standard, Verdict, judge};
use crate::base::text::{distinct, listing};
use crate::gpu::{Interpretation, Limit};
use crate::runner::{AsShader, Origin, Purpose, Runner, Stop};

/// lavapipe gives each thread so many turns for all its loops, and then leaves each after one.
const LAVAPIPE_TURNS: u64 = 65_535;
/// In a case of so few products, the sampled workgroups are run to their end or until their loops are taken to have none.
const SMALL_WORK: usize = 1 << 20;
/// The interpreter needs a copy of the weights.
const MOST_WEIGHT_BYTES: usize = 1 << 28;
/// In the interpreter's units of work: a few seconds, and a tenth of that and less.
const MUCH: u64 = 4_000_000_000;
const SOME: u64 = 200_000_000;
const LITTLE: u64 = 30_000_000;

/// What the interpreter gave at one width.
struct Trial {
    subgroup_size: u32,
    verdict: Verdict,
    whole_sets: usize,
    /// Without its output.
    found: Interpretation,
}

pub struct ShaderCase<'a> {
    pub runner: &'a dyn Runner,
    pub shader: AsShader<'a>,
    pub standard: Standard<'a>,
}

/// Beside a verdict.
#[derive(Default)]
pub struct Remarks {
    pub has_endless_loop: bool,
    /// What kept the interpreter from running the shader.
    pub unsupported: Option<String>,
}

impl ShaderCase<'_> {
    pub fn verdict(&self, remarks: &mut Remarks) -> Result<Verdict, Stop> {
        // What does not compile for the adapter is an error, even where the interpreter alone will run it.
        self.runner.prepare(self.standard.problem)?;
        let mut trials = Vec::new();
        if let Some(limit) = self.limit() {
            for &subgroup_size in &self.shader.subgroup_sizes {
                trials.push(self.trial(subgroup_size, limit)?);
            }
        }
        remarks.has_endless_loop = trials.iter().any(|trial| trial.found.has_endless_loop);
        remarks.unsupported = trials.iter().find_map(|trial| trial.found.unsupported.clone());
        if trials.iter().any(|trial| trial.verdict.failure.is_some()) {
            return self.explained(trials);
        }
        if !self.shader.suits_adapter {
            return self
                .by_interpreter(trials, "this adapter's subgroups are not of a width that the kernel is meant for");
        }

        let verdict = self.on_adapter()?;
        if !self.cuts_loops() || remarks.unsupported.is_some() {
            return Ok(verdict);
        }
        let is_sampled = !trials.is_empty() && trials.iter().all(|trial| trial.found.is_sampled);
        if verdict.failure.is_none() && !is_sampled && !self.is_ours() {
            return Err(Stop::Skipped(
                "its loops are too long to follow, and this adapter would hide one that never ends".into(),
            ));
        }
        if verdict.failure.is_none() || is_sampled && trials.iter().all(|trial| trial.found.most_turns < LAVAPIPE_TURNS)
        {
            return Ok(verdict);
        }
        let Some(&subgroup_size) = self.shader.subgroup_sizes.first() else { return Ok(verdict) };
        let trial = self.trial(subgroup_size, Limit { sample: MUCH, whole: MUCH })?;
        if trial.found.is_sampled && trial.found.most_turns < LAVAPIPE_TURNS {
            return Ok(verdict);
        }
        self.by_interpreter(vec![trial], "this adapter stops a thread's loops after 65,535 turns")
    }

    fn is_ours(&self) -> bool {
        self.runner.about().origin == Origin::Own
    }

    fn cuts_loops(&self) -> bool {
        self.runner.about().adapter.name.contains("llvmpipe")
    }

    /// Ours have thousands of cases, so only the corners of the small ones are interpreted.
    fn limit(&self) -> Option<Limit> {
        let (problem, is_small) = (self.standard.problem, self.standard.problem.work() <= SMALL_WORK);
        if problem.weight_bytes() > MOST_WEIGHT_BYTES || self.is_ours() && !is_small {
            return None;
        }
        let sample = if is_small {
            u64::MAX
        } else if self.cuts_loops() || !self.shader.suits_adapter {
            MUCH
        } else {
            SOME
        };
        let whole = match (self.is_ours(), self.shader.suits_adapter) {
            (true, _) => 0,
            (_, false) => MUCH,
            _ if self.shader.subgroup_sizes.len() > 1 => SOME,
            _ => LITTLE,
        };
        Some(Limit { sample, whole })
    }

    fn trial(&self, subgroup_size: u32, limit: Limit) -> Result<Trial, Stop> {
        let (AsShader { kernel, interpreter, limits, .. }, Standard { problem, data, .. }) =
            (&self.shader, self.standard);
        let mut found = interpreter.run((&**kernel, *limits), (problem, data), subgroup_size, limit)?;
        let (whole_sets, output) = (found.output.sets.len(), std::mem::take(&mut found.output));
        Ok(Trial { subgroup_size, verdict: self.standard.verdict(output, true), whole_sets, found })
    }

    fn on_adapter(&self) -> Result<Verdict, Stop> {
        judge(&mut *self.runner.load(self.standard.problem, self.standard.data, Purpose::Check)?, self.standard)
    }

    /// Where the adapter's results cannot count, for the reason given.
    fn by_interpreter(&self, trials: Vec<Trial>, reason: &str) -> Result<Verdict, Stop> {
        let is_decided =
            |trial: &Trial| trial.verdict.failure.is_some() || trial.whole_sets == self.standard.data.sets.len();
        let all_are_decided = trials.iter().all(is_decided);
        match trials.into_iter().next() {
            Some(trial) if all_are_decided => Ok(Verdict { is_interpreted: true, ..trial.verdict }),
            _ => Err(Stop::Skipped(format!("{reason}, and it is too large to interpret"))),
        }
    }

    /// The first failure among the trials, with what the other widths and the adapter add to it.
    fn explained(&self, trials: Vec<Trial>) -> Result<Verdict, Stop> {
        let may_hang = trials.iter().any(|trial| trial.found.may_hang);
        let (wrong, others): (Vec<_>, Vec<_>) = trials.into_iter().partition(|trial| trial.verdict.failure.is_some());
        let sizes = |trials: &[Trial]| Vec::from_iter(trials.iter().map(|trial| trial.subgroup_size));
        let right = Vec::from_iter(others.into_iter().filter(|trial| trial.whole_sets > 0));
        let (wrong_sizes, right_sizes) = (sizes(&wrong), sizes(&right));

        let mut verdict = wrong.into_iter().next().expect("one has failed").verdict;
        let mut failure = verdict.failure.take().expect("it has failed");
        if self.shader.subgroup_sizes.len() > 1 {
            explain_widths(&mut failure, &wrong_sizes, &right_sizes);
        } else if self.shader.suits_adapter && !may_hang && failure.worst.is_none() {
            // The interpreter stops at a fault, so only the adapter can say what that does to the results.
            let on_adapter = self.on_adapter()?;
            if let Some(more) = on_adapter.failure {
                failure.reasons = distinct(failure.reasons.into_iter().chain(more.reasons));
                (failure.worst, failure.patterns, verdict.comparison) =
                    (more.worst, more.patterns, on_adapter.comparison);
            }
        }
        Ok(Verdict { failure: Some(failure), ..verdict })
    }
}

/// `failure` is that at the first of the widths that are wrong.
fn explain_widths(failure: &mut Failure, wrong: &[u32], right: &[u32]) {
    let (Some(&least), Some(&greatest)) = (right.first(), right.last()) else { return };
    // The advice that comes with a fault would only hide this one.
    for reason in &mut failure.reasons {
        *reason = format!("with subgroups of {}, {}", wrong[0], reason.split("; if ").next().unwrap_or_default());
    }
    let mut keys = Vec::new();
    if wrong.iter().any(|&size| size < least) {
        keys.push(format!("`min_subgroup_size = {least}`"));
    }
    if wrong.iter().any(|&size| size > greatest) {
        keys.push(format!("`max_subgroup_size = {greatest}`"));
    }
    let [right, wrong] = [right, wrong].map(|sizes| listing(sizes.iter().map(u32::to_string), 5));
    let advice = if keys.is_empty() {
        String::new()
    } else {
        format!("; if it is meant only for the first, say {} in the manifest", keys.join(" and "))
    };
    failure
        .reasons
        .insert(0, format!("it is right with subgroups of {right}, and wrong with subgroups of {wrong}{advice}"));
    failure.patterns.push("it depends on the width of a subgroup".into());
}
