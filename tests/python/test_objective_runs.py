"""Runs of DPO, GRPO and distillation as a user meets them: rows, resuming, rewards that fail, and plans."""

import asyncio
import contextlib
import json
import math
import shlex
import shutil
import signal
import subprocess
import sys
import time

import jsonschema
import pytest
from command import step_metrics, write_jsonl
from runs import history, saved_steps, steps_logged, wait_until, weights
from teaching import ANSWERED, PAIRS, PROMPTS, reward_program, rollouts

import shoal as package

STEADY = ["--batch-size", 4, "--lr", 0.003, "--precision", "f32", "--threads", 1]
SHORT = ["--generations", 3, "--max-tokens", 5]
WIDE = {"hidden_size": 96, "intermediate_size": 64}


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(**WIDE)


def job_for(objective, tiny_model, folder):
    rows, flags = {
        "dpo": (PAIRS, []),
        "grpo": (PROMPTS, ["--reward", reward_program(folder), "--beta", 0.1, *SHORT]),
        "distill": (ANSWERED, ["--teacher", tiny_model("qwen3")]),
        "on-policy": (PROMPTS, ["--teacher", tiny_model("qwen3"), "--max-tokens", 5]),
    }[objective]
    data = write_jsonl(folder / "rows.jsonl", rows)
    return ["--data", data, "--valid-data", data, "--eval-every", 2, *STEADY, *flags]


@pytest.mark.parametrize("objective", ["dpo", "grpo", "distill", "on-policy"])
@pytest.mark.parametrize(
    "trains",
    [[], ["--lora", 4, "--quantize", "int4"], ["--lora", 4, "--add-tokens", "reef"]],
    ids=["all", "qlora", "tokens"],
)
def test_a_resume_is_bit_for_bit(shoal, tiny_model, model, objective, trains, tmp_path):
    if "--add-tokens" in trains and objective not in ("dpo", "grpo"):
        trains = ["--lora", 4, "--dora"]
    job = ["train", model, *job_for(objective, tiny_model, tmp_path), *trains, "--steps", 7]
    job += ["--save-every", 1, "--keep-last", 9]
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    shoal(*job, "--out", whole)
    if objective == "dpo":
        assert step_metrics(whole)[0] == pytest.approx(math.log(2), abs=1e-6)
        assert step_metrics(whole, "valid_pair_accuracy")[0] == 0.5
        assert step_metrics(whole, "valid_pair_accuracy")[-1] == 1
        assert sum(len(json.loads(line)) for line in (whole / "reference.jsonl").open()) == 2 * len(PAIRS)
    if objective == "grpo":
        assert step_metrics(whole, "kl")[0] == pytest.approx(0, abs=1e-8)
    if objective == "distill":
        assert step_metrics(whole, "valid_loss")[-1] < step_metrics(whole, "valid_loss")[0]

    shutil.copytree(whole, cut)
    for folder in [cut / "model", *(cut / f"checkpoints/step_{step:08}" for step in range(4, 8))]:
        shutil.rmtree(folder)
    assert "Resuming after step 3" in shoal(*job, "--out", cut).stderr
    assert history(cut) == history(whole)
    assert weights(cut) == weights(whole)


def test_a_resume_needs_the_same_teacher_and_the_reward_program_named(shoal, tiny_model, model, tmp_path):
    teacher = shutil.copytree(tiny_model("qwen3"), tmp_path / "teacher")
    job = ["train", model, "--data", write_jsonl(tmp_path / "rows.jsonl", PROMPTS), *STEADY, *SHORT]
    shoal(*job, "--teacher", teacher, "--steps", 1, "--out", tmp_path / "taught")
    more = write_jsonl(tmp_path / "more.jsonl", ANSWERED)
    shoal("train", teacher, "--data", more, *STEADY, "--steps", 1, "--out", tmp_path / "t")
    shutil.copy(tmp_path / "t/model/model.safetensors", teacher)
    assert "teacher or reference are not what" in shoal.refuses(
        *job, "--steps", 2, "--out", tmp_path / "taught"
    )

    shoal(*job, "--reward", reward_program(tmp_path), "--steps", 1, "--out", tmp_path / "rewarded")
    (tmp_path / "rollouts.jsonl").unlink()
    assert "only if you name it" in shoal.refuses(*job, "--steps", 2, "--out", tmp_path / "rewarded")
    assert not (tmp_path / "rollouts.jsonl").exists()


