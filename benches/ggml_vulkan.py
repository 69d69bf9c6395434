"""Time ggml's Vulkan matrix-vector product: ggml_vulkan.py LLAMA_CPP_PREFIX FORMAT:ROWS:COLS:TOKENS...

Prints a JSON list of microseconds. It measures as `qtool bench` does: warmed up, through 600 MiB of copies of the
weights, each product waiting for the last, and checked against ggml's CPU decoder. The clock is the host's, around a
graph of hundreds of products, so that submitting it adds next to nothing to each.
"""

import ctypes
import json
import statistics
import sys
import time
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from ggml import Bytes, Floats, Ggml, Library

ROTATION_BYTES = 600 << 20
PRODUCTS = 600
DISTINCT_ROWS = 251
WARM_UP_SECONDS = 0.6


class ContextParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Peer:
    def __init__(self, prefix: Path) -> None:
        self.ggml = Ggml(prefix)
        self.backend = Library(prefix, "ggml-vulkan").pointer("ggml_backend_vk_init", c_size_t(0))

    def tensor(self, context: c_void_p, name: str, cols: int, rows: int) -> c_void_p:
        return self.ggml.pointer("ggml_new_tensor_2d", context, self.ggml.types[name], c_int64(cols), c_int64(rows))

    def fill(self, tensors: list[c_void_p], data: Bytes | Floats) -> None:
        for tensor in tensors:
            self.ggml.call(None, "ggml_backend_tensor_set", tensor, data, c_size_t(0), c_size_t(data.nbytes))

    def seconds(self, graph: c_void_p) -> float:
        started = time.perf_counter()
        if self.ggml.call(c_int, "ggml_backend_graph_compute", self.backend, graph) != 0:
            raise SystemExit("ggml could not compute the graph")
        return time.perf_counter() - started

    def microseconds(self, name: str, rows: int, cols: int, tokens: int) -> float:
        ggml, rng = self.ggml, np.random.default_rng(1)
        weights = rng.standard_normal(DISTINCT_ROWS * cols, np.float32)
        distinct = ggml.encode(name, weights, np.ones_like(weights) if name.startswith("iq") else None)
        blocks = distinct.reshape(DISTINCT_ROWS, -1)[np.arange(rows) % DISTINCT_ROWS]
        x = rng.standard_normal((tokens, cols), np.float32)
        count = min(PRODUCTS, 30 * ROTATION_BYTES // blocks.nbytes)

        # Each product has its own input, or ggml would round it to int8 only once. All share one output, or they
        # would overlap.
        operands, results = (ggml.pointer("ggml_init", ContextParams(16 << 20, None, True)) for _ in range(2))
        copies = [self.tensor(operands, name, cols, rows) for _ in range(-(-ROTATION_BYTES // blocks.nbytes))]
        inputs = [self.tensor(operands, "f32", cols, tokens) for _ in range(count)]
        memory = ggml.pointer("ggml_backend_alloc_ctx_tensors", operands, self.backend)
        output = ggml.pointer("ggml_backend_alloc_buffer", self.backend, c_size_t(4 * rows * tokens + 4096))
        graph = ggml.pointer("ggml_new_graph", results)
        for index, tensor in enumerate(inputs):
            product = ggml.pointer("ggml_mul_mat", results, copies[index % len(copies)], tensor)
            address = ggml.pointer("ggml_backend_buffer_get_base", output)
            ggml.call(c_int, "ggml_backend_tensor_alloc", output, product, address)
            ggml.call(None, "ggml_build_forward_expand", graph, product)
        self.fill(copies, blocks)
        self.fill(inputs, x)

        self.seconds(graph)  # compiles the shaders
        warmed = 0.0
        while warmed < WARM_UP_SECONDS:
            warmed += self.seconds(graph)
        median = statistics.median(self.seconds(graph) for _ in range(9))

        got = np.zeros((tokens, rows), np.float32)
        ggml.call(None, "ggml_backend_tensor_get", product, got, c_size_t(0), c_size_t(got.nbytes))
        want = (x @ ggml.decode(name, distinct).reshape(DISTINCT_ROWS, cols).T)[:, np.arange(rows) % DISTINCT_ROWS]
        if not np.linalg.norm(got - want) < 0.02 * np.linalg.norm(want):
            raise SystemExit(f"ggml's result for {name} is wrong")
        for buffer in memory, output:
            ggml.call(None, "ggml_backend_buffer_free", buffer)
        for context in operands, results:
            ggml.call(None, "ggml_free", context)
        return 1e6 * median / count


if __name__ == "__main__":
    peer = Peer(Path(sys.argv[1]))
    cases = (case.split(":") for case in sys.argv[2:])
    print(json.dumps([peer.microseconds(name, *map(int, sizes)) for name, *sizes in cases]))
