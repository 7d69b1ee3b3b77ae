"""Peak memory, the start of training and waiting for data, on sorted text files of growing size.

`shoal data` reads, tokenises and packs each whole file. `shoal train` then runs on it with a model so small
that its steps ask for data far faster than a real model's do. A start is timed as a whole run of one step,
and a resume as one more step of the longer run.
"""

import argparse
import gzip
import itertools
import json
import random
import string
import tempfile
from pathlib import Path

from bench.common import ROOT, SHOAL, measure, megabytes, print_table, progress, read_jsonl

WORDS = 200_000
LINE_WORDS = 12
ROW_LINES = 20
FORMATS = ("txt", "jsonl", "txt.gz", "jsonl.gz")
TINY_MODEL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}


def write_text(path: Path, size: int) -> Path:
    """Made-up words with Zipf's frequencies. Lines come from a pool, each repeated in its sorted place."""
    generator = random.Random(0)

    def word(rank: int) -> str:
        return "".join(random.Random(rank).choices(string.ascii_lowercase, k=2 + len(str(rank))))

    def line() -> str:
        return " ".join(word(int(WORDS ** generator.random())) for _ in range(LINE_WORDS)) + ".\n"

    lines = sorted(line() for _ in range(20_000))
    repeats = max(round(size / sum(map(len, lines))), 1)
    text = itertools.chain.from_iterable(itertools.repeat(line, repeats) for line in lines)
    with gzip.open(path, "wt", compresslevel=1) if path.suffix == ".gz" else path.open("w") as file:
        while row := "".join(itertools.islice(text, ROW_LINES)):
            file.write(json.dumps({"text": row}) + "\n" if ".jsonl" in path.suffixes else row)
    return path


def figures(program: Path, data: Path, steps: int) -> dict[str, str]:
    settings = itertools.chain.from_iterable(
        ["--set", f"config.{key}={value}"] for key, value in TINY_MODEL.items()
    )
    flags = ["--recipe", ROOT / "recipes" / "moe-tiny.toml", *settings, "--data", data, "--json"]
    read = measure(program, "data", *flags, "--show", 0)
    with tempfile.TemporaryDirectory(dir=data.parent) as folder:
        start = measure(program, "train", *flags, "--steps", 1, "--out", Path(folder, "start"))
        out = Path(folder, "run")
        run = measure(program, "train", *flags, "--steps", steps, "--out", out)
        later = [line for line in read_jsonl(out / "metrics.jsonl") if "loss" in line][1:]
        resume = measure(program, "train", *flags, "--steps", steps + 1, "--out", out)
    seconds = sum(step["seconds"] for step in later)
    return {
        "Reading, tokens/s": f"{read.json()['tokens'] / read.seconds:,.0f}",
        "Reading, peak RSS": megabytes(read.peak_bytes),
        "Training, tokens/s": f"{sum(step['tokens'] for step in later) / seconds:,.0f}",
        "Training, peak RSS": megabytes(run.peak_bytes),
        "First step": f"{start.seconds:.2f} s",
        "Resume": f"{resume.seconds:.2f} s",
        "Waiting after that": f"{run.json()['data_wait_seconds'] / seconds:.3%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench streaming", description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--formats", choices=FORMATS, nargs="+", default=["txt"])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--against", type=Path, metavar="SHOAL", help="another build, to measure as well")
    options = parser.parse_args()
    programs = {"this": SHOAL} | ({"other": options.against.resolve()} if options.against else {})
    rows = []
    for size, suffix in itertools.product(options.megabytes, options.formats):
        text = f"{megabytes(size * 10**6)}, {suffix}"
        progress(text)
        with tempfile.TemporaryDirectory() as folder:
            data = write_text(Path(folder, f"corpus.{suffix}"), size * 10**6)
            for name, program in programs.items():
                rows.append({"Text": text, "Build": name} | figures(program, data, options.steps))
    print_table(rows)


if __name__ == "__main__":
    main()
