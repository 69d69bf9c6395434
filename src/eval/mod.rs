//! Judging models against their original by running them on text.

mod models;
mod prompt;

use std::path::{Path, PathBuf};

pub use models::{ModelFile, Shard};
pub use prompt::continue_prompt;
use rayon::prelude::*;

use crate::arch::{Heads, Network};
use crate::error::{Result, ensure};
use crate::forward::divergence::{Contest, Divergence};
use crate::forward::sinks::{SinkLoss, first_tokens};
use crate::forward::{Arithmetic, CacheCodec, CacheTypes, Device, DeviceChoice, Estimate, on_device, ready_to_compare};
use crate::import;
use crate::model::Model;
use crate::monitor::{Monitor, Stage};
use crate::output::Inputs;

pub struct Request {
    pub original: PathBuf,
    /// With none, and a cache type, the original is compared with itself.
    pub others: Vec<PathBuf>,
    pub texts: Vec<PathBuf>,
    /// By default, what each text has, up to 32.
    pub chunks: Option<usize>,
    pub cache: CacheTypes,
    /// Whether the inputs of quantized matrices are rounded to 8 bits, as llama.cpp rounds them on a CPU.
    pub rounds_inputs: bool,
    /// How many to try for lost attention sinks.
    pub first_tokens: Option<usize>,
    pub max_kld: Option<f64>,
    pub device: DeviceChoice,
}

pub struct Job {
    pub request: Request,
    /// The original comes first.
    models: Vec<Model>,
}

pub struct Evaluation {
    /// The original comes first.
    pub files: Vec<ModelFile>,
    pub texts: Vec<TextResult>,
    /// The original's, over all the texts.
    pub perplexity: Estimate,
    /// For each file that was compared, on each text in turn.
    pub results: Vec<Comparison>,
    /// If first tokens were tried, for each file after the original.
    pub sinks: Vec<SinkLoss>,
    pub caches: Vec<CacheUse>,
    /// What fails the limit.
    pub problems: Vec<String>,
}

pub struct TextResult {
    pub path: PathBuf,
    pub chunks: usize,
    pub scored_tokens: usize,
    /// The original's.
    pub perplexity: Estimate,
}

pub struct Comparison {
    /// Indices among the files and the texts.
    pub file: usize,
    pub text: usize,
    pub divergence: Divergence,
}

/// How keys, or values, were stored.
pub struct CacheUse {
    pub part: &'static str,
    pub codec: CacheCodec,
    pub heads: Heads,
}

impl Request {
    fn open_device(&self, monitor: &dyn Monitor) -> Result<Device> {
        Device::open(&self.device, if self.rounds_inputs { Arithmetic::Int8 } else { Arithmetic::F32 }, monitor)
    }
}

impl Job {
    pub fn open(request: Request, monitor: &dyn Monitor) -> Result<Self> {
        for format in [request.cache.keys, request.cache.values].into_iter().flatten() {
            ensure!(format.can_encode(), Unsupported, "qtool cannot encode {format}, so no cache can be in it");
        }
        let models = models::open(&request.original, &request.others, monitor)?;
        let compares = models.len() > 1 || request.cache != CacheTypes::default();
        ensure!(
            compares || request.max_kld.is_none(),
            Invalid,
            "a limit on the divergence needs a second model or a cache type, or it would check nothing"
        );
        Ok(Self { request, models })
    }

    /// The files that no report may replace.
    pub fn inputs(&self) -> Inputs {
        self.models.iter().flat_map(import::files).chain(self.request.texts.clone()).collect()
    }

    pub fn run(&self, monitor: &dyn Monitor) -> Result<Evaluation> {
        let Self { request, models } = self;
        let texts: Vec<&Path> = request.texts.iter().map(AsRef::as_ref).collect();
        let (networks, chunks) = ready_to_compare(&models[0], &Vec::from_iter(&models[1..]), &texts, request.chunks)?;
        let is_against_itself = models.len() == 1 && request.cache != CacheTypes::default();
        let is_cached = !CacheUse::all(request.cache, &networks[0]).is_empty();
        ensure!(
            is_cached || request.cache == CacheTypes::default(),
            Invalid,
            "{}: this model stores nothing in that cache; latent attention has only a cache of keys",
            request.original.display()
        );
        let compared = if is_against_itself { 0..1 } else { 1..models.len() };

        let device = request.open_device(monitor)?;
        let (original, others) = (&networks[0], &Vec::from_iter(&networks[compared.clone()]));
        let contests: Vec<_> =
            chunks.iter().map(|chunks| Contest { original, others, cache: request.cache, chunks }).collect();
        monitor.start(Stage::Running, contests.iter().map(Contest::steps).sum());
        let (mut texts, mut results, mut surprises) = (Vec::new(), Vec::new(), Vec::new());
        for (text, contest) in contests.iter().enumerate() {
            let standings = on_device!(device, monitor, |backend| contest.run(backend, monitor))?;
            texts.push(TextResult {
                path: request.texts[text].clone(),
                chunks: contest.chunks.count(),
                scored_tokens: standings.original_surprises.len(),
                perplexity: Estimate::of_mean(&standings.original_surprises).exp(),
            });
            surprises.extend(standings.original_surprises);
            let by_file = compared.clone().zip(standings.divergences);
            results.extend(by_file.map(|(file, divergence)| Comparison { file, text, divergence }));
        }
        results.sort_by_key(|result| result.file);
        let sinks = self.lost_sinks(&networks, &device, monitor)?;

        let files = models.par_iter().map(ModelFile::of).collect::<Result<Vec<_>>>()?;
        let fails = |result: &Comparison| {
            let (file, text) = (files[result.file].path.display(), texts[result.text].path.display());
            Some(format!("{file}, on {text}: {}", result.divergence.beyond(request.max_kld?)?))
        };
        let (problems, caches) = (results.iter().filter_map(fails).collect(), CacheUse::all(request.cache, original));
        Ok(Evaluation {
            files,
            texts,
            perplexity: Estimate::of_mean(&surprises).exp(),
            results,
            sinks,
            caches,
            problems,
        })
    }

    fn lost_sinks(&self, networks: &[Network], device: &Device, monitor: &dyn Monitor) -> Result<Vec<SinkLoss>> {
        let Some(count) = self.request.first_tokens else { return Ok(Vec::new()) };
        let (original, others) = (&networks[0], &Vec::from_iter(&networks[1..]));
        let tokens = &first_tokens(self.models[0].metadata(), original.vocabulary, count);
        monitor.start(Stage::TryingSinks, SinkLoss::steps(original, others, tokens));
        on_device!(device, monitor, |backend| SinkLoss::against(backend, original, others, tokens, monitor))
    }
}

impl CacheUse {
    /// For each size of head that the network has.
    fn all(cache: CacheTypes, network: &Network) -> Vec<Self> {
        let mut uses = Vec::<Self>::new();
        for (mixer, heads) in network.layers.iter().filter_map(|layer| Some((&layer.mixer, layer.mixer.heads()?))) {
            if uses.iter().all(|earlier| earlier.heads != heads) {
                let codecs = ["keys", "values"].into_iter().zip(cache.codecs(mixer));
                uses.extend(codecs.filter_map(|(part, codec)| Some(Self { part, codec: codec?, heads })));
            }
        }
        uses
    }

    /// With the padding of a token's last block.
    pub fn bits_per_value(&self) -> f64 {
        let width = self.heads.key_value * self.heads.width;
        self.codec.format.bits_per_weight() * self.codec.padded_width(width) as f64 / width as f64
    }
}
