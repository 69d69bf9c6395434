"""Compare `qtool inspect --context` with the buffers that llama.cpp logs. Prints a Markdown table.

The models have the shapes of published ones and weights of zero, so they take no room on disk until they are converted.
It needs `pip install torch transformers`.
"""

import argparse
import json
import re
import struct
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from common import BYTE_TOKENS, build_qtool, print_heading, print_row, run

# transformers' defaults are those of a published model. These have fewer layers and experts.
MODELS: dict[str, dict[str, Any]] = {
    "dense": {"model_type": "llama", "num_hidden_layers": 2, "num_key_value_heads": 8},
    "sliding window": {"model_type": "gemma3_text", "num_hidden_layers": 6, "vocab_size": 65536},
    "latent": {"model_type": "glm4_moe_lite", "num_hidden_layers": 3, "n_routed_experts": 8, "vocab_size": 32000},
    "hybrid": {"model_type": "qwen3_next", "num_hidden_layers": 4, "num_experts": 16, "vocab_size": 32000},
}


def write_checkpoint(folder: Path, settings: dict[str, Any]) -> None:
    config = AutoConfig.for_model(**settings)
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    table, end = {}, 0
    routers = [(name, buffer) for name, buffer in model.named_buffers() if "correction_bias" in name]
    for name, tensor in [*model.named_parameters(), *routers]:
        table[name] = {"dtype": "F16", "shape": list(tensor.shape), "data_offsets": [end, end + 2 * tensor.numel()]}
        end += 2 * tensor.numel()
    header = json.dumps(table).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + end)
    vocabulary = {token: index for index, token in enumerate([*BYTE_TOKENS, "ab"])}
    words = {"type": "ByteLevel", "add_prefix_space": False}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": ["a b"]}, "pre_tokenizer": words}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def logged(llama: Path, model: Path, context: int) -> list[float]:
    """Weights, cache and working memory, in bytes."""
    flags = ["-dev", "none", "-fit", "off", "--no-repack", "--no-warmup", "-no-cnv", "-v", "-p", "a", "-n", "0"]
    log = run([llama / "bin/llama-completion", "-m", model, "-c", context, *flags]).stderr
    kinds = ["model", "KV|RS", "compute"]
    return [2**20 * sum(map(float, re.findall(rf" (?:{kind}) buffer size = +(\S+) MiB", log))) for kind in kinds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("others", type=Path, nargs="*", help="more GGUF files to compare on")
    parser.add_argument("--llama", type=Path, required=True, help="the folder that holds llama.cpp's bin/")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    parser.add_argument("--work", type=Path, required=True)
    args = parser.parse_args()
    qtool = args.qtool or build_qtool()
    models = {name: args.work / f"{settings['model_type']}.gguf" for name, settings in MODELS.items()}
    for name, path in models.items():
        if not path.exists():
            write_checkpoint(path.with_suffix(""), MODELS[name])
            run([qtool, "quantize", path.with_suffix(""), path, "--to", "q8_0", "--effort", "fast"])

    print_heading("Model", "Context", "Weights, MB", "Cache, MB", "Working, MB", "Total, qtool's over llama.cpp's")
    for name, path in (models | {path.stem: path for path in args.others}).items():
        for context in [4096, 65536]:
            theirs = logged(args.llama, path, context)
            memory = json.loads(run([qtool, "inspect", path, "--context", context, "--json"]).stdout)["memory"]
            ours = [memory[f"{part}_bytes"] for part in ["weights", "cache", "compute"]]
            cells = [f"{one / 1e6:.1f} / {other / 1e6:.1f}" for one, other in zip(ours, theirs, strict=True)]
            print_row([name, context, *cells, f"{sum(ours) / sum(theirs):.3f}"])


if __name__ == "__main__":
    main()
