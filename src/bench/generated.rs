//! Models with a real one's shape and types, and random weights. They take next to no memory, and no disk.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use rayon::prelude::*;

use crate::arch::standard::Shape;
use crate::error::Result;
use crate::format::sample::gaussian;
use crate::format::{Effort, Format, registry};
use crate::model::{Model, Tensor};
use crate::quantize::plan::{Plan, PlanOptions, Preset, TypeRecipe};

const PRESET: &str = "Q4_K_M";
/// Every matrix goes round one pool of weights. It has a prime number of K-quant blocks, so that rows seldom repeat.
const POOL_WEIGHTS: usize = 8191 * 256;
const DEVIATION: f32 = 1.0 / 64.0;

pub fn model(shape: &Shape) -> Result<Model> {
    let (rng, mut pools) = (&mut Rng::with_seed(1), HashMap::<&str, Arc<[u8]>>::new());
    let weights = gaussian(rng, POOL_WEIGHTS, DEVIATION);
    let mut matrix = |name: &str, sizes: &[u64], format: &'static Format| {
        if !pools.contains_key(format.name()) {
            let mut blocks = vec![0; format.bytes_for(weights.len())];
            format.encode(&weights, None, Effort::Fast, &mut blocks)?;
            pools.insert(format.name(), blocks.into());
        }
        Result::<_>::Ok(Tensor::cycling((name, sizes), format, &pools[format.name()], rng.u64(..POOL_WEIGHTS as u64)))
    };

    let in_floats = |(name, sizes): &(String, Vec<u64>)| match sizes[..] {
        [length] => Ok(Tensor::constant(name, &vec![1.0; length as usize])),
        _ => matrix(name, sizes, &registry::F32),
    };
    let floats = shape.tensors().iter().map(in_floats).collect::<Result<_>>()?;
    let original = Model::in_memory(&format!("{} {PRESET}", shape.name), shape.metadata(), floats);
    let recipe = TypeRecipe::Preset(Preset::by_name(PRESET).expect("it is a preset"));
    let plan = Plan::new(&original, &recipe, &PlanOptions::default())?;
    let quantized = plan.tensors.iter().filter(|tensor| !tensor.is_copied());
    let quantized = quantized.map(|tensor| matrix(&tensor.name(), tensor.source.shape(), tensor.to));
    Ok(original.with_tensors(quantized.collect::<Result<Vec<_>>>()?))
}

/// With each weight in memory of its own. A CPU would otherwise find them all in its cache.
pub fn spread_out(model: &Model) -> Result<Model> {
    let in_memory = |tensor: &Tensor| {
        let mut blocks = vec![0; tensor.bytes() as usize];
        tensor.read(0, &mut blocks)?;
        Ok(tensor.with_blocks(tensor.format(), blocks))
    };
    Ok(model.with_tensors(model.tensors().par_iter().map(in_memory).collect::<Result<Vec<_>>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::standard::FULL_SIZE;
    use crate::forward::runnable;

    /// The counts of the published checkpoints' weights.
    #[test]
    fn each_has_as_many_weights_as_the_real_model() {
        for (shape, weights) in FULL_SIZE.iter().zip([1_235_814_400, 8_030_261_248, 30_532_122_624]) {
            let model = model(shape).unwrap();
            assert_eq!(model.tensors().iter().map(Tensor::weights).sum::<u64>(), weights, "{}", shape.name);
            runnable(&model).unwrap();
        }
    }

    /// llama-bench gives this as the size of Llama-3-8B's Q4_K_M.
    #[test]
    fn the_types_are_those_of_llama_quantize() {
        assert_eq!(model(&FULL_SIZE[1]).unwrap().tensors().iter().map(Tensor::bytes).sum::<u64>(), 4_912_898_048);
    }
}
