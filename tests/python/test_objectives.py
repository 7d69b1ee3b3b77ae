"""The losses and gradients of DPO, GRPO and distillation beside TRL's, on the same rows and rollouts."""

import math
import shutil

import datasets
import peft
import pytest
import torch
import transformers
import trl
from command import step_metrics, write_jsonl
from in_process import QUICK_XLA
from reference import (
    EXACT,
    assert_close,
    assert_same_gradients,
    copy_model,
    load,
    shoal_gradients,
    shoal_train,
)
from safetensors.torch import load_file
from teaching import ANSWERED, PAIRS, PROMPTS, reward_program, rollouts, worth
from tiny_models import CHAT_TEMPLATE, VOCABULARY

LAYOUTS = {
    "llama": [
        ["--micro-batch", 6],
        ["--micro-batch", 1, "--mesh", "pipeline=2,fsdp=2,model=2", "--recompute", "light"],
        ["--micro-batch", 2, "--mesh", "data=2,seq=2"],
        ["--device", "xla-cpu", "--mesh", "fsdp=2,model=2"],
    ],
    "mixtral": [
        ["--micro-batch", 4],
        ["--micro-batch", 1, "--mesh", "expert=2,seq=2"],
        ["--device", "xla-cpu", "--mesh", "expert=2"],
    ],
}
PEER = {"use_cpu": True, "bf16": False, "report_to": [], "activation_checkpointing": False}
ROLLOUTS = ["--generations", 3, "--max-tokens", 7, "--temperature", 1.5]
families = pytest.mark.parametrize("family", LAYOUTS)


@pytest.fixture(autouse=True)
def quiet_peers(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XLA_FLAGS", QUICK_XLA)
    monkeypatch.setenv("SHOAL_XLA_CACHE", str(tmp_path_factory.getbasetemp() / "xla"))
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")


@pytest.fixture
def chat_model(tiny_model, tmp_path):
    """Its template writes nothing after a turn's end, where TRL would learn the line break too."""

    def make(family, name="model", **options):
        folder = tmp_path / name
        copy_model(tiny_model(family, **options.pop("config", {})), folder, **options)
        (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE.replace(r"<|im_end|>\n", "<|im_end|>"))
        return folder

    return make


def shaken(tensors):
    noise = torch.Generator().manual_seed(1)
    return {
        name: tensor * (1 + 0.1 * torch.randn(tensor.shape, generator=noise))
        for name, tensor in tensors.items()
    }


def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder, pad_token="<|endoftext|>")


def gradients_of(model, loss):
    loss.backward()
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


def trl_dpo(model, folder, reference, out):
    arguments = trl.DPOConfig(output_dir=out, **PEER)
    rows = datasets.Dataset.from_list(PAIRS)
    trainer = trl.DPOTrainer(
        model, reference, arguments, train_dataset=rows, processing_class=tokenizer_of(folder)
    )
    trainer.model.train()
    loss = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    logged = trainer._metrics["train"]
    figures = {"margin": logged["rewards/margins"][0], "pair_accuracy": logged["rewards/accuracies"][0]}
    return {"loss": loss.item(), **figures}, gradients_of(trainer.model, loss)


def prompt_ids(folder, messages):
    return tokenizer_of(folder).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def trl_grpo(folder, reference, beta, lines, out):
    sampled = {
        "prompt_ids": [prompt_ids(folder, line["prompt"]) for line in lines],
        "completion_ids": [line["completion_ids"] for line in lines],
        "logprobs": None,
    }

    def reward(completion_ids, shift, **_):
        return list(map(worth, completion_ids, shift))

    sizes = {"num_generations": 3, "per_device_train_batch_size": len(lines), "max_completion_length": 7}
    trainer = trl.GRPOTrainer(
        str(folder),
        reward,
        trl.GRPOConfig(output_dir=out, beta=beta, temperature=1.5, **sizes, **PEER),
        datasets.Dataset.from_list(PROMPTS),
        processing_class=tokenizer_of(folder),
        rollout_func=lambda *_: sampled,
    )
    if beta:
        trainer.ref_model.load_state_dict(load(reference).state_dict())
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    batch = trainer._generate_and_score_completions(
        [{key: line[key] for key in ("prompt", "shift")} for line in lines]
    )
    loss = trainer.compute_loss(trainer.model, batch)
    return {"loss": loss.item(), "reward": trainer._metrics["train"]["reward"][0]}, gradients_of(
        trainer.model, loss
    )


