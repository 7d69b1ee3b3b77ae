"""`shoal export` to the folders of transformers and PEFT, and how any export treats its destination."""

import fcntl
import json

import pytest
import torch
import transformers
from command import write_jsonl
from reference import EXACT, assert_close, copy_model, load, random_rows, shoal_train
from safetensors.torch import load_file
from test_adapters import load_in_peft, save_from_peft
from tiny_models import END_OF_TURN, FAMILIES

ROWS = random_rows(30, 9, 21)
IDS = torch.tensor([ROWS[0]["input_ids"]])
FORMATS = ["hf", "peft", "gguf", "ollama"]


@torch.no_grad()
def logits(model):
    return model(IDS).logits


def export(shoal, model, out, format, *flags):
    shoal("export", model, "--format", format, "--out", out, *flags)
    return out


def dtypes(file):
    return {tensor.dtype for tensor in load_file(file).values()}


@pytest.fixture(scope="module")
def lora_run(shoal, tiny_model, tmp_path_factory):
    flags = ["--lora", 4, "--steps", 4, "--lr", 0.02, "--save-every", 2]
    return shoal_train(shoal, tiny_model(), ROWS, tmp_path_factory.mktemp("export") / "run", *flags)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        *[(family, {}) for family in FAMILIES],
        ("llama", {"target_modules": r".*\.1\..*_proj", "use_rslora": True}),
        ("qwen3_moe", {"target_modules": ["q_proj"], "target_parameters": ["gate_up_proj"]}),
    ],
    ids=str,
)
def test_merged_and_unmerged_logits_are_the_live_adapters(shoal, tiny_model, tmp_path, family, config):
    base = tiny_model(family)
    expected = logits(save_from_peft(base, tmp_path / "adapter", **config))
    assert (expected - logits(load(base))).abs().max() > 0.1
    assert_close(logits(load(export(shoal, tmp_path / "adapter", tmp_path / "hf", "hf"))), expected, "merged")
    again = export(shoal, tmp_path / "adapter", tmp_path / "peft", "peft")
    assert_close(logits(load_in_peft(base, again)), expected, "unmerged")


def test_a_checkpoint_is_exported_as_it_was_then(shoal, tiny_model, lora_run, tmp_path):
    adapter = export(shoal, f"{lora_run}@2", tmp_path / "peft", "peft")
    expected = logits(load_in_peft(tiny_model(), adapter))
    assert_close(logits(load(export(shoal, f"{lora_run}@2", tmp_path / "then", "hf"))), expected, "step 2")
    assert (logits(load(export(shoal, lora_run, tmp_path / "now", "hf"))) - expected).abs().max() > 0.1


def test_the_type_is_the_bases_unless_asked(shoal, tiny_model, lora_run, tmp_path):
    base = export(shoal, tiny_model(), tmp_path / "base", "hf", "--precision", "bf16")
    for name, flags, dtype in [("same", [], "bfloat16"), ("wide", ["--precision", "f32"], "float32")]:
        merged = export(shoal, lora_run, tmp_path / name, "hf", "--base", base, *flags)
        assert dtypes(merged / "model.safetensors") == {getattr(torch, dtype)}
        assert json.loads((merged / "config.json").read_text())["dtype"] == dtype

    data = write_jsonl(tmp_path / "rows.jsonl", ROWS)
    shoal("train", base, "--data", data, "--out", tmp_path / "run", "--steps", 1, "--precision", "bf16")
    checkpoint = export(shoal, tmp_path / "run@1", tmp_path / "checkpoint", "hf")
    final = tmp_path / "run" / "model"
    assert (checkpoint / "model.safetensors").read_bytes() == (final / "model.safetensors").read_bytes()


@pytest.mark.parametrize("format", ["hf", "peft"])
def test_a_runs_chat_settings_need_no_flags(shoal, tiny_model, tmp_path, format):
    template = tmp_path / "own.jinja"
    template.write_text("{% for m in messages %}{{ mark }}{{ m.content }}<|im_end|>{% endfor %}{{ mark }}")
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]
    flags = ["--chat-template", template, "--template-arg", "mark=#", "--system", "Be brief."]
    run = shoal_train(shoal, tiny_model(), [{"messages": chat}], tmp_path / "run", "--lora", 2, *flags)
    out = export(shoal, run, tmp_path / "out", format)
    prompt = transformers.AutoTokenizer.from_pretrained(out).apply_chat_template(chat[:1], tokenize=False)
    assert prompt == "#Be brief.<|im_end|>#Hi<|im_end|>#"
    assert END_OF_TURN in transformers.GenerationConfig.from_pretrained(out).eos_token_id
    words = ["Hi", "--max-tokens", 8, *EXACT, *(["--base", tiny_model()] if format == "peft" else [])]
    answers = [shoal.json("run", model, *words)["token_ids"] for model in (run, out)]
    assert answers[0] == answers[1]


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_with_content_is_replaced(shoal, lora_run, tmp_path, format):
    (tmp_path / "folder").mkdir()
    files = [tmp_path / "file", tmp_path / "folder" / "notes"]
    for file in files:
        file.write_text("mine")
    (tmp_path / "link").symlink_to(files[0])
    for out in ("file", "folder", "link", "file/below", lora_run / "model"):
        assert "--out" in shoal.refuses("export", lora_run, "--format", format, "--out", out, cwd=tmp_path)
    assert [file.read_text() for file in files] == ["mine", "mine"]
    assert {path.name for path in tmp_path.rglob("*")} == {"file", "folder", "notes", "link"}


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_destination_is_used_and_a_killed_exports_remains_go(shoal, lora_run, tmp_path, format):
    out = tmp_path / "out"
    out.touch() if format == "gguf" else out.mkdir()
    (tmp_path / ".out.exporting" / "output").mkdir(parents=True)
    (tmp_path / ".out.exporting" / "output" / "stale").touch()
    with (tmp_path / ".out.exporting" / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another command" in shoal.refuses("export", lora_run, "--format", format, "--out", out)
    result = shoal.json("export", lora_run, "--format", format, "--out", out)
    size = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert result.items() >= {"out": str(out), "format": format, "bytes": size}.items()
    assert list(tmp_path.iterdir()) == [out] and not (out / "stale").exists()


@pytest.mark.parametrize(
    ("value", "kind"), [(float("nan"), "q8_0"), (float("inf"), "q4_0"), (7e4, "f16"), (6e5, "q4_0")]
)
def test_weights_that_do_not_fit_leave_nothing(shoal, tiny_model, tmp_path, value, kind):
    def spoil(tensors):
        tensors["model.layers.1.self_attn.o_proj.weight"][3, 5] = value
        return tensors

    model = copy_model(tiny_model("qwen3"), tmp_path / "model", weights=spoil)
    flags = ["--format", "ollama", "--gguf-type", kind, "--out", tmp_path / "out"]
    assert "blk.1.attn_output.weight" in shoal.refuses("export", model, *flags)
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "out"], "add --format"),
        (["--format", "hf"], "add --out"),
        (["--format", "guff", "--out", "out"], "gguf"),
        (["--format", "peft", "--out", "out"], "has no adapter"),
        (["--format", "hf", "--gguf-type", "q4_0", "--out", "out"], "--gguf-type"),
        (["--format", "gguf", "--precision", "f32", "--out", "out"], "--precision"),
        (["--format", "gguf", "--out", "out/"], "name a file"),
        (["--format", "hf", "--out", "."], "current folder"),
    ],
)
def test_mistaken_flags(shoal, tiny_model, tmp_path, flags, message):
    assert message in shoal.refuses("export", tiny_model(), *flags, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
