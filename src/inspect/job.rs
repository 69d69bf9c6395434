//! One run of `inspect`: opening a model and its original, and examining what was asked for.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::against::Comparison;
use super::check;
use super::fit::Fit;
use super::stats::{Block, Stats};
use super::summary::Summary;
use crate::arch::Session;
use crate::calibrate::importance::Importance;
use crate::check::Header;
use crate::error::{Context, Result, ensure, error};
use crate::forward::cpu::Cpu;
use crate::forward::divergence::{Contest, Divergence};
use crate::forward::ready_to_compare;
use crate::model::imatrix::Imatrix;
use crate::model::{Container, Entry, Inventory, Model, Value};
use crate::monitor::{Monitor, Stage};
use crate::output::Inputs;
use crate::text::printable;
use crate::{import, names};

#[derive(Default)]
pub struct Request {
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
    pub session: Option<Session>,
    pub memory: Option<u64>,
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
}

pub struct Job {
    request: Request,
    subject: Inventory,
    original: Option<Inventory>,
}

pub struct Findings<'a> {
    pub summary: Summary,
    /// These two are what the filter left.
    pub entries: Vec<&'a Entry>,
    pub keys: Vec<(&'a [u8], &'a Value)>,
    /// By tensor name.
    pub stats: HashMap<&'a [u8], Stats>,
    pub block: Option<Block>,
    pub comparison: Option<Comparison>,
    pub divergence: Option<Divergence>,
    pub fit: Option<Fit>,
    pub problems: Vec<String>,
    /// What a check had to leave out.
    pub unchecked: Option<String>,
    pub passed: bool,
}

impl Job {
    pub fn open(path: &Path, request: Request) -> Result<Self> {
        let mut subject = Inventory::of(path)?;
        let mut original = request.against.as_ref().map(|against| Inventory::of(&against.original)).transpose()?;
        // A checkpoint is compared with a GGUF, weighed and run as the GGUF that it would become.
        if let Some((original, against)) = original.as_mut().zip(request.against.as_ref())
            && (original.container != subject.container || against.text.is_some() || against.imatrix.is_some())
        {
            for side in [&mut subject, original].into_iter().filter(|side| side.container == Container::Safetensors) {
                *side = Inventory::of_model(import::open(side.model.path())?.model);
            }
        }
        if request.session.is_some() && subject.container == Container::Safetensors {
            subject = Inventory::of_model(import::open(path)?.model);
        }
        Ok(Self { request, subject, original })
    }

    /// The files that no report may replace.
    pub fn inputs(&self) -> Inputs {
        let models = [&self.subject].into_iter().chain(&self.original).flat_map(|side| import::files(&side.model));
        let others = self.request.against.iter().flat_map(|against| against.imatrix.iter().chain(&against.text));
        models.chain(others.cloned()).collect()
    }

    pub fn run(&self, monitor: &dyn Monitor) -> Result<Findings<'_>> {
        let Self { request, subject, .. } = self;
        let keys = || subject.model.metadata().iter();
        let tensor = look_up("tensor", &request.tensor, subject.entries.iter().map(|entry| &entry.name[..]))?;
        let key = look_up("key", &request.key, keys().map(|(key, _)| key))?;
        let is_selected = |only: Option<&[u8]>, name: &[u8]| {
            only.is_none_or(|only| only == name)
                && request.filter.as_ref().is_none_or(|filter| filter.is_match(&String::from_utf8_lossy(name)))
        };
        let entries: Vec<_> =
            subject.entries.iter().filter(|entry| key.is_none() && is_selected(tensor, &entry.name)).collect();
        let (max_error, max_kld) =
            request.against.as_ref().map(|against| (against.max_error, against.max_kld)).unwrap_or_default();
        ensure!(
            max_error.is_none() || !entries.is_empty(),
            Invalid,
            "no tensor is selected, so the limit on their error would check nothing"
        );

        let readable =
            || entries.iter().filter_map(|entry| entry.tensor.as_ref().filter(|one| one.format().can_decode()));
        let mut stats = HashMap::new();
        for tensor in readable().filter(|_| request.stats || tensor.is_some() && request.block.is_none()) {
            stats.insert(tensor.name.as_slice(), Stats::of(tensor)?);
        }
        let first = || readable().next().ok_or_else(|| error!(Unsupported, "that tensor cannot be decoded"));
        let block = request.block.map(|index| Block::of(first()?, index)).transpose()?;

        let mut problems: Vec<_> = subject.problems.iter().map(ToString::to_string).collect();
        let header = (subject.container == Container::Gguf && problems.is_empty()).then(|| Header::of(&subject.model));
        if request.check {
            problems.extend(check::problems(subject, header.as_ref())?);
        }
        let (mut comparison, mut divergence) = (None, None);
        if let Some((original, against)) = self.original.as_ref().zip(request.against.as_ref()) {
            problems.extend(original.problems.iter().map(ToString::to_string));
            let importance = against.importance(&original.model, monitor)?;
            divergence = against.divergence(&subject.model, &original.model, monitor)?;
            let compared = Comparison::new(subject, original, &importance, &|name| is_selected(tensor, name))?;
            problems.extend(max_error.into_iter().flat_map(|limit| compared.beyond(limit)));
            problems.extend(max_kld.zip(divergence.as_ref()).and_then(|(limit, divergence)| divergence.beyond(limit)));
            comparison = Some(compared);
        }
        // A type that qtool does not know is no fault of the file's, unless it is being checked.
        let passed = match request.check || max_error.is_some() || max_kld.is_some() {
            true => problems.is_empty(),
            false => !subject.problems.iter().any(|problem| problem.is_incomplete()),
        };
        let fit = request.session.map(|session| Fit::of(&subject.model, session, request.memory)).transpose()?;
        let unchecked = header.as_ref().filter(|_| request.check).and_then(|header| header.gap.clone());
        let passed = passed && fit.as_ref().is_none_or(Fit::fits);
        [subject].into_iter().chain(&self.original).try_for_each(|side| side.model.check_unchanged())?;
        let (summary, keys) =
            (Summary::of(subject, header.as_ref()), keys().filter(|(name, _)| is_selected(key, name)).collect());
        Ok(Findings { summary, entries, keys, stats, block, comparison, divergence, fit, problems, unchecked, passed })
    }
}

impl Against {
    fn importance(&self, original: &Model, monitor: &dyn Monitor) -> Result<Importance> {
        let Some(path) = &self.imatrix else { return Ok(Importance::default()) };
        let (importance, coverage) =
            Importance::from_imatrix(original, Imatrix::open(path)?).context(path.display())?;
        coverage.warnings("").iter().for_each(|warning| monitor.warn(warning));
        Ok(importance)
    }

    fn divergence(&self, copy: &Model, original: &Model, monitor: &dyn Monitor) -> Result<Option<Divergence>> {
        let Some(text) = &self.text else { return Ok(None) };
        let (networks, chunks) = ready_to_compare(original, &[copy], &[text], self.chunks)?;
        let (original, others, chunks) = (&networks[0], &[&networks[1]], &chunks[0]);
        let contest = Contest { original, others, cache: Default::default(), chunks };
        monitor.start(Stage::Running, contest.steps());
        Ok(contest.run(&Cpu::default(), monitor)?.divergences.pop())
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
