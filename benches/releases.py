"""Compare this qtool with an earlier one: whether they write the same bytes, and their time and memory, side by side.

The runs cover presets, shards, an importance matrix, size targets, calibration, and each kind of import. The earlier
binary's results are kept in --work and used again. Prints a Markdown table, and exits 1 if any bytes differ.
"""

import argparse
import hashlib
import json
import re
import shutil
from pathlib import Path
from typing import Any

from common import Command, build_qtool, print_heading, print_row, timed


def cases(models: list[Path], folders: list[Path], text: Path, imatrix: Path, out: Path) -> dict[str, Command]:
    calibrate: Command = ["--calibrate", text, "--chunks", 5]
    first = models[0]
    runs: dict[str, Command] = {
        f"{first.stem}: calibration": [first, "--to", "q4_k_m,turbo3", *calibrate, "--save-imatrix", out / "imatrix"],
        f"{first.stem}: imatrix": [first, "--to", "q3_k_m,q4_0,q6_k", "--imatrix", imatrix],
        f"{first.stem}: size target": [first, "--target-bpw", "4.5", "--save-plan", out / "plan"],
        f"{first.stem}: size target, imatrix": [first, "--target-bpw", 4, "--imatrix", imatrix],
        f"{first.stem}: size target, calibration": [first, "--target-bpw", 4, "--calibrate", text, "--chunks", 1],
        f"{first.stem}: shards": [first, "--to", "q4_k_s", "--split-max-size", "30M", "--prune-layers", 1],
        f"{first.stem}: fast": [first, "--to", "q4_0,q8_0,q4_polar", "--effort", "fast"],
    }
    for model in models:
        runs[f"{model.stem}: presets"] = [model, "--to", "q2_k,q4_k_m,iq4_xs,q8_0,mxfp4,q4_polar,turbo3"]
    for model in models[1:]:
        runs[f"{model.stem}: calibration"] = [model, "--to", "q4_0", *calibrate]
    for folder in folders:
        runs[f"{folder.name}: import"] = [folder, "--to", "copy,q4_k_m", "--keep-split"]
    return runs | {f"{folders[0].name}: tensors only": [folders[0], "--to", "q8_0", "--tensors-only"]}


def measure(qtool: Path, arguments: Command, out: Path) -> dict[str, Any]:
    shutil.rmtree(out, ignore_errors=True)
    cost = timed([qtool, "quantize", *arguments, "-o", f"{out}/"])
    return cost | {"hashes": {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in out.iterdir()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", type=Path, help="small GGUF files and Hugging Face folders")
    parser.add_argument("--earlier", type=Path, required=True, help="the binary to compare with")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--text", type=Path, required=True, help="text to calibrate on")
    parser.add_argument("--only", default="", help="a pattern for the names of the runs to make")
    parser.add_argument("--afresh", action="store_true", help="run the earlier binary again, for a fair timing")
    args = parser.parse_args()
    models, folders = [path for path in args.inputs if path.is_file()], [path for path in args.inputs if path.is_dir()]
    if not models or not folders:
        parser.error("it takes at least one GGUF file and one folder")

    out, imatrix, record = args.work / "out", args.work / "imatrix.gguf", args.work / "earlier.json"
    earlier = json.loads(record.read_text()) if record.exists() else {}
    qtool, all_same = args.qtool or build_qtool(), True
    print_heading("Run", "Bytes", "earlier, s", "this, s", "earlier, MB", "this, MB")
    for name, arguments in cases(models, folders, args.text, imatrix, out).items():
        if not re.search(args.only, name):
            continue
        if args.afresh or name not in earlier:
            earlier[name] = measure(args.earlier, arguments, out)
            record.write_text(json.dumps(earlier, indent=1))
            if (out / "imatrix").exists():
                shutil.copy(out / "imatrix", imatrix)
        before, now = earlier[name], measure(qtool, arguments, out)
        differ = sorted({file for file, _ in before["hashes"].items() ^ now["hashes"].items()})
        all_same &= not differ
        verdict = f"DIFFERENT: {', '.join(differ)}" if differ else f"{len(now['hashes'])} files, the same"
        costs = [
            f"{side[key]:.{digits}f}" for key, digits in [("seconds", 2), ("megabytes", 0)] for side in (before, now)
        ]
        print_row([name, verdict, *costs])
    raise SystemExit(0 if all_same else 1)


if __name__ == "__main__":
    main()
