"""Time calibration on a generated model of Llama-3-8B's shape, with the memory that it takes. Prints Markdown.

best    --best on the whole model, on the GPU
eighth  the same on an eighth of its layers and of its vocabulary, with as much text
layers  --calibrate on four of its layers, on the GPU and on the CPU

The model takes 16 GB in FOLDER. The card's memory is read from nvidia-smi.
"""

import argparse
import dataclasses
import os
import subprocess
import time
from pathlib import Path

import numpy as np

from common import Command, build_qtool, print_heading, print_row
from generated import SHAPES, words, write_model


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
    parser.add_argument("run", choices=["best", "eighth", "layers"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    args = parser.parse_args()
    model, text = args.folder / f"{args.run}.gguf", args.folder / "text.txt"
    qtool, shape = args.qtool or build_qtool(), SHAPES["llama-3-8b"]
    if args.run != "best":
        shape = dataclasses.replace(shape, layers=4, vocabulary=shape.vocabulary // (8 if args.run == "eighth" else 1))
    if not model.exists():
        write_model(model, shape, qtool, {})
    quantize: Command = [qtool, "quantize", model, args.folder / "out.gguf", "--to", "q4_k_m"]
    print_heading("Run", "Seconds", "Card, GB", "Host, GB")
    if args.run != "layers":
        measure("--best", [*quantize, "--force", "--best", "--chunks", "512", "--device", "gpu"])
        return
    text.write_text("".join(np.random.default_rng(0).choice(words(shape.vocabulary), 20_000)).replace("▁", " "))
    on_gpu, on_cpu = (
        measure(f"--calibrate, {device}", [*quantize, "--force", "--calibrate", text, "--device", device])
        for device in ("gpu", "cpu")
    )
    print(f"\nThe GPU is {on_cpu / on_gpu:.1f} times as fast as {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