def trl_distillation(folder, teacher, prompts, answers, out, **settings):
    trainer = trl.DistillationTrainer(
        model=str(folder),
        teacher_model=str(teacher),
        args=trl.DistillationConfig(output_dir=out, **settings, **PEER),
        train_dataset=datasets.Dataset.from_list(PROMPTS),
        processing_class=tokenizer_of(folder),
    )
    batch = {}
    for name, rows, side in (("prompt", prompts, "left"), ("completion", answers, "right")):
        batch[f"{name}_ids"] = trl.trainer.utils.pad([torch.tensor(row) for row in rows], 0, side)
        batch[f"{name}_mask"] = trl.trainer.utils.pad(
            [torch.ones(len(row), dtype=torch.long) for row in rows], 0, side
        )
    trainer.model.train()
    loss = trainer.compute_loss(trainer.model, batch)
    return {"loss": loss.item()}, gradients_of(trainer.model, loss)


def assert_same_step(shoal, model, rows, run, flags, expected):
    figures, gradients = expected
    assert_same_gradients(shoal_gradients(shoal, model, rows, run, *flags), gradients)
    for name, value in figures.items():
        assert step_metrics(run, name) == pytest.approx([value], abs=1e-4), (name, flags)


@families
def test_dpo(shoal, chat_model, family, tmp_path):
    model, reference = chat_model(family), chat_model(family, "reference", weights=shaken)
    expected = trl_dpo(load(model), model, load(reference), tmp_path)
    assert abs(expected[0]["margin"]) > 0.01
    for index, layout in enumerate(LAYOUTS[family]):
        assert_same_step(
            shoal, model, PAIRS, tmp_path / f"run{index}", ["--reference", reference, *layout], expected
        )

    from_itself = trl_dpo(load(model), model, load(model), tmp_path)
    assert from_itself[0]["loss"] == pytest.approx(math.log(2))
    assert_same_step(shoal, model, PAIRS, tmp_path / "itself", [], from_itself)


@pytest.mark.parametrize("layout", [[], ["--mesh", "fsdp=2,model=2"]], ids=["alone", "mesh"])
def test_dpo_of_an_adapter_keeps_close_to_where_the_adapter_began(shoal, chat_model, layout, tmp_path):
    model, start = chat_model("llama"), tmp_path / "start"
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", init_lora_weights=False)
    peft.get_peft_model(load(model), config).save_pretrained(start)
    adapted = peft.PeftModel.from_pretrained(load(model), start, is_trainable=True)
    figures, gradients = trl_dpo(adapted, model, None, tmp_path)
    assert figures["loss"] == pytest.approx(math.log(2))

    # As in shoal_gradients.
    plain_step = ["--adam-eps", 2.0**30, "--lr", 2.0**30, "--weight-decay", 0, "--clip", 0, "--steps", 1]
    run = shoal_train(shoal, start, PAIRS, tmp_path / "run", "--lora", 4, *plain_step, *layout)
    assert step_metrics(run) == pytest.approx([math.log(2)], abs=1e-6)
    before, after = (load_file(folder / "adapter_model.safetensors") for folder in (start, run / "model"))
    assert len(after) == len(gradients)
    for name, weight in after.items():
        assert_close(before[name] - weight, gradients[name.replace(".weight", ".default.weight")], name)


@families
@pytest.mark.parametrize("beta", [0, 0.3])
def test_grpo(shoal, chat_model, family, beta, tmp_path):
    model, reference = chat_model(family), chat_model(family, "reference", weights=shaken)
    flags = [
        "--reward",
        reward_program(tmp_path),
        *ROLLOUTS,
        *(["--beta", beta, "--reference", reference] if beta else []),
    ]
    shoal_train(shoal, model, PROMPTS, tmp_path / "first", *flags, "--steps", 1)
    lines = rollouts(tmp_path)
    assert len({tuple(line["completion_ids"]) for line in lines}) == len(lines) == 18
    expected = trl_grpo(model, reference, beta, lines, tmp_path)
    for index, layout in enumerate(LAYOUTS[family][: 2 if beta else None]):
        assert_same_step(shoal, model, PROMPTS, tmp_path / f"run{index}", [*flags, *layout], expected)
        assert rollouts(tmp_path) == lines
    # The group that ties has no gradient of its own.
    (tokens,), (computed,) = (step_metrics(tmp_path / "first", key) for key in ("tokens", "computed_tokens"))
    assert (computed < tokens) == (beta == 0)


