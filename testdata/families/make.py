"""Make the test data for each family: a tiny checkpoint's recipe, and the logits and gradients that transformers gives.

Needs `pip install torch transformers`. With names, makes only those. The tests build the same weights from NAME.json.
"""

import copy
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
# Far beyond every window, and every rope's original context.
MANY_TOKENS = [(7 * index * index + 3 * index + index // 59) % 59 for index in range(2500)]
TOKENS = MANY_TOKENS[:32]
NOISE_DEVIATION = 0.051

SIZES = {"vocab_size": 264, "bos_token_id": 261, "eos_token_id": 261, "pad_token_id": None}
LLAMA = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "max_position_embeddings": 128}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}
ROPE = {"rope_type": "default", "rope_theta": 50.0}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GRANITE = {"attention_multiplier": 0.4, "embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 1.5}
GRANITE_MOE = GRANITE | {"num_local_experts": 5, "num_experts_per_tok": 3, "intermediate_size": 32}
QWEN3_MOE = {"head_dim": 32, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
YARN = ROPE | {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 16}
DEEPSEEK = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
}
ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "routed_scaling_factor": 1.4}
GEMMA = {"head_dim": 16, "sliding_window": 7, "final_logit_softcapping": 6.0}
GEMMA3 = GEMMA | {"query_pre_attn_scalar": 16}
GEMMA3_ROPE = {"sliding_attention": ROPE, "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 200.0}}
GEMMA4_ROPE = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 200.0}
GEMMA4 = GEMMA | {"global_head_dim": 32, "layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA4 |= {"rope_parameters": {"sliding_attention": ROPE, "full_attention": GEMMA4_ROPE}}
LFM2 = {"layer_types": ["conv", "full_attention", "conv", "full_attention"]}
DELTA_NET = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "head_dim": 32}
DELTA_NET |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
QWEN35 = DELTA_NET | {"rope_parameters": ROPE | {"mrope_section": [2, 1, 1], "mrope_interleaved": True}}
QWEN3_VL = {"head_dim": 32, "rope_parameters": ROPE | {"mrope_section": [6, 5, 5], "mrope_interleaved": True}}
SHARED_EXPERT = QWEN3_MOE | {"shared_expert_intermediate_size": 64}
MAMBA_LAYERS = ["mamba", "attention", "mamba", "mamba"]
GRANITE_H = GRANITE_MOE | {"shared_intermediate_size": 64, "layer_types": MAMBA_LAYERS, "mamba_chunk_size": 16}
GRANITE_H |= {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 16, "position_embedding_type": "nope"}
NEMOTRON_H = {"head_dim": 16, "mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 16, "chunk_size": 16}

# For each multimodal model: its text model's type, and settings that make the rest small.
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}
QWEN_VISION = VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 64, "num_position_embeddings": 4}
MULTIMODAL: dict[str, tuple[str, dict[str, Any]]] = {
    "gemma3": ("gemma3_text", {"vision_config": VISION | {"image_size": 4}, "mm_tokens_per_image": 1}),
    "mistral3": ("ministral3", {"vision_config": VISION | {"image_size": 4, "head_dim": 8}}),
    "qwen3_5": ("qwen3_5_text", {"vision_config": QWEN_VISION}),
    "qwen3_vl": ("qwen3_vl_text", {"vision_config": QWEN_VISION | {"deepstack_visual_indexes": [0]}}),
    "qwen3_vl_moe": ("qwen3_vl_moe_text", {"vision_config": QWEN_VISION | {"deepstack_visual_indexes": []}}),
    "idefics3": ("llama", {"vision_config": VISION | {"image_size": 4}}),
}

