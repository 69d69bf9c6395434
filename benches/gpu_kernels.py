"""Print tables of qtool's kernels beside ggml's, from the JSON of some runs of `qtool bench --ggml`."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from common import print_heading, print_row

PEERS = {"ggml-cuda": "CUDA", "ggml-vulkan": "Vulkan"}

Result = dict[str, Any]
# By format, then kernel: a result for each shape.
Matvecs = dict[str, dict[str, list[Result]]]


def speed(results: list[Result]) -> float:
    return geometric_mean(result["gb_s"] for result in results)


def matvecs(results: list[Result]) -> Matvecs:
    """With each kernel's faster path over the three shapes."""
    paths = defaultdict(list)
    for result in results:
        if result["op"] == "matvec" and result["tokens"] == 1:
            paths[result["format"], result["kernel"], result["activations"]].append(result)
    table: Matvecs = defaultdict(dict)
    for (name, kernel, _), path in paths.items():
        table[name][kernel] = max(path, table[name].get(kernel, path), key=speed)
    return table


def print_matvecs(table: Matvecs) -> None:
    peers = (heading for peer in PEERS.values() for heading in (f"{peer}, GB/s", "ratio"))
    print_heading("matvec", "qtool, GB/s", "path", "of ceiling", *peers)
    for name, kernels in table.items():
        ours, cells = kernels["qtool"], []
        speeds = {kernel: " / ".join(f"{result['gb_s']:.0f}" for result in path) for kernel, path in kernels.items()}
        for peer in PEERS:
            cells += [speeds[peer], f"{speed(ours) / speed(kernels[peer]):.2f}"] if peer in kernels else ["", ""]
        print_row([name, speeds["qtool"], ours[0]["activations"], f"{ours[-1]['ceiling_percent']:.0f}%", *cells])


def print_others(results: list[Result]) -> None:
    cases = defaultdict(list)
    for result in results:
        if result["op"] != "matvec":
            cases[result["op"], result["format"], result["tokens"]].append(result)
    print_heading("op", "format", "tokens", "unit", "qtool", "its f32 path", *PEERS.values())
    for case, found in cases.items():
        unit, key, best = ("TFLOP/s", "tflop_s", max) if found[0]["tflop_s"] else ("µs", "median_us", min)
        ours = [result for result in found if result["kernel"] == "qtool"]
        groups = [ours, [result for result in ours if result["activations"] == "f32"]]
        groups += [[result for result in found if result["kernel"] == peer] for peer in PEERS]
        print_row([*case, unit, *(f"{best(result[key] for result in group):.1f}" if group else "" for group in groups)])


def main() -> None:
    results = [result for path in sys.argv[1:] for result in json.loads(Path(path).read_text())["results"]]
    print_matvecs(matvecs(results))
    print_others(results)


if __name__ == "__main__":
    main()
