//! What `qtool eval` found, in each of the forms that it can take.

mod pooled;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::chart;
use super::page::{Figure, PageTable};
use super::table::Table;
use super::{markdown, page, spreadsheet};
use crate::base::text::{plural, printable, size};
use crate::error::Result;
use crate::eval::{CacheUse, Comparison, Evaluation, Runtime, Shard};
use crate::forward::{CHUNK_TOKENS, Estimate};
use crate::output::sealed;

pub struct EvalReport<'a> {
    pub evaluation: &'a Evaluation,
    pub rounds_inputs: bool,
}

/// A table with its title.
struct Sheet {
    title: String,
    headings: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl EvalReport<'_> {
    pub fn text(&self, colour: bool) -> String {
        let mut text = String::new();
        for (name, value) in self.facts() {
            let _ = writeln!(text, "{:<10}{value}", format!("{name}:"));
        }
        for Sheet { title, headings, rows } in [self.files()].into_iter().chain(self.sheets()) {
            let _ = writeln!(text, "\n{title}");
            let mut table = Table::new(headings, colour);
            rows.iter().for_each(|row| table.row(row));
            text.extend((!rows.is_empty()).then(|| table.render()));
        }
        text.extend(
            self.evaluation.problems.iter().map(|problem| format!("\nFailed: {}\n", printable(problem.as_bytes()))),
        );
        text
    }

    pub fn markdown(&self) -> String {
        let mut text = match &self.evaluation.problems[..] {
            _ if !self.evaluation.is_gated => String::new(),
            [] => format!("**Passed: {}.**\n\n", plural(self.evaluation.results.len(), "result")),
            problems => problems
                .iter()
                .map(|it| format!("**Failed:** {}\n\n", markdown::escape(&printable(it.as_bytes()))))
                .collect(),
        };
        text += "## Quality\n\n";
        for (name, value) in self.facts() {
            let _ = writeln!(text, "- **{name}:** {}", markdown::escape(&value));
        }
        for Sheet { title, headings, rows } in self.sheets().chain([self.files()]) {
            let _ = writeln!(text, "\n{}", markdown::escape(&title));
            if !rows.is_empty() {
                let _ = write!(text, "\n{}", markdown::table(headings, &rows));
            }
        }
        sealed(&text)
    }

    pub fn html(&self) -> String {
        let table = |sheet: Sheet| PageTable {
            title: sheet.title,
            headings: sheet.headings.iter().map(ToString::to_string).collect(),
            rows: sheet.rows,
        };
        let tables = Vec::from_iter(self.sheets().chain([self.files()]).map(table));
        let figures = Vec::from_iter((0..self.evaluation.texts.len()).filter_map(|text| self.figure(text)));
        let title = format!("Quality against {}", self.file_name(0));
        page::render(
            "eval.html",
            json!({ "title": title, "facts": self.facts(), "figures": figures, "tables": tables }),
        )
    }

    /// A line for each result, with the columns of the JSON. With no results, a line for each text.
    pub fn csv(&self) -> Result<Vec<u8>> {
        let results = self.results_json();
        spreadsheet::csv(if results.is_empty() { self.texts_json() } else { results })
    }

    pub fn json(&self) -> String {
        let Evaluation { files, perplexity, caches, problems, .. } = self.evaluation;
        let cache = |cache: &CacheUse| {
            let (format, rotation) = (cache.codec.format.name(), cache.codec.rotation);
            (
                cache.part.to_owned(),
                json!({ "type": format, "bits_per_value": cache.bits_per_value(), "rotation": rotation }),
            )
        };
        let shard = |Shard { path, bytes, sha256 }: &Shard| json!({ "path": path.to_string_lossy(), "bytes": bytes, "sha256": sha256 });
        super::json(json!({
            "original": {
                "path": files[0].path.to_string_lossy(),
                "bytes": files[0].bytes,
                "bits_per_weight": files[0].bits_per_weight,
                "sha256": files[0].sha256,
                "perplexity": perplexity.map(|it| it.mean),
                "perplexity_error": perplexity.map(|it| it.standard_error),
                "texts": self.texts_json(),
            },
            "activations": if self.rounds_inputs { "int8" } else { "f32" },
            "cache": caches.iter().map(cache).collect::<serde_json::Map<_, _>>(),
            "shards": Vec::from_iter(files.iter().flat_map(|file| &file.shards).map(shard)),
            "results": self.results_json(),
            "problems": problems,
            "device": self.evaluation.device,
        }))
    }

