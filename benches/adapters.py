"""Compare a merged LoRA adapter with PEFT's merge, and with llama.cpp's run of the converted one. Prints Markdown.

The adapter is random, on every matrix of each model's layers. It needs `pip install torch transformers peft`.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from common import Command, build_qtool, print_heading, print_row, run


def write_adapter_and_merge(model: Path, work: Path) -> None:
    torch.manual_seed(0)
    config = LoraConfig(r=8, lora_alpha=4, target_modules="all-linear", use_rslora=True, init_lora_weights=False)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32), config)
    adapted.save_pretrained(work / "adapter")
    adapted.merge_and_unload().save_pretrained(work / "peft")
    for path in model.glob("token*"):
        (work / "peft" / path.name).symlink_to(path.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", help="Hugging Face folders")
    parser.add_argument("--llama", type=Path, required=True, help="the folder that holds llama.cpp's bin/")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    parser.add_argument("--text", type=Path, required=True)
    args = parser.parse_args()
    qtool = args.qtool or build_qtool()

    def perplexity(*model: str | Path) -> str:
        flags: Command = ["-dev", "none", "-t", 1, "-f", args.text, "-c", 512, "--chunks", 2, "-m", *model]
        done = run([args.llama / "bin/llama-perplexity", *flags])
        return str(re.findall(r"\[2\]([\d.]+)", done.stdout)[0])

    print_heading("Model", "Relative RMSE against PEFT", "Perplexity: base", "with the adapter", "merged")
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            base, adapter, merged = (work / f"{name}.gguf" for name in ["base", "adapter", "merged"])
            write_adapter_and_merge(model, work)
            run([qtool, "quantize", model, base, "--to", "f32"])
            run([qtool, "quantize", work / "adapter", adapter, "--base", model, "--to", "f32"])
            run([qtool, "quantize", model, merged, "--lora", work / "adapter", "--to", "f32"])
            compare: Command = [qtool, "inspect", merged, "--against", work / "peft", "--max-error", "1", "--json"]
            worst = max(tensor["rel_rmse"] for tensor in json.loads(run(compare).stdout)["tensors"])
            runs = [perplexity(base), perplexity(base, "--lora", adapter), perplexity(merged)]
            print_row([model.name, f"{worst:.1e}", *runs])


if __name__ == "__main__":
    main()
