"""The keys of generation_config.json, against what transformers generates from the same folder."""

import json
import shutil

import pytest
import transformers
from command import read_jsonl, write_jsonl

PROMPT = "abab"
FLAGS = ["--raw", "--precision", "f32", "--threads", 1]
STEPS = 24


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    return shutil.copytree(tiny_model(), tmp_path_factory.mktemp("generation") / "model")


def configure(folder, **keys):
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 0, **keys}))


@pytest.fixture(scope="module")
def theirs(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def generate(prompt=PROMPT, **length):
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        return model.generate(ids, tokenizer=tokenizer, **length)[0, ids.shape[1] :].tolist()

    return generate


@pytest.fixture(scope="module")
def plain(folder, theirs):
    configure(folder)
    return theirs(max_new_tokens=STEPS)


# Each is made from the plain answer, so that it changes it.
HONOURED = {
    "suppress_tokens": lambda t: {"suppress_tokens": [t[0], t[2], 9999]},
    "begin_suppress_tokens": lambda t: {"begin_suppress_tokens": [t[0], t[1]]},
    "bad_words_ids": lambda t: {"bad_words_ids": [t[1:4], [t[7]], [0]]},
    "no_repeat_ngram_size 1": lambda t: {"no_repeat_ngram_size": 1},
    "no_repeat_ngram_size 2": lambda t: {"no_repeat_ngram_size": 2, "sequence_bias": [[[t[0]], 9.0]]},
    "min_new_tokens": lambda t: {"eos_token_id": [0, t[1]], "min_new_tokens": 5, "min_length": 20},
    "min_length": lambda t: {"sequence_bias": [[[1], 99.0]], "eos_token_id": [0, 1], "min_length": 9},
    "sequence_bias": lambda t: {"sequence_bias": [[t[:2], -9.0], [[70], 2.0], [[70, 71], 20.0]]},
    "forced_eos_token_id": lambda t: {"forced_eos_token_id": 0},
    "penalty and bans": lambda t: {"repetition_penalty": 1.5, "bad_words_ids": [t[:2]]},
    "stop_strings": lambda t: {"sequence_bias": [[[t[2], 70], 50.0]], "stop_strings": ["d"]},
}


@pytest.mark.parametrize("name", HONOURED)
def test_a_key_gives_the_tokens_of_transformers(shoal, folder, theirs, plain, name):
    configure(folder, **HONOURED[name](plain))
    ours = shoal.json("run", folder, PROMPT, *FLAGS, "--max-tokens", STEPS)["token_ids"]
    assert ours == theirs(max_new_tokens=STEPS) != plain


def test_a_forced_first_token_delays_the_beginning(shoal, folder, theirs):
    configure(folder, forced_bos_token_id=9, max_new_tokens=4)
    configure(folder, forced_bos_token_id=9, max_new_tokens=4, begin_suppress_tokens=theirs("a")[:2])
    assert shoal.json("run", folder, "a", *FLAGS)["token_ids"] == theirs("a")


def test_max_length_counts_the_prompt_until_a_length_is_given(shoal, folder, theirs, plain, tmp_path):
    configure(folder, max_length=7)
    assert shoal.json("run", folder, PROMPT, *FLAGS)["token_ids"] == theirs() == plain[:3]
    assert shoal.json("run", folder, PROMPT, *FLAGS, "--max-tokens", 5)["token_ids"] == plain[:5]
    assert "max_length is 7" in shoal.refuses("run", folder, PROMPT * 2, *FLAGS)
    lines = [
        {"custom_id": str(i), "url": "/v1/completions", "body": {"prompt": PROMPT, "max_tokens": length}}
        for i, length in enumerate([None, 5])
    ]
    shoal("generate", folder, "--data", write_jsonl(tmp_path / "in.jsonl", lines), "--out", tmp_path / "o")
    usages = [record["response"]["body"]["usage"] for record in read_jsonl(tmp_path / "o")]
    assert [usage["completion_tokens"] for usage in usages] == [3, 5]


REFUSED = {
    "num_beams": 4,
    "num_return_sequences": 2,
    "constraints": [1],
    "force_words_ids": [[5]],
    "dola_layers": "high",
    "guidance_scale": 0,
    "encoder_repetition_penalty": 1.2,
    "encoder_no_repeat_ngram_size": 2,
    "exponential_decay_length_penalty": [4, 1.5],
    "token_healing": True,
    "watermarking_config": {"bias": 2.0},
    "max_time": 0.5,
    "penalty_alpha": 0.6,
    "typical_p": 0.5,
    "top_h": 0.4,
    "epsilon_cutoff": 0.001,
    "eta_cutoff": 0.001,
}


def test_what_shoal_lacks_is_refused_with_a_way_out(shoal, folder, plain, tmp_path):
    run = ["run", folder, PROMPT, *FLAGS, "--max-tokens", STEPS]
    for key, value in REFUSED.items():
        configure(folder, do_sample=key != "penalty_alpha", **{key: value})
        assert f"""--generation-config '{{"{key}": null}}'""" in shoal.refuses(*run)
    configure(folder, num_beams=4, typical_p=0.5)
    assert shoal.json(*run, "--generation-config", '{"num_beams": null}')["token_ids"] == plain
    assert "'num_beams'?" in shoal.refuses(*run, "--generation-config", '{"num_beams": 1, "num_beam": 1}')

    data = write_jsonl(tmp_path / "rows.jsonl", [{"text": PROMPT}])
    shoal("train", folder, "--data", data, "--out", tmp_path / "run", "--threads", 1)
    shoal("export", tmp_path / "run", "--format", "hf", "--out", tmp_path / "hf")
    assert json.loads((tmp_path / "hf/generation_config.json").read_text())["num_beams"] == 4
    configure(folder, num_beams=4, suppress_tokens=[5], min_length=0)
    said = shoal("export", folder, "--format", "gguf", "--out", tmp_path / "model.gguf").stderr
    assert "num_beams, suppress_tokens" in said and "min_length" not in said


def test_an_older_model_has_the_keys_in_its_config(shoal, folder, plain, tmp_path):
    old, run = shutil.copytree(folder, tmp_path / "old"), tmp_path / "run"
    (old / "generation_config.json").unlink()
    keys = {"suppress_tokens": [plain[0]], "no_repeat_ngram_size": 1, "max_length": 20, "num_beams": 1}
    (old / "config.json").write_text(json.dumps({**json.loads((old / "config.json").read_text()), **keys}))
    data = write_jsonl(tmp_path / "rows.jsonl", [{"text": PROMPT}])
    shoal("train", old, "--data", data, "--out", run, "--lr", 0, *FLAGS[1:])
    ids = transformers.AutoTokenizer.from_pretrained(old)(PROMPT, return_tensors="pt").input_ids
    for model in (old, run / "model"):
        answer = transformers.AutoModelForCausalLM.from_pretrained(model).generate(ids, max_new_tokens=8)
        ours = shoal.json("run", model, PROMPT, *FLAGS, "--max-tokens", 8)["token_ids"]
        assert ours == answer[0, ids.shape[1] :].tolist() and ours[0] != plain[0]
    assert "max_length" not in (run / "model" / "generation_config.json").read_text()


def test_a_model_without_a_tokenizer_keeps_the_file(shoal, folder, tmp_path):
    configure(folder, do_sample=True, top_k=3)
    bare = shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*", "chat*"))
    data = write_jsonl(tmp_path / "ids.jsonl", [{"input_ids": [4, 5, 6]}])
    shoal("train", bare, "--data", data, "--out", tmp_path / "run", "--threads", 1)
    shoal("export", tmp_path / "run", "--format", "hf", "--out", tmp_path / "hf")
    assert transformers.GenerationConfig.from_pretrained(tmp_path / "hf").top_k == 3


def test_every_key_of_transformers_is_accounted_for(shoal, folder, plain):
    honoured = """
        max_length max_new_tokens min_length min_new_tokens stop_strings do_sample temperature top_k top_p
        repetition_penalty no_repeat_ngram_size bad_words_ids forced_bos_token_id forced_eos_token_id
        suppress_tokens begin_suppress_tokens sequence_bias eos_token_id min_p"""
    without_effect = """
        early_stopping length_penalty diversity_penalty num_beam_groups low_memory renormalize_logits
        remove_invalid_values use_cache cache_implementation cache_config max_cache_len compile_config
        disable_compile continuous_batching_config prefill_chunk_size output_attentions output_hidden_states
        output_scores output_logits return_dict_in_generate pad_token_id bos_token_id decoder_start_token_id
        use_mtp is_assistant num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold
        prompt_lookup_num_tokens max_matching_ngram_size assistant_early_exit assistant_lookbehind
        target_lookbehind assistant_ensemble_weight speculation_type transformers_version"""
    keys = {key for key in vars(transformers.GenerationConfig()) if not key.startswith("_")}
    assert keys <= {*honoured.split(), *without_effect.split(), *REFUSED}
    configure(folder, **transformers.GenerationConfig._get_default_generation_params())
    assert shoal.json("run", folder, PROMPT, *FLAGS, "--max-tokens", STEPS)["token_ids"] == plain
