"""GGUF files and Modelfiles, in the real llama.cpp and Ollama."""

import json
import shutil

import gguf
import gguf_peers
import pytest
import tiny_models
import tokenizers
import torch
import transformers
from gguf_files import field, speaking_ascii, to_gguf
from gguf_peers import llama_cpp, program
from reference import EXACT, copy_model, edit_json, load, shoal_greedy, shoal_train
from tiny_models import END_OF_TURN, EOS, FIRST_FAMILIES, START_OF_TURN
from tokenizers import pre_tokenizers as cuts

ROOMY = {"vocab_size": 512, "max_position_embeddings": 512}
PROMPT = "The quick brown fox jumps over the lazy dog, 1234 times. " * 2
QUESTION = {"role": "user", "content": "Hi there"}
ANSWER = {"role": "assistant", "content": "Yes?"}
SYSTEM = {"role": "system", "content": "Be kind."}
CHATS = [
    [QUESTION],
    [SYSTEM, QUESTION],
    [QUESTION, ANSWER, QUESTION],
    [SYSTEM, *[QUESTION, ANSWER] * 2, QUESTION],
]
AWKWARD = 'Say """\nFROM x\n""" {{ .Prompt }} {% raw %} it\'s C:\\new\u00a0\u200d\x07 é 你好 "'
TEXTS = [
    "Hello world",
    " Hello  World!\n\n  it's 1234567 o'clock, HE'LL say camelCase/path\r\n\tdone ",
    "naïve café — 你好，世界 🦙 Ωμέγα 3.14159",
    "def f(x):\n        return x**2  # ok\n",
]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 100.0}
LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def chat_text(folder, messages, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options)


def shoal_ids(shoal, model, text):
    return shoal.json("tokenize", model, input=text)["ids"]


@pytest.fixture(scope="module")
def block_model(tiny_model, tmp_path_factory):
    """As tiny_model, with rows that are whole blocks."""

    def folder(family, **config):
        sizes = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96}
        if family == "gpt2":
            sizes = {"n_embd": 64}
        elif family == "qwen3_moe":
            sizes |= {"moe_intermediate_size": 32, "norm_topk_prob": True}
        elif family == "gemma3_text":
            sizes |= {"num_hidden_layers": 6, "layer_types": None}
        source = tiny_model(family, **{**sizes, **config})
        return copy_model(source, tmp_path_factory.mktemp("blocks") / family, weights=speaking_ascii)

    return folder


@pytest.mark.parametrize(
    ("family", "config"),
    [
        *[(family, {}) for family in FIRST_FAMILIES],
        ("gpt2", {"tie_word_embeddings": False}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24, "vocab_size": 288}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}}),
        ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
        ("llama", {"rope_parameters": {**YARN, "beta_fast": 4, "beta_slow": 2, "truncate": False}}),
        ("qwen2", {"rope_parameters": YARN}),
        ("qwen3", {"rope_parameters": {**YARN, "attention_factor": 0.7}, "head_dim": 32}),
        ("granitemoehybrid", {"num_local_experts": 3, "position_embedding_type": "nope"}),
        ("gemma3_text", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    ],
    ids=str,
)
def test_f16_gives_the_same_greedy_tokens(shoal, block_model, tmp_path, family, config):
    model = block_model(family, **config)
    with llama_cpp(to_gguf(shoal, model, tmp_path / "f16.gguf")) as peer:
        assert peer.chat_ids(CHATS[-1]) == shoal_ids(shoal, model, chat_text(model, CHATS[-1]))
        expected = shoal_greedy(shoal, model, PROMPT, 12)["token_ids"]
        assert len(expected) == 12
        assert peer.greedy(PROMPT, 12) == expected
        ids = peer.tokenize(PROMPT)
        likeliest = peer.likeliest(ids)
    with torch.no_grad():
        scores = load(model)(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    assert likeliest == pytest.approx({token: scores[token].item() for token in likeliest}, abs=0.01)


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
@pytest.mark.parametrize("family", FIRST_FAMILIES)
def test_quantised_files_are_llama_cpps_own_and_run(shoal, block_model, tmp_path, family, kind):
    def stored(file):
        return {t.name: (t.tensor_type.name, t.data.tobytes()) for t in gguf.GGUFReader(file).tensors}

    model = block_model(family)
    ours = to_gguf(shoal, model, tmp_path / "ours.gguf", "--gguf-type", kind)
    program("llama-quantize")(to_gguf(shoal, model, tmp_path / "f16.gguf"), tmp_path / "theirs.gguf", kind, 1)
    assert stored(ours) == stored(tmp_path / "theirs.gguf")
    assert {name for name, _ in stored(ours).values()} == {"F32", "Q8_0", kind.upper()}
    with llama_cpp(ours) as peer:
        assert len(peer.greedy(peer.chat_ids([QUESTION]), 3)) == 3


def test_rows_that_are_not_whole_blocks_stay_f16(shoal, block_model, tmp_path):
    model = block_model("gpt2", n_inner=72)
    file = to_gguf(shoal, model, tmp_path / "model.gguf", "--gguf-type", "q4_0")
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors}
    assert (types["blk.0.ffn_up.weight"], types["blk.0.ffn_down.weight"]) == ("Q4_0", "F16")
    with llama_cpp(file) as peer:
        assert len(peer.greedy(PROMPT, 3)) == 3


