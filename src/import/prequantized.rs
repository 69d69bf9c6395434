//! Checkpoints that are already quantized: joining each matrix's codes, scales and zeros into one tensor.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::Value as Json;

use crate::base::text::printable;
use crate::error::{Context, Result, bail, ensure, error};
use crate::format::registry;
use crate::model::packing::{Fields, Integers, Order, Packing};
use crate::model::{Entry, Function, Tensor, json};

/// Where ModelOpt, AutoGPTQ and AutoAWQ kept their settings before `config.json` had them.
pub const FILES: [&str; 3] = ["hf_quant_config.json", "quantize_config.json", "quant_config.json"];

const METHODS: [&str; 8] = ["fp8", "fbgemm_fp8", "mxfp8", "mxfp4", "modelopt", "compressed-tensors", "gptq", "awq"];

/// Their libraries run a matrix that is in floats as it is, and merging an adapter into floats can leave their name behind.
const HARMLESS_ON_FLOATS: [&str; 5] = ["bitsandbytes", "eetq", "hqq", "quanto", "torchao"];
/// Settings under which a matrix computes something else than its codes times its scales, and what.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("transform_config", "its matrices take rotated inputs"),
    ("rotation", "its matrices take rotated inputs"),
    ("adapter", "an adapter adds to its matrices as they run"),
    ("weight_scale_semantics", "its scales divide, where those of other FP8 checkpoints multiply"),
];
/// For rounding activations and the cache, which stay as they are here.
const ACTIVATION_SCALES: [&str; 8] = [
    "input_scale",
    "input_global_scale",
    "input_zero_point",
    "input_scale_ub",
    "activation_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
];

/// Buffers that old checkpoints saved, and that are not weights.
const NOT_WEIGHTS: [&str; 3] = [".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"];

/// Above the widest published matrix. It bounds the lists that have an entry for each input.
const MAX_INPUTS: u64 = 1 << 20;

pub struct Weight {
    pub tensor: Tensor,
    /// What all of it is multiplied by.
    pub scale: Option<f32>,
}

impl Weight {
    pub fn into_scaled(self) -> Tensor {
        let Some(scale) = self.scale else { return self.tensor };
        self.tensor.mapped(Function::Times(scale)).expect("only a tensor that can be decoded has a scale")
    }
}

pub fn is_weight(name: &str) -> bool {
    !NOT_WEIGHTS.iter().any(|end| name.ends_with(end))
}

/// A checkpoint's tensors in its order, with each quantized matrix under the name that it had before.
pub fn weights(entries: Vec<Entry>, config: &Json, folder: &Path) -> Result<Vec<Weight>> {
    let stored = |entry: &Entry| Some((printable(&entry.name), entry.tensor.clone().or(entry.packed.clone())?));
    let is_float = |entry: &Entry| ["f32", "f16", "bf16"].contains(&&*entry.type_name);
    let (settings, mut unpacked, mut used) =
        (settings(config, folder, entries.iter().all(is_float))?, HashMap::new(), HashSet::new());
    if !settings.is_null() {
        let mut unpacker = Unpacker { settings, tensors: entries.iter().filter_map(stored).collect(), used };
        for (name, codes) in entries.iter().filter_map(stored) {
            if let Some(weight) = unpacker.unpack(&name, codes).with_context(|| format!("tensor {name}"))? {
                unpacked.insert(name, weight);
            }
        }
        used = unpacker.used;
    }

    let mut weights = Vec::new();
    for entry in entries {
        let name = printable(&entry.name);
        let is_for_activations = !used.is_empty() && ACTIVATION_SCALES.iter().any(|end| name.ends_with(end));
        match (unpacked.remove(&name), entry.tensor) {
            (Some(weight), _) => weights.push(weight),
            _ if used.contains(&name) || is_for_activations => {}
            (_, Some(tensor)) => weights.push(Weight { tensor, scale: None }),
            _ if !is_weight(&name) => {}
            _ => bail!(Unsupported, "tensor {name} is {}, which GGUF cannot hold", entry.type_name),
        }
    }
    Ok(weights)
}

