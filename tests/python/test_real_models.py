"""Published models, as the Hub has them."""

import pytest
import reference
import transformers
from command import step_metrics, write_jsonl

GPT2, DISTILGPT2, SMOLLM2 = (
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
GRANITES = ["ibm-granite/granite-4.0-350m", "ibm-granite/granite-3.1-1b-a400m-instruct"]
SENTENCES = [
    "The tide turns twice a day, and the harbour empties with it.",
    "A shoal of herring moved under the boat like a single animal.",
    "Charts of the estuary are redrawn every spring.",
    "The ferry waits for high water before it crosses the bar.",
]


@pytest.mark.parametrize("name", [GPT2, SMOLLM2, *GRANITES])
def test_loss_and_greedy_text_are_transformers(shoal, hub_model, tmp_path, name):
    folder = hub_model(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = reference.greedy(model, folder, "The oldest lighthouse in the world", 32)
    answer = reference.shoal_greedy(shoal, name, "The oldest lighthouse in the world", 32)
    assert (answer["token_ids"], answer["text"]) == (expected, tokenizer.decode(expected))

    rows = [{"input_ids": tokenizer.encode(sentence)} for sentence in SENTENCES]
    loss = reference.shoal_loss(shoal, folder, rows, tmp_path)
    assert loss == pytest.approx(reference.mean_loss(model, rows), abs=1e-4)


@pytest.mark.parametrize("name", [SMOLLM2, GRANITES[0]])
def test_a_chat_answer_is_transformers(shoal, hub_model, name):
    folder, question = hub_model(name), "Which city's name is on 12345 FRENCH maps?"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    expected = reference.greedy(reference.load(folder), folder, prompt, 16)
    answer = shoal.json("run", folder, question, "--temperature", 0, "--max-tokens", 16, *reference.EXACT)
    assert answer["token_ids"] == expected


def test_training_in_bf16_follows_f32(shoal, hub_model, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", [{"text": sentence} for sentence in SENTENCES])

    def losses(precision):
        flags = ["--lora", 8, "--steps", 6, "--batch-size", 4, "--precision", precision]
        shoal("train", hub_model(DISTILGPT2), "--data", data, "--out", tmp_path / precision, *flags)
        return step_metrics(tmp_path / precision)

    exact = losses("f32")
    assert exact[-1] < exact[0]
    assert losses("bf16") == pytest.approx(exact, rel=0.01)