@pytest.mark.parametrize("family", ["llama", "qwen3_next", "gemma3_text", "deepseek_v3"])
def test_grpo_raises_a_reward_with_the_weights_of_the_moment(shoal, tiny_model, family, tmp_path):
    """The prompt is the same at every step, so keys that outlived an update would be found again."""
    data = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "Say a digit. " * 4}] * 2)
    flags = ["--reward", "regex:^[0-9]", "--reward", "regex:[0-9]", "--generations", 32, "--max-tokens", 2]
    flags += ["--steps", 25, "--schedule", "constant"]
    summary = shoal.json(
        "train",
        tiny_model(family),
        "--data",
        data,
        "--valid-data",
        data,
        *STEADY,
        *flags,
        "--out",
        tmp_path / "run",
    )
    rewards = step_metrics(tmp_path / "run", "reward")
    assert rewards[0] < 0.5 < 1.5 < rewards[-1]
    assert summary["valid_reward"] == 2 == -summary["valid_loss"]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("sys.exit(3)", "ended with status 3"),
        ("print('nan')", "gave nan for the answer"),
        ("print('checking...')", "wrote 'checking...', which is not a number"),
        ("time.sleep(1000)", "wrote no number for 1 s"),
        ("os.write(1, b'1\\n1\\n' * 20)", "more numbers than"),
    ],
)
def test_a_reward_program_that_goes_wrong_stops_the_run_saved(shoal, model, fault, said, tmp_path):
    data, run = write_jsonl(tmp_path / "rows.jsonl", PROMPTS * 2), tmp_path / "run"
    job = ["train", model, "--data", data, *STEADY, *SHORT, "--steps", 4, "--reward-timeout", 1]
    reward = reward_program(tmp_path, f"{fault} if count > 25 else print(len(line['completion']))")
    errors = shoal(*job, "--reward", reward, "--out", run, status=1).stderr
    assert said in errors and "saved at step 2" in errors and saved_steps(run) == [2]

    reward_program(tmp_path, "print(len(line['completion']))")
    shoal(*job, "--reward", reward, "--out", run)
    shoal(*job, "--reward", reward, "--out", tmp_path / "whole")
    assert weights(run) == weights(tmp_path / "whole")


def test_a_stray_number_before_slow_ones_is_not_trained_on(shoal, model, tmp_path):
    reward = reward_program(tmp_path, "count or print(0); time.sleep(0.02); print(count)")
    job = [
        "train",
        model,
        "--data",
        write_jsonl(tmp_path / "rows.jsonl", PROMPTS),
        *STEADY,
        *SHORT,
        "--steps",
        1,
    ]
    assert "more numbers than" in shoal(*job, "--reward", reward, "--out", tmp_path / "run", status=1).stderr


def test_a_reward_that_can_judge_no_row_is_refused(shoal, model, tmp_path):
    job = ["train", model, "--data", write_jsonl(tmp_path / "rows.jsonl", ANSWERED), "--max-tokens", 2]
    said = shoal.refuses(*job, "--steps", 3, "--reward", "number", "--out", tmp_path / "run")
    assert "none of the first rows has a target" in said


def test_dpo_after_a_quantised_run_evaluates_and_resumes(shoal, model, tmp_path):
    first, run = tmp_path / "first", tmp_path / "run"
    tuning = [
        "train",
        model,
        "--data",
        write_jsonl(tmp_path / "rows.jsonl", ANSWERED),
        "--lora",
        2,
        "--quantize",
        "int4",
    ]
    shoal(*tuning, "--steps", 2, "--out", first)
    pairs = write_jsonl(tmp_path / "pairs.jsonl", PAIRS)
    job = ["--data", pairs, "--valid-data", pairs, "--lora", 2, "--beta", 0.5, "--out", run]
    said = shoal("train", first, *job, "--steps", 2).stdout
    (line,) = (line for line in said.splitlines() if line.startswith("  shoal eval"))
    assert shoal.json(*shlex.split(line)[1:])["margin"] == pytest.approx(
        step_metrics(run, "valid_margin")[-1], abs=1e-5
    )

    shoal(*tuning, "--steps", 3, "--out", first)
    assert "RUN@STEP" in shoal.refuses("train", first, *job, "--steps", 3)
    assert shoal.json("train", f"{first}@2", *job, "--steps", 3)["step"] == 3


