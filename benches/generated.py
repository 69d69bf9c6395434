"""Write a model of a real one's shape with random weights, for timing.

A quantized one is written as blocks, so it takes only its own size on the disk.
"""

import argparse
import functools
import itertools
import json
import math
import string
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from common import build_qtool

HEAD = 128
# Every matrix is cut from one pool of normal values, since drawing 8 billion takes minutes. Its rows are a prime.
POOL = 4099, 4096
FLOATS = {"f32": np.float32, "f16": np.float16}


@dataclass
class Shape:
    family: str
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    experts: int = 0
    used: int = 0

    def tensors(self) -> dict[str, tuple[int, ...]]:
        width, stack = self.width, (self.experts,) if self.experts else ()
        queries, keys, suffix = self.heads * HEAD, self.key_heads * HEAD, "_exps" if self.experts else ""
        in_layer: dict[str, tuple[int, ...]] = {"attn_norm": (width,), "ffn_norm": (width,)}
        in_layer |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
        in_layer |= {"attn_output": (width, queries), f"ffn_down{suffix}": (*stack, width, self.hidden)}
        in_layer |= {f"ffn_{name}{suffix}": (*stack, self.hidden, width) for name in ("gate", "up")}
        if self.experts:
            in_layer |= {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,), "ffn_gate_inp": (self.experts, width)}
        shapes = {"token_embd": (self.vocabulary, width), "output_norm": (width,), "output": (self.vocabulary, width)}
        shapes |= {f"blk.{layer}.{name}": shape for layer in range(self.layers) for name, shape in in_layer.items()}
        return {f"{name}.weight": shape for name, shape in shapes.items()}


SHAPES = {
    "llama-3-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128_256),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 151_936, experts=128, used=8),
    "small": Shape("llama", 8, 1024, 2048, 8, 2, 4096),
}


def words(vocabulary: int) -> list[str]:
    """Each is a shorter one and a letter, so that any text of them is tokenized as it was written."""
    spellings = (
        letters for length in range(1, 5) for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    return ["▁" + "".join(letters) for letters in itertools.islice(spellings, vocabulary - 3 - 256 - 27)]


def new_writer(path: Path, shape: Shape) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, shape.family)
    writer.add_block_count(shape.layers)
    writer.add_context_length(32_768)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500_000)
    writer.add_string("qtool.turbo3.layout", "wht128-4x32x14")
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.used)
        writer.add_expert_feed_forward_length(shape.hidden)
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*special, "▁", *string.ascii_lowercase, *words(shape.vocabulary)])
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (shape.vocabulary - len(kinds)))
    writer.add_token_scores([-float(rank) for rank in range(shape.vocabulary)])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    return writer


def ask(qtool: Path, *arguments: str | Path) -> dict[str, Any]:
    done = subprocess.run([qtool, *arguments, "--json", "-q"], check=True, stdout=subprocess.PIPE)
    return dict(json.loads(done.stdout))


@functools.cache
def pool(qtool: Path, kind: str) -> NDArray[np.uint8]:
    """[row][byte]"""
    values = np.random.default_rng(0).standard_normal(POOL, dtype=np.float32) / 64
    if kind in FLOATS:
        return values.astype(FLOATS[kind]).view(np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        floats, blocks = Path(folder, "floats.gguf"), Path(folder, "blocks.gguf")
        writer = gguf.GGUFWriter(floats, "pool")
        writer.add_tensor("blk.0.ffn_up.weight", values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        ask(qtool, "quantize", floats, blocks, "--to", kind, "--pure", "--no-equalize")
        [tensor] = ask(qtool, "inspect", blocks)["tensors"]
        return np.fromfile(blocks, np.uint8, tensor["bytes"], offset=tensor["offset"]).reshape(POOL[0], -1)


def write_model(path: Path, shape: Shape, qtool: Path, types: dict[str, str], is_hollow: bool = False) -> None:
    """Matrices that `types` does not name are f16. A hollow model's weights are a hole in the file."""
    writer, formats = new_writer(path, shape), {row["name"]: row for row in ask(qtool, "formats")["formats"]}
    tensors = []
    for name, sizes in shape.tensors().items():
        kind = types.get(name, "f32" if len(sizes) == 1 or "gate_inp" in name else "f16")
        size = math.prod(sizes) // formats[kind]["block_weights"] * formats[kind]["block_bytes"]
        writer.add_tensor_info(name, sizes, np.dtype(np.float32), size, raw_dtype=formats[kind]["gguf_id"])
        tensors.append((kind, size, len(sizes) == 1))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    rng = np.random.default_rng(0)
    with path.open("r+b") as file:
        file.seek(-(-path.stat().st_size // 32) * 32)
        for kind, size, is_norm in tensors:
            end = file.tell() + size
            while file.tell() < end and not is_hollow:
                rows = np.ones(size // 4, np.float32) if is_norm else pool(qtool, kind)[rng.integers(POOL[0]) :]
                file.write(rows.reshape(-1).view(np.uint8)[: end - file.tell()].data)
            file.seek(end + -end % 32)
        file.truncate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("preset", help="as for qtool quantize --to")
    parser.add_argument("output", type=Path)
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    args = parser.parse_args()
    qtool, shape = args.qtool or build_qtool(), SHAPES[args.shape]
    write_model(args.output, shape, qtool, {}, is_hollow=True)
    plan = ask(qtool, "quantize", args.output, "--to", args.preset, "--dry-run", "--no-equalize")
    write_model(args.output, shape, qtool, {tensor["name"]: tensor["to"] for tensor in plan["tensors"]})


if __name__ == "__main__":
    main()
