//! Measuring importance with no text from the user, by running a short built-in sample through the model. The result is
//! the same on every CPU and thread count.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::observer::{HookPoint, Observer, SiteInputs};
use super::squares::SquareSums;
use super::streams;
use crate::arch::{Network, SiteId, SiteTable, from_eighths, to_eighths};
use crate::base::monitor::{Monitor, Stage};
use crate::error::{Result, ensure};
use crate::forward::cpu::{Activations, Cpu};
use crate::forward::{Chunks, ForwardPass, Tokenizer};
use crate::model::importance::{Columns, Importance, Origin};

/// Each part is cut to so many tokens, so that no vocabulary lets one kind of text crowd out the others. A token costs two
/// operations a weight, and 128 measure about as well as 16,000.
const SAMPLE: [(usize, &str); 4] = [
    (
        44,
        "The harbour at Valdoria froze in January 1847, and for eleven weeks no grain reached the town. According to \
         later historians, however, the council had already sold most of its reserves, which it could not afford to replace.",
    ),
    (
        36,
        "\n\ndef mean(rows, key=None):\n    # Skip empty rows.\n    values = [row[key] for row in rows if row]\n    \
         return sum(values) / max(len(values), 1)\n\nprint(mean(data, \"age\"))",
    ),
    (
        30,
        "\n\nUser: I buy 12 pens at $1.75 each. How much is that?\nAssistant: You pay 12 * 1.75 = $21 in all. Is there \
         anything else that I can help with?",
    ),
    (18, "\n\nOù est la gare? Где вокзал? 车站在哪里？駅はどこですか。أين المحطة؟"),
];

/// An expert sees few of the tokens, so each of its hidden units leans on their mean, which counts as so many.
const PRIOR_TOKENS: f32 = 16.0;

/// Each column's mean square input, in quarters of an octave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe(SiteTable);

impl Probe {
    pub fn run(network: &Network, tokenizer: &Tokenizer, monitor: &dyn Monitor) -> Result<Self> {
        let mut tokens = Vec::from_iter(tokenizer.start);
        for (count, text) in SAMPLE {
            tokens.extend(tokenizer.tokenize(text)?.into_iter().take(count));
        }
        tokens.truncate(network.context.min(SAMPLE.iter().map(|(count, _)| count).sum()));
        ensure!(!tokens.is_empty(), Unsupported, "its vocabulary makes no tokens of plain text");
        let length = tokens.len();
        Self::of_chunks(&Cpu::reproducible(), network, &Chunks::new(tokens, length, network)?, monitor)
    }

    /// The same measurement on any text.
    pub(super) fn of_chunks(backend: &Cpu, network: &Network, chunks: &Chunks, monitor: &dyn Monitor) -> Result<Self> {
        monitor.start(Stage::Probing, chunks.steps(network));
        let mut collector = ProbeCollector { backend, network, sums: SquareSums::default(), finished: BTreeMap::new() };
        let pass = &ForwardPass::new(backend, network, chunks, monitor);
        streams::observe(pass, pass.start()?, &mut collector)?;
        Ok(Self(SiteTable::new(network, &collector.finished)))
    }

    /// Fails unless it was measured on a network of these sizes.
    pub fn importance(&self, network: &Network) -> Result<Importance> {
        let mut importance = Importance::default();
        for (id, quarters) in self.0.sites(network)? {
            if quarters.iter().all(|&value| value == i8::MIN) {
                continue;
            }
            let square = |&quarters: &i8| if quarters == i8::MIN { 0.0 } else { from_eighths(2 * i32::from(quarters)) };
            let columns = Columns::new(quarters.iter().map(square).collect(), Origin::Probed);
            let columns = if network.is_looked_up(id) { columns.with_floor() } else { columns };
            for consumer in network.site(id).all_consumers() {
                importance.insert(consumer.name(), columns.clone());
            }
        }
        Ok(importance)
    }
}

/// Too few tokens reach an expert to tell its inputs from the layer's, so it leaves those out, and they share the router's.
struct ProbeCollector<'a> {
    backend: &'a Cpu,
    network: &'a Network,
    sums: SquareSums,
    finished: BTreeMap<SiteId, Vec<i8>>,
}

impl Observer<Activations> for ProbeCollector<'_> {
    fn observe(&mut self, point: HookPoint, inputs: SiteInputs<'_, Activations>) -> Result<()> {
        if point.is_share_of_layer() { Ok(()) } else { self.sums.add(self.backend, point, inputs.values) }
    }

    fn finish(&mut self, point: HookPoint) -> Result<()> {
        if point.is_share_of_layer() {
            return Ok(());
        }
        let width = self.network.site(point.site).width();
        let (sums, tokens) = self.sums.take(point).unwrap_or_else(|| (vec![1.0; width], 1));
        let sums = Vec::from_iter(sums.into_iter().map(|sum| sum as f32));
        let (mean, tokens) = (sums.iter().sum::<f32>() / width as f32, tokens as f32);
        let prior_share = if point.expert.is_some() { PRIOR_TOKENS / (tokens + PRIOR_TOKENS) } else { 0.0 };
        // Inputs that overflowed say nothing, and are entered as dead ones are.
        let quarters = |sum: &f32| match ((1.0 - prior_share) * sum + prior_share * mean) / tokens {
            square if square > 0.0 && mean.is_finite() => (to_eighths(square) / 2.0).round().max(-127.0) as i8,
            _ => i8::MIN,
        };
        self.finished.entry(point.site).or_default().extend(sums.iter().map(quarters));
        Ok(())
    }
}
