//! From either form of the command line to the options of a run.

use std::ffi::OsString;
use std::path::PathBuf;

use super::Args;
use crate::calibrate::TextOptions;
use crate::error::{Context, Result, bail, ensure};
use crate::quantize::plan::{Budget, PlanOptions, PresetError, Split};
use crate::quantize::{
    Contents, EqualizePolicy, Goal, ImatrixFilter, ImportanceSource, Method, NamedRecipe, QuantizeOptions, Replace,
};

/// As many as importance matrices are usually made from.
const CHUNKS: usize = 32;
/// The first is the default.
const PROJECTOR_TYPES: [&str; 4] = ["F16", "BF16", "F32", "Q8_0"];

impl Args {
    /// Also returns the number of threads.
    pub(super) fn options(&self) -> Result<(QuantizeOptions, Option<u16>)> {
        let asked = if self.force { Replace::Anything } else { Replace::Nothing };
        let (goal, outputs, replace, threads) = match self.goal()? {
            Some(goal) => (goal, &self.rest[..], asked, self.threads.threads),
            None if self.save_imatrix.is_some() && self.rest.is_empty() && self.output.is_none() => {
                (Goal::Recipes(Vec::new()), &self.rest[..], asked, self.threads.threads)
            }
            None if self.mmproj && self.rest.len() < 2 => (
                Goal::Recipes(vec![NamedRecipe::parse(PROJECTOR_TYPES[0])?]),
                &self.rest[..],
                asked,
                self.threads.threads,
            ),
            None => {
                let (recipe, outputs, threads) = llama_quantize_form(&self.rest)?;
                // llama-quantize replaces its output without being asked to.
                let replace = if self.force { asked } else { Replace::AllButOriginals };
                (Goal::Recipes(vec![recipe]), outputs, replace, threads.or(self.threads.threads))
            }
        };
        if let (true, Goal::Recipes(recipes)) = (self.mmproj, &goal)
            && let Some(other) = recipes.iter().find(|named| !PROJECTOR_TYPES.contains(&named.label.as_str()))
        {
            bail!(Invalid, "--mmproj takes {}, and not {}", PROJECTOR_TYPES.join(", "), other.label);
        }
        let outputs: Vec<_> = outputs.iter().map(PathBuf::from).chain(self.output.clone()).collect();
        if let [first, second, ..] = &outputs[..] {
            bail!(Invalid, "there are several outputs, {} and {}; name one", first.display(), second.display());
        }
        let options = QuantizeOptions {
            input: self.input.clone(),
            contents: self.contents(),
            base: self.base.clone(),
            adapters: self.lora.clone(),
            goal,
            output: outputs.into_iter().next(),
            replace,
            plan: self.plan_options(),
            rule_files: self.tensor_type_file.clone(),
            method: self.method()?,
            save_imatrix: self.save_imatrix.clone(),
            records_provenance: !self.no_provenance,

            only_shard: self.only_shard.map(usize::from),
            resume: self.resume,
            skip_existing: self.skip_existing,
            dry_run: self.dry_run,
            save_plan: self.save_plan.clone(),
        };
        Ok((options, threads))
    }

    fn contents(&self) -> Contents {
        match (self.mmproj, self.mtp, self.tensors_only) {
            (true, ..) => Contents::Projector,
            (_, true, _) => Contents::DraftLayers,
            (.., true) => Contents::TensorsOnly,
            _ => Contents::TextModel,
        }
    }

    /// None if no flag gives one.
    fn goal(&self) -> Result<Option<Goal>> {
        let sizes = self.target_size.iter().copied().map(Budget::Bytes);
        let budgets: Vec<_> = sizes.chain(self.target_bpw.map(Budget::BitsPerWeight)).collect();
        let presets = self.to.iter().map(|named| named.label.clone()).collect();
        let memories = self.target_memory.iter().map(|&bytes| Budget::Bytes(bytes).label()).collect();
        let sizes = Vec::from_iter(budgets.iter().map(Budget::label));
        for (flag, labels) in [("--to", presets), ("--target-size", sizes), ("--target-memory", memories)] {
            for (index, label) in labels.iter().enumerate() {
                ensure!(!labels[..index].contains(label), Invalid, "{flag} has {label} twice");
            }
        }
        let is_decimal_comma = matches!(self.target_size[..], [..1000, _, ..]);
        ensure!(!is_decimal_comma, Invalid, "commas part the sizes of --target-size; write each as in 4.2GB or 1500MB");
        if let Some(session) = self.session.session() {
            ensure!(!self.target_memory.is_empty(), Invalid, "--context is for --target-memory");
            return Ok(Some(Goal::Memory {
                sizes: self.target_memory.clone(),
                session,
                candidates: self.candidates.clone(),
            }));
        }
        Ok(((!budgets.is_empty()).then(|| Goal::Budgets { budgets, candidates: self.candidates.clone() }))
            .or(self.like.clone().map(Goal::Like))
            .or(self.plan.clone().map(Goal::SavedPlan))
            .or((!self.to.is_empty()).then(|| Goal::Recipes(self.to.clone()))))
    }