def test_an_odd_first_row_does_not_choose_the_objective(shoal, model, tmp_path):
    pairs = write_jsonl(
        tmp_path / "pairs.jsonl",
        [{"prompt": "n * n?", "chosen": str(n * n), "rejected": "0"} for n in (1, 2)],
    )
    assert shoal.json("data", model, "--data", pairs)["kind"] == "preference"
    mixed = write_jsonl(tmp_path / "mixed.jsonl", [{"prompt": "Hi"}, {"prompt": "Hi", "completion": "Yes"}])
    assert "mixed.jsonl:1" in shoal.refuses("eval", model, "--data", mixed, "--teacher", model)


def test_an_interrupt_does_not_wait_for_a_reward(shoal, model, tmp_path):
    data, run = write_jsonl(tmp_path / "rows.jsonl", PROMPTS * 2), tmp_path / "run"
    reward = reward_program(tmp_path, "time.sleep(1000) if count > 12 else print(count)")
    job = ["train", model, "--data", data, *STEADY, *SHORT, "--reward", reward, "--reward-timeout", 1000]
    job += ["--out", run]
    with shoal.start(*job, stderr=subprocess.PIPE) as process:
        wait_until(lambda: steps_logged(run) > 0, process)
        process.send_signal(signal.SIGINT)
        # The pipe closes only when the program has ended too.
        assert b"Stopped and saved at step 1" in process.communicate(timeout=120)[1]


def test_rewards_get_the_rows_own_columns_also_when_held_out(shoal, model, tmp_path):
    import pyarrow as pa
    from pyarrow import parquet

    rows = [{"problem": f"{n} + 1", "solution": str(n + 1), "tests": [n, 2]} for n in range(8)]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    flags = ["--prompt-template", "Add: {problem}", "--columns", "completion=solution"]
    flags += ["--valid-fraction", 0.25]
    reward = ["--reward", reward_program(tmp_path, "print(count)"), "--reward", "number"]
    shoal(
        "train",
        model,
        "--data",
        tmp_path / "rows.parquet",
        *flags,
        *reward,
        *STEADY,
        *SHORT,
        "--steps",
        2,
        "--out",
        tmp_path / "run",
    )
    seen = {line["problem"]: line for line in rollouts(tmp_path)}
    for row in rows:
        line = seen[row["problem"]]
        assert row.items() <= line.items()
        assert (line["prompt"], line["target"]) == (f"Add: {row['problem']}", row["solution"])
        assert isinstance(line["completion"], str)


def test_python_rewards_have_trls_signature(model, tmp_path):
    calls = []

    def length(prompts, completions, shift, **others):
        calls.append((prompts, completions, shift, others))
        return [len(completion[0]["content"]) for completion in completions]

    async def unsure(completions):
        return [None] * len(completions)

    settings = {
        "data": PROMPTS,
        "batch_size": 2,
        "generations": 3,
        "max_tokens": 4,
        "steps": 2,
        "shuffle": False,
    }
    last = package.Trainer(
        model, reward=[length, unsure, "regex:(?s).*"], out=tmp_path / "run", **settings
    ).run()
    prompts, completions, shifts, others = calls[-1]
    assert shifts == [2, 2, 2, 3, 3, 3] and prompts == [PROMPTS[shift]["prompt"] for shift in shifts]
    assert {completion[0]["role"] for completion in completions} == {"assistant"}
    assert others.keys() == {"completion_ids"}
    assert last.figures["reward"] == pytest.approx(
        1 + sum(len(each[0]["content"]) for each in completions) / 6
    )

    texts = []
    scores = package.evaluate(
        model,
        data=[{"prompt": "Hi"}],
        max_tokens=3,
        reward=lambda prompts, completions: texts.extend(prompts + completions) or [0.25],
    )
    assert scores.reward == 0.25 and texts[0] == "Hi" and isinstance(texts[1], str)


def test_an_async_reward_keeps_its_loop_inside_the_callers(model, tmp_path):
    gate = asyncio.Semaphore(1)

    async def judged(text):
        async with gate:
            return await asyncio.sleep(0.001, len(text))

    async def lengths(completions):
        return await asyncio.gather(*map(judged, completions))

    async def notebook():
        return package.Trainer(
            model, data=PROMPTS, reward=lengths, max_tokens=2, steps=2, out=tmp_path / "run"
        ).run()

    assert asyncio.run(notebook()).figures["reward"] == 1


