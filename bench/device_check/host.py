"""The device under test, and how processes share it."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from bench.common import ROOT
from bench.device_check.job import CheckError, Job

# Tuning, and Triton's products, take most of a GPU's compiling. Without them, products go to cuBLAS.
QUICK_GPU_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
QUICK_CPU_FLAGS = ROOT / "tests" / "backends" / "quick_xla_flags.txt"
# Of a card, for each worker: a process needs room for its context and NVIDIA's libraries too.
BYTES_FOR_A_WORKER = 5e9
VIRTUAL_DEVICES = 8


def private_folders(scratch: Path) -> dict[str, str]:
    names = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "CUDA_CACHE_PATH", "TMPDIR")
    return dict.fromkeys(names, str(scratch)) | {"HF_HUB_OFFLINE": "1"}


@dataclass(frozen=True)
class Host:
    device: str
    kind: str
    count: int
    plugin: str
    free_bytes: int | None
    workers: int
    scratch: Path

    @property
    def is_cpu(self) -> bool:
        """`xla-cpu`, or its plugin standing in for an accelerator's."""
        return self.kind == "cpu"

    @property
    def has_cudnn(self) -> bool:
        return self.device == "cuda" and not self.is_cpu

    def flags(self, mesh: str = "data=1") -> list[object]:
        return ["--device", self.device, "--mesh", mesh]

    def alone(self) -> dict[str, str]:
        """The environment of a process that compiles, and takes memory, as a user's does."""
        # With another cache folder, shoal might not find the plugin again.
        own = {"SHOAL_PJRT_PLUGIN": self.plugin, "SHOAL_XLA_CACHE": str(self.scratch / "tuned")}
        return private_folders(self.scratch) | own

    def tuned(self, share: float = 0) -> dict[str, str]:
        """That of one among others. Its share is of what is free as it starts, so most must stay free."""
        return self.alone() | {"XLA_CLIENT_MEM_FRACTION": f"{max(share, 0.3 / self.workers):.3f}"}

    def quick(self, share: float = 0) -> dict[str, str]:
        """That of one that compiles as fast as it can. The user's own flags come last, and win."""
        flags = [
            QUICK_GPU_FLAGS if self.device == "cuda" else "",
            QUICK_CPU_FLAGS.read_text().strip() if self.is_cpu else "",
            os.environ.get("XLA_FLAGS", ""),
        ]
        own = {"XLA_FLAGS": " ".join(filter(None, flags)), "SHOAL_XLA_CACHE": str(self.scratch / "quick")}
        return self.tuned(share) | own


def find_host(device: str, workers: int | None, scratch: Path, deadline: float) -> Host:
    job = Job(scratch / "devices", {})
    try:
        listing = job.shoal("devices")
        listing.wait_for(lambda: listing.status() == 0 or time.monotonic() > deadline)
        if listing.status() is None:
            raise CheckError("shoal devices does not end")
        devices = {each["name"]: each for each in listing.json()["devices"]}
    finally:
        job.kill()
        job.reap(deadline)
    stands_in = "SHOAL_PJRT_PLUGIN" in os.environ and devices["xla-cpu"]["available"]
    found = devices["xla-cpu" if stands_in else device]
    if not found["available"]:
        raise CheckError(found["reason"])
    free = found.get("free_bytes")
    workers = workers or len(os.sched_getaffinity(0))
    if device == "tpu":
        workers = 1  # only one process can open it
    elif free:
        workers = max(min(workers, int(free / BYTES_FOR_A_WORKER)), 1)
    count = VIRTUAL_DEVICES if device == "xla-cpu" else found["count"]
    return Host(device, found["kind"], count, found["plugin"], free, workers, scratch)
