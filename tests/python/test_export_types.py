"""The type in which a tune is saved and exported, and what shoal says that it loses."""

import json
import shutil

import gguf
import pytest
import torch
from command import write_jsonl
from gguf_files import gguf_values
from gguf_peers import llama_cpp
from reference import copy_model, random_rows, shoal_greedy
from safetensors.torch import load_file

ROWS = random_rows(30, 9, 21)
TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
RATES = {"bf16": 2e-2, "f16": 8e-4, "f32": 2e-5}


def weights(folder):
    return load_file(folder / "model.safetensors")


def squares(one, other):
    return sum((one[name].double() - other[name].double()).square().sum().item() for name in one)


def lost(stored, exact, base):
    return squares(stored, exact) / squares(exact, base)


def as_type(tensors, kind):
    return {name: tensor.to(TYPES[kind]) for name, tensor in tensors.items()}


@pytest.fixture(scope="module")
def base(tiny_model, tmp_path_factory):
    source = tiny_model(hidden_size=64, num_attention_heads=4, intermediate_size=96)
    folder = tmp_path_factory.mktemp("types") / "base"
    return copy_model(source, folder, weights=lambda old: as_type(old, "bf16"), dtype="bfloat16")


@pytest.fixture
def train(shoal, tmp_path):
    def run(model, rate, *flags):
        data = write_jsonl(tmp_path / "rows.jsonl", ROWS)
        flags = ["--steps", 1, "--lr", rate, "--warmup", 0, "--schedule", "constant", "--threads", 1, *flags]
        return tmp_path / "run", shoal(
            "train", model, "--data", data, "--out", tmp_path / "run", *flags
        ).stderr

    return run


@pytest.fixture
def export(shoal, tmp_path):
    def result(model, name, format, *flags):
        done = shoal("export", model, "--format", format, "--out", tmp_path / name, "--json", *flags)
        return json.loads(done.stdout) | {"path": tmp_path / name, "said": done.stderr}

    return result


def assert_narrowest(folder, exact, base, kind):
    assert {tensor.dtype for tensor in weights(folder).values()} == {TYPES[kind]}
    assert getattr(torch, json.loads((folder / "config.json").read_text())["dtype"]) == TYPES[kind]
    assert lost(weights(folder), exact, base) <= 0.02
    assert kind == next(one for one in TYPES if lost(as_type(exact, one), exact, base) <= 0.02)


@pytest.mark.parametrize("kind", TYPES)
def test_a_full_tune_is_saved_in_the_narrowest_type_that_keeps_it(base, train, export, tmp_path, kind):
    run, said = train(base, RATES[kind])
    assert f"Saved in {kind}," in said
    exact = weights(export(f"{run}@1", "exact", "hf", "--precision", "f32")["path"])
    assert_narrowest(run / "model", exact, weights(base), kind)
    assert_narrowest(export(f"{run}@1", "checkpoint", "hf")["path"], exact, weights(base), kind)
    # Away from its run and base, the model still knows how small its change is.
    result = export(shutil.copytree(run / "model", tmp_path / "copy"), "model.gguf", "gguf")
    assert result["type"] == ("f32" if kind == "f32" else "f16") and result["change_lost"] <= 0.02


@pytest.mark.parametrize(("kind", "rate"), [("bf16", 0.1), ("f16", 3e-3), ("f32", 2e-5)])
def test_a_merge_has_the_narrowest_type_that_keeps_it(base, train, export, kind, rate):
    run, _ = train(base, rate, "--lora", 4)
    exact = weights(export(run, "exact", "hf", "--precision", "f32")["path"])
    result = export(run, "hf", "hf")
    assert_narrowest(result["path"], exact, weights(base), kind)
    assert result["type"] == kind and f"weights are in {kind}," in result["said"]
    assert result["change_lost"] == pytest.approx(lost(weights(result["path"]), exact, weights(base)))
    assert export(run, "ollama", "ollama")["type"] == ("f32" if kind == "f32" else "f16")