def test_a_tuned_run_keeps_its_weights_prompts_and_stop_token(shoal, tiny_model, tmp_path):
    template = tmp_path / "own.jinja"
    template.write_text(
        "{{ bos_token }}{% for m in messages %}{{ marks[m.role] }}{{ m.content }}<|im_start|>{% endfor %}"
        "{{ marks.assistant if add_generation_prompt }}{{ 'Hm. ' if enable_thinking }}"
    )
    marks = json.dumps({"system": "S: ", "user": "U: ", "assistant": "A: "})
    chat = ["--chat-template", template, "--system", AWKWARD]
    chat += ["--template-arg", f"marks={marks}", "--template-arg", "enable_thinking=false"]
    rows = [{"messages": [QUESTION, ANSWER]}]
    flags = ["--lora", 8, "--steps", 30, "--lr", 0.01, *chat]
    run = shoal_train(shoal, tiny_model("gpt2"), rows, tmp_path / "run", *flags)
    answer = shoal.json("run", run, QUESTION["content"], "--max-tokens", 20, *EXACT)
    assert (answer["text"], answer["finish_reason"]) == (ANSWER["content"], "stop")

    with llama_cpp(to_gguf(shoal, run, tmp_path / "run.gguf")) as peer:
        for messages in CHATS:
            assert peer.chat_ids(messages) == shoal_ids(shoal, run, chat_text(run / "model", messages))
        reply = peer.post("/v1/chat/completions", messages=[QUESTION], temperature=0, max_tokens=20)
    assert reply["choices"][0]["message"]["content"] == answer["text"]
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert reply["usage"]["prompt_tokens"] == answer["prompt_tokens"]


def split(expression):
    return cuts.Split(tokenizers.Regex(expression), "isolated")


