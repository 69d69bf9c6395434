//! The registry, as `qtool formats` shows it.

use serde_json::json;

use super::table::{Table, relative_error};
use crate::format::Format;
use crate::format::sample::typical_error;
use crate::quantize::plan::Preset;

pub fn text(colour: bool) -> String {
    let headings = ["format", ">GGUF id", ">block", ">bytes", ">bits", ">error", "loads in"];
    let mut table = Table::new(&headings, colour);
    for format in Format::all().filter(|format| format.can_encode()) {
        table.row([
            format.name().to_owned(),
            format.gguf_id().map_or("-".into(), |id| id.to_string()),
            format.block_weights().to_string(),
            format.block_bytes().to_string(),
            format!("{:.3}", format.bits_per_weight()),
            typical_error(format).map_or("-".into(), relative_error),
            format.runtimes.describe().to_owned(),
        ]);
    }
    let names = |wanted: fn(&Format) -> bool| wrapped(Format::all().filter(|format| wanted(format)).map(Format::name));
    format!(
        "{}\nBits are for each weight. The error is the relative RMSE on Gaussian weights.\n\n\
         Decoded, but not encoded:\n{}\nKnown by name and size, and copied as they are:\n{}\nPresets for --to:\n{}",
        table.render(),
        names(|format| format.can_decode() && !format.can_encode()),
        names(|format| !format.can_decode()),
        wrapped(Preset::all().iter().map(Preset::name)),
    )
}

fn wrapped<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.collect::<Vec<_>>().chunks(12).map(|line| format!("  {}\n", line.join(" "))).collect()
}

pub fn json() -> String {
    let format = |format: &'static Format| {
        json!({
            "name": format.name(),
            "gguf_id": format.gguf_id(),
            "block_weights": format.block_weights(),
            "block_bytes": format.block_bytes(),
            "bits_per_weight": format.bits_per_weight(),
            "encode": format.can_encode(),
            "decode": format.can_decode(),
            "gpu": format.shader.is_some(),
            "typical_rel_rmse": typical_error(format),
            "fallback": format.fallback.map(Format::name),
            "runtimes": format.runtimes.describe(),
        })
    };
    let preset = |preset: &Preset| {
        let (aliases, base) = (&preset.names[1..], preset.base.name());
        json!({ "name": preset.name(), "aliases": aliases, "base": base, "file_type": preset.file_type })
    };
    super::json(json!({
        "formats": Format::all().map(format).collect::<Vec<_>>(),
        "presets": Preset::all().iter().map(preset).collect::<Vec<_>>(),
    }))
}
