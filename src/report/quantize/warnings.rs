//! The warnings of `qtool quantize`, in words.

use std::collections::BTreeMap;

use super::QuantizeReport;
use crate::arch::roles::{EMBEDDING, OUTPUT, within_layer};
use crate::base::text::{listing, plural, size};
use crate::format::Format;
use crate::format::sample::typical_error;
use crate::forward::sinks::SinkLoss;
use crate::quantize::plan::{Plan, PlanWarning, PlannedTensor, Reason, TypeOverride};
use crate::quantize::{ImatrixFilter, ImportanceSource, InputNotes, Loss};
use crate::report::table::relative_error;

pub fn about_inputs(notes: &InputNotes<'_>, importance: &ImportanceSource) -> Vec<String> {
    let flag = match importance {
        ImportanceSource::Imatrix { filter: ImatrixFilter::Only(_), .. } => "--include-weights",
        _ => "--exclude-weights",
    };
    let idle =
        notes.idle_filter_parts.iter().map(|part| format!("{flag} {part} matches no entry of the importance matrix"));
    let example = notes.coverage.uncovered.first().map_or("", |name| within_layer(name));
    let advice =
        format!("; they are fitted without it, so consider more bits for them, as with --tensor-type {example}=q6_k");
    let projector = (!notes.in_projector.is_empty()).then(|| {
        let modules = listing(notes.in_projector, 6);
        format!("only the text model is converted, without {modules}; the projector is a file of its own, which --mmproj makes")
    });
    projector
        .into_iter()
        .chain(notes.import_warnings.to_vec())
        .chain(idle)
        .chain(notes.coverage.warnings(&advice))
        .collect()
}

/// All but the fallbacks.
pub fn about_plan(plan: &Plan) -> Vec<String> {
    let describe = |warning: &PlanWarning| match warning {
        PlanWarning::QjlInput => {
            "the input has polarquant.use_qjl on, so q4_polar is decoded with the QJL correction; \
                                  elizaOS's runtime ignores that key, and its converter may have used other signs"
                .into()
        }
        PlanWarning::BeyondLlamaCpp(cause) => cause.clone(),
        PlanWarning::RecentScales => {
            "llama.cpp b9222 loads this model and misapplies its .scale tensors; run it with a newer build".into()
        }
        PlanWarning::IdleImportance => "no tensor is quantized here, so importance changes nothing".into(),
        PlanWarning::OversizedShards { count, largest } => {
            let (count, largest) = (plural(*count, "shard"), size(*largest));
            format!("{count} will be over --split-max-size, up to {largest}: a tensor cannot be divided")
        }
        PlanWarning::NotEqualized(cause) => format!(
            "q4_polar and turbo3 may ruin a model that is not equalized{}",
            cause.as_ref().map_or("; consider --equalize".into(), |cause| format!(", and this one cannot be: {cause}"))
        ),
        PlanWarning::TypesToChoose => {
            "these are the preset's types; without --keep-types, the run itself chooses others in their size".into()
        }
        PlanWarning::WouldBeRefused(cause) => format!("the run itself will be refused: {cause}"),
        PlanWarning::LostSinks { loss, culprit } => {
            let blame = culprit.map_or(String::new(), |(index, is_pinned)| {
                let (tensor, kept) = (&plan.tensors[index], if is_pinned { ", as was asked" } else { "" });
                format!("; most at fault is {}, which stays {}{kept}", tensor.name(), tensor.to)
            });
            lost_sinks(*loss) + &blame
        }
        PlanWarning::IdleEqualizing { already: true } => {
            "the input is equalized already, and keeps its scales; start from the original for new ones".into()
        }
        PlanWarning::IdleEqualizing { already: false } => {
            "--equalize moves nothing: these types gain nothing by it, or the weights lie on their grid".into()
        }
        PlanWarning::SameTensors([earlier, this]) => format!("{this} has the same tensors as {earlier}"),
        PlanWarning::IdleOverride(option) => {
            let name = if *option == TypeOverride::Embedding { EMBEDDING } else { OUTPUT };
            format!("{} has no effect: the model has no {name} for it", Reason::Override(*option))
        }
        PlanWarning::IdleRule { rule, shadowed_at: None } => format!("--tensor-type {rule} matches no tensor"),
        PlanWarning::IdleRule { rule, shadowed_at: Some(index) } => {
            let first = &plan.tensors[*index];
            format!("--tensor-type {rule} decides nothing; {} is decided first ({})", first.name(), first.explain())
        }
    };
    plan.warnings.iter().map(describe).collect()
}

pub fn lost_sinks(SinkLoss { first_tokens, lost }: SinkLoss) -> String {
    format!("{lost} of {first_tokens} first tokens lose their attention sink, which ruins a text that starts with one")
}

/// A sentence for each kind of fallback, with its share of the model and its cost.
pub fn fallbacks(plan: &Plan) -> Vec<String> {
    let mut kinds = BTreeMap::new();
    for tensor in &plan.tensors {
        if let Some(wanted) = tensor.fell_back_from() {
            let key = (wanted.name(), tensor.source.row_length());
            kinds.entry(key).or_insert((wanted, Vec::new())).1.push(tensor);
        }
    }
    let describe = |(wanted, tensors): (&Format, Vec<&PlannedTensor>)| {
        let first = tensors[0];
        let weights = tensors.iter().map(|tensor| tensor.source.weights()).sum::<u64>() as f64;
        let extra = weights * (first.to.bits_per_weight() - wanted.bits_per_weight()) / 8.0;
        format!(
            "fallback from {wanted} to {} for {} ({:.1}% of the weights, {}{}): \
                 rows of {} are not a multiple of its block of {}",
            first.to,
            if tensors.len() == 1 { first.name() } else { plural(tensors.len(), "tensor") },
            100.0 * weights / plan.weights().max(1) as f64,
            if extra < 0.0 { "-" } else { "+" },
            size(extra.abs() as u64),
            first.source.row_length(),
            wanted.block_weights(),
        )
    };
    kinds.into_values().map(describe).collect()
}

/// A sentence for each tensor whose weights its format's scales cannot reach, or that came out badly anyway.
pub fn about_losses(QuantizeReport { plan, losses, is_corrected, .. }: &QuantizeReport<'_>) -> Vec<String> {
    let mut typical = BTreeMap::new();
    let describe = |(tensor, loss): (&PlannedTensor, &Option<Loss>)| {
        let loss = (*loss)?;
        let (name, format, error) = (tensor.name(), tensor.to, loss.error.rel_rmse());
        let usual = (*typical.entry(format.name()).or_insert_with(|| typical_error(format)))?;
        if loss.clamped_blocks > 0 {
            Some(format!(
                "tensor {name}: the scale of {} would overflow and was clamped, so weights there are clipped \
                     (relative RMSE {}); they are too large for {format}",
                plural(loss.clamped_blocks, "block"),
                relative_error(error),
            ))
        } else {
            (error > (4.0 * usual).clamp(if *is_corrected { 0.5 } else { 0.01 }, 0.9)).then(|| {
                format!(
                    "tensor {name} has a relative RMSE of {}, where {format} usually has {}; \
                     its weights may be too small for that format's scales, or far from centred",
                    relative_error(error),
                    relative_error(usual),
                )
            })
        }
    };
    plan.tensors.iter().zip(losses.unwrap_or_default()).filter_map(describe).collect()
}