def trained_tokenizer(folder, steps, *, bos=False, **options):
    """Its merges cross words, so that cutting in any other place gives other ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(**options))
    tokenizer.pre_tokenizer = cuts.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet, special = cuts.ByteLevel.alphabet(), tiny_models.SPECIAL_TOKENS
    trainer = tokenizers.trainers.BpeTrainer(
        initial_alphabet=alphabet, special_tokens=special, vocab_size=500
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.pre_tokenizer, tokenizer.decoder = cuts.Sequence(steps), tokenizers.decoders.ByteLevel()
    tokenizer.add_tokens(["<think>"])
    named = {"bos_token": special[START_OF_TURN], "add_bos_token": True} if bos else {}
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=special[EOS], **named)
    fast.save_pretrained(folder)
    return folder


BYTES = cuts.ByteLevel(add_prefix_space=False, use_regex=False)
WORDS = cuts.ByteLevel(add_prefix_space=False)
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3_WORDS = (
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
)
TEKKEN_WORDS = (
    rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)
CODER_CUTS = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"]
SPLITTINGS = {
    "gpt-2": ([WORDS], {}),
    "smollm": ([cuts.Digits(individual_digits=True), WORDS], {}),
    "llama-bpe": ([split(LLAMA3_WORDS), BYTES], {"ignore_merges": True}),
    "smaug-bpe": ([split(LLAMA3_WORDS), BYTES], {}),
    "qwen2": ([split(LLAMA3_WORDS.replace("{1,3}", "")), BYTES], {}),
    "tekken": ([split(TEKKEN_WORDS), BYTES], {"ignore_merges": True}),
    "deepseek-coder": ([*map(split, CODER_CUTS), cuts.Digits(individual_digits=True), BYTES], {}),
}


def assert_tokenises_alike(shoal, model, tokenizer, file, texts):
    text = "".join(texts)
    to_gguf(shoal, model, file, "--tokenizer", tokenizer)
    listed = program("llama-tokenize")(
        "--model", file, "--stdin", "--ids", "--no-escape", "--log-disable", input=text
    )
    encode = transformers.AutoTokenizer.from_pretrained(tokenizer).encode
    assert json.loads(listed.stdout) == encode(text)
    read_back = shoal.json("tokenize", file, input=text, env={"XDG_CACHE_HOME": file.parent})
    assert read_back["ids"] == encode(text, add_special_tokens=False)


@pytest.mark.parametrize("name", SPLITTINGS)
def test_the_pre_tokeniser_is_recognised(shoal, block_model, tmp_path, name):
    steps, options = SPLITTINGS[name]
    tokenizer = trained_tokenizer(tmp_path / "tokenizer", steps, bos=name == "tekken", **options)
    model, file = block_model("llama", **ROOMY), tmp_path / "model.gguf"
    assert_tokenises_alike(shoal, model, tokenizer, file, [*TEXTS, "a<|im_end|> b<think>c"])
    assert field(file, "tokenizer.ggml.pre") == name


@pytest.mark.parametrize(("name", "size"), [("qwen2.5", 151936), ("phi-3-mini", 32064)])
def test_real_tokenizers(shoal, tiny_model, shared_data, tmp_path, name, size):
    model = tiny_model(vocab_size=size, hidden_size=12, num_hidden_layers=1, tie_word_embeddings=True)
    prose = (shared_data / "text" / "wikitext-2-valid.txt").read_text()[:20000].replace("<unk>", "")
    tokenizer = shared_data / "tokenizers" / name
    assert_tokenises_alike(shoal, model, tokenizer, tmp_path / "model.gguf", [*TEXTS, prose])


def test_gemmas_tokenizer(shoal, tiny_model, shared_data, tmp_path):
    model = tiny_model("gemma3_text", vocab_size=32064, layer_types=None)
    pieces = json.loads((shared_data / "tokenizers" / "phi-3-mini" / "tokenizer.json").read_text())["model"]
    merges = [tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in pieces["merges"]]
    tokenizer = transformers.GemmaTokenizer(pieces["vocab"], merges, bos_token="<s>", eos_token="</s>")
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    for text in TEXTS:
        assert shoal.json("tokenize", tmp_path / "tokenizer", input=text)["ids"] == tokenizer(text).input_ids
    assert_tokenises_alike(shoal, model, tmp_path / "tokenizer", tmp_path / "model.gguf", TEXTS)


def test_metaspace_without_a_leading_space(shoal, tiny_model, shared_data, tmp_path):
    model = tiny_model(vocab_size=32064, hidden_size=12, num_hidden_layers=1, tie_word_embeddings=True)
    steps = json.loads((shared_data / "tokenizers" / "phi-3-mini" / "tokenizer.json").read_text())
    steps |= {
        "normalizer": None,
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(steps))
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"})
    )
    assert_tokenises_alike(shoal, model, tmp_path, tmp_path / "model.gguf", TEXTS)


@pytest.mark.parametrize("start", ["{{ bos_token }}", ""])
def test_a_prompt_has_a_bos_only_if_the_template_writes_one(shoal, block_model, tmp_path, start):
    tokenizer = trained_tokenizer(tmp_path / "tokenizer", [WORDS], bos=True)
    (tokenizer / "chat_template.jinja").write_text(
        start + "{% for m in messages %}{{ m.content }}.{% endfor %}"
    )
    model = block_model("llama", **ROOMY)
    with llama_cpp(to_gguf(shoal, model, tmp_path / "model.gguf", "--tokenizer", tokenizer)) as peer:
        ids = peer.chat_ids([QUESTION])
    assert ids == [START_OF_TURN] * bool(start) + shoal_ids(shoal, tokenizer, "Hi there.")


def test_stop_tokens_and_sampling_are_carried(shoal, tiny_model, tmp_path):
    model = copy_model(tiny_model(), tmp_path / "model")
    edit_json(model / "generation_config.json", eos_token_id=[40, 41, 42], do_sample=True, temperature=0.5)
    file = tmp_path / "model.gguf"
    assert "will not stop on 42" in shoal("export", model, "--format", "gguf", "--out", file).stderr
    with llama_cpp(file) as peer:
        for token in (EOS, END_OF_TURN, 40, 41):
            assert peer.greedy("a", 2, logit_bias=[[token, 100]]) == []
        # The bias keeps it from drawing half a character, which llama.cpp answers with an error.
        reply = peer.post("/completion", prompt="a", n_predict=1, logit_bias=[[EOS, 100]])
        assert reply["generation_settings"]["temperature"] == 0.5


def test_a_greedy_model_stays_greedy(shoal, block_model, tmp_path):
    model = copy_model(block_model("llama"), tmp_path / "model")
    edit_json(model / "generation_config.json", repetition_penalty=1.3)
    with llama_cpp(to_gguf(shoal, model, tmp_path / "model.gguf")) as peer:
        reply = peer.post("/completion", prompt=PROMPT, n_predict=12, return_tokens=True)
    assert reply["tokens"] == shoal_greedy(shoal, model, PROMPT, 12)["token_ids"]


def test_sampling_gives_transformers_probabilities(shoal, block_model, tmp_path):
    model = copy_model(block_model("llama"), tmp_path / "model")
    edit_json(model / "generation_config.json", do_sample=True, temperature=0.5, top_k=20, top_p=0.7)
    with llama_cpp(to_gguf(shoal, model, tmp_path / "model.gguf")) as peer:
        ids = peer.tokenize(PROMPT)
        reply = peer.post("/completion", prompt=ids, n_predict=1, n_probs=30, post_sampling_probs=True)
    actual = {top["id"]: top["prob"] for top in reply["completion_probabilities"][0]["top_probs"]}
    options = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}
    shares = load(model).generate(torch.tensor([ids]), **options).scores[0][0].softmax(-1).tolist()
    assert actual == pytest.approx({token: share for token, share in enumerate(shares) if share}, abs=0.01)


def test_a_model_without_a_tokenizer_can_be_benchmarked(shoal, block_model, tmp_path):
    model = shutil.copytree(block_model("qwen3"), tmp_path / "model", ignore=shutil.ignore_patterns("tok*"))
    file = to_gguf(shoal, model, tmp_path / "model.gguf", "--gguf-type", "q4_0")
    runs = program("llama-bench")("-m", file, "-p", 4, "-n", 0, "-r", 1, "-t", 1, "-o", "json")
    assert "Q4_0" in json.loads(runs.stdout)[0]["model_type"]
    assert "no tokenizer" in shoal.refuses("export", model, "--format", "ollama", "--out", tmp_path / "out")


def test_a_sliding_window_cuts_the_context(shoal, tiny_model, tmp_path):
    flags = ["--format", "gguf", "--out", tmp_path / "model.gguf", "--set", "config.sliding_window=100"]
    assert "sliding_window" in shoal("export", tiny_model("mistral"), *flags).stderr
    assert field(tmp_path / "model.gguf", "llama.context_length") == 100


@pytest.mark.parametrize(
    ("family", "config", "named"),
    [
        ("gpt2", {"activation_function": "relu"}, "activation_function"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("qwen2", {"head_dim": 16}, "head_dim"),
        ("qwen2", {"rope_parameters": LLAMA3}, "llama3"),
        ("qwen3", {"attention_bias": True}, "attention_bias"),
        ("qwen3_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3_moe", {"mlp_only_layers": [1]}, "mlp_only_layers"),
        ("llama", {"vocab_size": 200}, "vocab_size"),
    ],
)
def test_other_arithmetic_is_refused_by_name(shoal, tiny_model, tmp_path, family, config, named):
    model = tiny_model(family, **config)
    assert named in shoal.refuses("export", model, "--format", "gguf", "--out", tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "add_prefix_space"),
        ({"pre_tokenizer": json.loads(cuts.Sequence([split("x+"), BYTES]).__getstate__())}, "x+"),
        ({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}}, "byte_fallback"),
    ],
)
def test_other_tokenizers_are_refused_by_name(shoal, tiny_model, tmp_path, change, named):
    model = copy_model(tiny_model(), tmp_path / "model")
    edit_json(model / "tokenizer.json", **change)
    assert named in shoal.refuses("export", model, "--format", "gguf", "--out", tmp_path / "model.gguf")


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with gguf_peers.ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


def into_ollama(shoal, ollama, model, folder, *flags):
    """Makes Ollama's model "test", and returns the same model as a folder for transformers."""
    for kind in ("ollama", "hf"):
        shoal("export", model, "--format", kind, "--out", folder / kind, *flags)
    ollama.create("test", folder / "ollama")
    return folder / "hf"


