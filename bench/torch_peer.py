"""PyTorch's side of the speed benchmark: `python -m bench.torch_peer FUNCTION JSON_ARGUMENTS` prints JSON."""

import json
import sys
import time
import timeit
from pathlib import Path

import peft
import torch
import transformers

from bench.common import Record, read_jsonl

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


def save_model(folder: str, config: Record) -> None:
    """Random bf16 weights, which both sides load."""
    torch.manual_seed(0)
    automatic = transformers.AutoModelForCausalLM
    automatic.from_config(transformers.AutoConfig.for_model(**config), dtype=torch.bfloat16).save_pretrained(
        folder
    )


def product_rates() -> dict[str, float]:
    """Operations a second of one linear layer's three products, in each type."""

    def rate(dtype: torch.dtype) -> float:
        x, weight, dy = (torch.randn(shape, dtype=dtype) for shape in [(512, 576), (576, 576), (512, 576)])
        seconds = min(timeit.repeat(lambda: (x @ weight.T, dy @ weight, dy.T @ x), number=1, repeat=3))
        return 6 * 512 * 576 * 576 / seconds

    return {name: rate(dtype) for name, dtype in DTYPES.items()}


def step_seconds(
    folder: str, data: str, batch: int, lora: int, dtype: str, micro_batch: int, experts: str
) -> list[float]:
    """Weights, adapters and optimiser are all in `dtype`, AdamW is fused, and gradients are not clipped."""
    options = {"experts_implementation": experts, "output_router_logits": True} if experts else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=DTYPES[dtype], **options)
    if lora:
        config = peft.LoraConfig(r=lora, lora_alpha=2 * lora, target_modules="all-linear")
        model = peft.get_peft_model(model, config, autocast_adapter_dtype=False)
    model.train()
    optimizer = torch.optim.AdamW(
        [weight for weight in model.parameters() if weight.requires_grad], lr=1e-4, fused=True
    )
    seconds = []
    for rows in torch.tensor([row["input_ids"] for row in read_jsonl(Path(data))]).split(batch):
        started = time.perf_counter()
        for ids in rows.split(micro_batch):
            (model(ids, labels=ids, use_cache=False).loss * micro_batch / batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - started)
    return seconds


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
