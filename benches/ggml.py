"""ggml's own encoders and decoders, called from the libggml-base of a llama.cpp installation."""

import ctypes
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


class Ggml:
    def __init__(self, prefix: Path) -> None:
        self.library = ctypes.CDLL(str(next((prefix / "lib").glob("libggml-base.*"))))
        pointer, count = ctypes.c_void_p, ctypes.c_int64
        self.library.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]

    def encode(self, name: str, weights: Floats) -> Bytes:
        kind = GGMLQuantizationType[name.upper()]
        block_weights, block_bytes = GGML_QUANT_SIZES[kind]
        blocks = np.zeros(weights.size // block_weights * block_bytes, np.uint8)
        self.library.ggml_quantize_chunk(kind, weights.ctypes.data, blocks.ctypes.data, 0, 1, weights.size, None)
        return blocks

    def decode(self, name: str, blocks: Bytes) -> Floats:
        block_weights, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[name.upper()]]
        weights = np.zeros(blocks.size // block_bytes * block_weights, np.float32)
        routines = {"f16": "ggml_fp16_to_fp32_row", "bf16": "ggml_bf16_to_fp32_row"}
        routine = self.library[routines.get(name, "dequantize_row_" + name.replace("_k", "_K"))]
        routine.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
        routine(blocks.ctypes.data, weights.ctypes.data, weights.size)
        return weights
