//! Choosing each tensor's type for the least damage within a size.
//!
//! Every candidate type is tried on sampled rows. Tensors start at their smallest type, and the step
//! up that saves the most damage for its bytes is taken until none fits.

use std::collections::{BinaryHeap, HashMap};

use anyhow::{bail, ensure};
use rayon::prelude::*;

use super::choose::would_abort;
use super::sensitivity::{Sample, Sensitivity};
use super::{Choices, Plan, PlannedTensor, Preset, Recipe, Settings, TypeList};
use crate::format::runtime::Runtimes;
use crate::format::{Effort, Format};
use crate::model::importance::Importance;
use crate::model::reader::Reader;
use crate::model::role::{Role, numbered_layers};
use crate::model::{Model, Tensor};
use crate::text::size;

/// One row in so many is sampled, within these bounds.
const SAMPLE_STRIDE: u64 = 48;
const SAMPLE_ROWS: std::ops::RangeInclusive<u64> = 8..=512;
/// Of a longer row, only so much is sampled: a multiple of every block.
const SAMPLE_COLUMNS: u64 = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub enum Budget {
    /// Of all the files together.
    Bytes(u64),
    /// As [`Plan::bits_per_weight`] counts them.
    BitsPerWeight(f64),
}

pub struct Request<'a> {
    pub budget: Budget,
    /// The types to choose from; if none, [`default_candidates`].
    pub candidates: &'a [&'static Format],
    pub choices: &'a Choices,
}

/// What upstream llama.cpp loads, less the types below 2.5 bits, which ruin a model that was not trained for them.
fn default_candidates() -> Vec<&'static Format> {
    let is_usual =
        |format: &&Format| format.is_writable() && format.is_quantized() && format.runtimes == Runtimes::UPSTREAM;
    Format::all().filter(is_usual).filter(|format| format.bits_per_weight() > 2.5).collect()
}

/// A tensor whose type is open, and the types that it may have, the smallest first.
struct Open<'a> {
    tensor: &'a PlannedTensor,
    options: Vec<Choice>,
}

#[derive(Clone, Copy)]
struct Choice {
    format: &'static Format,
    bytes: u64,
    damage: f64,
}

impl Request<'_> {
    /// Refuses a budget that cannot be met. It reads no weights.
    pub fn check(&self, model: &Model) -> anyhow::Result<()> {
        let copy = Plan::new(model, &Recipe::Copy, self.choices)?;
        let open = self.open_tensors(&copy)?;
        let smallest = self.plan(model, &open, &vec![0; open.len()])?;
        ensure!(
            self.spare(&smallest) >= 0,
            "that is too small: the smallest that these types make is {} bytes ({}), {:.3} bits per weight",
            smallest.output_bytes(),
            size(smallest.output_bytes()),
            (smallest.bits_per_weight() * 1e3).ceil() / 1e3,
        );
        Ok(())
    }

    /// `costs` weighs errors in place of the settings' importance, where feedback will make up for part of them.
    pub fn solve(&self, model: &Model, settings: &Settings<'_>, costs: Option<&Importance>) -> anyhow::Result<Plan> {
        let copy = Plan::new(model, &Recipe::Copy, self.choices)?;
        let mut open = self.open_tensors(&copy)?;
        let layers = numbered_layers(copy.tensors.iter().map(PlannedTensor::name)).max(1);
        open.par_iter_mut().with_max_len(1).try_for_each(|open| open.estimate(model, layers, settings, costs))?;

        let mut spare = self.spare(&self.plan(model, &open, &vec![0; open.len()])?);
        loop {
            let plan = self.plan(model, &open, &allocate(&open, spare.max(0) as u64))?;
            // Padding, and the headers of more shards, can take a little more than was counted.
            match self.spare(&plan) {
                short @ ..0 if spare > 0 => spare += short,
                ..0 => bail!("that is too small for this model"),
                _ => return Ok(plan),
            }
        }
    }

    /// Bytes left in the budget.
    fn spare(&self, plan: &Plan) -> i128 {
        match self.budget {
            Budget::Bytes(bytes) => i128::from(bytes) - i128::from(plan.output_bytes()),
            Budget::BitsPerWeight(bits) => {
                i128::from((bits * plan.weights() as f64 / 8.0) as u64) - i128::from(plan.tensor_bytes())
            }
        }
    }

    fn open_tensors<'a>(&self, copy: &'a Plan) -> anyhow::Result<Vec<Open<'a>>> {
        if let Some(format) = self.candidates.iter().find(|format| !format.is_writable()) {
            bail!("--candidates: qtool cannot write {format} to a GGUF");
        }
        let candidates = if self.candidates.is_empty() { default_candidates() } else { self.candidates.to_vec() };
        let open = |tensor: &'a PlannedTensor| {
            let (source, name) = (&tensor.source, tensor.name());
            let fits = |format: &&'static Format| format.fits_row(source.row_length()) && !would_abort(format, &name);
            let choice = |format: &'static Format| Choice {
                format,
                bytes: format.stored_bytes(source.weights()).unwrap_or(u64::MAX),
                damage: 0.0,
            };
            // A tensor may always stay as it is, and is never made larger.
            let as_it_is = choice(tensor.to);
            let mut options: Vec<_> = candidates.iter().copied().filter(fits).map(choice).collect();
            options.retain(|option| option.bytes < as_it_is.bytes && source.format().can_decode());
            options.push(as_it_is);
            options.sort_by_key(|option| option.bytes);
            Open { tensor, options }
        };
        Ok(copy.tensors.iter().filter(|tensor| tensor.is_free).map(open).collect())
    }

    fn plan(&self, model: &Model, open: &[Open<'_>], chosen: &[usize]) -> anyhow::Result<Plan> {
        let (mut types, mut weights) = (HashMap::new(), HashMap::<_, u64>::new());
        for (open, &chosen) in open.iter().zip(chosen) {
            let format = open.options[chosen].format;
            types.insert(open.tensor.name(), (format, "size target".into()));
            *weights.entry(format.name()).or_default() += open.tensor.source.weights();
        }
        // Programs show `general.file_type` as the model's type, so it names the commonest.
        let commonest = weights.into_iter().max_by_key(|&(name, weights)| (weights, name));
        let file_type = commonest.and_then(|(name, _)| Preset::by_name(name).ok()?.file_type);
        Plan::new(model, &Recipe::List(TypeList { source: "the size target".into(), file_type, types }), self.choices)
    }
}

