"""PyTorch's side of the speed benchmark: `python -m bench.torch_peer FUNCTION JSON_ARGUMENTS` prints JSON."""

import contextlib
import json
import sys
import time
import timeit
from pathlib import Path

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


def trainable(
    folder: str, lora: int, dtype: str, experts: str = ""
) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    """Weights, adapters and optimiser are all in `dtype`, and AdamW is fused."""
    options = {"experts_implementation": experts, "output_router_logits": True} if experts else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=DTYPES[dtype], **options)
    if lora:
        import peft  # a GPU host that runs cuda_step_seconds need not have it

        config = peft.LoraConfig(r=lora, lora_alpha=2 * lora, target_modules="all-linear")
        model = peft.get_peft_model(model, config, autocast_adapter_dtype=False)
    optimizer = torch.optim.AdamW(
        [weight for weight in model.parameters() if weight.requires_grad], lr=1e-4, fused=True
    )
    return model.train(), optimizer


def step_seconds(
    folder: str, data: str, batch: int, lora: int, dtype: str, micro_batch: int, experts: str
) -> list[float]:
    """Gradients are not clipped."""
    model, optimizer = trainable(folder, lora, dtype, experts)
    seconds = []
    for rows in torch.tensor([row["input_ids"] for row in read_jsonl(Path(data))]).split(batch):
        started = time.perf_counter()
        for ids in rows.split(micro_batch):
            (model(ids, labels=ids, use_cache=False).loss * micro_batch / batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - started)
    return seconds


def cuda_step_seconds(config: Record, batch: int, length: int, precision: str, steps: int) -> list[float]:
    """f32 weights under autocast, SDPA, clipping and fused AdamW, in the largest micro-batch that fits."""
    with torch.device("cuda"):
        settings = transformers.AutoConfig.for_model(**config)
        model = transformers.AutoModelForCausalLM.from_config(settings, attn_implementation="sdpa").train()
        batches = torch.randint(config["vocab_size"], (steps, batch, length))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    micro_batch = batch
    seconds: list[float] = []
    while len(seconds) < steps:
        started = time.perf_counter()
        optimizer.zero_grad()
        try:
            for ids in batches[len(seconds)].split(micro_batch):
                with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bf16"):
                    loss = model(ids, labels=ids, use_cache=False).loss
                (loss * len(ids) / batch).backward()
        except torch.OutOfMemoryError:
            if micro_batch == 1:
                raise
            micro_batch, seconds, loss = micro_batch // 2, [], None
            continue
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return seconds


def stream_seconds(
    folder: str, device: str, dtype: str, prompts: list[list[int]], tokens: int
) -> list[float]:
    """Of `generate` with SDPA, for a greedy answer of exactly so many tokens to each prompt."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=DTYPES[dtype], attn_implementation="sdpa"
    ).to(device)
    seconds = []
    for prompt in prompts:
        started = time.perf_counter()
        ids = torch.tensor([prompt], device=device)
        whole = model.generate(ids, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)[0].tolist()
        seconds.append(time.perf_counter() - started)
        if len(whole) != len(prompt) + tokens:
            raise ValueError(f"{len(whole) - len(prompt)} tokens instead of {tokens}")
    return seconds


def ddp_seconds(folder: str, data: str, batch: int, dtype: str, micro_batch: int) -> list[float]:
    """As step_seconds, for one of a launcher's processes. Gradients are summed once a step, in place."""
    torch.distributed.init_process_group("gloo")
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=DTYPES[dtype]).train()
    shared = torch.nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True, forward_sync_buffers=False
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    rows = [row["input_ids"] for row in read_jsonl(Path(data))]
    seconds = []
    for first in range(0, len(rows), batch):
        own = torch.tensor(rows[first + rank : first + batch : ranks])
        parts = own.split(micro_batch)
        torch.distributed.barrier()
        started = time.perf_counter()
        for ids in parts:
            with contextlib.nullcontext() if ids is parts[-1] else shared.no_sync():
                (shared(ids, labels=ids, use_cache=False).loss * len(ids) / len(own)).backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - started)
    torch.distributed.destroy_process_group()
    return seconds


def train_on(folder: str, data: str, batch: int, lora: int, mixed: bool) -> None:
    """Steps at micro-batch 1, for their memory: in pure bf16, or on f32 weights under autocast."""
    model, optimizer = trainable(folder, lora, "f32" if mixed else "bf16")
    for number, row in enumerate(read_jsonl(Path(data)), start=1):
        ids = torch.tensor([row["input_ids"]])
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = model(ids, labels=ids, use_cache=False).loss
        (loss / batch).backward()
        if number % batch == 0:
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
