"""Make the test data for each projector: a tiny checkpoint's recipe, and what llama.cpp's converter makes of it.

Needs `pip install torch transformers gguf`, and llama.cpp's source in LLAMA_CPP_SOURCE. With names, makes only those.
"""

import copy
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import transformers
from make import GEMMA3, GEMMA4, LFM2, LLAMA, QWEN35, ROPE, SIZES, noise, write_parts
from safetensors.numpy import load_file, save_file

HERE = Path(__file__).parent.parent / "projectors"
PICTURES = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.25]}
IMAGE_BREAK = {"id": 262, "content": "[IMG_BREAK]", "special": True}

TEXT = SIZES | LLAMA | {"rope_parameters": ROPE}
# The converter knows no matrix of the projector whose number is beyond the count of blocks.
TOWER = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 4}
SIGLIP = TOWER | {"image_size": 16}
PIXTRAL = TOWER | {"model_type": "pixtral", "image_size": 32}
QWEN = {"hidden_size": 32, "intermediate_size": 40, "depth": 3, "num_heads": 2, "patch_size": 4}
QWEN |= {"out_hidden_size": 64, "num_position_embeddings": 16}
QWEN_ROPE = ROPE | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
GEMMA4_TEXT = TEXT | GEMMA4 | {"hidden_size_per_layer_input": 0}
GEMMA4_TOWER = TOWER | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 160, "patch_size": 8}

# A name's first word is the model_type. Then its settings, and its processor's.
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "gemma3": (
        {"text_config": TEXT | GEMMA3 | {"num_hidden_layers": 6, "rope_parameters": None}}
        | {"vision_config": SIGLIP, "mm_tokens_per_image": 4},
        {"image_seq_length": 4},
    ),
    "gemma4": (
        {"text_config": GEMMA4_TEXT, "vision_config": GEMMA4_TOWER | {"use_clipped_linears": True}}
        | {
            "audio_config": {
                "hidden_size": 32,
                "num_hidden_layers": 2,
                "num_attention_heads": 2,
                "output_proj_dims": 96,
            }
        },
        {},
    ),
    "gemma4-silent": ({"text_config": GEMMA4_TEXT, "vision_config": GEMMA4_TOWER | {"standardize": True}}, {}),
    "idefics3": ({"text_config": TEXT, "vision_config": SIGLIP}, {"size": {"longest_edge": 32}}),
    "lfm2_vl": (
        {"text_config": TEXT | LFM2, "vision_config": TOWER | {"patch_size": 16, "vision_use_head": False}}
        | {"projector_hidden_size": 96},
        {"resample": 3, "max_tiles": 4},
    ),
    "llava": (
        {"text_config": TEXT | {"model_type": "mistral"}, "vision_config": PIXTRAL}
        | {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"},
        {},
    ),
    "mistral3": (
        {"text_config": TEXT | {"model_type": "ministral3", "head_dim": 16}}
        | {"vision_config": PIXTRAL | {"hidden_act": "silu"}},
        {},
    ),
    "qwen3_5": ({"text_config": TEXT | QWEN35, "vision_config": QWEN}, {}),
    "qwen3_vl": (
        {"text_config": TEXT | {"head_dim": 16, "rope_parameters": QWEN_ROPE}}
        | {"vision_config": QWEN | {"deepstack_visual_indexes": [0, 2]}},
        {},
    ),
}


def recipe(name: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Gains are near 1, and clamps are wide and on the right side of 0."""
    mean = {"_min": -9.0, "_max": 9.0}.get(name[-4:], float(len(shape) == 1 and not name.endswith("bias")))
    return {"name": name, "shape": shape, "mean": mean, "scale": 2.0}


def as_published(name: str) -> str:
    """The converter knows only the names that were published, and not those that transformers 5 saves."""
    is_siglip = any(f"vision_tower.{part}" in name for part in ("embeddings", "encoder", "post_layernorm", "head"))
    return name.replace("vision_tower.", "vision_tower.vision_model.") if is_siglip else name


def converted(folder: Path) -> dict[str, Any]:
    converter, file = Path(os.environ["LLAMA_CPP_SOURCE"], "convert_hf_to_gguf.py"), folder / "mmproj.gguf"
    command: list[str | Path] = [sys.executable, converter, folder, "--mmproj", "--outtype", "f32", "--outfile", file]
    subprocess.run(command, check=True)
    reader = gguf.GGUFReader(file)
    tensors = {
        tensor.name: [tensor.shape.tolist(), tensor.tensor_type.name, hashlib.sha256(tensor.data.data).hexdigest()[:16]]
        for tensor in reader.tensors
    }
    # An exponential's last bit differs between libraries.
    values = {tensor.name: tensor.data.tolist() for tensor in reader.tensors if "per_dim_scale" in tensor.name}
    keys = {key: field.contents() for key, field in reader.fields.items() if key.startswith("clip.")}
    return {"keys": keys, "tensors": tensors} | ({"values": values} if values else {})


def make(case: str, folder: Path) -> None:
    model_type, (settings, processor) = case.split("-")[0], copy.deepcopy(CASES[case])
    config = transformers.AutoConfig.for_model(model_type, **settings)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)

    file = folder / "model.safetensors"
    tensors = [recipe(name, weights.shape) for name, weights in sorted(load_file(file).items())]
    weights = {}
    for seed, tensor in enumerate(tensors, 1):
        values = tensor["mean"] + np.float32(tensor["scale"]) * noise(seed, int(np.prod(tensor["shape"])))
        name = as_published(tensor["name"]) if model_type in ("gemma3", "lfm2_vl") else tensor["name"]
        # The converter finds the embedding of [IMG_BREAK] only under this name.
        is_embedding = name.endswith("embed_tokens.weight") and model_type in ("llava", "mistral3")
        weights["model.embed_tokens.weight" if is_embedding else name] = values.reshape(tensor["shape"])
    save_file(weights, file, {"format": "pt"})
    (folder / "preprocessor_config.json").write_text(json.dumps(PICTURES | processor))
    (folder / "tokenizer_config.json").write_text("{}")
    (folder / "tokenizer.json").write_text(json.dumps({"added_tokens": [IMAGE_BREAK]}))

    parts = {"config": json.loads((folder / "config.json").read_text()), "processor": PICTURES | processor}
    parts |= {"tensors": tensors, "converted": converted(folder)}
    write_parts(HERE / f"{case}.json", parts)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            make(wanted, Path(scratch))
