//! Each way to pack a checkpoint's matrices, written here with no code of qtool's, in every family.

use serde_json::json;

use crate::support::checkpoint;
use crate::support::seeded::{Family, mixed_safetensors, noise, stored};

/// The tensors that stand for a matrix of so many rows and columns, by suffix, and the weights that they mean.
type Packed = (Vec<(&'static str, &'static str, Vec<u64>, Vec<u8>)>, Vec<f32>);
type Packer = fn(u64, [u64; 2]) -> Packed;

fn draws(seed: u64, count: u64, below: u32) -> Vec<u32> {
    noise(seed, count).iter().map(|draw| (draw * 4096.0) as i32 as u32 % below).collect()
}

/// A scale for each block, as bytes and for each weight.
fn block_scales(seed: u64, [rows, columns]: [u64; 2], [height, width]: [u64; 2]) -> (Vec<u64>, Vec<f32>, Vec<f32>) {
    let shape = vec![rows.div_ceil(height), columns.div_ceil(width)];
    let scales = Vec::from_iter(draws(seed + 1, shape[0] * shape[1], 8).iter().map(|&draw| (8 + draw) as f32 / 8192.0));
    let of_weight = |index: u64| scales[(index / columns / height * shape[1] + index % columns / width) as usize];
    let each = (0..rows * columns).map(of_weight).collect();
    (shape, scales, each)
}

