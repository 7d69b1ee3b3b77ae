"""The files of examples/schedulers: the batch script under a real Slurm, the manifest without a cluster."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from command import step_metrics
from launching import PATIENCE, WITH_KEY, as_host, hosts
from runs import saved_steps, steps_logged, wait_until, write_sums
from slurm import running_slurm

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/schedulers"
SERVICE, JOB = yaml.safe_load_all((EXAMPLES / "kubernetes.yaml").read_text())
POD = JOB["spec"]["template"]["spec"]


@pytest.fixture
def work(tiny_model, tmp_path):
    """A folder with a recipe that never ends."""
    write_sums(tmp_path / "rows.jsonl")
    settings = {"model": str(tiny_model()), "data": "rows.jsonl", "batch_size": 4, "precision": "f32"}
    settings |= {"steps": 10**6, "decay_steps": 10**6, "warmup": 0, "lr": 1e-4}
    (tmp_path / "recipe.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    return tmp_path


def assert_as_if_never_stopped(shoal, work):
    steps = steps_logged(work / "run")
    shoal(
        "train", "--recipe", "recipe.toml", "--steps", steps, "--mesh", "fsdp=2", "--out", "alone", cwd=work
    )
    assert step_metrics(work / "run") == pytest.approx(step_metrics(work / "alone"), rel=1e-4)


def test_slurm_requeues_a_preempted_job_which_goes_on_from_where_it_was(shoal, work):
    run = work / "run"
    with running_slurm(work, shoal.path.parent) as slurm:
        job = slurm.submit(
            EXAMPLES / "train.sbatch",
            "--recipe=recipe.toml",
            "--out=run",
            "--mesh=fsdp=-1",
            "--save-every=50",
        )

        def is_requeued_by(*command):
            """Returns the step at which it stopped, once it has gone further."""
            slurm(*command)
            slurm.wait_until(lambda: slurm.state(job) == "PENDING")
            step = steps_logged(run)
            # Slurm would hold it back for two minutes, and refuses a start in the second of the last end.
            slurm("scontrol", "update", f"JobId={job}", "StartTime=now+2")
            slurm.wait_until(lambda: steps_logged(run) > step)
            return step

        slurm.wait_until(lambda: saved_steps(run))
        is_requeued_by("sbatch", "--partition=urgent", "--wrap=true")
        # As the script's --signal does before the time limit, and a GraceTime before pre-emption.
        warned = is_requeued_by("scancel", "--signal=TERM", job)
        slurm("scancel", job)
        slurm.wait_until(lambda: slurm.state(job) == "CANCELLED")

    log = (work / f"slurm-{job}.out").read_text()
    assert log.count("Resuming after step") == 2 and f"Resuming after step {warned:,}\n" in log
    assert log.count("Ranks: 0 on node1 (10.1.0.2), 1 on node2 (10.1.0.3); over TLS") == 3
    assert (work / ".config/shoal/cluster.key").exists()
    assert_as_if_never_stopped(shoal, work)


def test_the_manifest_fits_the_schema_and_itself():
    for resource in (SERVICE, JOB):
        kubernetes_validate.validate(resource, "1.37", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(JOB | {"spec": JOB["spec"] | {"completion": 2}}, "1.37", strict=True)
    assert SERVICE["spec"]["selector"] == {"job-name": JOB["metadata"]["name"]}
    assert SERVICE["metadata"]["name"] == POD["subdomain"]
    assert JOB["spec"]["parallelism"] == JOB["spec"]["completions"]


def variables_of_pod(index):
    """As the kubelet resolves them, but for one core, and with the Secret made by the manifest's command."""
    sources = {
        "metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index),
        "shoal cluster.key": WITH_KEY["SHOAL_CLUSTER_KEY"] + "\n",
        "requests.cpu": "1",
    }

    def value_of(entry):
        if "value" in entry:
            return entry["value"]
        (reference,) = entry["valueFrom"].values()
        return sources[" ".join(reference.values())]

    return {entry["name"]: value_of(entry) for entry in POD["containers"][0]["env"]}


@contextmanager
def pods(shoal, work, places):
    """The Job's pods. `places` has a namespace and an address for each."""
    (container,) = POD["containers"]
    names = [f"{JOB['metadata']['name']}-{index}" for index in range(len(places))]
    records = [
        f"{address} {name}.{POD['subdomain']}\n" for name, (_, address) in zip(names, places, strict=True)
    ]
    (work / "hosts").write_text("".join(records))
    with ExitStack() as stack:
        started = []
        for index, (namespace, _) in enumerate(places):
            given = variables_of_pod(index)
            words = [*container["command"], *container["args"]]
            for name, value in given.items():
                words = [word.replace(f"$({name})", value) for word in words]
            env = given | {"PATH": f"{shoal.path.parent}:{os.environ['PATH']}", "HF_HOME": str(work / "hub")}
            words = [*as_host(namespace, names[index], work / "hosts"), *words]
            started.append(stack.enter_context(subprocess.Popen(words, env=env, cwd=work)))
            stack.callback(started[-1].kill)
        yield started


def test_pods_go_on_elsewhere_after_one_is_preempted(shoal, work):
    run, reached = work / "run", 0
    (uncounted,) = (rule for rule in JOB["spec"]["podFailurePolicy"]["rules"] if "onExitCodes" in rule)
    with hosts(JOB["spec"]["completions"]) as namespaces:
        places = [(namespace, f"10.1.0.{number + 1}") for number, namespace in enumerate(namespaces)]
        for victim in (1, 0):
            with pods(shoal, work, places) as started:
                wait_until(lambda reached=reached: steps_logged(run) > reached, started[0])
                holder = started[victim].pid
                os.kill(int(Path(f"/proc/{holder}/task/{holder}/children").read_text()), signal.SIGTERM)
                assert {pod.wait(PATIENCE) for pod in started} == set(uncounted["onExitCodes"]["values"])
            reached = steps_logged(run)
            assert saved_steps(run)[-1] == reached
            places.reverse()
    assert_as_if_never_stopped(shoal, work)
