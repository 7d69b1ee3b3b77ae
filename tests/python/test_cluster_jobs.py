"""Training, evaluating and serving on a cluster, against one machine."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import layers_served, streamed_tokens, tokens_of
from command import read_jsonl, step_metrics, write_jsonl
from runs import steps_logged, weights, write_sums
from safetensors.numpy import load_file

F32 = ["--precision", "f32"]
ALONE = [*F32, "--threads", 1]


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(num_hidden_layers=4, tie_word_embeddings=True)


@pytest.fixture
def rows(tmp_path):
    return write_sums(tmp_path / "rows.jsonl")


def lend_all(hosts):
    return [host.lend("--memory", "200MB") for host in hosts]


def assert_same_training(run, reference):
    for key in ("loss", "valid_loss"):
        assert step_metrics(run, key) == pytest.approx(step_metrics(reference, key), abs=1e-4)
    ours, theirs = (load_file(next(folder.glob("model/*.safetensors"))) for folder in (run, reference))
    assert ours.keys() == theirs.keys()
    # AdamW turns the rounding of a gradient near zero into a whole step, so a few values may differ.
    assert all(abs(ours[name] - theirs[name]).mean() < 1e-6 for name in ours)


def test_three_small_nodes_train_and_serve_a_model_that_none_can_hold(shoal, lan, tiny_model, rows, tmp_path):
    # The leader's libraries and connections take up to 75 MB whatever the model, so half of it must be more.
    model = tiny_model(hidden_size=512, intermediate_size=1536, num_hidden_layers=16, num_attention_heads=8)
    size = (model / "model.safetensors").stat().st_size
    here, *hosts = lan.add("here", "desk", "laptop", "old")

    def lend(shares):
        return {
            host.lend("--memory", int(share * size)): share * size
            for host, share in zip(hosts, shares, strict=True)
        }

    def check_and_end(nodes):
        for node, limit in nodes.items():
            assert "Working for here" in node.log() and node.memory() <= limit
            node.kill()

    job = ["train", model, "--data", rows, "--steps", 3, "--batch-size", 2, "--no-shuffle"]
    shoal(*job, *ALONE, "--out", tmp_path / "alone")
    nodes = lend([2.3, 1.9, 1.5])  # weights, gradients and two moments make 4
    leader = here.lead(*job, *F32, "--memory", size // 3, "--out", tmp_path / "run")
    peak = leader.peak_until_end()
    leader.finish()
    assert peak < size / 2  # it has passed on the model, and a checkpoint of three times that
    assert_same_training(tmp_path / "run", tmp_path / "alone")
    check_and_end(nodes)

    expected = shoal.json(
        "run", tmp_path / "run", "2 + 2", "--raw", "--max-tokens", 12, "--temperature", 0, *ALONE
    )
    nodes = lend([0.8, 0.68, 0.6])
    server = here.lead("serve", tmp_path / "run", *F32, "--memory", size // 4, "--port", 0, "--max-batch", 2)
    url = server.ready()["url"]
    with here.request(
        f"{url}/v1/completions", {"prompt": "2 + 2", "max_tokens": 12, "temperature": 0}
    ) as response:
        assert json.load(response)["choices"][0]["text"] == expected["text"]
    served = layers_served(here, url)
    assert sum(last + 1 - first for first, last in filter(None, served.values())) == 16
    listed = {node["id"]: node["layers"] for node in here.start("nodes").finish()["nodes"]}
    assert {"here": None, **listed} == served
    check_and_end(nodes)
    for run in ("run", "alone"):
        shutil.rmtree(tmp_path / run)


def test_each_command_agrees_with_one_machine(shoal, lan, model, rows, tmp_path):
    here, a, b = lan.add("here", "a", "b")
    lend_all([a, b])
    placing = [*F32, "--peers", f"{a.address()},{b.address()}", "--layer-split", "a=1,here=2,b=1"]

    evaluate = ["eval", model, "--data", rows]
    assert here.lead(*evaluate, *placing).finish() == pytest.approx(shoal.json(*evaluate, *ALONE), abs=1e-4)
    fetched = a.traffic()
    cached = sum(file.stat().st_size for file in (a.home / "shoal" / "weights").iterdir())
    assert 0 < cached < (model / "model.safetensors").stat().st_size / 2 < fetched

    run = ["run", model, "Hello", "--max-tokens", 20, "--temperature", 1, "--seed", 5]
    assert here.lead(*run, *placing).finish()["token_ids"] == shoal.json(*run, *ALONE)["token_ids"]

    chats = [{"messages": [{"role": "user", "content": "x" * n}]} for n in range(1, 6)]
    generate = ["generate", model, "--data", write_jsonl(tmp_path / "chats.jsonl", chats), "--max-tokens", 8]
    shoal(*generate, "--temperature", 0, *ALONE, "--out", tmp_path / "alone.jsonl")
    here.lead(*generate, "--temperature", 0, *placing, "--out", tmp_path / "ours.jsonl").finish()
    ours, alone = (
        [row["response"]["body"]["choices"] for row in read_jsonl(tmp_path / f"{name}.jsonl")]
        for name in ("ours", "alone")
    )
    assert ours == alone

    plan = here.lead("plan", "train", model, "--data", rows, *placing).finish()
    assert plan["fits"] and [(rank["id"], rank["layers"]) for rank in plan["nodes"]] == [
        ("a", [0, 0]),
        ("here", [1, 2]),
        ("b", [3, 3]),
    ]

    for split, message in [("a=1,bb=3", "they are a, b, here"), ("a=1,b=1", "the model has 4")]:
        refused = here.lead(*evaluate, *placing[:-1], split)
        refused.finish(status=2)
        assert message in refused.log()


def test_replicas_train_an_adapter_as_one_machine_does(shoal, lan, model, rows, tmp_path):
    here, a = lan.add("here", "a")
    lend_all([a])
    job = ["train", model, "--data", rows, "--valid-data", rows, "--steps", 6, "--batch-size", 5, "--lora", 2]
    shoal(*job, *ALONE, "--out", tmp_path / "alone")
    leader = here.lead(*job, *F32, "--mesh", "data=2", "--out", tmp_path / "run")
    leader.finish()
    assert "2 replicas" in leader.log()
    assert_same_training(tmp_path / "run", tmp_path / "alone")


def test_the_same_command_resumes_after_the_starting_machine_dies_and_uses_a_newcomer(
    shoal, lan, model, rows, tmp_path
):
    here, a, late = lan.add("here", "a", "late")
    (node,) = lend_all([a])
    a.slow_down("8mbit")
    run = tmp_path / "run"
    job = [
        "train",
        model,
        "--data",
        rows,
        "--batch-size",
        4,
        "--save-every",
        5,
        "--schedule",
        "constant",
        "--warmup",
        0,
    ]
    command = [*job, *F32, "--mesh", "pipeline=-1", "--steps", 2000, "--out", run]
    leader = here.lead(*command)
    leader.wait_for(lambda: steps_logged(run) > 11)
    leader.kill()
    node.says("Waiting for the next")

    leader = here.lead(*command)
    leader.says("Resuming after step")
    lend_all([late])[0].says("Working for here")
    step = steps_logged(run)
    leader.wait_for(lambda: steps_logged(run) > step + 2)
    leader.child.terminate()
    steps = leader.finish(status=143)["step"]
    assert "3 pipeline stages" in leader.log() and "lost" not in leader.log()
    shoal(*job, *ALONE, "--steps", steps, "--out", tmp_path / "alone")
    assert step_metrics(run) == pytest.approx(step_metrics(tmp_path / "alone"), abs=1e-4)


def test_a_pause_is_not_a_loss_and_nodes_that_cannot_reach_each_other_are_parted(lan, model):
    here, a, b = lan.add("here", "a", "b")
    nodes = lend_all([a, b])
    server = here.lead("serve", model, *F32, "--layer-split", "a=2,b=2", "--port", 0, "--node-timeout", 4)
    url = server.ready()["url"]
    expected = tokens_of(here, url, "One", 20)
    nodes[0].freeze()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(tokens_of, here, url, "One", 20)
        with pytest.raises(TimeoutError):
            answer.result(timeout=1)
        nodes[0].thaw()
        assert answer.result() == expected and "lost" not in server.log()
    a.isolate()
    b.isolate()
    assert tokens_of(here, url, "One", 20) == expected


def test_prompts_are_read_on_other_nodes_than_answers_are_written(lan, model):
    here, a, b = lan.add("here", "a", "b")
    nodes = lend_all([a, b])
    prompts = ["A prompt of more than one page, which is 32 tokens. " * n for n in (1, 2, 3)] + ["x"]
    alone = here.start("serve", model, *ALONE, "--port", 0).ready()["url"]
    server = here.lead("serve", model, *F32, "--prefill-nodes", "a", "--memory", "1MB", "--port", 0)
    url = server.ready()["url"]
    assert layers_served(here, url) == {"here": None, "a": [0, 3], "b": [0, 3]}
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda prompt: list(streamed_tokens(here, url, prompt, 40)), prompts))
    assert answers == [tokens_of(here, alone, prompt, 40) for prompt in prompts]
    nodes[0].kill()
    assert tokens_of(here, url, prompts[0], 40) == answers[0]


def test_sync_every_takes_an_outer_step_on_what_the_replicas_learnt_apart(shoal, lan, model, tmp_path):
    here, a = lan.add("here", "a")
    lend_all([a])
    rows = [{"input_ids": [3 + (n * i) % 200 for i in range(1, 9)]} for n in range(1, 9)]
    job = ["train", model, "--no-shuffle", "--schedule", "constant", "--lr", 1e-3, "--warmup", 0, *F32]
    start, learnt = load_file(model / "model.safetensors"), []
    for replica in range(2):
        data = write_jsonl(tmp_path / f"{replica}.jsonl", rows[replica::2])
        shoal(*job, "--data", data, "--batch-size", 1, "--steps", 4, "--out", tmp_path / str(replica))
        learnt.append(load_file(tmp_path / f"{replica}/model/model.safetensors"))

    job += ["--data", write_jsonl(tmp_path / "all.jsonl", rows), "--batch-size", 2, "--sync-every", 4]
    here.lead(*job, "--steps", 4, "--out", tmp_path / "run").finish()
    for name, merged in load_file(tmp_path / "run/model/model.safetensors").items():
        delta = start[name] - (learnt[0][name] + learnt[1][name]) / 2
        # Nesterov's first step, to within half a level of 8 bits of four steps' movement.
        assert abs(merged - (start[name] - 0.7 * 1.9 * delta)).max() < 1.33 * 4.1e-3 / 254 + 1e-6

    # Alone, a run keeps its outer steps, and a checkpoint has all of its state.
    for run, stops in {"whole": [12], "resumed": [8, 12]}.items():
        shoal(*job, "--mesh", "data=2", "--steps", 4, "--out", tmp_path / run)
        for steps in stops:
            shoal(*job, "--steps", steps, "--out", tmp_path / run)
    assert weights(tmp_path / "resumed") == weights(tmp_path / "whole")


def test_quantised_weights_travel_and_are_cached_quantised(shoal, lan, tiny_model, rows):
    model = tiny_model(hidden_size=256, intermediate_size=1024, num_attention_heads=4)
    here, desk = lan.add("here", "desk")
    lend_all([desk])
    job = ["eval", model, "--data", rows, "--quantize", "int4", *F32, "--json"]
    placed = here.lead(*job, "--layer-split", "here=1,desk=1").finish()
    assert placed["loss"] == pytest.approx(json.loads(shoal(*job).stdout)["loss"], abs=1e-5)
    floats = (model / "model.safetensors").stat().st_size / 2
    cached = sum(file.stat().st_size for file in (desk.home / "shoal" / "weights").iterdir())
    assert floats / 10 < cached < floats / 5
