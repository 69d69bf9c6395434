//! `qtool quantize`: reading and checking all that a run needs.

mod flags;
mod goal;
mod session;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
pub use flags::Args;
use goal::Order;
use session::Session;

use super::{Console, signals};
use crate::forward::{Chunks, Network, TooShort, Vocabulary};
use crate::model::imatrix::Imatrix;
use crate::model::importance::Importance;
use crate::model::{Model, huggingface};
use crate::quantize::{Calibration, Choices, Provenance, Settings, Split, rules};

const MIB_PER_THREAD: usize = 4;
const MOST_THREADS: usize = 1024;

impl Args {
    pub fn run(self, console: &Console) -> anyhow::Result<()> {
        let order = Order::new(&self)?;
        let paths = order.paths(&self.input)?;
        self.start_threads(&order)?;
        let (model, mut warnings) = huggingface::open_as_gguf(&self.input, self.tensors_only)?;
        warnings.extend(order.doubt());
        let imatrix = self.imatrix.as_deref().map(|path| self.read_imatrix(path, &mut warnings)).transpose()?;
        let choices = self.choices(&order, imatrix.as_ref())?;
        let (importance, coverage) = Importance::new(&model, imatrix)
            .with_context(|| self.imatrix.clone().unwrap_or_default().display().to_string())?;
        warnings.extend(coverage);
        let calibration = self.calibrate.as_deref().map(|text| self.calibration(&model, text)).transpose()?;

        let interrupted = signals::interruption_flag().context("cannot handle Ctrl-C")?;
        let settings = Settings {
            effort: self.effort,
            importance: &importance,
            calibration: calibration.as_ref(),
            interrupted: &interrupted,
            progress: &|_| {},
        };
        let companions = huggingface::companions(&self.input);
        let others = [&self.imatrix, &self.calibrate, &self.like, &self.plan]
            .into_iter()
            .flatten()
            .chain(&self.tensor_type_file);
        let inputs = model.files().chain(others.chain(&companions).map(PathBuf::as_path)).collect();
        Session { args: &self, order: &order, model: &model, console, settings, inputs }.run(&paths, &choices, warnings)
    }

    fn start_threads(&self, order: &Order) -> anyhow::Result<()> {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let asked = order.threads.filter(|&threads| threads > 0).map_or(cpus, usize::from);
        let threads =
            asked.min(self.max_buffer_size.map_or(MOST_THREADS, |mib| (mib / MIB_PER_THREAD).clamp(1, MOST_THREADS)));
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build_global()
            .context("cannot start threads; try a smaller --threads")
    }

    fn read_imatrix(&self, path: &Path, warnings: &mut Vec<String>) -> anyhow::Result<Imatrix> {
        let mut imatrix = Imatrix::open(path)?;
        for (flag, parts) in
            [("--include-weights", &self.include_weights), ("--exclude-weights", &self.exclude_weights)]
        {
            let idle = parts.iter().filter(|part| !imatrix.entries.keys().any(|name| name.contains(*part)));
            warnings.extend(idle.map(|part| format!("{flag} {part} matches no entry of the importance matrix")));
        }
        let has_any = |name: &str, parts: &[String]| parts.iter().any(|part| name.contains(part));
        imatrix.entries.retain(|name, _| {
            (self.include_weights.is_empty() || has_any(name, &self.include_weights))
                && !has_any(name, &self.exclude_weights)
        });
        ensure!(
            !imatrix.entries.is_empty(),
            "--include-weights or --exclude-weights leaves no entry of {}",
            path.display()
        );
        Ok(imatrix)
    }

    fn calibration<'a>(&self, model: &'a Model, text: &Path) -> anyhow::Result<Calibration<'a>> {
        let runnable = Network::new(model).and_then(|network| Ok((network, Vocabulary::of(model)?)));
        let (network, vocabulary) = runnable.map_err(|error| {
            let (model, way_out) = (self.input.display(), "use --imatrix, with a file from llama-imatrix");
            anyhow::anyhow!("{model}: --calibrate cannot run this model: {error:#}; {way_out}")
        })?;
        let chunks = Chunks::read(text, &vocabulary, &network.shape, self.chunks.into(), TooShort::Refuse)?;
        Ok(Calibration { model, network, chunks })
    }

    fn choices(&self, order: &Order, imatrix: Option<&Imatrix>) -> anyhow::Result<Choices> {
        let name = |path: &Option<PathBuf>| path.as_ref().map(|path| path.to_string_lossy().into_owned());
        let from_imatrix = name(&self.imatrix).zip(imatrix).map(|(file, imatrix)| Provenance::Imatrix {
            file,
            dataset: imatrix.dataset.clone(),
            entries: imatrix.entries.len(),
            chunks: imatrix.chunks,
        });
        let provenance = from_imatrix
            .or(name(&self.calibrate).map(|text| Provenance::Calibration { text, chunks: self.chunks.into() }));
        let from_files = self.tensor_type_file.iter().map(|path| rules::read(path)).collect::<Result<Vec<_>, _>>()?;
        let split = self.split_max_size.map(Split::MaxBytes).or(self.keep_split.then_some(Split::Keep));
        let mut choices = Choices {
            pure: self.pure,
            embedding: self.token_embedding_type,
            output: self.output_tensor_type,
            leave_output: self.leave_output_tensor,
            rules: [self.tensor_type.clone(), from_files.concat()].concat(),
            allow_requantize: self.allow_requantize,
            strict: self.strict,
            pruned_layers: self.prune_layers.iter().copied().collect(),
            overrides: self.override_kv.clone(),
            split: split.or(order.saved.as_ref().map(|saved| saved.split)).unwrap_or_default(),
            measured: provenance.is_some(),
            provenance: provenance.filter(|_| !self.no_provenance),
        };
        if let Some(saved) = &order.saved {
            ensure!(
                choices.measured || !saved.measured,
                "the plan was made with --imatrix or --calibrate, so pass that here too"
            );
            ensure!(
                self.calibrate.is_none() || saved.pruned_layers.is_empty(),
                "the plan prunes layers, which --calibrate cannot"
            );
            choices.pruned_layers.extend(&saved.pruned_layers);
        }
        ensure!(
            choices.split != Split::None || !(self.resume || self.only_shard.is_some()),
            "--resume and --only-shard work on shards; add --split-max-size or --keep-split"
        );
        ensure!(self.save_plan.is_none() || self.to.len() <= 1, "--save-plan saves the plan for one preset");
        Ok(choices)
    }
}
