//! Changing a plan until its model keeps its attention sinks: first by making up for the shrinking of the matrices that
//! lead to them, which takes no room, and then by giving more bits to those at fault.

mod trial;

use std::collections::HashMap;

use trial::{Batch, Trial};

use super::encode::EncoderSettings;
use super::plan::{Plan, PlanWarning, PlannedTensor, Safeguard, Safeguards};
use crate::base::monitor::Monitor;
use crate::error::Result;
use crate::format::{Format, registry};
use crate::forward::sinks::{LOST, SinkLoss};

/// A few tokens show whether there is cause to try many: for each that loses its sink, several more weaken it.
const FIRST_LOOK: usize = 32;
const FIRST_LOOK_BELOW_4_BITS: usize = 256;
const WEAKENED: f32 = 0.8;
const ALL_TOKENS: usize = 2048;
/// Of so many first tokens, the aim is to lose one at most, and a warning takes more than one. Some only just make a sink in
/// the original, and any rounding may tip those over.
const AIM: usize = 1024;
const WORTH_A_WARNING: usize = 256;
/// The same few tokens suffer under any rounding. Remedies are tried on so many, and the matrices one by one on fewer.
const WEAK_TOKENS: usize = 384;
const WEAKEST_TOKENS: usize = 48;
/// A matrix is at fault if it accounts for this share of their shortfall.
const AT_FAULT: f32 = 0.08;
const RAISED_AT_ONCE: usize = 3;
const ROUNDS: usize = 3;
/// Beyond the first matrix, more bits may take one part in so many of the file.
const GROWTH: u64 = 30;
/// For encoded matrices that are tried again and again.
const ROOM: u64 = 1 << 30;

/// It serves all the plans for one model and one importance.
pub struct SinkKeeper<'a> {
    trial: Trial<'a>,
}

/// What a run lets the keeper do.
pub struct Means<'a> {
    pub settings: EncoderSettings<'a>,
    /// Makes the plan again with these safeguards too. It fails if they do not fit in a size.
    pub replan: &'a dyn Fn(&Safeguards) -> Result<Plan>,
    /// Whether the user chose every type.
    pub is_pinned: bool,
    /// Whether the matrices will be written as they are tried, and not rounded with error feedback.
    pub is_encoded_as_tried: bool,
}

#[derive(Clone, Default)]
struct Remedies {
    raised: Safeguards,
    /// By the tensor's place in the plan and its type.
    gains: HashMap<(usize, &'static str), f32>,
}

struct Attempt {
    remedies: Remedies,
    plan: Plan,
    /// Of the weak tokens, and how many tokens those were taken from.
    shares: Vec<f32>,
    first_tokens: usize,
}

impl<'a> SinkKeeper<'a> {
    /// Whether the plan has types that could lose a sink.
    pub fn is_needed(plan: &Plan) -> bool {
        plan.tensors.iter().any(|tensor| !tensor.is_copied() && tensor.to.bits_per_weight() < 8.0)
    }

    /// None if there are no sinks to keep, or no telling.
    pub fn new(plan: &Plan, monitor: &'a dyn Monitor) -> Result<Option<Self>> {
        Ok(Trial::new(plan, FIRST_LOOK, monitor)?.map(|trial| Self { trial }))
    }

    pub fn keep(&mut self, plan: Plan, means: &Means<'_>) -> Result<Plan> {
        let mut plan = self.mend(plan, means)?;
        if means.is_encoded_as_tried {
            self.trial.hand_over_blocks(&mut plan);
        }
        Ok(plan)
    }

