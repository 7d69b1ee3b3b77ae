"""A q4_k_m export with --data, beside llama-quantize's Q4_K_M with an importance matrix from the same text.

llama-perplexity judges both, by their KL divergence from the f16 model on other text. Fails unless shoal's
file is no larger, and its divergence at least a tenth lower.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from bench.common import SHARED_DATA, SHOAL, measure, megabytes, print_table, progress
from bench.llama_cpp import export_f16, llama, quantize

MODELS = ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]
WIKITEXT = SHARED_DATA / "text" / "wikitext-2-valid.txt"
CALIBRATION_CHARACTERS = 80_000  # about the tokens that an export reads
WANTED = 0.9


def divergence(file: Path, base: Path) -> float:
    done = llama("perplexity", "-m", file, "--kl-divergence-base", base, "--kl-divergence")
    return float(re.findall(r"Mean\s+KLD:\s+([\d.]+)", done.output)[0])


def compare(model: str, folder: Path, options: argparse.Namespace) -> tuple[dict[str, str], bool]:
    text = WIKITEXT.read_text()
    calibration, other = folder / "calibration.txt", options.text or folder / "other.txt"
    calibration.write_text(text[:CALIBRATION_CHARACTERS])
    (folder / "other.txt").write_text(text[len(text) // 2 :])

    f16 = export_f16(model, folder)
    ours, matrix, base = folder / "ours.gguf", folder / "matrix.gguf", folder / "logits"
    flags = ["--format", "gguf", "--gguf-type", "q4_k_m", "--data", calibration, "--out", ours]
    our_seconds = measure(SHOAL, "export", model, *flags).seconds
    progress(f"{model}: exported in {our_seconds:.0f} s")
    llama("imatrix", "-m", f16, "-f", calibration, "-o", matrix, "--no-ppl")
    theirs = quantize(f16, "Q4_K_M", "--imatrix", matrix)
    llama("perplexity", "-m", f16, "-f", other, "--chunks", options.rows, "--kl-divergence-base", base)
    sizes = [file.stat().st_size for file in (ours, theirs)]
    found = [divergence(file, base) for file in (ours, theirs)]
    row = {
        "Model": model,
        "Size": f"{megabytes(sizes[0])}, {sizes[0] - sizes[1]:+,} bytes",
        "KL divergence": f"{found[0]:.4f}",
        "llama-quantize's": f"{found[1]:.4f}",
        "Difference": f"{found[0] / found[1] - 1:+.0%}",
        "Export": f"{our_seconds:.0f} s",
    }
    return row, sizes[0] <= sizes[1] and found[0] <= WANTED * found[1]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench k_quants", description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--text", type=Path, help="to judge on (default: the second half of WikiText-2's)")
    parser.add_argument("--rows", type=int, default=12, help="of 512 tokens, whose second halves are scored")
    options = parser.parse_args()

    results = []
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            results.append(compare(model, Path(folder), options))
    print_table([row for row, _ in results])
    return int(not all(is_met for _, is_met in results))


if __name__ == "__main__":
    sys.exit(main())
