//! What `qtool release` will do, and what it has done.

mod card;
mod front_matter;
mod words;

use std::path::Path;
use std::time::Duration;

pub use card::card;
pub use front_matter::base_model;
use serde_json::{Value, json};
use words::{estimate, file_name, flaw, judged_on};

use super::chart::{Point, scatter};
use super::eval::with_error;
use super::page;
use super::table::Table;
use crate::base::text::{printable_path, size};
use crate::release::{Finished, Forecast, Page, Released};

pub fn forecast(forecast: &Forecast, colour: bool) -> String {
    if forecast.time.is_zero() {
        return "Every file is up to date\n".into();
    }
    let mut table = Table::new(&["file", ">size", ""], colour);
    for file in &forecast.files {
        let notes = [file.is_calibrated.then_some("calibrated"), file.is_kept.then_some("kept")];
        table.row([
            printable_path(&file.path),
            size(file.bytes),
            Vec::from_iter(notes.into_iter().flatten()).join(", "),
        ]);
    }
    let mut line = format!("This takes about {}", indicatif::HumanDuration(forecast.time.max(Duration::from_secs(1))));
    line.extend(forecast.device.as_ref().map(|device| format!(" on {device}")));
    line += &format!(", with {} of disk", size(forecast.disk_bytes));
    if let Some(memory) = &forecast.memory {
        line += &format!(" and {} of memory", size(memory.host_bytes));
        line.extend(memory.gpu_bytes.map(|bytes| format!(", and {} on the card", size(bytes))));
    }
    format!("{}{line}\n", table.render())
}

pub fn forecast_json(forecast: &Forecast) -> Value {
    let files = forecast.files.iter().map(|file| {
        json!({
            "path": file.path.to_string_lossy(), "kind": file.kind, "preset": file.preset, "bytes": file.bytes, "sha256": null,
            "kld": null, "calibrated": file.is_calibrated, "kept": file.is_kept,
        })
    });
    json!({
        "files": Vec::from_iter(files),
        "seconds": forecast.time.as_secs_f64(),
        "disk_bytes": forecast.disk_bytes,
        "device": forecast.device,
        "dry_run": true,
    })
}

pub fn text(released: &Released, folder: &Path, colour: bool) -> String {
    let mut table = Table::new(&["file", ">size", ">KL divergence", ">memory", ""], colour);
    for file in &released.files {
        let figures = file.quality.as_ref().map(|it| [with_error(estimate(it.mean())), size(it.memory_bytes)]);
        let [kld, memory] = figures.unwrap_or_default();
        table.row([file_name(file), size(file.file.bytes), kld, memory, flaw(file).unwrap_or_default()]);
    }
    let folder = printable_path(folder);
    let verdict = match released.passed() {
        true => format!("{folder} is ready for: hf upload OWNER/NAME {}", shell_words::quote(&folder)),
        false => format!("Failed: {folder} has files that fail their check, and its card says so"),
    };
    format!("\n{}\nJudged on {}\n{verdict}\n", table.render(), judged_on(&released.source))
}

/// A model in shards has an entry for each.
pub fn json(released: &Released, pages: &[Page], warnings: &[String]) -> String {
    let mut files = Vec::new();
    for file in &released.files {
        files.extend(file.file.parts().into_iter().map(|part| {
            json!({
                "path": part.path.to_string_lossy(),
                "kind": file.kind,
                "preset": file.preset,
                "bytes": part.bytes,
                "sha256": part.sha256,
                "kld": file.quality.as_ref().map(|quality| quality.mean().kld),
                "memory_bytes": file.quality.as_ref().map(|quality| quality.memory_bytes),
                "calibrated": file.calibration_chunks.is_some(),
                "beaten_by": file.quality.as_ref().and_then(|quality| quality.beaten_by.as_ref()),
                "problems": file.problems,
            })
        }));
    }
    files.extend(pages.iter().map(|Page { kind, path, bytes, sha256 }| {
        json!({ "path": path.to_string_lossy(), "kind": kind, "preset": null, "bytes": bytes, "sha256": sha256, "kld": null })
    }));
    super::json(json!({ "files": files, "passed": released.passed(), "warnings": warnings, "dry_run": false }))
}

/// For each file that fails its check, or that a smaller one beats.
pub fn warnings(released: &Released) -> Vec<String> {
    released.files.iter().filter_map(|file| Some(format!("{} {}", file_name(file), flaw(file)?))).collect()
}

pub fn plot(released: &Released) -> String {
    let point = |file: &Finished| {
        Some(Point {
            name: file.preset.clone()?,
            bytes: file.file.bytes,
            error: estimate(file.quality.as_ref()?.mean()),
        })
    };
    page::image(
        "KL divergence against size",
        scatter("KL divergence", released.files.iter().filter_map(point).collect()),
    )
}
