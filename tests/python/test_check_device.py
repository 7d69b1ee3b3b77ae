"""scripts/check-device: its runner, its comparisons and its list of families."""

import re
import sys
import time
from pathlib import Path

import pytest
from command import Command

from bench.device_check.agreement import F32, judge, metric_gaps, worst
from bench.device_check.runner import MISSED, PASS, Check, Outcome, Runner
from bench.tiny_configs import ALL_FAMILIES, tiny_config

ROOT = Path(__file__).resolve().parents[2]
check_device = Command(ROOT / "scripts/check-device")


def results_in(output):
    """By check, from the table, which must come last."""
    lines = output.strip().rpartition("\n\n")[2].splitlines()
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert heading == ["Check", "Figure", "Bound or aim", "Result", "Seconds"]
    return {row[0]: row[3] for row in rows}


def shell(name, script, result=PASS, **options):
    def run(job):
        job.start("sh", "-c", script).finish()
        return Outcome(result)

    return Check(name, "", run, **options)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_it_goes_on_past_a_failure_and_a_hang(tmp_path, capsys):
    checks = [
        shell("fails", "echo the cause >&2; exit 3"),
        Check("raises", "", lambda job: {}["key"]),
        shell("hangs", "sleep 600 & echo $$ $!; wait", limit=1),
        shell("passes", "true"),
        shell("absent", "false", why_skipped="needs 2 devices"),
    ]
    runner = Runner(checks, tmp_path)
    runner.run(1, time.monotonic() + 60)
    runner.report("Here")
    output = capsys.readouterr().out
    assert results_in(output) == {
        "fails": "FAIL",
        "raises": "FAIL",
        "hangs": "UNFINISHED: out of time",
        "passes": "pass",
        "absent": "skipped: needs 2 devices",
    }
    assert runner.has_failed and str(tmp_path) in output
    assert {path.name for path in tmp_path.iterdir()} == {"fails", "raises", "hangs", "failures.log"}
    assert "\nthe cause\n" in (tmp_path / "failures.log").read_text()
    assert [is_alive(pid) for pid in (tmp_path / "hangs/0.out").read_text().split()] == [False, False]


def test_the_deadline_keeps_time_for_each_timed_check(tmp_path, capsys):
    checks = [shell("slow", "sleep 600"), shell("late", "true")]
    checks += [shell("slow aim", "sleep 600", reserve=0.5), shell("aim", "true", reserve=2)]
    runner, started = Runner(checks, tmp_path), time.monotonic()
    runner.run(1, started + 3)
    assert time.monotonic() - started < 4
    runner.report("Here")
    assert results_in(capsys.readouterr().out) == {
        "slow": "UNFINISHED: out of time",
        "late": "UNFINISHED: not started",
        "slow aim": "UNFINISHED: out of time",
        "aim": "pass",
    }
    assert runner.has_failed


def test_a_missed_aim_is_no_failure(tmp_path):
    runner = Runner([shell("aim", "true", MISSED, reserve=1)], tmp_path)
    runner.run(1, time.monotonic() + 60)
    assert not runner.has_failed


@pytest.mark.parametrize("wrong", [{"loss": 5.001}, {"grad_norm": 0.10002}, {"loss": None}])
def test_a_small_difference_fails(wrong):
    steps = [{"step": step, "loss": 5.0, "grad_norm": 0.1} for step in (1, 2)]
    assert judge(metric_gaps(steps, steps), F32).result == "pass"
    assert judge(metric_gaps([steps[0], steps[1] | wrong], steps), F32).result == "FAIL"
    assert judge({"weights": worst([0, float("nan")])}, F32).result == "FAIL"


@pytest.fixture
def env(shoal):
    return {"SHOAL_BIN": shoal.path, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}


def test_every_family_is_checked(env):
    families = re.findall(r'\{"(\w+)", "[A-Z]\w+", read_', (ROOT / "src/shoal/models/families.h").read_text())
    assert "llama" in families
    listed = check_device("xla-cpu", "family", "--list", env=env).stdout.split()
    assert sorted(listed) == sorted(f"family/{family}" for family in families), "see bench/tiny_configs.py"
    assert [tiny_config(family)["model_type"] for family in ALL_FAMILIES] == ALL_FAMILIES


def test_a_check_is_picked_by_name_and_leaves_nothing(env, tmp_path):
    env |= dict.fromkeys(["TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], tmp_path)
    assert results_in(check_device("xla-cpu", "gpt2", env=env).stdout) == {"family/gpt2": "pass"}
    assert "no check is named gpt9" in check_device.refuses("xla-cpu", "gpt9", env=env)
    assert not list(tmp_path.iterdir())
