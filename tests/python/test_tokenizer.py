"""`shoal tokenize` gives the ids that transformers gives for the same folder."""

import json
import random
import shutil

import pytest

FRAGMENTS = [
    *[
        "a",
        "the",
        " the",
        "Hello",
        "'s",
        "'LL",
        "1",
        "2345",
        "½",
        "٣",
        ".",
        "!?",
        "--",
        "$",
        "_",
        "▁",
        "<0x41>",
    ],
    *[" ", "  ", "   ", "\n", "\r\n", "\t", "\u00a0", "\u3000", "\u180e", "\x85", "\x1c", "\x00", "\ufeff"],
    *["\u00e9", "e\u0301", "\u0323", "ﬁ", "İ", "世界", "\u1112\u1161\u11ab", "🦙", "👨\u200d👩\u200d👧"],
    *["<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|end|>", "<tool_call>", "<|im_"],
]
# How a text starts matters to SentencePiece, so there are short ones beside the long one.
TEXTS = [
    "",
    " leading space",
    "</s>after a token",
    "".join(random.Random(0).choices(FRAGMENTS, k=6000)) + "x" * 3000 + " " * 3000 + "7",
]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def assert_same_ids(shoal, folder):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        ids = shoal.json("tokenize", folder, input=text)["ids"]
        assert ids == reference.encode(text, add_special_tokens=False), repr(text[:40])


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_hub_models(shoal, hub_model, name):
    assert_same_ids(shoal, hub_model(name))


def test_a_text_of_many_blocks_on_any_threads(shoal, shared_data):
    from tokenizers import Tokenizer

    folder = shared_data / "tokenizers/gpt2"
    mixed = "".join(random.Random(1).choices(FRAGMENTS, k=80_000))
    # The middle is longer than two blocks, and has nowhere to cut.
    text = mixed + "<|endoftext|>" * 45_000 + mixed
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert shoal.json("tokenize", folder, "--threads", 1, input=text)["ids"] == ids
    assert shoal("tokenize", folder, "--threads", 3, input=text).stdout == " ".join(map(str, ids)) + "\n"


def test_qwen_from_vocab_and_merges(shoal, shared_data):
    assert_same_ids(shoal, shared_data / "tokenizers/qwen2.5")


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("phi3", {}), ("llama", {}), ("llama", {"legacy": True}), ("llama", {"add_prefix_space": False})],
)
def test_sentencepiece(shoal, shared_data, tmp_path, model_type, settings):
    source = shared_data / "tokenizers/phi-3-mini"
    shutil.copyfile(source / "tokenizer.json", tmp_path / "tokenizer.json")
    write_json(tmp_path / "tokenizer_config.json", read_json(source / "tokenizer_config.json") | settings)
    write_json(tmp_path / "config.json", {"model_type": model_type})
    assert_same_ids(shoal, tmp_path)


def test_mistral_style(shoal, shared_data, tmp_path):
    tokenizer = read_json(shared_data / "tokenizers/phi-3-mini/tokenizer.json")
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    write_json(tmp_path / "tokenizer.json", tokenizer | {"normalizer": None, "pre_tokenizer": metaspace})
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer", "legacy": True})
    write_json(tmp_path / "config.json", {"model_type": "mistral"})
    assert_same_ids(shoal, tmp_path)


def test_llama3_style(shoal, shared_data, tmp_path):
    tokenizer = read_json(shared_data / "tokenizers/gpt2/tokenizer.json")
    # With most merges gone, only ignore_merges reaches the longer tokens.
    merges = [merge.split(" ") for merge in tokenizer["model"]["merges"][:500]]
    tokenizer["model"] |= {"type": "BPE", "ignore_merges": True, "merges": merges}
    steps = [
        {"type": "Split", "pattern": {"Regex": LLAMA3_WORDS}, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False},
    ]
    tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    write_json(tmp_path / "tokenizer.json", tokenizer)
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    write_json(tmp_path / "config.json", {"model_type": "llama"})
    assert_same_ids(shoal, tmp_path)