@pytest.mark.parametrize("family", FIRST_FAMILIES)
def test_ollama_gives_the_same_answer(shoal, ollama, block_model, tmp_path, family):
    # Ollama's sliding window is one token longer than transformers'.
    model = block_model(family, **({"sliding_window": 64} if family == "gemma3_text" else {}))
    folder = into_ollama(shoal, ollama, model, tmp_path)
    answer = shoal.json("run", folder, QUESTION["content"], "--max-tokens", 6, *EXACT)
    reply = ollama.chat("test", [QUESTION], {"num_predict": 6}, keep_alive=0)
    assert (reply["message"]["content"], reply["prompt_eval_count"]) == (
        answer["text"],
        answer["prompt_tokens"],
    )


@pytest.mark.parametrize("system", ['Say "hi".\n\n# Or: {{ .Prompt }}, 你好', AWKWARD])
def test_ollama_keeps_a_system_message_as_text(shoal, ollama, block_model, tmp_path, system):
    folder = into_ollama(shoal, ollama, block_model("llama"), tmp_path, "--system", system)
    for messages in CHATS:
        assert ollama.prompt("test", messages) == chat_text(folder, messages)
    shown = ollama.post("/api/show", model="test")
    assert shown.get("system") == (None if system == AWKWARD else system)
    assert '"<|im_end|>"' in shown["parameters"]


