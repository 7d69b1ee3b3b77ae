"""Devices as ranks beside others, all on loopback: launched processes, and a cluster that loses a node."""

import functools
import secrets
import socket

from bench.device_check.agreement import F32, bound_text, compare_runs, judge, metric_gaps, steps_of
from bench.device_check.host import Host
from bench.device_check.inputs import LLAMA, ROWS, make_model
from bench.device_check.job import CheckError, Job, Process
from bench.device_check.runner import Check, Outcome
from bench.device_check.training import arguments, train_on_cpu


def compare_launched(host: Host, mesh: str, job: Job) -> Outcome:
    both = [make_model(job, LLAMA), *arguments(job, ROWS)]
    expected, out = train_on_cpu(job, *both), job.folder / "device"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    world["SHOAL_CLUSTER_KEY"] = f"shoal-{secrets.token_hex(24)}"
    first, second = (
        job.shoal("train", *both, *host.flags(mesh), "--out", out, env={**world, "RANK": rank})
        for rank in "01"
    )
    # Rank 0 would wait for minutes for a rank that never joined.
    first.wait_for(lambda: first.status() == 0 or second.status())
    second.finish()
    return compare_runs(out, expected)


def compare_cluster(host: Host, lost: str, job: Job) -> Outcome:
    """The job has no end, so the fault always comes while it runs; the CPU then takes as many steps."""
    key, nobody, out = job.folder / "key", job.folder / "no-peers", job.folder / "device"
    key.touch(0o600)
    key.write_text(f"shoal-{secrets.token_hex(24)}")
    nobody.touch()  # with a list of peers, a node does not listen for broadcasts

    def member(name: str, *words: object) -> Process:
        own = {"XDG_CACHE_HOME": str(job.folder / f"cache-{name}")}
        return job.shoal(*words, "--node-id", name, "--key-file", key, env=own)

    lend = ["node", "--listen", "127.0.0.1:0", "--peers-file", nobody, "--memory", "300MB", "--threads", 1]
    nodes = {"device": member("device", *lend, "--device", host.device), "cpu": member("cpu", *lend)}
    model = make_model(job, LLAMA)
    peers = ",".join(node.json()["address"] for node in nodes.values())
    # With no memory of its own, the leader leaves the layers to whichever node is left.
    placing = ["--cluster", "--peers", peers, "--layer-split", "device=1,cpu=1", "--memory", "1MB"]
    endless = [*arguments(job, ROWS, steps=100_000), "--save-every", 4]
    leader = member("leader", "train", model, *endless, *placing, "--peer-wait", 120, "--out", out)
    leader.wait_for(lambda: len(steps_of(out)) >= 6)
    if "lost " in leader.errors():
        raise CheckError("a node was lost before any was killed")
    nodes[lost].kill()
    count = len(steps_of(out)) + 6
    leader.wait_for(lambda: f"lost {lost}" in leader.errors() and len(steps_of(out)) >= count)
    found = steps_of(out)[:count]
    for process in (leader, *nodes.values()):
        process.kill()
    expected = steps_of(train_on_cpu(job, model, *arguments(job, ROWS, steps=count)))
    return judge(metric_gaps(found, expected), F32)


def checks(host: Host) -> list[Check]:
    bound, partial = bound_text(F32), functools.partial
    why = "a TPU takes one process" if host.device == "tpu" else ""
    # A node measures its device on large arrays.
    env = host.quick(share=0.1)
    return [
        *(
            Check(f"cluster/loses-{lost}", bound, partial(compare_cluster, host, lost), env, limit=240)
            for lost in ("cpu", "device")
        ),
        *(
            Check(
                f"launched/{mesh}",
                bound,
                partial(compare_launched, host, mesh),
                host.quick(),
                why_skipped=why,
            )
            for mesh in ("data=2", "pipeline=2")
        ),
    ]
