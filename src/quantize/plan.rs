//! Deciding every tensor's type, size and place. Whatever can be refused is refused here.

use std::collections::{BTreeSet, HashMap};

use anyhow::{bail, ensure};

use super::choose::{EMBEDDING_FLAG, LEAVE_FLAG, OUTPUT_FLAG, by_flag, by_preset, by_recipe, would_abort};
use super::keys::output_metadata;
use super::layout::{self, PlannedFile};
use super::mix::ModelFacts;
use super::{Choices, Recipe, Split};
use crate::format::runtime::Runtimes;
use crate::format::{Format, registry};
use crate::model::role::{Role, layer_of, reason_to_keep};
use crate::model::{Model, Tensor};
use crate::text::{plural, printable, size};

#[derive(Debug)]
pub struct Plan {
    /// The preset's name, if there is one.
    pub preset: Option<&'static str>,
    pub file_type: Option<u32>,
    /// In the order of the output, which does not depend on the recipe.
    pub tensors: Vec<PlannedTensor>,
    pub files: Vec<PlannedFile>,
    pub warnings: Vec<String>,
    has_architecture: bool,
}

#[derive(Debug)]
pub struct PlannedTensor {
    pub source: Tensor,
    /// In the output, where pruning may have renumbered its layer.
    pub name: Vec<u8>,
    pub to: &'static Format,
    pub reason: String,
    /// Whether the recipe chose its type, and not a flag or the rules for what is never converted.
    pub is_free: bool,
    /// The type that the rows did not fit.
    pub fell_back_from: Option<&'static Format>,
    /// Which of the plan's files it is in, and where.
    pub file: usize,
    pub offset: u64,
}

impl Plan {
    pub fn new(model: &Model, recipe: &Recipe, choices: &Choices) -> anyhow::Result<Self> {
        ensure!(!model.tensors().is_empty(), "the file has no tensors, so there is nothing to quantize");
        ensure!(model.metadata().text("general.type") != Some("imatrix"), "it is an importance matrix, for --imatrix");
        check_flags(choices)?;
        let sources = in_output_order(model, choices)?;
        let facts = ModelFacts::new(model.metadata(), sources.iter().map(|(tensor, _)| *tensor), choices.measured);

        let mut seen_by_role = HashMap::new();
        let mut tensors = Vec::new();
        for (source, name) in sources {
            let shown = printable(&name);
            let (wanted, reason, is_free) = match reason_to_keep(source, &facts.architecture) {
                Some(why) => (source.format, format!("kept: {why}"), false),
                None => {
                    let role = Role::of(&shown);
                    let seen = seen_by_role.entry(role).or_insert(0);
                    let position = facts.position(&shown, role, *seen);
                    *seen += 1;
                    let by_flag = by_flag(source, &shown, &facts, choices);
                    let is_free = by_flag.is_none();
                    let (format, reason) = match by_flag {
                        Some(choice) => choice,
                        None => by_recipe(source, &shown, recipe, |preset| {
                            by_preset(preset, source, position, &facts, choices)
                        })?,
                    };
                    (format, reason, is_free)
                }
            };
            tensors.push(PlannedTensor { name, is_free, ..PlannedTensor::new(source, wanted, reason, choices)? });
        }

        let fallbacks: Vec<_> = tensors.iter().filter(|tensor| tensor.fell_back_from.is_some()).collect();
        if let Some(first) = fallbacks.first().filter(|_| choices.strict) {
            let (count, name) = (plural(fallbacks.len(), "tensor"), first.name());
            bail!("--strict refuses fallbacks, and {count} would fall back; the first is {name}: {}", first.reason);
        }

        let formats: Vec<_> = tensors.iter().map(|tensor| tensor.to).collect();
        let file_type = recipe.file_type(model);
        let metadata = output_metadata(model.metadata(), file_type, &formats, choices);
        let files = layout::lay_out(&metadata, &mut tensors, choices.split, model.files().count())?;
        let has_architecture = metadata.get("general.architecture").is_some();
        let mut plan =
            Self { preset: recipe.name(), file_type, tensors, files, warnings: Vec::new(), has_architecture };
        plan.warnings = [plan.about_tensors(choices), plan.about_flags(choices)].concat();
        Ok(plan)
    }

