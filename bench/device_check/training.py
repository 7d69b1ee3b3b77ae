"""Training and evaluation on the device beside the CPU: families, kinds of rows, objectives and meshes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.common import Record
from bench.device_check.agreement import BF16, F32, F32_BOUND, bound_text, compare_runs, judge, worst
from bench.device_check.host import Host
from bench.device_check.inputs import (
    LLAMA,
    MIXTRAL,
    ROWS,
    WIDE,
    make_model,
    rounded,
    texts,
    token_rows,
    write_config,
    write_rows,
)
from bench.device_check.job import CheckError, Job
from bench.device_check.runner import Check, Outcome
from bench.tiny_configs import ALL_FAMILIES, GEMMA4_EXPERTS, MAMBA, SMALL_GEMMA4, tiny_config

# A small epsilon would blow rounding up into whole steps wherever a gradient is zero.
STEADY = ["--schedule", "constant", "--warmup", 0, "--lr", 1e-3, "--adam-eps", 1e-4, "--threads", 1]
# Layers that a family's plain config leaves out.
OPTIONS: dict[str, Record] = {
    "mistral": {"sliding_window": 6},
    "mixtral": {"router_aux_loss_coef": 0.02},
    "granitemoehybrid": {**MAMBA, "num_local_experts": 3},
    # With the usual epsilon its norms magnify rounding, and even two CPUs come near the bound.
    "gemma4": {**SMALL_GEMMA4, "rms_norm_eps": 0.01},
    "gemma4_text": GEMMA4_EXPERTS,
}
UNEVEN = [{"prompt": "a", "completion": text} for text in texts(40, 200)]
DOCUMENTS = [{"text": text} for text in texts(64, 200)]
PACKED = ["--pack", "masked", "--seq-len", 128]
PROMPTS = [{"prompt": text} for text in texts(8, 12)]
PAIRS = [{"prompt": text[:3], "chosen": text[3:], "rejected": text.upper()[::-1]} for text in texts(8, 24)]
MESHES = ["data=2", "fsdp=2", "seq=2", "model=2", "expert=2", "pipeline=2", "pipeline=2,fsdp=2"]
MESHES += ["data=8", "data=2,fsdp=2,model=2", "data=2,expert=4", "pipeline=2,fsdp=2,model=2"]


@dataclass(frozen=True)
class Case:
    config: Record = field(default_factory=LLAMA.copy)
    rows: Sequence[Record] = field(default_factory=ROWS.copy)
    flags: Sequence[object] = ()
    device_flags: Sequence[object] = ()
    mesh: str = "data=1"

    @property
    def reads_text(self) -> bool:
        return "input_ids" not in self.rows[0]


def arguments(job: Job, rows: Sequence[Record], precision: str = "f32", steps: int = 5) -> list[object]:
    return ["--data", write_rows(job, rows), "--precision", precision, "--steps", steps, *STEADY]


def train_on_cpu(job: Job, *arguments: object) -> Path:
    job.shoal("train", *arguments, "--out", job.folder / "cpu").finish()
    return job.folder / "cpu"


def compare(host: Host, case: Case, job: Job, *more: object) -> Outcome:
    model = make_model(job, case.config, reads_text=case.reads_text)
    both = [model, *arguments(job, case.rows), *case.flags, *more]
    expected, out = train_on_cpu(job, *both), job.folder / "device"
    job.shoal("train", *both, *host.flags(case.mesh), *case.device_flags, "--out", out).finish()
    return compare_runs(out, expected)


def compare_bf16(host: Host, case: Case, job: Job) -> Outcome:
    """From scratch, so the device's random numbers count too."""
    start = write_config(job.folder / "config", case.config, 0.05, case.reads_text)
    both = [start, "--from-scratch", *arguments(job, case.rows, "bf16"), *case.flags]
    expected, out = train_on_cpu(job, *both), job.folder / "device"
    said = job.shoal("train", *both, *host.flags(), "--out", out).finish().errors()
    fallbacks = [line for line in said.splitlines() if "cuDNN's attention cannot be used" in line]
    if fallbacks and host.has_cudnn:
        raise CheckError(fallbacks[0])
    return compare_runs(out, expected, BF16)


def compare_qlora(host: Host, job: Job) -> Outcome:
    model, both = make_model(job, LLAMA), [*arguments(job, ROWS), "--lora", 4]
    expected, out = train_on_cpu(job, rounded(job, model), *both), job.folder / "device"
    job.shoal("train", model, *both, "--quantize", "int4", *host.flags(), "--out", out).finish()
    return compare_runs(out, expected)


def compare_distilled(host: Host, job: Job) -> Outcome:
    return compare(host, Case(), job, "--teacher", make_model(job, tiny_config("qwen3"), "teacher"))


