"""Training and evaluating with --mesh, whose ranks are threads. tests/train has many more layouts."""

import json
import signal
import subprocess
import tomllib

import pytest
import torch
from command import step_metrics, write_jsonl
from runs import (
    checkpoint,
    history,
    saved_steps,
    saved_tensors,
    steps_logged,
    wait_until,
    weights,
    write_sums,
)
from safetensors.torch import load


@pytest.fixture
def train(shoal, tiny_model, tmp_path):
    """train(name, family, *flags) takes five steps unless the flags say otherwise, and gives the run."""
    data = write_sums(tmp_path / "rows.jsonl", 12)

    def arguments(name, family, *flags):
        steps = [] if "--steps" in flags else ["--steps", 5]
        job = ["train", tiny_model(family), "--data", data, "--out", tmp_path / name, "--batch-size", 5]
        job += ["--lr", 0.003, "--schedule", "constant", "--dropout", 0.1, "--precision", "f32"]
        # With the usual epsilon, Adam makes whole steps of the rounding noise in a key bias's gradient.
        return [*job, *steps, *flags, "--adam-eps", 1e-5]

    def run(name, family, *flags):
        shoal(*arguments(name, family, *flags))
        return tmp_path / name

    run.arguments = arguments
    return run


def assert_same_run(found, expected):
    for key in ("loss", "grad_norm", "aux_loss", "valid_loss", "tokens", "step"):
        assert step_metrics(found, key) == pytest.approx(step_metrics(expected, key), rel=1e-4), key
    torch.testing.assert_close(load(weights(found)), load(weights(expected)), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "flags", "meshes"),
    [
        ("llama", [], ["data=2,fsdp=2,model=2", "pipeline=3", "seq=3"]),
        ("qwen3", ["--lora", 4], ["pipeline=2,model=3", "fsdp=3"]),
        ("mixtral", ["--balance-coef", 0.1], ["expert=3", "pipeline=2,expert=2,seq=2"]),
        ("gemma3_text", [], ["fsdp=2,model=2", "pipeline=2,model=3"]),
        ("granitemoehybrid", ["--lora", 4, "--recompute", "light"], ["fsdp=2,model=2"]),
        ("qwen3_next", ["--recompute", "light"], ["expert=2,fsdp=2,model=2", "pipeline=2,data=2"]),
        ("lfm2_moe", ["--lora", 4, "--recompute", "full"], ["expert=2,model=2"]),
        ("gemma4_text", [], ["pipeline=2,model=2"]),
        ("glm4_moe", [], ["seq=2,model=2"]),
        ("granitemoe", ["--lora", 4], ["expert=2,model=2", "fsdp=2"]),
    ],
)
def test_a_mesh_gives_one_process_s_run(train, family, flags, meshes):
    flags = [*flags, "--valid-fraction", 0.25, "--eval-every", 2]
    alone = train("alone", family, *flags)
    assert len(step_metrics(alone, "valid_loss")) == 4
    for mesh in meshes:
        run = train(mesh, family, *flags, "--mesh", mesh)
        assert_same_run(run, alone)
        assert tomllib.loads((run / "recipe.toml").read_text())["mesh"] == mesh


def test_fresh_weights_do_not_depend_on_the_mesh(train):
    flags = ["--from-scratch", "--lr", 0]
    sharded = train("sharded", "gpt2", *flags, "--mesh", "pipeline=2,fsdp=2,model=3")
    assert weights(sharded) == weights(train("alone", "gpt2", *flags))


@pytest.mark.parametrize(("family", "flags"), [("gpt2", []), ("mixtral", ["--lora", 2])])
def test_a_checkpoint_resumes_on_any_other_mesh(train, family, flags):
    for steps, mesh in [(2, "fsdp=2,model=2"), (3, "data=1"), (4, "data=3"), (5, "pipeline=2,fsdp=3")]:
        run = train("moved", family, *flags, "--steps", steps, "--mesh", mesh)
    assert_same_run(run, train("alone", family, *flags))
    writers = {file.stem.split("-")[1] for file in checkpoint(run, 5).glob("*.safetensors")}
    assert len(writers) == 6


