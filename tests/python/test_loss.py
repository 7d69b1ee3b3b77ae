"""What is a target, and how targets add up to a loss."""

import math

import pytest
import reference
import transformers
from command import step_metrics, write_jsonl
from reference import NO_TARGET, copy_model, edit_json, load, mean_loss, random_rows, shoal_loss, shoal_train
from safetensors.torch import load_file
from tiny_models import EOS, SPECIAL_TOKENS

LONG_PROMPT = {"prompt": "x" * 100, "completion": "y"}
TERSE_TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] + ':' + m.content + '<|im_start|>' }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)


def chat(question, answer):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


@pytest.mark.parametrize("micro_batch", [1, 2])
def test_examples_with_one_and_nine_targets_share_one_mean(shoal, tiny_model, tmp_path, micro_batch):
    rows = [{"input_ids": [5, 6]}, {"input_ids": list(range(20, 30))}]
    model = load(tiny_model())
    actual = reference.shoal_gradients(
        shoal, tiny_model(), rows, tmp_path / "run", "--micro-batch", micro_batch
    )
    reference.assert_same_gradients(actual, reference.gradients(model, rows))
    expected = (mean_loss(model, rows[:1]) + 9 * mean_loss(model, rows[1:])) / 10
    assert step_metrics(tmp_path / "run") == pytest.approx([expected], abs=1e-5)
    assert step_metrics(tmp_path / "run", "targets") == [10]


@pytest.mark.parametrize("family", ["gpt2", "mixtral"])
def test_an_example_does_not_see_its_neighbour(shoal, tiny_model, tmp_path, family):
    def loss_after(neighbour):
        """The neighbour's one target does not depend on its later tokens, which change."""
        first = {"input_ids": [3, 4, *neighbour], "labels": [NO_TARGET, 4] + [NO_TARGET] * len(neighbour)}
        flags = ["--batch-size", 2, "--micro-batch", 2]
        run = tmp_path / f"run{neighbour[0]}"
        return step_metrics(shoal_train(shoal, tiny_model(family), [first, *random_rows(20)], run, *flags))

    assert loss_after([7, 8, 9]) == loss_after([70, 80, 90])