@families
def test_distillation_on_the_rows_answers(shoal, chat_model, family, tmp_path):
    model = chat_model(family)
    teacher = chat_model(
        "gemma2", "teacher", config={"num_hidden_layers": 3, "hidden_size": 60, "layer_types": None}
    )
    prompts = [prompt_ids(model, row["messages"][:1]) for row in ANSWERED]
    whole = [tokenizer_of(model).apply_chat_template(row["messages"])["input_ids"] for row in ANSWERED]
    answers = [ids[len(prompt) :] for ids, prompt in zip(whole, prompts, strict=True)]
    expected = trl_distillation(model, teacher, prompts, answers, tmp_path, beta=0.0)
    for index, layout in enumerate(LAYOUTS[family]):
        assert_same_step(
            shoal, model, ANSWERED, tmp_path / f"run{index}", ["--teacher", teacher, *layout], expected
        )
    data = write_jsonl(tmp_path / "rows.jsonl", ANSWERED)
    scores = shoal.json("eval", model, "--data", data, "--teacher", teacher, *EXACT)
    assert scores["kl"] == pytest.approx(expected[0]["loss"], abs=1e-4)
    assert scores["loss"] == shoal.json("eval", model, "--data", data, *EXACT)["loss"]


@families
def test_distillation_on_the_students_answers(shoal, chat_model, family, tmp_path):
    model, teacher = chat_model(family), chat_model("mixtral", "teacher", weights=shaken)
    # The same seed gives the same rollouts, whatever the objective.
    shoal_train(
        shoal,
        model,
        PROMPTS,
        tmp_path / "first",
        "--reward",
        reward_program(tmp_path),
        *ROLLOUTS,
        "--steps",
        1,
    )
    lines = rollouts(tmp_path)
    prompts, answers = (
        [prompt_ids(model, line["prompt"]) for line in lines],
        [line["completion_ids"] for line in lines],
    )
    expected = trl_distillation(model, teacher, prompts, answers, tmp_path, beta=1.0, temperature=1.5)
    for index, layout in enumerate(LAYOUTS[family]):
        flags = ["--teacher", teacher, *ROLLOUTS, *layout]
        assert_same_step(shoal, model, PROMPTS, tmp_path / f"run{index}", flags, expected)


def test_a_teacher_may_be_padded_otherwise_quantised_or_adapted(shoal, tiny_model, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", ANSWERED)

    def divergence(student, teacher, *flags):
        return shoal.json("eval", student, "--data", data, "--teacher", teacher, *EXACT, *flags)["kl"]

    wide = {"hidden_size": 96, "intermediate_size": 64}
    padded = tiny_model(vocab_size=VOCABULARY + 13, **wide)
    cut = tmp_path / "cut"
    copy_model(
        padded,
        cut,
        weights=lambda tensors: {
            name: t[:VOCABULARY].clone() if len(t) > VOCABULARY else t for name, t in tensors.items()
        },
        vocab_size=VOCABULARY,
    )
    assert divergence(cut, padded, "--mesh", "model=2") == pytest.approx(0, abs=1e-6)
    assert 0 < divergence(padded, cut) < 0.2
    assert (
        0
        < divergence(cut, cut, "--teacher-quantize", "int8")
        < divergence(cut, cut, "--teacher-quantize", "int4")
        < 0.5
    )

    adapter = ["--lora", 4, "--lora-targets", "lm_head,v_proj", "--lr", 0.02, "--steps", 3]
    run = shoal_train(shoal, cut, ANSWERED, tmp_path / "run", *adapter)
    shoal("export", run, "--format", "hf", "--out", tmp_path / "merged")
    assert divergence(cut, run) == pytest.approx(divergence(cut, tmp_path / "merged"), abs=1e-4)
    assert divergence(cut, run) > 0.01

    other = shutil.copytree(cut, tmp_path / "other")
    text = (other / "tokenizer.json").read_text()
    (other / "tokenizer.json").write_text(
        text.replace('"a":', '"\\u0000":').replace('"b":', '"a":').replace('"\\u0000":', '"b":')
    )
    assert "has another tokenizer" in shoal.refuses(
        "train", cut, "--data", data, "--teacher", other, "--out", tmp_path / "no"
    )
    assert not (tmp_path / "no").exists()
