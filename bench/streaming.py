"""Peak memory and waiting for data, on generated text files of growing size.

`shoal data` reads, tokenises and packs each whole file. `shoal train` then runs on it with a model so small
that its steps ask for data far faster than a real model's do.
"""

import argparse
import itertools
import random
import string
import tempfile
from pathlib import Path

from bench.common import ROOT, SHOAL, measure, megabytes, print_table, progress, train

WORDS = 200_000
LINE_WORDS = 12
TINY_MODEL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}


def write_text(path: Path, size: int) -> Path:
    """Made-up words with Zipf's frequencies. Lines are drawn again from a pool, so that writing is quick."""
    generator = random.Random(0)

    def word(rank: int) -> str:
        return "".join(random.Random(rank).choices(string.ascii_lowercase, k=2 + len(str(rank))))

    def line() -> str:
        return " ".join(word(int(WORDS ** generator.random())) for _ in range(LINE_WORDS)) + ".\n"

    lines = [line() for _ in range(20_000)]
    with path.open("w") as file:
        while file.tell() < size:
            file.writelines(generator.choices(lines, k=1000))
    return path


def figures(size: int, steps: int) -> dict[str, str]:
    progress(megabytes(size))
    settings = itertools.chain.from_iterable(
        ["--set", f"config.{key}={value}"] for key, value in TINY_MODEL.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            "--recipe",
            ROOT / "recipes" / "moe-tiny.toml",
            *settings,
            "--data",
            write_text(Path(folder, "corpus.txt"), size),
        ]
        read = measure(SHOAL, "data", *flags, "--show", 0, "--json")
        run = train(Path(folder, "run"), *flags, "--steps", steps)
    later = run.steps[1:]
    seconds = sum(step["seconds"] for step in later)
    return {
        "Text": megabytes(size),
        "Reading, tokens/s": f"{read.json()['tokens'] / read.seconds:,.0f}",
        "Reading, peak RSS": megabytes(read.peak_bytes),
        "Training, tokens/s": f"{sum(step['tokens'] for step in later) / seconds:,.0f}",
        "Training, peak RSS": megabytes(run.peak_bytes),
        "First step": f"{run.steps[0]['seconds']:.2f} s",
        "Waiting after that": f"{run.summary['data_wait_seconds'] / seconds:.3%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench streaming", description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    print_table([figures(size * 10**6, options.steps) for size in options.megabytes])


if __name__ == "__main__":
    main()
