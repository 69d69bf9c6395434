"""Make the test data for embedders and rerankers: a tiny checkpoint's recipe, and what transformers makes of a text.

Needs `pip install torch transformers`. With names, makes only those.
"""

import copy
import json
import string
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from make import GEMMA3, LLAMA, ROPE, recipe, weights_of, write_parts
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

HERE = Path(__file__).parent.parent / "encoders"
QUERY = "What is in the tin?"
DOCUMENT = "Then the thin Café owner, in 1984, put a tin there."

BERT: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4}
BERT |= {"max_position_embeddings": 128, "hidden_act": "gelu_new"}
ROBERTA = BERT | {"max_position_embeddings": 130, "type_vocab_size": 1, "pad_token_id": 1, "layer_norm_eps": 1e-5}
MODERN = BERT | {"num_hidden_layers": 4, "local_attention": 10, "hidden_activation": "gelu", "pad_token_id": 1}
MODERN |= {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
MODERN |= {"rope_parameters": {"sliding_attention": ROPE, "full_attention": ROPE | {"rope_theta": 200.0}}}
GEMMA: dict[str, Any] = LLAMA | GEMMA3 | {"use_bidirectional_attention": True, "sliding_window": 10}
GEMMA |= {"final_logit_softcapping": None}
GEMMA |= {"num_hidden_layers": 6, "rope_parameters": {"sliding_attention": ROPE, "full_attention": ROPE}}

# A name's first word is the model_type. Then its settings, its kind of vocabulary, and its pooling or "rank".
CASES: dict[str, tuple[dict[str, Any], str, str]] = {
    "bert": (BERT, "WordPiece", "mean"),
    "bert+reranker": (BERT, "WordPiece", "rank"),
    "gemma3_text": (GEMMA, "BPE", "mean"),
    "modernbert": (MODERN, "BPE", "cls"),
    "modernbert+reranker": (MODERN | {"classifier_pooling": "mean"}, "BPE", "rank"),
    "qwen3": (LLAMA | {"head_dim": 32, "rope_parameters": ROPE}, "BPE", "lasttoken"),
    "roberta": (ROBERTA, "BPE", "mean"),
    "xlm-roberta": (ROBERTA, "Unigram", "cls"),
    "xlm-roberta+reranker": (ROBERTA, "Unigram", "rank"),
}


def word_piece() -> Tokenizer:
    special, letters = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], list(string.ascii_lowercase + string.digits)
    pieces = [*special, *letters, *(f"##{letter}" for letter in letters), *string.punctuation, "the", "##in", "in"]
    tokenizer = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(special)
    return tokenizer


def with_robertas_marks(kind: str) -> Tokenizer:
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    if kind == "BPE":
        merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n")]
        pieces = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), *("".join(merge) for merge in merges)]
        tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        pieces = ["▁the", "▁t", "in", "▁", "he", *string.ascii_letters, *string.digits, *string.punctuation]
        scored = [(piece, 0.0) for piece in special] + [(piece, -2 - at / 16) for at, piece in enumerate(pieces)]
        tokenizer = Tokenizer(models.Unigram(scored, unk_id=3))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.add_special_tokens(special)
    return tokenizer


def make(case: str, folder: Path) -> None:
    model_type, (settings, vocabulary, pooling) = case.split("+")[0], copy.deepcopy(CASES[case])
    tokenizer = word_piece() if vocabulary == "WordPiece" else with_robertas_marks(vocabulary)
    settings |= {"vocab_size": tokenizer.get_vocab_size()} | ({"num_labels": 1} if pooling == "rank" else {})
    kind = transformers.AutoModelForSequenceClassification if pooling == "rank" else transformers.AutoModel
    kind.from_config(transformers.AutoConfig.for_model(model_type, **settings)).save_pretrained(folder)

    file = folder / "model.safetensors"
    tensors = [recipe(model_type, name, weights.shape) for name, weights in sorted(load_file(file).items())]
    save_file(weights_of(tensors), file, {"format": "pt"})
    model = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    files = {"config.json": json.loads((folder / "config.json").read_text())}
    files["tokenizer.json"] = json.loads(tokenizer.to_str())
    recipes = {"model.safetensors": tensors}

    # No token types are given, since llama.cpp has none.
    texts = [QUERY, DOCUMENT] if pooling == "rank" else [DOCUMENT]
    tokens = tokenizer.encode(*texts).ids
    found = model(torch.tensor([tokens]))
    if pooling == "rank":
        output = found.logits[0]
    else:
        states = found.last_hidden_state[0]
        output = {"mean": states.mean(0), "cls": states[0], "lasttoken": states[-1]}[pooling]
        files["1_Pooling/config.json"] = {"pooling_mode": pooling}
        modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
        for path, shape in [("2_Dense", (96, 64)), ("3_Dense", (64, 96))] if model_type == "gemma3_text" else []:
            modules.append(("Dense", path))
            files[f"{path}/config.json"] = {"activation_function": "torch.nn.modules.linear.Identity"}
            layer = recipes[f"{path}/model.safetensors"] = [recipe(model_type, "linear.weight", shape)]
            output = torch.tensor(weights_of(layer)["linear.weight"]) @ output
        files["modules.json"] = [{"type": f"sentence_transformers.models.{name}", "path": at} for name, at in modules]

    # Of the first output, by the embedding of the second token.
    [gradient] = torch.autograd.grad(output[0], model.get_input_embeddings().weight)
    parts = {"files": files, "weights": recipes, "texts": texts, "tokens": tokens}
    parts |= {"output": [round(value, 6) for value in output.tolist()]}
    parts |= {"gradient": [float(f"{value:.5g}") for value in gradient[tokens[1]].tolist()]}
    write_parts(HERE / f"{case}.json", parts)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            make(wanted, Path(scratch))
