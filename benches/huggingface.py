"""Check qtool's reading of Hugging Face folders against transformers, and print a Markdown table.

For each folder: whether llama.cpp gives the tokenizer's own ids from qtool's GGUF, and the perplexity by transformers,
by llama.cpp and by qtool's forward pass. With no folders, it builds a small random checkpoint of each architecture and
kind of vocabulary. Needs `pip install torch transformers`.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from common import build_qtool, print_heading, print_row, run, timed

CHUNK, CHUNKS = 512, 2
AWKWARD = " It's 12345 o'clock,\tISN'T it?\n\n  naïve 日本語 🙂 x=f(a[1]);   \n end"
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {"llama-bpe": WORDS.replace("DIGITS", r"\p{N}{1,3}"), "qwen2": WORDS.replace("DIGITS", r"\p{N}")}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL_CONTEXT = {"original_max_position_embeddings": 256}

# Model type, vocabulary, stored type, and settings.
RANDOM: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "llama-3": ("llama", "llama-bpe", "bfloat16", {"rope_scaling": LLAMA3 | ORIGINAL_CONTEXT}),
    "llama-biases": ("llama", "sentencepiece", "float32", {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": ("llama", "sentencepiece", "float32", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "mistral": ("mistral", "sentencepiece", "float16", {"head_dim": 32, "sliding_window": None}),
    "qwen2": ("qwen2", "qwen2", "bfloat16", {"tie_word_embeddings": True}),
    "qwen2-yarn": (
        "qwen2",
        "qwen2",
        "float32",
        {"rope_scaling": {"rope_type": "yarn", "factor": 8.0} | ORIGINAL_CONTEXT},
    ),
    "qwen3": ("qwen3", "qwen2", "bfloat16", {"head_dim": 128}),
}


def train_tokenizer(kind: str, text: str) -> tokenizers.Tokenizer:
    special = ["<unk>", "<s>", "</s>"]
    if kind == "sentencepiece":
        learner = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        learner.pre_tokenizer = pre_tokenizers.Metaspace()
        every_byte = [f"<0x{byte:02X}>" for byte in range(256)]
        trainer = trainers.BpeTrainer(vocab_size=1500, special_tokens=special + every_byte, show_progress=False)
        learner.train_from_iterator(text.split("\n"), trainer)
        learnt = json.loads(learner.to_str())
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(learnt | {"added_tokens": learnt["added_tokens"][:3]}))
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer = tokenizers.Tokenizer(models.BPE(ignore_merges=kind == "llama-bpe"))
        words = pre_tokenizers.Split(tokenizers.Regex(PATTERNS[kind]), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=1500, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.train_from_iterator([text], trainer)
    if kind != "qwen2":
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def build_random(folder: Path, text: str) -> None:
    model_type, vocabulary, dtype, settings = RANDOM[folder.name]
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "max_position_embeddings": 2048}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"vocab_size": 1536, "bos_token_id": 1, "eos_token_id": 2}
    # Weights this large make the output depend on every detail, such as the order of a head's rows.
    config = transformers.AutoConfig.for_model(
        model_type, initializer_range=0.12, **sizes, **heads, **tokens, **settings
    )
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="1MB")
    train_tokenizer(vocabulary, text).save(str(folder / "tokenizer.json"))


def perplexity(folder: Path, ids: list[int], start: list[int]) -> float:
    """Over the second half of each chunk, as llama-perplexity scores it."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chunks = torch.tensor([start + ids[at + len(start) : at + CHUNK] for at in range(0, CHUNKS * CHUNK, CHUNK)])
    with torch.no_grad():
        logits = model(chunks).logits[:, CHUNK // 2 : -1]
    return float(torch.nn.functional.cross_entropy(logits.transpose(1, 2), chunks[:, CHUNK // 2 + 1 :]).exp())


def compare(qtool: Path, llama: Path, folder: Path, text: str, scratch: Path) -> None:
    model, sample = scratch / "model.gguf", scratch / "text.txt"
    sample.write_text(text)
    memory = timed([qtool, "quantize", folder, model, "--to", "f32", "--force"])["megabytes"]

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.encode(text).ids
    listed = run([llama / "bin/llama-tokenize", "-m", model, "-f", sample, "--ids", "--no-escape", "--log-disable"])
    same = "the same" if json.loads(listed.stdout) == ids else "DIFFERENT"

    log = run(
        [llama / "bin/llama-perplexity", "-dev", "none", "-m", model, "-f", sample, "-c", CHUNK, "--chunks", CHUNKS]
    )
    by_llama = float(re.findall(rf"\[{CHUNKS}\]([\d.]+)", log.stdout)[0])
    try:
        report = run([qtool, "eval", folder, "--text", sample, "--chunks", CHUNKS, "--json"])
        by_qtool = f"{json.loads(report.stdout)['original']['perplexity']:.3f}"
    except SystemExit:
        by_qtool = "refused"
    reference = perplexity(folder, ids, tokenizer.encode("").ids)
    print_row([folder.name, f"{len(ids)}, {same}", f"{reference:.3f}", f"{by_llama:.3f}", by_qtool, round(memory)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--llama", type=Path, required=True, help="the folder that holds llama.cpp's bin/")
    parser.add_argument("--qtool", type=Path, help="a binary to use in place of building one")
    parser.add_argument("--text", type=Path, required=True)
    args = parser.parse_args()
    # The tokenizers library would take WikiText's <unk> for the control token, and llama.cpp's programs do not.
    text = "The" + AWKWARD + args.text.read_text().replace("<unk>", "unknown").rstrip()
    qtool = args.qtool or build_qtool()
    transformers.logging.disable_progress_bar()

    print_heading("Checkpoint", "Token ids", "transformers", "llama.cpp", "qtool", "MB to import")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in args.folders or [Path(scratch) / name for name in RANDOM]:
            if not args.folders:
                build_random(folder, text)
            compare(qtool, args.llama, folder, text, Path(scratch))


if __name__ == "__main__":
    main()
