"""A harness in Python: every op, with NumPy and the decoders of the gguf package (pip install gguf numpy).

It answers qtool; or, given the folders of exported cases, runs those. docs/harnesses.md describes the protocol.
"""

import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Case:
    def __init__(self, folder: Path) -> None:
        self.fields = dict(line.split(" ", 1) for line in (folder / "case.txt").read_text().splitlines())
        self.op, sets = self.fields["op"], self.size("sets")
        self.inputs = np.fromfile(folder / "input.bin", "<f4").reshape(sets, self.size("input_floats"))
        self.indices = np.fromfile(folder / "indices.bin", "<u4").reshape(sets, self.size("indices"))
        blocks = np.fromfile(folder / "weights.bin", np.uint8)
        weight_bytes = self.size("matrices") * self.size("distinct_rows") * self.size("row_bytes")
        self.weights = self.decode(blocks[:weight_bytes], "format")
        self.values = self.decode(blocks[weight_bytes:], "value_format") if self.op == "attention" else self.weights

    def size(self, key: str) -> int:
        return int(self.fields[key])

    def decode(self, blocks: NDArray[np.uint8], key: str) -> Floats:
        """[matrix][row][column]"""
        rows = blocks.reshape(self.size("matrices"), self.size("distinct_rows"), -1)
        distinct = gguf.quants.dequantize(rows, gguf.GGMLQuantizationType[self.fields[key].upper()])
        return distinct[:, np.arange(self.size("rows")) % self.size("distinct_rows")]

    def compute(self, floats: Floats, indices: NDArray[np.uint32]) -> Floats:
        weights, x = self.weights, floats.reshape(-1, self.size("cols"))
        ops: dict[str, Callable[[], Floats]] = {
            "dequant": lambda: weights[0],
            "get_rows": lambda: weights[0][indices],
            "matvec": lambda: x @ weights[0].T,
            "matmul": lambda: x @ weights[0].T,
            "swiglu": lambda: silu(x @ weights[0].T) * (x @ weights[1].T),
            "scores": lambda: x.reshape(len(weights), -1, x.shape[1]) @ weights.mT,
            "experts": lambda: weights[indices.reshape(len(x), -1)] @ x[:, None, :, None],
            "attention": lambda: self.attend(x, indices),
        }
        return np.asarray(ops[self.op](), np.float32)

    def attend(self, queries: Floats, seen: NDArray[np.uint32]) -> Floats:
        key_heads, keys, size = self.weights.shape
        scores = queries.reshape(len(seen), key_heads, -1, size) @ self.weights.mT / np.sqrt(size)
        scores = np.where(np.arange(keys) < seen[:, None, None, None], scores, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return np.asarray(weights / weights.sum(-1, keepdims=True) @ self.values, np.float32)


def silu(x: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(x / (1 + np.exp(-x)), np.float32)


def answer(request: str, folder: Path) -> str:
    try:
        case = Case(folder)
    except (KeyError, NotImplementedError):
        return "unsupported gguf cannot decode it"
    if request == "time":
        seconds = timeit.repeat(lambda: case.compute(case.inputs[0], case.indices[0]), number=3, repeat=9)
        return "times " + " ".join(f"{1e6 * each / 3:.3f}" for each in seconds)
    np.stack(list(map(case.compute, case.inputs, case.indices))).tofile(folder / "output.bin")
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
