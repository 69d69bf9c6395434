"""Time and memory on generated Qwen3 checkpoints with many experts. Prints Markdown tables.

It needs 20 GB of disk in --work, and `pip install safetensors ml_dtypes`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from common import BYTE_TOKENS, build_qtool, print_heading, print_row, run, timed

HEAD = 128


def layer_shapes(width: int, hidden: int, experts: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"mlp.gate": (experts, width)}
    shapes |= {f"self_attn.{name}_proj": (width, width) for name in "qkvo"}
    shapes |= {f"self_attn.{name}_norm": (HEAD,) for name in "qk"}
    shapes |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,))
    for expert in range(experts):
        shapes |= {f"mlp.experts.{expert}.{name}_proj": (hidden, width) for name in ["gate", "up"]}
        shapes[f"mlp.experts.{expert}.down_proj"] = (width, hidden)
    return shapes


def build(folder: Path, layers: int, width: int, hidden: int, experts: int) -> None:
    """A shard for each layer. Every matrix is another stretch of one pool of noise."""
    random = np.random.default_rng(1)
    pool = random.normal(0, 0.02, 2 * width * width).astype(ml_dtypes.bfloat16)
    shards = [
        {f"model.layers.{layer}.{name}": shape for name, shape in layer_shapes(width, hidden, experts).items()}
        for layer in range(layers)
    ]
    shards.append({"model.embed_tokens": (len(BYTE_TOKENS), width), "model.norm": (width,)})
    folder.mkdir()
    places: dict[str, str] = {}
    for number, shapes in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        tensors = {
            f"{name}.weight": pool[random.integers(width * width) :][: np.prod(shape)].reshape(shape)
            if len(shape) == 2
            else np.ones(shape, pool.dtype)
            for name, shape in shapes.items()
        }
        save_file(tensors, folder / file)
        places |= dict.fromkeys(tensors, file)
    config = {"model_type": "qwen3_moe", "num_hidden_layers": layers, "hidden_size": width, "head_dim": HEAD}
    config |= {"intermediate_size": hidden, "moe_intermediate_size": hidden, "num_experts": experts}
    config |= {"num_attention_heads": width // HEAD, "num_experts_per_tok": 8, "norm_topk_prob": True}
    config |= {"max_position_embeddings": 4096, "rms_norm_eps": 1e-6, "tie_word_embeddings": True}
    vocabulary = {"type": "BPE", "vocab": {token: index for index, token in enumerate(BYTE_TOKENS)}, "merges": []}
    tokenizer = {"model": vocabulary, "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False}}
    files = {"config": config, "tokenizer": tokenizer, "model.safetensors.index": {"weight_map": places}}
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--text", type=Path, required=True, help="text to calibrate on")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    args = parser.parse_args()
    qtool = args.qtool or build_qtool()

    with tempfile.TemporaryDirectory(dir=args.work) as scratch:
        folder, gguf, output = (Path(scratch, name) for name in ["large", "large.gguf", "out.gguf"])
        build(folder, layers=7, width=2048, hidden=768, experts=128)
        run([qtool, "quantize", folder, gguf, "--to", "copy"])
        print_heading(f"{gguf.stat().st_size / 1e9:.1f} GB to q4_k_m, from", "s", "MB")
        for name, source in [("its folder", folder), ("its GGUF", gguf)]:
            # The first run brings the input into the page cache.
            cost = [timed([qtool, "quantize", source, output, "--to", "q4_k_m", "--force"]) for _ in range(2)][1]
            print_row([name, f"{cost['seconds']:.1f}", f"{cost['megabytes']:.0f}"])

        print_heading("Experts", "MB to calibrate")
        for experts in [16, 128]:
            folder = Path(scratch, str(experts))
            build(folder, layers=2, width=512, hidden=256, experts=experts)
            flags = ["--to", "q4_k_m", "--force", "--calibrate", args.text, "--chunks", 8]
            print_row([experts, f"{timed([qtool, 'quantize', folder, output, *flags])['megabytes']:.0f}"])


if __name__ == "__main__":
    main()