    fn mend(&mut self, plan: Plan, means: &Means<'_>) -> Result<Plan> {
        let (settings, mut first_look) = (&means.settings, FIRST_LOOK);
        if plan.tensors.iter().any(|tensor| tensor.to.bits_per_weight() < 4.0) {
            (first_look, self.trial.room) = (FIRST_LOOK_BELOW_4_BITS, ROOM);
        }
        let first_look = self.trial.batch(&plan, first_look)?;
        let shares = self.trial.shares(&plan, settings, &first_look)?;
        if shares[0] >= WEAKENED && shares.iter().filter(|&&share| share < WEAKENED).count() < 2 {
            return Ok(plan);
        }
        self.trial.room = ROOM;
        let all = self.trial.batch(&plan, ALL_TOKENS)?;
        let (trial, most_bytes) = (&self.trial, plan.output_bytes() + plan.output_bytes() / GROWTH);

        let shares = trial.shares(&plan, settings, &all)?;
        let (first_tokens, (batch, shares)) = (shares.len(), all.weakest(&shares, WEAK_TOKENS));

        let attempt = |remedies: Remedies, mut plan: Plan| {
            for (index, tensor) in plan.tensors.iter_mut().enumerate() {
                tensor.gain = remedies.gains.get(&(index, tensor.to.name())).copied().unwrap_or(1.0);
            }
            trial.shares(&plan, settings, &batch).map(|shares| Attempt { remedies, plan, shares, first_tokens })
        };

        let mut best = Attempt { remedies: Remedies::default(), plan, shares, first_tokens };
        if means.is_encoded_as_tried && !best.is_enough() {
            let with_type = |(index, gain): (usize, f32)| ((index, best.plan.tensors[index].to.name()), gain);
            let gains = trial.gains(&best.plan, settings)?.into_iter().map(with_type).collect();
            let next = attempt(Remedies { gains, ..Remedies::default() }, (means.replan)(&Safeguards::new())?)?;
            best = if next.improves_on(&best) { next } else { best };
        }
        let mut culprit = None;
        for _ in 0..ROUNDS {
            if best.is_enough() {
                return Ok(best.plan);
            }
            let faults = self.faults(&best, settings, &batch)?;
            let is_pinned = |index: usize| means.is_pinned || !best.plan.tensors[index].reason.is_by_recipe();
            let worst = faults.iter().max_by(|a, b| a.1.total_cmp(&b.1));
            culprit = worst.map(|&(index, _)| (index, is_pinned(index)));
            let remedies = best.with_more_bits(faults.into_iter().filter(|&(index, _)| !is_pinned(index)), most_bytes);
            if remedies.raised == best.remedies.raised {
                break;
            }
            let Ok(plan) = (means.replan)(&remedies.raised) else { break };
            let next = attempt(remedies, plan)?;
            if !next.improves_on(&best) {
                break;
            }
            (best, culprit) = (next, None);
        }
        if !best.loses_at_most_one_in(WORTH_A_WARNING) {
            let loss = best.loss();
            best.plan.warnings.push(PlanWarning::LostSinks { loss, culprit });
        }
        Ok(best.plan)
    }

    /// The matrices at fault, each with how much of the weakest tokens' shortfall it accounts for.
    fn faults(&self, attempt: &Attempt, settings: &EncoderSettings<'_>, batch: &Batch) -> Result<Vec<(usize, f32)>> {
        let (weakest, shares) = &batch.weakest(&attempt.shares, WEAKEST_TOKENS);
        let whole = shortfall(shares);
        let without_each = self.trial.shares_without_each(&attempt.plan, settings, weakest)?.into_iter();
        let accounted = without_each.map(|(index, shares)| (index, 1.0 - shortfall(&shares) / whole));
        Ok(accounted.filter(|&(_, share)| share > AT_FAULT).collect())
    }
}

impl Attempt {
    fn loss(&self) -> SinkLoss {
        SinkLoss { first_tokens: self.first_tokens, ..SinkLoss::of(&self.shares) }
    }

    fn is_enough(&self) -> bool {
        self.loses_at_most_one_in(AIM)
    }

    /// And never the first token, which is the one that starts most texts.
    fn loses_at_most_one_in(&self, tokens: usize) -> bool {
        self.loss().lost <= self.first_tokens / tokens && self.shares[0] >= LOST
    }

    fn improves_on(&self, other: &Self) -> bool {
        self.is_enough() || shortfall(&self.shares) < shortfall(&other.shares)
    }

    /// For those of `faults` that account for the most with the fewest bytes.
    fn with_more_bits(&self, faults: impl Iterator<Item = (usize, f32)>, most_bytes: u64) -> Remedies {
        let step = |(index, share): (usize, f32)| {
            let tensor = &self.plan.tensors[index];
            let format = finer_type(tensor)?;
            let extra = format.stored_bytes(tensor.source.weights())? - tensor.bytes();
            Some((share / extra as f32, tensor.name(), format, extra))
        };
        let mut steps = Vec::from_iter(faults.filter_map(step));
        steps.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut remedies, mut bytes) = (self.remedies.clone(), self.plan.output_bytes());
        for (_, name, format, extra) in steps.into_iter().take(RAISED_AT_ONCE) {
            if remedies.raised.is_empty() || bytes + extra <= most_bytes {
                remedies.raised.insert(name, (format, Safeguard::Sinks));
                bytes += extra;
            }
        }
        remedies
    }
}

/// One with a quarter of the error or less, whose inputs are rounded in small blocks, since some of them are huge.
fn finer_type(tensor: &PlannedTensor) -> Option<&'static Format> {
    let is_finer = |format: &&Format| {
        format.bits_per_weight() >= tensor.to.bits_per_weight() + 1.9 && format.fits_row(tensor.source.row_length())
    };
    [&registry::Q5_0, &registry::Q8_0].into_iter().find(is_finer)
}

/// It is mostly that of the tokens that are lost, and changes smoothly as they come back.
fn shortfall(shares: &[f32]) -> f32 {
    shares.iter().map(|share| (1.0 - share) * (1.0 - share)).sum()
}
