"""What transformers and PyTorch compute, and the matching `shoal` commands."""

import json
import random
import shutil

import pytest
import torch
import transformers
from command import step_metrics, write_jsonl
from safetensors.torch import load_file, save_file
from tiny_models import VOCABULARY, model_class
from torch.nn.functional import cross_entropy, one_hot

NO_TARGET = -100
EXACT = ["--precision", "f32", "--threads", 2]


def load(folder):
    """The model in f32 and without dropout. Every tensor of the folder must find its place."""
    model, report = model_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


def copy_model(source, folder, *, drop=(), weights=None, **config):
    """A copy with config.json's keys changed or dropped, and with `weights` applied to its tensors."""
    shutil.copytree(source, folder)
    edit_json(folder / "config.json", drop=drop, **config)
    if weights:
        file = folder / "model.safetensors"
        tensors = {name: tensor.clone() for name, tensor in weights(load_file(file)).items()}
        save_file(tensors, file, {"format": "pt"})
    return folder


def edit_json(file, *, drop=(), **changes):
    kept = {key: value for key, value in json.loads(file.read_text()).items() if key not in drop}
    file.write_text(json.dumps({**kept, **changes}))


def random_rows(*lengths, seed=0):
    """Rows of `input_ids` whose first third has no labels."""
    generator = random.Random(seed)
    rows = [[generator.randrange(VOCABULARY) for _ in range(length)] for length in lengths]
    return [
        {"input_ids": ids, "labels": [NO_TARGET] * (len(ids) // 3) + ids[len(ids) // 3 :]} for ids in rows
    ]


def assert_close(actual, expected, name, tolerance=1e-4):
    """Relative to the tensor's largest value."""
    assert actual.shape == expected.shape, name
    error, largest = (actual - expected).abs().max().item(), expected.abs().max().item()
    assert error <= tolerance * largest, f"{name} is off by {error:.3g}; its largest value is {largest:.3g}"


def balance_loss(router_logits, top_k):
    """Of one example, averaged over layers. transformers pools layers instead, so agrees for just one."""
    losses = []
    for logits in router_logits:
        probabilities, experts = logits.softmax(-1), logits.shape[-1]
        choices = one_hot(probabilities.topk(top_k).indices, experts).sum(1).float()
        losses.append(experts * (choices.mean(0) * probabilities.mean(0)).sum())
    return sum(losses) / len(losses)


def batch_loss(model, rows, balance=0.0, z_loss=0.0):
    """The mean cross-entropy per target, and the routers' losses. Each row is run alone."""
    summed, targets, routing = 0, 0, 0
    tokens = sum(len(row["input_ids"]) for row in rows)
    for row in rows:
        ids, labels = torch.tensor([row["input_ids"]]), torch.tensor(row.get("labels", row["input_ids"]))[1:]
        output = model(ids, use_cache=False, **({"output_router_logits": True} if balance or z_loss else {}))
        summed += cross_entropy(output.logits[0, :-1], labels, reduction="sum")
        targets += (labels != NO_TARGET).sum()
        if balance or z_loss:
            even = balance_loss(output.router_logits, model.config.num_experts_per_tok)
            small = torch.stack(output.router_logits).logsumexp(-1).square().mean()
            routing += (balance * even + z_loss * small) * ids.numel() / tokens
    return summed / targets, routing


@torch.no_grad()
def mean_loss(model, rows):
    return batch_loss(model, rows)[0].item()


def gradients(model, rows, **routing):
    model.zero_grad()
    sum(batch_loss(model, rows, **routing)).backward()
    # No gradient reaches a vision tower.
    return {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad
        for name, weight in model.named_parameters()
    }


def adamw_steps(model, batches, *, lr, weight_decay, clip, balance=0.0):
    """Trains the model, and returns each step's loss and gradient norm."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    # Experts' biases are stacked into matrices.
    spared = {
        id(weight) for name, weight in model.named_parameters() if weight.ndim == 1 or name.endswith("bias")
    }
    groups = [
        {"params": [weight for weight in weights if id(weight) not in spared], "weight_decay": weight_decay},
        {"params": [weight for weight in weights if id(weight) in spared], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=lr)
    losses, norms = [], []
    for rows in batches:
        optimizer.zero_grad()
        loss, routing = batch_loss(model, rows, balance)
        (loss + routing).backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(weights, clip).item())
        optimizer.step()
    return losses, norms


def greedy(model, folder, prompt, count):
    """The ids that follow a raw prompt. As in shoal, the token that ends a turn stops them too."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(prompt, return_tensors="pt")
    stops = torch.tensor(model.generation_config.eos_token_id).flatten().tolist()
    stops += [index for token, index in tokenizer.get_added_vocab().items() if token == "<|im_end|>"]
    output = model.generate(
        **inputs, do_sample=False, max_new_tokens=count, eos_token_id=stops, pad_token_id=0
    )
    return output[0, inputs.input_ids.shape[1] :].tolist()


def shoal_greedy(shoal, model, prompt, count):
    return shoal.json("run", model, prompt, "--raw", "--temperature", 0, "--max-tokens", count, *EXACT)


def shoal_loss(shoal, model, rows, folder, *flags):
    return shoal.json("eval", model, "--data", write_jsonl(folder / "eval.jsonl", rows), *EXACT, *flags)[
        "loss"
    ]


def shoal_train(shoal, model, rows, run, *flags, status=0):
    """Trains on the rows in their order, in f32 and at a constant rate."""
    data = write_jsonl(run.with_suffix(".jsonl"), rows)
    steady = ["--no-shuffle", "--schedule", "constant", "--warmup", 0]
    shoal("train", model, "--data", data, "--out", run, *steady, *EXACT, *flags, status=status)
    return run


def ten_steps(shoal, folder, model, rows, run, *flags, lr, balance=0.0):
    """Trains the folder in shoal and the model in torch, alike, and holds each step's figures to torch's."""
    steps = ["--steps", 10, "--batch-size", 3, "--micro-batch", 2]
    shoal_train(shoal, folder, rows, run, *steps, "--lr", lr, "--weight-decay", 0.5, "--clip", 2, *flags)
    batches = [rows[:3], rows[3:]] * 5
    losses, norms = adamw_steps(model, batches, lr=lr, weight_decay=0.5, clip=2, balance=balance)
    assert step_metrics(run) == pytest.approx(losses, abs=1e-3)
    assert step_metrics(run, "grad_norm") == pytest.approx(norms, rel=1e-3)
    return losses, norms


def shoal_gradients(shoal, model, rows, run, *flags):
    """With an epsilon that dwarfs every gradient, AdamW's first step is the gradient x rate / epsilon."""
    epsilon, scale = 2.0**30, 2.0**10
    plain_step = ["--adam-eps", epsilon, "--lr", scale * epsilon, "--weight-decay", 0, "--clip", 0]
    one_step = ["--steps", 1, "--batch-size", len(rows), *plain_step, *flags]
    # Such a step may ruin the model, and then the run fails and keeps only its checkpoint.
    shoal_train(shoal, model, rows, run, *one_step, status=None)
    stepped = run / "model"
    if (run / "diverged.json").exists():
        stepped = run.with_name(f"{run.name}-stepped")
        shoal("export", f"{run}@1", "--format", "hf", "--out", stepped)
    before, after = load(model).state_dict(), load(stepped).named_parameters()
    return {name: (before[name] - weight.detach()) / scale for name, weight in after}


def assert_same_gradients(actual, expected):
    assert actual.keys() == expected.keys()
    for name, gradient in expected.items():
        assert_close(actual[name], gradient, name)
