"""Measure `qtool eval` on real models, and print Markdown tables.

agreement  its KL divergence beside llama-perplexity's, for quantized weights and for a quantized cache
cache      the divergence that each type of cache causes, for keys and for values
many       the time for ten files in one run, and in ten runs
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import Command, build_qtool, llama_divergence, print_heading, print_row, run, timed

CACHE_TYPES = ["q8_0", "q4_0", "q4_polar", "turbo3"]
TEN_PRESETS = ["q8_0", "q6_k", "q5_k_m", "q5_0", "q4_k_m", "q4_k_s", "q4_0", "iq4_xs", "q3_k_m", "q2_k"]


@dataclass
class Bench:
    qtool: Path
    text: Path
    chunks: int
    scratch: Path

    def eval_command(self, *arguments: str | Path) -> Command:
        return [self.qtool, "eval", *arguments, "--text", self.text, "--chunks", self.chunks, "--json"]

    def divergence(self, *arguments: str | Path) -> tuple[float, float]:
        result = json.loads(run(self.eval_command(*arguments)).stdout)["results"][0]
        return result["kld"], result["kld_error"]

    def quantized(self, model: Path, preset: str) -> Path:
        file = self.scratch / f"{preset}.gguf"
        run([self.qtool, "quantize", model, file, "--to", preset, "--force"])
        return file

    def agreement(self, model: Path, llama: Path) -> None:
        logits = self.scratch / "logits"
        perplexity: Command = [llama / "bin/llama-perplexity", "-dev", "none", "--kl-divergence-base", logits]
        run([*perplexity, "-m", model, "-f", self.text, "-c", 512, "--chunks", self.chunks])

        def compare(name: str, ours: tuple[float, float], *arguments: str | Path) -> None:
            mean, error = llama_divergence([*perplexity, *arguments])
            print_row([model.stem, name, shown((mean, error)), shown(ours), f"{ours[0] / mean:.3f}"])

        for preset in ["q4_k_m", "q4_0"]:
            file = self.quantized(model, preset)
            compare(f"{preset} weights", self.divergence(model, file), "-m", file)
        for cache in ["q8_0", "q4_0"]:
            flags = ["--cache-type-k", cache, "--cache-type-v", cache]
            compare(f"{cache} cache", self.divergence(model, *flags), "-m", model, "--flash-attn", "on", *flags)

    def cache(self, model: Path) -> None:
        for part, flag in [("keys", "--cache-type-k"), ("values", "--cache-type-v")]:
            print_row([model.stem, part, *(shown(self.divergence(model, flag, cache)) for cache in CACHE_TYPES)])

    def many(self, model: Path) -> None:
        files = [self.quantized(model, preset) for preset in TEN_PRESETS]
        together = timed(self.eval_command(model, *files))["seconds"]
        apart = sum(timed(self.eval_command(model, file))["seconds"] for file in files)
        print_row([model.stem, f"{together:.1f}", f"{apart:.1f}", f"{together / apart:.0%}"])


def shown(divergence: tuple[float, float]) -> str:
    mean, error = divergence
    digits = 5 if mean < 0.01 else 4
    return f"{mean:.{digits}f} ± {error:.{digits}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["agreement", "cache", "many"])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--llama", type=Path, help="the folder that holds llama.cpp's bin/")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--chunks", type=int, default=4)
    args = parser.parse_args()
    if args.table == "agreement" and not args.llama:
        parser.error("agreement needs --llama")

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.qtool or build_qtool(), args.text, args.chunks, Path(scratch))
        if args.table == "agreement":
            print_heading("Model", "Quantized", "llama-perplexity", "qtool", "Ratio")
            for model in args.models:
                bench.agreement(model, args.llama)
        elif args.table == "cache":
            print_heading("Model", "Cache of", *CACHE_TYPES)
            for model in args.models:
                bench.cache(model)
        else:
            print_heading("Model", "One run, s", "Ten runs, s", "Share")
            for model in args.models:
                bench.many(model)


if __name__ == "__main__":
    main()
