"""ggml's own encoders and decoders, called from the libggml-base of a llama.cpp installation."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

# Those of llama.cpp b9222.
TYPE_IDS = range(42)


class Library:
    """A shared library whose functions are called with ctypes values, or with arrays for pointers."""

    def __init__(self, prefix: Path, name: str) -> None:
        self.library = ctypes.CDLL(str(next((prefix / "lib").glob(f"lib{name}.*"))), ctypes.RTLD_GLOBAL)

    def call(self, returns: type | None, name: str, *arguments: object) -> Any:  # noqa: ANN401
        function = self.library[name]
        function.restype = returns
        return function(*(c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in arguments))

    def pointer(self, name: str, *arguments: object) -> c_void_p:
        address = self.call(c_void_p, name, *arguments)
        if not address:
            raise SystemExit(f"{name} failed")
        return c_void_p(address)


class Ggml(Library):
    def __init__(self, prefix: Path) -> None:
        super().__init__(prefix, "ggml-base")
        self.types = {self.call(c_char_p, "ggml_type_name", c_int(i)).decode().lower(): c_int(i) for i in TYPE_IDS}

    def block(self, name: str) -> tuple[int, int]:
        """Its weights and its bytes."""
        kind = self.types[name]
        return self.call(c_int64, "ggml_blck_size", kind), self.call(c_size_t, "ggml_type_size", kind)

    def encode(self, name: str, weights: Floats, importance: Floats | None = None) -> Bytes:
        block_weights, block_bytes = self.block(name)
        blocks = np.zeros(weights.size // block_weights * block_bytes, np.uint8)
        one_row = [c_int64(0), c_int64(1), c_int64(weights.size)]
        self.call(c_size_t, "ggml_quantize_chunk", self.types[name], weights, blocks, *one_row, importance)
        return blocks

    def decode(self, name: str, blocks: Bytes) -> Floats:
        if name == "f32":
            return blocks.view(np.float32)
        block_weights, block_bytes = self.block(name)
        weights = np.zeros(blocks.size // block_bytes * block_weights, np.float32)
        routines = {"f16": "ggml_fp16_to_fp32_row", "bf16": "ggml_bf16_to_fp32_row"}
        routine = routines.get(name, "dequantize_row_" + name.replace("_k", "_K"))
        self.call(None, routine, blocks, weights, c_int64(weights.size))
        return weights
