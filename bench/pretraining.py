"""A mixture of experts trained from nothing by shoal and by PyTorch, from the same weights on the same rows.

Fails unless their last validation losses are within 2%. Also shows what the balance loss does.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from torch.nn.functional import cross_entropy, one_hot

from bench.common import ROOT, SHARED_DATA, Run, print_table, progress, train, write_token_rows

TOLERANCE = 0.02
HELD_OUT = 0.05
LOAD_STEPS = 20


def split_rows(ids: list[int], length: int, count: int) -> tuple[list[list[int]], list[list[int]]]:
    """`count` training rows, shuffled anew in each epoch, and validation rows from the end of the text."""
    rows = [ids[start : start + length] for start in range(0, len(ids) - length + 1, length)]
    held_out = max(1, int(len(rows) * HELD_OUT))
    generator, kept = random.Random(0), rows[:-held_out]
    epochs = [generator.sample(kept, len(kept)) for _ in range(count // len(kept) + 1)]
    return [row for epoch in epochs for row in epoch][:count], rows[-held_out:]


def torch_losses(model: torch.nn.Module, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Cross-entropy, and the balance loss as shoal defines it: for each layer and row, and then averaged."""
    output = model(ids, use_cache=False, output_router_logits=True)
    loss = cross_entropy(output.logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
    probabilities = torch.stack(output.router_logits).softmax(-1).unflatten(1, ids.shape)
    experts = probabilities.shape[-1]
    choices = one_hot(probabilities.topk(model.config.num_experts_per_tok).indices, experts).sum(-2).float()
    return loss, experts * (choices.mean(2) * probabilities.mean(2)).sum(-1).mean()


def torch_validation(
    start: Path, run: Run, rows: list[list[int]], valid: list[list[int]], every: int
) -> list[float]:
    """Repeats a run with its recipe's settings and its rates."""
    model = transformers.AutoModelForCausalLM.from_pretrained(start, dtype=torch.float32)
    recipe, weights = run.recipe, list(model.parameters())
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": recipe["weight_decay"]},
        {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(
        groups, betas=(recipe["adam_beta1"], recipe["adam_beta2"]), eps=recipe["adam_eps"], fused=True
    )
    losses = []
    for step, batch in zip(run.steps, torch.tensor(rows).split(recipe["batch_size"]), strict=True):
        for group in optimizer.param_groups:
            group["lr"] = step["lr"]
        for ids in batch.split(1):  # one row's logits are small enough for the allocator to reuse
            loss, balance = torch_losses(model, ids)
            ((loss + model.config.router_aux_loss_coef * balance) / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(weights, recipe["clip"] or torch.inf)
        optimizer.step()
        optimizer.zero_grad()
        if step["step"] % every == 0 or step is run.steps[-1]:
            with torch.no_grad():
                losses.append(
                    sum(torch_losses(model, torch.tensor([row]))[0].item() for row in valid) / len(valid)
                )
            progress(f"  step {step['step']}: {losses[-1]:.4f}")
    return losses


def load_ranges(run: Run) -> list[str]:
    shares = torch.tensor([step["expert_load"] for step in run.steps[-LOAD_STEPS:]]).mean(0)
    return [f"{layer.min():.1%} to {layer.max():.1%}" for layer in shares]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench pretraining", description=__doc__)
    parser.add_argument("--recipe", type=Path, default=ROOT / "recipes" / "moe-tiny.toml")
    parser.add_argument("--text", type=Path, default=SHARED_DATA / "text" / "tinyshakespeare.txt")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--eval-every", type=int, default=100)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder, start = Path(temporary), Path(temporary, "start", "model")
        recipe = train(
            start.parent,
            "--recipe",
            options.recipe,
            "--data",
            options.text,
            "--steps",
            1,
            "--lr",
            0,
            "--precision",
            "f32",
        ).recipe
        ids = transformers.AutoTokenizer.from_pretrained(start).encode(
            options.text.read_text(), verbose=False
        )
        rows, valid = split_rows(ids, recipe["seq_len"], options.steps * recipe["batch_size"])
        flags = [
            "--recipe",
            options.recipe,
            "--steps",
            options.steps,
            "--no-shuffle",
            "--eval-every",
            options.eval_every,
        ]
        flags += ["--data", write_token_rows(folder / "train.jsonl", rows)]
        flags += ["--valid-data", write_token_rows(folder / "valid.jsonl", valid)]
        progress("shoal")
        balanced = train(folder / "balanced", *flags)
        progress("shoal without the balance loss")
        unbalanced = train(folder / "unbalanced", *flags, "--balance-coef", 0)
        progress("PyTorch")
        expected = torch_validation(start, balanced, rows, valid, options.eval_every)

    steps = [*range(options.eval_every, options.steps, options.eval_every), options.steps]
    print("Validation loss:")
    print_table(
        [
            {
                "Step": step,
                "shoal": f"{ours:.4f}",
                "PyTorch": f"{theirs:.4f}",
                "Difference": f"{ours / theirs - 1:+.2%}",
                "shoal, no balance loss": f"{plain:.4f}",
            }
            for step, ours, theirs, plain in zip(
                steps, balanced.valid_losses, expected, unbalanced.valid_losses, strict=True
            )
        ]
    )
    print(f"Least and most used expert's share over the last {LOAD_STEPS} steps:")
    loads = zip(load_ranges(balanced), load_ranges(unbalanced), strict=True)
    print_table(
        [
            {"Layer": layer, "With the balance loss": even, "Without": uneven}
            for layer, (even, uneven) in enumerate(loads)
        ]
    )
    return int(abs(balanced.valid_losses[-1] / expected[-1] - 1) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