    fn texts_json(&self) -> Vec<Value> {
        let texts = self.evaluation.texts.iter();
        texts
            .map(|text| {
                json!({
                    "text": text.path.to_string_lossy(),
                    "chunks": text.chunks,
                    "context": text.chunk_tokens,
                    "tokens": text.scored_tokens,
                    "perplexity": text.perplexity.map(|it| it.mean),
                    "perplexity_error": text.perplexity.map(|it| it.standard_error),
                })
            })
            .collect()
    }

    fn results_json(&self) -> Vec<Value> {
        let pooled = self.evaluation.pooled_results.iter().map(|result| self.pooled_json(result));
        self.evaluation.results.iter().map(|result| self.result_json(result)).chain(pooled).collect()
    }

    /// What each result starts with.
    fn file_json(&self, file: usize, text: usize) -> Value {
        let file = &self.evaluation.files[file];
        json!({
            "path": file.path.to_string_lossy(),
            "text": self.evaluation.texts[text].path.to_string_lossy(),
            "bytes": file.bytes,
            "bits_per_weight": file.bits_per_weight,
            "sha256": file.sha256,
        })
    }

    fn result_json(&self, Comparison { file, text, runtime, divergence }: &Comparison) -> Value {
        let sinks = file.checked_sub(1).and_then(|other| self.evaluation.sinks.get(other));
        let mut object = self.file_json(*file, *text);
        for (key, estimate) in [
            ("kld", divergence.kld),
            ("kld_median", divergence.kld_median),
            ("kld_p999", divergence.kld_p999),
            ("same_top_token", divergence.top_token_agreement),
            ("perplexity", divergence.perplexity),
        ] {
            insert_estimate(&mut object, key, estimate);
        }
        if self.has_several_runtimes() {
            object["runtime"] = runtime.name().into();
        }
        if let Some(sinks) = sinks {
            let if_ours = |count: usize| json!((*runtime == Runtime::Qtool).then_some(count));
            object["first_tokens"] = if_ours(sinks.first_tokens);
            object["sinks_lost"] = if_ours(sinks.lost);
        }
        object
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let describe = |cache: &CacheUse| {
            let (format, width) = (cache.codec.format, cache.heads.width);
            let mut words = format!("{format}, {:.2} bits a value", cache.bits_per_value());
            words.extend(cache.codec.rotation.map(|length| format!(", after a Hadamard rotation of {length}")));
            if !width.is_multiple_of(format.block_weights()) {
                let block = format.block_weights();
                let _ = write!(words, "; heads of {width} lie end to end in blocks of {block}");
                if cache.bits_per_value() > format.bits_per_weight() {
                    words += ", and zeros fill a token's last";
                }
            }
            (if cache.part == "keys" { "Keys" } else { "Values" }, words)
        };
        let adapter = |(path, scale): &(PathBuf, f32)| {
            ("Adapter", format!("{}, at a scale of {scale}", short_name(path, [].into_iter())))
        };
        let inputs =
            if self.rounds_inputs { "rounded to int8 for quantized matrices, as by llama.cpp on a CPU" } else { "f32" };
        [("Original", self.file_name(0)), ("Inputs", inputs.to_owned())]
            .into_iter()
            .chain(self.evaluation.adapters.iter().map(adapter))
            .chain(self.evaluation.caches.iter().map(describe))
            .collect()
    }

    /// Each hash is one that a reader can check, so a model in shards has a row for each.
    fn files(&self) -> Sheet {
        let mut rows = Vec::new();
        for (index, file) in self.evaluation.files.iter().enumerate() {
            let bits = format!("{:.2}", file.bits_per_weight);
            if file.shards.is_empty() {
                rows.push(vec![self.file_name(index), size(file.bytes), bits.clone(), file.sha256.clone()]);
            }
            for Shard { path, bytes, sha256 } in &file.shards {
                let all = self.evaluation.files.iter().flat_map(|file| &file.shards).map(|shard| shard.path.as_path());
                rows.push(vec![short_name(path, all), size(*bytes), bits.clone(), sha256.clone()]);
            }
        }
        Sheet { title: "Files".into(), headings: &["file", ">size", ">bits/weight", "SHA-256"], rows }
    }

    /// One for each text, and one for the attention sinks.
    fn sheets(&self) -> impl Iterator<Item = Sheet> {
        let sinks = self.evaluation.sinks.first().map(|first| Sheet {
            title: format!("Of {}, those that lose their attention sink", plural(first.first_tokens, "first token")),
            headings: &["file", ">lost"],
            rows: (1..)
                .zip(&self.evaluation.sinks)
                .map(|(file, one)| vec![self.file_name(file), one.lost.to_string()])
                .collect(),
        });
        let texts = self.evaluation.texts.iter().enumerate().map(|(index, text)| match text.perplexity {
            Some(perplexity) => self.divergence_sheet(index, perplexity),
            None => self.pooled_sheet(index),
        });
        texts.chain(sinks)
    }