    pub fn weights(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.source.weights()).sum()
    }

    pub fn tensor_bytes(&self) -> u64 {
        self.tensors.iter().map(PlannedTensor::bytes).sum()
    }

    pub fn output_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Over all tensors, those that are copied included, as llama.cpp reports it.
    pub fn bits_per_weight(&self) -> f64 {
        self.tensor_bytes() as f64 * 8.0 / self.weights().max(1) as f64
    }

    pub fn runtimes(&self) -> Runtimes {
        let is_loadable =
            self.has_architecture && self.tensors.iter().all(|tensor| tensor.source.beyond_llama_cpp().is_none());
        let start = if is_loadable { Runtimes::UPSTREAM } else { Runtimes::QTOOL };
        self.tensors.iter().fold(start, |runtimes, tensor| runtimes.and(tensor.to.runtimes))
    }

    fn about_tensors(&self, choices: &Choices) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.tensors.iter().any(|tensor| *tensor.source.format == registry::Q4_POLAR_QJL) {
            warnings.push(
                "the input has polarquant.use_qjl on, so q4_polar is decoded with the QJL correction; \
                 elizaOS's runtime ignores that key, and its converter may have used other signs"
                    .into(),
            );
        }
        warnings.extend(self.tensors.iter().filter_map(|tensor| tensor.source.beyond_llama_cpp()));
        if choices.measured && self.tensors.iter().all(|tensor| tensor.is_copied() || !tensor.to.is_quantized()) {
            warnings.push("no tensor is quantized here, so importance changes nothing".into());
        }
        if let Split::MaxBytes(limit) = choices.split
            && let Some(largest) = self.files.iter().map(|file| file.bytes).max().filter(|&bytes| bytes > limit)
        {
            let over = plural(self.files.iter().filter(|file| file.bytes > limit).count(), "shard");
            let largest = size(largest);
            warnings.push(format!("{over} will be over --split-max-size, up to {largest}: a tensor cannot be divided"));
        }
        warnings
    }

    /// Flags that decide nothing.
    fn about_flags(&self, choices: &Choices) -> Vec<String> {
        let reasons: BTreeSet<_> =
            self.tensors.iter().filter_map(|tensor| tensor.reason.split(FALLBACK_MARK).next()).collect();
        let flags = [
            (choices.embedding.is_some(), EMBEDDING_FLAG, "token_embd.weight"),
            (choices.output.is_some(), OUTPUT_FLAG, "output.weight"),
            (choices.leave_output, LEAVE_FLAG, "output.weight"),
        ];
        let idle_flags = flags.into_iter().filter(|(given, flag, _)| *given && !reasons.contains(flag));
        let idle_rules = choices.rules.iter().filter(|rule| !reasons.contains(rule.to_string().as_str())).map(|rule| {
            match self.tensors.iter().find(|tensor| rule.matches(&tensor.name())) {
                None => format!("{rule} matches no tensor"),
                Some(first) => format!("{rule} decides nothing; {} is decided first ({})", first.name(), first.reason),
            }
        });
        idle_flags
            .map(|(_, flag, name)| format!("{flag} has no effect: the model has no {name} for it"))
            .chain(idle_rules)
            .collect()
    }
}

const FALLBACK_MARK: &str = "; fallback from ";

