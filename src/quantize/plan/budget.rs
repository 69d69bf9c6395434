//! Choosing each tensor's type for the least predicted divergence within a size. Every candidate type is priced on sampled rows.

use rayon::prelude::*;

use super::allocate::{Candidate, allocate};
use super::preset::commonest_type;
use super::prices::Prices;
use super::sample::Sample;
use super::sensitivity::Sensitivity;
use super::tensor::would_abort;
use super::{Plan, PlanOptions, PlannedTensor, Preset, Reason, Safeguards, TypeList, TypeRecipe, check_writable};

use crate::arch::Role;
use crate::base::monitor::Monitor;
use crate::base::text::size;
use crate::error::{Result, bail, ensure};
use crate::format::runtime::Runtimes;
use crate::format::{Format, registry};
use crate::model::Model;
use crate::quantize::encode::{EncoderSettings, Encoding};
use crate::round::Costs;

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
    /// The preset whose size it is, and the tensors that keep the types that this gives them.
    preset: Option<&'static Preset>,
    kept: Vec<(String, (&'static Format, Reason))>,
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
        Self { model, budget, options, preset: None, kept: Vec::new(), open, candidates, spare_bits: 0.0 }.checked()
    }

    /// Within the size of a preset's plan. Only a preset of the types that are slow to run takes any of those.
    pub fn within(model: &'a Model, preset: &'static Preset, plan: &Plan, options: &'a PlanOptions) -> Result<Self> {
        let mut formats = default_formats(options.measured);
        // One tensor in mxfp4 would keep the file out of runtimes that load its preset.
        formats.retain(|format| {
            (format.scheme().is_none() || preset.base.scheme().is_some()) && **format != registry::MXFP4
        });
        let (mut kept, mut open) = (Vec::new(), Vec::new());
        for (planned, copied) in plan.tensors.iter().zip(Plan::new(model, &TypeRecipe::Copy, options)?.tensors) {
            let is_mixed = matches!(planned.reason, Reason::BaseType | Reason::Mix { .. });
            if is_mixed && !planned.is_copied() && !preset.names_type_of(Role::from_name(&planned.name())) {
                open.push(copied);
            } else {
                kept.push((planned.name(), (planned.to, planned.reason.clone())));
            }
        }
        let candidates = open.iter().map(|tensor| candidates_for(tensor, &formats)).collect();
        let budget = Budget::Bytes(plan.output_bytes());
        Self { model, budget, options, preset: Some(preset), kept, open, candidates, spare_bits: 0.0 }.checked()
    }

    /// Works out the spare bits, and fails if there are none.
    fn checked(mut self) -> Result<Self> {
        let smallest = self.smallest_plan(&self.candidates)?;
        let beside = match self.budget {
            Budget::Memory { taken, .. } => format!(", and the cache and working memory take {}", size(taken)),
            _ => String::new(),
        };
        ensure!(
            self.spare(&smallest) >= 0,
            Invalid,
            "that is too small: the smallest that these types make is {} bytes ({}), {:.3} bits per weight{beside}",
            smallest.output_bytes(),
            size(smallest.output_bytes()),
            (smallest.bits_per_weight() * 1e3).ceil() / 1e3,
        );
        let weights: u64 = self.open.iter().map(|tensor| tensor.source.weights()).sum();
        self.spare_bits = self.spare(&smallest) as f64 * 8.0 / weights.max(1) as f64;
        Ok(self)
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

    /// With no `costs`, it goes by each matrix's role.
    pub fn price_all(
        &mut self,
        settings: &EncoderSettings<'_>,
        costs: Option<&Costs>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let priced = self.open.par_iter().zip(&self.candidates).with_max_len(1).map(|(tensor, candidates)| {
            monitor.check_interrupted()?;
            self.price(tensor, self.worth_pricing(candidates), settings, costs)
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

    /// The types that a model has for the tensors that are left to choose for, as text.
    pub fn choices_in(&self, type_of: impl Fn(&str) -> Option<&'static Format>) -> String {
        Vec::from_iter(self.open.iter().filter_map(|tensor| type_of(&tensor.name())).map(Format::name)).join(" ")
    }

    /// The plan with those choices, before any pricing. None if they are not among its candidates, or do not fit.
    pub fn plan_with(&self, choices: &str) -> Result<Option<Plan>> {
        let place =
            |(candidates, name): (&Vec<Candidate>, &str)| candidates.iter().position(|one| one.format.name() == name);
        let chosen: Option<Vec<_>> = self.candidates.iter().zip(choices.split(' ')).map(place).collect();
        let Some(chosen) = chosen.filter(|chosen| chosen.len() == self.open.len()) else { return Ok(None) };
        Ok(Some(self.plan(&self.candidates, &chosen)?).filter(|plan| self.spare(plan) >= 0))
    }

    fn price(
        &self,
        tensor: &PlannedTensor,
        mut candidates: Vec<Candidate>,
        settings: &EncoderSettings<'_>,
        costs: Option<&Costs>,
    ) -> Result<Vec<Candidate>> {
        if candidates.len() == 1 {
            return Ok(candidates);
        }
        let source = &tensor.source;
        let importance = settings.importance.known(source);
        let price: Box<dyn Fn(&Encoding) -> f64> = match costs
            .map(|costs| Prices::of(source, costs))
            .transpose()?
            .flatten()
        {
            Some(prices) => Box::new(move |encoding| prices.price(encoding)),
            None => {
                let sensitivity =
                    Sensitivity::new(Sample::of(source)?, importance.map(AsRef::as_ref), &settings.importance.roles);
                Box::new(move |encoding| sensitivity.price(encoding))
            }
        };

        let (gets_feedback, mut held) = (costs.is_some_and(|costs| costs.after_feedback.of(source).is_some()), None);
        for Candidate { format, predicted_kld, .. } in candidates.iter_mut().filter(|one| one.format != source.format())
        {
            // Feedback itself would need every Hessian kept, so its scales are fitted and `costs` stands for the rest.
            let encoding = if gets_feedback {
                settings.calibrated(format, importance.cloned())
            } else {
                settings.encoding(source, format)?
            };
            // Held so that an estimate of importance is made once for all the candidates.
            held = encoding.importance.clone().or(held);
            *predicted_kld = price(&encoding);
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
        let (preset, reason) = (
            self.preset.map(Preset::name),
            self.preset.map_or(Reason::SizeTarget, |preset| Reason::Chosen(preset.name())),
        );
        let kept = self.kept.iter().cloned();
        let types = self.open.iter().zip(formats()).map(|(tensor, format)| (tensor.name(), (format, reason.clone())));
        // Programs show `general.file_type` as the model's type, so with no preset it names the commonest.
        let commonest = commonest_type(formats().zip(self.open.iter().map(|tensor| tensor.source.weights())));
        let file_type =
            self.preset.or(commonest.and_then(|name| Preset::by_name(name).ok())).and_then(|preset| preset.file_type);
        let list = TypeList { source: "the size target".into(), preset, file_type, types: types.chain(kept).collect() };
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
