"""Ranks as processes: real launchers, separate network namespaces, and ranks that die or freeze."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import environment, step_metrics
from launching import PATIENCE, WITH_KEY, Ranks, free_port, hosts, inside, unplug
from runs import saved_steps, steps_logged, wait_until, write_sums

GREEDY = ["--raw", "The tide is out", "--max-tokens", 12, "--temperature", 0, "--precision", "f32"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


@pytest.fixture(scope="module")
def job(tiny_model, tmp_path_factory):
    data = write_sums(tmp_path_factory.mktemp("sums") / "rows.jsonl")
    return ["train", tiny_model(), "--data", data, "--batch-size", 5, "--lr", 0.01, "--precision", "f32"]


@pytest.fixture(scope="module")
def alone(shoal, job, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone") / "run"
    shoal(*job, "--steps", 5, "--out", run)
    return run


def assert_same_steps(run, alone):
    for key in ("loss", "grad_norm"):
        assert step_metrics(run, key) == pytest.approx(step_metrics(alone, key), rel=1e-4)


def launch(*words, status=0):
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not installed")
    done = subprocess.run(
        list(map(str, words)),
        env=environment(WITH_KEY),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done


def under_way(ranks, run, steps=2):
    wait_until(lambda: steps_logged(run) >= steps, ranks[0])
    assert ranks[0].poll() is None, ranks[0].stderr.read()


@pytest.mark.parametrize(
    ("launcher", "mesh"),
    [
        ([*OPEN_MPI, "-n", 3], []),
        (["mpirun.mpich", "-n", 4], ["--mesh", "pipeline=2,model=2"]),
    ],
    ids=["open_mpi", "mpich"],
)
def test_mpirun(shoal, job, alone, tmp_path, launcher, mesh):
    done = launch(*launcher, shoal.path, *job, *mesh, "--steps", 5, "--out", tmp_path / "run", "--json")
    assert json.loads(done.stdout)["finished"]
    assert_same_steps(tmp_path / "run", alone)


def test_torchrun_restarts_a_job_whose_rank_is_killed(shoal, job, tmp_path):
    run, flags = tmp_path / "run", [*job, "--decay-steps", 10**6, "--warmup", 0, "--mesh", "fsdp=2"]
    words = [*TORCHRUN, "--nproc-per-node", 2, "--max-restarts", 1, "--master-addr", "127.0.0.1"]
    words += ["--master-port", free_port(), shoal.path, *flags]
    words += ["--steps", 10**6, "--save-every", 4, "--out", run, "--json"]
    with subprocess.Popen(
        list(map(str, words)), env=environment(WITH_KEY), stdout=subprocess.PIPE, text=True
    ) as agent:
        try:
            wait_until(lambda: len(saved_steps(run)) > 1, agent)
            workers = Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()
            os.kill(int(workers[-1]), signal.SIGKILL)
            wait_until(lambda: not any(Path("/proc", worker).exists() for worker in workers), agent)
            reached = steps_logged(run)
            wait_until(lambda: steps_logged(run) > reached, agent)
            assert agent.poll() is None
        finally:
            agent.terminate()
        result = json.loads(agent.communicate(timeout=PATIENCE)[0].splitlines()[-1])
    assert 0 < result["resumed_step"] < result["step"]
    shoal(*flags, "--steps", result["step"], "--out", tmp_path / "alone")
    assert step_metrics(run) == step_metrics(tmp_path / "alone")


def test_the_variables_of_srun(shoal, tiny_model):
    step = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NODELIST": "127.0.0.[1-2]", "SLURM_JOB_ID": os.getpid()}
    unset = dict.fromkeys(["WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"])
    prefixes = [["env", f"SLURM_PROCID={rank}"] for rank in range(2)]
    command = ["run", tiny_model(), *GREEDY]
    with Ranks(
        shoal, 2, *command, "--mesh", "model=2", "--json", prefixes=prefixes, env=step | unset
    ) as ranks:
        assert json.loads(ranks.finish_all()[0])["token_ids"] == shoal.json(*command)["token_ids"]


def test_eval(shoal, job):
    command = ["eval", *job[1:4], "--precision", "f32"]
    with Ranks(shoal, 3, *command, "--json") as ranks:
        assert json.loads(ranks.finish_all()[0]) == pytest.approx(shoal.json(*command), rel=1e-4)


def test_only_rank_0_tells_of_bad_input_and_all_exit_with_2(shoal, job, tmp_path):
    with Ranks(shoal, 3, *job, "--mesh", "data=2", "--out", tmp_path / "run") as ranks:
        assert "3" in ranks.finish_all(status=2)[1].splitlines()[-1]
    assert "MASTER_ADDR" in shoal.refuses(*job, env={"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": None})


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_is_named_by_all_the_others(shoal, job, tmp_path, victim):
    with Ranks(shoal, 3, *job, "--steps", 10**6, "--rank-timeout", 1000, "--out", tmp_path) as ranks:
        under_way(ranks, tmp_path)
        ranks[victim].kill()
        for rank in {0, 1, 2} - {victim}:
            errors = ranks.finish(rank, status=1)[1]
            assert errors.count(f"rank {victim} (process {ranks[victim].pid} ") == 1


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_a_pause_is_survived_without_spinning_and_a_frozen_rank_is_named(shoal, job, tmp_path):
    with Ranks(shoal, 3, *job, "--steps", 10**6, "--rank-timeout", 5, "--out", tmp_path) as ranks:
        under_way(ranks, tmp_path)
        ranks[1].send_signal(signal.SIGSTOP)
        before = [processor_seconds(ranks[rank]) for rank in (0, 2)]
        time.sleep(2)
        assert sum(processor_seconds(ranks[rank]) for rank in (0, 2)) - sum(before) < 0.3
        ranks[1].send_signal(signal.SIGCONT)
        under_way(ranks, tmp_path, steps_logged(tmp_path) + 2)
        ranks[1].send_signal(signal.SIGSTOP)
        for rank in (0, 2):
            errors = ranks.finish(rank, status=1)[1]
            assert f"rank 1 (process {ranks[1].pid} " in errors
            assert "silent for 5 s" in errors


@pytest.mark.parametrize("signalled", [[0, 1, 2], [2]], ids=["all", "one"])
def test_sigterm_saves_and_all_exit_with_143(shoal, job, tmp_path, signalled):
    with Ranks(shoal, 3, *job, "--steps", 10**6, "--mesh", "fsdp=3", "--out", tmp_path) as ranks:
        under_way(ranks, tmp_path)
        for rank in reversed(signalled):
            ranks[rank].terminate()
        ranks.finish_all(status=143)
    assert saved_steps(tmp_path) == [steps_logged(tmp_path)]


@pytest.mark.parametrize("signalled", [0, 1])
def test_a_chat_ends_when_any_rank_is_signalled(shoal, tiny_model, signalled):
    with Ranks(shoal, 2, "run", tiny_model(), "--max-tokens", 2, "--mesh", "model=2") as ranks:
        print("Hello", file=ranks[0].stdin, flush=True)
        assert ranks[0].stdout.buffer.readline()
        ranks[signalled].terminate()
        ranks[0].wait(PATIENCE)
        assert "error" not in ranks.finish_all(status=143)[1]


def test_a_server_ends_when_a_rank_dies_though_it_is_idle(shoal, tiny_model):
    with Ranks(shoal, 2, "serve", tiny_model(), "--port", 0, "--mesh", "pipeline=2", "--json") as ranks:
        assert json.loads(ranks[0].stdout.readline())["url"]
        ranks[1].kill()
        assert "rank 1 (process" in ranks.finish(0, status=1)[1]


def test_of_two_addresses_the_live_one_is_used_and_shown(shoal, job, alone, tmp_path):
    flags = [*job, "--steps", 5, "--mesh", "fsdp=3", "--out", tmp_path]
    with hosts(3) as names:
        unplug(names, 0, net=1)
        env = {"MASTER_ADDR": "10.1.0.1,10.2.0.1"}
        with Ranks(shoal, 3, *flags, prefixes=inside(names), env=env) as ranks:
            errors = ranks.finish_all()[1]
    assert all(f"10.2.0.{host}" in errors for host in (1, 2, 3))
    assert "10.1.0." not in errors
    assert_same_steps(tmp_path, alone)


def test_a_host_that_is_cut_off_is_named(shoal, job, tmp_path):
    flags = [*job, "--steps", 10**6, "--rank-timeout", 3, "--out", tmp_path]
    with (
        hosts(3) as names,
        Ranks(shoal, 3, *flags, prefixes=inside(names), env={"MASTER_ADDR": "10.1.0.1"}) as ranks,
    ):
        under_way(ranks, tmp_path)
        unplug(names, 2, net=1)
        for rank in (0, 1):
            assert "10.1.0.3) has been silent" in ranks.finish(rank, status=1)[1]
        ranks.finish(2, status=1)