impl PlannedTensor {
    fn new(
        source: &Tensor,
        mut wanted: &'static Format,
        mut reason: String,
        choices: &Choices,
    ) -> anyhow::Result<Self> {
        let (name, from, row_length) = (source.name(), source.format, source.row_length());
        // One key turns QJL on for a whole file, and it is off in the output.
        if wanted.gguf_id().is_none() {
            (wanted, reason) = (&registry::F32, "QJL is never written".into());
        }
        let mut fallbacks = std::iter::successors(Some(wanted), |format| format.fallback);
        let to = fallbacks.find(|format| format.fits_row(row_length)).unwrap_or(&registry::F16);
        if to != wanted {
            let block = wanted.block_weights();
            reason += &format!(
                "{FALLBACK_MARK}{wanted} to {to}: rows of {row_length} are not a multiple of its block of {block}"
            );
        }

        if from != to {
            ensure!(
                from.can_decode(),
                "tensor {name} is {from}, which qtool can copy but not decode; start from the original"
            );
            ensure!(
                to.can_encode(),
                "tensor {name} would be {to} ({reason}), which qtool cannot encode; give it a --tensor-type"
            );
            ensure!(
                !(from.is_quantized() && to.is_quantized()) || choices.allow_requantize,
                "tensor {name} is already quantized, as {from}, and quantizing it again to {to} loses quality twice; \
                 start from the original, or pass --allow-requantize"
            );
            ensure!(
                !would_abort(to, &name),
                "tensor {name} is read by row, and the runtime for q4_polar aborts on that; \
                 give it another type, such as q5_k"
            );
        }
        let fell_back_from = (to != wanted).then_some(wanted);
        Ok(Self {
            source: source.clone(),
            name: Vec::new(),
            to,
            reason,
            is_free: false,
            fell_back_from,
            file: 0,
            offset: 0,
        })
    }

    pub fn name(&self) -> String {
        printable(&self.name)
    }

    pub fn bytes(&self) -> u64 {
        self.to.stored_bytes(self.source.weights()).expect("shapes are bounded when they are read")
    }

    pub fn is_copied(&self) -> bool {
        self.source.format == self.to
    }
}

fn check_flags(choices: &Choices) -> anyhow::Result<()> {
    let rules = choices.rules.iter().map(|rule| ("--tensor-type", Some(rule.format)));
    for (flag, format) in [(EMBEDDING_FLAG, choices.embedding), (OUTPUT_FLAG, choices.output)].into_iter().chain(rules)
    {
        if let Some(format) = format.filter(|format| !format.is_writable()) {
            bail!("{flag}: qtool cannot write {format} to a GGUF; `qtool formats` lists what it encodes");
        }
    }
    Ok(())
}

/// The tensors that are not pruned, each with its name in the output.
fn in_output_order<'a>(model: &'a Model, choices: &Choices) -> anyhow::Result<Vec<(&'a Tensor, Vec<u8>)>> {
    let (pruned, layer) = (&choices.pruned_layers, |tensor: &Tensor| layer_of(&tensor.name()));
    let layers: BTreeSet<_> = model.tensors().iter().filter_map(layer).collect();
    if let Some(missing) = pruned.difference(&layers).next() {
        bail!("--prune-layers: the model has no layer {missing}");
    }
    ensure!(pruned.is_empty() || *pruned != layers, "--prune-layers would leave no layer");

    let mut tensors: Vec<_> =
        model.tensors().iter().filter(|tensor| layer(tensor).is_none_or(|layer| !pruned.contains(&layer))).collect();
    match choices.split {
        Split::Keep => tensors.sort_by_key(|tensor| (tensor.shard, tensor.offset)),
        _ => tensors.sort_by_cached_key(|tensor| (layer(tensor), tensor.name.clone())),
    }
    let renamed = |tensor: &'a Tensor| match layer(tensor).map(|layer| (layer, pruned.range(..layer).count() as u64)) {
        Some((layer, gone @ 1..)) => {
            let rest = tensor.name.splitn(3, |&byte| byte == b'.').last().unwrap_or_default();
            (tensor, [format!("blk.{}.", layer - gone).as_bytes(), rest].concat())
        }
        _ => (tensor, tensor.name.clone()),
    };
    Ok(tensors.into_iter().map(renamed).collect())
}
