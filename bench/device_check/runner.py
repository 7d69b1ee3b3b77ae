"""Runs checks, several at a time and then the timed ones alone, and has a row for each by a deadline."""

import shutil
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.common import print_table, progress
from bench.device_check.job import CheckError, Job

PASS, FAIL, MISSED, SKIPPED, UNFINISHED = "pass", "FAIL", "missed aim", "skipped", "UNFINISHED"
# The longest wait for killed processes to give up the device.
REAPING = 4


@dataclass(frozen=True)
class Outcome:
    result: str
    figure: str = ""
    reason: str = ""

    @property
    def is_bad(self) -> bool:
        return self.result in (FAIL, UNFINISHED)


@dataclass(frozen=True)
class Check:
    name: str
    bound: str
    run: Callable[[Job], Outcome]
    env: Mapping[str, str] = field(default_factory=dict)
    limit: float = 150
    # Seconds that are kept for a check that must run alone.
    reserve: float = 0
    why_skipped: str = ""


class Running:
    def __init__(self, check: Check, logs: Path, deadline: float) -> None:
        self.check, self.started = check, time.monotonic()
        self.deadline = min(deadline, self.started + check.limit)
        self.job = Job(logs / check.name.replace("/", "-"), check.env)
        self.outcome: Outcome | None = None
        self.trace = ""
        threading.Thread(target=self.work, daemon=True).start()

    def work(self) -> None:
        try:
            self.outcome = self.check.run(self.job)
        except CheckError as error:
            self.outcome = Outcome(FAIL, reason=str(error))
        except Exception as error:
            self.trace = traceback.format_exc()
            self.outcome = Outcome(FAIL, reason=repr(error))


class Runner:
    """Setting `is_interrupted` ends the run as the deadline does."""

    def __init__(self, checks: Sequence[Check], logs: Path) -> None:
        self.checks, self.logs = checks, logs
        self.results = {
            check.name: (
                Outcome(SKIPPED, reason=check.why_skipped)
                if check.why_skipped
                else Outcome(UNFINISHED, reason="not started"),
                0.0,
            )
            for check in checks
        }
        self.is_interrupted = False

    def run(self, workers: int, deadline: float) -> None:
        wanted = [check for check in self.checks if not check.why_skipped]
        deadline -= sum(check.reserve for check in wanted)
        self.run_together([check for check in wanted if not check.reserve], workers, deadline)
        for check in wanted:
            if check.reserve:
                deadline += check.reserve
                self.run_together([check], 1, deadline)

    def run_together(self, checks: Sequence[Check], workers: int, deadline: float) -> None:
        waiting = deque(checks)
        running: list[Running] = []
        try:
            while True:
                now = time.monotonic()
                ended: dict[Running, Outcome] = {}
                for each in running:
                    if each.outcome:
                        ended[each] = each.outcome
                    elif self.is_interrupted or now >= each.deadline:
                        reason = "interrupted" if self.is_interrupted else "out of time"
                        ended[each] = Outcome(UNFINISHED, reason=reason)
                for each in ended:
                    each.job.kill()
                for each, outcome in ended.items():
                    each.job.reap(now + REAPING)
                    running.remove(each)
                    self.record(each, outcome, now - each.started)
                if self.is_interrupted or time.monotonic() >= deadline:
                    waiting.clear()
                while waiting and len(running) < workers:
                    running.append(Running(waiting.popleft(), self.logs, deadline))
                if not running:
                    return
                time.sleep(0.05)
        finally:
            for each in running:
                each.job.kill()

    def record(self, ended: Running, outcome: Outcome, seconds: float) -> None:
        name = ended.check.name
        self.results[name] = outcome, seconds
        said = f"{name}: {', '.join(filter(None, [outcome.result, outcome.figure, outcome.reason]))}"
        progress(said)
        if not outcome.is_bad:
            shutil.rmtree(ended.job.folder, ignore_errors=True)
            return
        with (self.logs / "failures.log").open("a") as log:
            log.write(f"==== {said}\n{ended.job.log()}{ended.trace if outcome.result == FAIL else ''}\n")

    @property
    def has_failed(self) -> bool:
        return any(outcome.is_bad for outcome, _ in self.results.values())

    def report(self, title: str) -> None:
        """The reasons for failures stand above the table, which they would make too wide."""
        outcomes = [outcome for outcome, _ in self.results.values()]
        print()
        for name, (outcome, _) in self.results.items():
            if outcome.result == FAIL and outcome.reason:
                print(f"{name}: {outcome.reason[:300]}")
        if (self.logs / "failures.log").exists():
            print(
                f"The commands and their output are in {self.logs}/failures.log, and their files beside it."
            )
        results = [outcome.result for outcome in outcomes]
        kinds = [kind for kind in (PASS, FAIL, UNFINISHED, MISSED, SKIPPED) if kind in results]
        print(f"{title}: {', '.join(f'{results.count(kind)} {kind}' for kind in kinds)}")
        rows = []
        for check in self.checks:
            outcome, seconds = self.results[check.name]
            reason = f": {outcome.reason}" if outcome.reason and outcome.result != FAIL else ""
            rows.append(
                {"Check": check.name, "Figure": outcome.figure, "Bound or aim": check.bound}
                | {"Result": outcome.result + reason, "Seconds": f"{seconds:.0f}"}
            )
        print_table(rows)
