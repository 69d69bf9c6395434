//! Checking the files that go beside a model: projectors, and draft layers.

use crate::arch::projectors::{deepstack_blocks, is_projector, towers_of};
use crate::arch::roles::{EMBEDDING, draft_projection, layer_of};
use crate::arch::{drafts, loader};
use crate::base::text::printable;
use crate::model::{Model, Tensor};

/// Parts of names, and the types that llama.cpp can compute with there. With another it aborts, or gives NaN.
const TYPES: [(&str, &[&str]); 4] = [
    ("v.patch_embd.weight", &["f32", "f16"]),
    ("a.conv1d.", &["f32"]),
    (".conv_dw.", &["f32"]),
    ("v.position_embd", &["f32"]),
];

/// What is wrong with such a file, and what was left unchecked. None for any other.
pub fn findings(model: &Model) -> Option<(Option<String>, Option<String>)> {
    if let Some(first) = drafts::first_layer_if_alone(model) {
        let fault = of_draft(model, first).map(|fault| format!("it is not a sound file of draft layers: {fault}"));
        return Some((fault, Some("the shapes of its layers, since it is not a whole model".into())));
    }
    let towers = towers_of(model.metadata());
    let fault = towers.iter().find_map(|tower| {
        let fault = tower.fault(model).or_else(|| of_types(model, tower.kind))?;
        Some(format!("it is not a sound {} projector: {fault}", tower.kind))
    });
    let gap = towers
        .is_empty()
        .then(|| "its tensors against its sizes, since qtool does not know its kind of projector".into());
    is_projector(model.metadata()).then_some((fault, gap))
}

fn of_draft(model: &Model, first: u64) -> Option<String> {
    let needed = [EMBEDDING.into(), draft_projection(first as usize)];
    if let Some(name) = needed.iter().find(|name| model.tensor(name).is_none()) {
        return Some(format!("it has no tensor {name}"));
    }
    let stray = model.tensors().iter().map(Tensor::name).find(|name| layer_of(name).is_some_and(|layer| layer < first));
    stray.map(|name| format!("it has {name}, but no layer 0")).or_else(|| loader::fault(model))
}

fn of_types(model: &Model, kind: &str) -> Option<String> {
    model.tensors().iter().find_map(|tensor| {
        let (name, format) = (tensor.name(), tensor.format());
        let allowed: &[&str] = match name.as_str() {
            // Gemma 4 only looks rows of it up.
            "v.position_embd.weight" if kind.starts_with("gemma4") => return None,
            "mm.input_projection.weight" if kind == "gemma3" => &["f32", "f16", "bf16"],
            _ => TYPES.iter().find(|(part, _)| name.contains(part))?.1,
        };
        (!allowed.contains(&format.name())).then(|| {
            format!("tensor {name} is {format}, and llama.cpp computes with it only in {}", allowed.join(" or "))
        })
    })
}

/// Why a projector is not for a text model, as far as their headers show. None if its kind is unknown.
pub fn fit(projector: &Model, model: &Model) -> Option<Result<(), String>> {
    let (towers, architecture) = (towers_of(projector.metadata()), model.metadata().architecture());
    let size = |name| model.metadata().count(name).unwrap_or(0);
    let (width, deep) = (size("embedding_length"), deepstack_blocks(projector.metadata()).len() as u64);
    let misfit = towers.iter().find_map(|tower| match tower.output_width(projector).unwrap_or(0) {
        _ if !tower.families.is_empty() && !tower.families.contains(&architecture) => Some(format!(
            "it is for {}, and the model is {}",
            tower.families.join(" or "),
            printable(architecture.as_bytes())
        )),
        own if own != width => Some(format!("it gives vectors of {own}, and the model takes {width}")),
        _ if deep != size("n_deepstack_layers") => {
            Some(format!("it feeds {deep} more layers, and the model has {} for that", size("n_deepstack_layers")))
        }
        _ => None,
    });
    (!towers.is_empty()).then(|| misfit.map_or(Ok(()), Err))
}
