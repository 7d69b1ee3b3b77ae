"""Model folders in the forms that people have them, sound and damaged."""

import json

import pytest
import reference
import torch
import transformers
from reference import copy_model, edit_json, load, mean_loss, random_rows, shoal_loss
from safetensors.torch import load_file
from tiny_models import byte_tokenizer

ROWS = random_rows(40, 23)
HEAD, TABLE = "lm_head.weight", "model.embed_tokens.weight"
QUERY = "model.layers.1.self_attn.q_proj.weight"


def resave(source, folder, dtype=torch.float32, **options):
    load(source).to(dtype).save_pretrained(folder, **options)
    byte_tokenizer().save_pretrained(folder)
    return folder


def without(name):
    return lambda tensors: {key: tensor for key, tensor in tensors.items() if key != name}


@pytest.fixture
def refusal(shoal):
    def message(folder):
        text = shoal.refuses("run", folder, "hello", "--raw", "--max-tokens", 1)
        assert len(text.splitlines()) <= 3, text
        return text

    return message


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", ["gpt2", "qwen2", "mixtral"])
def test_shards_of_each_type(shoal, tiny_model, tmp_path, family, dtype):
    folder = resave(tiny_model(family), tmp_path / "model", dtype, max_shard_size="60KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    model = load(folder)
    assert shoal_loss(shoal, folder, ROWS, tmp_path) == pytest.approx(mean_loss(model, ROWS), abs=2e-5)
    actual = reference.shoal_gradients(shoal, folder, ROWS, tmp_path / "run")
    reference.assert_same_gradients(actual, reference.gradients(model, ROWS))


@pytest.mark.parametrize(
    ("source", "precision", "saved"),
    [
        (torch.float16, "bf16", torch.float16),
        (torch.bfloat16, "bf16", torch.bfloat16),
        (torch.float32, "bf16", torch.float32),
        (torch.bfloat16, "f32", torch.float32),
    ],
    ids=str,
)
def test_a_large_change_keeps_the_sources_type_unless_trained_in_f32(
    shoal, tiny_model, tmp_path, source, precision, saved
):
    folder = resave(tiny_model(), tmp_path / "model", source)
    data = reference.write_jsonl(tmp_path / "rows.jsonl", ROWS)
    shoal("train", folder, "--data", data, "--out", tmp_path / "run", "--precision", precision, "--lr", 0.05)
    result = tmp_path / "run" / "model"
    assert {tensor.dtype for tensor in load_file(result / "model.safetensors").values()} == {saved}
    assert transformers.AutoModelForCausalLM.from_pretrained(result, dtype="auto").dtype == saved


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_experts_stacked_in_one_tensor(shoal, tiny_model, tmp_path, family):
    folder = resave(tiny_model(family), tmp_path / "model", save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(folder / "model.safetensors")
    assert shoal_loss(shoal, folder, ROWS, tmp_path) == shoal_loss(shoal, tiny_model(family), ROWS, tmp_path)


def test_gpt2_without_its_prefix_and_with_mask_buffers(shoal, tiny_model, tmp_path):
    def as_published(tensors):
        masks = {
            "h.0.attn.bias": torch.ones(1, 1, 8, 8),
            "h.1.attn.bias": torch.ones(1, 1, 8, 8, dtype=torch.bool),
        }
        return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | masks

    folder = copy_model(tiny_model("gpt2"), tmp_path / "model", weights=as_published)
    assert shoal_loss(shoal, folder, ROWS, tmp_path) == shoal_loss(shoal, tiny_model("gpt2"), ROWS, tmp_path)


@pytest.mark.parametrize("stored", [[TABLE], [TABLE, HEAD], [HEAD]], ids="+".join)
def test_a_tied_table_loads_under_either_name_and_gets_one_gradient(shoal, tiny_model, tmp_path, stored):
    tied = tiny_model(tie_word_embeddings=True)
    folder = copy_model(
        tied, tmp_path / "model", weights=lambda old: without(TABLE)(old) | dict.fromkeys(stored, old[TABLE])
    )
    actual = reference.shoal_gradients(shoal, folder, ROWS, tmp_path / "run")
    reference.assert_same_gradients(actual, reference.gradients(load(tied), ROWS))


def test_any_of_a_list_of_end_tokens_stops(shoal, tiny_model, tmp_path):
    folder = copy_model(tiny_model(), tmp_path / "model")
    free = reference.shoal_greedy(shoal, folder, "The tide is out", 12)
    ids = free["token_ids"]
    assert (len(ids), free["finish_reason"]) == (12, "length")
    edit_json(folder / "generation_config.json", eos_token_id=[0, ids[5], ids[9]])
    stopped = reference.shoal_greedy(shoal, folder, "The tide is out", 12)
    assert stopped["finish_reason"] == "stop"
    assert stopped["token_ids"] == reference.greedy(load(folder), folder, "The tide is out", 12)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "Mamba"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "architectures"),
        ({"rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4}}, "long_factor"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "mish"}, "mish"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"num_key_value_heads": 4}, "num_key_value_heads"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"hidden_size": -48}, "hidden_size"),
        ({"hidden_size": "48"}, "hidden_size"),
        ({"num_hidden_layers": 10**12}, "num_hidden_layers"),
        ({"drop": ["intermediate_size"]}, "intermediate_size"),
        ({"intermediate_size": 64}, "mlp"),
        ({"vocab_size": 100}, "100"),
        ({"num_hidden_layers": 3}, "layers.2"),
        ({"num_hidden_layers": 1}, "layers.1"),
        ({"weights": without(HEAD)}, HEAD),
        ({"weights": without(QUERY)}, QUERY),
        ({"weights": lambda old: old | {QUERY: old[QUERY][:-1]}}, QUERY),
        ({"weights": lambda old: old | {QUERY: old[QUERY].to(torch.int8)}}, QUERY),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_what_is_unsupported_or_inconsistent_is_refused_by_name(
    refusal, tiny_model, tmp_path, changes, named
):
    assert named in refusal(copy_model(tiny_model(), tmp_path / "model", **changes))


def test_a_tokenizer_larger_than_the_embedding_is_refused(shoal, refusal, tiny_model, tmp_path):
    folder = tiny_model(vocab_size=40)
    assert "40" in refusal(folder)
    data = reference.write_jsonl(tmp_path / "rows.jsonl", [{"text": "hello"}])
    assert "40" in shoal.refuses("eval", folder, "--data", data)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "tokenizer.json", "generation_config.json"]
)
def test_a_truncated_file_is_named(refusal, tiny_model, tmp_path, name):
    file = copy_model(tiny_model(), tmp_path / "model") / name
    whole = file.read_bytes().rstrip()
    for length in (0, 5, 30, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:length])
        assert name in refusal(file.parent)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_missing_file_is_named(refusal, tiny_model, tmp_path, name):
    folder = copy_model(tiny_model(), tmp_path / "model")
    (folder / name).unlink()
    assert name in refusal(folder)


def test_a_missing_shard_is_named(refusal, tiny_model, tmp_path):
    folder = resave(tiny_model(), tmp_path / "model", max_shard_size="60KB")
    shard = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"][QUERY]
    (folder / shard).unlink()
    assert shard in refusal(folder)
