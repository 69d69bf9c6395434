"""Time qtool on inputs of one size and of ten times that, with 256 file handles. Prints a Markdown table.

Each time is the least of three runs.
"""

import argparse
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

from common import Command, build_qtool, print_heading, print_row, run

WIDTH = 64


def write_model(path: Path, layers: int, experts: int = 0) -> Path:
    """A Llama of nine or ten tensors to a layer."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_types([gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256])
    in_layer: dict[str, tuple[int, ...]] = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    in_layer |= {f"attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
        in_layer |= {f"ffn_{name}_exps": (experts, WIDTH, WIDTH) for name in ("gate", "up", "down")}
        in_layer["ffn_gate_inp"] = (experts, WIDTH)
    else:
        in_layer |= {f"ffn_{name}": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    shapes = {"token_embd": (259, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in in_layer.items()}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.standard_normal(shape, dtype=np.float32) / 8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_text(path: Path, chunks: int) -> Path:
    path.write_bytes(np.random.default_rng(0).integers(97, 123, 600 * chunks, dtype=np.uint8).tobytes())
    return path


def write_rules(path: Path, model: Path) -> Path:
    """One for each tensor."""
    path.write_text("".join(f"{tensor.name}=q8_0\n" for tensor in gguf.GGUFReader(model).tensors))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    qtool = parser.parse_args().qtool or build_qtool()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    work = Path(tempfile.mkdtemp())

    def quantize(layers: int, *flags: str | Path | int, experts: int = 0) -> Command:
        model = write_model(work / "in.gguf", layers, experts)
        return [qtool, "quantize", model, "-o", work / f"out/{layers}.gguf", "--force", *flags]

    def sharded(scale: int, *flags: str) -> Command:
        command = quantize(33 * scale, "--to", "q4_0", "--split-max-tensors", 1, *flags)
        run(command)
        return command

    def read_shards(scale: int) -> Command:
        sharded(scale)
        return [qtool, "inspect", min((work / "out").iterdir()), "--check"]

    def with_rules(scale: int) -> Command:
        command = quantize(111 * scale, "--to", "q4_0")
        return [*command, "--tensor-type-file", write_rules(work / "rules.txt", work / "in.gguf")]

    def calibrated(chunks: int, experts: int = 0) -> Command:
        text = write_text(work / "text.txt", chunks)
        return quantize(4, "--to", "q4_0", "--calibrate", text, "--chunks", chunks, "--device", "cpu", experts=experts)

    cases: dict[str, Callable[[int], Command]] = {
        "1,000 tensors": lambda scale: quantize(111 * scale, "--to", "q4_0"),
        "1,000 tensors, equalized": lambda scale: quantize(111 * scale, "--to", "q4_0", "--equalize"),
        "1,000 tensors, to a size": lambda scale: quantize(111 * scale, "--target-bpw", 6),
        "1,000 rules and tensors": with_rules,
        "300 shards, replaced": sharded,
        "300 shards, resumed": lambda scale: sharded(scale, "--resume"),
        "300 shards, checked": read_shards,
        "32 chunks of text": lambda scale: calibrated(32 * scale),
        "64 experts, calibrated": lambda scale: calibrated(8, 64 * scale),
    }
    print_heading("Input", "Seconds", "With ten times as many", "Ratio")
    for name, case in cases.items():
        seconds = []
        for scale in (1, 10):
            shutil.rmtree(work / "out", ignore_errors=True)
            command, times = case(scale), []
            for _ in range(3):
                started = time.monotonic()
                run(command)
                times.append(time.monotonic() - started)
            seconds.append(min(times))
        print_row([name, *(f"{one:.3f}" for one in seconds), f"{seconds[1] / seconds[0]:.1f}"])
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