fn bytes_of(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn fp8_in_blocks(seed: u64, shape: [u64; 2]) -> Packed {
    let (grid, scales, each) = block_scales(seed, shape, [16, 16]);
    // Exponents from 8 to 11, and either sign.
    let codes = Vec::from_iter(
        draws(seed, shape[0] * shape[1], 64).iter().map(|draw| (draw / 32 * 128 + 64 + draw % 32) as u8),
    );
    let value = |code: u8| f32::from_bits(u32::from(code & 128) << 24 | (u32::from(code & 127) + (120 << 3)) << 20);
    let weights = codes.iter().zip(each).map(|(&code, scale)| value(code) * scale).collect();
    (vec![("weight", "F8_E4M3", shape.into(), codes), ("weight_scale_inv", "F32", grid, bytes_of(&scales))], weights)
}

fn int8_by_row(seed: u64, shape: [u64; 2]) -> Packed {
    let (grid, scales, each) = block_scales(seed, shape, [1, shape[1]]);
    let codes = Vec::from_iter(draws(seed, shape[0] * shape[1], 256).iter().map(|&draw| draw as u8));
    let weights = codes.iter().zip(each).map(|(&code, scale)| f32::from(code as i8) * scale).collect();
    (vec![("weight", "I8", shape.into(), codes), ("weight_scale", "F32", grid, bytes_of(&scales))], weights)
}

/// GPTQModel's first format, which takes 1 from each zero point by one subtraction on the whole word.
fn gptq(seed: u64, [rows, columns]: [u64; 2]) -> Packed {
    let (groups, at) = (columns / 32, |row: u64, column: u64, width: u64| (row * width + column) as usize);
    let (_, scales, each) = block_scales(seed, [rows, columns], [1, 32]);
    let (codes, zeros) = (draws(seed, rows * columns, 16), draws(seed + 2, rows * groups, 16));
    let word = |field: &dyn Fn(u64) -> u32| (0..8).map(|index| field(index) << (4 * index)).sum::<u32>();
    let code_word = |index: u64| word(&|field| codes[at(index % rows, index / rows * 8 + field, columns)]);
    let zero_word = |index: u64| word(&|field| zeros[at(index * 8 % rows + field, index * 8 / rows, groups)]);
    let zero_words = (0..groups * rows / 8).flat_map(|index| zero_word(index).wrapping_sub(0x1111_1111).to_le_bytes());
    let by_group = (0..groups * rows).map(|index| half::f16::from_f32(scales[at(index % rows, index / rows, groups)]));
    let weights = (0..each.len()).map(|index| (codes[index] as f32 - zeros[index / 32] as f32) * each[index]).collect();
    let parts = vec![
        (
            "qweight",
            "I32",
            vec![columns / 8, rows],
            (0..columns / 8 * rows).flat_map(|index| code_word(index).to_le_bytes()).collect(),
        ),
        ("qzeros", "I32", vec![groups, rows / 8], zero_words.collect()),
        ("scales", "F16", vec![groups, rows], by_group.flat_map(half::f16::to_le_bytes).collect()),
    ];
    (parts, weights)
}

fn nvfp4(seed: u64, [rows, columns]: [u64; 2]) -> Packed {
    const LEVELS: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let (codes, scales, whole) =
        (draws(seed, rows * columns, 16), draws(seed + 1, rows * columns / 16, 8), (1 + seed % 3) as f32 / 256.0);
    let weight = |(index, &code): (usize, &u32)| {
        LEVELS[code as usize % 8] * if code < 8 { whole } else { -whole } * (1.0 + scales[index / 16] as f32 / 8.0)
    };
    let parts = vec![
        ("weight", "U8", vec![rows, columns / 2], codes.chunks(2).map(|pair| (pair[0] | pair[1] << 4) as u8).collect()),
        (
            "weight_scale",
            "F8_E4M3",
            vec![rows, columns / 16],
            scales.iter().map(|&mantissa| 56 + mantissa as u8).collect(),
        ),
        ("weight_scale_2", "F32", vec![], bytes_of(&[whole])),
    ];
    (parts, codes.iter().enumerate().map(weight).collect())
}

/// Faults live where unpacking meets a family's reordering, splitting and stacking, or its draft layers.
#[test]
fn each_kind_imports_into_every_family_as_its_decoded_weights_do() {
    let int8 = json!({ "weights": { "num_bits": 8, "type": "int", "symmetric": true, "strategy": "channel" } });
    let kinds: [(Packer, _); 4] = [
        (fp8_in_blocks, json!({ "quant_method": "fp8", "weight_block_size": [16, 16] })),
        (
            int8_by_row,
            json!({ "quant_method": "compressed-tensors", "format": "int-quantized", "config_groups": { "all": int8 } }),
        ),
        (gptq, json!({ "quant_method": "gptq", "bits": 4, "group_size": 32, "sym": false })),
        (nvfp4, json!({ "quant_method": "modelopt", "quant_algo": "NVFP4" })),
    ];
    for (pack, settings) in kinds {
        let drafts = checkpoint::WITH_DRAFTS.map(|name| checkpoint::with_draft_layer(Family::named(name)));
        // transformers stores GPT-2's matrices by input, and quantizers by output.
        for mut family in Family::all().into_iter().filter(|family| family.name != "gpt2").chain(drafts) {
            let mut tensors = Vec::new();
            for (seed, tensor) in (0..).step_by(3).zip(&mut family.tensors) {
                let stem =
                    tensor.0.strip_suffix("weight").filter(|stem| stem.contains("_proj") && !stem.contains("eh_proj"));
                match (stem, &tensor.1[..]) {
                    (Some(stem), &[rows, columns]) if rows % 8 == 0 && columns % 32 == 0 => {
                        let parts;
                        (parts, tensor.2) = pack(seed, [rows, columns]);
                        tensors.extend(
                            parts
                                .into_iter()
                                .map(|(end, kind, shape, bytes)| (format!("{stem}{end}"), kind, shape, bytes)),
                        );
                    }
                    _ => tensors.push(stored(tensor, "F32")),
                }
            }
            let scratch = checkpoint::of_family(&family);
            family.write(&scratch.path("decoded"));
            family.config["quantization_config"] = settings.clone();
            scratch.write("model/config.json", family.config.to_string());
            scratch.write("model/model.safetensors", mixed_safetensors(tensors));
            let run = scratch.shell(
                "qtool quantize model out.gguf --to copy --split-max-tensors 20 -q >&2 && \
                 qtool inspect out-00001-*.gguf --check --against decoded --max-error 1e-6",
            );
            assert_eq!(run.code, Some(0), "{}, {settings}: {}{}", family.name, run.stdout, run.stderr);
        }
    }
}
