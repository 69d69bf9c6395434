//! The model card of a release, for those who choose a file to download.

use std::fmt::Write;

use super::front_matter::{self, base_model};
use super::words::{estimate, file_name, flaw, judged_on, text_names};
use crate::base::text::{listing, plural, printable, size};
use crate::format::runtime::Runtimes;
use crate::forward::CHUNK_TOKENS;
use crate::model::hub::HUB;
use crate::release::{Card, Finished, Kind, PLOT, Quality, Released};
use crate::report::eval::with_error;
use crate::report::markdown::{escape, table};

/// In powers of 1000. A card's are of 1024, and the difference is left for its driver and the desktop.
const GIGABYTES: [u64; 4] = [8, 12, 16, 24];
/// The file that most people start with.
const USUAL: &str = "Q4_K_M";

pub fn card(released: &Released) -> Card {
    let is_calibrated = released.files.iter().any(|file| file.calibration_chunks.is_some());
    Card {
        front_matter: front_matter::of(&released.source, is_calibrated),
        sections: vec![
            ("title", title(released)),
            ("choice", choice(released)),
            ("files", files(released)),
            ("command", command(released)),
            ("method", method(released)),
        ],
    }
}

fn judged(released: &Released) -> impl Iterator<Item = (&Finished, &Quality)> {
    released.files.iter().filter_map(|file| Some((file, file.quality.as_ref()?)))
}

/// Those that pass their check and that no smaller file beats, from the smallest. Where some load in llama.cpp, only those.
fn advisable(released: &Released) -> Vec<(&Finished, &Quality)> {
    let mut files = Vec::from_iter(judged(released));
    let is_for_llama_cpp = |file: &Finished| file.loads_in.starts_with(Runtimes::UPSTREAM.describe());
    if files.iter().any(|(file, _)| is_for_llama_cpp(file)) {
        files.retain(|(file, _)| is_for_llama_cpp(file));
    }
    let mut least = f32::INFINITY;
    files.retain(|(_, quality)| {
        least = least.min(quality.mean().kld);
        quality.mean().kld <= least
    });
    files
}

fn preset(file: &Finished) -> String {
    file.preset.clone().unwrap_or_default()
}

fn title(Released { source, .. }: &Released) -> String {
    let name = escape(&printable(source.name.as_bytes()));
    let original = match base_model(source).filter(|_| source.hub_id.is_some()) {
        Some(id) => format!("[{}]({HUB}/{id})", escape(id)),
        None => name.clone(),
    };
    format!("# {name} GGUF\n\nQuantized copies of {original}, each measured against the original.\n")
}

fn choice(released: &Released) -> String {
    let files = advisable(released);
    let Some((_, Quality { context, .. })) = files.first() else {
        return "## Which file\n\n**No file passes its check.**\n".into();
    };
    let row = |gigabytes: u64| {
        let best = files.iter().rfind(|(_, quality)| quality.memory_bytes <= gigabytes * 1_000_000_000);
        vec![format!("{gigabytes} GB"), best.map_or("None fits whole".into(), |(file, _)| preset(file))]
    };
    format!(
        "## Which file\n\nThe file nearest to the original that fits, with a context of {context} tokens:\n\n{}",
        table(&["Memory", "File"], &GIGABYTES.map(row)),
    )
}

