//! Running a model in a llama.cpp's own llama-perplexity, against the same original as qtool's figure.
//!
//! qtool writes the file of the original's predictions itself. Had that llama.cpp made it, a fault that spoils every model alike
//! would cancel out.

use std::ffi::OsString;
use std::path::Path;

use rayon::prelude::*;

use crate::base::patience::Patience;
use crate::error::{Result, ensure, error};
use crate::forward::divergence::Divergence;
use crate::forward::{CacheTypes, Chunks, Estimate};
use crate::model::Model;
use crate::output::{Inputs, PendingFile, Target};
use crate::runner::ggml;
use crate::runner::launch::Launch;

/// llama-perplexity keeps the logits that are within so much of the highest.
const LOGIT_RANGE: f32 = 16.0;
const MOST_OUTPUT_BYTES: u64 = 1 << 26;
/// It prints from a thread of its own, and now and then succeeds and ends before that has printed the results.
const MOST_ATTEMPTS: usize = 8;

/// A runtime is clearly worse above so many times qtool's divergence, plus so much, plus so many standard errors. The first
/// two leave room for sums in f16 and for rounding in another order, which sound runtimes differ by.
const MOST_RATIO: f64 = 1.5;
const MOST_EXCESS: f64 = 0.002;
const STANDARD_ERRORS: f64 = 3.0;

pub struct LlamaPerplexity {
    launch: Launch,
}

/// The original's predictions on one text, as `--kl-divergence-base` has them.
pub struct BaseFile {
    file: PendingFile,
    header_bytes: usize,
    vocabulary: usize,
    context: usize,
}

impl LlamaPerplexity {
    /// Fails now if the build lacks the program or a cache type.
    pub fn new(target: &ggml::Target, cache: CacheTypes, is_on_cpu: bool, patience: Patience) -> Result<Self> {
        let mut launch = ggml::program(&target.folder, "llama-perplexity", patience)?;
        let mut flags = vec!["--kl-divergence"];
        for (flag, format) in [("-ctk", cache.keys), ("-ctv", cache.values)] {
            if let Some(format) = format {
                flags.extend([flag, target.build.name_of(format)?]);
            }
        }
        // It quantizes a cache's values only with flash attention.
        if cache != CacheTypes::default() {
            flags.extend(["-fa", "on"]);
        }
        if is_on_cpu {
            flags.extend(["-dev", "none"]);
        }
        launch.arguments = flags.into_iter().map(OsString::from).collect();
        Ok(Self { launch })
    }

    /// `ours` is qtool's result for the same model and text.
    pub fn run(&self, model: &Model, base: &BaseFile, ours: &Divergence) -> Result<Divergence> {
        let mut launch = self.launch.clone();
        let first_shard = std::path::absolute(model.files().next().unwrap_or(model.path()))?;
        // Its threads spin while they wait, so more of them than cores is ruinous.
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        launch.arguments.extend([
            "-m".into(),
            first_shard.into(),
            "--kl-divergence-base".into(),
            base.file.temporary_path().into(),
        ]);
        launch.arguments.extend([
            "-c".into(),
            base.context.to_string().into(),
            "-t".into(),
            threads.to_string().into(),
        ]);
        let mut attempts = 1;
        loop {
            match parse(&String::from_utf8_lossy(&launch.output(&[], MOST_OUTPUT_BYTES)?), ours) {
                Err(_) if attempts < MOST_ATTEMPTS => attempts += 1,
                result => return result,
            }
        }
    }
}

pub fn check_is_gguf(path: &Path) -> Result<()> {
    let mut magic = [0; 4];
    let read = std::fs::File::open(path).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic));
    ensure!(
        read.is_ok() && &magic == b"GGUF",
        Invalid,
        "llama.cpp runs only GGUF files, and {} is none",
        path.display()
    );
    Ok(())
}

