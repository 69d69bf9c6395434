"""A harness in Python: every op, with NumPy and the decoders of the gguf package (pip install gguf numpy).

It answers qtool; or, given the folders of exported cases, runs those. docs/kernels.md describes the protocol.
"""

import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Inputs(NamedTuple):
    floats: Floats
    indices: NDArray[np.uint32]
    mask: NDArray[np.float16]
    sinks: Floats


class Case:
    def __init__(self, folder: Path) -> None:
        self.fields = dict(line.split(" ", 1) for line in (folder / "case.txt").read_text().splitlines())
        self.op, sets = self.fields["op"], self.size("sets")

        def of_sets(name: str, dtype: str) -> NDArray[Any]:
            path = folder / name
            return np.fromfile(path, dtype).reshape(sets, -1) if path.exists() else np.empty((sets, 0), dtype)

        files = ("input.bin", "<f4"), ("indices.bin", "<u4"), ("mask.bin", "<f2"), ("sinks.bin", "<f4")
        self.sets = [Inputs(*arrays) for arrays in zip(*(of_sets(*file) for file in files), strict=True)]
        blocks = np.fromfile(folder / "weights.bin", np.uint8)
        weight_bytes = self.size("matrices") * self.size("distinct_rows") * self.size("row_bytes")
        self.blocks = self.all_rows(blocks[:weight_bytes].reshape(self.size("matrices"), -1, self.size("row_bytes")))
        self.weights = self.decode(blocks[:weight_bytes], "format")
        self.values = self.decode(blocks[weight_bytes:], "value_format") if self.op == "attention" else self.weights

    def size(self, key: str) -> int:
        return int(self.fields[key])

    def type(self, key: str) -> gguf.GGMLQuantizationType:
        return gguf.GGMLQuantizationType[self.fields[key].upper()]

    def all_rows(self, distinct: NDArray[Any]) -> NDArray[Any]:
        return distinct[:, np.arange(self.size("rows")) % self.size("distinct_rows")]

    def decode(self, blocks: NDArray[np.uint8], key: str) -> Floats:
        """[matrix][row][column]"""
        rows = blocks.reshape(self.size("matrices"), self.size("distinct_rows"), -1)
        return self.all_rows(gguf.quants.dequantize(rows, self.type(key)))

    def compute(self, inputs: Inputs) -> Floats:
        weights, x, indices = self.weights, inputs.floats.reshape(-1, self.size("cols")), inputs.indices
        ops: dict[str, Callable[[], Floats]] = {
            "dequant": lambda: weights[0],
            "get_rows": lambda: weights[0][indices],
            "matvec": lambda: x @ weights[0].T,
            "matmul": lambda: x @ weights[0].T,
            "swiglu": lambda: silu(x @ weights[0].T) * (x @ weights[1].T),
            "scores": lambda: x.reshape(len(weights), -1, x.shape[1]) @ weights.mT,
            "experts": lambda: weights[indices.reshape(len(x), -1)] @ x[:, None, :, None],
            "attention": lambda: self.attend(x, inputs),
            "set_rows": lambda: self.set_rows(x, indices),
        }
        return np.asarray(ops[self.op](), np.float32)

    def attend(self, queries: Floats, inputs: Inputs) -> Floats:
        (key_heads, keys, size), tokens = self.weights.shape, len(inputs.indices)
        scores = queries.reshape(tokens, key_heads, -1, size) @ self.weights.mT / np.sqrt(size)
        if cap := self.size("softcap"):
            scores = cap * np.tanh(scores / cap)
        causal = np.where(np.arange(keys) < inputs.indices[:, None], 0, -np.inf)
        scores += (inputs.mask if self.size("mask") else causal).reshape(tokens, 1, 1, keys)
        # With no sinks, a very low one makes a token that sees no key give zeros.
        sinks = inputs.sinks.reshape(key_heads, -1, 1) if self.size("sinks") else -1e30
        top = np.maximum(scores.max(-1, keepdims=True), sinks)
        weights = np.exp(scores - top)
        return np.asarray(weights / (weights.sum(-1, keepdims=True) + np.exp(sinks - top)) @ self.values, np.float32)

    def set_rows(self, x: Floats, rows: NDArray[np.uint32]) -> Floats:
        """The cache's bytes, in whole words."""
        cache = self.blocks[0].copy()
        cache[rows] = gguf.quants.quantize(x, self.type("format")).view(np.uint8)
        return np.frombuffer(cache.tobytes() + bytes(-cache.size % 4), np.float32)


def silu(x: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(x / (1 + np.exp(-x)), np.float32)


def answer(request: str, folder: Path) -> str:
    try:
        case = Case(folder)
    except (KeyError, NotImplementedError):
        return "unsupported gguf cannot decode it"
    if request == "time":
        seconds = timeit.repeat(lambda: case.compute(case.sets[0]), number=3, repeat=9)
        return "times " + " ".join(f"{1e6 * each / 3:.3f}" for each in seconds)
    np.stack(list(map(case.compute, case.sets))).tofile(folder / "output.bin")
    return "done"


def main() -> None:
    for exported in map(Path, sys.argv[1:]):
        if answer("run", exported) != "done":
            (exported / "unsupported.txt").touch()
    if len(sys.argv) == 1:
        print("qtool device NumPy\nqtool kind cpu\nqtool clock wall clock\nqtool ready 1", flush=True)
        for line in sys.stdin:
            request, folder = line.rstrip("\n").split(" ", 1)
            print("qtool", answer(request, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
