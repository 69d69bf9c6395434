//! Adding a LoRA adapter to the weights that it adapts.

use std::collections::HashMap;

use crate::arch::roles::{EMBEDDING, LORA_A, LORA_B, OUTPUT, adapted_matrix};
use crate::arch::scale_tensors::scale_of;
use crate::error::{Result, ensure, error};
use crate::model::{Model, Tensor, Value};

const MERGED_KEY: &str = "general.merged_adapters";

/// The adapter is in GGUF's form. Those of its tensors that are no factors replace the model's.
pub fn merged(model: &Model, adapter: &Model, scale: f32) -> Result<Model> {
    let mut tensors = model.tensors().to_vec();
    let changes = |name: &str| adapter.tensor(name).or(adapter.tensor(&format!("{name}{LORA_A}"))).is_some();
    // An adapter changes the two uses of a tied embedding apart, so each then needs a matrix of its own.
    if model.tensor(OUTPUT).is_none() && (changes(EMBEDDING) || changes(OUTPUT)) {
        tensors.extend(model.tensor(EMBEDDING).map(|embedding| embedding.clone().renamed(OUTPUT)));
    }
    let places = HashMap::<_, _>::from_iter(tensors.iter().map(Tensor::name).zip(0..));
    let place = |name: &str| {
        places.get(name).copied().ok_or_else(|| error!(Invalid, "it changes {name}, which the model lacks"))
    };
    let misfit =
        |name: &str| error!(Invalid, "its {name} has another shape than the model's; it was made for another model");

    let (factors, replacements): (Vec<_>, Vec<_>) =
        adapter.tensors().iter().partition(|one| adapted_matrix(&one.name()).is_some());
    for replacement in replacements {
        let (name, place) = (replacement.name(), place(&replacement.name())?);
        ensure!(scale == 1.0, Invalid, "it replaces {name} whole, which cannot be scaled");
        // llama.cpp takes norms and biases only as f32.
        let new =
            if replacement.shape().len() == 1 { replacement.clone().decoded() } else { Some(replacement.clone()) };
        // An adapter may have added tokens.
        let is_resized = |new: &Tensor| {
            [EMBEDDING, OUTPUT].contains(&&*name) && new.has_shape(&[tensors[place].row_length(), new.rows()])
        };
        tensors[place] =
            new.filter(|new| new.has_shape(tensors[place].shape()) || is_resized(new)).ok_or_else(|| misfit(&name))?;
    }
    let alpha = adapter.metadata().get("adapter.lora.alpha").and_then(Value::as_f32).filter(|alpha| *alpha != 0.0);
    for factor in factors {
        let factor_name = factor.name();
        let name = adapted_matrix(&factor_name).unwrap_or_default();
        let [a, b] = [LORA_A, LORA_B].map(|suffix| adapter.tensor(&format!("{name}{suffix}")).cloned());
        let (a, b) = a.zip(b).ok_or_else(|| error!(Damaged, "it has only one factor for {name}"))?;
        if factor_name.ends_with(LORA_B) {
            continue;
        }

        let has_scale = model.tensor(name).is_some_and(|matrix| scale_of(model, matrix).is_some());
        // Gemma 4's scale for each expert is the model's own, and multiplies the adapter in training too.
        let is_own_scale = model.metadata().architecture() == "gemma4"
            && model.tensor(name).is_some_and(|matrix| matrix.format().bits_per_weight() >= 16.0);
        ensure!(
            !has_scale || is_own_scale,
            Unsupported,
            "{name} is stored with a scale, which would multiply the adapter too"
        );
        let (place, scale) = (place(name)?, scale * alpha.map_or(1.0, |alpha| alpha / b.row_length() as f32));
        let (left, right) = if name == EMBEDDING { (a, b.transposed()) } else { (b, Some(a)) };
        let sum = right.and_then(|right| tensors[place].clone().plus_product(left, right, scale));
        tensors[place] = sum.ok_or_else(|| misfit(name))?;
    }
    Ok(model.derive(model.metadata().clone(), tensors).drawing_on(adapter))
}

/// The model with keys that say what was merged into it, so that it does not pass for its base.
pub fn named_for_adapter(model: &Model, adapter: &str, scale: f32) -> Model {
    let mut metadata = model.metadata().clone();
    let entry = if scale == 1.0 { adapter.to_owned() } else { format!("{adapter}:{scale}") };
    let earlier = metadata.array(MERGED_KEY).into_iter().flat_map(|names| names.iter());
    metadata.replace(MERGED_KEY, Value::array(Vec::from_iter(earlier.chain([entry.as_str().into()]))));
    if let Some(name) = metadata.text("general.name").map(|base| format!("{base}-{adapter}")) {
        metadata.replace("general.name", name.as_str().into());
    }
    metadata.retain(|key| key != b"general.uuid");
    model.derive(metadata, model.tensors().to_vec())
}