    /// `--best` is a name for one method, and is not heard of again.
    fn method(&self) -> Result<Method> {
        let equalize = match (self.equalize, self.no_equalize) {
            (true, _) => Some(EqualizePolicy::Equalize),
            (_, true) => Some(EqualizePolicy::Undo),
            _ => None,
        };
        let plain = Method { equalize, effort: self.effort, ..Method::plain(self.importance()?) };
        if !self.best {
            return Ok(plain);
        }
        Ok(Method { chooses_types: !self.keep_types && !self.pure, distils: !self.no_distill, ..plain.at_its_best() })
    }

    fn importance(&self) -> Result<ImportanceSource> {
        let writes_own = self.self_calibrate || self.best && !self.no_self_calibrate;
        ensure!(writes_own || self.save_text.is_none(), Invalid, "--save-text needs --self-calibrate or --best");
        Ok(if writes_own || !self.calibrate.is_empty() {
            ensure!(
                self.best || !self.resume,
                Invalid,
                "of the runs that calibrate, only one with --best can take --resume"
            );
            let chunks = self.chunks.map(usize::from).or((!writes_own).then_some(CHUNKS));
            let text =
                TextOptions { files: self.calibrate.clone(), writes_own, chunks, parses_special: self.parse_special };
            ImportanceSource::Calibration { text, device: self.device.choice()?, save_text: self.save_text.clone() }
        } else if !self.imatrix.is_empty() {
            let filter = match self.include_weights.is_empty() {
                true => ImatrixFilter::AllBut(self.exclude_weights.clone()),
                false => ImatrixFilter::Only(self.include_weights.clone()),
            };
            ImportanceSource::Imatrix { paths: self.imatrix.clone(), filter }
        } else if self.probe {
            ImportanceSource::Probe
        } else {
            ImportanceSource::Estimate
        })
    }

    fn plan_options(&self) -> PlanOptions {
        PlanOptions {
            pure: self.pure,
            embedding: self.token_embedding_type,
            output: self.output_tensor_type,
            leave_output: self.leave_output_tensor,
            rules: self.tensor_type.clone(),
            allow_requantize: self.allow_requantize,
            strict: self.strict,
            pruned_layers: self.prune_layers.iter().copied().collect(),
            overrides: self.override_kv.clone(),
            split: self
                .split_max_size
                .map(Split::MaxBytes)
                .or(self.split_max_tensors.map(Split::MaxTensors))
                .or(self.keep_split.then_some(Split::Keep))
                .unwrap_or_default(),
            ..PlanOptions::default()
        }
    }
}

/// Reads `[OUT] PRESET [THREADS]`.
fn llama_quantize_form(arguments: &[OsString]) -> Result<(NamedRecipe, &[OsString], Option<u16>)> {
    const NO_GOAL: &str = "quantize needs --to (as in --to q4_k_m), --target-size, --like or --plan";
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let at = match &words[..] {
        [] => bail!(Invalid, "{NO_GOAL}"),
        [only] if only.contains(['.', '/', '\\']) => bail!(Invalid, "{NO_GOAL}"),
        [_] => 0,
        [first, _] if !matches!(NamedRecipe::parse(first), Err(PresetError::Unknown(_))) => 0,
        [_, _] | [_, _, _] => 1,
        _ => bail!(Invalid, "there are too many arguments; the form is IN [OUT] PRESET [THREADS]"),
    };
    let recipe = NamedRecipe::parse(&words[at])?;
    let threads = words.get(at + 1).map(|count| count.parse::<i64>().with_context(|| format!("THREADS is {count:?}")));
    Ok((recipe, &arguments[..at], threads.transpose()?.map(|count| count.clamp(0, u16::MAX.into()) as u16)))
}

/// A warning if the output's name looks like a second preset that lost its comma.
pub fn output_named_like_a_preset(options: &QuantizeOptions) -> Option<String> {
    let out = options.output.as_ref().filter(|out| !out.is_dir())?.to_str()?;
    NamedRecipe::parse(out).is_ok().then(|| {
        format!("{out} is taken for the output's name; several presets are joined by commas, as in --to q8_0,q4_0")
    })
}
