"""How often `qtool bench --against` gives each verdict on a busy machine, for equal kernels and for one 15% slower."""

import argparse
import collections
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "kernels"
VERDICTS = {0: "passed", 1: "failed", 2: "undecided"}


def write_kernel(folder: Path, repeats: int) -> Path:
    """The example's product, summed so many times and divided by that, so that its time follows the number."""
    shader = (EXAMPLE / "q4_0_matvec.wgsl").read_text()
    loop = "for (var block = thread; block < params.blocks_per_row; block += THREADS) {"
    repeated = f"for (var turn = thread; turn < {repeats}u * params.blocks_per_row; turn += THREADS) {{"
    shader = shader.replace(loop, repeated + " let block = turn % params.blocks_per_row;")
    folder.mkdir()
    (folder / "q4_0_matvec.wgsl").write_text(shader.replace("= total;", f"= total / {repeats}.0;"))
    (folder / "kernel.toml").write_text((EXAMPLE / "right.toml").read_text())
    return folder


def compare(qtool: str, new: Path, old: Path) -> tuple[str, float]:
    """The verdict, and by how many percent the new kernel was slower."""
    command = [qtool, "bench", "--kernel", str(new), "--against", str(old), "--shape", "64x1024", "--tokens", "1"]
    run = subprocess.run([*command, "--max-regression", "5", "--json"], capture_output=True, check=False)
    return VERDICTS[run.returncode], json.loads(run.stdout)["gate"]["changes"][0]["slower_percent"]


def load(seed: int) -> None:
    """Keeps a core busy for two thirds of the time, in bursts of up to a second."""
    rng = random.Random(seed)
    while True:
        end = time.monotonic() + rng.random()
        while time.monotonic() < end:
            pass
        time.sleep(rng.random() / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qtool", default="target/release/qtool")
    parser.add_argument("--runs", type=int, default=40)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        old, equal, slower = (
            write_kernel(Path(work, name), repeats) for name, repeats in [("old", 20), ("equal", 20), ("slower", 23)]
        )
        print(f"With no load, the slower kernel takes {compare(args.qtool, slower, old)[1]:+.1f}%.")
        for seed in range(os.cpu_count() or 1):
            multiprocessing.Process(target=load, args=(seed,), daemon=True).start()
        for new in (equal, slower):
            started = time.monotonic()
            verdicts, changes = zip(*(compare(args.qtool, new, old) for _ in range(args.runs)), strict=True)
            seconds = (time.monotonic() - started) / args.runs
            counts = dict(collections.Counter(verdicts))
            print(f"{new.name}: {counts}; median change {statistics.median(changes):+.1f}%; {seconds:.1f} s a run")


if __name__ == "__main__":
    main()
