"""Compare `qtool quantize` with llama-quantize on real models, and print Markdown tables.

speed       whole commands with --pure on the same threads: seconds and peak resident memory (needs GNU time)
error       relative RMSE of both encoders over each model's matrices, by ggml's decoder
types       whether every preset gives each tensor the same type
divergence  KL divergence from the original, by `qtool eval` on --text, with inputs rounded as llama.cpp rounds them
"""

import argparse
import json
import os
import re
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGUFReader, GGUFWriter, quants

from common import Command, build_qtool, print_heading, print_row, run, timed
from ggml import Floats, Ggml

TIMED = ["q4_k", "q2_k", "q3_k", "q5_k", "q6_k", "iq4_xs", "q8_0"]
OURS_ONLY = ["q4_polar", "turbo3"]
SHARED = [*TIMED, "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl", "mxfp4", "q1_0"]
NOT_IN_PEER = [*OURS_ONLY, "mxfp4", "nvfp4", "q2_0"]
DIVERGENCE = ["q3_k_s", "turbo3", "q4_k_m", "q4_polar", "q5_k_s"]
SAMPLE_PER_MATRIX = 1 << 15


@dataclass
class Bench:
    qtool: Path
    llama: Path
    threads: int
    scratch: Path

    @property
    def output(self) -> Path:
        return self.scratch / "out.gguf"

    def ours(self, model: Path, preset: str, *flags: str) -> Command:
        target: Command = ["-o", self.output, "--force", "--threads", self.threads]
        return [self.qtool, "quantize", model, "--to", preset, *target, *flags]

    def theirs(self, model: Path, preset: str, *flags: str) -> Command:
        return [self.llama / "bin/llama-quantize", *flags, model, self.output, preset, self.threads]

    def timed(self, command: Command) -> tuple[float, float]:
        self.output.unlink(missing_ok=True)
        cost = timed(command)
        return cost["seconds"], cost["megabytes"]

    def speed(self, model: Path, presets: list[str], imatrix: Path | None) -> None:
        print_heading(model.stem, "llama-quantize, s", "qtool, s", "times faster", "llama-quantize, MB", "qtool, MB")
        run(self.ours(model, "q8_0"))  # brings the model into the page cache
        flags = ["--pure", *(["--imatrix", str(imatrix)] if imatrix else [])]
        peer: dict[str, tuple[float, float]] = {}
        for preset in presets:
            rival = "q4_k" if preset in OURS_ONLY else preset
            if rival not in peer:
                peer[rival] = self.timed(self.theirs(model, rival, *flags))
            runs = [self.timed(self.ours(model, preset, *flags)) for _ in range(3)]
            seconds, memory = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
            their_seconds, their_memory = peer[rival]
            name = preset if rival == preset else f"{preset}, against {rival}"
            times = [f"{their_seconds:.1f}", f"{seconds:.1f}", f"{their_seconds / seconds:.1f}"]
            print_row([name, *times, f"{their_memory:.0f}", f"{memory:.0f}"])

    def error(self, model: Path, presets: list[str]) -> None:
        weights = sample_matrices(model)
        sample = self.scratch / "sample.gguf"
        writer = GGUFWriter(sample, "sample")
        writer.add_tensor("sample.weight", weights.reshape(-1, 256))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

        ggml = Ggml(self.llama)
        print_heading(model.stem, "ggml", "qtool", "ratio")
        for name in presets:
            report = json.loads(run(self.ours(sample, name, "--json")).stdout)
            if name in OURS_ONLY:
                print_row([name, "", f"{report['tensors'][0]['rel_rmse']:.4f}", ""])
                continue
            blocks = np.array(GGUFReader(self.output).tensors[0].data).ravel()
            ours = relative_rmse(weights, ggml.decode(name, blocks))
            theirs = relative_rmse(weights, ggml.decode(name, ggml.encode(name, weights)))
            print_row([name, f"{theirs:.4f}", f"{ours:.4f}", f"{ours / theirs:.3f}"])

    def types(self, model: Path, presets: list[str]) -> None:
        print_heading(model.stem, "tensors that differ")
        for preset in presets:
            plan = json.loads(run(self.ours(model, preset, "--dry-run", "--json")).stdout)["tensors"]
            try:
                log = run(self.theirs(model, preset, "--dry-run")).stderr
            except SystemExit:
                print_row([preset, "llama-quantize fails on this model"])
                continue
            lines = re.findall(r"^\[.*?\] +(\S+) .*type = +(\w+),.*?(?:\((\w+)\))?$", log, re.MULTILINE)
            theirs = {name: (new or old).lower() for name, old, new in lines}
            print_row([preset, f"{sum(theirs[tensor['name']] != tensor['to'] for tensor in plan)} of {len(plan)}"])

    def divergence(self, model: Path, presets: list[str], text: Path) -> None:
        def measure(file: Path) -> str:
            report = run([self.qtool, "eval", model, file, "--text", text, "--chunks", 12, "--json"]).stdout
            result = json.loads(report)["results"][0]
            return f"{result['kld']:.4f} ± {result['kld_error']:.4f}"

        print_heading(model.stem, "bits per weight", "qtool", "llama-quantize")
        for preset in presets:
            bits = json.loads(run(self.ours(model, preset, "--json")).stdout)["bits_per_weight"]
            ours = measure(self.output)
            if preset not in OURS_ONLY:
                run(self.theirs(model, preset))
            print_row([preset, f"{bits:.2f}", ours, "" if preset in OURS_ONLY else measure(self.output)])


def sample_matrices(model: Path) -> Floats:
    """The same number of weights from the middle of every layer matrix."""
    pieces = []
    for tensor in GGUFReader(model).tensors:
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2:
            rows = np.array(tensor.data[len(tensor.data) // 2 :][:64])
            pieces.append(quants.dequantize(rows, tensor.tensor_type).ravel()[:SAMPLE_PER_MATRIX])
    return np.concatenate(pieces).astype(np.float32)


def relative_rmse(original: Floats, decoded: Floats) -> float:
    return float(np.linalg.norm((decoded - original).astype(np.float64)) / np.linalg.norm(original.astype(np.float64)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparison", choices=["speed", "error", "types", "divergence"])
    parser.add_argument("models", nargs="+", type=Path, help="unquantized GGUF files")
    parser.add_argument("--llama", type=Path, required=True, help="the folder that holds llama.cpp's bin/ and lib/")
    parser.add_argument("--presets", type=lambda names: names.split(","), help="a list to use in place of the default")
    parser.add_argument("--text", type=Path, help="text to measure divergence on")
    parser.add_argument("--imatrix", type=Path, help="an importance matrix for both sides of `speed`")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    if args.comparison == "divergence" and not args.text:
        parser.error("divergence needs --text")

    with tempfile.TemporaryDirectory(dir=args.models[0].parent) as scratch:
        bench = Bench(args.qtool or build_qtool(), args.llama, args.threads, Path(scratch))
        presets = [preset["name"] for preset in json.loads(run([bench.qtool, "formats", "--json"]).stdout)["presets"]]
        for model in args.models:
            if args.comparison == "speed":
                bench.speed(model, args.presets or TIMED + OURS_ONLY, args.imatrix)
            elif args.comparison == "error":
                bench.error(model, args.presets or SHARED + OURS_ONLY)
            elif args.comparison == "types":
                bench.types(model, args.presets or [name for name in presets if name not in NOT_IN_PEER])
            else:
                bench.divergence(model, args.presets or DIVERGENCE, args.text)


if __name__ == "__main__":
    main()