def test_the_rows_of_new_tokens_do_not_hide_a_small_merge(base, train, export):
    run, _ = train(base, 2e-5, "--lora", 4, "--add-tokens", "<cite>")
    assert export(run, "hf", "hf")["type"] == export(run, "model.gguf", "gguf")["type"] == "f32"


def test_the_rows_of_new_tokens_do_not_hide_a_small_full_tune(base, train, export):
    run, said = train(base, 2e-5, "--add-tokens", "<cite>")
    assert "Saved in f32," in said and export(f"{run}@1", "hf", "hf")["type"] == "f32"
    assert not (run / "model" / "start.json").exists()


def test_a_small_tune_over_a_quantised_base_is_kept(base, train, export):
    run, _ = train(base, 2e-5, "--lora", 4, "--quantize", "int4")
    assert export(run, "hf", "hf")["type"] == export(run, "model.gguf", "gguf")["type"] == "f32"


def test_f16_is_passed_over_where_a_weight_overflows_it(base, train, export, tmp_path):
    def enlarge(tensors):
        tensors["model.embed_tokens.weight"][0, 0] = 2.0**17
        return tensors

    large = copy_model(base, tmp_path / "large", weights=enlarge)
    run, _ = train(base, 3e-3, "--lora", 4)
    shutil.copytree(run / "model", tmp_path / "adapter")
    assert export(tmp_path / "adapter", "hf", "hf", "--base", large)["type"] == "f32"
    assert export(large, "model.gguf", "gguf")["type"] == "bf16"


def test_a_tune_whose_start_is_changed_or_gone_is_kept_exactly(base, train, export, tmp_path):
    start = shutil.copytree(base, tmp_path / "base")
    run, _ = train(start, RATES["f32"])
    shutil.rmtree(start)
    assert export(f"{run}@1", "gone", "hf")["type"] == "f32"
    # Measured against this one, the change would seem large.
    copy_model(base, start, weights=lambda old: {name: 2 * tensor for name, tensor in old.items()})
    assert export(f"{run}@1", "changed", "hf")["type"] == "f32"


def test_a_type_that_is_asked_for_says_what_it_loses(base, train, export):
    run, _ = train(base, 3e-3, "--lora", 4)
    result = export(run, "narrow", "hf", "--precision", "bf16")
    exact = weights(export(run, "exact", "hf", "--precision", "f32")["path"])
    share = lost(weights(result["path"]), exact, weights(base))
    assert share > 0.02 and result["change_lost"] == pytest.approx(share)
    assert f"{share:.1%} of the change in the weights is lost" in result["said"]

    whole = gguf_values(export(run, "f32.gguf", "gguf", "--gguf-type", "f32")["path"])
    size = sum(tensor.double().square().sum().item() for tensor in whole.values())
    for kind in ("bf16", "q8_0", "q4_0"):
        result = export(run, f"{kind}.gguf", "gguf", "--gguf-type", kind)
        error = squares(gguf_values(result["path"]), whole)
        assert result["rounding_error"] == pytest.approx((error / size) ** 0.5, rel=1e-4)
        assert result["change_lost"] == pytest.approx(min(1, error / squares(exact, weights(base))), rel=1e-4)

    result = export(base, "base.gguf", "gguf", "--gguf-type", "q4_0")
    assert result["change_lost"] is None
    assert f"{100 * result['rounding_error']:.2g}% of the weights' size is lost" in result["said"]


@pytest.mark.parametrize("kind", ["f32", "bf16"])
def test_llama_cpp_runs_the_wider_types(shoal, base, export, tmp_path, kind):
    def printable(tensors):
        tensors["lm_head.weight"][97:] = tensors["lm_head.weight"][:3] = 0
        return tensors

    model = copy_model(base, tmp_path / "model", weights=printable)
    file = export(model, "model.gguf", "gguf", "--gguf-type", kind)["path"]
    stated = gguf.GGUFReader(file).fields["general.file_type"].contents()
    assert gguf.LlamaFileType(stated).name.endswith(kind.upper())
    with llama_cpp(file) as peer:
        assert peer.greedy("The tide", 4) == shoal_greedy(shoal, model, "The tide", 4)["token_ids"]
