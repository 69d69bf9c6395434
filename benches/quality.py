"""Compare the models that qtool and llama-quantize make, by llama-perplexity's KL divergence. Prints Markdown tables.

plain       the same types, with no importance matrix
imatrix     the same types, with the same importance matrix
size        --target-size at the size of llama-quantize's file, with the same importance matrix
equalized   --equalize with no text, beside llama-quantize with an importance matrix
calibrated  --calibrate, beside llama-imatrix and llama-quantize on the same text
best        --best with no text, beside llama-imatrix and llama-quantize

A case is MODEL.gguf:PRESET, or MODEL.gguf:PRESET:TYPE for --pure with the embedding in TYPE. llama.cpp's logits,
importance matrices and results are kept in --work and used again; start with an empty folder to time both sides afresh.
"""

import argparse
import json
import shlex
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from common import Command, build_qtool, llama_divergence, print_heading, print_row, run, timed

Figures = dict[str, float]


@dataclass
class Case:
    model: Path
    preset: str
    embedding: str | None

    @staticmethod
    def parse(text: str) -> "Case":
        model, preset, *embedding = text.split(":")
        return Case(Path(model), preset, embedding[0] if embedding else None)

    @property
    def name(self) -> str:
        return f"{self.model.stem}, {self.preset}" + (" pure" if self.embedding else "")

    @property
    def flags(self) -> Command:
        return ["--pure", "--token-embedding-type", self.embedding] if self.embedding else []


@dataclass
class Bench:
    qtool: Path
    llama: Path
    work: Path
    calibration: Path
    texts: list[Path]
    chunks: int
    flags: Command

    def remembered(self, key: str, measure: Callable[[], Figures]) -> Figures:
        path = self.work / "llama.json"
        results: dict[str, Figures] = json.loads(path.read_text()) if path.exists() else {}
        if key not in results:
            figures = measure()
            results = (json.loads(path.read_text()) if path.exists() else {}) | {key: figures}
            path.write_text(json.dumps(results, indent=1))
        return results[key]

    def divergence(self, file: Path, model: Path, text: Path) -> Figures:
        logits = self.work / f"{model.stem}.{text.stem}.kld"
        perplexity: Command = [self.llama / "bin/llama-perplexity", "-dev", "none", "--kl-divergence-base", logits]
        if not logits.exists():
            run([*perplexity, "-m", model, "-f", text, "-c", 512, "--chunks", self.chunks])
        mean, error = llama_divergence([*perplexity, "-m", file])
        return {"kld": mean, "error": error}

    def imatrix(self, model: Path) -> tuple[Path, Figures]:
        path = self.work / f"{model.stem}.imatrix.gguf"
        command: Command = [self.llama / "bin/llama-imatrix", "-dev", "none", "-m", model, "-f", self.calibration]
        return path, self.remembered(path.name, lambda: timed([*command, "-c", 512, "--chunks", 32, "-o", path]))

    def theirs(self, case: Case, importance: Command, text: Path) -> Figures:
        def measure() -> Figures:
            file = self.work / "theirs.gguf"
            cost = timed([self.llama / "bin/llama-quantize", *case.flags, *importance, case.model, file, case.preset])
            return cost | self.divergence(file, case.model, text) | {"bytes": file.stat().st_size}

        return self.remembered(f"{case.name}, {'imatrix' if importance else 'plain'}, {text.stem}", measure)

    def compare(self, comparison: str, case: Case) -> float:
        """Prints a row for each text, and returns the ratio on the first."""
        imatrix, imatrix_cost = self.imatrix(case.model) if comparison != "plain" else (None, {})
        importance: Command = ["--imatrix", imatrix] if imatrix else []
        theirs = [self.theirs(case, importance, text) for text in self.texts]
        file = self.work / f"ours-{comparison}-{case.model.stem}.gguf"
        quantize: Command = [self.qtool, "quantize", case.model, file, "--force", *self.flags]
        by_preset: Command = [*quantize, "--to", case.preset, *case.flags]

        rival_seconds = theirs[0]["seconds"]
        if comparison == "calibrated":
            cost = timed([*by_preset, "--calibrate", self.calibration])
            rival_seconds += imatrix_cost["seconds"]
        elif comparison in {"equalized", "best"}:
            cost = timed([*by_preset, "--best" if comparison == "best" else "--equalize"])
            rival_seconds += imatrix_cost["seconds"]
        elif comparison == "size":
            rival_seconds = timed([*by_preset, *importance])["seconds"]
            cost = timed([*quantize, "--target-size", int(theirs[0]["bytes"]), *importance])
        else:
            cost = timed([*by_preset, *importance])

        ratios = []
        for text, rival in zip(self.texts, theirs, strict=True):
            ours = self.divergence(file, case.model, text)
            ratios.append(ours["kld"] / rival["kld"])
            name = case.name if text == self.texts[0] else f"{case.name}, on {text.stem}"
            both = [f"{side['kld']:.4f} ± {side['error']:.4f}" for side in (rival, ours)]
            costs = [f"{cost['seconds']:.1f}", f"{rival_seconds:.1f}", f"{cost['megabytes']:.0f}"]
            print_row([name, *both, f"{ratios[-1]:.2f}", f"{file.stat().st_size / rival['bytes']:.2%}", *costs])
        return ratios[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparisons", type=lambda names: names.split(","), help="one or more, with commas")
    parser.add_argument("cases", nargs="+", type=Case.parse)
    parser.add_argument("--llama", type=Path, required=True, help="the folder that holds llama.cpp's bin/")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--calibration", type=Path, required=True, help="text to calibrate on")
    parser.add_argument("--text", type=Path, required=True, action="append", help="text to judge on; may be repeated")
    parser.add_argument("--chunks", type=int, default=12, help="how many of each text to judge on")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for qtool: --flags='--chunks 32'")
    args = parser.parse_args()
    if unknown := set(args.comparisons) - {"plain", "imatrix", "size", "equalized", "calibrated", "best"}:
        parser.error(f"unknown comparison: {', '.join(unknown)}")

    args.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(
        args.qtool or build_qtool(), args.llama, args.work, args.calibration, args.text, args.chunks, args.flags
    )
    for comparison in args.comparisons:
        rival = "a preset, s" if comparison == "size" else "llama.cpp, s"
        print_heading(comparison, "llama-quantize", "qtool", "ratio", "of its size", "qtool, s", rival, "qtool, MB")
        ratios = [bench.compare(comparison, case) for case in args.cases]
        print_row(["geometric mean", "", "", f"{statistics.geometric_mean(ratios):.3f}", "", "", "", ""])


if __name__ == "__main__":
    main()
