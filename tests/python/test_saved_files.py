"""A model's templates, stop tokens, sampling, tokenizer and config survive being saved and exported."""

import json
import shutil

import gguf
import pytest
import tokenizers
import transformers
from reference import EXACT, copy_model, edit_json, random_rows, shoal_train
from tiny_models import COMMON, END_OF_TURN, EOS, FAMILIES, SPECIAL_TOKENS
from tokenizers import pre_tokenizers as cuts

ROWS = random_rows(12, 9)
LISTED = "a list:\n\n1. one  22\n"


def read_json(file):
    return json.loads(file.read_text())


def export(shoal, model, out, format, *flags):
    shoal("export", model, "--format", format, "--out", out, *flags)
    return out


def answer(shoal, model, *flags):
    return shoal.json("run", model, "Hi", "--max-tokens", 8, "--seed", 1, *EXACT, *flags)


def templates(folder):
    return transformers.AutoTokenizer.from_pretrained(folder).chat_template


@pytest.fixture
def base(tiny_model, tmp_path):
    folder = copy_model(tiny_model(), tmp_path / "base", eos_token_id=[EOS, 41])
    edit_json(folder / "generation_config.json", eos_token_id=[40], do_sample=True, temperature=3.0)
    (folder / "additional_chat_templates").mkdir()
    for name in ("rag", "tool_use"):
        (folder / "additional_chat_templates" / f"{name}.jinja").write_text(name)
    return folder


def test_an_adapter_gets_each_file_that_it_lacks_from_its_base(shoal, base, tmp_path):
    run = shoal_train(shoal, base, ROWS, tmp_path / "run", "--lora", 2, "--steps", 1)
    adapter = shutil.copytree(run / "model", tmp_path / "adapter")
    expected = answer(shoal, adapter)["token_ids"]
    assert expected != answer(shoal, adapter, "--temperature", 0)["token_ids"]
    shutil.rmtree(adapter / "additional_chat_templates")
    for name in ("generation_config.json", "chat_template.jinja", "tokenizer_config.json"):
        (adapter / name).unlink()
    assert answer(shoal, adapter)["token_ids"] == expected
    merged = export(shoal, adapter, tmp_path / "merged", "hf")
    generation = read_json(merged / "generation_config.json")
    assert (set(generation["eos_token_id"]), generation["temperature"]) == ({EOS, END_OF_TURN, 40, 41}, 3)
    assert templates(merged) == templates(base)

    # Its own files count even without a tokenizer.
    (adapter / "tokenizer.json").unlink()
    (adapter / "generation_config.json").write_text('{"eos_token_id": 50}')
    (adapter / "chat_template.jinja").write_text("own")
    merged = export(shoal, adapter, tmp_path / "own", "hf")
    assert read_json(merged / "generation_config.json") == {"eos_token_id": [50, EOS, 41]}
    assert templates(merged) == "own"


def test_a_named_tokenizer_leaves_the_model_its_other_files(shoal, base, tmp_path):
    (tmp_path / "tokenizer").mkdir()
    shutil.copy(base / "tokenizer.json", tmp_path / "tokenizer")
    named = answer(shoal, base, "--tokenizer", tmp_path / "tokenizer")
    assert named["token_ids"] == answer(shoal, base)["token_ids"]
    flags = ["--from-scratch", "--tokenizer", tmp_path / "tokenizer", "--steps", 1]
    run = shoal_train(shoal, base, ROWS, tmp_path / "run", *flags)
    assert 40 not in read_json(run / "model" / "generation_config.json").get("eos_token_id", [])


@pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json", "chat_options.json"])
def test_a_link_that_leads_nowhere_is_an_error(shoal, base, tmp_path, name):
    (base / name).unlink(missing_ok=True)
    (base / name).symlink_to(tmp_path / "gone")
    assert name in shoal.refuses("run", base, "Hi")


@pytest.mark.parametrize("flags", [[], ["--lora", 2, "--quantize", "int8"]], ids=["full", "lora"])
def test_a_run_is_the_same_as_a_folder_a_checkpoint_and_an_export(shoal, base, tmp_path, flags):
    run = shoal_train(shoal, base, ROWS, tmp_path / "run", "--steps", 1, "--system", "Be brief.", *flags)
    kind, named = ("peft", ["--base", base]) if flags else ("hf", [])
    exports = [export(shoal, model, tmp_path / f"out{len(model)}", kind) for model in (f"{run}", f"{run}@1")]
    for folder in (run / "model", *exports):
        assert templates(folder).keys() == {"default", "rag", "tool_use"}
        assert read_json(folder / "chat_options.json") == {"system": "Be brief."}
        assert (folder / "base_quantization.json").exists() == bool(flags)
        assert answer(shoal, folder, *named)["token_ids"] == answer(shoal, f"{run}@1")["token_ids"]
    fields = gguf.GGUFReader(export(shoal, run, tmp_path / "model.gguf", "gguf")).fields
    assert fields["tokenizer.chat_templates"].contents() == ["rag", "tool_use"]
    assert fields["tokenizer.chat_template.rag"].contents().endswith("\nrag")


