//! A plan before the run, and what the run did.

pub mod ladder;
pub mod warnings;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::table::{Table, relative_error};
use crate::base::text::{count, listing, plural, printable_path, size};
use crate::format::measure::SquaredError;
use crate::format::runtime::Runtimes;
use crate::model::Model;
use crate::quantize::Forecast;
use crate::quantize::plan::{Plan, PlannedTensor, Reason};
use crate::quantize::{FileState, Loss, Outcome, Output, SelfCheck};

pub struct QuantizeReport<'a> {
    pub model: &'a Model,
    pub plan: &'a Plan,
    pub is_equalized: bool,
    pub is_probed: bool,
    /// Whether weights were moved on purpose, to make up for earlier matrices.
    pub is_corrected: bool,
    /// For each of the plan's files.
    pub files: &'a [(PathBuf, FileState)],
    /// After a run; none for a tensor that it did not write.
    pub losses: Option<&'a [Option<Loss>]>,
    pub self_check: Option<SelfCheck>,
    /// Where the model ran on text, if it did.
    pub device: Option<&'a str>,
    pub colour: bool,
}

impl<'a> QuantizeReport<'a> {
    /// One for each output.
    pub fn all(
        model: &'a Model,
        outputs: &'a [Output],
        outcome: Option<&'a Outcome>,
        is_corrected: bool,
        colour: bool,
    ) -> Vec<Self> {
        let report = |(index, output): (usize, &'a Output)| Self {
            model,
            plan: &output.plan,
            is_equalized: !output.prepared.scales.is_empty(),
            is_probed: output.prepared.probe.is_some(),
            is_corrected,
            files: &output.files,
            losses: outcome.map(|outcome| &outcome.losses[index][..]),
            self_check: outcome.and_then(|outcome| *outcome.self_checks.get(index)?),
            device: outcome.and_then(|outcome| outcome.device.as_deref()),
            colour,
        };
        outputs.iter().enumerate().map(report).collect()
    }

    pub fn input_line(&self) -> String {
        let (model, weights) = (self.model, self.model.tensors().iter().map(|tensor| tensor.weights() as f64).sum());
        let (path, tensors) = (printable_path(model.path()), plural(model.tensors().len(), "tensor"));
        format!("Input:    {path} ({}, {} weights in {tensors})\n", size(model.file_bytes()), count(weights))
    }

    /// The true size and bits per weight, and who can load the result.
    pub fn headline(&self) -> String {
        let plan = self.plan;
        let loads_in = plan.loads_in();
        let advice = match plan.runtimes() {
            runtimes if runtimes.describe() != loads_in => "",
            Runtimes::ELIZA => " (-ngl 0); upstream llama.cpp refuses it",
            Runtimes::QTOOL => "; `qtool quantize --to f16` turns it back into floats",
            _ => "",
        };
        let equalized = match self.is_equalized {
            true => {
                "Equalized: LoRA adapters made for the original do not fit it, nor outside qtool do its importance matrices\n"
            }
            false => "",
        };
        let probed = match self.is_probed && plan.tensors.iter().any(|tensor| tensor.needs_importance()) {
            true => {
                "Probed:   for the importance that these types need; --imatrix or --calibrate makes a better model\n"
            }
            false => "",
        };
        format!(
            "Output:   {} ({}{}, {:.2} bits per weight)\nLoads in: {}{advice}\n{probed}{equalized}{}",
            printable_path(&self.files[0].0),
            size(plan.output_bytes()),
            if plan.files[0].is_shard() { format!(" in {}", plural(plan.files.len(), "shard")) } else { String::new() },
            plan.bits_per_weight(),
            loads_in,
            self.safeguard_lines(),
        )
    }

    /// The tensors that do not have the recipe's type, for each cause and type.
    fn safeguard_lines(&self) -> String {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for tensor in self.plan.tensors.iter().filter(|tensor| matches!(tensor.reason, Reason::Safeguard(_))) {
            groups.entry((tensor.reason.to_string(), tensor.to.name())).or_default().push(tensor.name());
        }
        let line =
            |((why, format), names): (_, Vec<_>)| format!("Changed:  {} to {format}: {why}\n", listing(names, 3));
        groups.into_iter().map(line).collect()
    }

    /// Every tensor's type and the reason for it.
    pub fn tensors(&self) -> String {
        let mut table = Table::new(&["tensor", ">shape", "from", "to", ">size", "reason"], self.colour);
        for tensor in &self.plan.tensors {
            let shape: Vec<_> = tensor.source.trimmed_shape().iter().map(u64::to_string).collect();
            table.row([
                tensor.name(),
                shape.join(" x "),
                tensor.source.unscaled().format().to_string(),
                tensor.to.to_string(),
                size(tensor.bytes()),
                tensor.explain(),
            ]);
        }
        table.render()
    }

    /// Where the bytes go; after a run, with the errors.
    pub fn types(&self) -> String {
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for (index, tensor) in self
            .plan
            .tensors
            .iter()
            .enumerate()
            .filter(|(index, _)| self.losses.is_none() || self.loss(*index).is_some())
        {
            by_type.entry((tensor.to.name(), tensor.is_copied())).or_default().push(index);
        }
        let total = |indices: &[usize], of: fn(&PlannedTensor) -> u64| -> u64 {
            indices.iter().map(|&index| of(&self.plan.tensors[index])).sum()
        };
        let mut by_type: Vec<_> = by_type.into_iter().collect();
        by_type.sort_by_key(|(_, indices)| Reverse(total(indices, PlannedTensor::bytes)));

        let headings = ["type", ">tensors", ">weights", ">size", ">rel. RMSE", "worst tensor"];
        let mut table = Table::new(&headings[..if self.losses.is_some() { 6 } else { 4 }], self.colour);
        for ((name, copied), indices) in by_type {
            let mut cells = vec![
                if copied { format!("{name} (copied)") } else { name.to_owned() },
                indices.len().to_string(),
                count(total(&indices, |tensor| tensor.source.weights()) as f64),
                size(total(&indices, PlannedTensor::bytes)),
            ];
            if self.losses.is_some() && !copied {
                cells.extend(self.error_cells(&indices));
            }
            table.row(cells);
        }
        table.render()
    }

