"""From command start to the first token printed, with the model in the Hub cache and the page cache.

llama.cpp reads a bf16 GGUF of the same model and gets the prompt already rendered. It has no warm-up and a
small context, and the fastest of its programs and settings counts. Runs alternate between the commands.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import huggingface_hub
import jinja2

from bench.common import SHOAL, ProcessError, print_table, progress
from bench.llama_cpp import export_f16, program, quantize

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rendered(question: str) -> str:
    settings = Path(huggingface_hub.hf_hub_download(MODEL, "tokenizer_config.json", local_files_only=True))
    template = jinja2.Template(json.loads(settings.read_text())["chat_template"])
    return str(template.render(messages=[{"role": "user", "content": question}], add_generation_prompt=True))


def first_token(command: list[object], prompt: str, threads: int) -> tuple[float, str]:
    """The seconds until the output is more than an echo of the prompt, and what it then says."""
    echo, seconds, output = prompt.encode(), 0.0, b""
    # llama-simple has no flag for threads, and always asks for four.
    environment = {**os.environ, "OMP_THREAD_LIMIT": str(threads)}
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen(
            [*map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
        ) as child:
            assert child.stdout
            while piece := os.read(child.stdout.fileno(), 1 << 16):
                output += piece
                if not seconds and not echo.startswith(output):
                    seconds = time.perf_counter() - started
        errors.seek(0)
        if child.returncode or not seconds:
            raise ProcessError(f"{command[0]} exited with {child.returncode}:\n{errors.read()[-2000:]}")
    return seconds, output.removeprefix(echo).decode().strip()


def llama_commands(prompt: str, gguf: Path, threads: int) -> dict[str, list[object]]:
    completion = [program("completion"), "-m", gguf, "-p", prompt, "-n", 1, "-t", threads, "--temp", 0]
    completion += ["-c", 256, "--no-warmup", "--fit", "off", "--no-conversation", "--no-display-prompt"]
    return {
        "llama-simple": [program("simple"), "-m", gguf, "-n", 1, prompt],
        "llama-completion -fa on": [*completion, "-fa", "on"],
        "llama-completion -fa off": [*completion, "-fa", "off"],
    }


def commands(question: str, gguf: Path, threads: int) -> dict[str, list[object]]:
    run = [SHOAL, "run", MODEL, question, "--temperature", 0, "--max-tokens", 1, "--threads", threads]
    ours = {"shoal run": run, "shoal run --precision bf16": [*run, "--precision", "bf16"]}
    return ours | llama_commands(rendered(question), gguf, threads)


def alternated(
    cases: dict[str, list[object]], prompt: str, threads: int, repeats: int
) -> dict[str, list[float]]:
    """Each command's seconds to its first token."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(repeats):
        for name, command in cases.items():
            times[name].append(first_token(command, prompt, threads)[0])
    return times


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench first_token", description=__doc__)
    parser.add_argument("--question", default="What is the capital of France?")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        gguf = quantize(export_f16(MODEL, Path(folder)), "BF16")
        os.sync()
        cases, prompt = commands(options.question, gguf, options.threads), rendered(options.question)
        tokens = {name: first_token(command, prompt, options.threads)[1] for name, command in cases.items()}
        times = alternated(cases, prompt, options.threads, options.repeats)
    peer = min(statistics.median(seconds) for name, seconds in times.items() if name.startswith("llama"))
    print_table(
        [
            {
                "Command": name,
                "Median": f"{statistics.median(seconds) * 1000:.0f} ms",
                "Best": f"{min(seconds) * 1000:.0f} ms",
                "Speed to llama.cpp": f"{peer / statistics.median(seconds):.2f}x",
                "Token": tokens[name],
            }
            for name, seconds in times.items()
        ]
    )
    if len(set(tokens.values())) > 1:
        progress("The first tokens differ.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