def compare_profiled(host: Host, job: Job) -> Outcome:
    """Each operation is compiled apart, hence one layer; and whole steps are timed from the seventh."""
    both = [make_model(job, LLAMA | {"num_hidden_layers": 1}), *arguments(job, ROWS, steps=8)]
    expected, out = train_on_cpu(job, *both), job.folder / "device"
    profile = job.shoal("train", *both, *host.flags(), "--profile", "--out", out).finish().json()["profile"]
    timed = {each["name"] for each in profile["steps"]["median"]["operations"] if each["seconds"] > 0}
    if not {"linear", "attention"} <= timed or not profile["whole_step_seconds"]:
        raise CheckError("the profile lacks the time of products, of attention or of a whole step")
    return compare_runs(out, expected)


def compare_evaluation(host: Host, job: Job) -> Outcome:
    """The budget is set from the need that a refusal names, so that it binds on any device."""
    model = make_model(job, LLAMA | {"num_hidden_layers": 1, "intermediate_size": 4096})
    both = ["eval", model, "--data", write_rows(job, token_rows([250] * 8)), "--precision", "f32"]
    expected = job.shoal(*both, "--threads", 1).finish().json()
    refused = job.shoal(*both, *host.flags(), "--memory", "1MB", "--micro-batch", 8)
    refused.wait_for(lambda: refused.status() == 2 and "a pass needs" in refused.errors())
    size, unit = refused.errors().split("a pass needs")[1].split()[:2]
    budget = f"{0.9 * float(size):.2f}{unit.strip(',.;')}"
    found = job.shoal(*both, *host.flags(), "--memory", budget).finish().json()
    return judge({"loss": worst(abs(found[key] / expected[key] - 1) for key in ("loss", "targets"))}, F32)


def feature_checks(host: Host) -> list[Check]:
    """Two are tuned as a user's job is, so that the kernels which it gets are checked too."""
    window = tiny_config("mistral", **WIDE, sliding_window=48)
    in_bf16 = {
        "full-rows": (Case(rows=token_rows([128] * 8)), host.tuned()),
        "experts": (Case(MIXTRAL, token_rows(range(70, 120, 7))), host.tuned()),
        "ragged-window": (Case(window, UNEVEN), host.quick()),
        "packed": (Case(rows=DOCUMENTS, flags=PACKED), host.quick()),
    }
    rollouts = ["--reward", "regex:[a-m]", "--generations", 4, "--max-tokens", 8]
    in_f32 = {
        "objective/grpo": Case(rows=PROMPTS, flags=rollouts),
        "objective/dpo": Case(rows=PAIRS),
        "rows/ragged": Case(rows=UNEVEN, flags=["--micro-batch", 4]),
        "rows/packed": Case(rows=DOCUMENTS, flags=PACKED),
        "train/lora": Case(flags=["--lora", 4, "--dropout", 0.1]),
        "train/recompute": Case(device_flags=["--recompute", "full"]),
        "train/offload": Case(device_flags=["--offload", "all"]),
    }
    bound, partial = bound_text(F32), functools.partial
    return [
        *(
            Check(f"bf16/{name}", bound_text(BF16), partial(compare_bf16, host, case), env, limit=240)
            for name, (case, env) in in_bf16.items()
        ),
        Check("train/qlora", bound, partial(compare_qlora, host), host.quick()),
        # It measures the device's limits on large arrays.
        Check("train/profile", bound, partial(compare_profiled, host), host.quick(share=0.1)),
        Check("objective/distill", bound, partial(compare_distilled, host), host.quick()),
        *(Check(name, bound, partial(compare, host, case), host.quick()) for name, case in in_f32.items()),
        Check("eval/memory", f"{F32_BOUND:.0e}", partial(compare_evaluation, host), host.quick()),
    ]


def family_checks(host: Host) -> list[Check]:
    cases = {family: Case(tiny_config(family, **OPTIONS.get(family, {}))) for family in ALL_FAMILIES}
    return [
        Check(f"family/{family}", bound_text(F32), functools.partial(compare, host, case), host.quick())
        for family, case in cases.items()
    ]


def mesh_checks(host: Host) -> list[Check]:
    def check(mesh: str) -> Check:
        devices = math.prod(int(axis.partition("=")[2]) for axis in mesh.split(","))
        run = functools.partial(compare, host, Case(MIXTRAL if "expert" in mesh else LLAMA, mesh=mesh))
        why = f"needs {devices} devices" if devices > host.count else ""
        return Check(f"mesh/{mesh}", bound_text(F32), run, host.quick(), why_skipped=why)

    return [check(mesh) for mesh in MESHES]
