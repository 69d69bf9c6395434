"""Regenerate the vectors in testdata/vectors that come from libggml and ml_dtypes: make_vectors.py LLAMA_CPP_PREFIX."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np

from ggml import Ggml

VECTORS = Path(__file__).parent.parent / "testdata" / "vectors"
FORMULAS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "f16", "bf16"]
SEARCHES = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
CODEBOOKS = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
LOW_BIT = ["tq1_0", "tq2_0", "nvfp4"]
RAW_WEIGHTS = 2048


def main() -> None:
    ggml = Ggml(Path(sys.argv[1]))
    rng = np.random.default_rng(1)
    edge_cases = np.fromfile(VECTORS / "input.f32", np.float32)
    realistic = (rng.standard_t(8, 16384) * 0.03).astype(np.float32)
    realistic.tofile(VECTORS / "realistic.f32")

    for name in FORMULAS + SEARCHES + CODEBOOKS + LOW_BIT:
        folder = VECTORS / name
        folder.mkdir(exist_ok=True)
        block_weights, block_bytes = ggml.block(name)
        raw = rng.integers(0, 256, (RAW_WEIGHTS // block_weights, block_bytes), np.uint8)
        # In every fourth block, any f16 at an even offset is subnormal.
        raw[::4, 1::2] &= 0x83
        raw.tofile(folder / "raw_blocks.bin")
        ggml.decode(name, raw).tofile(folder / "raw_decoded.f32")
        if name in FORMULAS + LOW_BIT:
            ggml.encode(name, edge_cases).tofile(folder / "blocks.bin")

    for name in [*FORMULAS[:5], *SEARCHES, *LOW_BIT, "mxfp4", "q1_0"]:
        ggml.encode(name, realistic).tofile(VECTORS / name / "realistic.bin")
    for name in CODEBOOKS:
        ggml.encode(name, realistic, np.ones_like(realistic)).tofile(VECTORS / name / "realistic.bin")

    folder, every_byte = VECTORS / "f8_e4m3", np.arange(256, dtype=np.uint8)
    folder.mkdir(exist_ok=True)
    every_byte.tofile(folder / "raw_blocks.bin")
    every_byte.view(ml_dtypes.float8_e4m3fn).astype(np.float32).tofile(folder / "raw_decoded.f32")
    edge_cases.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).tofile(folder / "blocks.bin")


if __name__ == "__main__":
    main()
