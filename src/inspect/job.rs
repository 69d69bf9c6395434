//! One run of `inspect`: opening a model and its original, and examining what was asked for.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::against::Comparison;
use super::check;
use super::fit::Fit;
use super::stats::{Block, Stats};
use super::summary::Summary;
use crate::arch::ContextConfig;
use crate::base::monitor::Monitor;
use crate::base::names;
use crate::base::text::{plural, printable};
use crate::calibrate::coverage::importance_for;
use crate::check::Header;
use crate::error::{Context, Result, ensure, error};
use crate::forward::divergence::Divergence;
use crate::forward::{CacheTypes, Device, DeviceChoice, Extent, ModelSet, Text};
use crate::import;
use crate::model::imatrix::Imatrix;
use crate::model::importance::Importance;
use crate::model::{Container, Entry, Inventory, Model, Value};
use crate::output::{Inputs, Target};

#[derive(Default)]
pub struct InspectOptions {
    /// Only the tensors and keys with a match in their name.
    pub filter: Option<Regex>,
    /// Only this key, and no tensor.
    pub key: Option<String>,
    pub tensor: Option<String>,
    /// Of `tensor`.
    pub block: Option<u64>,
    pub stats: bool,
    pub check: bool,
    pub against: Option<Against>,
    /// To work out the memory for, and how much there is.
    pub session: Option<ContextConfig>,
    pub memory: Option<u64>,
    /// Files that the caller will write. One that may not be is refused before any work.
    pub reports: Vec<PathBuf>,
}

/// A comparison with the original.
pub struct Against {
    pub original: PathBuf,
    pub max_error: Option<f64>,
    pub imatrix: Option<PathBuf>,
    pub text: Option<PathBuf>,
    /// By default, what the text has, up to 32.
    pub chunks: Option<usize>,
    pub max_kld: Option<f64>,
    pub device: DeviceChoice,
}

pub struct Findings {
    /// As far as it could be opened.
    pub model: Model,
    pub summary: Summary,
    /// These two are what the filter left.
    pub entries: Vec<Entry>,
    pub keys: Vec<(Vec<u8>, Value)>,
    /// By tensor name.
    pub stats: HashMap<Vec<u8>, Stats>,
    pub block: Option<Block>,
    pub comparison: Option<Comparison>,
    pub divergence: Option<Divergence>,
    pub fit: Option<Fit>,
    pub problems: Vec<String>,
    /// What a check had to leave out.
    pub unchecked: Option<String>,
    pub passed: bool,
    /// The files that no report may replace.
    pub inputs: Inputs,
}

pub fn inspect(path: &Path, options: &InspectOptions, monitor: &dyn Monitor) -> Result<Findings> {
    let (subject, original) = open(path, options)?;
    let sides = || [&subject].into_iter().chain(&original);
    let others = options.against.iter().flat_map(|against| against.imatrix.iter().chain(&against.text));
    let inputs = sides().flat_map(|side| import::files(&side.model)).chain(others.cloned()).collect();
    Target::check_reports(&options.reports, &inputs)?;

    let keys = || subject.model.metadata().iter();
    let tensor = look_up("tensor", &options.tensor, subject.entries.iter().map(|entry| &entry.name[..]))?;
    let key = look_up("key", &options.key, keys().map(|(key, _)| key))?;
    let is_selected = |only: Option<&[u8]>, name: &[u8]| {
        only.is_none_or(|only| only == name)
            && options.filter.as_ref().is_none_or(|filter| filter.is_match(&String::from_utf8_lossy(name)))
    };
    let entries = Vec::from_iter(
        subject.entries.iter().filter(|entry| key.is_none() && is_selected(tensor, &entry.name)).cloned(),
    );
    let (max_error, max_kld) =
        options.against.as_ref().map(|against| (against.max_error, against.max_kld)).unwrap_or_default();
    ensure!(
        max_error.is_none() || !entries.is_empty(),
        Invalid,
        "no tensor is selected, so the limit on their error would check nothing"
    );

    let readable = || entries.iter().filter_map(|entry| entry.tensor.as_ref().filter(|one| one.format().can_decode()));
    let mut stats = HashMap::new();
    if options.stats || tensor.is_some() && options.block.is_none() {
        for tensor in readable() {
            stats.insert(tensor.name.clone(), Stats::of(tensor)?);
        }
    }
    let first = || readable().next().ok_or_else(|| error!(Unsupported, "that tensor cannot be decoded"));
    let block = options.block.map(|index| Block::of(first()?, index)).transpose()?;

    let (of_ik, faults): (Vec<_>, Vec<_>) = subject.problems.iter().partition(|problem| problem.is_of_ik_type());
    let mut problems: Vec<_> = faults.iter().map(ToString::to_string).collect();
    let header =
        (subject.container == Container::Gguf && subject.problems.is_empty()).then(|| Header::of(&subject.model));
    let mut unchecked = None;
    if options.check {
        problems.extend(check::problems(&subject, header.as_ref())?);
        let undecoded =
            format!("its sizes, and the weights of {} in ik_llama.cpp's types", plural(of_ik.len(), "tensor"));
        unchecked = header.as_ref().and_then(|header| header.gap.clone()).or((!of_ik.is_empty()).then_some(undecoded));
    }
    let (mut comparison, mut divergence) = (None, None);
    if let (Some(original), Some(against)) = (&original, &options.against) {
        problems.extend(original.problems.iter().map(ToString::to_string));
        let importance = against.importance(&original.model, monitor)?;
        divergence = against.divergence(&subject.model, &original.model, monitor)?;
        let compared = Comparison::new(&subject, original, &importance, &|name| is_selected(tensor, name))?;
        if let Some(limit) = max_error {
            problems.extend(compared.beyond(limit));
        }
        if let (Some(limit), Some(divergence)) = (max_kld, &divergence) {
            problems.extend(divergence.beyond(limit));
        }
        comparison = Some(compared);
    }
    // A type that qtool does not know is no fault of the file's, unless it is being checked.
    let is_sound = match options.check || max_error.is_some() || max_kld.is_some() {
        true => problems.is_empty(),
        false => !subject.problems.iter().any(|problem| problem.is_incomplete()),
    };
    let fit = options.session.map(|session| Fit::of(&subject.model, session, options.memory)).transpose()?;
    let passed = is_sound && fit.as_ref().is_none_or(Fit::fits);
    sides().try_for_each(|side| side.model.check_unchanged())?;

    let summary = Summary::of(&subject, header.as_ref());
    let keys =
        keys().filter(|(name, _)| is_selected(key, name)).map(|(name, value)| (name.to_vec(), value.clone())).collect();
    Ok(Findings {
        model: subject.model.with_tensors([]),
        summary,
        entries,
        keys,
        stats,
        block,
        comparison,
        divergence,
        fit,
        problems,
        unchecked,
        passed,
        inputs,
    })
}

