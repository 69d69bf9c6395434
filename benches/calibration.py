"""Time calibration on a generated model of Llama-3-8B's shape, with the memory that it takes. Prints Markdown.

best    --best on the whole model, on the GPU
layers  --calibrate on four of its layers, on the GPU and on the CPU

The model takes 16 GB in FOLDER. The card's memory is read from nvidia-smi.
"""

import argparse
import itertools
import os
import string
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np

from common import Command, build_qtool, print_heading, print_row

WIDTH, HIDDEN, HEADS, KEY_HEADS, LAYERS, VOCABULARY = 4096, 14336, 32, 8, 32, 128256
# Every matrix is cut from one pool of normal values, since drawing 8 billion takes minutes. Its length is prime.
POOL = 67_108_859


def words() -> list[str]:
    """Each is a shorter one and a letter, so that any text of them is tokenized as it was written."""
    spellings = (
        letters for length in range(1, 5) for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    return ["▁" + "".join(letters) for letters in itertools.islice(spellings, VOCABULARY - 3 - 256 - 27)]


def write_model(path: Path, layers: int) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500_000)
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*special, "▁", *string.ascii_lowercase, *words()])
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (VOCABULARY - len(kinds)))
    writer.add_token_scores([-float(rank) for rank in range(VOCABULARY)])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)

    keys = WIDTH // HEADS * KEY_HEADS
    in_layer: dict[str, tuple[int, ...]] = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    in_layer |= {"attn_q": (WIDTH, WIDTH), "attn_k": (keys, WIDTH), "attn_v": (keys, WIDTH)}
    in_layer |= {"attn_output": (WIDTH, WIDTH), "ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH)}
    in_layer |= {"ffn_down": (WIDTH, HIDDEN)}
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,), "output": (VOCABULARY, WIDTH)}
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in in_layer.items()}
    for name, shape in shapes.items():
        kind = np.dtype(np.float16 if len(shape) > 1 else np.float32)
        writer.add_tensor_info(f"{name}.weight", shape, kind, int(np.prod(shape)) * kind.itemsize)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    pool = np.tile((rng.standard_normal(POOL, dtype=np.float32) * WIDTH**-0.5).astype(np.float16), 2)
    for shape in shapes.values():
        start, count = rng.integers(POOL), int(np.prod(shape))
        values = pool[start : start + count] if count <= POOL else np.resize(pool[start : start + POOL], count)
        writer.write_tensor_data(values.reshape(shape) if len(shape) > 1 else np.ones(shape, np.float32))
    writer.close()


def measure(name: str, command: Command) -> float:
    """Prints a row, and returns the seconds."""
    watch = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=250"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher:
        started = time.monotonic()
        _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, str(command[0]), [str(word) for word in command]), 0)
        seconds = time.monotonic() - started
        watcher.terminate()
        mebibytes = [int(line) for line in watcher.communicate()[0].split()]
    if status != 0:
        raise SystemExit(f"{name} failed")
    on_card, on_host = (max(mebibytes) - min(mebibytes)) * 2**20, usage.ru_maxrss * 2**10
    print_row([name, f"{seconds:.1f}", f"{on_card / 1e9:.1f}", f"{on_host / 1e9:.1f}"])
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", choices=["best", "layers"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    args = parser.parse_args()
    model, text = args.folder / f"{args.run}.gguf", args.folder / "text.txt"
    if not model.exists():
        write_model(model, LAYERS if args.run == "best" else 4)
    quantize: Command = [args.qtool or build_qtool(), "quantize", model, args.folder / "out.gguf", "--to", "q4_k_m"]
    print_heading("Run", "Seconds", "Card, GB", "Host, GB")
    if args.run == "best":
        measure("--best", [*quantize, "--force", "--best", "--device", "gpu"])
        return
    text.write_text("".join(np.random.default_rng(0).choice(words(), 20_000)).replace("▁", " "))
    on_gpu, on_cpu = (
        measure(f"--calibrate, {device}", [*quantize, "--force", "--calibrate", text, "--device", device])
        for device in ("gpu", "cpu")
    )
    print(f"\nThe GPU is {on_cpu / on_gpu:.1f} times as fast as {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