fn files(released: &Released) -> String {
    let source = &released.source;
    let by_text = if source.texts.len() > 1 { text_names(source) } else { Vec::new() };
    let mut headings = ["File", ">Size", ">Memory", ">KL divergence", ">Same top token"].map(str::to_owned).to_vec();
    headings.extend(by_text.iter().map(|name| format!(">KL on {name}")));
    let row = |(file, quality): (&Finished, &Quality)| {
        let (kld, same) =
            (with_error(estimate(quality.mean())), format!("{:.1}%", 100.0 * quality.mean().same_top_token));
        let mut cells = vec![preset(file), size(file.file.bytes), size(quality.memory_bytes), kld, same];
        cells.extend(quality.scores[..by_text.len()].iter().map(|&score| with_error(estimate(score))));
        // A phone would break a figure at its spaces.
        cells.into_iter().map(|cell| cell.replace(' ', "\u{a0}")).collect()
    };
    let mut text = format!("## Files\n\n{}\n", table(&headings, &Vec::from_iter(judged(released).map(row))));
    let _ = writeln!(
        text,
        "KL divergence says how far a file's predictions are from the original's; lower is better. It is measured on {}.\n",
        escape(&judged_on(source)),
    );
    for file in &released.files {
        let (name, bytes) = (escape(&file_name(file)), size(file.file.bytes));
        let mut remarks = Vec::from_iter(flaw(file).map(|flaw| format!("**{}**", escape(&flaw))));
        remarks.push(match file.kind {
            Kind::Mmproj => format!(
                "is the projector ({bytes}), which lets any of these files see pictures; their memory counts it"
            ),
            Kind::Mtp => format!("has the draft layers ({bytes}), for speculative decoding"),
            Kind::Imatrix => "is an importance matrix, for making other sizes with qtool or llama-quantize".into(),
            _ if file.file.shards.len() > 1 => {
                format!("is the first of {} shards, which go together", file.file.shards.len())
            }
            _ => String::new(),
        });
        if file.problems.is_empty() && file.loads_in != Runtimes::UPSTREAM.describe() {
            remarks.push(format!("loads in {}", escape(file.loads_in)));
        }
        remarks.retain(|remark| !remark.is_empty());
        if !remarks.is_empty() {
            let _ = writeln!(text, "- {name} {}.", remarks.join(", and "));
        }
    }
    format!("{}\n\n![KL divergence against size]({PLOT})\n", text.trim_end())
}

fn command(released: &Released) -> String {
    let files = advisable(released);
    let usual = files.iter().find(|(file, _)| preset(file) == USUAL).or(files.get(files.len() / 2));
    let Some((file, Quality { context, .. })) = usual else {
        return "## Running it\n\nNo file is fit to run.\n".into();
    };
    let argument = |file: &Finished| {
        let name = file_name(file);
        shell_words::quote(&if name.starts_with('-') { format!("./{name}") } else { name }).into_owned()
    };
    let mut line = format!("llama-server -m {} -c {context}", argument(file));
    for companion in released.files.iter().filter(|file| file.problems.is_empty()) {
        match companion.kind {
            Kind::Mmproj => line += &format!(" --mmproj {}", argument(companion)),
            Kind::Mtp => line += &format!(" -md {} --spec-type draft-mtp", argument(companion)),
            _ => {}
        }
    }
    if file.loads_in == Runtimes::QTOOL.describe() {
        line = format!("qtool eval {} --prompt 'The capital of France is'", argument(file));
    }
    // Indented code has no fence that a file's name could close.
    format!(
        "## Running it\n\nWith {}:\n\n    {line}\n\n`sha256sum -c --ignore-missing SHA256SUMS` checks a download.\n",
        escape(file.loads_in.trim_end_matches(" only"))
    )
}

fn method(released: &Released) -> String {
    let models = released.files.iter().filter(|file| file.kind == Kind::Model);
    let (calibrated, plain): (Vec<_>, Vec<_>) = models.partition(|file| file.calibration_chunks.is_some());
    let names = |files: &[&Finished]| escape(&listing(files.iter().map(|file| preset(file)), usize::MAX));
    let mut text = format!("## How it was made\n\nBy `qtool release`, of qtool {}.\n\n", env!("CARGO_PKG_VERSION"));
    for alike in calibrated.chunk_by(|one, next| one.calibration_chunks == next.calibration_chunks) {
        let chunks = plural(alike[0].calibration_chunks.unwrap_or(0) as usize, "chunk");
        let _ = writeln!(
            text,
            "- {}: calibrated on {chunks} of up to {CHUNK_TOKENS} tokens that the model wrote itself, and rounded with error feedback. \
             In a K or IQ preset, each tensor's type is chosen by its measured cost, within the preset's size.",
            names(alike),
        );
    }
    if !plain.is_empty() {
        let _ = writeln!(text, "- {}: not calibrated, with the preset's usual types.", names(&plain));
    }
    text + "- Divergence is that of the file as llama.cpp runs it on a CPU, with its standard error. Memory is llama.cpp's, with an f16 cache.\n"
}
