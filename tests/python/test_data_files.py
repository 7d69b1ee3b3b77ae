"""Files written by the tools people use give `shoal data` the same rows as clean JSONL."""

import csv
import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import write_jsonl
from test_plan import peak_rss
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PAIRS = [{"prompt": f'Café {n}, "why"?\n', "completion": f" Größe;\t{n} €"} for n in range(300)]
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
OTHER_CALL = {"type": "function", "function": {"name": "find", "arguments": {"city": "Oslo"}}}
CHATS = [
    {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok", **extra}]}
    for extra in ({}, {"tool_calls": [CALL]}, {"tool_calls": [OTHER_CALL]})
]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}"
    "{% if m.tool_calls is defined %}{{ m.tool_calls | tojson }}{% endif %}<eos>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bytes")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"eos_token": "<eos>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def seen(shoal, model):
    def read(data, *flags, **options):
        return shoal.json("data", model, "--data", data, "--no-shuffle", "--show", 1000, *flags, **options)

    return read


@pytest.fixture
def clean(seen, tmp_path):
    def read(rows):
        result = seen(write_jsonl(tmp_path / "clean.jsonl", rows))
        assert result["examples"] == len(rows)
        return result

    return read


@pytest.fixture(scope="module")
def arrow(shoal, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("probe") / "probe.parquet"
    pq.write_table(pa.table({"text": ["a"]}), path)
    if "which this build lacks" in shoal("data", model, "--data", path, status=None).stderr:
        pytest.skip("built without Apache Arrow")


@pytest.mark.parametrize(
    ("encoding", "separator"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t"), ("utf-32-be", "|")]
)
def test_csv_as_spreadsheets_save_it(seen, clean, tmp_path, encoding, separator):
    with (tmp_path / "d.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerows([["Export", ""], [], ["Question", "Completion"], *(row.values() for row in PAIRS)])
    flags = ["--encoding", encoding] if encoding in ("cp1252", "utf-32-be") else []
    assert seen(tmp_path / "d.csv", "--columns", "prompt=question", *flags) == clean(PAIRS)


def test_latin_2_is_refused_until_it_is_named(shoal, model, seen, clean, tmp_path):
    folder = tmp_path / "set"
    folder.mkdir()
    (folder / "a.csv").write_text("text\nżółw\n", "utf-8")
    (folder / "b.csv").write_text("text\nkot\nčeská řeč\n", "latin2")
    for flags in ([], ["--skip-bad-rows"]):
        message = shoal.refuses("data", model, "--data", folder, *flags)
        assert "b.csv:3" in message
        assert "--encoding" in message
    rows = [{"text": text} for text in ("żółw", "kot", "česká řeč")]
    assert seen(folder, "--encoding", "latin-2") == clean(rows)


def test_numbers_read_as_typed(seen, clean, tmp_path):
    typed = ["4", "2.50", "true", "12345678901234567890123", "1e3", "0.1"]
    path = tmp_path / "d.jsonl"
    path.write_text("".join(f'{{"prompt": "a", "completion": {number}}}\n' for number in typed))
    assert seen(path) == clean([{"prompt": "a", "completion": number} for number in typed])


@pytest.mark.usefixtures("arrow")
def test_parquet_numbers_have_the_digits_of_their_type(seen, clean, tmp_path):
    columns = {
        "0.1": pa.array([0.1], pa.float32()),
        "0.3": pa.array([0.3], pa.float32()).cast(pa.float16()),
        "0.30000000000000004": pa.array([0.1 + 0.2]),
        "2.50": pa.array([Decimal("2.50")]),
    }
    for index, column in enumerate(columns.values()):
        pq.write_table(pa.table({"prompt": ["a"], "completion": column}), tmp_path / f"{index}.parquet")
    assert seen(tmp_path / "*.parquet") == clean([{"prompt": "a", "completion": text} for text in columns])


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_compressed_files(shoal, model, seen, clean, tmp_path, codec):
    packed = b"".join(pa.compress(json.dumps(row).encode() + b"\n", codec, asbytes=True) for row in PAIRS)
    path = tmp_path / "d.jsonl.packed"
    path.write_bytes(packed)
    assert seen(path) == clean(PAIRS)
    path.write_bytes(packed[:-3])
    assert "cut short" in shoal.refuses("data", model, "--data", path, "--skip-bad-rows")


def test_standard_input(seen, clean):
    assert seen("-", input=gzip.compress(json.dumps(PAIRS, indent=2).encode())) == clean(PAIRS)
    assert seen("-", input="text\r\none, two\r\n") == clean([{"text": "one, two"}])


@pytest.mark.parametrize(
    ("name", "form", "item"),
    [
        ("list.jsonl", '{{"text": "a"}}\n{{"unused": [{}0], "text": "b"}}\n', "1,"),
        ("text.json", '{{"data": [{{"text": "a"}}, {{"unused": "{}", "text": "b"}}]}}', "xy"),
        ("text.csv", 'unused,text\n,a\n"{}",b\n', "x,"),
    ],
)
def test_an_unused_column_costs_no_more_than_its_size(shoal, model, tmp_path, name, form, item):
    peaks = []
    for count in (1, 15_000_000):
        (tmp_path / name).write_text(form.format(item * count))
        peaks.append(peak_rss(shoal, "data", model, "--data", tmp_path / name)[0])
    assert peaks[1] - peaks[0] < 40e6


def test_a_bad_row_is_named_or_counted(shoal, model, seen, tmp_path):
    path = tmp_path / "d.jsonl"
    path.write_text('{"text": "a"}\n\n{"text": "b\n{"text": "c"}\n')
    assert "d.jsonl:3" in shoal.refuses("data", model, "--data", path)
    result = seen(path, "--skip-bad-rows")
    assert (result["examples"], result["bad_rows"]) == (2, 1)


@pytest.mark.usefixtures("arrow")
@pytest.mark.parametrize(
    ("string", "codec"),
    [(pa.string(), "snappy"), (pa.large_string(), "zstd"), (pa.dictionary(pa.int32(), pa.string()), "gzip")],
)
def test_parquet_shards(seen, clean, tmp_path, string, codec):
    table = pa.Table.from_pylist(PAIRS, pa.schema({"prompt": string, "completion": string}))
    table = table.append_column("image", pa.array([b"\xff\xd8"] * len(PAIRS)))
    folder = tmp_path / "set" / "data"
    folder.mkdir(parents=True)
    for index, shard in enumerate([table[:290], table[:0], table[290:]]):
        path = folder / f"train-0000{index}-of-00003.parquet"
        pq.write_table(shard, path, row_group_size=150, compression=codec)
    pq.write_table(table[:1], folder / "test-00000-of-00001.parquet")
    assert seen(folder.parent) == {**clean(PAIRS), "unused_columns": ["image"]}


@pytest.mark.usefixtures("arrow")
@pytest.mark.parametrize(
    "rows", [CHATS, [{"input_ids": [1, 2, 3], "labels": [-100, 2, 3]}]], ids=["chat", "ids"]
)
def test_nested_parquet(seen, clean, tmp_path, rows):
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "d.parquet")
    assert seen(tmp_path / "d.parquet") == clean(rows)


@pytest.mark.parametrize("name", ["gpt2", "qwen2.5"])
def test_long_text_has_the_ids_of_the_whole(shoal, shared_data, tmp_path, name):
    from transformers import AutoTokenizer

    folder = shared_data / "tokenizers" / name
    parts = [
        (shared_data / "text" / file).read_text() for file in ("tinyshakespeare.txt", "wikitext-2-valid.txt")
    ]
    text = "".join(part[:140_000] for part in parts) + "春眠不觉晓，处处闻啼鸟。" * 3000
    (tmp_path / "d.txt").write_text(text)
    expected = AutoTokenizer.from_pretrained(folder).encode(text)
    flags = ["--no-shuffle", "--seq-len", len(expected) + 1, "--show", 1]
    rows = shoal.json("data", folder, "--data", tmp_path / "d.txt", *flags)["rows"]
    assert rows[0]["labels"][1:-1] == expected  # between the EOS that opens a stream and the one that ends it
