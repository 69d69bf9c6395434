"""What the comparison scripts share."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What a byte-level vocabulary has for each byte.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_TOKENS = [chr(code) for code in [*PRINTABLE, *range(256, 512 - len(PRINTABLE))]]

Command = Sequence[str | Path | int]


def build_qtool() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked", "--quiet"], cwd=ROOT, check=True)
    return ROOT / "target" / "release" / "qtool"


def run(command: Command, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", env=env, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def timed(command: Command) -> dict[str, float]:
    """Seconds and peak resident megabytes, by GNU time, starting with nothing waiting to be written."""
    os.sync()
    seconds, kibibytes = run(["time", "-f", "%e %M", *command]).stderr.split()[-2:]
    return {"seconds": float(seconds), "megabytes": int(kibibytes) * 1.024e-3}


def llama_divergence(perplexity: Command) -> tuple[float, float]:
    """The mean and its standard error, from a llama-perplexity command that names a model and the original's logits."""
    mean, error = re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", run([*perplexity, "--kl-divergence"]).stdout)[0]
    return float(mean), float(error)


def print_heading(*cells: str) -> None:
    print()
    print_row(cells)
    print_row("---" for _ in cells)


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
