"""Train the tiny model in this folder on qtool's own manual, and set some of the manual aside to judge it on.

Needs `pip install torch transformers`, and takes a few minutes on a CPU.
"""

from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

HERE = Path(__file__).parent
DOCS = HERE.parent.parent / "docs"
HELD_OUT = "quantize.md"
FIRST_TOKEN = 261
CONTEXT = 128
STEPS = 2500
BATCH = 16


def tokens_of(text: bytes) -> torch.Tensor:
    """In the order of `tokenizer` in tests/qtool/support/seeded.rs, without its merges."""
    shown = [byte for byte in range(256) if 33 <= byte <= 126 or 161 <= byte <= 172 or byte >= 174]
    order = shown + [byte for byte in range(256) if byte not in shown]
    ids = {byte: index for index, byte in enumerate(order)}
    return torch.tensor([ids[byte] for byte in text])


def train(model: transformers.LlamaForCausalLM, tokens: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=STEPS)
    for step in range(STEPS):
        starts = torch.randint(len(tokens) - CONTEXT, (BATCH, 1))
        batch = tokens[starts + torch.arange(CONTEXT)]
        batch[:, 0] = FIRST_TOKEN
        loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 500 == 0:
            print(step, loss.item())


if __name__ == "__main__":
    torch.manual_seed(1)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4, "max_position_embeddings": CONTEXT}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    ids = {"vocab_size": 264, "bos_token_id": FIRST_TOKEN, "eos_token_id": FIRST_TOKEN}
    llama = transformers.LlamaForCausalLM(transformers.AutoConfig.for_model("llama", **sizes, **heads, **ids))
    pages = [page.read_bytes() for page in sorted(DOCS.glob("*.md")) if page.name != HELD_OUT]
    train(llama, tokens_of(b"".join(pages)))

    llama.config.to_json_file(HERE / "config.json")
    save_file({name: tensor.bfloat16() for name, tensor in llama.state_dict().items()}, HERE / "model.safetensors")
    (HERE / "held-out.txt").write_text((DOCS / HELD_OUT).read_text()[:6000])