impl Open<'_> {
    fn estimate(
        &mut self,
        model: &Model,
        layers: u64,
        settings: &Settings<'_>,
        costs: Option<&Importance>,
    ) -> anyhow::Result<()> {
        settings.check_interrupted()?;
        let (source, name) = (&self.tensor.source, self.tensor.name());
        if self.options.len() == 1 {
            return Ok(());
        }
        let sample = sample(model, source, settings.importance, costs.unwrap_or(settings.importance))?;
        let sensitivity = Sensitivity::new(&sample, Role::in_model(&name, model.is_tied()), &name, layers);
        let (mut blocks, mut decoded) = (Vec::new(), vec![0.0; sample.weights.len()]);
        for Choice { format, damage, .. } in self.options.iter_mut().filter(|option| option.format != source.format()) {
            blocks.resize(format.bytes_for(decoded.len()), 0);
            let encoded = format.encode(&sample.weights, Some(&sample.importance), Effort::Normal, &mut blocks);
            let decodes = encoded.and_then(|_| format.decode(&blocks, &mut decoded)).is_ok();
            *damage = if decodes { sensitivity.damage(format, &decoded) } else { f64::MAX };
        }
        self.options.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(a.damage.total_cmp(&b.damage)));
        Ok(())
    }

    /// The step up from `from` that fits and saves the most for its bytes: that saving, and where it leads.
    fn best_step(&self, from: usize, spare: u64) -> Option<(u64, usize)> {
        let now = self.options[from];
        let steps = self.options.iter().enumerate().skip(from + 1);
        let steps = steps.filter(|(_, next)| next.damage < now.damage && next.bytes - now.bytes <= spare);
        // Positive floats order as their bits do.
        steps.map(|(to, next)| (((now.damage - next.damage) / (next.bytes - now.bytes) as f64).to_bits(), to)).max()
    }
}

fn sample(model: &Model, tensor: &Tensor, importance: &Importance, costs: &Importance) -> anyhow::Result<Sample> {
    let (length, rows) = (tensor.row_length(), tensor.weights() / tensor.row_length());
    let count = (rows / SAMPLE_STRIDE).clamp(*SAMPLE_ROWS.start(), *SAMPLE_ROWS.end()).min(rows);
    let columns = length.min(SAMPLE_COLUMNS);
    // The golden ratio spreads the rows evenly, and falls in step with no pattern of heads.
    let start_of = |turn: u64| ((turn as f64 * 0.618_033_988_749_895).fract() * rows as f64) as u64 * length;
    let starts: Vec<_> = (1..=count).map(start_of).collect();

    let (mut reader, mut weights) = (Reader::default(), Vec::new());
    for &start in &starts {
        weights.extend_from_slice(reader.decode_finite(model, tensor, &(start..start + columns))?);
    }
    let spread = |importance: &Importance| {
        let mut values = vec![1.0; weights.len()];
        if let Some(of_tensor) = importance.of(tensor) {
            let rows = starts.iter().zip(values.chunks_mut(columns as usize));
            rows.for_each(|(&start, row)| of_tensor.spread(start, row));
        }
        values
    };
    let is_guessed = importance.of(tensor).is_some_and(|columns| !columns.is_measured);
    Ok(Sample { rows: starts.len(), importance: spread(importance), costs: spread(costs), weights, is_guessed })
}

/// Which option each tensor gets, when there are `spare` bytes beyond the smallest of them all.
fn allocate(open: &[Open<'_>], mut spare: u64) -> Vec<usize> {
    let mut chosen = vec![0; open.len()];
    let step =
        |tensor: usize, from, spare| open[tensor].best_step(from, spare).map(|(saving, to)| (saving, tensor, to));
    let mut steps: BinaryHeap<_> = (0..open.len()).filter_map(|tensor| step(tensor, 0, spare)).collect();
    while let Some((_, tensor, to)) = steps.pop() {
        let options = &open[tensor].options;
        if let Some(left) = spare.checked_sub(options[to].bytes - options[chosen[tensor]].bytes) {
            (chosen[tensor], spare) = (to, left);
        }
        steps.extend(step(tensor, chosen[tensor], spare));
    }
    chosen
}
