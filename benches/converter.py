"""Compare qtool's import with llama.cpp's convert_hf_to_gguf.py, and print Markdown tables.

For each folder: the tensors that are not the same bit for bit, the keys that differ, and the KL divergence between the
two files in qtool's forward pass. With no folders, it builds each checkpoint of testdata/families/. Needs
`pip install torch transformers sentencepiece protobuf`.
"""

import argparse
import importlib
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from safetensors.numpy import save_file
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from common import ROOT, build_qtool, print_heading, print_row, run
from ggml import Floats

FAMILIES = ROOT / "testdata" / "families"
SPECIAL = ["<|endoftext|>", "<s>", "</s>"]
# The converter insists on these for GLM.
GLM_TOKENS = ["[gMASK]", "<|user|>", "<|observation|>"]
# What published configs have and the converter needs, though transformers does not write it.
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 16, "rope_theta": 50.0}
PUBLISHED: dict[str, dict[str, object]] = {
    "gpt2": {"n_ctx": 128},
    "deepseek_v3": {"scoring_func": "sigmoid"},
    "glm4_moe_lite": {"scoring_func": "sigmoid", "first_k_dense_replace": 1, "norm_topk_prob": True},
    "ministral3": {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.3, "mscale": 1.0, "mscale_all_dim": 1.0}},
}


def tokenizer(model_type: str) -> tokenizers.Tokenizer:
    merges = [("t", "h"), ("th", "e")]
    is_gemma = model_type.startswith("gemma4")
    if is_gemma:
        alphabet = [f"<0x{byte:02X}>" for byte in range(256)] + list("the")
    else:
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate([*SPECIAL, *alphabet, "th", "the"])}
    made = tokenizers.Tokenizer(models.BPE(vocabulary, merges, byte_fallback=is_gemma))
    if is_gemma:
        made.normalizer, made.decoder = normalizers.Replace(" ", "▁"), decoders.Sequence([decoders.ByteFallback()])
    else:
        made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    made.add_special_tokens(SPECIAL + (GLM_TOKENS if model_type.startswith("glm") else []))
    made.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return made


def build(case: Path, folder: Path) -> None:
    recipe = json.loads(case.read_text())
    random = np.random.default_rng(1)
    weights = {
        tensor["name"]: random.normal(tensor["mean"], tensor["scale"] / 20, tensor["shape"]).astype(np.float32)
        for tensor in recipe["tensors"]
    }
    folder.mkdir()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    # The converter knows this family only by the name of its multimodal class.
    config = json.dumps(recipe["config"] | PUBLISHED.get(case.stem, {})).replace(
        "UnifiedForCausalLM", "UnifiedForConditionalGeneration"
    )
    (folder / "config.json").write_text(config)
    tokenizer(case.stem).save(str(folder / "tokenizer.json"))
    settings = dict(zip(["unk_token", "bos_token", "eos_token"], SPECIAL, strict=True))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "PreTrainedTokenizerFast"}))


def convert(folder: Path, output: Path, is_seeded: bool) -> None:
    if is_seeded:
        # It knows a pre-tokenizer by the ids that a published vocabulary gives.
        importlib.import_module("conversion.base").TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    sys.argv = ["convert", str(folder), "--outfile", str(output), "--outtype", "f32"]
    if is_seeded and folder.name.startswith(("qwen3_5", "qwen3_next")):
        sys.argv.append("--no-mtp")
    importlib.import_module("convert_hf_to_gguf").main()


def read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    reader = importlib.import_module("gguf").GGUFReader(path)
    keys = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    prefix = keys["general.architecture"] + "."
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    return {name.removeprefix(prefix): value for name, value in keys.items()}, tensors


def key_differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    found = [f"only qtool's has `{key}`" for key in ours.keys() - theirs.keys()]
    found += [f"only the converter's has `{key}`" for key in theirs.keys() - ours.keys()]
    return found + [f"`{key}` differs" for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]]


def tensor_difference(name: str, ours: Floats | None, theirs: Floats | None) -> str | None:
    kind = name.split(".", 2)[-1] if name.startswith("blk.") else name
    if ours is None or theirs is None:
        return f"only {'qtool' if theirs is None else 'the converter'}'s has the tensor `{kind}`"
    if ours.squeeze().shape != theirs.squeeze().shape:
        return f"the tensor `{kind}` has another shape"
    steps = np.abs(ours.view(np.int32).ravel() - theirs.view(np.int32).ravel()).max()
    return f"the tensor `{kind}` differs {'in its last bits' if steps < 4 else 'OUTRIGHT'}" if steps else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--source", type=Path, required=True, help="llama.cpp's source")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    parser.add_argument("--text", type=Path, required=True)
    args = parser.parse_args()
    qtool = args.qtool or build_qtool()
    sys.path[:0] = [str(args.source), str(args.source / "gguf-py")]

    where: dict[str, list[str]] = defaultdict(list)
    print_heading("Checkpoint", "Tensors", "The same", "KL divergence")
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours.gguf"), Path(scratch, "theirs.gguf")
        seeded = {Path(scratch, case.stem): case for case in sorted(FAMILIES.glob("*.json"))}
        for folder in args.folders or seeded:
            if folder in seeded:
                build(seeded[folder], folder)
            run([qtool, "quantize", folder, ours, "--to", "f32", "--force"])
            try:
                convert(folder, theirs, folder in seeded)
            except (Exception, SystemExit) as error:
                print_row([folder.name, "", f"the converter fails: {error!r:.100}", ""])
                continue
            (our_keys, our_tensors), (their_keys, their_tensors) = read(ours), read(theirs)
            names = our_tensors.keys() | their_tensors.keys()
            tensors = [tensor_difference(name, our_tensors.get(name), their_tensors.get(name)) for name in names]
            for difference in {*filter(None, tensors), *key_differences(our_keys, their_keys)}:
                where[difference].append(folder.name)
            try:
                report = run([qtool, "eval", ours, theirs, "--text", args.text, "--chunks", 1, "--json"])
                divergence = f"{json.loads(report.stdout)['results'][0]['kld']:.1g}"
            except SystemExit as refusal:
                divergence = str(refusal).strip().splitlines()[-1]
            print_row([folder.name, len(our_tensors), tensors.count(None), divergence])

    print_heading("Difference", "In")
    for difference, folders in sorted(where.items()):
        print_row([difference, ", ".join(folders)])


if __name__ == "__main__":
    main()
