//! A checkpoint's tensors under GGUF's names and in its layouts, as their family lists them.

use std::collections::HashMap;

use super::prequantized::Weight;
use crate::arch::roles::{EMBEDDING, OUTPUT, layer_of};
use crate::arch::scale_tensors::{is_scale_applied, scale_name};
use crate::arch::{Family, Renamed, Sizes};
use crate::error::{Result, ensure, error};
use crate::model::reader::{Reader, sum_pieces};
use crate::model::{Metadata, Tensor};

/// Keeps the checkpoint's order. Shapes are checked afterwards, against the network. Draft layers follow the `layers` others.
pub fn convert(weights: Vec<Weight>, family: &Family, sizes: Sizes<'_>, layers: usize) -> Result<Vec<Tensor>> {
    // For each tensor of the GGUF, its one part or its experts.
    let (mut parts, mut indices) = (Vec::<Vec<_>>::new(), HashMap::new());
    for Weight { tensor, scale } in weights {
        let (theirs, shape, format) = (tensor.name(), tensor.shape(), tensor.format());
        ensure!(tensor.weights() > 0, Damaged, "tensor {theirs} is {shape:?}, and so has no weights");
        let renames = family.checkpoint.rename(&theirs);
        ensure!(!renames.is_empty(), Unsupported, "tensor {theirs} is not part of a {}", family.name);
        for Renamed { name, layout, expert } in renames {
            // llama.cpp takes norms and biases only as f32.
            let converted = layout(tensor.clone(), sizes)
                .and_then(|laid| if shape.len() == 1 { laid.decoded() } else { Some(laid) });
            let converted = converted.ok_or_else(|| {
                error!(Damaged, "tensor {theirs} is {format} {shape:?}, which does not fit the config")
            })?;
            let index = *indices.entry(name.clone()).or_insert(parts.len());
            parts.resize_with(parts.len().max(index + 1), Vec::new);
            parts[index].push((expert, Weight { tensor: converted.renamed(&name), scale }));
        }
    }
    let (mut tensors, scales): (Vec<_>, Vec<_>) =
        parts.into_iter().map(|parts| join(parts, family, layers)).collect::<Result<_>>()?;
    for (name, mut scales) in scales.into_iter().flatten() {
        // Gemma 4 has a scale of its own under that name.
        if let Some(&index) = indices.get(&name) {
            let own = tensors[index].to_vec()?;
            ensure!(own.len() == scales.len(), Damaged, "tensor {name} does not have a value for each expert");
            scales.iter_mut().zip(own).for_each(|(scale, own)| *scale *= own);
            tensors[index] = Tensor::constant(&name, &scales);
        } else {
            tensors.push(Tensor::constant(&name, &scales));
        }
    }
    Ok(tensors)
}

/// Gives fused experts a row for each output, where they have one for each input. Either of the two tensors may be square, but not both.
pub fn turn_experts(weights: &mut [Weight], sizes: Sizes<'_>) {
    const INPUTS: [(&str, &str); 2] =
        [("experts.gate_up_proj", "embedding_length"), ("experts.down_proj", "expert_feed_forward_length")];
    let inputs = |tensor: &Tensor| sizes.get(INPUTS.iter().find(|(end, _)| tensor.name().ends_with(end))?.1);
    if weights.iter().any(|weight| inputs(&weight.tensor).is_some_and(|inputs| inputs != weight.tensor.row_length())) {
        for Weight { tensor, .. } in weights.iter_mut().filter(|weight| inputs(&weight.tensor).is_some()) {
            // One that cannot be turned is refused by its shape.
            *tensor = tensor.clone().transposed().unwrap_or_else(|| tensor.clone());
        }
    }
}

/// From an embedding or an output matrix. None if the vocabulary lacks one of them.
pub fn rows_of_tokens(matrix: &Tensor, metadata: &Metadata, tokens: &[&str]) -> Option<Tensor> {
    let vocabulary = metadata.array("tokenizer.ggml.tokens")?;
    let id = |token: &&str| Some(vocabulary.texts().position(|text| text == *token)? as u64);
    let ids = tokens.iter().map(id).collect::<Option<Vec<_>>>()?;
    matrix.clone().gather_rows(matrix.rows(), ids.into_iter())
}

/// The name and the values of a `.scale` tensor.
type Scales = (String, Vec<f32>);

fn join(mut parts: Vec<(Option<usize>, Weight)>, family: &Family, layers: usize) -> Result<(Tensor, Option<Scales>)> {
    parts.sort_by_key(|(expert, _)| *expert);
    let (name, is_stack) = (parts[0].1.tensor.name(), parts[0].0.is_some());
    ensure!(is_stack || parts.len() == 1, Damaged, "it has tensor {name} under two names");
    if let Some(missing) = (0..parts.len()).find(|&expert| is_stack && parts[expert].0 != Some(expert)) {
        return Err(error!(Damaged, "it has no expert {missing} for {name}"));
    }
    let weights = || parts.iter().map(|(_, weight)| weight);
    // Quantizers may leave some experts as they were, and a stack has one type.
    let is_mixed = weights().any(|weight| weight.tensor.format() != parts[0].1.tensor.format());
    // llama.cpp skips a draft layer unless it is asked for, and then refuses a `.scale` there.
    let is_draft = layer_of(&name).is_some_and(|layer| layer >= layers as u64);
    let has_scales = is_scale_applied(&name, family.name)
        && !is_draft
        && !is_mixed
        && weights().any(|weight| weight.scale.is_some());
    let of_part = |weight: &Weight| vec![weight.scale.unwrap_or(1.0); weight.tensor.experts() as usize];
    let scales = has_scales.then(|| (scale_name(&name), weights().flat_map(of_part).collect()));

    let tensor = |(_, weight): (_, Weight)| match weight {
        Weight { tensor, .. } if has_scales => Some(tensor),
        weight if is_mixed => weight.into_scaled().decoded(),
        weight => Some(weight.into_scaled()),
    };
    let tensors: Option<Vec<_>> = parts.into_iter().map(tensor).collect();
    let tensor = tensors.and_then(|mut tensors| if is_stack { Tensor::stack(tensors) } else { tensors.pop() });
    Ok((tensor.ok_or_else(|| error!(Damaged, "the experts of {name} differ in shape or type"))?, scales))
}

/// Tied checkpoints often store the matrix twice. Returns a warning if the two differ.
pub fn drop_tied_output(tensors: &mut Vec<Tensor>, is_tied: bool, is_for_embeddings: bool) -> Result<Option<String>> {
    let position = |name: &str| tensors.iter().position(|tensor| tensor.name == name.as_bytes());
    let (output, embedding) = (position(OUTPUT), position(EMBEDDING));
    let has_output = is_tied || output.is_some();
    ensure!(has_output || is_for_embeddings, Damaged, "it has no lm_head.weight, and tie_word_embeddings is not on");
    let (true, Some(output), Some(embedding)) = (is_tied, output, embedding) else { return Ok(None) };
    if !are_equal(&tensors[output], &tensors[embedding])? {
        return Ok(Some("the config ties lm_head.weight to the embedding, but they differ, so both are kept".into()));
    }
    tensors.remove(output);
    Ok(None)
}

/// All of them is read: tuning for a few new tokens changes only the last rows.
pub fn are_equal(one: &Tensor, other: &Tensor) -> Result<bool> {
    let differing = |(first, second): &mut (Reader, Reader), range| {
        Ok(u64::from(first.decode(one, &range)? != second.decode(other, &range)?))
    };
    Ok(one.shape() == other.shape() && sum_pieces(one.weights(), differing)? == 0)
}