def test_a_resume_on_the_same_mesh_is_bit_identical(shoal, train, tmp_path):
    flags = ["--save-every", 7, "--mesh", "pipeline=2,fsdp=2"]
    run, step = tmp_path / "stopped", 0
    endless = train.arguments(run.name, "llama", *flags, "--steps", 10**6)
    for _ in range(2):
        with shoal.start(*endless, stderr=subprocess.DEVNULL) as process:
            wait_until(lambda wanted=step + 3: steps_logged(run) >= wanted, process)
            process.send_signal(signal.SIGTERM)
        assert process.returncode == 143
        step = steps_logged(run)
        assert saved_steps(run)[-1] == step
    unbroken = train("unbroken", "llama", *flags, "--steps", step)
    assert saved_tensors(run, step) == saved_tensors(unbroken, step)
    assert history(run) == history(unbroken)


def test_a_sharded_checkpoint_is_a_model(shoal, train, tmp_path):
    run = train("run", "gpt2", "--mesh", "fsdp=2,model=2")
    data = ["--data", tmp_path / "rows.jsonl"]
    assert shoal.json("eval", f"{run}@5", *data) == shoal.json("eval", run, *data)


@pytest.mark.parametrize(
    ("count", "mesh"), [(5, "data=2"), (1, "data=3"), (5, "pipeline=2,expert=2,model=2")]
)
def test_evaluation_with_examples_that_do_not_go_round(shoal, tiny_model, tmp_path, count, mesh):
    command = ["eval", tiny_model("mixtral"), "--data", write_sums(tmp_path / "rows.jsonl", count, 3)]
    command += ["--precision", "f32"]
    assert shoal.json(*command, "--mesh", mesh) == pytest.approx(shoal.json(*command), rel=1e-5)


def test_the_loss_is_the_mean_over_all_ranks_targets(shoal, tiny_model, tmp_path):
    rows = [{"input_ids": [5, 6]}, {"input_ids": list(range(20, 30))}]
    command = ["train", tiny_model(), "--data", write_jsonl(tmp_path / "rows.jsonl", rows)]
    command += ["--precision", "f32", "--epochs", 1]
    shoal(*command, "--out", tmp_path / "alone")
    shoal(*command, "--out", tmp_path / "two", "--mesh", "data=2")
    assert step_metrics(tmp_path / "two", "targets") == [10]
    assert_same_run(tmp_path / "two", tmp_path / "alone")


def test_a_recipe_sets_specs_stages_and_recomputation(train, tmp_path):
    recipe = tmp_path / "mesh.toml"
    recipe.write_text(
        'mesh = "pipeline=2,fsdp=-1"\nthreads = 4\nstage_layers = [2, 0]\npipeline_schedule = "gpipe"\n'
        'recompute = ["light", "layers.0=full"]\noffload = ["layers.1"]\n'
        '[shard]\n"mlp.*_proj" = "(none, fsdp)"\nembed_tokens = "()"\n'
    )
    run = train("run", "llama", "--recipe", recipe)
    assert_same_run(run, train("alone", "llama"))
    tensors = json.loads((checkpoint(run, 5) / "index.json").read_text())["tensors"]
    pieces = {tensor["name"]: [piece["shape"] for piece in tensor["pieces"]] for tensor in tensors}
    assert pieces["model/model.layers.1.mlp.up_proj.weight"] == [[72, 24], [72, 24]]
    assert pieces["model/model.layers.1.self_attn.q_proj.weight"] == [[24, 48], [24, 48]]
    assert pieces["model/model.embed_tokens.weight"] == [[259, 48]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mesh", "modle=2"], "did you mean 'model'"),
        (["--mesh", "model=8"], "the sizes that work are 1 to 6"),
        (["--mesh", "data=-1,model=3", "--threads", 4], "mesh data=-1,model=3: the other sizes make 3"),
        (["--mesh", "pipeline=2", "--stage-layers", "1,2"], "the model's 2 layers"),
        (["--mesh", "model=2", "--shard", "down_proj=(model, none)"], "model.layers.0.mlp.down_proj.weight"),
        (["--recompute", "yes"], "off, light or full"),
        (["--offload", "all", "--offload-dir", "absent"], "--offload-dir absent is not a folder"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(shoal, train, tmp_path, flags, message):
    assert message in shoal.refuses(*train.arguments("run", "llama", *flags))
    assert not (tmp_path / "run").exists()


def test_a_rank_that_fails_ends_the_job_with_its_reason(shoal, train, tmp_path):
    flags = ["--mesh", "pipeline=2", "--offload", "layers.1", "--offload-dir", "/proc"]
    assert "rank 1 failed: cannot offload" in shoal(*train.arguments("run", "llama", *flags), status=1).stderr