/// Why a runtime's result is clearly worse than qtool's, if it is.
pub fn excess(theirs: &Divergence, ours: &Divergence) -> Option<String> {
    let (theirs, ours) = (theirs.kld, ours.kld);
    // Ours is over chunks. Theirs is over tokens, and a ruined model would widen its own limit by it.
    let limit = MOST_RATIO * ours.mean + MOST_EXCESS + STANDARD_ERRORS * ours.standard_error;
    (theirs.mean > limit || theirs.mean.is_nan()).then(|| {
        format!(
            "its KL divergence is {:.5} in llama.cpp and {:.5} in qtool; a sound runtime stays under {limit:.5}",
            theirs.mean, ours.mean
        )
    })
}

fn parse(output: &str, ours: &Divergence) -> Result<Divergence> {
    let figure = |label: &str| -> Result<Estimate> {
        let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        let rest = output.lines().find_map(|line| Some(squeezed(line).strip_prefix(label)?.to_owned()));
        let rest = rest.ok_or_else(|| error!(Invalid, "llama-perplexity printed no {label:?}"))?;
        let mut numbers = rest.split_whitespace().filter_map(|word| word.parse::<f64>().ok());
        Ok(Estimate { mean: numbers.next().unwrap_or(f64::NAN), standard_error: numbers.next().unwrap_or(f64::NAN) })
    };
    let (kld, percent) = (figure("Mean KLD:")?, figure("Same top p:")?);
    Ok(Divergence {
        kld,
        kld_median: figure("Median KLD:")?,
        kld_p999: figure("99.9% KLD:")?,
        top_token_agreement: Estimate { mean: percent.mean / 100.0, standard_error: percent.standard_error / 100.0 },
        perplexity: figure("Mean PPL(Q) :")?,
        ..*ours
    })
}

impl BaseFile {
    pub fn create(chunks: &Chunks, vocabulary: usize) -> Result<Self> {
        // It prints no figures for fewer.
        const LEAST_TOKENS: usize = 100;
        let scored = chunks.count() * (chunks.length - 1 - chunks.length / 2);
        ensure!(
            scored >= LEAST_TOKENS,
            Invalid,
            "llama-perplexity needs {LEAST_TOKENS} tokens to score, and there are {scored}"
        );

        let sizes = [chunks.length, vocabulary, chunks.count()].map(|size| size as u32);
        let header = [b"_logits_", bytemuck::cast_slice(&sizes), bytemuck::cast_slice(&chunks.tokens)].concat();
        let path = std::env::temp_dir().join(format!("qtool-logits-{:016x}", fastrand::u64(..)));
        let bytes = header.len() + scored * record(&vec![0.0; vocabulary]).len();
        let file = Target::new(&path, &Inputs::default(), false)?.create(bytes as u64)?;
        file.write_at(0, &header)?;
        Ok(Self { file, header_bytes: header.len(), vocabulary, context: chunks.length })
    }

    /// For the scored tokens from the `first` on.
    pub fn write(&self, first: usize, logits: &[f32]) -> Result<()> {
        let records: Vec<_> = logits.par_chunks(self.vocabulary).map(record).collect();
        Ok(self.file.write_at((self.header_bytes + first * records[0].len()) as u64, &records.concat())?)
    }
}

/// A step and the lowest log probability, as f32, and an even number of u16 that count steps above that.
fn record(logits: &[f32]) -> Vec<u8> {
    let (lowest, highest) = logits.iter().fold((f32::MAX, f32::MIN), |(low, high), &it| (low.min(it), high.max(it)));
    let floor = lowest.max(highest - LOGIT_RANGE);
    let log_total = logits.iter().map(|logit| f64::from((logit - highest).exp())).sum::<f64>().ln() as f32;
    let step = (highest - floor) / f32::from(u16::MAX);
    let mut codes = Vec::from_iter(logits.iter().map(|logit| ((logit - floor) / step).round() as u16));
    codes.resize(logits.len().next_multiple_of(2), 0);
    [bytemuck::cast_slice(&[step, floor - highest - log_total]), bytemuck::cast_slice::<_, u8>(&codes)].concat()
}
