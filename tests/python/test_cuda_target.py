"""Real shapes, cut to a few layers, compiled for cards that are not there. See `scripts/test gpu`."""

import json
import math
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

WHEELS = os.environ.get("SHOAL_CUDA_WHEELS")
pytestmark = pytest.mark.skipif(not WHEELS, reason="XLA's CUDA plugin is installed by `scripts/test gpu`")

DENSE, EXPERTS = "Llama-3.2-1B", "Qwen3-30B-A3B"
STEP = ["--seq-len", 2048, "--batch-size", 8, "--micro-batch", 8]
DRIVER_CALLS = """cuCtxGetCurrent cuCtxGetLimit cuCtxPopCurrent cuCtxPushCurrent cuDeviceGet cuDeviceGetCount
    cuGetErrorName cuGetErrorString cuKernelGetAttribute cuKernelSetAttribute cuLaunchCooperativeKernel
    cuLaunchKernel cuLaunchKernelEx cuLibraryLoadFromFile cuLibraryUnload cuLinkAddData cuLinkComplete
    cuLinkCreate cuLinkDestroy cuOccupancyMaxPotentialClusterSize cuStreamGetCtx"""


class Compiled:
    """A plan, and what the compiler wrote of its programs."""

    def __init__(self, done, dumps):
        self.plan, self.log, self.dumps = json.loads(done.stdout), done.stderr, dumps
        self.programs = {program["name"]: program for program in self.plan["programs"]}

    def texts(self, ending):
        texts = [file.read_text() for file in sorted(self.dumps.glob(f"*{ending}.txt"))]
        assert len(texts) == len(self.programs)
        return texts

    def host_loops(self):
        """A loop outside a CUDA graph reads its condition back each time round."""
        return [
            line
            for text in self.texts("after_thunk_passes")
            for line in re.findall(r"(?m)^\d+: kWhile.*", text)
        ]


@pytest.fixture(scope="module")
def compiled(shoal, shared_data, tmp_path_factory):
    results = {}

    def run(job, model, *flags, layers=1, target="h100", xla_flags="", **env):
        key = (job, model, flags, layers, target, xla_flags)
        if key not in results:
            folder = tmp_path_factory.mktemp("compiled")
            config = json.loads((shared_data / "configs" / f"{model}.json").read_text())
            config["n_layer" if "n_layer" in config else "num_hidden_layers"] = layers
            (folder / "config.json").write_text(json.dumps(config))
            env |= {
                "PYTHONPATH": WHEELS,
                "SHOAL_XLA_CACHE": folder / "cache",
                "XLA_FLAGS": f"--xla_dump_to={folder / 'dumps'} {xla_flags}",
            }
            card = ["--device", "cuda", "--target", target, "--compile", "--json"]
            results[key] = Compiled(
                shoal("plan", job, folder / "config.json", *card, *flags, env=env), folder / "dumps"
            )
        return results[key]

    return run


def product_work(module):
    """Multiplications by the type of their operands. A loop's body counts once."""
    arrays = {
        name: (kind, [int(n) for n in dims.split(",") if n])
        for name, kind, dims in re.findall(r"(%[\w.\-]+) = \(?(\w+)\[([\d,]*)\]", module)
    }
    work = Counter()
    for line in module.splitlines():
        if product := re.search(r"(%[\w.\-]+) = .*? (?:dot|custom-call)\((%[\w.\-]+), ", line):
            summed = re.search(r'lhs_contracting_dim(?:s=\{|ensions":\[)([\d,"]*)', line)
            if summed and "__cudnn" not in line:
                kind, dims = arrays[product[2]]
                inner = math.prod(dims[int(axis)] for axis in re.findall(r"\d+", summed[1]))
                work[kind] += math.prod(arrays[product[1]][1]) * inner
    return work


def qlora(compiled, **options):
    return compiled("train", DENSE, *STEP, "--lora", 16, "--quantize", "int4", **options)


def test_the_products_of_qlora_are_in_bf16(compiled):
    found = qlora(compiled)
    work = product_work(*found.texts("after_optimizations"))
    a_layer_forward = 8 * 2048 * 60e6
    assert work["bf16"] > a_layer_forward and work["bf16"] > 0.95 * work.total()
    assert not found.host_loops()