async def awaited(function, argument):
    return function(argument)


def sleep_whatever_happens():
    with contextlib.suppress(BaseException):
        time.sleep(1000)
    return 0


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: [math.nan] * 6, package.Error),
        (lambda: [1], package.Error),
        (lambda: dict.fromkeys(range(6), 1), package.InputError),
        (lambda: time.sleep(1000), TimeoutError),
        (lambda: awaited(time.sleep, 1000), TimeoutError),
        (lambda: awaited(sys.exit, "no key"), RuntimeError),
        (lambda: [sleep_whatever_happens() for _ in range(6)], TimeoutError),
    ],
)
def test_a_python_reward_that_goes_wrong_stops_the_run_saved(model, fault, error, tmp_path):
    faults = iter([lambda: range(6), fault])
    settings = {
        "data": PROMPTS,
        "batch_size": 2,
        "generations": 3,
        "max_tokens": 4,
        "steps": 3,
        "reward_timeout": 1,
    }
    with pytest.raises(error):
        package.Trainer(model, reward=lambda **_: next(faults)(), out=tmp_path / "run", **settings).run()
    assert saved_steps(tmp_path / "run") == [1]


def test_the_json_schema_reward_agrees_with_jsonschema(driver, tmp_path):
    node = {
        "type": "object",
        "properties": {"next": {"$ref": "#/$defs/node"}, "n": {"type": "integer", "exclusiveMinimum": 0}},
        "required": ["n"],
    }
    schemas = [
        {"$defs": {"node": node}, "$ref": "#/$defs/node"},
        {"type": ["string", "null"], "pattern": "^a", "maxLength": 2},
        {
            "type": "array",
            "prefixItems": [{"const": 1}],
            "items": {"type": "string"},
            "uniqueItems": True,
            "minItems": 2,
        },
        {"oneOf": [{"multipleOf": 0.5, "type": "number"}, {"type": "integer"}]},
        {
            "properties": {"n": False},
            "patternProperties": {"^x": {"enum": [1, [2]]}},
            "additionalProperties": False,
        },
        {
            "if": {"type": "array"},
            "then": {"contains": {"type": "string"}, "maxContains": 1},
            "else": {"not": {"type": "object"}},
        },
    ]
    values = [
        None,
        True,
        1,
        1.0,
        1.5,
        0.3,
        "aé",
        "abc",
        "b",
        [],
        [1, "a"],
        [1, "a", "a"],
        [True, "a"],
        {},
        {"n": 2},
    ]
    values += [{"next": {"n": 0}, "n": 1}, {"next": {"n": 3}, "n": 1.0}, {"x1": [2]}, {"x1": 2}, {"y": 1}]
    for schema in schemas:
        (tmp_path / "schema.json").write_text(json.dumps(schema))
        answers = "".join(json.dumps(value) + "\n" for value in values) + "{'n': 1}\n"
        got = driver("apply_reward")(f"json-schema:{tmp_path}/schema.json", input=answers).stdout.split()
        assert got == [
            str(int(jsonschema.Draft202012Validator(schema).is_valid(value))) for value in values
        ] + ["0"]
        assert {"0", "1"} == set(got)


TURNS = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Yes?"},
    {"role": "user", "content": "Sky?"},
]
GOOD, BAD = ({"role": "assistant", "content": text} for text in ("Blue.", "Green."))
SHARED = [
    {"from": {"user": "human", "assistant": "gpt"}[turn["role"]], "value": turn["content"]}
    for turn in [*TURNS, GOOD, BAD]
]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": TURNS, "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": TURNS, "chosen": "Blue.", "rejected": "Green."},
        {"chosen": [*TURNS, GOOD], "rejected": [*TURNS, BAD]},
        {"prompt": "Hi", "chosen": [*TURNS, GOOD], "rejected": [*TURNS, BAD], "messages": [*TURNS, GOOD]},
        {"conversations": SHARED[:3], "chosen": SHARED[3], "rejected": SHARED[4]},
        {"input": {"messages": TURNS}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
    ],
)
def test_each_side_of_a_pair_is_as_in_supervised_training(shoal, model, row, tmp_path):
    apart = write_jsonl(
        tmp_path / "apart.jsonl", [{"prompt": TURNS, "completion": [side]} for side in (GOOD, BAD)]
    )
    data = write_jsonl(tmp_path / "pairs.jsonl", [row] * 4)
    shown = shoal.json("data", model, "--data", data, "--show", 1)
    assert (shown["kind"], shown["examples"], shown["unused_columns"]) == ("preference", 4, [])
    assert shown["rows"] == shoal.json("data", model, "--data", apart)["rows"]
    shoal("train", model, "--data", data, "--valid-fraction", 0.5, "--steps", 1, "--out", tmp_path / "run")
    assert (
        shoal.json("data", model, "--data", tmp_path / "run/valid.jsonl", "--show", 1)["rows"]
        == shown["rows"]
    )


