//! Running a file that calibration has just written, as llama.cpp would, beside the model that it came from.

use std::path::Path;

use super::write::Output;
use crate::arch::Network;
use crate::base::monitor::{Monitor, Stage};
use crate::base::text::printable_path;
use crate::calibrate::Calibration;
use crate::error::{Result, ensure};
use crate::forward::divergence::KlEvaluation;
use crate::forward::pooled::{self, Agreement};
use crate::forward::sinks::{SinkLoss, first_tokens};
use crate::forward::{Chunks, ModelSet, Tokenizer, network_to_run, on_device};
use crate::model::Model;

/// Each passage is cut to so many tokens. Nothing is ever calibrated or probed on them.
const PASSAGE_TOKENS: usize = 96;
const PASSAGES: [&str; 4] = [
    "Bees that find a good patch of flowers return to the hive and dance on the comb. The angle of the dance tells the \
     others which way to fly, measured from the sun, and its length tells them how far. On a cloudy day they still find \
     their way, because they can see the polarisation of the light in a small patch of blue sky. Beekeepers had watched \
     these dances for centuries before anyone understood them, and at first few scientists believed that an insect with \
     so small a brain could have anything like a language of its own.",
    "/// Returns the index of the first item that is not less than the target.\nfn lower_bound(items: &[i32], target: i32) \
     -> usize {\n    let mut low = 0;\n    let mut high = items.len();\n    while low < high {\n        let middle = low + \
     (high - low) / 2;\n        if items[middle] < target {\n            low = middle + 1;\n        } else {\n            \
     high = middle;\n        }\n    }\n    low\n}\n\n#[test]\nfn an_empty_list_gives_zero() {\n    \
     assert_eq!(lower_bound(&[], 3), 0);\n}\n",
    "Problem: A tank holds 240 litres. One pipe fills it in 6 hours, and another empties it in 10 hours. If both are open, \
     how long does it take to fill?\nSolution: The first pipe adds 240 / 6 = 40 litres an hour, and the second takes away \
     240 / 10 = 24 litres an hour. Together they add 40 - 24 = 16 litres an hour, so the tank is full after 240 / 16 = 15 \
     hours. To check this, note that 15 * 40 = 600 litres go in and 15 * 24 = 360 litres come out, which leaves 240.",
    "\"Have you seen my keys?\" she asked, pulling the cushions off the sofa.\n\"You had them when you came in,\" said her \
     brother, without looking up from his book. \"Did you try the pocket of your coat?\"\n\"Of course I did. That was the \
     first place I looked.\"\nHe sighed, got up, and opened the front door. The keys were still hanging in the lock, where \
     they had been all night.\n\"Don't say anything,\" she said.\n\"I wasn't going to,\" he said, but he was smiling.",
];
/// One first token is tried for so many of the calibration text, within these bounds, so that the check is a small part of
/// the run.
const TEXT_PER_FIRST_TOKEN: usize = 8;
const FIRST_TOKENS: std::ops::RangeInclusive<usize> = 256..=2048;

#[derive(Clone, Copy)]
pub struct SelfCheck {
    /// The mean KL divergence, and how many tokens it is over.
    pub kld: f64,
    pub scored_tokens: usize,
    pub sinks: SinkLoss,
}

/// For each output that this run wrote. The files are whole by now, so what keeps one from being checked is only a warning.
pub fn check_outputs(
    outputs: &[Output],
    calibration: &Calibration,
    warnings: &mut Vec<String>,
    monitor: &dyn Monitor,
) -> Vec<Option<SelfCheck>> {
    let mut checks = vec![None; outputs.len()];
    for (output, check) in outputs.iter().zip(&mut checks).filter(|(output, _)| output.is_written()) {
        let path = &output.files[0].0;
        match SelfCheck::of(path, calibration, monitor) {
            Ok(result) => *check = result,
            Err(error) => warnings.push(format!("{} was written, and not checked: {error}", path.display())),
        }
    }
    checks
}

impl SelfCheck {
    /// An embedder or a reranker has no such figures, so its own go to the monitor.
    fn of(written: &Path, calibration: &Calibration, monitor: &dyn Monitor) -> Result<Option<Self>> {
        let device = calibration.device.with_precision(ModelSet::DEFAULT_PRECISION);
        let (model, original) = (Model::open(written)?, &calibration.network);
        let others = &[network_to_run(&model)?];
        let chunks = &passages(&calibration.corpus.tokenizer, original)?;
        if let Some(pooling) = original.pooling() {
            let run = |network| on_device!(device, monitor, |backend| pooled::run(backend, network, chunks, &()));
            let agreement = Agreement::of(pooling, &run(original)?, &run(&others[0])?);
            let (path, name, error) = (printable_path(written), agreement.error_name(), agreement.error().mean);
            monitor
                .note(&format!("Self-check of {path}: a {name} of {error:.6} on {} held-out passages", chunks.count()));
            return Ok(None);
        }
        let count = calibration.corpus.tokens().0 / TEXT_PER_FIRST_TOKEN;
        let count = count.clamp(*FIRST_TOKENS.start(), *FIRST_TOKENS.end());
        let tokens = &first_tokens(model.metadata(), original.vocabulary, count);

        let evaluation = KlEvaluation::new(original, others, chunks);
        monitor.start(Stage::Checking, evaluation.steps() + SinkLoss::steps(original, others, tokens));
        let divergence = on_device!(device, monitor, |backend| evaluation.run(backend, monitor))?.divergences.remove(0);
        let sinks =
            on_device!(device, monitor, |backend| SinkLoss::against(backend, original, others, tokens, monitor))?[0];
        Ok(Some(Self { kld: divergence.kld.mean, scored_tokens: divergence.tokens, sinks }))
    }
}

fn passages(tokenizer: &Tokenizer, network: &Network) -> Result<Chunks> {
    let tokens_of = |text| Ok(Vec::from_iter(tokenizer.start.into_iter().chain(tokenizer.tokenize(text)?)));
    let passages = PASSAGES.into_iter().map(tokens_of).collect::<Result<Vec<_>>>()?;
    let length = passages.iter().map(Vec::len).fold(PASSAGE_TOKENS.min(network.context), usize::min);
    ensure!(length > 0, Unsupported, "its vocabulary makes no tokens of plain text");
    let (usual, tokens) =
        (Chunks::usual_length(network), passages.iter().flat_map(|tokens| &tokens[..length]).copied());
    // A reranker's template may take more room than a passage has.
    if tokenizer.rerank_template.is_some() && usual <= network.context {
        return Chunks::started(tokens.cycle().take(2 * usual).collect(), usual, tokenizer, network);
    }
    Chunks::started(tokens.collect(), length, tokenizer, network)
}