    fn loss(&self, tensor: usize) -> Option<Loss> {
        self.losses?[tensor]
    }

    fn error_cells(&self, indices: &[usize]) -> [String; 2] {
        let mut total = SquaredError::default();
        let mut worst = (0.0, String::new());
        for &index in indices {
            let error = self.loss(index).unwrap_or_default().error;
            total += error;
            if error.rel_rmse() > worst.0 {
                let name = self.plan.tensors[index].name();
                worst = (error.rel_rmse(), format!("{name} ({})", relative_error(error.rel_rmse())));
            }
        }
        [relative_error(total.rel_rmse()), worst.1]
    }

    /// Empty unless there was a self-check.
    pub fn self_check_line(&self) -> String {
        let Some(SelfCheck { kld, scored_tokens, sinks }) = self.self_check else { return String::new() };
        format!(
            "Self-check of {}: a KL divergence of {kld:.4} on {scored_tokens} held-out tokens; {} of {} first tokens lose their sink\n",
            printable_path(&self.files[0].0),
            sinks.lost,
            sinks.first_tokens,
        )
    }

    pub fn closing_line(&self, elapsed: Duration) -> String {
        let with = |wanted| {
            self.files
                .iter()
                .filter(move |(_, state)| state_name(state) == wanted)
                .map(|(path, _)| printable_path(path))
        };
        let written = match with("written").collect::<Vec<_>>()[..] {
            [] if with("kept").count() == 1 && self.files.len() == 1 => {
                return format!("Kept {}\n", printable_path(&self.files[0].0));
            }
            [ref only] => only.to_string(),
            ref several => plural(several.len(), "shard"),
        };
        let done = self.plan.tensors.iter().enumerate().filter(|(index, _)| self.loss(*index).is_some());
        let seconds = elapsed.as_secs_f64();
        let speed = count(done.map(|(_, tensor)| tensor.source.weights()).sum::<u64>() as f64 / seconds);
        let kept = match with("kept").count() {
            0 => String::new(),
            kept => format!("; kept {} from an earlier run", plural(kept, "shard")),
        };
        format!("Wrote {written} in {seconds:.2} s ({speed} weights/s){kept}\n")
    }

    pub fn json(&self, elapsed: Option<Duration>, warnings: &[String]) -> serde_json::Value {
        let tensor = |(index, tensor): (usize, &PlannedTensor)| {
            let mut entry = json!({
                "name": tensor.name(),
                "shape": tensor.source.trimmed_shape(),
                "from": tensor.source.unscaled().format().name(),
                "to": tensor.to.name(),
                "reason": tensor.explain(),
                "fallback_from": tensor.fell_back_from().map(|format| format.name()),
                "bytes": tensor.bytes(),
                "shard": tensor.file + 1,
            });
            if let Some(loss) = self.loss(index) {
                entry["rel_rmse"] = loss.error.rel_rmse().into();
                entry["clamped_blocks"] = loss.clamped_blocks.into();
            }
            entry
        };
        let file = |((path, state), bytes): (&(PathBuf, FileState), _)| {
            let path = path.to_string_lossy();
            let is_planned = elapsed.is_none() && matches!(state, FileState::Written(_));
            json!({ "path": path, "bytes": bytes, "state": if is_planned { "planned" } else { state_name(state) } })
        };
        let mut report = json!({
            "input": self.model.path().to_string_lossy(),
            "output": self.files[0].0.to_string_lossy(),
            "preset": self.plan.preset,
            "equalized": self.is_equalized,
            "probed": self.is_probed,
            "dry_run": elapsed.is_none(),
            "input_bytes": self.model.file_bytes(),
            "output_bytes": self.plan.output_bytes(),
            "weights": self.plan.weights(),
            "bits_per_weight": self.plan.bits_per_weight(),
            "runtimes": self.plan.loads_in(),
            "seconds": elapsed.map(|elapsed| elapsed.as_secs_f64()),
            "warnings": warnings,
            "tensors": self.plan.tensors.iter().enumerate().map(tensor).collect::<Vec<_>>(),
            "files": self.files.iter().zip(self.plan.files.iter().map(|file| file.bytes)).map(file).collect::<Vec<_>>(),
        });
        if let Some(SelfCheck { kld, sinks, .. }) = self.self_check {
            report["self_check"] = json!({ "kld": kld, "first_tokens": sinks.first_tokens, "sinks_lost": sinks.lost });
        }
        if let Some(device) = self.device {
            report["device"] = device.into();
        }
        report
    }
}

fn state_name(state: &FileState) -> &'static str {
    match state {
        FileState::Written(_) => "written",
        FileState::Kept => "kept",
        FileState::Skipped => "skipped",
    }
}

pub fn forecast_line(Forecast { time, memory, device }: &Forecast) -> String {
    let on_card = memory.gpu_bytes.map_or(String::new(), |bytes| format!(", and {} on the card", size(bytes)));
    let text = if memory.writes_on_cpu { ". The model does not fit the card, so the CPU writes its text" } else { "" };
    let time = indicatif::HumanDuration((*time).max(Duration::from_secs(1)));
    format!("This takes about {time} on {device}, with {} of memory{on_card}{text}\n", size(memory.host_bytes))
}
