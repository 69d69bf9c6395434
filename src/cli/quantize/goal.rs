//! What to make and where, from either form of the command line.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::Args;
use crate::model::{huggingface, shards};
use crate::names;
use crate::quantize::budget::Budget;
use crate::quantize::saved_plan::SavedPlan;
use crate::quantize::{Preset, PresetError, Recipe, TypeList};

/// A recipe, with what the output's default name ends in.
#[derive(Clone)]
pub struct Named {
    pub recipe: Recipe,
    pub label: String,
}

pub enum Goal {
    Recipes(Vec<Named>),
    Budget(Budget),
}

pub struct Order {
    pub goal: Goal,
    pub saved: Option<SavedPlan>,
    out: Option<PathBuf>,
    /// llama-quantize's form replaces its output without being asked to.
    pub replace: bool,
    pub threads: Option<u16>,
}

impl Named {
    pub fn parse(name: &str) -> anyhow::Result<Self> {
        let typed = names::normalise(name).to_uppercase();
        if typed == "COPY" {
            return Ok(Self { recipe: Recipe::Copy, label: typed });
        }
        let preset = Preset::by_name(name)?;
        let label = if typed.parse::<u32>().is_ok() { preset.name().to_uppercase() } else { typed };
        Ok(Self { recipe: Recipe::Preset(preset), label })
    }
}

impl Goal {
    pub fn labels(&self) -> Vec<String> {
        match self {
            Self::Recipes(recipes) => recipes.iter().map(|named| named.label.clone()).collect(),
            Self::Budget(Budget::Bytes(bytes)) => vec![crate::text::size(*bytes).replace(' ', "")],
            Self::Budget(Budget::BitsPerWeight(bits)) => vec![format!("{bits}BPW")],
        }
    }
}

impl Order {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let saved = args.plan.as_deref().map(SavedPlan::read).transpose()?;
        let listed = |list, label| Goal::Recipes(vec![Named { recipe: Recipe::List(list), label }]);
        let goal =
            if let Some(budget) = args.target_size.map(Budget::Bytes).or(args.target_bpw.map(Budget::BitsPerWeight)) {
                Goal::Budget(budget)
            } else if let Some(other) = &args.like {
                let list = TypeList::like(&huggingface::open_as_gguf(other, false)?.0);
                let label = list.file_type.and_then(Preset::by_number).map_or("like", Preset::name).to_uppercase();
                listed(list, label)
            } else if let Some(saved) = &saved {
                listed(saved.types()?, saved.label.clone())
            } else if !args.to.is_empty() {
                Goal::Recipes(args.to.clone())
            } else {
                return Self::as_llama_quantize(args);
            };
        let labels = goal.labels();
        if let Some((_, twice)) = labels.iter().enumerate().find(|(index, label)| labels[..*index].contains(label)) {
            bail!("--to has {twice} twice");
        }
        Ok(Self { goal, saved, out: output(args, &args.rest)?, replace: args.force, threads: args.threads })
    }

    /// `[OUT] PRESET [THREADS]`.
    fn as_llama_quantize(args: &Args) -> anyhow::Result<Self> {
        const HOW: &str = "say what to make, as with --to q4_k_m, --target-size, --like or --plan";
        let words: Vec<_> = args.rest.iter().map(|word| word.to_string_lossy()).collect();
        let at = match &words[..] {
            [] => bail!(HOW),
            [only] if only.contains(['.', '/', '\\']) => bail!(HOW),
            [_] => 0,
            [first, _]
                if !matches!(Preset::by_name(first), Err(PresetError::Unknown(_))) || Named::parse(first).is_ok() =>
            {
                0
            }
            [_, _] | [_, _, _] => 1,
            _ => bail!("there are too many arguments; the form is IN [OUT] PRESET [THREADS]"),
        };
        let goal = Goal::Recipes(vec![Named::parse(&words[at])?]);
        let threads =
            words.get(at + 1).map(|count| count.parse::<i64>().with_context(|| format!("THREADS is {count:?}")));
        let threads = threads.transpose()?.map(|count| count.clamp(0, u16::MAX.into()) as u16).or(args.threads);
        Ok(Self { goal, saved: None, out: output(args, &args.rest[..at])?, replace: true, threads })
    }

    /// A warning if the output's name looks like a second preset that lost its comma.
    pub fn doubt(&self) -> Option<String> {
        let out = self.out.as_ref().filter(|out| !out.is_dir())?.to_str().filter(|name| Named::parse(name).is_ok())?;
        Some(format!(
            "{out} is taken for the output's name; several presets are joined by commas, as in --to q8_0,q4_0"
        ))
    }

    /// Where each output goes, before any shard's number.
    pub fn paths(&self, input: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let (labels, (folder, stem)) = (self.goal.labels(), home_of(input));
        let folder = match &self.out {
            Some(out) if out.is_dir() || out.to_string_lossy().ends_with(std::path::is_separator) => out,
            Some(out) if labels.len() == 1 => return Ok(vec![out.clone()]),
            Some(out) if out.exists() || out.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf")) => {
                bail!("several presets need a folder to go in, and {} is a file's name", out.display())
            }
            Some(out) => out,
            None => &folder,
        };
        Ok(labels.iter().map(|label| folder.join(format!("{stem}-{label}.gguf"))).collect())
    }
}

fn output(args: &Args, words: &[std::ffi::OsString]) -> anyhow::Result<Option<PathBuf>> {
    let given: Vec<_> = words.iter().map(PathBuf::from).chain(args.output.clone()).collect();
    ensure!(given.len() <= 1, "there are several outputs, {} and {}; name one", given[0].display(), given[1].display());
    Ok(given.into_iter().next())
}

/// The folder beside the input, and what the default names start with.
fn home_of(input: &Path) -> (PathBuf, String) {
    let name = input.file_name().unwrap_or_default().to_string_lossy();
    let folder =
        input.parent().filter(|_| input.file_name().is_some()).map_or_else(|| input.join(".."), Path::to_owned);
    let stem = shards::parse_name(&name)
        .map_or_else(|| without_suffix(&name, &[".gguf", ".safetensors"]), |(prefix, ..)| prefix);
    let checkpoint = match input.is_dir() {
        true => huggingface::name_of(input),
        // Every checkpoint's files have the same names, so the folder's says more.
        false if name.starts_with("model") && name.contains(".safetensors") => huggingface::name_of(&folder),
        false => None,
    };
    (folder, without_suffix(checkpoint.as_deref().unwrap_or(stem), &["-f32", "-f16", "-bf16"]).to_owned())
}

/// The paths of `count` shards, in place of the one file at `path`.
pub fn shard_paths(path: &Path, count: usize) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let prefix = shards::parse_name(&name).map_or_else(|| without_suffix(&name, &[".gguf"]), |(prefix, ..)| prefix);
    (1..=count as u64).map(|number| path.with_file_name(shards::name(prefix, number, count as u64))).collect()
}

/// Drops whichever of the lower-case `suffixes` ends `name`, in any letter case.
fn without_suffix<'a>(name: &'a str, suffixes: &[&str]) -> &'a str {
    let lower = name.to_ascii_lowercase();
    &name[..suffixes.iter().find_map(|suffix| lower.strip_suffix(suffix)).map_or(name.len(), str::len)]
}
