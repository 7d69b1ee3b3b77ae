"""Jobs whose nodes are killed, frozen, cut off, stopped and slowed. bench/faults.py runs more seeds."""

import itertools
import json
import re

import pytest
from clusters import completion, layers_served, streamed_tokens, tokens_of
from command import step_metrics
from runs import saved_steps, steps_logged, write_sums

from bench import faults

# The starting machine is too small for any layer, so the job needs at least one node.
PLACING = ["--precision", "f32", "--memory", "1MB", "--node-timeout", 3]
STAGES = ["--layer-split", "a=1,b=2,c=1"]
TOKENS = 200


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(num_hidden_layers=4, tie_word_embeddings=True)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return faults.Job(tmp_path_factory.mktemp("job"), 150)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 9])
def test_training_ends_with_one_machines_losses(lan, job, seed):
    outcome = faults.suffer(lan, job, seed)
    assert outcome.error < 1e-4
    if outcome.fault == "stop" or (outcome.layout != "stages" and outcome.fault != "outage"):
        assert outcome.redone == 0
    assert outcome.redone < outcome.step
    assert not (lan.folder / "run/cluster_snapshots").exists()


def test_stages_that_lose_each_other_lose_no_step(shoal, lan, model, tmp_path):
    """The leader is one of them, and both ends hold the tied table."""
    words = ["train", model, "--data", write_sums(tmp_path / "rows.jsonl"), "--steps", 30, "--batch-size", 4]
    words += ["--lr", 1e-3, "--precision", "f32"]
    shoal(*words, "--threads", 1, "--out", tmp_path / "alone")
    saboteur, run = faults.Saboteur(lan, 0, nodes=2), tmp_path / "run"
    saboteur.hosts[0].slow_down("16mbit")  # so that the job is still running when the fault comes
    leader = saboteur.here.lead(*words, "--layer-split", "here=1,a=2,b=1", "--node-timeout", 3, "--out", run)
    leader.wait_for(lambda: steps_logged(run) >= 8)
    for host in saboteur.hosts:
        host.isolate()
    assert leader.finish()["redone_steps"] == 0 and "leaves no finished step" in leader.log()
    assert step_metrics(run) == pytest.approx(step_metrics(tmp_path / "alone"), abs=1e-4)


def test_another_replica_is_asked_if_one_dies_as_it_hands_over(lan, job):
    saboteur, run = faults.Saboteur(lan, 0), lan.folder / "run"
    first, _, last = saboteur.hosts
    leader = job.lead(saboteur.here, run, "--mesh", "data=3")
    leader.wait_for(lambda: steps_logged(run) >= 10)
    first.slow_down("1mbit")
    saboteur.harm(last, "kill")
    saboteur.nodes[first].says("collect the state")
    saboteur.harm(first, "kill")
    assert leader.finish()["redone_steps"] == 0 and job.error_of(run) < 1e-4


def test_a_sleeping_node_is_waited_for_and_its_state_taken(lan, job):
    saboteur, run = faults.Saboteur(lan, 0, nodes=1), lan.folder / "run"
    leader = job.lead(saboteur.here, run)
    leader.wait_for(lambda: steps_logged(run) >= 20)
    wake = saboteur.harm(saboteur.hosts[0], "freeze")
    leader.says("Waiting for a node")
    wake()
    assert leader.finish()["redone_steps"] == 0 and job.error_of(run) < 1e-4


def test_a_node_that_keeps_restarting_does_not_stop_the_run(lan, job):
    here, host = lan.add("here", "a")
    node, run = host.lend(), lan.folder / "run"
    leader = job.lead(here, run)
    for life in range(1, 4):
        node.says("Working for here")
        leader.says("Training ", times=life)
        start = steps_logged(run)
        leader.wait_for(lambda start=start: steps_logged(run) >= start + 20)
        node.kill()
        node = host.lend()
    assert leader.finish()["finished"] and job.error_of(run) < 1e-4
    reached = [int(step) for step in re.findall(r"saved at step (\d+)", leader.log())]
    assert len(reached) == 3 and 0 < reached[0] <= reached[1] < reached[2]