@pytest.mark.parametrize(
    ("rows", "flags", "said"),
    [
        ([{"topic": "Which pet?", "chosen": "The cat", "rejected": "The dog"}], [], "--columns prompt=NAME"),
        ([PAIRS[0], ANSWERED[0]], [], "rows.jsonl:2: a preference pair needs `chosen`"),
        ([ANSWERED[0], PAIRS[0]], [], "--objective dpo"),
        (PAIRS, ["--seq-len", 8], "would be dropped"),
        (PAIRS, ["--dropout", 0.1], "exact probabilities"),
        (PAIRS, ["--pack", "masked"], "kept whole"),
        (ANSWERED, ["--beta", 0.2], "other than dpo or grpo"),
        (ANSWERED, ["--objective", "grpo"], "without --reward"),
        (ANSWERED, ["--reward", "numbers"], "did you mean 'number'"),
        (ANSWERED, ["--reward", "number", "--generations", 1], "as 1 with grpo"),
        (ANSWERED, ["--reward", "command:no-such-program"], "cannot run no-such-program"),
        (ANSWERED, ["--reward", "regex:("], "("),
        (PROMPTS, ["--reward", "number"], "no answer to compare"),
        (ANSWERED, ["--max-tokens", 5], "writes no answers"),
    ],
)
def test_what_cannot_be_learnt_from_is_refused(shoal, model, rows, flags, said, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    assert said in shoal.refuses("train", model, "--data", data, *flags, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_plan_counts_second_models_and_rollouts(shoal, tiny_model, model, tmp_path):
    def plan(rows, *flags):
        return shoal.json(
            "plan",
            "train",
            model,
            "--data",
            write_jsonl(tmp_path / "rows.jsonl", rows),
            "--precision",
            "f32",
            *flags,
        )

    def weights_of(*arguments):
        return plan(*arguments)["memory"]["weights"]

    size = (model / "model.safetensors").stat().st_size
    assert weights_of(PAIRS, "--lora", 4) == weights_of(ANSWERED, "--lora", 4)
    assert weights_of(PAIRS) - weights_of(ANSWERED) == pytest.approx(size, rel=0.1)
    assert (
        weights_of(ANSWERED, "--teacher", model)
        == weights_of(PAIRS)
        > weights_of(ANSWERED, "--teacher", model, "--teacher-quantize", "int4")
    )
    short, long = (plan(PROMPTS, "--reward", "regex:a", "--max-tokens", count) for count in (8, 128))
    assert 0 < short["memory"]["kv_cache"] < long["memory"]["kv_cache"]
    assert short["seconds_per_step"] < long["seconds_per_step"]


@pytest.mark.parametrize("objective", ["dpo", "grpo", "on-policy"])
def test_a_cluster_gives_one_machines_figures(shoal, lan, tiny_model, model, objective, tmp_path):
    here, *hosts = lan.add("here", "a", "b")
    for host in hosts:
        host.lend("--memory", "200MB")
    job = ["train", model, *job_for(objective, tiny_model, tmp_path), "--lora", 4, "--steps", 3]
    shoal(*job, "--out", tmp_path / "alone")
    placing = ["--peers", ",".join(host.address() for host in hosts), "--layer-split", "a=1,b=1"]
    here.lead(*job, *placing, "--out", tmp_path / "run").finish()
    for key in ("loss", "valid_loss", "targets"):
        assert step_metrics(tmp_path / "run", key) == pytest.approx(
            step_metrics(tmp_path / "alone", key), abs=1e-4
        )
