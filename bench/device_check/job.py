"""A check's folder and its processes, which another thread can end."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bench.common import SHOAL, Record

# The kernel then ends a child even if this process is killed outright.
DIES_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
# A launcher's variables would make every child a rank, and the keys are the user's own.
NOT_INHERITED = re.compile(
    r"RANK$|(LOCAL_)?WORLD_SIZE$|(MASTER|TORCHELASTIC|OMPI|PMI|SLURM|GLOO|GTEST)_|SHOAL_(API|CLUSTER)_KEY$"
)


class CheckError(Exception):
    """A check has failed, for this reason."""


class Process:
    def __init__(self, words: Sequence[str], env: Mapping[str, str], stem: Path) -> None:
        self.name = " ".join([Path(words[0]).name, *words[1:2]])
        self.command = shlex.join([*(f"{name}={value}" for name, value in env.items()), *words])
        self.files = stem.with_suffix(".out"), stem.with_suffix(".err")
        inherited = {name: value for name, value in os.environ.items() if not NOT_INHERITED.match(name)}
        with self.files[0].open("w") as output, self.files[1].open("w") as errors:
            self.child = subprocess.Popen(
                [*DIES_WITH_PARENT, *words],
                env={**inherited, **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                process_group=0,
            )

    def output(self) -> str:
        return self.files[0].read_text(errors="replace")

    def errors(self) -> str:
        return self.files[1].read_text(errors="replace")

    def status(self) -> int | None:
        """It stays unreaped until `reap`, so that no other process can get its group's id before `kill`."""
        if self.child.returncode is not None:
            return self.child.returncode
        ended = os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def failure(self) -> CheckError:
        lines = (self.errors().strip() or self.output().strip()).splitlines()
        said = next((line for line in reversed(lines) if line.startswith("error")), "".join(lines[-1:]))
        return CheckError(f"{self.name} exited with {self.status()}: {said}")

    def wait_for(self, condition: Callable[[], object]) -> None:
        """Fails if the process ends first."""
        while True:
            has_ended = self.status() is not None
            if condition():
                return
            if has_ended:
                raise self.failure()
            time.sleep(0.01)

    def finish(self) -> "Process":
        self.wait_for(lambda: self.status() == 0)
        return self

    def json(self) -> Record:
        """The result of --json, which a server or a node writes as soon as it listens."""
        self.wait_for(lambda: self.output().endswith("}\n"))
        return dict(json.loads(self.output()))

    def kill(self) -> None:
        if self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)

    def reap(self, deadline: float) -> None:
        """A process that is stuck in a driver may never go."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(max(deadline - time.monotonic(), 0))


class Job:
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        folder.mkdir(parents=True)
        self.folder, self.env = folder, env
        self.processes: list[Process] = []
        self.lock = threading.Lock()
        self.is_over = False

    def start(self, *words: object, env: Mapping[str, str] | None = None) -> Process:
        with self.lock:
            if self.is_over:
                raise CheckError("it was stopped")
            stem = self.folder / str(len(self.processes))
            self.processes.append(Process([str(word) for word in words], {**self.env, **(env or {})}, stem))
            return self.processes[-1]

    def shoal(self, *arguments: object, env: Mapping[str, str] | None = None) -> Process:
        return self.start(SHOAL, *arguments, "--json", env=env)

    def kill(self) -> None:
        with self.lock:
            self.is_over = True
            for process in self.processes:
                process.kill()

    def reap(self, deadline: float) -> None:
        for process in self.processes:
            process.reap(deadline)

    def log(self) -> str:
        """Each command, and the end of what it wrote."""
        return "".join(
            f"$ {each.command}\n{each.output()[-20_000:]}{each.errors()[-20_000:]}\n"
            for each in self.processes
        )
