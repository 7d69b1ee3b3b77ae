"""LoRA over a quantised base, and the lean optimiser."""

import peft
import pytest
import reference
import torch
from command import step_metrics
from reference import EXACT, load, mean_loss, random_rows, shoal_loss, shoal_train
from runs import checkpoint, history, weights
from safetensors.torch import load_file

ROWS = random_rows(30, 9, 21, 14, 33, 5)
LORA = ["--lora", 4, "--batch-size", 6, "--lr", 0.01]


def merged(shoal, run, out, *flags):
    shoal("export", run, "--format", "hf", "--out", out, *flags)
    return out


@pytest.mark.parametrize(("family", "bits"), [("llama", "int4"), ("gpt2", "int4"), ("qwen3_moe", "int8")])
def test_lora_follows_peft_over_the_same_rounded_weights(shoal, tiny_model, tmp_path, family, bits):
    flags = [
        *LORA,
        "--quantize",
        bits,
        "--lora-targets",
        "c_attn,c_proj" if family == "gpt2" else "q_proj,o_proj",
    ]
    start = shoal_train(
        shoal, tiny_model(family), ROWS, tmp_path / "start", *flags, "--set", "steps=1", "--adam-eps", 1e30
    )
    rounded = load(merged(shoal, start, tmp_path / "rounded", *EXACT))
    adapted = peft.PeftModel.from_pretrained(rounded, start / "model", is_trainable=True).eval()
    losses, norms = reference.adamw_steps(adapted, [ROWS] * 4, lr=0.01, weight_decay=0.01, clip=1)

    run = shoal_train(shoal, tiny_model(family), ROWS, tmp_path / "run", *flags, "--steps", 4)
    # The products also round their inputs, to 8 bits.
    assert step_metrics(run) == pytest.approx(losses, rel=2e-3)
    assert step_metrics(run, "grad_norm") == pytest.approx(norms, rel=2e-2)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_run_keeps_its_quantised_base(shoal, tiny_model, tmp_path, family):
    run = shoal_train(
        shoal, tiny_model(family), ROWS, tmp_path / "run", *LORA, "--steps", 20, "--quantize", "int4"
    )
    live = shoal_loss(shoal, run, ROWS, tmp_path)
    assert live == shoal_loss(shoal, run, ROWS, tmp_path, "--quantize", "int4")
    assert live == shoal_loss(shoal, f"{run}@20", ROWS, tmp_path)
    shoal("export", run, "--format", "peft", "--out", tmp_path / "peft")
    assert live == shoal_loss(shoal, tmp_path / "peft", ROWS, tmp_path, "--base", tiny_model(family))
    plain = shoal_loss(shoal, run, ROWS, tmp_path, "--quantize", "none")
    assert plain > live * 1.005

    folder = merged(shoal, run, tmp_path / "merged")
    assert {tensor.dtype for tensor in load_file(folder / "model.safetensors").values()} == {torch.float16}
    # The live products round their inputs, so it takes many targets for the noise to average out.
    many = [
        {key: ids[cut:] for key, ids in row.items()}
        for row in ROWS
        for cut in range(len(row["input_ids"]) // 2)
    ]
    wanted = pytest.approx(shoal_loss(shoal, run, many, tmp_path), rel=1e-3)
    assert mean_loss(load(folder), many) == wanted
    assert shoal_loss(shoal, run, many, tmp_path, "--quantize", "none") != wanted
    folder = merged(shoal, run, tmp_path / "plain", "--quantize", "none")
    assert mean_loss(load(folder), ROWS) == pytest.approx(plain, rel=1e-4)

    # Training every weight starts from the merge, whose products no longer round their inputs.
    whole = mean_loss(load(merged(shoal, run, tmp_path / "exact", *EXACT)), ROWS)
    for name, flags, loss in [("further", LORA, live), ("whole", ["--batch-size", 6], whole)]:
        next_run = shoal_train(shoal, run, ROWS, tmp_path / name, *flags, "--steps", 1)
        assert step_metrics(next_run) == pytest.approx([loss], rel=1e-5)


def test_refusals(shoal, tiny_model, tmp_path):
    run = shoal_train(shoal, tiny_model(), ROWS, tmp_path / "run", *LORA, "--steps", 1, "--quantize", "int8")
    train = ["train", tiny_model(), "--data", run.with_suffix(".jsonl"), "--out"]
    assert "add --lora" in shoal.refuses(*train, tmp_path / "a", "--quantize", "int4")
    assert "every weight" in shoal.refuses(*train, tmp_path / "a", *LORA, "--optimizer", "lean")
    assert 'was "int8" and is now "int4"' in shoal.refuses(*train, run, *LORA, "--quantize", "int4")
    export = ["export", tiny_model(), "--format", "hf", "--out", tmp_path / "b"]
    assert "--gguf-type" in shoal.refuses(*export, "--quantize", "int4")


def test_the_lean_optimiser_follows_f32_masters_and_resumes_bit_for_bit(shoal, tiny_model, tmp_path):
    def train(name, steps, *flags):
        return shoal_train(shoal, tiny_model(), ROWS, tmp_path / name, "--steps", steps, "--lr", 2e-4, *flags)

    lean = train("lean", 40, "--optimizer", "lean")
    exact = step_metrics(train("exact", 40))
    assert exact[-1] < 0.85 * exact[0]
    assert step_metrics(lean) == pytest.approx(exact, rel=0.01)
    for file in checkpoint(lean, 40).glob("*.safetensors"):
        assert all(tensor.dtype == torch.bfloat16 for tensor in load_file(file).values() if tensor.ndim == 2)

    train("resumed", 17, "--optimizer", "lean")
    resumed = train("resumed", 40, "--optimizer", "lean")
    assert weights(resumed) == weights(lean)
    assert history(resumed) == history(lean)