/// Null unless the checkpoint is quantized.
fn settings(config: &Json, folder: &Path, is_all_floats: bool) -> Result<Json> {
    let mut in_config = [config, &config["text_config"]].into_iter().map(|config| &config["quantization_config"]);
    let mut settings = in_config.find(|settings| settings.is_object()).cloned().unwrap_or_default();
    for (file, method) in FILES.into_iter().zip(["modelopt", "gptq", "awq"]) {
        if settings["quant_method"].is_null()
            && let Some(Json::Object(own)) = json::read_if_present(&folder.join(file))?
        {
            settings = own.into();
            settings["quant_method"] = method.into();
        }
    }
    if settings.is_null() {
        return Ok(settings);
    }
    let method = settings["quant_method"].as_str().unwrap_or_default().to_lowercase();
    if is_all_floats && HARMLESS_ON_FLOATS.contains(&&*method) {
        return Ok(Json::Null);
    }
    ensure!(
        METHODS.contains(&&*method),
        Unsupported,
        "its quant_method is {}, and qtool reads {}; start from the model that it was made from",
        settings["quant_method"],
        METHODS.join(", ")
    );
    for (name, effect) in UNSUPPORTED {
        ensure!(!json::is_set(&settings[name]), Unsupported, "its quantization_config has {name}, so {effect}");
    }
    settings["quant_method"] = method.into();
    Ok(settings)
}

struct Unpacker {
    settings: Json,
    tensors: HashMap<String, Tensor>,
    /// The names of the scales, zeros and so on that have gone into a matrix.
    used: HashSet<String>,
}

impl Unpacker {
    /// None unless the tensor holds a quantized matrix's codes.
    fn unpack(&mut self, name: &str, codes: Tensor) -> Result<Option<Weight>> {
        let (is_bytes, is_fp8) = (*codes.format() == registry::I8, *codes.format() == registry::F8_E4M3);
        let (original, packing, scale) = if let Some(stem) = name.strip_suffix(".qweight") {
            (format!("{stem}.weight"), self.gptq_or_awq(stem, codes)?, None)
        } else if let Some(original) = name.strip_suffix("_blocks") {
            (original.into(), Packing::Mxfp4 { codes, scales: self.need(original, "_scales")? }, None)
        } else if let Some(original) = name.strip_suffix("_packed") {
            let packing =
                if is_bytes { self.fp4(original, codes)? } else { self.compressed_integers(original, codes)? };
            (original.into(), packing, self.scalar(original, "_global_scale")?.map(f32::recip))
        } else if is_bytes
            && self.tensors.get(&format!("{name}_scale")).is_some_and(|scales| scales.format().block_bytes() > 1)
        {
            (name.into(), self.signed_bytes(name, codes)?, None)
        } else if is_bytes && self.tensors.contains_key(&format!("{name}_scale")) {
            (name.into(), self.fp4(name, codes)?, self.scalar(name, "_scale_2")?)
        } else if is_fp8 && let Some(scales) = self.take(name, "_scale_inv").or_else(|| self.take(name, "_scale")) {
            if scales.weights() == 1 && scales.format().can_decode() {
                return Ok(Some(Weight { tensor: codes, scale: Some(scales.to_vec()?[0]) }));
            }
            (name.into(), Packing::Blocks { block: self.block(&codes, &scales), weights: codes, scales }, None)
        } else {
            return Ok(None);
        };
        ensure!(scale.is_none_or(f32::is_normal), Damaged, "its scale is zero, or too small");
        let tensor = Tensor::unpacked(packing).ok_or_else(misfit)?.renamed(&original);
        Ok(Some(Weight { tensor, scale }))
    }

    fn take(&mut self, stem: &str, suffix: &str) -> Option<Tensor> {
        let name = format!("{stem}{suffix}");
        self.tensors.get(&name).cloned().inspect(|_| _ = self.used.insert(name))
    }

