"""--add-tokens, and the markers of a chat template that a base model lacks or never trained."""

import json

import peft
import pytest
import reference
import tiny_models
import torch
import transformers
from command import step_metrics, write_jsonl
from reference import copy_model, load, mean_loss, shoal_loss
from safetensors.torch import load_file
from tiny_models import END_OF_TURN, EOS, START_OF_TURN, VOCABULARY

TEXTS = [{"text": f"See <cite>{name}</cite> for more."} for name in ("Ada", "Bo", "Cy", "Di")]
CHATS = [
    {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}
    for question, answer in [("Hi", "Yo"), ("Sky?", "Blue")]
]
ADD = ["--add-tokens", "<cite>,</cite>"]
OTHER_TEMPLATE = tiny_models.CHAT_TEMPLATE.replace("im_start", "open").replace("im_end", "close")


def train(shoal, model, rows, run, *flags):
    rate = [] if "--lr" in flags else ["--lr", 0.02]
    return reference.shoal_train(shoal, model, rows, run, "--batch-size", len(rows), *rate, *flags)


def adapter_config(run):
    return json.loads((run / "model" / "adapter_config.json").read_text())


@pytest.mark.parametrize(
    ("family", "config", "flags"),
    [
        ("gpt2", {}, ["--lora", 4]),
        ("llama", {}, ["--lora", 4, "--dora"]),
        ("llama", {"vocab_size": VOCABULARY + 5}, ["--lora", 4]),
        ("gpt2", {}, ["--lora", 4, "--lora-targets", "embed_tokens"]),
        ("gpt2", {}, ["--lora", 4, "--lora-targets", "lm_head"]),
        ("llama", {}, ["--lora", 4, "--lora-targets", "embed_tokens,lm_head"]),
        ("llama", {}, []),
    ],
    ids=str,
)
def test_added_tokens_are_learnt_and_saved(shoal, tiny_model, tmp_path, family, config, flags):
    base, run = tiny_model(family, **config), tmp_path / "run"
    whole = train(shoal, base, TEXTS, tmp_path / "whole", *ADD, *flags, "--steps", 6)
    train(shoal, base, TEXTS, run, *ADD, *flags, "--steps", 3)
    train(shoal, base, TEXTS, run, *ADD, *flags, "--steps", 6)
    assert step_metrics(run) == step_metrics(whole)

    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
    assert tokenizer("<cite></cite>").input_ids == [VOCABULARY, VOCABULARY + 1]
    rows = [{"input_ids": tokenizer(row["text"]).input_ids} for row in TEXTS]
    model = (
        peft.AutoPeftModelForCausalLM.from_pretrained(run / "model").eval() if flags else load(run / "model")
    )
    loss = mean_loss(model, rows)
    assert loss < step_metrics(run)[0] - 0.5
    assert shoal_loss(shoal, run, rows, tmp_path) == pytest.approx(loss, abs=1e-4)
    shoal("export", f"{run}@6", "--format", "hf", "--out", tmp_path / "merged")
    merged = load(tmp_path / "merged")
    assert merged.config.vocab_size == config.get("vocab_size", VOCABULARY + 2)
    assert mean_loss(merged, rows) == pytest.approx(loss, abs=1e-4)
    shoal("data", run, "--data", run.with_suffix(".jsonl"))


def test_a_new_row_starts_as_the_mean_of_its_pieces(shoal, tiny_model, tmp_path):
    base = tiny_model()
    run = train(shoal, base, TEXTS, tmp_path / "run", *ADD, "--steps", 1, "--lr", 0)
    pieces = transformers.AutoTokenizer.from_pretrained(base)("<cite>").input_ids
    before, after = load_file(base / "model.safetensors"), load_file(run / "model" / "model.safetensors")
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        assert torch.equal(after[name][:VOCABULARY], before[name])
        reference.assert_close(after[name][VOCABULARY], before[name][pieces].mean(0), name)


@pytest.mark.parametrize("flags", [["--lora", 4], []], ids=str)
def test_an_adapter_gains_more_tokens(shoal, tiny_model, tmp_path, flags):
    first = train(shoal, tiny_model("gpt2"), TEXTS, tmp_path / "first", *ADD, "--lora", 4, "--steps", 2)
    second = train(
        shoal, first, TEXTS, tmp_path / "second", "--add-tokens", "more", *flags, "--steps", 1, "--lr", 0
    )
    ids = torch.tensor([[5, VOCABULARY, 9, VOCABULARY + 1]])
    before = peft.AutoPeftModelForCausalLM.from_pretrained(first / "model").eval()
    after = (
        peft.AutoPeftModelForCausalLM.from_pretrained(second / "model").eval()
        if flags
        else load(second / "model")
    )
    reference.assert_close(after(ids).logits[..., :-1], before(ids).logits, "logits")