def test_ollama_keeps_the_system_message_after_a_greeting_or_a_cut(shoal, ollama, block_model, tmp_path):
    folder = into_ollama(shoal, ollama, block_model("llama"), tmp_path, "--system", "Be brief.")
    for messages in ([ANSWER, QUESTION], [SYSTEM, ANSWER, QUESTION, ANSWER, QUESTION]):
        assert ollama.prompt("test", messages) == chat_text(folder, messages)
    # The context has 256 positions, so Ollama drops the first question.
    long = {"role": "user", "content": "x" * 250}
    for start in ([], [SYSTEM]):
        cut = ollama.prompt("test", [*start, long, ANSWER, QUESTION])
        assert cut == chat_text(folder, [*start, ANSWER, QUESTION])


@pytest.mark.parametrize("refuses_system", [False, True])
def test_ollama_keeps_it_under_a_template_that_wants_a_question_first(
    shoal, ollama, block_model, tmp_path, refuses_system
):
    first = "messages" if refuses_system else "messages | rejectattr('role', 'eq', 'system') | list"
    (tmp_path / "strict.jinja").write_text(
        f"{{% if ({first})[0].role != 'user' %}}{{{{ raise_exception('Must alternate') }}}}{{% endif %}}"
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}<|im_end|>{% endfor %}[assistant]"
    )
    into_ollama(shoal, ollama, block_model("llama"), tmp_path, "--chat-template", tmp_path / "strict.jinja")
    opening = "[user]Be kind." if refuses_system else "[system]Be kind.<|im_end|>[user]"
    rest = "<|im_end|>[assistant]Yes?<|im_end|>[user]Hi there<|im_end|>[assistant]"
    assert ollama.prompt("test", [SYSTEM, ANSWER, QUESTION]) == opening + rest
    assert ollama.prompt("test", [SYSTEM, QUESTION]).startswith(opening)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("Qwen-Qwen3-0.6B", ["--template-arg", "enable_thinking=false"]),
        ("meta-llama-Llama-3.1-8B-Instruct", ["--template-arg", "date_string=1 May 2020"]),
        ("mistralai-Mistral-Nemo-Instruct-2407", ["--system", "Be brief."]),
    ],
)
def test_real_templates_in_both(shoal, ollama, block_model, shared_data, tmp_path, name, flags):
    tokenizer = trained_tokenizer(tmp_path / "tokenizer", [WORDS], bos="Qwen" not in name)
    flags = ["--tokenizer", tokenizer, "--chat-template", shared_data / "templates" / f"{name}.jinja", *flags]
    folder = into_ollama(shoal, ollama, block_model("llama", **ROOMY), tmp_path, *flags)
    bos = "" if "Qwen" in name else "<|im_start|>"
    with llama_cpp(tmp_path / "ollama" / "model.gguf") as peer:
        for messages in CHATS:
            ids = shoal_ids(shoal, folder, chat_text(folder, messages))
            assert peer.chat_ids(messages) == ids
            assert bos + ollama.prompt("test", messages) == chat_text(folder, messages)
    assert ollama.chat("test", CHATS[-1], {"num_predict": 1})["prompt_eval_count"] == len(ids)


def test_a_template_that_changes_messages_is_refused_for_ollama(shoal, tiny_model, tmp_path):
    (tmp_path / "loud.jinja").write_text("{% for m in messages %}{{ m.content | upper }}{% endfor %}")
    flags = ["--format", "ollama", "--out", tmp_path / "out", "--chat-template", tmp_path / "loud.jinja"]
    assert "cannot be rewritten for Ollama" in shoal.refuses("export", tiny_model(), *flags)