def test_a_node_that_keeps_failing_ends_the_run_with_its_cause(lan, job):
    here, host = lan.add("here", "a")
    host.lend()
    cache = host.home / "shoal/weights"
    cache.rmdir()
    cache.write_text("not a folder")
    leader = job.lead(here, lan.folder / "run")
    leader.wait_for(lambda: not leader.is_running())
    assert leader.child.returncode == 1
    assert "the job needs a, which has failed" in leader.log() and str(cache) in leader.log()


def test_saves_wait_for_replicas_that_train_apart_to_merge(shoal, model, tmp_path):
    words = [
        "train",
        model,
        "--data",
        write_sums(tmp_path / "rows.jsonl"),
        "--mesh",
        "data=2",
        "--sync-every",
        4,
    ]
    words += ["--steps", 10, "--keep-last", 20, "--batch-size", 4]
    shoal(*words, "--save-minutes", 1e-9, "--out", tmp_path / "timed")
    shoal(*words, "--save-every", 3, "--out", tmp_path / "counted")
    assert saved_steps(tmp_path / "timed") == saved_steps(tmp_path / "counted") == [4, 8, 10]


def test_a_link_that_turns_slow_is_replaced(lan, job):
    here, *hosts = lan.add("here", "a", "b", "c")
    nodes = [host.lend("--memory", "200MB") for host in hosts]
    run = lan.folder / "run"
    leader = job.lead(here, run, "--mesh", "pipeline=2")
    leader.wait_for(lambda: steps_logged(run) >= 10)
    (spare,) = [node for node in nodes if "Working" not in node.log()]
    slowed = next(host for host, node in zip(hosts, nodes, strict=True) if node is not spare)
    slowed.slow_down("2mbit")
    leader.says("Timing the machines again")
    spare.says("Working for here")
    assert leader.finish()["redone_steps"] == 0 and job.error_of(run) < 1e-4


@pytest.mark.parametrize("fault", ["freeze", "outage"])
def test_streams_end_with_one_machines_tokens(lan, model, fault):
    saboteur = faults.Saboteur(lan, 1)
    here, prompts = saboteur.here, ["One", "Two and", "Three and then"]
    url = here.start("serve", model, "--precision", "f32", "--threads", 1, "--port", 0).ready()["url"]
    expected = [tokens_of(here, url, prompt, TOKENS) for prompt in prompts]
    server = here.lead("serve", model, *PLACING, *STAGES, "--port", 0)
    url = server.ready()["url"]
    saboteur.hosts[1].slow_down("500kbit")
    streams = [streamed_tokens(here, url, prompt, TOKENS) for prompt in prompts]
    before = [list(itertools.islice(stream, saboteur.random.randint(1, 10))) for stream in streams]
    saboteur.strike(server, fault)
    saboteur.hosts[1].slow_down("1gbit")
    assert [first + list(rest) for first, rest in zip(before, streams, strict=True)] == expected


def test_a_server_without_its_node_says_so_until_that_is_back(lan, model):
    here, host = lan.add("here", "a")
    node = host.lend()
    server = here.lead("serve", model, *PLACING, "--port", 0)
    url = server.ready()["url"]
    expected = tokens_of(here, url, "One", 5)

    def answer(path, body=None):
        with here.request(url + path, body) as response:
            return response.status, json.load(response)

    node.kill()
    server.wait_for(lambda: answer("/health")[0] == 503, pause=0.1)
    for status, body in (answer("/health"), answer("/v1/completions", completion("One", 5))):
        assert status == 503 and "lost a" in body["error"]["message"]
    host.lend()
    server.wait_for(lambda: answer("/health")[0] == 200, pause=0.1)
    assert tokens_of(here, url, "One", 5) == expected and layers_served(here, url)["a"] == [0, 3]
