//! Measuring importance with no text from the user, by running a short built-in sample through the model. The result is
//! the same on every CPU and thread count.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::importance::{Columns, Importance};
use crate::arch::{Network, SiteId, SiteTable, from_eighths, to_eighths};
use crate::error::{Result, ensure};
use crate::forward::cpu::{Activations, Cpu};
use crate::forward::{Chunks, ForwardPass, Observer, Seen, Tap, Tokenizer};
use crate::monitor::{Monitor, Stage};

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
        let mut squares = Squares { network, open: HashMap::new(), finished: BTreeMap::new() };
        let pass = ForwardPass::new(backend, network, chunks, monitor);
        pass.observe(pass.start(1)?, &mut squares)?;
        Ok(Self(SiteTable::new(network, &squares.finished)))
    }

    /// Fails unless it was measured on a network of these sizes.
    pub fn importance(&self, network: &Network) -> Result<Importance> {
        let mut importance = Importance::default();
        for (id, quarters) in self.0.sites(network)? {
            let square = |&quarters: &i8| if quarters == i8::MIN { 0.0 } else { from_eighths(2 * i32::from(quarters)) };
            for consumer in network.site(id).all_consumers().filter(|_| quarters.iter().any(|&value| value != i8::MIN))
            {
                importance.insert(consumer, Columns::probed(consumer, quarters.iter().map(square).collect()));
            }
        }
        Ok(importance)
    }
}

struct Squares<'a> {
    network: &'a Network,
    /// Sums over tokens, and how many there were.
    open: HashMap<Tap, (Vec<f32>, usize)>,
    finished: BTreeMap<SiteId, Vec<i8>>,
}

/// Too few tokens reach an expert to tell its inputs from the layer's, so those share the router's.
fn is_shared(tap: Tap) -> bool {
    tap.expert.is_some() && tap.site.kind.is_shared_by_experts()
}

impl Observer<Activations> for Squares<'_> {
    fn observe(&mut self, tap: Tap, Seen { values, .. }: Seen<'_, Activations>) -> Result<()> {
        if is_shared(tap) {
            return Ok(());
        }
        let (sums, tokens) = self.open.entry(tap).or_insert_with(|| (vec![0.0; values.width], 0));
        for token in 0..values.tokens {
            sums.iter_mut().zip(values.token(token)).for_each(|(sum, value)| *sum += value * value);
        }
        *tokens += values.tokens;
        Ok(())
    }

    fn finish(&mut self, tap: Tap) -> Result<()> {
        if is_shared(tap) {
            return Ok(());
        }
        let width = self.network.site(tap.site).width();
        let (sums, tokens) = self.open.remove(&tap).unwrap_or_else(|| (vec![1.0; width], 1));
        let (mean, tokens) = (sums.iter().sum::<f32>() / width as f32, tokens as f32);
        let prior_share = if tap.expert.is_some() { PRIOR_TOKENS / (tokens + PRIOR_TOKENS) } else { 0.0 };
        // Inputs that overflowed say nothing, and are entered as dead ones are.
        let quarters = |sum: &f32| match ((1.0 - prior_share) * sum + prior_share * mean) / tokens {
            square if square > 0.0 && mean.is_finite() => (to_eighths(square) / 2.0).round().max(-127.0) as i8,
            _ => i8::MIN,
        };
        self.finished.entry(tap.site).or_default().extend(sums.iter().map(quarters));
        Ok(())
    }
}