@pytest.mark.parametrize("own", [False, True], ids=["given", "own"])
def test_a_template_s_missing_markers_are_added_and_end_answers(shoal, tiny_model, tmp_path, own):
    base = copy_model(tiny_model("gpt2"), tmp_path / "base")
    template = (base if own else tmp_path) / "chat_template.jinja"
    template.write_text(OTHER_TEMPLATE)
    flags = [] if own else ["--chat-template", template]
    run = train(shoal, base, CHATS, tmp_path / "run", "--lora", 8, "--steps", 200, "--lr", 0.005, *flags)
    answer = shoal.json("run", run, "Sky?", "--temperature", 0, "--max-tokens", 20)
    assert (answer["text"], answer["token_ids"][-1]) == ("Blue", VOCABULARY + 1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
    assert tokenizer.decode(answer["token_ids"], skip_special_tokens=True) == "Blue"
    assert VOCABULARY + 1 in transformers.GenerationConfig.from_pretrained(run / "model").eos_token_id
    assert "<|close|>" in shoal("data", base, "--data", run.with_suffix(".jsonl"), *flags).stdout


def with_twin_markers(model, folder, noise=0.0, **config):
    """A copy whose markers' rows are alike, as those of tokens that were never seen."""

    def twins(weights):
        for name in ("model.embed_tokens.weight", "lm_head.weight"):
            weights[name][END_OF_TURN] = weights[name][START_OF_TURN] + noise * weights[name][END_OF_TURN]
        return weights

    return copy_model(model, folder, weights=twins, **config)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_an_end_of_turn_that_was_never_trained_is_learnt(shoal, tiny_model, tmp_path, noise):
    base = with_twin_markers(tiny_model(), tmp_path / "base", noise)
    run = train(shoal, base, CHATS, tmp_path / "run", "--lora", 8, "--steps", 100, "--lr", 0.005)
    assert adapter_config(run)["trainable_token_indices"]["lm_head"] == [START_OF_TURN, END_OF_TURN]
    answer = shoal.json("run", run, "Sky?", "--temperature", 0, "--max-tokens", 20)
    assert (answer["text"], answer["token_ids"][-1]) == ("Blue", END_OF_TURN)


def test_untrained_tags_that_answers_hold_are_learnt_too(shoal, tiny_model, tmp_path):
    def twins(weights):
        for name in ("model.embed_tokens.weight", "lm_head.weight"):
            weights[name][END_OF_TURN] = weights[name][VOCABULARY:] = weights[name][START_OF_TURN].clone()
        return weights

    base = copy_model(tiny_model(vocab_size=VOCABULARY + 3), tmp_path / "base", weights=twins)
    tokenizer = tiny_models.byte_tokenizer()
    tokenizer.add_tokens(["<unused>", "<cite>", "</cite>"])
    tokenizer.save_pretrained(base)
    chat = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "<cite>A</cite>"}]
    run = train(shoal, base, [{"messages": chat}], tmp_path / "run", "--lora", 8, "--steps", 60, "--lr", 0.01)
    learnt = adapter_config(run)["trainable_token_indices"]["lm_head"]
    assert learnt == [START_OF_TURN, END_OF_TURN, VOCABULARY + 1, VOCABULARY + 2]
    assert shoal.json("run", run, "Who?", "--max-tokens", 20)["text"] == "<cite>A</cite>"


def test_a_text_that_spells_a_byte_cannot_be_a_token(shoal, tiny_model, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", TEXTS)
    assert '"é"' in shoal.refuses("data", tiny_model(), "--data", data, "--add-tokens", "café,é")
    shoal("data", tiny_model(), "--data", data, "--add-tokens", "café,e")


def test_a_tied_head_that_trains_whole_gains_tokens(shoal, tiny_model, tmp_path):
    config = peft.LoraConfig(r=4, target_modules=["q_proj"], modules_to_save=["lm_head"])
    peft.get_peft_model(load(tiny_model(tie_word_embeddings=True)), config).save_pretrained(
        tmp_path / "first"
    )
    run = train(shoal, tmp_path / "first", TEXTS, tmp_path / "run", *ADD, "--lora", 4, "--steps", 2)
    rows = [{"input_ids": [5, VOCABULARY, 9, VOCABULARY + 1, 7]}]
    model = peft.AutoPeftModelForCausalLM.from_pretrained(run / "model").eval()
    assert shoal_loss(shoal, run, rows, tmp_path) == pytest.approx(mean_loss(model, rows), abs=1e-4)


def test_nothing_is_added_or_learnt_without_need(shoal, tiny_model, tmp_path):
    base = with_twin_markers(tiny_model(), tmp_path / "base")
    text = train(shoal, base, TEXTS, tmp_path / "text", "--lora", 4, "--steps", 1)
    assert "trainable_token_indices" not in adapter_config(text)
    tuned = with_twin_markers(tiny_model(), tmp_path / "tuned", 0.1, eos_token_id=[EOS, END_OF_TURN])
    (tuned / "chat_template.jinja").write_text(tiny_models.CHAT_TEMPLATE.replace("im_start", "plain_text"))
    chat = train(shoal, tuned, CHATS, tmp_path / "chat", "--lora", 4, "--steps", 1)
    assert "trainable_token_indices" not in adapter_config(chat)
    assert (chat / "model" / "tokenizer.json").read_bytes() == (tuned / "tokenizer.json").read_bytes()


@pytest.mark.parametrize("name", ["gpt2", "phi-3-mini"])
def test_transformers_reads_a_real_tokenizer_with_its_new_tokens(shoal, shared_data, tmp_path, name):
    source, run = shared_data / "tokenizers" / name, tmp_path / "run"
    config = tmp_path / "tiny.json"
    config.write_text(json.dumps({"model_type": "gpt2", "n_embd": 4, "n_head": 1, "n_layer": 1}))
    train(shoal, config, TEXTS, run, "--from-scratch", "--tokenizer", source, *ADD, "--steps", 1)
    expected = transformers.AutoTokenizer.from_pretrained(source)
    expected.add_tokens([transformers.AddedToken(token, normalized=False) for token in ADD[1].split(",")])
    saved, text = transformers.AutoTokenizer.from_pretrained(run / "model"), TEXTS[0]["text"]
    assert saved(text).input_ids == shoal.json("tokenize", run, input=text)["ids"]
    assert saved.get_added_vocab() == expected.get_added_vocab()
    assert {len(saved) - 2, len(saved) - 1} < set(saved(text).input_ids)