    fn need(&mut self, stem: &str, suffix: &str) -> Result<Tensor> {
        self.take(stem, suffix).ok_or_else(|| error!(Damaged, "there is no {stem}{suffix} to go with it"))
    }

    fn scalar(&mut self, stem: &str, suffix: &str) -> Result<Option<f32>> {
        let Some(tensor) = self.take(stem, suffix) else { return Ok(None) };
        ensure!(tensor.weights() == 1, Unsupported, "{stem}{suffix} has more than one value");
        Ok(Some(tensor.to_vec()?[0]))
    }

    fn fp4(&mut self, name: &str, codes: Tensor) -> Result<Packing> {
        let scales = self.need(name, "_scale")?;
        Ok(if *scales.format() == registry::I8 {
            Packing::Mxfp4 { codes, scales }
        } else {
            Packing::Nvfp4 { codes, scales }
        })
    }

    /// compressed-tensors' `int-quantized`, as in W8A8. FP4 has scales of one byte, and these have wider ones.
    fn signed_bytes(&mut self, name: &str, codes: Tensor) -> Result<Packing> {
        if let Some(zeros) = self.take(name, "_zero_point") {
            ensure!(zeros.bytes() <= codes.bytes(), Damaged, "it has more zero points than weights");
            let mut bytes = vec![0; zeros.bytes() as usize];
            zeros.read(0, &mut bytes)?;
            ensure!(bytes.iter().all(|&byte| byte == 0), Unsupported, "its int8 weights are not symmetric");
        }
        let scales = self.need(name, "_scale")?;
        Ok(Packing::Blocks { block: self.block(&codes, &scales), weights: codes, scales })
    }

    /// Rows and columns. The settings' own come first: where blocks overhang, the shapes alone would mislead.
    fn block(&self, weights: &Tensor, scales: &Tensor) -> [u64; 2] {
        let groups = self.settings["config_groups"].as_object().into_iter().flat_map(|groups| groups.values());
        let listed =
            groups.map(|group| &group["weights"]["block_structure"]).chain([&self.settings["weight_block_size"]]);
        let (rows, columns) = ((weights.rows() / weights.experts().max(1)).max(1), weights.row_length().max(1));
        let count = |[down, across]: [u64; 2]| rows.div_ceil(down) * columns.div_ceil(across) * weights.experts();
        let groups_of_rows = [1, (weights.weights() / scales.weights().max(1)).max(1)];
        let listed = listed.filter_map(|block| serde_json::from_value::<[u64; 2]>(block.clone()).ok());
        let mut blocks = listed.filter(|block| !block.contains(&0)).chain([[rows, columns]]);
        let block = blocks.find(|&block| count(block) == scales.weights());
        // Without a size for blocks, the scales must be of whole rows, or of parts of each.
        block.unwrap_or(if scales.weights() >= weights.rows() { groups_of_rows } else { [1, 1] })
    }

    fn compressed_integers(&mut self, name: &str, words: Tensor) -> Result<Packing> {
        let (scales, shape) = (self.need(name, "_scale")?, integers(&self.need(name, "_shape")?)?);
        let inputs = shape.get(1).map(|&inputs| inputs.into()).filter(|inputs| (1..MAX_INPUTS).contains(inputs));
        let inputs = inputs.ok_or_else(misfit)?;
        let zeros = self.take(name, "_zero_point").map(|words| Fields { words, order: Order::Rows });
        let (group_inputs, groups) = self.groups(inputs, &scales, name, "_g_idx")?;
        Ok(Packing::Integers(Integers {
            bits: bits(words.row_length(), inputs)?,
            codes: Fields { words, order: Order::Columns },
            is_symmetric: zeros.is_none(),
            are_zeros_lowered: false,
            inputs,
            scales,
            group_inputs,
            groups,
            zeros,
        }))
    }

