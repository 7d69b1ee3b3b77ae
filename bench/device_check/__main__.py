"""Checks shoal on a device beside the CPU, times it, and ends with a table.

The exit status is 1 if a check failed or did not finish. A missed aim of speed does not count.
"""

import argparse
import contextlib
import dataclasses
import fnmatch
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bench.common import progress
from bench.device_check import operations, ranks, serving, speed, training
from bench.device_check.host import Host, find_host
from bench.device_check.job import CheckError
from bench.device_check.runner import Check, Runner

MINUTES = 8
# For ending processes, printing the table and removing files.
CLOSING_SECONDS = 10


def all_checks(host: Host) -> list[Check]:
    """In the order in which they start: the long ones first, so that none is left running alone."""
    return [
        *speed.preparations(host),
        *operations.checks(host),
        *serving.checks(host),
        *ranks.checks(host),
        *training.feature_checks(host),
        *training.mesh_checks(host),
        *training.family_checks(host),
        *speed.checks(host),
    ]


def pick(checks: Sequence[Check], patterns: Sequence[str]) -> list[Check]:
    def matches(check: Check, pattern: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for name in (check.name, *check.name.split("/")))

    for pattern in patterns:
        if not any(matches(check, pattern) for check in checks):
            raise CheckError(f"no check is named {pattern}; --list shows them")
    return [check for check in checks if any(matches(check, pattern) for pattern in patterns or ["*"])]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/check-device", description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda", choices=["cuda", "tpu", "xla-cpu"])
    parser.add_argument("names", nargs="*", metavar="CHECK", help="such as serve, family/llama or 'qwen*'")
    parser.add_argument("--list", action="store_true", help="only name the checks")
    parser.add_argument(
        "--minutes", type=float, default=MINUTES, help="for everything; all limits scale with it"
    )
    parser.add_argument("--jobs", type=int, help="the most checks at a time; by default one for each core")
    parser.add_argument(
        "--logs", type=Path, help="where the folder for failures is made; by default in TMPDIR"
    )
    options = parser.parse_intermixed_args()
    if not options.minutes >= 1 or (options.jobs is not None and options.jobs < 1):
        parser.error("--minutes and --jobs must be 1 or more")
    return options


def check_device(options: argparse.Namespace, scratch: Path) -> bool:
    """Whether all went well."""
    started, scale = time.monotonic(), options.minutes / MINUTES
    host = find_host(options.device, options.jobs, scratch, started + 90 * scale)
    checks = [
        dataclasses.replace(check, limit=check.limit * scale, reserve=check.reserve * scale)
        for check in pick(all_checks(host), options.names)
    ]
    if options.list:
        print(*(check.name for check in checks), sep="\n")
        return True
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix="check-device-", dir=options.logs)).resolve()
    title = f"--device {host.device} on {host.count} x {host.kind}"
    progress(f"{title}: {len(checks)} checks, {host.workers} at a time")
    runner = Runner(checks, logs)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: setattr(runner, "is_interrupted", True))
    try:
        runner.run(host.workers, started + 60 * options.minutes - CLOSING_SECONDS)
    finally:
        runner.report(f"{title}, in {time.monotonic() - started:.0f} s")
        with contextlib.suppress(OSError):  # it holds failures
            logs.rmdir()
    return not runner.has_failed


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="shoal-", ignore_cleanup_errors=True) as scratch:
        try:
            return 0 if check_device(options, Path(scratch)) else 1
        except CheckError as error:
            progress(f"error: {error}")
            return 2


if __name__ == "__main__":
    sys.exit(main())