def test_cudnn_takes_the_memory_that_its_stand_ins_are_given(compiled, tmp_path):
    source = Path(__file__).parents[1] / "gpu" / "stand_ins.c"
    libraries = [tmp_path / "libcudart.so.13", tmp_path / "libcuda.so.1"]
    for library in libraries:
        names = [f"-Wl,--defsym,{name}=succeed" for name in DRIVER_CALLS.split()]
        build = ["cc", "-shared", "-fPIC", f"-I{WHEELS}/nvidia/cu13/include", f"-Wl,-soname,{library.name}"]
        subprocess.run([*build, *names, source, "-o", library], check=True)
    real = qlora(
        compiled,
        xla_flags="--xla_gpu_cudnn_deviceless_compilation_mode=CUDNN_DEVICELESS_COMPILATION_ALWAYS",
        LD_PRELOAD=" ".join(map(str, libraries)),
        SHOAL_XLA_ATTENTION="cudnn",
    )
    assert "__cudnn$fmhaSoftmaxBackward" in real.texts("after_optimizations")[0]
    assert real.plan["peak_bytes"] == pytest.approx(qlora(compiled).plan["peak_bytes"], rel=0.02)
    assert not real.host_loops()


def test_int4_decodes_in_less_memory_than_bf16_and_neither_waits_for_the_host(compiled):
    cache = ["--context", 2048, "--cache-tokens", 4096, "--max-batch", 8]
    bf16, int4 = (compiled("serve", DENSE, *cache, *more, layers=2) for more in ([], ["--quantize", "int4"]))
    for name in ("decode-one", "decode", "prefill"):
        assert int4.programs[name]["peak_bytes"] < 0.8 * bf16.programs[name]["peak_bytes"], name
    assert not bf16.host_loops() + int4.host_loops()


def test_experts_never_wait_for_the_host(compiled):
    served = compiled("serve", EXPERTS, "--context", 2048, "--cache-tokens", 4096, "--max-batch", 1)
    assert not served.host_loops() + compiled("train", EXPERTS, *STEP).host_loops()


def test_offloading_moves_bytes_from_the_device_to_the_host(compiled):
    kept, moved = (
        compiled("train", DENSE, *STEP, "--lora", 16, "--offload", what, layers=4).programs["step"]
        for what in ("off", "all")
    )
    assert kept["host_bytes"] == 0 and moved["host_bytes"] > 1e9
    assert kept["temp_bytes"] - moved["temp_bytes"] > moved["host_bytes"] / 2


def test_a_stage_keeps_its_activations_split_or_on_the_host_between_programs(compiled):
    def forward(*flags):
        stages = ["--stage-layers", "1,0", "--seq-len", 2048, "--batch-size", 4, "--lora", 16]
        return compiled("train", DENSE, *stages, *flags).programs["stage-1-part-1"]

    kept = forward("--mesh", "pipeline=2", "--micro-batch", 2)["output_bytes"]
    assert forward("--mesh", "pipeline=2,data=2", "--micro-batch", 1)["output_bytes"] < 0.55 * kept
    moved = forward("--mesh", "pipeline=2", "--micro-batch", 2, "--offload", "all")
    assert moved["output_bytes"] < 0.2 * kept < moved["host_bytes"]


@pytest.mark.parametrize(("model", "mesh"), [(DENSE, "fsdp=8"), (DENSE, "model=8"), (EXPERTS, "expert=8")])
def test_each_of_eight_cards_holds_an_eighth(compiled, model, mesh):
    whole = compiled("train", model, *STEP).programs["step"]
    found = compiled("train", model, *STEP, "--mesh", mesh)
    # A weight, its bf16 copy and two moments. Under `expert`, all but the experts are on every card.
    split = 14 * 128 * 3 * 2048 * 768 if model == EXPERTS else whole["argument_bytes"]
    step = found.programs["step"]
    assert step["argument_bytes"] == pytest.approx(whole["argument_bytes"] - split * 7 / 8, rel=0.01)
    assert step["temp_bytes"] < whole["temp_bytes"]
    assert found.plan["ranks"] == 8 and "stale" not in found.log


@pytest.mark.parametrize(
    ("target", "gigabytes"),
    [
        ("h200", 141),
        ("a100", 80),
        ("l40s", 48),
        ("l4", 24),
        ("rtx3090", 24),
        ("rtx4090", 24),
        ("rtx5090", 32),
    ],
)
def test_the_compiler_takes_every_card(compiled, target, gigabytes):
    plan = compiled("train", "gpt2", "--lora", 4, "--seq-len", 64, "--batch-size", 1, target=target).plan
    assert plan["fits"] and 0.8 * gigabytes < plan["budget_bytes"] / 2**30 < gigabytes


def test_a_file_describes_another_card(compiled, shared_data, tmp_path):
    small = tmp_path / "small.txtpb"
    text = (shared_data / "h100_target.txtpb").read_text()
    small.write_text(re.sub(r"device_memory_size: \d+", "device_memory_size: 2000000000", text))
    plan = compiled(
        "train", DENSE, "--seq-len", 64, "--batch-size", 1, "--recompute", "off", target=small
    ).plan
    assert plan["fits"] is False and plan["budget_bytes"] == pytest.approx(1.8e9)
