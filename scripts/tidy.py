"""Runs clang-tidy on the units of a build, skipping each that has passed before with the same inputs."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY = "clang-tidy-19"


@dataclass(frozen=True)
class Unit:
    """One compiler run: a source file, or a generated one that includes a folder's sources."""

    file: Path
    arguments: list[str]

    def sources(self) -> list[Path]:
        included = re.findall(r'^#include "(/.+\.cpp)"', self.file.read_text(), re.MULTILINE)
        return [Path(name) for name in included] or [self.file]

    def name(self) -> str:
        return os.path.relpath(os.path.commonpath(self.sources()), ROOT)

    def key(self) -> str:
        """A hash of all that decides the result. It is the same in any checkout."""
        flags = self.arguments[: self.arguments.index("-o")]
        rule = subprocess.run([*flags, "-M", self.file], capture_output=True, text=True, check=False).stdout
        read = [Path(name) for name in shlex.split(rule.replace("\\\n", " "))[2:]]
        settings = [path for path in self.settings() if path.exists()]
        contents = [f"{path} {digest(path)}" for path in [*self.sources(), *read, *settings]]
        text = "\n".join([tidy_version(), *flags, *contents])
        return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()

    def settings(self) -> list[Path]:
        return sorted({folder / ".clang-tidy" for source in self.sources() for folder in source.parents})


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def tidy_version() -> str:
    return subprocess.run([TIDY, "--version"], capture_output=True, text=True, check=True).stdout


def passes(unit: Unit, build: Path, cache: Path) -> bool:
    passed = cache / unit.key()
    if passed.exists():
        return True
    # A generated unit lies in the build folder, where clang-tidy would miss its sources' own settings.
    settings = [path for path in unit.settings() if path.exists() and path.parent != ROOT]
    options = [f"--config-file={settings[-1]}"] if settings else []
    started = time.monotonic()
    done = subprocess.run(
        [TIDY, "--quiet", "-p", build, *options, unit.file], capture_output=True, text=True, check=False
    )
    findings = done.stdout + done.stderr if done.returncode else ""
    print(
        f"{findings}{unit.name()}: {'FAILED' if findings else 'clean'} in {time.monotonic() - started:.0f} s"
    )
    sys.stdout.flush()
    if done.returncode == 0:
        passed.touch()
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)

    entries = json.loads((options.build / "compile_commands.json").read_text())
    units = [Unit(Path(entry["file"]), shlex.split(entry["command"])) for entry in entries]
    folders = {folder.resolve() for folder in options.folders}
    chosen = [unit for unit in units if folders & set(unit.sources()[0].resolve().parents)]
    chosen.sort(key=lambda unit: -sum(source.stat().st_size for source in unit.sources()))
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", len(os.sched_getaffinity(0))))
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda unit: passes(unit, options.build, options.cache), chosen))
    print(f"{sum(results)} of {len(results)} units are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
