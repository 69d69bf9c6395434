"""Compare qtool's kernels with ggml's Vulkan back end, in one sitting on one GPU, and print Markdown tables."""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from common import Command, build_qtool, print_heading, print_row, run

SHAPES = [(4096, 14336), (14336, 4096), (128256, 4096)]
SHARED = ["q4_k", "q6_k", "q5_k", "q4_0", "q3_k", "mxfp4", "q1_0", "q8_0", "f16"]
SHARED += ["iq4_xs", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s", "nvfp4"]
WITHOUT_PEER = ["bf16", "f32", "f8_e4m3", "tq1_0", "tq2_0", "q4_polar", "turbo3"]
SEVERAL_TOKENS = ["q4_k", "q6_k"]
GGML_SETTINGS = ["GGML_VK_DISABLE_MMVQ", "GGML_VK_FORCE_MMVQ"]  # f32 and int8 activations

Result = dict[str, Any]
Case = tuple[str, int, int, int]


def time_qtool(qtool: Path, op: str, formats: list[str], shapes: list[tuple[int, int]], tokens: str) -> list[Result]:
    shape = ",".join(f"{rows}x{cols}" for rows, cols in shapes)
    selection: Command = ["--op", op, "--format", ",".join(formats), "--shape", shape, "--tokens", tokens]
    report = json.loads(run([qtool, "bench", "--json", "--activations", "f32,int8", *selection]).stdout)
    return list(report["results"])


def time_ggml(llama: Path, cases: list[Case]) -> dict[Case, float]:
    """Microseconds with whichever of its two settings is faster for each case."""
    script = Path(__file__).with_name("ggml_vulkan.py")
    command: Command = [sys.executable, script, llama, *(":".join(map(str, case)) for case in cases)]
    times = [json.loads(run(command, {**os.environ, setting: "1"}).stdout) for setting in GGML_SETTINGS]
    return dict(zip(cases, map(min, *times), strict=True))


def fastest(results: list[Result], case: Case, activations: tuple[str, ...] = ("f32", "int8")) -> Result:
    same = (r for r in results if (r["format"], r["rows"], r["cols"], r["tokens"]) == case)
    return min((r for r in same if r["activations"] in activations), key=lambda result: result["median_us"])


def print_matvec(ours: list[Result], theirs: dict[Case, float], rows: list[tuple[str, int]]) -> None:
    print_heading("matvec", "ggml, GB/s", "qtool, GB/s", "path", "ratio", "f32 alone", "of ceiling")
    for name, tokens in rows:
        cases = [(name, *shape, tokens) for shape in SHAPES]
        paths = sorted({r["activations"] for r in ours if r["format"] == name})
        by_path = {path: [fastest(ours, case, (path,)) for case in cases] for path in paths}
        speed = {path: geometric_mean(r["gb_s"] for r in results) for path, results in by_path.items()}
        best = max(speed, key=lambda path: speed[path])
        peer = [r["bytes"] / theirs[case] / 1e3 for case, r in zip(cases, by_path[best], strict=True) if case in theirs]
        ratios = [f"{speed[path] / geometric_mean(peer):.2f}" if peer else "" for path in (best, "f32")]
        speeds = [" / ".join(f"{gb_s:.0f}" for gb_s in three) for three in (peer, [r["gb_s"] for r in by_path[best]])]
        label = name if tokens == 1 else f"{name}, {tokens} tokens"
        print_row([label, *speeds, best, *ratios, f"{by_path[best][-1]['ceiling_percent']:.0f}%"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=Path, required=True, help="the folder that holds llama.cpp's lib/")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    args = parser.parse_args()
    qtool = args.qtool or build_qtool()

    matvec = time_qtool(qtool, "matvec", SHARED + WITHOUT_PEER, SHAPES, "1")
    matvec += time_qtool(qtool, "matvec", SEVERAL_TOKENS, SHAPES, "4,8")
    with_peer = [(name, 1) for name in SHARED] + [(name, tokens) for name in SEVERAL_TOKENS for tokens in (4, 8)]
    theirs = time_ggml(args.llama, [(name, *shape, tokens) for name, tokens in with_peer for shape in SHAPES])
    print_matvec(matvec, theirs, with_peer + [(name, 1) for name in WITHOUT_PEER])

    print_heading("scores, 4,194,304 keys", "GB/s", "of ceiling")
    for result in time_qtool(qtool, "scores", ["q4_polar", "turbo3", "q4_0", "q8_0", "f16"], [(1 << 22, 128)], "1"):
        print_row([result["format"], f"{result['gb_s']:.0f}", f"{result['ceiling_percent']:.0f}%"])

    print_heading("swiglu, 14336x4096", "fused, µs", "two matvecs, µs", "ratio")
    swiglu = time_qtool(qtool, "swiglu", ["q4_k", "q1_0"], SHAPES[1:2], "1")
    for name in "q4_k", "q1_0":
        fused, single = (fastest(results, (name, *SHAPES[1], 1))["median_us"] for results in (swiglu, matvec))
        print_row([name, f"{fused:.1f}", f"{2 * single:.1f}", f"{2 * single / fused:.2f}"])


if __name__ == "__main__":
    main()
