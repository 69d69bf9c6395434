"""Print the tables of docs/bench.md, and draw docs/kernels.svg, from the JSON of some runs of `qtool bench --ggml`."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from common import ROOT, print_heading, print_row

PEERS = {"ggml-cuda": "CUDA", "ggml-vulkan": "Vulkan"}
WIDTH, LEFT, PLOT, TOP, BAR, FULL_SCALE = 720, 64, 540, 56, 13, 3000
# Colours that read on a light page and on a dark one.
COLOURS = {"qtool": "#3b7de8", "ggml-cuda": "#76a33a", "ggml-vulkan": "#9aa3af"}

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


def chart(table: Matvecs) -> str:
    rows = {name: kernels for name, kernels in table.items() if kernels.keys() == COLOURS.keys()}
    pitch = BAR * len(COLOURS) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {TOP + pitch * len(rows)}">',
        "<style>text{font:12px sans-serif;fill:#7d8590}</style>",
        '<text y="16" font-weight="bold">matvec on an H100: GB/s of weights, mean of three shapes</text>',
    ]
    for place, (kernel, colour) in enumerate(COLOURS.items()):
        x = LEFT + 110 * place
        parts.append(
            f'<rect fill="{colour}" x="{x}" y="29" width="12" height="12"/><text x="{x + 18}" y="40">{kernel}</text>'
        )
    for index, (name, kernels) in enumerate(rows.items()):
        parts.append(f'<text y="{TOP + pitch * index + 23}">{name}</text>')
        for place, (kernel, colour) in enumerate(COLOURS.items()):
            y, width = TOP + pitch * index + BAR * place, PLOT * speed(kernels[kernel]) / FULL_SCALE
            parts.append(f'<rect fill="{colour}" x="{LEFT}" y="{y}" width="{width:.0f}" height="{BAR - 2}" rx="2"/>')
            parts.append(f'<text x="{LEFT + width + 6:.0f}" y="{y + 10}">{speed(kernels[kernel]):.0f}</text>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    results = [result for path in sys.argv[1:] for result in json.loads(Path(path).read_text())["results"]]
    print_matvecs(matvecs(results))
    print_others(results)
    (ROOT / "docs/kernels.svg").write_text(chart(matvecs(results)))


if __name__ == "__main__":
    main()