/// The model, and its original if it is to be compared with one.
fn open(path: &Path, options: &InspectOptions) -> Result<(Inventory, Option<Inventory>)> {
    // A checkpoint is compared with a GGUF, weighed and run as the GGUF that it would become.
    let as_gguf = |side: Inventory| -> Result<Inventory> {
        match side.container {
            Container::Safetensors => Ok(Inventory::of_model(import::open(side.model.path())?.model)),
            Container::Gguf => Ok(side),
        }
    };
    let (mut subject, mut original) = (Inventory::of(path)?, None);
    if let Some(against) = &options.against {
        let mut other = Inventory::of(&against.original)?;
        if other.container != subject.container || against.text.is_some() || against.imatrix.is_some() {
            (subject, other) = (as_gguf(subject)?, as_gguf(other)?);
        }
        original = Some(other);
    }
    if options.session.is_some() {
        subject = as_gguf(subject)?;
    }
    Ok((subject, original))
}

impl Against {
    fn importance(&self, original: &Model, monitor: &dyn Monitor) -> Result<Importance> {
        let Some(path) = &self.imatrix else { return Ok(Importance::default()) };
        let (importance, coverage) =
            importance_for(original, &Imatrix::open(path)?.importance).context(path.display())?;
        coverage.warnings("").iter().for_each(|warning| monitor.warn(warning));
        Ok(importance)
    }

    fn divergence(&self, copy: &Model, original: &Model, monitor: &dyn Monitor) -> Result<Option<Divergence>> {
        let Some(text) = &self.text else { return Ok(None) };
        let set =
            ModelSet::new(original, &[copy], &[Text::read(text)?], Extent { chunks: self.chunks, context: None })?;
        let device = Device::open(&self.device, ModelSet::DEFAULT_PRECISION, monitor)?;
        Ok(set.divergences(CacheTypes::default(), &device, monitor)?.remove(0).divergences.pop())
    }
}

/// An exact match comes first, since names in a file need not be in lower case.
fn look_up<'a>(
    kind: &'static str,
    wanted: &Option<String>,
    known: impl Iterator<Item = &'a [u8]>,
) -> Result<Option<&'a [u8]>> {
    let Some(wanted) = wanted else { return Ok(None) };
    let known: Vec<_> = known.map(|name| (printable(name), name)).collect();
    match known.iter().find(|(shown, _)| shown == wanted) {
        Some((_, name)) => Ok(Some(name)),
        None => Ok(Some(names::find(kind, wanted, known.iter().map(|(shown, name)| (shown.as_str(), *name)))?)),
    }
}
