"""The public C++ API, through its example."""

import tomllib
from pathlib import Path

from command import read_jsonl

DATA = Path(__file__).resolve().parents[2] / "examples" / "reminders.jsonl"


def test_the_example_trains_on_the_mesh_that_it_describes(driver, tiny_model, tmp_path):
    printed = driver("sharded_training")(tiny_model("llama"), DATA, tmp_path).stdout

    assert "rank 1 holds [4, 3] and [8, 3]" in printed
    recipe = tomllib.loads((tmp_path / "run" / "recipe.toml").read_text())
    assert recipe["mesh"] == "fsdp=2,model=2"
    assert sorted(recipe["shard"]) == [
        "embed_tokens=(fsdp, none)",
        "model.layers.0.self_attn.o_proj.weight=(none, model)",
        "model.layers.1.self_attn.o_proj.weight=(none, model)",
    ]
    steps = read_jsonl(tmp_path / "run" / "metrics.jsonl")
    assert [row["step"] for row in steps] == [1, 2, 3, 4]
    assert all(row["losses"]["size"] > 0 for row in steps)
    assert "generated 8 tokens" in printed
    assert (tmp_path / "exported" / "model.safetensors").is_file()
