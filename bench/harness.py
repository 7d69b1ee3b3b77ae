"""lm-eval's `local-completions` against `shoal serve`, beside its own transformers back end, in f32.

The tasks are made of GSM8K's first problems. Fails unless every text is equal and every log-likelihood close.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import lm_eval
from lm_eval.tasks import TaskManager

from bench.common import SHARED_DATA, SHOAL, Record, print_table, progress, read_jsonl

TOLERANCE = 1e-3  # of the sum over a continuation or a document


def local_tasks(problems: list[Record], folder: Path) -> list[Record]:
    answers = [problem["answer"].split("#### ")[1] for problem in problems]
    rows = [
        {"question": problem["question"], "answer": answer, "choices": [answer, f"{answer}0", "none of them"]}
        for problem, answer in zip(problems, answers, strict=True)
    ]
    data = folder / "problems.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    source = {"data_files": {"test": str(data)}, "cache_dir": str(folder)}
    shared = {"dataset_path": "json", "dataset_kwargs": source, "test_split": "test"}
    asked = {"doc_to_text": "Question: {{question}}\nAnswer:"}
    limits = {"until": ["\n", "."], "do_sample": False, "max_gen_toks": 24}
    kinds: dict[str, Record] = {
        "multiple_choice": {**asked, "doc_to_choice": "choices", "doc_to_target": 0},
        "loglikelihood_rolling": {"doc_to_text": "", "doc_to_target": "question"},
        "generate_until": {**asked, "doc_to_target": "answer", "generation_kwargs": limits},
    }
    return [{"task": kind, "output_type": kind, **shared, **task} for kind, task in kinds.items()]


@contextlib.contextmanager
def serving(model: str) -> Iterator[str]:
    """Gives the server's address."""
    command = [str(SHOAL), "serve", model, "--port", "0", "--precision", "f32", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline() if server.stdout else "")["url"]
        finally:
            server.terminate()


def responses(back_end: str, settings: Record, tasks: list[Record]) -> dict[str, list[object]]:
    """By task, each request's text, or its log-likelihood and perhaps whether it is greedy."""
    progress(back_end)
    results = lm_eval.simple_evaluate(
        back_end,
        settings,
        tasks=[dict(task) for task in tasks],
        task_manager=TaskManager(include_defaults=False),
        batch_size=4,
        device="cpu",
        bootstrap_iters=0,
    )
    return {
        name: [response for sample in samples for (response,) in sample["resps"]]
        for name, samples in results["samples"].items()
    }


def distance(ours: object, theirs: object) -> float:
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return max(map(distance, ours, theirs))
    if isinstance(ours, float) and isinstance(theirs, float):
        return abs(ours - theirs)
    return 0 if ours == theirs else float("inf")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench lm-eval", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=SHARED_DATA / "eval" / "gsm8k_test.jsonl")
    parser.add_argument("--documents", type=int, default=8)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        tasks = local_tasks(read_jsonl(options.data)[: options.documents], Path(folder))
        with serving(options.model) as url:
            endpoint = {"base_url": f"{url}/v1/completions", "tokenizer_backend": "huggingface"}
            ours = responses("local-completions", {"model": options.model, **endpoint}, tasks)
        # PyTorch's log-softmax in f32 is about 2e-5 too high for each token, which adds up over a document.
        types = {"dtype": "float32", "softmax_dtype": "float64"}
        theirs = responses("hf", {"pretrained": options.model, **types}, tasks)
    worst = {
        name: max(distance(*pair) for pair in zip(ours[name], theirs[name], strict=True)) for name in theirs
    }
    print_table(
        [
            {"Task": name, "Requests": len(ours[name]), "Largest difference": f"{worst[name]:.1e}"}
            for name in worst
        ]
    )
    return int(max(worst.values()) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
