"""GGUF's block formats: files that llama-quantize wrote, and those that shoal rounds."""

import json

import pytest
import torch
from command import step_metrics, write_jsonl
from gguf_files import gguf_values, quantized, speaking_ascii, to_gguf, types_in
from gguf_peers import llama_cpp
from reference import copy_model, load, mean_loss, random_rows, shoal_loss, shoal_train

pytestmark = pytest.mark.usefixtures("own_cache")

ROWS = random_rows(30, 9, 21)
TYPES = [
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}


def calmed(tensors):
    """Wide layers of the usual random weights would magnify every rounding."""
    return speaking_ascii({name: 0.3 * t if t.ndim > 1 else t for name, t in tensors.items()})


@pytest.fixture(scope="module")
def wide(shoal, tiny_model, tmp_path_factory):
    """An f16 file whose rows are whole blocks of every type."""
    made = {}

    def file(family="llama", **config):
        if family not in made:
            source = tiny_model(family, **{**WIDE, **config})
            folder = copy_model(source, tmp_path_factory.mktemp("wide") / "model", weights=calmed)
            made[family] = to_gguf(shoal, folder, folder.with_suffix(".gguf"), "--gguf-type", "f16")
        return made[family]

    return file


def unpacked(shoal, file, folder):
    shoal("export", file, "--format", "hf", "--precision", "f32", "--out", folder / "hf")
    return folder / "hf"


@pytest.mark.parametrize("kind", TYPES)
def test_weights_are_the_gguf_packages(shoal, wide, tmp_path, kind):
    if kind == "MXFP4":
        # Every expert is chosen, so that no rounding changes the choice.
        mixture = wide("mixtral", intermediate_size=256, num_local_experts=3, num_experts_per_tok=3)
        file = quantized(mixture, "MXFP4_MOE")
    else:
        file = quantized(wide(), kind, "--pure")
    assert kind in types_in(file).values()
    widened = to_gguf(shoal, file, tmp_path / "f32.gguf", "--gguf-type", "f32")
    torch.testing.assert_close(gguf_values(widened), gguf_values(file), rtol=0, atol=0)
    # What is left is the rounding of the activations to 8 bits.
    assert shoal_loss(shoal, file, ROWS, tmp_path) == pytest.approx(
        shoal_loss(shoal, widened, ROWS, tmp_path), abs=5e-3
    )


def test_another_type_is_refused_by_name(shoal, wide):
    assert "IQ3_S" in shoal.refuses("run", quantized(wide(), "IQ3_S", "--pure"), "Hi").upper()


def test_a_lora_trains_over_blocks_as_over_their_values_on_any_layout(shoal, wide, tmp_path, monkeypatch):
    file = quantized(wide(), "Q4_K_M")
    monkeypatch.delenv("XDG_CACHE_HOME")  # XLA's plugin is there

    def trained(name, model, *flags):
        steps = ["--lora", 4, "--steps", 3, "--batch-size", 3, "--lr", 1e-3, *flags]
        run = shoal_train(shoal, model, ROWS, tmp_path / name, *steps)
        return step_metrics(run) + step_metrics(run, "grad_norm")

    exact = trained("floats", unpacked(shoal, file, tmp_path))
    assert trained("xla", file, "--device", "xla-cpu", "--mesh", "fsdp=2,model=2") == pytest.approx(
        exact, rel=1e-4
    )
    assert trained("default", file) == pytest.approx(exact, rel=2e-2)
    alone = trained("alone", file, "--exact-gradients")
    assert alone == pytest.approx(exact, rel=1e-2)
    for name, mesh in [("split", "model=2,pipeline=2"), ("sharded", "fsdp=2")]:
        assert trained(name, file, "--exact-gradients", "--mesh", mesh) == pytest.approx(alone, rel=2e-3)


def test_a_run_over_a_gguf_answers_resumes_and_exports(shoal, wide, tmp_path):
    file, run = quantized(wide(), "Q4_K_M"), tmp_path / "run"
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "High tide."}]
    data = write_jsonl(tmp_path / "chats.jsonl", [{"messages": chat}] * 9)
    for steps in (40, 60):
        shoal(
            "train",
            file,
            "--data",
            data,
            "--lora",
            8,
            "--steps",
            steps,
            "--batch-size",
            1,
            "--lr",
            0.005,
            "--out",
            run,
        )
    assert len(step_metrics(run)) == 60
    assert shoal.json("run", run, "Hi", "--max-tokens", 20)["text"] == "High tide."
    result = shoal.json(
        "export",
        run,
        "--format",
        "gguf",
        "--gguf-type",
        "q4_k_m",
        "--data",
        data,
        "--out",
        tmp_path / "chat.gguf",
    )
    assert result["agreement"]["same_choice"] > 0.9
    assert shoal.json("run", tmp_path / "chat.gguf", "Hi", "--max-tokens", 20)["text"] == "High tide."
    with llama_cpp(tmp_path / "chat.gguf") as peer:
        reply = peer.post("/v1/chat/completions", messages=chat[:1], temperature=0, max_tokens=20)
    assert reply["choices"][0]["message"]["content"] == "High tide."


