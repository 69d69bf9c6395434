//! Choosing each tensor's type for the least predicted divergence within a size. Every candidate type is priced on sampled rows.

use rayon::prelude::*;

use super::allocate::{Candidate, allocate};
use super::preset::commonest_type;
use super::sensitivity::{Sample, Sensitivity};
use super::tensor::would_abort;
use super::{Plan, PlanOptions, PlannedTensor, Preset, Reason, Safeguards, TypeList, TypeRecipe, check_writable};

use crate::base::monitor::Monitor;
use crate::base::text::size;
use crate::error::{Result, bail, ensure};
use crate::format::runtime::Runtimes;
use crate::format::{Format, registry};
use crate::model::Model;
use crate::model::importance::Importance;
use crate::quantize::encode::EncoderSettings;

#[derive(Clone, Copy, Debug)]
pub enum Budget {
    /// Of all the files together.
    Bytes(u64),
    /// As [`Plan::bits_per_weight`] counts them.
    BitsPerWeight(f64),
    /// The memory that there is, and how much of that a session of `context` tokens takes beside the weights.
    Memory { bytes: u64, context: u64, taken: u64 },
}

impl Budget {
    /// What its output's default name ends in.
    pub fn label(&self) -> String {
        match self {
            Self::Bytes(bytes) => size(*bytes).replace(' ', ""),
            Self::Memory { bytes, context, .. } => format!("{}-{context}", Self::Bytes(*bytes).label()),
            Self::BitsPerWeight(bits) => format!("{bits}BPW"),
        }
    }

    /// About how large the output will be. It does not grow past q8_0 to fill a size.
    pub fn about_bytes(&self, model: &Model) -> u64 {
        let weights: u64 = model.tensors().iter().map(|tensor| tensor.weights()).sum();
        weights.min(match *self {
            Self::Bytes(bytes) => bytes,
            Self::Memory { bytes, taken, .. } => bytes.saturating_sub(taken),
            Self::BitsPerWeight(bits) => (weights as f64 * bits / 8.0) as u64,
        })
    }
}

pub struct BudgetSolver<'a> {
    model: &'a Model,
    budget: Budget,
    options: &'a PlanOptions,

    /// The tensors whose type no option or rule decides, and for each its candidates, the smallest first.
    open: Vec<PlannedTensor>,
    candidates: Vec<Vec<Candidate>>,
    /// What the budget leaves for each of their weights, beyond the smallest candidates.
    spare_bits: f64,
}

/// Codebook formats are slow to price, so one is left out where the budget gives so many bits more than the next size up.
const SLACK_BITS: f64 = 1.5;
/// Below so many bits for the tensors that are left to choose for, the types that need importance are worth a probe.
const FEW_BITS: f64 = 3.5;

/// What upstream llama.cpp loads, less the binary and ternary types, which ruin a model that was not trained for them, and
/// nvfp4, one tensor of which would keep the whole file out of every runtime from before 2026.
fn default_formats(is_measured: bool) -> Vec<&'static Format> {
    let is_usual = |format: &&Format| {
        format.is_writable()
            && format.is_quantized()
            && format.runtimes == Runtimes::UPSTREAM
            && **format != registry::NVFP4
    };
    let suits = |format: &&Format| if format.needs_importance { is_measured } else { format.bits_per_weight() > 2.5 };
    Format::all().filter(is_usual).filter(suits).collect()
}

