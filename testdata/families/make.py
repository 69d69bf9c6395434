"""Make the test data for each family: a tiny checkpoint's recipe, and the logits that transformers gives for it.

Needs `pip install torch transformers`. With names, makes only those. The tests build the same weights from NAME.json.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import transformers
from safetensors.numpy import load_file, save_file

HERE = Path(__file__).parent
TOKENS = [(7 * index * index + 3 * index) % 59 for index in range(32)]
NOISE_DEVIATION = 0.051

SIZES = {"vocab_size": 264, "bos_token_id": 261, "eos_token_id": 261, "pad_token_id": None}
LLAMA = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "max_position_embeddings": 128}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}
ROPE = {"rope_type": "default", "rope_theta": 50.0}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GRANITE = {"attention_multiplier": 0.4, "embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 1.5}
GRANITE_MOE = GRANITE | {"num_local_experts": 5, "num_experts_per_tok": 3, "intermediate_size": 32}
QWEN3_MOE = {"head_dim": 32, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}

# A name's first word is the model_type. "fused" saves experts as transformers holds them, not as they are published.
CASES: dict[str, dict[str, Any]] = {
    "gpt2": {"n_embd": 64, "n_layer": 4, "n_head": 4, "n_positions": 128},
    "granite": GRANITE | {"attention_bias": True, "mlp_bias": True},
    "granitemoe": GRANITE_MOE | {"tie_word_embeddings": True},
    "granitemoe-fused": GRANITE_MOE,
    "llama": {
        "rope_parameters": ROPE | LLAMA3_ROPE | {"original_max_position_embeddings": 32},
        "attention_bias": True,
        "mlp_bias": True,
    },
    "mistral": {
        "rope_parameters": ROPE | {"rope_type": "linear", "factor": 4.0},
        "head_dim": 32,
        "sliding_window": None,
    },
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 32},
    "qwen3_moe": QWEN3_MOE | {"norm_topk_prob": True},
    "qwen3_moe-fused": QWEN3_MOE | {"norm_topk_prob": True},
    "smollm3": {},
}


def noise(seed: int, count: int) -> npt.NDArray[np.float32]:
    """As `noise` in tests/qtool/support/seeded.rs."""
    mask, sums = (1 << 64) - 1, []
    state = (seed * 0x9E3779B97F4A7C15) & mask | 1
    for _ in range(count):
        state ^= (state << 13) & mask
        state ^= state >> 7
        state ^= (state << 17) & mask
        sums.append(sum(state.to_bytes(8, "little")))
    return np.array([(total - 1020) / 4096 for total in sums], dtype=np.float32)


def recipe(name: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Matrices this large, and noise on every norm and bias, make the logits depend on every part."""
    is_gain = len(shape) == 1 and name.endswith("weight")
    deviation = 0.3 if len(shape) == 1 else 1.5 / 64**0.5
    return {"name": name, "shape": shape, "mean": float(is_gain), "scale": round(deviation / NOISE_DEVIATION, 1)}


def make(case: str, folder: Path) -> None:
    model_type = case.split("-")[0]
    settings = CASES[case] if model_type == "gpt2" else LLAMA | {"rope_parameters": ROPE} | CASES[case]
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(model_type, **SIZES, **settings)
    )
    model.save_pretrained(folder, save_original_format=not case.endswith("fused"))

    file = folder / "model.safetensors"
    tensors = [recipe(name, weights.shape) for name, weights in sorted(load_file(file).items())]
    weights = {
        tensor["name"]: tensor["mean"]
        + np.float32(tensor["scale"]) * noise(seed, np.prod(tensor["shape"])).reshape(tensor["shape"])
        for seed, tensor in enumerate(tensors, 1)
    }
    save_file(weights, file, {"format": "pt"})
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if any(report.values()):
        raise SystemExit(f"{case}: transformers did not load every tensor: {report}")
    with torch.no_grad():
        # The positions that llama-perplexity scores.
        logits = model.eval()(torch.tensor([TOKENS])).logits[0, len(TOKENS) // 2 : -1]
    logits.numpy().astype("<f4").tofile(HERE / f"{case}.logits.f32")

    config = json.dumps(json.loads((folder / "config.json").read_text()))
    lines = ",\n".join(json.dumps(tensor) for tensor in tensors)
    (HERE / f"{case}.json").write_text(f'{{"config": {config},\n"tokens": {TOKENS},\n"tensors": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    for wanted in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            make(wanted, Path(scratch))
