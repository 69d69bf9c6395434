//! What a reader asks first of each model: how fast it writes and reads, how soon it answers, and what context costs.
//! No noisy figure is among these.

use serde::Serialize;

use super::contender::{Contender, subject, tests};
use super::sheet::{Sheet, figure, with_commas};
use crate::base::text::{distinct, size};
use crate::bench::{Run, Speed};

const TOO_NOISY: &str = "too noisy";

#[derive(Serialize)]
pub struct Tile {
    model: String,
    note: String,
    entries: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    /// The contender and its place among them, if there are several.
    contender: Option<(String, usize)>,
    headlines: Vec<Headline>,
    /// Names and values.
    facts: Vec<(String, String)>,
}

#[derive(Serialize)]
struct Headline {
    name: String,
    /// None if it is too noisy.
    tokens_s: Option<String>,
    /// To the first contender's, for the same work.
    ratio: Option<String>,
}

pub fn tiles(runs: &[Run]) -> Vec<Tile> {
    let (contenders, tests) = (Contender::all(runs), tests(runs));
    let tile = |model: String| {
        let of_model = |speed: &&Speed| subject(speed) == model;
        let entry = |(index, contender): (usize, &Contender<'_>)| {
            let first = (index > 0).then(|| &contenders[0]);
            let entry = Entry::of(contender.run, &Vec::from_iter(contender.speeds().filter(of_model)), first)?;
            Some(Entry { contender: (contenders.len() > 1).then(|| (contender.name.clone(), index)), ..entry })
        };
        let own = || tests.iter().copied().filter(of_model);
        let sizes = distinct(own().filter(|test| test.model_bytes > 0).map(|test| size(test.model_bytes)));
        let origin = if own().any(|test| test.generated) { ", with random weights" } else { "" };
        Tile {
            note: sizes.join(" or ") + origin,
            entries: contenders.iter().enumerate().filter_map(entry).collect(),
            model,
        }
    };
    distinct(tests.iter().copied().map(subject)).into_iter().map(tile).collect()
}

impl Entry {
    /// The headlines are at the shortest context.
    fn of(run: &Run, speeds: &[&Speed], first: Option<&Contender<'_>>) -> Option<Self> {
        let contexts = || speeds.iter().map(|speed| speed.context);
        let (shortest, longest) = (contexts().min()?, contexts().max()?);
        let find = |context: u64, is_prompt: bool| {
            speeds
                .iter()
                .copied()
                .find(|speed| speed.context == context && speed.prompt_tokens().is_some() == is_prompt)
        };
        let (generating, reading) = (find(shortest, false), find(shortest, true));
        let headline = |(verb, speed): (&str, Option<&Speed>)| {
            let speed = speed?;
            let after =
                if shortest > 0 { format!(" after {}", with_commas(shortest.to_string())) } else { String::new() };
            let ratio = || Some(steady(speed)?.tokens_s / steady(first?.speed(speed)?)?.tokens_s);
            Some(Headline {
                name: format!("{verb} ({}{after})", speed.test),
                tokens_s: steady(speed).map(|speed| with_commas(figure(speed.tokens_s))),
                ratio: ratio().map(|ratio| format!("{ratio:.2}×")),
            })
        };

        let mut facts = Vec::new();
        let mut add = |name: String, speed: &Speed, value: String| {
            facts.push((name, if speed.is_noisy() { TOO_NOISY.into() } else { value }));
        };
        if let Some((reading, tokens)) = reading.and_then(|speed| Some((speed, speed.prompt_tokens()?))) {
            let milliseconds = with_commas(figure(1e3 * f64::from(tokens) / reading.tokens_s));
            add("Time to first token".into(), reading, format!("{milliseconds} ms ({})", reading.test));
        }
        if let Some(later) = find(longest, false).filter(|_| longest > shortest) {
            let change = generating.and_then(steady).map(|early| 100.0 * (later.tokens_s / early.tokens_s - 1.0));
            let change = change.map(|percent| format!(" ({percent:+.0}%)")).unwrap_or_default();
            let value = format!("{} tokens/s{change}", with_commas(figure(later.tokens_s)));
            add(format!("After {} tokens", with_commas(longest.to_string())), later, value);
        }
        if let Some(generating) = generating {
            if let Some(percent) = generating.ceiling_percent {
                let value = run.steady_ceiling().map_or(TOO_NOISY.into(), |_| format!("{percent:.0}%"));
                add("Memory speed reached".into(), generating, value);
            }
            if let Some((tokens, watts)) = generating.tokens_j.zip(generating.usage.watts) {
                add("Tokens for each joule".into(), generating, format!("{}, at {watts:.0} W", figure(tokens)));
            }
        }
        let headlines = [("generating", generating), ("reading", reading)].into_iter().filter_map(headline).collect();
        Some(Self { contender: None, headlines, facts })
    }

    fn cells(&self) -> impl Iterator<Item = (String, String)> {
        let headline = |Headline { name, tokens_s, ratio }: &Headline| {
            let ratio = ratio.as_ref().map(|ratio| format!(" ({ratio})")).unwrap_or_default();
            (format!("Tokens/s, {name}"), tokens_s.as_deref().unwrap_or(TOO_NOISY).to_owned() + &ratio)
        };
        self.headlines.iter().map(headline).chain(self.facts.iter().cloned())
    }
}

fn steady(speed: &Speed) -> Option<&Speed> {
    Some(speed).filter(|speed| !speed.is_noisy())
}

/// The tiles, where there is no page: one table with a column for each model or, with several contenders, a table for each.
pub fn sheets(runs: &[Run]) -> Vec<Sheet> {
    let tiles = tiles(runs);
    let of_tile = |tile: &Tile| {
        let columns = tile.entries.iter().filter_map(|entry| Some((entry.contender.as_ref()?.0.as_str(), entry)));
        sheet(&format!("{} at a glance", tile.model), &Vec::from_iter(columns))
    };
    match Contender::all(runs).len() {
        0 => Vec::new(),
        1 => vec![sheet(
            "At a glance",
            &Vec::from_iter(tiles.iter().map(|tile| (tile.model.as_str(), &tile.entries[0]))),
        )],
        _ => tiles.iter().map(of_tile).collect(),
    }
}

fn sheet(title: &str, columns: &[(&str, &Entry)]) -> Sheet {
    let headings = [String::new()].into_iter().chain(columns.iter().map(|(name, _)| format!(">{name}"))).collect();
    let row = |name: String| {
        let cell = |entry: &Entry| entry.cells().find(|(its, _)| *its == name).map_or("-".into(), |(_, value)| value);
        [name.clone()].into_iter().chain(columns.iter().map(|(_, entry)| cell(entry))).collect()
    };
    let names = distinct(columns.iter().flat_map(|(_, entry)| entry.cells()).map(|(name, _)| name));
    Sheet::of(title, headings, names.into_iter().map(row).collect())
}