# A name's first word is the model_type. "fused" saves experts as transformers holds them, not as they are published.
CASES: dict[str, dict[str, Any]] = {
    "deepseek_v3": DEEPSEEK
    | ROUTED
    | {"n_routed_experts": 6, "n_group": 3, "topk_group": 2, "first_k_dense_replace": 2, "q_lora_rank": 32}
    | {"rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}},
    "gemma3": GEMMA3 | {"rope_parameters": GEMMA3_ROPE, "num_hidden_layers": 6, "final_logit_softcapping": None},
    "gemma3_text": GEMMA3 | {"rope_parameters": GEMMA3_ROPE, "sliding_window_pattern": 2},
    "gemma4_text": GEMMA4
    | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 264}
    | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    "gemma4_text-experts": GEMMA4
    | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"enable_moe_block": True, "num_experts": 3, "top_k_experts": 2, "moe_intermediate_size": 32},
    "gemma4_unified_text": GEMMA4,
    "glm4_moe": ROUTED | {"head_dim": 32, "attention_bias": True, "use_qk_norm": True, "first_k_dense_replace": 2},
    "glm4_moe_lite": DEEPSEEK | ROUTED | {"q_lora_rank": None, "norm_topk_prob": False, "rms_norm_eps": 1e-6},
    # The indexer picks every key, even of the many tokens.
    "glm_moe_dsa": DEEPSEEK
    | ROUTED
    | {"q_lora_rank": 32, "first_k_dense_replace": 2, "index_topk": 4096, "index_head_dim": 64, "index_n_heads": 2},
    "gpt_oss": {"head_dim": 16, "sliding_window": 7, "num_local_experts": 3, "num_experts_per_tok": 2}
    | {"intermediate_size": 32, "rope_parameters": YARN},
    "gpt_oss-untruncated": {"head_dim": 16, "sliding_window": 7, "num_local_experts": 3, "num_experts_per_tok": 2}
    | {"intermediate_size": 32, "rope_parameters": YARN | {"truncate": False, "original_max_position_embeddings": 32}},
    "gpt2": {"n_embd": 64, "n_layer": 4, "n_head": 4, "n_positions": 128},
    "granite": GRANITE | {"attention_bias": True, "mlp_bias": True},
    "granitemoe": GRANITE_MOE | {"tie_word_embeddings": True},
    "granitemoe-fused": GRANITE_MOE,
    "granitemoehybrid": GRANITE_H,
    "granitemoehybrid-dense": GRANITE_H
    | {"num_local_experts": 0, "num_experts_per_tok": 0, "position_embedding_type": "rope"},
    "idefics3": {},
    "lfm2": LFM2 | {"intermediate_size": 130, "block_multiple_of": 32},
    "lfm2_moe": LFM2 | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "lfm3": {"head_dim": 32, "sliding_window": 7, "conv_L_cache": 4, "rope_parameters": GEMMA4["rope_parameters"]}
    | {"layer_types": ["conv", "sliding_attention", "conv", "full_attention"]},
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
    "minimax_m2": {"head_dim": 32, "num_local_experts": 3, "num_experts_per_tok": 2, "intermediate_size": 32}
    | {"rope_parameters": ROPE | {"partial_rotary_factor": 0.5}},
    "mistral4": DEEPSEEK
    | ROUTED
    | {
        "q_lora_rank": 32,
        "rope_parameters": YARN | {"llama_4_scaling_beta": 0.3, "mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "ministral3": {"head_dim": 16, "rope_parameters": YARN | {"llama_4_scaling_beta": 0.3, "beta_slow": 0.5}},
    "mistral3": {
        "head_dim": 16,
        "rope_parameters": YARN | {"llama_4_scaling_beta": 0.1, "mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "nemotron_h": NEMOTRON_H | {"n_groups": 1, "hybrid_override_pattern": "M-*M"},
    "nemotron_h-experts": NEMOTRON_H
    | ROUTED
    | {"n_groups": 3, "hybrid_override_pattern": "ME*E", "moe_shared_expert_intermediate_size": 64},
    "qwen2": {"tie_word_embeddings": True},
    "qwen2-yarn": {"rope_parameters": YARN | {"attention_factor": 1.1}},
    "qwen3": {"head_dim": 32},
    "qwen3_5": QWEN35,
    "qwen3_5_text": QWEN35 | {"tie_word_embeddings": True, "full_attention_interval": 2},
    "qwen3_5_moe_text": QWEN35 | SHARED_EXPERT,
    "qwen3_next": DELTA_NET | SHARED_EXPERT,
    "qwen3_moe": QWEN3_MOE | {"norm_topk_prob": True},
    "qwen3_moe-fused": QWEN3_MOE | {"norm_topk_prob": True},
    "qwen3_vl": QWEN3_VL,
    "qwen3_vl_moe": QWEN3_MOE | QWEN3_VL,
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


def recipe(model_type: str, name: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Matrices this large, and noise on every norm and bias, make the logits depend on every part."""
    adds_one = model_type.startswith(("gemma3", "qwen3_5", "qwen3_next")) and "linear_attn" not in name
    is_gain = len(shape) == 1 and name.endswith(("weight", "scale", "scalar", ".D")) and not adds_one
    deviation = 0.3 if len(shape) == 1 or "conv" in name.split(".")[-2] else 1.5 / 64**0.5
    return {"name": name, "shape": shape, "mean": float(is_gain), "scale": round(deviation / NOISE_DEVIATION, 1)}


def weights_of(tensors: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        it["name"]: it["mean"] + np.float32(it["scale"]) * noise(seed, np.prod(it["shape"])).reshape(it["shape"])
        for seed, it in enumerate(tensors, 1)
    }


def write_parts(path: Path, parts: dict[str, Any]) -> None:
    """As one JSON object, with a line for each part."""
    lines = (f'"{name}": {json.dumps(part, separators=(",", ":"))}' for name, part in parts.items())
    path.write_text("{" + ",\n".join(lines) + "}\n")


def make(case: str, folder: Path) -> None:
    model_type = case.split("-")[0]
    settings = SIZES | (CASES[case] if model_type == "gpt2" else LLAMA | {"rope_parameters": ROPE} | CASES[case])
    # transformers fills in the dictionaries that it is given.
    settings, kind = copy.deepcopy(settings), transformers.AutoModelForCausalLM
    if model_type == "mistral4":
        kind = transformers.AutoModelForPreTraining
    if model_type in MULTIMODAL:
        text_type, others = MULTIMODAL[model_type]
        settings = others | {"text_config": settings | {"model_type": text_type}}
        kind = transformers.AutoModelForImageTextToText
    model = kind.from_config(transformers.AutoConfig.for_model(model_type, **settings))
    model.save_pretrained(folder, save_original_format=not case.endswith("fused"))

    file = folder / "model.safetensors"
    tensors = [recipe(model_type, name, weights.shape) for name, weights in sorted(load_file(file).items())]
    save_file(weights_of(tensors), file, {"format": "pt"})
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if any(report.values()):
        raise SystemExit(f"{case}: transformers did not load every tensor: {report}")
    with torch.no_grad():
        # The positions that llama-perplexity scores.
        logits = model.eval()(torch.tensor([TOKENS])).logits[0, len(TOKENS) // 2 : -1]
        logits.numpy().astype("<f4").tofile(HERE / f"{case}.logits.f32")
        # GPT-2 has a table of positions, and nothing beyond it.
        if model_type != "gpt2":
            logits = model(torch.tensor([MANY_TOKENS])).logits[0, -2:]
            logits.numpy().astype("<f4").tofile(HERE / f"{case}.far.f32")

    # Of the summed cross-entropy, by the embeddings of the first four tokens.
    logits = model(torch.tensor([TOKENS]), use_cache=False).logits[0, :-1]
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(TOKENS[1:]), reduction="sum")
    [gradient] = torch.autograd.grad(loss, model.get_input_embeddings().weight)
    gradient[TOKENS[:4]].numpy().astype("<f4").tofile(HERE / f"{case}.gradients.f32")

    config = json.dumps(json.loads((folder / "config.json").read_text()))
    lines = ",\n".join(json.dumps(tensor) for tensor in tensors)
    (HERE / f"{case}.json").write_text(f'{{"config": {config},\n"tokens": {TOKENS},\n"tensors": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    for wanted in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            make(wanted, Path(scratch))