impl<'a> BudgetSolver<'a> {
    /// Refuses a budget that cannot be met, and reads no weights. With no `formats`, it chooses among the usual ones.
    pub fn new(
        model: &'a Model,
        budget: Budget,
        formats: &[&'static Format],
        options: &'a PlanOptions,
    ) -> Result<Self> {
        check_writable(formats.iter().copied())?;
        let formats = if formats.is_empty() { default_formats(options.measured) } else { formats.to_vec() };
        let mut open = Plan::new(model, &TypeRecipe::Copy, options)?.tensors;

        open.retain(|tensor| tensor.reason.is_by_recipe());
        let candidates = open.iter().map(|tensor| candidates_for(tensor, &formats)).collect();
        let mut solver = Self { model, budget, options, open, candidates, spare_bits: 0.0 };

        let smallest = solver.smallest_plan(&solver.candidates)?;
        let beside = match budget {
            Budget::Memory { taken, .. } => format!(", and the cache and working memory take {}", size(taken)),
            _ => String::new(),
        };
        ensure!(
            solver.spare(&smallest) >= 0,
            Invalid,
            "that is too small: the smallest that these types make is {} bytes ({}), {:.3} bits per weight{beside}",
            smallest.output_bytes(),
            size(smallest.output_bytes()),
            (smallest.bits_per_weight() * 1e3).ceil() / 1e3,
        );
        let weights: u64 = solver.open.iter().map(|tensor| tensor.source.weights()).sum();
        solver.spare_bits = solver.spare(&smallest) as f64 * 8.0 / weights.max(1) as f64;
        Ok(solver)
    }

    /// Whether the size is small enough to gain much from the types that need measured importance.
    pub fn would_use_importance(&self) -> bool {
        let smallest = self.candidates.iter().map(|candidates| candidates[0].format);
        smallest
            .filter(|format| format.needs_importance)
            .any(|format| format.bits_per_weight() + self.spare_bits < FEW_BITS)
    }

    fn worth_pricing(&self, candidates: &[Candidate]) -> Vec<Candidate> {
        let usual_bits = candidates[0].format.bits_per_weight() + self.spare_bits;
        let is_far_below = |[one, next]: &&[Candidate; 2]| {
            one.format.scheme().is_some() && next.format.bits_per_weight() + SLACK_BITS < usual_bits
        };
        candidates[candidates.array_windows().take_while(is_far_below).count()..].to_vec()
    }

    /// With calibration, `feedback_costs` says what an error in each column costs once feedback has made up for it.
    pub fn price_all(
        &mut self,
        settings: &EncoderSettings<'_>,
        feedback_costs: Option<&Importance>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let priced = self.open.par_iter().zip(&self.candidates).with_max_len(1).map(|(tensor, candidates)| {
            monitor.check_interrupted()?;
            self.price(tensor, self.worth_pricing(candidates), settings, feedback_costs)
        });
        self.candidates = priced.collect::<Result<_>>()?;
        Ok(())
    }

    /// Once the candidates are priced. A tensor among `floors` gets no fewer bits than its type there has.
    pub fn solve(&self, floors: &Safeguards) -> Result<Plan> {
        let allowed = |(tensor, candidates): (&PlannedTensor, &Vec<Candidate>)| {
            let least = floors.get(&tensor.name()).map_or(0.0, |(format, _)| format.bits_per_weight());
            let first = candidates.iter().position(|candidate| candidate.format.bits_per_weight() >= least);
            candidates[first.unwrap_or(candidates.len() - 1)..].to_vec()
        };
        let candidates = Vec::from_iter(self.open.iter().zip(&self.candidates).map(allowed));
        let mut spare = self.spare(&self.smallest_plan(&candidates)?);
        loop {
            let plan = self.plan(&candidates, &allocate(&candidates, spare.max(0) as u64))?;
            // Padding, and the headers of more shards, can take a little more than was counted.
            match self.spare(&plan) {
                short @ ..0 if spare > 0 => spare += short,
                ..0 => bail!(Invalid, "that is too small for this model"),
                _ => return Ok(plan),
            }
        }
    }

    fn price(
        &self,
        tensor: &PlannedTensor,
        mut candidates: Vec<Candidate>,
        settings: &EncoderSettings<'_>,
        feedback_costs: Option<&Importance>,
    ) -> Result<Vec<Candidate>> {
        if candidates.len() == 1 {
            return Ok(candidates);
        }
        let source = &tensor.source;
        let importance = settings.importance.known(source);
        let costs = feedback_costs.and_then(|costs| costs.of(source));
        let sample = Sample::of(source, importance.map(AsRef::as_ref), costs.or(importance).map(AsRef::as_ref))?;
        let sensitivity = Sensitivity::new(&sample, &settings.importance.roles);

        let mut held = None;
        for Candidate { format, predicted_kld, .. } in candidates.iter_mut().filter(|one| one.format != source.format())
        {
            // Feedback itself would need every Hessian kept, so its scales are fitted and `costs` stands for the rest.
            let encoding = match costs {
                Some(_) => settings.calibrated(format, importance.cloned()),
                None => settings.encoding(source, format)?,
            };
            // Held so that an estimate of importance is made once for all the candidates.
            held = encoding.importance.clone().or(held);
            *predicted_kld = sensitivity.price(&encoding);
        }
        candidates.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(a.predicted_kld.total_cmp(&b.predicted_kld)));
        Ok(candidates)
    }

    /// Bytes left in the budget.
    fn spare(&self, plan: &Plan) -> i128 {
        match self.budget {
            Budget::Bytes(bytes) => i128::from(bytes) - i128::from(plan.output_bytes()),
            Budget::Memory { bytes, taken, .. } => {
                i128::from(bytes) - i128::from(taken) - i128::from(plan.tensor_bytes())
            }
            Budget::BitsPerWeight(bits) => {
                i128::from((bits * plan.weights() as f64 / 8.0) as u64) - i128::from(plan.tensor_bytes())
            }
        }
    }

    fn smallest_plan(&self, candidates: &[Vec<Candidate>]) -> Result<Plan> {
        self.plan(candidates, &vec![0; self.open.len()])
    }

    fn plan(&self, candidates: &[Vec<Candidate>], chosen: &[usize]) -> Result<Plan> {
        let formats = || candidates.iter().zip(chosen).map(|(candidates, &chosen)| candidates[chosen].format);
        let types =
            self.open.iter().zip(formats()).map(|(tensor, format)| (tensor.name(), (format, Reason::SizeTarget)));
        let types = types.collect();
        // Programs show `general.file_type` as the model's type, so it names the commonest.
        let commonest = commonest_type(formats().zip(self.open.iter().map(|tensor| tensor.source.weights())));
        let file_type = commonest.and_then(|name| Preset::by_name(name).ok()?.file_type);
        let list = TypeList { source: "the size target".into(), file_type, types };
        Plan::new(self.model, &TypeRecipe::List(list), self.options)
    }
}

/// A tensor may always stay as it is, and is never made larger.
fn candidates_for(copied: &PlannedTensor, formats: &[&'static Format]) -> Vec<Candidate> {
    let (source, name) = (&copied.source, copied.name());
    let fits = |format: &&'static Format| format.fits_row(source.row_length()) && !would_abort(format, &name);
    let candidate = |format: &'static Format| Candidate {
        format,
        bytes: format.stored_bytes(source.weights()).unwrap_or(u64::MAX),
        predicted_kld: 0.0,
    };
    let as_it_is = candidate(copied.to);
    let mut candidates: Vec<_> = formats.iter().copied().filter(fits).map(candidate).collect();
    candidates.retain(|candidate| candidate.bytes < as_it_is.bytes && source.format().can_decode());
    candidates.push(as_it_is);
    candidates.sort_by_key(|candidate| candidate.bytes);
    candidates
}
