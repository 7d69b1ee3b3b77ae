"""What quantising costs in perplexity, beside llama.cpp's Q4_0 on the same tokens.

As llama-perplexity does, the text is cut into rows of 512 tokens whose second halves are scored. Fails unless
int8 is within 0.5% of bf16 and int4 is no worse than Q4_0.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.common import SHARED_DATA, SHOAL, measure, print_table, progress
from bench.llama_cpp import export_f16, llama, quantize

ROW = 512
UNSCORED = ROW // 2 + 1
INT8_TOLERANCE = 0.005


def write_rows(path: Path, model: str, text: Path, count: int) -> Path:
    done = subprocess.run(
        [SHOAL, "tokenize", model, "--json"], input=text.read_bytes(), capture_output=True, check=True
    )
    ids = json.loads(done.stdout)["ids"]
    rows = [ids[start : start + ROW] for start in range(0, len(ids) - ROW + 1, ROW)][:count]
    path.write_text(
        "".join(
            json.dumps({"input_ids": row, "labels": [-100] * UNSCORED + row[UNSCORED:]}) + "\n"
            for row in rows
        )
    )
    return path


def llama_perplexity(gguf: Path, text: Path, count: int) -> float:
    done = llama("perplexity", "-m", gguf, "-f", text, "-c", ROW, "--chunks", count, "--no-escape")
    return float(re.findall(r"\[\d+\]([\d.]+)", done.output)[-1])


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench quantization", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="one that adds no BOS")
    parser.add_argument("--text", type=Path, default=SHARED_DATA / "text" / "wikitext-2-valid.txt")
    parser.add_argument("--rows", type=int, default=64)
    options = parser.parse_args()

    found = {}
    with tempfile.TemporaryDirectory() as folder:
        rows = write_rows(Path(folder, "rows.jsonl"), options.model, options.text, options.rows)
        for name, flag in {"bf16": "--precision", "int8": "--quantize", "int4": "--quantize"}.items():
            found[name] = measure(SHOAL, "eval", options.model, "--data", rows, flag, name, "--json").json()[
                "perplexity"
            ]
            progress(f"{name}: {found[name]:.4f}")
        f16 = export_f16(options.model, Path(folder))
        for name, gguf in {"llama.cpp F16": f16, "llama.cpp Q4_0": quantize(f16, "Q4_0")}.items():
            found[name] = llama_perplexity(gguf, options.text, options.rows)
            progress(f"{name}: {found[name]:.4f}")
    print_table(
        [
            {"Weights": name, "Perplexity": f"{value:.3f}", "To bf16": f"{value / found['bf16'] - 1:+.2%}"}
            for name, value in found.items()
        ]
    )
    return int(
        found["int8"] > found["bf16"] * (1 + INT8_TOLERANCE) or found["int4"] > found["llama.cpp Q4_0"]
    )


if __name__ == "__main__":
    sys.exit(main())