def test_the_plan_holds_about_the_files_size(shoal, wide):
    def weights(file):
        return shoal.json("plan", "serve", file)["memory"]["weights"]

    file = quantized(wide(), "Q4_K_M")
    assert weights(file) == pytest.approx(file.stat().st_size, rel=0.1)


@pytest.mark.parametrize("kind", ["q4_k_m", "q5_k_m", "q6_k"])
def test_k_quants_have_llama_quantizes_types_and_about_its_error(shoal, wide, tmp_path, kind):
    def error(file):
        return sum((values - exact[name]).square().sum() for name, values in gguf_values(file).items())

    exact, theirs = gguf_values(wide()), quantized(wide(), kind)
    ours = to_gguf(shoal, wide(), tmp_path / "ours.gguf", "--gguf-type", kind)
    assert types_in(ours) == types_in(theirs)
    assert error(ours) < 1.01 * error(theirs)


@pytest.mark.parametrize("flags", [["--lora", 8, "--lr", 8e-4], ["--lr", 1e-4]], ids=["lora", "full"])
def test_a_small_tune_of_a_quantised_file_survives_being_rounded_again(shoal, wide, tmp_path, flags):
    base = quantized(wide(), "Q4_K_M")
    run = shoal_train(shoal, base, ROWS, tmp_path / "run", "--steps", 4, "--batch-size", 3, *flags)
    before, after = (shoal_loss(shoal, model, ROWS, tmp_path) for model in (base, run))
    assert after < before - 0.3
    for name, data in [("plain", []), ("calibrated", ["--data", run.with_suffix(".jsonl")])]:
        file = to_gguf(shoal, run, tmp_path / f"{name}.gguf", "--gguf-type", "q4_k_m", *data)
        assert shoal_loss(shoal, file, ROWS, tmp_path) - after < 0.15 * (before - after)


def test_data_lowers_the_divergence_that_an_export_reports(shoal, wide, tmp_path):
    def divergence(file):
        ids = torch.tensor([row["input_ids"] for row in rows])
        with torch.no_grad():
            ours, exact = (
                load(model)(ids).logits.log_softmax(-1)
                for model in (unpacked(shoal, file, file.parent), source)
            )
        return (exact.exp() * (exact - ours)).sum(-1).mean().item()

    # Few distinct tokens, so that the activations fill few directions.
    rows = [{"input_ids": [3 + token % 12 for token in row["input_ids"]]} for row in random_rows(*[64] * 18)]
    source, data = unpacked(shoal, wide(), tmp_path), write_jsonl(tmp_path / "rows.jsonl", rows)
    found = {}
    for name, more in [("plain", []), ("calibrated", ["--data", data])]:
        (tmp_path / name).mkdir()
        flags = ["--format", "gguf", "--gguf-type", "q4_k_m", "--out", tmp_path / name / "model.gguf", *more]
        done = shoal("export", source, *flags, "--json")
        assert "predicts the same token" in done.stderr
        found[name] = divergence(tmp_path / name / "model.gguf")
    assert found["calibrated"] < found["plain"] / 2
    assert json.loads(done.stdout)["agreement"]["kl_divergence"] == pytest.approx(
        found["calibrated"], rel=0.5
    )


@pytest.mark.parametrize(
    ("family", "config"),
    [
        (
            "qwen3_5_moe_text",
            {
                "linear_key_head_dim": 128,
                "linear_value_head_dim": 128,
                "head_dim": 64,
                "moe_intermediate_size": 256,
            },
        ),
        (
            "deepseek_v3",
            {"num_key_value_heads": 4, "kv_lora_rank": 256, "qk_nope_head_dim": 32, "v_head_dim": 64},
        ),
        ("gemma4_text", {"hidden_size_per_layer_input": 128, "vocab_size_per_layer_input": 259}),
        ("phi3", {}),
    ],
)
def test_weights_that_llama_cpp_lays_out_differently_stay_exact(shoal, wide, tmp_path, family, config):
    file = quantized(wide(family, **config), "Q4_K_M")
    widened = to_gguf(shoal, file, tmp_path / "f32.gguf", "--gguf-type", "f32")
    torch.testing.assert_close(gguf_values(widened), gguf_values(file), rtol=1e-6, atol=0)
    expected = mean_loss(load(unpacked(shoal, file, tmp_path)), ROWS)
    assert shoal_loss(shoal, file, ROWS, tmp_path) == pytest.approx(expected, abs=2e-2)
