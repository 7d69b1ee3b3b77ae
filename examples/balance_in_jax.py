"""Pre-trains a mixture of experts on streamed text, with its load-balancing loss written in JAX.

python examples/balance_in_jax.py corpus.txt --out runs/moe [--device xla-cpu --ranks 8]
"""

import argparse
from typing import Any

import datasets
import jax
import torch

import shoal

EXPERTS, TOP_K = 8, 2


def balance(taps: dict[str, Any]) -> jax.Array:
    """For each example: experts x the sum over them of (choices per token) x (mean probability)."""
    examples = taps["examples"]
    is_real = (examples > 0)[:, None]

    def per_example(values: jax.Array | float) -> jax.Array:
        return jax.ops.segment_sum(values * is_real, examples, len(examples) + 1)

    lengths = per_example(1.0).clip(min=1)
    total = 0.0
    for probs in taps["router_probs"]:
        choices = jax.nn.one_hot(jax.lax.top_k(probs, TOP_K)[1], EXPERTS).sum(axis=1)
        total += EXPERTS * (per_example(choices) * per_example(probs) / lengths).sum()
    return total / is_real.sum() / len(taps["router_probs"])


def entropy(taps: dict[str, Any]) -> torch.Tensor:
    """Reads, in PyTorch, the very buffers that JAX was given."""
    return torch.stack([torch.special.entr(probs).sum(dim=1).mean() for probs in taps["router_probs"]]).mean()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", help="a file of text; each line is a document")
parser.add_argument("--out", required=True)
parser.add_argument("--tokenizer", default="openai-community/gpt2")
parser.add_argument("--device", default="cpu")
parser.add_argument("--ranks", type=int, default=2)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--width", type=int, default=128)
args = parser.parse_args()

lines = datasets.load_dataset("text", data_files=args.text, split="train", streaming=True)
losses = [shoal.jax_loss(balance, ["router_probs", "examples"], weight=0.01)]
if args.device == "cpu":
    losses.append(shoal.torch_loss(entropy, ["router_probs"], weight=0))

trainer = shoal.Trainer(
    config={
        "model_type": "mixtral",
        "hidden_size": args.width,
        "intermediate_size": 2 * args.width,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "num_local_experts": EXPERTS,
        "num_experts_per_tok": TOP_K,
        "tie_word_embeddings": True,
    },
    from_scratch=True,
    tokenizer=args.tokenizer,
    data=lines.filter(lambda row: row["text"].strip()).shuffle(seed=0, buffer_size=1000),
    shuffle=False,  # the data set does that
    seq_len=64,
    batch_size=8,
    steps=args.steps,
    lr=3e-3,
    mesh=shoal.Mesh(data=args.ranks),
    device=args.device,
    balance_coef=0,  # the built-in loss is then only measured, as aux_loss
    losses=losses,
    callbacks=[shoal.WandB(project="shoal")],
    out=args.out,
)
for metrics in trainer:
    print(f"step {metrics.step}: loss {metrics.loss:.3f}", metrics.losses)
