"""`shoal tokenize` and `shoal data` beside Hugging Face tokenizers, on all cores. Fails if any id differs.

shoal is timed from start to exit, with loading, reading and printing. The peer is timed only inside
encode_batch_fast, on the text cut beforehand into pieces of the size that suits it best.

The public text is only 4 MB, and repeating it would flatter a cache of words. So each copy has its lines in
a new order, and each word that the source has at most twice is misspelt anew: unseen words never stop coming.
"""

import argparse
import collections
import hashlib
import itertools
import json
import random
import re
import string
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import tokenizers
import transformers

from bench.common import SHARED_DATA, SHOAL, measure, megabytes, print_table, progress, read_jsonl

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
WORD = re.compile(r"([A-Za-z]+)")
# Cutting here changes no id, as the comparison with shoal's ids of the whole text confirms.
CUT = re.compile(r"(?<=[a-z]) ")
PIECE_SIZES = [1 << 9, 1 << 11, 1 << 13, 1 << 16]
BATCH_SIZE = 4 << 20


def public_lines() -> list[str]:
    """Plays, an encyclopaedia, arithmetic, SQL, and chats with JSON."""
    texts = [path.read_text() for path in sorted(SHARED_DATA.glob("text/*.txt"))]
    for path in [SHARED_DATA / "eval" / "gsm8k_test.jsonl", *sorted(SHARED_DATA.glob("wikisql/*.jsonl"))]:
        texts += [value for row in read_jsonl(path) for value in row.values()]
    chats = json.loads((SHARED_DATA / "chat" / "glaive_toolcall_en_demo.json").read_text())
    texts += [turn["value"] for chat in chats for turn in chat["conversations"]]
    return [f"{line}\n" for text in texts for line in text.split("\n")]


def varied_text(size: int) -> bytes:
    generator = random.Random(0)
    lines = [WORD.split(line) for line in public_lines()]
    counts = collections.Counter(word for line in lines for word in line[1::2])
    rare = [(line, at, line[at]) for line in lines for at in range(1, len(line), 2) if counts[line[at]] <= 2]
    text = bytearray()
    while len(text) < size:
        generator.shuffle(lines)
        text += "".join(map("".join, lines)).encode()
        for line, at, word in rare:
            place = generator.randint(1, len(word))
            line[at] = word[:place] + generator.choice(string.ascii_lowercase) + word[place:]
    return bytes(text[: text.rindex(b"\n", 0, size) + 1])


def pieces_of(text: str, size: int) -> Iterator[str]:
    begin = 0
    while cut := CUT.search(text, begin + size):
        yield text[begin : cut.start()]
        begin = cut.start()
    yield text[begin:]


def peer_encode(saved: str, text: str, piece_size: int) -> tuple[float, str]:
    """The seconds, and a digest of the ids as `shoal tokenize` prints them."""
    tokenizer = tokenizers.Tokenizer.from_str(saved)
    seconds, digest, separator = 0.0, hashlib.sha256(), ""
    pieces = pieces_of(text, piece_size)
    while batch := list(itertools.islice(pieces, BATCH_SIZE // piece_size)):
        started = time.perf_counter()
        encodings = tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        seconds += time.perf_counter() - started
        for encoding in encodings:
            digest.update(f"{separator}{str(encoding.ids)[1:-1].replace(',', '')}".encode())
            separator = " "
        del encodings, encoding  # or the next call's time would include freeing them
    return seconds, digest.hexdigest()


def compare(model: str, path: Path) -> tuple[dict[str, str], bool]:
    progress(model)
    text, size = path.read_bytes().decode(), path.stat().st_size
    # transformers replaces some steps of tokenizer.json, and shoal does as it does.
    saved = transformers.AutoTokenizer.from_pretrained(model).backend_tokenizer.to_str()
    measure(SHOAL, "tokenize", model, source=Path(__file__))  # fetches what the cache lacks
    piece_size = min(PIECE_SIZES, key=lambda tried: peer_encode(saved, text[: 1 << 20], tried)[0])
    peer_seconds, peer_digest = peer_encode(saved, text, piece_size)
    own = measure(SHOAL, "tokenize", model, source=path)
    data = measure(SHOAL, "data", model, "--data", path, "--show", 0, "--json")
    same = hashlib.sha256(own.output.rstrip().encode()).hexdigest() == peer_digest

    def speed(seconds: float) -> str:
        return f"{size / seconds / 1e6:.1f} MB/s = {peer_seconds / seconds:.1f}x"

    return {
        "Tokenizer": model,
        "Tokens": f"{own.output.count(' ') + 1:,}",
        "tokenizers": f"{size / peer_seconds / 1e6:.1f} MB/s, in pieces of {piece_size:,}",
        "shoal tokenize": speed(own.seconds),
        "shoal data": speed(data.seconds),
        "Ids": "equal" if same else "DIFFERENT",
    }, same


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/bench tokenizing",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--models", nargs="+", default=MODELS, help="with byte-level tokenizers")
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--text", type=Path, help="a UTF-8 .txt file to use instead")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        path = options.text or Path(folder, "varied.txt")
        if not options.text:
            path.write_bytes(varied_text(options.megabytes * 10**6))
        progress(f"{megabytes(path.stat().st_size)} of text")
        results = [compare(model, path.resolve()) for model in options.models]
    print_table([row for row, _ in results])
    return int(not all(same for _, same in results))


if __name__ == "__main__":
    sys.exit(main())