def test_evaluation_figures(shoal, tiny_model, tmp_path):
    texts = ["Slack water at noon.", "Ebbe und Flut über Föhr"]
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(tiny_model()), load(tiny_model())
    rows = [{"input_ids": [*tokenizer.encode(text), EOS]} for text in texts]
    data = write_jsonl(tmp_path / "rows.jsonl", [{"text": text} for text in texts])
    result = shoal.json("eval", tiny_model(), "--data", data, *reference.EXACT)
    loss = mean_loss(model, rows)
    assert result["targets"] == sum(len(text.encode()) for text in texts)
    assert result["loss"] == pytest.approx(loss, abs=2e-5)
    assert result["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    assert result["bits_per_byte"] == pytest.approx(loss / math.log(2), abs=1e-4)  # each token is one byte


def test_token_accuracy_counts_the_likeliest_tokens(shoal, tiny_model, tmp_path):
    prompt = transformers.AutoTokenizer.from_pretrained(tiny_model()).encode("The tide is out")
    answer = reference.greedy(load(tiny_model()), tiny_model(), "The tide is out", 4)
    answer[-1] ^= 1
    row = {"input_ids": prompt + answer, "labels": [NO_TARGET] * len(prompt) + answer}
    data = write_jsonl(tmp_path / "rows.jsonl", [row])
    assert shoal.json("eval", tiny_model(), "--data", data, *reference.EXACT)["token_accuracy"] == 0.75


def test_a_packed_stream_is_scored_one_segment_at_a_time(shoal, tiny_model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
    a, b, c = (tokenizer.encode(text) for text in ("abcde", "fghij", "klm"))
    # Rows of 8 inputs: EOS a b c d e | EOS f, then g h i j | EOS k l m.
    segments = [[EOS, *a, EOS], [EOS, *b[:2]], [*b[1:], EOS], [EOS, *c, EOS]]
    expected = mean_loss(load(tiny_model()), [{"input_ids": ids} for ids in segments])
    rows, flags = [{"text": text} for text in ("abcde", "fghij", "klm")], ["--pack", "masked", "--seq-len", 8]
    run = shoal_train(shoal, tiny_model(), rows, tmp_path / "run", *flags, "--epochs", 1)
    assert step_metrics(run) == pytest.approx([expected], abs=2e-5)
    assert shoal_loss(shoal, tiny_model(), rows, tmp_path, *flags) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("pad_token", [None, SPECIAL_TOKENS[EOS]])
def test_the_tuned_model_stops_whatever_the_pad_token(shoal, tiny_model, tmp_path, pad_token):
    folder = copy_model(tiny_model(), tmp_path / "model", pad_token_id=EOS if pad_token else None)
    edit_json(folder / "tokenizer_config.json", pad_token=pad_token)
    rows = [{"text": "high tide"}, {"text": "low water mark"}]
    run = shoal_train(shoal, folder, rows, tmp_path / "run", "--steps", 40, "--batch-size", 2, "--lr", 0.01)
    answer = reference.shoal_greedy(shoal, run, "hi", 30)
    assert (answer["text"], answer["finish_reason"]) == ("gh tide", "stop")


def test_a_custom_template_goes_with_the_run(shoal, tiny_model, tmp_path):
    template = tmp_path / "terse.jinja"
    template.write_text(TERSE_TEMPLATE)
    flags = ["--steps", 40, "--batch-size", 2, "--lr", 0.01, "--chat-template", template]
    run = shoal_train(
        shoal, tiny_model(), [chat("up?", "flood"), chat("down?", "ebb")], tmp_path / "run", *flags
    )
    template.unlink()
    for model in (run, run / "model"):
        answer = shoal.json("run", model, "down?", "--temperature", 0, "--max-tokens", 20)
        assert (answer["text"], answer["finish_reason"]) == ("ebb", "stop")

    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
    prompt = tokenizer.apply_chat_template(
        chat("up?", "")["messages"][:1], add_generation_prompt=True, tokenize=False
    )
    assert prompt == "u:up?<|im_start|>a:"
    assert (
        tokenizer.decode(reference.greedy(load(run / "model"), run / "model", prompt, 20))
        == "flood<|im_start|>"
    )


def test_a_prompt_that_fills_the_row_is_dropped_and_counted(shoal, tiny_model, tmp_path):
    short = {"prompt": "x", "completion": "y"}
    data = write_jsonl(tmp_path / "rows.jsonl", [LONG_PROMPT, short])
    assert shoal.json("data", tiny_model(), "--data", data, "--seq-len", 32)["dropped"] == 1
    done = shoal(
        "train",
        tiny_model(),
        "--data",
        data,
        "--seq-len",
        32,
        "--epochs",
        1,
        "--out",
        tmp_path / "run",
        *reference.EXACT,
    )
    assert "dropped" in done.stderr
    assert step_metrics(tmp_path / "run") == pytest.approx(
        [shoal_loss(shoal, tiny_model(), [short], tmp_path)]
    )


@pytest.mark.parametrize("command", ["train", "eval"])
def test_data_without_any_target_is_refused(shoal, tiny_model, tmp_path, command):
    data = write_jsonl(tmp_path / "rows.jsonl", [LONG_PROMPT] * 3)
    out = ["--out", tmp_path / "run"] if command == "train" else []
    assert "--seq-len" in shoal.refuses(command, tiny_model(), "--data", data, "--seq-len", 32, *out)


def test_a_broken_row_stops_the_run_before_it_starts(shoal, tiny_model, tmp_path):
    data = tmp_path / "rows.jsonl"
    data.write_text('{"text": "fine"}\n' * 30_000 + '{"text": \n{"text": "fine"}\n')
    flags = ["--data", data, "--out", tmp_path / "run", "--steps", 1]
    message = shoal.refuses("train", tiny_model(), *flags)
    assert "rows.jsonl" in message and "30001" in message.replace(",", "")
    assert not list((tmp_path / "run").glob("checkpoints/*"))
    shoal("train", tiny_model(), *flags, "--skip-bad-rows")


def test_small_updates_are_not_rounded_away_in_bf16(shoal, tiny_model, tmp_path):
    """bf16's next value below 1 is 0.996, so a step of 1e-4 would leave a weight kept in bf16 where it is."""
    norm = "model.norm.weight"

    def in_bf16(tensors):
        return {name: tensor.bfloat16() for name, tensor in (tensors | {norm: tensors[norm] ** 0}).items()}

    folder = copy_model(tiny_model(), tmp_path / "model", weights=in_bf16, dtype="bfloat16")
    data = write_jsonl(
        tmp_path / "rows.jsonl", random_rows(*[60] * 32)
    )  # too many to learn, so smaller logits always help
    flags = [
        "--precision",
        "bf16",
        "--steps",
        100,
        "--batch-size",
        32,
        "--lr",
        1e-4,
        "--schedule",
        "constant",
    ]
    shoal("train", folder, "--data", data, "--out", tmp_path / "run", "--warmup", 0, *flags)
    lowest = load_file(tmp_path / "run" / "model" / "model.safetensors")[norm].min().item()
    assert lowest == pytest.approx(0.99, abs=0.003)


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "mixtral"])
@pytest.mark.parametrize("lora", [0, 4])
def test_bf16_follows_f32(shoal, tiny_model, tmp_path, family, lora):
    data = write_jsonl(tmp_path / "rows.jsonl", random_rows(*range(30, 46)))

    def losses(precision):
        flags = ["--lora", lora, "--steps", 10, "--lr", 1e-3, "--precision", precision]
        shoal("train", tiny_model(family), "--data", data, "--out", tmp_path / precision, *flags)
        return step_metrics(tmp_path / precision)

    exact, rounded = losses("f32"), losses("bf16")
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.01)