    /// Both store every tensor with the outputs as its columns.
    fn gptq_or_awq(&mut self, stem: &str, codes: Tensor) -> Result<Packing> {
        let is_awq = self.settings["quant_method"] == "awq";
        let named = ["version", "checkpoint_format", "format"].into_iter().skip(usize::from(!is_awq));
        let layout = named.filter_map(|name| self.settings[name].as_str()).next().map(str::to_lowercase);
        let are_zeros_lowered = match (is_awq, layout.as_deref()) {
            (false, None | Some("gptq")) => true,
            (true, None | Some("gemm")) | (false, Some("gptq_v2")) => false,
            (_, Some(other)) => bail!(Unsupported, "it is packed as {other:?}, and qtool reads gemm, gptq and gptq_v2"),
        };
        let [words, scales, zeros] =
            [codes, self.need(stem, ".scales")?, self.need(stem, ".qzeros")?].map(Tensor::transposed);
        let (Some(words), Some(scales), Some(zeros)) = (words, scales, zeros) else { return Err(misfit()) };
        let bits = bits(zeros.rows(), scales.rows())?;
        ensure!(!is_awq || bits == 4, Unsupported, "it has {bits} bits, and AWQ's packing is of 4");
        let inputs = if is_awq { words.row_length() } else { words.row_length() * u64::from(32 / bits) };
        let (group_inputs, groups) = self.groups(inputs, &scales, stem, ".g_idx")?;

        // AutoGPTQ gave every matrix a bias, though the model has no place for most.
        let bias = self.tensors.get(&format!("{stem}.bias")).map(Tensor::to_vec).transpose()?;
        if bias.is_some_and(|bias| bias.iter().all(|&value| value == 0.0)) {
            self.take(stem, ".bias");
        }
        let (order, zeros_order) =
            if is_awq { (Order::EvenRowsFirst, Order::EvenRowsFirst) } else { (Order::Columns, Order::Rows) };
        Ok(Packing::Integers(Integers {
            codes: Fields { words, order },
            zeros: Some(Fields { words: zeros, order: zeros_order }),
            is_symmetric: !is_awq && self.settings["sym"] == true,
            bits,
            inputs,
            scales,
            group_inputs,
            groups,
            are_zeros_lowered,
        }))
    }

    /// The inputs in a group and, unless groups are runs, each input's group.
    fn groups(&mut self, inputs: u64, scales: &Tensor, stem: &str, suffix: &str) -> Result<(u64, Option<Vec<u32>>)> {
        let count = scales.row_length().max(1);
        let listed = self.settings["group_size"].as_u64().filter(|&size| size > 0 && inputs.div_ceil(size) == count);
        let size =
            listed.or((inputs > 0 && inputs.is_multiple_of(count)).then_some(inputs / count)).ok_or_else(misfit)?;
        let groups = self.take(stem, suffix).map(|groups| integers(&groups)).transpose()?;
        Ok((size, groups.filter(|groups| (0..).zip(groups).any(|(input, &group)| u64::from(group) != input / size))))
    }
}

/// From the number of words that so many codes take.
fn bits(words: u64, codes: u64) -> Result<u32> {
    let fits = |bits: &u32| codes.div_ceil(u64::from(32 / bits)) == words;
    [4, 8, 2].into_iter().find(fits).ok_or_else(|| error!(Unsupported, "its codes are not of 2, 4 or 8 bits"))
}

fn integers(tensor: &Tensor) -> Result<Vec<u32>> {
    let is_integers = [&registry::I32, &registry::I64].contains(&tensor.format());
    ensure!(is_integers && tensor.weights() < MAX_INPUTS, Damaged, "{} is not a list of integers", tensor.name());
    let mut bytes = vec![0; tensor.bytes() as usize];
    tensor.read(0, &mut bytes)?;
    let low_words = bytes.as_chunks().0.iter().step_by(tensor.format().block_bytes() / 4);
    Ok(low_words.map(|word| u32::from_le_bytes(*word)).collect())
}

fn misfit() -> crate::error::Error {
    error!(Damaged, "its shape and type do not fit those of its scales and zeros")
}
