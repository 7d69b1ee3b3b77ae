"""The operation suite, in shards."""

import functools
import json

from bench.common import BUILD
from bench.device_check.host import Host
from bench.device_check.job import Job
from bench.device_check.runner import FAIL, PASS, Check, Outcome

MOST_SHARDS = 8


def run_shard(host: Host, index: int, count: int, job: Job) -> Outcome:
    report = job.folder / "report.json"
    shard = {"GTEST_SHARD_INDEX": str(index), "GTEST_TOTAL_SHARDS": str(count)}
    env = {"SHOAL_TEST_DEVICE": host.device, **shard}
    # Not --gtest_brief, so that the log names a test that crashes or hangs.
    suite = job.start(BUILD / "backends_tests", f"--gtest_output=json:{report}", env=env)
    suite.wait_for(lambda: suite.status() is not None and report.exists())
    tests = [test for each in json.loads(report.read_text())["testsuites"] for test in each["testsuite"]]
    ran = [test for test in tests if test["result"] == "COMPLETED"]
    failed = [f"{test['classname']}.{test['name']}" for test in tests if "failures" in test]
    if not failed:
        suite.finish()
    figure = f"{len(ran) - len(failed)} of {len(ran)} tests"
    return Outcome(PASS if ran and not failed else FAIL, figure, ", ".join(failed))


def checks(host: Host) -> list[Check]:
    count = min(host.workers, MOST_SHARDS)
    shard = functools.partial(run_shard, host)
    return [
        Check(
            f"operations/{index + 1}", "all", functools.partial(shard, index, count), host.quick(), limit=240
        )
        for index in range(count)
    ]
