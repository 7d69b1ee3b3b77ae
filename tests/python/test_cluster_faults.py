"""Jobs whose nodes are killed, frozen, cut off and brought back. SHOAL_TEST_FAULTS=20 runs 20 seeds."""

import itertools
import os
import random

import pytest
from clusters import streamed_tokens, tokens_of
from command import step_metrics
from runs import steps_logged, write_sums

FAULTS = ["kill", "freeze", "partition", "rejoin"]
SEEDS = range(int(os.environ.get("SHOAL_TEST_FAULTS", "4")))
# The starting machine is too small for any layer, so the job needs at least one node.
PLACING = ["--precision", "f32", "--memory", "1MB", "--layer-split", "a=1,b=2,c=1", "--node-timeout", 3]
STEPS, TOKENS = 40, 200


class Saboteur:
    def __init__(self, lan, seed):
        self.random = random.Random(seed)
        self.kind = FAULTS[seed % 4]
        self.here, *self.hosts = lan.add("here", "a", "b", "c")
        self.nodes = {host: host.lend("--memory", "200MB") for host in self.hosts}

    def harm(self, host, kind):
        """Returns what undoes it."""
        node = self.nodes[host]
        harm, undo = {
            "kill": (node.kill, lambda: host.lend("--memory", "200MB")),
            "freeze": (node.freeze, node.thaw),
            "partition": (host.unplug, host.plug),
        }[kind]
        harm()
        return undo

    def strike(self, job):
        if self.kind != "rejoin":
            victim = self.random.choice(self.hosts)
            self.harm(victim, self.kind)
            self.hosts[1].slow_down("1gbit")
            job.says(f"lost {victim.name}")
            return
        undoings = [self.harm(host, self.random.choice(FAULTS[:3])) for host in self.hosts]
        self.hosts[1].slow_down("1gbit")
        job.says("Waiting for a node")
        for undo in self.random.sample(undoings, self.random.randint(1, 3)):
            undo()


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(num_hidden_layers=4, tie_word_embeddings=True)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if (seed + seed // 4) % 2 == 0])
def test_training_ends_with_one_machines_losses(shoal, lan, model, tmp_path, seed):
    job = ["train", model, "--data", write_sums(tmp_path / "rows.jsonl"), "--steps", STEPS, "--batch-size", 4]
    job += ["--lr", 1e-3, "--dropout", 0.1, "--save-every", 8]
    shoal(*job, "--precision", "f32", "--threads", 1, "--out", tmp_path / "alone")
    saboteur = Saboteur(lan, seed)
    saboteur.hosts[1].slow_down("16mbit")  # so that the job is still running when the fault comes
    run = tmp_path / "run"
    leader = saboteur.here.lead(*job, *PLACING, "--out", run)
    step = saboteur.random.randint(1, STEPS // 2)
    leader.wait_for(lambda: steps_logged(run) >= step)
    saboteur.strike(leader)
    assert leader.finish()["finished"]
    assert step_metrics(run) == pytest.approx(step_metrics(tmp_path / "alone"), abs=1e-4)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if (seed + seed // 4) % 2 == 1])
def test_streams_end_with_one_machines_tokens(lan, model, seed):
    saboteur = Saboteur(lan, seed)
    here, prompts = saboteur.here, ["One", "Two and", "Three and then"]
    url = here.start("serve", model, "--precision", "f32", "--threads", 1, "--port", 0).ready()["url"]
    expected = [tokens_of(here, url, prompt, TOKENS) for prompt in prompts]
    server = here.lead("serve", model, *PLACING, "--port", 0)
    url = server.ready()["url"]
    saboteur.hosts[1].slow_down("500kbit")
    streams = [streamed_tokens(here, url, prompt, TOKENS) for prompt in prompts]
    before = [list(itertools.islice(stream, saboteur.random.randint(1, 10))) for stream in streams]
    saboteur.strike(server)
    assert [first + list(rest) for first, rest in zip(before, streams, strict=True)] == expected