def test_rope_is_saved_in_both_spellings_and_changed_in_either(shoal, tiny_model, tmp_path):
    def rope(folder):
        config = read_json(folder / "config.json")
        assert transformers.AutoConfig.from_pretrained(folder).rope_parameters == config["rope_parameters"]
        return config["rope_theta"], config["rope_scaling"], config["rope_parameters"]

    plain, linear = {"rope_type": "default", "rope_theta": 500}, {"rope_type": "linear", "factor": 4}
    run = shoal_train(shoal, tiny_model(rope_parameters=plain), ROWS, tmp_path / "run", "--steps", 1)
    assert rope(run / "model") == (500, None, plain)
    scaled = export(shoal, run, tmp_path / "a", "hf", "--config", json.dumps({"rope_parameters": linear}))
    assert rope(scaled) == (500, linear, plain | linear)
    again = export(shoal, scaled, tmp_path / "b", "hf", "--set", "config.rope_parameters.factor=8")
    assert rope(again)[1] == linear | {"factor": 8}
    older = export(shoal, scaled, tmp_path / "c", "hf", "--set", "config.rope_theta=70")
    assert transformers.AutoConfig.from_pretrained(older).rope_parameters == linear | {"rope_theta": 70}


def save_tokenizer(folder, named_class):
    """As SmolLM2's: its file splits digits, which GPT2Tokenizer does not."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = cuts.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        initial_alphabet=cuts.ByteLevel.alphabet(), special_tokens=SPECIAL_TOKENS
    )
    tokenizer.train_from_iterator([LISTED, "\n\n", "22"], trainer)
    tokenizer.pre_tokenizer = cuts.Sequence([cuts.Digits(True), cuts.ByteLevel(add_prefix_space=False)])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"tokenizer_class": named_class} if named_class else {}
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": SPECIAL_TOKENS[EOS], **named}))
    return folder


@pytest.mark.parametrize("named_class", ["GPT2Tokenizer", "Qwen2Tokenizer", None])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_from_scratch_has_its_own_ids_in_transformers(shoal, tmp_path, family, named_class):
    tokenizer = save_tokenizer(tmp_path / "tokenizer", named_class)
    config = json.dumps({**COMMON, **FAMILIES[family], "model_type": family, "vocab_size": 300})
    (tmp_path / "rows.jsonl").write_text(json.dumps({"text": LISTED}))
    words = ["train", "--from-scratch", "--config", config, "--tokenizer", tokenizer, "--steps", 1, *EXACT]
    words += ["--data", tmp_path / "rows.jsonl", "--out", tmp_path / "run"]
    if family == "qwen3_5_moe_text" or (family == "qwen2" and named_class != "Qwen2Tokenizer"):
        assert "--tokenizer" in shoal.refuses(*words)
        assert not (tmp_path / "run").exists()
        return
    shoal(*words)
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path / "run" / "model")
    ids = shoal.json("tokenize", tokenizer, input=LISTED)["ids"]
    assert saved(LISTED).input_ids == ids == shoal.json("tokenize", tmp_path / "run", input=LISTED)["ids"]
    assert saved.decode(ids) == LISTED


@pytest.mark.parametrize("format", ["hf", "peft", "gguf", "ollama"])
def test_an_export_holds_no_local_path(shoal, base, tmp_path, format):
    edit_json(base / "config.json", _name_or_path=str(base))
    edit_json(base / "tokenizer_config.json", name_or_path=str(base), special_tokens_map_file=f"{base}/map")
    run = shoal_train(shoal, base, ROWS, tmp_path / "run", "--lora", 2, "--steps", 1)
    out = export(shoal, run, tmp_path / "out", format)
    for file in (out, *out.rglob("*")):
        assert file.is_dir() or tmp_path.name.encode() not in file.read_bytes(), file
    if format == "peft":
        assert "--base" in shoal.refuses("run", out, "Hi")
        assert answer(shoal, out, "--base", base)["token_ids"] == answer(shoal, run)["token_ids"]


def test_a_base_in_the_hubs_cache_is_named_by_its_id(shoal, base, tmp_path):
    snapshot = shutil.copytree(base, tmp_path / "hub" / "models--org--tiny-1" / "snapshots" / ("c" * 40))
    run = shoal_train(shoal, snapshot, ROWS, tmp_path / "run", "--lora", 2, "--steps", 1)
    config = read_json(export(shoal, run, tmp_path / "out", "peft") / "adapter_config.json")
    assert (config["base_model_name_or_path"], config["revision"]) == ("org/tiny-1", "c" * 40)