    fn divergence_sheet(&self, index: usize, perplexity: Estimate) -> Sheet {
        let row = |result @ Comparison { file, divergence, .. }: &Comparison| {
            let percent = Estimate {
                mean: 100.0 * divergence.top_token_agreement.mean,
                standard_error: 100.0 * divergence.top_token_agreement.standard_error,
            };
            let figures = [divergence.kld, divergence.kld_median, divergence.kld_p999, percent, divergence.perplexity];
            [self.result_name(result), size(self.evaluation.files[*file].bytes)]
                .into_iter()
                .chain(figures.map(with_error))
                .collect()
        };
        let text = &self.evaluation.texts[index];
        Sheet {
            title: format!(
                "On {} ({} scored, in {}), the original's perplexity is {}",
                self.text_name(index),
                plural(text.scored_tokens, "token"),
                match text.chunk_tokens {
                    _ if text.is_conversations =>
                        format!("the assistant's turns of {}", plural(text.chunks, "conversation")),
                    CHUNK_TOKENS => plural(text.chunks, "chunk"),
                    tokens => format!("{} of {tokens}", plural(text.chunks, "chunk")),
                },
                with_error(perplexity),
            ),
            headings: &["file", ">size", ">KL divergence", ">median", ">99.9%", ">same top token, %", ">perplexity"],
            rows: self.evaluation.results.iter().filter(|result| result.text == index).map(row).collect(),
        }
    }

    fn figure(&self, text: usize) -> Option<Figure> {
        let Evaluation { files, results, pooled_results, .. } = self.evaluation;
        let point = |name: String, file: usize, error| chart::Point {
            name: name.replace(".gguf", ""),
            bytes: files[file].bytes,
            error,
        };
        let mut points = Vec::new();
        for result in results.iter().filter(|result| result.text == text) {
            points.push(point(self.result_name(result), result.file, result.divergence.kld));
        }
        for result in pooled_results.iter().filter(|result| result.text == text) {
            points.push(point(self.file_name(result.file), result.file, result.agreement.error()));
        }
        let error_name = pooled_results.first().map_or("KL divergence", |result| result.agreement.error_name());
        (!points.is_empty()).then(|| Figure {
            title: self.text_name(text),
            note: "Each bar is one standard error.",
            legend: Vec::new(),
            svg: chart::scatter(error_name, points),
        })
    }

    fn has_several_runtimes(&self) -> bool {
        self.evaluation.results.iter().any(|result| result.runtime != Runtime::Qtool)
    }

    fn result_name(&self, result: &Comparison) -> String {
        let name = self.file_name(result.file);
        if self.has_several_runtimes() { format!("{name} in {}", result.runtime.name()) } else { name }
    }

    fn file_name(&self, index: usize) -> String {
        short_name(&self.evaluation.files[index].path, self.evaluation.files.iter().map(|file| file.path.as_path()))
    }

    fn text_name(&self, index: usize) -> String {
        short_name(&self.evaluation.texts[index].path, self.evaluation.texts.iter().map(|text| text.path.as_path()))
    }
}

fn insert_estimate(object: &mut Value, key: &str, estimate: Estimate) {
    object[key] = estimate.mean.into();
    object[format!("{key}_error")] = estimate.standard_error.into();
}

/// A model card should not show its author's folders, unless they are all that tells two files apart.
fn short_name<'a>(path: &Path, mut all: impl Iterator<Item = &'a Path>) -> String {
    let is_unique = all.all(|other| other == path || other.file_name() != path.file_name());
    match path.file_name() {
        Some(name) if is_unique => printable(name.as_encoded_bytes()),
        _ => printable(path.as_os_str().as_encoded_bytes()),
    }
}

/// To three significant digits, or to the first digit of the error if that takes more.
pub(super) fn with_error(Estimate { mean, standard_error }: Estimate) -> String {
    let decimals =
        |value: f64, digits: f64| if value.is_normal() { digits - 1.0 - value.abs().log10().floor() } else { 0.0 };
    let decimals = decimals(mean, 3.0).max(decimals(standard_error, 1.0)).clamp(0.0, 7.0) as usize;
    let error = if standard_error.is_nan() { String::new() } else { format!(" \u{b1} {standard_error:.decimals$}") };
    format!("{mean:.decimals$}{error}")
}
